"""Writes a buffer as the most specific attribute that has its layout."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import product

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr import gf2
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.linear import LinearLayout
from layoutsmt.notation.triton.probe import registers_of, shared_of
from layoutsmt.notation.triton.registers import LANE, LINEAR_KEYS, REGISTER, WARP, register_layout
from layoutsmt.notation.triton.shared import SharedLayout, shared_layout
from layoutsmt.notation.triton.syntax import MAX_RANK, Attribute, Parser


def write_triton(buffer: Buffer) -> str:
    """Raises `InexactError`, with the reason, if no attribute has this layout."""
    if not 0 < len(buffer.shape) <= MAX_RANK:
        raise InexactError(f"a Triton layout has 1 to {MAX_RANK} dimensions")
    bits = buffer.dtype.bits
    if buffer.scope == "register":
        linear = registers_of(buffer)
        texts = _register_texts(linear)
        return _first(texts, lambda x: register_layout(x, linear.shape, bits) == linear)
    if buffer.scope == "tmem":
        raise InexactError("Triton's attributes for tensor memory are not modelled")
    found = _shared_layouts(buffer)
    texts = (text for write in (_named, _listed) for x in found for text in write(x, bits))
    return _first(texts, lambda x: shared_layout(x, buffer.shape, bits) in found)


def _first(texts: Iterable[str], fits: Callable[[Attribute], bool]) -> str:
    """Each guess is read back, so a wrong one costs only time."""
    for text in texts:
        with suppress(LayoutError):
            if fits(Parser(text).attribute()):
                return text
    raise InexactError(
        "#ttg.linear takes only bases of one bit each, but this layout XORs several into one "
        "register, lane or warp"
    )


def _shared_layouts(buffer: Buffer) -> list[SharedLayout]:
    """With the first dimension as stages, and without; Triton allows no more than one such."""
    rank, found, reasons = len(buffer.shape), [], []
    for tile_rank in [rank - 1, rank] if rank > 2 else [rank, rank - 1][:rank]:
        try:
            found.append(shared_of(buffer, tile_rank))
        except InexactError as reason:
            reasons.append(reason)
    if not found:
        raise reasons[0]
    return found


def _named(shared: SharedLayout, bits: int) -> Iterator[str]:
    tile = shared.tile
    bases, rank = tile.on(MEMORY), len(tile.shape)
    order = _order(tile, bases)
    if shared.pads:
        yield _text("padded_shared", _pads(shared), order=order, shape=list(tile.shape))
        return
    # The first row that moves its columns gives vec and perPhase.
    moved = [tile.coordinates(basis) for basis in bases if basis.bit_count() > 1]
    vec, per_phase = (moved[0][dim] for dim in order[:2]) if moved and rank > 1 else (1, 1)
    phases = 1 << len(moved)
    yield _text("swizzled_shared", vec=vec, perPhase=per_phase, maxPhase=phases, order=order)
    for width, transposed in product((128, 64, 32, 0), ("false", "true")):
        keys = {"swizzlingByteWidth": width, "transposed": transposed, "elementBitWidth": bits}
        yield _text("nvmma_shared", "", **keys, **({} if rank == 2 else {"rank": rank}))


def _listed(shared: SharedLayout, bits: int) -> Iterator[str]:
    offsets = _coordinates(shared.tile, shared.tile.on(MEMORY))
    if shared.pads:
        yield _text("padded_shared", _pads(shared), offset=offsets, block=[])
    else:
        yield _text("shared_linear", offset=offsets).removesuffix(">") + ", alignment = 16>"


def _register_texts(linear: LinearLayout) -> Iterator[str]:
    rank, count = len(linear.shape), len(linear.on(WARP))
    yield from _blocked(linear)
    for along_m in range(count + 1) if rank == 2 else ():
        warps = [1 << along_m, 1 << count - along_m]
        shapes = [(2, [16, 8]), *((3, [16, 256 >> bit, 16]) for bit in range(6) if along_m > 1)]
        for version, shape in shapes:
            keys = {"versionMajor": version, "versionMinor": 0, "warpsPerCTA": warps}
            if shape[1] <= max(linear.shape[1], 8):
                yield (mma := _text("nvidia_mma", "", **keys, instrShape=shape))
                for operand, run in product((0, 1), gf2.units(5)):
                    yield _text("dot_op", opIdx=operand, parent=mma, kWidth=run)
    moving = [basis for basis in linear.columns if basis]
    if all(basis.bit_count() == 1 for basis in moving) and len(set(moving)) == len(moving):
        bases = {key: _coordinates(linear, linear.on(axis)) for axis, key in LINEAR_KEYS.items()}
        yield _text("linear", "", **bases, block=[])


def _blocked(linear: LinearLayout) -> Iterator[str]:
    """A replica's basis does not say which dimension it ran past, so each is tried."""
    rank, registers = len(linear.shape), linear.on(REGISTER)
    orders = (_order(linear, bases) for bases in (linear.columns, linear.on(LANE), registers))
    for order, own, spare in product(orders, range(len(registers) + 1), range(rank)):
        sizes = []
        for bases in (registers[:own], linear.on(LANE), linear.on(WARP)):
            dims = [_dimensions(linear, basis)[0] if basis else spare for basis in bases]
            sizes.append([1 << dims.count(dim) for dim in range(rank)])
        keys = zip(("sizePerThread", "threadsPerWarp", "warpsPerCTA"), sizes, strict=True)
        yield _text("blocked", "", **dict(keys), order=order)


def _order(linear: LinearLayout, bases: Iterable[int]) -> list[int]:
    """The dimensions, as the bases first move along them."""
    moved = [dim for basis in bases for dim in _dimensions(linear, basis)]
    return list(dict.fromkeys([*moved, *reversed(range(len(linear.shape)))]))


def _dimensions(linear: LinearLayout, basis: int) -> list[int]:
    return [dim for dim, x in enumerate(linear.coordinates(basis)) if x]


def _coordinates(linear: LinearLayout, bases: Iterable[int]) -> list[list[int]]:
    return [list(linear.coordinates(basis)) for basis in bases]


def _pads(shared: SharedLayout) -> str:
    return f"[{', '.join(f'{interval}:+{padding}' for interval, padding in shared.pads)}] "


def _text(kind: str, prefix: str = "", /, **keys: object) -> str:
    return f"#ttg.{kind}<{prefix}{{{', '.join(f'{key} = {x}' for key, x in keys.items())}}}>"
