"""The f64 arithmetic that numpy lacks: `fma`, and the roundings other than to nearest.

There is no wider type to compute in, so each operation finds its own rounding error exactly, as a
second f64. That fails near overflow and underflow, and only those lanes are computed in fractions.
"""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from layoutsmt.ptx.types import Array
from layoutsmt.sim.isa.rounding import nearest_sum, redirect, round_fraction, sum_error, to_odd

# The number of inputs, and a function that works on arrays and on fractions.
FORMULAS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "rcp": (1, lambda a: 1 / a),
    "fma": (3, lambda a, b, c: a * b + c),
}
_SPLITTER = np.array(2.0**27 + 1)
# The last of a smaller product's 106 bits may lie below the smallest subnormal, 2**-1074.
_SMALLEST_EXACT_PRODUCT = np.array(2.0**-960)


def rounded(name: str, mode: str, *values: Array) -> Array:
    """Computes `fma` in any mode, or another of `FORMULAS` in "rz", "rm" or "rp"."""
    result = _UNLESS_EXTREME[name](mode, *values)
    is_settled = np.isfinite(result)
    if np.count_nonzero(is_settled) < len(result):
        lanes = np.flatnonzero(~is_settled)
        result[lanes] = _in_fractions(name, mode, *(value[lanes] for value in values))
    return result


def directed_root(mode: str, squares: Array) -> Array:
    """Computes `sqrt` in "rz", "rm" or "rp"."""
    nearest = np.sqrt(squares)
    # Scaling towards 1 is exact, and leaves no extreme lanes.
    scale = np.where(squares < 1, 2.0**100, 2.0**-100)
    root = nearest * scale
    return redirect(nearest, _remainder(squares * scale * scale, root, root), mode)


def _halves(values: Array) -> tuple[Array, Array]:
    """Splits values into two terms of 26 bits each, by Veltkamp's method."""
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high


def _product_error(a: Array, b: Array, product: Array) -> Array:
    """Returns exactly what `product` lacks of a * b, by Dekker's method, or a value not finite."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error: Array = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    is_tiny = np.abs(product) < _SMALLEST_EXACT_PRODUCT
    if np.count_nonzero(is_tiny):
        error[is_tiny & (a != 0) & (b != 0)] = np.nan
    return error


def _remainder(dividend: Array, divisor: Array, quotient: Array) -> Array:
    product = quotient * divisor
    remainder: Array = dividend - product - _product_error(quotient, divisor, product)
    return remainder


def _directed(nearest: Array, error: Array, mode: str) -> Array:
    result = redirect(nearest, error, mode)
    result[~np.isfinite(error)] = np.nan
    return result


def _add(mode: str, a: Array, b: Array) -> Array:
    total = nearest_sum(a, b, mode)
    return _directed(total, sum_error(a, b, total), mode)


def _multiply(mode: str, a: Array, b: Array) -> Array:
    product = a * b
    return _directed(product, _product_error(a, b, product), mode)


def _divide(mode: str, a: Array, b: Array) -> Array:
    quotient = a / b
    return _directed(quotient, _remainder(a, b, quotient) * np.sign(b), mode)


def _fma(mode: str, a: Array, b: Array, c: Array) -> Array:
    """Writes a * b + c as a head and two errors, whose sum is rounded to odd before it is added.

    The method is Boldo and Melquiond's.
    """
    product = a * b
    head = nearest_sum(product, c, mode)
    errors = _product_error(a, b, product), sum_error(product, c, head)
    tail = errors[0] + errors[1]
    tail = to_odd(tail, sum_error(*errors, tail))
    # Adding a tail of +0 would lose the sign of a head of -0.
    nearest: Array = head - (0.0 - tail)
    return nearest if mode == "rn" else _directed(nearest, sum_error(head, tail, nearest), mode)


# Each gives a new array, which is right wherever it is finite.
_UNLESS_EXTREME: dict[str, Callable[..., Array]] = {
    "add": _add,
    "sub": lambda mode, a, b: _add(mode, a, -b),
    "mul": _multiply,
    "div": _divide,
    "rcp": lambda mode, a: _divide(mode, np.ones_like(a), a),
    "fma": _fma,
}


def _in_fractions(name: str, mode: str, *values: Array) -> Array:
    # Fractions have no infinity, NaN or signed zero, so numpy's result stands for those.
    result = _with_special_values(name, mode, *values)
    is_ordinary = np.isfinite(values).all(axis=0)
    if name in ("div", "rcp"):
        is_ordinary &= values[-1] != 0
    for lane in np.flatnonzero(is_ordinary):
        if exact := FORMULAS[name][1](*(Fraction(value[lane]) for value in values)):
            result[lane] = round_fraction(exact, mode)
    return result


def _with_special_values(name: str, mode: str, *values: Array) -> Array:
    """Returns a result that is right wherever an input is not finite, or the exact one is zero."""
    if name not in ("add", "sub", "fma"):
        return np.asarray(FORMULAS[name][1](*values))
    *factors, last = values
    first = np.prod(factors, axis=0)
    # A product that overflows only because it was rounded must not cancel an infinity.
    first[np.isinf(last) & np.isfinite(factors).all(axis=0)] = 0
    return nearest_sum(first, -last if name == "sub" else last, mode)
