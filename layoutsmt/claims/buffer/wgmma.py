"""The claim `descriptor`: a wgmma (GMMA) descriptor reads each element where the layout says."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from layoutsmt.claims.buffer.tma import base_hint, mode_text
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.witness import element_text
from layoutsmt.expr.tree import Int, any_of, bounds, le, lt, ne, substitute, variables
from layoutsmt.hardware import descriptors
from layoutsmt.hardware.descriptors import CHUNK_BYTES, CORE_ROWS, DescriptorOffset, mode_swizzle
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Storage, Wgmma
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index
from layoutsmt.solver.model import Model

_FIELD_RULE = "a descriptor holds multiples of 16 below 2^18"


class _Offset(NamedTuple):
    """A descriptor's leading or stride byte offset (LBO, SBO). Too few rows leave it unused."""

    bytes: Int
    is_used: Int


def descriptor(inquiry: Inquiry, storage: Storage, operand: Wgmma) -> Finding:
    """Decides `descriptor`. The last two dimensions are (M or N, K), and any others are stages."""
    buffer = storage.buffer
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
    sample = inquiry.sample()
    # A kernel may compute its offsets from the symbols, but they do not change with the base.
    bases = {x: sample(x) for x in variables(buffer.base) if x not in inquiry.setting.symbols}
    offsets = _offsets(replace(buffer, base=substitute(buffer.base, bases)), operand)
    for name, (value, is_used) in offsets.items():
        if model := inquiry.find(is_used, _is_illegal(value)):
            message = f"{name} would be {model(value)} bytes; {_FIELD_RULE}"
            return inquiry.refuted(model, message, {name: model(value)})
    lbo, sbo = (offsets[name].bytes if name in offsets else 0 for name in ("lbo", "sbo"))

    unknowns, exists = any_index("at", (*stage_shape, depth // step_elements, rows, step_elements))
    *stage, step, mn, k = unknowns
    start = start_address(buffer, operand, (*stage, 0, step * step_elements))
    if model := inquiry.find(exists, _is_illegal(start), order=unknowns):
        message = f"K step {model(step)} would start at byte {model(start)}; {_FIELD_RULE}"
        return inquiry.refuted(model, message, {"step": model(step), "address": model(start)})

    walk = _walk(buffer, operand, mn, k)
    offset = walk.within_bytes + walk.lbos * lbo + walk.sbos * sbo
    read: Int = mode_swizzle(operand.swizzle_bytes)(start + offset)
    at = (*stage, mn, step * step_elements + k)
    wanted = buffer.byte_address(at)
    if not (model := inquiry.find(exists, ne(read, wanted), order=unknowns)):
        fields = _fields_text(operand, {name: x.bytes for name, x in offsets.items()})
        return inquiry.proved(f"with {fields}, every K step reads what the layout says")
    fields = _fields_text(operand, {name: model(x.bytes) for name, x in offsets.items()})
    message = (
        f"with {fields}, K step {model(step)} reads element {element_text(model, at)} from byte "
        f"{model(read)}, but the layout says byte {model(wanted)}"
        f"{base_hint(buffer, operand.swizzle_bytes, model)}"
    )
    addresses = {"hardware": model(read), "layout": model(wanted)}
    witness = {"step": model(step), "at": model.each(at), "addresses": addresses}
    return inquiry.refuted(model, message, witness)


def start_address(buffer: Buffer, operand: Wgmma, corner: tuple[Int, ...]) -> Int:
    """Returns the start field, in bytes, for the K step whose first element is `corner`."""
    start: Int = mode_swizzle(operand.swizzle_bytes)(buffer.byte_address(corner))
    return start


def with_offsets(buffer: Buffer, operand: Wgmma, sample: Model) -> Wgmma:
    """Fills in LBO and SBO, for these values of the symbols. An unused one stays None."""
    used = {k: sample(x.bytes) for k, x in _offsets(buffer, operand).items() if sample(x.is_used)}
    return replace(operand, lbo_bytes=used.get("lbo"), sbo_bytes=used.get("sbo"))


def _offsets(buffer: Buffer, operand: Wgmma) -> dict[str, _Offset]:
    """Takes LBO and SBO as they are given, or else from the first element that each one moves."""
    *stage_shape, rows, _ = buffer.shape
    stage = (0,) * len(stage_shape)
    origin = start_address(buffer, operand, (*stage, 0, 0))
    given = {"lbo": operand.lbo_bytes, "sbo": operand.sbo_bytes}
    offsets = {name: _Offset(value, 1) for name, value in given.items() if value is not None}
    names: dict[tuple[Int, Int], str] = {(1, 0): "lbo", (0, 1): "sbo"}
    powers = [0, *(1 << bit for bit in range(8))]
    for mn, k in product(powers, powers):
        walk = _walk(buffer, operand, mn, k)
        name = names.get((walk.lbos, walk.sbos))
        if name and mn < bounds(rows).hi and k < _k_step(buffer) and walk.within_bytes == 0:
            distance = start_address(buffer, operand, (*stage, mn, k)) - origin
            offsets.setdefault(name, _Offset(distance, lt(mn, rows)))
    return dict(sorted(offsets.items()))


def _is_illegal(field_bytes: Int) -> Int:
    is_outside = any_of(lt(field_bytes, 0), le(descriptors.DESCRIPTOR_LIMIT_BYTES, field_bytes))
    return any_of(ne(field_bytes % CHUNK_BYTES, 0), is_outside)


def _k_step(buffer: Buffer) -> int:
    return 8 * descriptors.WGMMA_K_BYTES // buffer.dtype.bits


def _walk(buffer: Buffer, operand: Wgmma, mn: Int, k: Int) -> DescriptorOffset:
    element_bytes = buffer.dtype.bits // 8
    return descriptors.descriptor_walk(operand.major, operand.swizzle_bytes, element_bytes, mn, k)


def _fields_text(operand: Wgmma, offsets: Mapping[str, Int]) -> str:
    given = "".join(f", {name} = {value}" for name, value in offsets.items())
    mode = mode_text(operand.swizzle_bytes)
    return f"{operand.major}-major, {mode}{given} and a base offset of 0"
