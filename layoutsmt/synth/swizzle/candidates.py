"""The layouts to try: a plain strided *skeleton*, under a swizzle, a padding or an XOR map.

Each of those *remaps* moves offsets in units that keep vectors whole.

>>> [mode(128)(row * 128) for row in range(3)]  # Byte offsets under the 128-byte swizzle mode.
[0, 144, 288]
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
from layoutsmt.hardware.descriptors import CHUNK_BYTES, SWIZZLE_MODES_BYTES, mode_swizzle
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout, Layout, Placement, strided
from layoutsmt.layout.tirx.canonical import without_units
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import MAX_SWIZZLE_BITS, ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.solver.model import Model


@dataclass(frozen=True, slots=True)
class Padding:
    """Puts `pad` unused units after every `period` units."""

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
    """XORs one column into the offset for each set bit of the fields, counted from the lowest."""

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
    """Groups bits that go to consecutive bits, so that one shift and one mask move each group."""
    runs: list[tuple[int, int]] = []
    for bit, column in enumerate(columns):
        if bit and column.bit_count() == 1 and column == 2 * columns[bit - 1]:
            runs[-1] = runs[-1][0], runs[-1][1] + 1
        elif column:
            runs.append((bit, 1))
    return runs


@dataclass(frozen=True, slots=True)
class Remap:
    """A map of offsets. `move` counts in units of `unit_bytes`, and None is the identity."""

    family: str
    unit_bytes: int = 1
    move: SwizzleLayout | Padding | XorMap | None = None

    def __call__(self, offset: Any, bits: int = 8) -> Any:
        """Maps a number, an array or an expression that counts elements of this width."""
        count = 8 * self.unit_bytes // bits
        return self.move(offset // count) * count + offset % count if self.move else offset

    def on(self, dense: TileLayout, shape: tuple[Int, ...], bits: int) -> Layout:
        """Composes the remap with a dense layout."""
        if isinstance(self.move, SwizzleLayout):
            return ComposeLayout(self.move.rescaled(8 * self.unit_bytes, bits), dense)
        if not self.move:
            return dense
        placed = Placement.of(dense, shape, 1)
        moved = replace(placed, point=lambda *at: {MEMORY: self(placed.point(*at)[MEMORY], bits)})
        return moved.layout()

    def span(self, size: int, bits: int, line_bytes: int) -> int:
        """Returns the elements that a buffer of `size` occupies after the remap."""
        # No remap moves an offset down by a line or more, nor an XOR map past the size.
        tail = np.arange(max(size - 8 * line_bytes // bits, 0), size)
        return max(size, int(self(tail, bits).max()) + 1)


def mode(swizzle_bytes: int, atom_bytes: int = CHUNK_BYTES) -> Remap:
    """Returns one of the swizzle modes of TMA and the tensor cores."""
    if not swizzle_bytes:
        return Remap("no swizzle")
    swizzle = mode_swizzle(swizzle_bytes, atom_bytes).rescaled(8, 8 * CHUNK_BYTES)
    atoms = f" with {atom_bytes}-byte atoms" * (atom_bytes != CHUNK_BYTES)
    return Remap(f"the {swizzle_bytes}-byte swizzle mode{atoms}", CHUNK_BYTES, swizzle)


def swizzles(unit_bytes: int, size_bytes: int, line_bytes: int) -> Iterator[Remap]:
    """Yields the hardware's modes, then each swizzle within a line of banks, narrowest first."""
    yield from map(mode, SWIZZLE_MODES_BYTES)
    bank_bits = (line_bytes // unit_bytes).bit_length() - 1
    size_bits = min(((size_bytes - 1) // unit_bytes).bit_length(), MAX_SWIZZLE_BITS - 5)
    for width, base in product(range(1, bank_bits + 1), range(bank_bits)):
        if base + width <= bank_bits:
            for shift in range(width, size_bits - base - width + 1):
                yield Remap("one swizzle", unit_bytes, SwizzleLayout(base, width, shift))


def skeletons(
    buffer: Buffer, shape: tuple[int, ...], sample: Model, vector: int
) -> Iterator[TileLayout]:
    """Yields the buffer's own arrangement first, then that in panels, and then its transposes.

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
    orders = [[dim, *(x for x in order if x != dim)] for dim in order if shape[dim] > 1]
    for fastest, *others in orders:
        yield _dense(shape, [fastest, *others])
        for panel_bytes in sorted({CHUNK_BYTES, *SWIZZLE_MODES_BYTES} - {0}, reverse=True):
            panel = 8 * panel_bytes // buffer.dtype.bits
            if others and shape[fastest] % panel == 0 and 1 < panel < shape[fastest]:
                yield _panels(shape, fastest, panel, others)
    yield from (_dense(shape, x, -shape[x[0]] % vector) for x in orders if shape[x[0]] % vector)


def _panels(shape: tuple[int, ...], dim: int, panel: int, others: Sequence[int]) -> TileLayout:
    """Cuts rows into panels of `panel` elements, as tall as the next dimension, like TMA boxes."""
    extents = (*shape[:dim], shape[dim] // panel, panel, *shape[dim + 1 :])
    rows, *rest = (other + (other > dim) for other in others)
    return _dense(extents, [dim + 1, rows, dim, *rest])


def _dense(extents: Sequence[int], fastest_first: Sequence[int], row_pad: int = 0) -> TileLayout:
    rooms = (extents[k] + row_pad * (k == fastest_first[0]) for k in fastest_first)
    pitches = accumulate(rooms, mul, initial=1)
    strides = dict(zip(fastest_first, pitches, strict=False))
    return TileLayout.from_iters(Iter(extent, strides[k]) for k, extent in enumerate(extents))


def rising_extents(skeleton: TileLayout) -> list[int]:
    """Lists a skeleton's extents, the fastest first. A row's extent includes its padding."""
    numbers = Model({})
    iters = sorted(without_units(skeleton.shard), key=lambda it: numbers(it.stride))
    pitches = [numbers(it.stride) for it in iters] or [1]
    last = numbers(iters[-1].extent) if iters else 1
    return [*(outer // inner for inner, outer in pairwise(pitches)), last]
