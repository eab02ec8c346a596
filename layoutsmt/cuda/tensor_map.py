"""Encode a `TensorMap` as the `CUtensorMap` that a kernel takes by value."""

import ctypes

from layoutsmt.cuda.calls import MISSING_FUNCTION, DriverError, call, check, constant
from layoutsmt.ptx import TensorMap

TENSOR_MAP_BYTES = 128
# The encoder's manual asks for 64, and CUDA 13's header declares the type with 128.
_ALIGN_BYTES = 128
_ENCODER = "cuTensorMapEncodeTiled"
_ENCODER_VERSION = 12000
# A tiled copy moves bits and fills with zeros, so only an element's width matters.
_DATA_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}

_U32, _U64, _ENUM, _POINTER = ctypes.c_uint32, ctypes.c_uint64, ctypes.c_int, ctypes.c_void_p
_Encoder = ctypes.CFUNCTYPE(_ENUM, _POINTER, _ENUM, _U32, *[_POINTER] * 5, *[_ENUM] * 4)


def aligned_buffer(size_bytes: int) -> ctypes.Array[ctypes.c_char]:
    """Zeroed host memory that is aligned for any kernel parameter."""
    storage = ctypes.create_string_buffer(size_bytes + _ALIGN_BYTES)
    offset_bytes = -ctypes.addressof(storage) % _ALIGN_BYTES
    return (ctypes.c_char * size_bytes).from_buffer(storage, offset_bytes)


def encode_tensor_map(tensor_map: TensorMap, device_address: int) -> bytes:
    """The map of an array whose device copy is at `device_address`."""
    # The bindings' own wrapper hands the driver a misaligned buffer, so this call bypasses it.
    entry, _ = call("cuGetProcAddress", _ENCODER.encode(), _ENCODER_VERSION, 0)
    if not entry:
        raise DriverError(_ENCODER, MISSING_FUNCTION)
    array, encoded = tensor_map.array, aligned_buffer(TENSOR_MAP_BYTES)
    swizzle = f"{tensor_map.swizzle_bytes}B" if tensor_map.swizzle_bytes else "NONE"
    # Dimensions go innermost first, and the innermost has no stride.
    status = _Encoder(int(entry))(
        encoded,
        _option("CUtensorMapDataType", f"DATA_TYPE_{_DATA_TYPES[array.itemsize]}"),
        array.ndim,
        device_address,
        (_U64 * 2)(*reversed(array.shape)),
        (_U64 * 1)(array.strides[0]),
        (_U32 * 2)(*reversed(tensor_map.box)),
        (_U32 * 2)(1, 1),
        _option("CUtensorMapInterleave", "INTERLEAVE_NONE"),
        _option("CUtensorMapSwizzle", f"SWIZZLE_{swizzle}"),
        _option("CUtensorMapL2promotion", "L2_PROMOTION_L2_128B"),
        _option("CUtensorMapFloatOOBfill", "FLOAT_OOB_FILL_NONE"),
    )
    check(_ENCODER, status)
    return encoded.raw


def _option(enumeration: str, name: str) -> int:
    return int(constant(enumeration, f"CU_TENSOR_MAP_{name}"))
