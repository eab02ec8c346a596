"""`parse` and `layout_transform`: a layout or an index map, from its text or from an object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from layoutsmt.errors import unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.layout import dtype as dtypes
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import Layout
from layoutsmt.layout.index_map.map import IndexMap, proved_map, traced
from layoutsmt.layout.index_map.partition import positive_shape
from layoutsmt.layout.indexing import integer, integers, symbol
from layoutsmt.layout.tirx.layouts import SwizzleLayout
from layoutsmt.notation.lambdas import read_index_map
from layoutsmt.notation.objects import read_object, text_of
from layoutsmt.notation.parse import SWIZZLE_UNITS, read_layout
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.preprocess import named_unknowns, without_comments
from layoutsmt.notation.python_expr import ExprReader

# Two run-time values are unrelated even in two layouts, so no two may get one symbol.
_UNKNOWNS = count(1)


def parse(
    text: object,
    *,
    shape: Sequence[Int] | None = None,
    dtype: str | None = None,
    swizzle_units: str | None = None,
    params: Mapping[str, Int] | None = None,
    axes: Iterable[Axis] = (),
) -> Layout | SwizzleLayout:
    """Reads a layout from text in any notation, or from a TVM, pycute or tensor-layouts object.

    A lambda needs its `shape`. A swizzle in bytes becomes the swizzle of elements that it is at an
    aligned base. That needs the element's width, from a pointer in the text or from `dtype`.
    `params` gives the names that the text may use, as numbers or symbols, and `axes` those of the
    caller's own axes. Each of the CuTe DSL's `?` becomes a new symbol.
    """
    return read(text, shape, dtype, swizzle_units, params, axes).layout


def read(
    source: object,
    shape: Sequence[Int] | None = None,
    dtype: str | None = None,
    swizzle_units: str | None = None,
    params: Mapping[str, Int] | None = None,
    axes: Iterable[Axis] = (),
) -> ParsedLayout:
    """Returns `parse`'s layout with all else that its text says, such as a pointer."""
    if swizzle_units not in (None, *SWIZZLE_UNITS):
        raise unknown_name("swizzle_units", str(swizzle_units), SWIZZLE_UNITS)
    extents = None if shape is None else integers(shape, "the shape")
    bits = None if dtype is None else dtypes.dtype(dtype).bits
    names, axes = _checked_params(params), [Axis.get(axis) for axis in axes]
    if (text := text_of(source)) is None:
        layout = read_object(source, reader := ExprReader(names), axes)
        reader.refuse_hazards()
        return ParsedLayout.of(layout, extents).in_units(swizzle_units, bits)
    text, names = _with_unknowns(without_comments(text), names)
    return read_layout(
        text, shape=extents, element_bits=bits, swizzle_units=swizzle_units, params=names, axes=axes
    )


def _checked_params(params: Mapping[str, Int] | None) -> dict[str, Int]:
    return {name: integer(x, f"the param {name}") for name, x in (params or {}).items()}


def _with_unknowns(line: str, params: dict[str, Int]) -> tuple[str, dict[str, Int]]:
    prefix = "dyn"
    while any(f"{prefix}_" in taken for taken in (line, *map(str, params))):
        prefix += "n"
    text, divisors = named_unknowns(line, prefix)
    fresh = {name: step * symbol(f"dyn{next(_UNKNOWNS)}") for name, step in divisors.items()}
    return text, params | fresh


def layout_transform(
    shape: Sequence[Int] | Buffer,
    index_map: Callable[..., Any] | str,
    *,
    out_shape: Sequence[Int] | None = None,
    params: Mapping[str, Int] | None = None,
) -> IndexMap:
    """Proves the map that a lambda, or its text, gives on the coordinates of `shape`.

    Raises `LayoutError`, with an example, unless it is injective and stays inside `out_shape`. That
    is the box around its image by default. `params` gives the names that text may use.
    """
    extents = positive_shape(shape)
    if isinstance(index_map, str):
        coordinates, outputs = read_index_map(index_map, extents, _checked_params(params))
    else:
        coordinates, outputs = traced(index_map, extents)
    box = None if out_shape is None else positive_shape(out_shape)
    return proved_map(extents, coordinates, outputs, box)
