"""`Buffer`, and its views: other buffers over the same storage.

What a buffer is made of, and the addresses that follow from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, get_args

from layoutsmt.errors import InexactError, LayoutError, unknown_name
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, index, inside, lt, ne, product
from layoutsmt.layout import dtype as dtypes
from layoutsmt.layout import views
from layoutsmt.layout.axis import MEMORY, Axis, Point, row_axis
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.elements import any_element, beyond_elements
from layoutsmt.layout.function import Arithmetic, FunctionLayout, arithmetic_of
from layoutsmt.layout.indexing import Shape, any_index, constant, integer, integers, tuple_text
from layoutsmt.layout.placement import Layout, Placement
from layoutsmt.layout.queries import example, refuse
from layoutsmt.layout.tirx.iters import Parts, S
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout, bare, is_bare
from layoutsmt.solver.model import Model
from layoutsmt.text import quote

Scope = Literal["shared", "global", "register", "tmem"]

SCOPE_ALIASES = {"smem": "shared", "shared.dyn": "shared", "gmem": "global"}
SCOPE_ALIASES |= {"rmem": "register", "local": "register"}


@dataclass(frozen=True)
class Addressing:
    """An element's byte address is `base + size * (elem_offset + swizzle(offset))`.

    With `swizzles_address` it is `swizzle(base + size * (elem_offset + offset))`, as TMA and wgmma
    compute it. The layout's swizzle is in elements either way. With `align`, `base` counts from
    an unknown multiple of that many bytes. Symbols take only the values that meet `given`.
    `inherited` is the arithmetic of the lambda or composition that the layout was derived from.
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

    @property
    def swizzle(self) -> SwizzleLayout | None:
        return None if isinstance(self.layout, TileLayout) else self.layout.swizzle

    @property
    def unswizzled(self) -> TileLayout | FunctionLayout:
        return self.layout.tile_layout if isinstance(self.layout, ComposeLayout) else self.layout

    @property
    def copies(self) -> Shape:
        """The extents of the digits that number an element's replicas."""
        layout = self.unswizzled
        digits = layout.replica if isinstance(layout, TileLayout) else layout.copies
        return tuple(digit.extent for digit in digits)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.unswizzled.axes

    @property
    def is_addressable(self) -> bool:
        """Whether its elements have byte addresses that an instruction can use."""
        return self.scope in ("shared", "global") and set(self.axes) <= {MEMORY}

    def unswizzled_point(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Point:
        """Where the tile puts an element. `copy` has one digit per replica iter."""
        layout = self.unswizzled
        if isinstance(layout, FunctionLayout):
            return layout.point(at, copy)
        return layout.point(layout.digits(at, self.shape), copy)

    def bit_address(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Int:
        """Addresses are in bits because a 4-bit element may start in the middle of a byte."""
        return self.bit_address_of_offset(self.unswizzled_point(at, copy).get(MEMORY, 0))

    def bit_address_of_offset(self, offset: Int) -> Int:
        """The address of an offset that is not yet swizzled."""
        bits, swizzle = self.dtype.bits, self.swizzle
        if swizzle and self.swizzles_address:
            offset += self.elem_offset
            byte: Int = swizzle.rescaled(bits, 8)(self.base + bits * offset // 8)
            return 8 * byte + bits * offset % 8
        return 8 * self.base + bits * (self.elem_offset + (swizzle(offset) if swizzle else offset))

    def elements_from_base(self, offset: Int) -> Int:
        """Where an offset ends up, after the swizzle and `elem_offset`."""
        return (self.bit_address_of_offset(offset) - 8 * self.base) // self.dtype.bits

    def byte_address(self, at: Sequence[Int], copy: Sequence[Int] = ()) -> Int:
        return self.bit_address(at, copy) // 8


_LayoutLike = Layout | SwizzleLayout | Parts | None
_Axes = int | Sequence[int]


class Buffer(Addressing):
    """A shape and a dtype over a layout, which is row-major by default."""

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
    ) -> None:
        shape = integers(shape, "the shape")
        layout = _layout(layout, shape)
        if align is not None and (align := constant(align, "align", least=1)).bit_count() != 1:
            raise LayoutError(f"an alignment is a power of two, not {align}")
        super().__init__(
            shape,
            dtypes.dtype(dtype),
            layout,
            integer(elem_offset, "elem_offset"),
            _scope(scope, layout),
            integer(base, "the base"),
            align,
            swizzles_address,
            given,
            inherited,
        )

    def elem_offset_of(self, indices: Sequence[Int]) -> Int:
        """An element's distance from the base, in elements, after any swizzle."""
        return self._bits_from_base(indices) // self.dtype.bits

    def byte_offset_of(self, indices: Sequence[Int]) -> Int:
        """The distance from the base to the byte that an element starts in."""
        return self._bits_from_base(indices) // 8

    def _bits_from_base(self, indices: Sequence[Int]) -> Int:
        at = integers(indices, "the indices")
        if len(at) != len(self.shape) or inside(at, self.shape) == 0:
            raise LayoutError(f"{tuple_text(at)} is not inside the shape {tuple_text(self.shape)}")
        self._require_linear_memory()
        if self.swizzle and self.swizzles_address and self.align:
            period_bytes = self.swizzle.size() * self.dtype.bits // 8
            cause = f"the offset depends on a base that is not aligned to {period_bytes} bytes"
            refuse(self.align < period_bytes, cause)
        offset = self._placement().point(at, ()).get(MEMORY, 0)
        return self.bit_address_of_offset(offset) - 8 * self.base

    def view(self, *shape: Any, layout: _LayoutLike = None) -> Buffer:
        """`view(2, -1)` reshapes, and `view("f32")` reads the same bytes as another type.

        With a `layout`, that takes the place of this buffer's, and must stay within its span.
        """
        if len(shape) == 1 and isinstance(shape[0], str | DType) and layout is None:
            return self._cast(dtypes.dtype(shape[0]))
        if layout is None:
            return self.reshape(*shape)
        return self._relaid(shape, layout, from_zero=False)

    def local(self, *shape: Any, layout: _LayoutLike = None) -> Buffer:
        """One thread's storage, in the order of its offsets, gaps included."""
        self._require_linear_memory()
        layout = S[self.layout.span(MEMORY)] if layout is None else layout
        # Registers count from 0. In memory, what is below the first element may be a neighbour's.
        return self._relaid(shape, layout, from_zero=not self.is_addressable)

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
        return replace(self, shape=view.shape)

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
        """For a view whose coordinates are known to stay inside this buffer."""
        layout, arithmetic = self._placement().viewed(view).layout(), self._arithmetic()
        inherited = arithmetic and arithmetic.viewed(view, self.shape)
        return replace(self, shape=view.shape, layout=layout, inherited=inherited)

    def _arithmetic(self) -> Arithmetic | None:
        return self.inherited or arithmetic_of(self.layout)

    def _placement(self) -> Placement:
        return Placement.of(self.layout, self.shape, self.given)

    def _require_linear_memory(self) -> None:
        if others := [axis.name for axis in self.axes if axis.is_memory() and axis != MEMORY]:
            raise LayoutError(f"there is no one offset on {' and '.join(others)}; use layout.apply")

    def _relaid(self, shape: Sequence[Any], layout: _LayoutLike, from_zero: bool) -> Buffer:
        self._require_linear_memory()
        self._placement()  # Raises unless the shape fits.
        wanted = integers(views.listed(shape), "the shape")
        layout = _layout(layout, wanted if wanted and -1 not in wanted else self.shape)
        whole = replace(self, shape=(layout.size(),), layout=layout, inherited=None)
        if self.swizzle and self.swizzles_address and whole.swizzle != self.swizzle:
            # Elsewhere in the swizzle's period, the buffer's bytes are not those of its span.
            period_bits = self.swizzle.size() * self.dtype.bits
            starts = 8 * self.base + self.elem_offset * self.dtype.bits, 8 * (self.align or 0)
            cause = f"the buffer's swizzle of bytes must start at a multiple of {period_bits // 8}"
            refuse(any_of(*(x % period_bits for x in starts)), cause, self.given)
        if whole.swizzle != self.swizzle:
            whole = replace(whole, swizzles_address=False)
        if isinstance(layout, FunctionLayout):
            whole = replace(whole, shape=layout.shape)
        whole._require_linear_memory()
        whole._placement()
        self._require_holds(whole, from_zero)
        return whole.reshape(*shape) if shape else whole

    def _require_holds(self, view: Buffer, from_zero: bool) -> None:
        """Raises unless the view's elements lie between this buffer's first and last."""
        base = self.base
        if self.swizzle and self.swizzles_address and self.align:
            period_bytes = self.swizzle.size() * self.dtype.bits // 8
            base += self.align * index(f"base / {self.align}", max(period_bytes // self.align, 1))
        parent, view = replace(self, base=base), replace(view, base=base)
        element = any_element(view)
        offset = view.elements_from_base(element.unswizzled.get(MEMORY, 0))
        cause = "the new layout leaves the buffer's span"

        def find(condition: Int, order: Sequence[Expr]) -> Model | None:
            return example(all_of(self.given, condition), cause, order)

        if from_zero:
            refuse(all_of(element.exists, lt(offset, self.elem_offset)), cause, self.given)
        for sign, side in [(-1, "past its last"), (1, "before its first")][: 2 - from_zero]:
            if model := beyond_elements(find, parent, sign, offset, element.exists):
                raise LayoutError(f"{cause}: offset {model(offset)} is {side} element")

    def _cast(self, new: DType) -> Buffer:
        placement, old = self._placement(), self.dtype
        if new.bits == old.bits:
            return replace(self, dtype=new)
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
                refuse(ne(value % count, 0), f"{what} must be a multiple of {count}", self.given)
            if self.swizzle and self.swizzles_address:
                # Otherwise the swizzle could move the halves of an element apart.
                cause = f"the base must be a multiple of {new.bits // 8} bytes"
                misfits = (x % (new.bits // 8) for x in (self.base, self.align or 0))
                refuse(any_of(*misfits), cause, self.given)
            placement, layout = _widened(self.layout, placement, count)
            elem_offset = self.elem_offset // count
        return replace(
            self,
            shape=placement.shape,
            dtype=new,
            layout=layout,
            elem_offset=elem_offset,
            inherited=self._cast_arithmetic(placement.shape, new),
        )

    def _cast_arithmetic(self, shape: Shape, new: DType) -> Arithmetic | None:
        """Each new element takes the steps of the old ones that it has bits of."""
        if not (arithmetic := self._arithmetic()):
            return None
        at, old_bits = any_index("at", shape)[0], self.dtype.bits
        first = at[-1] * new.bits // old_bits
        parts = ([*at[:-1], first + part] for part in range(max(new.bits // old_bits, 1)))
        steps = (step for part in parts for step in arithmetic.steps_at(part, self.shape))
        return Arithmetic.of(shape, at, steps)


def _widened(layout: Layout, placement: Placement, count: int) -> tuple[Placement, Layout]:
    """`pack` needs no solver, but knows nothing of lambdas, nor of what is assumed of symbols."""
    if not isinstance(layout, FunctionLayout):
        try:
            shape = (*placement.shape[:-1], placement.shape[-1] // count)
            return replace(placement, shape=shape), layout.pack(count)
        except InexactError:
            pass
    wide = placement.widened(count)
    return wide, wide.layout()


def _layout(layout: _LayoutLike, shape: Shape) -> Layout:
    match layout:
        case None:
            return TileLayout(S[shape])
        case Parts():
            return TileLayout(layout)
        case SwizzleLayout():
            return bare(layout, product(shape))
        case ComposeLayout() if is_bare(layout):
            return bare(layout.swizzle, product(shape))
        case TileLayout() | ComposeLayout() | FunctionLayout():
            return layout
    raise LayoutError(f"expected a layout, not {quote(layout)}; `parse` reads one from text")


def _scope(name: str | None, layout: Layout) -> Scope:
    if name is None:
        axes = () if isinstance(layout, ComposeLayout) else layout.axes
        if any(axis.is_thread() for axis in axes):
            return "register"
        return "tmem" if any(axis.name in ("TLane", "TCol") for axis in axes) else "shared"
    word = str(name).strip().lower()
    if (word := SCOPE_ALIASES.get(word, word)) not in get_args(Scope):
        raise unknown_name("scope", word, get_args(Scope))
    return cast(Scope, word)
