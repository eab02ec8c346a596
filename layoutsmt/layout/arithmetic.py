"""Index arithmetic as it was written, which is what can overflow, whatever it simplifies to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from layoutsmt.expr.tree import Expr, Int, bounds, substitute
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.indexing import Shape, any_index, reindex
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.views import View

_NARROWEST_INDEX_BITS = 32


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


class Arithmetic(NamedTuple):
    """The intermediate values of an address computation, as functions of `coordinates` in `shape`.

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
        """Keeps only the steps that could overflow some index type."""
        risky = tuple(dict.fromkeys(step for step in steps if not _always_fits(step)))
        return Arithmetic(shape, coordinates, risky)

    def steps_at(self, at: Sequence[Int], shape: Shape) -> list[Intermediate]:
        values = dict(zip(self.coordinates, reindex(at, shape, self.shape), strict=True))
        return [step.substituted(values) for step in self.steps]

    def viewed(self, view: View, shape: Shape) -> Arithmetic:
        """Returns the arithmetic of a view of a buffer that has `shape`."""
        at = any_index("at", view.shape)[0]
        return Arithmetic.of(view.shape, at, self.steps_at(view.source(at), shape))

    def cast(self, shape: Shape, bits: int, new_shape: Shape, new_bits: int) -> Arithmetic:
        """Changes the dtype: a new element has the steps of each old one that it overlaps."""
        at = any_index("at", new_shape)[0]
        first = at[-1] * new_bits // bits
        parts = ([*at[:-1], first + part] for part in range(max(new_bits // bits, 1)))
        steps = (step for part in parts for step in self.steps_at(part, shape))
        return Arithmetic.of(new_shape, at, steps)


def tile_steps(iters: Sequence[Iter], digits: Sequence[Int]) -> list[Intermediate]:
    """Returns the steps of a tile's offset: digit times stride, summed from the left."""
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
