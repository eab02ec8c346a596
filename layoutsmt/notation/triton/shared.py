"""Converts Triton's shared-memory attributes, such as `swizzled_shared`, to a `SharedLayout`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from layoutsmt.errors import LayoutError
from layoutsmt.expr.gf2 import combine
from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.function import FunctionLayout, Layout
from layoutsmt.layout.indexing import Shape, any_index, constant, dense_strides, flatten, tuple_text
from layoutsmt.layout.linear import LinearLayout, dense_bases, element, log2, require_powers_of_two
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import ComposeLayout, TileLayout
from layoutsmt.notation.triton.fields import (
    Fields,
    UnmodelledError,
    Vector,
    is_size,
    reach,
    require_rank,
    unknown_attribute,
)
from layoutsmt.notation.triton.syntax import Attribute
from layoutsmt.text import quote

# Triton lays a tile out in TMA boxes, which have at most this extent along each dimension.
_MAX_BOX = 256
_CHUNK_BYTES = 16
_SWIZZLE_ROWS = 8
_SWIZZLE_KEYS = ("vec", "perPhase", "maxPhase", "order")
# The keys of each attribute that only permutes its tile, unless it is `fp4Padded`.
_KEYS = {
    "swizzled_shared": _SWIZZLE_KEYS,
    "shared": (*_SWIZZLE_KEYS, "hasLeadingOffset"),
    "nvmma_shared": ("swizzlingByteWidth", "transposed", "elementBitWidth", "fp4Padded", "rank"),
}


@dataclass(frozen=True, slots=True)
class SharedLayout:
    """A linear tile, repeated for each pipeline stage, and then padded.

    Each (interval, padding) of `pads` leaves that many elements free after every interval.
    """

    stages: Shape
    tile: LinearLayout
    pads: tuple[tuple[int, int], ...] = ()

    @property
    def shape(self) -> Shape:
        return (*self.stages, *self.tile.shape)

    def padded(self, offset: Int) -> Int:
        return offset + sum(offset // interval * padding for interval, padding in self.pads)

    def lowered(self) -> Layout:
        size = 1 << self.tile.bits
        if self.tile.has_replicas and (self.stages or self.pads):
            raise UnmodelledError("offsets that hold replicas are not modelled in stages or padded")
        inner = self.tile.lowered()
        steps = (self.padded(size) * stride for stride in dense_strides(self.stages))
        stages = tuple(map(Iter, self.stages, steps))
        if isinstance(inner, ComposeLayout) and not self.pads:
            # The swizzle's fields lie within one tile, so it does the same in every stage.
            tile = TileLayout.from_iters(stages + inner.parts.shard, inner.parts.replica)
            return ComposeLayout(inner.swizzle, tile)
        is_periodic = not self.stages or all(interval <= size for interval, _ in self.pads)
        if isinstance(inner, TileLayout) and is_periodic:
            shard = tuple(piece for it in inner.shard for piece in self._padded_iters(it))
            return TileLayout.from_iters(stages + shard, inner.replica)
        return self._function()

    def _padded_iters(self, it: Iter) -> list[Iter]:
        """Cuts an iter where it crosses an interval, since padding is linear only between them."""
        assert isinstance(it.extent, int)
        assert isinstance(it.stride, int)
        end = it.extent * it.stride
        starts = [it.stride, *(n for n, _ in self.pads if it.stride < n < end)]
        pieces = zip(starts, [*starts[1:], end], strict=True)
        return [Iter(stop // start, self.padded(start)) for start, stop in pieces][::-1]

    def _function(self) -> FunctionLayout:
        inner, at = self.tile.as_function(), any_index("at", self.shape)[0]
        stage, count = flatten(at[: len(self.stages)], self.stages), len(self.stages)
        offset = inner.point(at[count:], [copy.digit for copy in inner.copies])[MEMORY]
        location = self.padded(stage * (1 << self.tile.bits) + offset)
        return replace(inner, shape=self.shape, coordinates=at, location=((MEMORY, location),))


def shared_layout(attribute: Attribute, shape: Shape, element_bits: int | None) -> SharedLayout:
    """Reads an attribute on a shape. Dimensions before the attribute's own are stages."""
    match attribute.kind:
        case "swizzled_shared" | "shared":
            return _swizzled(attribute, shape, element_bits)
        case "nvmma_shared":
            return _nvmma(attribute, shape, element_bits)
        case "shared_linear" | "padded_shared":
            own = stated_tile(attribute, shape)
            stages, tile = _split(attribute, shape, len(own.shape))
            if tile != own.shape:
                raise LayoutError(
                    f"this {attribute.kind} is for the shape {tuple_text(own.shape)}, not "
                    f"{tuple_text(tile)}; only stages may come before it"
                )
            return SharedLayout(stages, own, _pads(attribute))
    known = ("swizzled_shared", "nvmma_shared", "shared_linear", "padded_shared")
    raise unknown_attribute(attribute, "shared memory", known)


def places_per_element(attribute: Attribute) -> int:
    """Returns a swizzled tile's footprint per element, even if its layout is not modelled."""
    if attribute.kind not in _KEYS:
        raise UnmodelledError(f"the size of {quote(attribute.kind)} is not known")
    # Each 8 bytes of packed fp4 are followed by 8 of padding.
    return 2 if Fields(attribute, *_KEYS[attribute.kind]).flag("fp4Padded") else 1


def stated_tile(attribute: Attribute, shape: Shape | None) -> LinearLayout:
    """Reads the tile of a `shared_linear` or `padded_shared`, which mostly state its shape."""
    if attribute.kind == "shared_linear" or "offset" in dict(attribute.fields):
        bases = Fields(attribute, "offset", "alignment").bases("offset")
        own = reach(bases)
        return _tile(own, [element(at, own) for at in bases])
    fields = Fields(attribute, "order", "shape")
    order = fields.order()
    if "shape" in fields or shape is None:
        own = fields.sizes("shape", len(order))
    else:
        own = _split(attribute, shape, len(order))[1]
    return _tile(own, dense_bases(own, order))


def _swizzled(attribute: Attribute, shape: Shape, element_bits: int | None) -> SharedLayout:
    fields = Fields(attribute, *_KEYS[attribute.kind])
    vec, per_phase, max_phase = map(fields.size, ("vec", "perPhase", "maxPhase"))
    order = fields.order()
    stages, tile = _split(attribute, shape, len(order))
    columns, rows = dense_bases(tile, order[:1]), dense_bases(tile, order[1:2])
    if not fields.flag("hasLeadingOffset"):
        swizzled = _rows(columns, rows, vec, per_phase, max_phase)
        return SharedLayout(stages, _tile(tile, swizzled + dense_bases(tile, order[2:])))
    # The forerunner of nvmma_shared: panels of the full height, each as wide as the swizzle.
    width = log2(vec * max_phase)
    is_hardware_mode = per_phase * max_phase == _SWIZZLE_ROWS and max_phase > 1
    is_chunked = element_bits is None or vec * element_bits == 8 * _CHUNK_BYTES
    if not (is_hardware_mode and is_chunked and len(order) == 2 and width <= len(columns)):
        raise UnmodelledError(
            "hasLeadingOffset is modelled only for wgmma's swizzles of 32, 64 and 128 bytes, in "
            "two dimensions, with rows at least that wide"
        )
    panel = _rows(columns[:width], rows, vec, per_phase, max_phase)
    return SharedLayout(stages, _tile(tile, panel + columns[width:]))


def _nvmma(attribute: Attribute, shape: Shape, element_bits: int | None) -> SharedLayout:
    fields = Fields(attribute, *_KEYS[attribute.kind])
    if fields.flag("fp4Padded"):
        raise UnmodelledError("fp4Padded is not modelled; write the layout as a lambda")
    width_bytes = fields.number("swizzlingByteWidth", (0, 32, 64, 128))
    bits = fields.number("elementBitWidth", (8, 16, 32, 64))
    if element_bits not in (None, bits):
        raise UnmodelledError(
            f"elementBitWidth is {bits}, but the dtype has {element_bits} bits; make them agree"
        )
    ranks = [len(fields.numbers("CTAOrder"))] if "CTAOrder" in fields else []
    rank = fields.number("rank", range(1, 6)) if "rank" in fields else [*ranks, 2][0]
    stages, tile = _split(attribute, shape, rank)
    is_transposed = fields.flag("transposed")
    if is_transposed and rank > 2 and not width_bytes:
        # Triton 3.9's own bases for this are not one-to-one.
        raise UnmodelledError("an unswizzled, transposed nvmma_shared is modelled only for rank 2")
    inner = 0 if is_transposed else rank - 1
    order = (inner, *(dim for dim in reversed(range(rank)) if dim != inner))
    box = [min(extent, _MAX_BOX) for extent in tile]
    box[inner] = 8 * width_bytes // bits or box[inner]
    inside = [x for dim in order for x in dense_bases(tile, [dim])[: log2(box[dim])]]
    outside = [x for dim in range(rank) for x in dense_bases(tile, [dim])[log2(box[dim]) :]]
    if not width_bytes:
        return SharedLayout(stages, _tile(tile, inside + outside))
    # Triton sees a box as a matrix: of its last dimension and the rest or, transposed, the reverse.
    split = log2(prod(box[:-1]) if is_transposed else box[-1])
    columns, rows, width = inside[:split], inside[split:], log2(box[inner])
    if tile[inner] < box[inner] or 1 << len(rows) < _SWIZZLE_ROWS:
        raise LayoutError(
            f"a {width_bytes}-byte swizzle needs {_SWIZZLE_ROWS} rows of {box[inner]} elements "
            f"along dimension {inner}, but the tile is {tuple_text(tile)}; use a narrower swizzle"
        )
    phases = width_bytes // _CHUNK_BYTES
    panel = _rows(columns[:width], rows, box[inner] // phases, _SWIZZLE_ROWS // phases, phases)
    return SharedLayout(stages, _tile(tile, panel + columns[width:] + outside))


def _rows(
    columns: list[int], rows: list[int], vec: int, per_phase: int, max_phase: int
) -> list[int]:
    """Returns the bases of rows whose columns XOR with `row // per_phase % max_phase * vec`."""
    shifts = [(1 << bit) // per_phase % max_phase * vec for bit in range(len(rows))]
    return columns + [row ^ combine(columns, x) for row, x in zip(rows, shifts, strict=True)]


def _tile(shape: Vector, bases: Sequence[int]) -> LinearLayout:
    return LinearLayout(shape, ((MEMORY, tuple(bases)),))


def _split(attribute: Attribute, shape: Shape, rank: int) -> tuple[Shape, Vector]:
    require_rank(attribute.kind, rank, shape[-rank:])
    tile = tuple(constant(extent, "each extent of a Triton tile") for extent in shape[-rank:])
    if len(shape) == rank and tile[0] > 0 and tile[0].bit_count() > 1:
        raise UnmodelledError(
            f"only a dimension that counts stages, before the attribute's own {rank}, may have an "
            f"extent that is not a power of two, such as {quote(tile[0])}"
        )
    require_powers_of_two(tile)
    return shape[:-rank], tile


def _pads(attribute: Attribute) -> tuple[tuple[int, int], ...]:
    pads = attribute.pads
    if len(dict(pads)) < len(pads) or not all(is_size(x) for pair in pads for x in pair):
        raise LayoutError(
            "each interval and padding of padded_shared must be a power of two, and no interval "
            f"may come twice: {quote(pads)}"
        )
    return tuple(sorted(pads))
