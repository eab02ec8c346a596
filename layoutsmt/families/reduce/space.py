"""The search space of a reduction: block shapes, vector widths, unrolling and splits."""

from collections.abc import Iterator
from dataclasses import replace

from layoutsmt.codegen.global_access import WIDEST_BYTES
from layoutsmt.families.base import Space, points
from layoutsmt.families.cost import MAX_THREAD_BYTES
from layoutsmt.families.reduce.kernel import ColumnReduce, Reduction, RowReduce
from layoutsmt.families.reduce.passes import ColumnPass, Pass, ReduceConfig
from layoutsmt.families.reduce.problem import Reduce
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


def candidates(problem: Reduce, device: Device) -> Iterator[Reduction]:
    kernel_type = ColumnReduce if problem.axis == 0 else RowReduce
    for vector_bytes, peels in _vectors(problem):
        for point in points(SPACE):
            config = ReduceConfig(**point, vector_bytes=vector_bytes, peels=peels)
            kernel = kernel_type(problem, config, device.arch)
            if not kernel.config_error() and not _is_wasteful(kernel.first):
                for splits in _splits(kernel.first, device):
                    yield replace(kernel, config=replace(config, splits=splits))


def _vectors(problem: Reduce) -> Iterator[tuple[int, bool]]:
    """Yields the widest vector that divides a row, and a peeled 16-byte one if rows are long."""
    rows = problem.rows if problem.axis == "all" else 1
    row_bytes = rows * problem.columns * problem.dtype.bits // 8
    yield min(row_bytes & -row_bytes, WIDEST_BYTES), False
    if problem.axis != 0 and row_bytes % WIDEST_BYTES and row_bytes > 4 * WIDEST_BYTES:
        yield WIDEST_BYTES, True


def _is_wasteful(first: Pass) -> bool:
    """Says whether more loads are in flight than help, or half are always predicated off."""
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
    """Lists split factors that fill the GPU. They are rounded down, to avoid a small tail wave."""
    blocks = (device.multiprocessors * x // first.config.threads for x in _SPLIT_SM_THREADS)
    return sorted({1, *(max(min(x // first.tiles, first.steps), 1) for x in blocks)})
