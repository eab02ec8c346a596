"""Finds the shared or local array that each pointer was derived from: its provenance.

Each array has a random whole number as its `tag`, and any other value has 0. Tags add and subtract
as the values do, so `b + (p - a)`, which is how compilers rebase a pointer into `a`, has the tag of
`b`. What cannot be followed has a NaN. Constant propagation settles nearly every tag; the rest, as
in a double buffer that swaps two arrays, are left as rules to run beside the kernel.
"""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from layoutsmt.ptx.cfg import reachable
from layoutsmt.ptx.definitions import Definitions, Holder
from layoutsmt.ptx.syntax import Name, Number, Operand, Statement, Variable

# The sign with which each source's tag goes into the result. A pointer where there is a 0 makes it
# unknown. `or` and `xor` are how compilers add to an aligned pointer, and how kernels swizzle one.
_SIGNS = {
    **dict.fromkeys(("add", "or", "xor", "selp"), (1, 1)),
    **dict.fromkeys(("cvt", "cvta", "mapa"), (1,)),
    **dict.fromkeys(("neg", "not"), (-1,)),
    "sub": (1, -1),
    "mad": (0, 0, 1),
}
# A mask with these bits aligns a pointer or drops its rank. Any other takes a few bits out of it.
_POINTER_BITS = 0xFF0000
_FRAME = "__local_depot"
_LENGTH = re.compile(r"\d+")


class Allocation(NamedTuple):
    """An array: `size_bytes` of a variable from `offset_bytes` on. A dynamic one has the size 0."""

    variable: Variable
    offset_bytes: int
    size_bytes: int

    def __str__(self) -> str:
        if self.variable.name.startswith(_FRAME):
            return f"the local array at byte {self.offset_bytes} of the stack frame"
        return f"the {self.variable.space} array '{source_name(self.variable.name)}'"


class Rule(NamedTuple):
    """A statement's result has the sum of these tags with their signs. A `selp` picks one."""

    statement: int
    target: Holder
    terms: tuple[tuple[int, Holder | float], ...]


class Provenance:
    """Tags the `pointers`, and all that they come from. A tag that varies is None in `tags`."""

    def __init__(
        self, definitions: Definitions, arrays: Iterable[Variable], pointers: Iterable[Holder]
    ) -> None:
        self._definitions = definitions
        self._random = random.Random(0)
        self.arrays: dict[float, Allocation] = {}
        self._starts: dict[tuple[Variable, int], float] = {}
        self._frames: dict[Holder | None, Variable] = {}
        for variable in arrays:
            self._add(Allocation(variable, 0, variable.size_bytes))
        self._split_frames()
        self._rules: dict[Holder, list[Rule]] = {}
        self._users: dict[Holder | float, list[Rule]] = defaultdict(list)
        reachable(pointers, self._explore)
        self.tags: dict[Holder, float | None] = {}
        self._propagate()

    def tag_of(self, statement: Statement, operand: Operand) -> Holder | float:
        """Returns the tag of an array's name or a constant, or else the holder to look it up by."""
        if isinstance(found := statement.find(operand), Variable):
            # A frame's own address reaches all of its arrays.
            return math.nan if _FRAME in found.name else self._starts.get((found, 0), 0.0)
        return self._definitions.holder(statement, operand) or 0.0

    def frame_array(self, statement: Statement) -> Allocation | None:
        """Returns the local array whose address the statement takes from the stack frame's."""
        start = self._frame_object(statement)
        return self.arrays[self._starts[start]] if start in self._starts else None

    def rules(self, pointers: Iterable[Holder]) -> list[Rule]:
        """Returns the rules that must run, for these pointers' tags to be known."""

        def varying(sources: Iterable[Holder | float]) -> list[Holder]:
            return [x for x in sources if not isinstance(x, float) and self.tags.get(x, 0) is None]

        def inputs(holder: Holder) -> list[Holder]:
            return varying(source for rule in self._rules[holder] for _, source in rule.terms)

        return [rule for x in reachable(varying(pointers), inputs) for rule in self._rules[x]]

    def _add(self, array: Allocation) -> None:
        tag = float(self._random.getrandbits(40))
        self.arrays[self._starts.setdefault(array[:2], tag)] = array

    def _split_frames(self) -> None:
        """Recovers the arrays that LLVM has joined into one variable.

        It takes each one's address by `add.u64 d, %SP, offset`, and reaches members and elements
        from there by other instructions. An array ends no later than where the next one starts.
        """
        starts: dict[Variable, set[int]] = defaultdict(set)
        for x in self._definitions.statements if self._starts else ():
            match x.operands if x.opcode.type_name == "u64" else ():
                case Name("%SPL") as pointer, Name(text) as source if text.startswith(_FRAME):
                    if isinstance(frame := x.find(source), Variable):
                        for name in (pointer, Name("%SP")):
                            self._frames[self._definitions.holder(x, name)] = frame
                case _, _, Number() if start := self._frame_object(x):
                    starts[start[0]].add(start[1])
        for frame, offsets in starts.items():
            bounds = sorted(offsets | {frame.size_bytes})
            for low, high in pairwise(bounds):
                self._add(Allocation(frame, low, high - low))

    def _frame_object(self, x: Statement) -> tuple[Variable, int] | None:
        match x.operands:
            case _, Name("%SP" | "%SPL") as pointer, Number(int(offset)) if x.opcode == "add.u64":
                frame = self._frames.get(self._definitions.holder(x, pointer))
                return (frame, offset) if frame and 0 <= offset < frame.size_bytes else None
        return None

    def _explore(self, holder: Holder) -> list[Holder]:
        rules = [Rule(at, holder, self._terms(at)) for at in self._definitions.writers(holder)]
        self._rules[holder] = rules
        for rule in rules:
            for _, source in rule.terms:
                self._users[source].append(rule)
        return [x for rule in rules for _, x in rule.terms if not isinstance(x, float)]

    def _terms(self, index: int) -> tuple[tuple[int, Holder | float], ...]:
        x = self._definitions.statements[index]
        name, sources = x.opcode.mnemonic, x.operands[1:]
        if (start := self._frame_object(x)) in self._starts:
            return ((1, self._starts[start]),)
        if source := self._definitions.copied(x):
            return ((1, self.tag_of(x, source)),)
        # An index may come from anywhere, but no pointer survives a remainder or a float.
        if x.addresses or name == "rem" or not all(kind[0] in "bsu" for kind in x.opcode.types):
            return ()
        signs = _SIGNS.get(name, (0,) * len(sources))
        if name == "and" and isinstance(mask := sources[-1], Number):
            signs = (1,) if int(mask.value) & _POINTER_BITS == _POINTER_BITS else ()
        return tuple(zip(signs, (self.tag_of(x, source) for source in sources), strict=False))

    def _propagate(self) -> None:
        """Starts from the hope that a loop keeps its pointers' tags, and gives it up as needed."""
        tags = self.tags
        # A register that nothing writes must not hold up those that read it.
        tags.update({holder: math.nan for holder, rules in self._rules.items() if not rules})
        pending = [rule for rules in self._rules.values() for rule in rules]
        while pending:
            rule = pending.pop()
            if all(isinstance(x, float) or x in tags for _, x in rule.terms):
                tag = self._settled(rule, tags)
                if rule.target not in tags:
                    tags[rule.target] = tag
                elif tags[rule.target] is None or _same(tags[rule.target], tag):
                    continue
                else:
                    tags[rule.target] = None
                pending += self._users[rule.target]
        # What is left depends on itself from the start, as in a loop that is entered unset.
        if unset := self._rules.keys() - tags.keys():
            tags.update(dict.fromkeys(unset))
            self._propagate()

    def _settled(self, rule: Rule, tags: Mapping[Holder, float | None]) -> float | None:
        found = [x if isinstance(x, float) else tags[x] for _, x in rule.terms]
        known = [x for x in found if x is not None]
        if len(known) < len(found):
            return None
        if known and self._definitions.statements[rule.statement].opcode.mnemonic == "selp":
            return known[0] if _same(*known) else None
        pairs = zip(rule.terms, known, strict=True)
        return sum((sign * tag if sign or not tag else math.nan for (sign, _), tag in pairs), 0.0)


def _same(one: float | None, other: float | None) -> bool:
    return one == other or (one != one and other != other)


def source_name(symbol: str) -> str:
    """Returns a variable's name without its function and namespaces.

    >>> [source_name(x) for x in ("_ZZ5flushPKiPiiE5queue", "_ZZ1kILi12EEvvE2a2_0", "_ZN1n2glE")]
    ['queue', 'a2', 'gl']
    """
    for start in range(len(symbol)) if symbol.startswith("_Z") else ():
        if length := _LENGTH.match(symbol, start):
            end = length.end() + int(length[0])
            is_last = end <= len(symbol) and re.fullmatch(r"E?(?:_\d|__\d+_)?", symbol[end:])
            if is_last and (symbol[start - 1] == "E" or not symbol.startswith("_ZZ")):
                return symbol[length.end() : end]
    return symbol
