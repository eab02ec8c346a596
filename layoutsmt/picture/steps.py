"""An access's instructions, evaluated lane by lane."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from layoutsmt.expr.arrays import evaluate
from layoutsmt.layout.indexing import constant, flatten, unflatten
from layoutsmt.picture.focus import Focus
from layoutsmt.picture.phases import phases
from layoutsmt.picture.scene import Lane, Step
from layoutsmt.picture.window import is_inside
from layoutsmt.picture.wording import numbered
from layoutsmt.prove.subjects import Access
from layoutsmt.prove.witness import step_text
from layoutsmt.solver.model import Model


class Steps(NamedTuple):
    """Those with an active lane among `seen` of the access's `total` instructions."""

    steps: tuple[Step, ...] = ()
    start: int = 0
    seen: int = 0
    total: int = 0


def steps_around(focus: Focus, access: Access, limit: int) -> Steps:
    """Up to `limit` instructions around the focus's own, with the warp fastest."""
    schedule = access.schedule
    counters = schedule.variables[:-1]
    extents = [max(focus.model(loop.extent), 1) for loop in schedule.loops]
    extents.append(-(-schedule.threads // schedule.lanes))
    total = prod(extents)
    own = constant(flatten(focus.model.each(counters), extents), "an instruction")
    first = max(min(own - limit // 2, total - limit), 0)
    numbers = range(first, min(first + limit, total))
    counts = np.array([unflatten(number, extents) for number in numbers], object)

    points = {x: counts[:, [i]] for i, x in enumerate(counters)}
    points[schedule.lane] = np.arange(schedule.lanes)[None, :]
    roots = [focus.fixed(x) for x in (access.active, access.bit_address, *access.place)]
    table = np.stack(evaluate(roots, points), axis=-1).tolist()

    steps: list[Step] = []
    start = 0
    for number, count, rows in zip(numbers, counts, table, strict=True):
        model = focus.model.updated(dict(zip(counters, count, strict=True)))
        step = _step(focus, access, model, rows, is_own=number == own)
        start = len(steps) if number == own and step.lanes else start
        steps += [step] if step.lanes else []
    return Steps(tuple(steps), start, len(numbers), total)


def _step(focus: Focus, access: Access, model: Model, rows: list[list[int]], is_own: bool) -> Step:
    """Each lane's row has whether it is active, its bit address and its place."""
    schedule, shape = access.schedule, focus.shape
    warp = model(schedule.warp)
    culprits = focus.witness_tids if is_own else []
    bits, width = access.buffer.dtype.bits, 8 * access.bytes_per_lane
    lanes = []
    for number, (is_active, bit, *place) in enumerate(rows):
        if is_active:
            at = tuple(place) if access.at else None
            # Outside the shape a layout has no meaning, and so the lane has no address.
            moved = range(bit, bit + width, bits) if not at or is_inside(at, shape) else range(0)
            lanes.append(Lane(number, at, moved, warp * schedule.lanes + number in culprits))
    title = f"{access.instruction} by warp {warp}{step_text(schedule, model)}"
    step = Step(title, tuple(lanes), fault=_fault(lanes, width), is_witness=bool(culprits))
    if step.fault or not lanes or access.buffer.scope != "shared":
        return step
    rule = access.instruction.bank_rule(focus.setting.arch, access.bytes_per_lane)
    return replace(step, phases=phases(rule, {x.number: x.bit_addresses[0] // 8 for x in lanes}))


def _fault(lanes: list[Lane], width_bits: int) -> str:
    """Why the bank rules do not apply, if they do not."""
    if outside := [lane.number for lane in lanes if not lane.bit_addresses]:
        return f"out of bounds in {numbered('lane', outside)}"
    if askew := [lane.number for lane in lanes if lane.bit_addresses[0] % width_bits]:
        return f"misaligned in {numbered('lane', askew)}"
    return ""
