"""The cases that check a reduction. A *line* is the elements that give one result.

An exact sum of random elements shows the loss of any of them. A maximum does not, and nor does a
sum that is rounded. There each line is a constant background, in which one element stands out.

What numpy says that a reduction must give, and how far from it a right kernel may be.

Chooses the values of a reduction's cases, so that results are finite and a lost element shows.

Which values do that depends on the fused expressions, the length and the output's dtype. So each
choice is tried on a model of a line, which takes the operands from a few places.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.codegen.fusion import FUNCTIONS
from layoutsmt.cuda.memory import Array
from layoutsmt.families.base import Case, fused_values, numpy_type, small_integers
from layoutsmt.families.reduce.problem import Reduce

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


_SAMPLES = 32
# Every dtype holds these exactly, apart from fractions in i32.
_MILD = (0, 1 / 64, 1 / 4, 1, 2, 3, 5, 8, 13, 21)
_WILD = (*_MILD, 55, 2**10, 2**15)
_SCALES = (1, 2**-3, 2**-6, 2**-9, 2**-12, 2**4, 2**14, 2**20)
# A change by this part of a result survives rounding to any dtype, and any slack.
_PLAIN_CHANGE = 2.0**-4
_DEVIATIONS = 5


class LineModel:
    def __init__(self, problem: Reduce, operands: Operands) -> None:
        rng = np.random.default_rng(0)
        self.length = prod(problem.shape) // problem.output.shape[0]
        self._problem, self._is_integer = problem, problem.dtype.name[0] == "i"
        self._operands = {
            name: _sampled(value, rng) if np.ndim(value) else value
            for name, value in operands.items()
        }

    def palettes(self) -> list[Array]:
        """Sets of four values for a sum to draw every element from.

        The first gives finite results, if any does. If its sums round, a second follows whose sums
        are exact, if there is one: large values, for one, absorb a small constant.
        """
        shapes = np.array([[-2, -1, 1, 2], [1, 2, 1, 2], [-2, -1, -2, -1]], np.float64)
        every = [x * scale for scale in _SCALES for x in shapes if self._holds(x * scale)]
        first, *rest = [x for x in every if self._is_finite(x)] or every[:1]
        exact = [] if self._is_exact(first) else [x for x in rest if self._is_exact(x)]
        return [first, *exact[:1]]

    @cached_property
    def contrasts(self) -> Array:
        """Rows of a background and a standout, whose loss changes the result as much as any.

        The first has its total on the losing side of zero if one does, which catches a kernel that
        starts from zero.
        """
        # Approximate functions are least trustworthy at the extremes, so mild values go first.
        _, pairs = max(map(self._contrasts, (_MILD, _WILD)), key=lambda found: found[0])
        return pairs

    def _contrasts(self, sizes: tuple[float, ...]) -> tuple[float, Array]:
        pool = np.array([x for x in sorted({*sizes, *(-x for x in sizes)}) if self._holds(x)])
        terms, op = self._terms(pool), self._problem.op
        # The axes are the background, the standout and the sample.
        if op in ("max", "min"):
            pick = np.maximum if op == "max" else np.minimum
            without = pick.reduce(terms, axis=1)[:, None, None]
            total = pick(without, terms)
        else:
            without = (self.length - 1) * terms.mean(axis=1)[:, None, None]
            total = without + terms
        right, wrong = self._results(total), self._results(without)
        change = np.abs(right - wrong) / (np.abs(right) + np.abs(wrong))
        change = np.where(np.isfinite(right) & ~np.isfinite(wrong), 1, change)
        scores = np.nan_to_num(np.minimum(change, _PLAIN_CHANGE)).mean(axis=2)
        is_best = scores >= 0.999 * scores.max()
        pairs = pool[np.argwhere(is_best)]
        is_losing = np.all(total[is_best] * (-1 if op == "min" else 1) < 0, axis=1)
        return round(float(scores.max()), 6), pairs[np.argsort(~is_losing, kind="stable")]

    def _holds(self, values: Any) -> bool:
        # An i32 is squared in numpy's i32.
        if self._is_integer and np.any(np.abs(values) > _WILD[-1]):
            return False
        return bool(np.all(np.asarray(values).astype(numpy_type(self._problem.dtype)) == values))

    def _is_finite(self, palette: Array) -> bool:
        terms = self._terms(palette)
        means, reach = self.length * terms.mean(axis=0), _DEVIATIONS * self.length**0.5
        low, high = means - reach * terms.std(axis=0), means + reach * terms.std(axis=0)
        low, high = (
            np.maximum(low, self.length * terms.min()),
            np.minimum(high, self.length * terms.max()),
        )
        totals = np.array([low, high, np.clip(0, low, high)])
        return bool(np.isfinite(totals).all() and np.isfinite(self._results(totals)).all())

    def _is_exact(self, palette: Array) -> bool:
        if not self._problem.prologue:
            return True  # Scaling by a power of two changes no rounding.
        terms = self._terms(palette)
        return adds_exactly(terms, np.array(self.length * np.abs(terms).mean()))

    def _terms(self, values: Array) -> Array:
        """By value and sample. NaN where an approximation could tip a term over."""
        x = np.broadcast_to(values[:, None], (len(values), _SAMPLES))
        terms, slack = terms_of(self._problem, x, self._operands)
        is_steady = slack <= _PLAIN_CHANGE**2 * np.abs(terms) + 1e-30
        return np.where(is_steady, terms, np.nan).astype(np.float64)

    def _results(self, totals: Array) -> Array:
        results, _ = self._problem.epilogue.evaluate({**self._operands, "x": totals})
        shape = np.broadcast_shapes(np.shape(results), totals.shape)
        kind = numpy_type(self._problem.out_dtype)
        return np.broadcast_to(results, shape).astype(kind).astype(np.float64)


def _sampled(vector: Array, rng: np.random.Generator) -> Array:
    """With its least and its greatest, where a background is likeliest to beat a standout."""
    ends = vector[[vector.argmin(), vector.argmax()]]
    return rng.permutation(np.concatenate([ends, rng.choice(vector, _SAMPLES - len(ends))]))


# Where the first standouts are along their lines; later ones are anywhere. The exact middle would
# mostly fall to the same thread as the two ends.
_PLACES = (0, 1, 0.47, 0.81)
# Counted over all cases: the line whose standout is NaN, and how often the output's old value wins.
_NAN_LINE = 3
_OLD_PERIOD = 5
_SIDES = {"max": 1, "min": -1}


def cases(problem: Reduce) -> list[Case]:
    rng = np.random.default_rng(0)
    operands = fused_values(rng, problem.inputs[1:])
    model = LineModel(problem, operands)
    with np.errstate(all="ignore"):
        if problem.op in _SIDES:
            return list(_standouts(problem, model, operands, rng))
        palettes = model.palettes()
        found = [_dense(problem, palette, operands, rng) for palette in palettes]
        if _may_hide_an_element(problem, found[0], palettes[0]):
            found += _standouts(problem, model, operands, rng)
    return found


def _dense(problem: Reduce, palette: Array, operands: Operands, rng: np.random.Generator) -> Case:
    picks = rng.integers(len(palette), size=(problem.rows, problem.columns), dtype=np.uint8)
    x = palette.astype(numpy_type(problem.dtype))[picks]
    if problem.dtype.name[0] != "i":
        lines = lines_of(problem, x)
        lines[2:3, lines.shape[1] // 2] = np.nan
    cancels = problem.op == "sum" and not problem.prologue and palette.sum() == 0
    totals, old = totals_of(problem, x, operands, cancels=cancels), None
    if problem.accumulate:
        old = small_integers(rng, problem.output.shape).astype(numpy_type(problem.out_dtype))
    return case_of(problem, x, operands, totals, old)


def _may_hide_an_element(problem: Reduce, dense: Case, palette: Array) -> bool:
    if problem.prologue or problem.epilogue or dense.loosened:
        return True
    if problem.out_dtype.name[0] == "i":
        return False
    least = np.abs(palette).min() ** (2 if problem.op == "sumsq" else 1)
    sizes = np.abs(dense.low)
    # A result is only sure to move if the term is more than one of its last places.
    return bool(np.any((sizes.astype(np.float64) + least / 2).astype(sizes.dtype) == sizes))


def _standouts(
    problem: Reduce, model: LineModel, operands: Operands, rng: np.random.Generator
) -> Iterator[Case]:
    """As many cases as it takes to have a line of each kind."""
    (count,), side = problem.output.shape, _SIDES.get(problem.op, 0)
    kinds = _OLD_PERIOD if side and problem.accumulate else len(_PLACES)
    contrasts = model.contrasts.astype(numpy_type(problem.dtype))
    for start in range(0, kinds, count):
        numbers = np.arange(start, start + count)
        places = rng.integers(model.length, size=count)
        fixed = [round(part * (model.length - 1)) for part in _PLACES[start : start + count]]
        places[: len(fixed)] = fixed
        picks = np.where(numbers, rng.integers(len(contrasts), size=count), 0)
        backgrounds, standouts = contrasts[picks].T
        if side and problem.dtype.name[0] != "i":
            standouts[numbers == _NAN_LINE] = np.nan
        x = np.empty((problem.rows, problem.columns), contrasts.dtype)
        lines = lines_of(problem, x)
        lines[:] = backgrounds[:, None]
        lines[np.arange(count), places] = standouts
        totals, old = totals_of(problem, x, operands), None
        if problem.accumulate:
            # Where it loses, or is 0 in a sum, it hides nothing.
            near = np.nan_to_num(totals.values)
            ahead = np.where(numbers % _OLD_PERIOD == _OLD_PERIOD - 1, side, -side)
            old = (near + ahead * (np.abs(near) + 1)) * abs(side)
            old = old.astype(numpy_type(problem.out_dtype))
        yield case_of(problem, x, operands, totals, old)
