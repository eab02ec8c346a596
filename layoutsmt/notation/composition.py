"""Reads `composition(A, B)` as the function A(B(c)) on B's shape, even if no strides give it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Int, all_of, product
from layoutsmt.layout.arithmetic import Arithmetic, Intermediate, tile_steps
from layoutsmt.layout.axis import MEMORY, Point
from layoutsmt.layout.cute.algebra import require_no_negative_index
from layoutsmt.layout.cute.layout import flat_layout
from layoutsmt.layout.function import FunctionLayout, Placement, arithmetic_of
from layoutsmt.layout.indexing import any_index, is_empty
from layoutsmt.layout.solver_checks import refuse_if
from layoutsmt.layout.tirx.layouts import SwizzleLayout, TileLayout, bare
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.tirx import is_tirx

_MAX_COMPOSITIONS = 16
_CALL = re.compile(r"(?:cute ?(?:::|\.) ?)?composition ?\((.*)\)", re.IGNORECASE)
_TILER = re.compile(r" ?(cute\W+)?(make_)?(shape|tile|coord|tuple)\b", re.IGNORECASE)
_CONSTRUCTED = re.compile(r"(\b|_)layout ?[(<]", re.IGNORECASE)


def operands(line: str) -> tuple[str, str] | None:
    """Returns the texts of the two layouts. A call with a tiler or an offset is left to CuTe."""
    if not (call := _CALL.fullmatch(line)):
        return None
    if line.lower().count("composition") > _MAX_COMPOSITIONS:
        raise LayoutError(f"there are too many compositions: the limit is {_MAX_COMPOSITIONS}")
    inside = call[1]
    if re.match(r" ?lambda\b", inside):
        raise _misplaced()
    # A lambda comes last, and its commas and comparisons separate nothing.
    head = re.split(r"\blambda\b", inside)[0].replace("<<", "  ")
    depths = list(_depths(head))
    commas = [at for at, depth in enumerate(depths) if depth == 0 and head[at] == ","]
    if len(commas) > 1 or len(depths) < len(head):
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
    """Yields the bracket depth after each character, and stops at an unmatched closing bracket."""
    opened: list[str] = []
    for character in text:
        if character in "([{<":
            opened.append(character)
        # A `<` or `>` with no partner is a comparison.
        elif character in ")]}" or (character == ">" and opened[-1:] == ["<"]):
            while character != ">" and opened[-1:] == ["<"]:
                opened.pop()
            if not opened:
                return
            opened.pop()
        yield len(opened)


def _misplaced() -> LayoutError:
    return LayoutError(
        "only the second layout may be a lambda or a composition, as in "
        "composition(A, composition(B, C))"
    )


def composed(outer: ParsedLayout, inner: ParsedLayout, given: Int) -> ParsedLayout:
    """Composes two layouts. The outer splits an index as its notation does, and extrapolates."""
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

    parts = first.parts
    iters = outer.nested.iters if outer.nested else parts.shard[::-1]
    refuse_if(is_empty(it.extent for it in iters), "an extent is not positive", given)
    require_no_negative_index(flat_layout(iters), source.offset(at), all_of(given, exists))
    flat = TileLayout(replace(parts, shard=iters[::-1]))

    def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
        return flat.point(flat.digits([source.offset(at)]), copy)

    copies = tuple(it.extent for it in parts.replica)
    result = Placement(inner.shape, copies, point, first.swizzle, given).layout()
    arithmetic = inner.inherited or arithmetic_of(layout)
    steps = [
        *(arithmetic.steps_at(at, inner.shape) if arithmetic else ()),
        Intermediate("the index that the second layout gives", source.offset(at)),
        *tile_steps(flat.shard, flat.digits([source.offset(at)])),
    ]
    inherited = Arithmetic.of(inner.shape, at, steps)
    return replace(outer, layout=result, shape=inner.shape, nested=None, inherited=inherited)
