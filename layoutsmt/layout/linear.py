"""`LinearLayout`: Triton's map from hardware locations to elements, which is linear over GF(2).

With the bases 1, 2, 5, 10 on `m`, offset 6 = 0b0110 holds element 2 ^ 5 = 7, which is (1, 3). That
direction is the reverse of every other layout here, and `lowered` inverts it:

>>> layout = LinearLayout((4, 4), ((MEMORY, (1, 2, 5, 10)),)).lowered()
>>> layout.apply(1, 3), layout.swizzle
({'m': 6}, SwizzleLayout(0, 2, 2))
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod

from layoutsmt.errors import LayoutError
from layoutsmt.expr import gf2
from layoutsmt.expr.tree import Int, index
from layoutsmt.layout.axis import MEMORY, Axis, Point
from layoutsmt.layout.function import FunctionLayout, Layout, ReplicaDigit
from layoutsmt.layout.indexing import Shape, any_index, tuple_text
from layoutsmt.layout.tirx.canonical import merged
from layoutsmt.layout.tirx.iters import Iter, Parts
from layoutsmt.layout.tirx.layouts import MAX_SWIZZLE_BITS, ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.text import quote

MAX_BITS = 40


@dataclass(frozen=True, slots=True)
class LinearLayout:
    """Lists, for each axis, the *basis* of each bit of its index, from the lowest bit up.

    A basis is an element's row-major index in `shape`. A location holds the XOR of the bases of its
    set bits, so a basis that is zero, or that depends on the others, makes replicas.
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
        """Returns the GF(2) matrix. A *place* is a location with its bits packed in this order."""
        return tuple(basis for _, bases in self.bases for basis in bases)

    @property
    def has_replicas(self) -> bool:
        return gf2.rank(self.columns) < len(self.columns)

    def on(self, axis: Axis) -> tuple[int, ...]:
        return dict(self.bases).get(axis, ())

    def coordinates(self, element: int) -> tuple[int, ...]:
        return tuple(element // prod(self.shape[d + 1 :]) % n for d, n in enumerate(self.shape))

    def element_at(self, indices: Sequence[tuple[Sequence[int], Int]]) -> Shape:
        """Returns the coordinates of the element that some (bases, index) pairs select."""
        return tuple(
            gf2.xor_sum(([self.coordinates(b)[dim] for b in bases], x) for bases, x in indices)
            for dim in range(len(self.shape))
        )

    def inverse(self) -> tuple[int, ...]:
        """Returns, for each bit of an element, the place of its first replica."""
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
        """Inverts the map: to strides and a swizzle if they can express it, else to a function."""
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
            axis: gf2.xor_sum([([self.point(p)[axis] for p in group], x) for group, x in indices])
            for axis, _ in self.bases
        }
        replicas = (ReplicaDigit(copy, 1 << len(copies)),) if copies else ()
        return FunctionLayout(self.shape, at, tuple(location.items()), (), replicas)

    def _by_dimension(self, per_bit: Sequence[int]) -> list[Sequence[int]]:
        starts = [log2(prod(self.shape[dim + 1 :])) for dim in range(len(self.shape))]
        return [per_bit[at : at + log2(n)] for at, n in zip(starts, self.shape, strict=True)]

    def _strided(self, places: Sequence[int], copies: Sequence[int]) -> TileLayout | None:
        """Returns strides if the matrix only permutes bits, since then its XORs are additions."""
        if any(place.bit_count() != 1 for place in (*places, *copies)):
            return None
        groups = (self._iters(group) or (Iter(1, 1),) for group in self._by_dimension(places))
        return TileLayout(Parts(tuple(chain(*groups)), self._iters(copies)))

    def _iters(self, places: Sequence[int]) -> tuple[Iter, ...]:
        steps = (item for place in reversed(places) for item in self.point(place).items())
        return merged(Iter(2, stride, axis) for axis, stride in steps if stride)


def require_powers_of_two(shape: Sequence[int]) -> None:
    if prod(map(abs, shape)) > 1 << MAX_BITS:
        raise LayoutError(f"the shape is too large: the limit is 2^{MAX_BITS} elements")
    if any(extent < 1 or extent.bit_count() != 1 for extent in shape):
        raise LayoutError(f"each extent must be a power of two, unlike those of {quote(shape)}")


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def dense_bases(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """Returns the bases that count through these dimensions, the first one fastest."""
    return [prod(shape[dim + 1 :]) << bit for dim in order for bit in range(log2(shape[dim]))]


def element(at: Sequence[int], shape: Sequence[int]) -> int:
    """Returns the row-major index of some coordinates."""
    return sum(x * prod(shape[dim + 1 :]) for dim, x in enumerate(at))


def _likely_swizzles(places: Sequence[int]) -> Iterator[SwizzleLayout]:
    """Guesses swizzles from the places with two bits set: one bit in each of the two fields."""
    mixed = sorted(place for place in places if place.bit_count() > 1)
    if mixed:
        low = log2(mixed[0] & -mixed[0])
        shift = log2(mixed[0]) - low
        if len(mixed) <= shift and low + len(mixed) + shift <= MAX_SWIZZLE_BITS:
            yield from (SwizzleLayout(low, len(mixed), shift, inner) for inner in (True, False))
