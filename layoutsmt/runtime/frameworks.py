"""What a call needs from torch and from CuPy. Neither is imported: the caller has done that."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any, ClassVar, NamedTuple

from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype

# Workspaces in a CUDA graph are kept for ever: CuPy's pool would reuse them under a live graph.
_CAPTURED_WORKSPACES: list[object] = []


class ArrayView(NamedTuple):
    """An array as a kernel sees it. `dtype` is the framework's own."""

    address: int
    shape: tuple[int, ...]
    dtype: Any
    device: int
    is_dense: bool


class Framework(ABC):
    """The arrays, streams and allocator of one library."""

    name: ClassVar[str]
    densify: ClassVar[str]
    """How to make an array dense and row-major."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.dtype = cache(self._dtype)

    @abstractmethod
    def view(self, name: str, array: Any) -> ArrayView: ...

    @abstractmethod
    def stream_handle(self, stream: Any, device: int) -> int:
        """Returns the driver's handle of this stream, or for None of the current one."""

    @abstractmethod
    def empty(self, tensor: DenseTensor, device: int, stream: Any) -> tuple[Any, int]:
        """Allocates an array, and returns it with its address.

        Both allocators reuse memory in the order of the stream that was current when it was
        taken, so that must be the stream of the launch.
        """

    def workspace(self, tensor: DenseTensor, device: int, stream: Any) -> tuple[Any, int]:
        """Allocates, as `empty` does, an array that the caller drops after the launch.

        A graph that captures the launch needs it at every replay. torch sees to that with a pool
        that is private to the graph.
        """
        return self.empty(tensor, device, stream)

    @abstractmethod
    def _dtype(self, dtype: DType) -> Any: ...

    def _foreign_array(self, name: str, array: object) -> LayoutError:
        return LayoutError(
            f"{name} is a {type_name(array)}; pass a {self.name} array, as the first"
        )

    def _foreign_stream(self, stream: object) -> LayoutError:
        cuda = f"{self._module.__name__}.cuda"
        return LayoutError(
            f"stream is a {type_name(stream)}; pass a {cuda}.Stream, "
            f"or wrap a handle in {cuda}.ExternalStream"
        )


class _Torch(Framework):
    name = "torch"
    densify = "its .contiguous()"

    def view(self, name: str, array: Any) -> ArrayView:
        torch = self._module
        if not isinstance(array, torch.Tensor):
            raise self._foreign_array(name, array)
        if not array.is_cuda:
            raise LayoutError(f"{name} is on the device {array.device}; move it with .cuda()")
        if array.requires_grad and torch.is_grad_enabled():
            raise LayoutError(
                f"{name} requires a gradient, which a kernel does not record; "
                "call it under torch.no_grad()"
            )
        is_dense = array.layout == torch.strided and array.is_contiguous()
        address = array.data_ptr() if is_dense else 0
        return ArrayView(address, tuple(array.shape), array.dtype, array.get_device(), is_dense)

    def stream_handle(self, stream: Any, device: int) -> int:
        if stream is None:
            stream = self._module.cuda.current_stream(device)
        elif not isinstance(stream, self._module.cuda.Stream):
            raise self._foreign_stream(stream)
        elif stream.device.index != device:
            raise _misplaced_stream(stream.device.index, device)
        return int(stream.cuda_stream)

    def empty(self, tensor: DenseTensor, device: int, stream: Any) -> tuple[Any, int]:
        if stream is not None:
            with self._module.cuda.stream(stream):
                return self.empty(tensor, device, None)
        kind = self.dtype(tensor.dtype)
        array = self._module.empty(tensor.shape, dtype=kind, device=f"cuda:{device}")
        return array, array.data_ptr()

    def _dtype(self, dtype: DType) -> Any:
        return getattr(self._module, long_name(dtype))


class _CuPy(Framework):
    name = "CuPy"
    densify = "cupy.ascontiguousarray of it"

    def view(self, name: str, array: Any) -> ArrayView:
        if not isinstance(array, self._module.ndarray):
            raise self._foreign_array(name, array)
        is_dense = array.flags.c_contiguous
        return ArrayView(array.data.ptr, array.shape, array.dtype, array.device.id, is_dense)

    def stream_handle(self, stream: Any, device: int) -> int:
        cuda = self._module.cuda
        if stream is None:
            stream = cuda.get_current_stream(device)
        elif not isinstance(stream, cuda.Stream | cuda.ExternalStream):
            raise self._foreign_stream(stream)
        elif stream.device_id not in (device, -1):  # The default streams belong to every device.
            raise _misplaced_stream(stream.device_id, device)
        return int(stream.ptr)

    def empty(self, tensor: DenseTensor, device: int, stream: Any) -> tuple[Any, int]:
        with self._module.cuda.Device(device), nullcontext() if stream is None else stream:
            array = self._module.empty(tensor.shape, self.dtype(tensor.dtype))
        return array, array.data.ptr

    def workspace(self, tensor: DenseTensor, device: int, stream: Any) -> tuple[Any, int]:
        array, address = self.empty(tensor, device, stream)
        if stream is None:
            stream = self._module.cuda.get_current_stream(device)
        # The null stream cannot capture, and asking it fails while another stream does.
        if stream.ptr and stream.is_capturing():
            _CAPTURED_WORKSPACES.append(array)
        return array, address

    def _dtype(self, dtype: DType) -> Any:
        return numpy_dtype(dtype.name)


def framework_of(name: str, array: object) -> Framework:
    for package, array_type, kind in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)):
        module = sys.modules.get(package)
        if module and isinstance(array, getattr(module, array_type)):
            return _framework(kind, module)
    raise LayoutError(f"{name} is a {type_name(array)}; pass a torch or CuPy array on the GPU")


def long_name(dtype: DType) -> str:
    """Returns the name that numpy and torch share, such as "bfloat16"."""
    return numpy_dtype(dtype.name).name


def type_name(value: object) -> str:
    kind = type(value)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


@cache
def _framework(kind: Callable[[Any], Framework], module: Any) -> Framework:
    return kind(module)


def _misplaced_stream(found: int, wanted: int) -> LayoutError:
    return LayoutError(f"stream is on GPU {found}, but the kernel was loaded on GPU {wanted}")
