"""Load a kernel and bind its arguments once, so that each launch is a single driver call.

Turn the argument list of `run_ptx` into the parameters of a kernel on the GPU.

Load a cubin into the current context, and find its kernels.

Encode the `CUtensorMap` that a kernel takes by value.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.cuda.calls import (
    DEFAULT_STREAM,
    MISSING_FUNCTION,
    DriverError,
    call,
    check,
    clean_up,
    constant,
    owned,
)
from layoutsmt.cuda.memory import Array, DeviceArrays, are_aliased
from layoutsmt.errors import LayoutError
from layoutsmt.sim import TensorMap
from layoutsmt.text import quote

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


_ELF_MAGIC = b"\x7fELF"


class Function(NamedTuple):
    handle: Any
    parameter_bytes: tuple[int, ...]


@contextmanager
def loaded_module(cubin: bytes) -> Iterator[Any]:
    if not isinstance(cubin, bytes) or not cubin.startswith(_ELF_MAGIC):
        raise LayoutError("this is not a cubin; pass compile_cuda(source, gpu.arch).cubin")
    with owned("cuModuleLoadData", "cuModuleUnload", cubin) as module:
        yield module


def find_function(module: Any, kernel: str, shared_bytes: int) -> Function:
    """The kernel, allowed this much dynamic shared memory."""
    try:
        handle = call("cuModuleGetFunction", module, kernel.encode())
    except DriverError as error:
        if error.code != "CUDA_ERROR_NOT_FOUND":
            raise
        raise LayoutError(
            f'the cubin has no kernel {quote(kernel)}; check the name, and declare it extern "C"'
        ) from error
    if shared_bytes:
        # Static memory counts towards the default 48 KB too, so this is set for any size.
        limit = constant("CUfunction_attribute", "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES")
        call("cuFuncSetAttribute", handle, limit, shared_bytes)
    return Function(handle, _parameter_bytes(handle))


def _parameter_bytes(handle: Any) -> tuple[int, ...]:
    """The driver marks the end of the list by refusing the next index."""
    sizes_bytes: list[int] = []
    while True:
        try:
            _, size_bytes = call("cuFuncGetParamInfo", handle, len(sizes_bytes))
        except DriverError as error:
            if error.code != "CUDA_ERROR_INVALID_VALUE":
                raise
            return tuple(sizes_bytes)
        sizes_bytes.append(size_bytes)


Extents = int | Sequence[int]


class Launch:
    """A kernel with its arguments on the GPU. Calling it enqueues it on the default stream."""

    def __init__(
        self, function: Any, geometry: Sequence[int], parameters: Parameters, memory: DeviceArrays
    ) -> None:
        self._call_args = (function, *geometry, DEFAULT_STREAM, parameters.address, 0)
        self._parameters = parameters
        self._memory = memory
        self._is_open = True

    def __call__(self) -> None:
        self._check_open()
        call("cuLaunchKernel", *self._call_args)

    def upload(self, *arrays: Array) -> None:
        """Copy these arguments to the GPU again; by default, all of them."""
        self._check_open()
        for array in arrays or self._parameters.arrays:
            self._memory.upload(array)

    def download(self, *arrays: Array) -> None:
        """Wait for the GPU, then copy these arguments back in place; by default, all writeable.

        A kernel's fault surfaces here, as a `DriverError`.
        """
        self._check_open()
        call("cuCtxSynchronize")
        for array in arrays or [item for item in self._parameters.arrays if item.flags.writeable]:
            self._memory.download(array)

    def _check_open(self) -> None:
        if not self._is_open:
            raise LayoutError("this launch has been freed; use it inside its `with` block")

    def _close(self) -> None:
        self._is_open = False
        clean_up("cuCtxSynchronize")  # Its code and its arrays must outlive a running kernel.


@contextmanager
def prepare_launch(
    memory: DeviceArrays,
    cubin: bytes,
    kernel: str,
    grid: Extents,
    block: Extents,
    shared_bytes: int,
    args: Sequence[Argument],
) -> Iterator[Launch]:
    shared_bytes = _count("shared_bytes", shared_bytes, minimum=0)
    geometry = (*_shape("grid", grid), *_shape("block", block), shared_bytes)
    with ExitStack() as stack:
        function = find_function(stack.enter_context(loaded_module(cubin)), kernel, shared_bytes)
        parameters = Parameters(
            args, function.parameter_bytes, lambda array: stack.enter_context(memory.hold(array))
        )
        launch = Launch(function.handle, geometry, parameters, memory)
        stack.callback(launch._close)
        yield launch


def _count(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, int | np.integer) or not minimum <= int(value) < 2**31:
        raise LayoutError(f"{name} must be an integer from {minimum} to 2^31 - 1: {quote(value)}")
    return int(value)


def _shape(name: str, value: Extents) -> list[int]:
    extents = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(extents) <= 3:
        raise LayoutError(f"{name} must have one to three extents, not {len(extents)}")
    return [_count(f"an extent of {name}", extent, minimum=1) for extent in (*extents, 1, 1)[:3]]
