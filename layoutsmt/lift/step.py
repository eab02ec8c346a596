"""`Step`: one statement, as one state of the walk sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from layoutsmt.lift.kernel import NOWHERE, Access, Allocation, Array, Count, Mode, Records, Site
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.program import Program
from layoutsmt.lift.state import Path, State
from layoutsmt.lift.unknowns import Unknowns, signed_range
from layoutsmt.lift.wraps import Unwrapper
from layoutsmt.poly.arithmetic import select, truth
from layoutsmt.poly.terms import FALSE, Atom, Poly
from layoutsmt.ptx.syntax import Address, FloatBits, Name, Number, Operand, Variable
from layoutsmt.ptx.types import DTYPES
from layoutsmt.solver.polynomial import PolynomialSolver

# `%warpid` may change as a warp runs, so it is not the warp's index.
_SPECIAL_RANGES = {"%warpid": (0, 63)}


@dataclass(slots=True)
class Context:
    """What the statements of one walk share. While it `is_guessing`, nothing is proved or kept.

    `premises` begin every path. `written` are the arrays whose contents cannot be relied on.
    `has_other_order` says that mbarriers, flags or named barriers may order accesses.
    """

    launch: SymbolicLaunch
    program: Program
    unknowns: Unknowns
    solver: PolynomialSolver
    unwrapper: Unwrapper
    has_other_order: bool
    premises: Path
    written: set[Array] = field(default_factory=set)
    # By the index of its statement.
    allocations: dict[int, Allocation] = field(default_factory=dict)
    records: Records = field(default_factory=Records)
    is_guessing: bool = False
    # A value and its copy from the lane that differs in one bit, with that bit.
    mirrors: dict[frozenset[Poly], Atom] = field(default_factory=dict)

    def undefined(self, register: int) -> Poly:
        return self.unknowns.fresh("undefined", signed_range(self.program.bits[register]))


class Step:
    """Reads the statement's operands, and writes its results where its predicate holds.

    `targets` has the register of each result, or None for the sink `_`.
    """

    def __init__(self, context: Context, index: int, state: State) -> None:
        self.context, self.index, self.state = context, index, state
        self.launch, self.program, self.unknowns = context.launch, context.program, context.unknowns
        self.records, self.targets = context.records, context.program.targets[index]
        self.statement = x = context.program.statements[index]
        self.line, self.opcode, self.operands = x.line, x.opcode, x.operands
        self.predicate = truth(self.value(x.predicate)) if x.predicate else None
        self.guard = state.path

    @property
    def addresses(self) -> list[Address]:
        return self.statement.addresses

    @property
    def sources(self) -> Sequence[Operand]:
        """The operands, without a cache policy."""
        return self.operands[:-1] if self.opcode.has("L2::cache_hint") else self.operands

    @property
    def width_bytes(self) -> int:
        kind = self.opcode.type_name
        return self.opcode.vector * (16 if kind == "b128" else DTYPES[kind].itemsize)

    @property
    def is_in_slice(self) -> bool:
        return not self.program.in_slice.isdisjoint(self.targets)

    @property
    def counts(self) -> dict[Count, Poly]:
        return {x: self.state.registers[x] for x in Count}

    @property
    def site(self) -> Site:
        return Site(self.index, self.line, self.guard, self.counts, self.unknowns.counters)

    def access(self, size_bytes: Poly | int, mode: Mode, align_bytes: int = 0) -> Access:
        """Returns an access that lacks its array. By default it is aligned to its size."""
        size = Poly.of(size_bytes)
        return Access(
            *(self.index, self.line, self.guard, self.counts, self.unknowns.counters),
            array=NOWHERE,
            offset=FALSE,
            size_bytes=size,
            align_bytes=align_bytes or size.constant,
            mode=mode,
        )

    def value(self, operand: Operand) -> Poly:
        match operand:
            case Number(int(number)) | FloatBits(number):
                return Poly.of(number)
            case Name(text, is_negated):
                value = self._named(operand, text)
                return 1 - value if is_negated else value
        return self.unknowns.result("float", operand, signed_range(64), [])

    def address(self, at: Address) -> tuple[Poly, int]:
        """Returns an address, and the width in which it is computed."""
        if at.base is None:
            return Poly.of(at.offset_bytes), 64
        return self.value(at.base) + at.offset_bytes, self.operand_bits(at.base)

    def operand_bits(self, operand: Operand) -> int:
        register = self.program.register(self.statement, operand)
        return 64 if register is None else self.program.bits[register]

    def result_bits(self, at: int) -> int:
        return 64 if (target := self.targets[at]) is None else self.program.bits[target]

    def read(self, register: int) -> Poly:
        if (value := self.state.registers.get(register)) is None:
            value = self.state.registers[register] = self.context.undefined(register)
        return truth(value) if register >= 0 and self.program.bits[register] == 1 else value

    def write(self, register: int, value: Poly) -> None:
        if self.predicate is not None:
            value = select(self.predicate, value, self.read(register))
        self.state.registers[register] = value

    def _named(self, operand: Name, text: str) -> Poly:
        if (register := self.program.register(self.statement, operand)) is not None:
            return self.read(register)
        if isinstance(found := self.statement.find(operand), Variable):
            if found in self.launch.arrays.by_variable:
                return self.launch.arrays.by_variable[found].address
        elif (special := self.launch.special_register(text)) is not None:
            return special
        return self.unknowns.fresh(text, _SPECIAL_RANGES.get(text, signed_range(64)))
