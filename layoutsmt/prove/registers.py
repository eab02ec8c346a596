"""Inverts a register layout: which element does each register of each thread hold?"""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from layoutsmt.errors import LayoutError
from layoutsmt.expr.arrays import count_points, tabulate
from layoutsmt.expr.tables import formula
from layoutsmt.expr.tree import Expr, Int
from layoutsmt.expr.walk import substitute, variables
from layoutsmt.layout.axis import MEMORY, Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import Shape, any_index, constant

MAX_REGISTERS = 1 << 22

_Table = NDArray[np.int64]


def _thread_axis(axis: Axis, lanes: int) -> tuple[int, int | None]:
    """The threads in one step along an axis, and the steps after which it starts again."""
    axes = {
        "laneid": (1, lanes),
        "tid_in_wg": (1, 4 * lanes),
        "tx": (1, None),
        "wid_in_wg": (lanes, 4),
        "warpid": (lanes, None),
        "wgid": (4 * lanes, None),
    }
    if axis.name not in axes:
        raise LayoutError(f"a fragment is on m and the thread axes of one block, not on {axis}")
    return axes[axis.name]


def thread_place(axis: Axis, warp: Int, lane: Int, lanes: int) -> Int:
    step, period = _thread_axis(axis, lanes)
    place = (lanes * warp + lane) // step
    return place % period if period else place


def holder(fragment: Buffer, at: Shape, copy: Shape, lanes: int) -> tuple[Int, Int]:
    """The first thread that has this copy of an element, and its register."""
    point = fragment.unswizzled_point(at, copy)
    register = fragment.elements_from_base(point.pop(MEMORY, 0))
    return sum(x * _thread_axis(axis, lanes)[0] for axis, x in point.items()), register


def require_fragment(buffer: Buffer, lanes: int) -> None:
    if buffer.scope != "register":
        raise LayoutError(f"a fragment is a buffer of registers, but this one is {buffer.scope}")
    for axis in buffer.axes:
        if axis != MEMORY:
            _thread_axis(axis, lanes)


@dataclass(frozen=True, slots=True)
class Registers:
    """`threads` threads hold `count` elements each. Any further threads repeat them."""

    threads: int
    count: int
    lanes: int
    _slot: Expr
    _at: Shape

    def element(self, warp: Int, lane: Int, register: Int) -> Shape:
        slot = (self.lanes * warp + lane) % self.threads * self.count + register
        return tuple(substitute(x, {self._slot: slot}) for x in self._at)


@lru_cache(maxsize=64)  # `fix` reads a spec again for each layout that it tries.
def inverted(fragment: Buffer, lanes: int) -> Registers:
    table = _table(fragment, lanes)
    (slot,), _ = any_index("slot", [table.size])
    at = []
    for column in np.unravel_index(
        table.ravel(), [constant(x, "an extent") for x in fragment.shape]
    ):
        if (coordinate := formula(column, slot)) is None:
            raise LayoutError("no formula for the element in each register was found; give `at`")
        at.append(coordinate)
    return Registers(len(table), table.shape[1], lanes, slot, tuple(at))


def _table(fragment: Buffer, lanes: int) -> _Table:
    """The row-major index of the element in each register of each thread."""
    at, copy = any_index("at", fragment.shape)[0], any_index("copy", fragment.copies)[0]
    tid, register = holder(fragment, at, copy, lanes)
    unknowns = [*at, *copy]
    is_constant = set(variables(tid, register, *fragment.shape, *fragment.copies)) <= set(unknowns)
    if not is_constant or count_points(unknowns) > MAX_REGISTERS:
        raise LayoutError(
            f"to derive `at`, a fragment has no symbol, and fills at most {MAX_REGISTERS} registers"
        )
    tids, registers = tabulate([tid, register], unknowns)
    shape = int(tids.max()) + 1, int(registers.max()) + 1
    is_full = min(tids.min(), registers.min()) == 0 and prod(shape) <= len(tids)
    if is_full:
        table = np.full(shape, -1)
        table[tids, registers] = np.arange(len(tids)) // int(count_points(copy))
        if table.min() == 0:
            return table
    raise LayoutError(
        "to derive `at`, a fragment must fill each register of each thread with one element"
    )
