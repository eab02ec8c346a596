"""`Buffer`: a shape and a dtype over a layout, with its addresses, its views and its bounds.

>>> tile = Buffer((8, 64), "f16", SwizzleLayout(3, 3, 3), elem_offset=512)
>>> tile.elem_offset_of([1, 0]), tile.byte_offset_of([1, 0])
(584, 1168)
>>> Buffer((4, 8), "f16")[1:3, 4:].permute(1, 0).layout
TileLayout(S[(4, 2):(1, 8)] + 12)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, cast, get_args

from layoutsmt.errors import InexactError, LayoutError, unknown_name
from layoutsmt.expr import tree
from layoutsmt.expr.data import entries
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, eq, le, lt, negate, product, substitute
from layoutsmt.layout import dtype as dtypes
from layoutsmt.layout import indexing, views
from layoutsmt.layout.arithmetic import Arithmetic
from layoutsmt.layout.axis import MEMORY, Axis, Point, row_axis
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.function import FunctionLayout, Layout, Placement, arithmetic_of
from layoutsmt.layout.indexing import Shape, any_index, constant, index_inside, integer, integers
from layoutsmt.layout.solver_checks import example, refuse_if
from layoutsmt.layout.tirx.iters import Parts, S, dense_order
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout, bare, is_bare
from layoutsmt.solver.model import Model
from layoutsmt.text import quote

Scope = Literal["shared", "global", "register", "tmem"]
# Returns the smallest values that meet a condition, first in the variables listed, if any do.
Find = Callable[[Int, Sequence[Expr]], Model | None]
_LayoutLike = Layout | SwizzleLayout | Parts | None
_Axes = int | Sequence[int]

SCOPE_ALIASES = {"smem": "shared", "shared.dyn": "shared", "gmem": "global"}
SCOPE_ALIASES |= {"rmem": "register", "local": "register"}
# Two rounds of `beyond_elements` are enough, unless the ends move with the symbols or the base.
_MAX_ROUNDS = 64
# How far one round looks, where nothing bounds an element's offset.
_MAX_REACH = 1 << 32


@dataclass(frozen=True, init=False)
class Buffer:
    """An array whose element is at the byte `base + size * (elem_offset + swizzle(offset))`.

    The layout is row-major by default. With `swizzles_address`, the byte is `swizzle(base + size *
    (elem_offset + offset))`, as TMA and wgmma compute it; the layout's swizzle is in elements
    either way. With `align`, `base` counts from an unknown multiple of that many bytes. Symbols
    take only the values that meet `given`. `inherited` is the arithmetic of the lambda or
    composition that the layout was derived from, and `parent` the root of a view.
    """

    shape: Shape
    dtype: DType
    layout: Layout
    elem_offset: Int
    scope: Scope
    base: Int
    align: int | None
    swizzles_address: bool
    given: Int
    inherited: Arithmetic | None
    parent: Buffer | None = field(compare=False, repr=False)

    def __init__(
        self,
        shape: Sequence[Int],
        dtype: str | DType,
        layout: _LayoutLike = None,
        *,
        elem_offset: Int = 0,
        scope: str | None = None,
        base: Int = 0,
        align: int | None = None,
        swizzles_address: bool = False,
        given: Int = 1,
        inherited: Arithmetic | None = None,
        parent: Buffer | None = None,
    ) -> None:
        shape = integers(shape, "the shape")
        layout = _layout(layout, shape)
        if align is not None and (align := constant(align, "align", least=1)).bit_count() != 1:
            raise LayoutError(f"an alignment is a power of two, not {align}")
        vars(self).update(  # The class is frozen.
            shape=shape,
            dtype=dtypes.dtype(dtype),
            layout=layout,
            elem_offset=integer(elem_offset, "elem_offset"),
            scope=_scope(scope, layout),
            base=integer(base, "the base"),
            align=align,
            swizzles_address=swizzles_address,
            given=given if isinstance(given, bool) else integer(given, "given"),
            inherited=inherited,
            parent=parent,
        )

    @property
    def root(self) -> Buffer:
        """Returns the buffer at the start of its chain of views."""
        return self.parent or self

    def _view(self, **changes: Any) -> Buffer:
        return replace(self, parent=self.root, **changes)

    @property
    def swizzle(self) -> SwizzleLayout | None:
        return self.layout.swizzle

    @property
    def address_period_bits(self) -> int:
        """Returns the period of a swizzle of byte addresses, or 0 if there is no such swizzle."""
        swizzle = self.swizzle
        return swizzle.size() * self.dtype.bits if swizzle and self.swizzles_address else 0

    @property
    def unswizzled(self) -> TileLayout | FunctionLayout:
        return self.layout.tile_layout if isinstance(self.layout, ComposeLayout) else self.layout

    @property
    def copies(self) -> Shape:
        """Returns the extents of the replica iters. Each index in them is one replica."""
        layout = self.unswizzled
        digits = layout.replica if isinstance(layout, TileLayout) else layout.copies
        return tuple(digit.extent for digit in digits)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.layout.axes

    @property
    def is_addressable(self) -> bool:
        """Says whether the elements have byte addresses that an instruction can use."""
        return self.scope in ("shared", "global") and set(self.axes) <= {MEMORY}

    def placement(self) -> Placement:
        """Returns the layout as a function on this shape, and raises unless the shape fits."""
        return Placement.of(self.layout, self.shape, self.given)

    def unswizzled_point(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Point:
        """Returns an element's location before the swizzle. `copy` picks a replica."""
        layout = self.unswizzled
        if isinstance(layout, FunctionLayout):
            return layout.point(at, copy)
        return layout.point(layout.digits(at, self.shape), copy)

    def bit_address(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Int:
        """Returns an address in bits, since a 4-bit element may start in the middle of a byte."""
        return self.bit_address_of_offset(self.unswizzled_point(at, copy).get(MEMORY, 0))

    def bit_address_of_offset(self, offset: Int) -> Int:
        """Returns the address, in bits, of an offset that is not yet swizzled."""
        bits, swizzle = self.dtype.bits, self.swizzle
        if swizzle and self.swizzles_address:
            offset += self.elem_offset
            byte: Int = swizzle.rescaled(bits, 8)(self.base + bits * offset // 8)
            return 8 * byte + bits * offset % 8
        return 8 * self.base + bits * (self.elem_offset + (swizzle(offset) if swizzle else offset))

    def elements_from_base(self, offset: Int) -> Int:
        """Applies the swizzle and `elem_offset` to an offset."""
        return (self.bit_address_of_offset(offset) - 8 * self.base) // self.dtype.bits

    def byte_address(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Int:
        return self.bit_address(at, copy) // 8

    def elem_offset_of(self, indices: Sequence[Int]) -> Int:
        """Returns an element's distance from the base, in elements, after any swizzle."""
        return self._bits_from_base(indices) // self.dtype.bits

    def byte_offset_of(self, indices: Sequence[Int]) -> Int:
        """Returns the distance from the base to the byte that an element starts in."""
        return self._bits_from_base(indices) // 8

    def _bits_from_base(self, indices: Sequence[Int]) -> Int:
        at = index_inside(indices, self.shape)
        self._require_linear_memory()
        if self.align:
            period_bytes = self.address_period_bits // 8
            cause = f"the offset depends on a base that is not aligned to {period_bytes} bytes"
            refuse_if(self.align < period_bytes, cause)
        offset = self.placement().point(at, ()).get(MEMORY, 0)
        return self.bit_address_of_offset(offset) - 8 * self.base

    def view(self, *shape: Any, layout: _LayoutLike = None) -> Buffer:
        """`view(2, -1)` reshapes, and `view("f32")` reads the same bytes as another type.

        With a `layout`, that takes the place of this buffer's, and must stay within its span.
        """
        if len(shape) == 1 and isinstance(shape[0], str | DType) and layout is None:
            return self._cast(dtypes.dtype(shape[0]))
        if layout is None:
            return self.reshape(*shape)
        return self._with_layout(shape, layout, from_zero=False)

    def local(self, *shape: Any, layout: _LayoutLike = None) -> Buffer:
        """Returns one thread's storage, in the order of its offsets, gaps included."""
        self._require_linear_memory()
        layout = S[self.layout.span(MEMORY)] if layout is None else layout
        # Registers count from 0. In memory, what is below the first element may be a neighbour's.
        return self._with_layout(shape, layout, from_zero=not self.is_addressable)

    def permute(self, *dims: Any) -> Buffer:
        return self.through(views.permuted(self.shape, views.listed(dims)))

    def __getitem__(self, key: Any) -> Buffer:
        return self.through(views.region(self.shape, key, self.given))

    # Indexing never raises IndexError, which is what Python's own iteration would wait for.
    __iter__ = None

    def reshape(self, *shape: Any) -> Buffer:
        view = views.reshaped(self.shape, views.listed(shape), self.given)
        if isinstance(self.layout, FunctionLayout):
            return self.through(view)
        return self._view(shape=view.shape)

    def flatten(self) -> Buffer:
        return self.reshape(-1)

    def flip(self, axis: _Axes | None = None) -> Buffer:
        return self.through(views.flipped(self.shape, axis))

    def squeeze(self, axis: _Axes | None = None) -> Buffer:
        return self.reshape(views.squeezed(self.shape, axis))

    def expand_dims(self, axis: _Axes) -> Buffer:
        return self.reshape(views.with_units(self.shape, axis))

    def broadcast_to(self, *shape: Any) -> Buffer:
        return self.through(views.broadcast(self.shape, views.listed(shape), self.given))

    def repeat(self, repeats: Int, axis: int | None = None) -> Buffer:
        if axis is None:
            return self.flatten().repeat(repeats, 0)
        return self.through(views.repeated(self.shape, repeats, axis, self.given))

    def tile(self, *reps: Any) -> Buffer:
        return self.through(views.tiled(self.shape, views.listed(reps), self.given))

    def through(self, view: views.View) -> Buffer:
        """Applies a view. The caller ensures that its coordinates stay inside this buffer."""
        layout, arithmetic = self.placement().viewed(view).layout(), self._arithmetic()
        inherited = arithmetic and arithmetic.viewed(view, self.shape)
        return self._view(shape=view.shape, layout=layout, inherited=inherited)

    def _arithmetic(self) -> Arithmetic | None:
        return self.inherited or arithmetic_of(self.layout)

    def _require_linear_memory(self) -> None:
        if others := [axis.name for axis in self.axes if axis.is_memory() and axis != MEMORY]:
            raise LayoutError(f"there is no one offset on {' and '.join(others)}; use layout.apply")

    def _with_layout(self, shape: Sequence[Any], layout: _LayoutLike, from_zero: bool) -> Buffer:
        self._require_linear_memory()
        self.placement()  # Raises unless the shape fits.
        wanted = integers(views.listed(shape), "the shape")
        layout = _layout(layout, wanted if wanted and -1 not in wanted else self.shape)
        whole = self._view(shape=(layout.size(),), layout=layout, inherited=None)
        if whole.swizzle != self.swizzle:
            whole = replace(whole, swizzles_address=False)
            if period := self.address_period_bits:
                # Elsewhere in the swizzle's period, the buffer's bytes are not those of its span.
                starts = 8 * self.base + self.elem_offset * self.dtype.bits, 8 * (self.align or 0)
                cause = f"the buffer's swizzle of bytes must start at a multiple of {period // 8}"
                refuse_if(any_of(*(x % period for x in starts)), cause, self.given)
        if isinstance(layout, FunctionLayout):
            whole = replace(whole, shape=layout.shape)
        whole._require_linear_memory()
        whole.placement()
        self._require_holds(whole, from_zero)
        return whole.reshape(*shape) if shape else whole

    def _require_holds(self, view: Buffer, from_zero: bool) -> None:
        """Raises unless the view's elements lie between this buffer's first and last."""
        base = self.base
        if self.address_period_bits and self.align:
            period_bytes = self.address_period_bits // 8
            phases = max(period_bytes // self.align, 1)
            base += self.align * tree.index(f"base / {self.align}", phases)
        parent, view = replace(self, base=base), replace(view, base=base)
        element = any_element(view)
        offset = view.elements_from_base(element.unswizzled.get(MEMORY, 0))
        cause = "the new layout leaves the buffer's span"

        def find(condition: Int, order: Sequence[Expr]) -> Model | None:
            return example(all_of(self.given, condition), cause, order)

        if from_zero:
            refuse_if(all_of(element.exists, lt(offset, self.elem_offset)), cause, self.given)
        for sign, side in [(-1, "past its last"), (1, "before its first")][: 2 - from_zero]:
            if model := beyond_elements(find, parent, sign, offset, element.exists):
                raise LayoutError(f"{cause}: offset {model(offset)} is {side} element")

    def _cast(self, new: DType) -> Buffer:
        placement, old = self.placement(), self.dtype
        if max(new.bits, old.bits) % min(new.bits, old.bits):
            raise LayoutError(f"the widths of {old} and {new} are not multiples of each other")
        if new.bits == old.bits:
            return self._view(dtype=new)
        if not self.shape:
            raise LayoutError("a buffer with no dimension cannot change its width; reshape it to 1")
        if new.bits < old.bits:
            count = old.bits // new.bits
            placement = placement.narrowed(count, row_axis(self.axes))
            elem_offset = self.elem_offset * count
            layout = placement.layout()
        else:
            count = new.bits // old.bits
            multiples = {"the last extent": self.shape[-1], "elem_offset": self.elem_offset}
            for what, value in multiples.items():
                refuse_if(value % count, f"{what} must be a multiple of {count}", self.given)
            if self.address_period_bits:
                # Otherwise the swizzle could move the halves of an element apart.
                cause = f"the base must be a multiple of {new.bits // 8} bytes"
                misfits = (x % (new.bits // 8) for x in (self.base, self.align or 0))
                refuse_if(any_of(*misfits), cause, self.given)
            placement, layout = _widened(self.layout, placement, count)
            elem_offset = self.elem_offset // count
        shape, steps = placement.shape, self._arithmetic()
        steps = steps and steps.cast(self.shape, old.bits, shape, new.bits)
        return self._view(
            shape=shape, dtype=new, layout=layout, elem_offset=elem_offset, inherited=steps
        )


def _widened(layout: Layout, placement: Placement, count: int) -> tuple[Placement, Layout]:
    """Widens by `pack`, which needs no solver, unless a lambda or an assumption is in the way."""
    if not isinstance(layout, FunctionLayout):
        with suppress(InexactError):
            shape = (*placement.shape[:-1], placement.shape[-1] // count)
            return replace(placement, shape=shape), layout.pack(count)
    wide = placement.widened(count)
    return wide, wide.layout()


def _layout(layout: _LayoutLike, shape: Shape) -> Layout:
    match layout:
        case None:
            return TileLayout(S[shape])
        case Parts():
            return TileLayout(layout)
        case SwizzleLayout() | ComposeLayout() if is_bare(layout):
            return bare(layout.swizzle, product(shape))
        case TileLayout() | ComposeLayout() | FunctionLayout():
            return layout
    raise LayoutError(f"expected a layout, not {quote(layout)}; `parse` reads one from text")


def _scope(name: str | None, layout: Layout) -> Scope:
    if name is None:
        is_tmem = any(axis.name in ("TLane", "TCol") for axis in layout.axes)
        # Each block of a pair has its own tensor memory.
        if any(x.is_thread() and not (is_tmem and x.subscope == "cta") for x in layout.axes):
            return "register"
        return "tmem" if is_tmem else "shared"
    word = str(name).strip().lower()
    if (word := SCOPE_ALIASES.get(word, word)) not in get_args(Scope):
        raise unknown_name("scope", word, get_args(Scope))
    return cast(Scope, word)


class Element(NamedTuple):
    """An unknown element and replica. Its variables are a tile's digits, to avoid divisions."""

    digits: tuple[Expr, ...]
    copy: tuple[Expr, ...]
    exists: Int
    at: Shape
    unswizzled: Point

    @property
    def variables(self) -> tuple[Expr, ...]:
        return self.digits + self.copy


def any_element(buffer: Buffer, prefix: str = "") -> Element:
    """Returns an unknown element. Two in one formula need two prefixes, to be independent."""
    layout = buffer.unswizzled
    copy, has_copy = any_index(f"{prefix}copy", buffer.copies)
    if isinstance(layout, FunctionLayout):
        at, has_at = any_index(f"{prefix}at", buffer.shape)
        own = indexing.reindex(at, buffer.shape, layout.shape)
        return Element(at, copy, all_of(has_at, has_copy), at, layout.point(own, copy))
    digits, has_digits = any_index(f"{prefix}digit", layout.extents)
    coordinates = indexing.reindex(digits, layout.extents, buffer.shape)
    exists = all_of(has_digits, has_copy)
    return Element(digits, copy, exists, coordinates, layout.point(digits, copy))


def beyond_elements(
    find: Find, buffer: Buffer, sign: int, offset: Int, active: Int, order: Sequence[Expr] = ()
) -> Model | None:
    """Finds where an offset from the base is below every element (`sign` 1), or above all (-1).

    The answer is exact. Only strides have a formula for the outermost element. For other layouts,
    this alternates two queries until one has no model: for an offset beyond the elements tried so
    far, and for an element as far out as that offset. It raises `InexactError` if that does not
    converge.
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
    unknowns = tree.variables(element.exists, place, offset)
    others = [x for x in unknowns if x not in element.variables] + entries(offset)
    tried = [*_candidate_ends(buffer, element, Model({}), Model({}))]
    tried += _occupant(buffer, element, offset)
    for _ in range(_MAX_ROUNDS):
        is_beyond = (negate(substitute(is_as_far, digits)) for digits in tried)
        if not (model := find(all_of(active, *is_beyond), order)):
            return None
        pinned = {x: model(x) for x in others}
        rivals, places = substitute(is_as_far, pinned), substitute(place, pinned)
        if not (found := _least(find, rivals, places, sign * model(offset))):
            return model
        tried += _candidate_ends(buffer, element, found, model)
    raise InexactError("the buffer's ends depend on too many unknowns")


def require_exact_span(buffer: Buffer) -> None:
    """Raises unless a symbolic swizzle's last block is full, so its rounded-up span is exact."""
    layout = buffer.layout
    if isinstance(layout, ComposeLayout) and not isinstance(span := layout.tile_layout.span(), int):
        block = layout.swizzle.block
        is_ragged = any_of(span % block, lt(_dense_run(layout.parts), block))
        cause = f"no formula gives the end of a swizzle whose last block of {block} is not full"
        refuse_if(is_ragged, cause, buffer.given)


def _candidate_ends(
    buffer: Buffer, element: Element, found: Model, symbols: Model
) -> Iterator[dict[Expr, Int]]:
    """Yields a model's digits, as numbers and then relative to the nearer end of each extent.

    The last row stays the outermost as a symbolic extent grows, though its number does not.
    """
    yield {x: found(x) for x in element.variables}
    layout = buffer.unswizzled
    extents = (layout.extents if isinstance(layout, TileLayout) else buffer.shape) + buffer.copies
    digits: dict[Expr, Int] = {}
    for x, extent in zip(element.variables, extents, strict=True):
        after = max(symbols(extent) - 1 - found(x), 0)
        digits[x] = tree.maximum(extent - 1 - after, 0) if after <= found(x) else found(x)
    yield digits


def _in_whole_blocks(buffer: Buffer, sign: int, offset: Int) -> Int:
    """Returns the condition that the offset is no further out than a full block of the swizzle.

    A swizzle permutes each such block, so this needs no XOR, which is hard on unbounded symbols.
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
    """Returns the length of a contiguous run of offsets that the tile starts and ends with."""
    return product(parts.iters[k].extent for k in dense_order(parts.iters))


def _occupant(buffer: Buffer, element: Element, offset: Int) -> Iterator[dict[Expr, Int]]:
    """Guesses the element that is at the offset itself, under a swizzle of a symbolic tile.

    Such a tile's outermost element moves with the symbols' low bits, and would take many rounds.
    """
    tile = buffer.unswizzled
    if not isinstance(tile, TileLayout) or isinstance(tile.size(), int):
        return
    # A swizzle is its own inverse.
    rest = buffer.elements_from_base(offset - buffer.elem_offset) - buffer.elem_offset
    rest -= tile.offset.get(MEMORY, 0)
    pairs = zip(tile.parts.iters, element.variables, strict=True)
    digits: dict[Expr, Int] = {}
    for it, x in sorted(pairs, key=lambda pair: -tree.bounds(pair[0].stride).hi):
        digits[x] = tree.maximum(tree.minimum(tree.floordiv(rest, it.stride), it.extent - 1), 0)
        rest -= digits[x] * it.stride
    yield digits


def _least(find: Find, condition: Int, value: Int, most: int) -> Model | None:
    """Finds a model with as small a `value` as it can. The condition implies value <= `most`."""
    floor = int(min(max(tree.bounds(value).lo, most - _MAX_REACH), most))
    height = tree.variable("offset of element", floor, most + 1)
    return find(all_of(condition, eq(height, tree.maximum(value, floor))), [height])
