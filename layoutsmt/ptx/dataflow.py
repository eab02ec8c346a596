"""Def-use chains of an inlined kernel, and the analyses that follow values along them.

One run cannot tell what an access depends on: with an array of zeros, `table[index[t]]` looks just
like `table[0]`. So these follow values through the PTX. They are flow-insensitive, which loses
little since compilers seldom reuse a register, and they err towards "depends".
"""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from layoutsmt.ptx.cfg import ControlFlowGraph, reachable
from layoutsmt.ptx.syntax import (
    Address,
    Entity,
    Name,
    Number,
    Operand,
    Register,
    Statement,
    names_in,
)

_MEMORY_READERS = ("ld", "ldu", "ldmatrix", "atom", "wmma", "wgmma")
# Two values beside the registers: all that is loaded, and local memory behind a pointer.
_DATA, _STACK = "data", "stack"
# A division by a constant becomes the high half of a product.
_REMAINDERS = (
    "rem",
    "mul.wide.u32",
    *(f"{name}{bits}" for name in ("and.b", "mul.hi.u") for bits in (16, 32, 64)),
)


class Dependence(NamedTuple):
    """The PTX lines where loaded data decides the address, and where it decides which lanes run."""

    addresses: frozenset[int]
    lanes: frozenset[int]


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
        self._predicate_slices: dict[frozenset[int], list[Statement]] = {}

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

    def data_dependence(self) -> Dependence:
        """Taints all that is loaded, and follows it through registers and branches."""
        effects, readers = self._effects, self.readers
        decided: set[int] = set()
        tainted: set[Hashable] = {_DATA}
        pending = list(tainted)
        while pending:
            for index in readers[pending.pop()]:
                reached = effects[index].writes
                if self.cfg.is_branch(index):
                    decided |= (region := set[int]().union(*self.cfg.arms(index)))
                    # What is set on one path and read after the join tells which path was taken.
                    written = set(self._written(region - {self.cfg.end}))
                    reached = {x for x in written - tainted if not readers[x] <= region}
                pending += reached - tainted
                tainted |= reached
        return Dependence(
            frozenset(x.line for x in self.statements if tainted & _address_values(x)),
            frozenset(
                x.line
                for index, x in enumerate(self.statements)
                if index in decided or x.find(x.predicate) in tainted
            ),
        )

    def gathers(self, scattered: Container[int]) -> set[int]:
        """Returns the PTX lines whose address is computed from data that differs between lanes.

        `scattered` has the lines of the loads whose lanes read different addresses. Unlike
        `data_dependence`, this follows no branch, so a loaded loop bound counts for nothing.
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

    def generic_shared_accesses(self) -> set[int]:
        """Returns the accesses with no state space whose pointer may be to shared memory."""
        successors: dict[Hashable, set[Hashable]] = defaultdict(set)
        pointers: set[Hashable] = set()
        for x, (reads, writes) in zip(self.statements, self._effects, strict=True):
            opcode = x.opcode
            if opcode.is_a("setp", "isspacep", "cvta.to"):
                continue
            if opcode.mnemonic == "cvta" and opcode.is_shared:
                pointers |= writes
            elif opcode.is_access:
                # A pointer may pass through memory, but what it points at is not thereby one.
                addresses = _address_values(x)
                reads = reads - {value for value in addresses if isinstance(value, Register)}
                is_kept = _STACK in reads | writes or opcode.space not in ("local", "param")
                if is_kept and opcode.is_a("ld", "ldmatrix", "atom"):
                    reads = {_DATA} if opcode.type_name in ("b64", "u64", "s64") else set()
                if is_kept and not opcode.is_a("ld", "ldmatrix"):
                    for value in _values(x, x.operands[1:]) - addresses:
                        successors[value].add(_DATA)
            for value in reads:
                successors[value] |= writes
        pointers = reachable(pointers, lambda value: successors[value])
        return {
            index
            for index, x in enumerate(self.statements)
            if x.opcode.is_access and not x.opcode.space and pointers & _address_values(x)
        }

    def predicate_inputs(self, indexes: frozenset[int]) -> set[Hashable]:
        """Returns the parameters, loads and special registers in these statements' predicates."""
        inputs: set[Hashable] = set()
        for x in self._predicate_slice(indexes):
            inputs |= {name.text for name in names_in(x.operands) if not x.find(name)}
            if x.opcode.mnemonic in _MEMORY_READERS:
                inputs.update(x.addresses[:1])
        return inputs

    def predicates_take_remainder(self, indexes: frozenset[int]) -> bool:
        """Whether these statements' predicates depend on a remainder, such as `count % 3`."""
        return any(
            x.opcode.is_a(*_REMAINDERS) and isinstance(x.operands[-1], Number)
            for x in self._predicate_slice(indexes)
        )

    def chosen_by_arguments(self) -> set[int]:
        """Returns the accesses whose per-thread address is picked by a `selp` on the arguments."""
        numbered = list(enumerate(self.statements))
        by_thread = self._derived(at for at, x in numbered if _names_any(x, "%tid", "%laneid"))
        # A register with several writers may change from one iteration of a loop to the next.
        unsteady = self._derived(
            at
            for at, (reads, writes) in enumerate(self._effects)
            if reads & {_DATA, _STACK}
            or any(len(self.writers[value]) > 1 for value in writes)
            or _names_any(self.statements[at], "%ctaid")
        )
        chosen = self._derived(
            at
            for at, x in numbered
            if x.opcode.mnemonic == "selp"
            and _values(x, x.operands[1:3]) & by_thread
            and all(p not in by_thread and p not in unsteady for p in _values(x, x.operands[3:]))
        )
        return {at for at, x in numbered if chosen & _address_values(x)}

    def address_classes(self, indexes: Iterable[int]) -> dict[int, Hashable]:
        """Value-numbers accesses: those of one opcode whose addresses are computed alike match."""
        accesses = {at: self.statements[at] for at in indexes}
        bases = (value for x in accesses.values() for value in _address_values(x))
        writers = list(map(self._with_constant, self._backward_slice(bases)))
        classes: dict[Hashable, int] = {}

        def form(x: Statement, operand: Operand | None) -> Hashable:
            match operand:
                case Name(_, negated, part) if isinstance(found := x.find(operand), Register):
                    return classes.get(found), negated, part
                case Address(base, offset_bytes):
                    return "address", form(x, base), offset_bytes
            return operand

        # Registers start out alike, and part as their operands do, which settles loops too.
        count = -1
        while count < (count := len(set(classes.values()))):
            forms: dict[Hashable, set[Hashable]] = defaultdict(set)
            for x in writers:
                operation = x.opcode, *(form(x, each) for each in (x.predicate, *x.operands[1:]))
                for position, name in enumerate(names_in(x.operands[:1])):
                    forms[x.find(name)].add((position, operation))
            numbers: dict[Hashable, int] = {}
            classes = {k: numbers.setdefault(frozenset(x), len(numbers)) for k, x in forms.items()}
        return {
            at: (x.opcode, *(form(x, address) for address in x.addresses[:1]))
            for at, x in accesses.items()
        }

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

    def _backward_slice(self, values: Iterable[Hashable]) -> set[int]:
        """Returns the backward slice: the statements that these values are computed by."""
        return reachable(self._writing(values), lambda at: self._writing(self._effects[at].reads))

    def _writing(self, values: Iterable[Hashable]) -> Iterator[int]:
        return (index for value in values for index in self.writers[value])

    def _predicate_slice(self, indexes: frozenset[int]) -> list[Statement]:
        if indexes not in self._predicate_slices:
            # An indirect branch has its condition as its first operand.
            conditions = (
                _values(x, [x.predicate, *x.operands[: x.opcode.mnemonic == "brx"]])
                for x in (self.statements[at] for at in indexes)
            )
            found = self._backward_slice(set().union(*conditions))
            self._predicate_slices[indexes] = [self.statements[at] for at in found]
        return self._predicate_slices[indexes]

    def _with_constant(self, index: int) -> Statement:
        """Reads `mov a, 0; mov b, a`, which is how compilers start counters, as `mov b, 0`."""
        statement = self.statements[index]
        for before in (self.statements[at] for at in reversed(range(index))):
            if not statement.opcode.mnemonic == before.opcode.mnemonic == "mov":
                break
            if before.operands[:1] == statement.operands[1:] and not before.predicate:
                if isinstance(value := before.operands[-1], Number):
                    return replace(statement, operands=(statement.operands[0], value))
                break
        return statement


def _effect(statement: Statement) -> _Effect:
    opcode, operands = statement.opcode, statement.operands
    mnemonic = opcode.mnemonic
    has_result = bool(operands) and mnemonic != "brx" and not isinstance(operands[0], Address)
    writes = _values(statement, operands[:has_result])
    reads = _values(statement, [*operands[has_result:], statement.predicate])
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
