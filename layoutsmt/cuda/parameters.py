"""Encodes a kernel's arguments, tensor maps included, as the parameters that a launch takes."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from layoutsmt.cuda.calls import MISSING_FUNCTION, DriverError, call, check, constant
from layoutsmt.cuda.memory import Array
from layoutsmt.errors import LayoutError, require
from layoutsmt.sim import TensorMap

Argument = Array | TensorMap | int | float | np.generic

_POINTER_BYTES = 8
_TENSOR_MAP_BYTES = 128
# A tensor map's alignment. The encoder's manual asks for 64, and CUDA 13's header declares 128.
_ALIGN_BYTES = 128
_ENCODER = "cuTensorMapEncodeTiled"
_ENCODER_VERSION = 12000
# A tiled copy moves bits, so only a reduction or a fill with NaN needs more than a width.
_DATA_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}
_TYPED = {"s32": "INT32", "s64": "INT64", "bf16": "BFLOAT16"} | {
    f"f{bits}": f"FLOAT{bits}" for bits in (16, 32, 64)
}

_U32, _U64, _ENUM, _POINTER = ctypes.c_uint32, ctypes.c_uint64, ctypes.c_int, ctypes.c_void_p
_Encoder = ctypes.CFUNCTYPE(_ENUM, _POINTER, _ENUM, _U32, *[_POINTER] * 5, *[_ENUM] * 4)


class ParameterBlock:
    """The `void**` that a launch takes, at `address`, with the values that it points at.

    The driver reads as many bytes from each as the kernel declares, and checks nothing, so each
    argument is checked here against its parameter's size. A host array needs `hold`, which gives
    its device address.
    """

    def __init__(
        self,
        args: Sequence[Argument],
        sizes_bytes: Sequence[int],
        hold: Callable[[Array], int] | None = None,
    ) -> None:
        if len(args) != len(sizes_bytes):
            raise LayoutError(f"the kernel takes {len(sizes_bytes)} arguments, not {len(args)}")
        sized = enumerate(zip(args, sizes_bytes, strict=True))
        values = (_encode(f"args[{index}]", *pair, hold) for index, pair in sized)
        slots = [value + bytes(-len(value) % _ALIGN_BYTES) for value in values]
        self._storage = _aligned_buffer(sum(map(len, slots)))
        self._storage.raw = b"".join(slots)
        *addresses, _ = accumulate(map(len, slots), initial=ctypes.addressof(self._storage))
        self._pointers = (ctypes.c_void_p * len(slots))(*addresses)
        self.address = ctypes.addressof(self._pointers) if slots else 0


def _encode(
    name: str, value: object, size_bytes: int, hold: Callable[[Array], int] | None
) -> bytes:
    match value:
        case TensorMap(np.ndarray() as array) if hold and size_bytes == _TENSOR_MAP_BYTES:
            require(not value.lower_corner, f"{name} is an im2col map, which only a trace takes")
            tiled = value.at(hold(array))
            strides_bytes = *tiled.strides_bytes, array.itemsize
            return encode_tensor_map(
                tiled.address,
                tiled.shape,
                strides_bytes,
                tiled.box,
                tiled.swizzle_bytes,
                data_type=tiled.packing or _TYPED.get(tiled.type_name),
                element_strides=tiled.element_strides,
                nan_fill=tiled.nan_fill,
                swizzle_atom_bytes=tiled.swizzle_atom_bytes,
            )
        case np.ndarray() if hold and size_bytes == _POINTER_BYTES:
            if not value.flags.c_contiguous:
                raise LayoutError(f"{name} is not C-contiguous; pass numpy.ascontiguousarray of it")
            return hold(value).to_bytes(size_bytes, "little")
        case np.generic():
            if value.nbytes == size_bytes:
                return np.asarray(value).tobytes()
        case int() if size_bytes <= _POINTER_BYTES:
            # A cubin does not say whether a parameter is signed, so either reading is accepted.
            bits = 8 * size_bytes
            if not -(1 << bits - 1) <= value < 1 << bits:
                raise LayoutError(f"{name} does not fit its parameter's {bits} bits")
            return (value % (1 << bits)).to_bytes(size_bytes, "little")
        case float() if size_bytes in (4, 8):
            return np.array(value, f"f{size_bytes}").tobytes()
    raise LayoutError(
        f"{name}, of type {type(value).__name__}, does not suit a parameter of {size_bytes} bytes; "
        "pass an array for a pointer, a TensorMap for a map by value, or a scalar of that width"
    )


def encode_tensor_map(
    address: int,
    shape: Sequence[int],
    strides_bytes: Sequence[int],
    box: Sequence[int],
    swizzle_bytes: int,
    *,
    data_type: str | None = None,
    element_strides: Sequence[int] = (),
    nan_fill: bool = False,
    swizzle_atom_bytes: int = 16,
) -> bytes:
    """Encodes a tensor's `CUtensorMap`. That is host work, and so allowed in a graph capture."""
    rank, (*pitches_bytes, element_bytes) = len(shape), strides_bytes
    fill = "NAN_REQUEST_ZERO_FMA" if nan_fill else "NONE"
    encoded = _aligned_buffer(_TENSOR_MAP_BYTES)
    swizzle = f"{swizzle_bytes}B" if swizzle_bytes else "NONE"
    swizzle += f"_ATOM_{swizzle_atom_bytes}B" * (swizzle_atom_bytes != 16)
    # Dimensions go innermost first, and the innermost has no stride.
    status = _encoder()(
        encoded,
        _option("CUtensorMapDataType", f"DATA_TYPE_{data_type or _DATA_TYPES[element_bytes]}"),
        rank,
        address,
        (_U64 * rank)(*reversed(shape)),
        (_U64 * rank)(*reversed(pitches_bytes)),
        (_U32 * rank)(*reversed(box)),
        (_U32 * rank)(*reversed(element_strides or [1] * rank)),
        _option("CUtensorMapInterleave", "INTERLEAVE_NONE"),
        _option("CUtensorMapSwizzle", f"SWIZZLE_{swizzle}"),
        _option("CUtensorMapL2promotion", "L2_PROMOTION_L2_128B"),
        _option("CUtensorMapFloatOOBfill", f"FLOAT_OOB_FILL_{fill}"),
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


def _aligned_buffer(size_bytes: int) -> ctypes.Array[ctypes.c_char]:
    """Allocates zeroed host memory that is aligned for any kernel parameter."""
    storage = ctypes.create_string_buffer(size_bytes + _ALIGN_BYTES)
    offset_bytes = -ctypes.addressof(storage) % _ALIGN_BYTES
    return (ctypes.c_char * size_bytes).from_buffer(storage, offset_bytes)
