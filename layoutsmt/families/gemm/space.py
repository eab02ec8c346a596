"""A GEMM's search space, and the cost model that ranks it.

The space has tile shapes, warp layouts, pipeline stages, clusters and split-K. The model counts
tensor cores, shared memory, L2, DRAM, latency and wave quantization.
"""

from collections.abc import Iterator
from typing import Any

from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.families.base import Space, points
from layoutsmt.families.cost import (
    BARRIER_CYCLES,
    LINE_BYTES,
    LOAD_LATENCY_CYCLES,
    l2_cycles,
    overlapped,
)
from layoutsmt.families.gemm.kernel import ELEMENT_BYTES, SHARED_EPILOGUE_ELEMENTS, GemmKernel
from layoutsmt.families.gemm.mainloop_sm80 import MmaConfig, MmaGemm
from layoutsmt.families.gemm.mainloop_sm90 import WGMMA_ROWS, WgmmaConfig, WgmmaGemm
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.banks import WAVEFRONT_BYTES
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.integers import ceil_div

# A rasterization group is about as tall as the patch of D that one wave covers is wide.
_GROUP_ROWS = 2048
# Up to this M or N, a problem may not fill even one wgmma, so mma.sync is tried too.
_SKINNY = 64

MMA_SPACE: Space = {
    "block_m": (16, 32, 64, 128, 256),
    "block_n": (64, 128, 256),
    "block_k": (32, 64, 128),
    ("warps_m", "warps_n"): ((2, 2), (2, 4), (4, 2), (1, 4), (1, 2)),
    "stages": (2, 3, 4, 5),
    "is_padded": (False, True),
    "copy_bytes": (16, 8),
    "band_rows": (_GROUP_ROWS,),
    "splits": (1, 2, 4, 8),
}
WGMMA_SPACE: Space = {
    "block_m": (64, 128, 256),
    "block_n": (64, 128, 192, 256),
    "block_k": (32, 64, 128),
    ("warps_m", "warps_n", "producer_warps"): ((4, 1, 1), (8, 1, 4), (8, 1, 1), (4, 2, 4)),
    "stages": (2, 3, 4, 5, 6, 8),
    "swizzle_bytes": (128, 64),
    ("is_persistent", "band_rows", "cluster_blocks", "splits"): (
        (True, _GROUP_ROWS, 1, 1),
        (True, _GROUP_ROWS, 2, 1),
        (True, 1, 1, 1),
        (False, _GROUP_ROWS, 1, 1),
        *((False, _GROUP_ROWS, 1, splits) for splits in (2, 4, 8)),
    ),
}

# Assumed: the fraction of its peak that mma.sync reaches on a GPU that has wgmma.
_MMA_SYNC_EFFICIENCY = 0.6


def candidates(problem: Gemm, device: Device) -> Iterator[GemmKernel]:
    widths = _widest_bytes(problem.a), _widest_bytes(problem.b)
    is_aligned_for_tma = min(widths) == CHUNK_BYTES
    if can_use_sm90 := device.arch.has("wgmma") and device.arch.has("TMA") and is_aligned_for_tma:
        for point in _points(WGMMA_SPACE, problem, device):
            yield WgmmaGemm(problem, WgmmaConfig(**point), device.arch)
    if not can_use_sm90 or min(problem.m, problem.n) <= _SKINNY:
        for point in _points(MMA_SPACE, problem, device):
            # A narrower copy gives a different kernel only if some pitch allows a wider one.
            if (limit := point.pop("copy_bytes")) == CHUNK_BYTES or limit < max(widths):
                a_bytes, b_bytes = (min(limit, width) for width in widths)
                config = MmaConfig(**point, copy_a_bytes=a_bytes, copy_b_bytes=b_bytes)
                yield MmaGemm(problem, config, device.arch)


def _points(space: Space, problem: Gemm, device: Device) -> Iterator[dict[str, Any]]:
    """Adds the fields that follow from the problem. Split-K is tried only if tiles are few."""
    for point in points(space):
        tiles = ceil_div(problem.m, point["block_m"]) * ceil_div(problem.n, point["block_n"])
        if point["splits"] == 1 or tiles < 2 * device.multiprocessors:
            point["band_tiles"] = ceil_div(point.pop("band_rows"), point["block_m"])
            yield point | {"store_elements": _store_elements(problem, point["splits"])}


def _store_elements(problem: Gemm, splits: int) -> int:
    """Picks the widest store. Pairs of f32 fill whole sectors, so staging them gains nothing."""
    is_narrow = splits == 1 and problem.out_dtype.bits == 8 * ELEMENT_BYTES
    if is_narrow and problem.n % SHARED_EPILOGUE_ELEMENTS == 0:
        return SHARED_EPILOGUE_ELEMENTS
    return 2 - problem.n % 2


def _widest_bytes(matrix: DenseTensor) -> int:
    """Returns the widest vector that every row of the matrix is aligned to."""
    pitch_bytes = matrix.shape[1] * ELEMENT_BYTES
    return min(pitch_bytes & -pitch_bytes, CHUNK_BYTES)


def cycles(kernel: MmaGemm | WgmmaGemm, device: Device, occupancy: int) -> float:
    """Estimates the cycles of the busiest SM, whose resident blocks hide each other's stalls."""
    c = kernel.config
    work_tiles = ceil_div(kernel.work_tiles, device.multiprocessors)
    occupancy = min(occupancy, work_tiles)
    flops_per_cycle = 1e6 * device.tensor_tflops / device.clock_mhz / device.multiprocessors
    # A persistent producer loads the next tile during this one's epilogue.
    prologue = LOAD_LATENCY_CYCLES // (work_tiles if c.is_persistent else 1)
    if isinstance(kernel, MmaGemm):
        flops_per_cycle *= _MMA_SYNC_EFFICIENCY if device.arch.has("wgmma") else 1
        run_bytes, stages_ahead = ELEMENT_BYTES * c.block_k, c.stages - 1.0
        # A narrow copy takes as long to issue as a wide one.
        fill_bytes = sum(kernel.copies) * kernel.threads * CHUNK_BYTES
        read_rows = kernel.math_warps * (kernel.warp_m + kernel.warp_n)
    else:
        # The wgmma group in flight occupies a second stage for about half of each iteration.
        run_bytes, stages_ahead = kernel.config.swizzle_bytes, c.stages - 1.5
        fill_bytes = kernel.stage_bytes
        read_rows = c.block_m // WGMMA_ROWS * c.warps_n * (WGMMA_ROWS + kernel.warp_n)
    row_bytes = c.block_k * ELEMENT_BYTES
    fetched_rows = min(c.block_m, kernel.problem.m) + c.block_n // kernel.cluster_blocks
    iteration = overlapped(
        2 * c.block_m * c.block_n * c.block_k / flops_per_cycle,
        (fill_bytes + read_rows * row_bytes) / WAVEFRONT_BYTES,
        l2_cycles(fetched_rows * row_bytes, run_bytes),
        LOAD_LATENCY_CYCLES / stages_ahead / occupancy,
        _wave_rows(kernel, device) * row_bytes * device.clock_mhz / device.memory_gb_per_s / 1e3,
    )
    # A tensor core idles at a barrier unless it has another warp to switch to.
    iteration += BARRIER_CYCLES * SM_PARTITIONS / (kernel.math_warps * occupancy)
    element_bytes = kernel.target.dtype.bits // 8
    output_bytes = min(c.block_m, kernel.problem.m) * c.block_n * element_bytes
    run_elements = kernel.subtile_columns if kernel.has_shared_epilogue else 4 * c.store_elements
    overhead = prologue + l2_cycles(output_bytes, run_elements * element_bytes)
    if kernel.workspace:
        overhead += l2_cycles(output_bytes, LINE_BYTES)
    return work_tiles * (ceil_div(kernel.k_tiles, c.splits) * iteration + overhead / occupancy)


def _wave_rows(kernel: MmaGemm | WgmmaGemm, device: Device) -> float:
    """Counts the distinct rows of A and B that a wave reads from DRAM, given the rasterization."""
    c, problem = kernel.config, kernel.problem
    tiles = max(min(kernel.work_tiles, device.multiprocessors) // c.splits, 1)
    tiles_m, tiles_n = ceil_div(problem.m, c.block_m), ceil_div(problem.n, c.block_n)
    height = min(max(c.band_tiles, tiles / tiles_n), tiles_m, tiles)
    return c.splits * (min(height * c.block_m, problem.m) + tiles / height * c.block_n)
