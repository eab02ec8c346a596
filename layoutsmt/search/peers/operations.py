"""A problem as the one operation of an array library that computes it, where there is one.

Timing a peer that needs several kernels would flatter ours, so such a peer is left out.
"""

from collections.abc import Mapping
from typing import Any

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.codegen.problems.copy import Copy
from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.search.peers.peer import UnavailableError


def matrices(problem: Gemm, inputs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Views of the shapes (M, K) and (K, N)."""
    if problem.epilogue:
        raise UnavailableError("it has no fused epilogue")
    a, b = (
        inputs[x].T if form == "t" else inputs[x]
        for x, form in zip("ab", problem.layout, strict=True)
    )
    return a, b


def reduction(problem: Reduce) -> tuple[str, tuple[int, ...]]:
    """Which of sum, max and min, and over which axes."""
    if problem.prologue or problem.epilogue or problem.accumulate or problem.op == "sumsq":
        raise UnavailableError("it has no single call for this reduction")
    is_widened = problem.op == "sum" and problem.out_dtype.bits > problem.dtype.bits
    if problem.out_dtype != problem.dtype and not is_widened:
        raise UnavailableError(f"it cannot give an output of {problem.out_dtype}")
    axes = range(len(problem.shape)) if problem.axis == "all" else [problem.axis]
    return problem.op, tuple(axes)


def permutation(problem: Problem) -> tuple[int, ...]:
    """The input's axes, in the output's order."""
    if not (isinstance(problem, Copy) and isinstance(problem.order, tuple)):
        raise UnavailableError("it has no single call for an index map")
    return problem.order
