"""Def-use chains of an inlined kernel, and the analyses that follow values along them.

One run cannot tell what an access depends on: with an array of zeros, `table[index[t]]` looks just
like `table[0]`. So these follow values through the PTX. They are flow-insensitive, which loses
little since compilers seldom reuse a register, and they err towards "depends".
"""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from layoutsmt.ptx.cfg import ControlFlowGraph, reachable
from layoutsmt.ptx.syntax import Entity, Operand, Statement, names_in

_MEMORY_READERS = ("ld", "ldu", "ldmatrix", "atom", "wmma", "wgmma", "tcgen05")
# Two values beside the registers: all that is loaded, and local memory behind a pointer.
_DATA, _STACK = "data", "stack"


class _Effect(NamedTuple):
    reads: set[Hashable]
    writes: set[Hashable]


class Dataflow:
    """Knows which statements read and write each value. Statements go by their index.

    Each table is built when it is first asked for, since the simulator needs few of them.
    """

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.cfg = ControlFlowGraph(statements)

    @cached_property
    def mentions(self) -> Counter[Entity | None]:
        """The number of operands that name each register. A load's unused result has only one."""
        return Counter(entity for statement in self.statements for entity in statement.entities())

    @cached_property
    def cas_guesses(self) -> set[Hashable]:
        """The compare operands of `atom.cas`. Loading one is no race: a stale one is retried."""

        def origins(value: Hashable) -> Iterator[Entity]:
            writers = (self.statements[at] for at in self.writers[value])
            moves = (x for x in writers if x.opcode.mnemonic == "mov" and len(x.operands) == 2)
            return filter(None, (x.find(x.operands[1]) for x in moves if x.find(x.operands[0])))

        swaps = (x for x in self.statements if x.opcode.has("cas") and len(x.operands) == 4)
        return reachable(filter(None, (x.find(x.operands[2]) for x in swaps)), origins)

    def gathers(self, scattered: Container[int]) -> set[int]:
        """Returns the PTX lines whose address is computed from data that differs between lanes.

        `scattered` has the lines of the loads whose lanes read different addresses. This follows no
        branch, so a loaded loop bound counts for nothing.
        """
        numbered = list(enumerate(self.statements))
        by_thread = self._derived(at for at, x in numbered if _names_any(x, "%tid", "%laneid"))
        loads = (
            at
            for at, x in numbered
            if _DATA in self._effects[at].reads
            and (
                x.line in scattered
                or x.opcode.mnemonic == "atom"
                or (x.opcode.space == "const" and _address_values(x) & by_thread)
            )
        )
        broadcasts = {
            at
            for at, x in numbered
            if x.opcode.mnemonic == "shfl"
            and x.opcode.has("idx")
            and not _values(x, x.operands[2:3]) & by_thread
        }
        varying = reachable(
            self._written(loads), lambda value: self._written(self.readers[value] - broadcasts)
        )
        return {x.line for x in self.statements if varying & _address_values(x)}

    @cached_property
    def _effects(self) -> list[_Effect]:
        return list(map(_effect, self.statements))

    @cached_property
    def readers(self) -> dict[Hashable, set[int]]:
        return _by_value(effect.reads for effect in self._effects)

    @cached_property
    def writers(self) -> dict[Hashable, set[int]]:
        return _by_value(effect.writes for effect in self._effects)

    def _derived(self, indexes: Iterable[int]) -> set[Hashable]:
        """Returns the values that these statements write, and all that is computed from them."""
        return reachable(self._written(indexes), lambda value: self._written(self.readers[value]))

    def _written(self, indexes: Iterable[int]) -> Iterator[Hashable]:
        return (value for index in indexes for value in self._effects[index].writes)


def _effect(statement: Statement) -> _Effect:
    opcode, operands = statement.opcode, statement.operands
    mnemonic, count = opcode.mnemonic, statement.result_count
    writes = _values(statement, operands[:count])
    reads = _values(statement, [*operands[count:], statement.predicate])
    if opcode.space == "local" and mnemonic in ("ld", "st"):
        # A call's parameters are reached by name, so each can be followed on its own.
        bases = names_in(statement.addresses)
        named = {statement.find(x) for x in bases if not x.text.startswith("%")}
        (reads if mnemonic == "ld" else writes).update(named or {_STACK})
    elif mnemonic in _MEMORY_READERS and opcode.space != "param":
        reads.add(_DATA)
    return _Effect(reads, writes)


def _by_value(values_by_index: Iterable[set[Hashable]]) -> dict[Hashable, set[int]]:
    found = defaultdict(set)
    for index, values in enumerate(values_by_index):
        for value in values:
            found[value].add(index)
    return found


def _values(statement: Statement, operands: Iterable[Operand | None]) -> set[Hashable]:
    return set(filter(None, map(statement.find, names_in(operands))))


def _address_values(statement: Statement) -> set[Hashable]:
    """Looks at the first address only. That is a copy's destination; its source may be a gather."""
    return _values(statement, statement.addresses[:1])


def _names_any(statement: Statement, *special_registers: str) -> bool:
    return any(name.text.startswith(special_registers) for name in names_in(statement.operands))
