"""What the families' roofline-style cost models share. They only decide the order of the trials.

Each resource would need some time on its own. They work concurrently, so the estimate is the
longest of those times plus a little of the others. No constant has been calibrated on a GPU.
"""

from collections.abc import Callable, Iterable

from layoutsmt.codegen.kernel import GeneratedKernel
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.integers import ceil_div

# Assumed: round numbers of the right size, the same for every device.
_LAUNCH_US = 3
LOAD_LATENCY_CYCLES = 700
BARRIER_CYCLES = 40
_EXPOSED_FRACTION = 0.1
_L2_BYTES_PER_SM_CYCLE = 64
# A request to L2 costs as much as this many more bytes would, which favours long runs.
_REQUEST_BYTES = 16

_SECTOR_BYTES = 32
LINE_BYTES = 128

# More loads in flight than this cost a thread registers, and hide no more latency.
MAX_THREAD_BYTES = 128
# Assumed. Each contiguous run costs device memory as much as this many more bytes would,
# and a run that is longer than the second number gains no more.
_RUN_BYTES = 32
_LONG_RUN_BYTES = 256
# A block loads nothing while it starts and finishes, which only other blocks can hide.
_IDLE_SHARE = 0.1
# The tail effect: the last blocks of a launch cannot keep the memory busy.
_TAIL_BLOCKS = 0.25


def estimate_us(
    kernel: GeneratedKernel, device: Device, cycles: Callable[[GeneratedKernel, Device, int], float]
) -> float:
    """Estimates a kernel's time from its family's `cycles`, its DRAM traffic and its launches."""
    occupancy = device.blocks_per_sm(kernel.threads, kernel.registers, kernel.least_shared_bytes)
    memory_us = kernel.problem.traffic_bytes / device.memory_gb_per_s / 1e3
    busy_us = overlapped(cycles(kernel, device, occupancy) / device.clock_mhz, memory_us)
    return _LAUNCH_US * (2 if kernel.workspace else 1) + busy_us


def l2_cycles(size_bytes: int, run_bytes: int) -> float:
    """Estimates an SM's cycles to move data through L2 in contiguous runs of `run_bytes`."""
    run_bytes = min(run_bytes, LINE_BYTES)
    request_bytes = max(run_bytes, _SECTOR_BYTES) + _REQUEST_BYTES
    return size_bytes / run_bytes * request_bytes / _L2_BYTES_PER_SM_CYCLE


def overlapped(*times: float) -> float:
    """Combines the times of resources that work concurrently."""
    return max(times) + _EXPOSED_FRACTION * (sum(times) - max(times))


def streaming_cycles(
    streams: Iterable[tuple[int, int]],
    blocks: int,
    block_instructions: float,
    block_latency_cycles: float,
    device: Device,
    occupancy: int,
) -> float:
    """Estimates a memory-bound kernel's cycles on the busiest SM. It counts warp instructions.

    A stream is the bytes moved to or from one array, and those in a block's contiguous runs of it.
    """
    own_blocks = ceil_div(blocks, device.multiprocessors)
    bytes_per_cycle = 1e3 * device.memory_gb_per_s / device.clock_mhz
    memory = cache = 0.0
    for size_bytes, run_bytes in streams:
        memory += size_bytes * (1 + _RUN_BYTES / min(run_bytes, _LONG_RUN_BYTES)) / bytes_per_cycle
        cache += l2_cycles(size_bytes, run_bytes) * own_blocks / blocks
    issue = own_blocks * block_instructions / SM_PARTITIONS
    latency = ceil_div(own_blocks, occupancy) * block_latency_cycles
    idle = memory * (_TAIL_BLOCKS / own_blocks + _IDLE_SHARE / occupancy)
    return overlapped(memory, cache, issue, latency) + idle
