"""Finds a GPU, loads kernels on it, and launches them on numpy arrays.

For example:

    gpu = open_gpu()
    with gpu, gpu.prepare(cubin, kernel="add", grid=4, block=256, args=[a, out, 1024]) as launch:
        launch()
        launch.download(out)
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Self

import numpy as np

from layoutsmt.cuda.calls import (
    DEFAULT_STREAM,
    MISSING_FUNCTION,
    DriverError,
    call,
    clean_up,
    constant,
    owned,
)
from layoutsmt.cuda.memory import Array, DeviceArrays, are_aliased
from layoutsmt.cuda.parameters import Argument, ParameterBlock
from layoutsmt.errors import LayoutError
from layoutsmt.sim import TensorMap
from layoutsmt.text import quote

_Extents = int | Sequence[int]

_ELF_MAGIC = b"\x7fELF"
_NAME_BYTES = 256
# The errors that mean no such GPU, or no driver. Any other means that the GPU is broken.
_ABSENT = {
    MISSING_FUNCTION,
    "CUDA_ERROR_INVALID_DEVICE",
    "CUDA_ERROR_NO_DEVICE",
    "CUDA_ERROR_STUB_LIBRARY",
}


@dataclass(eq=False)
class GpuLaunch:
    """A kernel with its arguments on the GPU. Calling it enqueues it on the default stream."""

    _handle: Any
    _geometry: tuple[int, ...]
    _parameters: ParameterBlock
    _arrays: list[Array] = field(repr=False)
    _memory: DeviceArrays
    _is_open: bool = True

    def __call__(self) -> None:
        self._check_open()
        parameters = self._parameters.address
        call("cuLaunchKernel", self._handle, *self._geometry, DEFAULT_STREAM, parameters, 0)

    def upload(self, *arrays: Array) -> None:
        """Copies these arguments to the GPU again; by default, all of them."""
        self._check_open()
        for array in arrays or self._arrays:
            self._memory.upload(array)

    def download(self, *arrays: Array) -> None:
        """Waits for the GPU, then copies these arguments back; by default, all that are writeable.

        A kernel's fault surfaces here, as a `DriverError`.
        """
        self._check_open()
        call("cuCtxSynchronize")
        for array in arrays or [item for item in self._arrays if item.flags.writeable]:
            self._memory.download(array)

    def _check_open(self) -> None:
        if not self._is_open:
            raise LayoutError("this launch has been freed; use it inside its `with` block")

    def _close(self) -> None:
        self._is_open = False
        clean_up("cuCtxSynchronize")  # Its code and its arrays must outlive a running kernel.


@dataclass(frozen=True, eq=False)
class Gpu:
    """A device. Inside `with`, its primary context, the one that torch uses, is current.

    The blocks nest, and every method enters one. An outer block only saves the driver from
    destroying the context and building it again in between.
    """

    name: str
    arch: str
    multiprocessors: int
    l2_bytes: int
    _device: Any = field(repr=False)
    _memory: DeviceArrays = field(repr=False, default_factory=DeviceArrays)

    @property
    def index(self) -> int:
        """The GPU's number among the visible devices, as torch and CuPy count them."""
        return int(self._device)

    def __enter__(self) -> Self:
        context = call("cuDevicePrimaryCtxRetain", self._device)
        try:
            call("cuCtxPushCurrent", context)
        except DriverError:
            clean_up("cuDevicePrimaryCtxRelease", self._device)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        clean_up("cuCtxPopCurrent")
        clean_up("cuDevicePrimaryCtxRelease", self._device)

    @contextmanager
    def prepare(
        self,
        cubin: bytes,
        *,
        kernel: str,
        grid: _Extents,
        block: _Extents,
        shared_bytes: int = 0,
        args: Sequence[Argument] = (),
    ) -> Iterator[GpuLaunch]:
        """Loads a kernel and uploads its arguments, for the length of a `with` block.

        The keywords are those of `run_ptx`. A cubin records a parameter's width but not its type,
        so a Python int or float is passed as an integer or a float of that width, and a numpy
        scalar must have that width.

        An array that `resident` or another open launch holds is shared, and not uploaded again.
        So call `GpuLaunch.upload` on a shared output before checking it: it still holds the results
        of the last kernel.
        """
        shared_bytes = _count("shared_bytes", shared_bytes, minimum=0)
        geometry = (*_shape("grid", grid), *_shape("block", block), shared_bytes)
        arrays, memory = _arrays(args), self._memory
        with self, loaded_module(cubin) as module, ExitStack() as stack:
            handle, sizes = find_function(module, kernel, shared_bytes)
            parameters = ParameterBlock(args, sizes, lambda x: stack.enter_context(memory.hold(x)))
            launch = GpuLaunch(handle, geometry, parameters, arrays, memory)
            stack.callback(launch._close)
            yield launch

    @contextmanager
    def resident(self, *arrays: Array) -> Iterator[None]:
        """Uploads arrays once, for all the launches that are prepared inside the `with` block."""
        with self, ExitStack() as stack:
            for array in arrays:
                stack.enter_context(self._memory.hold(array))
            yield


def current_index() -> int:
    """Returns the device that this thread uses, as after `torch.cuda.set_device`, or else 0."""
    try:
        return int(call("cuCtxGetDevice"))
    except (DriverError, LayoutError):
        return 0


def open_gpu(index: int = 0) -> Gpu | None:
    """Opens a visible device, or returns None without one, a driver, or the `cuda` extra.

    A driver that fails raises `LayoutError`, so that nothing goes untimed by accident.
    """
    try:
        call("cuInit", 0)
        device = call("cuDeviceGet", index)
        major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        sizes = _attribute(device, "MULTIPROCESSOR_COUNT"), _attribute(device, "L2_CACHE_SIZE")
        name, _, _ = call("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")
    except LayoutError:
        return None
    except DriverError as error:
        if error.code in _ABSENT or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            return None
        raise LayoutError(
            f"cannot open GPU {index}: {error}; see what nvidia-smi says, or set "
            "CUDA_VISIBLE_DEVICES to nothing to work without a GPU"
        ) from None
    return Gpu(name.decode(), f"sm_{major}{minor}", *sizes, device)


def _attribute(device: Any, name: str) -> int:
    attribute = constant("CUdevice_attribute", f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", attribute, device))


def loaded_module(cubin: bytes) -> AbstractContextManager[Any]:
    if not isinstance(cubin, bytes) or not cubin.startswith(_ELF_MAGIC):
        raise LayoutError("this is not a cubin; pass compile_cuda(source, gpu.arch).cubin")
    return owned("cuModuleLoadData", "cuModuleUnload", cubin)


def find_function(module: Any, kernel: str, shared_bytes: int) -> tuple[Any, list[int]]:
    """Returns a kernel's handle and its parameters' sizes, and allows it this shared memory."""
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
    return handle, _parameter_bytes(handle)


def _parameter_bytes(handle: Any) -> list[int]:
    """Lists the parameters' sizes. The driver marks the end by refusing the next index."""
    sizes_bytes: list[int] = []
    while True:
        try:
            _, size_bytes = call("cuFuncGetParamInfo", handle, len(sizes_bytes))
        except DriverError as error:
            if error.code != "CUDA_ERROR_INVALID_VALUE":
                raise
            return sizes_bytes
        sizes_bytes.append(size_bytes)


def _arrays(args: Sequence[Argument]) -> list[Array]:
    if not isinstance(args, list | tuple):
        raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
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


def _count(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, int | np.integer) or not minimum <= int(value) < 2**31:
        raise LayoutError(f"{name} must be an integer from {minimum} to 2^31 - 1: {quote(value)}")
    return int(value)


def _shape(name: str, value: _Extents) -> list[int]:
    extents = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(extents) <= 3:
        raise LayoutError(f"{name} must have one to three extents, not {len(extents)}")
    return [_count(f"an extent of {name}", extent, minimum=1) for extent in (*extents, 1, 1)[:3]]
