"""The claim `scales`: a block-scaled `tcgen05.mma` finds each scale factor where the layout says.

The shape is (rows of A or B, scales along K), after any stages. In tensor memory, the claim is
about the byte that each K step reads. In shared or global memory it is about the chunks of 512
bytes that one `tcgen05.cp.32x128b.warpx4` takes there.
"""

from collections.abc import Sequence

from layoutsmt.claims.inquiry import Inquiry, each_copy
from layoutsmt.claims.tmem.places import from_allocation, place_of, place_text, place_witness
from layoutsmt.claims.witness import element_text
from layoutsmt.expr.tree import Int, any_of, index, le, lt, ne, negate, same, substitute
from layoutsmt.hardware.arch import WARPGROUP_WARPS
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.tcgen05 import SCALES_PER_CELL
from layoutsmt.hardware.tmem import CELL_BITS, QUARTER_LANES, TmemPlace
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import STAGE, STEP, Scales, Storage
from layoutsmt.layout.axis import TMEM_LANES
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, flatten

_CHUNK_ROWS = TMEM_LANES
_MAX_REUSE = 256


def scales(inquiry: Inquiry, storage: Storage, use: Scales) -> Finding:
    if storage.buffer.scope == "tmem":
        return _read_by_mma(inquiry, from_allocation(storage), use)
    return _in_chunks(inquiry, storage.buffer)


def operand_of(
    buffer: Buffer, use: Scales, stage: Sequence[Int], step: Int, first_row: Int = 0
) -> tuple[Int, Int]:
    """Returns the column of a K step's scales in tensor memory, and their scale id."""
    bit = place_of(buffer, (*stage, first_row, step * use.per_step)).bit
    return bit // CELL_BITS, bit % CELL_BITS // 8


def _read_by_mma(inquiry: Inquiry, buffer: Buffer, use: Scales) -> Finding:
    *stage_shape, rows, count = buffer.shape
    height, pitch = use.rows(rows), use.pitch(rows)
    if finding := _ragged(inquiry, buffer, (pitch, use.per_step), f"one {use.format} MMA takes"):
        return finding
    tiles = (*stage_shape, rows // pitch)
    unknowns, exists = any_index("at", (*tiles, count // use.per_step, height, use.per_step))
    *stage, tile, step, row, nth = unknowns
    column, scale_id = operand_of(buffer, use, stage, step, tile * pitch)
    own = {STAGE: flatten([*stage, tile], tiles), STEP: step}
    if use.column is not None:
        column = TmemPlace.at_bit(8 * buffer.base).bit // CELL_BITS + substitute(use.column, own)
    if use.scale_id is not None:
        scale_id = substitute(use.scale_id, own)
    is_illegal = any_of(scale_id % use.per_step, lt(scale_id, 0), le(SCALES_PER_CELL, scale_id))
    if model := inquiry.find(exists, is_illegal, order=unknowns):
        ids = " or ".join(map(str, range(0, SCALES_PER_CELL, use.per_step)))
        message = (
            f"K step {model(step)} would have the scale id {model(scale_id)}, but with "
            f"{use.format} it is {ids}"
        )
        return inquiry.refuted(model, message, {"step": model(step), "id": model(scale_id)})

    # Each quarter of the tensor core reads its own copy. Folded, two have each half of the rows.
    parts = 1 + use.is_folded
    quarter, within = index("quarter", WARPGROUP_WARPS // parts), row % (height // parts)
    lane = TMEM_LANES // parts * (row // (height // parts)) + QUARTER_LANES * quarter
    bit = CELL_BITS * (column + within // QUARTER_LANES) + 8 * (scale_id + nth)
    read = TmemPlace(lane + within % QUARTER_LANES, bit)
    at = (*stage, tile * pitch + row, step * use.per_step + nth)
    is_there = any_of(*(same(read, place_of(buffer, at, x)) for x in each_copy(buffer)))
    if not (model := inquiry.find(exists, negate(is_there), order=(*unknowns, quarter))):
        derived = [x for x, y in (("columns", use.column), ("ids", use.scale_id)) if y is None]
        given = f", given {' and '.join(derived)} that follow the layout" * bool(derived)
        mmas = "one MMA" if tiles[-1] == 1 else f"each of {tiles[-1]} MMAs"
        return inquiry.proved(
            f"in every K step of {use.format}, {mmas} reads the scales of {height} rows of "
            f"{use.operand.upper()} where the layout says{given}"
        )
    wanted = place_of(buffer, at)
    message = (
        f"K step {model(step)}, at column {model(column)} with the scale id {model(scale_id)}, "
        f"reads scale {element_text(model, at)} from {place_text(read, model)}, but the layout "
        f"says {place_text(wanted, model)}{' and its replicas' * bool(buffer.copies)}"
    )
    if model(quarter):
        message += ". Each quarter of the lanes reads a copy of its own"
    cells = {"hardware": place_witness(read, model), "layout": place_witness(wanted, model)}
    witness = {"step": model(step), "id": model(scale_id), "at": model.each(at), "cells": cells}
    return inquiry.refuted(model, message, witness)


def _in_chunks(inquiry: Inquiry, buffer: Buffer) -> Finding:
    *stage_shape, rows, count = buffer.shape
    reuse = _reuse(inquiry, buffer)
    chunk = _CHUNK_ROWS, SCALES_PER_CELL * reuse
    if finding := _ragged(inquiry, buffer, chunk, "a chunk of 512 bytes has"):
        return finding
    chunks = (*stage_shape, rows // _CHUNK_ROWS, count // chunk[1])
    unknowns, exists = any_index("at", (*chunks, *chunk))
    *stage, down, across, row, nth = unknowns
    corner = (*stage, _CHUNK_ROWS * down, chunk[1] * across)
    start = buffer.byte_address(corner)
    at = (*stage, corner[-2] + row, corner[-1] + nth)
    within = CHUNK_BYTES * (row % QUARTER_LANES) + SCALES_PER_CELL * (row // QUARTER_LANES)
    read, wanted = start + within + nth // reuse, buffer.byte_address(at)
    if model := inquiry.find(exists, ne(read, wanted), order=unknowns):
        message = (
            f"tcgen05.cp takes scale {element_text(model, at)} from byte {model(read)}, in the "
            f"chunk at byte {model(start)}, but the layout says byte {model(wanted)}"
        )
        addresses = {"hardware": model(read), "layout": model(wanted)}
        return inquiry.refuted(model, message, {"at": model.each(at), "addresses": addresses})
    if model := inquiry.find(exists, ne(start % CHUNK_BYTES, 0), order=unknowns):
        message = (
            f"the chunk from scale {element_text(model, corner)} starts at byte {model(start)}, "
            f"which is not a multiple of {CHUNK_BYTES}"
        )
        return inquiry.refuted(model, message, {"at": model.each(corner), "address": model(start)})
    shared = f", with each scale repeated {reuse} times along K" * (reuse > 1)
    return inquiry.proved(f"each 128 rows by 4 scales are a chunk that tcgen05.cp can take{shared}")


def _reuse(inquiry: Inquiry, buffer: Buffer) -> int:
    """Counts the neighbours along K that are one scale, as with TVM's `sf_reuse`."""
    sample, corner = inquiry.sample(), (0,) * (len(buffer.shape) - 1)
    most = min(sample(buffer.shape[-1]) // SCALES_PER_CELL, _MAX_REUSE)
    first = sample(buffer.byte_address((*corner, 0)))
    others = (n for n in range(1, most + 1) if sample(buffer.byte_address((*corner, n))) != first)
    return next(others, 1)


def _ragged(inquiry: Inquiry, buffer: Buffer, tile: tuple[int, int], what: str) -> Finding | None:
    rows, count = buffer.shape[-2:]
    if not (model := inquiry.find(any_of(rows % tile[0], count % tile[1]))):
        return None
    message = (
        f"{what} {tile[0]} rows by {tile[1]} scales, which does not divide "
        f"{element_text(model, (rows, count))}"
    )
    return inquiry.refuted(model, message, {"shape": model.each(buffer.shape)})
