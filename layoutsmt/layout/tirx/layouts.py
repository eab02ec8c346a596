"""TVM TIRx's layouts: `TileLayout`, `SwizzleLayout` and `ComposeLayout`, and their algebra.

>>> tile = TileLayout(S[(8, 64) : (64, 1)])
>>> tile.apply(1, 0), tile.canonicalize()
({'m': 64}, TileLayout(S[512:1]))
>>> ComposeLayout(SwizzleLayout(3, 3, 3), tile).apply(1, 0)
{'m': 72}
>>> tile.slice([8, 64], [(2, 4), (8, 16)])
TileLayout(S[(2, 8):(64, 1)] + 136)
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Generic, TypeVar, overload

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.polynomial import are_equal, expanded
from layoutsmt.expr.tree import Int, product, variables
from layoutsmt.layout import indexing
from layoutsmt.layout.axis import MEMORY, Axis, Point, scope_chain, summed
from layoutsmt.layout.base import BaseLayout
from layoutsmt.layout.indexing import Shape, constant, integer, integers, own_coordinates
from layoutsmt.layout.solver_checks import example
from layoutsmt.layout.tirx import canonical, tiling
from layoutsmt.layout.tirx.canonical import grouped, joined, require_size
from layoutsmt.layout.tirx.iters import Iter, Parts, S, amount_text, defects, iters_text, shortfalls
from layoutsmt.layout.tirx.tiling import TileProduct
from layoutsmt.text import quote

MAX_ITERS = 64
MAX_SWIZZLE_BITS = 24
_TRAINIUM_AXES = ("P", "F", "Bank")

_Result = TypeVar("_Result", "TileLayout", "ComposeLayout")


class StridedLayout(BaseLayout, Generic[_Result]):
    """The algebra that tile, swizzle and composed layouts share, with TVM's names and arguments.

    Each operation works on the iters, and keeps the swizzle. One with no exact answer raises
    `InexactError`, or returns None where TVM does.
    """

    __slots__ = ()

    @property
    @abstractmethod
    def parts(self) -> Parts:
        """Returns the iters and offsets, before any swizzle."""

    @property
    def swizzle(self) -> SwizzleLayout | None:
        return None

    @abstractmethod
    def _over(self, parts: Parts, widening: tuple[int, int] = (1, 1)) -> _Result:
        """Puts this layout's swizzle over other iters. `widening` is the ratio of the widths."""

    def _sized(self, shape: Shape) -> Parts:
        """Returns the iters for a shape. A swizzle with no tile repeats over the whole shape."""
        is_bare = self.swizzle and canonical.form(self.parts) == S[self.swizzle.size()]
        return S[product(shape)] if is_bare else self.parts

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.parts.axes

    def apply(self, *coords: Int, shape: Sequence[Int] | None = None) -> dict[str, Int]:
        """Returns an element's location. As in TVM, the coordinates are not bounds-checked."""
        point = self.parts.point(own_coordinates(coords, shape, self.parts.extents))
        return {axis.name: x for axis, x in swizzled(point, self.swizzle).items()}

    def canonicalize(self, target: str | None = None) -> _Result:
        rewrite = canonical.fuse if canonical.is_cuda(target) else canonical.form
        return self._over(rewrite(self.parts))

    def group(self, shape: Sequence[Int]) -> tuple[_Result, tuple[int, ...]]:
        """Returns the same map, and `seps`: dimension d has `shard[seps[d]:seps[d + 1]]`."""
        shape = _shape(shape)
        parts = self._sized(shape)
        groups = grouped(parts, shape)
        return self._over(joined(parts, groups)), tuple(accumulate(map(len, groups), initial=0))

    def tile(
        self, outer: TileLayout, outer_shape: Sequence[Int], inner_shape: Sequence[Int]
    ) -> _Result:
        """Repeats this layout, at the places that `outer` gives in units of its span."""
        return self._combine(outer, TileProduct(_shape(outer_shape), _shape(inner_shape), True))

    def tile_to(self, to_shape: Sequence[Int], current_shape: Sequence[Int]) -> _Result:
        """Repeats this layout, row-major, until it fills `to_shape`."""
        counts = tiling.tile_counts(_shape(to_shape), _shape(current_shape))
        return self.tile(TileLayout(S[counts]), counts, current_shape)

    def direct_sum(
        self, left: TileLayout, left_shape: Sequence[Int], right_shape: Sequence[Int]
    ) -> _Result:
        """Repeats this layout, at the places that `left` gives in elements."""
        return self._combine(left, TileProduct(_shape(left_shape), _shape(right_shape), False))

    def _combine(self, outer: TileLayout, shapes: TileProduct) -> _Result:
        if _operand(outer).swizzle:
            raise InexactError("a swizzle applies last, so only the inner layout may have one")
        return self._over(shapes.combine(self._sized(shapes.inner_shape), outer.parts))

    def is_tile_inner(
        self,
        tile_layout: _Strided,
        tiled_shape: Sequence[Int],
        inner_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | None:
        """Returns the outer layout by which this one tiles to `tile_layout`, if any."""
        shapes = tiling.factors(_fitted(tile_layout, tiled_shape), _shape(inner_shape), side=1)
        return self._outer_of(tile_layout, shapes, target) if shapes else None

    def is_tile_outer(
        self,
        tile_layout: _Strided,
        tiled_shape: Sequence[Int],
        outer_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | ComposeLayout | None:
        """Returns the inner layout that this one tiles to `tile_layout`, if any."""
        shapes = tiling.factors(_fitted(tile_layout, tiled_shape), _shape(outer_shape), side=0)
        return self._inner_of(tile_layout, shapes, target) if shapes else None

    def is_direct_sum_right(
        self,
        sum_layout: _Strided,
        interleaved_shape: Sequence[Int],
        right_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | None:
        """Returns the left term of `sum_layout`, if this is its right term."""
        shapes = tiling.summands(_shape(interleaved_shape), _shape(right_shape), side=1)
        return self._outer_of(sum_layout, shapes, target)

    def is_direct_sum_left(
        self,
        sum_layout: _Strided,
        interleaved_shape: Sequence[Int],
        left_shape: Sequence[Int],
        *,
        target: str | None = None,
    ) -> TileLayout | ComposeLayout | None:
        """Returns the right term of `sum_layout`, if this is its left term."""
        shapes = tiling.summands(_shape(interleaved_shape), _shape(left_shape), side=0)
        return self._inner_of(sum_layout, shapes, target)

    def _outer_of(
        self, whole: _Strided, shapes: TileProduct, target: str | None
    ) -> TileLayout | None:
        if _operand(whole).swizzle != self.swizzle:
            return None
        inner = self._sized(shapes.inner_shape)
        found = (shapes.outer_of(x, inner) for x in whole._spellings(shapes, target))
        return next((TileLayout(outer) for outer in found if outer), None)

    def _inner_of(
        self, whole: _Strided, shapes: TileProduct, target: str | None
    ) -> TileLayout | ComposeLayout | None:
        if self.swizzle:
            return None
        found = (shapes.inner_of(x, self.parts) for x in _operand(whole)._spellings(shapes, target))
        return next((whole._over(inner) for inner in found if inner), None)

    def _spellings(self, shapes: TileProduct, target: str | None) -> list[Parts]:
        return canonical.spellings(self._sized(shapes.outer_shape + shapes.inner_shape), target)

    def slice(
        self, shape: Sequence[Int], region: Iterable[Sequence[Int]], *, explain: bool = False
    ) -> _Result | None:
        """Returns the layout of a box, given as a (begin, end) for each dimension of `shape`.

        If no strides give it, the result is None or, with `explain`, an `InexactError`.
        """
        shape = _shape(shape)
        try:
            return self._over(tiling.sliced(self._sized(shape), shape, region))
        except InexactError:
            if explain:
                raise
            return None

    def unpack(self, num: int) -> _Result:
        """Splits each element into `num` narrower ones."""
        count = constant(num, "the count", least=1)
        return self._over(tiling.unpacked(self.parts, count), (1, count))

    def pack(self, num: int) -> _Result:
        """Joins each `num` consecutive elements into a wider one."""
        count = constant(num, "the count", least=1)
        return self._over(tiling.packed(self.parts, count), (count, 1))

    def storage(self) -> _Result:
        """Returns the layout of what one thread holds, which has no thread axes."""
        return self._over(self.parts.in_memory())

    def permute_dims(self, perm: Sequence[int]) -> _Result:
        """Reorders the iters: new iter j is the old iter `perm[j]`."""
        return self.permute_by_groups(range(len(self.parts.shard) + 1), perm)

    def permute_by_groups(self, seps: Sequence[int], perm: Sequence[int]) -> _Result:
        """Reorders the groups that `group` gave: new group j is the old group `perm[j]`."""
        shard = self.parts.shard
        cuts = [constant(sep, "each of seps") for sep in integers(seps, "seps")]
        if not cuts or (cuts[0], cuts[-1]) != (0, len(shard)) or cuts != sorted(cuts):
            raise LayoutError(f"seps must rise from 0 to {len(shard)}, the number of iters")
        groups = [shard[begin:end] for begin, end in pairwise(cuts)]
        order = indexing.permutation(perm, len(groups))
        return self._over(joined(self.parts, (groups[k] for k in order)))

    def compatible_with_shape(self, shape: Sequence[Int]) -> bool:
        """Says whether `shape` has as many elements as the layout."""
        shape = _shape(shape)
        try:
            require_size(self._sized(shape), shape)
        except LayoutError:
            return False
        return True

    def verify_well_formed(self) -> bool:
        """Says whether z3 proves that extents are positive, and locations distinct and in range.

        As in TVM, thread axes that form no chain of scopes raise an error.
        """
        scope_chain(self.parts.axes)
        return not any(example(x, "the layout is ill-formed") for x in defects(self.parts))

    def is_trivial(self) -> bool:
        """Says whether element x is at x on one memory axis, and nowhere else."""
        parts = TileLayout(canonical.form(self.parts)).parts
        first = parts.shard[0]
        is_dense = first.axis.is_memory() and are_equal(first.stride, 1)
        return is_dense and not self.swizzle and parts == Parts((first,))

    def is_trainium(self) -> bool:
        return all(it.axis.is_thread() or it.axis.name in _TRAINIUM_AXES for it in self.parts.shard)

    def get_scope(self) -> tuple[str, str] | None:
        """Returns the (unit, container) that the thread axes span, if the shard has any."""
        return scope_chain(self.parts.axes) if self.has_thread_axis() else None

    def has_thread_axis(self) -> bool:
        return any(it.axis.is_thread() for it in self.parts.shard)

    def has_memory_axis(self) -> bool:
        return any(it.axis.is_memory() for it in self.parts.shard)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TileLayout(StridedLayout["TileLayout"]):
    """Strides over named axes: element x is at every point D(x) + r + `offset`.

    D(x) splits x into one digit per `shard` iter, the last fastest, and adds up digit times stride
    on each axis. r is the same sum for any digits of the `replica` iters.
    """

    shard: tuple[Iter, ...]
    replica: tuple[Iter, ...]
    _offset: tuple[tuple[Axis, Int], ...]

    def __init__(self, spec: Parts) -> None:
        if not isinstance(spec, Parts):
            raise LayoutError(f"TileLayout takes S[...] + R[...] + offsets, not {quote(spec)}")
        if not all(isinstance(it, Iter) for it in spec.iters):
            raise LayoutError("the shard and the replica must be lists of Iter")
        if len(spec.iters) > MAX_ITERS:
            raise LayoutError(f"the layout has too many iters: the limit is {MAX_ITERS}")
        totals = summed((axis, integer(amount, "an offset")) for axis, amount in spec.offset)
        if len({axis.name for axis in spec.axes}) < len(spec.axes):
            raise LayoutError("two different axes of the layout have one name; rename one")
        numbers = [x for it in spec.iters for x in (it.extent, it.stride)]
        symbols = variables(*numbers, *totals.values())
        if len({x.name for x in symbols}) < len(symbols):
            raise LayoutError("two symbols of the layout have one name, but different ranges")
        offset = sorted((item for item in totals.items() if item[1] != 0), key=lambda i: i[0].name)
        object.__setattr__(self, "shard", spec.shard)
        object.__setattr__(self, "replica", spec.replica)
        object.__setattr__(self, "_offset", tuple(offset))

    @staticmethod
    def from_iters(
        shard: Iterable[Iter] = (),
        replica: Iterable[Iter] = (),
        offset: Mapping[Axis, Int] | Mapping[str, Int] | None = None,
    ) -> TileLayout:
        amounts = tuple((Axis.get(axis), amount) for axis, amount in (offset or {}).items())
        return TileLayout(Parts(tuple(shard), tuple(replica), amounts))

    @property
    def parts(self) -> Parts:
        return Parts(self.shard, self.replica, self._offset)

    def _over(self, parts: Parts, widening: tuple[int, int] = (1, 1)) -> TileLayout:
        return TileLayout(parts)

    @property
    def offset(self) -> Mapping[Axis, Int]:
        return MappingProxyType(dict(self._offset))

    @property
    def extents(self) -> Shape:
        return self.parts.extents

    def digits(self, coords: Sequence[Int], shape: Sequence[Int] | None = None) -> Shape:
        """Returns one digit per shard iter, from any of the forms that `apply` takes."""
        return own_coordinates(coords, shape, self.extents)

    def point(self, digits: Sequence[Int], copy: Sequence[Int] = ()) -> Point:
        """Returns the location for these shard digits and, if any are given, replica digits."""
        return self.parts.point(digits, copy)

    def size(self, axis: Axis | str | None = None) -> Int:
        """Returns the number of elements, or the product of the shard extents on one axis."""
        chosen = self.axes if axis is None else (Axis.get(axis, self.axes),)
        return expanded(product(it.extent for it in self.shard if it.axis in chosen))

    def span(self, axis: Axis | str | None = None) -> Int:
        """Returns one more than the highest location: by default, summed over the memory axes."""
        memory = [a for a in self.axes if a.is_memory()]
        return self.parts.span(memory if axis is None else [Axis.get(axis, self.axes)])

    def __str__(self) -> str:
        parts = [f"S{iters_text(self.shard)}"]
        parts += [f"R{iters_text(self.replica)}"] if self.replica else []
        return " + ".join(parts + [amount_text(amount, axis) for axis, amount in self._offset])

    def __repr__(self) -> str:
        return f"TileLayout({self})"


@dataclass(frozen=True, slots=True, repr=False)
class SwizzleLayout(StridedLayout["ComposeLayout"]):
    """An XOR swizzle: CuTe's `Swizzle<B, M, S>`, with the parameters in TVM's order: M, B, S.

    The low field is the B bits from bit M, and the high field is S bits above it. The high field
    is XORed into the low one or, without `swizzle_inner`, the reverse (CuTe's negative S). The
    fields do not overlap, so a swizzle is its own inverse.
    """

    per_element: int
    swizzle_len: int
    atom_len: int
    swizzle_inner: bool = True

    def __post_init__(self) -> None:
        for name in ("per_element", "swizzle_len", "atom_len"):
            value = integer(getattr(self, name), f"a swizzle's {name}")
            if not isinstance(value, int) or value < 0:
                raise LayoutError(f"a swizzle's {name} must be a constant from 0 up, not {value}")
            object.__setattr__(self, name, value)
        if self.swizzle_inner not in (True, False):
            raise LayoutError(f"swizzle_inner is {quote(self.swizzle_inner)}; use True or False")
        object.__setattr__(self, "swizzle_inner", bool(self.swizzle_inner))
        if self.atom_len < self.swizzle_len:
            raise LayoutError(
                f"the swizzle's fields overlap: its shift S = {self.atom_len} must be at least its "
                f"width B = {self.swizzle_len}. CuTe's order is B, M, S, and TIRx's is M, B, S"
            )
        if self.per_element + self.swizzle_len + self.atom_len > MAX_SWIZZLE_BITS:
            raise LayoutError(f"the swizzle is too large: B + M + S is at most {MAX_SWIZZLE_BITS}")

    @property
    def parts(self) -> Parts:
        return S[self.size()]

    @property
    def swizzle(self) -> SwizzleLayout:
        return self

    def _over(self, parts: Parts, widening: tuple[int, int] = (1, 1)) -> ComposeLayout:
        wider, narrower = widening
        if self.swizzle_len and (wider * narrower).bit_count() != 1:
            raise InexactError("a swizzle moves bits, so the count must be a power of two")
        return ComposeLayout(self.rescaled(narrower, wider), TileLayout(parts))

    def __call__(self, offset: Any) -> Any:
        """Swizzles an offset, which may be a number, an expression or an array."""
        low = 1 << self.per_element
        high = low << self.atom_len
        source, target = (high, low) if self.swizzle_inner else (low, high)
        return offset ^ offset // source % (1 << self.swizzle_len) * target

    def size(self) -> int:
        """Returns the period: every aligned run of this many offsets is permuted alike."""
        return 1 << self.per_element + self.swizzle_len + self.atom_len

    @property
    def block(self) -> int:
        """Returns the size of the aligned block that an offset never leaves."""
        return self.size() >> (self.atom_len if self.swizzle_inner else 0)

    def span(self, axis: Axis | str | None = None) -> int:
        return self.size() if axis is None or Axis.get(axis) == MEMORY else 1

    @property
    def cute_arguments(self) -> str:
        """Returns the `B,M,S` of CuTe's `Swizzle<B,M,S>`."""
        shift = self.atom_len if self.swizzle_inner else -self.atom_len
        return f"{self.swizzle_len},{self.per_element},{shift}"

    def rescaled(self, from_bits: int, to_bits: int) -> SwizzleLayout:
        """Returns the same permutation of memory, for offsets in units of another width."""
        if self.swizzle_len and (from_bits * to_bits).bit_count() != 1:
            raise InexactError(
                "a swizzle of bytes would split packed 6-bit elements; use e2m3_padded or "
                "e3m2_padded, of which 16 take 16 bytes"
            )
        per_element = self.per_element + from_bits.bit_length() - to_bits.bit_length()
        if per_element < 0 and self.swizzle_len:
            raise InexactError(
                f"the swizzle moves runs of {1 << self.per_element}, so it would split an element "
                f"that is {to_bits // from_bits} times as wide"
            )
        return replace(self, per_element=max(per_element, 0))

    def __repr__(self) -> str:
        return f"SwizzleLayout({_arguments(self)})"


@dataclass(frozen=True, slots=True, init=False, repr=False)
class ComposeLayout(StridedLayout["ComposeLayout"]):
    """A tile layout on `m`, then a swizzle. The tile's offset is added before the XOR."""

    swizzle: SwizzleLayout
    tile_layout: TileLayout

    @overload
    def __init__(self, swizzle: SwizzleLayout, tile_layout: TileLayout, /) -> None: ...

    @overload
    def __init__(
        self,
        per_element: int,
        swizzle_len: int,
        atom_len: int,
        tile_layout: TileLayout,
        swizzle_inner: bool = True,
    ) -> None: ...

    def __init__(self, *args: Any, **keywords: Any) -> None:
        """Takes the arguments of TVM 0.25, or those of 0.26 and later."""
        is_pair = "swizzle" in keywords or (bool(args) and isinstance(args[0], SwizzleLayout))
        try:
            swizzle, tile = (_pair if is_pair else _spelt_out)(*args, **keywords)
        except TypeError:
            raise LayoutError("ComposeLayout takes (swizzle, tile) or (M, B, S, tile)") from None
        tile = TileLayout(tile) if isinstance(tile, Parts) else tile
        if not isinstance(swizzle, SwizzleLayout) or not isinstance(tile, TileLayout):
            raise LayoutError("ComposeLayout takes a SwizzleLayout and a TileLayout")
        if not set(tile.axes) <= {MEMORY}:
            raise LayoutError("a swizzle permutes memory, so its tile may use no axis but m")
        object.__setattr__(self, "swizzle", swizzle)
        object.__setattr__(self, "tile_layout", tile)

    @property
    def parts(self) -> Parts:
        return self.tile_layout.parts

    def _over(self, parts: Parts, widening: tuple[int, int] = (1, 1)) -> ComposeLayout:
        return self.swizzle._over(parts, widening)

    # TVM 0.26 and later have the swizzle's fields on the composed layout.
    per_element = property(attrgetter("swizzle.per_element"))
    swizzle_len = property(attrgetter("swizzle.swizzle_len"))
    atom_len = property(attrgetter("swizzle.atom_len"))
    swizzle_inner = property(attrgetter("swizzle.swizzle_inner"))

    def size(self, axis: Axis | str | None = None) -> Int:
        return self.tile_layout.size(axis)

    def span(self, axis: Axis | str | None = None) -> Int:
        """Returns one more than the highest offset, which the swizzle may move past the tile's.

        With symbols, this is the tile's span rounded up to the swizzle's block. That is room enough
        to allocate, but too loose a bound to check an access against.
        """
        span = self.tile_layout.span(axis)
        if axis is not None and Axis.get(axis) != MEMORY:
            return span
        swizzle, block = self.swizzle, self.swizzle.block
        steps = [(it.extent, it.stride) for it in self.parts.iters]
        numbers = [(e, s) for e, s in steps if isinstance(e, int) and isinstance(s, int)]
        if not isinstance(span, int) or len(numbers) < len(steps):
            return (span + block - 1) // block * block
        start, top = divmod(span - 1, block)
        # The swizzle repeats, so the arithmetic can be done within its first period.
        period_start, block_start = divmod(start * block, swizzle.size())
        highest = swizzle(block_start + top - shortfalls(numbers, top)).max()
        return period_start * swizzle.size() + int(highest) + 1

    def __repr__(self) -> str:
        return f"ComposeLayout({_arguments(self.swizzle, repr(self.tile_layout))})"


_Strided = TileLayout | SwizzleLayout | ComposeLayout


def bare(swizzle: SwizzleLayout, size: Int) -> ComposeLayout:
    """Returns a swizzle on its own, as the layout of `size` consecutive elements."""
    return ComposeLayout(swizzle, TileLayout(S[size]))


def is_bare(layout: SwizzleLayout | ComposeLayout) -> bool:
    """Recognises a swizzle on its own, which TVM 0.26 and later put over `S[period:1]`."""
    return layout.parts == layout.swizzle.parts


def swizzled(point: Point, swizzle: SwizzleLayout | None) -> Point:
    return point | {MEMORY: swizzle(point.get(MEMORY, 0))} if swizzle else point


def _shape(shape: Sequence[Int]) -> Shape:
    return integers(shape, "a shape")


def _operand(layout: _Strided) -> _Strided:
    if not isinstance(layout, StridedLayout):
        raise LayoutError(f"expected a tile, swizzle or composed layout, not {quote(layout)}")
    return layout


def _fitted(layout: _Strided, shape: Sequence[Int]) -> Shape:
    """Converts a user's shape, and raises unless it has as many elements as the layout."""
    extents = _shape(shape)
    require_size(_operand(layout)._sized(extents), extents)
    return extents


def _arguments(swizzle: SwizzleLayout, *middle: str) -> str:
    numbers = map(str, (swizzle.per_element, swizzle.swizzle_len, swizzle.atom_len))
    flag = () if swizzle.swizzle_inner else ("swizzle_inner=False",)
    return ", ".join((*numbers, *middle, *flag))


def _pair(swizzle: Any, tile_layout: Any) -> tuple[Any, Any]:
    return swizzle, tile_layout


def _spelt_out(
    per_element: int, swizzle_len: int, atom_len: int, tile_layout: Any, swizzle_inner: bool = True
) -> tuple[Any, Any]:
    return SwizzleLayout(per_element, swizzle_len, atom_len, swizzle_inner), tile_layout
