"""CuTe's algebra. Where CuTe would return a layout that breaks the operation's law, this raises.

A *tiler* is a layout, an extent, or a tuple of tilers that applies mode by mode.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, NamedTuple

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.polynomial import are_equal, count_divisors, exact_quotient, expanded
from layoutsmt.expr.tree import Int, all_of, any_of, floordiv, le, lt, ne
from layoutsmt.layout import indexing
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.cute.layout import Layout, flat_layout, leaves, make_layout, nested_like
from layoutsmt.layout.fit_strides import fit
from layoutsmt.layout.indexing import any_index, integer, integers, is_empty, tuple_text
from layoutsmt.layout.solver_checks import example, refuse_if
from layoutsmt.layout.tirx.canonical import merged
from layoutsmt.layout.tirx.iters import Iter, Parts, dense_order
from layoutsmt.layout.tirx.layouts import SwizzleLayout
from layoutsmt.text import quote


def coalesce(layout: Layout, profile: Any = None) -> Layout:
    """Merges modes, keeping the map of indices. A tuple as `profile` keeps its modes apart."""
    if isinstance(profile, tuple | list):
        return _by_mode(coalesce, layout, profile)
    return _wrapped(layout, flat_layout(merged(_checked(layout).iters[::-1])[::-1]))


def composition(a: Layout | SwizzleLayout, b: Any) -> Layout:
    """Returns R with R(c) = a(b(c)), for each coordinate c of the tiler `b`."""
    if isinstance(a, SwizzleLayout):
        if (inner := _tiler(b)).swizzle:
            raise InexactError("a layout has at most one swizzle")
        return replace(inner, swizzle=a)
    if isinstance(b, tuple | list):
        return _by_mode(composition, a, b)
    a, b = _checked(a), _tiler(b)
    if b.swizzle:
        raise InexactError("a swizzle applies last, so only the first layout may have one")
    require_no_negative_index(a, Parts(b.iters).lowest(MEMORY) + b.offset)
    with suppress(InexactError):
        return _composed(a, b)
    # A carry between two parts of a mode may fall where only their merger has a boundary.
    return _composed(a, _wrapped(b, make_layout(*map(coalesce, b.modes))))


def require_no_negative_index(layout: Layout, index: Int, given: Int = 1) -> None:
    """Refuses a negative index, which C++ and Python would split differently."""
    if len(layout.iters) > 1:
        refuse_if(lt(index, 0), "the second layout gives the first a negative index", given)


def _composed(a: Layout, b: Layout) -> Layout:
    def piece(it: Iter) -> Layout:
        parts = fit([it.extent], lambda at: {MEMORY: a.unswizzled(b.offset + it.stride * at[0])})
        return flat_layout(parts.shard[::-1])

    pieces = list(map(piece, b.iters))
    start = a.unswizzled(b.offset)
    at, exists = any_index("at", leaves(b.shape))
    wanted = a.unswizzled(b.offset + Parts(b.iters).point(at).get(MEMORY, 0))
    found = start + sum(map(Layout.unswizzled, pieces, at))
    if model := example(all_of(exists, ne(found, wanted)), "the composition is wrong", at):
        raise InexactError(
            f"the composition is no layout: at {tuple_text(model.each(at))} it is {model(wanted)}, "
            f"but the steps along each mode add up to {model(found)}"
        )
    shape = nested_like(b.shape, (each.shape for each in pieces))
    return Layout(shape, nested_like(b.shape, (each.stride for each in pieces)), a.swizzle, start)


def complement(layout: Layout, size: Int | None = None) -> Layout:
    """Returns the sorted offsets at which copies of `layout` tile [0, `size`) with no overlap.

    As in CuTe, the last copy may reach past `size`, which by default is the layout's cosize.
    """
    gaps, pitch = _gaps(layout, must_fill=True)
    size = layout.cosize() if size is None else integer(size, "the size")
    refuse_if(le(size, 0), "the size must be positive")
    copies = exact_quotient(size, pitch)
    last = Iter(floordiv(size + pitch - 1, pitch) if copies is None else copies, pitch)
    return coalesce(flat_layout([*gaps, last]))


def _gaps(layout: Layout, must_fill: bool) -> tuple[list[Iter], Int]:
    """Returns the modes that fill the gaps between the layout's own, and the size of the two."""
    gaps = []
    filled: Int = 1
    for mode in _sorted_modes(layout):
        if mode.stride == 0:
            continue
        count = exact_quotient(mode.stride, filled)
        if count is None and not must_fill:
            count = floordiv(mode.stride, filled)
        if count is None or example(le(count, 0), "the modes interleave"):
            raise InexactError(
                f"{layout} has no complement: its stride {mode.stride} is no multiple of "
                f"{filled}, the room that the modes with smaller strides take"
            )
        gaps.append(Iter(count, filled))
        filled = expanded(mode.stride * mode.extent)
    return gaps, filled


def right_inverse(layout: Layout) -> Layout:
    """Returns R with layout(R(i)) = i, for as many i as whole modes reach without a gap."""
    modes = _flat_modes(layout)
    order = dense_order([Iter(mode.extent, mode.stride) for mode in modes])
    return coalesce(flat_layout([Iter(modes[k].extent, modes[k].index_stride) for k in order]))


def left_inverse(layout: Layout) -> Layout:
    """Returns L with L(layout(i)) = i, for every index i."""
    if not (modes := _sorted_modes(layout)):
        return flat_layout([])
    if modes[0].stride == 0:
        raise InexactError(f"{layout} has no left inverse, as a stride of 0 repeats offsets")
    iters = [Iter(modes[0].stride, 0)]
    for low, high in pairwise(modes):
        room = exact_quotient(high.stride, low.stride)
        if room is None or example(lt(room, low.extent), "the modes interleave"):
            raise InexactError(
                f"the offsets of {layout} do not split into its digits: the stride {high.stride} "
                f"must be a multiple of {low.stride}, and at least {low.extent} times it"
            )
        iters.append(Iter(room, low.index_stride))
    return coalesce(flat_layout([*iters, Iter(modes[-1].extent, modes[-1].index_stride)]))


def logical_divide(layout: Layout, tiler: Any) -> Layout:
    """Regroups the same elements as (index within a tile, which tile)."""
    if isinstance(tiler, tuple | list):
        return _by_mode(logical_divide, layout, tiler)
    tile = _tiler(tiler)
    tiles = make_layout(tile, complement(tile, _checked(layout).size()))
    if not are_equal(tiles.size(), layout.size()) or any(s.stride == 0 for s in _flat_modes(tile)):
        raise InexactError(
            f"copies of {tile} do not cover exactly the {layout.size()} elements of {layout}; pad "
            "the layout to whole tiles"
        )
    return composition(layout, tiles)


def logical_product(block: Layout, tiler: Any) -> Layout:
    """Repeats `block` without overlap, as `tiler` says: (index within a copy, which copy)."""
    if isinstance(tiler, tuple | list):
        return _by_mode(logical_product, block, tiler)
    plain = Layout(_checked(block).shape, block.stride)
    gaps, pitch = _gaps(plain, must_fill=False)
    # The last mode extends, so its extent does not matter.
    places = flat_layout([*(gap for gap in gaps if gap.extent != 1), Iter(1, pitch)])
    return _wrapped(block, make_layout(plain, composition(places, tiler)))


def tile_to_shape(atom: Layout, shape: Sequence[Int], order: Sequence[int] | None = None) -> Layout:
    """Repeats `atom` until it has `shape`: first along the mode whose `order` is lowest."""
    extents, modes = integers(shape, "the shape"), _checked(atom).modes
    block = make_layout(*modes, *[Layout(1, 0)] * (len(extents) - len(modes)))
    counts = [x for x in map(exact_quotient, extents, block.mode_sizes) if x is not None]
    if len(counts) != len(block.modes):
        raise InexactError(f"copies of {atom} do not fill the shape {tuple_text(extents)} exactly")
    numbers = range(len(counts)) if order is None else integers(order, "the order")
    constants = [x for x in numbers if isinstance(x, int)]
    # As in CuTe's `Step`, only the numbers' ranks matter.
    ranks = indexing.permutation(map(sorted(constants).index, constants), len(counts))
    pitches = [1, *accumulate((counts[dim] for dim in sorted(ranks, key=ranks.__getitem__)), mul)]
    copies = logical_product(block, Layout(counts, [pitches[rank] for rank in ranks])).modes[1]
    return _wrapped(atom, make_layout(*map(make_layout, block.modes, copies.modes)))


class _FlatMode(NamedTuple):
    """A mode of a coalesced layout, and how far one step along it moves the layout's index."""

    extent: Int
    stride: Int
    index_stride: Int


def _flat_modes(layout: Layout) -> list[_FlatMode]:
    if _checked(layout).swizzle or layout.offset != 0:
        raise InexactError("this needs a layout with no swizzle and no offset")
    iters = coalesce(layout).iters
    starts = accumulate((it.extent for it in iters), mul, initial=1)
    modes = (_FlatMode(it.extent, it.stride, x) for it, x in zip(iters, starts, strict=False))
    return [mode for mode in modes if mode.extent != 1]


def _sorted_modes(layout: Layout) -> list[_FlatMode]:
    """Sorts the modes by stride. With symbols the order is a guess, which each caller checks."""
    modes = _flat_modes(layout)
    if example(any_of(*(lt(mode.stride, 0) for mode in modes)), "a stride is negative"):
        raise InexactError(f"this needs strides from 0 up, which {layout} does not have")

    def rank(mode: _FlatMode) -> tuple[int, int]:
        smaller = sum(not example(le(mode.stride, other.stride), "strides tie") for other in modes)
        return smaller, count_divisors(mode.stride, (other.stride for other in modes))

    return sorted(modes, key=rank)


def _by_mode(operation: Callable[[Layout, Any], Layout], layout: Layout, tilers: Any) -> Layout:
    """Applies an operation mode by mode. A mode with no tiler, or with None, stays as it is."""
    modes = list(_checked(layout).modes)
    if len(tilers) > len(modes):
        raise LayoutError(f"{layout} has only {len(modes)} modes, not {len(tilers)}")
    for position, tiler in enumerate(tilers):
        modes[position] = modes[position] if tiler is None else operation(modes[position], tiler)
    return _wrapped(layout, make_layout(*modes))


def _wrapped(original: Layout, plain: Layout) -> Layout:
    """Gives `plain` the swizzle and offset of `original`."""
    return replace(plain, swizzle=original.swizzle, offset=original.offset)


def _tiler(tiler: Any) -> Layout:
    return _checked(tiler if isinstance(tiler, Layout) else Layout(integer(tiler, "a tiler")))


def _checked(layout: Any) -> Layout:
    if not isinstance(layout, Layout):
        raise LayoutError(f"expected a cute.Layout, not {quote(layout)}")
    refuse_if(is_empty(leaves(layout.shape)), "an extent is not positive")
    return layout
