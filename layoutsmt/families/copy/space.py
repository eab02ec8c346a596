"""The candidates, cost model and test case of a copy."""

from collections.abc import Iterator
from math import prod

import numpy as np

from layoutsmt.families.base import Case, Family, Space, numpy_type, points
from layoutsmt.families.copy.index_map import Route, route_of
from layoutsmt.families.copy.kernel import TileCopy
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.copy.tiles import CopyConfig, fitted, run
from layoutsmt.families.cost import (
    BARRIER_CYCLES,
    LINE_BYTES,
    LOAD_LATENCY_CYCLES,
    MAX_THREAD_BYTES,
    Stream,
    streaming_cycles,
)
from layoutsmt.hardware.banks import WARP_LANES, WAVEFRONT_BYTES
from layoutsmt.hardware.devices import Device
from layoutsmt.layout.index_map.map import IndexMap

SPACE: Space = {
    "tile_bytes": tuple(1024 << bits for bits in range(7)),
    "threads": (128, 256, 512),
    "favours_reads": (False, True),
}
# Instructions: for each global access, and for each dimension at a thread's start.
_ACCESS_INSTRUCTIONS = 8
_DIMENSION_INSTRUCTIONS = 25


def _candidates(problem: Copy, device: Device) -> Iterator[TileCopy]:
    route, element_bytes = route_of(problem), problem.dtype.bits // 8
    configs = (
        fitted(
            CopyConfig(
                tile=(),
                threads=x["threads"],
                load_bytes=loaded * element_bytes,
                store_bytes=stored * element_bytes,
                is_staged=is_staged,
            ),
            route,
            x["tile_bytes"] // element_bytes,
            x["favours_reads"],
        )
        for is_staged, loaded, stored in _widths(route)
        for x in points(SPACE)
        if x["tile_bytes"] <= MAX_THREAD_BYTES * x["threads"]
    )
    return (TileCopy(problem, x, device.arch, route) for x in dict.fromkeys(configs))


def _widths(route: Route) -> Iterator[tuple[bool, int, int]]:
    """Whether to stage the tile, and the elements of a load and of a store."""
    last, fastest, stored = len(route.point) - 1, route.read_order[-1], route.store_elements
    yield False, min(route.load_elements[last], stored), stored
    loaded, element_bytes = route.load_elements[fastest], route.source.dtype.bits // 8
    if fastest != last:
        yield True, loaded, stored
        # The widest vectors of narrow elements make a piece that fills too many registers.
        if loaded * stored * element_bytes > LINE_BYTES // 2:
            yield True, loaded // 2, stored
            yield True, loaded // 2, stored // 2
    elif route.read_order != tuple(range(last + 1)):
        yield True, min(loaded, stored), stored


def _cycles(kernel: TileCopy, device: Device, resident: int) -> float:
    c, route, moves = kernel.config, kernel.route, kernel.moves
    # With no stage, only what one instruction reads together is sure to be fetched together.
    is_in_order = c.is_staged or moves.order == route.read_order
    read = run(c.tile if is_in_order else _warp_box(kernel), route.extents, route.read_order)
    written = run(c.tile, route.extents, range(len(c.tile)))
    size_bytes = prod(route.extents) * moves.element_bytes
    streams = (Stream(size_bytes, x * moves.element_bytes) for x in (read, written))
    accesses = kernel.thread_loads + moves.thread_stores
    instructions = _ACCESS_INSTRUCTIONS * accesses + _DIMENSION_INSTRUCTIONS * len(c.tile)
    instructions += moves.elements // c.threads * (moves.element_bytes < 4)
    issued = instructions * c.threads / WARP_LANES + 2 * kernel.least_shared_bytes / WAVEFRONT_BYTES
    latency = LOAD_LATENCY_CYCLES + BARRIER_CYCLES * c.is_staged
    return streaming_cycles(streams, kernel.blocks, issued, latency, device, resident)


def _warp_box(kernel: TileCopy) -> list[int]:
    """The part of a tile that one warp stores at once."""
    box, rest = [], WARP_LANES * kernel.moves.store_elements
    for extent in reversed(kernel.config.tile):
        box.append(min(extent, rest))
        rest //= box[-1]
    return box[::-1]


def _cases(problem: Copy) -> list[Case]:
    """Random bits. A misplaced byte has 1 chance in 256 of passing, and wider elements far less."""
    kind = np.dtype(f"u{problem.dtype.bits // 8}")
    x = np.random.default_rng(0).integers(np.iinfo(kind).max, size=problem.shape, dtype=kind)
    if isinstance(problem.order, IndexMap):
        out = problem.order.apply(x, kind.type(problem.pad_bits))
    else:
        out = np.ascontiguousarray(x.transpose(problem.order))
    out = out.view(numpy_type(problem.dtype))
    return [Case({"x": x.view(out.dtype)}, out, out, is_bitwise=True)]


FAMILY = Family(Copy.of, _candidates, _cycles, _cases, (CopyConfig,))
