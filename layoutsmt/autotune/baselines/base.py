"""What a peer is: someone else's kernel for the same problem.

A problem as the one operation of an array library that computes it, where there is one.

Timing a peer that needs several kernels would flatter ours, so such a peer is left out.
"""

import importlib
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import Values
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.reduce.problem import Reduce


class Peer(NamedTuple):
    """`launch` enqueues on the default stream. Only a yardstick has no `result` to fetch."""

    name: str
    launch: Callable[[], object]
    result: Callable[[], Array] | None


class Library(NamedTuple):
    """`peer` works on its own copies of the inputs, and leaves what it must free on the stack."""

    name: str
    families: Collection[str]
    peer: Callable[[Problem, Values, ExitStack], Peer]


class UnavailableError(Exception):
    """Why a library has no peer for a problem."""


def imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(f"it cannot be imported: {error}") from None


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
