"""`cvt`, between integers, f32, f16 and bf16."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.instruction import Action
from layoutsmt.ptx.isa.forms import Forms
from layoutsmt.ptx.isa.rounding import flush_subnormals, integer_for_rounding, round_to, saturate
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.scalars import DTYPES, Array, bit_width

FORMS = Forms()

_INTEGERS = "[su]8|[su]16|[su]32|[su]64"
_TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
}


def _convert(op: Operands, function: Callable[[Array], Array], to: str, source: str) -> Action:
    target, operand = op.take(2)
    write, read = op.writer(target, to, loose=True), op.reader(operand, source, loose=True)
    return lambda warp, lanes: write(warp, lanes, function(read(warp)))


@FORMS.add(f"cvt(.sat)?.({_INTEGERS}).({_INTEGERS})")
def _resize(op: Operands, sat: str, to: str, source: str) -> Action:
    limits = np.iinfo(DTYPES[to]), np.iinfo(DTYPES[source])
    low, high = max(limit.min for limit in limits), min(limit.max for limit in limits)
    return _convert(op, lambda a: (a.clip(low, high) if sat else a).astype(DTYPES[to]), to, source)


@FORMS.add("cvt.(rn|rz|rm|rp).(f32|f16).([su]8|[su]16|[su]32)")
@FORMS.add("cvt.(rn|rz|rm|rp).(f16).(f32)")
@FORMS.add("cvt.(rn|rz).(bf16).(f32)")
def _round(op: Operands, mode: str, to: str, source: str) -> Action:
    return _convert(op, lambda a: round_to(a.astype(np.float64), DTYPES[to], mode), to, source)


@FORMS.add("cvt.(rn|rz|rm|rp).(f32).([su]64)")
def _round_long(op: Operands, mode: str, to: str, source: str) -> Action:
    return _convert(op, lambda a: round_to(integer_for_rounding(a), DTYPES[to], mode), to, source)


@FORMS.add("cvt.(f32).(f16|bf16)")
def _cast(op: Operands, to: str, source: str) -> Action:
    return _convert(op, lambda a: a.astype(DTYPES[to]), to, source)


@FORMS.add("cvt.rn.(f16).(bf16)")
@FORMS.add("cvt.rn.(bf16).(f16)")
def _between_halves(op: Operands, to: str, source: str) -> Action:
    return _convert(op, lambda a: a.astype(np.float32).astype(DTYPES[to]), to, source)


@FORMS.add("cvt.(rn|rz).(f16|bf16)x2.f32")
def _round_pair(op: Operands, mode: str, half: str) -> Action:
    def pack(high: Array, low: Array) -> Array:
        halves = round_to(np.array([low, high]).T.copy(), DTYPES[half], mode)
        return halves.view(np.uint32)[:, 0]

    return op.compute(pack, "b32", "f32", "f32")


@FORMS.add("cvt(?:.(rni|rzi|rmi|rpi))?(.ftz)?(.sat)?.f32.f32")
def _adjust(op: Operands, mode: str, ftz: str, sat: str) -> Action:
    def adjust(values: Array) -> Array:
        values = flush_subnormals(values) if ftz else values
        values = _TO_WHOLE[mode](values) if mode else values
        return saturate(values) if sat else values

    return _convert(op, adjust, "f32", "f32")


# The result is clamped to the integer's range with or without `.sat`.
@FORMS.add(f"cvt.(rni|rzi|rmi|rpi)(.ftz)?(?:.sat)?.({_INTEGERS}).f32")
def _to_integer(op: Operands, mode: str, ftz: str, to: str) -> Action:
    dtype, limits = DTYPES[to], np.iinfo(DTYPES[to])
    from_nan = np.array(1 << 63 if bit_width(to) == 64 else 0, np.uint64).astype(dtype)

    def to_integer(values: Array) -> Array:
        whole = _TO_WHOLE[mode](flush_subnormals(values) if ftz else values).astype(np.float64)
        result: Array = np.maximum(whole, float(limits.min)).astype(dtype)
        result[whole >= float(limits.max)] = limits.max
        result[np.isnan(whole)] = from_nan
        return result

    return _convert(op, to_integer, to, "f32")
