"""A reduction's baselines, its numpy reference, and inputs on which any lost element would show.

A *line* is the elements that give one result. An exact sum of random elements shows the loss of any
of them, and makes a *dense* case. A maximum does not, and nor does a sum that rounds. For those,
each line is a constant background with one *outlier*.

Which values keep the results finite and sensitive depends on the fused expressions, the line's
length and the output's dtype. So each choice is first tried on a small model of one line.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.families.baselines import LibraryCall, UnavailableError, memory_bound_baselines
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.families.reference import Case, fused_values, numpy_type, small_integers

_Operands = Mapping[str, Any]

_SIGNIFICAND_BITS = 24
_UNIT_ROUNDOFF = 2.0**-_SIGNIFICAND_BITS
_UFUNCS: dict[str, Any] = {"sum": np.add, "sumsq": np.add, "max": np.maximum, "min": np.minimum}
_DIRECTIONS = {"max": 1, "min": -1}

_SAMPLES = 32
# Test values that every dtype holds exactly, apart from the fractions in i32.
_SMALL_VALUES = (0, 1 / 64, 1 / 4, 1, 2, 3, 5, 8, 13, 21)
_WIDE_VALUES = (*_SMALL_VALUES, 55, 2**10, 2**15)
_SCALES = (1, 2**-3, 2**-6, 2**-9, 2**-12, 2**4, 2**14, 2**20)
# A relative change of this size survives rounding to any dtype, and exceeds any tolerance.
_VISIBLE_CHANGE = 2.0**-4
_DEVIATIONS = 5

# Where the first outliers are along their lines; later ones are anywhere. The exact middle would
# mostly fall to the same thread as the two ends.
_OUTLIER_POSITIONS = (0, 1, 0.47, 0.81)
# Counted over all cases: the line whose outlier is NaN, and how often the output's old value wins.
_NAN_LINE = 3
_OLD_WINS_PERIOD = 5


class _Totals(NamedTuple):
    """The results before the epilogue. `tolerance` is the error that the prologue may cause."""

    values: Array
    tolerance: Any = 0
    error_per_rounding: Any = 0


def cases(problem: Reduce) -> list[Case]:
    rng = np.random.default_rng(0)
    operands = fused_values(rng, problem.inputs[1:])
    model = _LineModel(problem, operands)
    with np.errstate(all="ignore"):
        if problem.op in _DIRECTIONS:
            return list(_outlier_cases(problem, model, operands, rng))
        palettes = model.palettes()
        found = [_dense_case(problem, palette, operands, rng) for palette in palettes]
        if _may_hide_an_element(problem, found[0], palettes[0]):
            found += _outlier_cases(problem, model, operands, rng)
    return found


def _dense_case(
    problem: Reduce, palette: Array, operands: _Operands, rng: np.random.Generator
) -> Case:
    picks = rng.integers(len(palette), size=(problem.rows, problem.columns), dtype=np.uint8)
    x = palette.astype(numpy_type(problem.dtype))[picks]
    if problem.dtype.name[0] != "i":
        lines = _lines(problem, x)
        lines[2:3, lines.shape[1] // 2] = np.nan
    cancels = problem.op == "sum" and not problem.prologue and palette.sum() == 0
    old = small_integers(rng, problem.output.shape) if problem.accumulate else None
    return _case(problem, x, operands, _totals(problem, x, operands, cancels=cancels), old)


def _may_hide_an_element(problem: Reduce, dense: Case, palette: Array) -> bool:
    """Says whether the dense case might pass a kernel that loses an element."""
    if problem.prologue or problem.epilogue or dense.with_roundings:
        return True
    if problem.out_dtype.name[0] == "i":
        return False
    least = np.abs(palette).min() ** (2 if problem.op == "sumsq" else 1)
    sizes = np.abs(dense.low)
    # A result is only sure to move if the term is more than one of its ulps.
    return bool(np.any((sizes.astype(np.float64) + least / 2).astype(sizes.dtype) == sizes))


def _outlier_cases(
    problem: Reduce, model: "_LineModel", operands: _Operands, rng: np.random.Generator
) -> Iterator[Case]:
    """Yields cases with an outlier at each fixed position, a NaN and a winning old value."""
    (count,), direction = problem.output.shape, _DIRECTIONS.get(problem.op, 0)
    kinds = _OLD_WINS_PERIOD if direction and problem.accumulate else len(_OUTLIER_POSITIONS)
    contrasts = model.contrasts.astype(numpy_type(problem.dtype))
    for start in range(0, kinds, count):
        numbers = np.arange(start, start + count)
        places = rng.integers(model.length, size=count)
        fixed = [round(x * (model.length - 1)) for x in _OUTLIER_POSITIONS[start : start + count]]
        places[: len(fixed)] = fixed
        picks = np.where(numbers, rng.integers(len(contrasts), size=count), 0)
        backgrounds, outliers = contrasts[picks].T
        if direction and problem.dtype.name[0] != "i":
            outliers[numbers == _NAN_LINE] = np.nan
        x = np.empty((problem.rows, problem.columns), contrasts.dtype)
        lines = _lines(problem, x)
        lines[:] = backgrounds[:, None]
        lines[np.arange(count), places] = outliers
        totals, old = _totals(problem, x, operands), None
        if problem.accumulate:
            # The old value hides nothing where it loses, or where it is 0 in a sum.
            near = np.nan_to_num(totals.values)
            ahead = np.where((numbers + 1) % _OLD_WINS_PERIOD, -direction, direction)
            old = (near + ahead * (np.abs(near) + 1)) * abs(direction)
        yield _case(problem, x, operands, totals, old)


def _lines(problem: Reduce, matrix: Array) -> Array:
    """Returns a view of the matrix with one row for each result."""
    return matrix.reshape(1, -1) if problem.axis == "all" else matrix if problem.axis else matrix.T


def _terms(problem: Reduce, x: Array, operands: _Operands) -> tuple[Array, Any]:
    """Returns each element's term and its tolerance. The operands broadcast against x."""
    is_integer = problem.accumulator.name == "i64"
    terms, tolerance = x if is_integer else x.astype(np.float32, copy=False), 0
    if problem.prologue:
        terms, tolerance = problem.prologue.evaluate({**operands, "x": terms})
        terms = np.broadcast_to(terms, x.shape)
    if problem.op == "sumsq":
        tolerance = tolerance * (2 * np.abs(terms) + tolerance) if np.any(tolerance) else 0
        terms = terms * terms
    return terms, tolerance


def _totals(problem: Reduce, x: Array, operands: _Operands, *, cancels: bool = False) -> _Totals:
    """Reduces x. If it `cancels`, its terms have random signs, so partial sums stay exact."""
    rows = {v.name: operands[v.name][:, None] for v in problem.variables if v.axes == ("row",)}
    terms, tolerance = _terms(problem, x, {**operands, **rows})
    lines, is_sum = _lines(problem, terms), problem.op not in _DIRECTIONS
    values = _reduce(problem, lines)
    if np.any(tolerance):
        each = _lines(problem, np.broadcast_to(tolerance, x.shape))
        tolerance = each.sum(axis=1) if is_sum else each.max(axis=1)
    else:
        tolerance = 0
    if cancels or not is_sum or problem.accumulator.name == "i64":
        return _Totals(values, tolerance)
    sizes = np.abs(lines).sum(axis=1, dtype=np.float64)
    is_exact = not np.any(tolerance) and _adds_exactly(lines, sizes)
    return _Totals(values, tolerance, 0 if is_exact else _UNIT_ROUNDOFF * sizes)


def _reduce(problem: Reduce, lines: Array) -> Array:
    """Reduces each line in 64 bits. Zeros get the GPU's sign, which an epilogue of 1 / x shows."""
    ufunc, wide = _UFUNCS[problem.op], np.int64 if problem.accumulator.name == "i64" else np.float64
    values: Array = ufunc.reduce(lines, axis=1, dtype=wide)
    is_zero = values == 0
    # A kernel's sum starts from +0, and so is never -0. PTX orders -0 below +0.
    is_plus = ufunc is np.add or ufunc.reduce(~np.signbit(lines[is_zero]), axis=1)
    values[is_zero] = np.where(is_plus, 0.0, -0.0)
    return values


def _adds_exactly(terms: Array, sizes: Any) -> bool:
    """Says whether each term is a whole number of ulps of an f32 sum as large as any of `sizes`."""
    _, exponent = np.frexp(np.max(sizes, initial=0, where=np.isfinite(sizes)))
    places = np.ldexp(terms, _SIGNIFICAND_BITS - int(exponent))
    return not np.any(np.abs(places - np.rint(places)) > 0)


def _case(
    problem: Reduce, x: Array, operands: _Operands, totals: _Totals, old: Array | None
) -> Case:
    """Combines the totals with the output's `old` value, and applies the epilogue."""
    inputs, values = {"x": x.reshape(problem.shape), **operands}, totals.values
    if old is not None:
        old = old.astype(numpy_type(problem.out_dtype))
        values = _reduce(problem, np.column_stack([values, old.astype(values.dtype)]))
    if problem.out_dtype.name[0] != "i":
        values = values.astype(np.float32)

    def allowing(roundings: int) -> Case:
        # Equal terms round the same way each time, so errors add up and do not cancel.
        with np.errstate(all="ignore"):
            result, tolerance = values, totals.tolerance + roundings * totals.error_per_rounding
            if old is not None and np.any(tolerance):
                tolerance = tolerance + 2 * _UNIT_ROUNDOFF * np.abs(values)
            if problem.epilogue:
                ends = [values - tolerance, values + tolerance] if np.any(tolerance) else []
                found = [problem.epilogue.evaluate({**operands, "x": y}) for y in (values, *ends)]
                result = found[0][0]
                tolerance = np.max([np.nan_to_num(abs(y - result)) + e for y, e in found], axis=0)
        return Case.of(inputs, result, tolerance, problem.output, old)

    rounds = np.any(totals.error_per_rounding)
    return replace(allowing(0), with_roundings=allowing if rounds else None)


class _LineModel:
    """Predicts a line's result from a sample of the fused operands, in order to choose values."""

    def __init__(self, problem: Reduce, operands: _Operands) -> None:
        rng = np.random.default_rng(0)
        self.length = prod(problem.shape) // problem.output.shape[0]
        self._problem = problem
        self._operands = {
            name: _sampled(x, rng) if np.ndim(x) else x for name, x in operands.items()
        }

    def palettes(self) -> list[Array]:
        """Returns sets of four values, from one of which a dense case draws all its elements.

        The first gives finite results, if any does. If its sums round, a second follows whose sums
        are exact, if there is one: large values, for example, absorb a small constant.
        """
        shapes = np.array([[-2, -1, 1, 2], [1, 2, 1, 2], [-2, -1, -2, -1]], np.float64)
        every = list(filter(self._is_representable, (x * k for k in _SCALES for x in shapes)))
        first, *rest = [x for x in every if self._is_finite(x)] or every[:1]
        exact = [] if self._is_exact(first) else [x for x in rest if self._is_exact(x)]
        return [first, *exact[:1]]

    @cached_property
    def contrasts(self) -> Array:
        """The (background, outlier) pairs for which losing the outlier changes the result most.

        If possible, the first pair's total loses to zero, which catches a maximum or minimum whose
        accumulator starts from zero.
        """
        # Approximate functions are least trustworthy at the extremes, so small values go first.
        return max(map(self._contrasts, (_SMALL_VALUES, _WIDE_VALUES)), key=lambda x: x[0])[1]

    def _contrasts(self, sizes: tuple[float, ...]) -> tuple[float, Array]:
        pool = np.array(sorted(filter(self._is_representable, {*sizes, *(-x for x in sizes)})))
        terms, op = self._terms(pool), self._problem.op
        # The axes are the background, the outlier and the sample.
        if op in _DIRECTIONS:
            without = _UFUNCS[op].reduce(terms, axis=1)[:, None, None]
        else:
            without = (self.length - 1) * terms.mean(axis=1)[:, None, None]
        total = _UFUNCS[op](without, terms)
        right, wrong = self._results(total), self._results(without)
        change = np.abs(right - wrong) / (np.abs(right) + np.abs(wrong))
        change = np.where(np.isfinite(right) & ~np.isfinite(wrong), 1, change)
        scores = np.nan_to_num(np.minimum(change, _VISIBLE_CHANGE)).mean(axis=2)
        is_best = scores >= 0.999 * scores.max()
        pairs = pool[np.argwhere(is_best)]
        is_losing = np.all(total[is_best] * _DIRECTIONS.get(op, 1) < 0, axis=1)
        return round(float(scores.max()), 6), pairs[np.argsort(~is_losing, kind="stable")]

    def _is_representable(self, values: Any) -> bool:
        # An i32 is squared in numpy's i32.
        if self._problem.dtype.name == "i32" and np.any(np.abs(values) > _WIDE_VALUES[-1]):
            return False
        return bool(np.all(np.asarray(values).astype(numpy_type(self._problem.dtype)) == values))

    def _is_finite(self, palette: Array) -> bool:
        terms = self._terms(palette)
        means, reach = self.length * terms.mean(axis=0), _DEVIATIONS * self.length**0.5
        low = np.maximum(means - reach * terms.std(axis=0), self.length * terms.min())
        high = np.minimum(means + reach * terms.std(axis=0), self.length * terms.max())
        totals = np.array([low, high, np.clip(0, low, high)])
        return bool(np.isfinite(totals).all() and np.isfinite(self._results(totals)).all())

    def _is_exact(self, palette: Array) -> bool:
        if not self._problem.prologue:
            return True  # Scaling by a power of two changes no rounding.
        terms = self._terms(palette)
        return _adds_exactly(terms, np.array(self.length * np.abs(terms).mean()))

    def _terms(self, values: Array) -> Array:
        """Returns terms by value and sample, with NaN where an approximation makes one unstable."""
        x = np.broadcast_to(values[:, None], (len(values), _SAMPLES))
        terms, tolerance = _terms(self._problem, x, self._operands)
        is_steady = tolerance <= _VISIBLE_CHANGE**2 * np.abs(terms) + 1e-30
        return np.where(is_steady, terms, np.nan).astype(np.float64)

    def _results(self, totals: Array) -> Array:
        results, _ = self._problem.epilogue.evaluate({**self._operands, "x": totals})
        shape = np.broadcast_shapes(np.shape(results), totals.shape)
        kind = numpy_type(self._problem.out_dtype)
        return np.broadcast_to(results, shape).astype(kind).astype(np.float64)


def _sampled(vector: Array, rng: np.random.Generator) -> Array:
    """Samples an operand, with its extremes, where a background is likeliest to beat an outlier."""
    ends = vector[[vector.argmin(), vector.argmax()]]
    return rng.permutation(np.concatenate([ends, rng.choice(vector, _SAMPLES - len(ends))]))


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


BASELINES = memory_bound_baselines(_torch, _numpy_like)
