"""`tcgen05.mma`, dense, of every kind, for one block or a pair."""

from collections.abc import Callable, Sequence

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.syntax import Address, Group, Operand
from layoutsmt.ptx.types import DTYPES, Array
from layoutsmt.sim.isa import fragments
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.isa.tcgen05.issue import (
    CTA_GROUP,
    cta_group,
    group_size,
    issuers,
    tmem_address,
    yielding,
)
from layoutsmt.sim.isa.tcgen05.mma_inputs import InputMatrix, IssuedMma
from layoutsmt.sim.isa.tcgen05.mma_shape import mma_shape
from layoutsmt.sim.lanes import LANE_BITS
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.tmem import CELL_BYTES, LANE_BYTES, TMEM_LANES, TensorMemory, region_of
from layoutsmt.sim.machine.undefined import DEFINED

_PLAIN = "kind::(tf32|f16|f8f6f4|i8)"
_COLLECTOR = "(?:.collector::(?:a|b[0-3])::(?:fill|use|lastuse|discard))?"
_MMA = f"tcgen05.mma.{CTA_GROUP}"
_1X, _2X, _4X = ".scale_vec::1X|.block32", ".scale_vec::2X|.block32", ".scale_vec::4X|.block16"


@decodes(f"{_MMA}.{_PLAIN}{_COLLECTOR}")
@decodes(f"tcgen05.mma.ws.cta_group::1.{_PLAIN}{_COLLECTOR}")
@decodes(f"{_MMA}.kind::(mxf8f6f4).block_scale(?:{_1X})?{_COLLECTOR}")
@decodes(f"{_MMA}.kind::(mxf4).block_scale(?:{_2X})?{_COLLECTOR}")
@decodes(f"{_MMA}.kind::(mxf4nvf4).block_scale(?:{_2X}|{_4X}){_COLLECTOR}")
def _multiply(op: Operands, kind: str) -> Action:
    """A collector only permits the reuse of an operand, so it changes no result."""
    is_scaled, size, issuer = op.opcode.has("block_scale"), group_size(op), issuers(op, "mma")
    d, a, b, descriptor, *rest = op.take(7) if is_scaled else op.take(5, 6, 7)
    read_d, read_shape = tmem_address(op, d), op.reader(descriptor, "b32")
    fetch_a, read_b = _input_a(op, a), op.reader(b, "b64")
    read_scales = [tmem_address(op, rest.pop(0)) for _ in range(2 * is_scaled)]
    read_enabled = _enabled_lanes(op, rest.pop(0) if isinstance(rest[0], Group) else None, size)
    read_factor = _factor_of_d(op, kind, rest)

    def multiply(warp: Warp, lane: int) -> None:
        shape = mma_shape(op.opcode, kind, int(read_shape(warp)[lane]))
        mma = IssuedMma(warp, issuer(warp, lane), shape, read_d(warp, lane))
        blocks, factor = cta_group(warp.block, size), read_factor(warp, lane)
        unscaled_b = mma.b(blocks, int(read_b(warp)[lane]))
        for block, enabled in zip(blocks, read_enabled(warp, lane), strict=True):
            left, right = fetch_a(mma, block), unscaled_b
            if read_scales:
                of_a, of_b = (read(warp, lane) for read in read_scales)
                left = left.scaled(mma.scales(block, of_a, of_a=True))
                right = right.scaled(mma.scales(block, of_b, of_a=False))
            _accumulate(mma, block.tmem, left, right, factor, enabled)

    # It takes time, in which other warps see a phase that its commit may then end.
    return yielding(each_lane(multiply))


def _input_a(op: Operands, operand: Operand) -> Callable[[IssuedMma, Block], InputMatrix]:
    if isinstance(operand, Address):
        read_address = tmem_address(op, operand)
        return lambda mma, block: mma.a_in_tmem(block, read_address(mma.warp, mma.issuer.lane))
    read = op.reader(operand, "b64")
    return lambda mma, block: mma.a_in_shared(block, int(read(mma.warp)[mma.issuer.lane]))


def _enabled_lanes(op: Operands, mask: Operand | None, blocks: int) -> Callable[[Warp, int], Array]:
    """Decodes `disable-output-lane` into a flag for each lane of each block's tensor memory."""
    if mask is None:
        return lambda warp, lane: np.ones((blocks, TMEM_LANES), np.bool_)
    read = op.vector_reader(mask, blocks * TMEM_LANES // WARP_LANES, "b32")

    def read_enabled(warp: Warp, lane: int) -> Array:
        return np.array([word[lane] & LANE_BITS == 0 for word in read(warp)]).reshape(blocks, -1)

    return read_enabled


def _factor_of_d(op: Operands, kind: str, rest: Sequence[Operand]) -> Callable[[Warp, int], float]:
    """Decodes `enable-input-d` and what follows: `scale-input-d`, or the column mask of `.ws`."""
    if not 1 <= len(rest) <= 1 + (op.opcode.has("ws") or kind in ("tf32", "f16")):
        raise op.error("has the wrong number of operands after its lane mask")
    read_accumulates, factor, read_mask = op.reader(rest[0], "pred"), 1.0, None
    for last in rest[1:]:
        if op.opcode.has("ws"):
            read_mask = op.reader(last, "b64")
        else:
            factor = 2.0 ** -op.integer(last, range(16))

    def read_factor(warp: Warp, lane: int) -> float:
        if read_mask and read_mask(warp)[lane]:
            raise unsupported(op.line, "the zero-column mask of tcgen05.mma.ws")
        return factor * bool(read_accumulates(warp)[lane])

    return read_factor


def _accumulate(
    mma: IssuedMma,
    tmem: TensorMemory,
    a: InputMatrix,
    b: InputMatrix,
    factor: float,
    enabled: Array,
) -> None:
    """Sets D to A B + factor * D in the `enabled` lanes. A 16-bit sum takes a cell's low half."""
    shape, dtype, first = mma.shape, DTYPES[mma.shape.sum_type], mma.target.column
    lanes, columns = shape.lanes(mma.target.lane).ravel(), first + np.arange(shape.columns)
    lanes, is_written = lanes[enabled[lanes]], enabled[lanes]
    tmem.write(mma.issuer, region_of(lanes, columns))
    rows = slice(None) if len(lanes) == TMEM_LANES else lanes
    at = rows, slice(first, first + shape.columns), slice(dtype.itemsize)

    products = (a.values @ b.values.mT).reshape(-1, shape.columns)[is_written]
    old = np.ascontiguousarray(tmem.cells[at]).view(dtype)[..., 0]
    addends = old * dtype.type(factor) if factor else np.zeros_like(old)
    terms = -products if shape.negates else products
    sums = fragments.accumulate(terms, addends, saturates=shape.saturates)
    tmem.cells[at] = sums[..., None].view(np.uint8)

    if not factor:
        tmem.codes[at] = DEFINED
    elif tmem.codes[at].max(initial=DEFINED) != DEFINED:
        worst = tmem.codes[at].max(axis=2, keepdims=True)
        offsets = lanes[:, None] * LANE_BYTES + columns * CELL_BYTES
        origin = tmem.origin(worst, offsets, mma.issuer.line, mma.thread)
        tmem.codes[at] = np.where(worst == DEFINED, DEFINED, tmem.origins.code(origin))
    if cause := a.origin or b.origin:
        spoilt = (a.undefined[..., None] | b.undefined[:, None]).reshape(-1, shape.columns, 1)
        tmem.codes[at] = np.where(spoilt[is_written], tmem.origins.code(cause), tmem.codes[at])
