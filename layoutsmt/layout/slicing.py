"""The layout of a box of another layout's elements."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.logic import all_of, le, lt
from layoutsmt.expr.polynomial import are_equal, expanded
from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import Point
from layoutsmt.layout.canonical import grouped, joined, locator, require_size
from layoutsmt.layout.facts import example
from layoutsmt.layout.fit import fit
from layoutsmt.layout.indexing import Shape, tuple_text
from layoutsmt.layout.iters import Parts


def sliced(parts: Parts, shape: Shape, region: Sequence[Shape]) -> Parts:
    """With symbols, the result holds for all values that keep the region inside the shape."""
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
    locate = locator(parts, fine_shape)

    def place(at: Shape) -> Point:
        return locate([begin + x for begin, x in zip(begins, at, strict=True)])

    box = replace(fit(extents, place, is_inside), replica=parts.replica)
    with suppress(InexactError):
        return joined(box, grouped(box, tuple(expanded(b - a) for a, b in region)))
    return box


def _refined(parts: Parts, shape: Shape, region: Sequence[Shape]) -> tuple[Shape, Shape, Shape]:
    """The shape, begins and extents, with each dimension that is kept whole split into its iters.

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
