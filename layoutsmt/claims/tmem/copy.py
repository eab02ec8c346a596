"""The claim `correct` of a `tcgen05.cp`: each cell gets the element that the destination has there.

The instructions are derived: one for each 128 or 256 bits of the destination's columns, whose
descriptor starts where the source has the element of its first cell.
"""

from layoutsmt.claims.buffer.descriptor import (
    FIELD_RULE,
    across_rows,
    at_one_base,
    is_illegal_field,
)
from layoutsmt.claims.buffer.tma import base_hint
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.tmem.places import (
    Occupants,
    from_allocation,
    place_of,
    place_text,
    place_witness,
)
from layoutsmt.claims.witness import byte_text, element_text
from layoutsmt.expr.tree import Int, all_of, index, le, ne, negate
from layoutsmt.hardware.descriptors import CHUNK_BYTES, CORE_ROWS, descriptor_walk
from layoutsmt.hardware.tmem import CELL_BITS, TmemPlace, tmem_place
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import TmemCopy
from layoutsmt.layout.axis import TMEM_LANES
from layoutsmt.layout.buffer import Buffer, any_element
from layoutsmt.layout.indexing import Shape, any_index


def correct(inquiry: Inquiry, copy: TmemCopy) -> Finding:
    proof = _CopyProof(inquiry, copy)
    return proof.stray_cell() or proof.misplaced()


class _CopyProof:
    """Asks about an unknown element of the destination, and the instruction that writes it."""

    def __init__(self, inquiry: Inquiry, copy: TmemCopy) -> None:
        self._inquiry, self._copy, self._src = inquiry, copy, copy.src.buffer
        dst, row_bits = from_allocation(copy.dst), 8 * copy.shape.row_bytes
        self._occupant = Occupants(inquiry, dst)
        self._element = element = any_element(dst)
        self._stage, has_stage = any_index("stage", self._src.shape[: -len(dst.shape)])
        self._exists = all_of(element.exists, has_stage)
        self._order = (*self._stage, *element.variables)
        self._place = tmem_place(dst, element.unswizzled)
        first = place_of(dst, (0,) * len(dst.shape))
        origin, spacing = first.bit // CELL_BITS * CELL_BITS, copy.shape.lane(1)
        self._first_target = TmemPlace(first.lane % spacing, origin)
        bit = origin + (self._place.bit - origin) // row_bits * row_bits
        self._target = TmemPlace(self._place.lane % spacing, bit)

    def _source(self, src: Buffer, stage: Shape, place: TmemPlace) -> Int:
        """Returns the address that the hardware must form, before its swizzle, for a place."""
        address: Int = self._copy.swizzle(src.byte_address((*stage, *self._occupant(place).at)))
        return address

    def _offsets(self) -> dict[str, Int]:
        """Takes LBO and SBO as they are given, or else from the first cell that each one moves."""
        copy, (lane, bit) = self._copy, self._first_target
        src, stage = at_one_base(self._inquiry, self._src), (0,) * len(self._stage)
        origin = self._source(src, stage, self._first_target)
        offsets: dict[str, Int] = {}
        if copy.shape.row_bytes > CHUNK_BYTES and not copy.swizzle_bytes:
            offsets["lbo"] = self._source(src, stage, TmemPlace(lane, bit + 8 * CHUNK_BYTES))
        if copy.shape.rows > CORE_ROWS:
            offsets["sbo"] = self._source(src, stage, TmemPlace(lane + CORE_ROWS, bit))
        given = {"lbo": copy.lbo_bytes, "sbo": copy.sbo_bytes}
        derived = {name: address - origin for name, address in offsets.items()}
        return derived | {name: x for name, x in given.items() if x is not None}

    def stray_cell(self) -> Finding | None:
        """Finds a place that an instruction writes, but where the destination has nothing."""
        copy, inquiry, bits = self._copy, self._inquiry, self._src.dtype.bits
        if model := inquiry.find(self._exists, le(TMEM_LANES, self._place.lane), order=self._order):
            message = f"no instruction reaches {place_text(self._place, model)}"
            return inquiry.refuted(model, message, {"cell": place_witness(self._place, model)})
        nth = index("lane of copy", copy.shape.lanes)
        column = index("element of row", 8 * copy.shape.row_bytes // bits)
        cell = TmemPlace(self._target.lane + copy.shape.lane(nth), self._target.bit + bits * column)
        is_stray = negate(self._occupant(cell).exists)
        if not (model := inquiry.find(self._exists, is_stray, order=(*self._order, nth, column))):
            return None
        message = (
            f"{copy.op} to {place_text(self._target, model)} also writes "
            f"{place_text(cell, model)}, where {copy.dst.name} has no element"
        )
        if copy.shape.lanes > copy.shape.rows and not model(column):
            message += "; a multicast needs replicas, such as R[4:32@TLane] for warpx4"
        return inquiry.refuted(model, message, {"cell": place_witness(cell, model)})

    def _illegal_descriptor(self, fields: dict[str, Int]) -> Finding | None:
        inquiry = self._inquiry
        for name, value in fields.items():
            if model := inquiry.find(self._exists, is_illegal_field(value), order=self._order):
                message = (
                    f"{self._copy.op} to {place_text(self._target, model)} would need {name} = "
                    f"{model(value)} bytes; {FIELD_RULE}"
                )
                return inquiry.refuted(model, message, {name: model(value)})
        return None

    def misplaced(self) -> Finding:
        """Finishes the claim. A misplaced element explains more than an illegal field does."""
        copy, inquiry, offsets = self._copy, self._inquiry, self._offsets()
        row = copy.shape.row(self._place.lane // copy.shape.lane(1))
        along = self._place.bit - self._target.bit
        walk = descriptor_walk("K", copy.swizzle_bytes, CHUNK_BYTES, 1, row, along)
        start = self._source(self._src, self._stage, self._target)
        byte = start + walk.within_bits // 8
        byte += walk.lbos * offsets.get("lbo", 0) + walk.sbos * offsets.get("sbo", 0)
        read: Int = 8 * copy.swizzle(byte) + walk.within_bits % 8
        at = (*self._stage, *self._element.at)
        wanted = self._src.bit_address(at)
        model = inquiry.find(self._exists, ne(read, wanted), order=self._order)
        shown = {name: model(x) if model else x for name, x in sorted(offsets.items())}
        fields = ", ".join([copy.mode, *(f"{name} = {x}" for name, x in shown.items())])
        if not model:
            columns = 8 * copy.shape.row_bytes // CELL_BITS
            if illegal := self._illegal_descriptor(offsets | {"start": start}):
                return illegal
            leaves = walk.leaves_row(copy.swizzle_bytes, byte)
            if model := inquiry.find(self._exists, leaves, order=self._order):
                raise across_rows(copy.op, model(start), copy.swizzle_bytes)
            return inquiry.proved(
                f"with {fields}, one {copy.op} for each {columns} columns puts every element of "
                f"{copy.src.name} where {copy.dst.name} has it, and writes nothing else"
            )
        message = (
            f"with {fields}, {copy.op} fills {place_text(self._place, model)} from "
            f"{byte_text(model(read))}. {copy.dst.name} has element {element_text(model, at)} "
            f"there, which {copy.src.name} keeps at {byte_text(model(wanted))}"
            f"{base_hint(self._src, copy.swizzle, model)}"
        )
        addresses = {"hardware": model(read) // 8, "layout": model(wanted) // 8}
        cell = place_witness(self._place, model)
        return inquiry.refuted(
            model, message, {"at": model.each(at), "cell": cell, "addresses": addresses}
        )
