"""Inverts CuTe's thread-value (TV) layouts, which point from (thread, value) to an element."""

from collections.abc import Sequence
from math import prod

from layoutsmt.errors import LayoutError, require
from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import AXES, MEMORY, TMEM_LANES, Axis, Point, summed
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.cute.algebra import complement, right_inverse
from layoutsmt.layout.cute.layout import Layout, make_layout
from layoutsmt.layout.function import Placement
from layoutsmt.layout.indexing import Shape, constant, dense_strides, flatten, tuple_text
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.notation.cute.values import ThreadValues
from layoutsmt.notation.parsed import ParsedLayout


def register_layout(held: ThreadValues, shape: Shape | None) -> ParsedLayout:
    """Puts each element on `tx` and `m`. Repeats of the tile add values, the first mode fastest."""
    tiler = held.tiler or tuple(map(Layout, shape or ()))
    if shape and len(shape) == 2 < len(tiler) and all(x.size() == 1 for x in tiler[1:]):
        return _by_rows_and_columns(held.layout, tiler[0], shape)
    if not tiler:
        raise LayoutError("a thread-value layout has no extents of its own; give its tile's shape")
    for layout in (held.layout, *tiler):
        _require_plain(layout)
    if len(held.layout.modes) != 2:
        raise LayoutError("a thread-value layout has two modes: the threads, then the values")
    threads, values = held.layout.mode_sizes
    extents = _extents(tiler, shape)
    tiler += (Layout(1),) * (len(extents) - len(tiler))
    sizes = [constant(mode.size(), "a tile's extent") for mode in tiler]
    counts = [extent // size for extent, size in zip(extents, sizes, strict=True)]
    splits = [split for split in map(_split, tiler, extents) if split]
    if len(splits) < len(extents):
        raise LayoutError(
            f"copies of the tiler do not fill the shape {tuple_text(extents)} exactly; give a "
            f"multiple of {tuple_text(_extents(held.tiler or tiler, None))}"
        )
    if not (owner := _inverse(held.layout, prod(sizes))):
        raise LayoutError(
            f"the threads do not hold each element of a {tuple_text(sizes)} tile once, strides of "
            "0 aside; give the tile that the layout was made for, as in tv(LAYOUT, (16,8))"
        )
    thread_mode, value_mode = held.layout.modes
    replicas = _replicas(thread_mode, AXES["tx"]) + _replicas(value_mode, MEMORY)

    def point(at: Sequence[Int], copy: Sequence[Int]) -> Point:
        places = [split(x) for split, x in zip(splits, at, strict=True)]
        within = [x % size for x, size in zip(places, sizes, strict=True)]
        which = [x // size for x, size in zip(places, sizes, strict=True)]
        pair = owner(flatten(within[::-1], sizes[::-1]))
        value = pair // threads + values * flatten(which[::-1], counts[::-1])
        copies = ((it.axis, digit * it.stride) for it, digit in zip(replicas, copy, strict=False))
        return summed([(AXES["tx"], pair % threads), (MEMORY, value), *copies])

    placement = Placement(extents, tuple(it.extent for it in replicas), point, None, 1)
    return ParsedLayout(placement.layout(), extents, scope="register")


def _by_rows_and_columns(layout: Layout, tiler: Layout, shape: Shape) -> ParsedLayout:
    """Reads the copy of a partitioned accumulator, whose mode 0 is (rows, columns)."""
    rows, columns = (constant(x, "each extent of a thread-value layout's shape", 1) for x in shape)
    cause = "with several MMAs along the rows, print the copy of the accumulator's (M, N) instead"
    require(rows <= TMEM_LANES, cause)
    flat = register_layout(ThreadValues(layout, (tiler,)), (rows * columns,))
    matrix = Buffer(flat.shape, "u8", flat.layout).reshape(columns, rows).permute(1, 0)
    return ParsedLayout(matrix.layout, shape, scope="register")


def _require_plain(layout: Layout) -> None:
    if layout.swizzle or layout.offset != 0:
        raise LayoutError("a thread-value layout and its tiler can have no swizzle and no offset")
    for it in layout.iters:
        constant(it.extent, "each extent of a thread-value layout", least=1)
        constant(it.stride, "each stride of a thread-value layout", least=0)


def _extents(tiler: Sequence[Layout], shape: Shape | None) -> tuple[int, ...]:
    """Returns the shape, which by default is the least that whole tiles fill."""
    shape = shape or tuple(mode.size() * complement(mode).size() for mode in tiler)
    if len(shape) < len(tiler):
        raise LayoutError(f"the tiler has {len(tiler)} modes, so the shape needs as many or more")
    return tuple(constant(x, "each extent of a thread-value layout's shape", 1) for x in shape)


def _split(mode: Layout, extent: int) -> Layout | None:
    """Maps a coordinate to its index in its tile, plus the tile's extent times the tile's index."""
    whole = make_layout(mode, complement(mode, extent))
    return _inverse(whole, extent) if whole.size() == extent else None


def _inverse(layout: Layout, size: int) -> Layout | None:
    """Inverts a layout if it reaches each index below `size` once, apart from its strides of 0."""
    reached = prod(constant(it.extent, "an extent") for it in layout.iters if it.stride != 0)
    inverse = right_inverse(layout)
    return inverse if inverse.size() == reached == size else None


def _replicas(mode: Layout, axis: Axis) -> list[Iter]:
    iters = mode.iters[::-1]
    steps = dense_strides([it.extent for it in iters])
    pairs = zip(iters, steps, strict=True)
    return [Iter(it.extent, step, axis) for it, step in pairs if it.stride == 0 and it.extent != 1]
