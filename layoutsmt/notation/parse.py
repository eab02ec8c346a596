"""Reads a layout in any notation, and settles its shape and the units of its swizzle.

The CuTe and Triton parsers are imported when needed, as loading either takes longer than a proof.
"""

import re
from collections.abc import Iterable
from functools import partial
from types import MappingProxyType

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.fragments import Atom, Operand
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.indexing import Shape, constant
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout
from layoutsmt.notation.composition import composed, operands
from layoutsmt.notation.lambdas import read_lambda
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.preprocess import thread_value_text, without_comments
from layoutsmt.notation.python_expr import ExprReader, Names, split_list
from layoutsmt.notation.tirx import is_tirx, read_tirx
from layoutsmt.text import quote

SWIZZLE_UNITS = ("elements", "bytes")
# The CuTe DSL prints `tensor<ptr<...> o ...>` and `tensor<(0,0) o ...>`, which have no `8x`.
_TRITON_START = re.compile(
    r"[\s\ufeff]*+(#|!(ttg|tt|triton_gpu)\.memdesc|(tensor\s*+)?<\s*+\d++\s*+x)"
)
_FRAGMENT_START = re.compile(r"(wg)?mma\s*\.", re.IGNORECASE)
_FRAGMENT = re.compile(
    r"(?P<wg>wg)?mma(?:\.(?:sync|aligned|mma_async))*\.m(\d{1,3})n(\d{1,3})k(\d{1,3})"
    r"(?:\.row\.col)?\.(?P<operand>[abcd])"
)
_OPERANDS: dict[str, Operand] = {"a": "a", "b": "b", "c": "c", "d": "c"}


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
    line = thread_value_text(line) or line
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
    if _FRAGMENT_START.match(line):
        return _read_fragment(line, shape, element_bits, reader)
    if is_tirx(line):
        reading = ParsedLayout.of(read_tirx(line, reader, axes), shape)
        reading = reading.in_units(swizzle_units, element_bits)
    else:
        from layoutsmt.notation.cute import read_cute

        reading = read_cute(line, reader, shape, element_bits, swizzle_units)
    reader.refuse_hazards(given)
    return reading


def _read_fragment(
    line: str, shape: Shape | None, element_bits: int | None, reader: ExprReader
) -> ParsedLayout:
    """Reads a tensor-core fragment: `mma.m16n8k16.a`, or `mma.m16n8k16.a(2, 2)` for 2 x 2 warps."""
    name, bracket, rest = line.partition("(")
    items = split_list(bracket + rest) if bracket else ["1", "1"]
    if not (match := _FRAGMENT.fullmatch(name.replace(" ", "").lower())) or len(items) != 2:
        raise LayoutError(
            "expected a fragment such as mma.m16n8k16.a or wgmma.m64n128k16.d, and then the warps "
            f"or warpgroups along M and N, as in mma.m16n8k16.a(2, 2); not {quote(line)}"
        )
    m, n, k = map(int, match.group(2, 3, 4))
    atom = Atom(bool(match["wg"]), m, n, k, _OPERANDS[match["operand"]])
    if element_bits is None and atom.operand != "c":
        raise LayoutError("the fragment of an input depends on its width; give the dtype")
    along_m, along_n = (constant(reader.read(item), "a count of warps", least=1) for item in items)
    reader.refuse_hazards()
    extents = tuple(constant(extent, "a fragment's extent") for extent in shape or atom.shape)
    return ParsedLayout(
        atom.tiled(extents, (along_m, along_n), element_bits or 0), extents, atom=atom
    )
