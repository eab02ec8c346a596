"""What the SM90 and SM100 GEMMs share: stages that TMA fills, and subtiles of D that it drains."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from layoutsmt.codegen.shared_access import SharedTransfer, TmaLoad, TmaStore, allocate
from layoutsmt.cuda.plan import MapOf
from layoutsmt.families.gemm.kernel import FRAGMENT, SUBTILE_ELEMENT_BYTES, GemmConfig, GemmKernel
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.ir.subjects import Loop, Storage, Tma
from layoutsmt.layout.dtype import dtype
from layoutsmt.layout.tirx.iters import S
from layoutsmt.layout.tirx.layouts import TileLayout

MBARRIER = dtype("u64")
# Double buffering of the epilogue: a warp fills one slot while a TMA store drains the other.
SLOTS = 2
_SLOT = Loop("slot", SLOTS)


@dataclass(frozen=True, kw_only=True)
class TmaConfig(GemmConfig):
    """Adds the swizzle mode of the stages."""

    swizzle_bytes: int


@dataclass(frozen=True)
class TmaGemm(GemmKernel):
    """A GEMM whose MMAs read their operands from shared memory, through descriptors.

    An operand's stage is cut into *slices*, each the M or N that one MMA takes from it. Along the
    matrix's contiguous dimension it is also cut into *panels*, one swizzle atom wide. The buffers
    have slices as a dimension of their own, so that the claim `descriptor` covers every start
    address that the kernel uses.
    """

    config: TmaConfig

    @property
    @abstractmethod
    def tma_copies(self) -> Sequence[TmaLoad | TmaStore]:
        """The TMA copies of A, B and D, in the order of the kernel's tensor map arguments."""

    @property
    def load_elements(self) -> tuple[int, int]:
        return self.elements_in(CHUNK_BYTES), self.elements_in(CHUNK_BYTES)

    @property
    def matrix_arguments(self) -> tuple[str | MapOf, ...]:
        names = self.problem.a.name, self.problem.b.name, self.target.name
        maps = [MapOf(names[i], x.box, x.tma.swizzle_bytes) for i, x in enumerate(self.tma_copies)]
        return *maps, *names[len(maps) :]

    @property
    def _panel(self) -> int:
        return self.elements_in(self.config.swizzle_bytes)

    @property
    def _subtiles_bytes(self) -> int:
        subtile_elements = self.has_shared_epilogue * FRAGMENT * self.subtile_columns
        return self.math_warps * SLOTS * subtile_elements * SUBTILE_ELEMENT_BYTES

    def _has_whole_panels(self, *slice_rows: int) -> bool:
        """Says whether the slices of A and of B, with these rows, are whole swizzle atoms."""
        pairs = zip(self.operands, slice_rows, strict=True)
        return not any(x.stored(rows, self.config.block_k)[1] % self._panel for x, rows in pairs)

    def _stages(self, ab: int, rows: int, multicast_blocks: int, after: Storage | None) -> Storage:
        """Allocates the pipeline stages of A (0) or B (1), in the shape (stage, slice, M or N, K).

        A TMA box is one panel, or one block's part of a panel that is multicast.
        """
        c, panel, operand = self.config, self._panel, self.operands[ab]
        stage_size = operand.extent * c.block_k
        if operand.is_k_major:
            panels = c.block_k // panel
            extents = (c.stages, operand.extent, panels, panel)
            strides = (stage_size, panel, operand.extent * panel, 1)
            box_rows = operand.extent // (multicast_blocks if panels % multicast_blocks else 1)
            box = (1, max(box_rows // rows, 1), min(box_rows, rows), panel)
        else:
            panels = operand.extent // panel
            extents = (c.stages, panels, panel, c.block_k)
            strides = (stage_size, panel * c.block_k, 1, panel)
            box = (1, 1, panel, c.block_k // (multicast_blocks if panels % multicast_blocks else 1))
        return allocate(
            operand.tensor.name,
            (c.stages, operand.extent // rows, rows, c.block_k),
            self.problem.dtype,
            after=after,
            dense=TileLayout(S[extents:strides]),
            tma=Tma(box, c.swizzle_bytes),
        )

    def _subtiles(self, after: Storage) -> Storage:
        subtile = (FRAGMENT, self.subtile_columns)
        tma = Tma((1, 1, *subtile), SUBTILE_ELEMENT_BYTES * self.subtile_columns)
        shape = (self.math_warps, SLOTS, *subtile)
        return allocate("d", shape, self.target.dtype, after=after, tma=tma)

    def _stage_d(self, subtiles: Storage) -> SharedTransfer:
        return SharedTransfer(self._subtile_store(subtiles, _SLOT, uses_stmatrix=True))

    def _store_d(self, subtiles: Storage) -> TmaStore:
        return TmaStore("store_d", subtiles, (Loop("warp", self.math_warps), _SLOT))
