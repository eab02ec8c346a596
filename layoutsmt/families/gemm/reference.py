"""The numpy reference of a GEMM, and its baselines: cuBLAS through torch, and Triton."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.families.baselines import LibraryCall, UnavailableError, imported, on_numpy, on_torch
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.reference import Case, fused_values, numpy_type, small_integers

# Factors for A, for when the epilogue would overflow or saturate. Powers of two keep sums exact.
_SCALES = tuple(sign * 2.0**-bits for bits in (0, 4, 8, 12) for sign in (1, -1))
_ENOUGH_SENSITIVE = 0.25
# A factor is tried on this many rows and columns of D.
_CORNER = 32


def cases(problem: Gemm) -> list[Case]:
    """Makes one case, with A scaled so that the epilogue neither overflows nor hides an error."""
    rng = np.random.default_rng(0)
    a, b = (small_integers(rng, x.shape).astype(np.float32) for x in (problem.a, problem.b))
    product = (a.T if problem.layout[0] == "t" else a) @ (b.T if problem.layout[1] == "t" else b)
    operands = fused_values(rng, problem.inputs[2:])
    values = {"x": product}
    for x in problem.fusion.variables:
        operand = np.asarray(operands[x.name])
        values[x.name] = operand[:, None] if x.axes == ("row",) else operand
    scale = max(_SCALES, key=lambda x: min(_sensitive_share(problem, values, x), _ENOUGH_SENSITIVE))
    a *= scale
    # A sum of terms that cancel is +0, whatever the sign of the scale.
    values["x"] = product * scale + 0.0
    kind = numpy_type(problem.dtype)
    inputs = {"a": a.astype(kind), "b": b.astype(kind), **operands}
    return [Case.of(inputs, *problem.fusion.evaluate(values), problem.output)]


def _sensitive_share(problem: Gemm, values: Mapping[str, Array], scale: float) -> float:
    """Measures how much of a corner of D is finite, and would change if a product were lost."""
    corner = {name: x[(slice(_CORNER),) * x.ndim] for name, x in values.items()}
    kind = numpy_type(problem.out_dtype)
    with np.errstate(all="ignore"):
        right, wrong = (
            problem.fusion.evaluate(corner | {"x": x * scale})[0].astype(kind).astype(np.float32)
            for x in (corner["x"], corner["x"] - 1)
        )
    return float(np.mean(np.isfinite(right) & (right != wrong)))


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
