"""The claim `equal`: two buffers keep every element in the same set of locations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from layoutsmt.claims.inquiry import Inquiry, assignments, each_copy
from layoutsmt.claims.witness import byte_text, element_text
from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int, all_of, any_of, eq, le, lt, negate
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.tmem import TCOL, TLANE, tmem_place
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Equal, Storage
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import PADDED_GROUP_BYTES
from layoutsmt.layout.indexing import any_index
from layoutsmt.layout.tirx.canonical import fusable_chain, fused
from layoutsmt.solver.model import Model

_ADDRESS = "bit address"

_Location = dict[str, Int]


def equal(inquiry: Inquiry, pair: Equal) -> Finding:
    sides = [pair.a, pair.b]
    if pair.a.printed_address is not None and pair.b.printed_address is not None:
        # Compare the printed addresses, since two that differ may have been reduced to one base.
        sides = [replace(x, buffer=replace(x.buffer, base=x.printed_address or 0)) for x in sides]
    has_copies = pair.a.buffer.copies or pair.b.buffer.copies
    for mine, theirs in [sides, sides[::-1]] if has_copies else [sides]:
        if finding := _stray_copy(inquiry, mine, theirs):
            return finding
    a, b = pair.a.buffer, pair.b.buffer
    message = f"{pair.a.name} and {pair.b.name} keep every element in the same locations"
    if a.scope != b.scope:
        message += f", but of two memories: {a.scope} and {b.scope}"
    if a.dtype.stored_bits != b.dtype.stored_bits:
        message += f"; {a.dtype} and {b.dtype} differ in width, so only their starts are compared"
    return inquiry.proved(message)


def _stray_copy(inquiry: Inquiry, mine: Storage, theirs: Storage) -> Finding | None:
    """Finds a copy of an element in `mine` that is none of its copies in `theirs`."""
    a, b = mine.buffer, theirs.buffer
    scopes = {a.scope, b.scope}
    by_address = scopes <= {"shared", "global"} or scopes == {"tmem"}
    arch, chain = inquiry.setting.arch, _common_chain(a, b)
    locate = partial(_location, by_address=by_address, chain=chain, lanes=arch.warp_lanes)
    at, has_at = any_index("at", a.shape)
    copy, has_copy = any_index("copy", a.copies)
    here = locate(a, at, copy)
    matches = [_same(here, locate(b, at, digits)) for digits in each_copy(b)]
    is_stray = negate(any_of(*matches))
    if chain:
        # Lane 32 of warp 0 would fuse to the same thread as lane 0 of warp 1, but does not exist.
        is_stray = any_of(is_stray, _is_off_axis(a, at, copy, arch), _is_off_axis(b, at, (), arch))
    if not (model := inquiry.find(has_at, has_copy, is_stray, order=at + copy)):
        return None
    my_text, my_place = _described(locate(a, at, copy, chain=None), model)
    their_text, their_place = _described(locate(b, at, (), chain=None), model)
    message = (
        f"element {element_text(model, at)} is at {my_text} in {mine.name}, but at "
        f"{their_text}{' and its replicas' * bool(b.copies)} in {theirs.name}"
    )
    locations = {mine.name: my_place, theirs.name: their_place}
    return inquiry.refuted(model, message, {"at": model.each(at), "locations": locations})


def _common_chain(a: Buffer, b: Buffer) -> tuple[str, str] | None:
    """Returns the scopes that both span, if they do so with different thread axes."""
    if {x for x in a.axes if x.is_thread()} == {x for x in b.axes if x.is_thread()}:
        return None
    try:
        return chain if (chain := fusable_chain(a.axes)) == fusable_chain(b.axes) else None
    except LayoutError:
        return None


def _location(
    buffer: Buffer,
    at: Sequence[Int],
    copy: Sequence[Int],
    by_address: bool,
    chain: tuple[str, str] | None,
    lanes: int,
) -> _Location:
    location: _Location = {}
    point = buffer.unswizzled_point(at, copy)
    if by_address and buffer.scope == "tmem":
        location[TLANE.name], location[_ADDRESS] = tmem_place(buffer, point)
        point = {axis: x for axis, x in point.items() if axis not in (MEMORY, TLANE, TCOL)}
    elif by_address:
        location[_ADDRESS] = _stored_at(buffer, point.pop(MEMORY, 0))
    elif MEMORY in point or buffer.elem_offset != 0:
        point[MEMORY] = buffer.elements_from_base(point.get(MEMORY, 0))
    for axis, x in point.items():
        whole, weight = fused(axis, chain, lanes)
        location[whole.name] = location.get(whole.name, 0) + weight * x
    return location


def _stored_at(buffer: Buffer, offset: Int) -> Int:
    """Returns the bit at which an element starts. A padded one is not in its counted byte."""
    bit = buffer.bit_address_of_offset(offset)
    if not buffer.dtype.is_padded:
        return bit
    group, nth = bit // 8 // PADDED_GROUP_BYTES, bit // 8 % PADDED_GROUP_BYTES
    return 8 * PADDED_GROUP_BYTES * group + buffer.dtype.stored_bits * nth


def _same(a: _Location, b: _Location) -> Int:
    return all_of(*(eq(a.get(axis, 0), b.get(axis, 0)) for axis in a | b))


def _is_off_axis(buffer: Buffer, at: Sequence[Int], copy: Sequence[Int], arch: Arch) -> Int:
    point = buffer.unswizzled_point(at, copy)
    limited = [(x, arch.limit(axis)) for axis, x in point.items() if axis.is_thread()]
    return any_of(*(any_of(lt(x, 0), le(limit, x)) for x, limit in limited if limit))


def _described(location: _Location, model: Model) -> tuple[str, dict[str, int]]:
    """Returns a location as the message gives it, and as the witness does."""
    axes = {axis: model(x) for axis, x in location.items()}
    if (bit := axes.pop(_ADDRESS, None)) is None:
        return assignments(axes), axes
    return byte_text(bit) + f", {assignments(axes)}" * bool(axes), axes | {"address": bit // 8}
