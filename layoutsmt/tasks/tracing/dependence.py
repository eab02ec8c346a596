"""Finds the accesses that depend on what a kernel reads from memory.

One run cannot tell: with an array of zeros, `table[index[t]]` looks just like `table[0]`. So this
follows values through the PTX instead. It ignores the order of statements, which loses little
since compilers seldom reuse a register, and errs towards "depends".
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from layoutsmt.ptx.syntax import Address, Group, Kernel, Name, Operand, Pair, Statement
from layoutsmt.tasks.tracing.branches import Branches

_READERS = ("ld", "ldu", "ldmatrix", "atom", "wmma", "wgmma")
# Two values beside the registers: all that is loaded, and local memory behind a pointer.
_DATA, _STACK = "data", "stack"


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
