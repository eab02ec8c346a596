"""A reduction's search space, and the cost model that ranks it.

The space has block shapes, vector widths, unrolling and splits of the reduced axis.
"""

from collections.abc import Iterator
from dataclasses import replace

from layoutsmt.codegen.global_access import WIDEST_BYTES, widest_vectors_bytes
from layoutsmt.families.base import Space, points
from layoutsmt.families.cost import (
    BARRIER_CYCLES,
    LOAD_LATENCY_CYCLES,
    MAX_THREAD_BYTES,
    streaming_cycles,
)
from layoutsmt.families.reduce.kernel import Reduction
from layoutsmt.families.reduce.passes import Pass, ReduceConfig
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import Device
from layoutsmt.integers import ceil_div

SPACE: Space = {
    "threads": (128, 256, 512, 1024),
    "row_threads": tuple(1 << bits for bits in range(11)),
    "unroll": (1, 2, 4, 8, 16),
    "repeats": (1, 2, 4, 8),
}
_MAX_LOADS_IN_FLIGHT = 16
# An axis is split until every SM has about this many threads to run.
_SPLIT_SM_THREADS = (1024, 2048, 8192)

_SHUFFLE_CYCLES = 25
# Assumed instruction counts: per load, per result, and for a thread's set-up.
_LOAD_INSTRUCTIONS = 8
_RESULT_INSTRUCTIONS = 12
_THREAD_INSTRUCTIONS = 25


def candidates(problem: Reduce, device: Device) -> Iterator[Reduction]:
    for vector_bytes, peels in _vectors(problem, device):
        for point in points(SPACE):
            config = ReduceConfig(**point, vector_bytes=vector_bytes, peels=peels)
            kernel = Reduction(problem, config, device.arch)
            if not kernel.config_error() and not _is_wasteful(kernel.first):
                for splits in _splits(kernel.first, device):
                    yield replace(kernel, config=replace(config, splits=splits))


def _vectors(problem: Reduce, device: Device) -> Iterator[tuple[int, bool]]:
    """Yields the widest vectors that divide a row, and a peeled 16-byte one if rows are long."""
    rows = problem.rows if problem.axis == "all" else 1
    row_bytes = rows * problem.columns * problem.dtype.bits // 8
    widths = {min(row_bytes & -row_bytes, x) for x in widest_vectors_bytes(device.arch)}
    yield from ((x, False) for x in sorted(widths))
    if problem.axis != 0 and row_bytes % WIDEST_BYTES and row_bytes > 4 * WIDEST_BYTES:
        yield WIDEST_BYTES, True


def _is_wasteful(first: Pass) -> bool:
    """Says whether more loads are in flight than help, or half are always predicated off."""
    c, (rows, columns) = first.config, first.source.shape
    if c.repeats * c.unroll > min(_MAX_LOADS_IN_FLIGHT, MAX_THREAD_BYTES // c.vector_bytes):
        return True
    vectors = ceil_div(columns, first.vector_elements)
    if first.axis == 0:
        is_too_deep = c.unroll > 1 and first.tile[0] >= 2 * rows
        return c.row_threads >= 2 * vectors or is_too_deep
    if first.steps > 1 and (c.repeats > 1 or first.groups >= 2 * rows):
        return True
    return c.row_threads * c.unroll >= 2 * vectors


def _splits(first: Pass, device: Device) -> list[int]:
    """Lists split factors that fill the GPU. They are rounded down, to avoid a small tail wave."""
    blocks = (device.multiprocessors * x // first.config.threads for x in _SPLIT_SM_THREADS)
    return sorted({1, *(max(min(x // first.tiles, first.steps), 1) for x in blocks)})


def cycles(kernel: Reduction, device: Device, occupancy: int) -> float:
    """Estimates the cycles of the busiest SM, over both passes."""
    return sum(_pass_cycles(x, device, occupancy) for x in kernel.passes)


def _pass_cycles(launch: Pass, device: Device, occupancy: int) -> float:
    c, count = launch.config, launch.vector_elements
    steps = ceil_div(launch.steps, c.splits)
    row_bytes = launch.source.shape[1] * launch.source.dtype.bits // 8
    run_bytes = c.row_threads * c.vector_bytes
    if run_bytes >= row_bytes:
        run_bytes = launch.groups * row_bytes
    is_columns = launch.axis == 0
    shuffles = (launch.groups if is_columns else c.row_threads).bit_length() - 1
    latency = (steps + c.peels) * LOAD_LATENCY_CYCLES + _SHUFFLE_CYCLES * shuffles
    latency += BARRIER_CYCLES * bool(launch.partials_shape)
    # Loads that are predicated off are issued like the rest.
    loads = c.repeats * (steps * c.unroll + c.peels * ceil_div(2 * count, c.row_threads))
    instructions = loads * (_LOAD_INSTRUCTIONS + 2 * count) + _THREAD_INSTRUCTIONS
    instructions += (count if is_columns else c.repeats) * (2 * shuffles + _RESULT_INSTRUCTIONS)
    written_bytes = launch.target.size_bytes
    streams = (launch.source.size_bytes, run_bytes), (written_bytes, written_bytes)
    issued = instructions * c.threads / WARP_LANES
    return streaming_cycles(streams, launch.blocks, issued, latency, device, occupancy)
