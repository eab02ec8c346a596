"""The cost model of a reduction."""

from math import prod

from layoutsmt.families.cost import BARRIER_CYCLES, LOAD_LATENCY_CYCLES, Stream, streaming_cycles
from layoutsmt.families.reduce.kernel import Reduction
from layoutsmt.families.reduce.passes import ColumnPass, Pass
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import Device
from layoutsmt.integers import ceil_div

_SHUFFLE_CYCLES = 25
# Assumed instruction counts: per load, per result, and for a thread's set-up.
_LOAD_INSTRUCTIONS = 8
_RESULT_INSTRUCTIONS = 12
_THREAD_INSTRUCTIONS = 25


def cycles(kernel: Reduction, device: Device, occupancy: int) -> float:
    """Estimates the cycles of the busiest SM, over both passes."""
    return sum(_pass_cycles(x, device, occupancy) for x in kernel.passes)


def _pass_cycles(launch: Pass, device: Device, occupancy: int) -> float:
    c, count = launch.config, launch.vector_elements
    steps = ceil_div(launch.steps, c.splits)
    row_bytes = launch.columns * launch.source.dtype.bits // 8
    run_bytes = c.row_threads * c.vector_bytes
    if run_bytes >= row_bytes:
        run_bytes = launch.groups * row_bytes
    is_columns = isinstance(launch, ColumnPass)
    shuffles = (launch.groups if is_columns else c.row_threads).bit_length() - 1
    latency = (steps + c.peels) * LOAD_LATENCY_CYCLES + _SHUFFLE_CYCLES * shuffles
    latency += BARRIER_CYCLES * bool(launch.partials_shape)
    # Loads that are predicated off are issued like the rest.
    loads = c.repeats * (steps * c.unroll + c.peels * ceil_div(2 * count, c.row_threads))
    instructions = loads * (_LOAD_INSTRUCTIONS + 2 * count) + _THREAD_INSTRUCTIONS
    instructions += (count if is_columns else c.repeats) * (2 * shuffles + _RESULT_INSTRUCTIONS)
    written_bytes = prod(launch.target_shape) * launch.target.dtype.bits // 8
    streams = Stream(launch.rows * row_bytes, run_bytes), Stream(written_bytes, written_bytes)
    issued = instructions * c.threads / WARP_LANES
    return streaming_cycles(streams, launch.blocks, issued, latency, device, occupancy)
