"""The claim `tma`: TMA puts each element of each box where the layout says."""

from collections.abc import Sequence
from dataclasses import replace

from layoutsmt.claims.buffer.tma_box import Box, derived_boxes
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.witness import byte_text, element_text
from layoutsmt.expr.tree import Int, any_of, ne
from layoutsmt.hardware import descriptors
from layoutsmt.hardware.descriptors import CHUNK_BYTES, TMA_ALIGN_BYTES, TMA_PADDED_ROW_ELEMENTS
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Storage, Tma
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, flatten, tuple_text
from layoutsmt.layout.tirx.layouts import SwizzleLayout
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model

_NO_ROW = (
    ". No dimension has its consecutive elements side by side, and TMA's innermost one has no "
    "stride. If global memory is in this order too, claim this of a view that has its dimensions"
)


def tma(inquiry: Inquiry, storage: Storage, copy: Tma) -> Finding:
    if copy.box:
        return _decided(inquiry, storage.buffer, copy, copy.box)
    findings = []
    for view, box in derived_boxes(inquiry, storage.buffer, copy):
        finding = _decided(inquiry, view.buffer, copy, box)
        note = f"; the box {tuple_text(box)} was derived{view.note}"
        if max(box) == 1:
            note += _NO_ROW
        findings.append(reread(finding, note, view.buffer if view.note else None))
        if finding.is_proved:
            return findings[-1]
    return findings[0]


def _decided(inquiry: Inquiry, buffer: Buffer, copy: Tma, box: Box) -> Finding:
    sample = inquiry.sample()
    order = _dimension_order(buffer, box, sample)
    row_bits = box[order[-1]] * buffer.dtype.bits
    if fault := _illegal_box(buffer, copy, box, order[-1]):
        return inquiry.refuted(sample, fault, {"box": box})
    leftovers = (ne(extent % side, 0) for extent, side in zip(buffer.shape, box, strict=True))
    if model := inquiry.find(any_of(*leftovers)):
        message = (
            f"the box {tuple_text(box)} does not divide the shape "
            f"{element_text(model, buffer.shape)}, so the last box would write past the tile"
        )
        return inquiry.refuted(model, message, {"box": box})
    start = buffer.base + buffer.elem_offset * buffer.dtype.bits // 8
    if model := inquiry.find(ne(start % TMA_ALIGN_BYTES, 0)):
        message = f"the base is byte {model(start)}, not a multiple of {TMA_ALIGN_BYTES}"
        return inquiry.refuted(model, message, {"address": model(start)})
    fault_found = _misplaced(inquiry, buffer, copy, box, order, row_bits)
    if row_bits < 8 * copy.swizzle_bytes and not (
        fault_found and _misplaced(inquiry, buffer, copy, box, order, 8 * copy.swizzle_bytes)
    ):
        raise UndecidedError(
            f"the box's rows of {row_bits // 8} bytes are narrower than the swizzle, and no source "
            "says whether TMA pads such rows; make the row as wide as the swizzle"
        )
    # Along any other dimension a box has one element, so the kernel steps through it.
    dims = [dim for dim in reversed(order) if box[dim] > 1]
    return fault_found or inquiry.proved(
        f"each box {tuple_text(box)} lands where the layout says, given a tensor map whose "
        f"dimensions are {tuple_text(dims)} from the innermost, along which global memory is "
        "contiguous"
    )


def _dimension_order(buffer: Buffer, box: Box, sample: Model) -> list[int]:
    """Returns the only order, outermost first, in which a tensor map could produce this layout."""
    rank = len(box)

    def stride(dim: int) -> tuple[bool, int]:
        first, second = (
            sample(sum(buffer.unswizzled_point([n * (d == dim) for d in range(rank)]).values()))
            for n in (0, 1)
        )
        return box[dim] == 1, abs(second - first)

    return sorted(range(rank), key=stride, reverse=True)


def _illegal_box(buffer: Buffer, copy: Tma, box: Box, inner: int) -> str | None:
    row_bits = box[inner] * buffer.dtype.bits
    if sum(extent > 1 for extent in box) > descriptors.TMA_MAX_RANK:
        return f"a box has at most {descriptors.TMA_MAX_RANK} dimensions"
    if not all(1 <= extent <= descriptors.TMA_MAX_BOX_EXTENT for extent in box):
        return f"the box is {tuple_text(box)}, but its extents go from 1 to 256"
    row = f"a row of the box, along dimension {inner}, has {row_bits / 8:g} bytes"
    if row_bits % (8 * CHUNK_BYTES):
        return f"{row}, which is not a multiple of {CHUNK_BYTES}"
    if 0 < 8 * copy.swizzle_bytes < row_bits:
        return f"{row}, more than the {copy.swizzle_bytes}-byte swizzle; use several narrower boxes"
    if buffer.dtype.is_padded and box[inner] != TMA_PADDED_ROW_ELEMENTS:
        return f"{row}, but padded rows must have {TMA_PADDED_ROW_ELEMENTS} elements"
    return None


def _misplaced(
    inquiry: Inquiry, buffer: Buffer, copy: Tma, box: Box, order: Sequence[int], pitch_bits: int
) -> Finding | None:
    swizzle = copy.swizzle
    boxes, has_box = any_index("box", [e // b for e, b in zip(buffer.shape, box, strict=True)])
    within, _ = any_index("within", box)
    corner = [nth * side for nth, side in zip(boxes, box, strict=True)]
    at = [start + x for start, x in zip(corner, within, strict=True)]
    # The kernel names each box's target. Only this one puts the box's first element in its place.
    target: Int = swizzle(buffer.byte_address(corner))
    if model := inquiry.find(has_box, ne(target % TMA_ALIGN_BYTES, 0), order=boxes):
        message = (
            f"the box from element {element_text(model, corner)} would have to start at byte "
            f"{model(target)}, which is not a multiple of {TMA_ALIGN_BYTES}"
            f"{base_hint(buffer, copy.swizzle, model)}"
        )
        return inquiry.refuted(model, message, {"at": model.each(corner), "address": model(target)})
    row = flatten([within[dim] for dim in order[:-1]], [box[dim] for dim in order[:-1]])
    offset_bits = row * pitch_bits + within[order[-1]] * buffer.dtype.bits
    written = 8 * swizzle(target + offset_bits // 8) + offset_bits % 8
    wanted = buffer.bit_address(at)
    if not (model := inquiry.find(has_box, ne(written, wanted), order=boxes + within)):
        return None
    message = (
        f"TMA with {copy.mode} puts element {element_text(model, at)} at "
        f"{byte_text(model(written))}, but the layout says {byte_text(model(wanted))}"
        f"{base_hint(buffer, copy.swizzle, model)}"
    )
    addresses = {"hardware": model(written) // 8, "layout": model(wanted) // 8}
    return inquiry.refuted(model, message, {"at": model.each(at), "addresses": addresses})


def reread(finding: Finding, note: str, view: Buffer | None) -> Finding:
    """Adds a note to a finding, and the shape of any view that its coordinates are of."""
    witness = finding.witness
    if view and witness:
        witness = {**witness, "read_as": tuple_text(view.shape)}
    return replace(finding, message=finding.message + note, witness=witness)


def base_hint(buffer: Buffer, swizzle: SwizzleLayout, model: Model) -> str:
    """Names the usual cause of a mismatch with the hardware's swizzle, if it applies."""
    period = swizzle.size()
    if swizzle.swizzle_len and not buffer.swizzles_address and model(buffer.base) % period:
        return f". The hardware swizzles absolute addresses, so align the base to {period} bytes"
    return ""
