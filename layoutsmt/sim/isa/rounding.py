"""IEEE rounding in the directions that numpy lacks, and the `.ftz` and `.sat` modifiers.

Floats are changed through their bits, where a neighbour is one away: `np.nextafter` and `np.where`
cost as much as ten additions.
"""

import math
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from layoutsmt.ptx.types import Array

_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}
_SIGNED = {size_bytes: np.dtype(f"i{size_bytes}") for size_bytes in (2, 4, 8)}
# numpy takes twice as long over a Python number as over an array of no dimensions.
_ZERO, _LAST_BIT = np.array(0, np.float32), np.array(1, np.int16)


def bits_of(values: Array) -> Array:
    """Views floats as signed integers."""
    return values.view(_SIGNED[values.itemsize])


def round_to(exact: Array, dtype: np.dtype[Any], mode: str) -> Array:
    """Rounds to nearest even ("rn"), to zero ("rz"), down ("rm") or up ("rp")."""
    if dtype.kind != "f" and exact.dtype == np.float64:
        # ml_dtypes converts by way of f32, which would round twice.
        single = exact.astype(np.float32)
        exact = to_odd(single, exact - single)
    nearest = exact.astype(dtype, copy=False)
    if mode == "rn":
        return nearest
    return redirect(nearest, exact - nearest.astype(exact.dtype), mode)


def redirect(nearest: Array, error: Array, mode: str) -> Array:
    """Turns a value rounded to nearest into one rounded by "rz", "rm" or "rp".

    `error` has the sign of the exact value less `nearest`. Where it is NaN, nothing changes.
    """
    bits = bits_of(nearest)
    upwards = np.sign(bits | _LAST_BIT)
    if mode == "rz":
        moved = bits - (error * upwards < _ZERO)
    elif mode == "rm":
        moved = bits - upwards * (error < _ZERO)
    else:
        moved = bits + upwards * (error > _ZERO)
    rounded: Array = moved.view(nearest.dtype)
    return rounded


def to_odd(nearest: Array, error: Array) -> Array:
    """Moves an inexact value to the neighbour of the exact one whose last bit is odd.

    No narrower format can mistake that for a tie or for an exact value, so it may be rounded again.
    `error` is as for `redirect`.
    """
    is_inexact = np.abs(error) > _ZERO
    if not np.count_nonzero(is_inexact):
        return nearest
    is_too_large = is_inexact & (np.signbit(error) ^ np.signbit(nearest))
    odd: Array = bits_of(nearest) - is_too_large | is_inexact
    return odd.view(nearest.dtype)


def round_fraction(exact: Fraction, mode: str) -> float:
    """Rounds an exact value to f64, in one of the modes of `round_to`."""
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if mode == "rn" or nearest == exact:
        return nearest
    goes_up = mode == "rp" or (mode == "rz" and exact < 0)
    if (nearest > exact) == goes_up:
        return nearest
    return math.nextafter(nearest, math.inf if goes_up else -math.inf)


def nearest_sum(a: Array, b: Array, mode: str) -> Array:
    """Rounds a + b to nearest, but gives an exact zero the sign that it has in `mode`."""
    total: Array = -(-a - b) if mode == "rm" else a + b
    return total


def sum_error(a: Array, b: Array, total: Array) -> Array:
    """Returns exactly what `total` lacks of a + b, by Knuth's TwoSum. An overflow makes it NaN."""
    b_part = total - a
    error: Array = (a - (total - b_part)) + (b - b_part)
    return error


def sum_for_rounding(a: Array, b: Array, mode: str) -> Array:
    """Adds in f64, such that rounding the result to f32 gives what rounding the exact sum would."""
    total = nearest_sum(a, b, mode)
    return to_odd(total, sum_error(a, b, total))


def round_integers(values: Array, dtype: np.dtype[Any], mode: str) -> Array:
    """Converts integers of any width to floats, with one rounding."""
    if values.itemsize < 8 or (mode == "rn" and dtype == np.float64):
        return round_to(values.astype(np.float64), dtype, mode)
    low_bits = values & 0xFFFFFFFF
    high, low = (values - low_bits).astype(np.float64), low_bits.astype(np.float64)
    nearest = high + low
    error = sum_error(high, low, nearest)
    if dtype == np.float64:
        return redirect(nearest, error, mode)
    return round_to(to_odd(nearest, error), dtype, mode)


@cache
def _magnitude_bits(dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Returns the mask of all but a float's sign, and the bits of its smallest normal value."""
    signed = _SIGNED[dtype.itemsize]
    return np.array(np.iinfo(signed).max, signed), np.array(1 << _FRACTION_BITS[dtype.name], signed)


def flush_subnormals(values: Array) -> Array:
    """Applies `.ftz`, which keeps the sign."""
    bits, (mask, smallest_normal) = bits_of(values), _magnitude_bits(values.dtype)
    magnitude = bits & mask
    flushed: Array = bits ^ magnitude * (magnitude < smallest_normal)
    return flushed.view(values.dtype)


def rectify(values: Array) -> Array:
    """Applies `.relu`, which keeps a NaN."""
    return _zero_unless(~(values <= 0), values)


def saturate(values: Array) -> Array:
    """Applies `.sat`, which clamps to [0, 1] and makes a NaN 0."""
    return _zero_unless(values > 0, np.minimum(values, 1))


def _zero_unless(keeps: Array, values: Array) -> Array:
    kept: Array = bits_of(values) * keeps
    return kept.view(values.dtype)
