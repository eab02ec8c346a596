"""`FunctionLayout`: any integer expression of the coordinates, as a lambda gives.

Index arithmetic as it was written. That is what can overflow, whatever it simplifies to.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.expr.evaluate import all_points, count_points, evaluate
from layoutsmt.expr.tree import Expr, Int, bounds, product, substitute, variable, variables
from layoutsmt.layout.axis import MEMORY, Axis, Point
from layoutsmt.layout.indexing import Shape, any_index, integers, reindex, unflatten
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import SwizzleLayout
from layoutsmt.layout.views import View

_MAX_SPAN_POINTS = 1 << 26


class Intermediate(NamedTuple):
    """A value that code computes on the way to its result, whenever `guard` holds.

    C leaves a shift undefined unless its count is below the width of the type.
    """

    text: str
    value: Int
    guard: Int = 1
    is_shift_count: bool = False

    def substituted(self, values: Mapping[Expr, Int]) -> Intermediate:
        value, guard = substitute(self.value, values), substitute(self.guard, values)
        return self._replace(value=value, guard=guard)


class ReplicaDigit(NamedTuple):
    """One digit of those that number an element's replicas."""

    digit: Expr
    extent: Int


@dataclass(frozen=True, slots=True, repr=False)
class FunctionLayout:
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
        """Takes a flat index, coordinates in the layout's own shape, or coordinates in `shape`."""
        at = integers(coords, "the coordinates")
        if shape is None and len(at) == 1:
            at = unflatten(at[0], self.shape)
        given = self.shape if shape is None else integers(shape, "the shape")
        if len(at) != len(given):
            raise LayoutError(f"expected {len(given)} coordinates, not {len(at)}")
        at = reindex(at, given, self.shape)
        for x, extent in zip(at, self.shape, strict=True):
            if isinstance(x, int) and isinstance(extent, int) and not 0 <= x < extent:
                raise LayoutError(f"{at} is outside the layout's shape, {self.shape}")
        return {axis.name: x for axis, x in self._swizzled(self.point(at)).items()}

    def point(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Point:
        """The location before the swizzle. With no digits in `copy`, that of the first replica."""
        values = dict(zip(self.coordinates, at, strict=True))
        digits = copy or [0] * len(self.copies)
        values |= {each.digit: x for each, x in zip(self.copies, digits, strict=True)}
        return {axis: substitute(x, values) for axis, x in self.location}

    def size(self) -> Int:
        return product(self.shape)

    def span(self, axis: Axis | str = MEMORY) -> int:
        """One more than the highest location on an axis, found by evaluating every element."""
        location = self._swizzled(dict(self.location)).get(Axis.get(axis, self.axes), 0)
        unknowns = variables(location, *self.shape, *(copy.extent for copy in self.copies))
        own = {*self.coordinates, *(copy.digit for copy in self.copies)}
        if not set(unknowns) <= own or count_points(unknowns) > _MAX_SPAN_POINTS:
            raise LayoutError("a lambda's span needs a constant shape of at most 2^26 elements")
        return 1 + max(int(evaluate([location], at)[0].max()) for at in all_points(unknowns))

    def _swizzled(self, point: Point) -> Point:
        return point | {MEMORY: self.swizzle(point.get(MEMORY, 0))} if self.swizzle else point

    def __repr__(self) -> str:
        """On `m` alone, this reads back as a lambda."""
        own = [*self.coordinates, *(copy.digit for copy in self.copies)]
        names = lambda_names(own, [x for _, x in self.location])
        point = self._swizzled({axis: substitute(x, names) for axis, x in self.location})
        body = point[MEMORY] if set(point) == {MEMORY} else {a.name: x for a, x in point.items()}
        replicas = "".join(f" for {names[x]} in range({extent})" for x, extent in self.copies)
        return f"lambda {', '.join(names[x].name for x in self.coordinates)}: {body}{replicas}"


def lambda_names(arguments: Sequence[Expr], body: Sequence[Int]) -> dict[Expr, Expr]:
    """For printing: each argument under a plain name that no symbol of the body has."""
    taken = {x.name for x in variables(*body) if x not in arguments}
    names = {}
    for position, x in enumerate(arguments):
        name = x.name.strip("[]") if x.name.strip("[]").isidentifier() else f"i{position}"
        while name in taken:
            name += "_"
        taken.add(name)
        names[x] = variable(name, *x.range)
    return names


_NARROWEST_INDEX_BITS = 32


class Arithmetic(NamedTuple):
    """The `steps` that are computed for each of the `coordinates` inside `shape`.

    Like a layout, it serves any shape with as many elements. A view or a composition keeps it
    beside its layout, which may have been fitted to strides.
    """

    shape: Shape
    coordinates: tuple[Expr, ...]
    steps: tuple[Intermediate, ...]

    @staticmethod
    def of(
        shape: Shape, coordinates: tuple[Expr, ...], steps: Iterable[Intermediate]
    ) -> Arithmetic:
        """Without the steps that fit every index type."""
        risky = tuple(dict.fromkeys(step for step in steps if not _always_fits(step)))
        return Arithmetic(shape, coordinates, risky)

    def steps_at(self, at: Sequence[Int], shape: Shape) -> list[Intermediate]:
        values = dict(zip(self.coordinates, reindex(at, shape, self.shape), strict=True))
        return [step.substituted(values) for step in self.steps]

    def viewed(self, view: View, shape: Shape) -> Arithmetic:
        """For the elements of a view of a buffer that has `shape`."""
        at = any_index("at", view.shape)[0]
        return Arithmetic.of(view.shape, at, self.steps_at(view.source(at), shape))


def arithmetic_of(layout: object) -> Arithmetic | None:
    if not (isinstance(layout, FunctionLayout) and layout.steps):
        return None
    return Arithmetic.of(layout.shape, layout.coordinates, layout.steps)


def tile_steps(iters: Sequence[Iter], digits: Sequence[Int]) -> list[Intermediate]:
    """A tile's offset is digit times stride, summed from the left."""
    steps = []
    totals: dict[Axis, Int] = {}
    for it, digit in zip(iters, digits, strict=True):
        totals[it.axis] = totals.get(it.axis, 0) + digit * it.stride
        steps.append(Intermediate(f"a digit times its stride {it.stride}", digit * it.stride))
        steps.append(Intermediate("the sum of digits times strides", totals[it.axis]))
    return steps


def _always_fits(step: Intermediate) -> bool:
    lo, hi = bounds(step.value)
    end = _NARROWEST_INDEX_BITS if step.is_shift_count else 1 << _NARROWEST_INDEX_BITS - 1
    return lo >= 0 and hi < end
