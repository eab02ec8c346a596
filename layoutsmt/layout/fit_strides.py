"""Fits strides to a function: probes it for the only candidate, and then proves that with z3.

A strided map has only one fully merged form. Its fastest iter has the stride f(1) - f(0), and its
extent is the first divisor of the size at which f leaves that line. So a few probes give the only
candidate, which makes slices, views and compositions both exact and complete.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from math import isqrt, prod

from layoutsmt.errors import InexactError
from layoutsmt.expr.evaluate import all_points, count_points, first_solution
from layoutsmt.expr.polynomial import are_equal, expanded
from layoutsmt.expr.tree import Expr, Int, all_of, negate, same, variables
from layoutsmt.layout.axis import MEMORY, Point
from layoutsmt.layout.indexing import Shape, any_index, reindex, tuple_text, unflatten
from layoutsmt.layout.solver_checks import example
from layoutsmt.layout.tirx.iters import Iter, Parts
from layoutsmt.solver.model import Model

_MAX_TRIAL_DIVISOR = 1 << 20
_MAX_DIVISORS = 1 << 14
_EARLY_ELEMENTS = 1 << 10


def fit(shape: Sequence[Int], place: Callable[[Shape], Point], given: Int = 1) -> Parts:
    """Returns the shard and offset that put each element of `shape` where `place` does.

    A symbolic extent must be one iter. Raises `InexactError` if there are no such iters.
    """
    origin = (0,) * len(shape)
    start = place(origin)
    iters: list[Iter] = []
    for dims in _runs(shape):

        def moved(x: int, dims: slice = dims) -> Point:
            at = (*origin[: dims.start], *unflatten(x, shape[dims]), *origin[dims.stop :])
            return _difference(place(at), start)

        extents = [extent for extent in shape[dims] if isinstance(extent, int)]
        iters += _probed(extents, moved) if extents else [_iter(shape[dims.start], moved(1))]

    parts = Parts(tuple(iters), (), tuple(start.items()))
    digits, exists = any_index("fitted", parts.extents)
    at = reindex(digits, parts.extents, shape)
    wanted, found = place(at), parts.point(digits)
    error = [wanted.get(axis, 0) - found.get(axis, 0) for axis in wanted | found]
    if not set(variables(*error)) <= set(digits):
        error = list(map(expanded, error))
    is_wrong = all_of(given, exists, negate(same(error, [0] * len(error))))
    what = "the result differs from the operand"
    if model := _early_counterexample(is_wrong, digits) or example(is_wrong, what, digits):
        raise InexactError(
            "no strides give these locations: the only candidate misplaces element "
            + tuple_text(model.each(at))
        )
    return parts


def _early_counterexample(condition: Int, digits: Sequence[Expr]) -> Model | None:
    """Tries the first elements, where a wrong candidate mostly fails. z3 is slow at nested `//`."""
    if not set(variables(condition)) <= set(digits) or not count_points(digits) < 1 << 62:
        return None
    values = first_solution(condition, next(all_points(digits, _EARLY_ELEMENTS)))
    return None if values is None else Model(values)


def _runs(shape: Sequence[Int]) -> Iterator[slice]:
    """Yields each symbolic dimension alone, and each run of constant dimensions together."""
    for is_fixed, group in groupby(range(len(shape)), lambda dim: isinstance(shape[dim], int)):
        dims = list(group)
        yield from [slice(dims[0], dims[-1] + 1)] if is_fixed else (slice(d, d + 1) for d in dims)


def _probed(extents: Sequence[int], moved: Callable[[int], Point]) -> list[Iter]:
    """Finds the iters of a flat index, where `moved(x)` is element x's offset from element 0."""
    iters: list[Iter] = []
    size, unit, divisors = prod(extents), 1, _divisors(extents)
    while unit < size:
        step = _iter(1, moved(unit))
        later = (d for d in divisors if unit < d < size and d % unit == 0)
        ends = (d for d in later if _difference(moved(d), {step.axis: d // unit * step.stride}))
        end = next(ends, size)
        iters.insert(0, Iter(end // unit, step.stride, step.axis))
        unit = end
    return iters


def _iter(extent: Int, step: Point) -> Iter:
    if len(step) > 1:
        names = " and ".join(map(str, step))
        raise InexactError(f"one step moves along both {names}, but a stride lies on one axis")
    axis, stride = next(iter(step.items()), (MEMORY, 0))
    return Iter(extent, expanded(stride), axis)


def _difference(a: Point, b: Point) -> Point:
    """Returns a - b, without the axes on which the two are equal as polynomials."""
    pairs = {axis: (a.get(axis, 0), b.get(axis, 0)) for axis in a | b}
    return {axis: x - y for axis, (x, y) in pairs.items() if not are_equal(x, y)}


def _divisors(extents: Sequence[int]) -> list[int]:
    divisors = {1}
    for prime in (prime for extent in extents for prime in _primes(extent)):
        divisors |= {divisor * prime for divisor in divisors}
        if len(divisors) > _MAX_DIVISORS:
            raise InexactError(f"the size has more than {_MAX_DIVISORS} divisors to try")
    return sorted(divisors)


def _primes(number: int) -> Iterator[int]:
    """Yields the prime factors, with repeats. A huge one stays whole, which can only miss a fit."""
    for trial in range(2, _MAX_TRIAL_DIVISOR):
        if trial > isqrt(number):
            break
        while number % trial == 0:
            number //= trial
            yield trial
    yield number
