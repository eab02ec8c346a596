"""The claim `tma`: TMA puts each element of each box where the layout says."""

from collections.abc import Sequence

from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.witness import byte_text, element_text
from layoutsmt.expr.tree import Int, any_of, ne
from layoutsmt.hardware import descriptors
from layoutsmt.hardware.descriptors import CHUNK_BYTES, TMA_ALIGN_BYTES, mode_swizzle
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Storage, Tma
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, flatten, tuple_text
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model


def tma(inquiry: Inquiry, storage: Storage, copy: Tma) -> Finding:
    buffer, sample = storage.buffer, inquiry.sample()
    order = _dimension_order(buffer, copy, sample)
    row_bits = copy.box[order[-1]] * buffer.dtype.bits
    if fault := _illegal_box(copy, row_bits, order[-1]):
        return inquiry.refuted(sample, fault, {"box": copy.box})
    leftovers = (ne(extent % side, 0) for extent, side in zip(buffer.shape, copy.box, strict=True))
    if model := inquiry.find(any_of(*leftovers)):
        message = (
            f"the box {tuple_text(copy.box)} does not divide the shape "
            f"{element_text(model, buffer.shape)}, so the last box would write past the tile"
        )
        return inquiry.refuted(model, message, {"box": copy.box})
    start = buffer.base + buffer.elem_offset * buffer.dtype.bits // 8
    if model := inquiry.find(ne(start % TMA_ALIGN_BYTES, 0)):
        message = f"the base is byte {model(start)}, not a multiple of {TMA_ALIGN_BYTES}"
        return inquiry.refuted(model, message, {"address": model(start)})
    fault_found = _misplaced(inquiry, buffer, copy, order, row_bits)
    if row_bits < 8 * copy.swizzle_bytes and not (
        fault_found and _misplaced(inquiry, buffer, copy, order, 8 * copy.swizzle_bytes)
    ):
        raise UndecidedError(
            f"the box's rows of {row_bits // 8} bytes are narrower than the swizzle, and no source "
            "says whether TMA pads such rows; make the row as wide as the swizzle"
        )
    # Along any other dimension a box has one element, so the kernel steps through it.
    dims = [dim for dim in reversed(order) if copy.box[dim] > 1]
    return fault_found or inquiry.proved(
        f"each box {tuple_text(copy.box)} lands where the layout says, given a tensor map whose "
        f"dimensions are {tuple_text(dims)} from the innermost"
    )


def _dimension_order(buffer: Buffer, copy: Tma, sample: Model) -> list[int]:
    """Returns the only order, outermost first, in which a tensor map could produce this layout."""
    rank = len(copy.box)

    def stride(dim: int) -> tuple[bool, int]:
        first, second = (
            sample(sum(buffer.unswizzled_point([n * (d == dim) for d in range(rank)]).values()))
            for n in (0, 1)
        )
        return copy.box[dim] == 1, abs(second - first)

    return sorted(range(rank), key=stride, reverse=True)


def _illegal_box(copy: Tma, row_bits: int, inner: int) -> str | None:
    if sum(extent > 1 for extent in copy.box) > descriptors.TMA_MAX_RANK:
        return f"a box has at most {descriptors.TMA_MAX_RANK} dimensions"
    if not all(1 <= extent <= descriptors.TMA_MAX_BOX_EXTENT for extent in copy.box):
        return f"the box is {tuple_text(copy.box)}, but its extents go from 1 to 256"
    row = f"a row of the box, along dimension {inner}, has {row_bits / 8:g} bytes"
    if row_bits % (8 * CHUNK_BYTES):
        return f"{row}, which is not a multiple of {CHUNK_BYTES}"
    if 0 < 8 * copy.swizzle_bytes < row_bits:
        return f"{row}, more than the {copy.swizzle_bytes}-byte swizzle; use several narrower boxes"
    return None


def _misplaced(
    inquiry: Inquiry, buffer: Buffer, copy: Tma, order: Sequence[int], pitch_bits: int
) -> Finding | None:
    swizzle = mode_swizzle(copy.swizzle_bytes)
    boxes, has_box = any_index("box", [e // b for e, b in zip(buffer.shape, copy.box, strict=True)])
    within, _ = any_index("within", copy.box)
    corner = [box * side for box, side in zip(boxes, copy.box, strict=True)]
    at = [start + x for start, x in zip(corner, within, strict=True)]
    # The kernel names each box's target. Only this one puts the box's first element in its place.
    target: Int = swizzle(buffer.byte_address(corner))
    if model := inquiry.find(has_box, ne(target % TMA_ALIGN_BYTES, 0), order=boxes):
        message = (
            f"the box from element {element_text(model, corner)} would have to start at byte "
            f"{model(target)}, which is not a multiple of {TMA_ALIGN_BYTES}"
            f"{base_hint(buffer, copy.swizzle_bytes, model)}"
        )
        return inquiry.refuted(model, message, {"at": model.each(corner), "address": model(target)})
    row = flatten([within[dim] for dim in order[:-1]], [copy.box[dim] for dim in order[:-1]])
    offset_bits = row * pitch_bits + within[order[-1]] * buffer.dtype.bits
    written = 8 * swizzle(target + offset_bits // 8) + offset_bits % 8
    wanted = buffer.bit_address(at)
    if not (model := inquiry.find(has_box, ne(written, wanted), order=boxes + within)):
        return None
    message = (
        f"TMA with {mode_text(copy.swizzle_bytes)} puts element {element_text(model, at)} at "
        f"{byte_text(model(written))}, but the layout says {byte_text(model(wanted))}"
        f"{base_hint(buffer, copy.swizzle_bytes, model)}"
    )
    addresses = {"hardware": model(written) // 8, "layout": model(wanted) // 8}
    return inquiry.refuted(model, message, {"at": model.each(at), "addresses": addresses})


def mode_text(swizzle_bytes: int) -> str:
    return f"the {swizzle_bytes}-byte swizzle" if swizzle_bytes else "no swizzle"


def base_hint(buffer: Buffer, swizzle_bytes: int, model: Model) -> str:
    """Names the usual cause of a mismatch with the hardware's swizzle, if it applies."""
    period = mode_swizzle(swizzle_bytes).size()
    if swizzle_bytes and not buffer.swizzles_address and model(buffer.base) % period:
        return f". The hardware swizzles absolute addresses, so align the base to {period} bytes"
    return ""
