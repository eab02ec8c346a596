"""The gemm for sm_90: a producer fills a ring by TMA, and warpgroups drain it by wgmma."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from layoutsmt.codegen.shared_access import (
    Descriptor,
    Mbarrier,
    Part,
    TmaLoad,
    TmaStore,
    Transfer,
    allocate,
)
from layoutsmt.cuda.plan import MapOf
from layoutsmt.expr.tree import Int
from layoutsmt.families.gemm.kernel import ELEMENT_BYTES, FRAGMENT, GemmConfig, GemmKernel, Side
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import Device, max_registers
from layoutsmt.hardware.hopper import CHUNK_BYTES
from layoutsmt.ir.subjects import IterationDomain, Loop, Storage, Tma, Wgmma
from layoutsmt.layout.dtype import dtype
from layoutsmt.layout.indexing import unflatten
from layoutsmt.layout.tirx.iters import S
from layoutsmt.layout.tirx.layouts import TileLayout

WARPGROUP_WARPS = 4
WGMMA_ROWS = WARPGROUP_WARPS * FRAGMENT
# A warp fills one slab while TMA drains the other.
_SLOTS = 2
_SLOT = Loop("slot", _SLOTS)
# Descriptors, counters and the epilogue's packed pairs.
_OTHER_REGISTERS = 32
# One warpgroup of producers and two of consumers are launched with 168 each.
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 40, 232
_MBARRIER = dtype("u64")


@dataclass(frozen=True, kw_only=True)
class WgmmaConfig(GemmConfig):
    """A whole warpgroup of `producer_warps` gives its registers to the consumers, by setmaxnreg.

    The `cluster_blocks` of a cluster each load a share of B, and multicast it to all.
    """

    swizzle_bytes: int
    producer_warps: int
    cluster_blocks: int
    is_persistent: bool


@dataclass(frozen=True)
class WgmmaGemm(GemmKernel):
    """A stage of an operand is cut into *slices*, each the M or N of one wgmma.

    Along the matrix's contiguous dimension it is also cut into *panels*, as wide as the swizzle.
    The buffers have slices as a dimension of their own, so that the claim `descriptor` covers every
    start address that the kernel uses.
    """

    template = "gemm_wgmma"

    config: WgmmaConfig

    @property
    def name(self) -> str:
        c = self.config
        name = f"{super().name}_sw{c.swizzle_bytes}_p{c.producer_warps}_c{c.cluster_blocks}"
        return name + "_persistent" * c.is_persistent

    @property
    def cluster_blocks(self) -> int:
        return self.config.cluster_blocks

    @property
    def threads(self) -> int:
        return WARP_LANES * (self.math_warps + self.config.producer_warps)

    @property
    def register_shares(self) -> tuple[int, int] | None:
        """What a producer and a consumer keep, if they trade."""
        trades = self.config.producer_warps == WARPGROUP_WARPS
        return (PRODUCER_REGISTERS, CONSUMER_REGISTERS) if trades else None

    @property
    def least_registers(self) -> int:
        return max_registers(self.threads) if self.register_shares else 0

    @property
    def registers(self) -> int:
        return self.least_registers or self.accumulators + _OTHER_REGISTERS

    @property
    def load_elements(self) -> tuple[int, int]:
        return CHUNK_BYTES // ELEMENT_BYTES, CHUNK_BYTES // ELEMENT_BYTES

    @property
    def least_shared_bytes(self) -> int:
        slabs = self.has_slabs * self.math_warps * _SLOTS * FRAGMENT * self.slab_columns
        barriers_bytes = 2 * self.config.stages * _MBARRIER.bits // 8
        return self.config.stages * self.stage_bytes + slabs * ELEMENT_BYTES + barriers_bytes

    def effective_config(self, device: Device) -> GemmConfig:
        config = super().effective_config(device)
        assert isinstance(config, WgmmaConfig)
        return replace(config, is_persistent=self._block_tasks(device) > 1)

    def flaw(self) -> str | None:
        c, layout = self.config, self.problem.layout
        if c.warps_m % WARPGROUP_WARPS:
            return "the warps along M are not whole warpgroups"
        if self.register_shares and self.math_warps != 2 * WARPGROUP_WARPS:
            return "only two warpgroups need a producer's registers"
        if self.register_shares and self.accumulators + _OTHER_REGISTERS > CONSUMER_REGISTERS:
            return "too many registers"
        a_row = c.block_k if layout[0] == "n" else WGMMA_ROWS
        b_row = c.block_k if layout[1] == "t" else self.warp_n
        if a_row % self._panel or b_row % self._panel:
            return "a row is not whole swizzles"
        return super().flaw()

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        c, (side_a, side_b) = self.config, self.sides
        a = self._ring(side_a, WGMMA_ROWS, 1, after=None)
        b = self._ring(side_b, self.warp_n, c.cluster_blocks, after=a)
        slabs = [self._slabs(after=b)] if self.has_slabs else []
        full = allocate("full", (c.stages,), _MBARRIER, after=[b, *slabs][-1])
        return a, b, *slabs, full, allocate("empty", (c.stages,), _MBARRIER, after=full)

    @cached_property
    def tma_parts(self) -> Sequence[TmaLoad | TmaStore]:
        """Those of A, B and D, which is the order of the tensor maps among the arguments."""
        a, b, *slabs, _, _ = self.buffers
        warp = Loop("warp", self.math_warps)
        return (
            TmaLoad("copy_a", a, (self.stage,), sharers=1),
            TmaLoad("copy_b", b, (self.stage,), sharers=self.cluster_blocks),
            *(TmaStore("store_d", d, (warp, _SLOT)) for d in slabs),
        )

    @cached_property
    def parts(self) -> Sequence[Part]:
        a, b, *slabs, full, empty = self.buffers
        return (
            *(Mbarrier(f"{x.name}_barrier", x, (self.stage,)) for x in (full, empty)),
            *self.tma_parts,
            self._descriptor(a),
            self._descriptor(b),
            *(Transfer(self._slab_store(d, _SLOT, by_matrices=True)) for d in slabs),
            *self._epilogue_parts(),
        )

    @property
    def matrix_arguments(self) -> tuple[str | MapOf, ...]:
        names = self.problem.a.name, self.problem.b.name, self.target.name
        maps = [
            MapOf(x, y.box, y.swizzle_bytes) for x, y in zip(names, self.tma_parts, strict=False)
        ]
        return *maps, *names[len(maps) :]

    def fragment_corner(self, fragment: Int) -> tuple[Int, Int]:
        c, warps = self.config, IterationDomain(WARP_LANES * self.math_warps).warp
        row, column, warp = unflatten(
            warps, (c.warps_m // WARPGROUP_WARPS, c.warps_n, WARPGROUP_WARPS)
        )
        slice_a = row * (self.warp_m // FRAGMENT) + fragment
        return WGMMA_ROWS * slice_a + FRAGMENT * warp, self.warp_n * column

    def grid(self, resident_blocks: int) -> int:
        resident = max(resident_blocks // self.cluster_blocks, 1) * self.cluster_blocks
        return min(self.tasks, resident) if self.config.is_persistent else self.tasks

    def sweeps(self) -> Mapping[str, Fraction]:
        return {"stage_d": Fraction(self.tiles * self.slabs, _SLOTS)}

    @property
    def _panel(self) -> int:
        return self.config.swizzle_bytes // ELEMENT_BYTES

    def _ring(self, side: Side, rows: int, sharers: int, after: Storage | None) -> Storage:
        """Its shape is (stage, slice, M or N, K). A box is a panel, or a sharer's part of one."""
        c, panel, slices = self.config, self._panel, side.extent // rows
        stage_size = side.extent * c.block_k
        if side.is_k_major:
            panels = c.block_k // panel
            extents = (c.stages, side.extent, panels, panel)
            strides = (stage_size, panel, side.extent * panel, 1)
            box_rows = side.extent // (sharers if panels % sharers else 1)
            box = (1, max(box_rows // rows, 1), min(box_rows, rows), panel)
        else:
            panels = side.extent // panel
            extents = (c.stages, panels, panel, c.block_k)
            strides = (stage_size, panel * c.block_k, 1, panel)
            box = (1, 1, panel, c.block_k // (sharers if panels % sharers else 1))
        return allocate(
            side.tensor.name,
            (c.stages, slices, rows, c.block_k),
            self.problem.dtype,
            after=after,
            dense=TileLayout(S[extents:strides]),
            tma=Tma(box, c.swizzle_bytes),
            wgmma=Wgmma("K" if side.is_k_major else "MN", c.swizzle_bytes),
        )

    def _slabs(self, after: Storage) -> Storage:
        slab = (FRAGMENT, self.slab_columns)
        tma = Tma((1, 1, *slab), ELEMENT_BYTES * self.slab_columns)
        shape = (self.math_warps, _SLOTS, *slab)
        return allocate("d", shape, self.target.dtype, after=after, tma=tma)

    def _descriptor(self, ring: Storage) -> Descriptor:
        within = Loop("slice", ring.buffer.shape[1]), Loop("k", self.config.block_k // FRAGMENT)
        return Descriptor(f"describe_{ring.name}", ring, (self.stage, *within))
