"""The claims `conflict-free` and `max-ways`, as formulas over `hardware.banks`' rules.

z3 gives the verdict. `bank_costs` counts the same instructions with numpy for the figures, and the
two must agree.

Counts an access's wavefronts with numpy, and explains its worst instruction.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.claims.access.excess import Meter, worst_excess
from layoutsmt.claims.context import (
    BankCost,
    Excess,
    Finding,
    Inquiry,
    element_text,
    loop_values,
    step_text,
)
from layoutsmt.errors import InternalError
from layoutsmt.expr.evaluate import BATCH_POINTS, Array, all_points, count_points, evaluate
from layoutsmt.expr.tree import (
    Expr,
    Int,
    all_of,
    any_of,
    eq,
    index,
    lt,
    ne,
    negate,
    select,
    substitute,
    variables,
    weighted_sum,
)
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import (
    BANK_BYTES,
    MERGE_MASKS,
    BankRule,
    Cost,
    count_wavefronts,
    is_merged,
    run_of,
)
from layoutsmt.ir.subjects import Access
from layoutsmt.solver.model import Model

MAX_INSTRUCTIONS = 1 << 20
_LANES_SHOWN = 4


def survey(access: Access, rule: BankRule) -> tuple[BankCost, Model] | None:
    """The exact figures and the first instruction with the worst phase, if there are few enough."""
    used = [x for x in variables(access.active, access.byte_address) if x is not access.domain.lane]
    unknowns = [x for x in used if x not in access.domain.variables]
    unknowns += [x for x in access.domain.variables if x in used]
    if count_points(unknowns) > MAX_INSTRUCTIONS:
        return None
    figures, worst = BankCost(0, 0, 0), Model({})
    for points, cost in _costs(access, rule, unknowns):
        if cost.ways.max() > figures.ways:
            worst = Model({x: int(values[cost.ways.argmax()]) for x, values in points.items()})
        figures = worst_of(figures, figures_of(cost))
    return figures, worst


def total_cost(access: Access, arch: Arch) -> tuple[int, int]:
    """The wavefronts of all of a block's instructions, and what they would be with no conflict."""
    rule = access.instruction.bank_rule(arch, access.bytes_per_lane)
    costs = [cost for _, cost in _costs(access, rule, list(access.domain.variables[:-1]))]
    return sum(int(c.wavefronts.sum()) for c in costs), sum(int(c.ideal.sum()) for c in costs)


def ways_and_excess(
    access: Access, rule: BankRule, instructions: Mapping[Expr, Array]
) -> tuple[Array, Array]:
    cost = count_wavefronts(rule, *_lanes(access, rule, instructions))
    return cost.ways, cost.wavefronts - cost.ideal


def worst_of(a: BankCost, b: BankCost) -> BankCost:
    costliest = max(a, b, key=lambda figures: (figures.wavefronts, -figures.ideal))
    return costliest._replace(ways=max(a.ways, b.ways))


def explain(access: Access, rule: BankRule, model: Model) -> tuple[str, dict[str, Any], BankCost]:
    """The message, witness and figures of the instruction that `model` picks."""
    domain = access.domain
    unknowns = variables(access.active, access.byte_address)
    addresses, active = _lanes(access, rule, {x: np.array([model(x)], object) for x in unknowns})
    figures = figures_of(count_wavefronts(rule, addresses, active))
    phases = rule.phases(merged := bool(is_merged(rule, addresses, active)[0]))
    phase_of = {lane: phase for phase in phases for lane in phase}

    crowds: dict[tuple[tuple[int, ...], int], dict[int, int]] = defaultdict(dict)
    for lane in map(int, np.flatnonzero(active[0])):
        chunk = int(addresses[0, lane]) // rule.chunk_bytes
        crowds[phase_of[lane], chunk % rule.chunks_per_wavefront].setdefault(chunk, lane)
    (phase, slot), crowd = max(crowds.items(), key=lambda item: len(item[1]))
    culprits = [model.updated({domain.lane: lane}) for lane in crowd.values()]

    banks = rule.chunk_bytes // BANK_BYTES
    bank_text = f"bank {slot}" if banks == 1 else f"banks {slot * banks}-{(slot + 1) * banks - 1}"
    shown = [
        f"lane {each(domain.lane)} at {element_text(each, access.place)}, "
        f"byte {each(access.byte_address)}"
        for each in culprits[:_LANES_SHOWN]
    ]
    shown += [f"and {len(culprits) - len(shown)} more"] * (len(culprits) > len(shown))
    message = (
        f"{access.instruction} by warp {model(domain.warp)}{step_text(domain, model)} takes "
        f"{figures.wavefronts} wavefronts where {figures.ideal} would do. Lanes "
        f"{_runs_text(phase)} are one phase{' of a merged load' * merged}, and need "
        f"{len(crowd)} different addresses in {bank_text}: {'; '.join(shown)}"
    )
    witness = {
        "for": loop_values(domain, model),
        "tids": [each(domain.tid) for each in culprits],
        "at": [each.each(access.place) for each in culprits],
        "addresses": [each(access.byte_address) for each in culprits],
        "bank": slot * banks,
    }
    return message, witness, figures


def _runs_text(lanes: tuple[int, ...]) -> str:
    starts = [lane for lane in lanes if lane - 1 not in lanes]
    ends = [lane for lane in lanes if lane + 1 not in lanes]
    return " and ".join(f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


def _costs(
    access: Access, rule: BankRule, unknowns: list[Expr]
) -> Iterator[tuple[dict[Expr, Array], Cost]]:
    for points in all_points(unknowns, BATCH_POINTS // rule.lanes):
        yield points, count_wavefronts(rule, *_lanes(access, rule, points))


def _lanes(
    access: Access, rule: BankRule, instructions: Mapping[Expr, Array]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """A row of addresses, and one of active flags, for each instruction."""
    points = {x: values[:, None] for x, values in instructions.items()}
    points[access.domain.lane] = np.arange(rule.lanes)[None, :]
    addresses, active = evaluate([access.byte_address, access.active], points)
    if addresses.dtype == object:
        # Banks need only know which addresses share a row, so the rows can be renumbered.
        row_bytes = rule.banks * BANK_BYTES
        _, rows = np.unique(addresses // row_bytes, return_inverse=True)
        addresses = rows.reshape(addresses.shape) * row_bytes + addresses % row_bytes
    return addresses.astype(np.int64), active != 0


def figures_of(cost: Cost) -> BankCost:
    most = cost.wavefronts.max()
    return BankCost(int(cost.ways.max()), int(most), int(cost.ideal[cost.wavefronts == most].min()))


@dataclass(frozen=True, slots=True)
class _Lane:
    """One lane of an instruction. Its slot is the group of banks that its chunk is in."""

    active: Int
    chunk: Int
    slot: Int


class _Warp:
    """One instruction, for any warp and loop values."""

    def __init__(self, access: Access, rule: BankRule) -> None:
        self.rule = rule
        self.any_lane = access.domain.lane
        self.variables: tuple[Expr, ...] = access.domain.variables
        self._active = access.active
        self._chunk = access.byte_address // self.rule.chunk_bytes

    def lane(self, number: Int) -> _Lane:
        active, chunk = (
            substitute(x, {self.any_lane: number}) for x in (self._active, self._chunk)
        )
        return _Lane(active, chunk, chunk % self.rule.chunks_per_wavefront)

    def lanes(self) -> list[_Lane]:
        return [self.lane(number) for number in range(self.rule.lanes)]


def max_ways(inquiry: Inquiry, access: Access) -> Finding:
    """For an access that is in bounds and aligned."""
    limit = access.max_ways or 1
    rule = access.instruction.bank_rule(inquiry.setting.arch, access.bytes_per_lane)
    warp = _Warp(access, rule)
    if limit == 1:
        model = _conflict(inquiry, warp)
    else:
        model = inquiry.find(_is_crowded(warp, limit), order=warp.variables)
    figures = None
    if not inquiry.is_symbolic(access.active, access.byte_address) and (
        found := survey(access, rule)
    ):
        figures, worst = found
        if (figures.ways > limit) != (model is not None):
            raise InternalError(f"z3 and enumeration disagree on the banks of {access.name}")
        model = model and model.updated(worst.values)
    if model:
        message, witness, witness_figures = explain(access, rule, model)
        if witness_figures.ways <= limit:
            raise InternalError(f"the bank conflict of {access.name} does not replay")
        finding, figures = inquiry.refuted(model, message, witness), figures or witness_figures
    elif limit == 1:
        finding = inquiry.proved("every phase takes one wavefront")
    else:
        finding = inquiry.proved(f"no phase takes more than {limit} wavefronts")
    if access.instruction.kind == "cp.async":
        finding = replace(finding, message=f"{finding.message}; for cp.async this is a lower bound")
    evidence = access.instruction.evidence(inquiry.setting.arch, access.bytes_per_lane)
    is_free = figures.ways <= 1 if figures else limit == 1
    meter = Meter(
        partial(ways_and_excess, access, rule),
        partial(_is_crowded, warp),
        len(rule.phases(rule.merges)[0]) if model else limit,
    )
    extra = 0 if is_free else worst_excess(inquiry, access, meter, model)
    excess = Excess(extra, access.instruction.matrices or len(rule.phases()))
    return replace(finding, figures=figures, excess=excess, evidence=evidence)


def _conflict(inquiry: Inquiry, warp: _Warp) -> Model | None:
    """Two lanes of one phase that want different chunks from the same banks."""
    lane, other = warp.any_lane, index("other lane", warp.rule.lanes)
    a, b = warp.lane(lane), warp.lane(other)
    clash = all_of(a.active, b.active, lt(lane, other), eq(a.slot, b.slot), ne(a.chunk, b.chunk))
    order = (*warp.variables, other)

    def in_one_phase(merged: bool) -> Int:
        first = warp.rule.phases(merged)[0]
        if first == run_of(len(first)):
            return eq(lane // len(first), other // len(first))
        return any_of(*(eq(lane ^ other, difference) for difference in first))

    # A merged phase holds two plain ones, so this conflict is real whether the load merges or not.
    model = inquiry.find(clash, in_one_phase(merged=False), order=order)
    if model or not warp.rule.merges:
        return model
    # Most loads are far from merging, which one lane's partners show without unrolling the warp.
    may_merge = any_of(*(_match(a, warp.lane(lane ^ mask)) for mask in MERGE_MASKS))
    if inquiry.rules_out(clash, in_one_phase(merged=True), may_merge):
        return None
    return inquiry.find(clash, in_one_phase(merged=True), _merges(warp.lanes()), order=order)


def _is_crowded(warp: _Warp, limit: int) -> Int:
    """Whether in some phase one slot has more than `limit` distinct chunks."""
    rule, lanes = warp.rule, warp.lanes()
    slot = index("slot of banks", rule.chunks_per_wavefront)
    is_merged = _merges(lanes) if rule.merges else 0
    wants = [all_of(lane.active, eq(lane.slot, slot)) for lane in lanes]

    def is_crowded(merged: bool) -> Int:
        return any_of(*(lt(limit, distinct_chunks(phase)) for phase in rule.phases(merged)))

    def distinct_chunks(phase: tuple[int, ...]) -> Int:
        def is_first(i: int) -> Int:
            earlier = phase[: phase.index(i)]
            seen = (all_of(lanes[j].active, eq(lanes[j].chunk, lanes[i].chunk)) for j in earlier)
            return all_of(wants[i], negate(any_of(*seen)))

        return weighted_sum((is_first(i), 1) for i in phase)

    return select(is_merged, is_crowded(True) if rule.merges else 0, is_crowded(False))


def _match(a: _Lane, b: _Lane) -> Int:
    return negate(all_of(a.active, b.active, ne(a.chunk, b.chunk)))


def _merges(lanes: list[_Lane]) -> Int:
    def pairs_match(mask: int) -> Int:
        return all_of(*(_match(lanes[i], lanes[i ^ mask]) for i in range(len(lanes)) if i & mask))

    return any_of(*map(pairs_match, MERGE_MASKS))
