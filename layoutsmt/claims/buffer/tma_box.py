"""Derives a TMA box from a layout, for the claim `tma` to prove.

A box's row is the contiguous run of one dimension, up to the swizzle's width. Its rows are the run
that continues it. In CuTe's nested modes a run may be only part of a dimension, so the box is given
for a view in which such dimensions are split.

The proof is about that view, so the split is trusted to be one that a tensor map can make. A map's
innermost dimension has no stride: the row must be consecutive coordinates, and not every other one.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.expr.tree import Int, ne
from layoutsmt.hardware import descriptors
from layoutsmt.hardware.descriptors import TMA_ALIGN_BYTES, TMA_MAX_BOX_EXTENT
from layoutsmt.ir.subjects import Tma
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.layout.tirx.layouts import TileLayout

Box = tuple[int, ...]

# 128 rows of 4 scale factors interleave in 512 bytes, which a kernel copies as they are.
_SCALE_CHUNK, _CHUNK_BOX = (4, 4, 32), (2, 256)


class BoxedView(NamedTuple):
    """The buffer in the shape that a box is for. `note` says how, if that is not its own."""

    buffer: Buffer
    note: str


class _Side(NamedTuple):
    """`extent` coordinates of a dimension, `step` apart, which are one side of a box."""

    dim: int
    step: int
    extent: int


def derived_boxes(inquiry: Inquiry, buffer: Buffer, copy: Tma) -> Iterator[tuple[BoxedView, Box]]:
    """Yields the largest box of rows, and then the least, which holds wherever any box does."""
    note = ""
    if copy.mma_rows:
        buffer = _unpartitioned(buffer, copy.mma_rows)
        note = f", with the MMAs' modes joined as (M or N, K, ...) = {tuple_text(buffer.shape)}"
    probe = _Probe(inquiry, buffer, copy)
    if chunk := probe.scale_chunk():
        chunks = _as_chunks(buffer, chunk)
        note += (
            f", for the shape {tuple_text(chunks.shape)}, which ends with one chunk of scale "
            "factors; global memory must have the same chunks"
        )
        yield BoxedView(chunks, note), (*[1] * (len(chunks.shape) - 2), *_CHUNK_BOX)
        return
    for runs in dict.fromkeys(probe.runs(is_least) for is_least in (False, True)):
        shape, box = _split(buffer, runs)
        if shape == buffer.shape:
            yield BoxedView(buffer, note), box
        else:
            split = f"{note}, for the shape split row-major into {tuple_text(shape)}"
            yield BoxedView(buffer.reshape(shape), split), box


def _unpartitioned(buffer: Buffer, rows: int) -> Buffer:
    """Turns ((rows, K step), M or N, K, ...) into (M or N, K, ...), as global memory has it."""
    size, down, across, *stages = buffer.shape
    parts = buffer.reshape(size // rows, rows, down, across, *stages)
    ordered = parts.permute(2, 1, 3, 0, *range(4, len(parts.shape)))
    return ordered.reshape(down * rows, across * (size // rows), *stages)


def _as_chunks(buffer: Buffer, runs: Sequence[_Side]) -> Buffer:
    """Joins the runs, in the order in which they lie in memory, as the last two dimensions."""
    shape: list[Int] = []
    positions = {}
    for dim, extent in enumerate(buffer.shape):
        for run in sorted((x for x in runs if x.dim == dim), reverse=True):
            shape += [extent // (run.step * run.extent), run.extent]
            positions[run], extent = len(shape) - 1, run.step
        shape.append(extent)
    others = [dim for dim in range(len(shape)) if dim not in positions.values()]
    ordered = buffer.reshape(shape).permute(*others, *(positions[x] for x in reversed(runs)))
    return ordered.reshape(*(shape[dim] for dim in others if shape[dim] != 1), *_CHUNK_BOX)


class _Probe:
    """Looks at the addresses along each dimension, for the least values of the symbols."""

    def __init__(self, inquiry: Inquiry, buffer: Buffer, copy: Tma) -> None:
        self._inquiry, self._buffer, self._copy = inquiry, buffer, copy
        self._sample = inquiry.sample()
        self._divides = cache(self._always_divides)

    def scale_chunk(self) -> tuple[_Side, ...] | None:
        """Returns the runs of a chunk of scale factors, if the buffer starts with one."""
        if self._buffer.dtype.bits != 8 or self._copy.swizzle_bytes:
            return None
        runs = self.runs(is_least=False, may_stride=True)
        if tuple(x.extent for x in runs) != _SCALE_CHUNK:
            return None
        scales, quarters, rows = runs
        # CUTLASS steps from scale to scale over the elements that share one.
        are_consecutive = self._distance(scales.dim, scales.step // 2) == 0
        is_interleaved = (quarters.dim, quarters.step, rows.step) == (rows.dim, rows.extent, 1)
        return runs if are_consecutive and is_interleaved else None

    def runs(self, is_least: bool, may_stride: bool = False) -> tuple[_Side, ...]:
        """Returns a box's sides, innermost first. That one has a step only if it `may_stride`."""
        bits, copy = self._buffer.dtype.bits, self._copy
        widest = 8 * copy.swizzle_bytes // bits or TMA_MAX_BOX_EXTENT
        if self._buffer.dtype.is_padded:
            widest = min(widest, descriptors.TMA_PADDED_ROW_ELEMENTS)
        runs: list[_Side] = []
        while len(runs) < descriptors.TMA_MAX_RANK:
            size = prod(run.extent for run in runs)
            # A box must end where the next can start.
            if runs and size * bits % (8 * TMA_ALIGN_BYTES) == 0 and (is_least or len(runs) > 1):
                break
            most = TMA_MAX_BOX_EXTENT if runs else widest
            if not (choices := self._continuations(runs, most, may_stride or bool(runs))):
                break
            whole = [x for x in choices if size * x.extent * bits % (8 * TMA_ALIGN_BYTES) == 0]
            runs.append(whole[0] if is_least and runs and whole else (whole or choices)[-1])
        return tuple(runs)

    def _continuations(self, runs: Sequence[_Side], most: int, may_stride: bool) -> list[_Side]:
        """Lists the runs, shortest first, whose elements follow the box so far in memory."""
        size = prod(run.extent for run in runs)
        # What follows (M or N, K) in a partition is stages, which global memory does not have.
        shape = self._sample.each(self._buffer.shape[: 2 if self._copy.mma_rows else None])
        for dim, extent in reversed(list(enumerate(shape))):
            taken = [run for run in runs if run.dim == dim]
            for step in self._steps(dim, taken) if may_stride else [1]:
                found = []
                for count in range(2, min(most, extent // step) + 1):
                    if self._distance(dim, (count - 1) * step) != (count - 1) * size:
                        break
                    run = _Side(dim, step, count)
                    if self._divides(dim, step * count) and all(_nest(run, x) for x in taken):
                        found.append(run)
                if found:
                    return found
        return []

    def _steps(self, dim: int, taken: Sequence[_Side]) -> list[int]:
        """Lists the steps along a dimension at which a run could start."""
        extent, layout = self._sample(self._buffer.shape[dim]), self._buffer.unswizzled
        steps = {1 << n for n in range(extent.bit_length())} | {x.step * x.extent for x in taken}
        if isinstance(layout, TileLayout):
            inner = prod(self._sample.each(self._buffer.shape[dim + 1 :]))
            extents = self._sample.each(layout.extents)
            steps |= {prod(extents[k:]) // inner for k in range(len(extents))} - {0}
        return sorted(step for step in steps if extent % step == 0)

    def _distance(self, dim: int, coordinate: int) -> float:
        """Returns the elements from the first one to this one, before the hardware's swizzle."""
        buffer = self._buffer

        def offset(x: int) -> float:
            at = [x * (d == dim) for d in range(len(buffer.shape))]
            if not isinstance(buffer.layout, FunctionLayout):
                return self._sample(buffer.unswizzled_point(at).get(MEMORY, 0))
            byte, bit = divmod(self._sample(buffer.bit_address(at)), 8)
            return (8 * self._sample(self._copy.swizzle(byte)) + bit) / buffer.dtype.bits

        return offset(coordinate) - offset(0)

    def _always_divides(self, dim: int, factor: int) -> bool:
        extent = self._buffer.shape[dim]
        if self._sample(extent) % factor:
            return False
        return isinstance(extent, int) or not self._inquiry.find(ne(extent % factor, 0))


def _nest(a: _Side, b: _Side) -> bool:
    """Whether two runs are separate digits of their dimension."""
    return a.step % (b.step * b.extent) == 0 or b.step % (a.step * a.extent) == 0


def _split(buffer: Buffer, runs: Sequence[_Side]) -> tuple[tuple[Int, ...], Box]:
    """Returns a shape in which each run is the start of a dimension of its own, and the box."""
    pairs: list[tuple[Int, int]] = []
    for dim, extent in enumerate(buffer.shape):
        sides = {1: 1} | {run.step: run.extent for run in runs if run.dim == dim}
        for step in sorted(sides, reverse=True):
            pairs.append((extent // step, sides[step]))
            extent = step
    shape, box = zip(*pairs, strict=True)
    return shape, box
