"""Writes a buffer's layout as the most specific Triton attribute that expresses it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, product

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr import gf2
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.linear import LinearLayout
from layoutsmt.notation.triton.fields import Vector
from layoutsmt.notation.triton.probe import registers_of, shared_of
from layoutsmt.notation.triton.registers import LANE, LINEAR_KEYS, REGISTER, WARP, register_layout
from layoutsmt.notation.triton.shared import SharedLayout, shared_layout
from layoutsmt.notation.triton.syntax import MAX_RANK, Attribute, Value


def write_triton(buffer: Buffer) -> str:
    """Raises `InexactError`, with the reason, if no attribute has this layout."""
    if not 0 < len(buffer.shape) <= MAX_RANK:
        raise InexactError(f"a Triton layout has 1 to {MAX_RANK} dimensions")
    bits = buffer.dtype.bits
    if buffer.scope == "register":
        linear = registers_of(buffer)
        guesses = _register_guesses(linear)
        return _first(guesses, lambda x: register_layout(x, linear.shape, bits) == linear)
    if buffer.scope == "tmem":
        raise InexactError("Triton's attributes for tensor memory are not modelled")
    found = _shared_layouts(buffer)
    guesses = chain(*(_named(x, bits) for x in found), map(_listed, found))
    return _first(guesses, lambda x: shared_layout(x, buffer.shape, bits) in found)


def _first(guesses: Iterable[Attribute], fits: Callable[[Attribute], bool]) -> str:
    """Prints the first guess that has the wanted layout, so a wrong guess costs only time."""
    for guess in guesses:
        with suppress(LayoutError):
            if fits(guess):
                return str(guess)
    raise InexactError(
        "#ttg.linear takes only bases of one bit each, but this layout XORs several into one "
        "register, lane or warp"
    )


def _shared_layouts(buffer: Buffer) -> list[SharedLayout]:
    """Fits the buffer with and without a first dimension of stages. Triton allows at most one."""
    rank, found, reasons = len(buffer.shape), [], []
    for tile_rank in [rank - 1, rank] if rank > 2 else [rank, rank - 1][:rank]:
        try:
            found.append(shared_of(buffer, tile_rank))
        except InexactError as reason:
            reasons.append(reason)
    if not found:
        raise reasons[0]
    return found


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
