"""Reads a layout in any notation, and settles its shape and the units of its swizzle.

The readers of CuTe and Triton are imported when needed, as each takes longer than a proof.

`composition(A, B)`: the function A(B(c)) on B's shape, whether or not strides can express it.

Tensor-core fragments by name: `mma.m16n8k16.a`, or `mma.m16n8k16.a(2, 2)` for 2 x 2 warps.

Finds a printed TiledCopy among the lines that are pasted with it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int, all_of, any_of, le, product
from layoutsmt.hardware.fragments import Atom, Operand
from layoutsmt.layout.axis import MEMORY, Axis, Point
from layoutsmt.layout.cute.algebra import require_no_negative_index
from layoutsmt.layout.cute.layout import flat_layout
from layoutsmt.layout.function import (
    Arithmetic,
    FunctionLayout,
    Intermediate,
    arithmetic_of,
    tile_steps,
)
from layoutsmt.layout.indexing import Shape, any_index, constant
from layoutsmt.layout.placement import Placement
from layoutsmt.layout.queries import refuse
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout, bare
from layoutsmt.notation.lambdas import read_lambda
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.preprocess import without_comments
from layoutsmt.notation.python_expr import Names, Reader, split_list
from layoutsmt.notation.tirx import is_tirx, read_tirx
from layoutsmt.text import quote

MAX_COMPOSITIONS = 16

_CALL = re.compile(r"(?:cute ?(?:::|\.) ?)?composition ?\((.*)\)", re.IGNORECASE)
_TILER = re.compile(r" ?(cute\W+)?(make_)?(shape|tile|coord|tuple)\b", re.IGNORECASE)
_CONSTRUCTED = re.compile(r"(\b|_)layout ?[(<]", re.IGNORECASE)


def operands(line: str) -> tuple[str, str] | None:
    """None unless the text composes two layouts. With a tiler or an offset, it is CuTe's call."""
    if not (call := _CALL.fullmatch(line)):
        return None
    if line.lower().count("composition") > MAX_COMPOSITIONS:
        raise LayoutError(f"there are too many compositions: the limit is {MAX_COMPOSITIONS}")
    inside = call[1]
    if re.match(r" ?lambda\b", inside):
        raise _misplaced()
    # A lambda comes last, and its commas and comparisons separate nothing.
    head = re.split(r"\blambda\b", inside)[0].replace("<<", "  ")
    depths = list(_depths(head))
    commas = [position for position, c in enumerate(head) if c == "," and depths[position] == 0]
    if len(commas) > 1 or min(depths, default=0) < 0:
        return None
    if not commas:
        raise LayoutError("composition takes two layouts, such as composition((4,8):(8,1), 6:3)")
    first, second = inside[: commas[0]], inside[commas[0] + 1 :]
    # CuTe's algebra keeps the inner call's modes, which say how it splits an index.
    if _CALL.fullmatch(first.strip()):
        if re.search(r"\blambda\b", inside) or is_tirx(inside):
            raise _misplaced()
        return None
    # In source code a tuple is a tiler. Beside a printed layout, it is a layout with no strides.
    is_tuple = second.lstrip().startswith("(") and ":" not in second
    if _TILER.match(second) or (is_tuple and _CONSTRUCTED.search(first)):
        return None
    return first, second


def _depths(text: str) -> Iterator[int]:
    """After each character. A `>` that closes no template is a shift or a comparison."""
    opened: list[str] = []
    depth = 0
    for character in text:
        if character in "([{<":
            opened.append(character)
            depth += 1
        elif character in ")]}" or (character == ">" and opened[-1:] == ["<"]):
            while character != ">" and opened[-1:] == ["<"]:
                opened.pop()
                depth -= 1
            del opened[-1:]
            depth -= 1
        yield depth


def _misplaced() -> LayoutError:
    return LayoutError(
        "only the second layout may be a lambda or a composition, as in "
        "composition(A, composition(B, C))"
    )


def composed(outer: ParsedLayout, inner: ParsedLayout, given: Int) -> ParsedLayout:
    """The outer layout takes an index as its own notation does, and extends past its end."""
    first, layout = outer.layout, inner.layout
    if isinstance(first, FunctionLayout):
        raise _misplaced()
    if inner.scope or (inner.nested and inner.element_bits):
        raise LayoutError("the second layout gives an index, so it can have no pointer or thread")
    if isinstance(first, SwizzleLayout) and inner.nested and not inner.nested.swizzle:
        nested = replace(inner.nested, swizzle=first)
        return replace(
            inner, layout=nested.to_tile(), nested=nested, swizzles_address=outer.swizzles_address
        )
    if isinstance(layout, SwizzleLayout):
        layout = bare(layout, product(inner.shape))
    source = Placement.of(layout, inner.shape, given)
    at, exists = any_index("at", inner.shape)
    if source.copies or not set(source.point(at, ())) <= {MEMORY}:
        raise LayoutError("the second layout gives an index, so it may have only S[...] on m")

    def index(at: Sequence[Int]) -> Int:
        offset = source.point(at, ()).get(MEMORY, 0)
        return source.swizzle(offset) if source.swizzle else offset

    parts = first.parts
    iters = outer.nested.iters if outer.nested else parts.shard[::-1]
    refuse(any_of(*(le(it.extent, 0) for it in iters)), "an extent is not positive", given)
    require_no_negative_index(flat_layout(iters), index(at), all_of(given, exists))
    flat = TileLayout(replace(parts, shard=iters[::-1]))

    def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
        return flat.point(flat.digits([index(at)]), copy)

    swizzle = first if isinstance(first, SwizzleLayout) else getattr(first, "swizzle", None)
    copies = tuple(it.extent for it in parts.replica)
    result = Placement(inner.shape, copies, point, swizzle, given).layout()
    arithmetic = inner.inherited or arithmetic_of(layout)
    steps = [
        *(arithmetic.steps_at(at, inner.shape) if arithmetic else ()),
        Intermediate("the index that the second layout gives", index(at)),
        *tile_steps(flat.shard, flat.digits([index(at)])),
    ]
    inherited = Arithmetic.of(inner.shape, at, steps)
    return replace(outer, layout=result, shape=inner.shape, nested=None, inherited=inherited)


_FAMILY = re.compile(r"(wg)?mma\s*\.", re.IGNORECASE)
_NAME = re.compile(
    r"(?P<wg>wg)?mma(?:\.(?:sync|aligned|mma_async))*\.m(\d{1,3})n(\d{1,3})k(\d{1,3})"
    r"(?:\.row\.col)?\.(?P<operand>[abcd])"
)
_OPERANDS: dict[str, Operand] = {"a": "a", "b": "b", "c": "c", "d": "c"}


def is_fragment(line: str) -> bool:
    return bool(_FAMILY.match(line))


def read_fragment(
    line: str, shape: Shape | None, element_bits: int | None, reader: Reader
) -> ParsedLayout:
    name, bracket, rest = line.partition("(")
    items = split_list(bracket + rest) if bracket else ["1", "1"]
    if not (match := _NAME.fullmatch(name.replace(" ", "").lower())) or len(items) != 2:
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


# Each label as C++ prints it, or as the DSL does.
_PRINTED_TILER = r"tiler[_ ]mn ?:"
_LAYOUT = r"(?:tiledlayout_tv|tv layout tiled) ?:"
_NEXT = rf"(?={_PRINTED_TILER}|{_LAYOUT}|copy[_ ]atom|thrid ?:|$)"


def thread_value_text(line: str) -> str | None:
    """The copy as `tv(LAYOUT, TILER)`, or None if the text has none."""
    tilers, layouts = (
        re.findall(f"{label}(.*?){_NEXT}", line, re.IGNORECASE)
        for label in (_PRINTED_TILER, _LAYOUT)
    )
    if not tilers and not layouts:
        return None
    if len(tilers) != 1 or len(layouts) != 1:
        raise LayoutError("paste one TiledCopy, with both its Tiler_MN and its TiledLayout_TV")
    return f"tv({layouts[0].strip()}, {tilers[0].strip()})"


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
    reader = Reader(params)
    if is_fragment(line):
        return read_fragment(line, shape, element_bits, reader)
    if is_tirx(line):
        reading = ParsedLayout.of(read_tirx(line, reader, axes), shape)
        reading = reading.in_units(swizzle_units, element_bits)
    else:
        from layoutsmt.notation.cute import read_cute

        reading = read_cute(line, reader, shape, element_bits, swizzle_units)
    reader.refuse_hazards(given)
    return reading
