"""f64 arithmetic. What numpy cannot round rightly is done in fractions, lane by lane."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from layoutsmt.ptx.types import Array
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.floating import UNARY, extreme
from layoutsmt.sim.isa.forms import Forms
from layoutsmt.sim.isa.rounding import flush_subnormals, round_fraction
from layoutsmt.sim.operands import Operands

FORMS = Forms()

# Each works on arrays and on fractions.
_FORMULAS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, lambda a, b: a + b),
    "sub": (2, lambda a, b: a - b),
    "mul": (2, lambda a, b: a * b),
    "div": (2, lambda a, b: a / b),
    "rcp": (1, lambda a: 1 / a),
    "fma": (3, lambda a, b, c: a * b + c),
    "mad": (3, lambda a, b, c: a * b + c),
}


def _compute(op: Operands, function: Callable[..., Array], inputs: int) -> Action:
    return op.compute(function, "f64", *["f64"] * inputs)


@FORMS.add("(add|sub|mul)(?:.rn)?.f64")
@FORMS.add("(div|rcp).rn.f64")
def _nearest(op: Operands, name: str) -> Action:
    inputs, formula = _FORMULAS[name]
    return _compute(op, formula, inputs)


@FORMS.add("(add|sub|mul|div|rcp).(rz|rm|rp).f64")
@FORMS.add("(fma|mad).(rn|rz|rm|rp).f64")
def _exact(op: Operands, name: str, mode: str) -> Action:
    inputs, formula = _FORMULAS[name]

    def compute(*values: Array) -> Array:
        # Fractions have no infinity, NaN or signed zero, so numpy's result stands for those.
        result = np.array(_with_special_values(name, mode, *values))
        is_ordinary = np.isfinite(values).all(axis=0)
        if name in ("div", "rcp"):
            is_ordinary &= values[-1] != 0
        for lane in np.flatnonzero(is_ordinary):
            if exact := formula(*(Fraction(value[lane]) for value in values)):
                result[lane] = round_fraction(exact, mode)
        return result

    return _compute(op, compute, inputs)


def _with_special_values(name: str, mode: str, *values: Array) -> Array:
    """Right wherever an input is not finite, or the exact result is zero."""
    if name not in ("add", "sub", "fma", "mad"):
        return np.asarray(_FORMULAS[name][1](*values))
    *factors, last = values
    # A product that overflows only because it was rounded must not cancel an infinity.
    first = np.where(np.isinf(last) & np.isfinite(factors).all(axis=0), 0, np.prod(factors, axis=0))
    last = -last if name == "sub" else last
    total: Array = -(-first - last) if mode == "rm" else first + last
    return total


@FORMS.add("sqrt.(rz|rm|rp).f64")
def _directed_root(op: Operands, mode: str) -> Action:
    def root(value: float, nearest: float) -> float:
        excess = Fraction(nearest) ** 2 - Fraction(value) if math.isfinite(nearest) else 0
        if mode == "rp":
            return math.nextafter(nearest, math.inf) if excess < 0 else nearest
        return math.nextafter(nearest, 0) if excess > 0 else nearest

    return _compute(op, lambda a: np.array(list(map(root, a, np.sqrt(a)))), 1)


@FORMS.add("(neg|abs).f64")
@FORMS.add("(sqrt).rn.f64")
@FORMS.add("(rsqrt).approx.f64")
def _unary(op: Operands, name: str) -> Action:
    return _compute(op, UNARY[name], 1)


@FORMS.add("(rcp|rsqrt).approx.ftz.f64")
def _estimate(op: Operands, name: str) -> Action:
    return _compute(op, lambda a: flush_subnormals(UNARY[name](flush_subnormals(a))), 1)


@FORMS.add("(min|max).f64")
def _extreme(op: Operands, name: str) -> Action:
    return _compute(op, extreme(name), 2)
