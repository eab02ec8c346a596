"""The gemm for sm_80 to sm_89: a ring of stages filled by cp.async, ldmatrix and mma.sync."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from layoutsmt.codegen.allocation import allocate
from layoutsmt.codegen.gemm import ELEMENT_BYTES, FRAGMENT, GemmConfig, GemmKernel
from layoutsmt.codegen.parts import CopyIn, CopyOut, Part, Transfer
from layoutsmt.cuda.arguments import Argument
from layoutsmt.cuda.memory import Array
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.hopper import CHUNK_BYTES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.prove.subjects import LANE, Access, Loop, Schedule, Storage

# Addresses, counters and predicates.
_OTHER_REGISTERS = 40


@dataclass(frozen=True, kw_only=True)
class MmaConfig(GemmConfig):
    """`padding_bytes` follow each row of A and B, and `copy_bytes` is the width of a cp.async."""

    padding_bytes: int
    copy_bytes: int


@dataclass(frozen=True)
class MmaGemm(GemmKernel):
    template = "gemm_mma"

    config: MmaConfig

    @property
    def name(self) -> str:
        return f"{super().name}_p{self.config.padding_bytes}_v{self.config.copy_bytes}"

    @property
    def threads(self) -> int:
        return WARP_LANES * self.math_warps

    @property
    def registers(self) -> int:
        fragments = (self.warp_m + self.warp_n) // FRAGMENT
        # Each fragment is four registers, and has a second copy that is being loaded.
        return self.accumulators + 2 * 4 * fragments + _OTHER_REGISTERS

    @property
    def copy_rows(self) -> int:
        """How many rows the block fills with one cp.async from each thread."""
        return self.threads * self.config.copy_bytes // (ELEMENT_BYTES * self.config.block_k)

    def flaw(self) -> str | None:
        # The two sets of fragment registers take turns, and each stage must start on the first.
        if self.config.block_k % (2 * FRAGMENT):
            return "a stage is not whole pairs of fragments"
        if self.config.block_m % self.copy_rows or self.config.block_n % self.copy_rows:
            return "the threads cannot share a copy evenly"
        return super().flaw()

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        a = self._ring("a", self.config.block_m, after=None)
        b = self._ring("b", self.config.block_n, after=a)
        # The slabs reuse the ring, which is idle by the time that they are written.
        shape = (self.math_warps, FRAGMENT, self.slab_columns)
        d = allocate("d", shape, self.problem.dtype, swizzle_bytes=ELEMENT_BYTES * shape[-1])
        return a, b, d

    @cached_property
    def stage_d(self) -> Transfer:
        return self._slab_store(self.buffers[2], by_matrices=False)

    @cached_property
    def parts(self) -> Sequence[Part]:
        a, b, d = self.buffers
        warp, warps_n = Schedule(self.threads).warp, self.config.warps_n
        # ldmatrix fills registers in the order of its lanes' rows. mma.sync wants the four
        # quarters of A column by column, and those of B, which make two operands, row by row.
        a_row = warp // warps_n * self.warp_m + LANE % 16
        b_row = warp % warps_n * self.warp_n + LANE % 8 + 8 * (LANE // 16)
        return (
            self._copy(a, self.config.block_m),
            self._copy(b, self.config.block_n),
            self._load(a, self.warp_m, a_row, 8 * (LANE // 16)),
            self._load(b, self.warp_n, b_row, 8 * (LANE // 8 % 2)),
            self.stage_d,
            self._store_d(d),
        )

    def grid(self, resident_blocks: int) -> int:
        return self.tiles

    def arguments(self, inputs: Sequence[Array], output: Array) -> list[Argument]:
        return [*inputs, output, *self.problem.shape]

    def sweeps(self) -> Mapping[str, Fraction]:
        laps = Fraction(self.tiles * self.steps, self.config.stages)
        ring = dict.fromkeys(("copy_a", "copy_b", "load_a", "load_b"), laps)
        return ring | dict.fromkeys(("stage_d", "store_d"), Fraction(self.tiles * self.slabs))

    def _ring(self, name: str, rows: int, after: Storage | None) -> Storage:
        return allocate(
            name,
            (self.config.stages, rows, self.config.block_k),
            self.problem.dtype,
            after=after,
            swizzle_bytes=self.config.swizzle_bytes,
            padding_bytes=self.config.padding_bytes,
        )

    def _copy(self, ring: Storage, rows: int) -> CopyIn:
        i, width_bytes = Loop("i", rows // self.copy_rows), self.config.copy_bytes
        schedule = Schedule(self.threads, (self.stage, i))
        row, column = _vector_at(schedule.tid, width_bytes, self.config.block_k)
        at = (self.stage.variable, self.copy_rows * i.variable + row, column)
        op = INSTRUCTIONS["cp.async"]
        return CopyIn(Access(f"copy_{ring.name}", ring, op, at, width_bytes, schedule, covers=True))

    def _load(self, ring: Storage, warp_rows: int, row: Int, column: Int) -> Transfer:
        i, k = Loop("i", warp_rows // FRAGMENT), Loop("k", self.config.block_k // FRAGMENT)
        at = (self.stage.variable, FRAGMENT * i.variable + row, FRAGMENT * k.variable + column)
        schedule, op = Schedule(self.threads, (self.stage, i, k)), INSTRUCTIONS["ldmatrix.x4"]
        return Transfer(Access(f"load_{ring.name}", ring, op, at, CHUNK_BYTES, schedule))

    def _store_d(self, slabs: Storage) -> CopyOut:
        rows = WARP_LANES * CHUNK_BYTES // (ELEMENT_BYTES * self.slab_columns)
        i = Loop("i", FRAGMENT // rows)
        schedule, op = Schedule(self.threads, (i,)), INSTRUCTIONS["ld"]
        row, column = _vector_at(LANE, CHUNK_BYTES, self.slab_columns)
        at = (schedule.warp, rows * i.variable + row, column)
        return CopyOut(Access("store_d", slabs, op, at, CHUNK_BYTES, schedule, covers=True))


def _vector_at(thread: Int, width_bytes: int, columns: int) -> tuple[Int, Int]:
    """A thread's row and column, when consecutive threads take consecutive vectors."""
    elements = width_bytes // ELEMENT_BYTES
    return thread // (columns // elements), thread % (columns // elements) * elements
