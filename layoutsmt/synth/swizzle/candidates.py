"""Ways to move the offsets of a dense layout, in units that keep every vector whole.

The strided layouts that a swizzle or a padding is put on.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, product
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.hopper import CHUNK_BYTES, SWIZZLE_MODES_BYTES, mode_swizzle
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.placement import Layout, Placement
from layoutsmt.layout.recover import strided
from layoutsmt.layout.tirx.canonical import without_units
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import MAX_SWIZZLE_BITS, ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.solver.model import Model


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


def skeletons(
    buffer: Buffer, shape: tuple[int, ...], sample: Model, vector: int
) -> Iterator[TileLayout]:
    """The buffer's own arrangement first, then that in panels, and then its transposes.

    All are dense but the last few, whose rows are padded to a multiple of `vector` elements.
    """
    with suppress(LayoutError):
        is_function = isinstance(buffer.layout, FunctionLayout)
        layout = strided(buffer.layout, shape) if is_function else buffer.layout
        assert not isinstance(layout, FunctionLayout)
        iters = without_units(layout.parts.shard)
        by_stride = sorted(range(len(iters)), key=lambda k: (abs(sample(iters[k].stride)), -k))
        yield _dense([sample(it.extent) for it in iters], by_stride)

    def first_step(dim: int) -> tuple[bool, int, int]:
        def offset(x: int) -> Int:
            at = [x * (d == dim) for d in range(len(shape))]
            return buffer.unswizzled_point(at).get(MEMORY, 0)

        return shape[dim] == 1, abs(sample(offset(shape[dim] > 1) - offset(0))), -dim

    order = sorted(range(len(shape)), key=first_step)
    for fastest in (dim for dim in order if shape[dim] > 1):
        others = [dim for dim in order if dim != fastest]
        yield _dense(shape, [fastest, *others])
        for panel_bytes in sorted({CHUNK_BYTES, *SWIZZLE_MODES_BYTES} - {0}, reverse=True):
            panel = 8 * panel_bytes // buffer.dtype.bits
            if others and shape[fastest] % panel == 0 and 1 < panel < shape[fastest]:
                yield _panels(shape, fastest, panel, others)
    for fastest in (dim for dim in order if shape[dim] > 1 and shape[dim] % vector):
        others = [dim for dim in order if dim != fastest]
        yield _dense(shape, [fastest, *others], row_pad=-shape[fastest] % vector)


def _panels(shape: tuple[int, ...], dim: int, panel: int, others: Sequence[int]) -> TileLayout:
    """Columns of `panel` elements, each as tall as the next dimension, as TMA's boxes are."""
    extents = (*shape[:dim], shape[dim] // panel, panel, *shape[dim + 1 :])
    rows, *rest = (other + (other > dim) for other in others)
    return _dense(extents, [dim + 1, rows, dim, *rest])


def _dense(extents: Sequence[int], fastest_first: Sequence[int], row_pad: int = 0) -> TileLayout:
    rooms = (extents[k] + row_pad * (k == fastest_first[0]) for k in fastest_first)
    pitches = accumulate(rooms, mul, initial=1)
    strides = dict(zip(fastest_first, pitches, strict=False))
    return TileLayout.from_iters(Iter(extent, strides[k]) for k, extent in enumerate(extents))


def rising_extents(skeleton: TileLayout) -> list[int]:
    """Its extents, from the fastest. A row's counts its padding."""
    numbers = Model({})
    iters = sorted(without_units(skeleton.shard), key=lambda it: numbers(it.stride))
    pitches = [numbers(it.stride) for it in iters] or [1]
    last = numbers(iters[-1].extent) if iters else 1
    return [*(outer // inner for inner, outer in pairwise(pitches)), last]
