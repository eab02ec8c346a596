"""TIRx's operations on iters: tiling and direct sums with their inverses, slicing, and packing.

`tile` steps the outer layout in whole inner tiles. A direct sum is the same without that scaling.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.polynomial import are_equal, exact_quotient, expanded
from layoutsmt.expr.tree import Int, all_of, le, lt, product
from layoutsmt.layout.axis import Axis, Point, row_axis, summed
from layoutsmt.layout.fit_strides import fit
from layoutsmt.layout.indexing import Shape, integers, tuple_text
from layoutsmt.layout.solver_checks import example
from layoutsmt.layout.tirx import canonical
from layoutsmt.layout.tirx.canonical import grouped, joined, merged, require_size
from layoutsmt.layout.tirx.iters import Iter, Parts
from layoutsmt.text import quote

_Scales = Mapping[Axis, Int]


@dataclass(frozen=True, slots=True)
class TileProduct:
    """The shapes of a tiling: index c is index c % `inner_shape` of tile c // `inner_shape`."""

    outer_shape: Shape
    inner_shape: Shape
    is_scaled: bool

    def __post_init__(self) -> None:
        _require_one_rank(self.outer_shape, self.inner_shape)

    def combine(self, inner: Parts, outer: Parts) -> Parts:
        inner, outer = canonical.form(inner), canonical.form(outer)
        outer = _scaled(outer, self._scales(inner))
        pairs = zip(grouped(outer, self.outer_shape), grouped(inner, self.inner_shape), strict=True)
        rest = Parts((), inner.replica + outer.replica, inner.offset + outer.offset)
        return canonical.form(joined(rest, chain.from_iterable(pairs)))

    def outer_of(self, whole: Parts, inner: Parts) -> Parts | None:
        """Returns the outer layout that `combine` needs to make `whole`, if there is one."""
        inner = canonical.form(inner)
        grouped(inner, self.inner_shape)
        scaled = self._rest(whole, inner, side=0)
        outer = scaled and _unscaled(scaled, self._scales(inner))
        return outer if outer and _are_same(self.combine(inner, outer), whole) else None

    def inner_of(self, whole: Parts, outer: Parts) -> Parts | None:
        outer = canonical.form(outer)
        grouped(outer, self.outer_shape)
        # Where the inner layout only has an offset on an axis, the outer one is not scaled.
        for scales in (self._implied_scales(whole, outer), {}):
            inner = self._rest(whole, _scaled(outer, scales), side=1)
            if inner and _are_same(self.combine(inner, outer), whole):
                return inner
        return None

    def _scales(self, inner: Parts) -> _Scales:
        """Returns the span of one inner tile on each axis that it steps along."""
        axes = {it.axis for it in inner.iters} if self.is_scaled else ()
        return {axis: inner.span([axis]) for axis in axes}

    def _implied_scales(self, whole: Parts, outer: Parts) -> _Scales:
        """Infers the inner tile's span on each axis that has outer replicas, from the two spans."""
        scales = {}
        for axis in {it.axis for it in outer.replica} if self.is_scaled else ():
            start = dict(outer.offset).get(axis, 0)
            scale = exact_quotient(whole.span([axis]) - start, outer.span([axis]) - start)
            scales[axis] = 1 if scale is None else scale
        return scales

    def _rest(self, whole: Parts, known: Parts, side: int) -> Parts | None:
        """Returns the only candidate for the outer (0) or inner (1) side, given the other one."""
        interleaved = chain.from_iterable(zip(self.outer_shape, self.inner_shape, strict=True))
        try:
            groups = grouped(whole, tuple(interleaved))
        except InexactError:
            return None
        if (replica := _replicas_left(whole.replica, known.replica)) is None:
            return None
        offset = summed([*whole.offset, *((axis, -x) for axis, x in known.offset)])
        amounts = tuple((axis, expanded(x)) for axis, x in offset.items())
        return joined(Parts((), replica, amounts), groups[side::2])


def summands(interleaved: Shape, known: Shape, side: int) -> TileProduct:
    """Reads the interleaved shape of a direct sum, given the extents of one side."""
    if len(interleaved) != 2 * len(known) or not all(map(are_equal, interleaved[side::2], known)):
        raise LayoutError(
            f"the shape {tuple_text(interleaved)} must list a left and then a right extent for "
            f"each dimension, and the {('left', 'right')[side]} ones must be {tuple_text(known)}"
        )
    return TileProduct(interleaved[::2], interleaved[1::2], False)


def factors(shape: Shape, known: Shape, side: int) -> TileProduct | None:
    """Splits the shape of a tiled layout, given the extents of its outer (0) or inner (1) side."""
    with suppress(InexactError):
        rest = tile_counts(shape, known)
        return TileProduct(rest, known, True) if side else TileProduct(known, rest, True)
    return None


def tile_counts(shape: Shape, tile_shape: Shape) -> Shape:
    _require_one_rank(shape, tile_shape)
    counts = [x for x in map(exact_quotient, shape, tile_shape) if x is not None]
    if len(counts) < len(shape):
        raise InexactError(f"{tuple_text(tile_shape)} does not divide {tuple_text(shape)}")
    return tuple(counts)


def _require_one_rank(a: Shape, b: Shape) -> None:
    if len(a) != len(b):
        raise LayoutError(f"the shapes {tuple_text(a)} and {tuple_text(b)} differ in rank")


def _scaled(parts: Parts, scales: _Scales) -> Parts:
    return parts.mapped(lambda it: replace(it, stride=it.stride * scales.get(it.axis, 1)))


def _unscaled(parts: Parts, scales: _Scales) -> Parts | None:
    moving = (it for it in parts.iters if it.extent != 1)
    strides: dict[Iter, Any] = {x: exact_quotient(x.stride, scales.get(x.axis, 1)) for x in moving}
    if None in strides.values():
        return None
    return parts.mapped(lambda it: replace(it, stride=strides.get(it, it.stride)))


def _replicas_left(whole: Iterable[Iter], taken: Iterable[Iter]) -> tuple[Iter, ...] | None:
    """Divides one set of replica iters by another, if it can. A stride of 0 is ignored."""
    left = [it for it in canonical.form(Parts(replica=tuple(whole))).replica if it.stride != 0]
    for piece in (it for it in taken if it.stride != 0 and it.extent != 1):
        if (rest := _cut_out(left, piece)) is None:
            rest = _cut_out(list(merged(sorted(left, key=_widest_first))), piece)
        if rest is None:
            return None
        left = rest
    return tuple(left)


def _widest_first(it: Iter) -> tuple[str, int]:
    return it.axis.name, -abs(it.stride) if isinstance(it.stride, int) else 0


def _cut_out(iters: list[Iter], piece: Iter) -> list[Iter] | None:
    for it in sorted(iters, key=lambda it: it != piece):
        below = exact_quotient(piece.stride, it.stride) if it.axis == piece.axis else None
        if below is None or (isinstance(below, int) and below < 0):
            continue
        if (above := exact_quotient(it.extent, below * piece.extent)) is not None:
            rest = iters.copy()
            rest.remove(it)
            ends = Iter(above, piece.extent * piece.stride, it.axis), replace(it, extent=below)
            return [*rest, *(end for end in ends if end.extent != 1)]
    return None


def _are_same(a: Parts, b: Parts) -> bool:
    starts = summed(a.offset), summed(b.offset)
    return (
        canonical.unique_form(a.shard) == canonical.unique_form(b.shard)
        and _replicas_left(b.replica, a.replica) == ()
        and all(are_equal(*(start.get(axis, 0) for start in starts)) for axis in a.axes + b.axes)
    )


def _begin_and_end(bounds: Sequence[Int]) -> Shape:
    if isinstance(bounds, range) and bounds.step != 1:
        raise LayoutError("a region has no step; take a view of a Buffer for that")
    pair = (bounds.start, bounds.stop) if isinstance(bounds, range) else bounds
    return integers(pair, "a (begin, end) of the region")


def sliced(parts: Parts, shape: Shape, box: Iterable[Sequence[Int]]) -> Parts:
    """Slices a box. With symbols, the result holds wherever the box is inside the shape."""
    if isinstance(box, str) or not isinstance(box, Iterable):
        raise LayoutError(f"the region must be a list of (begin, end), not {quote(box)}")
    region = list(map(_begin_and_end, box))
    if len(region) != len(shape) or any(len(bounds) != 2 for bounds in region):
        raise LayoutError(f"give one (begin, end) for each of the {len(shape)} dimensions")
    require_size(parts, shape)
    ranges = list(zip(region, shape, strict=True))
    is_inside = all_of(*(all_of(le(0, a), lt(a, b), le(b, extent)) for (a, b), extent in ranges))
    if not example(is_inside, "the region is inside the shape"):
        raise LayoutError(
            f"the region {tuple_text(map(tuple_text, region))} is empty or not inside the shape "
            + tuple_text(shape)
        )
    fine_shape, begins, extents = _refined(parts, shape, region)
    locate = canonical.locator(parts, fine_shape)

    def place(at: Shape) -> Point:
        return locate([begin + x for begin, x in zip(begins, at, strict=True)])

    found = replace(fit(extents, place, is_inside), replica=parts.replica)
    return canonical.regrouped(found, tuple(expanded(end - begin) for begin, end in region))


def _refined(parts: Parts, shape: Shape, region: Sequence[Shape]) -> tuple[Shape, Shape, Shape]:
    """Returns the shape, begins and extents, with each unsliced dimension split into its iters.

    `fit` takes a symbolic extent for one iter, which such a dimension need not be.
    """
    try:
        factors = [tuple(it.extent for it in group) for group in grouped(parts, shape)]
    except InexactError:
        factors = [(extent,) for extent in shape]
    dims: list[tuple[Int, Int, Int]] = []
    for extent, own, (begin, end) in zip(shape, factors, region, strict=True):
        is_whole = begin == 0 and are_equal(end, extent)
        dims += [(e, 0, e) for e in own] if is_whole else [(extent, begin, expanded(end - begin))]
    fine_shape, begins, extents = (tuple(dim[field] for dim in dims) for field in range(3))
    return fine_shape, begins, extents


def unpacked(parts: Parts, count: int) -> Parts:
    """Makes each element `count` neighbours in memory."""
    axis = row_axis(parts.axes)
    scaled = _rescaled(parts, axis, lambda x: expanded(x * count))
    return replace(scaled, shard=(*scaled.shard, Iter(count, 1, axis)))


def packed(parts: Parts, count: int) -> Parts:
    """Makes each run of `count` elements one. It must fill an aligned run of memory."""
    if count == 1:
        return parts
    size = product(parts.extents)
    if (runs := exact_quotient(size, count)) is None:
        raise InexactError(f"{count} does not divide the layout's {size} elements")
    outer, run = grouped(parts, (runs, count))
    last, *others = merged(run)
    if others or last.stride != 1 or last.axis.is_thread():
        raise InexactError(f"each {count} consecutive elements must be neighbours in memory")

    def divided(x: Int) -> Int:
        if (quotient := exact_quotient(x, count)) is None:
            raise InexactError(
                f"the stride or offset {x} is no multiple of {count}, so a packed element would "
                "not be aligned"
            )
        return quotient

    return _rescaled(replace(parts, shard=outer), last.axis, divided)


def _rescaled(parts: Parts, axis: Axis, scale: Callable[[Int], Int]) -> Parts:
    def rescaled(it: Iter) -> Iter:
        return replace(it, stride=scale(it.stride)) if it.axis == axis and it.extent != 1 else it

    offset = tuple((a, scale(x) if a == axis else x) for a, x in parts.offset)
    return replace(parts.mapped(rescaled), offset=offset)
