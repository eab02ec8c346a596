"""The claim `disjoint` in tensor memory: a buffer shares no cell with another of its pool.

Unlike bytes, cells are compared exactly, since two accumulators of 64 rows interleave their lanes.
"""

from collections.abc import Sequence

from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.tmem.places import from_allocation, place_text, place_witness
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, eq, le, lt, variable
from layoutsmt.hardware.tmem import CELL_BITS, LANE_PITCH_BITS, TmemPlace, capacity_bits, tmem_place
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Storage
from layoutsmt.layout.buffer import any_element


def disjoint(inquiry: Inquiry, storage: Storage, neighbours: Sequence[Storage]) -> Finding:
    # A whole address, so that buffers which overrun tensor memory are compared too.
    most = LANE_PITCH_BITS // CELL_BITS - 1
    lane, column = variable("shared lane", 0, most), variable("shared column", 0, most)
    cell = TmemPlace(lane, CELL_BITS * column)
    for other in neighbours:
        in_both = _takes(storage, lane, column, "my "), _takes(other, lane, column, "their ")
        if model := inquiry.find(*in_both, order=[column, lane]):
            message = (
                f"{storage.name} and {other.name} both take {place_text(cell, model)}; move one "
                "with `after`, or name the other in `aliases` if that is meant"
            )
            witness = {"other": other.name, "cell": place_witness(cell, model)}
            return inquiry.refuted(model, message, witness)
    return inquiry.proved(
        f"it shares no cell with another buffer of the pool {storage.pool}, aliases aside"
    )


def _takes(storage: Storage, lane: Expr, column: Expr, prefix: str) -> Int:
    """Returns the condition that an element is in the cell. A capacity takes whole columns."""
    buffer = from_allocation(storage)
    element = any_element(buffer, prefix)
    place = tmem_place(buffer, element.unswizzled)

    def meets(first_bit: Int, bits: Int) -> Int:
        last = (first_bit + bits - 1) // CELL_BITS
        return all_of(lt(0, bits), le(first_bit // CELL_BITS, column), le(column, last))

    is_element = all_of(element.exists, eq(place.lane, lane), meets(place.bit, buffer.dtype.bits))
    if storage.capacity is None:
        return is_element
    reserved = capacity_bits(buffer, storage.capacity)
    return any_of(is_element, meets(TmemPlace.at_bit(8 * buffer.base).bit, reserved))
