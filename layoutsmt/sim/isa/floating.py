"""f32 arithmetic. The `.approx` instructions give the rounded true value."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.forms import Forms
from layoutsmt.sim.isa.rounding import flush_subnormals, round_to, saturate, sum_for_rounding
from layoutsmt.sim.operands import Operands

FORMS = Forms()

_Function = Callable[..., Array]

# An f64's sign and exponent, an f32's fraction, and one bit more.
_ABOVE_TIE_BITS = np.array(12 + 23 + 1, np.uint64)
_BINARY: dict[str, _Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
UNARY: dict[str, _Function] = {
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
}
_EXTREMES: dict[str, _Function] = {
    "min": np.fmin,
    "max": np.fmax,
    "min.NaN": np.minimum,
    "max.NaN": np.maximum,
}


def _compute(op: Operands, function: _Function, inputs: int, ftz: str, sat: str = "") -> Action:
    def modified(*values: Array) -> Array:
        if ftz:
            result = flush_subnormals(function(*map(flush_subnormals, values)))
        else:
            result = function(*values)
        return saturate(result) if sat else result

    return op.elementwise(modified if ftz or sat else function, "f32", *["f32"] * inputs)


def _in_f64(function: _Function, mode: str) -> _Function:
    return lambda *values: round_to(
        function(*(value.astype(np.float64) for value in values)), DTYPES["f32"], mode
    )


@FORMS.add("(add|sub|mul)(?:.(rn|rz|rm|rp))?(.ftz)?(.sat)?.f32")
def _binary(op: Operands, name: str, mode: str, ftz: str, sat: str) -> Action:
    def exact(a: Array, b: Array) -> Array:
        return a * b if name == "mul" else sum_for_rounding(a, b if name == "add" else -b, mode)

    function = _BINARY[name] if mode in ("", "rn") else _in_f64(exact, mode)
    return _compute(op, function, 2, ftz, sat)


@FORMS.add("(?:fma|mad).(rn|rz|rm|rp)(.ftz)?(.sat)?.f32")
def _fused(op: Operands, mode: str, ftz: str, sat: str) -> Action:
    # The product of two f32 is exact in f64.
    function = _in_f64(lambda a, b, c: sum_for_rounding(a * b, c, mode), mode)

    def nearest(a: Array, b: Array, c: Array) -> Array:
        # Rounding twice goes wrong only by way of a tie between two f32, whose low bits are zero.
        total = a.astype(np.float64) * b + c
        result: Array = total.astype(np.float32)
        low_bits = total.view(np.uint64) << _ABOVE_TIE_BITS
        if np.count_nonzero(np.logical_or(low_bits, result == total)) == len(total):
            return result
        return function(a, b, c)

    return _compute(op, nearest if mode == "rn" else function, 3, ftz, sat)


@FORMS.add("div.(?:rn|full|approx)(.ftz)?.f32")
def _divide(op: Operands, ftz: str) -> Action:
    return _compute(op, np.divide, 2, ftz)


@FORMS.add("(neg|abs)(.ftz)?.f32")
@FORMS.add("(sqrt|rcp).(?:rn|approx)(.ftz)?.f32")
@FORMS.add("(rsqrt|ex2|lg2|sin|cos).approx(.ftz)?.f32")
@FORMS.add("(tanh).approx().f32")
def _unary(op: Operands, name: str, ftz: str) -> Action:
    return _compute(op, _in_f64(UNARY[name], "rn"), 1, ftz)


# A quotient or root of f32 values that is not itself an f32 is too far from one for f64 to round
# onto it, so rounding twice is safe.
@FORMS.add("(div|sqrt|rcp).(rz|rm|rp)(.ftz)?.f32")
def _directed(op: Operands, name: str, mode: str, ftz: str) -> Action:
    function, inputs = (np.divide, 2) if name == "div" else (UNARY[name], 1)
    return _compute(op, _in_f64(function, mode), inputs, ftz)


def extreme(name: str, keeps_nan: str = "", xorsign: str = "") -> _Function:
    """`min` or `max` with its modifiers, for floats of any width."""
    pick = _EXTREMES[name + keeps_nan]

    def plain(a: Array, b: Array) -> Array:
        # Equal values may be the two zeros, and PTX orders -0 below +0.
        tie = np.where(np.signbit(a) == (name == "min"), a, b)
        # Multiplying quiets a signalling NaN, which C's fmin would not skip.
        return np.where(a == b, tie, pick(a * 1, b * 1))

    def by_magnitude(a: Array, b: Array) -> Array:
        magnitude = plain(np.abs(a), np.abs(b))
        return np.where(np.signbit(a) != np.signbit(b), -magnitude, magnitude)

    return by_magnitude if xorsign else plain


@FORMS.add("(min|max)(.ftz)?(.NaN)?(.xorsign.abs)?.f32")
def _extreme(op: Operands, name: str, ftz: str, keeps_nan: str, xorsign: str) -> Action:
    return _compute(op, extreme(name, keeps_nan, xorsign), 2, ftz)


@FORMS.add("copysign.(f32|f64)")
def _copy_sign(op: Operands, kind: str) -> Action:
    return op.compute(lambda sign, value: np.copysign(value, sign), kind, kind, kind)
