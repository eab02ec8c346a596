"""The claim `descriptor`: wgmma reads each element of its operand where the layout says."""

from dataclasses import replace
from itertools import product

from layoutsmt.expr.logic import any_of, le, lt, ne
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.hopper import (
    CHUNK_BYTES,
    CORE_ROWS,
    DESCRIPTOR_LIMIT_BYTES,
    WGMMA_K_BYTES,
    Walk,
    descriptor_walk,
    mode_swizzle,
)
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index
from layoutsmt.prove.inquiry import Finding, Inquiry
from layoutsmt.prove.subjects import Wgmma
from layoutsmt.prove.tma import base_hint
from layoutsmt.prove.witness import element_text
from layoutsmt.solver.model import Model


def descriptor(inquiry: Inquiry, buffer: Buffer, operand: Wgmma) -> Finding:
    """The buffer's last two dimensions are (M or N, K); any before them count stages."""
    *stage_shape, rows, depth = buffer.shape
    step_elements = _k_step(buffer)
    if model := inquiry.find(any_of(ne(rows % CORE_ROWS, 0), ne(depth % step_elements, 0))):
        message = (
            f"the operand is {element_text(model, (rows, depth))}, but wgmma needs a multiple of "
            f"{CORE_ROWS} rows, and a K that is a multiple of {step_elements}"
        )
        if stage_shape:
            message += ". Stages come first; if they are last, claim this of a view that permutes"
        return inquiry.refuted(model, message, {"shape": model.each(buffer.shape)})
    sample = inquiry.find() or Model({})
    operand = with_offsets(buffer, operand, sample)
    lbo, sbo = operand.lbo_bytes or 0, operand.sbo_bytes or 0
    for name, value in (("lbo", lbo), ("sbo", sbo)):
        if value % CHUNK_BYTES or not 0 <= value < DESCRIPTOR_LIMIT_BYTES:
            message = (
                f"{name} would be {value} bytes; a descriptor holds multiples of 16 below 2^18"
            )
            return inquiry.refuted(sample, message, {name: value})

    unknowns, exists = any_index("at", (*stage_shape, depth // step_elements, rows, step_elements))
    *stage, step, mn, k = unknowns
    start = start_address(buffer, operand, (*stage, 0, step * step_elements))
    is_illegal = any_of(ne(start % CHUNK_BYTES, 0), lt(start, 0), le(DESCRIPTOR_LIMIT_BYTES, start))
    if model := inquiry.find(exists, is_illegal, order=unknowns):
        message = (
            f"K step {model(step)} would start at byte {model(start)}; a descriptor holds "
            "multiples of 16 below 2^18"
        )
        return inquiry.refuted(model, message, {"step": model(step), "address": model(start)})

    walk = _walk(buffer, operand, mn, k)
    offset = walk.within_bytes + walk.lbos * lbo + walk.sbos * sbo
    read: Int = mode_swizzle(operand.swizzle_bytes)(start + offset)
    at = (*stage, mn, step * step_elements + k)
    wanted = buffer.byte_address(at)
    fields = _fields_text(operand)
    if not (model := inquiry.find(exists, ne(read, wanted), order=unknowns)):
        return inquiry.proved(f"with {fields}, every K step reads what the layout says")
    message = (
        f"with {fields}, K step {model(step)} reads element {element_text(model, at)} from byte "
        f"{model(read)}, but the layout says byte {model(wanted)}"
        f"{base_hint(buffer, operand.swizzle_bytes, model)}"
    )
    addresses = {"hardware": model(read), "layout": model(wanted)}
    witness = {"step": model(step), "at": model.each(at), "addresses": addresses}
    return inquiry.refuted(model, message, witness)


def start_address(buffer: Buffer, operand: Wgmma, corner: tuple[Int, ...]) -> Int:
    """The start field, in bytes, for the K step whose first element is `corner`."""
    start: Int = mode_swizzle(operand.swizzle_bytes)(buffer.byte_address(corner))
    return start


def with_offsets(buffer: Buffer, operand: Wgmma, sample: Model) -> Wgmma:
    """Fills in LBO and SBO from the first element that each one moves. An unused one stays None."""
    *stage_shape, rows, _ = sample.each(buffer.shape)
    stage = (0,) * len(stage_shape)
    origin = sample(start_address(buffer, operand, (*stage, 0, 0)))
    derived: dict[tuple[Int, Int], int] = {}
    powers = [0, *(1 << bit for bit in range(8))]
    for mn, k in product(powers, powers):
        walk = _walk(buffer, operand, mn, k)
        if mn < rows and k < _k_step(buffer) and walk.within_bytes == 0:
            distance = sample(start_address(buffer, operand, (*stage, mn, k))) - origin
            derived.setdefault((walk.lbos, walk.sbos), distance)
    return replace(
        operand,
        lbo_bytes=derived.get((1, 0)) if operand.lbo_bytes is None else operand.lbo_bytes,
        sbo_bytes=derived.get((0, 1)) if operand.sbo_bytes is None else operand.sbo_bytes,
    )


def _k_step(buffer: Buffer) -> int:
    return 8 * WGMMA_K_BYTES // buffer.dtype.bits


def _walk(buffer: Buffer, operand: Wgmma, mn: Int, k: Int) -> Walk:
    return descriptor_walk(operand.major, operand.swizzle_bytes, buffer.dtype.bits // 8, mn, k)


def _fields_text(operand: Wgmma) -> str:
    mode = f"the {operand.swizzle_bytes}-byte swizzle" if operand.swizzle_bytes else "no swizzle"
    offsets = (("lbo", operand.lbo_bytes), ("sbo", operand.sbo_bytes))
    given = [f"{name} = {value}" for name, value in offsets if value is not None]
    return ", ".join([f"{operand.major}-major", mode, *given]) + " and a base offset of 0"
