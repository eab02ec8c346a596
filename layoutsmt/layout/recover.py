"""Finds strides, and a swizzle over them if one is needed, for a layout that is a function."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from layoutsmt.errors import InexactError
from layoutsmt.expr.evaluate import Array, count_points, tabulate
from layoutsmt.expr.tree import Int, variables
from layoutsmt.layout.axis import MEMORY, Point
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import any_index
from layoutsmt.layout.placement import Layout, Placement
from layoutsmt.layout.tirx.layouts import MAX_SWIZZLE_BITS, ComposeLayout, SwizzleLayout, TileLayout

# More 8-bit elements than any shared memory holds.
MAX_ELEMENTS = 1 << 18
# Enough of the elements to rule out most swizzles at a small part of the cost.
_SCREEN_ELEMENTS = 1 << 12
# A candidate is right on every element, so it fails only where z3 gives up.
_MAX_PROOFS = 3


def strided(layout: Layout, shape: Sequence[Int]) -> TileLayout | ComposeLayout:
    """The same map, as z3 proves. Raises `InexactError` if none is found."""
    placement = Placement.of(layout, tuple(shape), 1)
    if not isinstance(layout, FunctionLayout):
        return layout
    if not isinstance(found := placement.layout(), FunctionLayout):
        return found
    if not set(layout.axes) <= {MEMORY} or layout.copies:
        raise InexactError("no strides give these locations, and a swizzle applies only to memory")

    def offset(at: Sequence[Int]) -> Int:
        plain = placement.point(at, ()).get(MEMORY, 0)
        return placement.swizzle(plain) if placement.swizzle else plain

    at = any_index("at", shape)[0]
    is_constant = set(variables(offset(at), *shape)) <= set(at)
    if not is_constant or count_points(at) > MAX_ELEMENTS:
        raise InexactError(
            "no strides were found for these offsets, and a swizzle is sought only in a layout of "
            f"at most {MAX_ELEMENTS} elements with no symbol"
        )
    for swizzle in islice(_candidates(tabulate([offset(at)], at)[0]), _MAX_PROOFS):
        # A swizzle is its own inverse.
        def point(at: Sequence[Int], _: Sequence[Int], undo: SwizzleLayout = swizzle) -> Point:
            return {MEMORY: undo(offset(at))}

        found = replace(placement, point=point, swizzle=swizzle).layout()
        if not isinstance(found, FunctionLayout):
            return found
    raise InexactError(
        "no strides give these offsets, either alone or under one Swizzle<B,M,S> of their bits"
    )


def _candidates(offsets: Array) -> Iterator[SwizzleLayout]:
    """The swizzles that make the offsets strided: the usual direction and the narrowest first."""
    bits = min(int(abs(offsets).max()).bit_length(), MAX_SWIZZLE_BITS)
    swizzles = (
        SwizzleLayout(base, width, shift, is_inner)
        for is_inner in (True, False)
        for width in range(1, bits // 2 + 1)
        for shift in range(width, bits - width + 1)
        for base in range(bits - width - shift + 1)
    )
    head, used = offsets[:_SCREEN_ELEMENTS], int(np.bitwise_or.reduce(offsets))
    for swizzle in swizzles:
        # One that reads only bits which are never set changes nothing.
        if swizzle(used) == used:
            continue
        if all(_repeats(swizzle(part), len(offsets)) for part in (head, offsets)):
            yield swizzle


def _repeats(offsets: Array, size: int) -> bool:
    """Whether the offsets are those of a strided layout of `size` elements, or its first few."""
    while len(offsets) > 2:
        steps = np.diff(offsets)
        if not len(turns := np.flatnonzero(steps != steps[0])):
            return True
        extent = int(turns[0]) + 1
        if size % extent or (turns % extent != extent - 1).any():
            return False
        offsets, size = offsets[::extent], size // extent
    return True
