"""The cost model of kernels that only stream memory."""

from collections.abc import Iterable
from typing import NamedTuple

from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.search.cost import l2_cycles, overlapped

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
    own_blocks = -(-blocks // device.multiprocessors)
    bytes_per_cycle = 1e3 * device.memory_gb_per_s / device.clock_mhz
    memory = cache = 0.0
    for size_bytes, run_bytes in streams:
        memory += size_bytes * (1 + _RUN_BYTES / min(run_bytes, _LONG_RUN_BYTES)) / bytes_per_cycle
        cache += l2_cycles(size_bytes, run_bytes) * own_blocks / blocks
    issue = own_blocks * block_instructions / SM_PARTITIONS
    latency = -(-own_blocks // resident) * block_latency_cycles
    idle = memory * (_TAIL_BLOCKS / own_blocks + _IDLE_SHARE / resident)
    return overlapped(memory, cache, issue, latency) + idle
