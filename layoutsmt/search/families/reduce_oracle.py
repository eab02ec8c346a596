"""What numpy says that a reduction must give, and how far from it a right kernel may be."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.codegen.functions import FUNCTIONS
from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.cuda.memory import Array
from layoutsmt.search.cases import Case

Operands = Mapping[str, Any]

_SIGNIFICAND_BITS = 24
_UNIT_ROUNDOFF = 2.0**-_SIGNIFICAND_BITS
_UFUNCS: dict[str, Any] = {"sum": np.add, "sumsq": np.add, "max": np.maximum, "min": np.minimum}
_EXTREMES = {"max": "maximum", "min": "minimum"}


class Totals(NamedTuple):
    """Results before the epilogue. `slack` is the prologue's, and `drift` that of one rounding."""

    values: Array
    slack: Any = 0
    drift: Any = 0


def lines_of(problem: Reduce, matrix: Array) -> Array:
    """A view with one row for each result."""
    return matrix.reshape(1, -1) if problem.axis == "all" else matrix if problem.axis else matrix.T


def terms_of(problem: Reduce, x: Array, operands: Operands) -> tuple[Array, Any]:
    """What each element contributes, and its slack. The operands broadcast against x."""
    is_integer = problem.accumulator.name == "i64"
    terms, slack = x if is_integer else x.astype(np.float32, copy=False), 0
    if problem.prologue:
        terms, slack = problem.prologue.evaluate({**operands, "x": terms})
        terms = np.broadcast_to(terms, x.shape)
    if problem.op == "sumsq":
        slack = slack * (2 * np.abs(terms) + slack) if np.any(slack) else 0
        terms = terms * terms
    return terms, slack


def totals_of(problem: Reduce, x: Array, operands: Operands, *, cancels: bool = False) -> Totals:
    """If x `cancels`, its terms have random signs, so partial sums are small and thus exact."""
    rows = {v.name: operands[v.name][:, None] for v in problem.variables if v.axes == ("row",)}
    terms, slack = terms_of(problem, x, {**operands, **rows})
    is_integer = problem.accumulator.name == "i64"
    lines, wide = lines_of(problem, terms), np.int64 if is_integer else np.float64
    values = _UFUNCS[problem.op].reduce(lines, axis=1, dtype=wide)
    is_sum = problem.op not in _EXTREMES
    if np.any(slack):
        each = lines_of(problem, np.broadcast_to(slack, x.shape))
        slack = each.sum(axis=1) if is_sum else each.max(axis=1)
    else:
        slack = 0
    if is_integer:
        return Totals(values)
    if not is_sum:
        return Totals(_with_signed_zeros(values, lines, problem.op), slack)
    # A kernel's sum starts from +0, and so is never -0.
    values += 0.0
    if cancels:
        return Totals(values, slack)
    sizes = np.abs(lines).sum(axis=1, dtype=wide)
    is_exact = not np.any(slack) and adds_exactly(lines, sizes)
    return Totals(values, slack, 0 if is_exact else _UNIT_ROUNDOFF * sizes)


def adds_exactly(terms: Array, sizes: Any) -> bool:
    """Whether each term is a whole number of the last places of a sum as large as any size."""
    _, exponent = np.frexp(np.max(sizes, initial=0, where=np.isfinite(sizes)))
    places = np.ldexp(terms, _SIGNIFICAND_BITS - int(exponent))
    return not np.any(np.abs(places - np.rint(places)) > 0)


def case_of(
    problem: Reduce, x: Array, operands: Operands, totals: Totals, old: Array | None
) -> Case:
    inputs, values = {"x": x.reshape(problem.shape), **operands}, totals.values
    if old is not None:
        is_signed = problem.op in _EXTREMES and values.dtype.kind == "f"
        combine = FUNCTIONS[_EXTREMES[problem.op]].numpy if is_signed else _UFUNCS[problem.op]
        values = combine(values, old.astype(values.dtype))
    if problem.out_dtype.name[0] != "i":
        values = values.astype(np.float32)

    def allowing(roundings: int) -> Case:
        # Equal terms round the same way each time, so errors add up and do not cancel.
        with np.errstate(all="ignore"):
            result, slack = values, totals.slack + roundings * totals.drift
            if old is not None and np.any(slack):
                slack = slack + 2 * _UNIT_ROUNDOFF * np.abs(values)
            if problem.epilogue:
                ends = (values, values - slack, values + slack) if np.any(slack) else (values,)
                found = [problem.epilogue.evaluate({**operands, "x": end}) for end in ends]
                result = found[0][0]
                slack = np.max([np.nan_to_num(abs(y - result)) + own for y, own in found], axis=0)
        return Case.of(inputs, result, slack, problem.output, old)

    return replace(allowing(0), loosened=allowing if np.any(totals.drift) else None)


def _with_signed_zeros(values: Array, lines: Array, op: str) -> Array:
    """PTX orders -0 below +0, which an epilogue such as 1 / x shows. numpy picks either."""
    zero = -0.0 if op == "min" else 0.0
    tied = lines[values == 0]
    is_there = ((tied == 0) & (np.signbit(tied) == np.signbit(zero))).any(axis=1)
    values[values == 0] = np.where(is_there, zero, -zero)
    return values
