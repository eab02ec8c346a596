"""Finds how far an access's worst instruction is above its ideal, which is what a baseline keeps.

A witness is only the first instruction that breaks a claim, and a later one may be far worse. No
verdict rests on this search, so where it cannot be complete it gives the worst that it found.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from layoutsmt.claims.context import Inquiry
from layoutsmt.expr.evaluate import BATCH_POINTS, Array, all_points, count_points, evaluate
from layoutsmt.expr.tree import Expr, Int, all_of, variables
from layoutsmt.ir.subjects import Access
from layoutsmt.solver import decide as search
from layoutsmt.solver.model import Model

MAX_ENUMERATED = 1 << 16
_SAMPLES = 1 << 11
# A pitch or an offset in bytes repeats its banks and its sectors within this.
_PERIOD = 128

Points = Mapping[Expr, Array]


@dataclass(frozen=True, slots=True)
class Meter:
    """An instruction has a *level*, its ways or its sectors, that a formula can ask about.

    `measure` gives the level and the excess of each instruction. `is_above` is the formula for one
    whose level is above a number. None is above `ceiling`.
    """

    measure: Callable[[Points], tuple[Array, Array]]
    is_above: Callable[[int], Int]
    ceiling: int


def worst_excess(inquiry: Inquiry, access: Access, meter: Meter, witness: Model | None) -> int:
    """Over all warps, steps, bases and values of the symbols."""
    used = [access.active, access.bit_address]
    given = inquiry.setting.given if inquiry.is_symbolic(*used) else 1
    # By name, so that the samples do not depend on the order in which a formula was built.
    unknowns = sorted(set(variables(*used, given)) - {access.domain.lane}, key=lambda x: x.name)
    level = excess = 0

    def record(points: Points) -> None:
        nonlocal level, excess
        allowed = evaluate([given], points)[0] != 0
        levels, excesses = meter.measure(points)
        level = max(level, int(levels[allowed].max(initial=0)))
        excess = max(excess, int(excesses[allowed].max(initial=0)))

    if count_points(unknowns) <= MAX_ENUMERATED:
        for points in all_points(unknowns, BATCH_POINTS // access.domain.lanes):
            record(points)
        return excess
    model = witness or search.quick_model(all_of(given, access.active))
    record(dict(_samples(unknowns, model or Model({}))))
    with suppress(search.UndecidedError):
        while level < meter.ceiling and (
            model := search.quick_model(all_of(given, meter.is_above(level)), inquiry.deadline)
        ):
            level += 1
            record({x: np.array([model(x)], object) for x in unknowns})
    return excess


def _samples(unknowns: Sequence[Expr], known: Model) -> Iterator[tuple[Expr, Array]]:
    """`known`, and then points near it, which are the likeliest to meet the assumptions too."""
    rng = np.random.default_rng(0)
    for x in unknowns:
        value = known(x)
        below, above = (int(min(abs(end - value), _PERIOD)) for end in (x.range.lo, x.range.hi))
        steps = rng.integers(-below, above + 1, _SAMPLES) * rng.integers(0, 2, _SAMPLES)
        steps[0] = 0
        yield x, steps.astype(object) + value
