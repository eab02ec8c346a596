"""Floating-point arithmetic in f64, f32, f16 and bf16, the last two alone or in packed pairs.

What numpy cannot round rightly is computed in f64 and rounded once, or for f64 in fractions, lane
by lane. The `.approx` instructions give the rounded true value.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.isa import rounding
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes

_Function = Callable[..., Array]

_F16, _BF16 = "f16(?:x2)?", "bf16(?:x2)?"
_DIRECTED = ("rz", "rm", "rp")
# An f64's sign and exponent, an f32's fraction, and one bit more.
_ABOVE_TIE_BITS = np.array(12 + 23 + 1, np.uint64)
_EXTREMES: dict[str, _Function] = {"min": np.fmin, "max": np.fmax}
_NAN_EXTREMES: dict[str, _Function] = {"min": np.minimum, "max": np.maximum}
_CLAMPS: dict[str, _Function] = {"sat": rounding.saturate, "relu": rounding.rectify}
# The number of inputs, and a function that works on arrays and on fractions.
_FORMULAS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "rcp": (1, lambda a: 1 / a),
    "fma": (3, lambda a, b, c: a * b + c),
}
_UNARY: dict[str, _Function] = {
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
}


def _compute(op: Operands, function: _Function, inputs: int) -> Action:
    """Applies `.ftz`, `.sat` and `.relu` around a function. Halves are given to it as f64."""
    opcode, kind = op.opcode, op.opcode.type_name
    flush: _Function = rounding.flush_subnormals if opcode.has("ftz") else np.asarray
    clamp = _CLAMPS.get(opcode.pick(*_CLAMPS), np.asarray)
    element = kind.removesuffix("x2")

    def modified(*values: Array) -> Array:
        return clamp(flush(function(*map(flush, values))))

    def on_halves(*registers: Array) -> Array:
        exact = function(*(flush(unpack(x, element)).astype(np.float64) for x in registers))
        return pack(flush(rounding.round_to(clamp(exact), DTYPES[element], "rn")))

    if element in ("f16", "bf16"):
        return op.compute(on_halves, *[f"b{bit_width(kind)}"] * (1 + inputs))
    # Only f32 is batched, for the long runs of `fma` in an sgemm's mainloop.
    decode = op.elementwise if kind == "f32" else op.compute
    return decode(modified if opcode.has("ftz", "sat") else function, *[kind] * (1 + inputs))


@decodes("(?:add|sub|mul)(?:.r[nzmp])?(?:(?:.ftz)?(?:.sat)?.f32|.f64)")
@decodes("(?:fma|mad).r[nzmp](?:(?:.ftz)?(?:.sat)?.f32|.f64)")
@decodes("(?:div|rcp).(?:r[nzmp].f64|(?:r[nzmp]|approx)(?:.ftz)?.f32)")
@decodes("div.full(?:.ftz)?.f32|rcp.approx.ftz.f64")
@decodes(f"(?:add|sub|mul)(?:.rn)?(?:(?:.ftz)?(?:.sat)?.{_F16}|.{_BF16})")
@decodes(f"fma.rn(?:(?:.ftz)?(?:.sat|.relu)?.{_F16}|(?:.relu)?.{_BF16})")
def _arithmetic(op: Operands) -> Action:
    kind, mode = op.opcode.type_name, op.opcode.pick(*_DIRECTED) or "rn"
    name = "fma" if op.opcode.mnemonic == "mad" else op.opcode.mnemonic
    inputs, function = _FORMULAS[name]
    if kind not in ("f32", "f64"):
        function = _for_rounding(name, mode)
    elif mode != "rn" or name == "fma":
        if kind == "f64":
            function = partial(_in_fractions, name, mode)
        else:
            function = _nearest_fma if mode == "rn" else _in_f64(_for_rounding(name, mode), mode)
    return _compute(op, function, inputs)


def _for_rounding(name: str, mode: str) -> _Function:
    """Returns the operation on narrower floats held in f64, such that rounding it again is safe.

    Their products are exact in f64. A quotient or root of f32 values that is not itself an f32 is
    too far from one for f64 to round onto it. Only sums need care.
    """
    sums: dict[str, _Function] = {
        "add": lambda a, b: rounding.sum_for_rounding(a, b, mode),
        "sub": lambda a, b: rounding.sum_for_rounding(a, -b, mode),
        "fma": lambda a, b, c: rounding.sum_for_rounding(a * b, c, mode),
    }
    return sums.get(name, _FORMULAS[name][1])


def _in_f64(function: _Function, mode: str) -> _Function:
    return lambda *values: rounding.round_to(
        function(*(value.astype(np.float64) for value in values)), DTYPES["f32"], mode
    )


def _nearest_fma(a: Array, b: Array, c: Array) -> Array:
    # Rounding twice goes wrong only by way of a tie between two f32, whose low bits are zero.
    total = a.astype(np.float64) * b + c
    result: Array = total.astype(np.float32)
    low_bits = total.view(np.uint64) << _ABOVE_TIE_BITS
    if np.count_nonzero(np.logical_or(low_bits, result == total)) == len(total):
        return result
    return _in_f64(_for_rounding("fma", "rn"), "rn")(a, b, c)


def _in_fractions(name: str, mode: str, *values: Array) -> Array:
    # Fractions have no infinity, NaN or signed zero, so numpy's result stands for those.
    result = np.array(_with_special_values(name, mode, *values))
    is_ordinary = np.isfinite(values).all(axis=0)
    if name in ("div", "rcp"):
        is_ordinary &= values[-1] != 0
    for lane in np.flatnonzero(is_ordinary):
        if exact := _FORMULAS[name][1](*(Fraction(value[lane]) for value in values)):
            result[lane] = rounding.round_fraction(exact, mode)
    return result


def _with_special_values(name: str, mode: str, *values: Array) -> Array:
    """Returns a result that is right wherever an input is not finite, or the exact one is zero."""
    if name not in ("add", "sub", "fma"):
        return np.asarray(_FORMULAS[name][1](*values))
    *factors, last = values
    # A product that overflows only because it was rounded must not cancel an infinity.
    first = np.where(np.isinf(last) & np.isfinite(factors).all(axis=0), 0, np.prod(factors, axis=0))
    last = -last if name == "sub" else last
    total: Array = -(-first - last) if mode == "rm" else first + last
    return total


@decodes("sqrt.(rz|rm|rp).f64")
def _directed_root(op: Operands, mode: str) -> Action:
    def root(value: float, nearest: float) -> float:
        excess = Fraction(nearest) ** 2 - Fraction(value) if math.isfinite(nearest) else 0
        if mode == "rp":
            return math.nextafter(nearest, math.inf) if excess < 0 else nearest
        return math.nextafter(nearest, 0) if excess > 0 else nearest

    return _compute(op, lambda a: np.array(list(map(root, a, np.sqrt(a)))), 1)


@decodes(f"(?:neg|abs)(?:(?:.ftz)?.(?:f32|{_F16})|.f64|.{_BF16})")
@decodes("sqrt.(?:(?:r[nzmp]|approx)(?:.ftz)?.f32|rn.f64)")
@decodes("(?:rsqrt|ex2|lg2|sin|cos).approx(?:.ftz)?.f32|rsqrt.approx(?:.ftz)?.f64")
@decodes(f"ex2.approx.(?:{_F16}|ftz.{_BF16})|tanh.approx.(?:f32|{_F16}|{_BF16})")
def _unary(op: Operands) -> Action:
    function, mode = _UNARY[op.opcode.mnemonic], op.opcode.pick(*_DIRECTED) or "rn"
    return _compute(op, _in_f64(function, mode) if op.opcode.type_name == "f32" else function, 1)


@decodes(f"(min|max)(?:.ftz)?(?:.NaN)?(?:.xorsign.abs)?.(?:f32|{_F16})")
@decodes(f"(min|max)(?:(?:.NaN)?(?:.xorsign.abs)?.{_BF16}|.f64)")
def _extreme(op: Operands, name: str) -> Action:
    function = extreme(name, keeps_nan=op.opcode.has("NaN"))

    def by_magnitude(a: Array, b: Array) -> Array:
        magnitude = function(np.abs(a), np.abs(b))
        return np.where(np.signbit(a) != np.signbit(b), -magnitude, magnitude)

    return _compute(op, by_magnitude if op.opcode.has("xorsign") else function, 2)


def extreme(name: str, *, keeps_nan: bool = False) -> _Function:
    """Returns PTX's `min` or `max`, for floats of any width."""
    pick = (_NAN_EXTREMES if keeps_nan else _EXTREMES)[name]

    def choose(a: Array, b: Array) -> Array:
        # Equal values may be the two zeros, and PTX orders -0 below +0.
        tie = np.where(np.signbit(a) == (name == "min"), a, b)
        # Multiplying quiets a signalling NaN, which C's fmin would not skip.
        return np.where(a == b, tie, pick(a * 1, b * 1))

    return choose


@decodes("copysign.(f32|f64)")
def _copy_sign(op: Operands, kind: str) -> Action:
    return op.compute(lambda sign, value: np.copysign(value, sign), kind, kind, kind)
