"""The methods that tile, swizzle and composed layouts share, with TVM's names and arguments.

Each works on the layout's iters, and keeps its swizzle. An operation with no exact answer raises
`InexactError`. Those for which TVM returns None do so too, unless `explain` is set.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Generic, TypeVar

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.polynomial import are_equal
from layoutsmt.expr.tree import Int, product
from layoutsmt.layout.axis import scope_chain
from layoutsmt.layout.indexing import Shape, constant, integers, permutation, tuple_text
from layoutsmt.layout.queries import example
from layoutsmt.layout.tirx import canonical as threads
from layoutsmt.layout.tirx import iters as flaws
from layoutsmt.layout.tirx.canonical import canonical, grouped, joined, require_size, separators
from layoutsmt.layout.tirx.iters import Parts, S
from layoutsmt.layout.tirx.tiling import Tiling, packed, sliced, tile_counts, unpacked
from layoutsmt.text import quote

if TYPE_CHECKING:
    from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout

    Strided = TileLayout | SwizzleLayout | ComposeLayout

_Result = TypeVar("_Result", "TileLayout", "ComposeLayout")

_TRAINIUM_AXES = ("P", "F", "Bank")


class Algebra(ABC, Generic[_Result]):
    __slots__ = ()

    @property
    @abstractmethod
    def parts(self) -> Parts:
        """The iters and offsets, before any swizzle."""

    @property
    def _swizzle(self) -> SwizzleLayout | None:
        return None

    @abstractmethod
    def _over(self, parts: Parts, widening: tuple[int, int] = (1, 1)) -> _Result:
        """This layout's swizzle over other iters, whose elements are wider by the ratio given."""

    def _sized(self, shape: Shape) -> Parts:
        """A swizzle repeats, so one over a plain period stands for any number of elements."""
        is_bare = self._swizzle and canonical(self.parts) == S[self._swizzle.size()]
        return S[product(shape)] if is_bare else self.parts

    def canonicalize(self, target: str | None = None) -> _Result:
        """The same map on the fewest iters. With the target "cuda", thread axes are fused too."""
        return self._over((threads.fuse if threads.is_cuda(target) else canonical)(self.parts))

    def group(self, shape: Sequence[Int]) -> tuple[_Result, tuple[int, ...]]:
        """The same map, and `seps`: dimension d has the iters `shard[seps[d]:seps[d + 1]]`."""
        shape = _shape(shape)
        parts = self._sized(shape)
        groups = grouped(parts, shape)
        return self._over(joined(parts, groups)), separators(groups)

    def tile(
        self, outer: TileLayout, outer_shape: Sequence[Int], inner_shape: Sequence[Int]
    ) -> _Result:
        """Repeats this layout, at the places that `outer` gives in units of its span."""
        return self._combine(outer, Tiling(_shape(outer_shape), _shape(inner_shape), True))

    def tile_to(self, to_shape: Sequence[Int], current_shape: Sequence[Int]) -> _Result:
        """Repeats this layout, row-major, until it fills `to_shape`."""
        counts = tile_counts(_shape(to_shape), _shape(current_shape))
        return self.tile(_plain(S[counts]), counts, current_shape)

    def direct_sum(
        self, left: TileLayout, left_shape: Sequence[Int], right_shape: Sequence[Int]
    ) -> _Result:
        """Repeats this layout, at the places that `left` gives in elements."""
        return self._combine(left, Tiling(_shape(left_shape), _shape(right_shape), False))

    def _combine(self, outer: TileLayout, tiling: Tiling) -> _Result:
        if _operand(outer)._swizzle:
            raise InexactError("a swizzle applies last, so only the inner layout may have one")
        return self._over(tiling.combine(self._sized(tiling.inner_shape), outer.parts))

    def is_tile_inner(
        self,
        tile_layout: Strided,
        tiled_shape: Sequence[Int],
        inner_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | None:
        """The outer layout by which this one tiles to `tile_layout`."""
        counts = _counts(tile_layout, _shape(tiled_shape), _shape(inner_shape))
        if counts is None:
            return None
        return self._outer_of(tile_layout, Tiling(counts, _shape(inner_shape), True), target)

    def is_tile_outer(
        self,
        tile_layout: Strided,
        tiled_shape: Sequence[Int],
        outer_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | ComposeLayout | None:
        """The inner layout that tiles, by this one, to `tile_layout`."""
        counts = _counts(tile_layout, _shape(tiled_shape), _shape(outer_shape))
        if counts is None:
            return None
        return self._inner_of(tile_layout, Tiling(_shape(outer_shape), counts, True), target)

    def is_direct_sum_right(
        self,
        sum_layout: Strided,
        interleaved_shape: Sequence[Int],
        right_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | None:
        """The left term of `sum_layout`, if this is its right one."""
        tiling = _summands(_shape(interleaved_shape), _shape(right_shape), side=1)
        return self._outer_of(sum_layout, tiling, target)

    def is_direct_sum_left(
        self,
        sum_layout: Strided,
        interleaved_shape: Sequence[Int],
        left_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | ComposeLayout | None:
        """The right term of `sum_layout`, if this is its left one."""
        tiling = _summands(_shape(interleaved_shape), _shape(left_shape), side=0)
        return self._inner_of(sum_layout, tiling, target)

    def _outer_of(self, whole: Strided, tiling: Tiling, target: str | None) -> TileLayout | None:
        if _operand(whole)._swizzle != self._swizzle:
            return None
        inner = self._sized(tiling.inner_shape)
        outer = _first(lambda z: tiling.outer_of(z, inner), whole, tiling, target)
        return _plain(outer) if outer else None

    def _inner_of(
        self, whole: Strided, tiling: Tiling, target: str | None
    ) -> TileLayout | ComposeLayout | None:
        if self._swizzle:
            return None
        inner = _first(lambda z: tiling.inner_of(z, self.parts), _operand(whole), tiling, target)
        return whole._over(inner) if inner else None

    def slice(
        self, shape: Sequence[Int], region: Iterable[Sequence[Int]], *, explain: bool = False
    ) -> _Result | None:
        """The layout of a box, given as a (begin, end) for each dimension of `shape`."""
        shape = _shape(shape)
        if isinstance(region, str) or not isinstance(region, Iterable):
            raise LayoutError(f"the region must be a list of (begin, end), not {quote(region)}")
        box = list(map(_begin_and_end, region))
        try:
            return self._over(sliced(self._sized(shape), shape, box))
        except InexactError:
            if explain:
                raise
            return None

    def unpack(self, num: int) -> _Result:
        """Makes each element `num` narrower ones."""
        count = constant(num, "the count", least=1)
        return self._over(unpacked(self.parts, count), (1, count))

    def pack(self, num: int) -> _Result:
        """Makes each `num` consecutive elements one wider one."""
        count = constant(num, "the count", least=1)
        return self._over(packed(self.parts, count), (count, 1))

    def storage(self) -> _Result:
        """What one thread holds: the layout without its thread axes."""
        return self._over(self.parts.in_memory())

    def permute_dims(self, perm: Sequence[int]) -> _Result:
        """New iter j is the old iter `perm[j]`."""
        return self.permute_by_groups(range(len(self.parts.shard) + 1), perm)

    def permute_by_groups(self, seps: Sequence[int], perm: Sequence[int]) -> _Result:
        """New group j is the old group `perm[j]`, with `seps` as `group` gives them."""
        shard = self.parts.shard
        cuts = [constant(sep, "each of seps") for sep in integers(seps, "seps")]
        if not cuts or (cuts[0], cuts[-1]) != (0, len(shard)) or cuts != sorted(cuts):
            raise LayoutError(f"seps must rise from 0 to {len(shard)}, the number of iters")
        groups = [shard[begin:end] for begin, end in pairwise(cuts)]
        return self._over(joined(self.parts, (groups[k] for k in permutation(perm, len(groups)))))

    def compatible_with_shape(self, shape: Sequence[Int]) -> bool:
        """Whether `shape` has as many elements as the layout."""
        shape = _shape(shape)
        try:
            require_size(self._sized(shape), shape)
        except LayoutError:
            return False
        return True

    def verify_well_formed(self) -> bool:
        """Whether z3 proves that extents are positive, and locations distinct and in range.

        As in TVM, thread axes that form no chain of scopes raise an error.
        """
        scope_chain(self.parts.axes)
        checks = flaws.is_empty, flaws.is_out_of_range, flaws.overlaps
        return not any(example(check(self.parts), "the layout is ill-formed") for check in checks)

    def is_trivial(self) -> bool:
        """Whether element x is at x on one memory axis, and nowhere else."""
        parts = _plain(canonical(self.parts)).parts
        first = parts.shard[0]
        is_dense = first.axis.is_memory() and are_equal(first.stride, 1)
        return is_dense and not self._swizzle and parts == Parts((first,))

    def is_trainium(self) -> bool:
        return all(it.axis.is_thread() or it.axis.name in _TRAINIUM_AXES for it in self.parts.shard)

    def get_scope(self) -> tuple[str, str] | None:
        """The (unit, container) that the thread axes span; None if the shard has none."""
        return scope_chain(self.parts.axes) if self.has_thread_axis() else None

    def has_thread_axis(self) -> bool:
        return any(it.axis.is_thread() for it in self.parts.shard)

    def has_memory_axis(self) -> bool:
        return any(it.axis.is_memory() for it in self.parts.shard)


def _plain(parts: Parts) -> TileLayout:
    from layoutsmt.layout.tirx.layouts import TileLayout

    return TileLayout(parts)


def _shape(shape: Sequence[Int]) -> Shape:
    return integers(shape, "a shape")


def _begin_and_end(bounds: Sequence[Int]) -> Shape:
    if isinstance(bounds, range) and bounds.step != 1:
        raise LayoutError("a region has no step; take a view of a Buffer for that")
    pair = (bounds.start, bounds.stop) if isinstance(bounds, range) else bounds
    return integers(pair, "a (begin, end) of the region")


def _operand(layout: Strided) -> Strided:
    if not isinstance(layout, Algebra):
        raise LayoutError(f"expected a tile, swizzle or composed layout, not {quote(layout)}")
    return layout


def _counts(whole: Strided, shape: Shape, part_shape: Shape) -> Shape | None:
    require_size(_operand(whole)._sized(shape), shape)
    try:
        return tile_counts(shape, part_shape)
    except InexactError:
        return None


def _summands(interleaved: Shape, known: Shape, side: int) -> Tiling:
    if len(interleaved) != 2 * len(known) or not all(map(are_equal, interleaved[side::2], known)):
        raise LayoutError(
            f"the shape {tuple_text(interleaved)} must list a left and then a right extent for "
            f"each dimension, and the {('left', 'right')[side]} ones must be {tuple_text(known)}"
        )
    return Tiling(interleaved[::2], interleaved[1::2], False)


def _first(
    recognise: Callable[[Parts], Parts | None], whole: Strided, tiling: Tiling, target: str | None
) -> Parts | None:
    """Tries the whole as it is written and, for CUDA, on each other choice of thread axes."""
    parts = whole._sized(tiling.outer_shape + tiling.inner_shape)
    forms = [parts, *(threads.splits(threads.fuse(parts)) if threads.is_cuda(target) else ())]
    return next(filter(None, map(recognise, forms)), None)
