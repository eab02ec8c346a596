"""Puts a counterexample into words, and into the fields of a witness."""

from collections.abc import Sequence
from typing import Any

from layoutsmt.claims.inquiry import assignments
from layoutsmt.expr.data import Slot, entries
from layoutsmt.expr.tree import Int
from layoutsmt.ir.subjects import Access, IterationDomain
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.solver.model import Model


def element_text(model: Model, at: Sequence[Int]) -> str:
    return tuple_text(model.each(at))


def byte_text(bit_address: int) -> str:
    byte, bit = divmod(bit_address, 8)
    return {0: "", 4: "the high half of "}.get(bit, f"bit {bit} of ") + f"byte {byte}"


def thread_text(domain: IterationDomain, model: Model) -> str:
    """Names a thread and its iteration, as in `thread 34 (warp 1, lane 2) at i = 3`."""
    warp, lane = divmod(tid := model(domain.tid), domain.lanes)
    several = domain.threads > domain.lanes
    who = f"thread {tid} (warp {warp}, lane {lane})" if several else f"lane {lane}"
    return who + _iteration_text(domain, model)


def warp_text(access: Access, model: Model) -> str:
    """Names one warp's instruction, as in `ld by warp 1 at i = 3`."""
    domain = access.domain
    return f"{access.instruction} by warp {model(domain.warp)}{_iteration_text(domain, model)}"


def threads_witness(
    domain: IterationDomain, *threads: Model, other: Model | None = None
) -> dict[str, Any]:
    """Names threads of one iteration and, for a race, an `other` that may be in any."""
    tids = [x(domain.tid) for x in (*threads, other) if x]
    witness = {"for": _loop_values(domain, threads[0]), "tids": tids}
    return witness | ({"other_for": _loop_values(domain, other)} if other else {})


def data_witness(access: Access, *threads: Model, whole_warp: bool = False) -> dict[str, Any]:
    """Gives the entries of data that these threads read, and those that their warp does."""
    read = entries(*access.values)
    data = {slot: x for thread in threads for slot, x in thread.reads(*read).items()}
    return {"data": data, "other_data": warp_data(access, threads[0]) if whole_warp else {}}


def warp_data(access: Access, model: Model) -> dict[Slot, int]:
    """Returns the entries that one instruction reads. A masked lane reads only for its mask."""
    domain, read, data = access.domain, entries(*access.values), dict[Slot, int]()
    for lane in (model.updated({domain.lane: x}) for x in range(domain.lanes if read else 0)):
        if lane(domain.exists):
            data |= lane.reads(*read) if lane(access.active) else lane.reads(domain.when)
    return data


def _loop_values(domain: IterationDomain, model: Model) -> dict[str, int]:
    return {loop.name: model(loop.variable) for loop in domain.loops}


def _iteration_text(domain: IterationDomain, model: Model) -> str:
    return f" at {assignments(_loop_values(domain, model))}" if domain.loops else ""
