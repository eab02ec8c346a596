"""Peers with numpy's interface: CuPy, and for a smoke run numpy itself, on the host."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.cuda.plan import Values
from layoutsmt.search.cases import numpy_type
from layoutsmt.search.peers.operations import matrices, permutation, reduction
from layoutsmt.search.peers.peer import Library, Peer, imported
from layoutsmt.search.trials import arrays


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
