"""The candidates and cost model of a reduction."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from layoutsmt.codegen.global_access import WIDEST_BYTES
from layoutsmt.families.base import Family, Space, points
from layoutsmt.families.cost import (
    BARRIER_CYCLES,
    LOAD_LATENCY_CYCLES,
    MAX_THREAD_BYTES,
    Stream,
    streaming_cycles,
)
from layoutsmt.families.reduce.kernel import ColumnReduce, ReduceConfig, Reduction, RowReduce
from layoutsmt.families.reduce.passes import ColumnPass, Pass
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.families.reduce.reference import cases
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
# Instructions: for each load, each result, and a thread's start.
_LOAD_INSTRUCTIONS = 8
_RESULT_INSTRUCTIONS = 12
_THREAD_INSTRUCTIONS = 25


def _candidates(problem: Reduce, device: Device) -> Iterator[Reduction]:
    design = ColumnReduce if problem.axis == 0 else RowReduce
    for vector_bytes, peels in _vectors(problem):
        for point in points(SPACE):
            config = ReduceConfig(**point, vector_bytes=vector_bytes, peels=peels)
            kernel = design(problem, config, device.arch)
            if not kernel.flaw() and not _is_wasteful(kernel.first):
                for splits in _splits(kernel.first, device):
                    yield replace(kernel, config=replace(config, splits=splits))


def _vectors(problem: Reduce) -> Iterator[tuple[int, bool]]:
    """The widest that divides a row, and the widest of all if a row has several of it to peel."""
    rows = problem.rows if problem.axis == "all" else 1
    row_bytes = rows * problem.columns * problem.dtype.bits // 8
    yield min(row_bytes & -row_bytes, WIDEST_BYTES), False
    if problem.axis != 0 and row_bytes % WIDEST_BYTES and row_bytes > 4 * WIDEST_BYTES:
        yield WIDEST_BYTES, True


def _is_wasteful(first: Pass) -> bool:
    """Whether it has more loads in flight than help, or half of them are always masked."""
    c = first.config
    if c.repeats * c.unroll > min(_MAX_LOADS_IN_FLIGHT, MAX_THREAD_BYTES // c.vector_bytes):
        return True
    vectors = ceil_div(first.columns, first.vector_elements)
    if isinstance(first, ColumnPass):
        is_too_deep = c.unroll > 1 and first.step_rows >= 2 * first.rows
        return c.row_threads >= 2 * vectors or is_too_deep
    if first.steps > 1 and (c.repeats > 1 or first.groups >= 2 * first.rows):
        return True
    return c.row_threads * c.unroll >= 2 * vectors


def _splits(first: Pass, device: Device) -> list[int]:
    """Rounded down, since a few blocks too many would run alone at the end."""
    blocks = (device.multiprocessors * x // first.config.threads for x in _SPLIT_SM_THREADS)
    return sorted({1, *(max(min(x // first.tiles, first.steps), 1) for x in blocks)})


def _cycles(kernel: Reduction, device: Device, resident: int) -> float:
    return sum(_pass_cycles(x, device, resident) for x in kernel.passes)


def _pass_cycles(launch: Pass, device: Device, resident: int) -> float:
    c, count, steps = (
        launch.config,
        launch.vector_elements,
        ceil_div(launch.steps, launch.config.splits),
    )
    row_bytes = launch.columns * launch.source.dtype.bits // 8
    run_bytes = c.row_threads * c.vector_bytes
    if run_bytes >= row_bytes:
        run_bytes = launch.groups * row_bytes
    is_columns = isinstance(launch, ColumnPass)
    shuffles = (launch.groups if is_columns else c.row_threads).bit_length() - 1
    latency = (steps + c.peels) * LOAD_LATENCY_CYCLES + _SHUFFLE_CYCLES * shuffles
    latency += BARRIER_CYCLES * bool(launch.partials_shape)
    # Masked loads are issued like the rest.
    loads = c.repeats * (steps * c.unroll + c.peels * ceil_div(2 * count, c.row_threads))
    instructions = loads * (_LOAD_INSTRUCTIONS + 2 * count) + _THREAD_INSTRUCTIONS
    instructions += (count if is_columns else c.repeats) * (2 * shuffles + _RESULT_INSTRUCTIONS)
    written_bytes = prod(launch.target_shape) * launch.target.dtype.bits // 8
    streams = Stream(launch.rows * row_bytes, run_bytes), Stream(written_bytes, written_bytes)
    issued = instructions * c.threads / WARP_LANES
    return streaming_cycles(streams, launch.blocks, issued, latency, device, resident)


FAMILY = Family(Reduce.of, _candidates, _cycles, cases, (ReduceConfig,))
