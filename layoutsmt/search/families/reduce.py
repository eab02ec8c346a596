"""The candidates, cost model and test case of a reduction."""

from collections.abc import Iterator

import numpy as np

from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.codegen.reduce import ReduceConfig, RowReduce
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.search.cases import Case, numpy_type, small_integers
from layoutsmt.search.cost import (
    BARRIER_CYCLES,
    LINE_BYTES,
    LOAD_LATENCY_CYCLES,
    l2_cycles,
    overlapped,
)
from layoutsmt.search.family import Family
from layoutsmt.search.space import Space, points

_SPACE: Space = {
    "threads": (128, 256, 512, 1024),
    "row_threads": tuple(1 << bits for bits in range(11)),
    "vector_bytes": (2, 4, 8, 16),
    "unroll": (1, 2, 4, 8),
}
_SHUFFLE_CYCLES = 25
# Instructions: for each load, and for a thread's start and finish.
_LOAD_INSTRUCTIONS = 6
_THREAD_INSTRUCTIONS = 40


def _candidates(problem: Reduce, device: Device) -> Iterator[RowReduce]:
    return (RowReduce(problem, ReduceConfig(**x), device.arch) for x in points(_SPACE))


def _cycles(kernel: RowReduce, device: Device, resident: int) -> float:
    c = kernel.config
    blocks = -(-kernel.blocks // device.multiprocessors)
    row_bytes = kernel.problem.columns * kernel.problem.dtype.bits // 8
    run_bytes = c.row_threads * c.vector_bytes
    rows = min(kernel.block_rows, kernel.problem.rows)
    exchange = _SHUFFLE_CYCLES * (c.row_threads.bit_length() - 1)
    exchange += BARRIER_CYCLES * (kernel.row_warps > 1)
    # Masked loads are issued, and combined, like the rest.
    loop = kernel.steps * c.unroll * (_LOAD_INSTRUCTIONS + 2 * kernel.vector_elements)
    return overlapped(
        l2_cycles(blocks * rows * row_bytes, run_bytes if run_bytes < row_bytes else LINE_BYTES),
        blocks * c.threads / WARP_LANES * (loop + _THREAD_INSTRUCTIONS) / SM_PARTITIONS,
        -(-blocks // resident) * (kernel.steps * LOAD_LATENCY_CYCLES + exchange),
    )


def _case(problem: Reduce) -> Case:
    rng, (rows, columns) = np.random.default_rng(0), problem.shape
    x = small_integers(rng, problem.shape).astype(np.float32)
    if problem.op != "sum":
        # One element of each row stands out, at each end for the first two. All are on the losing
        # side of zero, so that a kernel which starts from zero is caught.
        places = rng.integers(columns, size=rows)
        places[:2] = (columns - 1, 0)[:rows]
        x += 100
        x[np.arange(rows), places] = rng.integers(1, 90, rows)
        x *= -1 if problem.op == "max" else 1
    x[2:3, columns // 2] = np.nan
    inputs = {"x": x.astype(numpy_type(problem.dtype), copy=False)}
    return Case.of(inputs, getattr(np, problem.op)(x, axis=1), 0, problem.output)


FAMILY = Family(Reduce.of, _candidates, _cycles, _case)
