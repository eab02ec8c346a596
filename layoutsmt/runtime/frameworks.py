"""What a call needs from torch, CuPy or numpy. The caller has imported the one that it uses."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from layoutsmt.cuda.plan import OUTPUT, DenseTensor
from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype

# The device of arrays on the host, as torch numbers it.
CPU = -1
# Types that a library may lack, and which may therefore be passed as their bytes.
_NARROW_FLOATS = ("e4m3", "e5m2", "e8m0", "ue4m3", "e2m1")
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
        self.dtypes = cache(self._dtypes)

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

    def _dtypes(self, dtype: DType) -> tuple[Any, ...]:
        """Returns the library's types that may hold a dtype, the most exact first."""
        names = [long_name(dtype), *["uint8"] * (dtype.name in _NARROW_FLOATS)]
        # DeepGEMM packs fp4 into int8.
        names += ["int8"] * (dtype.name == "e2m1")
        return tuple(x for x in map(self._dtype, names) if x is not None)

    def _dtype(self, name: str) -> Any:
        """Looks up a type by its `long_name`, or returns None."""
        try:
            return np.dtype(name)
        except TypeError:
            return None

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
    move = ".cuda()"

    def _is_placed(self, array: Any) -> bool:
        return bool(array.is_cuda)

    def view(self, name: str, array: Any) -> ArrayView:
        torch = self._module
        if not isinstance(array, torch.Tensor):
            raise self._foreign_array(name, array)
        if not self._is_placed(array):
            raise LayoutError(f"{name} is on the device {array.device}; move it with {self.move}")
        if array.requires_grad and torch.is_grad_enabled():
            raise LayoutError(
                f"{name} requires a gradient, which a kernel does not record; "
                "call it under torch.no_grad()"
            )
        if array.is_neg():
            raise LayoutError(f"{name} is negated only lazily; pass its .resolve_neg()")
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
        kind, place = self.dtypes(tensor.dtype)[0], "cpu" if device == CPU else f"cuda:{device}"
        array = self._module.empty(tensor.shape, dtype=kind, device=place)
        return array, array.data_ptr()

    def _dtype(self, name: str) -> Any:
        return getattr(self._module, name, None)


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
            array = self._module.empty(tensor.shape, self.dtypes(tensor.dtype)[0])
        return array, array.data.ptr

    def workspace(self, tensor: DenseTensor, device: int, stream: Any) -> tuple[Any, int]:
        array, address = self.empty(tensor, device, stream)
        if stream is None:
            stream = self._module.cuda.get_current_stream(device)
        # The null stream cannot capture, and asking it fails while another stream does.
        if stream.ptr and stream.is_capturing():
            _CAPTURED_WORKSPACES.append(array)
        return array, address


class _OnHost(Framework):
    """A library whose arrays the simulator takes. A call runs to its end, so it has no stream."""

    def stream_handle(self, stream: Any, device: int) -> int:
        if stream is not None:
            raise LayoutError("a kernel on the CPU takes no stream; leave it out")
        return 0


class _HostTorch(_OnHost, _Torch):
    move = ".cpu()"

    def _is_placed(self, array: Any) -> bool:
        return str(array.device) == "cpu"


class _NumPy(_OnHost):
    name = "numpy"
    densify = "numpy.ascontiguousarray of it"

    def view(self, name: str, array: Any) -> ArrayView:
        if not isinstance(array, np.ndarray):
            raise self._foreign_array(name, array)
        if name == OUTPUT and not array.flags.writeable:
            raise LayoutError(f"{name} is read-only; pass a writeable array")
        return ArrayView(array.ctypes.data, array.shape, array.dtype, CPU, array.flags.c_contiguous)

    def empty(self, tensor: DenseTensor, device: int, stream: Any) -> tuple[Any, int]:
        array = np.empty(tensor.shape, self.dtypes(tensor.dtype)[0])
        return array, array.ctypes.data


_ON_GPU = ("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)
_ON_HOST = ("numpy", "ndarray", _NumPy), ("torch", "Tensor", _HostTorch)


def framework_of(name: str, array: object, device: int) -> Framework:
    for package, array_type, kind in _ON_HOST if device == CPU else _ON_GPU:
        module = sys.modules.get(package)
        if module and isinstance(array, getattr(module, array_type)):
            return _framework(kind, module)
    wanted = "a numpy array" if device == CPU else "a torch or CuPy array on the GPU"
    raise LayoutError(f"{name} is a {type_name(array)}; pass {wanted}")


def long_name(dtype: DType) -> str:
    """Returns the name that numpy and torch share, such as "bfloat16". Only torch packs e2m1."""
    return "float4_e2m1fn_x2" if dtype.name == "e2m1" else numpy_dtype(dtype.name).name


def type_name(value: object) -> str:
    kind = type(value)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


@cache
def _framework(kind: Callable[[Any], Framework], module: Any) -> Framework:
    return kind(module)


def _misplaced_stream(found: int, wanted: int) -> LayoutError:
    return LayoutError(f"stream is on GPU {found}, but the kernel was loaded on GPU {wanted}")
