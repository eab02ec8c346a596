"""`Step`: one statement, as one state of the walk sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from layoutsmt.lift.kernel import Array, Count, Records
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.program import Program
from layoutsmt.lift.state import State
from layoutsmt.lift.unknowns import Unknowns, signed_range
from layoutsmt.lift.wraps import Unwrapper
from layoutsmt.poly.arithmetic import equal, select, truth
from layoutsmt.poly.terms import Atom, Poly
from layoutsmt.ptx.syntax import Address, FloatBits, Name, Number, Operand, Variable, names_in
from layoutsmt.solver.polynomial import BRIEF, PolynomialSolver, Solution


@dataclass(slots=True)
class Context:
    """What the statements of one walk share. While it `is_guessing`, nothing found is kept.

    `written` are the arrays whose contents cannot be relied on. `has_other_order` says that
    mbarriers, flags or named barriers may order accesses, which no count reflects. `premises`
    begin every path.
    """

    launch: SymbolicLaunch
    program: Program
    unknowns: Unknowns
    solver: PolynomialSolver
    unwrapper: Unwrapper
    has_other_order: bool
    premises: tuple[Poly, ...]
    written: set[Array] = field(default_factory=set)
    records: Records = field(default_factory=Records)
    is_guessing: bool = False
    # A value and its copy from the lane that differs in one bit, with that bit.
    mirrors: dict[frozenset[Poly], Atom] = field(default_factory=dict)

    def undefined(self, register: int) -> Poly:
        return self.unknowns.fresh("undefined", signed_range(self.program.bits[register]))


class Step:
    """Reads the statement's operands, and writes its results where its predicate holds."""

    def __init__(self, context: Context, index: int, state: State) -> None:
        self.context, self.index, self.state = context, index, state
        self.launch, self.program, self.unknowns = context.launch, context.program, context.unknowns
        self.records, self.written = context.records, context.written
        self.has_other_order = context.has_other_order
        self.statement = x = context.program.statements[index]
        self.line, self.opcode, self.operands = x.line, x.opcode, x.operands
        self.predicate = truth(self.value(x.predicate)) if x.predicate else None
        self.guard = state.path

    @property
    def addresses(self) -> list[Address]:
        return self.statement.addresses

    @property
    def counts(self) -> dict[Count, Poly]:
        return {x: self.state.registers[x] for x in Count}

    def site(self, guard: tuple[Poly, ...]) -> dict[str, Any]:
        """Returns the fields of a `Site`."""
        place = {"index": self.index, "line": self.line, "guard": guard}
        return {**place, "counts": self.counts, "counters": self.unknowns.counters}

    def sources(self, operands: Sequence[Operand]) -> Sequence[Operand]:
        """Leaves out a cache policy."""
        return operands[:-1] if self.opcode.has("L2::cache_hint") else operands

    def value(self, operand: Operand) -> Poly:
        match operand:
            case Number(int(number)) | FloatBits(number):
                return Poly.of(number)
            case Name(text, is_negated):
                value = self._named(operand, text)
                return 1 - value if is_negated else value
        return self.unknowns.result(operand, signed_range(64), [])

    def address(self, at: Address) -> tuple[Poly, int]:
        """Returns an address, and the width in which it is computed."""
        if at.base is None:
            return Poly.of(at.offset_bytes), 64
        return self.value(at.base) + at.offset_bytes, self.operand_bits(at.base)

    def operand_bits(self, operand: Operand) -> int:
        register = self.program.register(self.statement, operand)
        return 64 if register is None else self.program.bits[register]

    @property
    def targets(self) -> list[int | None]:
        """The register of each result, or None for the sink `_`."""
        return [self.program.register(self.statement, x) for x in names_in(self.operands[:1])]

    def result_bits(self, at: int) -> int:
        return 64 if (target := self.targets[at]) is None else self.program.bits[target]

    def is_in_slice(self, at: int) -> bool:
        return self.targets[at] in self.program.in_slice

    def read(self, register: int) -> Poly:
        if (value := self.state.registers.get(register)) is None:
            value = self.state.registers[register] = self.context.undefined(register)
        return truth(value) if self.program.bits[register] == 1 else value

    def write(self, register: int, value: Poly) -> None:
        if self.predicate is not None:
            old = self.read(register) if register >= 0 else self.state.registers[register]
            value = select(self.predicate, value, old)
        self.state.registers[register] = value

    count = write

    def settled(self, p: Poly) -> Poly:
        return p if self.context.is_guessing else self.context.unwrapper.value(self.guard, p)

    def constant_of(self, p: Poly) -> int | None:
        """Returns the one value that `p` has here, if that can be shown."""
        if p.is_constant or self.context.is_guessing:
            return p.constant
        solver, path = self.context.solver, self.context.unwrapper.path(self.guard)
        probe = Poly.symbol("value", p.lo, p.hi)
        found = solver.decide([*path, equal(probe, p)], BRIEF)
        if isinstance(found, Solution) and solver.rules_out(path, 1 - equal(p, found(probe))):
            return found(probe)
        return 0 if found == "unsat" else None

    def _named(self, operand: Name, text: str) -> Poly:
        if (register := self.program.register(self.statement, operand)) is not None:
            return self.read(register)
        if isinstance(found := self.statement.find(operand), Variable):
            if found in self.launch.variables:
                return self.launch.variables[found].address
        elif (special := self.launch.special_register(text)) is not None:
            return special
        return self.unknowns.fresh(text, _SPECIAL_RANGES.get(text, signed_range(64)))


# `%warpid` may change as a warp runs, so it is not the warp's index.
_SPECIAL_RANGES = {"%warpid": (0, 63)}
