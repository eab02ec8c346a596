"""Makes PyTorch put on the CPU what a program puts on "cuda", and still answer "cuda" for it."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device as default_device

from layoutsmt.programs.triton.precision import ACCUMULATING, accumulate_in_f32
from layoutsmt.programs.triton.storages import (
    address_for_kernel,
    is_on_host,
    loaded_storage,
    put_on_host,
    saved_location,
    storage_address,
    storage_of,
)

GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")
_Tensor = torch.Tensor
# What a tensor on the GPU answers.
_ANSWERS: dict[Any, Callable[..., object]] = {
    _Tensor.device.__get__: lambda tensor: GPU,
    _Tensor.is_cuda.__get__: lambda tensor: True,
    _Tensor.is_cpu.__get__: lambda tensor: False,
    _Tensor.get_device: lambda tensor: GPU.index,
    _Tensor.data_ptr: address_for_kernel,
    _Tensor.record_stream: lambda tensor, stream: None,
}
_LEGACY_KINDS = [
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Byte",
    "Char",
    "Short",
    "Int",
    "Long",
    "Bool",
]
# These only read a device's name. PyTorch takes a bare index for that of its accelerator.
_PARSERS = (torch.device, torch._C._nn._parse_to)


def is_gpu(device: object) -> bool:
    """Whether something is a spelling of a GPU, such as "cuda:0", 0 or a `torch.device`."""
    if isinstance(device, str | torch.device):
        return str(device).partition(":")[0] == "cuda"
    return isinstance(device, int) and not isinstance(device, bool)


class _CpuAsGpu(TorchFunctionMode):  # type: ignore[misc]
    """Sees each call of PyTorch's. It is off while it handles one, so that sees the real CPU."""

    def __torch_function__(
        self,
        func: Any,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in _PARSERS:
            if args and isinstance(args[0], int):
                args = (f"cuda:{args[0]}", *args[1:])
            return func(*args, **kwargs)
        if func in _ANSWERS and args[0].is_cpu and not is_on_host(args[0]):
            return _ANSWERS[func](*args, **kwargs)
        if func is _Tensor.type and not (args[1:] or kwargs or is_on_host(args[0])):
            return func(*args).replace("torch.", "torch.cuda.")
        func, args, kwargs = _with_device_keyword(func, args, kwargs)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if (device := kwargs.get("device")) is None:
            is_sum = func in ACCUMULATING
            result = accumulate_in_f32(func, args, kwargs) if is_sum else func(*args, **kwargs)
            inputs = _tensors([*args, *kwargs.values()])
            if func is not _Tensor.set_ and all(map(is_on_host, inputs)):
                for tensor in _tensors([result]):
                    put_on_host(tensor)
            return result
        to_gpu = is_gpu(device)
        result = func(*args, **kwargs | {"device": _CPU} if to_gpu else kwargs)
        return _moved(result, args[0] if args else None, to_gpu)


def _with_device_keyword(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Respells a call that chooses its result's device, so that it has the keyword `device`."""
    if func is _Tensor.cuda or func is _Tensor.cpu:
        return _Tensor.to, args[:1], kwargs | {"device": GPU if func is _Tensor.cuda else _CPU}
    if func is _Tensor.pin_memory:
        return _Tensor.clone, args[:1], {}
    if func is _Tensor.type and ".cuda." in (kind := str((*args, None)[1])):
        dtype = torch.empty(0).type(kind.replace(".cuda.", ".")).dtype
        return _Tensor.to, args[:1], {"device": GPU, "dtype": dtype}
    if func in (_Tensor.to, _Tensor.type_as) and len(args) > 1:
        tensor, target, *rest = args
        if isinstance(target, _Tensor):
            is_ours = target.is_cpu and not is_on_host(target)
            target, rest = GPU if is_ours else target.device, [target.dtype, *rest]
        if not isinstance(target, torch.dtype):
            given = zip(("device", "dtype", "non_blocking", "copy"), (target, *rest), strict=False)
            return _Tensor.to, (tensor,), kwargs | dict(given)
    if kwargs.get("device") is None and func in default_device._device_constructors():
        # As `torch.set_default_device` and `with torch.device(...)` have it.
        kwargs["device"] = default_device.CURRENT_DEVICE
    return func, args, kwargs


def _moved(result: Any, source: object, to_gpu: bool) -> Any:
    """A move from the CPU to the CPU is no copy, but one between host and GPU must be."""
    if not isinstance(result, _Tensor) or not result.is_cpu or storage_of(result) is None:
        return result
    if isinstance(source, _Tensor):
        if storage_of(source) is storage_of(result) and is_on_host(source) == to_gpu:
            result = result.clone()
    elif to_gpu and not result.untyped_storage().resizable():  # It is a numpy array's memory.
        result = result.detach().clone().requires_grad_(result.requires_grad)
    return result if to_gpu else put_on_host(result)


def _tensors(values: Iterable[object]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, _Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from (item for item in value if isinstance(item, _Tensor))


class _LegacyType(type):
    """Stands in for `torch.cuda.FloatTensor` and its like."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return getattr(torch, cls.__name__)(*args, **kwargs).cuda()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _Tensor) and value.type() == str(cls)

    def __str__(cls) -> str:
        return f"torch.cuda.{cls.__name__}"


def _with_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns the mode on for a function that PyTorch calls back, or that has a thread of its own."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(mode, _CpuAsGpu) for mode in _get_current_function_mode_stack()):
            return function(*args, **kwargs)
        with _CpuAsGpu():
            return function(*args, **kwargs)

    return call


def redirect_tensors() -> None:
    """Takes effect for the rest of the process."""
    from_numpy, start, register = (
        torch.from_numpy,
        threading.Thread.start,
        torch.library.Library.impl,
    )

    def start_thread(thread: Any) -> None:
        thread.run = _with_mode(thread.run)
        start(thread)

    def register_kernel(
        library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
    ) -> None:
        """An operator's kernel for CUDA becomes its kernel for the CPU, in place of any other."""
        key = dispatch_key or library.dispatch_key
        name = f"{library.ns}::{op_name}"
        if library.ns in ("aten", "prims") or fn is torch.library.fallthrough_kernel:
            register(library, op_name, fn, dispatch_key, **options)
        elif key == "CUDA":
            for_gpu.add(name)
            with warnings.catch_warnings(action="ignore"):
                register(
                    library, op_name, _with_mode(fn), "CPU", **options | {"allow_override": True}
                )
        elif key != "CPU" or name not in for_gpu:
            is_kernel = key in ("", "CPU") or key.startswith("Composite")
            register(library, op_name, _with_mode(fn) if is_kernel else fn, dispatch_key, **options)

    for_gpu: set[str] = set()
    for name in (f"{kind}Tensor" for kind in _LEGACY_KINDS):
        setattr(torch.cuda, name, _LegacyType(name, (), {"dtype": getattr(torch, name).dtype}))
    torch.from_numpy = lambda array: put_on_host(from_numpy(array))
    torch.serialization.register_package(0, saved_location, loaded_storage)
    torch.UntypedStorage.data_ptr = storage_address
    torch.autograd._engine_run_backward = _with_mode(torch.autograd._engine_run_backward)
    torch.library.Library.impl = register_kernel
    threading.Thread.start = start_thread  # type: ignore[method-assign, assignment]
    _CpuAsGpu().__enter__()
