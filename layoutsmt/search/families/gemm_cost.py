"""The cost model of a gemm. `docs/gemm.md` lists its assumptions."""

from layoutsmt.codegen.gemm import ELEMENT_BYTES
from layoutsmt.codegen.gemm_mma import MmaGemm
from layoutsmt.codegen.gemm_wgmma import WGMMA_ROWS, WgmmaGemm
from layoutsmt.hardware.banks import WAVEFRONT_BYTES
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.hardware.hopper import CHUNK_BYTES
from layoutsmt.search.cost import (
    BARRIER_CYCLES,
    LINE_BYTES,
    LOAD_LATENCY_CYCLES,
    l2_cycles,
    overlapped,
)

HOPPER = 90
# Assumed: the share of an H100's peak that mma.sync can reach.
_HOPPER_MMA_SHARE = 0.6


def cycles(kernel: MmaGemm | WgmmaGemm, device: Device, resident: int) -> float:
    """Those of the busiest SM. Its resident blocks hide each other's waits."""
    c = kernel.config
    tasks = -(-kernel.tasks // device.multiprocessors)
    resident = min(resident, tasks)
    flops_per_cycle = 1e6 * device.tensor_tflops / device.clock_mhz / device.multiprocessors
    start = LOAD_LATENCY_CYCLES
    if isinstance(kernel, MmaGemm):
        flops_per_cycle *= _HOPPER_MMA_SHARE if device.arch.capability == HOPPER else 1
        run_bytes, stages_ahead = ELEMENT_BYTES * c.block_k, c.stages - 1.0
        # A narrow copy takes as long to issue as a wide one.
        fill_bytes = sum(kernel.copies) * kernel.threads * CHUNK_BYTES
        read_rows = kernel.math_warps * (kernel.warp_m + kernel.warp_n)
    else:
        # The group in flight holds a second stage, for about half of each step.
        run_bytes, stages_ahead = kernel.config.swizzle_bytes, c.stages - 1.5
        fill_bytes = kernel.stage_bytes
        read_rows = c.block_m // WGMMA_ROWS * c.warps_n * (WGMMA_ROWS + kernel.warp_n)
        # A persistent producer loads the next tile during this one's epilogue.
        start //= tasks if kernel.config.is_persistent else 1
    row_bytes = c.block_k * ELEMENT_BYTES
    fetched_rows = min(c.block_m, kernel.problem.m) + c.block_n // kernel.cluster_blocks
    step = overlapped(
        2 * c.block_m * c.block_n * c.block_k / flops_per_cycle,
        (fill_bytes + read_rows * row_bytes) / WAVEFRONT_BYTES,
        l2_cycles(fetched_rows * row_bytes, run_bytes),
        LOAD_LATENCY_CYCLES / stages_ahead / resident,
        _wave_rows(kernel, device) * row_bytes * device.clock_mhz / device.memory_gb_per_s / 1e3,
    )
    # A tensor core idles at a barrier unless it has another warp to turn to.
    step += BARRIER_CYCLES * SM_PARTITIONS / (kernel.math_warps * resident)
    element_bytes = kernel.target.dtype.bits // 8
    output_bytes = min(c.block_m, kernel.problem.m) * c.block_n * element_bytes
    store_bytes = element_bytes * (
        kernel.slab_columns if kernel.has_slabs else 4 * c.store_elements
    )
    ends = start + l2_cycles(output_bytes, store_bytes)
    if kernel.workspace:
        ends += l2_cycles(output_bytes, LINE_BYTES)
    return tasks * (-(-kernel.steps // c.splits) * step + ends / resident)


def _wave_rows(kernel: MmaGemm | WgmmaGemm, device: Device) -> float:
    """The distinct rows of A and B that one block on each SM reads, and so takes from memory."""
    c, problem = kernel.config, kernel.problem
    tiles = max(min(kernel.tasks, device.multiprocessors) // c.splits, 1)
    tiles_m, tiles_n = -(-problem.m // c.block_m), -(-problem.n // c.block_n)
    height = min(max(c.band_tiles, tiles / tiles_n), tiles_m, tiles)
    return c.splits * (min(height * c.block_m, problem.m) + tiles / height * c.block_n)
