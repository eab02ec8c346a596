"""The claims `conflict-free` and `max-ways`, as formulas over `hardware.banks`' rules.

z3 gives the verdict. `bank_costs` counts the same instructions with numpy for the figures, and the
two must agree.
"""

from dataclasses import dataclass, replace

from layoutsmt.errors import InternalError
from layoutsmt.expr.logic import all_of, any_of, eq, lt, ne, negate, select
from layoutsmt.expr.tree import Expr, Int, index, weighted_sum
from layoutsmt.expr.walk import substitute
from layoutsmt.hardware.banks import MERGE_MASKS, WARP_LANES, BankRule
from layoutsmt.prove.bank_costs import explain, rule_of, survey
from layoutsmt.prove.inquiry import Finding, Inquiry
from layoutsmt.prove.subjects import LANE, Access
from layoutsmt.solver.model import Model


@dataclass(frozen=True, slots=True)
class _Lane:
    """One lane of an instruction. Its slot is the group of banks that its chunk is in."""

    active: Int
    chunk: Int
    slot: Int


class _Warp:
    """One instruction, for any warp and loop values."""

    def __init__(self, access: Access) -> None:
        self.rule: BankRule = rule_of(access)
        self.variables: tuple[Expr, ...] = access.schedule.variables
        self._active = access.active
        self._chunk = access.byte_address // self.rule.chunk_bytes

    def lane(self, number: Int) -> _Lane:
        active, chunk = (substitute(x, {LANE: number}) for x in (self._active, self._chunk))
        return _Lane(active, chunk, chunk % self.rule.chunks_per_wavefront)

    def lanes(self) -> list[_Lane]:
        return [self.lane(number) for number in range(WARP_LANES)]


def max_ways(inquiry: Inquiry, access: Access) -> Finding:
    """For an access that is in bounds and aligned."""
    limit = access.max_ways or 1
    warp = _Warp(access)
    model = _conflict(inquiry, warp) if limit == 1 else _crowded_phase(inquiry, warp, limit)
    figures = None
    if not inquiry.is_symbolic(access.active, access.byte_address) and (found := survey(access)):
        figures, worst = found
        if (figures.ways > limit) != (model is not None):
            raise InternalError(f"z3 and enumeration disagree on the banks of {access.name}")
        model = model and model.updated(worst.values)
    if model:
        message, witness, witness_figures = explain(access, model)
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
    return replace(finding, figures=figures, evidence=evidence)


def _conflict(inquiry: Inquiry, warp: _Warp) -> Model | None:
    """Two lanes of one phase that want different chunks from the same banks."""
    other = index("other lane", WARP_LANES)
    a, b = warp.lane(LANE), warp.lane(other)
    clash = all_of(a.active, b.active, lt(LANE, other), eq(a.slot, b.slot), ne(a.chunk, b.chunk))
    order = (*warp.variables, other)

    def in_one_phase(merged: bool) -> Int:
        lanes = warp.rule.lanes_per_phase(merged)
        return eq(LANE // lanes, other // lanes)

    # A merged phase holds two plain ones, so this conflict is real whether the load merges or not.
    model = inquiry.find(clash, in_one_phase(merged=False), order=order)
    if model or not warp.rule.merges:
        return model
    # Most loads are far from merging, which one lane's partners show without unrolling the warp.
    may_merge = any_of(*(_match(a, warp.lane(LANE ^ mask)) for mask in MERGE_MASKS))
    if inquiry.rules_out(clash, in_one_phase(merged=True), may_merge):
        return None
    return inquiry.find(clash, in_one_phase(merged=True), _merges(warp.lanes()), order=order)


def _crowded_phase(inquiry: Inquiry, warp: _Warp, limit: int) -> Model | None:
    """A phase in which one slot has more than `limit` distinct chunks."""
    rule, lanes = warp.rule, warp.lanes()
    slot = index("slot of banks", rule.chunks_per_wavefront)
    is_merged = _merges(lanes) if rule.merges else 0
    wants = [all_of(lane.active, eq(lane.slot, slot)) for lane in lanes]

    def is_crowded(merged: bool) -> Int:
        size = rule.lanes_per_phase(merged)
        phases = (range(start, start + size) for start in range(0, WARP_LANES, size))
        return any_of(*(lt(limit, distinct_chunks(phase)) for phase in phases))

    def distinct_chunks(phase: range) -> Int:
        def is_first(i: int) -> Int:
            earlier = range(phase.start, i)
            seen = (all_of(lanes[j].active, eq(lanes[j].chunk, lanes[i].chunk)) for j in earlier)
            return all_of(wants[i], negate(any_of(*seen)))

        return weighted_sum((is_first(i), 1) for i in phase)

    crowded = select(is_merged, is_crowded(True) if rule.merges else 0, is_crowded(False))
    return inquiry.find(crowded, order=warp.variables)


def _match(a: _Lane, b: _Lane) -> Int:
    return negate(all_of(a.active, b.active, ne(a.chunk, b.chunk)))


def _merges(lanes: list[_Lane]) -> Int:
    def pairs_match(mask: int) -> Int:
        return all_of(*(_match(lanes[i], lanes[i ^ mask]) for i in range(WARP_LANES) if i & mask))

    return any_of(*map(pairs_match, MERGE_MASKS))
