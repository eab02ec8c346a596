"""CuTe's layouts and their algebra, under CuTe's names. The names in `__all__` are public."""

from collections.abc import Mapping

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.tree import Int
from layoutsmt.layout.nested import Layout, make_layout
from layoutsmt.layout.nested_algebra import (
    coalesce,
    complement,
    composition,
    left_inverse,
    logical_divide,
    logical_product,
    right_inverse,
    tile_to_shape,
)
from layoutsmt.notation.layouts import read_layout
from layoutsmt.tasks.parse import checked_params

__all__ = [
    "Layout",
    "coalesce",
    "complement",
    "composition",
    "left_inverse",
    "logical_divide",
    "logical_product",
    "make_layout",
    "parse",
    "right_inverse",
    "tile_to_shape",
]


def parse(text: str, *, params: Mapping[str, Int] | None = None) -> Layout:
    """The layout that CuTe prints as `text`. Under a pointer flag, the swizzle is converted."""
    if not isinstance(text, str):
        raise LayoutError(f"expected the text of a layout, not {quote(text)}")
    if not (nested := read_layout(text, params=checked_params(params)).nested):
        raise LayoutError(f"expected CuTe's notation, such as (8,64):(64,1), not {quote(text)}")
    return nested
