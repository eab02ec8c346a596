"""The SM90 GEMM in fp8, with an f32 scale for each 1 x 128 of A and each 128 x 128 of B.

wgmma has no block scales, and keeps too few bits of a long fp8 sum. So each K tile is one block,
whose product goes to scratch registers. CUDA cores then scale it and *promote* it into the f32 sum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Self

from layoutsmt.codegen.global_access import GlobalArray, GlobalTransfer, counter, loops, size
from layoutsmt.codegen.shared_access import DeviceFunction
from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.expr.tree import Expr, Int
from layoutsmt.families.base import Space
from layoutsmt.families.gemm.kernel import MainloopCost, config_points
from layoutsmt.families.gemm.mainloop_sm90 import WGMMA_SPACE, WgmmaConfig, WgmmaGemm
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.scales import SCALE_FORMATS
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ir.subjects import IterationDomain, Loop

_BLOCKS = SCALE_FORMATS["block128"]

PROMOTED_SPACE: Space = WGMMA_SPACE | {"block_k": (_BLOCKS.block_k,), "swizzle_bytes": (128,)}


@dataclass(frozen=True)
class PromotedGemm(WgmmaGemm):
    """The wgmma GEMM, whose consumers load their own scales, one K tile ahead of their use.

    A thread needs two scales of A for each fragment, and one of B for each *segment* of its
    columns. Rows of scales have any pitch, so TMA could not load them.
    """

    template = "mainloop_sm90_fp8"

    @property
    def segment_columns(self) -> int:
        """The widest run of a warp's columns that lies in one block of B, in every tile."""
        return gcd(self.warp_n, _BLOCKS.b_rows)

    @property
    def consumer_registers(self) -> int:
        """Adds the scratch, which holds one fragment."""
        return super().consumer_registers + self.warp_n // 2

    @cached_property
    def scale_loads(self) -> tuple[GlobalTransfer, GlobalTransfer]:
        """The loads of the scales for the rows and columns that a thread's accumulators have."""
        c, (m, n, _), (a, b) = self.config, self.problem.shape, self.problem.scale_operands
        i, half = self.fragment, Loop("half", 2)
        segment = Loop("segment", self.warp_n // self.segment_columns)
        row, _ = self._accumulator_at(i.variable, 2 * half.variable)
        column = self.fragment_origin(0)[1] + self.segment_columns * segment.variable
        tiles_m, tiles_n = (
            round_up(ceil_div(m, c.block_m), c.cluster_blocks),
            ceil_div(n, c.block_n),
        )
        a_row = c.block_m * counter("tile_m") + row
        b_row = (c.block_n * counter("tile_n") + column) // _BLOCKS.b_rows
        return (
            self._scale_load(a, size("m"), a_row, (*loops(tile_m=tiles_m), i, half)),
            self._scale_load(b, size("n_blocks"), b_row, (*loops(tile_n=tiles_n), segment)),
        )

    @cached_property
    def device_functions(self) -> Sequence[DeviceFunction]:
        return *super().device_functions, *self.scale_loads

    def config_error(self) -> str | None:
        if self.config.block_k != _BLOCKS.block_k:
            return "a K tile is not one block of scales"
        return super().config_error()

    def reduced(self) -> Self:
        """Widens the problem until B has a second row of scales."""
        m, n, k = super().reduced().problem.shape
        return self._resized(m, n + -self.config.block_n % _BLOCKS.b_rows, k)

    def mainloop_cost(self, device: Device) -> MainloopCost:
        cost = super().mainloop_cost(device)
        # A warp that promotes issues no wgmma, so its tensor core needs another warp's.
        promotion_cycles = self.accumulators * SM_PARTITIONS / self.math_warps
        return cost._replace(
            stages_ahead=self.config.stages - 1, stall_cycles=cost.stall_cycles + promotion_cycles
        )

    def _scale_load(
        self, scales: DenseTensor, rows: Expr, row: Int, within: tuple[Loop, ...]
    ) -> GlobalTransfer:
        shape, at = (rows, size("k_blocks")), (row, counter("k_block"))
        sizes = dict(zip(shape, scales.shape, strict=True))
        array = GlobalArray(scales.name, shape, scales.dtype, sizes)
        # The last K tile prefetches the scales of one more.
        each = *within, *loops(k_block=self.k_tiles + 1)
        domain = IterationDomain(WARP_LANES * self.math_warps, each, array.contains(at))
        return GlobalTransfer(
            f"read_{scales.name}", "ld", array, at, scales.dtype.bits // 8, domain
        )


def candidates(problem: Gemm, device: Device) -> Iterator[PromotedGemm]:
    for point in config_points(PROMOTED_SPACE, problem, device):
        yield PromotedGemm(problem, WgmmaConfig(**point), device.arch)
