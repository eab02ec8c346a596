"""Estimates a kernel's time, to put candidates in order. It has not been calibrated on a GPU.

Each resource would need some time on its own. They work side by side, so the estimate is the
longest of those times and a little of the others. `docs/search.md` lists the assumptions.

The cost model of kernels that only stream memory.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.integers import ceil_div

# Assumed: round figures of the right size, the same for every device.
LAUNCH_US = 3
LOAD_LATENCY_CYCLES = 700
BARRIER_CYCLES = 40
_UNHIDDEN_SHARE = 0.1
_L2_BYTES_PER_SM_CYCLE = 64
# A request to L2 costs as much as this many more bytes would, which favours long runs.
_REQUEST_BYTES = 16

_SECTOR_BYTES = 32
LINE_BYTES = 128


def estimate_us(
    kernel: Kernel, device: Device, cycles: Callable[[Kernel, Device, int], float]
) -> float:
    resident = device.blocks_per_sm(kernel.threads, kernel.registers, kernel.least_shared_bytes)
    memory_us = kernel.problem.traffic_bytes / device.memory_gb_per_s / 1e3
    busy_us = overlapped(cycles(kernel, device, resident) / device.clock_mhz, memory_us)
    return LAUNCH_US * (2 if kernel.workspace else 1) + busy_us


def l2_cycles(size_bytes: int, run_bytes: int) -> float:
    """To move data that lies in contiguous runs of `run_bytes`."""
    run_bytes = min(run_bytes, LINE_BYTES)
    request_bytes = max(run_bytes, _SECTOR_BYTES) + _REQUEST_BYTES
    return size_bytes / run_bytes * request_bytes / _L2_BYTES_PER_SM_CYCLE


def overlapped(*times: float) -> float:
    return max(times) + _UNHIDDEN_SHARE * (sum(times) - max(times))


# More loads in flight than this cost a thread registers, and hide no more latency.
MAX_THREAD_BYTES = 128
# Assumed. Each contiguous run costs device memory as much as this many more bytes would,
# and a run that is longer than the second figure gains no more.
_RUN_BYTES = 32
_LONG_RUN_BYTES = 256
# A block loads nothing while it starts and finishes, which only other blocks can hide.
_IDLE_SHARE = 0.1
# Blocks do not end together, and the last ones cannot keep the memory busy.
_TAIL_BLOCKS = 0.25


class Stream(NamedTuple):
    """All that a launch reads or writes of one array, and how much of it a block has in a row."""

    size_bytes: int
    run_bytes: int


def streaming_cycles(
    streams: Iterable[Stream],
    blocks: int,
    block_instructions: float,
    block_latency_cycles: float,
    device: Device,
    resident: int,
) -> float:
    """Of the busiest SM. A block's instructions are counted by warp."""
    own_blocks = ceil_div(blocks, device.multiprocessors)
    bytes_per_cycle = 1e3 * device.memory_gb_per_s / device.clock_mhz
    memory = cache = 0.0
    for size_bytes, run_bytes in streams:
        memory += size_bytes * (1 + _RUN_BYTES / min(run_bytes, _LONG_RUN_BYTES)) / bytes_per_cycle
        cache += l2_cycles(size_bytes, run_bytes) * own_blocks / blocks
    issue = own_blocks * block_instructions / SM_PARTITIONS
    latency = ceil_div(own_blocks, resident) * block_latency_cycles
    idle = memory * (_TAIL_BLOCKS / own_blocks + _IDLE_SHARE / resident)
    return overlapped(memory, cache, issue, latency) + idle
