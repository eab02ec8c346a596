"""Finds an expression for values that are known at some points only.

The values are taken to be a sum, or an XOR, of weighted bits of the variables' digits. The weights
come from elimination on a sample. A formula is returned only if it gives the value at every point.

Finds a formula for a table of numbers.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import xor
from typing import NamedTuple

import numpy as np

from layoutsmt.expr.evaluate import Array, evaluate
from layoutsmt.expr.tree import Expr, Int, all_of, bounds, eq, le, lt

Points = Mapping[Expr, Array]

_SAMPLE_POINTS = 384


class _Bit(NamedTuple):
    digit: Int
    position: int


def fit_values(
    values: Array, points: Points, digits: Sequence[Int], modulus: int = 0
) -> Int | None:
    """A formula in the bits of `digits`. With a `modulus`, a sum may also wrap around at that."""
    chosen = np.random.default_rng(0).permutation(len(values))[:_SAMPLE_POINTS]
    sample = {x: column[chosen] for x, column in points.items()}
    bits = [_Bit(x, at) for x in digits for at in range(int(bounds(x).hi).bit_length())]
    known = dict(zip(digits, evaluate(digits, sample), strict=True))
    rows = np.stack([np.ones_like(chosen), *(known[x] >> at & 1 for x, at in bits)], axis=1)
    for guess in _guesses(rows, values[chosen], bits, modulus):
        if np.array_equal(evaluate([guess], points)[0], values):
            return guess
    return None


def fit_mask(mask: Array, points: Points, terms: Sequence[Int]) -> Int | None:
    """Limits on some of `terms` that hold at exactly the points of the mask."""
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


def _guesses(rows: Array, values: Array, bits: Sequence[_Bit], modulus: int) -> Iterator[Int]:
    weights = _sum_weights(rows, values)
    if np.array_equal(rows @ weights, values):
        yield _as_sum(weights, bits)
    if (masks := _xor_weights(rows, values)) is not None:
        yield _as_xor(masks, bits)
    if modulus and np.array_equal(rows @ weights % modulus, values):
        yield _as_sum(weights % modulus, bits) % modulus
    # A swizzled tile in a ring of stages: an XOR below some bit, and a sum above it.
    for split in range(int(values.max()).bit_length() - 1, 0, -1):
        weights = _sum_weights(rows, values >> split)
        if not np.array_equal(rows @ weights, values >> split):
            continue
        if (masks := _xor_weights(rows, values % (1 << split))) is not None:
            yield _as_sum(weights, bits) * (1 << split) + _as_xor(masks, bits)


def _sum_weights(rows: Array, values: Array) -> Array:
    """Gauss-Jordan on pivots of 1 or -1, which keeps to the integers. It may fit only some rows."""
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


def _xor_weights(rows: Array, values: Array) -> Array | None:
    table = np.column_stack([rows, values])
    pivots: dict[int, int] = {}
    is_free = np.ones(len(table), bool)
    for column in range(rows.shape[1]):
        if (is_unit := is_free & (table[:, column] == 1)).any():
            row = pivots[column] = int(is_unit.argmax())
            pivot = table[row].copy()
            table ^= np.outer(table[:, column], pivot)
            table[row], is_free[row] = pivot, False
    if table[is_free, -1].any():
        return None
    return np.array([table[pivots[x], -1] if x in pivots else 0 for x in range(rows.shape[1])])


def _as_sum(weights: Array, bits: Sequence[_Bit]) -> Int:
    constant, *rest = map(int, weights)
    return sum(_fields([(bit, w) for bit, w in zip(bits, rest, strict=True) if w]), constant)


def _as_xor(masks: Array, bits: Sequence[_Bit]) -> Int:
    constant, *rest = map(int, masks)
    by_shift = defaultdict(list)
    for bit, mask in zip(bits, rest, strict=True):
        for target in range(mask.bit_length()):
            if mask >> target & 1:
                by_shift[bit.digit, target - bit.position].append((bit, 1 << target))
    return reduce(xor, (x for moved in by_shift.values() for x in _fields(moved)), constant)


def _fields(weighted: Sequence[tuple[_Bit, int]]) -> Iterator[Int]:
    """Neighbouring bits whose weights double are one field of their digit."""
    at = 0
    while at < len(weighted):
        (digit, low), weight = weighted[at]
        n = 1
        while weighted[at + n : at + n + 1] == [((digit, low + n), weight << n)]:
            n += 1
        yield digit // (1 << low) % (1 << n) * weight
        at += n


def formula(values: Array, position: Expr) -> Int | None:
    """Strided digits of the position or XORs of its bits, if either gives every value."""
    positions = {position: np.arange(len(values))}
    guesses = (guess(values, position) for guess in (_as_strides, _as_bits))
    return next((x for x in guesses if np.array_equal(evaluate([x], positions)[0], values)), None)


def _as_strides(values: Array, position: Expr) -> Int:
    """Each digit ends at the first divisor of the size where the values leave its line."""
    total: Int = int(values[0])
    moves, unit = values - values[0], 1
    while unit < len(values):
        line = moves[::unit]
        ends = (n for n in range(2, len(line)) if len(line) % n == 0 and line[n] != n * line[1])
        extent = next(ends, len(line))
        total += position // unit % extent * int(line[1])
        unit *= extent
    return total


def _as_bits(values: Array, position: Expr) -> Int:
    units = (1 << bit for bit in range((len(values) - 1).bit_length()))
    bases = (position // unit % 2 * int(values[unit] ^ values[0]) for unit in units)
    return reduce(xor, bases, int(values[0]))
