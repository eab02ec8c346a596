"""Layouts as plain functions, and the way from a function back to strides and a swizzle.

`FunctionLayout` is what a lambda parses to. `Placement` turns any layout into a function, so that
views, casts and compositions can transform it, and then fits strides to the result if it can.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.evaluate import Array, all_points, count_points, evaluate, tabulate
from layoutsmt.expr.fit_tables import table_strides
from layoutsmt.expr.polynomial import are_equal, expanded
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, ne, product, substitute, variables
from layoutsmt.layout import indexing
from layoutsmt.layout.arithmetic import Arithmetic, Intermediate
from layoutsmt.layout.axis import MEMORY, Axis, Point, summed
from layoutsmt.layout.base import BaseLayout
from layoutsmt.layout.fit_strides import fit
from layoutsmt.layout.indexing import Shape, any_index, is_empty, reindex, tuple_text
from layoutsmt.layout.solver_checks import refuse_if
from layoutsmt.layout.tirx import layouts
from layoutsmt.layout.tirx.canonical import grouped, is_cuda, locator, regrouped, without_units
from layoutsmt.layout.tirx.iters import Parts
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout, swizzled
from layoutsmt.layout.views import View

_MAX_SPAN_POINTS = 1 << 26
# The largest tile to fit a swizzle to: more 8-bit elements than any shared memory holds.
_MAX_SWIZZLED_ELEMENTS = 1 << 18
# Enough of the elements to rule out most swizzles at a small part of the cost.
_SCREEN_ELEMENTS = 1 << 12
# Few proofs are tried: a candidate is right on every element, so it fails only if z3 gives up.
_MAX_PROOFS = 3


class ReplicaDigit(NamedTuple):
    """A variable in [0, `extent`) that selects among an element's replicas."""

    digit: Expr
    extent: Int


@dataclass(frozen=True, slots=True, repr=False)
class FunctionLayout(BaseLayout):
    """A `location` on each axis, as a function of `coordinates` inside `shape`, and of `copies`.

    `steps` keeps the arithmetic as it was written, since that is what can overflow. `swizzle` then
    applies to `m`. It is kept apart because it may be one of byte addresses.
    """

    shape: Shape
    coordinates: tuple[Expr, ...]
    location: tuple[tuple[Axis, Int], ...]
    steps: tuple[Intermediate, ...] = ()
    copies: tuple[ReplicaDigit, ...] = ()
    swizzle: SwizzleLayout | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis, _ in self.location)

    def apply(self, *coords: Int, shape: Sequence[Int] | None = None) -> dict[str, Int]:
        at = indexing.own_coordinates(coords, shape, self.shape)
        for x, extent in zip(at, self.shape, strict=True):
            if isinstance(x, int) and isinstance(extent, int) and not 0 <= x < extent:
                raise LayoutError(f"{at} is outside the layout's shape, {self.shape}")
        return {axis.name: x for axis, x in swizzled(self.point(at), self.swizzle).items()}

    def point(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Point:
        """Returns an element's location before the swizzle. `copy` picks a replica."""
        values = dict(zip(self.coordinates, at, strict=True))
        digits = copy or [0] * len(self.copies)
        values |= {each.digit: x for each, x in zip(self.copies, digits, strict=True)}
        return {axis: substitute(x, values) for axis, x in self.location}

    def size(self) -> Int:
        return product(self.shape)

    def span(self, axis: Axis | str | None = None) -> int:
        """Evaluates every element, so the shape must be constant."""
        point = swizzled(dict(self.location), self.swizzle)
        location = point.get(MEMORY if axis is None else Axis.get(axis, self.axes), 0)
        unknowns = variables(location, *self.shape, *(copy.extent for copy in self.copies))
        own = {*self.coordinates, *(copy.digit for copy in self.copies)}
        if not set(unknowns) <= own or count_points(unknowns) > _MAX_SPAN_POINTS:
            raise LayoutError("a lambda's span needs a constant shape of at most 2^26 elements")
        return 1 + max(int(evaluate([location], at)[0].max()) for at in all_points(unknowns))

    def canonicalize(self, target: str | None = None) -> Layout:
        """Returns strides, under a swizzle if need be, that z3 proves equal; else this layout."""
        is_cuda(target)  # Raises on an unknown target.
        try:
            found = strided(self, self.shape)
        except LayoutError:
            return self
        return found.canonicalize(target)

    def __repr__(self) -> str:
        """Prints a lambda, which can be parsed again if it is on `m` alone."""
        own = [*self.coordinates, *(copy.digit for copy in self.copies)]
        names = lambda_names(own, [x for _, x in self.location])
        point = swizzled({axis: substitute(x, names) for axis, x in self.location}, self.swizzle)
        body = point[MEMORY] if set(point) == {MEMORY} else {a.name: x for a, x in point.items()}
        replicas = "".join(f" for {names[x]} in range({extent})" for x, extent in self.copies)
        return f"lambda {', '.join(names[x].name for x in self.coordinates)}: {body}{replicas}"


Layout = TileLayout | ComposeLayout | FunctionLayout


def lambda_names(arguments: Sequence[Expr], body: Sequence[Int]) -> dict[Expr, Expr]:
    """Renames each argument, for printing, to a plain name that no symbol of the body has."""
    taken = {x.name for x in variables(*body) if x not in arguments}
    names = {}
    for position, x in enumerate(arguments):
        name = x.name.strip("[]") if x.name.strip("[]").isidentifier() else f"i{position}"
        while name in taken:
            name += "_"
        taken.add(name)
        names[x] = tree.variable(name, *x.range)
    return names


def arithmetic_of(layout: object) -> Arithmetic | None:
    if not (isinstance(layout, FunctionLayout) and layout.steps):
        return None
    return Arithmetic.of(layout.shape, layout.coordinates, layout.steps)


@dataclass(frozen=True, slots=True)
class Placement:
    """A layout as a function: `point` takes coordinates in `shape` and digits in `copies`.

    `swizzle` then applies to `m`. Symbols take only the values that meet `given`.
    """

    shape: Shape
    copies: Shape
    point: Callable[[Sequence[Int], Sequence[Int]], Point]
    swizzle: SwizzleLayout | None
    given: Int

    @staticmethod
    def of(layout: Layout, shape: Shape, given: Int) -> Placement:
        """Views a layout through a shape, and raises unless the shape fits it."""
        own = layout.shape if isinstance(layout, FunctionLayout) else layout.parts.extents
        refuse_if(is_empty((*own, *shape)), "an extent is not positive", given)
        size = expanded(product(own))
        cause = f"the shape {tuple_text(shape)} does not fit the layout's {size} elements"
        refuse_if(ne(expanded(product(shape)), size), cause, given)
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

        return Placement(shape, replica.extents, point, layout.swizzle, given)

    def offset(self, at: Sequence[Int]) -> Int:
        """Returns the offset on `m` of an element's first replica, after the swizzle."""
        return swizzled(self.point(at, ()), self.swizzle).get(MEMORY, 0)

    def viewed(self, view: View) -> Placement:
        return replace(
            self, shape=view.shape, point=lambda at, copy: self.point(view.source(tuple(at)), copy)
        )

    def narrowed(self, count: int, axis: Axis) -> Placement:
        """Makes each element `count` neighbours on `axis`, along the last dimension."""

        def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
            whole = self.point([*at[:-1], at[-1] // count], copy)
            return whole | {axis: count * whole.get(axis, 0) + at[-1] % count}

        shape = (*self.shape[:-1], self.shape[-1] * count)
        swizzle = self.swizzle and self.swizzle.rescaled(count, 1)
        return replace(self, shape=shape, point=point, swizzle=swizzle)

    def widened(self, count: int) -> Placement:
        """Joins each `count` neighbours along the last dimension, whose extent `count` divides."""

        def part(at: Sequence[Int], copy: Sequence[Int], lane: Int = 0) -> Point:
            return {MEMORY: 0} | self.point([*at[:-1], count * at[-1] + lane], copy)

        def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
            first = part(at, copy)
            return first | {MEMORY: first[MEMORY] // count}

        shape = (*self.shape[:-1], self.shape[-1] // count)
        (at, has_at), (copy, has_copy) = any_index("at", shape), any_index("copy", self.copies)
        lane = tree.index("place in the element", count)
        first, other = part(at, copy), part(at, copy, lane)
        exists = all_of(self.given, has_at, has_copy)
        apart = (ne(other[axis], x + lane * (axis == MEMORY)) for axis, x in first.items())
        cause = f"each {count} elements along the last dimension must be neighbours in memory"
        refuse_if(any_of(*apart), cause, exists)
        cause = f"a wider element must start at a multiple of {count} elements"
        refuse_if(first[MEMORY] % count, cause, exists)
        swizzle = self.swizzle and self.swizzle.rescaled(1, count)
        return replace(self, shape=shape, point=point, swizzle=swizzle)

    def layout(self) -> Layout:
        """Returns strides if z3 proves that some give this placement, and else a function."""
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
        return regrouped(Parts(shard, without_units(replica), both.offset), self.shape)


def strided(layout: Layout, shape: Sequence[Int]) -> TileLayout | ComposeLayout:
    """Finds strides, under a swizzle if need be, that z3 proves equal. Else: `InexactError`."""
    placement = Placement.of(layout, tuple(shape), 1)
    if not isinstance(layout, FunctionLayout):
        return layout
    if not isinstance(found := placement.layout(), FunctionLayout):
        return found
    if not set(layout.axes) <= {MEMORY} or layout.copies:
        raise InexactError("no strides give these locations, and a swizzle applies only to memory")
    at = any_index("at", shape)[0]
    offset = placement.offset(at)
    if not set(variables(offset, *shape)) <= set(at) or count_points(at) > _MAX_SWIZZLED_ELEMENTS:
        raise InexactError(
            "no strides were found for these offsets, and a swizzle is sought only in a layout of "
            f"at most {_MAX_SWIZZLED_ELEMENTS} elements with no symbol"
        )
    for swizzle in islice(_candidate_swizzles(tabulate([offset], at)[0]), _MAX_PROOFS):
        # A swizzle is its own inverse.
        def point(at: Sequence[Int], _: Sequence[Int], undo: SwizzleLayout = swizzle) -> Point:
            return {MEMORY: undo(placement.offset(at))}

        found = replace(placement, point=point, swizzle=swizzle).layout()
        if not isinstance(found, FunctionLayout):
            return found
    raise InexactError(
        "no strides give these offsets, either alone or under one Swizzle<B,M,S> of their bits"
    )


def _candidate_swizzles(offsets: Array) -> Iterator[SwizzleLayout]:
    """Yields the swizzles that make the offsets strided: the usual and the narrowest first."""
    bits = min(int(abs(offsets).max()).bit_length(), layouts.MAX_SWIZZLE_BITS)
    swizzles = (
        SwizzleLayout(base, width, shift, is_inner)
        for is_inner in (True, False)
        for width in range(1, bits // 2 + 1)
        for shift in range(width, bits - width + 1)
        for base in range(bits - width - shift + 1)
    )
    head, used = offsets[:_SCREEN_ELEMENTS], int(np.bitwise_or.reduce(offsets))
    for swizzle in swizzles:
        # One that reads only bits which are never set changes nothing.
        if swizzle(used) == used:
            continue
        if all(table_strides(swizzle(part), len(offsets)) for part in (head, offsets)):
            yield swizzle
