"""Inputs on which a right kernel agrees with numpy exactly.

They are small integers, whose f32 sums are exact in any order. The one rounding is the last, to the
output's dtype, and numpy does the same.
"""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from layoutsmt.codegen.problems import Gemm, Problem, Reduce
from layoutsmt.cuda.memory import Array

_NUMPY_TYPES: dict[str, Any] = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
# No result is a fraction. NaN would not do, since it is the right result for some rows.
_POISON = 0.5
_NOISE_BATCH = 1 << 22


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    inputs: tuple[Array, ...]
    expected: Array

    def poisoned_output(self) -> Array:
        return np.full_like(self.expected, _POISON)

    def accepts(self, output: Array) -> bool:
        """Every bit must match, but for the payload of a NaN and the sign of a zero."""
        found, wanted = output.astype(np.float32), self.expected.astype(np.float32)
        return np.array_equal(found, wanted, equal_nan=True)


def exact_case(problem: Problem) -> Case:
    rng = np.random.default_rng(0)
    inputs, result = _gemm(problem, rng) if isinstance(problem, Gemm) else _reduce(problem, rng)
    kind = _NUMPY_TYPES[problem.dtype.name]
    # A long f16 sum may round to infinity, on the GPU as here.
    with np.errstate(over="ignore"):
        return Case(tuple(x.astype(kind, copy=False) for x in inputs), result.astype(kind))


def fill_with_noise(array: Array) -> None:
    """Uniform in [-1, 1], for timing: small integers toggle fewer bits, and so run faster."""
    rng, flat = np.random.default_rng(array.size), array.reshape(-1)
    for start in range(0, flat.size, _NOISE_BATCH):
        batch = flat[start : start + _NOISE_BATCH]
        batch[:] = 2 * rng.random(batch.size, np.float32) - 1


def _gemm(problem: Gemm, rng: np.random.Generator) -> tuple[list[Array], Array]:
    a, b = (_small(rng, rows, problem.k) for rows in (problem.m, problem.n))
    return [a, b], a @ b.T


def _reduce(problem: Reduce, rng: np.random.Generator) -> tuple[list[Array], Array]:
    rows, columns = problem.shape
    x = _small(rng, rows, columns)
    if problem.op != "sum":
        # One element of each row stands out, at each end for the first two. All are on the losing
        # side of zero, so that a kernel which starts from zero is caught.
        places = rng.integers(columns, size=rows)
        places[:2] = (columns - 1, 0)[:rows]
        x += 100
        x[np.arange(rows), places] = rng.integers(1, 90, rows)
        x *= -1 if problem.op == "max" else 1
    x[2:3, columns // 2] = np.nan
    return [x], getattr(np, problem.op)(x, axis=1)


def _small(rng: np.random.Generator, rows: int, columns: int) -> Array:
    """From -2 to 2 but never 0, so that every element that is dropped or repeated shows."""
    values = rng.integers(-2, 2, (rows, columns), np.int8)
    values += values >= 0
    return values.astype(np.float32)
