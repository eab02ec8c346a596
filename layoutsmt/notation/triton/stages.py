"""`SharedLayout`: what every shared attribute comes to, a linear tile with stages and padding."""

from dataclasses import dataclass, replace

from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import Shape, any_index, dense_strides, flatten
from layoutsmt.layout.iters import Iter
from layoutsmt.layout.linear import LinearLayout
from layoutsmt.layout.placement import Layout
from layoutsmt.layout.swizzle import ComposeLayout
from layoutsmt.layout.tile import TileLayout
from layoutsmt.notation.triton.fields import UnmodelledError


@dataclass(frozen=True, slots=True)
class SharedLayout:
    """The tiles of the `stages` follow each other. Then each pair of `pads`, (interval, padding),
    leaves that many elements free after every interval.
    """

    stages: Shape
    tile: LinearLayout
    pads: tuple[tuple[int, int], ...] = ()

    @property
    def shape(self) -> Shape:
        return (*self.stages, *self.tile.shape)

    def padded(self, offset: Int) -> Int:
        return offset + sum(offset // interval * padding for interval, padding in self.pads)

    def lowered(self) -> Layout:
        size = 1 << self.tile.bits
        if self.tile.has_replicas and (self.stages or self.pads):
            raise UnmodelledError("offsets that hold replicas are not modelled in stages or padded")
        inner = self.tile.lowered()
        steps = (self.padded(size) * stride for stride in dense_strides(self.stages))
        stages = tuple(map(Iter, self.stages, steps))
        if isinstance(inner, ComposeLayout) and not self.pads:
            # The swizzle's fields lie within one tile, so it does the same in every stage.
            tile = inner.tile_layout
            return ComposeLayout(inner.swizzle, _behind(stages, tile.shard, tile))
        is_periodic = not self.stages or all(interval <= size for interval, _ in self.pads)
        if isinstance(inner, TileLayout) and is_periodic:
            shard = tuple(piece for it in inner.shard for piece in self._padded_iters(it))
            return _behind(stages, shard, inner)
        return self._function()

    def _padded_iters(self, it: Iter) -> list[Iter]:
        """Padding is linear between intervals, so a digit is cut where it crosses one."""
        assert isinstance(it.extent, int)
        assert isinstance(it.stride, int)
        end = it.extent * it.stride
        starts = [it.stride, *(n for n, _ in self.pads if it.stride < n < end)]
        pieces = zip(starts, [*starts[1:], end], strict=True)
        return [Iter(stop // start, self.padded(start)) for start, stop in pieces][::-1]

    def _function(self) -> FunctionLayout:
        inner, at = self.tile.as_function(), any_index("at", self.shape)[0]
        stage, count = flatten(at[: len(self.stages)], self.stages), len(self.stages)
        offset = inner.point(at[count:], [copy.digit for copy in inner.copies])[MEMORY]
        location = self.padded(stage * (1 << self.tile.bits) + offset)
        return replace(inner, shape=self.shape, coordinates=at, location=((MEMORY, location),))


def _behind(stages: tuple[Iter, ...], shard: tuple[Iter, ...], tile: TileLayout) -> TileLayout:
    return TileLayout.from_iters(stages + shard, tile.replica)
