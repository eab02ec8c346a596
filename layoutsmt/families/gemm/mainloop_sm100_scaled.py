"""The SM100 GEMM with block scales: mxfp8, mxfp4 and nvfp4.

A scale goes from global memory to shared memory, where it must lie in *chunks* of 128 rows by 4
scales; by tcgen05.cp to tensor memory; and from there into the MMA. Scales have a pipeline of their
own, since a K tile has too few of them to fill a sector. Warps load them with cp.async, because the
pitch of row-major scales seldom suits TMA.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

from layoutsmt.codegen.permute import PermuteFunction
from layoutsmt.codegen.shared_access import DeviceFunction, SharedAddress, SharedTransfer, allocate
from layoutsmt.codegen.tensor_memory import ScaleCopy, ScaleOperand, as_scales, place_operand
from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.families.base import Space
from layoutsmt.families.gemm.kernel import GROUP_ROWS, MainloopCost, config_points, widest_bytes
from layoutsmt.families.gemm.mainloop_sm100 import ISSUING_WARPS, Barriers, UmmaConfig, UmmaGemm
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.scales import CHUNK_ROWS, CHUNK_SCALES, INTERLEAVED, ScaleFormat
from layoutsmt.families.gemm.tile_access import ThreadMap, TileCopy, vector_at
from layoutsmt.hardware.arch import WARPGROUP_WARPS
from layoutsmt.hardware.banks import WARP_LANES, WAVEFRONT_BYTES
from layoutsmt.hardware.descriptors import CHUNK_BYTES, CORE_ROWS
from layoutsmt.hardware.devices import Device
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.hardware.tcgen05 import COPY_SHAPES
from layoutsmt.hardware.tmem import QUARTER_LANES
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ir.subjects import (
    LANE,
    Access,
    IterationDomain,
    Loop,
    Scales,
    Storage,
    TmemCopy,
    UnscheduledPermute,
)
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.tirx.iters import S
from layoutsmt.layout.tirx.layouts import TileLayout

# A stage has 16 scales of each row, which is one widest cp.async.
_STAGE_CHUNKS = 4
_STAGE_SCALES = _STAGE_CHUNKS * CHUNK_SCALES
_SCALE_CHUNK_BYTES = CHUNK_ROWS * CHUNK_SCALES
# A *block* is a stage's chunks of 128 rows.
_BLOCK_BYTES = _STAGE_CHUNKS * _SCALE_CHUNK_BYTES
_CHUNK_COLUMNS = CHUNK_ROWS // QUARTER_LANES
_LEAST_ASYNC_BYTES = 4

SCALED_SPACE: Space = {
    ("block_m", "cluster_blocks"): ((128, 1), (128, 2)),
    ("block_n", "accumulator_stages", "scale_stages"): (
        (64, 2, 4),
        (128, 2, 4),
        (128, 2, 2),
        (192, 2, 2),
        (256, 1, 4),
        (256, 1, 2),
    ),
    "row_bytes": (128, 256),
    "swizzle_bytes": (128,),
    ("warps_m", "warps_n"): ((WARPGROUP_WARPS, 1), (WARPGROUP_WARPS, 2)),
    "stages": (2, 3, 4, 5, 6, 8),
    ("band_rows", "splits"): ((GROUP_ROWS, 1), (1, 1), *((GROUP_ROWS, x) for x in (2, 4, 8))),
}


@dataclass(frozen=True, kw_only=True)
class ScaledUmmaConfig(UmmaConfig):
    """Adds the stages of the scales' pipeline, each with its own warp, and their loads' width.

    Loads of under 4 bytes, which cp.async lacks, go through registers.
    """

    scale_stages: int
    copy_scale_bytes: int

    @property
    def producer_warps(self) -> int:  # type: ignore[override]  # Every config is frozen.
        return ISSUING_WARPS + self.scale_stages


class _ScalePath(NamedTuple):
    """The places of one operand's scales. The two buffers have the shape (stage, row, scale)."""

    operand: str
    tensor: DenseTensor
    shared: Storage
    tmem: Storage
    blocks: int

    @property
    def as_loaded(self) -> Storage:
        """The bytes of `shared`, as (stage, block, byte). They arrive in global memory's order."""
        buffer = self.shared.buffer
        shape = buffer.shape[0], self.blocks, _BLOCK_BYTES
        return Storage(f"{self.shared.name}_bytes", Buffer(shape, buffer.dtype, base=buffer.base))


@dataclass(frozen=True)
class ScaledUmmaGemm(UmmaGemm):
    """Each block of a pair has the scales of its own rows of A, and of all of B's tile."""

    template = "mainloop_sm100_scaled"
    chunk = CHUNK_ROWS, CHUNK_SCALES
    stage_chunks = _STAGE_CHUNKS
    batch_loads = 8
    """How far a warp's loads of scales are unrolled. With more, their addresses spill."""

    config: ScaledUmmaConfig

    @property
    def name(self) -> str:
        c, order = self.config, "_interleaved" * self.is_interleaved
        return f"{super().name}_{self._format}_s{c.scale_stages}_v{c.copy_scale_bytes}{order}"

    @property
    def is_interleaved(self) -> bool:
        return self.problem.scale_order == INTERLEAVED

    @property
    def mma_kind(self) -> str:
        return {"mxfp8": "mxf8f6f4", "mxfp4": "mxf4", "nvfp4": "mxf4nvf4"}[self._recipe]

    @property
    def scale_blocks(self) -> tuple[int, int]:
        """The blocks in a stage of A's scales, and of B's."""
        c = self.config
        return ceil_div(c.block_m, CHUNK_ROWS), ceil_div(c.block_n, CHUNK_ROWS)

    @property
    def alignments(self) -> tuple[int, int, int]:
        m, n, k = super().alignments
        scales = self.config.copy_scale_bytes
        return m, n, k if self.is_interleaved or scales == 1 else scales * self._format.block_k

    @property
    def barriers(self) -> Sequence[Barriers]:
        c = self.config
        full = Barriers("scales_full", c.scale_stages, c.cluster_blocks)
        return *super().barriers, full, Barriers("scales_empty", c.scale_stages, 1)

    def config_error(self) -> str | None:
        c = self.config
        if c.block_m != CHUNK_ROWS:
            return "a block-scaled MMA has 128 rows in each block"
        if _STAGE_SCALES % (c.block_k // self._format.block_k):
            return "a stage of scales is not whole K tiles"
        if self.is_interleaved and c.block_n % CHUNK_ROWS:
            return "a tile is not whole chunks of interleaved scales"
        return super().config_error()

    @property
    def coexisting(self) -> Sequence[Storage]:
        return *super().coexisting, *(x.tmem for x in self._paths)

    @cached_property
    def scale_copies(self) -> Sequence[TileCopy]:
        return [self._copy(x) for x in self._paths]

    @cached_property
    def device_functions(self) -> Sequence[DeviceFunction]:
        functions = [*super().device_functions, *self.scale_copies]
        shape, sbo_bytes = COPY_SHAPES["32x128b.warpx4"], CORE_ROWS * CHUNK_BYTES
        for path in self._paths:
            x, loops = path.operand, (self._scale_stage, Loop("block", path.blocks))
            if self.is_interleaved:
                functions += self._last_chunk(x, path.as_loaded, loops)
            else:
                functions.append(SharedAddress(f"scale_block_{x}", path.as_loaded, loops))
            copy = TmemCopy(f"copy_chunk_{x}", path.shared, path.tmem, shape, sbo_bytes=sbo_bytes)
            functions += ScaleCopy(copy, self.cluster_blocks), ScaleOperand(path.tmem)
        return functions if self.is_interleaved else [*functions, self._permute]

    def mainloop_cost(self, device: Device) -> MainloopCost:
        """Adds that the scales' pipeline may be the shallower one, in K tiles."""
        c, cost = self.config, super().mainloop_cost(device)
        # Loads through registers wait for each batch before they start the next.
        loads = sum(self.scale_blocks) * _BLOCK_BYTES // (WARP_LANES * c.copy_scale_bytes)
        batches = 1 if c.copy_scale_bytes >= _LEAST_ASYNC_BYTES else loads // self.batch_loads
        ahead = (c.scale_stages - 1) * self._stage_k_tiles / batches
        return cost._replace(stages_ahead=min(cost.stages_ahead, ahead))

    def wavefronts(self, blocks: int = 0) -> int:
        """Adds the permutes, which load and store each block once with no conflict."""
        permutes = 0 if self.is_interleaved else self._filled_stages * sum(self.scale_blocks)
        return super().wavefronts(blocks) + permutes * 2 * _BLOCK_BYTES // WAVEFRONT_BYTES

    def access_repeats(self, name: str) -> Fraction | int:
        stages = self.config.scale_stages
        if name.startswith("copy_scale"):
            return Fraction(self._filled_stages, stages)
        if "_last_" in name:
            # Each slice that reaches the last stage of a row trims it.
            last = ceil_div(self._row_scales, _STAGE_SCALES) - 1
            trims = sum(last in x for x in self._slice_stages) * self.tiles
            return Fraction(trims * bool(self._row_scales % CHUNK_SCALES), stages * _STAGE_CHUNKS)
        return super().access_repeats(name)

    @property
    def _format(self) -> ScaleFormat:
        assert self.problem.scales
        return self.problem.scales

    @property
    def _recipe(self) -> str:
        return f"mxfp{self.element_bits}" if self._format.name == "mx" else self._format.name

    @property
    def _scale_stage(self) -> Loop:
        return Loop("stage", self.config.scale_stages)

    @property
    def _row_scales(self) -> int:
        return ceil_div(self.problem.k, self._format.block_k)

    @property
    def _stage_k_tiles(self) -> int:
        """The K tiles that one stage of scales serves."""
        return _STAGE_SCALES * self._format.block_k // self.config.block_k

    @property
    def _slice_stages(self) -> list[range]:
        """The stages, numbered along K, of which each split-K slice uses a part."""
        c, stage_tiles = self.config, self._stage_k_tiles
        ends = [self.k_tiles * split // c.splits for split in range(c.splits + 1)]
        return [range(x // stage_tiles, ceil_div(y, stage_tiles)) for x, y in pairwise(ends)]

    @property
    def _filled_stages(self) -> int:
        return self.tiles * sum(map(len, self._slice_stages))

    @property
    def _tiles_in_flight(self) -> int:
        return max(super()._tiles_in_flight, self.config.scale_stages)

    @property
    def _pipeline_bytes(self) -> int:
        scale_bytes = self.config.scale_stages * sum(self.scale_blocks) * _BLOCK_BYTES
        return super()._pipeline_bytes + scale_bytes

    @property
    def _block_columns(self) -> int:
        """The columns of tensor memory for one block of each stage."""
        return self.config.scale_stages * _STAGE_CHUNKS * _CHUNK_COLUMNS

    @property
    def _used_columns(self) -> int:
        return super()._used_columns + sum(self.scale_blocks) * self._block_columns

    @cached_property
    def _pipeline_buffers(self) -> Sequence[Storage]:
        buffers = list(super()._pipeline_buffers)
        for x, blocks in zip("ab", self.scale_blocks, strict=True):
            shape = self.config.scale_stages, CHUNK_ROWS * blocks, _STAGE_SCALES
            kind, dense = self._format.dtype, _in_chunks(self.config.scale_stages * blocks)
            buffers.append(allocate(f"scale_{x}", shape, kind, after=buffers[-1], dense=dense))
        return buffers

    @cached_property
    def _paths(self) -> Sequence[_ScalePath]:
        c, paths, column = self.config, [], super()._used_columns
        m = c.cluster_blocks * c.block_m
        for ab, x in enumerate("ab"):
            shared, blocks = self._pipeline_buffers[2 + ab], self.scale_blocks[ab]
            # A copy fills whole chunks, of which the MMA reads the first `block_n` rows.
            operand = self._tmem_operand("sfb" if ab else "sfa")
            operand = replace(operand, n=round_up(c.block_n, CHUNK_ROWS))
            shape = c.scale_stages, CHUNK_ROWS * blocks, _STAGE_SCALES
            tmem = place_operand(f"tmem_scale_{x}", operand, shape, self._format.dtype, column)
            tmem = as_scales(tmem, Scales(self._recipe, x, m, c.cluster_blocks))
            paths.append(_ScalePath(x, self.problem.scale_operands[ab], shared, tmem, blocks))
            column += blocks * self._block_columns
        return paths

    def _global_scales(self, tensor: DenseTensor) -> DenseTensor:
        """Views scales as a matrix. If they are interleaved, its row is the chunks of 128 rows."""
        return tensor._replace(shape=(tensor.shape[0], prod(tensor.shape[1:])))

    def _copy(self, path: _ScalePath) -> TileCopy:
        """One warp's copy of a tile of the global matrix, in its own order, over a stage."""
        width_bytes, stage = self.config.copy_scale_bytes, self._scale_stage
        row_bytes = _BLOCK_BYTES if self.is_interleaved else _STAGE_SCALES
        tile = path.blocks * _BLOCK_BYTES // row_bytes, row_bytes
        i = Loop("i", prod(tile) // (WARP_LANES * width_bytes))
        vector = WARP_LANES * i.variable + LANE
        at = vector_at(vector, width_bytes, row_bytes)
        in_stage = vector_at(vector, width_bytes, _BLOCK_BYTES)
        access = Access(
            f"copy_{path.shared.name}",
            path.as_loaded,
            INSTRUCTIONS["cp.async" if width_bytes >= _LEAST_ASYNC_BYTES else "st"],
            (stage.variable, *in_stage),
            width_bytes,
            IterationDomain(loops=(stage, i)),
            covers=True,
        )
        thread_map = ThreadMap(tile, at, IterationDomain(loops=(i,)))
        return TileCopy(access, self._global_scales(path.tensor), thread_map)

    def _last_chunk(self, x: str, loaded: Storage, loops: tuple[Loop, ...]) -> list[SharedTransfer]:
        """A warp's load and store of one whole chunk, to clear the padding in a row's last."""
        loops = *loops, Loop("chunk", _STAGE_CHUNKS)
        stage, block, chunk = (loop.variable for loop in loops)
        at = stage, block, _SCALE_CHUNK_BYTES * chunk + CHUNK_BYTES * LANE
        domain = IterationDomain(loops=loops)
        read = Access(f"read_last_{x}", loaded, INSTRUCTIONS["ld"], at, CHUNK_BYTES, domain)
        write = replace(read, name=f"write_last_{x}", instruction=INSTRUCTIONS["st"])
        return [SharedTransfer(read), SharedTransfer(write)]

    @property
    def _permute(self) -> PermuteFunction:
        """Rearranges one block in place, wherever it is: `permute_layout`, by one warp."""
        shape, kind = (CHUNK_ROWS, _STAGE_SCALES), self._format.dtype
        rows, chunks = (
            Storage(name, Buffer(shape, kind, layout, align=WAVEFRONT_BYTES))
            for name, layout in (("block_by_row", None), ("block_in_chunks", _in_chunks(1)))
        )
        return PermuteFunction(UnscheduledPermute("scales", rows, chunks, in_place=True), self.arch)


def _in_chunks(blocks: int) -> TileLayout:
    """Lays out blocks of (128, 16) scales. In a chunk, rows that are 32 apart are neighbours."""
    extents = blocks, _CHUNK_COLUMNS, QUARTER_LANES, _STAGE_CHUNKS, CHUNK_SCALES
    strides = _BLOCK_BYTES, CHUNK_SCALES, CHUNK_BYTES, _SCALE_CHUNK_BYTES, 1
    return TileLayout(S[extents:strides])


def candidates(problem: Gemm, device: Device) -> Iterator[ScaledUmmaGemm]:
    assert problem.scales
    width_bytes = CHUNK_BYTES
    if problem.scale_order != INTERLEAVED:
        # A partial block's scale makes the pitch look wider than K's multiples would.
        is_whole = problem.k % problem.scales.block_k == 0
        width_bytes = widest_bytes(problem.scale_operands[0]) if is_whole else 1
    for point in config_points(SCALED_SPACE, problem, device):
        block_k = 8 * point.pop("row_bytes") // problem.dtype.bits
        config = ScaledUmmaConfig(**point, block_k=block_k, copy_scale_bytes=width_bytes)
        yield ScaledUmmaGemm(problem, config, device.arch)
