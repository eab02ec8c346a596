"""`Iter`, the `S[...] + R[...] + offset` syntax that lists iters, and when they are ill-formed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.polynomial import are_equal, expanded
from layoutsmt.expr.tree import Expr, Int, Op, all_of, any_of, bounds, eq, lt, maximum, minimum, ne
from layoutsmt.layout import indexing
from layoutsmt.layout.axis import MEMORY, Axis, OnAxis, Point, on_axis, summed
from layoutsmt.layout.indexing import Shape, as_tuple, integer, integers, is_empty, tuple_text


@dataclass(frozen=True, slots=True, init=False)
class Iter:
    """One digit of an index: `extent` values, each `stride` further along `axis`."""

    extent: Int
    stride: Int
    axis: Axis

    def __init__(self, extent: Int, stride: Int, axis: Axis | str = MEMORY) -> None:
        object.__setattr__(self, "extent", integer(extent, "an extent"))
        object.__setattr__(self, "stride", integer(stride, "a stride"))
        object.__setattr__(self, "axis", Axis.get(axis))


@dataclass(frozen=True, slots=True)
class Parts:
    """A sum of `S[...]`, `R[...]` and offsets, from which a `TileLayout` is built."""

    shard: tuple[Iter, ...] = ()
    replica: tuple[Iter, ...] = ()
    offset: tuple[tuple[Axis, Int], ...] = ()

    @property
    def extents(self) -> Shape:
        return tuple(it.extent for it in self.shard)

    @property
    def iters(self) -> tuple[Iter, ...]:
        return self.shard + self.replica

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys([*(it.axis for it in self.iters), *dict(self.offset)]))

    def mapped(self, change: Callable[[Iter], Iter]) -> Parts:
        """Applies a function to every iter, and keeps the offset."""
        return Parts(tuple(map(change, self.shard)), tuple(map(change, self.replica)), self.offset)

    def point(self, digits: Sequence[Int], copy: Sequence[Int] = ()) -> Point:
        """Returns the location for these shard digits and, if any are given, replica digits."""
        pairs = zip(self.iters, (*digits, *copy), strict=False)
        return summed([*((it.axis, digit * it.stride) for it, digit in pairs), *self.offset])

    def span(self, axes: Collection[Axis]) -> Int:
        """Returns one more than the highest location, summed over `axes`."""
        iters = [it for it in self.iters if it.axis in axes]
        reach = sum((it.extent - 1) * maximum(it.stride, 0) for it in iters)
        return expanded(1 + reach + sum(x for axis, x in self.offset if axis in axes))

    def lowest(self, axis: Axis) -> Int:
        iters = [it for it in self.iters if it.axis == axis]
        reach = sum((it.extent - 1) * minimum(it.stride, 0) for it in iters)
        return expanded(reach + summed(self.offset).get(axis, 0))

    def in_memory(self) -> Parts:
        """Drops the iters and offsets that are on thread axes."""
        shard, replica = (
            tuple(it for it in iters if it.axis.is_memory()) for iters in (self.shard, self.replica)
        )
        return Parts(shard, replica, tuple(item for item in self.offset if item[0].is_memory()))

    def __add__(self, other: Parts | OnAxis | Int) -> Parts:
        if not isinstance(other, Parts):
            amount = other if isinstance(other, OnAxis) else integer(other, "an offset")
            other = Parts(offset=on_axis(amount).amounts)
        if self.shard and other.shard:
            raise LayoutError("a layout has one S[...]; list all its iters there")
        return Parts(
            self.shard + other.shard, self.replica + other.replica, self.offset + other.offset
        )

    __radd__ = __add__

    def __sub__(self, other: OnAxis | Int) -> Parts:
        return self + -other


class _Shard:
    def __getitem__(self, key: Any) -> Parts:
        """Reads `S[(8, 4):(4, 1)]`, `S[8:2]`, or `S[8, 4]` for dense strides."""
        return Parts(shard=_iters(key))


class _Replica:
    def __getitem__(self, key: Any) -> Parts:
        return Parts(replica=_iters(key))


S = _Shard()
R = _Replica()


def _iters(key: Any) -> tuple[Iter, ...]:
    if not isinstance(key, slice):
        shape = integers(as_tuple(key), "the extents")
        return tuple(map(Iter, shape, indexing.dense_strides(shape)))
    if key.step is not None or key.start is None or key.stop is None:
        raise LayoutError("expected extents:strides, such as S[(8, 64):(64, 1)]")
    extents, strides = as_tuple(key.start), as_tuple(key.stop)
    if len(extents) != len(strides):
        raise LayoutError(f"{len(extents)} extents need as many strides, not {len(strides)}")
    return tuple(map(_iter, extents, strides))


def _iter(extent: Int, stride: OnAxis | Int) -> Iter:
    amounts = on_axis(stride).amounts
    if len(amounts) != 1:
        raise LayoutError("a stride lies on one axis; give each axis an iter of its own")
    ((axis, amount),) = amounts
    return Iter(extent, amount, axis)


def dense_order(iters: Sequence[Iter]) -> list[int]:
    """Returns the positions of the iters that fill 0, 1, 2, ... with no gap, the fastest first."""
    left, order = dict(enumerate(iters)), []
    reached: Int = 1
    while found := [k for k, it in left.items() if are_equal(it.stride, reached)]:
        order.append(found[0])
        reached *= left.pop(found[0]).extent
    return order


def shortfalls(steps: Sequence[tuple[int, int]], limit: int) -> np.ndarray[Any, Any]:
    """Returns each d up to `limit` such that the (extent, stride) pairs reach their maximum - d."""
    reached = np.zeros(limit + 1, dtype=bool)
    reached[0] = True
    for extent, stride in steps:
        # Digits 0 to `covered` - 1 are done, and each pass doubles them.
        covered = 1
        while stride and covered < extent and covered * abs(stride) <= limit:
            more = min(covered, extent - covered)
            reached[more * abs(stride) :] |= reached[: -more * abs(stride)].copy()
            covered += more
    return np.flatnonzero(reached)


def iters_text(iters: Sequence[Iter]) -> str:
    extents = [str(it.extent) for it in iters]
    strides = [amount_text(it.stride, it.axis) for it in iters]
    if len(iters) == 1:
        return f"[{extents[0]}:{strides[0]}]"
    return f"[{tuple_text(extents)}:{tuple_text(strides)}]"


def amount_text(amount: Int, axis: Axis) -> str:
    is_compound = isinstance(amount, Expr) and amount.op is not Op.VARIABLE
    text = f"({amount})" if is_compound else str(amount)
    return text if axis == MEMORY else f"{text}@{axis}"


def defects(parts: Parts) -> Iterator[Int]:
    """Yields the conditions for an empty layout, a location out of range, and a collision."""
    yield is_empty(it.extent for it in parts.iters)
    yield any_of(
        *(lt(parts.lowest(axis), 0) for axis in parts.axes),
        *(lt(axis.limit, parts.span([axis])) for axis in parts.axes if axis.limit),
    )
    yield overlaps(parts)


def overlaps(parts: Parts) -> Int:
    """Returns the condition that two elements collide: their digits' differences cancel out."""
    iters = parts.iters
    reaches = [bounds(it.extent).hi - 1 for it in iters]
    deltas = [tree.variable(f"delta[{k}]", -reach, reach) for k, reach in enumerate(reaches)]
    limits = [
        all_of(lt(delta, it.extent), lt(-delta, it.extent))
        for delta, it in zip(deltas, iters, strict=True)
    ]
    moved = Parts(iters).point(deltas)
    differs = any_of(*(ne(delta, 0) for delta in deltas[: len(parts.shard)]))
    return all_of(*limits, differs, *(eq(distance, 0) for distance in moved.values()))
