"""The search space of a copy: tile sizes, vector widths, and staging through shared memory."""

from collections.abc import Iterator

from layoutsmt.families.base import Space, points
from layoutsmt.families.copy.kernel import CopyKernel
from layoutsmt.families.copy.mapping import CopyMapping, mapping_of
from layoutsmt.families.copy.partition import CopyConfig, fitted
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.cost import LINE_BYTES, MAX_THREAD_BYTES
from layoutsmt.hardware.devices import Device

SPACE: Space = {
    "tile_bytes": tuple(1024 << bits for bits in range(7)),
    "threads": (128, 256, 512),
    "favours_reads": (False, True),
}


def candidates(problem: Copy, device: Device) -> Iterator[CopyKernel]:
    mapping, element_bytes = mapping_of(problem), problem.dtype.bits // 8
    configs = (
        fitted(
            CopyConfig(
                tile=(),
                threads=x["threads"],
                load_bytes=loaded * element_bytes,
                store_bytes=stored * element_bytes,
                is_staged=is_staged,
            ),
            mapping,
            x["tile_bytes"] // element_bytes,
            x["favours_reads"],
        )
        for is_staged, loaded, stored in _widths(mapping)
        for x in points(SPACE)
        if x["tile_bytes"] <= MAX_THREAD_BYTES * x["threads"]
    )
    return (CopyKernel(problem, x, device.arch, mapping) for x in dict.fromkeys(configs))


def _widths(mapping: CopyMapping) -> Iterator[tuple[bool, int, int]]:
    """Yields each choice of whether to stage the tile, with the elements per load and per store."""
    last, fastest, stored = len(mapping.point) - 1, mapping.read_order[-1], mapping.store_elements
    yield False, min(mapping.load_elements[last], stored), stored
    loaded, element_bytes = mapping.load_elements[fastest], mapping.source.dtype.bits // 8
    if fastest != last:
        yield True, loaded, stored
        # The widest vectors of narrow elements make a subtile that fills too many registers.
        if loaded * stored * element_bytes > LINE_BYTES // 2:
            yield True, loaded // 2, stored
            yield True, loaded // 2, stored // 2
    elif mapping.read_order != tuple(range(last + 1)):
        yield True, min(loaded, stored), stored
