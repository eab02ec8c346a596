"""Finds formulas for tables of numbers. A formula is returned only if it gives every entry.

>>> from layoutsmt.expr.tree import index
>>> formula(np.array([0, 8, 16, 1, 9, 17]), index("i", 6))
8 * (i % 3) + i // 3
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

import numpy as np

from layoutsmt.expr import gf2
from layoutsmt.expr.evaluate import Array, evaluate
from layoutsmt.expr.tree import Expr, Int, all_of, bounds, eq, le, lt

Points = Mapping[Expr, Array]

_SAMPLE_POINTS = 384


def formula(values: Array, position: Expr) -> Int | None:
    """Fits a whole table, as strided digits of the position or else as XORs of its bits."""
    first = int(values[0])
    if (digits := table_strides(values, len(values))) is not None:
        return sum((position // unit % extent * stride for unit, extent, stride in digits), first)
    bases = [int(values[unit]) ^ first for unit in gf2.units((len(values) - 1).bit_length())]
    guess = first ^ gf2.xor_sum([(bases, position)])
    found = evaluate([guess], {position: np.arange(len(values))})[0]
    return guess if np.array_equal(found, values) else None


def table_strides(values: Array, size: int) -> list[tuple[int, int, int]] | None:
    """Splits a table's index into strided digits: (unit, extent, stride), the fastest first.

    `values` may be only the start of a table of `size` entries. None means that no strides fit.
    """
    digits, unit = [], 1
    while len(steps := np.diff(values[::unit])):
        carries = np.flatnonzero(steps != steps[0])
        extent = int(carries[0]) + 1 if len(carries) else size // unit
        if size % (unit * extent) or (carries % extent != extent - 1).any():
            return None
        digits.append((unit, extent, int(steps[0])))
        unit *= extent
    return digits


def fit_values(
    values: Array, points: Points, digits: Sequence[Int], modulus: int = 0
) -> Int | None:
    """Fits values at scattered points, as a sum or an XOR of weighted bits of `digits`.

    The weights come from elimination on a sample. With a `modulus`, a sum may wrap around at it.
    """
    chosen = np.random.default_rng(0).permutation(len(values))[:_SAMPLE_POINTS]
    sample = {x: column[chosen] for x, column in points.items()}
    known = zip(digits, evaluate(digits, sample), strict=True)
    bits = (column >> bit & 1 for x, column in known for bit in range(_width(x)))
    rows = np.stack([np.ones_like(chosen), *bits], axis=1)
    for guess in _guesses(rows, values[chosen], digits, modulus):
        if np.array_equal(evaluate([guess], points)[0], values):
            return guess
    return None


def fit_mask(mask: Array, points: Points, terms: Sequence[Int]) -> Int | None:
    """Returns bounds on some of `terms` that hold at exactly the points of the mask, if any do."""
    limits: list[tuple[Int, Array]] = []
    for term, values in zip(terms, evaluate(terms, points), strict=True):
        low, high = int(values[mask].min()), int(values[mask].max())
        limits += [(lt(term, high + 1), values <= high), (le(low, term), values >= low)]
        limits += [(eq(term, low), values == low)] * (low == high)
    chosen, wrong = [], ~mask
    while wrong.any():
        condition, holds = min(limits, key=lambda limit: np.count_nonzero(limit[1] & wrong))
        if holds[wrong].all():
            return None
        chosen.append(condition)
        wrong = wrong & holds
    return all_of(*chosen)


def _guesses(rows: Array, values: Array, digits: Sequence[Int], modulus: int) -> Iterator[Int]:
    """Yields formulas that fit a sample. A row has a 1, and then the digits' bits at a point."""
    weights, top = _sum_weights(rows, values), int(values.max()).bit_length()
    if np.array_equal(rows @ weights, values):
        yield _as_sum(weights, digits)
    masks, linear_bits = _xor_masks(rows, values)
    if linear_bits == top:
        yield _as_xor(masks, digits)
    if modulus and np.array_equal(rows @ weights % modulus, values):
        yield _as_sum(weights % modulus, digits) % modulus
    # A swizzled tile in one of several pipeline stages: an XOR below some bit, and a sum above it.
    for split in range(min(top - 1, linear_bits), 0, -1):
        weights = _sum_weights(rows, values >> split)
        if np.array_equal(rows @ weights, values >> split):
            yield _as_sum(weights, digits) * (1 << split) + _as_xor(masks % (1 << split), digits)


def _sum_weights(rows: Array, values: Array) -> Array:
    """Solves rows @ weights = values by Gauss-Jordan on pivots of +-1. Some rows may not fit."""
    table = np.column_stack([rows, values])
    pivots: dict[int, int] = {}
    for column in range(rows.shape[1]):
        is_unit = abs(table[:, column]) == 1
        is_unit[list(pivots.values())] = False
        if is_unit.any():
            row = pivots[column] = int(is_unit.argmax())
            pivot = table[row] * table[row, column]
            table -= np.outer(table[:, column], pivot)
            table[row] = pivot
    return np.array([table[pivots[x], -1] if x in pivots else 0 for x in range(rows.shape[1])])


def _xor_masks(rows: Array, values: Array) -> tuple[Array, int]:
    """Returns what each column XORs into the values' low bits, and how many bits that fits."""

    def packed(bits: Array) -> int:
        return int.from_bytes(np.packbits(bits.astype(bool)).tobytes())

    span, masks = gf2.Span.of(map(packed, rows.T)), np.zeros(rows.shape[1], np.int64)
    for bit in range(top := int(values.max()).bit_length()):
        if (choice := span.solve(packed(values >> bit & 1))) is None:
            return masks, bit
        masks |= [(choice >> column & 1) << bit for column in range(len(masks))]
    return masks, top


def _as_sum(weights: Array, digits: Sequence[Int]) -> Int:
    fields = (gf2.bit_fields(x, set(enumerate(own))) for own, x in _by_digit(weights, digits))
    return sum((value for _, value in chain(*fields)), int(weights[0]))


def _as_xor(masks: Array, digits: Sequence[Int]) -> Int:
    return int(masks[0]) ^ gf2.xor_sum(_by_digit(masks, digits))


def _by_digit(weights: Array, digits: Sequence[Int]) -> list[tuple[list[int], Int]]:
    """Pairs each digit with the weights of its bits. The first weight is the constant's."""
    rest = map(int, weights[1:])
    return [(list(islice(rest, _width(x))), x) for x in digits]


def _width(digit: Int) -> int:
    return int(bounds(digit).hi).bit_length()
