"""The cost model that ranks GEMMs, given what each mainloop says of its own iteration.

It counts tensor cores, shared memory, L2, DRAM, latency and wave quantization. Its times are
estimates, which only decide the order of the trials.
"""

from layoutsmt.families.cost import LINE_BYTES, LOAD_LATENCY_CYCLES, l2_cycles, overlapped
from layoutsmt.families.gemm.kernel import GemmKernel
from layoutsmt.hardware.banks import WAVEFRONT_BYTES
from layoutsmt.hardware.devices import Device
from layoutsmt.integers import ceil_div

# `Device.tensor_tflops` is for elements of this width. Each halving doubles it.
_PEAK_BITS = 16


def cycles(kernel: GemmKernel, device: Device, occupancy: int) -> float:
    """Estimates the cycles of the busiest SM, whose resident blocks hide each other's stalls."""
    c, cost = kernel.config, kernel.mainloop_cost(device)
    work_tiles = ceil_div(kernel.work_tiles, device.multiprocessors)
    occupancy = min(occupancy, work_tiles)
    flops_per_cycle = 1e6 * device.tensor_tflops / device.clock_mhz / device.multiprocessors
    flops_per_cycle *= cost.tensor_efficiency * _PEAK_BITS / kernel.element_bits
    row_bytes = kernel.bytes_of(c.block_k)
    fetched_rows = min(c.block_m, kernel.problem.m) + c.block_n // kernel.cluster_blocks
    iteration = overlapped(
        2 * c.block_m * c.block_n * c.block_k / flops_per_cycle,
        cost.shared_bytes / WAVEFRONT_BYTES,
        l2_cycles(fetched_rows * row_bytes, cost.run_bytes),
        LOAD_LATENCY_CYCLES / cost.stages_ahead / occupancy,
        _wave_rows(kernel, device) * row_bytes * device.clock_mhz / device.memory_gb_per_s / 1e3,
    )
    iteration += cost.stall_cycles / occupancy
    mainloop = ceil_div(kernel.k_tiles, c.splits) * iteration
    # A persistent producer loads the next tile during this one's epilogue.
    prologue = LOAD_LATENCY_CYCLES // (work_tiles if c.is_persistent else 1)
    epilogue = _epilogue_cycles(kernel)
    if cost.overlaps_epilogue:
        # Only the last tile's epilogue has no mainloop to hide behind.
        between = (work_tiles - 1) * overlapped(mainloop, epilogue)
        return work_tiles * prologue + mainloop + between + epilogue
    return work_tiles * (mainloop + (prologue + epilogue) / occupancy)


def _epilogue_cycles(kernel: GemmKernel) -> float:
    c, element_bytes = kernel.config, kernel.target.dtype.bits // 8
    output_bytes = min(c.block_m, kernel.problem.m) * c.block_n * element_bytes
    run_elements = kernel.subtile_columns if kernel.has_shared_epilogue else 4 * c.store_elements
    store = l2_cycles(output_bytes, run_elements * element_bytes)
    return store + l2_cycles(output_bytes, LINE_BYTES) if kernel.workspace else store


def _wave_rows(kernel: GemmKernel, device: Device) -> float:
    """Counts the distinct rows of A and B that a wave reads from DRAM, given the rasterization."""
    c, problem = kernel.config, kernel.problem
    tiles = max(min(kernel.work_tiles, device.multiprocessors) // c.splits, 1)
    tiles_m, tiles_n = ceil_div(problem.m, c.block_m), ceil_div(problem.n, c.block_n)
    height = min(max(c.band_tiles, tiles / tiles_n), tiles_m, tiles)
    return c.splits * (min(height * c.block_m, problem.m) + tiles / height * c.block_n)
