"""Chooses the values of a reduction's cases, so that results are finite and a lost element shows.

Which values do that depends on the fused expressions, the length and the output's dtype. So each
choice is tried on a model of a line, which takes the operands from a few places.
"""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.cuda.memory import Array
from layoutsmt.search.cases import numpy_type
from layoutsmt.search.families.reduce_oracle import Operands, adds_exactly, terms_of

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
