"""Turn the argument list of `run_ptx` into the parameters of a kernel on the GPU."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from layoutsmt.cuda.memory import Array, are_aliased
from layoutsmt.cuda.tensor_map import TENSOR_MAP_BYTES, aligned_buffer, encode_tensor_map
from layoutsmt.errors import LayoutError
from layoutsmt.ptx import TensorMap

Argument = Array | TensorMap | int | float | np.generic

_POINTER_BYTES = 8


class Parameters:
    """The `void**` that a launch takes, with the values that it points at.

    The driver reads as many bytes from each as the kernel declares, and checks nothing, so each
    argument is checked here against its parameter's size. `hold` gives an array's device address.
    """

    def __init__(
        self, args: Sequence[Argument], sizes_bytes: Sequence[int], hold: Callable[[Array], int]
    ) -> None:
        if not isinstance(args, list | tuple):
            raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
        if len(args) != len(sizes_bytes):
            raise LayoutError(f"the kernel takes {len(sizes_bytes)} arguments, not {len(args)}")
        self.arrays = _arrays(args)
        self._values = [aligned_buffer(size_bytes) for size_bytes in sizes_bytes]
        for index, (value, buffer) in enumerate(zip(args, self._values, strict=True)):
            buffer.raw = _encode(f"args[{index}]", value, len(buffer), hold)
        self._pointers = (ctypes.c_void_p * len(args))(*map(ctypes.addressof, self._values))
        self.address = ctypes.addressof(self._pointers) if args else 0


def _arrays(args: Sequence[Argument]) -> list[Array]:
    arrays = {
        index: value.array if isinstance(value, TensorMap) else value
        for index, value in enumerate(args)
        if isinstance(value, np.ndarray | TensorMap)
    }
    for first, second in combinations(arrays, 2):
        if are_aliased(arrays[first], arrays[second]):
            raise LayoutError(
                f"args[{first}] and args[{second}] overlap in part; pass a copy of one of them"
            )
    return list(arrays.values())


def _encode(name: str, value: object, size_bytes: int, hold: Callable[[Array], int]) -> bytes:
    match value:
        case TensorMap() if size_bytes == TENSOR_MAP_BYTES:
            return encode_tensor_map(value, hold(value.array))
        case np.ndarray() if size_bytes == _POINTER_BYTES:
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
