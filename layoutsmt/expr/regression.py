"""Finds an expression for values that are known at some points only.

The values are taken to be a sum, or an XOR, of weighted bits of the variables' digits. The weights
come from elimination on a sample. A formula is returned only if it gives the value at every point.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import xor
from typing import NamedTuple

import numpy as np

from layoutsmt.expr.arrays import Array, evaluate
from layoutsmt.expr.logic import all_of, eq, le, lt
from layoutsmt.expr.tree import Expr, Int, bounds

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
