"""Finds the source line and the inline stack of a line of PTX, by its `.loc` directives.

A `.loc` names only its direct caller, by position. The compiler spells out the callers above that
once for each inlined call, so a later piece of the call, such as an unrolled copy, fits every call
of the same helper. `_Function.origins` chooses among those by the registers that the piece uses.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile
from pathlib import PurePath
from typing import NamedTuple

_POSITION = r"(\d{1,9})[ \t]+(\d{1,9})(?:[ \t]+(\d{1,9}))?"
_LOC = re.compile(
    rf"\s*\.loc\s+{_POSITION}(?:[\s,]*function_name\s+([^,]*))?(?:.*?\binlined_at\s+{_POSITION})?"
)
_FUNCTION = re.compile(r"\.(?:entry|func)\b")
_FILE = re.compile(r'\.file\s+(\d{1,9})\s+"([^"]*)"')
_REGISTER = re.compile(r"%[a-z]+\d+")
_ADDRESS = re.compile(r"\[\s*(%[a-z]+\d+)(?:\s*\+\s*(-?\d{1,18}))?")
_JUMP = re.compile(r"\bbra(?:\.uni)?\s+([\w$]+)")
_LIBRARY = re.compile(
    r"(?:^|/)(?:include/(?:cccl/)?(cute|cutlass|cub|thrust|cuda)|(triton)/language"
    r"|(?:targets/[^/]+|nvidia/[^/]+|cuda[-\d.]*)/(?:bin/\.\./)?include(?!/(?:cccl|cub|thrust)/))/"
)
# These bound the work on a `.loc` that names itself as its caller, and on one ambiguous line.
_MAX_FRAMES = 64
_MAX_CLUES = 64

# The file number, line and column of a statement, and then of each call that it is inlined at.
Position = tuple[str, ...]
Origin = tuple[Position, ...]


class Location(NamedTuple):
    """A line of source. `path` is as the compiler gave it; the text has only the file's name."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{PurePath(self.path).name}:{self.line}"

    @property
    def library(self) -> str | None:
        """The well-known library whose header this is, such as "cute"."""
        found = _LIBRARY.search(self.path.replace("\\", "/"))
        return found and (found[1] or found[2] or "cuda")


Stack = tuple[Location, ...]


def own_frames(stack: Stack) -> Stack:
    """Drops the frames in libraries, apart from the library that holds the kernel, and repeats."""
    return tuple(dict.fromkeys(x for x in stack if x.library in (None, stack[-1].library)))


class _CalledLine(int):
    """A line of PTX in one copy of a function. It equals the plain line, and knows its `calls`."""

    calls: tuple[int, ...]


def called_from(ptx_line: int, call_line: int) -> int:
    """Marks a line of a function's body as being in the copy that is made for one call."""
    line = _CalledLine(ptx_line)
    line.calls = (int(call_line), *calls_to(call_line))
    return line


def calls_to(ptx_line: int | None) -> tuple[int, ...]:
    """Returns the PTX lines of the `call` instructions that lead to a line, innermost first."""
    return ptx_line.calls if isinstance(ptx_line, _CalledLine) else ()


class Locations:
    """A module's line table. Each function is read when it is first asked about."""

    def __init__(self, ptx: str) -> None:
        self._ptx = ptx
        self._functions: dict[int, _Function] = {}
        self._known: dict[int, Sequence[Origin]] = {}

    def at(self, ptx_line: int) -> Location | None:
        """Returns the innermost frame in the outermost frame's file, if there is a source line."""
        origin = self.origin(ptx_line)
        return next(iter(self._located([x for x in origin if x[0] == origin[-1][0]][:1])), None)

    def place(self, ptx_line: int) -> str:
        """Returns "kernel.cu:12", or "PTX line 80" where there is no line information."""
        return str(self.at(ptx_line) or f"PTX line {ptx_line}")

    def origin(self, ptx_line: int) -> Origin:
        """Returns the inline stack, which is empty where there is no line information."""
        origin = self._origins(ptx_line)[0]
        return origin if self._located([x for x in origin if x[0] == origin[-1][0]][:1]) else ()

    def stack(self, ptx_line: int) -> Stack:
        """Returns the source line and then each call that leads to it, innermost first."""
        return self.stacks(ptx_line)[0]

    def stacks(self, ptx_line: int) -> list[Stack]:
        """Returns the likeliest stack, and then any others that the PTX leaves open."""
        callers = [x for call in calls_to(ptx_line) for x in self._origins(call)[0]]
        return [self._located([*origin, *callers]) for origin in self._origins(ptx_line)]

    def caller(self, ptx_line: int) -> Location | None:
        """Returns the outermost call that the line is inlined at, if there is one."""
        return next(iter(self._located(self.origin(ptx_line)[1:][-1:])), None)

    def _located(self, positions: Sequence[Position]) -> Stack:
        # Line 0 marks code that the compiler made up.
        frames = (x for x in positions if x[0] in self._paths and int(x[1]))
        return tuple(Location(self._paths[file], int(line)) for file, line, _ in frames)

    def _origins(self, ptx_line: int) -> Sequence[Origin]:
        if ptx_line not in self._known:
            index = bisect_right(self._starts, max(min(ptx_line, len(self._lines)), 1) - 1) - 1
            start, end = self._starts[index : index + 2]
            if start not in self._functions:
                self._functions[start] = _Function(self._lines[start:end])
            self._known[ptx_line] = self._functions[start].origins(ptx_line - 1 - start)
        return self._known[ptx_line]

    @cached_property
    def _paths(self) -> dict[str, str]:
        return dict(_FILE.findall(self._ptx))

    @cached_property
    def _lines(self) -> list[str]:
        return self._ptx.split("\n")

    @cached_property
    def _starts(self) -> list[int]:
        """A function's lines owe nothing to the last `.loc` of the function before it."""
        heads = (at for at, x in enumerate(self._lines) if _FUNCTION.search(x.partition("//")[0]))
        return [0, *heads, len(self._lines)]


class _Mark(NamedTuple):
    """A `.loc`, with the stacks that its caller may have, the likeliest first."""

    position: Position
    callers: tuple[Origin, ...]

    @property
    def origins(self) -> list[Origin]:
        return [(self.position, *caller) for caller in self.callers]


class _Function:
    """The `.loc` in force on each line of one function. Lines go by their index."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._marks: list[_Mark | None] = []
        # The lines at which each call is spelt out.
        self._entries: dict[Origin, list[int]] = defaultdict(list)
        # The stacks with which a position has called a function, the latest first.
        calls: dict[tuple[Position, str], tuple[Origin, ...]] = {}
        latest: dict[Position, Origin] = {}
        mark, follows_loc, is_in_asm = None, False, False
        for text in lines:
            found = _LOC.match(text)
            if "inline asm" in text:
                is_in_asm = "begin inline asm" in text and "end inline asm" not in text
            # Triton 3.9 counts up through the lines of an inline asm, as if they were the source's.
            elif found and not is_in_asm:
                groups = found.groups("")
                position, caller, key = groups[:3], groups[4:], (groups[4:], groups[3])
                if not caller[0]:
                    callers: tuple[Origin, ...] = ((),)
                elif key not in calls or (follows_loc and mark and mark.position == caller):
                    callers = (latest.get(caller, (caller,))[-_MAX_FRAMES:],)
                    self._entries[callers[0]].append(len(self._marks))
                    calls[key] = tuple(dict.fromkeys(callers + calls.get(key, ())[:_MAX_CLUES]))
                else:
                    callers = calls[key]
                mark = _Mark(position, callers)
                latest[position] = (position, *callers[0])
            follows_loc = bool(found)
            self._marks.append(mark)

    def origins(self, index: int) -> Sequence[Origin]:
        """Returns the stacks that fit a line best. Each clue keeps those that share most of it."""
        if not (0 <= index < len(self._marks) and (mark := self._marks[index])):
            return [()]
        origins = mark.origins
        # The code of a call seldom lies both before a loop and in it.
        if len(origins) > 1:
            start = max((x for x, end in self._loops if x <= index <= end), default=0)
            origins = [
                x for x in origins if any(start <= at <= index for at in self._entries[x[1:]])
            ] or origins
        for clue in self._clues(index) if len(origins) > 1 else ():
            marks = filter(None, (self._marks[at] for at in clue))
            known = {y for x in marks if len(x.callers) < len(origins) for y in x.origins}
            scores = [max((_shared_depth(x, y) for y in known), default=0) for x in origins]
            origins = [x for x, score in zip(origins, scores, strict=True) if score == max(scores)]
            if len(origins) == 1:
                break
        return origins

    def _clues(self, index: int) -> Iterator[list[int]]:
        """Yields sets of lines that are likely to be from the same call, the surest first."""
        text, mark = self._lines[index], self._marks[index]
        base, offset_bytes = _address(text)
        copies = self._spelt_out[mark.position] if mark and base else []
        # Unrolling changes only the base or only the offset of an access that is spelt out.
        same_base = [(abs(x - offset_bytes), at) for at, name, x in copies if name == base]
        yield [at for _, at in sorted(same_base)[:1]]
        yield [at for at, _, x in copies if x == offset_bytes != 0][:_MAX_CLUES]
        # Then come the other users of each register that the address is made from, nearest first.
        registers = [x for x, _ in _ADDRESS.findall(text)[::-1]] or _REGISTER.findall(text)
        for step, register in enumerate(islice(registers, _MAX_CLUES)):
            lines = self._mentions[register]
            yield lines[: bisect_left(lines, index)][-_MAX_CLUES:]
            registers += (x for x in _REGISTER.findall(self._lines[lines[0]]) if x not in registers)
            if step == 0:
                mentions = (self._mentions[x] for x in _REGISTER.findall(text))
                yield [at for x in mentions if x[0] == index for at in x[1:2]]

    @cached_property
    def _loops(self) -> list[tuple[int, int]]:
        """The lines of each label and of a jump back to it."""
        labels = {x.strip()[:-1]: at for at, x in enumerate(self._lines) if x.endswith(":")}
        jumps = ((at, _JUMP.search(x)) for at, x in enumerate(self._lines) if "bra" in x)
        return [(labels[x[1]], at) for at, x in jumps if x and labels.get(x[1], at) < at]

    @cached_property
    def _spelt_out(self) -> dict[Position, list[tuple[int, str, int]]]:
        """The line, base and offset of each access with only one possible stack."""
        found = defaultdict(list)
        for index, (text, mark) in enumerate(zip(self._lines, self._marks, strict=True)):
            if mark and len(mark.callers) == 1 and (address := _address(text))[0]:
                found[mark.position].append((index, *address))
        return found

    @cached_property
    def _mentions(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index, text in enumerate(self._lines):
            for register in _REGISTER.findall(text):
                found[register].append(index)
        return found


def _address(text: str) -> tuple[str, int]:
    found = _ADDRESS.search(text)
    return (found[1], int(found[2] or 0)) if found else ("", 0)


def _shared_depth(*stacks: Origin) -> int:
    """Counts the outermost frames that the stacks have in common."""
    levels = zip(*map(reversed, stacks), strict=False)
    return sum(1 for _ in takewhile(lambda frames: len(set(frames)) == 1, levels))
