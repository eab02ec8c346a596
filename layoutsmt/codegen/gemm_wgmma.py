"""The gemm for sm_90: a producer warp fills a ring by TMA, and warpgroups drain it by wgmma."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from layoutsmt.codegen.allocation import allocate
from layoutsmt.codegen.gemm import ELEMENT_BYTES, FRAGMENT, GemmKernel
from layoutsmt.codegen.parts import Descriptor, Mbarrier, Part, TmaLoad, TmaStore, Transfer
from layoutsmt.cuda.arguments import Argument
from layoutsmt.cuda.memory import Array
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.layout.dtype import dtype
from layoutsmt.prove.subjects import Loop, Storage, Tma, Wgmma
from layoutsmt.ptx import TensorMap

WARPGROUP_WARPS = 4
WGMMA_ROWS = WARPGROUP_WARPS * FRAGMENT
# A warp fills one slab while TMA drains the other.
_SLOTS = 2
_SLOT = Loop("slot", _SLOTS)
# Descriptors, counters and the epilogue's packed pairs.
_OTHER_REGISTERS = 32


@dataclass(frozen=True)
class WgmmaGemm(GemmKernel):
    """A stage of an operand is cut along K into *panels* as wide as the swizzle, one box each.

    A panel is cut into *slices*, each the rows of one wgmma. The buffers have those as dimensions
    of their own, so that the claim `descriptor` covers every start address that the kernel uses.
    """

    template = "gemm_wgmma"

    @property
    def threads(self) -> int:
        return WARP_LANES * (self.math_warps + 1)

    @property
    def registers(self) -> int:
        return self.accumulators + _OTHER_REGISTERS

    @property
    def panel_k(self) -> int:
        return self.config.swizzle_bytes // ELEMENT_BYTES

    def flaw(self) -> str | None:
        if self.config.warps_m % WARPGROUP_WARPS:
            return "the warps along M are not whole warpgroups"
        return super().flaw()

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        a = self._ring("a", self.config.block_m // WGMMA_ROWS, WGMMA_ROWS, after=None)
        b = self._ring("b", self.config.warps_n, self.warp_n, after=a)
        slab, row_bytes = (FRAGMENT, self.slab_columns), ELEMENT_BYTES * self.slab_columns
        d = allocate(
            "d",
            (self.math_warps, _SLOTS, *slab),
            self.problem.dtype,
            after=b,
            swizzle_bytes=row_bytes,
            tma=Tma((1, 1, *slab), row_bytes),
        )
        full = allocate("full", (self.config.stages,), dtype("u64"), after=d)
        empty = allocate("empty", (self.config.stages,), dtype("u64"), after=full)
        return a, b, d, full, empty

    @cached_property
    def tma_parts(self) -> tuple[TmaLoad, TmaLoad, TmaStore]:
        """Those of A, B and D, which is the order of the tensor maps among the arguments."""
        a, b, d, *_ = self.buffers
        return (
            TmaLoad("copy_a", a, (self.stage, self._panel)),
            TmaLoad("copy_b", b, (self.stage, self._panel)),
            TmaStore("store_d", d, (Loop("warp", self.math_warps), _SLOT)),
        )

    @cached_property
    def stage_d(self) -> Transfer:
        return self._slab_store(self.buffers[2], _SLOT, by_matrices=True)

    @cached_property
    def parts(self) -> Sequence[Part]:
        a, b, _, *barriers = self.buffers
        return (
            *(Mbarrier(f"{x.name}_barrier", x, (self.stage,)) for x in barriers),
            *self.tma_parts,
            self._descriptor(a),
            self._descriptor(b),
            self.stage_d,
        )

    def grid(self, resident_blocks: int) -> int:
        return min(self.tiles, resident_blocks)

    def arguments(self, inputs: Sequence[Array], output: Array) -> list[Argument]:
        pairs = zip((*inputs, output), self.tma_parts, strict=True)
        maps = [TensorMap(array, part.box, part.swizzle_bytes) for array, part in pairs]
        return [*maps, *self.problem.shape]

    def sweeps(self) -> Mapping[str, Fraction]:
        return {"stage_d": Fraction(self.tiles * self.slabs, _SLOTS)}

    @property
    def _panel(self) -> Loop:
        return Loop("panel", self.config.block_k // self.panel_k)

    def _ring(self, name: str, slices: int, rows: int, after: Storage | None) -> Storage:
        config, box = self.config, (slices, rows, self.panel_k)
        return allocate(
            name,
            (config.stages, config.block_k // self.panel_k, *box),
            self.problem.dtype,
            after=after,
            swizzle_bytes=config.swizzle_bytes,
            tma=Tma((1, 1, *box), config.swizzle_bytes),
            wgmma=Wgmma("K", config.swizzle_bytes),
        )

    def _descriptor(self, ring: Storage) -> Descriptor:
        within = Loop("slice", ring.buffer.shape[2]), Loop("k", self.panel_k // FRAGMENT)
        return Descriptor(f"describe_{ring.name}", ring, (self.stage, self._panel, *within))
