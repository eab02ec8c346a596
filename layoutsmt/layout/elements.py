"""A buffer's elements as unknowns, and whether an offset can lie beyond them all."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from layoutsmt.errors import InexactError
from layoutsmt.expr.polynomial import are_equal
from layoutsmt.expr.tree import (
    Expr,
    Int,
    all_of,
    any_of,
    bounds,
    eq,
    floordiv,
    le,
    lt,
    maximum,
    minimum,
    negate,
    product,
    substitute,
    variable,
    variables,
)
from layoutsmt.layout.axis import MEMORY, Point
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import Shape, any_index, reindex
from layoutsmt.layout.queries import refuse
from layoutsmt.layout.tirx.iters import Parts
from layoutsmt.layout.tirx.layouts import ComposeLayout, TileLayout
from layoutsmt.solver.model import Model

if TYPE_CHECKING:
    from layoutsmt.layout.buffer import Addressing

# Two are enough, unless the outermost element changes with the symbols or the base.
_MAX_ROUNDS = 64
# How far one round looks, where nothing bounds an element's offset.
_MAX_REACH = 1 << 32

# The smallest values that meet a condition, first in the variables listed, or None if none do.
Find = Callable[[Int, Sequence[Expr]], Model | None]


class Element(NamedTuple):
    """Any copy of any element. Its unknowns are a tile's digits, so no formula has to divide."""

    digits: tuple[Expr, ...]
    copy: tuple[Expr, ...]
    exists: Int
    at: Shape
    unswizzled: Point

    @property
    def variables(self) -> tuple[Expr, ...]:
        return self.digits + self.copy


def any_element(buffer: "Addressing", prefix: str = "") -> Element:
    """Two elements in one formula need two prefixes, or they would share their unknowns."""
    layout = buffer.unswizzled
    copy, has_copy = any_index(f"{prefix}copy", buffer.copies)
    if isinstance(layout, FunctionLayout):
        at, has_at = any_index(f"{prefix}at", buffer.shape)
        own = reindex(at, buffer.shape, layout.shape)
        return Element(at, copy, all_of(has_at, has_copy), at, layout.point(own, copy))
    digits, has_digits = any_index(f"{prefix}digit", layout.extents)
    coordinates = reindex(digits, layout.extents, buffer.shape)
    exists = all_of(has_digits, has_copy)
    return Element(digits, copy, exists, coordinates, layout.point(digits, copy))


def beyond_elements(
    find: Find,
    buffer: "Addressing",
    sign: int,
    offset: Int,
    active: Int,
    order: Sequence[Expr] = (),
) -> Model | None:
    """Where an offset from the base is below every element (`sign` 1), or above them all (-1).

    The answer is exact. Only strides have a formula for the outermost element. For the rest, this
    asks for an offset beyond the elements tried so far, and then for an element that is as far out
    as that offset, until one of the two questions has no answer. If none comes: `InexactError`.
    """
    if isinstance(buffer.layout, TileLayout):
        parts = buffer.layout.parts
        end = parts.lowest(MEMORY) if sign > 0 else parts.span([MEMORY]) - 1
        return find(all_of(active, lt(sign * offset, sign * (buffer.elem_offset + end))), order)
    active = all_of(active, negate(_in_whole_blocks(buffer, sign, offset)))
    if not find(active, order):
        return None
    element = any_element(buffer, "outermost ")
    place = sign * buffer.elements_from_base(element.unswizzled.get(MEMORY, 0))
    is_as_far = all_of(element.exists, le(place, sign * offset))
    others = [x for x in variables(element.exists, place, offset) if x not in element.variables]
    tried = [*_likely(buffer, element, Model({}), Model({})), *_occupant(buffer, element, offset)]
    for _ in range(_MAX_ROUNDS):
        is_beyond = (negate(substitute(is_as_far, digits)) for digits in tried)
        if not (model := find(all_of(active, *is_beyond), order)):
            return None
        pinned = {x: model(x) for x in others}
        rivals, places = substitute(is_as_far, pinned), substitute(place, pinned)
        if not (found := _least(find, rivals, places, sign * model(offset))):
            return model
        tried += _likely(buffer, element, found, model)
    raise InexactError("the buffer's ends depend on too many unknowns")


def require_exact_span(buffer: "Addressing") -> None:
    """With symbols, a swizzle's span is rounded up. That is exact if its last block is full."""
    layout = buffer.layout
    if isinstance(layout, ComposeLayout) and not isinstance(span := layout.tile_layout.span(), int):
        block = layout.swizzle.block
        is_ragged = any_of(span % block, lt(_dense_run(layout.parts), block))
        cause = f"no formula gives the end of a swizzle whose last block of {block} is not full"
        refuse(is_ragged, cause, buffer.given)


def _likely(
    buffer: "Addressing", element: Element, found: Model, symbols: Model
) -> Iterator[dict[Expr, Int]]:
    """The digits that were found, and the same counted from the nearer end of each extent.

    The last row stays the outermost as a symbolic extent grows, though its number does not.
    """
    yield {x: found(x) for x in element.variables}
    layout = buffer.unswizzled
    extents = (
        *(layout.extents if isinstance(layout, TileLayout) else buffer.shape),
        *buffer.copies,
    )
    digits: dict[Expr, Int] = {}
    for x, extent in zip(element.variables, extents, strict=True):
        after = max(symbols(extent) - 1 - found(x), 0)
        digits[x] = maximum(extent - 1 - after, 0) if after <= found(x) else found(x)
    yield digits


def _in_whole_blocks(buffer: "Addressing", sign: int, offset: Int) -> Int:
    """Whether the offset is no further out than a block of the swizzle that the tile fills.

    A swizzle permutes each such block, so this needs no XOR, on which unbounded symbols founder.
    """
    if not isinstance(layout := buffer.layout, ComposeLayout):
        return 0
    bits, parts = buffer.dtype.bits, layout.parts
    origin = 8 * buffer.base + bits * buffer.elem_offset if buffer.swizzles_address else 0
    block = bits * layout.swizzle.block
    # Negated, the lower end is an upper one.
    end = -sign * (origin + bits * (parts.lowest(MEMORY) if sign > 0 else parts.span([MEMORY])))
    start = -sign * (origin + bits * (offset - buffer.elem_offset + (sign > 0)))
    is_filled = le(end % block + block, bits * _dense_run(parts))
    return all_of(eq(origin % bits, 0), is_filled, lt(start, end - end % block))


def _dense_run(parts: Parts) -> Int:
    """A number of consecutive offsets that the tile has at each of its ends."""
    left, run = list(parts.shard + parts.replica), product(())
    while found := next((it for it in left if are_equal(it.stride, run)), None):
        left.remove(found)
        run *= found.extent
    return run


def _occupant(buffer: "Addressing", element: Element, offset: Int) -> Iterator[dict[Expr, Int]]:
    """A guess at the element that is at the offset itself, under a swizzle of a symbolic tile.

    That one's outermost element moves with the symbols' low bits, and would take many rounds.
    """
    tile = buffer.unswizzled
    if not isinstance(tile, TileLayout) or isinstance(tile.size(), int):
        return
    # A swizzle is its own inverse.
    rest = buffer.elements_from_base(offset - buffer.elem_offset) - buffer.elem_offset
    rest -= tile.offset.get(MEMORY, 0)
    pairs = zip(tile.shard + tile.replica, element.variables, strict=True)
    digits: dict[Expr, Int] = {}
    for it, x in sorted(pairs, key=lambda pair: -bounds(pair[0].stride).hi):
        digits[x] = maximum(minimum(floordiv(rest, it.stride), it.extent - 1), 0)
        rest -= digits[x] * it.stride
    yield digits


def _least(find: Find, condition: Int, value: Int, most: int) -> Model | None:
    """Meets a condition that holds `value` to `most` at most, with as small a value as is found."""
    floor = int(min(max(bounds(value).lo, most - _MAX_REACH), most))
    height = variable("offset of element", floor, most + 1)
    return find(all_of(condition, eq(height, maximum(value, floor))), [height])
