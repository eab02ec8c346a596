"""The baselines of a copy: torch, CuPy, and a device copy of as many bytes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from layoutsmt.families.baselines import (
    LibraryCall,
    UnavailableError,
    device_copy,
    on_cupy,
    on_numpy,
    on_torch,
)
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.reference import numpy_type


def _axes(problem: Copy) -> tuple[int, ...]:
    if not isinstance(problem.order, tuple):
        raise UnavailableError("it has no single call for an index map")
    return problem.order


def _torch(torch: Any, problem: Copy, inputs: dict[str, Any], out: Any) -> LibraryCall:
    return "torch.Tensor.copy_", partial(out.copy_, inputs["x"].permute(_axes(problem)))


def _numpy_like(xp: Any, problem: Copy, inputs: Mapping[str, Any]) -> LibraryCall:
    source = inputs["x"].transpose(_axes(problem))
    out = xp.empty(problem.out_shape, numpy_type(problem.dtype))

    def copy() -> Any:
        xp.copyto(out, source)
        return out

    return "copyto", copy


BASELINES = {
    "torch": on_torch(_torch),
    "CuPy": on_cupy(_numpy_like),
    "device copy": device_copy,
    "numpy": on_numpy(_numpy_like),
}
