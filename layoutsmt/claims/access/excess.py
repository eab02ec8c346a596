"""Finds how far an access's worst instruction is above its ideal, which is what a baseline keeps.

A witness is only the first instruction that breaks a claim, and a later one may be far worse. No
verdict rests on this search, so where it cannot be complete it gives the worst that it found.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.expr.data import entries
from layoutsmt.expr.evaluate import (
    BATCH_POINTS,
    Array,
    all_points,
    count_points,
    evaluate,
    with_sampled_data,
)
from layoutsmt.expr.tree import Expr, Int, all_of, index, variables
from layoutsmt.ir.subjects import Access, IterationDomain
from layoutsmt.solver.decide import UndecidedError, quick_model
from layoutsmt.solver.model import Model

_MAX_ENUMERATED = 1 << 16
_SAMPLES = 1 << 11
# Banks and sectors repeat with this period, in bytes, as a pitch or an offset grows.
_PERIOD = 128

# Each variable's value in each of some warp instructions. An entry of data has one for each lane.
Points = Mapping[Expr, Array]


def per_lane(roots: Sequence[Int], instructions: Points, lane: Expr, lanes: int) -> list[Array]:
    """Evaluates each root, with a row for each instruction and a column for each lane."""
    return evaluate(roots, _by_lane(instructions, lane, lanes))


def _by_lane(instructions: Points, lane: Expr, lanes: int) -> Points:
    points = {x: values.reshape(len(values), -1) for x, values in instructions.items()}
    return points | {lane: np.arange(lanes)[None, :]}


def other_lanes(count: int, lanes: int) -> list[Expr]:
    return [index("other lane" + f" {n}" * bool(n), lanes) for n in range(count)]


def instruction_at(access: Access, model: Model, *more: Int) -> Points:
    """Returns the one instruction that a model picks, with the variables of any `more` values."""
    used = access.active, access.bit_address
    points = {x: np.array([model(x)], object) for x in variables(*used, *more)}
    return points | data_of(used, [model], access.domain)


def data_of(
    roots: Sequence[Int], models: Sequence[Model], domain: IterationDomain
) -> dict[Expr, Array]:
    """Returns each entry that the roots read, in each lane of each model's instruction."""
    return {
        x: np.array(
            [[m.updated({domain.lane: lane})(x) for lane in range(domain.lanes)] for m in models],
            object,
        )
        for x in entries(*roots)
    }


def worst_excess(
    inquiry: Inquiry,
    access: Access,
    witness: Model | None,
    measure: Callable[[Points], tuple[Array, Array]],
    is_above: Callable[[int], Int],
    ceiling: int,
) -> int:
    """Searches all warps, iterations, bases, data and values of the symbols.

    An instruction has a *level*, its ways or its sectors, which is at most `ceiling`. `measure`
    gives instructions' levels and excesses, and `is_above` the formula for exceeding a level.
    """
    used = [access.active, access.bit_address]
    given = inquiry.setting.given if inquiry.is_symbolic(*used) else 1
    # By name, so that the samples do not depend on the order in which a formula was built.
    unknowns = sorted(set(variables(*used, given)) - {access.domain.lane}, key=lambda x: x.name)
    level = excess = 0
    lane, data = access.domain.lane, entries(*used)

    def record(points: Points) -> None:
        nonlocal level, excess
        allowed = evaluate([given], {x: points[x] for x in unknowns})[0] != 0
        levels, excesses = measure(points)
        allowed = np.broadcast_to(allowed, levels.shape)
        level = max(level, int(levels[allowed].max(initial=0)))
        excess = max(excess, int(excesses[allowed].max(initial=0)))

    if count_points(unknowns) <= _MAX_ENUMERATED and not data:
        for points in all_points(unknowns, BATCH_POINTS // access.domain.lanes):
            record(points)
        return excess
    model = witness or quick_model(all_of(given, access.active))
    samples = dict(_samples(unknowns, model or Model({})))
    if data:
        record(instruction_at(access, model or Model({}), given))
        known = with_sampled_data(data, _by_lane(samples, lane, access.domain.lanes), _SAMPLES)
        samples |= {x: known[x] for x in data}
    record(samples)
    with suppress(UndecidedError):
        while level < ceiling and (
            model := quick_model(all_of(given, is_above(level)), inquiry.deadline)
        ):
            level += 1
            record(instruction_at(access, model, given))
    return excess


def _samples(unknowns: Sequence[Expr], known: Model) -> Iterator[tuple[Expr, Array]]:
    """Yields `known`, and points near it, which are the likeliest to meet the assumptions too."""
    rng = np.random.default_rng(0)
    for x in unknowns:
        value = known(x)
        below, above = (int(min(abs(end - value), _PERIOD)) for end in (x.range.lo, x.range.hi))
        steps = rng.integers(-below, above + 1, _SAMPLES) * rng.integers(0, 2, _SAMPLES)
        steps[0] = 0
        yield x, steps.astype(object) + value
