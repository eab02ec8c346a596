"""Reads a layout in any notation, and settles its shape and the units of its swizzle."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int, product
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.indexing import Shape, tuple_text
from layoutsmt.layout.swizzle import ComposeLayout, SwizzleLayout
from layoutsmt.layout.tile import TileLayout
from layoutsmt.notation.composition import composed, operands
from layoutsmt.notation.expression import Names, Reader
from layoutsmt.notation.lambdas import read_lambda
from layoutsmt.notation.reading import Reading
from layoutsmt.notation.source import one_line
from layoutsmt.notation.tirx import read_tirx

SWIZZLE_UNITS = ("elements", "bytes")

_TIRX = re.compile(r"\b[SRsr]\s*\[|\b(Tile|Swizzle|Compose)Layout\b")


def read_layout(
    text: str,
    *,
    shape: Shape | None = None,
    element_bits: int | None = None,
    swizzle_units: str | None = None,
    params: Names = MappingProxyType({}),
    given: Int = 1,
    axes: Iterable[Axis] = (),
) -> Reading:
    line = one_line(text)
    if line.startswith("#"):
        raise LayoutError("Triton's attributes are not read; write the layout as a lambda")
    if pair := operands(line):
        read = partial(
            read_layout, element_bits=element_bits, params=params, given=given, axes=axes
        )
        # The second layout gives indices, so a swizzle there cannot count bytes.
        inner = read(pair[1], shape=shape, swizzle_units="elements")
        return composed(read(pair[0], swizzle_units=swizzle_units), inner, given)
    if re.match(r"lambda\b", line):
        if shape is None:
            raise LayoutError("a lambda has no extents of its own; give its shape")
        if swizzle_units == "bytes":
            raise LayoutError("a lambda gives offsets in elements; remove swizzle_units")
        return Reading(read_lambda(line, shape, params, given), shape)
    reader = Reader(params)
    if _TIRX.search(line):
        layout = read_tirx(line, reader, axes)
        reading = Reading(layout, shape or _own_shape(layout))
    else:
        reading, element_bits, swizzle_units = _cute(
            line, reader, shape, element_bits, swizzle_units
        )
    reader.refuse_hazards(given)
    return _in_elements(reading, element_bits) if swizzle_units == "bytes" else reading


def _own_shape(layout: TileLayout | SwizzleLayout | ComposeLayout) -> Shape:
    if isinstance(layout, SwizzleLayout):
        return (layout.size(),)
    return (layout.tile_layout if isinstance(layout, ComposeLayout) else layout).extents or (1,)


def _cute(
    line: str, reader: Reader, shape: Shape | None, bits: int | None, units: str | None
) -> tuple[Reading, int | None, str | None]:
    """Also gives the element width and the swizzle's units, which a pointer flag fixes."""
    # Importing lark takes as long as several proofs, and only this notation needs it.
    from layoutsmt.notation.cute import read_cute

    cute = read_cute(line, reader)
    if cute.pointer_bits is not None:
        if cute.pointer_bits.bit_count() != 1 or bits not in (None, cute.pointer_bits):
            raise LayoutError(
                f"the layout's pointer is to {cute.pointer_bits}-bit elements, which is not the "
                "width of the dtype"
            )
        bits = cute.pointer_bits
    if cute.swizzles_pointer:
        if units == "elements":
            raise LayoutError("a swizzle of a pointer counts bytes; remove swizzle_units")
        units = "bytes"
    if cute.may_be_in_bytes and units is None and (bits is None or bits > 8):
        raise LayoutError(
            "the CuTe DSL prints S<B,4,3> both for swizzles of bytes and of elements; set "
            'swizzle_units to "bytes" (its TMA and wgmma atoms) or to "elements"'
        )
    # A shape of another size is refuted later. One of the same size could be split in two ways.
    modes = cute.layout.mode_sizes
    if shape and shape != modes and product(shape) == product(modes):
        raise LayoutError(
            f"a CuTe layout's shape is its modes, here {tuple_text(modes)}; remove the shape, "
            "or write S[...] to index the layout row-major"
        )
    return Reading(cute.layout.to_tile(), shape or modes, nested=cute.layout), bits, units


def _in_elements(reading: Reading, element_bits: int | None) -> Reading:
    layout = reading.layout
    if not isinstance(layout, SwizzleLayout | ComposeLayout):
        return reading
    if element_bits is None:
        raise LayoutError("a swizzle in bytes needs a dtype")
    if isinstance(layout, SwizzleLayout):
        return Reading(layout.rescaled(8, element_bits), reading.shape, swizzles_address=True)
    swizzle = layout.swizzle.rescaled(8, element_bits)
    nested = reading.nested and replace(reading.nested, swizzle=swizzle)
    return Reading(ComposeLayout(swizzle, layout.tile_layout), reading.shape, True, nested)
