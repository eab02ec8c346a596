"""Conversion by `cvt`, between integers, and floats of 16 bits or more."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.rounding import flush_subnormals, rectify, round_integers, round_to, saturate
from layoutsmt.sim.isa.spellings import decodes

_INTEGERS = "[su]8|[su]16|[su]32|[su]64"
_FLOATS = "f16|bf16|f32|f64"
_FTZ_SAT = "(?:.ftz)?(?:.sat)?"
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
}
_CLAMPS = "(?:.relu|.satfinite(?:.relu)?)"
_TF32_DROPPED_BITS = 13
_DROPPED_BITS = {"f16": 13, "bf16": 16}


def _convert(op: Operands, function: Callable[[Array], Array], to: str, source: str) -> Action:
    target, operand = op.take(2)
    write, read = op.writer(target, to, loose=True), op.reader(operand, source, loose=True)
    return lambda warp, lanes: write(warp, lanes, function(read(warp)))


@decodes(f"cvt(.sat)?.({_INTEGERS}).({_INTEGERS})")
def _resize(op: Operands, sat: str, to: str, source: str) -> Action:
    limits = np.iinfo(DTYPES[to]), np.iinfo(DTYPES[source])
    low, high = max(limit.min for limit in limits), min(limit.max for limit in limits)
    return _convert(op, lambda a: (a.clip(low, high) if sat else a).astype(DTYPES[to]), to, source)


# No integer is subnormal, so `.ftz` changes nothing.
@decodes(f"cvt.(r[nzmp]){_FTZ_SAT}.({_FLOATS}).({_INTEGERS})")
def _from_integer(op: Operands, mode: str, to: str, source: str) -> Action:
    saturates = op.opcode.has("sat")

    def convert(values: Array) -> Array:
        return round_integers(values.clip(0, 1) if saturates else values, DTYPES[to], mode)

    return _convert(op, convert, to, source)


# The result is clamped to the integer's range with or without `.sat`.
@decodes(f"cvt.(r[nzmp]i)(?:.ftz)?(?:.sat)?.({_INTEGERS}).(f32)")
@decodes(f"cvt.(r[nzmp]i)(?:.sat)?.({_INTEGERS}).(f16|bf16|f64)")
def _to_integer(op: Operands, mode: str, to: str, source: str) -> Action:
    ftz = op.opcode.has("ftz")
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


@decodes(rf"cvt(?:.r[nzmp]i)?{_FTZ_SAT}.({_FLOATS}).(\1)")
@decodes(f"cvt{_FTZ_SAT}.(f32|f64).(f16|bf16)")
@decodes("cvt.r[nzmp](?:.ftz)?.(f32|f64).(bf16)")
@decodes(f"cvt{_FTZ_SAT}.(f64).(f32)")
@decodes(f"cvt.r[nzmp]{_FTZ_SAT}.(f16|bf16).(f32|f64)")
@decodes(f"cvt.r[nzmp]{_FTZ_SAT}.(f32).(f64)")
@decodes("cvt(?:.r[nzmp])?.(f16).(bf16)")
@decodes("cvt(?:.r[nzmp])?.(bf16).(f16)")
def _between_floats(op: Operands, to: str, source: str) -> Action:
    to_whole = _TO_WHOLE.get(op.opcode.pick(*_TO_WHOLE), np.asarray)
    direction = op.opcode.pick("rz", "rm", "rp") or "rn"
    ftz, sat = op.opcode.has("ftz"), op.opcode.has("sat")
    wide = np.float64 if source == "f64" else np.float32

    def flushed(values: Array) -> Array:
        return flush_subnormals(values) if ftz and values.dtype == np.float32 else values

    def convert(values: Array) -> Array:
        exact = to_whole(flushed(values).astype(wide, copy=False))
        return flushed(round_to(saturate(exact) if sat else exact, DTYPES[to], direction))

    return _convert(op, convert, to, source)


def _clamper(op: Operands, to: str) -> Callable[[Array], Array]:
    floor = rectify if op.opcode.has("relu") else np.asarray
    if op.opcode.has("satfinite"):
        return lambda values: floor(values).clip(-_LARGEST[to], _LARGEST[to])
    return floor


@decodes(f"cvt.(rn|rz){_CLAMPS}.(f16|bf16).f32")
def _clamp(op: Operands, mode: str, to: str) -> Action:
    clamp = _clamper(op, to)
    return _convert(op, lambda a: round_to(clamp(a), DTYPES[to], mode), to, "f32")


@decodes(f"cvt.(rn|rz){_CLAMPS}?.(f16|bf16)x2.f32")
def _round_pair(op: Operands, mode: str, to: str) -> Action:
    clamp = _clamper(op, to)

    def convert(high: Array, low: Array) -> Array:
        pairs = np.empty((len(low), 2), np.float32)
        pairs[:, 0], pairs[:, 1] = low, high
        return pack(round_to(clamp(pairs), DTYPES[to], mode))

    return op.compute(convert, "b32", "f32", "f32")


@decodes(f"cvt.rs{_CLAMPS}?.(f16|bf16)x2.f32")
def _round_stochastically(op: Operands, to: str) -> Action:
    """Rounds away from zero if adding the random bits to the dropped ones carries."""
    clamp, dtype, dropped_bits = _clamper(op, to), DTYPES[to], _DROPPED_BITS[to]

    def convert(high: Array, low: Array, random: Array) -> Array:
        exact = clamp(np.stack([low, high], 1)).astype(np.float64)
        cut = round_to(exact, dtype, "rz")
        # Two values that differ only in their last bit have one exponent.
        bits = cut.view(np.uint16)
        gap = np.abs((bits ^ 1).view(dtype).astype(np.float64) - cut.astype(np.float64))
        dropped = np.abs(exact - cut.astype(np.float64)) / gap
        added = (unpack(random, "b16") & (1 << dropped_bits) - 1) / 2**dropped_bits
        return pack(bits + (dropped + added >= 1))

    return op.compute(convert, "b32", "f32", "f32", "b32")


@decodes(f"cvt.(rna|rn|rz){_CLAMPS}?.tf32.f32")
def _to_tf32(op: Operands, mode: str) -> Action:
    clamp, half = _clamper(op, "tf32"), 1 << _TF32_DROPPED_BITS - 1

    def convert(values: Array) -> Array:
        bits = clamp(values).view(np.uint32)
        if mode == "rn":
            bits = bits + (half - 1) + (bits >> _TF32_DROPPED_BITS & 1)
        else:
            bits = bits + half * (mode == "rna")
        # A NaN's payload could carry into its sign, or be dropped whole.
        bits[np.isnan(values)] = 0x7FFFFFFF
        return bits >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS

    return op.compute(convert, "b32", "f32")


@decodes("cvt.pack.sat.([su])(16).s32")
@decodes("cvt.pack.sat.([su])(8|4|2).s32.b32")
def _pack_integers(op: Operands, sign: str, width: str) -> Action:
    bits = int(width)
    low = -(1 << bits - 1) if sign == "s" else 0

    def field(values: Array) -> Array:
        return values.clip(low, low + (1 << bits) - 1).view(np.uint32) & (1 << bits) - 1

    def convert(a: Array, b: Array, *rest: Array) -> Array:
        packed: Array = field(a) << bits | field(b) | (rest[0] << 2 * bits if rest else 0)
        return packed

    return op.compute(convert, "b32", "s32", "s32", *["b32"] * (bits < 16))
