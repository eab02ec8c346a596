"""Estimates a kernel's time, to put candidates in order. It has not been calibrated on a GPU.

Each resource would need some time on its own. They work side by side, so the estimate is the
longest of those times and a little of the others. `docs/search.md` lists the assumptions.
"""

from collections.abc import Callable

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.hardware.devices import Device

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
