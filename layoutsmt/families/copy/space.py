"""A copy's search space, and the cost model that ranks it.

The space has tile sizes, vector widths, and whether to stage the tile in shared memory.
"""

from collections.abc import Iterator
from itertools import product
from math import prod

from layoutsmt.codegen.global_access import WIDEST_BYTES, widest_vectors_bytes
from layoutsmt.families.base import Space, points
from layoutsmt.families.copy.kernel import CopyKernel
from layoutsmt.families.copy.mapping import CopyMapping, mapping_of
from layoutsmt.families.copy.partition import CopyConfig, fitted, run_length
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.cost import (
    BARRIER_CYCLES,
    LINE_BYTES,
    LOAD_LATENCY_CYCLES,
    MAX_THREAD_BYTES,
    streaming_cycles,
)
from layoutsmt.hardware.banks import WARP_LANES, WAVEFRONT_BYTES
from layoutsmt.hardware.devices import Device

SPACE: Space = {
    "tile_bytes": tuple(1024 << bits for bits in range(7)),
    "threads": (128, 256, 512),
    "favours_reads": (False, True),
}

# Assumed instruction counts: per global access, and per dimension in a thread's set-up.
_ACCESS_INSTRUCTIONS = 8
_DIMENSION_INSTRUCTIONS = 25


def candidates(problem: Copy, device: Device) -> Iterator[CopyKernel]:
    mapping, element_bytes = mapping_of(problem), problem.dtype.bits // 8
    configs = []
    widths = [x for limit in widest_vectors_bytes(device.arch) for x in _widths(mapping, limit)]
    for (is_staged, loaded, stored), x in product(dict.fromkeys(widths), points(SPACE)):
        if x["tile_bytes"] <= MAX_THREAD_BYTES * x["threads"]:
            load_bytes, store_bytes = loaded * element_bytes, stored * element_bytes
            config = CopyConfig((), x["threads"], load_bytes, store_bytes, is_staged)
            elements = x["tile_bytes"] // element_bytes
            configs.append(fitted(config, mapping, elements, x["favours_reads"]))
    return (CopyKernel(problem, x, device.arch, mapping) for x in dict.fromkeys(configs))


def _widths(mapping: CopyMapping, limit_bytes: int) -> Iterator[tuple[bool, int, int]]:
    """Yields each choice of whether to stage the tile, with the elements per load and per store."""
    last, fastest = len(mapping.point) - 1, mapping.read_order[-1]
    element_bytes = mapping.source.dtype.bits // 8
    stored = min(mapping.store_elements, limit_bytes // element_bytes)
    yield False, min(mapping.load_elements[last], stored), stored
    loaded = min(mapping.load_elements[fastest], limit_bytes // element_bytes)
    # A staged tile is stored in the vectors in which it is read from shared memory.
    stored = min(stored, WIDEST_BYTES // element_bytes)
    if fastest != last:
        yield True, loaded, stored
        # The widest vectors of narrow elements make a subtile that fills too many registers.
        if loaded * stored * element_bytes > LINE_BYTES // 2:
            yield True, loaded // 2, stored
            yield True, loaded // 2, stored // 2
    elif mapping.read_order != tuple(range(last + 1)):
        yield True, min(loaded, stored), stored


def cycles(kernel: CopyKernel, device: Device, occupancy: int) -> float:
    """Estimates the cycles of the busiest SM, from the coalescing of the reads and the writes."""
    c, mapping, partition = kernel.config, kernel.mapping, kernel.partition
    # Without staging, only what one instruction reads together is sure to be fetched together.
    is_in_order = c.is_staged or partition.order == mapping.read_order
    read = run_length(
        c.tile if is_in_order else _warp_box(kernel), mapping.extents, mapping.read_order
    )
    written = run_length(c.tile, mapping.extents, range(len(c.tile)))
    size_bytes = prod(mapping.extents) * partition.element_bytes
    streams = ((size_bytes, x * partition.element_bytes) for x in (read, written))
    accesses = kernel.thread_loads + partition.thread_stores
    instructions = _ACCESS_INSTRUCTIONS * accesses + _DIMENSION_INSTRUCTIONS * len(c.tile)
    instructions += partition.elements // c.threads * (partition.element_bytes < 4)
    issued = instructions * c.threads / WARP_LANES + 2 * kernel.least_shared_bytes / WAVEFRONT_BYTES
    latency = LOAD_LATENCY_CYCLES + BARRIER_CYCLES * c.is_staged
    return streaming_cycles(streams, kernel.blocks, issued, latency, device, occupancy)


def _warp_box(kernel: CopyKernel) -> list[int]:
    """Returns the extents of the part of a tile that one warp stores with one instruction."""
    box, rest = [], WARP_LANES * kernel.partition.store_elements
    for extent in reversed(kernel.config.tile):
        box.append(min(extent, rest))
        rest //= box[-1]
    return box[::-1]
