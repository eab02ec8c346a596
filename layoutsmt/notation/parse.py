"""Reads a layout in any notation, and settles its shape and the units of its swizzle.

The CuTe and Triton parsers are imported when needed, as loading either takes longer than a proof.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.indexing import Shape
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout
from layoutsmt.notation.composition import composed, operands
from layoutsmt.notation.fragments import is_fragment, read_fragment
from layoutsmt.notation.lambdas import read_lambda
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.preprocess import thread_value_text, without_comments, without_label
from layoutsmt.notation.python_expr import ExprReader, Names
from layoutsmt.notation.tirx import (
    is_factory_call,
    is_tirx,
    names_data_path,
    read_factory_call,
    read_tirx,
)

SWIZZLE_UNITS = ("elements", "bytes")
# The CuTe DSL prints `tensor<ptr<...> o ...>` and `tensor<(0,0) o ...>`, which have no `8x`.
_TRITON_START = re.compile(
    r"[\s\ufeff]*+(#|!(ttg|tt|triton_gpu)\.memdesc|(tensor\s*+)?<\s*+\d++\s*+x)"
)


def is_triton(line: str) -> bool:
    return bool(_TRITON_START.match(line))


def read_layout(
    text: str,
    *,
    shape: Shape | None = None,
    element_bits: int | None = None,
    swizzle_units: str | None = None,
    params: Names = MappingProxyType({}),
    given: Int = 1,
    axes: Iterable[Axis] = (),
) -> ParsedLayout:
    line = without_comments(text)
    line = thread_value_text(line) or without_label(line)
    if pair := operands(line):
        read = partial(
            read_layout, element_bits=element_bits, params=params, given=given, axes=axes
        )
        # The second layout gives indices, so a swizzle there cannot count bytes.
        inner = read(pair[1], shape=shape, swizzle_units="elements")
        outer = read(pair[0], swizzle_units=swizzle_units)
        has_swizzle = isinstance(inner.layout, SwizzleLayout | ComposeLayout)
        if swizzle_units == "bytes" and has_swizzle and not outer.swizzles_address:
            raise LayoutError("the second layout gives indices, so its swizzle cannot count bytes")
        return composed(outer, inner, given)
    if is_triton(line):
        if swizzle_units == "bytes":
            raise LayoutError("Triton's attributes swizzle elements; remove swizzle_units")
        from layoutsmt.notation.triton import read_triton

        return read_triton(line, shape, element_bits)
    if re.match(r"lambda\b", line):
        if shape is None:
            raise LayoutError("a lambda has no extents of its own; give its shape")
        function = read_lambda(line, shape, params, given)
        return ParsedLayout(function, shape).in_units(swizzle_units, element_bits)
    reader = ExprReader(params)
    if is_fragment(line):
        return read_fragment(line, shape, element_bits, reader)
    if is_factory_call(line):
        layout, own_shape = read_factory_call(line, reader)
        reading = ParsedLayout.of(layout, shape or own_shape)
        reading = replace(reading, is_data_path=names_data_path(line))
    elif is_tirx(line):
        reading = ParsedLayout.of(read_tirx(line, reader, axes), shape)
        reading = reading.in_units(swizzle_units, element_bits)
    else:
        from layoutsmt.notation.cute import read_cute

        reading = read_cute(line, reader, shape, element_bits, swizzle_units)
    reader.refuse_hazards(given)
    return reading
