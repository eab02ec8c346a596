"""The copy: each block moves one tile, through shared memory if its two sides differ in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import prod
from typing import Self

from layoutsmt.codegen.global_access import MAX_BLOCKS, GlobalTransfer, counter, loops
from layoutsmt.codegen.kernel import FAR, LAST_RESULTS, Kernel
from layoutsmt.codegen.shared_access import Part, Transfer
from layoutsmt.cuda.plan import OUTPUT, Call
from layoutsmt.expr.tree import Int, all_of, bounds, index, lt, negate
from layoutsmt.families.copy.index_map import Route, permuted, route_of
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.copy.tiles import CopyConfig, Tiling, fitted, staging
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access, IterationDomain, Storage
from layoutsmt.layout.index_map.map import IndexMap, proved_map
from layoutsmt.layout.indexing import Shape

_OTHER_REGISTERS = 24
_MAX_THREAD_LOADS = 32
_FILL_STORES = 16
# A reduced permutation has two tiles along this many dimensions.
_REDUCED_DIMENSIONS = 3
# Halving a transform until it has at most this many still leaves it more than `FAR`.
_REDUCED_ELEMENTS = 5 * FAR // 2
_STRETCHED_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class TileCopy(Kernel):
    template = "copy"

    problem: Copy
    config: CopyConfig
    route: Route

    @property
    def name(self) -> str:
        c, kind = self.config, "transform" if self.has_fixed_sizes else "copy"
        return (
            f"{kind}_{self.problem.dtype}_sm{self.arch.capability}_{'x'.join(map(str, c.tile))}_"
            f"t{c.threads}_l{c.load_bytes}_s{c.store_bytes}{'' if c.is_staged else '_direct'}"
        )

    @property
    def tiling(self) -> tuple[int, ...]:
        return *self.config.tile, self.config.is_staged

    @property
    def threads(self) -> int:
        return self.config.threads

    @property
    def has_fixed_sizes(self) -> bool:
        return self.route.has_fixed_sizes

    @cached_property
    def moves(self) -> Tiling:
        return Tiling.of(self.config, self.route)

    @property
    def thread_loads(self) -> int:
        return self.moves.thread_pieces * self.moves.piece_loads

    @property
    def registers(self) -> int:
        return self.thread_loads * (ceil_div(self.config.load_bytes, 4) + 1) + _OTHER_REGISTERS

    @property
    def tiles(self) -> tuple[int, ...]:
        return tuple(
            ceil_div(x, t) for x, t in zip(self.route.extents, self.config.tile, strict=True)
        )

    @property
    def blocks(self) -> int:
        return prod(self.tiles)

    @property
    def fill_elements(self) -> int:
        """Those of a block of the launch that writes the padding first; 0 if there is none."""
        return _FILL_STORES * self.threads * (self.route.scatters and self.problem.is_padded)

    @property
    def fill_blocks(self) -> int:
        return (
            ceil_div(prod(self.problem.out_shape), self.fill_elements) if self.fill_elements else 0
        )

    @property
    def pad_words(self) -> tuple[int, int]:
        """Eight bytes of padding."""
        bits = self.problem.dtype.bits
        filled = sum(self.problem.pad_bits << shift for shift in range(0, 64, bits))
        return filled % 2**32, filled >> 32

    @property
    def exchange(self) -> tuple[Transfer, ...]:
        return staging(self.moves, self.arch) if self.config.is_staged else ()

    @property
    def least_shared_bytes(self) -> int:
        return self.moves.elements * self.moves.element_bytes * self.config.is_staged

    @property
    def buffers(self) -> Sequence[Storage]:
        return [x.access.storage for x in self.exchange[:1]]

    @cached_property
    def load(self) -> GlobalTransfer:
        route, point = self.route, self._point(self.moves.load_at)
        *at, is_padding = route.at(point, (*route.source_at, route.is_padding))
        domain = self._domain(self.moves.loads, point, negate(is_padding))
        # That a transform reads all of x follows from its inverse, and from the stores' coverage.
        covers = route.scatters or not self.has_fixed_sizes
        c = self.config
        # With no barrier in the way, the assembler would move read-only loads past a store.
        return GlobalTransfer(
            "load_x", "ld", route.source, tuple(at), c.load_bytes, domain, covers, c.is_staged
        )

    @cached_property
    def store(self) -> GlobalTransfer:
        route, point = self.route, self._point(self.moves.store_at)
        at, domain = route.at(point, route.target_at), self._domain(self.moves.stores, point)
        width_bytes, covers = self.config.store_bytes, not route.scatters
        return GlobalTransfer("store_out", "st", route.target, at, width_bytes, domain, covers)

    @cached_property
    def fill(self) -> GlobalTransfer:
        out = self.route.target._replace(name="flat_out", shape=(prod(self.problem.out_shape),))
        threads = self.threads
        everyone = IterationDomain(threads, loops(tile=self.fill_blocks, i=_FILL_STORES))
        at = (threads * everyone.step + everyone.tid,)
        domain = replace(everyone, when=out.holds(at))
        return GlobalTransfer("store_pad", "st", out, at, self.moves.element_bytes, domain)

    @property
    def parts(self) -> Sequence[Part]:
        return self.load, *self.exchange, self.store, *([self.fill] if self.fill_elements else [])

    @property
    def shared_accesses(self) -> list[Access]:
        """Without the global parts, which take long to build."""
        return [x.access for x in self.exchange]

    def flaw(self) -> str | None:
        moves = self.moves
        if moves.load_elements > moves.across * moves.depth:
            return "a load is wider than the store that it serves"
        if not moves.thread_pieces or any(map(int.__lt__, self.config.tile, moves.piece)):
            return "the tile has too few vectors for the threads"
        return "a thread has too many loads" if self.thread_loads > _MAX_THREAD_LOADS else None

    def size_mismatch(self) -> str | None:
        route, moves = self.route, self.moves
        is_too_wide = moves.load_elements > route.load_elements[moves.order[-1]]
        if is_too_wide or moves.store_elements > route.store_elements:
            return "a vector is not contiguous, or does not divide a row"
        return "too many blocks" if max(self.blocks, self.fill_blocks) > MAX_BLOCKS else None

    def reduced(self) -> Self:
        """A transform's sizes are in its source, so its reduced kernel has a source of its own."""
        if isinstance(self.problem.order, IndexMap):
            return self._on_corner(self.problem.order, _REDUCED_ELEMENTS)
        route, tile = self.route, self.config.tile
        rank = len(tile)
        ragged = list(dict.fromkeys((rank - 1, *route.read_order[::-1])))[:_REDUCED_DIMENSIONS]
        return self._resized(
            [
                tile[dim] + grain if dim in ragged else min(tile[dim], route.extents[dim])
                for dim, grain in enumerate(self._grains)
            ]
        )

    def stretched(self) -> Sequence[Self]:
        """Along each dimension in turn. A transform takes a larger corner, or all of x."""
        if isinstance(self.problem.order, IndexMap):
            corner = self._on_corner(self.problem.order, _STRETCHED_ELEMENTS)
            # The last blocks of a scatter may write anywhere.
            return () if corner.route.scatters else (corner,)
        thin = [*self._grains[:-1], LAST_RESULTS * self._grains[-1]]

        def along(dim: int, tile: int) -> list[int]:
            tiles = max(FAR * thin[dim] // (prod(thin) * tile), 1) + 1
            return [*thin[:dim], tiles * tile + thin[dim], *thin[dim + 1 :]]

        return [self._resized(along(dim, tile)) for dim, tile in enumerate(self.config.tile)]

    @property
    def _grains(self) -> list[int]:
        """What each extent of the output must be a multiple of."""
        moves, fastest = self.moves, self.moves.order[-1]
        grains = {len(moves.order) - 1: moves.store_elements}
        grains[fastest] = max(moves.piece[fastest], moves.load_elements)
        return [grains.get(dim, 1) for dim in range(len(moves.order))]

    def _resized(self, out_shape: Sequence[int]) -> Self:
        order = self.route.read_order
        extents = tuple(out_shape[dim] for dim in order)
        axes = tuple(map(order.index, range(len(order))))
        problem = replace(self.problem, extents=extents, order=axes)
        return replace(self, problem=problem, route=permuted(extents, axes, problem.dtype))

    def calls(self, resident_blocks: int) -> tuple[Call, ...]:
        args: tuple[str | int, ...] = ("x", OUTPUT, *self.route.source.sizes.values())
        copy = Call("copy", self.blocks, self.threads, self.shared_bytes, args)
        fill = Call("fill", self.fill_blocks, self.threads, self.shared_bytes, (OUTPUT,))
        return (fill, copy) if self.fill_elements else (copy,)

    def sweeps(self) -> Mapping[str, Fraction]:
        return {x.access.name: Fraction(self.blocks) for x in self.exchange}

    def _point(self, in_tile: Shape) -> Shape:
        """With constant sizes, tile numbers are bounded too, which simplifies the formulas."""
        numbers = [
            index(f"tile{dim}", count) if self.has_fixed_sizes else counter(f"tile{dim}")
            for dim, count in enumerate(self.tiles)
        ]
        return tuple(t * n + x for t, n, x in zip(self.config.tile, numbers, in_tile, strict=True))

    def _domain(self, inner: IterationDomain, point: Shape, when: Int = 1) -> IterationDomain:
        outer = loops(**{f"tile{dim}": count for dim, count in enumerate(self.tiles)})
        limits = zip(point, self.route.shape, strict=True)
        masks = (lt(x, extent) for x, extent in limits if bounds(x).hi >= bounds(extent).lo)
        return IterationDomain(self.threads, outer + inner.loops, all_of(*masks, when))

    def _on_corner(self, index_map: IndexMap, most_elements: int) -> Self:
        """The same design, for the map on a corner of x."""
        if (corner := _corner(index_map, self.problem.extents, most_elements)) is index_map:
            return self
        extents = tuple(x for x in corner.input_shape if isinstance(x, int))
        problem = replace(self.problem, extents=extents, order=corner)
        route, c, width_bytes = route_of(problem), self.config, self.moves.element_bytes
        config = replace(c, store_bytes=min(c.store_bytes, route.store_elements * width_bytes))
        moves = Tiling.of(config, route)
        widest = route.load_elements[moves.order[-1]] * width_bytes
        load_bytes = min(c.load_bytes, widest, widest if moves.transposes else config.store_bytes)
        config = fitted(replace(config, load_bytes=load_bytes), route, 1, favours_reads=True)
        elements = max(self.moves.elements, prod(config.tile) * self.threads)
        config = fitted(config, route, elements, favours_reads=True)
        return replace(self, problem=problem, config=config, route=route)


def _corner(index_map: IndexMap, shape: Sequence[int], most_elements: int) -> IndexMap:
    """The map on a shape that is small on both sides. Extents keep their low bits."""
    extents = list(shape)
    if prod(index_map.constant_shape()) <= most_elements:
        return index_map
    while True:
        at = tuple(index(f"i{dim}", extent) for dim, extent in enumerate(extents))
        outputs = tuple(x - int(bounds(x).lo) for x in index_map(*at))
        if prod(bounds(x).hi + 1 for x in outputs) <= most_elements or max(extents) == 1:
            return proved_map(tuple(extents), at, outputs, None)
        dim = extents.index(max(extents))
        half = 1 << extents[dim].bit_length() - 2
        extents[dim] = half + extents[dim] % half
