"""Estimates a kernel's time, to put candidates in order. It has not been calibrated on a GPU.

Each resource would need some time on its own. They work side by side, so the estimate is the
longest of those times and a little of the others. `docs/search.md` lists the assumptions.
"""

from layoutsmt.codegen.gemm import ELEMENT_BYTES
from layoutsmt.codegen.gemm_mma import MmaGemm
from layoutsmt.codegen.gemm_wgmma import WGMMA_ROWS, WgmmaGemm
from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.reduce import RowReduce
from layoutsmt.errors import InternalError
from layoutsmt.hardware.banks import BANK_BYTES, BANKS, WARP_LANES
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.hardware.hopper import CHUNK_BYTES

# Assumed: round figures of the right size, the same for every device.
_LAUNCH_US = 3
_UNHIDDEN_SHARE = 0.1
_LOAD_LATENCY_CYCLES = 700
_BARRIER_CYCLES = 40
_SHUFFLE_CYCLES = 25
_L2_BYTES_PER_SM_CYCLE = 64
# A request to L2 costs as much as this many more bytes would, which favours long runs.
_REQUEST_BYTES = 16
_SECTOR_BYTES = 32
_LINE_BYTES = 128
_WAVEFRONT_BYTES = BANKS * BANK_BYTES
# A reduction's instructions: for each load, and for a thread's start and finish.
_LOAD_INSTRUCTIONS = 6
_THREAD_INSTRUCTIONS = 40


def estimate_us(kernel: Kernel, device: Device) -> float:
    resident = device.blocks_per_sm(kernel.threads, kernel.registers, kernel.shared_bytes)
    match kernel:
        case MmaGemm() | WgmmaGemm():
            cycles = _gemm_cycles(kernel, device, resident)
        case RowReduce():
            cycles = _reduce_cycles(kernel, device, resident)
        case _:
            raise InternalError(f"there is no cost model for {kernel.name}")
    memory_us = kernel.problem.traffic_bytes / device.memory_gb_per_s / 1e3
    return _LAUNCH_US + _overlapped(cycles / device.clock_mhz, memory_us)


def _gemm_cycles(kernel: MmaGemm | WgmmaGemm, device: Device, resident: int) -> float:
    """Those of the busiest SM. Its resident blocks hide each other's waits."""
    c = kernel.config
    tiles = -(-kernel.tiles // device.multiprocessors)
    resident = min(resident, tiles)
    flops_per_cycle = 1e6 * device.tensor_tflops / device.clock_mhz / device.multiprocessors
    stage_bytes = (c.block_m + c.block_n) * c.block_k * ELEMENT_BYTES
    if isinstance(kernel, MmaGemm):
        run_bytes, stages_ahead = ELEMENT_BYTES * c.block_k, c.stages - 1.0
        # A narrow cp.async takes as long to issue as a wide one.
        fill_bytes = stage_bytes * CHUNK_BYTES // kernel.config.copy_bytes
        read_rows = kernel.math_warps * (kernel.warp_m + kernel.warp_n)
    else:
        # The group in flight holds a second stage, for about half of each step.
        run_bytes, stages_ahead, fill_bytes = c.swizzle_bytes, c.stages - 1.5, stage_bytes
        read_rows = c.block_m // WGMMA_ROWS * c.warps_n * (WGMMA_ROWS + kernel.warp_n)
    step = _overlapped(
        2 * c.block_m * c.block_n * c.block_k / flops_per_cycle,
        (fill_bytes + read_rows * c.block_k * ELEMENT_BYTES) / _WAVEFRONT_BYTES,
        _l2_cycles(stage_bytes, run_bytes),
        _LOAD_LATENCY_CYCLES / stages_ahead / resident,
    )
    # A tensor core idles at a barrier unless it has another warp to turn to.
    step += _BARRIER_CYCLES * SM_PARTITIONS / (kernel.math_warps * resident)
    output_bytes = c.block_m * c.block_n * ELEMENT_BYTES
    ends = _LOAD_LATENCY_CYCLES + _l2_cycles(output_bytes, ELEMENT_BYTES * kernel.slab_columns)
    return tiles * (kernel.steps * step + ends / resident)


def _reduce_cycles(kernel: RowReduce, device: Device, resident: int) -> float:
    c = kernel.config
    blocks = -(-kernel.blocks // device.multiprocessors)
    row_bytes = kernel.problem.columns * kernel.problem.dtype.bits // 8
    run_bytes = c.row_threads * c.vector_bytes
    rows = min(kernel.block_rows, kernel.problem.rows)
    exchange = _SHUFFLE_CYCLES * (c.row_threads.bit_length() - 1)
    exchange += _BARRIER_CYCLES * (kernel.row_warps > 1)
    # Masked loads are issued, and combined, like the rest.
    loop = kernel.steps * c.unroll * (_LOAD_INSTRUCTIONS + 2 * kernel.vector_elements)
    return _overlapped(
        _l2_cycles(blocks * rows * row_bytes, run_bytes if run_bytes < row_bytes else _LINE_BYTES),
        blocks * c.threads / WARP_LANES * (loop + _THREAD_INSTRUCTIONS) / SM_PARTITIONS,
        -(-blocks // resident) * (kernel.steps * _LOAD_LATENCY_CYCLES + exchange),
    )


def _l2_cycles(size_bytes: int, run_bytes: int) -> float:
    """To move data that lies in contiguous runs of `run_bytes`."""
    run_bytes = min(run_bytes, _LINE_BYTES)
    request_bytes = max(run_bytes, _SECTOR_BYTES) + _REQUEST_BYTES
    return size_bytes / run_bytes * request_bytes / _L2_BYTES_PER_SM_CYCLE


def _overlapped(*times: float) -> float:
    return max(times) + _UNHIDDEN_SHARE * (sum(times) - max(times))
