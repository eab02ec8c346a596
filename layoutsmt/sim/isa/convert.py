"""`cvt`, between integers and floats of every width."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.forms import Forms
from layoutsmt.sim.isa.rounding import (
    flush_subnormals,
    integer_for_rounding,
    rectify,
    round_fraction,
    round_to,
    saturate,
)
from layoutsmt.sim.operands import Operands

FORMS = Forms()

_INTEGERS = "[su]8|[su]16|[su]32|[su]64"
_FLOATS = "f16|bf16|f32|f64"
_MODES = "rn|rz|rm|rp"
_TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
}
_LARGEST = {
    "f16": 65504.0,
    "bf16": (2 - 2**-7) * 2.0**127,
    "tf32": (2 - 2**-10) * 2.0**127,
    "e4m3": 448.0,
    "e5m2": 57344.0,
}
# The manual writes these two in either order.
_CLAMPS = "(.relu|.satfinite|.relu.satfinite|.satfinite.relu)"
_TF32_DROPPED_BITS = 13


def _convert(op: Operands, function: Callable[[Array], Array], to: str, source: str) -> Action:
    target, operand = op.take(2)
    write, read = op.writer(target, to, loose=True), op.reader(operand, source, loose=True)
    return lambda warp, lanes: write(warp, lanes, function(read(warp)))


@FORMS.add(f"cvt(.sat)?.({_INTEGERS}).({_INTEGERS})")
def _resize(op: Operands, sat: str, to: str, source: str) -> Action:
    limits = np.iinfo(DTYPES[to]), np.iinfo(DTYPES[source])
    low, high = max(limit.min for limit in limits), min(limit.max for limit in limits)
    return _convert(op, lambda a: (a.clip(low, high) if sat else a).astype(DTYPES[to]), to, source)


@FORMS.add(f"cvt.({_MODES}).({_FLOATS}).({_INTEGERS})")
def _from_integer(op: Operands, mode: str, to: str, source: str) -> Action:
    def convert(values: Array) -> Array:
        if bit_width(source) < 64 or (to, mode) == ("f64", "rn"):
            return round_to(values.astype(np.float64), DTYPES[to], mode)
        if to == "f64":
            return np.array([round_fraction(Fraction(value), mode) for value in values.tolist()])
        return round_to(integer_for_rounding(values), DTYPES[to], mode)

    return _convert(op, convert, to, source)


# The result is clamped to the integer's range with or without `.sat`.
@FORMS.add(f"cvt.(rni|rzi|rmi|rpi)(.ftz)?(?:.sat)?.({_INTEGERS}).(f32)")
@FORMS.add(f"cvt.(rni|rzi|rmi|rpi)()(?:.sat)?.({_INTEGERS}).(f16|bf16|f64)")
def _to_integer(op: Operands, mode: str, ftz: str, to: str, source: str) -> Action:
    dtype, limits = DTYPES[to], np.iinfo(DTYPES[to])
    is_long = 64 in (bit_width(to), bit_width(source))
    from_nan = np.array(is_long << bit_width(to) - 1, np.uint64).astype(dtype)

    def to_integer(values: Array) -> Array:
        whole = _TO_WHOLE[mode]((flush_subnormals(values) if ftz else values).astype(np.float64))
        result: Array = np.maximum(whole, float(limits.min)).astype(dtype)
        result[whole >= float(limits.max)] = limits.max
        result[np.isnan(whole)] = from_nan
        return result

    return _convert(op, to_integer, to, source)


@FORMS.add(rf"cvt(?:.(rni|rzi|rmi|rpi))?(.ftz)?(.sat)?.({_FLOATS}).(\4)")
@FORMS.add("cvt()(.ftz)?(.sat)?.(f32|f64).(f16|bf16)")
@FORMS.add("cvt()(.ftz)?(.sat)?.(f64).(f32)")
@FORMS.add(f"cvt.({_MODES})(.ftz)?(.sat)?.(f16|bf16).(f32|f64)")
@FORMS.add(f"cvt.({_MODES})(.ftz)?(.sat)?.(f32).(f64)")
@FORMS.add(f"cvt(?:.({_MODES}))?()().(f16).(bf16)")
@FORMS.add(f"cvt(?:.({_MODES}))?()().(bf16).(f16)")
def _between_floats(op: Operands, mode: str, ftz: str, sat: str, to: str, source: str) -> Action:
    def flushed(values: Array) -> Array:
        return flush_subnormals(values) if ftz and values.dtype == np.float32 else values

    def convert(values: Array) -> Array:
        exact = flushed(values).astype(np.float64 if source == "f64" else np.float32)
        exact = _TO_WHOLE[mode](exact) if mode in _TO_WHOLE else exact
        direction = mode if mode in ("rz", "rm", "rp") else "rn"
        return flushed(round_to(saturate(exact) if sat else exact, DTYPES[to], direction))

    return _convert(op, convert, to, source)


def _clamped(values: Array, clamps: str, to: str) -> Array:
    values = rectify(values) if ".relu" in clamps else values
    return values.clip(-_LARGEST[to], _LARGEST[to]) if ".satfinite" in clamps else values


@FORMS.add(f"cvt.(rn|rz){_CLAMPS}.(f16|bf16).f32")
def _clamp(op: Operands, mode: str, clamps: str, to: str) -> Action:
    return _convert(op, lambda a: round_to(_clamped(a, clamps, to), DTYPES[to], mode), to, "f32")


@FORMS.add(f"cvt.(rn|rz){_CLAMPS}?.(f16|bf16)x2.f32")
@FORMS.add("cvt.(rn)(.satfinite(?:.relu)?|.relu.satfinite).(e4m3|e5m2)x2.f32")
def _round_pair(op: Operands, mode: str, clamps: str, to: str) -> Action:
    def convert(high: Array, low: Array) -> Array:
        return pack(round_to(_clamped(np.array([low, high]).T, clamps, to), DTYPES[to], mode))

    return op.compute(convert, f"b{2 * bit_width(to)}", "f32", "f32")


@FORMS.add("cvt.rn(.satfinite(?:.relu)?|.relu.satfinite).(e4m3|e5m2)x2.(f16)x2")
@FORMS.add("cvt.rn(.relu)?.(f16)x2.(e4m3|e5m2)x2")
def _between_pairs(op: Operands, clamps: str, to: str, source: str) -> Action:
    def convert(pairs: Array) -> Array:
        exact = unpack(pairs, source).astype(np.float32)
        return pack(_clamped(exact, clamps, to).astype(DTYPES[to]))

    return _convert(op, convert, f"b{2 * bit_width(to)}", f"b{2 * bit_width(source)}")


@FORMS.add(f"cvt.(rna|rn|rz){_CLAMPS}?.tf32.f32")
def _to_tf32(op: Operands, mode: str, clamps: str) -> Action:
    half = 1 << _TF32_DROPPED_BITS - 1

    def convert(values: Array) -> Array:
        bits = _clamped(values, clamps, "tf32").view(np.uint32)
        to_even = half - 1 + (bits >> _TF32_DROPPED_BITS & 1)
        bias = to_even if mode == "rn" else half * (mode == "rna")
        # A NaN's payload could carry into its sign, or be dropped whole.
        bits = np.where(np.isnan(values), np.uint32(0x7FFFFFFF), bits + bias)
        return bits >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS

    return op.compute(convert, "b32", "f32")


@FORMS.add("cvt.pack.sat.([su])(16).s32")
@FORMS.add("cvt.pack.sat.([su])(8|4|2).s32.b32")
def _pack_integers(op: Operands, sign: str, width: str) -> Action:
    bits = int(width)
    low = -(1 << bits - 1) if sign == "s" else 0

    def field(values: Array) -> Array:
        return values.clip(low, low + (1 << bits) - 1).view(np.uint32) & (1 << bits) - 1

    def convert(a: Array, b: Array, *rest: Array) -> Array:
        packed: Array = field(a) << bits | field(b) | (rest[0] << 2 * bits if rest else 0)
        return packed

    return op.compute(convert, "b32", "s32", "s32", *["b32"] * (bits < 16))
