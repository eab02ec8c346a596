"""Ways to move the offsets of a dense layout, in units that keep every vector whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.expr.tree import Int
from layoutsmt.hardware.hopper import CHUNK_BYTES, SWIZZLE_MODES_BYTES, mode_swizzle
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.placement import Layout, Placement
from layoutsmt.layout.swizzle import MAX_SWIZZLE_BITS, ComposeLayout, SwizzleLayout
from layoutsmt.layout.tile import TileLayout


@dataclass(frozen=True, slots=True)
class Padding:
    """`pad` unused units follow every `period`."""

    period: int
    pad: int

    def __call__(self, x: Any) -> Any:
        return x + x // self.period * self.pad


class Field(NamedTuple):
    """The digit `x // divisor % extent` of an offset."""

    divisor: int
    extent: int

    @property
    def bits(self) -> int:
        return (self.extent - 1).bit_length()


@dataclass(frozen=True, slots=True)
class XorMap:
    """Each bit of the fields, from the first field's lowest, XORs its column into the offset."""

    fields: tuple[Field, ...]
    columns: tuple[int, ...]

    def __call__(self, x: Any) -> Any:
        mask, columns = 0, iter(self.columns)
        for field in self.fields:
            own = [next(columns) for _ in range(field.bits)]
            for bit, length in _runs(own):
                mask = mask ^ x // field.divisor % field.extent // 2**bit % 2**length * own[bit]
        return x ^ mask


def _runs(columns: Sequence[int]) -> list[tuple[int, int]]:
    """Bits that go to consecutive bits are moved together, which takes one shift and one mask."""
    runs: list[tuple[int, int]] = []
    for bit, column in enumerate(columns):
        if bit and column.bit_count() == 1 and column == 2 * columns[bit - 1]:
            runs[-1] = runs[-1][0], runs[-1][1] + 1
        elif column:
            runs.append((bit, 1))
    return runs


@dataclass(frozen=True, slots=True)
class Remap:
    """`move` takes and gives offsets in units of `unit_bytes`. None leaves them where they are."""

    family: str
    unit_bytes: int = 1
    move: SwizzleLayout | Padding | XorMap | None = None

    def __call__(self, offset: Any, bits: int = 8) -> Any:
        """For an array or an expression that counts elements of this width."""
        count = 8 * self.unit_bytes // bits
        return self.move(offset // count) * count + offset % count if self.move else offset

    def on(self, dense: TileLayout, shape: tuple[Int, ...], bits: int) -> Layout:
        """The layout that it makes of a dense one."""
        if isinstance(self.move, SwizzleLayout):
            return ComposeLayout(self.move.rescaled(8 * self.unit_bytes, bits), dense)
        if not self.move:
            return dense
        placed = Placement.of(dense, shape, 1)
        moved = replace(placed, point=lambda *at: {MEMORY: self(placed.point(*at)[MEMORY], bits)})
        return moved.layout()

    def span(self, size: int, bits: int, line_bytes: int) -> int:
        """No remap moves an offset down by a line or more, nor an XOR map past the size."""
        tail = np.arange(max(size - 8 * line_bytes // bits, 0), size)
        return max(size, int(self(tail, bits).max()) + 1)


def mode(swizzle_bytes: int) -> Remap:
    if not swizzle_bytes:
        return Remap("no swizzle")
    swizzle = mode_swizzle(swizzle_bytes).rescaled(8, 8 * CHUNK_BYTES)
    return Remap(f"the {swizzle_bytes}-byte swizzle mode", CHUNK_BYTES, swizzle)


def modes() -> list[Remap]:
    return [mode(swizzle_bytes) for swizzle_bytes in sorted(SWIZZLE_MODES_BYTES)]


def swizzles(unit_bytes: int, size_bytes: int, line_bytes: int) -> Iterator[Remap]:
    """Each that can change a bank, the narrowest first. Its target stays inside a line of banks."""
    bank_bits = (line_bytes // unit_bytes).bit_length() - 1
    size_bits = min(((size_bytes - 1) // unit_bytes).bit_length(), MAX_SWIZZLE_BITS - 5)
    for width, base in product(range(1, bank_bits + 1), range(bank_bits)):
        for shift in (
            range(width, size_bits - base - width + 1) if base + width <= bank_bits else ()
        ):
            yield Remap("one swizzle", unit_bytes, SwizzleLayout(base, width, shift))


def paddings(unit_bytes: int, pitches_bytes: Sequence[int], line_bytes: int) -> Iterator[Remap]:
    """Padding by a whole line changes no bank, so these are all that there are."""
    for pitch in pitches_bytes:
        for pad in range(1, line_bytes // unit_bytes) if pitch % unit_bytes == 0 else ():
            yield Remap("padding", unit_bytes, Padding(pitch // unit_bytes, pad))
