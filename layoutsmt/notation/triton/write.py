"""Writes a buffer's layout as the most specific Triton attribute that expresses it.

It probes one element per bit to get a linear layout, proves with z3 that this is the buffer's, and
then guesses attributes until one reads back as that layout.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, product
from math import prod

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr import gf2
from layoutsmt.expr.tree import Int, all_of, negate, same
from layoutsmt.hardware.tmem import on_tmem_axes
from layoutsmt.layout.axis import MEMORY, Axis, Point, summed
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, constant, tuple_text, unflatten
from layoutsmt.layout.linear import LinearLayout, log2
from layoutsmt.layout.solver_checks import example
from layoutsmt.notation.triton.fields import Vector, is_size
from layoutsmt.notation.triton.registers import LANE, LINEAR_KEYS, REGISTER, WARP, register_layout
from layoutsmt.notation.triton.shared import SharedLayout, shared_layout
from layoutsmt.notation.triton.syntax import MAX_RANK, Attribute, Value
from layoutsmt.notation.triton.tensor_memory import tmem_guesses, tmem_layout

_XORED_BASES = (
    "#ttg.linear takes only bases of one bit each, but this layout XORs several into one "
    "register, lane or warp"
)
# Threads per step of each axis, for a warp of 32 lanes.
_THREADS = {"laneid": 1, "tid_in_wg": 1, "tx": 1, "warpid": 32, "wid_in_wg": 32, "wgid": 128}
_THREAD = Axis.get("tx")


def write_triton(buffer: Buffer) -> str:
    """Returns an attribute's text, or raises `InexactError` with the reason why none fits."""
    if not 0 < len(buffer.shape) <= MAX_RANK:
        raise InexactError(f"a Triton layout has 1 to {MAX_RANK} dimensions")
    bits = buffer.dtype.bits
    if buffer.scope == "register":
        linear = _probed_registers(buffer)
        guesses = _register_guesses(linear)
        return _first(guesses, lambda x: register_layout(x, linear.shape, bits) == linear)
    if buffer.scope == "tmem":
        return _tensor_memory(buffer)
    found = _shared_layouts(buffer)
    guesses = chain(*(_named(x, bits) for x in found), map(_listed, found))
    return _first(guesses, lambda x: shared_layout(x, buffer.shape, bits) in found)


def _tensor_memory(buffer: Buffer) -> str:
    shape = tuple(constant(extent, "each extent of a Triton tensor") for extent in buffer.shape)
    wanted = on_tmem_axes(buffer).canonicalize()
    return _first(
        tmem_guesses(shape),
        lambda x: tmem_layout(x, shape, buffer.dtype.bits).canonicalize() == wanted,
        "no encoding of one block's tensor memory has these lanes and columns",
    )


def _first(
    guesses: Iterable[Attribute], fits: Callable[[Attribute], bool], refusal: str = _XORED_BASES
) -> str:
    """Prints the first guess that has the wanted layout, so a wrong guess costs only time."""
    for guess in guesses:
        with suppress(LayoutError):
            if fits(guess):
                return str(guess)
    raise InexactError(refusal)


def _shared_layouts(buffer: Buffer) -> list[SharedLayout]:
    """Fits the buffer with and without a first dimension of stages. Triton allows at most one."""
    rank, found, reasons = len(buffer.shape), [], []
    for tile_rank in [rank - 1, rank] if rank > 2 else [rank, rank - 1][:rank]:
        try:
            found.append(_probed_shared(buffer, tile_rank))
        except InexactError as reason:
            reasons.append(reason)
    if not found:
        raise reasons[0]
    return found


def _probed_shared(buffer: Buffer, rank: int) -> SharedLayout:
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


def _probed_registers(buffer: Buffer) -> LinearLayout:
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


def _named(shared: SharedLayout, bits: int) -> Iterator[Attribute]:
    tile = shared.tile
    bases, rank = tile.on(MEMORY), len(tile.shape)
    order = _order(tile, bases)
    if shared.pads:
        yield _attribute("padded_shared", shared.pads, order=order, shape=tile.shape)
        return
    # The first row that moves its columns gives vec and perPhase.
    moved = [tile.coordinates(basis) for basis in bases if basis.bit_count() > 1]
    vec, per_phase = (moved[0][dim] for dim in order[:2]) if moved and rank > 1 else (1, 1)
    phases = 1 << len(moved)
    yield _attribute("swizzled_shared", vec=vec, perPhase=per_phase, maxPhase=phases, order=order)
    for width, transposed in product((128, 64, 32, 0), ("false", "true")):
        keys: dict[str, Value] = {"transposed": transposed, "elementBitWidth": bits}
        keys |= {} if rank == 2 else {"rank": rank}
        yield _attribute("nvmma_shared", swizzlingByteWidth=width, **keys)


def _listed(shared: SharedLayout) -> Attribute:
    offsets = _coordinates(shared.tile, shared.tile.on(MEMORY))
    if shared.pads:
        return _attribute("padded_shared", shared.pads, offset=offsets, block=())
    return _attribute("shared_linear", offset=offsets, alignment=16)


def _register_guesses(linear: LinearLayout) -> Iterator[Attribute]:
    rank, count = len(linear.shape), len(linear.on(WARP))
    yield from _blocked(linear)
    for along_m in range(count + 1) if rank == 2 else ():
        warps = 1 << along_m, 1 << count - along_m
        shapes = [(2, (16, 8)), *((3, (16, 256 >> bit, 16)) for bit in range(6) if along_m > 1)]
        for version, shape in shapes:
            keys = {"versionMajor": version, "versionMinor": 0}
            if shape[1] <= max(linear.shape[1], 8):
                yield (mma := _attribute("nvidia_mma", **keys, warpsPerCTA=warps, instrShape=shape))
                for operand, run in product((0, 1), gf2.units(5)):
                    yield _attribute("dot_op", opIdx=operand, parent=mma, kWidth=run)
    moving = [basis for basis in linear.columns if basis]
    if all(basis.bit_count() == 1 for basis in moving) and len(set(moving)) == len(moving):
        bases = {key: _coordinates(linear, linear.on(axis)) for axis, key in LINEAR_KEYS.items()}
        yield _attribute("linear", **bases, block=())


def _blocked(linear: LinearLayout) -> Iterator[Attribute]:
    """Guesses `blocked` attributes. A replica's zero basis has no dimension, so each is tried."""
    rank, registers = len(linear.shape), linear.on(REGISTER)
    orders = (_order(linear, bases) for bases in (linear.columns, linear.on(LANE), registers))
    for order, own, spare in product(orders, range(len(registers) + 1), range(rank)):
        sizes = []
        for bases in (registers[:own], linear.on(LANE), linear.on(WARP)):
            dims = [_dimensions(linear, basis)[0] if basis else spare for basis in bases]
            sizes.append(tuple(1 << dims.count(dim) for dim in range(rank)))
        keys = zip(("sizePerThread", "threadsPerWarp", "warpsPerCTA"), sizes, strict=True)
        yield _attribute("blocked", **dict(keys), order=order)


def _order(linear: LinearLayout, bases: Iterable[int]) -> Vector:
    """Returns the dimensions, in the order in which the bases first move along them."""
    moved = [dim for basis in bases for dim in _dimensions(linear, basis)]
    return tuple(dict.fromkeys([*moved, *reversed(range(len(linear.shape)))]))


def _dimensions(linear: LinearLayout, basis: int) -> list[int]:
    return [dim for dim, x in enumerate(linear.coordinates(basis)) if x]


def _coordinates(linear: LinearLayout, bases: Iterable[int]) -> tuple[Vector, ...]:
    return tuple(map(linear.coordinates, bases))


def _attribute(kind: str, pads: tuple[tuple[int, int], ...] = (), /, **keys: Value) -> Attribute:
    return Attribute(kind, tuple(keys.items()), pads)
