"""Reads the inputs of a `tcgen05.mma`: A and B, and their block scales.

Each quarter of the lanes has a tensor core of its own. That takes its rows of A, its part of B and
its own copy of the scales, so what is returned has the quarter as its first axis.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError, Thread
from layoutsmt.sim.isa import fragments, narrow_floats
from layoutsmt.sim.isa.matrix_descriptor import MatrixDescriptor, operand_chunks
from layoutsmt.sim.isa.tcgen05.issue import ABSOLUTE_LBO_BIT, fetch_chunks, shared_descriptor
from layoutsmt.sim.isa.tcgen05.mma_shape import QUARTERS, MmaInput, MmaShape
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.tma import CHUNK_BYTES
from layoutsmt.sim.machine.tmem import (
    CELL_BYTES,
    LANE_BYTES,
    TMEM_LANES,
    TmemAddress,
    region_of,
    span,
)
from layoutsmt.sim.machine.undefined import DEFINED, Origin
from layoutsmt.sim.racecheck.tcgen05 import OpIssuer

# CUTLASS leaves a scale's id in the top two bits of its address.
_SCALE_LANE_BITS = (1 << 14) - 1
_LINE_BYTES = 128


class InputMatrix(NamedTuple):
    """Values with shape (..., M or N, K). `undefined` flags the rows that have an undefined one."""

    values: Array
    undefined: Array
    origin: Origin | None

    def by_quarter(self, rows: Array) -> "InputMatrix":
        return InputMatrix(self.values[rows], self.undefined[rows], self.origin)

    def scaled(self, scales: "InputMatrix") -> "InputMatrix":
        """Multiplies in f64, since two scales may cancel that each overflow an f32."""
        factors = scales.values[..., None].astype(np.float64)
        values = self.values.reshape(*scales.values.shape, -1) * factors
        undefined, origin = self.undefined | scales.undefined, self.origin or scales.origin
        return InputMatrix(values.reshape(self.values.shape), undefined, origin)


class IssuedMma(NamedTuple):
    """One thread's mma, whose D is at `target`."""

    warp: Warp
    issuer: OpIssuer
    shape: MmaShape
    target: TmemAddress

    @property
    def thread(self) -> Thread:
        return self.warp.first_thread(1 << self.issuer.lane)

    def a_in_shared(self, block: Block, descriptor: int) -> InputMatrix:
        shape = self.shape
        return self._in_shared(block, descriptor, shape.a, shape.rows).by_quarter(shape.a_rows)

    def a_in_tmem(self, block: Block, address: TmemAddress) -> InputMatrix:
        operand, lanes = self.shape.a, self.shape.lanes(address.lane)
        if address.lane != self.target.lane or not operand.is_k_major:
            message = "an A in tensor memory must be K-major, and start at the same lane as D"
            raise FatalFaultError("tmem", message)
        if operand.chunk_elements == CHUNK_BYTES and operand.type_name in ("e2m1", "e2m3", "e3m2"):
            what = f"an A of {operand.type_name} in the bytes of tensor memory"
            raise unsupported(self.issuer.line, what)
        row_bytes = self.shape.k // operand.chunk_elements * CHUNK_BYTES
        places = address.column * CELL_BYTES + np.arange(row_bytes)
        return self._in_tmem(block, lanes, places, partial(_values, operand))

    def b(self, blocks: Sequence[Block], descriptor: int) -> InputMatrix:
        """In a pair, each block has half of N."""
        shape = self.shape
        halves = [self._in_shared(x, descriptor, shape.b, shape.n // len(blocks)) for x in blocks]
        values, undefined, origins = zip(*halves, strict=True)
        origin = next(filter(None, origins), None)
        whole = InputMatrix(np.concatenate(values), np.concatenate(undefined), origin)
        return whole.by_quarter(shape.b_rows)

    def scales(self, block: Block, address: TmemAddress, *, of_a: bool) -> InputMatrix:
        """Row r's scales are in lane r % 32 of each quarter, and column r / 32."""
        if lane := address.lane & _SCALE_LANE_BITS:
            message = f"scale factors start at lane 0 of tensor memory, not at lane {lane}"
            raise FatalFaultError("misaligned", message)
        shape = self.shape
        operand, rows = (shape.a, shape.a_rows) if of_a else (shape.b, shape.b_rows % shape.columns)
        # With K = 96, a row's scales run on into the next group of four, after all rows' first.
        numbers = operand.scale_id + np.arange(shape.k // shape.scale_depth)
        group, byte = np.divmod(numbers, CELL_BYTES)
        group_columns = 4 if rows.max() < TMEM_LANES else 8
        columns = address.column + rows[..., None] // WARP_LANES + group * group_columns
        lanes = QUARTERS * WARP_LANES + rows % WARP_LANES
        decode = partial(narrow_floats.decode, shape.scale_type)
        return self._in_tmem(block, lanes, columns * CELL_BYTES + byte, decode)

    def _in_shared(self, block: Block, bits: int, operand: MmaInput, rows: int) -> InputMatrix:
        chunks = self._chunks(bits, operand, rows)
        data, flags, origin = fetch_chunks(self.warp, self.issuer, block, chunks)

        def by_row(x: Array) -> Array:
            return x.reshape(rows, -1) if operand.is_k_major else x.reshape(-1, rows).T

        undefined = np.zeros(rows, np.bool_)
        if flags is not None:
            undefined = np.any(by_row(_undefined_elements(operand, flags)), axis=1)
        values = by_row(_values(operand, data))
        return InputMatrix(values, undefined, origin if undefined.any() else None)

    def _chunks(self, bits: int, operand: MmaInput, rows: int) -> Addresses:
        descriptor, is_k_major = shared_descriptor(bits, self.issuer.line), operand.is_k_major
        if (descriptor.atom_bytes == 32) != (operand.type_name == "tf32" and not is_k_major):
            message = (
                f"the descriptor {bits:#x} has the wrong swizzle: that with 32-byte atoms is for "
                "MN-major tf32, which takes no other"
            )
            raise FatalFaultError("tmem", message)
        lines, length = (rows, self.shape.k) if is_k_major else (self.shape.k, rows)
        count = length // operand.chunk_elements
        if not bits & ABSOLUTE_LBO_BIT:
            return operand_chunks(descriptor, range(lines), range(count), k_major=is_k_major)
        if descriptor.swizzle_bytes != _LINE_BYTES or not is_k_major:
            message = "an absolute LBO needs a K-major operand with the 128-byte swizzle"
            raise FatalFaultError("tmem", message)
        return _split_chunks(descriptor, lines, count)

    def _in_tmem(
        self, block: Block, lanes: Array, places: Array, decode: Callable[[Bytes], Array]
    ) -> InputMatrix:
        """Reads each row from one of `lanes`, at the bytes `places` along it."""
        tmem, offsets = block.tmem, lanes[..., None] * LANE_BYTES + places
        region = region_of(lanes, places // CELL_BYTES)
        tmem.read(self.issuer, region)
        if region.columns & span(self.target.column, self.shape.columns):
            message = "its A or its scales lie in the columns of tensor memory that D overwrites"
            raise FatalFaultError("tmem", message)
        codes, origin = tmem.codes.take(offsets), None
        if (undefined := np.any(codes != DEFINED, axis=-1)).any():
            origin = tmem.origin(codes, offsets, self.issuer.line, self.thread)
        return InputMatrix(decode(tmem.cells.take(offsets)), undefined, origin)


def _split_chunks(descriptor: MatrixDescriptor, lines: int, count: int) -> Addresses:
    """With an absolute LBO, what would run past the end of a line comes from that address."""
    fitting = min((_LINE_BYTES - descriptor.start % _LINE_BYTES) // CHUNK_BYTES, count)
    rest = descriptor._replace(start=descriptor.leading_bytes)
    parts = ((descriptor, fitting), (rest, count - fitting))
    found = [operand_chunks(x, range(lines), range(n), k_major=True) for x, n in parts if n]
    return np.hstack([x.reshape(lines, -1) for x in found]).ravel()


def _values(operand: MmaInput, data: Bytes) -> Array:
    if operand.chunk_elements == 2 * CHUNK_BYTES:
        return narrow_floats.decode(operand.type_name, narrow_floats.nibbles(data))
    if operand.type_name in narrow_floats.NARROW_FLOATS:
        codes = narrow_floats.unpadded(operand.type_name, data)
        return narrow_floats.decode(operand.type_name, codes)
    return fragments.operand_values(data, operand.type_name)


def _undefined_elements(operand: MmaInput, flags: Array) -> Array:
    """Converts the flags of chunks' bytes to those of their elements. Padding counts for none."""
    if operand.type_name in narrow_floats.NARROW_FLOATS:
        return _values(operand, flags * np.uint8(0xFF)).astype(np.bool_)
    return np.asarray(flags.reshape(len(flags), operand.chunk_elements, -1).any(axis=2))
