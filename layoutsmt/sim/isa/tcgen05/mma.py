"""`tcgen05.mma`, dense, of every kind, for one block or a pair.

Each quarter of the lanes has a tensor core of its own. That takes its rows of A, its part of B and
its own copy of the scales, so arrays here have the quarter as their first axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.syntax import Address, Group, Operand
from layoutsmt.ptx.types import DTYPES, Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError, Thread
from layoutsmt.sim.isa import fragments, narrow_floats
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.matrix_descriptor import operand_chunks
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.isa.tcgen05.issue import (
    ABSOLUTE_LBO_BIT,
    CTA_GROUP,
    cta_group,
    fetch_chunks,
    group_size,
    issuers,
    shared_descriptor,
    tmem_address,
    yielding,
)
from layoutsmt.sim.isa.tcgen05.mma_shape import MmaInput, MmaShape, mma_shape
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.tma import CHUNK_BYTES
from layoutsmt.sim.machine.tmem import (
    ALL_TMEM_LANES,
    CELL_BYTES,
    LANE_BYTES,
    TMEM_LANES,
    TmemAddress,
    span,
)
from layoutsmt.sim.machine.undefined import DEFINED, Origin
from layoutsmt.sim.racecheck.tcgen05 import OpIssuer, Region

_QUARTERS = np.arange(TMEM_LANES // WARP_LANES)
_PLAIN = "kind::(tf32|f16|f8f6f4|i8)"
_COLLECTOR = "(?:.collector::(?:a|b[0-3])::(?:fill|use|lastuse|discard))?"
_BLOCK32 = "(?:.scale_vec::2X|.block32)"
# CUTLASS leaves a scale's id in the top two bits of its address.
_SCALE_LANE_BITS = (1 << 14) - 1
_LINE_BYTES = 128


class _Matrix(NamedTuple):
    """Values with shape (..., M or N, K). `undefined` flags the rows that have an undefined one."""

    values: Array
    undefined: Array
    origin: Origin | None

    def by_quarter(self, rows: Array) -> "_Matrix":
        return _Matrix(self.values[rows], self.undefined[rows], self.origin)


def _values(data: Bytes, operand: MmaInput) -> Array:
    if operand.chunk_elements == 2 * CHUNK_BYTES:
        return narrow_floats.decode(operand.type_name, narrow_floats.nibbles(data))
    if operand.type_name in narrow_floats.NARROW_FLOATS:
        codes = narrow_floats.unpadded(operand.type_name, data)
        return narrow_floats.decode(operand.type_name, codes)
    return fragments.operand_values(data, operand.type_name)


def _undefined_elements(flags: Array, operand: MmaInput) -> Array:
    """Converts the flags of chunks' bytes to those of their elements. Padding counts for none."""
    if operand.type_name in narrow_floats.NARROW_FLOATS:
        return _values(flags * np.uint8(0xFF), operand).astype(np.bool_)
    return np.asarray(flags.reshape(len(flags), operand.chunk_elements, -1).any(axis=2))


class _Mma(NamedTuple):
    """One thread's mma, as it is issued."""

    warp: Warp
    issuer: OpIssuer
    shape: MmaShape

    @property
    def thread(self) -> Thread:
        return self.warp.first_thread(1 << self.issuer.lane)

    def shared_matrix(self, block: Block, bits: int, operand: MmaInput, rows: int) -> _Matrix:
        data, flags, origin = fetch_chunks(
            self.warp, self.issuer, block, self._chunks(bits, operand, rows)
        )

        def arranged(elements: Array) -> Array:
            return (
                elements.reshape(rows, -1) if operand.is_k_major else elements.reshape(-1, rows).T
            )

        undefined = np.zeros(rows, np.bool_)
        if flags is not None:
            undefined = np.any(arranged(_undefined_elements(flags, operand)), axis=1)
        return _Matrix(
            arranged(_values(data, operand)), undefined, origin if undefined.any() else None
        )

    def _chunks(self, bits: int, operand: MmaInput, rows: int) -> Addresses:
        line, depth = self.issuer.line, self.shape.k
        descriptor = shared_descriptor(bits, line)
        if (descriptor.atom_bytes == 32) != (
            operand.type_name == "tf32" and not operand.is_k_major
        ):
            message = (
                f"the descriptor {bits:#x} has the wrong swizzle: that with 32-byte atoms is for "
                "MN-major tf32, which takes no other"
            )
            raise FatalFaultError("tmem", message)
        lines, length = (rows, depth) if operand.is_k_major else (depth, rows)
        chunks = range(length // operand.chunk_elements)
        if not bits & ABSOLUTE_LBO_BIT:
            return operand_chunks(descriptor, range(lines), chunks, k_major=operand.is_k_major)
        if descriptor.swizzle_bytes != _LINE_BYTES or not operand.is_k_major:
            message = "an absolute LBO needs a K-major operand with the 128-byte swizzle"
            raise FatalFaultError("tmem", message)
        # What would run past the end of a line comes from the address in LBO.
        fitting = min((_LINE_BYTES - descriptor.start % _LINE_BYTES) // CHUNK_BYTES, len(chunks))
        rest = descriptor._replace(start=descriptor.leading_bytes)
        parts = ((descriptor, range(fitting)), (rest, range(len(chunks) - fitting)))
        found = [operand_chunks(x, range(lines), y, k_major=True) for x, y in parts if y]
        return np.hstack([x.reshape(lines, -1) for x in found]).ravel()

    def tmem_matrix(self, block: Block, address: TmemAddress, d_lane: int) -> _Matrix:
        operand, lanes = self.shape.a, self.shape.lanes(address.lane)
        if address.lane != d_lane or not operand.is_k_major:
            message = "an A in tensor memory must be K-major, and start at the same lane as D"
            raise FatalFaultError("tmem", message)
        if operand.chunk_elements == CHUNK_BYTES and operand.type_name in ("e2m1", "e2m3", "e3m2"):
            what = f"an A of {operand.type_name} in the bytes of tensor memory"
            raise unsupported(self.issuer.line, what)
        row_bytes = np.arange(self.shape.k // operand.chunk_elements * CHUNK_BYTES)
        offsets = lanes[..., None] * LANE_BYTES + address.column * CELL_BYTES + row_bytes
        region = Region(_lane_mask(lanes), span(address.column, len(row_bytes) // CELL_BYTES))
        return self._gathered(block, region, offsets, lambda data: _values(data, operand))

    def scales(
        self, block: Block, address: TmemAddress, operand: MmaInput, rows: Array, extent: int
    ) -> _Matrix:
        """Reads the scales of `rows`. Row r's are in lane r % 32 of each quarter, column r / 32."""
        if lane := address.lane & _SCALE_LANE_BITS:
            message = f"scale factors start at lane 0 of tensor memory, not at lane {lane}"
            raise FatalFaultError("misaligned", message)
        # With K = 96, a row's scales run on into the next group of four, after all rows' first.
        group, byte = np.divmod(
            operand.scale_id + np.arange(self.shape.k // self.shape.scale_depth), CELL_BYTES
        )
        group_columns = 4 if extent <= TMEM_LANES else 8
        columns = address.column + rows[..., None] // WARP_LANES + group * group_columns
        lanes = _QUARTERS[:, None] * WARP_LANES + rows % WARP_LANES
        offsets = lanes[..., None] * LANE_BYTES + columns * CELL_BYTES + byte
        region = Region(ALL_TMEM_LANES, sum(1 << x for x in np.unique(columns).tolist()))
        return self._gathered(
            block, region, offsets, lambda data: narrow_floats.decode(self.shape.scale_type, data)
        )

    def _gathered(
        self, block: Block, region: Region, offsets: Addresses, decode: Callable[[Bytes], Array]
    ) -> _Matrix:
        tmem = block.tmem
        tmem.read(self.issuer, region)
        codes = tmem.codes.take(offsets)
        undefined = np.any(codes != DEFINED, axis=-1)
        origin = (
            tmem.origin(codes, offsets, self.issuer.line, self.thread) if undefined.any() else None
        )
        return _Matrix(decode(tmem.cells.take(offsets)), undefined, origin)

    def accumulate(
        self,
        block: Block,
        address: TmemAddress,
        a: _Matrix,
        b: _Matrix,
        factor: float,
        disabled: int,
    ) -> None:
        """Sets D to A B + factor * D, but in the `disabled` lanes. A sum takes a whole cell."""
        shape, tmem, dtype = self.shape, block.tmem, DTYPES[self.shape.sum_type]
        lanes, count = shape.lanes(address.lane).ravel(), shape.n // shape.folds
        enabled = (
            np.array([not disabled >> x & 1 for x in lanes.tolist()]) if disabled else slice(None)
        )
        lanes = lanes[enabled]
        tmem.write(self.issuer, Region(_lane_mask(lanes), span(address.column, count)))
        rows = slice(None) if len(lanes) == TMEM_LANES else lanes
        at = rows, slice(address.column, address.column + count), slice(dtype.itemsize)
        products = (a.values @ b.values.mT).reshape(-1, count)[enabled]
        old = np.ascontiguousarray(tmem.cells[at]).view(dtype)[..., 0]
        addends = old if factor == 1 else old * dtype.type(factor) if factor else np.zeros_like(old)
        sums = fragments.accumulate(
            -products if shape.negates else products, addends, saturates=shape.saturates
        )
        tmem.cells[at] = sums[..., None].view(np.uint8)
        if not factor:
            tmem.codes[at] = DEFINED
        elif (codes := tmem.codes[at]).max() != DEFINED:
            offsets = lanes[:, None] * LANE_BYTES + (address.column + np.arange(count)) * CELL_BYTES
            worst = codes.max(axis=2)
            origin = tmem.origin(worst, offsets, self.issuer.line, self.thread)
            tmem.codes[at] = np.where(worst == DEFINED, DEFINED, tmem.origins.code(origin))[
                ..., None
            ]
        if cause := a.origin or b.origin:
            spoilt = (a.undefined[..., None] | b.undefined[:, None]).reshape(-1, count, 1)[enabled]
            tmem.codes[at] = np.where(spoilt, tmem.origins.code(cause), tmem.codes[at])


def _lane_mask(lanes: Array) -> int:
    return (
        ALL_TMEM_LANES if lanes.size == TMEM_LANES else sum(1 << x for x in lanes.ravel().tolist())
    )


def _scaled(matrix: _Matrix, scales: _Matrix) -> _Matrix:
    """Multiplies in f64, since two scales may cancel that each overflow an f32."""
    by_scale = matrix.values.reshape(*scales.values.shape, -1) * scales.values[..., None].astype(
        np.float64
    )
    undefined = matrix.undefined | scales.undefined
    return _Matrix(by_scale.reshape(matrix.values.shape), undefined, matrix.origin or scales.origin)


def _joined(parts: Sequence[_Matrix]) -> _Matrix:
    values, undefined, origins = zip(*parts, strict=True)
    return _Matrix(
        np.concatenate(values), np.concatenate(undefined), next(filter(None, origins), None)
    )


@decodes(f"tcgen05.mma.{CTA_GROUP}.{_PLAIN}{_COLLECTOR}")
@decodes(f"tcgen05.mma.ws.cta_group::1.{_PLAIN}{_COLLECTOR}")
@decodes(
    f"tcgen05.mma.{CTA_GROUP}.kind::(mxf8f6f4).block_scale(?:.scale_vec::1X|.block32)?{_COLLECTOR}"
)
@decodes(f"tcgen05.mma.{CTA_GROUP}.kind::(mxf4).block_scale{_BLOCK32}?{_COLLECTOR}")
@decodes(
    f"tcgen05.mma.{CTA_GROUP}.kind::(mxf4nvf4).block_scale(?:{_BLOCK32}|.scale_vec::4X|.block16){_COLLECTOR}"
)
def _multiply(op: Operands, kind: str) -> Action:
    """A collector only permits the reuse of an operand, so it changes no result."""
    is_scaled, size, issuer_of = op.opcode.has("block_scale"), group_size(op), issuers(op, "mma")
    d, a, b, descriptor, *rest = op.take(7) if is_scaled else op.take(5, 6, 7)
    read_d, read_b, read_shape = (
        tmem_address(op, d),
        op.reader(b, "b64"),
        op.reader(descriptor, "b32"),
    )
    read_a_address = tmem_address(op, a) if isinstance(a, Address) else None
    read_a = None if read_a_address else op.reader(a, "b64")
    read_scales = [tmem_address(op, rest.pop(0)) for _ in range(2 * is_scaled)]
    read_masks = (
        op.vector_reader(rest.pop(0), 4 * size, "b32") if isinstance(rest[0], Group) else None
    )
    read_factor = _factor_of_d(op, kind, rest)

    def multiply(warp: Warp, lane: int) -> None:
        shape = mma_shape(op.opcode, kind, int(read_shape(warp)[lane]))
        mma, blocks = _Mma(warp, issuer_of(warp, lane), shape), cta_group(warp.block, size)
        target, columns = read_d(warp, lane), shape.n // shape.folds
        a_rows = np.arange(shape.rows * shape.folds).reshape(len(_QUARTERS), -1) % shape.rows
        b_rows = np.broadcast_to(np.arange(columns), (len(_QUARTERS), columns))
        b_bits = int(read_b(warp)[lane])
        right = _joined([mma.shared_matrix(x, b_bits, shape.b, shape.n // size) for x in blocks])
        right = right.by_quarter(
            b_rows + _QUARTERS[:, None] * shape.folds // len(_QUARTERS) * columns
        )
        masks = [int(x[lane]) for x in read_masks(warp)] if read_masks else []
        disabled = sum(mask << WARP_LANES * i for i, mask in enumerate(masks))
        for number, block in enumerate(blocks):
            if read_a_address:
                left = mma.tmem_matrix(block, read_a_address(warp, lane), target.lane)
            elif read_a:
                left = mma.shared_matrix(
                    block, int(read_a(warp)[lane]), shape.a, shape.rows
                ).by_quarter(a_rows)
            inputs = left, right
            if read_scales:
                of_a, of_b = (read(warp, lane) for read in read_scales)
                inputs = (
                    _scaled(left, mma.scales(block, of_a, shape.a, a_rows, shape.rows)),
                    _scaled(right, mma.scales(block, of_b, shape.b, b_rows, columns)),
                )
            own_disabled = disabled >> TMEM_LANES * number & ALL_TMEM_LANES
            mma.accumulate(block, target, *inputs, read_factor(warp, lane), own_disabled)

    # It takes time, in which other warps see a phase that its commit may then end.
    return yielding(each_lane(multiply))


def _factor_of_d(
    op: Operands, kind: str, operands: Sequence[Operand]
) -> Callable[[Warp, int], float]:
    """Decodes `enable-input-d` and what follows: `scale-input-d`, or the column mask of `.ws`."""
    if not 1 <= len(operands) <= 1 + (op.opcode.has("ws") or kind in ("tf32", "f16")):
        raise op.error("has the wrong number of operands after its lane mask")
    read_enabled, factor, read_mask = op.reader(operands[0], "pred"), 1.0, None
    for last in operands[1:]:
        if op.opcode.has("ws"):
            read_mask = op.reader(last, "b64")
        else:
            factor = 2.0 ** -op.integer(last, range(16))

    def read_factor(warp: Warp, lane: int) -> float:
        if read_mask and read_mask(warp)[lane]:
            raise unsupported(op.line, "the zero-column mask of tcgen05.mma.ws")
        return factor * bool(read_enabled(warp)[lane])

    return read_factor
