"""The pieces that formulas and explanations of several claims share."""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import Any

from layoutsmt.expr.tree import Expr, Int, variable
from layoutsmt.expr.walk import substitute
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.prove.inquiry import assignments
from layoutsmt.prove.subjects import Schedule
from layoutsmt.solver.model import Model
from layoutsmt.solver.search import UndecidedError

_MAX_COPIES = 1024


class Twin:
    """A second copy of some variables, for a claim about any two threads or elements."""

    def __init__(self, originals: Iterable[Expr], mark: str = "'") -> None:
        self._copies = {x: variable(x.name + mark, *x.range) for x in originals}
        self.variables = tuple(self._copies.values())

    def __call__(self, x: Int) -> Int:
        return substitute(x, self._copies)

    def each(self, xs: Iterable[Int]) -> tuple[Int, ...]:
        return tuple(map(self, xs))

    def view(self, model: Model) -> Model:
        """The model as the second copy sees it."""
        return model.updated({x: model(copy) for x, copy in self._copies.items()})


def each_copy(buffer: Buffer) -> list[tuple[int, ...]]:
    extents = [extent for extent in buffer.copies if isinstance(extent, int)]
    if len(extents) < len(buffer.copies) or prod(extents) > _MAX_COPIES:
        raise UndecidedError(f"replicas are compared one by one, up to {_MAX_COPIES} of them")
    return list(product(*map(range, extents)))


def loop_values(schedule: Schedule, model: Model) -> dict[str, int]:
    return {loop.name: model(loop.variable) for loop in schedule.loops}


def step_text(schedule: Schedule, model: Model) -> str:
    """Such as ` at i = 3`, with its leading space, or nothing if there are no loops."""
    return f" at {assignments(loop_values(schedule, model))}" if schedule.loops else ""


def thread_text(schedule: Schedule, model: Model) -> str:
    """Such as `thread 34 (warp 1, lane 2) at i = 3`."""
    warp, lane = divmod(tid := model(schedule.tid), schedule.lanes)
    several = schedule.threads > schedule.lanes
    who = f"thread {tid} (warp {warp}, lane {lane})" if several else f"lane {lane}"
    return who + step_text(schedule, model)


def threads_witness(schedule: Schedule, model: Model, *others: Model) -> dict[str, Any]:
    witness: dict[str, Any] = {
        "for": loop_values(schedule, model),
        "tids": [each(schedule.tid) for each in (model, *others)],
    }
    if others:
        witness["other_for"] = loop_values(schedule, others[0])
    return witness


def element_text(model: Model, at: Sequence[Int]) -> str:
    return tuple_text(model.each(at))


def byte_text(bit_address: int) -> str:
    byte, bit = divmod(bit_address, 8)
    return f"the high half of byte {byte}" if bit else f"byte {byte}"
