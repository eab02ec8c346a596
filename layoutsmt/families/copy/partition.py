"""The partition of a copy's tile among a block's threads, and its staging in shared memory.

A tile's extents are powers of two. Each thread loads *subtiles* of it, which have `subtile_columns`
elements along the output's contiguous dimension and `subtile_rows` along the source's. It
transposes each subtile in registers, so that global loads, shared accesses and global stores are
all vectorized.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod

from layoutsmt.codegen.global_access import loops
from layoutsmt.codegen.shared_access import SharedTransfer, allocate
from layoutsmt.expr.tree import index
from layoutsmt.families.copy.mapping import CopyMapping
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import BANK_BYTES, WAVEFRONT_BYTES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.subjects import Access, IterationDomain, Storage
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import Shape, flatten, unflatten
from layoutsmt.synth.swizzle.search import remap_for


@dataclass(frozen=True)
class CopyConfig:
    """A block's tile and vector widths. Unless `is_staged`, it is read in the output's order."""

    tile: tuple[int, ...]
    threads: int
    load_bytes: int
    store_bytes: int
    is_staged: bool


@dataclass(frozen=True)
class TilePartition:
    """Which thread moves each vector of a tile. `order` lists the dimensions as they are read."""

    config: CopyConfig
    order: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, config: CopyConfig, mapping: CopyMapping) -> "TilePartition":
        order = mapping.read_order if config.is_staged else tuple(range(len(mapping.point)))
        return cls(config, order, mapping.source.dtype)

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
    def subtile_rows(self) -> int:
        return self.load_elements if self.transposes else 1

    @property
    def subtile_columns(self) -> int:
        """A subtile's width. It fills a bank if it can, since no swizzle helps narrower stores."""
        fills_bank = min(BANK_BYTES // self.element_bytes, self.config.tile[-1])
        return max(self.store_elements, fills_bank if self.transposes else 1)

    @property
    def subtile(self) -> tuple[int, ...]:
        extents = {self.order[-1]: self.subtile_rows, len(self.order) - 1: self.subtile_columns}
        return tuple(extents.get(dim, 1) for dim in range(len(self.order)))

    @property
    def subtile_loads(self) -> int:
        return self.subtile_rows * self.subtile_columns // self.load_elements

    @property
    def thread_subtiles(self) -> int:
        return self.elements // (self.subtile_rows * self.subtile_columns * self.config.threads)

    @property
    def thread_stores(self) -> int:
        return self.elements // (self.store_elements * self.config.threads)

    @property
    def loads(self) -> IterationDomain:
        return self._domain(subtile=self.thread_subtiles, i=self.subtile_loads)

    @property
    def load_at(self) -> Shape:
        *outer, last = self._origin
        load_columns = self.load_elements // self.subtile_rows
        return *outer, last + index("i", self.subtile_loads) * load_columns

    @property
    def stores(self) -> IterationDomain:
        return self._domain(i=self.thread_stores)

    @property
    def store_at(self) -> Shape:
        vector = self.config.threads * index("i", self.thread_stores) + self.stores.tid
        return unflatten(self.store_elements * vector, self.config.tile)

    @cached_property
    def _origin(self) -> Shape:
        """The first element of a thread's subtile. Adjacent threads are adjacent in the source."""
        number = self.config.threads * index("subtile", self.thread_subtiles) + self.loads.tid
        counts = [self.config.tile[dim] // self.subtile[dim] for dim in self.order]
        digits = dict(zip(self.order, unflatten(number, counts), strict=True))
        return tuple(extent * digits[dim] for dim, extent in enumerate(self.subtile))

    def shared_accesses(self, tile: Storage) -> tuple[Access, Access]:
        """Returns the store to and the load from the shared tile, which has the output's order."""

        def access(name: str, op: str, at: Shape, count: int, who: IterationDomain) -> Access:
            place = unflatten(flatten(at, self.config.tile), tile.buffer.shape)
            width_bytes = count * self.element_bytes
            return Access(name, tile, INSTRUCTIONS[op], place, width_bytes, who, covers=True)

        line = list(self._origin)
        line[self.order[-1]] += index("j", self.subtile_rows)
        lines = self._domain(subtile=self.thread_subtiles, j=self.subtile_rows)
        return (
            access("store_tile", "st", tuple(line), self.subtile_columns, lines),
            access("load_tile", "ld", self.store_at, self.store_elements, self.stores),
        )

    def _domain(self, **extents: int) -> IterationDomain:
        return IterationDomain(self.config.threads, loops(**extents))


@cache
def staging(partition: TilePartition, arch: Arch) -> tuple[SharedTransfer, ...]:
    """Returns the shared tile's store and load, under the best swizzle that the search finds.

    If there is none, the tile stays dense, and the tuner drops the kernel for its bank conflicts.
    """
    # Rows shorter than a line of banks are joined, or a layout could move only whole rows apart.
    line_elements = WAVEFRONT_BYTES // partition.element_bytes
    columns = min(max(partition.config.tile[-1], line_elements), partition.elements)
    shape = partition.elements // columns, columns
    remap = remap_for(partition.shared_accesses(allocate("tile", shape, partition.dtype)), arch)
    tile = allocate("tile", shape, partition.dtype, remap=remap)
    return tuple(map(SharedTransfer, partition.shared_accesses(tile)))


def fitted(
    config: CopyConfig, mapping: CopyMapping, elements: int, favours_reads: bool
) -> CopyConfig:
    """Gives the config a tile of that many elements, whose read and write runs are about equal."""
    whole = tuple(1 << (extent - 1).bit_length() for extent in mapping.extents)
    partition = TilePartition.of(replace(config, tile=whole), mapping)
    tile, reads, writes = list(partition.subtile), partition.order, tuple(range(len(whole)))
    orders = (reads, writes) if favours_reads else (writes, reads)
    while prod(tile) < elements:
        order = min(orders, key=lambda x: run_length(tile, mapping.extents, x))
        tile[next((x for x in reversed(order) if tile[x] < mapping.extents[x]), 0)] *= 2
    return replace(config, tile=tuple(tile))


def run_length(tile: Sequence[int], extents: Sequence[int], order: Sequence[int]) -> int:
    """Counts a tile's contiguous elements in an array whose dimensions are in `order`."""
    length = 1
    for dim in reversed(order):
        length *= min(tile[dim], extents[dim])
        if tile[dim] < extents[dim]:
            break
    return length
