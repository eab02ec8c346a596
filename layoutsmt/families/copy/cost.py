"""The cost model of a copy."""

from math import prod

from layoutsmt.families.copy.kernel import CopyKernel
from layoutsmt.families.copy.partition import run_length
from layoutsmt.families.cost import BARRIER_CYCLES, LOAD_LATENCY_CYCLES, Stream, streaming_cycles
from layoutsmt.hardware.banks import WARP_LANES, WAVEFRONT_BYTES
from layoutsmt.hardware.devices import Device

# Assumed instruction counts: per global access, and per dimension in a thread's set-up.
_ACCESS_INSTRUCTIONS = 8
_DIMENSION_INSTRUCTIONS = 25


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
    streams = (Stream(size_bytes, x * partition.element_bytes) for x in (read, written))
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
