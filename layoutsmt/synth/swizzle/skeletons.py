"""Skeletons: the plain strided layouts that a swizzle or a padding is put on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from operator import mul

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.descriptors import CHUNK_BYTES, SWIZZLE_MODES_BYTES
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout, strided
from layoutsmt.layout.tirx.canonical import without_units
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.solver.model import Model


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
