"""The claims `conflict-free` and `max-ways`, as formulas over the rules of `hardware.banks`.

z3 gives the verdict. numpy counts the same instructions' wavefronts, and the two must agree.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple, get_args

import numpy as np

from layoutsmt.claims.access.excess import (
    Points,
    instruction_at,
    other_lanes,
    per_lane,
    worst_excess,
)
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.witness import data_witness, element_text, threads_witness, warp_text
from layoutsmt.errors import InternalError
from layoutsmt.expr import tree
from layoutsmt.expr.data import entries
from layoutsmt.expr.evaluate import BATCH_POINTS, Array, all_points, count_points
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, eq, index, lt, ne, negate, variables
from layoutsmt.hardware import banks
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import MERGE_MASKS, BankRule, Cost, Evidence, count_wavefronts
from layoutsmt.ir.finding import BankCost, Finding
from layoutsmt.ir.subjects import Access
from layoutsmt.solver.model import Model

_MAX_INSTRUCTIONS = 1 << 20


class _LaneFormulas(NamedTuple):
    """One lane of an instruction. Its slot is the group of banks that its chunk is in."""

    active: Int
    chunk: Int
    slot: Int


class _AnyWarp:
    """Gives the formulas for the lanes of an access's instruction, in any warp and iteration."""

    def __init__(self, access: Access, rule: BankRule) -> None:
        self.rule, self.domain = rule, access.domain
        self._roots = access.active, access.byte_address // rule.chunk_bytes

    def lane(self, number: Int) -> _LaneFormulas:
        active, chunk = (tree.substitute(x, {self.domain.lane: number}) for x in self._roots)
        return _LaneFormulas(active, chunk, chunk % self.rule.chunks_per_wavefront)

    def lanes(self) -> list[_LaneFormulas]:
        return [self.lane(number) for number in range(self.rule.lanes)]


def max_ways(inquiry: Inquiry, access: Access, limit: int = 1) -> Finding:
    """Decides either claim, for an access that is in bounds and aligned."""
    op, arch = access.instruction, inquiry.setting.arch
    rule = op.bank_rule(arch, access.bytes_per_lane)
    warp = _AnyWarp(access, rule)
    # A count over all lanes suits addresses with a pattern. With data, z3 cannot bound it.
    has_data = bool(entries(access.active, access.byte_address))
    if limit == 1 or has_data:
        model = _conflict(inquiry, warp, limit)
    else:
        model = inquiry.find(_is_crowded(warp, limit), order=access.domain.variables)
    is_symbolic = inquiry.is_symbolic(access.active, access.byte_address)
    if counted := None if is_symbolic or has_data else survey(access, rule):
        cost, worst = counted
        if (cost.ways > limit) != (model is not None):
            raise InternalError(f"z3 and enumeration disagree on the banks of {access.name}")
        model = model and model.updated(worst.values)
    if model:
        finding = _refuted(inquiry, access, rule, limit, model)
    elif limit == 1:
        finding = inquiry.proved("every phase takes one wavefront")
    else:
        finding = inquiry.proved(f"no phase takes more than {limit} wavefronts")
    finding = with_cost(finding, cost) if counted else finding

    def measure(instructions: Points) -> tuple[Array, Array]:
        each = count_wavefronts(rule, *_addresses(access, rule, instructions))
        return each.ways, each.wavefronts - each.ideal

    excess = 0
    if (finding.ways or limit) > 1:
        ceiling = len(rule.phases(rule.merges)[0]) if model else limit
        is_above = partial(_clash if has_data else _is_crowded, warp)
        excess = worst_excess(inquiry, access, model, measure, is_above, ceiling)
    return replace(
        finding,
        message=finding.message + "; for cp.async this is a lower bound" * (op.kind == "cp.async"),
        excess=excess,
        full_ideal=op.matrices or len(rule.phases()),
        evidence=op.evidence(arch, access.bytes_per_lane),
    )


def _refuted(inquiry: Inquiry, access: Access, rule: BankRule, limit: int, model: Model) -> Finding:
    """Replays the instruction that `model` picks, and explains its worst conflict."""
    (row,), (active,) = _addresses(access, rule, instruction_at(access, model))
    found = banks.explain_banks(rule, {int(x): int(row[x]) for x in np.flatnonzero(active)})
    if len(found.culprits) <= limit:
        raise InternalError(f"the bank conflict of {access.name} does not replay")
    lanes = {x: model.updated({access.domain.lane: x}) for x in found.culprits}
    message = found.describe(
        warp_text(access, model),
        lambda x: f"{element_text(lanes[x], access.place)}, byte {lanes[x](access.byte_address)}",
    )
    witness = threads_witness(access.domain, *lanes.values()) | {
        "at": [x.each(access.place) for x in lanes.values()],
        "addresses": [x(access.byte_address) for x in lanes.values()],
        "bank": found.worst[0].banks[0],
        **data_witness(access, *lanes.values(), whole_warp=True),
    }
    cost = BankCost(len(lanes), found.wavefronts, found.ideal)
    return with_cost(inquiry.refuted(model, message, witness), cost)


def _conflict(inquiry: Inquiry, warp: _AnyWarp, limit: int) -> Model | None:
    """Finds more than `limit` lanes of one phase that want different chunks from the same banks."""
    lane, rule = warp.domain.lane, warp.rule
    if limit >= len(rule.phases(rule.merges)[0]):
        return None
    order = (*warp.domain.variables, *other_lanes(limit, rule.lanes))
    clash = partial(_clash, warp, limit, by_chunk=limit > 1)
    # Lanes in order show that too few take part, and chunks in order that too few share a slot.
    if limit > 1 and inquiry.rules_out(_clash(warp, limit, rule.merges, by_chunk=False)):
        return None
    # A merged phase holds two plain ones, so this conflict is real whether the load merges or not.
    model = inquiry.find(clash(False), order=order) if limit < len(rule.phases()[0]) else None
    if model or not rule.merges:
        return model
    # Most loads are far from merging, which one lane's partners show without unrolling the warp.
    may_merge = any_of(*(_match(warp.lane(lane), warp.lane(lane ^ mask)) for mask in MERGE_MASKS))
    if inquiry.rules_out(clash(True), may_merge):
        return None
    return inquiry.find(clash(True), _merges(warp.lanes()), order=order)


def _clash(warp: _AnyWarp, limit: int, merged: bool = False, by_chunk: bool = True) -> Int:
    """Picks lanes of one phase and slot, in order of their chunks or else of their numbers.

    In order of their numbers, only neighbours' chunks differ, which is exact for two lanes.
    """
    lane, first = warp.domain.lane, warp.rule.phases(merged)[0]
    others = other_lanes(limit, warp.rule.lanes)

    def follows(i: Int, j: Int) -> Int:
        a, b = warp.lane(i), warp.lane(j)
        if by_chunk:
            return all_of(a.active, b.active, eq(a.slot, b.slot), lt(a.chunk, b.chunk))
        return all_of(a.active, b.active, lt(i, j), eq(a.slot, b.slot), ne(a.chunk, b.chunk))

    def is_in_phase(other: Int) -> Int:
        if first == banks.run_of(len(first)):
            return eq(lane // len(first), other // len(first))
        return any_of(*(eq(lane ^ other, difference) for difference in first))

    return all_of(*starmap(follows, pairwise([lane, *others])), *map(is_in_phase, others))


def _is_crowded(warp: _AnyWarp, limit: int) -> Int:
    """Returns the condition that, in some phase, a slot has more than `limit` distinct chunks."""
    rule, lanes = warp.rule, warp.lanes()
    slot = index("slot of banks", rule.chunks_per_wavefront)
    is_merged = _merges(lanes) if rule.merges else 0
    wants = [all_of(lane.active, eq(lane.slot, slot)) for lane in lanes]

    def is_crowded(merged: bool) -> Int:
        return any_of(*(lt(limit, distinct_chunks(phase)) for phase in rule.phases(merged)))

    def distinct_chunks(phase: tuple[int, ...]) -> Int:
        return tree.weighted_sum((is_first(i, phase[:n]), 1) for n, i in enumerate(phase))

    def is_first(i: int, earlier: tuple[int, ...]) -> Int:
        seen = (all_of(lanes[j].active, eq(lanes[j].chunk, lanes[i].chunk)) for j in earlier)
        return all_of(wants[i], negate(any_of(*seen)))

    return tree.select(is_merged, is_crowded(True) if rule.merges else 0, is_crowded(False))


def _match(a: _LaneFormulas, b: _LaneFormulas) -> Int:
    return negate(all_of(a.active, b.active, ne(a.chunk, b.chunk)))


def _merges(lanes: list[_LaneFormulas]) -> Int:
    def pairs_match(mask: int) -> Int:
        return all_of(*(_match(lanes[i], lanes[i ^ mask]) for i in range(len(lanes)) if i & mask))

    return any_of(*map(pairs_match, MERGE_MASKS))


def survey(access: Access, rule: BankRule) -> tuple[BankCost, Model] | None:
    """Returns the exact cost and the first instruction with the most ways, or None if too many."""
    used = [x for x in variables(access.active, access.byte_address) if x is not access.domain.lane]
    unknowns = [x for x in used if x not in access.domain.variables]
    unknowns += [x for x in access.domain.variables if x in used]
    if count_points(unknowns) > _MAX_INSTRUCTIONS:
        return None
    so_far, worst = BankCost(0, 0, 0), Model({})
    for points, cost in _costs(access, rule, unknowns):
        if cost.ways.max() > so_far.ways:
            worst = Model({x: int(values[cost.ways.argmax()]) for x, values in points.items()})
        so_far = worst_of([so_far, worst_cost(cost)])
    return so_far, worst


def total_cost(access: Access, arch: Arch) -> tuple[int, int]:
    """Counts the wavefronts of a whole block, and what they would be with no conflict."""
    rule = access.instruction.bank_rule(arch, access.bytes_per_lane)
    costs = [cost for _, cost in _costs(access, rule, access.domain.variables[:-1])]
    return sum(int(c.wavefronts.sum()) for c in costs), sum(int(c.ideal.sum()) for c in costs)


def worst_cost(cost: Cost) -> BankCost:
    """Returns the most ways, the most wavefronts, and the lowest ideal among the costliest."""
    most = cost.wavefronts.max()
    return BankCost(int(cost.ways.max()), int(most), int(cost.ideal[cost.wavefronts == most].min()))


def worst_of(costs: Sequence[BankCost]) -> BankCost:
    return worst_cost(Cost(*np.array(costs).T))


def with_cost(finding: Finding, cost: BankCost) -> Finding:
    return replace(finding, ways=cost.ways, wavefronts=cost.wavefronts, ideal=cost.ideal)


def weakest(evidence: Iterable[Evidence | None]) -> Evidence | None:
    return max(evidence, key=get_args(Evidence).index)


def _costs(access: Access, rule: BankRule, over: Sequence[Expr]) -> Iterator[tuple[Points, Cost]]:
    for points in all_points(over, BATCH_POINTS // rule.lanes):
        yield points, count_wavefronts(rule, *_addresses(access, rule, points))


def _addresses(access: Access, rule: BankRule, instructions: Points) -> tuple[Array, Array]:
    """Returns a row of byte addresses, and one of active flags, for each instruction."""
    roots = [access.byte_address, access.active]
    addresses, active = per_lane(roots, instructions, access.domain.lane, rule.lanes)
    if addresses.dtype == object:
        # Banks need only know which addresses share a row, so the rows can be renumbered.
        row_bytes = rule.banks * banks.BANK_BYTES
        _, rows = np.unique(addresses // row_bytes, return_inverse=True)
        addresses = rows.reshape(addresses.shape) * row_bytes + addresses % row_bytes
    return addresses.astype(np.int64), active != 0
