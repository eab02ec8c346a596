"""How a block moves one tile of a copy.

A tile is a box of powers of two. A thread loads *pieces* of it: `depth` elements along the last
dimension, for each of `across` along the dimension in which the source is contiguous. It transposes
each piece in registers, so loads, shared accesses and stores are all vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod

from layoutsmt.codegen.global_access import loops
from layoutsmt.codegen.shared_access import Transfer, allocate
from layoutsmt.expr.tree import Int, index
from layoutsmt.families.copy.index_map import Route
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import BANK_BYTES, WAVEFRONT_BYTES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.subjects import Access, IterationDomain, Storage
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import Shape, flatten, unflatten
from layoutsmt.synth.swizzle.search import remap_for


@dataclass(frozen=True, kw_only=True)
class CopyConfig:
    """Unless it `is_staged` through shared memory, a tile is read in the order it is written."""

    tile: tuple[int, ...]
    threads: int
    load_bytes: int
    store_bytes: int
    is_staged: bool


@dataclass(frozen=True)
class Tiling:
    """`order` lists the dimensions in the order of reading, from the slowest."""

    config: CopyConfig
    order: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, config: CopyConfig, route: Route) -> "Tiling":
        order = route.read_order if config.is_staged else tuple(range(len(route.point)))
        return cls(config, order, route.source.dtype)

    @property
    def element_bytes(self) -> int:
        return self.dtype.bits // 8

    @property
    def elements(self) -> int:
        return prod(self.config.tile)

    @property
    def load_elements(self) -> int:
        return self.config.load_bytes // self.element_bytes

    @property
    def store_elements(self) -> int:
        return self.config.store_bytes // self.element_bytes

    @property
    def transposes(self) -> bool:
        return self.order[-1] != len(self.order) - 1

    @property
    def across(self) -> int:
        return self.load_elements if self.transposes else 1

    @property
    def depth(self) -> int:
        """A bank's worth if it can be, since no layout keeps narrower columns apart."""
        fills_bank = min(BANK_BYTES // self.element_bytes, self.config.tile[-1])
        return max(self.store_elements, fills_bank if self.transposes else 1)

    @property
    def piece(self) -> tuple[int, ...]:
        extents = {self.order[-1]: self.across, len(self.order) - 1: self.depth}
        return tuple(extents.get(dim, 1) for dim in range(len(self.order)))

    @property
    def piece_loads(self) -> int:
        return self.across * self.depth // self.load_elements

    @property
    def thread_pieces(self) -> int:
        return self.elements // (self.across * self.depth * self.config.threads)

    @property
    def thread_stores(self) -> int:
        return self.elements // (self.store_elements * self.config.threads)

    @property
    def loads(self) -> IterationDomain:
        return self._domain(piece=self.thread_pieces, i=self.piece_loads)

    @property
    def load_at(self) -> Shape:
        *outer, last = self._corner
        return *outer, last + index("i", self.piece_loads) * (self.load_elements // self.across)

    @property
    def stores(self) -> IterationDomain:
        return self._domain(i=self.thread_stores)

    @property
    def store_at(self) -> Shape:
        vector = self.config.threads * index("i", self.thread_stores) + self.stores.tid
        return unflatten(self.store_elements * vector, self.config.tile)

    @cached_property
    def _corner(self) -> Shape:
        """Of a thread's piece. Neighbouring threads take neighbours in the source."""
        number = self.config.threads * index("piece", self.thread_pieces) + self.loads.tid
        counts = [self.config.tile[dim] // self.piece[dim] for dim in self.order]
        digits = dict(zip(self.order, unflatten(number, counts), strict=True))
        return tuple(extent * digits[dim] for dim, extent in enumerate(self.piece))

    def shared_accesses(self, tile: Storage) -> tuple[Access, Access]:
        """The tile is kept in the order of writing."""

        def access(
            name: str, op: str, at: Sequence[Int], count: int, who: IterationDomain
        ) -> Access:
            place = unflatten(flatten(at, self.config.tile), tile.buffer.shape)
            width_bytes = count * self.element_bytes
            return Access(name, tile, INSTRUCTIONS[op], place, width_bytes, who, covers=True)

        line = list(self._corner)
        line[self.order[-1]] += index("j", self.across)
        lines = self._domain(piece=self.thread_pieces, j=self.across)
        return (
            access("store_tile", "st", line, self.depth, lines),
            access("load_tile", "ld", self.store_at, self.store_elements, self.stores),
        )

    def _domain(self, **extents: int) -> IterationDomain:
        return IterationDomain(self.config.threads, loops(**extents))


@cache
def staging(tiling: Tiling, arch: Arch) -> tuple[Transfer, ...]:
    """The store to the shared tile and the load from it, under the layout that `fix` finds.

    If there is none, the tile stays dense, and the search drops the kernel for its conflicts.
    """
    # Rows shorter than a line of banks are joined, or a layout could move only whole rows apart.
    line_elements = WAVEFRONT_BYTES // tiling.element_bytes
    columns = min(max(tiling.config.tile[-1], line_elements), tiling.elements)
    shape = tiling.elements // columns, columns
    remap = remap_for(tiling.shared_accesses(allocate("tile", shape, tiling.dtype)), arch)
    tile = allocate("tile", shape, tiling.dtype, remap=remap)
    return tuple(map(Transfer, tiling.shared_accesses(tile)))


def fitted(config: CopyConfig, route: Route, elements: int, favours_reads: bool) -> CopyConfig:
    """With a tile of that many elements whose contiguous runs are about as long on both sides."""
    rank = len(route.point)
    tiling = Tiling.of(replace(config, tile=tuple(map(_ceiling, route.extents))), route)
    tile, orders = list(tiling.piece), [tiling.order, tuple(range(rank))]
    while prod(tile) < elements:
        runs = [(run(tile, route.extents, x), x) for x in orders[:: 1 if favours_reads else -1]]
        order = min(runs, key=lambda pair: pair[0])[1]
        tile[next((x for x in reversed(order) if tile[x] < route.extents[x]), 0)] *= 2
    return replace(config, tile=tuple(tile))


def run(tile: Sequence[int], extents: Sequence[int], order: Sequence[int]) -> int:
    """How many of a tile's elements lie together in an array whose dimensions are in `order`."""
    length = 1
    for dim in reversed(order):
        length *= min(tile[dim], extents[dim])
        if tile[dim] < extents[dim]:
            break
    return length


def _ceiling(count: int) -> int:
    return 1 << (count - 1).bit_length()
