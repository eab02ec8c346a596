"""Keeps what the compilers made, under a hash of all their inputs.

The cache only saves time: an entry that is damaged, or cannot be written, is made again.
"""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

MAX_CACHE_BYTES = 1 << 29
_FORMAT = "compiled-v1"
# Only files that were written here are ever deleted: entries, and drafts that a crash left.
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.\w+)?")


def cached(key: Sequence[str], make: Callable[[], str]) -> str:
    """Returns what `make` returns. The key must hold all that this depends on."""
    if (text := recall(key)) is None:
        remember(key, text := make())
    return text


def recall(key: Sequence[str]) -> str | None:
    if path := _entry(key):
        with suppress(OSError, zlib.error, UnicodeError):
            text = zlib.decompress(path.read_bytes()).decode()  # This checks a checksum.
            with suppress(OSError):
                os.utime(path)
            return text
    return None


def remember(key: Sequence[str], text: str) -> None:
    if path := _entry(key):
        with suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Other processes and threads see the whole entry or none.
            with NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.", delete=False) as draft:
                draft.write(zlib.compress(text.encode(), 1))
            os.replace(draft.name, path)
            _evict(path.parent)


def _entry(key: Sequence[str]) -> Path | None:
    folder = os.environ.get("LAYOUTSMT_CACHE", "")
    if folder.strip().lower() in ("off", "0", "false", "no", "none"):
        return None
    if not folder:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        if not os.path.isabs(folder := os.path.join(home, "layoutsmt")):
            return None
    digest = hashlib.sha256(json.dumps(list(key)).encode()).hexdigest()
    return Path(os.path.expanduser(folder), _FORMAT, digest)


def _evict(folder: Path) -> None:
    """Deletes the entries that were used longest ago, until the rest fit."""
    files = [(x.stat(), x) for x in folder.iterdir() if _OWN_FILE.fullmatch(x.name)]
    total_bytes = 0
    for status, path in sorted(files, key=lambda x: -x[0].st_mtime_ns):
        if (total_bytes := total_bytes + max(status.st_size, 4096)) > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
