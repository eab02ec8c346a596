"""The cases that check a reduction. A *line* is the elements that give one result.

An exact sum of random elements shows the loss of any of them. A maximum does not, and nor does a
sum that is rounded. There each line is a constant background, in which one element stands out.
"""

from collections.abc import Iterator

import numpy as np

from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.cuda.memory import Array
from layoutsmt.search.cases import Case, fused_values, numpy_type, small_integers
from layoutsmt.search.families.reduce_oracle import Operands, case_of, lines_of, totals_of
from layoutsmt.search.families.reduce_values import LineModel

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
