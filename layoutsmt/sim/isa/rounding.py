"""IEEE rounding in the directions that numpy lacks, and the `.ftz` and `.sat` modifiers."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from layoutsmt.ptx.types import Array

_SMALLEST_NORMALS = {"float16": 2.0**-14, "float64": 2.0**-1022}
# Also that of bf16.
_SMALLEST_NORMAL_F32 = 2.0**-126


def round_to(exact: Array, dtype: np.dtype[Any], mode: str) -> Array:
    """Rounds to nearest even ("rn"), to zero ("rz"), down ("rm") or up ("rp")."""
    if exact.dtype == np.float64 and dtype.kind != "f":
        # ml_dtypes converts by way of f32, which would round twice.
        exact = _to_odd_f32(exact)
    nearest = exact.astype(dtype)
    if mode == "rn":
        return nearest
    widened = nearest.astype(exact.dtype)
    if mode == "rz":
        overshot, limit = np.abs(widened) > np.abs(exact), 0.0
    elif mode == "rm":
        overshot, limit = widened > exact, -np.inf
    else:
        overshot, limit = widened < exact, np.inf
    return np.where(overshot, np.nextafter(nearest, np.full_like(nearest, limit)), nearest)


def _to_odd_f32(exact: Array) -> Array:
    truncated = round_to(exact, np.dtype(np.float32), "rz")
    marked: Array = truncated.view(np.uint32) | (truncated != exact)
    return marked.view(np.float32)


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


def sum_for_rounding(a: Array, b: Array, mode: str) -> Array:
    """Adds in f64, such that rounding the result to f32 gives what rounding the exact sum would.

    An inexact sum is moved to its neighbour with an odd last bit ("round to odd"), which no
    narrower format can mistake for a tie or for an exact value.
    """
    # Subtracting makes an exact zero negative, as rounding down requires.
    total = -(-a - b) if mode == "rm" else a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)  # Knuth's TwoSum
    must_move = np.isfinite(total) & (error != 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(must_move, np.nextafter(total, np.copysign(np.inf, error)), total)


def integer_for_rounding(values: Array) -> Array:
    """Converts 64-bit integers to f64, such that rounding those to f32 rounds only once."""
    low = values & 0xFFFFFFFF
    return sum_for_rounding((values - low).astype(np.float64), low.astype(np.float64), "rn")


def flush_subnormals(values: Array) -> Array:
    smallest = _SMALLEST_NORMALS.get(values.dtype.type.__name__, _SMALLEST_NORMAL_F32)
    return np.where(np.abs(values) < smallest, values * np.zeros_like(values), values)


def rectify(values: Array) -> Array:
    """Applies `.relu`, which keeps a NaN."""
    return np.where(values <= 0, 0, values)


def saturate(values: Array) -> Array:
    """Applies `.sat`, which clamps to [0, 1] and makes a NaN 0."""
    return np.where(values > 0, np.minimum(values, 1), 0).astype(values.dtype)
