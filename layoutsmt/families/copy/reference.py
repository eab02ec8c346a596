"""The numpy reference of a copy, and its baselines."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.families.baselines import LibraryCall, UnavailableError, memory_bound_baselines
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.reference import Case, numpy_type
from layoutsmt.layout.index_map.map import IndexMap


def cases(problem: Copy) -> list[Case]:
    """Makes one case of random bits, which a misplaced byte passes with a chance of 1 in 256."""
    kind = np.dtype(f"u{problem.dtype.bits // 8}")
    x = np.random.default_rng(0).integers(np.iinfo(kind).max, size=problem.shape, dtype=kind)
    if isinstance(problem.order, IndexMap):
        out = problem.order.apply(x, kind.type(problem.pad_bits))
    else:
        out = np.ascontiguousarray(x.transpose(problem.order))
    out = out.view(numpy_type(problem.dtype))
    return [Case({"x": x.view(out.dtype)}, out, out, is_bitwise=True)]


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


BASELINES = memory_bound_baselines(_torch, _numpy_like)
