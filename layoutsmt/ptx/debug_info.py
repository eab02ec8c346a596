"""Finds the source line and the inline stack of a line of PTX, by its `.loc` directives.

A `.loc` names only its direct caller, by position. The compiler spells out the callers above that
once for each inlined call, so a later piece of the call, such as an unrolled copy, fits every call
of the same helper. Counting the pieces often settles that. Otherwise the call is only inferred,
from the registers that the piece uses.
"""

import re
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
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
_OCTAL_BYTE = re.compile(rb"\\([0-3][0-7]{2})")
_REGISTER = re.compile(r"%[a-z]+\d+")
_ADDRESS = re.compile(r"\[\s*(%[a-z]+\d+)(?:\s*\+\s*(-?\d{1,18}))?")
_ADD_CONSTANT = re.compile(r"\s*add\.s\d+\s+%\w+,\s*(%[a-z]+\d+),\s*(-?\d{1,18});")
_MNEMONIC = re.compile(r"[\s{]*(?:@\S+\s+)?([a-z]+)")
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
        origin = self._origins(ptx_line)[0]
        return next(iter(self._located([x for x in origin if x[0] == origin[-1][0]][:1])), None)

    def place(self, ptx_line: int) -> str:
        """Returns "kernel.cu:12", or "PTX line 80" where there is no line information."""
        return str(self.at(ptx_line) or f"PTX line {ptx_line}")

    def origin(self, ptx_line: int) -> Origin:
        """Returns the inline stack, which is empty where there is no line information."""
        return self._origins(ptx_line)[0] if self.at(ptx_line) else ()

    def stack(self, ptx_line: int) -> Stack:
        """Returns the source line and then each call that leads to it, innermost first."""
        return self.stacks(ptx_line)[0]

    def stacks(self, ptx_line: int) -> tuple[Stack, ...]:
        """Returns `stack`, and then each other one that the PTX leaves open."""
        callers = [x for call in calls_to(ptx_line) for x in self._origins(call)[0]]
        own = [self._located([*origin, *callers]) for origin in self._origins(ptx_line)]
        # If a `call`'s own stack is in doubt, only the frames below it are known.
        if any(len(set(self._origins(call))) > 1 for call in calls_to(ptx_line)):
            own += map(self._located, self._origins(ptx_line))
        return tuple(dict.fromkeys(own))

    def is_inferred(self, ptx_line: int) -> bool:
        """Whether the user's own frames in `stack` are only the likeliest of several."""
        return len(set(map(own_frames, self.stacks(ptx_line)))) > 1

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
        return {number: _unescaped(path) for number, path in _FILE.findall(self._ptx)}

    @cached_property
    def _lines(self) -> list[str]:
        return self._ptx.split("\n")

    @cached_property
    def _starts(self) -> list[int]:
        """A function's lines owe nothing to the last `.loc` of the function before it."""
        heads = (at for at, x in enumerate(self._lines) if _FUNCTION.search(x.partition("//")[0]))
        return [0, *heads, len(self._lines)]


class _Mark(NamedTuple):
    """A `.loc`, with the stacks that its caller may have, the latest first."""

    position: Position
    callers: tuple[Origin, ...]

    @property
    def origins(self) -> list[Origin]:
        return [(self.position, *caller[-_MAX_FRAMES:]) for caller in self.callers]


class _Function:
    """The `.loc` in force on each line of one function. Lines go by their index."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._marks: dict[int, _Mark] = {}
        # The lines at which each call is spelt out.
        self._entries: dict[Origin, list[int]] = defaultdict(list)
        # By calling position and callee: each call that was spelt out, and all their stacks.
        calls: dict[Hashable, list[tuple[Origin, ...]]] = defaultdict(list)
        callers: dict[Hashable, tuple[Origin, ...]] = {}
        # The like instructions of one statement in a helper, by the latest call of that helper.
        pieces: dict[tuple[Hashable, ...], dict[int, list[int]]] = defaultdict(dict)
        latest: dict[Position, _Mark] = {}
        mark, key, follows_loc, is_in_asm = None, None, False, False
        for index, text in enumerate(lines):
            found = _LOC.match(text)
            if "inline asm" in text:
                is_in_asm = "begin inline asm" in text and "end inline asm" not in text
            # Triton 3.9 counts up through the lines of an inline asm, as if they were the source's.
            elif found and not is_in_asm:
                groups = found.groups("")
                position, caller, key = groups[:3], groups[4:], groups[3:]
                if not caller[0]:
                    mark = _Mark(position, ((),))
                elif key not in calls or (follows_loc and mark and mark.position == caller):
                    mark = _Mark(
                        position, self._enter(latest.get(caller, _Mark(caller, ((),))), index)
                    )
                    calls[key].append(mark.callers)
                    known = tuple(dict.fromkeys(mark.callers + callers.get(key, ())))
                    # The bare caller stands for the calls that are forgotten.
                    callers[key] = known[:_MAX_CLUES] + ((caller,),) * (len(known) > _MAX_CLUES)
                else:
                    mark = _Mark(position, callers[key])
                latest[position] = mark
            elif mark and key in calls and (mnemonic := _MNEMONIC.match(text)):
                by_call = pieces[key, mark.position, mnemonic[1]]
                by_call.setdefault(len(calls[key]) - 1, []).append(index)
            follows_loc = bool(found)
            if mark:
                self._marks[index] = mark
        self._likely = dict(self._marks)
        for (helper, *_), by_call in pieces.items():
            self._share_out(by_call, calls[helper])

    def _enter(self, caller: _Mark, index: int) -> tuple[Origin, ...]:
        """Returns the stacks of a call that is spelt out, which happens only once for each."""
        counts = {x: len(self._entries[x]) for x in caller.origins}
        fewest = min(counts.values())
        origins = tuple(x for x, count in counts.items() if count == fewest)
        for origin in origins:
            self._entries[origin].append(index)
        return origins

    def _share_out(self, by_call: Mapping[int, list[int]], calls: list[tuple[Origin, ...]]) -> None:
        """Gives each call as many of the instructions that follow it as earlier calls had.

        That is certain while all calls have the same number. An unrolled loop around two calls
        breaks that, since all its later copies follow the second.
        """
        counts: set[int] = set()
        for rank, (number, indexes) in enumerate(by_call.items()):
            for index in indexes[: min(counts, default=1)]:
                self._likely[index] = self._marks[index]._replace(callers=calls[number][:1])
            counts.add(len(indexes))
            for index in indexes if (rank, len(counts)) == (number, 1) else ():
                self._marks[index] = self._marks[index]._replace(callers=calls[number])

    def origins(self, index: int) -> Sequence[Origin]:
        """Returns the stacks that a line may have, the likeliest first."""
        if index not in self._marks:
            return [()]
        return [self._likeliest(index), *self._marks[index].origins]

    def _likeliest(self, index: int) -> Origin:
        """Each clue keeps the stacks that share the most frames with it."""
        origins = self._likely[index].origins
        # The code of a call seldom lies both before a loop and in it.
        if len(origins) > 1:
            start = max((x for x, end in self._loops if x <= index <= end), default=0)
            origins = [
                x for x in origins if any(start <= at <= index for at in self._entries[x[1:]])
            ] or origins
        for clue in self._clues(index) if len(origins) > 1 else ():
            marks = filter(None, map(self._likely.get, clue))
            known = {y for x in marks if len(x.callers) < len(origins) for y in x.origins}
            scores = [max((_shared_depth(x, y) for y in known), default=0) for x in origins]
            origins = [x for x, score in zip(origins, scores, strict=True) if score == max(scores)]
            if len(origins) == 1:
                break
        return origins[0]

    def _clues(self, index: int) -> Iterator[list[int]]:
        """Yields sets of lines that are likely to be from the same call, the surest first."""
        text = self._lines[index]
        yield self._originals.get(index, [])
        # Then come the other users of each register that the address is made from, nearest first.
        registers = [x for x, _ in _ADDRESS.findall(text)[::-1]] or _REGISTER.findall(text)
        for register in islice(registers, _MAX_CLUES):
            lines = self._mentions[register]
            yield lines[: bisect_left(lines, index)][-_MAX_CLUES:]
            registers += (x for x in _REGISTER.findall(self._lines[lines[0]]) if x not in registers)

    @cached_property
    def _loops(self) -> list[tuple[int, int]]:
        """The lines of each label and of a jump back to it."""
        labels = {x.strip()[:-1]: at for at, x in enumerate(self._lines) if x.endswith(":")}
        jumps = ((at, _JUMP.search(x)) for at, x in enumerate(self._lines) if "bra" in x)
        return [(labels[x[1]], at) for at, x in jumps if x and labels.get(x[1], at) < at]

    @cached_property
    def _originals(self) -> dict[int, list[int]]:
        """For a copy of an access, the lines of those that it may be unrolled from.

        Unrolling changes only the offset or only the base. A copy continues the earlier access of
        its base with the nearest offset. That may be a copy too, as a long run can end nearer to
        where the next call starts.
        """
        found = {}
        by_base: dict[Hashable, list[tuple[int, list[int]]]] = defaultdict(list)
        by_offset: dict[Hashable, list[int]] = defaultdict(list)
        for index, (position, callers) in self._likely.items():
            if address := _ADDRESS.search(self._lines[index]):
                base, offset = self._without_constants(address[1], int(address[2] or 0))
                earlier = by_base[position, base]
                if len(callers) == 1:
                    found[index] = [index]
                    by_offset[position, offset] += [index] * (offset != 0)
                elif earlier:
                    at = bisect_left(earlier, (offset, []))
                    around = earlier[max(at - 1, 0) : at + 1]
                    found[index] = min((abs(x - offset), x, lines) for x, lines in around)[2]
                else:
                    found[index] = by_offset[position, offset][:_MAX_CLUES]
                insort(earlier, (offset, found[index]))
        return found

    def _without_constants(self, base: str, offset_bytes: int) -> tuple[str, int]:
        """Moves constants from the base to the offset. Inline asm has their sum in a register."""
        at = self._mentions[base][0]
        while (added := _ADD_CONSTANT.match(self._lines[at])) and self._mentions[added[1]][0] < at:
            base, offset_bytes = added[1], offset_bytes + int(added[2])
            at = self._mentions[base][0]
        return base, offset_bytes

    @cached_property
    def _mentions(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index, text in enumerate(self._lines):
            for register in _REGISTER.findall(text):
                found[register].append(index)
        return found


def _shared_depth(*stacks: Origin) -> int:
    """Counts the outermost frames that the stacks have in common."""
    levels = zip(*map(reversed, stacks), strict=False)
    return sum(1 for _ in takewhile(lambda frames: len(set(frames)) == 1, levels))


def _unescaped(path: str) -> str:
    """Compilers write each byte of a path that is not ASCII in octal."""
    raw = _OCTAL_BYTE.sub(lambda match: bytes([int(match[1], 8)]), path.encode(errors="replace"))
    return raw.decode(errors="replace")
