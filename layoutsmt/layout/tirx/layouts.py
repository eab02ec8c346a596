"""`TileLayout`: strided digits over named axes.

`SwizzleLayout`, an XOR of one field of an offset into another, and `ComposeLayout`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.polynomial import expanded
from layoutsmt.expr.tree import Int, product, variables
from layoutsmt.layout.axis import MEMORY, Axis, Point, summed
from layoutsmt.layout.indexing import Shape, flatten, integer, integers, reindex, unflatten
from layoutsmt.layout.tirx.iters import Iter, Parts, S, amount_text, iters_text
from layoutsmt.layout.tirx.methods import Algebra
from layoutsmt.text import quote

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


MAX_SWIZZLE_BITS = 24


@dataclass(frozen=True, slots=True, repr=False)
class SwizzleLayout(Algebra["ComposeLayout"]):
    """CuTe's `Swizzle<B, M, S>`, with the parameters in TVM's order: M, B, S.

    The low field is the B bits from bit M, and the high field is S bits above it. The high field
    is XORed into the low one or, without `swizzle_inner`, the reverse (CuTe's negative S). The
    fields do not overlap, so a swizzle is its own inverse.
    """

    per_element: int
    swizzle_len: int
    atom_len: int
    swizzle_inner: bool = True

    def __post_init__(self) -> None:
        for name in ("per_element", "swizzle_len", "atom_len"):
            value = integer(getattr(self, name), f"a swizzle's {name}")
            if not isinstance(value, int) or value < 0:
                raise LayoutError(f"a swizzle's {name} must be a constant from 0 up, not {value}")
            object.__setattr__(self, name, value)
        if self.swizzle_inner not in (True, False):
            raise LayoutError(f"swizzle_inner is {quote(self.swizzle_inner)}; use True or False")
        object.__setattr__(self, "swizzle_inner", bool(self.swizzle_inner))
        if self.atom_len < self.swizzle_len:
            raise LayoutError(
                f"the swizzle's fields overlap: its shift S = {self.atom_len} must be at least its "
                f"width B = {self.swizzle_len}. CuTe's order is B, M, S, and TIRx's is M, B, S"
            )
        if self.per_element + self.swizzle_len + self.atom_len > MAX_SWIZZLE_BITS:
            raise LayoutError(f"the swizzle is too large: B + M + S is at most {MAX_SWIZZLE_BITS}")

    @property
    def parts(self) -> Parts:
        return S[self.size()]

    @property
    def _swizzle(self) -> SwizzleLayout:
        return self

    def _over(self, parts: Parts, widening: tuple[int, int] = (1, 1)) -> ComposeLayout:
        wider, narrower = widening
        if self.swizzle_len and (wider * narrower).bit_count() != 1:
            raise InexactError("a swizzle moves bits, so the count must be a power of two")
        return ComposeLayout(self.rescaled(narrower, wider), TileLayout(parts))

    def __call__(self, offset: Any) -> Any:
        """The swizzled offset, for a number, an expression or an array."""
        low = 1 << self.per_element
        high = low << self.atom_len
        source, target = (high, low) if self.swizzle_inner else (low, high)
        return offset ^ offset // source % (1 << self.swizzle_len) * target

    def apply(self, *coords: Int, shape: Sequence[Int] | None = None) -> dict[str, Int]:
        at = integers(coords, "the coordinates")
        extents = (self.size(),) if shape is None else integers(shape, "the shape")
        if len(at) != len(extents):
            raise LayoutError(f"expected {len(extents)} coordinates, not {len(at)}")
        return {MEMORY.name: self(flatten(at, extents))}

    def size(self) -> int:
        """The period: every aligned block of this many offsets is permuted in the same way."""
        return 1 << self.per_element + self.swizzle_len + self.atom_len

    @property
    def block(self) -> int:
        """No offset leaves its aligned block of this many."""
        return self.size() >> (self.atom_len if self.swizzle_inner else 0)

    def span(self) -> int:
        return self.size()

    def rescaled(self, from_bits: int, to_bits: int) -> SwizzleLayout:
        """The same permutation of memory, on offsets that count units of another width."""
        per_element = self.per_element + from_bits.bit_length() - to_bits.bit_length()
        if per_element < 0 and self.swizzle_len:
            raise InexactError(
                f"the swizzle moves runs of {1 << self.per_element}, so it would split an element "
                f"that is {to_bits // from_bits} times as wide"
            )
        return replace(self, per_element=max(per_element, 0))

    def __repr__(self) -> str:
        return f"SwizzleLayout({_arguments(self)})"


def _arguments(swizzle: SwizzleLayout, *middle: str) -> str:
    numbers = map(str, (swizzle.per_element, swizzle.swizzle_len, swizzle.atom_len))
    flag = () if swizzle.swizzle_inner else ("swizzle_inner=False",)
    return ", ".join((*numbers, *middle, *flag))


@dataclass(frozen=True, slots=True, init=False, repr=False)
class ComposeLayout(Algebra["ComposeLayout"]):
    """A tile layout on `m`, then a swizzle. The tile's offset is added before the XOR."""

    swizzle: SwizzleLayout
    tile_layout: TileLayout

    @overload
    def __init__(self, swizzle: SwizzleLayout, tile_layout: TileLayout, /) -> None: ...

    @overload
    def __init__(
        self,
        per_element: int,
        swizzle_len: int,
        atom_len: int,
        tile_layout: TileLayout,
        swizzle_inner: bool = True,
    ) -> None: ...

    def __init__(self, *args: Any, **keywords: Any) -> None:
        """Takes the arguments of TVM 0.25, or those of 0.26 and later."""
        is_pair = "swizzle" in keywords or (bool(args) and isinstance(args[0], SwizzleLayout))
        try:
            swizzle, tile = (_pair if is_pair else _spelt_out)(*args, **keywords)
        except TypeError:
            raise LayoutError("ComposeLayout takes (swizzle, tile) or (M, B, S, tile)") from None
        tile = TileLayout(tile) if isinstance(tile, Parts) else tile
        if not isinstance(swizzle, SwizzleLayout) or not isinstance(tile, TileLayout):
            raise LayoutError("ComposeLayout takes a SwizzleLayout and a TileLayout")
        if not tile.is_in_memory():
            raise LayoutError("a swizzle permutes memory, so its tile may use no axis but m")
        object.__setattr__(self, "swizzle", swizzle)
        object.__setattr__(self, "tile_layout", tile)

    @property
    def parts(self) -> Parts:
        return self.tile_layout.parts

    @property
    def _swizzle(self) -> SwizzleLayout:
        return self.swizzle

    def _over(self, parts: Parts, widening: tuple[int, int] = (1, 1)) -> ComposeLayout:
        return self.swizzle._over(parts, widening)

    @property
    def per_element(self) -> int:
        return self.swizzle.per_element

    @property
    def swizzle_len(self) -> int:
        return self.swizzle.swizzle_len

    @property
    def atom_len(self) -> int:
        return self.swizzle.atom_len

    @property
    def swizzle_inner(self) -> bool:
        return self.swizzle.swizzle_inner

    def apply(self, *coords: Int, shape: Sequence[Int] | None = None) -> dict[str, Int]:
        offset = self.tile_layout.apply(*coords, shape=shape).get(MEMORY.name, 0)
        return {MEMORY.name: self.swizzle(offset)}

    def size(self, axis: Axis | str | None = None) -> Int:
        return self.tile_layout.size(axis)

    def span(self, axis: Axis | str | None = None) -> Int:
        """One more than the highest offset, which the swizzle may move past the tile's own.

        With symbols, this is the tile's span rounded up to the block that the swizzle stays in:
        room enough to allocate, but no bound to hold an access to.
        """
        span = self.tile_layout.span(axis)
        if axis is not None and Axis.get(axis) != MEMORY:
            return span
        swizzle, block = self.swizzle, self.swizzle.block
        iters = self.tile_layout.shard + self.tile_layout.replica
        steps = [(it.extent, it.stride) for it in iters]
        numbers = [(e, s) for e, s in steps if isinstance(e, int) and isinstance(s, int)]
        if not isinstance(span, int) or len(numbers) < len(steps):
            return (span + block - 1) // block * block
        start, top = divmod(span - 1, block)
        # The swizzle repeats, so the arithmetic can be done within its first period.
        period_start, block_start = divmod(start * block, swizzle.size())
        highest = swizzle(block_start + top - _shortfalls(numbers, top)).max()
        return period_start * swizzle.size() + int(highest) + 1

    def __str__(self) -> str:
        return f"ComposeLayout({_arguments(self.swizzle, repr(self.tile_layout))})"

    __repr__ = __str__


def _pair(swizzle: Any, tile_layout: Any) -> tuple[Any, Any]:
    return swizzle, tile_layout


def _spelt_out(
    per_element: int, swizzle_len: int, atom_len: int, tile_layout: Any, swizzle_inner: bool = True
) -> tuple[Any, Any]:
    return SwizzleLayout(per_element, swizzle_len, atom_len, swizzle_inner), tile_layout


def _shortfalls(steps: Sequence[tuple[int, int]], limit: int) -> np.ndarray[Any, Any]:
    """Every distance, up to `limit`, that an offset can be below the highest one."""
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


def bare(swizzle: SwizzleLayout, size: Int) -> ComposeLayout:
    """A swizzle on its own, as the layout of `size` consecutive elements."""
    return ComposeLayout(swizzle, TileLayout(S[size]))


def is_bare(layout: ComposeLayout) -> bool:
    """TVM 0.26 and later spell a swizzle on its own as one over `S[period:1]`."""
    return layout == bare(layout.swizzle, layout.swizzle.size())
