"""Parses CuTe layouts, in source or as printed by C++, the DSL, pycute and tensor-layouts."""

from dataclasses import replace

from layoutsmt.errors import LayoutError
from layoutsmt.layout.cute.layout import Layout
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.cute.evaluation import evaluate
from layoutsmt.notation.cute.partitions import by_rows_and_columns
from layoutsmt.notation.cute.thread_values import register_layout
from layoutsmt.notation.cute.values import CuteTensor, Swizzle, ThreadValues, as_tensor
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.python_expr import ExprReader


def read_cute(
    line: str, reader: ExprReader, shape: Shape | None, element_bits: int | None, units: str | None
) -> ParsedLayout:
    """Reads one layout. `units` are those of its swizzle, if the user gave them."""
    value = evaluate(line, reader, element_bits)
    if isinstance(value, ThreadValues):
        return register_layout(value, shape)
    tensor = value if isinstance(value, Swizzle) else as_tensor(value)
    if pointer := tensor.pointer if isinstance(tensor, CuteTensor) else None:
        if element_bits not in (None, pointer.bits):
            raise LayoutError(
                f"the layout's pointer is to {pointer.bits}-bit elements, which is not the width "
                "of the dtype"
            )
        element_bits = pointer.bits
    if isinstance(tensor, CuteTensor) and tensor.swizzles_pointer:
        if units == "elements":
            raise LayoutError("a swizzle of a pointer counts bytes; remove swizzle_units")
        units = "bytes"
    if tensor.may_be_in_bytes and units is None and element_bits != 8:
        raise LayoutError(
            "the CuTe DSL prints S<B,4,3> both for swizzles of bytes and of elements; set "
            'swizzle_units to "bytes" (its TMA and wgmma atoms) or to "elements"'
        )
    layout = tensor.layout
    # A shape that is CuTe's own modes asks for those.
    if pointer and pointer.scope == "tmem" and isinstance(layout, Layout):
        joined = None if shape == layout.mode_sizes else by_rows_and_columns(layout, pointer.bits)
        layout = joined or layout
    reading = ParsedLayout.of(layout, shape).in_units(units, element_bits)
    if not (pointer and reading.nested):
        return reading
    # An address in tensor memory is exact. With none, columns count from the allocation.
    base, is_tmem = pointer.base(reading.nested), pointer.scope == "tmem"
    return replace(
        reading,
        nested=reading.nested if layout is tensor.layout else as_tensor(value).layout,
        dtype=pointer.dtype,
        scope=pointer.scope,
        base=base,
        address=None if base is None or is_tmem else pointer.address,
        align=None if is_tmem else pointer.align,
        element_bits=pointer.bits,
    )
