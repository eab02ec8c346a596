"""Addresses in tensor memory (TMEM): 128 lanes by 512 columns of 32-bit cells (PTX ISA)."""

from typing import NamedTuple

from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import AXES, MEMORY, Point
from layoutsmt.layout.buffer import Buffer

CELL_BITS = 32
# An address is `lane << 16 | column`.
_LANE_PITCH_BITS = CELL_BITS << 16

TLANE, TCOL = AXES["TLane"], AXES["TCol"]


class TmemPlace(NamedTuple):
    """A place in tensor memory. `bit` counts along the lane, from column 0."""

    lane: Int
    bit: Int


def is_tmem(buffer: Buffer) -> bool:
    return buffer.scope == "tmem" or _names_axes(buffer)


def _names_axes(buffer: Buffer) -> bool:
    return TLANE in buffer.axes or TCOL in buffer.axes


def tmem_place(buffer: Buffer, point: Point) -> TmemPlace:
    """Finds where an element starts, given its point before any swizzle.

    TVM names the axes, and counts `TCol` in elements. CuTe has strides alone, in elements of the
    address space: a lane's is 65536 for f32, and 262144 for 8-bit types.
    """
    bit = buffer.bit_address_of_offset(point.get(MEMORY, 0) + point.get(TCOL, 0))
    if _names_axes(buffer):
        start = 8 * buffer.base // _LANE_PITCH_BITS
        return TmemPlace(start + point.get(TLANE, 0), bit - start * _LANE_PITCH_BITS)
    return TmemPlace(bit // _LANE_PITCH_BITS, bit % _LANE_PITCH_BITS)
