"""Peers on torch's arrays: torch's own kernels, and a matmul in Triton.

Peers with numpy's interface: CuPy, and for a smoke run numpy itself, on the host.

The driver's own copy, as a yardstick for kernels that are bound by memory.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.autotune.baselines.base import (
    Library,
    Peer,
    UnavailableError,
    imported,
    matrices,
    permutation,
    reduction,
)
from layoutsmt.autotune.timing import arrays
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.calls import DEFAULT_STREAM, call, clean_up, owned
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import Tensor, Values
from layoutsmt.families.base import numpy_type
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.integers import ceil_div
from layoutsmt.runtime.frameworks import long_name

_Launch = tuple[str, Callable[[], object]]


class TorchArrays:
    """Moves arrays to and from torch as bytes, since it does not take numpy's bf16."""

    device = "cuda:0"

    def __init__(self) -> None:
        self.torch = imported("torch")
        if self.device != "cpu" and not self.torch.cuda.is_available():
            raise UnavailableError("this build of torch cannot use the GPU")

    def empty(self, tensor: Tensor) -> Any:
        kind = getattr(self.torch, long_name(tensor.dtype))
        return self.torch.empty(tensor.shape, dtype=kind, device=self.device)

    def upload(self, array: Array) -> Any:
        data = self.torch.from_numpy(array.reshape(-1).view(np.uint8)).to(self.device)
        return data.view(getattr(self.torch, array.dtype.name)).reshape(array.shape)

    def upload_all(self, values: Values) -> dict[str, Any]:
        return {
            name: self.upload(x) if isinstance(x, np.ndarray) else x for name, x in values.items()
        }

    def download(self, array: Any, tensor: Tensor) -> Array:
        data = array.reshape(-1).view(self.torch.uint8).cpu().numpy()
        return np.ndarray(tensor.shape, numpy_type(tensor.dtype), data)


def _peer(
    launcher: Callable[[Any, Any, dict[str, Any], Any], _Launch],
    problem: Problem,
    inputs: Values,
    stack: ExitStack,
) -> Peer:
    arrays = TorchArrays()
    out = arrays.empty(problem.output)
    name, launch = launcher(arrays.torch, problem, arrays.upload_all(inputs), out)
    return Peer(name, launch, partial(arrays.download, out, problem.output))


def _torch(torch: Any, problem: Problem, inputs: dict[str, Any], out: Any) -> _Launch:
    if isinstance(problem, Gemm):
        return _cublas(torch, problem, inputs, out)
    x = inputs[problem.inputs[0].name]
    if not isinstance(problem, Reduce):
        return "torch.Tensor.copy_", partial(out.copy_, x.permute(permutation(problem)))
    op, axes = reduction(problem)
    # With the axes kept, the output's shape is the same in every version of torch.
    kept = out.view([1 if axis in axes else extent for axis, extent in enumerate(x.shape)])
    name, options = ("sum", {"dtype": out.dtype}) if op == "sum" else (f"a{op}", {})
    return f"torch.{name}", partial(getattr(torch, name), x, axes, True, out=kept, **options)


def _cublas(torch: Any, problem: Gemm, inputs: dict[str, Any], out: Any) -> _Launch:
    a, b = matrices(problem, inputs)
    if problem.out_dtype != problem.dtype:
        raise UnavailableError(f"it cannot give an output of {problem.out_dtype}")
    if problem.bias and problem.beta:
        raise UnavailableError("it adds either a bias or C, but not both")
    if not problem.fusion:
        return "cuBLAS (torch.matmul)", partial(torch.matmul, a, b, out=out)
    # With beta = 0, addmm never reads its first argument.
    addend, beta = (inputs["bias"], 1) if problem.bias else (inputs.get("c", out), problem.beta)
    launch = partial(torch.addmm, addend, a, b, beta=beta, alpha=problem.alpha, out=out)
    return "cuBLAS (torch.addmm)", launch


def _triton(torch: Any, problem: Gemm, inputs: dict[str, Any], out: Any) -> _Launch:
    a, b = matrices(problem, inputs)
    if max(a.numel(), b.numel(), out.numel()) >= 2**31:
        raise UnavailableError("it has only 32 bits for an offset")
    matmul = imported("layoutsmt.families.gemm.triton_matmul").matmul
    c, bias = inputs.get("c"), inputs.get("bias")
    return "Triton", partial(matmul, a, b, c, bias, out, problem.alpha, problem.beta)


TORCH = Library("torch", ("gemm", "reduce", "copy"), partial(_peer, _torch))
TRITON = Library("Triton", ("gemm",), partial(_peer, _triton))


def _cupy(problem: Problem, inputs: Values, stack: ExitStack) -> Peer:
    cupy = imported("cupy")
    x = cupy.asarray(arrays(inputs)[0])
    out = cupy.empty(problem.output.shape, numpy_type(problem.output.dtype))
    name, launch = _operation(cupy, problem, x, out)
    return Peer(f"cupy.{name}", launch, lambda: cupy.asnumpy(launch()))


def _numpy(problem: Problem, inputs: Values, stack: ExitStack) -> Peer:
    launch: Callable[[], Any]
    kind = numpy_type(problem.output.dtype)
    if isinstance(problem, Gemm):
        a, b = (x.astype(np.float32) for x in matrices(problem, inputs))

        def launch() -> Any:
            return problem.fusion.evaluate({**inputs, "x": a @ b})[0]
    else:
        x = arrays(inputs)[0]
        # numpy would add 16-bit floats in 16 bits.
        wide = x if problem.family == "copy" or x.dtype.kind == "i" else x.astype(np.float32)
        _, launch = _operation(np, problem, wide, np.empty(problem.output.shape, kind))
    return Peer("numpy", launch, lambda: np.asarray(launch()).astype(kind))


def _operation(xp: Any, problem: Problem, x: Any, out: Any) -> tuple[str, Callable[[], Any]]:
    """Its name, and a launch that returns the result."""
    if isinstance(problem, Reduce):
        op, axes = reduction(problem)
        options = (
            {"dtype": out.dtype} if op == "sum" and out.dtype.itemsize >= x.dtype.itemsize else {}
        )
        # CuPy hands these to CUB where it can. Given `out`, it would add a copy.
        return op, partial(getattr(xp, op), x, axis=axes, **options)
    source = x.transpose(permutation(problem))

    def copy() -> Any:
        xp.copyto(out, source)
        return out

    return "copyto", copy


CUPY = Library("CuPy", ("reduce", "copy"), _cupy)
NUMPY = Library("numpy", ("gemm", "reduce", "copy"), _numpy)


def _device_copy(problem: Problem, inputs: Values, stack: ExitStack) -> Peer:
    # A copy both reads and writes each byte.
    size_bytes = ceil_div(problem.traffic_bytes, 2)
    source, target = (
        stack.enter_context(owned("cuMemAlloc", "cuMemFree", size_bytes)) for _ in range(2)
    )
    stack.callback(clean_up, "cuCtxSynchronize")
    # It moves noise too, since the power that memory draws depends on the data.
    data = arrays(inputs)[0]
    call("cuMemcpyHtoD", source, data.ctypes.data, min(size_bytes, data.nbytes))
    launch = partial(call, "cuMemcpyDtoDAsync", target, source, size_bytes, DEFAULT_STREAM)
    return Peer("device copy", launch, None)


DEVICE_COPY = Library("device copy", ("reduce", "copy"), _device_copy)
