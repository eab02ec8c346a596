"""`cvt` to and from pairs of fp8, fp6, fp4 and block scales."""

from collections.abc import Callable
from functools import partial

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array, Bytes, pack, unpack
from layoutsmt.sim.isa import narrow_floats
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.rounding import rectify
from layoutsmt.sim.isa.spellings import decodes

_FP8, _BELOW_FP8 = "e4m3|e5m2", "e2m3|e3m2|e2m1"
_SCALE_NAN = 0xFF
# The bits of f32's infinity and of 2^-127, which is ue8m0's least value.
_INFINITY, _LEAST_SCALE = 0x7F800000, 0x00400000
_F32_FRACTION_BITS = 23


def _pair_type(element: str) -> str:
    """Two fp4 share a byte. Each fp6 has one to itself."""
    return "b8" if element == "e2m1" else "b16"


@decodes(f"cvt.rn.satfinite(?:.relu)?.({_FP8}|{_BELOW_FP8})x2.(f32|f16x2|bf16x2)")
def _to_elements(op: Operands, to: str, source: str) -> Action:
    floor = rectify if op.opcode.has("relu") else np.asarray
    return _narrow(op, lambda values: narrow_floats.encode(to, floor(values)), to, source)


@decodes("cvt.(rz|rp)(.satfinite)?.ue8m0x2.(f32|bf16x2)")
def _to_scales(op: Operands, mode: str, satfinite: str, source: str) -> Action:
    return _narrow(op, partial(_scale_codes, mode, bool(satfinite)), "ue8m0", source)


def _scale_codes(mode: str, saturates: bool, values: Array) -> Bytes:
    """A code is an f32's exponent. The sign is dropped, as in CUDA's `__nv_cvt_float_to_e8m0`."""
    bits = np.abs(values).view(np.uint32)
    codes: Bytes = (bits >> _F32_FRACTION_BITS).astype(np.uint8)
    if mode == "rp":
        is_inexact = bits % (1 << _F32_FRACTION_BITS) != 0
        codes += is_inexact & (bits > _LEAST_SCALE) & (bits < _INFINITY)
    if saturates:
        codes -= (codes == _SCALE_NAN) & (bits <= _INFINITY)
    return codes


def _narrow(op: Operands, encode: Callable[[Array], Bytes], to: str, source: str) -> Action:
    """Of two f32 sources, the first goes to the high half."""
    target, *sources = op.take(3 if source == "f32" else 2)
    write = op.writer(target, _pair_type(to), loose=True)
    reads = [op.reader(x, source, loose=True) for x in reversed(sources)]

    def convert(*registers: Array) -> Array:
        pairs = np.stack(registers, 1) if source == "f32" else unpack(registers[0], source[:-2])
        codes = encode(pairs.astype(np.float32, copy=False))
        return codes[:, 0] | codes[:, 1] << 4 if to == "e2m1" else pack(codes)

    return lambda warp, lanes: write(warp, lanes, convert(*(read(warp) for read in reads)))


@decodes(f"cvt.rn(?:.relu)?.(f16|bf16)x2.({_FP8}|{_BELOW_FP8})x2")
@decodes("cvt.rn.(bf16)x2.(ue8m0)x2")
def _widen(op: Operands, to: str, source: str) -> Action:
    target, operand = op.take(2)
    write = op.writer(target, "b32", loose=True)
    read = op.reader(operand, _pair_type(source), loose=True)
    floor = rectify if op.opcode.has("relu") else np.asarray

    def convert(pairs: Array) -> Array:
        held = unpack(pairs, "b8")
        codes = narrow_floats.nibbles(held) if source == "e2m1" else held
        return pack(floor(narrow_floats.decode(source, codes)).astype(DTYPES[to]))

    return lambda warp, lanes: write(warp, lanes, convert(read(warp)))
