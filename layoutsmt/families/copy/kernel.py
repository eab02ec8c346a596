"""The copy kernel. Each block copies one tile, through shared memory if it has to transpose it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from operator import gt
from typing import Self

from layoutsmt.codegen.global_access import MAX_BLOCKS, GlobalTransfer, counter, loops
from layoutsmt.codegen.kernel import FAR_OFFSET, LAST_RESULTS, GeneratedKernel
from layoutsmt.codegen.shared_access import DeviceFunction, SharedTransfer
from layoutsmt.cuda.plan import OUTPUT, KernelCall
from layoutsmt.expr.tree import Int, all_of, bounds, index, lt, negate
from layoutsmt.families.copy.mapping import CopyMapping, mapping_of, permuted
from layoutsmt.families.copy.partition import CopyConfig, TilePartition, fitted, staging
from layoutsmt.families.copy.problem import Copy
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access, IterationDomain, Storage
from layoutsmt.layout.index_map.map import IndexMap, proved_map
from layoutsmt.layout.indexing import Shape

_OTHER_REGISTERS = 24
_MAX_THREAD_LOADS = 32
_FILL_STORES = 16
# A reduced permutation has two tiles along this many dimensions.
_REDUCED_DIMENSIONS = 3
# Halving a transform until it has at most this many elements leaves more than `FAR_OFFSET`.
_REDUCED_ELEMENTS = 5 * FAR_OFFSET // 2
_STRETCHED_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class CopyKernel(GeneratedKernel):
    template = "copy"

    problem: Copy
    config: CopyConfig
    mapping: CopyMapping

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
    def has_fixed_sizes(self) -> bool:
        return self.mapping.has_fixed_sizes

    @cached_property
    def partition(self) -> TilePartition:
        return TilePartition.of(self.config, self.mapping)

    @property
    def thread_loads(self) -> int:
        return self.partition.thread_subtiles * self.partition.subtile_loads

    @property
    def registers(self) -> int:
        return self.thread_loads * (ceil_div(self.config.load_bytes, 4) + 1) + _OTHER_REGISTERS

    @property
    def tiles(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.mapping.extents, self.config.tile))

    @property
    def blocks(self) -> int:
        return prod(self.tiles)

    @property
    def fill_blocks(self) -> int:
        """The blocks of the launch that first pads a scatter's output, or 0 if there is none."""
        if not (self.mapping.scatters and self.problem.is_padded):
            return 0
        return ceil_div(prod(self.problem.out_shape), _FILL_STORES * self.threads)

    @property
    def pad_words(self) -> tuple[int, int]:
        """The padding value repeated over two 32-bit words."""
        bits = self.problem.dtype.bits
        filled = sum(self.problem.pad_bits << shift for shift in range(0, 64, bits))
        return filled % 2**32, filled >> 32

    @property
    def shared_transfers(self) -> tuple[SharedTransfer, ...]:
        return staging(self.partition, self.arch) if self.config.is_staged else ()

    @property
    def least_shared_bytes(self) -> int:
        return self.partition.elements * self.partition.element_bytes * self.config.is_staged

    @property
    def buffers(self) -> Sequence[Storage]:
        return [x.access.storage for x in self.shared_transfers[:1]]

    @cached_property
    def load(self) -> GlobalTransfer:
        mapping, point = self.mapping, self._point(self.partition.load_at)
        *at, is_padding = mapping.at(point, (*mapping.source_at, mapping.is_padding))
        domain = self._domain(self.partition.loads, point, negate(is_padding))
        # That a transform reads all of x follows from its inverse, and from the stores' coverage.
        c, covers = self.config, mapping.scatters or not self.has_fixed_sizes
        # With no barrier in the way, ptxas would move read-only loads past a store.
        return GlobalTransfer(
            "load_x", "ld", mapping.source, tuple(at), c.load_bytes, domain, covers, c.is_staged
        )

    @cached_property
    def store(self) -> GlobalTransfer:
        mapping, point = self.mapping, self._point(self.partition.store_at)
        at, width_bytes = mapping.at(point, mapping.target_at), self.config.store_bytes
        domain, covers = self._domain(self.partition.stores, point), not mapping.scatters
        return GlobalTransfer("store_out", "st", mapping.target, at, width_bytes, domain, covers)

    @cached_property
    def fill(self) -> GlobalTransfer:
        out = self.mapping.target._replace(name="flat_out", shape=(prod(self.problem.out_shape),))
        everyone = IterationDomain(self.threads, loops(tile=self.fill_blocks, i=_FILL_STORES))
        at = (self.threads * everyone.step + everyone.tid,)
        domain = replace(everyone, when=out.contains(at))
        return GlobalTransfer("store_pad", "st", out, at, self.partition.element_bytes, domain)

    @property
    def device_functions(self) -> Sequence[DeviceFunction]:
        functions = self.load, *self.shared_transfers, self.store
        return (*functions, self.fill) if self.fill_blocks else functions

    @property
    def shared_accesses(self) -> list[Access]:
        """The shared accesses, found without building the global ones, which is slow."""
        return [x.access for x in self.shared_transfers]

    def config_error(self) -> str | None:
        partition = self.partition
        if partition.load_elements > partition.subtile_rows * partition.subtile_columns:
            return "a load is wider than the store that it serves"
        if not partition.thread_subtiles or any(map(gt, partition.subtile, self.config.tile)):
            return "the tile has too few vectors for the threads"
        return "a thread has too many loads" if self.thread_loads > _MAX_THREAD_LOADS else None

    def size_mismatch(self) -> str | None:
        mapping, partition = self.mapping, self.partition
        is_too_wide = partition.load_elements > mapping.load_elements[partition.order[-1]]
        if is_too_wide or partition.store_elements > mapping.store_elements:
            return "a vector is not contiguous, or does not divide a row"
        return "too many blocks" if max(self.blocks, self.fill_blocks) > MAX_BLOCKS else None

    def reduced(self) -> Self:
        """Shrinks the problem. A transform's sizes are in its source, which therefore changes."""
        if isinstance(self.problem.order, IndexMap):
            return self._on_corner(self.problem.order, _REDUCED_ELEMENTS)
        tile, alignments = self.config.tile, self._alignments
        fastest = list(dict.fromkeys((len(tile) - 1, *self.mapping.read_order[::-1])))
        ragged = {dim: tile[dim] + alignments[dim] for dim in fastest[:_REDUCED_DIMENSIONS]}
        one_tile = map(min, tile, self.mapping.extents)
        return self._resized([ragged.get(dim, extent) for dim, extent in enumerate(one_tile)])

    def stretched(self) -> Sequence[Self]:
        """Stretches each dimension in turn. A transform takes a larger corner, or all of x."""
        if isinstance(self.problem.order, IndexMap):
            corner = self._on_corner(self.problem.order, _STRETCHED_ELEMENTS)
            # The last blocks of a scatter may write anywhere.
            return () if corner.mapping.scatters else (corner,)
        thin = [*self._alignments[:-1], LAST_RESULTS * self._alignments[-1]]

        def along(dim: int, tile: int) -> list[int]:
            tiles = max(FAR_OFFSET * thin[dim] // (prod(thin) * tile), 1) + 1
            return [*thin[:dim], tiles * tile + thin[dim], *thin[dim + 1 :]]

        return [self._resized(along(dim, tile)) for dim, tile in enumerate(self.config.tile)]

    @property
    def _alignments(self) -> list[int]:
        """What each extent of the output must be a multiple of."""
        partition, fastest = self.partition, self.partition.order[-1]
        alignments = {len(partition.order) - 1: partition.store_elements}
        alignments[fastest] = max(partition.subtile[fastest], partition.load_elements)
        return [alignments.get(dim, 1) for dim in range(len(partition.order))]

    def _resized(self, out_shape: Sequence[int]) -> Self:
        order = self.mapping.read_order
        extents = tuple(out_shape[dim] for dim in order)
        axes = tuple(map(order.index, range(len(order))))
        problem = replace(self.problem, shape=extents, order=axes)
        return replace(self, problem=problem, mapping=permuted(extents, axes, problem.dtype))

    def calls(self, resident_blocks: int) -> tuple[KernelCall, ...]:
        args: tuple[str | int, ...] = ("x", OUTPUT, *self.mapping.source.sizes.values())
        copy = KernelCall("copy", self.blocks, self.threads, self.shared_bytes, args)
        fill = KernelCall("fill", self.fill_blocks, self.threads, self.shared_bytes, (OUTPUT,))
        return (fill, copy) if self.fill_blocks else (copy,)

    def access_repeats(self, name: str) -> int:
        return self.blocks

    def _point(self, in_tile: Shape) -> Shape:
        """Adds the tile's offset. Constant sizes bound the tile indices, for simpler formulas."""
        numbers = [
            index(f"tile{dim}", count) if self.has_fixed_sizes else counter(f"tile{dim}")
            for dim, count in enumerate(self.tiles)
        ]
        return tuple(t * n + x for t, n, x in zip(self.config.tile, numbers, in_tile, strict=True))

    def _domain(self, inner: IterationDomain, point: Shape, when: Int = 1) -> IterationDomain:
        outer = loops(**{f"tile{dim}": count for dim, count in enumerate(self.tiles)})
        limits = zip(point, self.mapping.shape, strict=True)
        masks = (lt(x, extent) for x, extent in limits if bounds(x).hi >= bounds(extent).lo)
        return IterationDomain(self.threads, outer + inner.loops, all_of(*masks, when))

    def _on_corner(self, index_map: IndexMap, most_elements: int) -> Self:
        """Returns the closest kernel for the same map on a corner of x."""
        if (corner := _corner(index_map, self.problem.shape, most_elements)) is index_map:
            return self
        extents = tuple(x for x in corner.input_shape if isinstance(x, int))
        problem = replace(self.problem, shape=extents, order=corner)
        mapping, c, width_bytes = mapping_of(problem), self.config, self.partition.element_bytes
        config = replace(c, store_bytes=min(c.store_bytes, mapping.store_elements * width_bytes))
        partition = TilePartition.of(config, mapping)
        widest = mapping.load_elements[partition.order[-1]] * width_bytes
        widest = widest if partition.transposes else min(widest, config.store_bytes)
        config = replace(config, load_bytes=min(c.load_bytes, widest))
        config = fitted(config, mapping, 1, favours_reads=True)
        elements = max(self.partition.elements, prod(config.tile) * self.threads)
        config = fitted(config, mapping, elements, favours_reads=True)
        return replace(self, problem=problem, config=config, mapping=mapping)


def _corner(index_map: IndexMap, shape: Sequence[int], most_elements: int) -> IndexMap:
    """Restricts the map until its input and output are small. Extents keep their low bits."""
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
