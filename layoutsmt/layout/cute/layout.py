"""CuTe's layouts: nested modes, each split with its leftmost part fastest.

>>> layout = Layout(((2, 2), 8), ((1, 16), 2))
>>> layout(3, 1), layout(7), layout.cosize()
(19, 19, 32)
>>> layout.to_tile()
TileLayout(S[(2, 2, 8):(16, 1, 2)])
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from layoutsmt.errors import LayoutError
from layoutsmt.expr.polynomial import expanded
from layoutsmt.expr.tree import Int, product
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.indexing import Shape, constant, integer, unflatten
from layoutsmt.layout.tirx.iters import Iter, Parts, amount_text
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.text import quote

Nested = Int | tuple["Nested", ...]


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Layout:
    """CuTe's `swizzle o offset o shape:stride`. With no strides, it is column-major."""

    shape: Nested
    stride: Nested
    swizzle: SwizzleLayout | None
    offset: Int

    def __init__(
        self, shape: Any, stride: Any = None, swizzle: SwizzleLayout | None = None, offset: Int = 0
    ) -> None:
        shape = _nested(shape, "an extent")
        extents = leaves(shape)
        if stride is None:
            strides = tuple(product(extents[:position]) for position in range(len(extents)))
        elif _is_congruent(shape, stride := _nested(stride, "a stride")):
            strides = leaves(stride)
        else:
            raise LayoutError(
                "the strides must be nested like the extents, one stride for each extent"
            )
        if not isinstance(swizzle, SwizzleLayout | None):
            raise LayoutError(f"expected a SwizzleLayout, not {quote(swizzle)}")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "stride", nested_like(shape, iter(strides)))
        object.__setattr__(self, "swizzle", swizzle)
        object.__setattr__(self, "offset", integer(offset, "the offset"))

    @property
    def modes(self) -> tuple[Layout, ...]:
        """Returns the top-level modes, without the swizzle and the offset."""
        if isinstance(self.shape, tuple) and isinstance(self.stride, tuple):
            return tuple(map(Layout, self.shape, self.stride))
        return (Layout(self.shape, self.stride),)

    @property
    def iters(self) -> tuple[Iter, ...]:
        """Returns every extent with its stride, the fastest first."""
        return tuple(map(Iter, leaves(self.shape), leaves(self.stride)))

    @property
    def mode_sizes(self) -> Shape:
        return tuple(product(leaves(mode.shape)) for mode in self.modes)

    def size(self) -> Int:
        return expanded(product(leaves(self.shape)))

    def cosize(self) -> Int:
        """Returns one more than the highest offset."""
        return self.to_tile().span()

    def __call__(self, *coords: Any) -> Int:
        """Returns the offset of an index or coordinate. One past the end extends the last mode."""
        offset = self.unswizzled(coords[0] if len(coords) == 1 else coords)
        return self.swizzle(offset) if self.swizzle else offset

    def unswizzled(self, coordinate: Any) -> Int:
        if not isinstance(coordinate, tuple | list):
            iters = self.iters[::-1]
            digits = unflatten(integer(coordinate, "an index"), [it.extent for it in iters])
            return self.offset + Parts(iters).point(digits).get(MEMORY, 0)
        if len(coordinate) != len(self.modes):
            raise LayoutError(f"expected {len(self.modes)} coordinates, not {len(coordinate)}")
        return self.offset + sum(map(Layout.unswizzled, self.modes, coordinate))

    def to_tile(self) -> TileLayout | ComposeLayout:
        """Returns the same map as a TIRx layout, on coordinates in `mode_sizes`."""
        shard = tuple(it for mode in self.modes for it in reversed(mode.iters))
        tile = TileLayout(Parts(shard) + self.offset)
        return ComposeLayout(self.swizzle, tile) if self.swizzle else tile

    def __repr__(self) -> str:
        prefixes = [_text(self.offset)] if self.swizzle or self.offset != 0 else []
        if self.swizzle:
            prefixes.insert(0, f"Sw<{self.swizzle.cute_arguments}>")
        return " o ".join([*prefixes, f"{_text(self.shape)}:{_text(self.stride)}"])


def make_layout(*modes: Layout) -> Layout:
    """Returns the layout that has these as its top-level modes."""
    if not all(isinstance(m, Layout) and not m.swizzle and m.offset == 0 for m in modes):
        raise LayoutError("each mode must be a cute.Layout with no swizzle and no offset")
    return Layout(tuple(mode.shape for mode in modes), tuple(mode.stride for mode in modes))


def ordered_layout(shape: Nested, order: Nested) -> Layout:
    """Returns a dense layout, in which a mode with a lower number in `order` is faster."""
    ranked = list(_ranked(shape, order))
    if len({rank for _, rank in ranked}) < len(ranked):
        raise LayoutError("two modes have one number in the order; give each its own")
    strides: Shape = ()
    for mode, rank in ranked:
        start = product(x for other, lower in ranked if lower < rank for x in leaves(other))
        strides += tuple(start * stride for stride in leaves(Layout(mode).stride))
    return Layout(shape, nested_like(shape, iter(strides)))


def _ranked(shape: Nested, order: Nested) -> Iterator[tuple[Nested, int]]:
    if not isinstance(order, tuple):
        yield shape, constant(order, "each entry of the order")
    elif isinstance(shape, tuple) and len(shape) == len(order):
        for mode, rank in zip(shape, order, strict=True):
            yield from _ranked(mode, rank)
    else:
        raise LayoutError("the order must have one number for each mode of the shape")


def flat_layout(iters: Sequence[Iter]) -> Layout:
    """Builds a layout from iters, the fastest first. With none, it has one element."""
    modes = [Layout(it.extent, it.stride) for it in iters] or [Layout(1, 0)]
    return make_layout(*modes) if len(modes) > 1 else modes[0]


def leaves(nested: Nested) -> Shape:
    if isinstance(nested, tuple):
        return tuple(leaf for item in nested for leaf in leaves(item))
    return (nested,)


def nested_like(pattern: Nested, items: Iterator[Nested]) -> Nested:
    """Returns `pattern`, with each of its leaves replaced by the next item."""
    if isinstance(pattern, tuple):
        return tuple(nested_like(part, items) for part in pattern)
    return next(items)


def _nested(value: Any, what: str) -> Nested:
    if isinstance(value, Iterable) and not isinstance(value, str):
        if not (items := tuple(_nested(item, what) for item in value)):
            raise LayoutError("a mode cannot be empty")
        return items
    return integer(value, what)


def _is_congruent(a: Nested, b: Nested) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_congruent, a, b))
    # Parentheses around one number may be arithmetic's, as in `(8,64):((N+8),1)`.
    return len(leaves(a)) == len(leaves(b)) == 1


def _text(nested: Nested) -> str:
    if isinstance(nested, tuple):
        return f"({','.join(map(_text, nested))})"
    return amount_text(nested, MEMORY)
