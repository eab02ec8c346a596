"""Peers on torch's arrays: torch's own kernels, and a matmul in Triton."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import Tensor, Values
from layoutsmt.runtime.frameworks import long_name
from layoutsmt.search.cases import numpy_type
from layoutsmt.search.peers.operations import matrices, permutation, reduction
from layoutsmt.search.peers.peer import Library, Peer, UnavailableError, imported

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
    matmul = imported("layoutsmt.search.peers.triton_matmul").matmul
    c, bias = inputs.get("c"), inputs.get("bias")
    return "Triton", partial(matmul, a, b, c, bias, out, problem.alpha, problem.beta)


TORCH = Library("torch", ("gemm", "reduce", "copy"), partial(_peer, _torch))
TRITON = Library("Triton", ("gemm",), partial(_peer, _triton))
