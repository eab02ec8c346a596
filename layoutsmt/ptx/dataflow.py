"""Finds what a kernel's accesses depend on, such as what it reads from memory.

One run cannot tell: with an array of zeros, `table[index[t]]` looks just like `table[0]`. So this
follows values through the PTX instead. It ignores the order of statements, which loses little
since compilers seldom reuse a register, and errs towards "depends".

What a kernel does with the registers that its loads fill, whatever the order of statements.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from layoutsmt.ptx.cfg import Branches
from layoutsmt.ptx.syntax import (
    Address,
    Entity,
    Group,
    Kernel,
    Name,
    Number,
    Operand,
    Pair,
    Register,
    Statement,
)

_Node = TypeVar("_Node", bound=Hashable)


class Uses:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements = statements

    def is_read(self, statement: Statement, target: Operand) -> bool:
        """Compilers round a load up to a vector, and name its spare elements nowhere else."""
        return self._mentions[_entity(statement, target)] > 1

    def is_guess(self, statement: Statement, target: Operand) -> bool:
        """Whether it becomes the expected value of an `atom.cas`, which finds out a stale one."""
        return _entity(statement, target) in self._guesses

    @cached_property
    def _mentions(self) -> Counter[Entity | None]:
        return Counter(entity for statement in self._statements for entity in statement.entities())

    @cached_property
    def _guesses(self) -> set[Entity]:
        swaps = (x for x in self._statements if ".cas." in x.opcode and len(x.operands) == 4)
        expected = [_entity(swap, swap.operands[2]) for swap in swaps]
        origins = defaultdict(list)
        for statement in self._statements if expected else ():
            if statement.opcode.startswith("mov.") and len(statement.operands) == 2:
                target, source = (_entity(statement, x) for x in statement.operands)
                origins[target].append(source)
        return reachable(filter(None, expected), lambda entity: filter(None, origins[entity]))


def reachable(
    starts: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]
) -> set[_Node]:
    """The starts, and all that follows from them."""
    found: set[_Node] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += successors(node)
    return found


def _entity(statement: Statement, operand: Operand) -> Entity | None:
    return statement.scope.find(operand.text) if isinstance(operand, Name) else None


_READERS = ("ld", "ldu", "ldmatrix", "atom", "wmma", "wgmma")
# Two values beside the registers: all that is loaded, and local memory behind a pointer.
_DATA, _STACK = "data", "stack"
_ACCESS = re.compile(r"(?:(?:ld|st)(?:matrix)?|atom|red|wmma\.(?:load|store))\.")
# A division by a constant becomes the high half of a product.
_REMAINDERS = ("and.b", "rem.", "mul.hi.u", "mul.wide.u32")
_STATE_SPACE = re.compile(r"\.(?:shared|global|local|param|const)\b")


class Dependence(NamedTuple):
    """The PTX lines where data decides the address, and where it decides which lanes run."""

    addresses: frozenset[int]
    lanes: frozenset[int]


class _Flow(NamedTuple):
    reads: set[Hashable]
    writes: set[Hashable]


def find_dependence(kernel: Kernel) -> Dependence:
    """`kernel` is linked, so it has no call to a function with a body."""
    statements = kernel.statements
    flows = [_flow(statement) for statement in statements]
    readers = defaultdict(set)
    for index, flow in enumerate(flows):
        for value in flow.reads:
            readers[value].add(index)
    branches = Branches(statements)
    decided: set[int] = set()
    tainted: set[Hashable] = {_DATA}
    pending = list(tainted)
    while pending:
        for index in readers[pending.pop()]:
            reached = flows[index].writes
            if branches.is_branch(index):
                decided |= (region := branches.region(index))
                # What is set on one path and read after the join tells which path was taken.
                written = {x for at in region if at < len(flows) for x in flows[at].writes}
                reached = {x for x in written - tainted if not readers[x] <= region}
            pending += reached - tainted
            tainted |= reached
    return Dependence(
        frozenset(x.line for x in statements if tainted & _values(x, _shared_address(x))),
        frozenset(
            x.line
            for index, x in enumerate(statements)
            if index in decided or tainted & _values(x, [x.guard])
        ),
    )


def generic_shared_accesses(kernel: Kernel) -> set[int]:
    """The indexes of the accesses with no state space whose pointer may be to shared memory."""
    statements = kernel.statements
    successors: dict[Hashable, set[Hashable]] = defaultdict(set)
    pointers: set[Hashable] = set()
    for x in statements:
        reads, writes = _flow(x)
        if x.opcode.startswith("cvta.shared"):
            pointers |= writes
        elif _ACCESS.match(x.opcode):
            # A pointer may pass through memory, but what it points at is not one for that reason.
            addresses = _values(x, _shared_address(x))
            reads -= {value for value in addresses if isinstance(value, Register)}
            is_kept = _STACK in reads | writes or not (".local" in x.opcode or ".param" in x.opcode)
            if is_kept and x.opcode.startswith(("ld", "atom")):
                reads = {_DATA} if x.opcode.endswith("64") and ".f64" not in x.opcode else set()
            if is_kept and not x.opcode.startswith("ld"):
                for value in _values(x, x.operands[1:]) - addresses:
                    successors[value].add(_DATA)
        elif x.opcode.startswith(("setp", "isspacep", "cvta.to")):
            continue
        for value in reads:
            successors[value] |= writes
    pointers = reachable(pointers, lambda value: successors[value])
    return {
        index
        for index, x in enumerate(statements)
        if _ACCESS.match(x.opcode)
        and not _STATE_SPACE.search(x.opcode)
        and pointers & _values(x, _shared_address(x))
    }


class Definitions:
    """Follows values back to the statements that set them. Statements go by their index."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements = statements
        self._flows = [_flow(statement) for statement in statements]
        self._writers: dict[Hashable, list[int]] = defaultdict(list)
        self._readers: dict[Hashable, list[int]] = defaultdict(list)
        for index, flow in enumerate(self._flows):
            for value in flow.reads:
                self._readers[value].append(index)
            for value in flow.writes:
                self._writers[value].append(index)
        self._guard_slices: dict[frozenset[int], list[Statement]] = {}

    def inputs_of_guards(self, indexes: frozenset[int]) -> set[Hashable]:
        """The parameters, loads and special registers that their guards are computed from."""
        inputs: set[Hashable] = set()
        for x in self._guard_slice(indexes):
            inputs |= {name.text for name in _names(x.operands) if not x.scope.find(name.text)}
            if x.opcode.startswith(_READERS):
                inputs.update(_shared_address(x))
        return inputs

    def guards_take_remainder(self, indexes: frozenset[int]) -> bool:
        """As in `count & 3` or `count % 3`."""
        return any(
            x.opcode.startswith(_REMAINDERS) and isinstance(x.operands[-1], Number)
            for x in self._guard_slice(indexes)
        )

    def chosen_by_arguments(self) -> set[int]:
        """The accesses whose address is a `selp` of threads' own values, by the arguments alone."""
        statements = self._statements
        by_thread = self._derived(x for x in range(len(statements)) if self._reads_tid(x))
        # A register with several writers may change from one pass of a loop to the next.
        unsteady = self._derived(
            at
            for at, (x, flow) in enumerate(zip(statements, self._flows, strict=True))
            if flow.reads & {_DATA, _STACK}
            or any(len(self._writers[value]) > 1 for value in flow.writes)
            or any(name.text.startswith("%ctaid") for name in _names(x.operands))
        )
        chosen = self._derived(
            at
            for at, x in enumerate(statements)
            if x.opcode.startswith("selp")
            and _values(x, x.operands[1:3]) & by_thread
            and all(p not in by_thread and p not in unsteady for p in _values(x, x.operands[3:]))
        )
        return {at for at, x in enumerate(statements) if chosen & _values(x, _shared_address(x))}

    def _reads_tid(self, index: int) -> bool:
        names = _names(self._statements[index].operands)
        return any(name.text.startswith(("%tid", "%laneid")) for name in names)

    def _derived(self, indexes: Iterable[int]) -> set[Hashable]:
        """What those statements set, and all that is computed from that."""
        return reachable(self._written(indexes), lambda value: self._written(self._readers[value]))

    def _written(self, indexes: Iterable[int]) -> Iterator[Hashable]:
        return (value for index in indexes for value in self._flows[index].writes)

    def address_classes(self, indexes: Iterable[int]) -> dict[int, Hashable]:
        """Equal for accesses of one spelling whose addresses come from the same operations."""
        accesses = {at: self._statements[at] for at in indexes}
        bases = (value for x in accesses.values() for value in _values(x, _shared_address(x)))
        writers = list(map(self._with_constant, self._slice(bases)))
        classes: dict[Hashable, int] = {}

        def form(x: Statement, operand: Operand | None) -> Hashable:
            match operand:
                case Name(text, negated) if isinstance(found := x.scope.find(text), Register):
                    return classes.get(found), negated
                case Address(base, offset_bytes):
                    return "address", form(x, base), offset_bytes
            return operand

        # Registers start out alike, and part as their operands do, which settles loops too.
        count = -1
        while count < (count := len(set(classes.values()))):
            forms: dict[Hashable, set[Hashable]] = defaultdict(set)
            for x in writers:
                operation = x.opcode, *(form(x, each) for each in (x.guard, *x.operands[1:]))
                for position, name in enumerate(_names(x.operands[:1])):
                    forms[x.scope.find(name.text)].add((position, operation))
            numbers: dict[Hashable, int] = {}
            classes = {k: numbers.setdefault(frozenset(x), len(numbers)) for k, x in forms.items()}
        return {
            at: (x.opcode, *(form(x, address) for address in _shared_address(x)))
            for at, x in accesses.items()
        }

    def _with_constant(self, index: int) -> Statement:
        """Compilers start counters with `mov a, 0; mov b, a`, which this reads as `mov b, 0`."""
        statement = self._statements[index]
        for before in (self._statements[at] for at in reversed(range(index))):
            if not (statement.opcode.startswith("mov") and before.opcode.startswith("mov")):
                break
            if before.operands[:1] == statement.operands[1:] and not before.guard:
                if isinstance(value := before.operands[-1], Number):
                    return replace(statement, operands=(statement.operands[0], value))
                break
        return statement

    def _guard_slice(self, indexes: frozenset[int]) -> list[Statement]:
        if indexes not in self._guard_slices:
            statements = [self._statements[at] for at in indexes]
            # An indirect branch has its condition as its first operand.
            conditions = (
                _values(x, [x.guard, *x.operands[: x.opcode.startswith("brx")]]) for x in statements
            )
            found = self._slice(set().union(*conditions))
            self._guard_slices[indexes] = [self._statements[at] for at in found]
        return self._guard_slices[indexes]

    def _slice(self, values: Iterable[Hashable]) -> set[int]:
        return reachable(self._writing(values), lambda at: self._writing(self._flows[at].reads))

    def _writing(self, values: Iterable[Hashable]) -> Iterator[int]:
        return (index for value in values for index in self._writers[value])


def _flow(statement: Statement) -> _Flow:
    root, *modifiers = statement.opcode.replace("::", ".").split(".")
    operands = statement.operands
    has_result = bool(operands) and root != "brx" and not isinstance(operands[0], Address)
    writes = _values(statement, operands[:has_result])
    reads = _values(statement, [*operands[has_result:], statement.guard])
    if "local" in modifiers and root in ("ld", "st"):
        bases = (x.base for x in operands if isinstance(x, Address) and x.base)
        # A call's parameters are reached by name, so each can be followed on its own.
        named = {statement.scope.find(x.text) for x in bases if not x.text.startswith("%")}
        (reads if root == "ld" else writes).update(named or {_STACK})
    elif root in _READERS and "param" not in modifiers:
        reads.add(_DATA)
    return _Flow(reads, writes)


def _shared_address(statement: Statement) -> list[Address]:
    """A copy's first address is its destination. Its source may well be a gather."""
    return [x for x in statement.operands if isinstance(x, Address)][:1]


def _values(statement: Statement, operands: Iterable[Operand | None]) -> set[Hashable]:
    found = (statement.scope.find(name.text) for name in _names(operands))
    return {entity for entity in found if entity is not None}


def _names(operands: Iterable[Operand | None]) -> Iterator[Name]:
    for operand in operands:
        match operand:
            case Name():
                yield operand
            case Group(items):
                yield from _names(items)
            case Pair(first, second):
                yield from (first, second)
            case Address(base):
                yield from _names([base])
