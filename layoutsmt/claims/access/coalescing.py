"""The claim `coalesced`: a warp's instruction touches few of global memory's sectors."""

from dataclasses import replace
from functools import partial

import numpy as np

from layoutsmt.claims.access.excess import Meter, Points, worst_excess
from layoutsmt.claims.context import Excess, Finding, Inquiry, loop_values, step_text
from layoutsmt.expr.evaluate import Array, evaluate
from layoutsmt.expr.tree import Int, all_of, any_of, eq, lt, negate, substitute, weighted_sum
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access
from layoutsmt.solver.model import Model

SECTOR_BYTES = 32

# Whether a lane is active, and a sector that it then touches.
_Touch = tuple[Int, Int]


def coalesced(inquiry: Inquiry, access: Access, limit: int, is_aligned: bool) -> Finding:
    domain = access.domain
    # A misaligned access may end in the sector after its first.
    ends = (0,) if is_aligned else (0, 8 * access.bytes_per_lane - 1)
    sectors = [(access.bit_address + end) // (8 * SECTOR_BYTES) for end in ends]
    touches = [
        (substitute(access.active, {domain.lane: lane}), substitute(x, {domain.lane: lane}))
        for lane in range(domain.lanes)
        for x in sectors
    ]
    # Comparing neighbours alone overcounts, but settles the usual patterns far sooner.
    model = None
    if not inquiry.rules_out(lt(limit, _count(touches, look_back=1))):
        model = inquiry.find(lt(limit, _count(touches, len(touches))), order=domain.variables)
    if model:
        finding = _refuted(inquiry, access, limit, touches, model)
    else:
        finding = inquiry.proved(f"no warp's instruction touches more than {limit} sectors")
    meter = Meter(
        partial(_sectors_and_excess, access, sectors),
        lambda count: lt(count, _count(touches, len(touches))),
        len(touches) if model else limit,
    )
    full_ideal = ceil_div(domain.lanes * access.bytes_per_lane, SECTOR_BYTES)
    excess = Excess(worst_excess(inquiry, access, meter, model), full_ideal)
    return replace(finding, excess=excess)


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
        f"{access.instruction} by warp {model(domain.warp)}{step_text(domain, model)} touches "
        f"{len(firsts)} sectors of {SECTOR_BYTES} bytes, not at most {limit}: {shown}"
        f"{'; and more' * (len(lanes) > 4)}"
    )
    witness = {"for": loop_values(domain, model), "tids": [x(domain.tid) for x in lanes]}
    return inquiry.refuted(model, message, witness | {"sectors": len(firsts)})


def _sectors_and_excess(
    access: Access, sectors: list[Int], instructions: Points
) -> tuple[Array, Array]:
    """The ideal is the fewest sectors that could hold the bytes that the lanes ask for."""
    points = {x: values[:, None] for x, values in instructions.items()}
    points[access.domain.lane] = np.arange(access.domain.lanes)[None, :]
    active, starts, *ends = evaluate([access.active, access.bit_address, *sectors], points)
    count = _distinct(np.hstack(ends), np.hstack([active != 0] * len(ends)))
    used_bytes = _distinct(starts, active != 0) * access.bytes_per_lane
    return count, count - ceil_div(used_bytes, SECTOR_BYTES)


def _distinct(values: Array, active: Array) -> Array:
    """In each row."""
    idle = values.min() - 1
    ordered = np.sort(np.where(active, values, idle), axis=1)
    counts: Array = np.count_nonzero(np.diff(ordered, axis=1, prepend=idle), axis=1)
    return counts


def _count(touches: list[_Touch], look_back: int) -> Int:
    """The touches whose sector is not among those of the `look_back` before."""

    def is_new(position: int) -> Int:
        active, sector = touches[position]
        earlier = touches[max(position - look_back, 0) : position]
        return all_of(active, negate(any_of(*(all_of(a, eq(x - sector, 0)) for a, x in earlier))))

    return weighted_sum((is_new(position), 1) for position in range(len(touches)))
