"""The claim `delivers`, and the `at` that a fragment implies.

A thread's registers count up through an instruction's values, and then through the loops.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from layoutsmt.claims.access.addressing import moved, vector_dimension
from layoutsmt.claims.inquiry import Inquiry, assignments, each_copy
from layoutsmt.claims.witness import data_witness, element_text, thread_text, threads_witness
from layoutsmt.errors import LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.evaluate import Array, count_points, tabulate
from layoutsmt.expr.fit_tables import formula
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, eq, inside, negate, substitute
from layoutsmt.hardware.instructions import MATRIX_ROWS
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Access, IterationDomain, thread_axis
from layoutsmt.layout.axis import MEMORY, Axis
from layoutsmt.layout.buffer import Buffer, any_element
from layoutsmt.layout.indexing import Shape, any_index, constant
from layoutsmt.solver.decide import UndecidedError

_MAX_SLOTS = 1 << 22
# A matrix instruction gives each lane one 32-bit register of each matrix: a quarter of a row.
_LANES_PER_ROW = 4


def _thread_place(axis: Axis, domain: IterationDomain) -> Int:
    step, period = thread_axis(axis, domain.lanes)
    return domain.tid // step % period if period else domain.tid // step


def holder(fragment: Buffer, at: Shape, copy: Shape, lanes: int) -> tuple[Int, Int]:
    """Returns the first thread that has this copy of an element, and its register."""
    point = fragment.unswizzled_point(at, copy)
    register = fragment.elements_from_base(point.pop(MEMORY, 0))
    return sum(x * thread_axis(axis, lanes)[0] for axis, x in point.items()), register


@dataclass(frozen=True, slots=True)
class Registers:
    """An inverted fragment. `threads` threads hold `count` elements each. Others repeat them."""

    threads: int
    count: int
    lanes: int
    _slot: Expr
    _at: Shape

    def element(self, warp: Int, lane: Int, register: Int) -> Shape:
        slot = (self.lanes * warp + lane) % self.threads * self.count + register
        return tuple(substitute(x, {self._slot: slot}) for x in self._at)


@lru_cache(maxsize=64)  # Each case of a sweep, and each access, may name the same fragment.
def inverted(fragment: Buffer, lanes: int) -> Registers:
    table = _table(fragment, lanes)
    (slot,), _ = any_index("slot", [table.size])
    columns = np.unravel_index(table.ravel(), [constant(x, "an extent") for x in fragment.shape])
    at = []
    for column in columns:
        if (coordinate := formula(column, slot)) is None:
            raise LayoutError("no formula for the element in each register was found; give `at`")
        at.append(coordinate)
    return Registers(len(table), table.shape[1], lanes, slot, tuple(at))


def _table(fragment: Buffer, lanes: int) -> Array:
    """Returns the row-major index of the element in each register of each thread."""
    at, copy = any_index("at", fragment.shape)[0], any_index("copy", fragment.copies)[0]
    tid, register = holder(fragment, at, copy, lanes)
    unknowns = [*at, *copy]
    used = tree.variables(tid, register, *fragment.shape, *fragment.copies)
    if not set(used) <= set(unknowns) or count_points(unknowns) > _MAX_SLOTS:
        raise LayoutError(
            f"to derive `at`, a fragment has no symbol, and fills at most {_MAX_SLOTS} registers"
        )
    tids, registers = tabulate([tid, register], unknowns)
    shape = int(tids.max()) + 1, int(registers.max()) + 1
    if min(tids.min(), registers.min()) == 0 and prod(shape) <= len(tids):
        table = np.full(shape, -1)
        table[tids, registers] = np.arange(len(tids)) // int(count_points(copy))
        if table.min() == 0:
            return table
    raise LayoutError(
        "to derive `at`, a fragment must fill each register of each thread with one element"
    )


def values_per_instruction(access: Access) -> int:
    matrices = access.instruction.matrices
    return matrices * _per_register(access) if matrices else access.elements_per_lane


def _per_register(access: Access) -> int:
    return access.elements_per_lane // _LANES_PER_ROW


def _source(access: Access, value: Int) -> tuple[Int, Int]:
    """Returns the lane that addresses a thread's value, and its place in that lane's vector."""
    lane = access.domain.lane
    if not access.instruction.matrices:
        return lane, value
    count = _per_register(access)
    first_row, within = MATRIX_ROWS * (value // count), value % count
    group, run = lane // _LANES_PER_ROW, lane % _LANES_PER_ROW
    if not access.instruction.trans:
        return first_row + group, run * count + within
    # .trans transposes 16-bit units, of which a register has two.
    unit = count // 2
    return first_row + 2 * run + within // unit, group * unit + within % unit


def implied_at(access: Access, registers: Registers) -> Shape:
    """Derives `at` from a fragment: the element that each lane must address to deliver it."""
    domain, op = access.domain, access.instruction
    lane: Int = domain.lane
    value: Int = 0
    if op.tmem:  # In every shape, the address is that of lane 0's first register.
        lane = 0
    elif op.address_lanes:
        count, row = _per_register(access), lane % MATRIX_ROWS
        value = lane % op.address_lanes // MATRIX_ROWS * count
        lane = row // 2 if op.trans else _LANES_PER_ROW * row
        value += row % 2 * (count // 2) if op.trans else 0
    register = domain.step * values_per_instruction(access) + value
    return registers.element(domain.warp, lane, register)


def _extent(inquiry: Inquiry, access: Access, fragment: Buffer) -> str:
    """Says how much of the fragment is moved. Accesses often share one, so a part is no fault."""
    domain = access.domain
    at, has_at = any_index("at", fragment.shape)
    copy, has_copy = any_index("copy", fragment.copies)
    tid, register = holder(fragment, at, copy, domain.lanes)
    count = tree.product(loop.extent for loop in domain.loops) * values_per_instruction(access)
    is_left = negate(inside([tid, register], [domain.threads, count]))
    try:
        model = inquiry.find(has_at, has_copy, is_left, order=at + copy)
    except UndecidedError:
        return "may be only part of the fragment"
    if model:
        place = f"register {model(register)} of thread {model(tid)}"
        return f"is only part of the fragment: {place} is not moved"
    if domain.when != 1:
        return "may be only part of the fragment, because of `when`"
    return "reaches every register of the fragment"


class Moved(NamedTuple):
    """The element `at` is a thread's `value` of one instruction, if that `exists`.

    The lane `giver` computed its address.
    """

    value: Expr
    at: Shape
    exists: Int = 1
    giver: Int = 0


def delivers(inquiry: Inquiry, access: Access, fragment: Buffer) -> Finding:
    """Proves that each register gets its fragment's element. This also checks `implied_at`."""
    domain, count = access.domain, values_per_instruction(access)
    value = tree.index("value of instruction", count)
    giver, place = _source(access, value)
    start = tuple(substitute(x, {domain.lane: giver}) for x in access.at)
    at = moved(start, vector_dimension(inquiry, access), place)
    return delivered(inquiry, access, fragment, Moved(value, at, giver=giver))


def delivered(inquiry: Inquiry, access: Access, fragment: Buffer, moves: Moved) -> Finding:
    """Decides `delivers`, given what the hardware moves to or from each register."""
    domain, (value, at, exists, giver) = access.domain, moves
    register = domain.step * values_per_instruction(access) + value
    here = {MEMORY: register} | {x: _thread_place(x, domain) for x in fragment.axes if x != MEMORY}

    def location(at: Shape, copy: Shape) -> dict[str, Int]:
        point = fragment.unswizzled_point(at, copy)
        point[MEMORY] = fragment.elements_from_base(point.get(MEMORY, 0))
        return {axis.name: x for axis, x in point.items()}

    def is_here(at: Shape, copy: Shape) -> Int:
        there = location(at, copy)
        return all_of(*(eq(x, there.get(axis.name, 0)) for axis, x in here.items()))

    held = any_element(fragment)
    is_lost = all_of(negate(exists), held.exists, is_here(held.at, held.copy))
    order = (*domain.variables, value, *held.variables)
    if exists != 1 and (model := inquiry.find(domain.active, is_lost, order=order)):
        message = (
            f"the fragment has element {element_text(model, held.at)} in register "
            f"{model(register)} of {thread_text(domain, model)}, but {access.instruction} pairs "
            "that with a part of a cell that holds no element"
        )
        if access.buffer.dtype.bits == 16:
            message += ". With one element in each cell, use .pack::16b or .unpack::16b"
        places = {"at": model.each(held.at), "register": model(register)}
        return inquiry.refuted(
            model, message, threads_witness(domain, model) | places | data_witness(access, model)
        )
    copies = (is_here(at, copy) for copy in each_copy(fragment))
    is_right = all_of(inside(at, fragment.shape), any_of(*copies))
    model = inquiry.find(domain.active, exists, negate(is_right), order=(*domain.variables, value))
    if not model:
        message = "each element that moves has its lane and register in the fragment"
        return inquiry.proved(f"{message}; that {_extent(inquiry, access, fragment)}")
    wanted = {name: model(x) for name, x in location(at, ()).items()}
    fault = f"the fragment keeps it at {assignments(wanted)}"
    fault += ", and in its replicas" * bool(fragment.copies)
    if not model(inside(at, fragment.shape)):
        fault, wanted = "that is outside the shape", {}
    message = (
        f"{access.instruction} moves element {element_text(model, at)} "
        f"{'from' if access.is_write else 'to'} register {model(register)} of "
        f"{thread_text(domain, model)}, but {fault}"
    )
    if access.instruction.matrices and model(register) == 1:
        message += ". When neighbours in one register go astray, check .trans"
    places = {"at": model.each(at), "register": model(register), "location": wanted}
    places |= data_witness(access, model.updated({domain.lane: model(giver)}), model)
    return inquiry.refuted(model, message, threads_witness(domain, model) | places)
