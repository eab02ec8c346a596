"""Encode the `CUtensorMap` that a kernel takes by value."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from layoutsmt.cuda.calls import MISSING_FUNCTION, DriverError, call, check, constant

TENSOR_MAP_BYTES = 128
# The encoder's manual asks for 64, and CUDA 13's header declares the type with 128.
_ALIGN_BYTES = 128
_ENCODER = "cuTensorMapEncodeTiled"
_ENCODER_VERSION = 12000
# A tiled copy moves bits and fills with zeros, so only an element's width matters.
_DATA_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}

_U32, _U64, _ENUM, _POINTER = ctypes.c_uint32, ctypes.c_uint64, ctypes.c_int, ctypes.c_void_p
_Encoder = ctypes.CFUNCTYPE(_ENUM, _POINTER, _ENUM, _U32, *[_POINTER] * 5, *[_ENUM] * 4)


class Matrix(NamedTuple):
    """A two-dimensional array on the device."""

    address: int
    shape: tuple[int, ...]
    element_bytes: int
    pitch_bytes: int


def aligned_buffer(size_bytes: int) -> ctypes.Array[ctypes.c_char]:
    """Zeroed host memory that is aligned for any kernel parameter."""
    storage = ctypes.create_string_buffer(size_bytes + _ALIGN_BYTES)
    offset_bytes = -ctypes.addressof(storage) % _ALIGN_BYTES
    return (ctypes.c_char * size_bytes).from_buffer(storage, offset_bytes)


def encode_tensor_map(matrix: Matrix, box: tuple[int, int], swizzle_bytes: int) -> bytes:
    """The work is all on the host, so it may be done while a graph is being captured."""
    encoded = aligned_buffer(TENSOR_MAP_BYTES)
    swizzle = f"{swizzle_bytes}B" if swizzle_bytes else "NONE"
    # Dimensions go innermost first, and the innermost has no stride.
    status = _encoder()(
        encoded,
        _option("CUtensorMapDataType", f"DATA_TYPE_{_DATA_TYPES[matrix.element_bytes]}"),
        len(matrix.shape),
        matrix.address,
        (_U64 * 2)(*reversed(matrix.shape)),
        (_U64 * 1)(matrix.pitch_bytes),
        (_U32 * 2)(*reversed(box)),
        (_U32 * 2)(1, 1),
        _option("CUtensorMapInterleave", "INTERLEAVE_NONE"),
        _option("CUtensorMapSwizzle", f"SWIZZLE_{swizzle}"),
        _option("CUtensorMapL2promotion", "L2_PROMOTION_L2_128B"),
        _option("CUtensorMapFloatOOBfill", "FLOAT_OOB_FILL_NONE"),
    )
    check(_ENCODER, status)
    return encoded.raw


@cache
def _encoder() -> Callable[..., int]:
    # The bindings' own wrapper hands the driver a misaligned buffer, so this bypasses it.
    entry, _ = call("cuGetProcAddress", _ENCODER.encode(), _ENCODER_VERSION, 0)
    if not entry:
        raise DriverError(_ENCODER, MISSING_FUNCTION)
    return _Encoder(int(entry))


@cache
def _option(enumeration: str, name: str) -> int:
    return int(constant(enumeration, f"CU_TENSOR_MAP_{name}"))
