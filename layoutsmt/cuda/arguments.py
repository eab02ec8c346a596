"""Turn the argument list of `run_ptx` into the parameters of a kernel on the GPU."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import accumulate, combinations

import numpy as np

from layoutsmt.cuda.memory import Array, are_aliased
from layoutsmt.cuda.tensor_map import TENSOR_MAP_BYTES, Matrix, aligned_buffer, encode_tensor_map
from layoutsmt.errors import LayoutError
from layoutsmt.ptx import TensorMap

Argument = Array | TensorMap | int | float | np.generic

_POINTER_BYTES = 8


class ParameterBlock:
    """The `void**` that a launch takes, at `address`, with the values that it points at."""

    def __init__(self, values: Sequence[bytes]) -> None:
        # Every value is aligned as a tensor map must be, which is enough for any parameter.
        slots = [value + bytes(-len(value) % TENSOR_MAP_BYTES) for value in values]
        self._storage = aligned_buffer(sum(map(len, slots)))
        self._storage.raw = b"".join(slots)
        *addresses, _ = accumulate(map(len, slots), initial=ctypes.addressof(self._storage))
        self._pointers = (ctypes.c_void_p * len(values))(*addresses)
        self.address = ctypes.addressof(self._pointers) if values else 0


class Parameters(ParameterBlock):
    """The parameters for arguments on the host.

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
        sized = enumerate(zip(args, sizes_bytes, strict=True))
        super().__init__([_encode(f"args[{index}]", *pair, hold) for index, pair in sized])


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
        case TensorMap(array, box, swizzle_bytes) if size_bytes == TENSOR_MAP_BYTES:
            matrix = Matrix(hold(array), array.shape, array.itemsize, array.strides[0])
            return encode_tensor_map(matrix, box, swizzle_bytes)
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
