"""The claim `disjoint`: a buffer's bytes, from first to last, meet no other buffer of its pool."""

from collections.abc import Sequence

from layoutsmt.expr.logic import all_of, any_of, le, lt
from layoutsmt.expr.tree import Expr, Int, variable
from layoutsmt.layout.axis import MEMORY
from layoutsmt.prove.inquiry import Finding, Inquiry
from layoutsmt.prove.subjects import Storage
from layoutsmt.prove.well_formed import any_element
from layoutsmt.prove.witness import Twin


def disjoint(inquiry: Inquiry, storage: Storage, neighbours: Sequence[Storage]) -> Finding:
    byte = variable("shared byte", 0)
    for other in neighbours:
        # Were they not named apart, the two buffers' unknowns would be the same ones.
        inside_both = _spans(storage, byte, "mine"), _spans(other, byte, "theirs")
        if model := inquiry.find(*inside_both, order=[byte]):
            message = (
                f"{storage.name}, from byte {model(storage.buffer.base)}, and {other.name}, from "
                f"byte {model(other.buffer.base)}, both take byte {model(byte)}; move one with "
                "`after`, or name the other in `aliases` if that is meant"
            )
            return inquiry.refuted(model, message, {"other": other.name, "address": model(byte)})
    return inquiry.proved(f"it meets no other buffer of the pool {storage.pool}, aliases aside")


def _spans(storage: Storage, byte: Expr, name: str) -> Int:
    """Whether one of its bytes is at or before this one, and one at or after it."""
    buffer = storage.buffer
    element = any_element(buffer)
    bit = buffer.bit_address_of_offset(element.unswizzled.get(MEMORY, 0))
    first, last = (Twin(element.variables, f"{name} {end}") for end in ("first", "last"))
    starts = all_of(first(element.exists), le(first(bit) // 8, byte))
    ends = all_of(last(element.exists), le(byte, (last(bit) + buffer.dtype.bits - 1) // 8))
    if storage.capacity is not None:
        starts = any_of(starts, le(buffer.base, byte))
        ends = any_of(ends, lt(8 * (byte - buffer.base), storage.capacity * buffer.dtype.bits))
    return all_of(starts, ends)
