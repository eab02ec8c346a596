"""Rewrites a lifted expression as a person would write it. Its value never changes.

The lifter knows a thread by its bits, and a swizzle by their parities. Where an expression has few
enough points, it is evaluated at all of them, which shows whether it is a sum or an XOR of fields.

>>> tid = thread(64)
>>> bit = [tid // 2**n % 2 for n in range(6)]
>>> tidy((bit[0] + bit[3]) % 2 + 2 * ((bit[1] + bit[4]) % 2) + 4 * bit[2], by_warp=True)
(lane % 8) ^ (lane // 8)
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce

import numpy as np

from layoutsmt.expr import gf2, tree
from layoutsmt.expr.evaluate import Array, count_points, evaluate
from layoutsmt.expr.tree import CONDITIONS, Expr, Int, Op, index, nodes, terms, weighted_sum
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import LANE

_MAX_POINTS = 1 << 18
_LANE_BITS = WARP_LANES.bit_length() - 1

# For each axis, what each of its bits adds to a value or flips in it.
_Weights = Sequence[tuple[Sequence[int], Expr]]


def thread(threads: int) -> Expr:
    return index("tid", threads)


def tables(roots: Sequence[Int], axes: Sequence[Expr]) -> list[Array] | None:
    """Evaluates at every point of the axes, unless those are too many or do not fix the values."""
    leaves = (x for x in nodes(*roots) if x.op in (Op.VARIABLE, Op.ENTRY))
    if count_points(axes) > _MAX_POINTS or any(x not in axes or x.range.lo for x in leaves):
        return None
    grid = np.indices([int(x.range.hi) + 1 for x in axes], sparse=True)
    found = evaluate(roots, dict(zip(axes, grid, strict=True)))
    return (
        [x.astype(np.int64) for x in found] if all(abs(x).max() < 1 << 62 for x in found) else None
    )


def of_table(values: Array, axes: Sequence[Expr], by_warp: bool = False) -> Int | None:
    """Returns a sum or an XOR of bit fields that gives every value, or one above the other."""
    first = int(values.flat[0])
    units = [
        ([int(np.moveaxis(values, at, -1).flat[unit]) for unit in _units(x)], x)
        for at, x in enumerate(axes)
    ]
    masks = [([first ^ x for x in own], axis) for own, axis in units]
    wrong = int(np.bitwise_or.reduce(values ^ first ^ _spanned(masks, np.bitwise_xor), axis=None))
    top = (wrong & -wrong).bit_length() - 1 if wrong else int(abs(values).max()).bit_length()
    # A swizzled tile in one of several stages is an XOR below some bit, and a sum above it.
    for split in (0, *range(top, 0, -1)):
        steps = [([(x >> split) - (first >> split) for x in own], axis) for own, axis in units]
        if np.array_equal(_spanned(steps, np.add) + (first >> split), values >> split):
            size = 1 << split
            low = [([x % size for x in own], axis) for own, axis in masks]
            spelt = (_by_warp(x) if by_warp else x for x in (steps, low))
            high = (y for own, x in next(spelt) for _, y in gf2.bit_fields(x, set(enumerate(own))))
            return size * sum(high, first >> split) + (first % size ^ gf2.xor_sum(next(spelt)))
    return _two_digits(values, axes[0]) if len(axes) == 1 else None


def _units(axis: Expr) -> tuple[int, ...]:
    return gf2.units(int(axis.range.hi).bit_length())


def _spanned(weights: _Weights, join: np.ufunc) -> Array:
    grid = np.indices([int(x.range.hi) + 1 for _, x in weights], sparse=True)
    pairs = zip(weights, grid, strict=True)
    columns = (
        reduce(join, ((x >> bit & 1) * weight for bit, weight in enumerate(own)), 0 * x)
        for (own, _), x in pairs
    )
    found: Array = reduce(join, columns)
    return found


def _by_warp(weights: _Weights) -> _Weights:
    found: list[tuple[Sequence[int], Expr]] = []
    for own, x in weights:
        warp = index("warp", ceil_div(int(x.range.hi) + 1, WARP_LANES))
        found += [(own[:_LANE_BITS], LANE), (own[_LANE_BITS:], warp)] if _is_tid(x) else [(own, x)]
    return found


def _is_tid(x: Expr) -> bool:
    return x.op is Op.VARIABLE and x.name == "tid"


def _two_digits(values: Array, x: Expr) -> Int | None:
    """Finds `tid % 12` and `tid // 12`, which no weights of bits give."""
    steps, first = np.diff(values), int(values[0])
    radix = 1 + int(np.argmax(steps != steps[0]))
    found = first + int(steps[0]) * (x % radix) + (int(values[radix]) - first) * (x // radix)
    (own,) = evaluate([found], {x: np.arange(len(values))})
    return found if np.array_equal(own, values) else None


def tidy(root: Int, by_warp: bool = False) -> Int:
    """Returns a short form. One `by_warp` may use `lane` and `warp` in place of `tid`."""

    @cache
    def shortest(x: Int) -> Int:
        if isinstance(x, int):
            return x
        if x.op in CONDITIONS:
            return _compared(tree.rebuild(x, [*map(shortest, x.args)]))
        forms = [*_fields(x, by_warp)]
        # A sum that wraps round, such as `(step + 3) % 4`, may pass for an XOR, and a longer one.
        if not forms or any(y.op is Op.XOR for y in nodes(*forms)):
            forms.append(by_parts(x))
        return min(forms, key=_size)

    def by_parts(x: Expr) -> Int:
        if x.op is not Op.SUM:
            return tree.rebuild(x, [*map(shortest, x.args)])
        # The terms that do have such a form must be taken together, to become one field again.
        plain = weighted_sum((y, w) for y, w in terms(x) if _is_plain(y))
        if (found := min(_fields(plain, by_warp), key=_size, default=None)) is None:
            plain = found = 0
        return weighted_sum([*((shortest(y), w) for y, w in terms(x - plain)), (found, 1)])

    return shortest(root)


def _fields(x: Int, by_warp: bool) -> Iterator[Int]:
    axes = sorted(tree.variables(x), key=lambda axis: (_is_tid(axis), axis.name))
    if not axes:
        yield from [x] * isinstance(x, int)
    elif found := tables([x], axes):
        forms = (of_table(found[0], axes, each) for each in (True, False)[not by_warp :])
        yield from (form for form in forms if form is not None)


def _is_plain(x: Int) -> bool:
    form = next(_fields(x, False), None)
    return form is not None and _size(form) <= _size(x)


def _size(x: Int) -> int:
    return len(repr(x).replace("tid", "lane"))


def _compared(x: Int) -> Int:
    """Puts a comparison's terms on the sides where they are positive, with no `not` before it."""
    if isinstance(x, int):
        return x
    if x.op is Op.NOT and isinstance(inner := x.args[0], Expr):
        if inner.op is Op.LT:
            return _compared(tree.lt(inner.args[1], inner.args[0] + 1))
        if inner.op in (Op.ALL, Op.ANY):
            join = tree.any_of if inner.op is Op.ALL else tree.all_of
            return join(*(_compared(tree.negate(y)) for y in inner.args))
    if x.op not in (Op.LT, Op.EQ):
        return x
    *parts, (_, constant) = terms(x.args[1] - x.args[0])
    if len(parts) == 1 and isinstance(test := parts[0][0], Expr) and test.op in CONDITIONS:
        outcomes = [tree.substitute(x, {test: value}) for value in (0, 1)]
        if outcomes[0] != outcomes[1]:
            return test if outcomes[1] == 1 else _compared(tree.negate(test))
    left, right = (weighted_sum((y, abs(w)) for y, w in parts if w * sign > 0) for sign in (-1, 1))
    if left != 0:
        return tree.rebuild(x, [left, right + constant])
    return tree.lt(-constant, right) if x.op is Op.LT else tree.eq(right, -constant)
