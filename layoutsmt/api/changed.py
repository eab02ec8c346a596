"""Finds the specs to verify after some files changed, as a pre-commit hook must.

Files are matched by name alone, and an `#include` counts whatever `#if` is around it. So a spec may
be rerun without need, but is not missed.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from layoutsmt.api.verify import files_below
from layoutsmt.cuda.includes import COMPUTED, included
from layoutsmt.errors import LayoutError, require
from layoutsmt.files import MAX_TOML_CHARS, parse_toml, read_text
from layoutsmt.text import quote

# What a kernel table may read. Any other file is taken for a spec, as `verify` takes it.
_INPUT = re.compile(r"\.(cuh?|ptx|npy|cc?|hh?|[chit](pp|xx)|tcc|in[cl]|def|rsp|json)$", re.I)
# Flags from a file can bring in a header that no source names.
_FLAGS_FILE = re.compile(r"""compile.commands|options-file|optf|[\s'"]@""")
_KERNEL_TABLE = re.compile(r"^\s*\[\s*kernel\s*\.", re.MULTILINE | re.IGNORECASE)


def affected_specs(changed: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
    """Yields the specs among `changed`, and those in `folders` whose kernels may read the rest."""
    specs = [x for x in changed if not _INPUT.search(x)]
    yield from specs
    if not (names := {Path(x).name for x in changed if x not in specs}):
        return
    for folder in folders:
        require(os.path.isdir(folder), f"the folder of specs {quote(folder)} does not exist")
    named = defaultdict(list)
    for path in map(Path, files_below(os.curdir, ("",))):
        named[path.name].append(path)

    @cache
    def needs(name: str) -> set[str]:
        """The names of what such a file includes, of what it links to, and of Triton's JSON."""
        paths = named.get(name, ())
        found = {Path(x).name for path in paths for x in included(_text(path))}
        return found | {
            *(Path(os.path.realpath(x)).name for x in paths),
            re.sub(r"ptx$", "json", name),
        }

    for spec in sorted(x for folder in folders for x in files_below(folder, (".toml",))):
        text = _kernel_tables(_text(Path(spec)))
        reached = {x for x in {*named, *names} if x in text and _is_word(x, text)}
        frontier = reached
        while frontier := {x for name in frontier for x in needs(name)} - reached:
            reached |= frontier
        if reached & {COMPUTED, *names} or _FLAGS_FILE.search(text):
            yield os.path.normpath(spec)


def _kernel_tables(text: str) -> str:
    """Returns what the tables say, as text. A broken spec is kept, so that `verify` reports it."""
    try:
        tables = {key.lower(): x for key, x in parse_toml(text[:MAX_TOML_CHARS]).items()}
    except LayoutError:
        return text if _KERNEL_TABLE.search(text) else ""
    kernels = tables.get("kernel")
    listed = kernels.values() if isinstance(kernels, dict) else ()
    return str(
        [list(x.items()) for x in listed if isinstance(x, dict) and "file" in map(str.lower, x)]
    )


def _is_word(name: str, text: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text))


def _text(path: Path) -> str:
    try:
        return read_text(path, errors="replace") if path.is_file() else ""
    except (LayoutError, OSError):
        return ""
