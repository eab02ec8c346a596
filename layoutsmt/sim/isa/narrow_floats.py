"""The floats of a byte or less: fp8, fp6, fp4, and the two types of block scale.

A *code* is an element's bits, at the low end of a byte. Each format is a table of its values.

>>> decode("e2m1", nibbles(np.array([0x91, 0x7F], np.uint8))).tolist()
[0.5, -0.5, -6.0, 6.0]
>>> encode("e2m1", np.array([0.25, 0.75, -100.0], np.float32)).tolist()
[0, 2, 15]
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from layoutsmt.ptx.types import Array, Bytes


class _Format(NamedTuple):
    """The last `specials` magnitudes are NaN, but for the first of several, which is infinity."""

    exponent_bits: int
    fraction_bits: int
    specials: int = 0
    is_signed: bool = True


# From the PTX ISA's "Alternate Floating-Point Data Formats".
_FORMATS = {
    "e4m3": _Format(4, 3, specials=1),
    "e5m2": _Format(5, 2, specials=4),
    "e2m3": _Format(2, 3),
    "e3m2": _Format(3, 2),
    "e2m1": _Format(2, 1),
    "ue4m3": _Format(4, 3, specials=1, is_signed=False),
    "ue8m0": _Format(8, 0, specials=1, is_signed=False),
}
NARROW_FLOATS = tuple(_FORMATS)


def code_bits(type_name: str) -> int:
    form = _FORMATS[type_name]
    return form.is_signed + form.exponent_bits + form.fraction_bits


@cache
def _magnitudes(type_name: str) -> Array:
    """Returns the value of each code that has no sign, in f64."""
    exponent_bits, fraction_bits, specials, _ = _FORMATS[type_name]
    exponents, fractions = np.divmod(
        np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits
    )
    # With no fraction, there are no subnormals, and no zero.
    is_subnormal = (exponents == 0) & (fraction_bits > 0)
    significands = ~is_subnormal + fractions / (1 << fraction_bits)
    values: Array = significands * 2.0 ** (exponents + is_subnormal + 1 - (1 << exponent_bits - 1))
    values[len(values) - specials :] = np.nan
    if specials > 1:
        values[-specials] = np.inf
    return values


@cache
def _table(type_name: str) -> Array:
    values = _magnitudes(type_name)
    signed = np.concatenate([values, -values]) if _FORMATS[type_name].is_signed else values
    return np.resize(signed, 256).astype(np.float32)


def decode(type_name: str, codes: Bytes) -> Array:
    """Returns the values as f32, which holds them all. Bits above a code are ignored."""
    return _table(type_name).take(codes)


def encode(type_name: str, values: Array) -> Bytes:
    """Rounds to nearest even in a signed format, as `.rn.satfinite` does.

    A NaN becomes the highest positive code, which in fp6 and fp4 is the largest value.
    """
    middles, magnitudes = _midpoints(type_name), np.abs(values)
    below, above = (middles.searchsorted(magnitudes, side) for side in ("left", "right"))
    sign = 1 << code_bits(type_name) - 1
    codes: Bytes = (np.where(below % 2, above, below) + sign * np.signbit(values)).astype(np.uint8)
    codes[np.isnan(values)] = sign - 1
    return codes


@cache
def _midpoints(type_name: str) -> Array:
    finite = _magnitudes(type_name)[np.isfinite(_magnitudes(type_name))]
    middles: Array = ((finite[:-1] + finite[1:]) / 2).astype(np.float32)
    return middles


def nibbles(packed: Bytes) -> Bytes:
    """Splits the bytes along the last axis into fp4 codes. The low four bits come first."""
    codes = np.stack([packed & 15, packed >> 4], axis=-1)
    return codes.reshape(*packed.shape[:-1], -1)


def unpadded(type_name: str, chunks: Bytes) -> Bytes:
    """Returns the 16 codes in each 16 bytes of `.b4x16_p64`, `.b6x16_p32` or plain fp8.

    The codes lie end to end from the lowest bit, and the padding follows them.
    """
    if (bits := code_bits(type_name)) == 8:
        return chunks
    data = chunks.reshape(-1, 16)[:, : 2 * bits]
    if bits == 4:
        return nibbles(data).reshape(chunks.shape)
    stream = np.unpackbits(data, axis=1, bitorder="little").reshape(-1, bits)
    return np.packbits(stream, axis=1, bitorder="little").reshape(chunks.shape)
