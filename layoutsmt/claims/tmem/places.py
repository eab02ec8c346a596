"""Goes between a buffer's elements and their places in tensor memory, in both directions.

tcgen05 names a rectangle of cells rather than elements, so its claims must ask which element is in
a cell. Strides that nest have a formula for that, which spares the solver a quantifier.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int, all_of, any_of, eq, floordiv, le, lt, mod
from layoutsmt.hardware.tmem import (
    CELL_BITS,
    LANE_PITCH_BITS,
    TCOL,
    TLANE,
    TmemPlace,
    tmem_place,
    tmem_strides,
)
from layoutsmt.ir.subjects import Storage
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import Shape, reindex
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model


def from_allocation(storage: Storage) -> Buffer:
    """Returns the buffer with its columns counted from its allocation, wherever that starts."""
    return replace(storage.buffer, base=storage.buffer.base - storage.start)


def place_of(buffer: Buffer, at: Sequence[Int], copy: Sequence[Int] = ()) -> TmemPlace:
    return tmem_place(buffer, buffer.unswizzled_point(at, copy))


def place_text(place: TmemPlace, model: Model) -> str:
    column, bit = divmod(model(place.bit), CELL_BITS)
    within = f", bit {bit}" if bit % 8 else f", byte {bit // 8}" if bit else ""
    return f"lane {model(place.lane)}, column {column}{within}"


def place_witness(place: TmemPlace, model: Model) -> dict[str, int]:
    column, bit = divmod(model(place.bit), CELL_BITS)
    return {"lane": model(place.lane), "column": column, "bit": bit}


class Occupant(NamedTuple):
    """If it `exists`, the element `at` starts in the place that was asked about."""

    exists: Int
    at: Shape


class Occupants:
    """Inverts a buffer's layout, or raises `UndecidedError`."""

    def __init__(self, inquiry: Inquiry, buffer: Buffer) -> None:
        try:
            self._buffer, self._layout = buffer, tmem_strides(buffer)
        except LayoutError as reason:
            raise UndecidedError(f"the element in a cell cannot be found: {reason}") from None
        bits, iters = buffer.dtype.bits, self._layout.parts.iters
        units = {TLANE: LANE_PITCH_BITS, TCOL: bits, MEMORY: bits}
        sample = inquiry.sample()
        strides = {
            k: it.stride * units[it.axis]
            for k, it in enumerate(iters)
            if it.axis in units and it.extent != 1 and it.stride != 0
        }
        self._strides_bits = sorted(strides.items(), key=lambda item: -sample(item[1]))
        reach: Int = 0
        tangles = []
        for k, stride in reversed(self._strides_bits):
            tangles.append(le(stride, reach))
            reach += (iters[k].extent - 1) * stride
        if inquiry.find(any_of(*tangles)):
            raise UndecidedError(
                "to find the element in a cell, each stride must be positive and step over all "
                "smaller ones"
            )

    def __call__(self, place: TmemPlace, beside: Sequence[Int] = ()) -> Occupant:
        """Of several elements in one place, as in two blocks, it is the one nearest `beside`."""
        layout, shape = self._layout, self._buffer.shape
        digits = list(layout.digits(beside, shape) if beside else [0] * len(layout.shard))
        digits += [0] * len(layout.replica)
        rest = place.flat - tmem_place(self._buffer, layout.offset).flat
        conditions = [le(0, rest)]
        for k, stride in self._strides_bits:
            digits[k], rest = floordiv(rest, stride), mod(rest, stride)
            conditions.append(lt(digits[k], layout.parts.iters[k].extent))
        at = reindex(digits[: len(layout.shard)], layout.extents, shape)
        return Occupant(all_of(*conditions, eq(rest, 0)), at)
