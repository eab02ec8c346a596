"""The vendor's kernel for a problem, reached through torch."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.cuda.memory import Array

_TORCH_TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_TORCH_OPS = {"sum": "sum", "max": "amax", "min": "amin"}


class Peer(NamedTuple):
    name: str
    launch: Callable[[], object]


def torch_peer(problem: Problem, inputs: Sequence[Array], output: Array) -> Peer | None:
    """A launch on torch's own copies of the arrays, or None if torch cannot run it on the GPU."""
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError):
        return None
    if not torch.cuda.is_available():
        return None
    try:
        peer = _peer(torch, problem, inputs, output)
        peer.launch()
    # Out of memory, or built for other GPUs. The search's own timings are still worth having.
    except RuntimeError:
        return None
    return peer


def _peer(torch: Any, problem: Problem, inputs: Sequence[Array], output: Array) -> Peer:
    def upload(array: Array) -> Any:
        # torch does not take numpy's bf16, so every dtype crosses as bytes.
        kind = getattr(torch, _TORCH_TYPES[problem.dtype.name])
        return torch.from_numpy(array.view(np.uint8)).cuda().view(kind)

    *operands, out = map(upload, (*inputs, output))
    if isinstance(problem, Gemm):
        a, b = operands
        return Peer("cuBLAS (torch.matmul)", partial(torch.matmul, a, b.T, out=out))
    name = _TORCH_OPS[problem.op]
    return Peer(f"torch.{name}", partial(getattr(torch, name), *operands, dim=1, out=out))
