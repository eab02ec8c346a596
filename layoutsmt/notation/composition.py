"""`composition(A, B)`: the function A(B(c)) on B's shape, whether or not strides can express it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from layoutsmt.errors import LayoutError
from layoutsmt.expr.logic import all_of, any_of, le
from layoutsmt.expr.tree import Int, product
from layoutsmt.layout.axis import MEMORY, Point
from layoutsmt.layout.facts import refuse
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import any_index
from layoutsmt.layout.nested import flat_layout
from layoutsmt.layout.nested_algebra import require_no_negative_index
from layoutsmt.layout.placement import Placement
from layoutsmt.layout.swizzle import SwizzleLayout, bare
from layoutsmt.layout.tile import TileLayout
from layoutsmt.notation.reading import Reading

MAX_COMPOSITIONS = 16

_CALL = re.compile(r"(?:cute(?:::|\.))?composition\s*\((.*)\)", re.IGNORECASE)


def operands(line: str) -> tuple[str, str] | None:
    """None if the text is no composition."""
    if not (call := _CALL.fullmatch(line)):
        return None
    if line.lower().count("composition") > MAX_COMPOSITIONS:
        raise LayoutError(f"there are too many compositions: the limit is {MAX_COMPOSITIONS}")
    inside = call[1]
    if re.match(r"\s*(lambda\b|(cute\W+)?composition\b)", inside, re.IGNORECASE):
        raise LayoutError(
            "only the second layout may be a lambda or a composition, as in "
            "composition(A, composition(B, C))"
        )
    # The commas of a swizzle's <B,M,S> separate nothing.
    masked = re.sub(r"<[^<>]*>", lambda match: " " * len(match[0]), inside)
    depths = accumulate((c in "([{") - (c in ")]}") for c in masked)
    for position, (character, depth) in enumerate(zip(masked, depths, strict=True)):
        if character == "," and depth == 0:
            return inside[:position], inside[position + 1 :]
    raise LayoutError("composition takes two layouts, such as composition((4,8):(8,1), 6:3)")


def composed(outer: Reading, inner: Reading, given: Int) -> Reading:
    """The outer layout takes an index as its own notation does, and extends past its end."""
    layout = inner.layout
    if isinstance(layout, SwizzleLayout):
        layout = bare(layout, product(inner.shape))
    source = Placement.of(layout, inner.shape, given)
    at, exists = any_index("at", inner.shape)
    if source.copies or not set(source.point(at, ())) <= {MEMORY}:
        raise LayoutError("the second layout gives an index, so it may have only S[...] on m")

    def index(at: Sequence[Int]) -> Int:
        offset = source.point(at, ()).get(MEMORY, 0)
        return source.swizzle(offset) if source.swizzle else offset

    first = outer.layout
    assert not isinstance(first, FunctionLayout), "`operands` refuses that"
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
    return Reading(result, inner.shape, outer.swizzles_address)
