"""The claims of a `tcgen05.ld` or `st`, which moves a rectangle of cells from one address.

`own-lanes` is theirs alone. The others have the names and meanings that they have in any memory.
"""

from math import prod

import numpy as np

from layoutsmt.claims.access import addressing, fragments
from layoutsmt.claims.access.coverage import MAX_LISTED
from layoutsmt.claims.inquiry import Inquiry, Twin, each_copy
from layoutsmt.claims.tmem.places import (
    Occupants,
    from_allocation,
    place_of,
    place_text,
    place_witness,
)
from layoutsmt.claims.witness import (
    data_witness,
    element_text,
    thread_text,
    threads_witness,
    warp_text,
)
from layoutsmt.expr.data import entries
from layoutsmt.expr.evaluate import count_points, tabulate
from layoutsmt.expr.tree import (
    Expr,
    Int,
    any_of,
    eq,
    index,
    lt,
    ne,
    negate,
    same,
    select,
    substitute,
    variables,
)
from layoutsmt.hardware.arch import WARPGROUP_WARPS
from layoutsmt.hardware.tcgen05 import TmemShape
from layoutsmt.hardware.tmem import CELL_BITS, QUARTER_LANES, TmemPlace, spans_blocks
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Access
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model

_MAX_CASES = 256


def start(access: Access) -> TmemPlace:
    """Returns the instruction's address. Of an element's replicas, a warp takes its own."""
    buffer = from_allocation(access.storage)
    if not access.at:
        return TmemPlace.at_bit(8 * buffer.base + CELL_BITS * access.place[0])
    lane, bit = place_of(buffer, access.at)
    for other in reversed([place_of(buffer, access.at, x) for x in each_copy(buffer) if x]):
        is_own = eq(other.lane // QUARTER_LANES, _quarter(access))
        lane, bit = select(is_own, other.lane, lane), select(is_own, other.bit, bit)
    return TmemPlace(lane, bit)


def _quarter(access: Access) -> Int:
    return access.domain.warp % WARPGROUP_WARPS


def _shape(access: Access) -> TmemShape:
    assert access.instruction.tmem
    return access.instruction.tmem


def _moved(access: Access, register_bit: Int) -> TmemPlace:
    """Returns the place of a bit of the thread's registers."""
    first = start(access)
    lane, bit = _shape(access).place(access.domain.lane, register_bit, access.half_split)
    return TmemPlace(first.lane + lane, first.bit // CELL_BITS * CELL_BITS + bit)


def _any_cell(access: Access) -> tuple[Expr, TmemPlace]:
    """Returns the number of an unknown cell among those that a thread moves, and its place."""
    shape = _shape(access)
    nth = index("cell of thread", shape.registers * (1 + shape.packs))
    return nth, _moved(access, nth * _bits_per_cell(access))


def _bits_per_cell(access: Access) -> int:
    return CELL_BITS // (1 + _shape(access).packs)


def _witness(access: Access, model: Model, place: TmemPlace) -> dict[str, object]:
    where = {"at": model.each(access.place), "cell": place_witness(place, model)}
    return threads_witness(access.domain, model) | where | data_witness(access, model)


def in_bounds(inquiry: Inquiry, access: Access) -> Finding:
    if access.at and not (finding := addressing.in_bounds(inquiry, access)).is_proved:
        return finding
    buffer = from_allocation(access.storage)
    occupant, (nth, cell) = Occupants(inquiry, buffer), _any_cell(access)
    starts = range(0, _bits_per_cell(access), buffer.dtype.bits)
    is_used = any_of(*(occupant(TmemPlace(cell.lane, cell.bit + x)).exists for x in starts))
    model = inquiry.find(access.active, negate(is_used), order=(*access.domain.variables, nth))
    if not model:
        return inquiry.proved("every cell that moves holds an element of the buffer")
    message = (
        f"{warp_text(access, model)} starts at {place_text(start(access), model)}, and reaches "
        f"{place_text(cell, model)}, where {access.storage.name} has no element"
    )
    return inquiry.refuted(model, message, _witness(access, model, cell))


def own_lanes(inquiry: Inquiry, access: Access) -> Finding:
    first, lanes, order = start(access), _shape(access).lanes, access.domain.variables
    ends = (first.lane, first.lane + lanes - 1)
    strays = any_of(*(ne(lane // QUARTER_LANES, _quarter(access)) for lane in ends))
    if model := inquiry.find(access.active, strays, order=order):
        own = QUARTER_LANES * model(_quarter(access))
        message = (
            f"{warp_text(access, model)} touches lanes {model(ends[0])} to {model(ends[1])}, but "
            f"that warp can reach only lanes {own} to {own + QUARTER_LANES - 1}"
        )
        return inquiry.refuted(model, message, _witness(access, model, first))
    if model := inquiry.find(access.active, ne(first.lane % lanes, 0), order=order):
        raise UndecidedError(
            f"{warp_text(access, model)} starts at lane {model(first.lane)}, and no source says "
            f"whether 16 lanes may start at other than a multiple of 16"
        )
    return inquiry.proved("each warp w stays in the 32 lanes from 32 * (w % 4)")


def addressed(inquiry: Inquiry, access: Access, address: Int) -> Finding:
    first, base = start(access), 8 * from_allocation(access.storage).base
    own = TmemPlace.at_bit(base + CELL_BITS * address)
    model = inquiry.find(access.active, ne(own.flat, first.flat), order=access.domain.variables)
    if not model:
        return inquiry.proved("the kernel's own address is the layout's")
    message = (
        f"{warp_text(access, model)} computes the offset {model(address):#x}, which is "
        f"{place_text(own, model)}, but the layout has element {element_text(model, access.at)} at "
        f"{place_text(first, model)}"
    )
    offsets = {"kernel": model(address), "layout": model(first.flat - base) // CELL_BITS}
    return inquiry.refuted(model, message, _witness(access, model, first) | {"offsets": offsets})


def aligned(inquiry: Inquiry, access: Access) -> Finding:
    first, order = start(access), access.domain.variables
    if not (model := inquiry.find(access.active, ne(first.bit % CELL_BITS, 0), order=order)):
        return inquiry.proved("every address is the start of a cell")
    message = (
        f"{warp_text(access, model)} starts at element {element_text(model, access.place)}, which "
        f"is at {place_text(first, model)}: an address names a whole cell of 32 bits"
    )
    return inquiry.refuted(model, message, _witness(access, model, first))


def delivers(inquiry: Inquiry, access: Access, fragment: Buffer) -> Finding:
    buffer = from_allocation(access.storage)
    value = index("value of instruction", fragments.values_per_instruction(access))
    place = _moved(access, value * buffer.dtype.bits)
    # The upper half of a 16-bit accumulator's cell moves too, but holds nothing.
    is_used, at = Occupants(inquiry, buffer)(place, access.at)
    return fragments.delivered(inquiry, access, fragment, fragments.Moved(value, at, is_used))


def race_free(inquiry: Inquiry, access: Access) -> Finding:
    domain, (nth, cell) = access.domain, _any_cell(access)
    twin = Twin((*domain.variables[access.synced_loops :], nth))
    model = inquiry.find(
        access.active,
        twin(access.active),
        lt(domain.tid, twin(domain.tid)),
        same(cell, twin.each(cell)),
        order=(*domain.variables, nth, *twin.variables),
    )
    if not model:
        when = " between two barriers" if access.synced_loops else ""
        return inquiry.proved(
            f"no two threads write one cell{when}; other accesses are not considered"
        )
    other = twin.view(model)
    message = (
        f"{access.instruction} by {thread_text(domain, model)} and by "
        f"{thread_text(domain, other)} both write {place_text(cell, model)}"
    )
    witness = _witness(access, model, cell) | threads_witness(domain, model, other=other)
    return inquiry.refuted(model, message, witness | data_witness(access, model, other))


def covers(inquiry: Inquiry, access: Access) -> Finding:
    """Lists the cells, of which there are few, for each value of the symbols.

    Each replica must be stored, and a load of any one is enough.
    """
    buffer, (_, cell) = from_allocation(access.storage), _any_cell(access)
    at, copy = any_index("at", buffer.shape)[0], any_index("copy", buffer.copies)[0]
    formulas = (access.active, *cell, *place_of(buffer, at, copy), *buffer.shape, *buffer.copies)
    if entries(*formulas):
        raise UndecidedError("coverage of tensor memory is not decided with data")
    if spans_blocks(buffer):
        raise UndecidedError("coverage is decided for one block; claim it of a view of its rows")
    symbols = [x for x in variables(*formulas) if x in inquiry.setting.symbols]
    seen: list[Int] = []
    while model := inquiry.find(*seen):
        if len(seen) == _MAX_CASES:
            raise UndecidedError(f"coverage is listed for {_MAX_CASES} values of the symbols")
        if gap := _listed_gap(access, buffer, model, symbols):
            inquiry.method = "exhaustive"
            place = place_of(buffer, *gap)
            message = (
                f"no thread touches element {element_text(model, gap[0])}, at "
                f"{place_text(place, model)}"
            )
            where = {"at": model.each(gap[0]), "cell": place_witness(place, model)}
            return inquiry.refuted(model, message, {"for": {}, "tids": [], **where})
        seen.append(negate(same(symbols, model.each(symbols))))
    inquiry.method = "exhaustive"
    return inquiry.proved("every element is touched")


def _listed_gap(
    access: Access, buffer: Buffer, model: Model, symbols: list[Expr]
) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Returns the first element and replica that is not touched, at these values of the symbols."""
    shape, copies = model.each(buffer.shape), model.each(buffer.copies)
    at, copy = any_index("at", shape)[0], any_index("copy", copies)[0]
    pinned: dict[Expr, Int] = {x: model(x) for x in symbols}
    for loop in (x for x in access.domain.loops if isinstance(x.extent, Expr)):
        pinned[loop.variable] = index(loop.name, max(model(loop.extent), 1))
    active, moved, wanted = (
        substitute(x, pinned)
        for x in (access.active, _any_cell(access)[1].flat, place_of(buffer, at, copy).flat)
    )
    threads = variables(active, moved) or [access.domain.lane]
    if max(count_points(threads), count_points([*at, *copy])) > MAX_LISTED:
        raise UndecidedError("there are too many cells to list")
    is_active, starts = tabulate([active, moved], threads)
    (bits,) = tabulate([wanted], [*at, *copy])
    is_touched = np.isin(bits - bits % _bits_per_cell(access), starts[is_active != 0])
    is_touched = is_touched.reshape(-1, prod(copies))
    if not access.is_write:
        is_touched |= is_touched.any(axis=1, keepdims=True)
    if is_touched.all():
        return None
    first = tuple(map(int, np.unravel_index(is_touched.argmin(), (*shape, *copies))))
    return first[: len(shape)], first[len(shape) :]
