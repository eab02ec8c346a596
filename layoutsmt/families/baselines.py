"""Baselines: other libraries' kernels for the same problem, to time beside the generated ones.

A family says which call computes its problem, and the adapters here move the arrays. Every library
is optional. A baseline must be a single call, since timing several would flatter our fused kernel.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.calls import DEFAULT_STREAM, call, clean_up, owned
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import DenseTensor, Values
from layoutsmt.families.reference import numpy_type
from layoutsmt.integers import ceil_div
from layoutsmt.runtime.frameworks import long_name

# The tolerance is a few bf16 roundings: libraries add in their own order, and some round midway.
_TOLERANCE = 2**-6
_COMPARED_ELEMENTS = 1 << 20
_REASON_CHARS = 300


class BaselineKernel(NamedTuple):
    """A library's kernel. `launch` enqueues it, and `result` fetches its output, if any."""

    name: str
    launch: Callable[[], object]
    result: Callable[[], Array] | None


# A builder works on its own copies of the inputs, and leaves what must be freed on the stack.
BaselineBuilder = Callable[[Any, Values, ExitStack], BaselineKernel]
# A library function's name, and that function with its arguments bound.
LibraryCall = tuple[str, Callable[[], Any]]


class UnavailableError(Exception):
    """A library has no baseline for a problem. The message says why."""


@contextmanager
def ready_baselines(
    builders: Mapping[str, BaselineBuilder], problem: Problem, inputs: Values, expected: Array
) -> Iterator[tuple[list[BaselineKernel], dict[str, str]]]:
    """Yields the baselines that ran once and gave `expected`, and why the others did not."""
    ready, skipped = [], {}
    with ExitStack() as stack:
        for library, build in builders.items():
            try:
                baseline = build(problem, inputs, stack)
                baseline.launch()
                if baseline.result and not _agrees(baseline.result(), expected):
                    raise UnavailableError("its result differs from the kernel's")
                ready.append(baseline)
            except UnavailableError as reason:
                skipped[library] = str(reason)
            # Each library has errors of its own, and the other timings are still worth having.
            except Exception as error:
                skipped[library] = f"{type(error).__name__}: {error}"[:_REASON_CHARS]
        yield ready, skipped


def _agrees(found: Array, expected: Array) -> bool:
    """Checks loosely, on a sample, that a library solved the same problem as the kernel."""
    if found.size != expected.size or found.dtype != expected.dtype:
        return False
    sample: Array | slice = slice(None)
    if expected.size > _COMPARED_ELEMENTS:
        sample = np.random.default_rng(0).integers(expected.size, size=_COMPARED_ELEMENTS)
    ours, theirs = (x.reshape(-1)[sample].astype(np.float64) for x in (expected, found))
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return np.allclose(theirs, ours, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)


def imported(name: str) -> Any:
    """Imports an optional library, or raises `UnavailableError`."""
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(f"it cannot be imported: {error}") from None


class TorchArrays:
    """Moves arrays to and from torch as bytes, since it does not take numpy's bf16."""

    device = "cuda:0"

    def __init__(self) -> None:
        self.torch = imported("torch")
        if self.device != "cpu" and not self.torch.cuda.is_available():
            raise UnavailableError("this build of torch cannot use the GPU")

    def empty(self, tensor: DenseTensor) -> Any:
        kind = getattr(self.torch, long_name(tensor.dtype))
        return self.torch.empty(tensor.shape, dtype=kind, device=self.device)

    def upload(self, array: Array) -> Any:
        data = self.torch.from_numpy(array.reshape(-1).view(np.uint8)).to(self.device)
        return data.view(getattr(self.torch, array.dtype.name)).reshape(array.shape)

    def upload_all(self, values: Values) -> dict[str, Any]:
        return {
            name: self.upload(x) if isinstance(x, np.ndarray) else x for name, x in values.items()
        }

    def download(self, array: Any, tensor: DenseTensor) -> Array:
        data = array.reshape(-1).view(self.torch.uint8).cpu().numpy()
        return np.ndarray(tensor.shape, numpy_type(tensor.dtype), data)


def on_torch(bind: Callable[[Any, Any, dict[str, Any], Any], LibraryCall]) -> BaselineBuilder:
    """Adapts `bind(torch, problem, inputs, out)`, whose call writes the tensor `out`."""

    def build(problem: Problem, inputs: Values, stack: ExitStack) -> BaselineKernel:
        arrays = TorchArrays()
        out = arrays.empty(problem.output)
        name, launch = bind(arrays.torch, problem, arrays.upload_all(inputs), out)
        return BaselineKernel(name, launch, partial(arrays.download, out, problem.output))

    return build


def memory_bound_baselines(
    torch_call: Callable[..., LibraryCall], numpy_call: Callable[..., LibraryCall]
) -> dict[str, BaselineBuilder]:
    """Returns torch, CuPy and numpy, which share a call, and a device copy of as many bytes."""
    on_gpu = {"torch": on_torch(torch_call), "CuPy": _on_cupy(numpy_call)}
    return on_gpu | {"device copy": _device_copy, "numpy": on_numpy(numpy_call)}


def _on_cupy(bind: Callable[[Any, Any, Values], LibraryCall]) -> BaselineBuilder:
    """Adapts `bind(cupy, problem, inputs)`, whose call returns the result."""

    def build(problem: Problem, inputs: Values, stack: ExitStack) -> BaselineKernel:
        cupy = imported("cupy")
        uploaded = {name: cupy.asarray(x) if np.ndim(x) else x for name, x in inputs.items()}
        name, launch = bind(cupy, problem, uploaded)
        return BaselineKernel(f"cupy.{name}", launch, lambda: cupy.asnumpy(launch()))

    return build


def on_numpy(bind: Callable[[Any, Any, Values], LibraryCall]) -> BaselineBuilder:
    """Adapts `bind(numpy, problem, inputs)`, so that a smoke run always has a baseline."""

    def build(problem: Problem, inputs: Values, stack: ExitStack) -> BaselineKernel:
        (_, launch), kind = bind(np, problem, inputs), numpy_type(problem.output.dtype)
        return BaselineKernel("numpy", launch, lambda: np.asarray(launch()).astype(kind))

    return build


def _device_copy(problem: Problem, inputs: Values, stack: ExitStack) -> BaselineKernel:
    """Builds a cuMemcpyDtoD with the problem's traffic, which bounds a memory-bound kernel."""
    # A copy both reads and writes each byte.
    size_bytes = ceil_div(problem.traffic_bytes, 2)
    source, target = (
        stack.enter_context(owned("cuMemAlloc", "cuMemFree", size_bytes)) for _ in range(2)
    )
    stack.callback(clean_up, "cuCtxSynchronize")
    # It moves noise too, since the power that memory draws depends on the data.
    data = np.asarray(inputs[problem.inputs[0].name])
    call("cuMemcpyHtoD", source, data.ctypes.data, min(size_bytes, data.nbytes))
    launch = partial(call, "cuMemcpyDtoDAsync", target, source, size_bytes, DEFAULT_STREAM)
    return BaselineKernel("device copy", launch, None)
