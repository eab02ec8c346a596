"""`LinearLayout`: a map from hardware to elements that is linear over GF(2), as Triton's are.

With the bases 1, 2, 5, 10 on `m` and the shape (4, 4), offset 6 = 0b0110 holds element 2 ^ 5 = 7,
which is (1, 3). That direction is the reverse of every other layout here: `lowered` turns it round.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from layoutsmt.errors import LayoutError
from layoutsmt.expr import gf2
from layoutsmt.expr.tree import Int, index
from layoutsmt.layout.axis import MEMORY, Axis, Point
from layoutsmt.layout.function import FunctionLayout, ReplicaDigit
from layoutsmt.layout.indexing import Shape, any_index, flatten, tuple_text
from layoutsmt.layout.placement import Layout
from layoutsmt.layout.tirx.iters import Iter, Parts
from layoutsmt.layout.tirx.layouts import MAX_SWIZZLE_BITS, ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.text import quote

MAX_BITS = 40


@dataclass(frozen=True, slots=True)
class LinearLayout:
    """For each axis, the element that each bit of its index stands for, from the lowest bit up.

    An element is its row-major index in `shape`. A location holds the XOR of the bases of its set
    bits, so a basis that is zero, or that the others give, makes replicas.
    """

    shape: tuple[int, ...]
    bases: tuple[tuple[Axis, tuple[int, ...]], ...]

    def __post_init__(self) -> None:
        require_powers_of_two(self.shape)
        if len(self.columns) > MAX_BITS:
            raise LayoutError(f"the layout is too large: the limit is 2^{MAX_BITS} locations")
        if not all(0 <= basis < 1 << self.bits for basis in self.columns):
            raise LayoutError(f"a basis lies outside the shape {tuple_text(self.shape)}")

    @property
    def bits(self) -> int:
        return log2(prod(self.shape))

    @property
    def columns(self) -> tuple[int, ...]:
        """Every basis, axis after axis. A *place* is a location with its bits in this order."""
        return tuple(basis for _, bases in self.bases for basis in bases)

    @property
    def rank(self) -> int:
        return gf2.rank(self.columns)

    @property
    def has_replicas(self) -> bool:
        return self.rank < len(self.columns)

    def on(self, axis: Axis) -> tuple[int, ...]:
        return dict(self.bases).get(axis, ())

    def coordinates(self, element: int) -> tuple[int, ...]:
        return tuple(element // prod(self.shape[d + 1 :]) % n for d, n in enumerate(self.shape))

    def element_at(self, indices: Sequence[tuple[Sequence[int], Int]]) -> Shape:
        """The coordinates that some indices select, each from its own list of elements."""
        at: list[Int] = []
        for dim in range(len(self.shape)):
            parts = [([self.coordinates(b)[dim] for b in bases], x) for bases, x in indices]
            at.append(xor_sum(parts))
        return tuple(at)

    def inverse(self) -> tuple[int, ...]:
        """For each bit of an element, the place of its first replica."""
        if (places := gf2.inverse(self.columns, self.bits)) is None:
            span = gf2.Span.of(self.columns)
            missed = next(x for x in gf2.units(self.bits) if x not in span)
            raise LayoutError(
                f"no location holds element {tuple_text(self.coordinates(missed))}; the bases "
                f"must reach every element of the shape {tuple_text(self.shape)}"
            )
        return places

    def point(self, place: int) -> dict[Axis, int]:
        point = {}
        for axis, bases in self.bases:
            place, point[axis] = divmod(place, 1 << len(bases))
        return point

    def lowered(self) -> Layout:
        """From elements to locations: by strides and a swizzle if they can, else by a function."""
        places, copies = self.inverse(), gf2.Span.of(self.columns).kernel
        if tile := self._strided(places, copies):
            return tile
        if [axis for axis, _ in self.bases] == [MEMORY]:
            for swizzle in _likely_swizzles(places):
                if tile := self._strided(*(tuple(map(swizzle, x)) for x in (places, copies))):
                    return ComposeLayout(swizzle, tile)
        return self.as_function()

    def as_function(self) -> FunctionLayout:
        places, copies = self.inverse(), gf2.Span.of(self.columns).kernel
        at, copy = any_index("at", self.shape)[0], index("copy[0]", 1 << len(copies))
        indices = [*zip(self._by_dimension(places), at, strict=True), (copies, copy)]
        location: Point = {
            axis: xor_sum([([self.point(p)[axis] for p in group], x) for group, x in indices])
            for axis, _ in self.bases
        }
        replicas = (ReplicaDigit(copy, 1 << len(copies)),) if copies else ()
        return FunctionLayout(self.shape, at, tuple(location.items()), (), replicas)

    def _by_dimension(self, per_bit: Sequence[int]) -> list[Sequence[int]]:
        starts = [log2(prod(self.shape[dim + 1 :])) for dim in range(len(self.shape))]
        return [per_bit[at : at + log2(n)] for at, n in zip(starts, self.shape, strict=True)]

    def _strided(self, places: Sequence[int], copies: Sequence[int]) -> TileLayout | None:
        """Adding is XOR only while every bit has a place of its own."""
        if any(place.bit_count() != 1 for place in (*places, *copies)):
            return None
        groups = (self._iters(group) or [Iter(1, 1)] for group in self._by_dimension(places))
        shard = tuple(it for group in groups for it in group)
        return TileLayout(Parts(shard, tuple(self._iters(copies))))

    def _iters(self, places: Sequence[int]) -> list[Iter]:
        iters: list[Iter] = []
        for place in places:
            ((axis, stride),) = (item for item in self.point(place).items() if item[1])
            if iters and (iters[0].axis, iters[0].extent * iters[0].stride) == (axis, stride):
                iters[0] = Iter(2 * iters[0].extent, iters[0].stride, axis)
            else:
                iters.insert(0, Iter(2, stride, axis))
        return iters


def require_powers_of_two(shape: Sequence[int]) -> None:
    if prod(map(abs, shape)) > 1 << MAX_BITS:
        raise LayoutError(f"the shape is too large: the limit is 2^{MAX_BITS} elements")
    if any(extent < 1 or extent.bit_count() != 1 for extent in shape):
        raise LayoutError(f"each extent must be a power of two, unlike those of {quote(shape)}")


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def element(at: Sequence[int], shape: Sequence[int]) -> int:
    flat = flatten(at, shape)
    assert isinstance(flat, int)
    return flat


def xor_sum(indices: Sequence[tuple[Sequence[int], Int]]) -> Int:
    """The XOR of `gf2.combine(columns, x)` over the pairs, as an expression.

    Bits that move together become one field, and fields that share no bit are added. So a
    swizzle comes out as it would be written by hand, and strides have no XOR at all.
    """
    layers: list[tuple[int, Int]] = []
    for columns, x in indices:
        for source, target, width in _fields(columns):
            mask = (1 << width) - 1 << target
            value = x // (1 << source) % (1 << width) * (1 << target)
            free = next((i for i, (used, _) in enumerate(layers) if not used & mask), None)
            if free is None:
                layers.append((mask, value))
            else:
                layers[free] = layers[free][0] | mask, layers[free][1] + value
    total: Int = 0
    for _, value in layers:
        total ^= value
    return total


def _fields(columns: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each diagonal run of ones in the matrix: its first column, first row and length."""
    ones = {(i, j) for i, c in enumerate(columns) for j in range(c.bit_length()) if c >> j & 1}
    for i, j in sorted(ones):
        if (i - 1, j - 1) not in ones:
            yield i, j, next(n for n in range(1, len(ones) + 1) if (i + n, j + n) not in ones)


def _likely_swizzles(places: Sequence[int]) -> Iterator[SwizzleLayout]:
    """A swizzle gives each bit of its source field a place with two bits, one in each field."""
    mixed = sorted(place for place in places if place.bit_count() > 1)
    if mixed:
        low = log2(mixed[0] & -mixed[0])
        shift = log2(mixed[0]) - low
        if len(mixed) <= shift and low + len(mixed) + shift <= MAX_SWIZZLE_BITS:
            yield from (SwizzleLayout(low, len(mixed), shift, inner) for inner in (True, False))
