r"""Finds the headers that a source may read, from its text, whatever `#if` is around them.

>>> included('#include <a.h>\n#include CHOSEN(b)\n#if __has_include("c.h")')
['a.h', '', 'c.h']
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from layoutsmt.cuda.headers import include_folders
from layoutsmt.errors import LayoutError
from layoutsmt.files import read_text

COMPUTED = ""
"""Stands for a header whose name a macro spells, and which may so be any file."""

_GAP = r"(?:[ \t]|/\*[^*]*\*/)*+"
# CUTLASS spells <cuda/std/NAME> as CUDA_STD_HEADER(NAME).
_HEADER = rf"""{_GAP}(?:["<]([^">\n]*)|CUDA_STD_HEADER\((\w+)\))?"""
_DIRECTIVE = re.compile(rf"(?:\n|\*/)[ \t\f]*+#{_GAP}include\w*{_HEADER}")
_QUERY = re.compile(rf"has_include\w*\s*\({_HEADER}")


def included(text: str) -> list[str]:
    text = "\n" + text.replace("\\\n", "")
    found = _DIRECTIVE.findall(text) + _QUERY.findall(text)
    return [f"cuda/std/{standard}" if standard else name for name, standard in found]


def headers_digest(
    text: str, folders: Sequence[str], held: Mapping[str, str], before_ns: int
) -> str | None:
    """Hashes the path and text of each file that the includes of `text` may reach.

    A name stands for its file in every folder, so the compiler's order of search does not matter.
    `held` has the headers that are given as text. The result is None if the files are unknown, or
    if one of them, or a folder that might have held one, changed after `before_ns`.
    """
    # CUDA's own headers compute an include only to choose among themselves.
    cudas = tuple(os.path.realpath(x) + os.sep for x in include_folders())
    texts: dict[str, str] = {}
    found: dict[str, str | None] = {}
    pending = [(os.curdir, name) for name in included(text)]
    # A stand-in lies in no folder, and any of them may be read.
    pending += [(os.path.dirname(x) or os.devnull, y) for x in held for y in included(held[x])]
    try:
        for beside, name in pending:
            if name == COMPUTED and not (beside + os.sep).startswith(cudas):
                return None
            for path in sorted({os.path.join(x, name) for x in (beside, *folders)} - found.keys()):
                found[path] = real = _in_real_folder(path) if os.path.isfile(path) else None
                if real and real not in texts:
                    texts[real] = read_text(Path(real), errors="surrogateescape")
                    pending += [(os.path.dirname(real), x) for x in included(texts[real])]
        places = [*texts, *filter(os.path.isdir, set(map(os.path.dirname, found)))]
        if any(os.stat(x).st_ctime_ns > before_ns for x in places):
            return None
    except (LayoutError, OSError):
        return None
    return hashlib.sha256(json.dumps([found, texts]).encode()).hexdigest()


def _in_real_folder(path: str) -> str:
    """A header that is a link looks for its own includes beside the link."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
