"""A GEMM's cost model: tensor cores, shared memory, L2, DRAM, latency and wave quantization."""

from layoutsmt.families.cost import (
    BARRIER_CYCLES,
    LINE_BYTES,
    LOAD_LATENCY_CYCLES,
    l2_cycles,
    overlapped,
)
from layoutsmt.families.gemm.kernel import ELEMENT_BYTES
from layoutsmt.families.gemm.mainloop_sm80 import MmaGemm
from layoutsmt.families.gemm.mainloop_sm90 import WGMMA_ROWS, WgmmaGemm
from layoutsmt.hardware.banks import WAVEFRONT_BYTES
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.integers import ceil_div

# Assumed: the fraction of its peak that mma.sync reaches on a GPU that has wgmma.
_MMA_SYNC_EFFICIENCY = 0.6


def cycles(kernel: MmaGemm | WgmmaGemm, device: Device, occupancy: int) -> float:
    """Estimates the cycles of the busiest SM, whose resident blocks hide each other's stalls."""
    c = kernel.config
    work_tiles = ceil_div(kernel.work_tiles, device.multiprocessors)
    occupancy = min(occupancy, work_tiles)
    flops_per_cycle = 1e6 * device.tensor_tflops / device.clock_mhz / device.multiprocessors
    prologue = LOAD_LATENCY_CYCLES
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
        # A persistent producer loads the next tile during this one's epilogue.
        prologue //= work_tiles if kernel.config.is_persistent else 1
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
    store_bytes = element_bytes * (
        kernel.subtile_columns if kernel.has_shared_epilogue else 4 * c.store_elements
    )
    overhead = prologue + l2_cycles(output_bytes, store_bytes)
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
