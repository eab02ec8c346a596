"""Fits a linear layout to a buffer: probes one element per bit, and proves the result with z3."""

from collections.abc import Sequence
from math import prod

from layoutsmt.errors import InexactError
from layoutsmt.expr import gf2
from layoutsmt.expr.tree import Int, all_of, negate, same
from layoutsmt.layout.axis import MEMORY, Axis, Point, summed
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, tuple_text, unflatten
from layoutsmt.layout.linear import LinearLayout, log2
from layoutsmt.layout.solver_checks import example
from layoutsmt.notation.triton.fields import Vector, is_size
from layoutsmt.notation.triton.registers import LANE, REGISTER, WARP
from layoutsmt.notation.triton.shared import SharedLayout

# Threads per step of each axis, for a warp of 32 lanes.
_THREADS = {"laneid": 1, "tid_in_wg": 1, "tx": 1, "warpid": 32, "wid_in_wg": 32, "wgid": 128}
_THREAD = Axis.get("tx")


def shared_of(buffer: Buffer, rank: int) -> SharedLayout:
    """Fits a shared-memory layout, whose tile is the buffer's last `rank` dimensions."""
    stages, shape = buffer.shape[:-rank], _sizes(buffer.shape[-rank:], "extent")
    if buffer.copies or set(buffer.axes) - {MEMORY}:
        raise InexactError("a shared attribute has no replica, and no axis but m")

    def offset(at: Sequence[Int]) -> Int:
        return buffer.elements_from_base(buffer.unswizzled_point(at).get(MEMORY, 0))

    def probe(element: int) -> int:
        return _number(offset([*[0] * len(stages), *unflatten(element, shape)]))

    if buffer.align and buffer.align < (period_bytes := buffer.address_period_bits // 8):
        raise InexactError(f"the offsets depend on the base; align it to {period_bytes} bytes")
    if probe(0):
        raise InexactError(f"the first element is at offset {probe(0)}, but Triton's is at 0")
    offsets = [probe(unit) for unit in gf2.units(log2(prod(shape)))]
    # The second stage shows the padding that follows a whole tile.
    second = [*[0] * (len(stages) - 1), 1, *[0] * rank]
    stride = [_number(offset(second))] if stages and stages[-1] != 1 else []
    at, exists = any_index("at", buffer.shape)

    def checked(places: list[int], pads: tuple[tuple[int, int], ...]) -> SharedLayout:
        found = SharedLayout(stages, _inverted(shape, [(MEMORY, len(places))], places), pads)
        wanted = Buffer(buffer.shape, buffer.dtype, found.lowered()).elem_offset_of(at)
        _require_same(buffer, at, exists, [offset(at)], [wanted])
        return found

    ascending = sorted(offsets)
    if max(offsets, default=0) < prod(shape) and stride in ([], [prod(shape)]):
        try:
            return checked(offsets, ())
        except InexactError:
            # Adding the offsets of all bits stays inside the tile unless there is padding.
            if sum(offsets) < prod(shape):
                raise
    return checked([1 << ascending.index(x) for x in offsets], _pads(ascending + stride))


def registers_of(buffer: Buffer) -> LinearLayout:
    shape, copies = _sizes(buffer.shape, "extent"), _sizes(buffer.copies, "count of replicas")
    if others := [a.name for a in buffer.axes if a != MEMORY and a.name not in _THREADS]:
        raise InexactError(f"Triton's layouts have registers, lanes and warps, but no {others[0]}")
    digits, _ = any_index("at", shape + copies)

    def place(at: Sequence[Int], lanes: int) -> Point:
        point = buffer.unswizzled_point(at[: len(shape)], at[len(shape) :])
        found = {REGISTER: buffer.elements_from_base(point.pop(MEMORY, 0)), _THREAD: 0}
        weights = {axis: lanes if axis == WARP else _THREADS[axis.name] for axis in point}
        return summed([*found.items(), *((_THREAD, weights[a] * x) for a, x in point.items())])

    # The replicas are the slower digits, so that an element's bits come first.
    units = [unflatten(unit, copies + shape) for unit in gf2.units(log2(prod(copies + shape)))]
    units = [(*at[len(copies) :], *at[: len(copies)]) for at in units]
    raw = (buffer.unswizzled_point(at[: len(shape)], at[len(shape) :]) for at in units)
    lanes = 64 if any(_number(point.get(LANE, 0)) >= 32 for point in raw) else 32
    points = [{axis: _number(x) for axis, x in place(at, lanes).items()} for at in units]
    registers, threads = (
        max((point[axis] for point in points), default=0).bit_length()
        for axis in (REGISTER, _THREAD)
    )
    widths = [(REGISTER, registers), (LANE, log2(lanes)), (WARP, max(threads - log2(lanes), 0))]
    found = _inverted(shape, widths, [p[REGISTER] | p[_THREAD] << registers for p in points])
    columns = iter(points)
    digits_up = [*reversed(digits[: len(shape)]), *reversed(digits[len(shape) :])]
    groups = [([next(columns) for _ in range(log2(int(x.range.hi) + 1))], x) for x in digits_up]
    actual = place(digits, lanes)
    wanted = [gf2.xor_sum(([p[axis] for p in group], x) for group, x in groups) for axis in actual]
    _require_same(buffer, digits[: len(shape)], 1, list(actual.values()), wanted)
    return found


def _inverted(shape: Vector, widths: Sequence[tuple[Axis, int]], places: list[int]) -> LinearLayout:
    """Builds the layout from `places`: one for each bit of an element, and then of a replica."""
    bits = sum(width for _, width in widths)
    if min(places, default=0) < 0 or gf2.rank(places) < len(places):
        raise InexactError("in Triton's layouts no location is negative or holds two elements")
    if (inverse := gf2.inverse(places, bits)) is None:
        raise InexactError(
            "in Triton's layouts every register of every lane holds an element, but this one "
            "leaves gaps; add replicas for the idle lanes or warps"
        )
    bases = iter(x % prod(shape) for x in inverse)
    return LinearLayout(shape, tuple((a, tuple(next(bases) for _ in range(n))) for a, n in widths))


def _pads(offsets: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """Finds the padding: doubling an index doubles its offset, and adds its interval's."""
    doubled = [1, *(2 * offset for offset in offsets)]
    gaps = [offset - before for offset, before in zip(offsets, doubled, strict=False)]
    if not all(gap == 0 or (gap > 0 and is_size(gap)) for gap in gaps):
        raise InexactError(
            "the offsets are neither dense nor padded as Triton pads, which is by powers of two "
            "and with no overlap"
        )
    return tuple((1 << bit, gap) for bit, gap in enumerate(gaps) if gap)


def _require_same(
    buffer: Buffer, at: Sequence[Int], exists: Int, actual: Sequence[Int], wanted: Sequence[Int]
) -> None:
    differs = all_of(buffer.given, exists, negate(same(actual, wanted)))
    if model := example(differs, "the layout differs from its Triton attribute"):
        raise InexactError(
            "Triton's layouts are linear in the bits of the coordinates, and the only such layout "
            f"that could fit misplaces element {tuple_text(model.each(at))}"
        )


def _sizes(values: Sequence[Int], what: str) -> Vector:
    sizes = tuple(x for x in values if isinstance(x, int) and x > 0 and is_size(x))
    if len(sizes) < len(values):
        raise InexactError(f"Triton needs each {what} to be a power of two: {tuple_text(values)}")
    return sizes


def _number(x: Int) -> int:
    if not isinstance(x, int):
        raise InexactError(f"a Triton attribute is made of constants, but a location is {x}")
    return x
