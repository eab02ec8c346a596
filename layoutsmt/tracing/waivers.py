"""Reads the comments in a kernel's source that waive findings: `// layoutsmt: allow conflict`."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import get_args

from layoutsmt.cuda.source import KernelSource
from layoutsmt.errors import FileError, unknown_name
from layoutsmt.files import read_text
from layoutsmt.ptx.debug_info import Stack
from layoutsmt.report.records import Waiver
from layoutsmt.sim import FaultKind

_KINDS = ("conflict", *get_args(FaultKind))
_MAX_SOURCE_BYTES = 1 << 24
_MAX_WAIVER_CHARS = 200
# A checkout or a copy writes a PTX and its source at about the same time, in either order.
_SAME_TIME_S = 2
_STALE = "this file is newer than the PTX, so its lines may have moved; compile it again"

# Literals are matched too, so that what looks like a comment inside one is passed over.
_STRING = r'"(?:\\.|[^"\\\n])*+"?'
_C_TOKENS = re.compile(
    rf"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|R"(?P<tag>[^\s()\\"]{{0,16}})\(.*?(?:\)(?P=tag)"|\Z)"""
    rf"""|{_STRING}|\b\d[\w']*|'(?:\\.|[^'\\\n]){{1,10}}'""",
    re.DOTALL,
)
_PYTHON_TOKENS = re.compile(
    rf"""(?P<comment>#[^\n]*)|(?P<fence>"{{3}}|'{{3}})(?:\\.|[^\\])*?(?:(?P=fence)|\\?\Z)"""
    rf"""|{_STRING}|'(?:\\.|[^'\\\n])*+'?""",
    re.DOTALL,
)
_MARKER = re.compile(r"\blayoutsmt[ \t]*:[ \t]*allow(?![a-z])[ \t:=(\[]*", re.IGNORECASE)
_KIND = re.compile(
    rf"(?:bank[-_ ]|data[-_ ])?({'|'.join(_KINDS).replace('-', '[-_ ]')})s?(?!\w|-\w)",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"(?:[\s,|+&]|\band\b)*", re.IGNORECASE)
_WORD = re.compile(r"\w[\w-]*")
# In "allow conflict, race is impossible here", the second kind only starts the reason.
_PROSE = re.compile(r"\s+(?!(?:and|because|since)\b)\w", re.IGNORECASE)


class Waivers:
    """The waivers in the files that some stacks name. No other file is read."""

    def __init__(self, source: KernelSource, stacks: Iterable[Stack]) -> None:
        paths = sorted({frame.path for stack in stacks for frame in stack})
        self._found = {(path, x.line, x.kind): x for path in paths for x in _read(path, source)}

    @property
    def all(self) -> tuple[Waiver, ...]:
        return tuple(self._found.values())

    def matching(self, kind: str, stacks: Iterable[Stack]) -> tuple[Waiver, ...]:
        """Returns an instruction's waivers, if each stack that it may have holds one."""
        matches: list[Waiver] = []
        for stack in stacks:
            found = (self._found.get((*frame, kind)) for frame in stack)
            if not (valid := [x for x in found if x and not x.problem]):
                return ()
            matches += valid
        return tuple(dict.fromkeys(matches))


def _read(name: str, source: KernelSource) -> Iterator[Waiver]:
    ptx_path = source.path if source.is_ptx else None
    path = ptx_path.parent / name if ptx_path else Path(name)
    try:
        # A PTX may name anything, such as a pipe, or a file of the kernel's that states no size.
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) and 0 < status.st_size <= _MAX_SOURCE_BYTES):
            return
        text = read_text(path, errors="replace")
        is_stale = ptx_path and status.st_mtime > ptx_path.stat().st_mtime + _SAME_TIME_S
    except (OSError, ValueError, FileError):
        return
    for line, request in _requests(text, path.suffix.lower() == ".py"):
        kinds, reason = _parsed(request)
        for kind in kinds:
            problem = _STALE if is_stale else None
            if kind not in _KINDS:
                problem = str(unknown_name("kind", kind, _KINDS))
            # Whoever wrote a PTX chose which files it names, so their text is not repeated.
            yield Waiver(os.path.abspath(path), line, kind, reason * (not source.is_ptx), problem)


def _requests(text: str, is_python: bool) -> Iterator[tuple[int, str]]:
    """Yields the line of each `layoutsmt: allow` in a comment, and the words that follow it."""
    if not _MARKER.search(text):
        return
    line, counted = 1, 0
    for token in (_PYTHON_TOKENS if is_python else _C_TOKENS).finditer(text):
        for marker in _MARKER.finditer(text, *token.span()) if token["comment"] else ():
            line, counted = line + text.count("\n", counted, marker.start()), marker.start()
            rest = text[marker.end() : min(token.end(), marker.end() + _MAX_WAIVER_CHARS)]
            yield line, _MARKER.split(rest.partition("\n")[0].removesuffix("*/"))[0]


def _parsed(request: str) -> tuple[list[str], str]:
    """Splits a request into its kinds and its reason. A misspelt kind is kept as it is."""
    kinds: list[str] = []
    rest = request
    while found := _KIND.match(rest) or _WORD.match(rest):
        kind = re.sub("[_ ]", "-", found[found.lastindex or 0].lower())
        after = rest[found.end() :]
        following = _SEPARATOR.sub("", after, count=1)
        is_prose = _PROSE.match(after) and not _KIND.match(following)
        if kinds and (is_prose or not get_close_matches(kind, _KINDS, cutoff=0.75)):
            break
        kinds.append(kind)
        rest = following
    return kinds or [""], rest.lstrip(")]:;- \t").strip()
