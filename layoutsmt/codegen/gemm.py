"""What the gemm designs share: the block tile, and the way out for the accumulators."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.parts import Transfer
from layoutsmt.codegen.problems import Gemm
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.prove.subjects import LANE, Access, Loop, Schedule, Storage

ELEMENT_BYTES = 2
# For mma.sync and wgmma alike, a warp's fragment has 16 rows and takes 16 elements along K.
FRAGMENT = 16
# A row of 128 bytes fills a cache line, and is the widest that TMA swizzles.
_MAX_SLAB_COLUMNS = 64


@dataclass(frozen=True, kw_only=True)
class GemmConfig:
    """`warps_m` by `warps_n` warps multiply, and tiles are taken in bands of `band_tiles` rows."""

    block_m: int
    block_n: int
    block_k: int
    warps_m: int
    warps_n: int
    stages: int
    swizzle_bytes: int
    band_tiles: int


@dataclass(frozen=True)
class GemmKernel(Kernel):
    problem: Gemm
    config: GemmConfig

    @property
    def name(self) -> str:
        c = self.config
        return (
            f"gemm_{self.problem.dtype}_sm{self.arch.capability}_{c.block_m}x{c.block_n}x"
            f"{c.block_k}_w{c.warps_m}x{c.warps_n}_s{c.stages}_sw{c.swizzle_bytes}"
        )

    @property
    def tiling(self) -> tuple[int, ...]:
        return self.config.block_m, self.config.block_n, self.config.block_k

    @property
    def math_warps(self) -> int:
        return self.config.warps_m * self.config.warps_n

    @property
    def warp_m(self) -> int:
        return self.config.block_m // self.config.warps_m

    @property
    def warp_n(self) -> int:
        return self.config.block_n // self.config.warps_n

    @property
    def accumulators(self) -> int:
        """Per thread."""
        return self.warp_m * self.warp_n // WARP_LANES

    @property
    def tiles(self) -> int:
        return self.problem.m // self.config.block_m * (self.problem.n // self.config.block_n)

    @property
    def steps(self) -> int:
        return self.problem.k // self.config.block_k

    @property
    def slab_columns(self) -> int:
        """A warp sends its results out through shared memory in *slabs* of 16 rows."""
        return min(self.warp_n, _MAX_SLAB_COLUMNS)

    @property
    def slabs(self) -> int:
        """Per warp and tile."""
        return self.warp_m // FRAGMENT * (self.warp_n // self.slab_columns)

    @cached_property
    def stage(self) -> Loop:
        return Loop("stage", self.config.stages)

    @property
    @abstractmethod
    def stage_d(self) -> Transfer:
        """The part that fills a slab."""

    def flaw(self) -> str | None:
        if self.warp_m % FRAGMENT or self.warp_n % (2 * FRAGMENT):
            return "a warp's tile is not whole fragments"
        if self.warp_n % self.slab_columns or self.slab_columns.bit_count() > 1:
            return "a warp's tile is not whole slabs"
        if self.config.swizzle_bytes > ELEMENT_BYTES * self.config.block_k:
            return "the swizzle is wider than a row"
        return None

    def size_mismatch(self) -> str | None:
        sides = self.config.block_m, self.config.block_n, self.config.block_k
        for name, extent, side in zip("MNK", self.problem.shape, sides, strict=True):
            if extent % side:
                return f"the tile does not divide {name}"
        return None

    def reduced(self) -> Self:
        c = self.config
        sizes = 2 * c.block_m, 2 * c.block_n, (c.stages + 1) * c.block_k
        return replace(self, problem=Gemm(*sizes, self.problem.dtype))

    def _slab_store(self, slabs: Storage, *slot: Loop, by_matrices: bool) -> Transfer:
        """Stores a warp's accumulators, packed in pairs, in its slab: stmatrix takes four pairs."""
        i = Loop("i", self.slab_columns // (FRAGMENT if by_matrices else 4))
        schedule = Schedule(WARP_LANES * self.math_warps, (*slot, i))
        if by_matrices:
            op, width_bytes = "stmatrix.x4", 16
            row, column = LANE % 16, 16 * i.variable + 8 * (LANE // 16)
        else:
            op, width_bytes = "st", 2 * ELEMENT_BYTES
            row, column = LANE // 4 + 8 * (i.variable % 2), 8 * (i.variable // 2) + 2 * (LANE % 4)
        at = (schedule.warp, *(loop.variable for loop in slot), row, column)
        return Transfer(
            Access("stage_d", slabs, INSTRUCTIONS[op], at, width_bytes, schedule, covers=True)
        )
