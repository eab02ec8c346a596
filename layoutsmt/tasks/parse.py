"""Reads one layout."""

from collections.abc import Sequence

from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.layout import dtype as dtypes
from layoutsmt.layout.buffer import Layout
from layoutsmt.layout.indexing import integers
from layoutsmt.layout.swizzle import SwizzleLayout
from layoutsmt.notation.layouts import SWIZZLE_UNITS, read_layout


def parse(
    text: str,
    *,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    swizzle_units: str | None = None,
) -> Layout | SwizzleLayout:
    """The layout that TIRx, CuTe or lambda text describes. A lambda needs its `shape`.

    A swizzle in bytes becomes the swizzle of elements that it is at an aligned base. That needs the
    element's width, from a pointer flag in the text or from `dtype`.
    """
    if not isinstance(text, str):
        raise LayoutError(f"expected the text of a layout, not {quote(text)}")
    if swizzle_units not in (None, *SWIZZLE_UNITS):
        raise unknown_name("swizzle_units", str(swizzle_units), SWIZZLE_UNITS)
    return read_layout(
        text,
        shape=None if shape is None else integers(shape, "the shape"),
        element_bits=None if dtype is None else dtypes.dtype(dtype).bits,
        swizzle_units=swizzle_units,
    ).layout
