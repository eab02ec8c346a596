"""Finds the source line that a line of PTX was compiled from, by its `.loc` directives."""

import re
from bisect import bisect_right
from functools import cached_property
from operator import itemgetter
from pathlib import PurePath
from typing import NamedTuple

_POSITION = r"(\d{1,9})[ \t]+(\d{1,9})(?:[ \t]+(\d{1,9}))?"
# A function's lines owe nothing to the last `.loc` of the function before it.
_MARK = re.compile(rf"\.(?:entry|func)\b|^\s*\.loc\s+{_POSITION}(?:.*?\binlined_at\s+{_POSITION})?")
_FILE = re.compile(r'\.file\s+(\d{1,9})\s+"([^"]*)"')
# Bounds the work on a `.loc` that names itself as its caller.
_MAX_FRAMES = 64

# The file number, line and column of a statement, and then of each call that it is inlined at.
Origin = tuple[tuple[str, ...], ...]


class Location(NamedTuple):
    """A line of source. `path` is as the compiler gave it; the text has only the file's name."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{PurePath(self.path).name}:{self.line}"


class _Mark(NamedTuple):
    """What holds from one line of PTX up to the next mark."""

    ptx_line: int
    location: Location | None = None
    origin: Origin = ()


class Locations:
    """A module's line table. Code inlined from another file belongs to the line that calls it."""

    def __init__(self, ptx: str) -> None:
        self._ptx = ptx

    def at(self, ptx_line: int) -> Location | None:
        """Returns the source line, or None if the compiler left no line information there."""
        return self._mark(ptx_line).location

    def place(self, ptx_line: int) -> str:
        """Returns "kernel.cu:12", or "PTX line 80" where there is no line information."""
        return str(self.at(ptx_line) or f"PTX line {ptx_line}")

    def origin(self, ptx_line: int) -> Origin:
        """Returns the inline stack, which is empty where there is no line information."""
        return self._mark(ptx_line).origin

    def stack(self, ptx_line: int) -> tuple[Location, ...]:
        """Returns the source line and then each call that it is inlined at, innermost first."""
        frames = (x for x in self.origin(ptx_line) if x[0] in self._paths and int(x[1]))
        return tuple(Location(self._paths[file], int(line)) for file, line, _ in frames)

    def caller(self, ptx_line: int) -> Location | None:
        """Returns the outermost call that the line is inlined at, if there is one."""
        for file, line, _ in self.origin(ptx_line)[1:][-1:]:
            return Location(self._paths[file], int(line)) if file in self._paths else None
        return None

    def _mark(self, ptx_line: int) -> _Mark:
        return self._marks[bisect_right(self._marks, ptx_line, key=itemgetter(0)) - 1]

    @cached_property
    def _paths(self) -> dict[str, str]:
        return dict(_FILE.findall(self._ptx))

    @cached_property
    def _marks(self) -> list[_Mark]:
        marks = [_Mark(0)]
        # For each position, the innermost frame in the outermost frame's file. A `.loc` names
        # only its direct caller, whose own `.loc` has come before.
        own_frames: dict[tuple[str, ...], tuple[str, ...]] = {}
        origins: dict[tuple[str, ...], Origin] = {}
        for number, text in enumerate(self._ptx.split("\n"), 1):
            if mark := _MARK.search(text):
                position, caller = mark.groups("")[:3], mark.groups("")[3:]
                frame = own_frames.get(caller, caller) if caller[0] else position
                file, line, _ = own_frames[position] = (
                    position if frame[0] == position[0] else frame
                )
                callers = origins.get(caller, (caller,))[-_MAX_FRAMES:] if caller[0] else ()
                origin = origins[position] = (position, *callers)
                # Line 0 marks code that the compiler made up.
                if file in self._paths and int(line):
                    marks.append(_Mark(number, Location(self._paths[file], int(line)), origin))
                else:
                    marks.append(_Mark(number))
        return marks
