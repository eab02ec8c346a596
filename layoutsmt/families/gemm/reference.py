"""The numpy reference of a GEMM, and its baselines: cuBLAS through torch, and Triton."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import DenseTensor, Values
from layoutsmt.families.baselines import (
    BaselineKernel,
    LibraryCall,
    UnavailableError,
    imported,
    on_numpy,
    on_torch,
)
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.scaled_mm import scaled_mm
from layoutsmt.families.gemm.scales import ROW_MAJOR, interleaved, row_major
from layoutsmt.families.reference import Case, fused_values, numpy_type, small_integers
from layoutsmt.runtime.packing import packed, unpacked

# Factors for A, for when the epilogue would overflow or saturate. Powers of two keep sums exact.
_FACTORS = tuple(sign * 2.0**-bits for bits in (0, 4, 8, 12) for sign in (1, -1))
# Block scales have few bits, and lie close together, so that f32 sums stay exact.
_QUARTERS = np.arange(1, 9, dtype=np.float32) / 4
_POWERS = np.array([0.25, 0.5, 1, 2], np.float32)
_ENOUGH_SENSITIVE = 0.25
# A factor is tried on this many rows and columns of D.
_CORNER = 32


def cases(problem: Gemm) -> list[Case]:
    """Makes one case, with A scaled so that the epilogue neither overflows nor hides an error."""
    rng = np.random.default_rng(0)
    a, b = (small_integers(rng, x.shape).astype(np.float32) for x in (problem.a, problem.b))
    block_scales = _drawn_scales(rng, problem)
    x, y = _dequantized(problem, a, b, block_scales)
    product = (x.T if problem.layout[0] == "t" else x) @ (y.T if problem.layout[1] == "t" else y)
    operands = fused_values(rng, problem.fused_operands)
    values = {"x": product}
    for name, axes in ((x.name, x.axes) for x in problem.fusion.variables):
        operand = np.asarray(operands[name])
        values[name] = operand[:, None] if axes == ("row",) else operand
    factor = max(
        _FACTORS, key=lambda x: min(_sensitive_share(problem, values, x), _ENOUGH_SENSITIVE)
    )
    # Elements of 8 or 4 bits cannot hold a small factor, so their two scales share it.
    a *= np.sign(factor) if block_scales else factor
    inputs = {"a": _stored(problem.a, a), "b": _stored(problem.b, b)}
    for tensor, scales in zip(problem.scale_operands, block_scales, strict=True):
        inputs[tensor.name] = _stored(tensor, scales * abs(factor) ** 0.5)
    # A sum of terms that cancel is +0, whatever the sign of the factor.
    values["x"] = product * factor + 0.0
    return [Case.of(inputs | operands, *problem.fusion.evaluate(values), problem.output)]


def _drawn_scales(rng: np.random.Generator, problem: Gemm) -> list[Array]:
    """Draws row-major scales. Neighbours in a row or column always differ, and others mostly do."""
    drawn = []
    for tensor in replace(problem, scale_order=ROW_MAJOR).scale_operands:
        levels = _POWERS if tensor.dtype.name == "e8m0" else _QUARTERS
        parity = np.add.outer(*map(np.arange, tensor.shape)) % 2
        drawn.append(levels[2 * rng.integers(len(levels) // 2, size=tensor.shape) + parity])
    return drawn


def _dequantized(problem: Gemm, a: Array, b: Array, scales: Sequence[Array]) -> tuple[Array, Array]:
    """Multiplies f32 matrices by their row-major scales, if there are any."""
    if not (blocks := problem.scales):
        return a, b
    columns, b_rows = np.arange(problem.k) // blocks.block_k, np.arange(problem.n) // blocks.b_rows
    return a * scales[0][:, columns], b * scales[1][b_rows][:, columns]


def _stored(tensor: DenseTensor, values: Array) -> Array:
    if tensor.packing > 1:
        return packed(values)
    rounded = values.astype(numpy_type(tensor.dtype))
    return interleaved(rounded) if tensor.interleaved_rows > 1 else rounded


def _loaded(tensor: DenseTensor, array: Array) -> Array:
    return unpacked(array) if tensor.packing > 1 else array.astype(np.float32)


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


def _torch(problem: Gemm, inputs: Values, stack: ExitStack) -> BaselineKernel:
    return (scaled_mm if problem.scales else on_torch(_cublas))(problem, inputs, stack)


def _triton(torch: Any, problem: Gemm, inputs: dict[str, Any], out: Any) -> LibraryCall:
    if problem.scales:
        raise UnavailableError("it has no block scales")
    a, b = _matrices(problem, inputs)
    if max(a.numel(), b.numel(), out.numel()) >= 2**31:
        raise UnavailableError("it has only 32 bits for an offset")
    matmul = imported("layoutsmt.families.gemm.triton_matmul").matmul
    c, bias = inputs.get("c"), inputs.get("bias")
    return "Triton", partial(matmul, a, b, c, bias, out, problem.alpha, problem.beta)


def _numpy(xp: Any, problem: Gemm, inputs: Mapping[str, Any]) -> LibraryCall:
    a, b = (_loaded(x, inputs[x.name]) for x in (problem.a, problem.b))
    rows = replace(problem, scale_order=ROW_MAJOR).scale_operands
    scales = [inputs[x.name] for x in rows]
    if problem.scale_order != ROW_MAJOR:
        scales = [row_major(x, *tensor.shape) for x, tensor in zip(scales, rows, strict=True)]
    a, b = _dequantized(problem, a, b, list(map(_loaded, rows, scales)))
    a, b = _matrices(problem, {"a": a, "b": b})
    return "matmul", lambda: problem.fusion.evaluate({**inputs, "x": a @ b})[0]


BASELINES = {"torch": _torch, "Triton": on_torch(_triton), "numpy": on_numpy(_numpy)}
