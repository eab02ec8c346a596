"""CuTe's layouts and their algebra, under CuTe's names. The names in `__all__` are public."""

from collections.abc import Mapping

from layoutsmt.api.parse import read
from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int
from layoutsmt.layout.cute.algebra import (
    coalesce,
    complement,
    composition,
    left_inverse,
    logical_divide,
    logical_product,
    right_inverse,
    tile_to_shape,
)
from layoutsmt.layout.cute.layout import Layout, make_layout
from layoutsmt.notation.composition import operands
from layoutsmt.notation.preprocess import without_comments
from layoutsmt.text import quote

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


def parse(text: object, *, params: Mapping[str, Int] | None = None) -> Layout:
    """Reads CuTe's text, or a pycute or tensor-layouts object.

    A swizzle of a pointer is converted to elements.
    """
    reading = read(text, params=params)
    if not reading.nested and isinstance(text, str) and operands(line := without_comments(text)):
        # Alone, a composition is read as a function, which has no modes.
        reading = read(f"decltype({line})", params=params)
    if not reading.nested:
        raise LayoutError(f"expected CuTe's notation, such as (8,64):(64,1), not {quote(text)}")
    return reading.nested
