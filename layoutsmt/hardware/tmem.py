"""Addresses in tensor memory (TMEM): 128 lanes by 512 columns of 32-bit cells (PTX ISA)."""

from collections.abc import Mapping
from typing import NamedTuple

from layoutsmt.errors import InexactError
from layoutsmt.expr.tree import Expr, Int, le, select
from layoutsmt.hardware.arch import Arch
from layoutsmt.layout.axis import AXES, MEMORY, Axis, summed
from layoutsmt.layout.buffer import Buffer, any_element
from layoutsmt.layout.function import strided
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import TileLayout

CELL_BITS = 32
# An address is `lane << 16 | column`.
LANE_PITCH_BITS = CELL_BITS << 16
# Warp w of a warpgroup loads and stores only the wth quarter of the lanes.
QUARTER_LANES = 32

TLANE, TCOL = AXES["TLane"], AXES["TCol"]


class TmemPlace(NamedTuple):
    """A place in tensor memory. `bit` counts along the lane, from column 0."""

    lane: Int
    bit: Int

    @staticmethod
    def at_bit(flat: Int) -> "TmemPlace":
        return TmemPlace(flat // LANE_PITCH_BITS, flat % LANE_PITCH_BITS)

    @property
    def flat(self) -> Int:
        """The address, in bits rather than cells."""
        return self.lane * LANE_PITCH_BITS + self.bit


def require_tmem(arch: Arch, what: str) -> None:
    """Refuses a GPU without tensor memory. The default arch says nothing of a spec's target."""
    if not arch.is_default:
        arch.require("tensor memory", what=what)


def is_tmem(buffer: Buffer) -> bool:
    return buffer.scope == "tmem" or _names_axes(buffer)


def spans_blocks(buffer: Buffer) -> bool:
    """Whether the elements are in the tensor memories of more than one block."""
    point = any_element(buffer).unswizzled
    return any(isinstance(x, Expr) for axis, x in point.items() if axis.is_thread())


def _names_axes(buffer: Buffer) -> bool:
    return TLANE in buffer.axes or TCOL in buffer.axes


def tmem_place(buffer: Buffer, point: Mapping[Axis, Int]) -> TmemPlace:
    """Finds where an element starts, given its point before any swizzle.

    TVM names the axes, and counts `TCol` in elements. CuTe has strides alone, in elements of the
    address space: a lane's is 65536 for f32, and 262144 for 8-bit types.
    """
    bit = buffer.bit_address_of_offset(point.get(MEMORY, 0) + point.get(TCOL, 0))
    if _names_axes(buffer):
        start = 8 * buffer.base // LANE_PITCH_BITS
        return TmemPlace(start + point.get(TLANE, 0), bit - start * LANE_PITCH_BITS)
    return TmemPlace.at_bit(bit)


def capacity_bits(buffer: Buffer, capacity: Int) -> Int:
    """Returns how much of each lane a capacity takes. With CuTe's strides it may count lanes."""
    bits = capacity * buffer.dtype.bits
    if _names_axes(buffer):
        return bits
    return select(le(bits, LANE_PITCH_BITS), bits, (bits - 1) % LANE_PITCH_BITS + 1)


def end_of_capacity(buffer: Buffer, capacity: Int) -> Int:
    """Returns the bit, along each lane, that is past a capacity."""
    return TmemPlace.at_bit(8 * buffer.base).bit + capacity_bits(buffer, capacity)


def on_tmem_axes(buffer: Buffer) -> TileLayout:
    """Restates a layout in TVM's way. CuTe's strides must each step through lanes or columns."""
    layout, pitch = tmem_strides(buffer), LANE_PITCH_BITS // buffer.dtype.bits
    if _names_axes(buffer):
        return layout

    def named(it: Iter) -> Iter:
        if it.stride != 0 and it.stride % pitch == 0:
            return Iter(it.extent, it.stride // pitch, TLANE)
        return Iter(it.extent, it.stride, TCOL)

    parts, offset = layout.parts.mapped(named), layout.offset.get(MEMORY, 0)
    start = {TLANE: offset // pitch, TCOL: offset % pitch}
    return TileLayout.from_iters(parts.shard, parts.replica, start)


def as_tmem_addresses(buffer: Buffer) -> TileLayout:
    """Restates a layout in CuTe's way, with lanes and columns both on `m`."""
    layout, units = tmem_strides(buffer), {TLANE: LANE_PITCH_BITS // buffer.dtype.bits, TCOL: 1}
    parts = layout.parts.mapped(
        lambda it: Iter(it.extent, it.stride * units[it.axis]) if it.axis in units else it
    )
    start = summed((MEMORY, x * units[a]) if a in units else (a, x) for a, x in parts.offset)
    return TileLayout.from_iters(parts.shard, parts.replica, start)


def tmem_strides(buffer: Buffer) -> TileLayout:
    if not isinstance(layout := strided(buffer.layout, buffer.shape), TileLayout):
        raise InexactError("a layout in tensor memory must be strides alone")
    return layout
