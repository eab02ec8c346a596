"""`Placement`: any layout as a plain function, from which views build the simplest layout again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.polynomial import are_equal, expanded
from layoutsmt.expr.tree import Int, all_of, any_of, index, le, ne, product
from layoutsmt.layout.axis import MEMORY, Axis, Point, summed
from layoutsmt.layout.fit import fit
from layoutsmt.layout.function import FunctionLayout, ReplicaDigit
from layoutsmt.layout.indexing import (
    Shape,
    any_index,
    reindex,
    tuple_text,
)
from layoutsmt.layout.queries import refuse
from layoutsmt.layout.tirx.canonical import grouped, joined, locator, without_units
from layoutsmt.layout.tirx.iters import Parts
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.layout.views import View

Layout = TileLayout | ComposeLayout | FunctionLayout


@dataclass(frozen=True, slots=True)
class Placement:
    """`point` takes coordinates in `shape` and digits in `copies`. `swizzle` then applies to `m`.

    Symbols take only the values that meet `given`.
    """

    shape: Shape
    copies: Shape
    point: Callable[[Sequence[Int], Sequence[Int]], Point]
    swizzle: SwizzleLayout | None
    given: Int

    @staticmethod
    def of(layout: Layout, shape: Shape, given: Int) -> Placement:
        own = layout.shape if isinstance(layout, FunctionLayout) else layout.parts.extents
        refuse(any_of(*(le(x, 0) for x in (*own, *shape))), "an extent is not positive", given)
        size = expanded(product(own))
        cause = f"the shape {tuple_text(shape)} does not fit the layout's {size} elements"
        refuse(ne(expanded(product(shape)), size), cause, given)
        if isinstance(layout, FunctionLayout):
            return Placement(
                shape,
                tuple(copy.extent for copy in layout.copies),
                lambda at, copy: layout.point(reindex(at, shape, own), copy),
                layout.swizzle,
                given,
            )
        parts, replica = layout.parts, Parts(layout.parts.replica)
        locate = locator(parts, shape) if are_equal(size, product(shape)) else None

        def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
            first = locate(at) if locate else parts.point(reindex(at, shape, own))
            return summed([*first.items(), *replica.point(copy).items()])

        swizzle = layout.swizzle if isinstance(layout, ComposeLayout) else None
        return Placement(shape, replica.extents, point, swizzle, given)

    def viewed(self, view: View) -> Placement:
        return replace(
            self, shape=view.shape, point=lambda at, copy: self.point(view.source(tuple(at)), copy)
        )

    def narrowed(self, count: int, axis: Axis) -> Placement:
        """Each element becomes `count` neighbours on `axis`, along the last dimension."""

        def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
            whole = self.point([*at[:-1], at[-1] // count], copy)
            return whole | {axis: count * whole.get(axis, 0) + at[-1] % count}

        shape = (*self.shape[:-1], self.shape[-1] * count)
        swizzle = self.swizzle and self.swizzle.rescaled(count, 1)
        return replace(self, shape=shape, point=point, swizzle=swizzle)

    def widened(self, count: int) -> Placement:
        """Each `count` neighbours along the last dimension, which `count` divides, become one."""

        def part(at: Sequence[Int], copy: Sequence[Int], lane: Int = 0) -> Point:
            return {MEMORY: 0} | self.point([*at[:-1], count * at[-1] + lane], copy)

        def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
            first = part(at, copy)
            return first | {MEMORY: first[MEMORY] // count}

        shape = (*self.shape[:-1], self.shape[-1] // count)
        (at, has_at), (copy, has_copy) = any_index("at", shape), any_index("copy", self.copies)
        lane = index("place in the element", count)
        first, other = part(at, copy), part(at, copy, lane)
        exists = all_of(self.given, has_at, has_copy)
        apart = (ne(other[axis], x + lane * (axis == MEMORY)) for axis, x in first.items())
        cause = f"each {count} elements along the last dimension must be neighbours in memory"
        refuse(any_of(*apart), cause, exists)
        cause = f"a wider element must start at a multiple of {count} elements"
        refuse(first[MEMORY] % count, cause, exists)
        swizzle = self.swizzle and self.swizzle.rescaled(1, count)
        return replace(self, shape=shape, point=point, swizzle=swizzle)

    def layout(self) -> Layout:
        """Strides if z3 proves that some give this placement, and else the function itself."""
        with suppress(LayoutError):
            tile = TileLayout(self._strides())
            return ComposeLayout(self.swizzle, tile) if self.swizzle else tile
        at, copy = any_index("at", self.shape)[0], any_index("copy", self.copies)[0]
        location = tuple(self.point(at, copy).items()) or ((MEMORY, 0),)
        copies = tuple(map(ReplicaDigit, copy, self.copies))
        return FunctionLayout(self.shape, at, location, (), copies, self.swizzle)

    def _strides(self) -> Parts:
        rank = len(self.shape)
        both = fit(
            self.shape + self.copies, lambda at: self.point(at[:rank], at[rank:]), self.given
        )
        shard, replica = grouped(both, (product(self.shape), product(self.copies)))
        parts = Parts(shard, without_units(replica), both.offset)
        with suppress(InexactError):
            return joined(parts, grouped(parts, self.shape))
        return parts
