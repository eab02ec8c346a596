"""The claim `coalesced`: a warp's instruction touches few of global memory's sectors."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from layoutsmt.claims.access.excess import Points, other_lanes, per_lane, worst_excess
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.witness import data_witness, threads_witness, warp_text
from layoutsmt.expr.data import entries
from layoutsmt.expr.evaluate import Array
from layoutsmt.expr.tree import (
    Int,
    all_of,
    any_of,
    eq,
    index,
    lt,
    negate,
    select,
    substitute,
    weighted_sum,
)
from layoutsmt.integers import ceil_div
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Access
from layoutsmt.solver.model import Model

SECTOR_BYTES = 32

# Whether a lane is active, and a sector that it then touches.
_Touch = tuple[Int, Int]


def coalesced(inquiry: Inquiry, access: Access, limit: int) -> Finding:
    domain = access.domain
    # A misaligned access may end in the sector after its first.
    ends = (0,) if "aligned" in inquiry.premises else (0, 8 * access.bytes_per_lane - 1)
    sectors = [(access.bit_address + end) // (8 * SECTOR_BYTES) for end in ends]
    touches = [
        (substitute(access.active, {domain.lane: lane}), substitute(x, {domain.lane: lane}))
        for lane in range(domain.lanes)
        for x in sectors
    ]

    def is_above(count: int) -> Int:
        if count < len(touches) and entries(access.active, *sectors):
            return _rising(access, sectors, count + 1)
        return lt(count, _count(touches, len(touches)))

    def measure(instructions: Points) -> tuple[Array, Array]:
        roots = [access.active, access.bit_address, *sectors]
        active, starts, *ends = per_lane(roots, instructions, domain.lane, domain.lanes)
        count = _distinct(np.hstack(ends), np.hstack([active != 0] * len(ends)))
        # The ideal is the fewest sectors that could hold the bytes that the lanes ask for.
        used_bytes = _distinct(starts, active != 0) * access.bytes_per_lane
        return count, count - ceil_div(used_bytes, SECTOR_BYTES)

    # Comparing neighbours alone overcounts, but settles the usual patterns far sooner.
    is_settled = inquiry.rules_out(lt(limit, _count(touches, look_back=1)))
    if model := None if is_settled else inquiry.find(is_above(limit), order=domain.variables):
        finding = _refuted(inquiry, access, limit, touches, model)
    else:
        finding = inquiry.proved(f"no warp's instruction touches more than {limit} sectors")
    ceiling = len(touches) if model else limit
    excess = worst_excess(inquiry, access, model, measure, is_above, ceiling)
    full_ideal = ceil_div(domain.lanes * access.bytes_per_lane, SECTOR_BYTES)
    return replace(finding, excess=excess, full_ideal=full_ideal)


def _refuted(
    inquiry: Inquiry, access: Access, limit: int, touches: list[_Touch], model: Model
) -> Finding:
    domain = access.domain
    firsts: dict[int, int] = {}
    for position, (active, sector) in enumerate(touches):
        if model(active):
            firsts.setdefault(model(sector), position * domain.lanes // len(touches))
    lanes = [model.updated({domain.lane: lane}) for lane in dict.fromkeys(firsts.values())]
    shown = "; ".join(f"lane {x(domain.lane)} at byte {x(access.byte_address)}" for x in lanes[:4])
    message = (
        f"{warp_text(access, model)} touches {len(firsts)} sectors of {SECTOR_BYTES} bytes, not at "
        f"most {limit}: {shown}{'; and more' * (len(lanes) > 4)}"
    )
    witness = threads_witness(domain, *lanes) | {"sectors": len(firsts)}
    witness |= data_witness(access, *lanes, whole_warp=True)
    return inquiry.refuted(model, message, witness)


def _distinct(values: Array, active: Array) -> Array:
    """Counts the distinct active values in each row."""
    idle = values.min() - 1
    ordered = np.sort(np.where(active, values, idle), axis=1)
    counts: Array = np.count_nonzero(np.diff(ordered, axis=1, prepend=idle), axis=1)
    return counts


def _rising(access: Access, sectors: list[Int], count: int) -> Int:
    """Picks `count` touches in order of their sectors. With data, z3 cannot bound `_count`."""
    conditions, picked = [], []
    for number, lane in enumerate(other_lanes(count, access.domain.lanes)):
        sector = select(index(f"end of touch {number}", 2), sectors[-1], sectors[0])
        conditions.append(substitute(access.active, {access.domain.lane: lane}))
        picked.append(substitute(sector, {access.domain.lane: lane}))
    return all_of(*conditions, *(lt(a, b) for a, b in pairwise(picked)))


def _count(touches: list[_Touch], look_back: int) -> Int:
    """Counts the touches whose sector is not among those of the `look_back` before."""

    def is_new(position: int) -> Int:
        active, sector = touches[position]
        earlier = touches[max(position - look_back, 0) : position]
        return all_of(active, negate(any_of(*(all_of(a, eq(x - sector, 0)) for a, x in earlier))))

    return weighted_sum((is_new(position), 1) for position in range(len(touches)))
