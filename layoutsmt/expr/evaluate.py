"""Evaluates expressions with numpy, at many points at once."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.expr.data import DataTable, entries
from layoutsmt.expr.tree import CONDITIONS, Expr, Int, Op, bounds, index, nodes

# int64, or Python integers where a value might not fit.
Array = NDArray[Any]

# Small enough that the values of a large formula stay in cache.
BATCH_POINTS = 1 << 15
_BATCH_BYTES = 1 << 27
# A pointer, and a Python integer of a few hundred bits.
_WIDE_VALUE_BYTES = 64
# Leaves room for the partial sums of a `SUM`.
_INT64_SAFE = 1 << 62

_APPLY: dict[Op, Callable[..., Any]] = {
    Op.MUL: np.multiply,
    Op.FLOORDIV: np.floor_divide,
    Op.MOD: np.mod,
    Op.POW2: lambda count: 1 << count,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.SELECT: lambda condition, then, otherwise: np.where(condition != 0, then, otherwise),
    Op.LT: np.less,
    Op.EQ: np.equal,
    Op.NOT: lambda condition: condition == 0,
    Op.ALL: lambda *conditions: reduce(np.bitwise_and, conditions),
    Op.ANY: lambda *conditions: reduce(np.bitwise_or, conditions),
}


def evaluate(roots: Sequence[Int], points: Mapping[Expr, Array]) -> list[Array]:
    """Returns the values of each root, in the shape that the variables' arrays broadcast to.

    The points also give the values of any entries of data, as `with_sampled_data` does.
    """
    order = nodes(*roots)
    is_narrow = all(peak_magnitude(x) < _INT64_SAFE for x in (*order, *roots))
    dtype = np.dtype(np.int64 if is_narrow else object)
    values: dict[Expr, Array] = {}

    def value(x: Int) -> Array:
        return values[x] if isinstance(x, Expr) else np.array([x], dtype)

    for x in order:
        args = [value(arg) for arg in x.args]
        if x.op in (Op.VARIABLE, Op.ENTRY):
            values[x] = np.atleast_1d(points[x]).astype(dtype, copy=False)
        elif x.op is Op.SUM:
            values[x] = reduce(np.add, map(np.multiply, args, map(value, x.weights)))
        else:
            result = _APPLY[x.op](*args)
            if x.op in CONDITIONS:
                result = result.astype(np.int64, copy=False)
            values[x] = result.astype(dtype, copy=False)
    shape = np.broadcast_shapes((1,), *(np.shape(array) for array in points.values()))
    return [np.broadcast_to(value(root), shape) for root in roots]


def with_sampled_data(
    roots: Sequence[Int], points: Mapping[Expr, Array], rows: int
) -> dict[Expr, Array]:
    """Adds the entries that the roots read. Each row of the points gets contents of its own."""
    seed = index("seed of data", rows)
    known = {**points, seed: np.arange(rows)[:, None]}
    for x in entries(*roots):
        (known[x],) = evaluate([DataTable.of(x).sample(x.args[0], seed)], known)
    return known


def peak_magnitude(x: Int) -> float:
    """Bounds every number that arises while `x` is computed from its arguments, in any order."""
    if isinstance(x, int):
        return abs(x)
    if x.op is Op.SUM:
        parts = zip(x.args, x.weights, strict=True)
        return sum(max(bounds(arg).magnitude, 1) * abs(weight) for arg, weight in parts)
    return max(bounds(part).magnitude for part in (x, *x.args))


def batch_points(root: Int) -> int:
    """Returns how many points `evaluate` can take at once, as it keeps every node's values."""
    parts = nodes(root)
    value_bytes = 8 if all(peak_magnitude(x) < _INT64_SAFE for x in parts) else _WIDE_VALUE_BYTES
    return max(min(BATCH_POINTS, _BATCH_BYTES // (value_bytes * len(parts) + 1)), 1)


def count_points(unknowns: Sequence[Expr]) -> float:
    """Counts the assignments of the variables. The count is infinite if one is unbounded."""
    if not all(x.range.is_finite for x in unknowns):
        return math.inf
    return math.prod(x.range.hi - x.range.lo + 1 for x in unknowns)


def all_points(unknowns: Sequence[Expr], batch: int = BATCH_POINTS) -> Iterator[dict[Expr, Array]]:
    """Yields every assignment, in batches, in lexicographic order."""
    total = int(count_points(unknowns))
    for start in range(0, total, batch):
        rest: Array = np.arange(start, min(start + batch, total))
        points = {}
        for x in reversed(unknowns):
            rest, digit = np.divmod(rest, int(x.range.hi - x.range.lo + 1))
            is_narrow = x.range.magnitude < _INT64_SAFE
            points[x] = (digit if is_narrow else digit.astype(object)) + int(x.range.lo)
        yield points


def tabulate(roots: Sequence[Int], unknowns: Sequence[Expr]) -> list[Array]:
    """Evaluates each root at every assignment, in lexicographic order."""
    batches = [evaluate(roots, points) for points in all_points(unknowns)]
    return [np.concatenate(column) for column in zip(*batches, strict=True)]


def first_solution(condition: Int, points: Mapping[Expr, Array]) -> dict[Expr, int] | None:
    """Returns the first of the points at which the condition holds, if any."""
    (holds,) = evaluate([condition], points)
    first = holds.argmax()
    return {x: int(values[first]) for x, values in points.items()} if holds[first] else None
