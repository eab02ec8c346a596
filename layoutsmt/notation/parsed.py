"""`ParsedLayout`: a layout, with everything else that its text states."""

from __future__ import annotations

from dataclasses import dataclass, replace

from layoutsmt.errors import LayoutError
from layoutsmt.expr.polynomial import expanded
from layoutsmt.expr.tree import Int, all_of, eq, negate, product, same
from layoutsmt.hardware.fragments import Atom
from layoutsmt.hardware.tcgen05 import TmemOperand, TmemShape
from layoutsmt.layout.arithmetic import Arithmetic
from layoutsmt.layout.buffer import Scope
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.function import FunctionLayout, Layout
from layoutsmt.layout.indexing import Shape, tuple_text
from layoutsmt.layout.solver_checks import example
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, bare, is_bare


@dataclass(frozen=True, slots=True)
class ParsedLayout:
    """The result of any parser. The layout's swizzle counts elements, whatever the text counted.

    CuTe's text also gives `nested`, which is the same layout with its modes. The fields after that
    are set where the text states them, as a printed tensor does. C++ prints only the width of the
    dtype, and `base` stands for its `address`. A built-in fragment gives its `atom`. A composition
    gives the arithmetic that it has `inherited` from its operands. Scale factors that were
    restated keep the rows and scales of one MMA, as `mma_tile`. A text that names an accumulator or
    an A in tensor memory `is_data_path`.
    """

    layout: Layout | SwizzleLayout
    shape: Shape
    swizzles_address: bool = False
    nested: NestedLayout | None = None
    dtype: DType | None = None
    scope: Scope | None = None
    base: int | None = None
    align: int | None = None
    element_bits: int | None = None
    address: int | None = None
    atom: Atom | TmemShape | TmemOperand | None = None
    inherited: Arithmetic | None = None
    mma_tile: tuple[Int, Int] | None = None
    is_data_path: bool = False

    @staticmethod
    def of(layout: Layout | SwizzleLayout | NestedLayout, shape: Shape | None) -> ParsedLayout:
        """Pairs a layout with a shape, which by default is the layout's own."""
        match layout:
            case NestedLayout(mode_sizes=modes):
                tile = layout.to_tile()
                # Another size is refuted later, but a buffer would stretch a bare swizzle to it.
                is_stretchy = isinstance(tile, ComposeLayout) and is_bare(tile)
                if shape and shape != modes and (is_stretchy or _regroups(shape, modes)):
                    raise LayoutError(
                        f"a CuTe layout's shape is its modes, here {tuple_text(modes)}; remove the "
                        "shape, or write S[...] to index the layout row-major"
                    )
                return ParsedLayout(tile, shape or modes, nested=layout)
            case ComposeLayout() if shape and is_bare(layout):
                return ParsedLayout(bare(layout.swizzle, product(shape)), shape)
            case FunctionLayout():
                return ParsedLayout(layout, shape or layout.shape)
        return ParsedLayout(layout, shape or layout.parts.extents or (1,))

    def in_units(self, units: str | None, element_bits: int | None) -> ParsedLayout:
        """Converts the swizzle to elements, given the units that its numbers were written in."""
        layout = self.layout
        if units == "bytes" and isinstance(layout, FunctionLayout):
            raise LayoutError("a lambda gives offsets in elements; remove swizzle_units")
        if units != "bytes" or not isinstance(layout, SwizzleLayout | ComposeLayout):
            return self
        if element_bits is None:
            raise LayoutError("a swizzle in bytes needs a dtype")
        swizzle = layout.swizzle.rescaled(8, element_bits)
        if isinstance(layout, SwizzleLayout):
            return replace(self, layout=swizzle, swizzles_address=True)
        layout = ComposeLayout(swizzle, layout.tile_layout)
        nested = self.nested and replace(self.nested, swizzle=swizzle)
        return replace(self, layout=layout, swizzles_address=True, nested=nested)


def _regroups(shape: Shape, modes: Shape) -> bool:
    """Says whether `shape` can have as many elements as CuTe's modes, but other extents."""
    differ = negate(same(shape, modes)) if len(shape) == len(modes) else 1
    has_one_size = eq(expanded(product(shape) - product(modes)), 0)
    return bool(example(all_of(has_one_size, differ), "the shape regroups the layout's modes"))
