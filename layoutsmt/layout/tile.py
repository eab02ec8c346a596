"""`TileLayout`: strided digits over named axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.tree import Int, maximum, product
from layoutsmt.layout.axis import MEMORY, Axis, Point, scope_chain
from layoutsmt.layout.indexing import Shape, integer, integers, reindex, unflatten
from layoutsmt.layout.iters import Iter, Parts, amount_text, iters_text

MAX_ITERS = 64


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TileLayout:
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
        totals: Point = {}
        for axis, amount in spec.offset:
            totals[axis] = totals.get(axis, 0) + integer(amount, "an offset")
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
    def offset(self) -> Mapping[Axis, Int]:
        return MappingProxyType(dict(self._offset))

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys([*(it.axis for it in self.shard + self.replica), *self.offset]))

    @property
    def extents(self) -> Shape:
        return tuple(it.extent for it in self.shard)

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
        point: Point = {}
        for it, digit in zip(self.shard + self.replica, (*digits, *copy), strict=False):
            point[it.axis] = point.get(it.axis, 0) + digit * it.stride
        for axis, amount in self._offset:
            point[axis] = point.get(axis, 0) + amount
        return point

    def size(self, axis: Axis | str | None = None) -> Int:
        """The number of elements, or the product of the shard extents on one axis."""
        chosen = self.axes if axis is None else (Axis.get(axis),)
        return product(it.extent for it in self.shard if it.axis in chosen)

    def span(self, axis: Axis | str | None = None) -> Int:
        """One more than the highest location on an axis; by default, on all memory axes summed."""
        chosen = [a for a in self.axes if a.is_memory()] if axis is None else [Axis.get(axis)]
        iters = [it for it in self.shard + self.replica if it.axis in chosen]
        reach = sum((it.extent - 1) * maximum(it.stride, 0) for it in iters)
        return 1 + reach + sum(self.offset.get(a, 0) for a in chosen)

    def get_scope(self) -> tuple[str, str] | None:
        """The (unit, container) that the thread axes span; None if the shard has none."""
        return scope_chain(self.axes) if any(it.axis.is_thread() for it in self.shard) else None

    def is_in_memory(self) -> bool:
        """Whether every location is an offset on `m`."""
        return set(self.axes) <= {MEMORY}

    def __str__(self) -> str:
        parts = [f"S{iters_text(self.shard)}"]
        parts += [f"R{iters_text(self.replica)}"] if self.replica else []
        return " + ".join(parts + [amount_text(amount, axis) for axis, amount in self._offset])

    def __repr__(self) -> str:
        return f"TileLayout({self})"
