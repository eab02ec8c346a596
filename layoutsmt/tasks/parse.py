"""Reads one layout."""

from collections.abc import Iterable, Mapping, Sequence

from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.layout import dtype as dtypes
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.indexing import integer, integers
from layoutsmt.layout.placement import Layout
from layoutsmt.layout.swizzle import SwizzleLayout
from layoutsmt.notation.layouts import SWIZZLE_UNITS, read_layout


def parse(
    text: str,
    *,
    shape: Sequence[Int] | None = None,
    dtype: str | None = None,
    swizzle_units: str | None = None,
    params: Mapping[str, Int] | None = None,
    axes: Iterable[Axis] = (),
) -> Layout | SwizzleLayout:
    """The layout that TIRx, CuTe or lambda text describes. A lambda needs its `shape`.

    A swizzle in bytes becomes the swizzle of elements that it is at an aligned base. That needs the
    element's width, from a pointer flag in the text or from `dtype`. `params` gives the names that
    the text may use, as numbers or symbols, and `axes` those of the caller's own axes.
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
        params=checked_params(params),
        axes=[Axis.get(axis) for axis in axes],
    ).layout


def checked_params(params: Mapping[str, Int] | None) -> dict[str, Int]:
    return {name: integer(x, f"the param {name}") for name, x in (params or {}).items()}
