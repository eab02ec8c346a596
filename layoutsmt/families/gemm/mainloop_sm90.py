"""The SM90 GEMM, with warp specialization: a TMA producer, wgmma consumers, and mbarriers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from layoutsmt.codegen.shared_access import (
    DeviceFunction,
    OperandDescriptor,
    SharedAddress,
    TmaLoad,
    TmaStore,
    allocate,
)
from layoutsmt.expr.tree import Int
from layoutsmt.families.base import Space
from layoutsmt.families.gemm.kernel import (
    FRAGMENT,
    GROUP_ROWS,
    MainloopCost,
    config_points,
)
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.tma_pipeline import MBARRIER, SLOTS, TmaConfig, TmaGemm
from layoutsmt.hardware.arch import WARPGROUP_WARPS
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import Device, max_registers
from layoutsmt.ir.subjects import IterationDomain, Loop, Storage, Wgmma
from layoutsmt.layout.indexing import unflatten

WGMMA_ROWS = WARPGROUP_WARPS * FRAGMENT
# The registers estimated for descriptors, counters and the epilogue's packed pairs.
_OTHER_REGISTERS = 32
# Registers per thread after setmaxnreg. The producer and both consumers start with 168.
_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 40, 232

WGMMA_SPACE: Space = {
    "block_m": (64, 128, 256),
    "block_n": (64, 128, 192, 256),
    "block_k": (32, 64, 128),
    ("warps_m", "warps_n", "producer_warps"): ((4, 1, 1), (8, 1, 4), (8, 1, 1), (4, 2, 4)),
    "stages": (2, 3, 4, 5, 6, 8),
    "swizzle_bytes": (128, 64),
    ("is_persistent", "band_rows", "cluster_blocks", "splits"): (
        (True, GROUP_ROWS, 1, 1),
        (True, GROUP_ROWS, 2, 1),
        (True, 1, 1, 1),
        (False, GROUP_ROWS, 1, 1),
        *((False, GROUP_ROWS, 1, splits) for splits in (2, 4, 8)),
    ),
}


@dataclass(frozen=True, kw_only=True)
class WgmmaConfig(TmaConfig):
    """Adds the producer's size, the cluster size and the persistent kernel.

    If `producer_warps` is a whole warpgroup, setmaxnreg gives its registers to the consumers.
    Each of a cluster's `cluster_blocks` loads part of B's tile, and multicasts it. A persistent
    kernel launches one wave of blocks, each of which loops over tiles.
    """

    producer_warps: int
    cluster_blocks: int
    is_persistent: bool


@dataclass(frozen=True)
class WgmmaGemm(TmaGemm):
    """The GEMM on wgmma, whose accumulators are in registers."""

    template = "mainloop_sm90"

    config: WgmmaConfig

    @property
    def name(self) -> str:
        c = self.config
        name = f"{super().name}_sw{c.swizzle_bytes}_p{c.producer_warps}_c{c.cluster_blocks}"
        return name + "_persistent" * c.is_persistent

    @property
    def setmaxnreg(self) -> tuple[int, int] | None:
        """The registers of a producer thread and of a consumer thread, if they are reallocated."""
        reallocates = self.config.producer_warps == WARPGROUP_WARPS
        return (_PRODUCER_REGISTERS, _CONSUMER_REGISTERS) if reallocates else None

    @property
    def least_registers(self) -> int:
        return max_registers(self.threads) if self.setmaxnreg else 0

    @property
    def registers(self) -> int:
        return self.least_registers or self.consumer_registers

    @property
    def consumer_registers(self) -> int:
        return self.accumulators + _OTHER_REGISTERS

    @property
    def least_shared_bytes(self) -> int:
        pipeline_bytes = self.config.stages * (self.stage_bytes + 2 * MBARRIER.bits // 8)
        return pipeline_bytes + self._subtiles_bytes

    def effective_config(self, device: Device) -> Any:
        """Normalizes the config, and drops persistence if no block would take a second tile."""
        is_persistent = self._work_tiles_per_block(device) > 1
        return replace(super().effective_config(device), is_persistent=is_persistent)

    def config_error(self) -> str | None:
        if self.config.warps_m % WARPGROUP_WARPS:
            return "the warps along M are not whole warpgroups"
        if self.setmaxnreg and self.math_warps != 2 * WARPGROUP_WARPS:
            return "only two warpgroups need a producer's registers"
        if self.setmaxnreg and self.consumer_registers > _CONSUMER_REGISTERS:
            return "too many registers"
        if not self._has_whole_panels(WGMMA_ROWS, self.warp_n):
            return "a row is not whole swizzles"
        return super().config_error()

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        c = self.config
        a = self._stages(0, WGMMA_ROWS, 1, after=None)
        b = self._stages(1, self.warp_n, c.cluster_blocks, after=a)
        subtiles = [self._subtiles(after=b)] if self.has_shared_epilogue else []
        full = allocate("full", (c.stages,), MBARRIER, after=[b, *subtiles][-1])
        return a, b, *subtiles, full, allocate("empty", (c.stages,), MBARRIER, after=full)

    @cached_property
    def tma_copies(self) -> Sequence[TmaLoad | TmaStore]:
        a, b, *subtiles, _, _ = self.buffers
        return (
            TmaLoad("copy_a", a, (self.stage,), multicast_blocks=1),
            TmaLoad("copy_b", b, (self.stage,), multicast_blocks=self.cluster_blocks),
            *map(self._store_d, subtiles),
        )

    @cached_property
    def device_functions(self) -> Sequence[DeviceFunction]:
        a, b, *subtiles, full, empty = self.buffers
        return (
            *(SharedAddress(f"{x.name}_barrier", x, (self.stage,)) for x in (full, empty)),
            *self.tma_copies,
            self._descriptor(a),
            self._descriptor(b),
            *map(self._stage_d, subtiles),
            *self._epilogue_functions(),
        )

    def fragment_origin(self, fragment: Int) -> tuple[Int, Int]:
        warps = self.config.warps_m // WARPGROUP_WARPS, self.config.warps_n, WARPGROUP_WARPS
        row, column, warp = unflatten(IterationDomain(WARP_LANES * self.math_warps).warp, warps)
        slice_a = row * (self.warp_m // FRAGMENT) + fragment
        return WGMMA_ROWS * slice_a + FRAGMENT * warp, self.warp_n * column

    def mainloop_cost(self, device: Device) -> MainloopCost:
        c = self.config
        read_rows = c.block_m // WGMMA_ROWS * c.warps_n * (WGMMA_ROWS + self.warp_n)
        return MainloopCost(
            shared_bytes=self.stage_bytes + read_rows * self.bytes_of(c.block_k),
            run_bytes=c.swizzle_bytes,
            # The wgmma group in flight occupies a second stage for about half of each iteration.
            stages_ahead=c.stages - 1.5,
            stall_cycles=self._barrier_stall_cycles,
        )

    def access_repeats(self, name: str) -> Fraction:
        return Fraction(self.tiles * self.subtiles, SLOTS)

    def _stages(self, ab: int, rows: int, multicast_blocks: int, after: Storage | None) -> Storage:
        wgmma = Wgmma(self.operands[ab].major, self.config.swizzle_bytes)
        return replace(super()._stages(ab, rows, multicast_blocks, after), wgmma=wgmma)

    def _descriptor(self, stages: Storage) -> OperandDescriptor:
        within = Loop("slice", stages.buffer.shape[1]), Loop("k", self.config.block_k // self.mma_k)
        return OperandDescriptor(f"descriptor_{stages.name}", stages, (self.stage, *within))


def candidates(problem: Gemm, device: Device) -> Iterator[WgmmaGemm]:
    for point in config_points(WGMMA_SPACE, problem, device):
        yield WgmmaGemm(problem, WgmmaConfig(**point), device.arch)
