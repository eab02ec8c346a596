"""Finds the source line that a line of PTX was compiled from."""

import re
from bisect import bisect_right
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


class Locations:
    """Code that is inlined from another file belongs to the line that calls into that file."""

    def __init__(self, ptx: str) -> None:
        paths = dict(_FILE.findall(ptx))
        self._starts = [0]
        self._locations: list[Location | None] = [None]
        # For each position, the innermost frame in the outermost frame's file. A `.loc` names
        # only its direct caller, whose own `.loc` has come before.
        own_frames: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._paths = paths
        self._origins: list[Origin] = [()]
        origins: dict[tuple[str, ...], Origin] = {}
        for number, text in enumerate(ptx.split("\n"), 1):
            if mark := _MARK.search(text):
                position, caller = mark.groups("")[:3], mark.groups("")[3:]
                frame = own_frames.get(caller, caller) if caller[0] else position
                if frame[0] == position[0]:
                    frame = position
                own_frames[position] = frame
                # Line 0 marks code that the compiler made up.
                is_known = frame[0] in paths and int(frame[1])
                callers = origins.get(caller, (caller,))[-_MAX_FRAMES:] if caller[0] else ()
                origins[position] = (position, *callers)
                self._origins.append(origins[position] if is_known else ())
                self._starts.append(number)
                self._locations.append(
                    Location(paths[frame[0]], int(frame[1])) if is_known else None
                )

    def at(self, ptx_line: int) -> Location | None:
        """None if the compiler left no line information there."""
        return self._locations[bisect_right(self._starts, ptx_line) - 1]

    def origin(self, ptx_line: int) -> Origin:
        """Empty if the compiler left no line information there."""
        return self._origins[bisect_right(self._starts, ptx_line) - 1]

    def caller(self, ptx_line: int) -> Location | None:
        """The outermost call that it is inlined at, if any."""
        for file, line, _ in self.origin(ptx_line)[1:][-1:]:
            return Location(self._paths[file], int(line)) if file in self._paths else None
        return None

    def text(self, ptx_line: int | None) -> str | None:
        """Such as "kernel.cu:12"."""
        location = self.at(ptx_line) if ptx_line else None
        return str(location) if location else None
