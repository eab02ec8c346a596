"""`FunctionLayout`: any integer expression of the coordinates, as a lambda gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.expr.arrays import all_points, count_points, evaluate
from layoutsmt.expr.tree import Expr, Int, product
from layoutsmt.expr.walk import substitute, variables
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.indexing import Shape, integers, reindex, unflatten

_MAX_SPAN_POINTS = 1 << 26


class Step(NamedTuple):
    """A value that code computes on the way to its result, whenever `guard` holds."""

    text: str
    value: Int
    guard: Int = 1


@dataclass(frozen=True, slots=True, repr=False)
class FunctionLayout:
    """`offset` as a function of `coordinates`, which is meaningful only inside `shape`.

    `steps` keeps the arithmetic as it was written, since that is what can overflow.
    """

    shape: Shape
    coordinates: tuple[Expr, ...]
    offset: Int
    steps: tuple[Step, ...] = ()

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
        return {MEMORY.name: self.offset_at(at)}

    def offset_at(self, at: Sequence[Int]) -> Int:
        return substitute(self.offset, dict(zip(self.coordinates, at, strict=True)))

    def size(self) -> Int:
        return product(self.shape)

    def span(self) -> int:
        """One more than the highest offset, found by evaluating every element."""
        unknowns = variables(self.offset, *self.shape)
        if not set(unknowns) <= set(self.coordinates) or count_points(unknowns) > _MAX_SPAN_POINTS:
            raise LayoutError("a lambda's span needs a constant shape of at most 2^26 elements")
        return 1 + max(int(evaluate([self.offset], at)[0].max()) for at in all_points(unknowns))

    def __repr__(self) -> str:
        return f"lambda {', '.join(x.name for x in self.coordinates)}: {self.offset}"
