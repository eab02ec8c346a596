"""Puts a counterexample into words, and into the fields of a witness."""

from collections.abc import Sequence
from typing import Any

from layoutsmt.claims.inquiry import assignments
from layoutsmt.expr.tree import Int
from layoutsmt.ir.subjects import Access, IterationDomain
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.solver.model import Model


def element_text(model: Model, at: Sequence[Int]) -> str:
    return tuple_text(model.each(at))


def byte_text(bit_address: int) -> str:
    byte, bit = divmod(bit_address, 8)
    return f"the high half of byte {byte}" if bit else f"byte {byte}"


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


def _loop_values(domain: IterationDomain, model: Model) -> dict[str, int]:
    return {loop.name: model(loop.variable) for loop in domain.loops}


def _iteration_text(domain: IterationDomain, model: Model) -> str:
    return f" at {assignments(_loop_values(domain, model))}" if domain.loops else ""
