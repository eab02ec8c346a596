"""The claim `descriptor`: wgmma or tcgen05.mma reads each element where the layout says."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeVar

from layoutsmt.claims.buffer.tma import base_hint, reread
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.witness import byte_text, element_text
from layoutsmt.expr.tree import Int, any_of, bounds, le, lt, ne, substitute, variables
from layoutsmt.hardware import descriptors
from layoutsmt.hardware.descriptors import CHUNK_BYTES, CORE_ROWS, DescriptorOffset
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import MatrixDescriptor, Storage, Umma
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, tuple_text
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model

_Operand = TypeVar("_Operand", bound=MatrixDescriptor)

FIELD_RULE = "a descriptor holds multiples of 16 below 2^18"


class _Offset(NamedTuple):
    """A descriptor's leading or stride byte offset (LBO, SBO). Too few rows leave it unused."""

    bytes: Int
    is_used: Int


def descriptor(inquiry: Inquiry, storage: Storage, operand: MatrixDescriptor) -> Finding:
    """Decides `descriptor`. The last two dimensions are (M or N, K), and any others are stages."""
    if not operand.mma_rows:
        return _decided(inquiry, storage.buffer, operand)
    _, *others = storage.buffer.shape
    tiles = storage.buffer.reshape(-1, operand.mma_rows, *others)
    tiles = tiles.permute(*range(2, len(tiles.shape)), 1, 0)
    finding = _decided(inquiry, tiles, operand)
    reading = f"read as {tuple_text(tiles.shape)}, which ends with one instruction's rows and K"
    if finding.is_refuted:
        reading += ". As in CuTe, the rows are the faster part of dimension 0"
    return reread(finding, f"; the shape is {reading}", tiles)


def _decided(inquiry: Inquiry, buffer: Buffer, operand: MatrixDescriptor) -> Finding:
    *stage_shape, rows, depth = buffer.shape
    step_elements, step_rows = _k_step(buffer), CORE_ROWS
    if operand.major == "MN":
        step_rows = max(CORE_ROWS, 8 * CHUNK_BYTES // buffer.dtype.bits)
    if model := inquiry.find(any_of(ne(rows % step_rows, 0), ne(depth % step_elements, 0))):
        message = (
            f"the operand is {element_text(model, (rows, depth))}, but {operand.instruction} "
            f"needs a multiple of {step_rows} rows, and a K that is a multiple of {step_elements}"
        )
        if stage_shape:
            message += ". Stages come first; if they are last, claim this of a view that permutes"
        return inquiry.refuted(model, message, {"shape": model.each(buffer.shape)})
    # A kernel may compute its offsets from the symbols, but they do not change with the base.
    offsets = _offsets(at_one_base(inquiry, buffer), operand)
    for name, (value, is_used) in offsets.items():
        if model := inquiry.find(is_used, is_illegal_field(value)):
            message = f"{name} would be {model(value)} bytes; {FIELD_RULE}"
            return inquiry.refuted(model, message, {name: model(value)})
    lbo, sbo = (offsets[name].bytes if name in offsets else 0 for name in ("lbo", "sbo"))

    unknowns, exists = any_index("at", (*stage_shape, depth // step_elements, rows, step_elements))
    *stage, step, mn, k = unknowns
    start = start_address(buffer, operand, (*stage, 0, step * step_elements))
    if model := inquiry.find(exists, is_illegal_field(start), order=unknowns):
        message = f"K step {model(step)} would start at byte {model(start)}; {FIELD_RULE}"
        return inquiry.refuted(model, message, {"step": model(step), "address": model(start)})

    walk = _walk(buffer, operand, mn, k)
    offset = walk.within_bits // 8 + walk.lbos * lbo + walk.sbos * sbo
    read: Int = 8 * operand.swizzle(start + offset) + walk.within_bits % 8
    at = (*stage, mn, step * step_elements + k)
    wanted = buffer.bit_address(at)
    if not (model := inquiry.find(exists, ne(read, wanted), order=unknowns)):
        if isinstance(operand, Umma):
            leaves = walk.leaves_row(operand.swizzle_bytes, start + offset)
            if model := inquiry.find(exists, leaves, order=unknowns):
                raise across_rows(f"K step {model(step)}", model(start), operand.swizzle_bytes)
        fields = _fields_text(operand, {name: x.bytes for name, x in offsets.items()})
        return inquiry.proved(f"with {fields}, every K step reads what the layout says")
    fields = _fields_text(operand, {name: model(x.bytes) for name, x in offsets.items()})
    message = (
        f"with {fields}, K step {model(step)} reads element {element_text(model, at)} from "
        f"{byte_text(model(read))}, but the layout says {byte_text(model(wanted))}"
        f"{base_hint(buffer, operand.swizzle, model)}"
    )
    addresses = {"hardware": model(read) // 8, "layout": model(wanted) // 8}
    witness = {"step": model(step), "at": model.each(at), "addresses": addresses}
    return inquiry.refuted(model, message, witness)


def at_one_base(inquiry: Inquiry, buffer: Buffer) -> Buffer:
    """Fixes an unknown base, but no symbol, so that LBO and SBO are the same wherever it lies."""
    sample = inquiry.sample()
    bases = {x: sample(x) for x in variables(buffer.base) if x not in inquiry.setting.symbols}
    return replace(buffer, base=substitute(buffer.base, bases))


def across_rows(reader: str, start_byte: int, swizzle_bytes: int) -> UndecidedError:
    return UndecidedError(
        f"{reader} starts at byte {start_byte} and runs over the end of a {swizzle_bytes}-byte row "
        "of the swizzle. No source says what tcgen05 reads there; align the base, LBO and SBO"
    )


def start_address(buffer: Buffer, operand: MatrixDescriptor, corner: tuple[Int, ...]) -> Int:
    """Returns the start field, in bytes, for the K step whose first element is `corner`."""
    start: Int = operand.swizzle(buffer.byte_address(corner))
    return start


def with_offsets(buffer: Buffer, operand: _Operand, sample: Model) -> _Operand:
    """Fills in LBO and SBO, for these values of the symbols. An unused one stays None."""
    used = {k: sample(x.bytes) for k, x in _offsets(buffer, operand).items() if sample(x.is_used)}
    return replace(operand, lbo_bytes=used.get("lbo"), sbo_bytes=used.get("sbo"))


def _offsets(buffer: Buffer, operand: MatrixDescriptor) -> dict[str, _Offset]:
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
        if name and mn < bounds(rows).hi and k < _k_step(buffer) and walk.within_bits == 0:
            distance = start_address(buffer, operand, (*stage, mn, k)) - origin
            offsets.setdefault(name, _Offset(distance, lt(mn, rows)))
    return dict(sorted(offsets.items()))


def is_illegal_field(field_bytes: Int) -> Int:
    is_outside = any_of(lt(field_bytes, 0), le(descriptors.DESCRIPTOR_LIMIT_BYTES, field_bytes))
    return any_of(ne(field_bytes % CHUNK_BYTES, 0), is_outside)


def _k_step(buffer: Buffer) -> int:
    return 8 * descriptors.WGMMA_K_BYTES // buffer.dtype.bits


def _walk(buffer: Buffer, operand: MatrixDescriptor, mn: Int, k: Int) -> DescriptorOffset:
    mode = operand.swizzle_bytes, operand.atom_bytes
    return descriptors.descriptor_walk(operand.major, *mode, buffer.dtype.bits, mn, k)


def _fields_text(operand: MatrixDescriptor, offsets: Mapping[str, Int]) -> str:
    given = "".join(f", {name} = {value}" for name, value in offsets.items())
    return f"{operand.major}-major, {operand.mode}{given} and a base offset of 0"
