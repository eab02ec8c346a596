"""Computes PyTorch's sums of half floats in f32, as its CUDA kernels do.

Scripts compare their kernels with these. Left alone, the CPU's `layer_norm` has gradients with over
ten times the error, and on most CPUs its `matmul` is many times slower.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

_HALVES = {torch.float16, torch.bfloat16}
_PRODUCTS = ("matmul", "mm", "bmm", "addmm", "baddbmm", "mv")
ACCUMULATING = frozenset(
    (
        *(getattr(owner, name) for owner in (torch, torch.Tensor) for name in _PRODUCTS),
        *(torch.Tensor.__matmul__, torch.einsum, functional.linear),
        *(functional.conv1d, functional.conv2d, functional.conv3d),
        *(functional.layer_norm, functional.group_norm, torch.layer_norm, torch.group_norm),
    )
)


def accumulate_in_f32(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls one of `ACCUMULATING`. Operands of mixed types are left for PyTorch to judge."""
    given = (*args, *kwargs.values())
    types = {x.dtype for x in given if isinstance(x, torch.Tensor)}
    has_own_type = "out" in kwargs or any(isinstance(x, torch.dtype) for x in given)
    is_half = len(types) == 1 and types <= _HALVES
    if not is_half or has_own_type or torch.is_autocast_enabled("cpu"):
        return func(*args, **kwargs)
    wide = {name: _widened(value) for name, value in kwargs.items()}
    return func(*map(_widened, args), **wide).to(*types)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) else value
