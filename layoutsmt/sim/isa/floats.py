"""Floating-point arithmetic in f64, f32, f16 and bf16, the last three alone or in packed pairs.

What numpy cannot round rightly is computed in f64 and rounded once, or for f64 left to `doubles`.
The `.approx` instructions give the rounded true value.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.isa import doubles, rounding
from layoutsmt.sim.isa.doubles import FORMULAS
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.integer import select
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes

_Function = Callable[..., Array]

_F16, _BF16 = "f16(?:x2)?", "bf16(?:x2)?"
_DIRECTED = ("rz", "rm", "rp")
# An f64's sign and exponent, and an f32's fraction. What follows them in a tie is 100...0.
_ABOVE_TIE_BITS = np.array(12 + 23, np.int64)
_TIE = -(2**63)
# Times this, an f32's bits lose their sign, a zero stays 0, and the tiniest values are the largest.
_TINY_ON_TOP = np.array(2**32 - 2, np.uint32)
_SMALLEST_NORMAL_ON_TOP = 2**32 - 2**24
# For bf16, these round the same by way of f32, which has over twice its precision.
_SAFE_IN_F32 = ("add", "sub", "mul", "min", "max", "neg", "abs")
_ONE = np.array(1, np.float32)
_EXTREMES: dict[str, _Function] = {"min": np.fmin, "max": np.fmax}
_NAN_EXTREMES: dict[str, _Function] = {"min": np.minimum, "max": np.maximum}
_CLAMPS: dict[str, _Function] = {"sat": rounding.saturate, "relu": rounding.rectify}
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
    """Applies `.ftz`, `.sat` and `.relu` around a function. Halves are given to it widened."""
    opcode, kind = op.opcode, op.opcode.type_name
    flush: _Function = rounding.flush_subnormals if opcode.has("ftz") else np.asarray
    clamp = _CLAMPS.get(opcode.pick(*_CLAMPS), np.asarray)
    element = kind.removesuffix("x2")
    wide = np.float32 if element == "bf16" and opcode.mnemonic in _SAFE_IN_F32 else np.float64

    def modified(*values: Array) -> Array:
        return clamp(flush(function(*map(flush, values))))

    def on_halves(*registers: Array) -> Array:
        exact = function(*(flush(unpack(x, element)).astype(wide) for x in registers))
        return pack(flush(rounding.round_to(clamp(exact), DTYPES[element], "rn")))

    whole = modified if opcode.has("ftz", "sat") else function

    def on_pairs(*registers: Array) -> Array:
        return whole(*(unpack(x, "f32").ravel() for x in registers)).view(np.uint64)

    def on_mixed(*values: Array) -> Array:
        return whole(*(x.astype(np.float32, copy=False) for x in values))

    if len(opcode.types) == 2:
        return op.compute(on_mixed, "f32", *[kind] * (inputs - 1), "f32")
    if element in ("f16", "bf16"):
        return op.compute(on_halves, *[f"b{bit_width(kind)}"] * (1 + inputs))
    # Only f32 is batched, for the long runs of `fma` in an sgemm's mainloop.
    # Neighbours of one opcode run as one, so a `min` of three must not be among those of two.
    is_usual = inputs < 3 or opcode.mnemonic not in _EXTREMES
    decode = op.elementwise if element == "f32" and is_usual else op.compute
    return decode(on_pairs if kind == "f32x2" else whole, *[kind] * (1 + inputs))


@decodes("(?:add|sub|mul)(?:.r[nzmp])?(?:(?:.ftz)?(?:.sat)?.f32|.f64)")
@decodes("(?:fma|mad).r[nzmp](?:(?:.ftz)?(?:.sat)?.f32|.f64)")
@decodes("(?:div|rcp).(?:r[nzmp].f64|(?:r[nzmp]|approx)(?:.ftz)?.f32)")
@decodes("div.full(?:.ftz)?.f32|rcp.approx.ftz.f64")
@decodes(f"(?:add|sub|mul)(?:.rn)?(?:(?:.ftz)?(?:.sat)?.{_F16}|.{_BF16})")
@decodes(f"fma.rn(?:(?:.ftz)?(?:.sat|.relu)?.{_F16}|(?:.relu)?.{_BF16})")
@decodes("(?:(?:add|sub|mul)(?:.r[nzmp])?|fma.r[nzmp])(?:.ftz)?.f32x2")
@decodes("(?:(?:add|sub)(?:.r[nzmp])?|fma.r[nzmp])(?:.sat)?.f32.b?f16")
def _arithmetic(op: Operands) -> Action:
    kind, mode = op.opcode.types[0], op.opcode.pick(*_DIRECTED) or "rn"
    name = "fma" if op.opcode.mnemonic == "mad" else op.opcode.mnemonic
    inputs, function = FORMULAS[name]
    if kind == "f64" and (mode != "rn" or name == "fma"):
        function = partial(doubles.rounded, name, mode)
    elif mode != "rn":
        function = _in_f64(_for_rounding(name, mode), mode)
    elif name == "fma" and kind.startswith("f32"):
        function = _nearest_fma
    # With f16's short exponent, a sum that f64 cannot hold is never near a tie.
    elif name == "fma" and kind.startswith("bf16"):
        function = _for_rounding(name, mode)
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
    return sums.get(name, FORMULAS[name][1])


def _in_f64(function: _Function, mode: str) -> _Function:
    return lambda *values: rounding.round_to(
        function(*(value.astype(np.float64) for value in values)), DTYPES["f32"], mode
    )


def _nearest_fma(a: Array, b: Array, c: Array) -> Array:
    """Computes f32's `fma.rn` in f64, which rounds wrongly only by way of a tie between two f32.

    A tie shows in the low bits, unless the result is subnormal. A NaN looks like neither. This is
    the hottest instruction, so both are sought with `argmin` and `argmax`, the cheapest reductions.
    """
    total = a.astype(np.float64)
    total *= b.astype(np.float64)
    total += c.astype(np.float64)
    result = total.astype(np.float32)
    low_bits = total.view(np.int64)
    low_bits <<= _ABOVE_TIE_BITS
    tininess = result.view(np.uint32) * _TINY_ON_TOP
    has_tie = low_bits.item(low_bits.argmin()) == _TIE
    if not has_tie and tininess.item(tininess.argmax()) < _SMALLEST_NORMAL_ON_TOP:
        return result
    lanes = np.flatnonzero((low_bits == _TIE) | (tininess >= _SMALLEST_NORMAL_ON_TOP))
    product = a[lanes].astype(np.float64) * b[lanes]
    result[lanes] = rounding.sum_for_rounding(product, c[lanes].astype(np.float64), "rn")
    return result


@decodes("sqrt.(rz|rm|rp).f64")
def _directed_root(op: Operands, mode: str) -> Action:
    return _compute(op, partial(doubles.directed_root, mode), 1)


@decodes(f"(?:neg|abs)(?:(?:.ftz)?.(?:f32|{_F16})|.f64|.{_BF16})")
@decodes("sqrt.(?:(?:r[nzmp]|approx)(?:.ftz)?.f32|rn.f64)")
@decodes("(?:rsqrt|ex2|lg2|sin|cos).approx(?:.ftz)?.f32|rsqrt.approx(?:.ftz)?.f64")
@decodes(f"ex2.approx.(?:{_F16}|ftz.{_BF16})|tanh.approx.(?:f32|{_F16}|{_BF16})")
def _unary(op: Operands) -> Action:
    function, mode = _UNARY[op.opcode.mnemonic], op.opcode.pick(*_DIRECTED) or "rn"
    return _compute(op, _in_f64(function, mode) if op.opcode.type_name == "f32" else function, 1)


@decodes(f"(min|max)(?:.ftz)?(?:.NaN)?(?:.xorsign.abs)?.(?:f32|{_F16})")
@decodes(f"(min|max)(?:(?:.NaN)?(?:.xorsign.abs)?.{_BF16}|.f64)")
@decodes("(min|max)(?:.ftz)?(?:.NaN)?.abs.f32")
def _extreme(op: Operands, name: str) -> Action:
    function = extreme(name, keeps_nan=op.opcode.has("NaN"))
    may_take_three = op.opcode.type_name == "f32" and not op.opcode.has("xorsign")
    if may_take_three and (op.opcode.has("abs") or len(op.statement.operands) == 4):
        given = np.abs if op.opcode.has("abs") else np.asarray
        return _compute(op, lambda *values: reduce(function, map(given, values)), 3)

    def by_magnitude(a: Array, b: Array) -> Array:
        magnitude = function(np.abs(a), np.abs(b))
        return select(np.signbit(a) != np.signbit(b), -magnitude, magnitude)

    return _compute(op, by_magnitude if op.opcode.has("xorsign") else function, 2)


def extreme(name: str, *, keeps_nan: bool = False) -> _Function:
    """Returns PTX's `min` or `max`, for f32 or f64."""
    pick = (_NAN_EXTREMES if keeps_nan else _EXTREMES)[name]
    # Equal values may be the two zeros, and PTX orders -0 below +0.
    join = np.bitwise_or if name == "min" else np.bitwise_and

    def choose(a: Array, b: Array) -> Array:
        # Multiplying quiets a signalling NaN, which C's fmin would not skip.
        picked, is_tie = pick(a * _ONE, b * _ONE), a == b
        if not np.count_nonzero(is_tie):
            return picked
        return select(is_tie, join(rounding.bits_of(a), rounding.bits_of(b)).view(a.dtype), picked)

    return choose


@decodes("copysign.(f32|f64)")
def _copy_sign(op: Operands, kind: str) -> Action:
    return op.compute(lambda sign, value: np.copysign(value, sign), kind, kind, kind)
