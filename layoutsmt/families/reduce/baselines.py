"""The baselines of a reduction: torch, CuPy, and a device copy of as many bytes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.families.baselines import (
    LibraryCall,
    UnavailableError,
    device_copy,
    on_cupy,
    on_numpy,
    on_torch,
)
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.families.reference import numpy_type


def _op_and_axes(problem: Reduce) -> tuple[str, tuple[int, ...]]:
    """Returns the one call of sum, max or min that computes the problem."""
    if problem.prologue or problem.epilogue or problem.accumulate or problem.op == "sumsq":
        raise UnavailableError("it has no single call for this reduction")
    is_widened = problem.op == "sum" and problem.out_dtype.bits > problem.dtype.bits
    if problem.out_dtype != problem.dtype and not is_widened:
        raise UnavailableError(f"it cannot give an output of {problem.out_dtype}")
    axes = range(len(problem.shape)) if problem.axis == "all" else [problem.axis]
    return problem.op, tuple(axes)


def _torch(torch: Any, problem: Reduce, inputs: dict[str, Any], out: Any) -> LibraryCall:
    x, (op, axes) = inputs["x"], _op_and_axes(problem)
    # With keepdim, the output's shape is the same in every version of torch.
    kept = out.view([1 if axis in axes else extent for axis, extent in enumerate(x.shape)])
    name, options = ("sum", {"dtype": out.dtype}) if op == "sum" else (f"a{op}", {})
    return f"torch.{name}", partial(getattr(torch, name), x, axes, True, out=kept, **options)


def _numpy_like(xp: Any, problem: Reduce, inputs: Mapping[str, Any]) -> LibraryCall:
    x, (op, axes), kind = inputs["x"], _op_and_axes(problem), numpy_type(problem.out_dtype)
    if xp is np and x.dtype.kind != "i":
        x = x.astype(np.float32)  # numpy would add 16-bit floats in 16 bits.
    options = {"dtype": kind} if op == "sum" and kind.itemsize >= x.dtype.itemsize else {}
    # CuPy hands these to CUB where it can. Given `out`, it would add a copy.
    return op, partial(getattr(xp, op), x, axis=axes, **options)


BASELINES = {
    "torch": on_torch(_torch),
    "CuPy": on_cupy(_numpy_like),
    "device copy": device_copy,
    "numpy": on_numpy(_numpy_like),
}
