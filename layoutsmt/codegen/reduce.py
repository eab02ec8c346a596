"""The row reduction: vector loads, warp shuffles, and shared partials between warps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Self

from layoutsmt.codegen.allocation import allocate
from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.parts import Part, RowLoad, Transfer
from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.cuda.plan import OUTPUT, Call
from layoutsmt.expr.logic import eq, lt
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import dtype
from layoutsmt.prove.subjects import LANE, Access, Loop, Schedule, Storage

_PARTIAL_BYTES = 4
_OTHER_REGISTERS = 20
# Coverage under a mask is decided by listing the loads, which stays quick up to this many.
_MAX_LISTED_LOADS = 1 << 22


class Operator(NamedTuple):
    """`identity` has, for each dtype, a 32-bit word filled with the value that changes nothing."""

    instruction: str
    identity: Mapping[str, int]


# Plain min and max drop a NaN; numpy keeps it.
_OPERATORS = {
    "sum": Operator("add.f32", {"f32": 0, "f16": 0, "bf16": 0}),
    "max": Operator("max.NaN.f32", {"f32": 0xFF800000, "f16": 0xFC00FC00, "bf16": 0xFF80FF80}),
    "min": Operator("min.NaN.f32", {"f32": 0x7F800000, "f16": 0x7C007C00, "bf16": 0x7F807F80}),
}


@dataclass(frozen=True, kw_only=True)
class ReduceConfig:
    """`row_threads` share a row, and each has `unroll` loads of `vector_bytes` in flight."""

    threads: int
    row_threads: int
    vector_bytes: int
    unroll: int


@dataclass(frozen=True)
class RowReduce(Kernel):
    template = "reduce"

    problem: Reduce
    config: ReduceConfig

    @property
    def name(self) -> str:
        c = self.config
        return (
            f"reduce_{self.problem.op}_{self.problem.dtype}_sm{self.arch.capability}_"
            f"{self.block_rows}x{c.row_threads}_v{c.vector_bytes}_u{c.unroll}"
        )

    @property
    def tiling(self) -> tuple[int, ...]:
        return self.block_rows, self.config.row_threads

    @property
    def threads(self) -> int:
        return self.config.threads

    @property
    def registers(self) -> int:
        return self.config.unroll * (-(-self.config.vector_bytes // 4) + 1) + _OTHER_REGISTERS

    @property
    def operator(self) -> Operator:
        return _OPERATORS[self.problem.op]

    @property
    def block_rows(self) -> int:
        return self.config.threads // self.config.row_threads

    @property
    def blocks(self) -> int:
        return -(-self.problem.rows // self.block_rows)

    @property
    def row_warps(self) -> int:
        return -(-self.config.row_threads // WARP_LANES)

    @property
    def vector_elements(self) -> int:
        return 8 * self.config.vector_bytes // self.problem.dtype.bits

    @property
    def step_columns(self) -> int:
        return self.config.unroll * self.config.row_threads * self.vector_elements

    @property
    def steps(self) -> int:
        return -(-self.problem.columns // self.step_columns)

    def flaw(self) -> str | None:
        if not self.vector_elements:
            return "a vector is narrower than an element"
        return None if self.block_rows else "a row has more threads than the block"

    def size_mismatch(self) -> str | None:
        is_aligned = self.problem.columns % self.vector_elements == 0
        return None if is_aligned else "the vector does not divide a row"

    def reduced(self) -> Self:
        # The last block and the last step are both ragged.
        rows, columns = 2 * self.block_rows + 3, 2 * self.step_columns + self.vector_elements
        return replace(self, problem=replace(self.problem, rows=rows, columns=columns))

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        if self.row_warps == 1:
            return ()
        return (allocate("partials", (self.block_rows, self.row_warps), dtype("f32")),)

    @cached_property
    def parts(self) -> Sequence[Part]:
        return (self._load_x(), *(part for x in self.buffers for part in self._exchange(x)))

    def calls(self, resident_blocks: int) -> tuple[Call, ...]:
        args = ("x", OUTPUT, *self.problem.shape)
        return (Call("reduce", self.blocks, self.threads, self.shared_bytes, args),)

    def sweeps(self) -> Mapping[str, Fraction]:
        return dict.fromkeys(("store_partial", "load_partial"), Fraction(self.blocks))

    def _load_x(self) -> RowLoad:
        """The claims are about one block's rows, at the problem's real length."""
        config, columns = self.config, self.problem.columns
        shape = (self.block_rows, columns)
        x = Storage("x", Buffer(shape, self.problem.dtype, scope="global"))
        step, i = Loop("step", self.steps), Loop("i", config.unroll)
        schedule = Schedule(config.threads, (step, i))
        vector = config.row_threads * i.variable + schedule.tid % config.row_threads
        column = self.step_columns * step.variable + self.vector_elements * vector
        covers = True
        if columns % self.step_columns:
            schedule = replace(schedule, when=lt(column, columns))
            covers = self.steps * config.unroll * config.threads <= _MAX_LISTED_LOADS
        at, op = (schedule.tid // config.row_threads, column), INSTRUCTIONS["ld"]
        return RowLoad(Access("load_x", x, op, at, config.vector_bytes, schedule, covers=covers))

    def _exchange(self, partials: Storage) -> tuple[Transfer, Transfer]:
        """Each warp stores its own partial, and then loads those of its row."""
        everyone, leaders = Schedule(self.threads), Schedule(self.threads, when=eq(LANE, 0))
        row, own = everyone.warp // self.row_warps, everyone.warp % self.row_warps
        st, ld, other = INSTRUCTIONS["st"], INSTRUCTIONS["ld"], LANE % self.row_warps
        store = Access("store_partial", partials, st, (row, own), _PARTIAL_BYTES, leaders)
        load = Access("load_partial", partials, ld, (row, other), _PARTIAL_BYTES, everyone)
        return Transfer(replace(store, covers=True)), Transfer(replace(load, covers=True))
