"""Counts an access's wavefronts with numpy, and explains its worst instruction."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.expr.arrays import BATCH_POINTS, Array, all_points, count_points, evaluate
from layoutsmt.expr.tree import Expr
from layoutsmt.expr.walk import variables
from layoutsmt.hardware.banks import (
    BANK_BYTES,
    BANKS,
    WARP_LANES,
    BankRule,
    Cost,
    bank_rule,
    count_wavefronts,
    is_merged,
)
from layoutsmt.prove.inquiry import Figures
from layoutsmt.prove.subjects import LANE, Access
from layoutsmt.prove.witness import element_text, loop_values, step_text
from layoutsmt.solver.model import Model

MAX_INSTRUCTIONS = 1 << 20
_LANES_SHOWN = 4
_ROW_BYTES = BANKS * BANK_BYTES


def rule_of(access: Access) -> BankRule:
    return bank_rule(access.instruction.kind, access.bytes_per_lane)


def survey(access: Access) -> tuple[Figures, Model] | None:
    """The exact figures and the first instruction with the worst phase, if there are few enough."""
    used = [x for x in variables(access.active, access.byte_address) if x is not LANE]
    unknowns = [x for x in used if x not in access.schedule.variables]
    unknowns += [x for x in access.schedule.variables if x in used]
    if count_points(unknowns) > MAX_INSTRUCTIONS:
        return None
    figures, worst = Figures(0, 0, 0), Model({})
    for points, cost in _costs(access, unknowns):
        if cost.ways.max() > figures.ways:
            worst = Model({x: int(values[cost.ways.argmax()]) for x, values in points.items()})
        figures = worst_of(figures, _figures(cost))
    return figures, worst


def total_cost(access: Access) -> tuple[int, int]:
    """The wavefronts of all of a block's instructions, and what they would be with no conflict."""
    costs = [cost for _, cost in _costs(access, list(access.schedule.variables[:-1]))]
    return sum(int(c.wavefronts.sum()) for c in costs), sum(int(c.ideal.sum()) for c in costs)


def worst_of(a: Figures, b: Figures) -> Figures:
    costliest = max(a, b, key=lambda figures: (figures.wavefronts, -figures.ideal))
    return costliest._replace(ways=max(a.ways, b.ways))


def explain(access: Access, model: Model) -> tuple[str, dict[str, Any], Figures]:
    """The message, witness and figures of the instruction that `model` picks."""
    rule, schedule = rule_of(access), access.schedule
    unknowns = variables(access.active, access.byte_address)
    addresses, active = _lanes(access, {x: np.array([model(x)], object) for x in unknowns})
    figures = _figures(count_wavefronts(rule, addresses, active))
    size = rule.lanes_per_phase(merged := bool(is_merged(rule, addresses, active)[0]))

    crowds: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    for lane in map(int, np.flatnonzero(active[0])):
        chunk = int(addresses[0, lane]) // rule.chunk_bytes
        crowds[lane // size, chunk % rule.chunks_per_wavefront].setdefault(chunk, lane)
    (phase, slot), crowd = max(crowds.items(), key=lambda item: len(item[1]))
    culprits = [model.updated({LANE: lane}) for lane in crowd.values()]

    banks = rule.chunk_bytes // BANK_BYTES
    bank_text = f"bank {slot}" if banks == 1 else f"banks {slot * banks}-{(slot + 1) * banks - 1}"
    shown = [
        f"lane {each(LANE)} at {element_text(each, access.at)}, byte {each(access.byte_address)}"
        for each in culprits[:_LANES_SHOWN]
    ]
    shown += [f"and {len(culprits) - len(shown)} more"] * (len(culprits) > len(shown))
    message = (
        f"{access.instruction} by warp {model(schedule.warp)}{step_text(schedule, model)} takes "
        f"{figures.wavefronts} wavefronts where {figures.ideal} would do. Lanes {phase * size}-"
        f"{(phase + 1) * size - 1} are one phase{' of a merged load' * merged}, and need "
        f"{len(crowd)} different addresses in {bank_text}: {'; '.join(shown)}"
    )
    witness = {
        "for": loop_values(schedule, model),
        "tids": [each(schedule.tid) for each in culprits],
        "at": [each.each(access.at) for each in culprits],
        "addresses": [each(access.byte_address) for each in culprits],
        "bank": slot * banks,
    }
    return message, witness, figures


def _costs(access: Access, unknowns: list[Expr]) -> Iterator[tuple[dict[Expr, Array], Cost]]:
    for points in all_points(unknowns, BATCH_POINTS // WARP_LANES):
        yield points, count_wavefronts(rule_of(access), *_lanes(access, points))


def _lanes(
    access: Access, instructions: Mapping[Expr, Array]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """A row of addresses, and one of active flags, for each instruction."""
    points = {x: values[:, None] for x, values in instructions.items()}
    points[LANE] = np.arange(WARP_LANES)[None, :]
    addresses, active = evaluate([access.byte_address, access.active], points)
    if addresses.dtype == object:
        # Banks need only know which addresses share a row, so the rows can be renumbered.
        _, rows = np.unique(addresses // _ROW_BYTES, return_inverse=True)
        addresses = rows.reshape(addresses.shape) * _ROW_BYTES + addresses % _ROW_BYTES
    return addresses.astype(np.int64), active != 0


def _figures(cost: Cost) -> Figures:
    most = cost.wavefronts.max()
    return Figures(int(cost.ways.max()), int(most), int(cost.ideal[cost.wavefronts == most].min()))
