"""The baselines of a GEMM: cuBLAS through torch, and an autotuned Triton matmul."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.families.baselines import LibraryCall, UnavailableError, imported, on_numpy, on_torch
from layoutsmt.families.gemm.problem import Gemm


def _matrices(problem: Gemm, inputs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Returns views of A as (M, K) and of B as (K, N)."""
    if problem.epilogue:
        raise UnavailableError("it has no fused epilogue")
    a, b = inputs["a"], inputs["b"]
    return a.T if problem.layout[0] == "t" else a, b.T if problem.layout[1] == "t" else b


def _cublas(torch: Any, problem: Gemm, inputs: dict[str, Any], out: Any) -> LibraryCall:
    a, b = _matrices(problem, inputs)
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


def _triton(torch: Any, problem: Gemm, inputs: dict[str, Any], out: Any) -> LibraryCall:
    a, b = _matrices(problem, inputs)
    if max(a.numel(), b.numel(), out.numel()) >= 2**31:
        raise UnavailableError("it has only 32 bits for an offset")
    matmul = imported("layoutsmt.families.gemm.triton_matmul").matmul
    c, bias = inputs.get("c"), inputs.get("bias")
    return "Triton", partial(matmul, a, b, c, bias, out, problem.alpha, problem.beta)


def _numpy(xp: Any, problem: Gemm, inputs: Mapping[str, Any]) -> LibraryCall:
    a, b = (x.astype(np.float32) for x in _matrices(problem, inputs))
    return "matmul", lambda: problem.fusion.evaluate({**inputs, "x": a @ b})[0]


BASELINES = {"torch": on_torch(_cublas), "Triton": on_torch(_triton), "numpy": on_numpy(_numpy)}
