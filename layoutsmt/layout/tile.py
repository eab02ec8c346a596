"""`TileLayout`: strided digits over named axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.polynomial import expanded
from layoutsmt.expr.tree import Int, product
from layoutsmt.expr.walk import variables
from layoutsmt.layout.algebra import Algebra
from layoutsmt.layout.axis import MEMORY, Axis, Point, summed
from layoutsmt.layout.indexing import Shape, integer, integers, reindex, unflatten
from layoutsmt.layout.iters import Iter, Parts, amount_text, iters_text

MAX_ITERS = 64


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TileLayout(Algebra["TileLayout"]):
    """Element x is kept at every point D(x) + r + `offset`.

    D(x) splits x into one digit per `shard` iter, the last fastest, and adds up digit times stride
    on each axis. r is the same sum for any digits of the `replica` iters.
    """

    shard: tuple[Iter, ...]
    replica: tuple[Iter, ...]
    _offset: tuple[tuple[Axis, Int], ...]

    def __init__(self, spec: Parts) -> None:
        if not isinstance(spec, Parts):
            raise LayoutError(f"TileLayout takes S[...] + R[...] + offsets, not {quote(spec)}")
        if not all(isinstance(it, Iter) for it in spec.shard + spec.replica):
            raise LayoutError("the shard and the replica must be lists of Iter")
        if len(spec.shard + spec.replica) > MAX_ITERS:
            raise LayoutError(f"the layout has too many iters: the limit is {MAX_ITERS}")
        totals = summed((axis, integer(amount, "an offset")) for axis, amount in spec.offset)
        axes = spec.axes
        if len({axis.name for axis in axes}) < len(axes):
            raise LayoutError("two different axes of the layout have one name; rename one")
        numbers = [x for it in spec.shard + spec.replica for x in (it.extent, it.stride)]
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
    def axes(self) -> tuple[Axis, ...]:
        return self.parts.axes

    @property
    def extents(self) -> Shape:
        return self.parts.extents

    def apply(self, *coords: Int, shape: Sequence[Int] | None = None) -> dict[str, Int]:
        """Where an element is, leaving replicas out.

        Give its flat index, one digit per shard iter, or its coordinates in `shape`. They are not
        checked against the extents.
        """
        return {axis.name: x for axis, x in self.point(self.digits(coords, shape)).items()}

    def digits(self, coords: Sequence[Int], shape: Sequence[Int] | None = None) -> Shape:
        """One digit per shard iter, from any of the forms that `apply` takes."""
        at = integers(coords, "the coordinates")
        if shape is None and len(at) == 1:
            return unflatten(at[0], self.extents)
        shape = self.extents if shape is None else integers(shape, "the shape")
        if len(at) != len(shape):
            raise LayoutError(f"expected {len(shape)} coordinates, not {len(at)}")
        return at if shape == self.extents else reindex(at, shape, self.extents)

    def point(self, digits: Sequence[Int], copy: Sequence[Int] = ()) -> Point:
        """The location for these shard digits and, if any are given, these replica digits."""
        return self.parts.point(digits, copy)

    def size(self, axis: Axis | str | None = None) -> Int:
        """The number of elements, or the product of the shard extents on one axis."""
        chosen = self.axes if axis is None else (Axis.get(axis, self.axes),)
        return expanded(product(it.extent for it in self.shard if it.axis in chosen))

    def span(self, axis: Axis | str | None = None) -> Int:
        """One more than the highest location on an axis; by default, on all memory axes summed."""
        memory = [a for a in self.axes if a.is_memory()]
        return self.parts.span(memory if axis is None else [Axis.get(axis, self.axes)])

    def is_in_memory(self) -> bool:
        """Whether every location is an offset on `m`."""
        return set(self.axes) <= {MEMORY}

    def __str__(self) -> str:
        parts = [f"S{iters_text(self.shard)}"]
        parts += [f"R{iters_text(self.replica)}"] if self.replica else []
        return " + ".join(parts + [amount_text(amount, axis) for axis, amount in self._offset])

    def __repr__(self) -> str:
        return f"TileLayout({self})"
