"""Counts the wavefronts and the sectors of each memory instruction of a launch."""

from collections import defaultdict
from typing import NamedTuple, Protocol

import numpy as np

from layoutsmt.hardware.banks import bank_rule, count_wavefronts
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.addresses import shared_offsets
from layoutsmt.sim.lanes import Dim3, Lanes
from layoutsmt.sim.profile.assembled import Resized
from layoutsmt.sim.profile.metrics import (
    SECTOR_BYTES,
    Execution,
    InstructionMetrics,
    Metrics,
    Observer,
    SharedAccess,
    Site,
)

# Counting one instruction costs more than running it, so they are counted many at a time.
_BATCH_INSTRUCTIONS = 128
_WIDTHS_BYTES = (1, 2, 4, 8, 16)


class _Issuer(Protocol):
    """The warp behind an access, as the profiler sees it."""

    block_index: Dim3
    index: int
    epoch: int


class _Issued(NamedTuple):
    block: Dim3
    warp: int
    epoch: int
    lanes: Lanes
    addresses: Addresses


class Profiler:
    """Adds up each instruction's cost. It is given 32 `addresses`, and skips inactive lanes.

    Loads and stores are also costed at each other width that ptxas could give them.
    """

    def __init__(self, locations: Locations, observer: Observer | None) -> None:
        self.bulk_copies = 0
        self.entered: set[int] = set()
        self._locations = locations
        self._observer = observer
        self._shared: dict[Site, list[_Issued]] = defaultdict(list)
        self._global: dict[Site, list[tuple[Array, Addresses]]] = defaultdict(list)
        self._metrics: dict[Site, Metrics] = defaultdict(Metrics)
        # By width. It is None once the lanes of an execution differed in their alignment to that.
        self.resized: dict[tuple[Site, int], Resized | None] = {}

    def add_shared(self, site: Site, warp: _Issuer, lanes: Lanes, addresses: Addresses) -> None:
        batch = self._shared[site]
        batch.append(_Issued(warp.block_index, warp.index, warp.epoch, lanes, addresses))
        if len(batch) == _BATCH_INSTRUCTIONS:
            self._count_shared(site)
        if self._observer:
            where = site, self._locations.at(site.line), warp.block_index, warp.index
            offsets = shared_offsets(addresses[lanes.ids])
            self._observer(SharedAccess(*where, lanes.ids.copy(), offsets, warp.epoch))

    def add_global(self, site: Site, lanes: Lanes, addresses: Addresses) -> None:
        batch = self._global[site]
        batch.append((lanes.mask, addresses))
        if len(batch) == _BATCH_INSTRUCTIONS:
            self._count_global(site)

    def totals(self) -> tuple[int, int]:
        """Returns the wavefronts so far, and what they would be with no conflict."""
        for site in list(self._shared):
            self._count_shared(site)
        metrics = self._metrics.values()
        return sum(each.wavefronts for each in metrics), sum(each.ideal for each in metrics)

    def instructions(self) -> tuple[InstructionMetrics, ...]:
        self.totals()
        for site in list(self._global):
            self._count_global(site)
        return tuple(
            InstructionMetrics(
                site,
                self._locations.at(site.line),
                self._metrics[site],
                self._locations.stack(site.line),
                self._locations.is_inferred(site.line),
            )
            for site in sorted(self._metrics, key=lambda site: site.line)
        )

    def _count_shared(self, site: Site) -> None:
        batch = self._shared.pop(site)
        addresses = np.array([access.addresses for access in batch])
        active = np.array([access.lanes.mask for access in batch])

        def metrics(width_bytes: int, addresses: Addresses) -> Metrics:
            cost = count_wavefronts(bank_rule(site.kind, width_bytes), addresses, active)
            row = int(np.argmax(cost.wavefronts - cost.ideal))
            access = batch[row]._replace(addresses=addresses[row])
            worst = _execution(access, *(int(column[row]) for column in cost))
            totals = len(batch), int(cost.wavefronts.sum()), int(cost.ideal.sum())
            return Metrics(*totals, worst, ways=int(cost.ways.max()))

        self._metrics[site] += metrics(site.width_bytes, addresses)
        for width_bytes in _other_widths(site):
            if not (resized := self.resized.setdefault((site, width_bytes), Resized())):
                continue
            offsets = _first_active(addresses, active) % width_bytes
            windows = np.where(active, addresses - offsets[:, None], 0)
            if (windows % width_bytes).any():
                self.resized[site, width_bytes] = None
                continue
            if width_bytes < site.width_bytes:
                resized.metrics += metrics(width_bytes, windows + site.used_offsets(width_bytes)[0])
            else:
                resized.metrics += metrics(width_bytes, windows)
                for access, offset, row in zip(batch, offsets.tolist(), windows, strict=True):
                    resized.digests[offset] += hash((*access[:3], row.tobytes()))

    def _count_global(self, site: Site) -> None:
        active, addresses = map(np.array, zip(*self._global.pop(site), strict=True))
        # An idle lane repeats an active one, so that it adds nothing.
        stand_ins = _first_active(addresses, active)
        ordered = np.sort(np.where(active, addresses, stand_ins[:, None]), axis=1)
        used_bytes = _distinct(ordered) * site.width_bytes
        self._metrics[site] += Metrics(
            requests=len(active),
            sectors=int(_distinct(ordered // SECTOR_BYTES).sum()),
            ideal_sectors=int(ceil_div(used_bytes, SECTOR_BYTES).sum()),
            used_bytes=int(used_bytes.sum()),
        )


def _other_widths(site: Site) -> list[int]:
    """Lists the widths that merging could give an access, or leaving out its unused elements."""
    if site.opcode.mnemonic not in ("ld", "st"):
        return []
    return [x for x in _WIDTHS_BYTES if site.narrowest_bytes <= x != site.width_bytes]


def _first_active(addresses: Addresses, active: Array) -> Addresses:
    firsts: Addresses = addresses[np.arange(len(active)), active.argmax(axis=1)]
    return firsts


def _execution(access: _Issued, ways: int, wavefronts: int, ideal: int) -> Execution:
    ids = access.lanes.ids
    lanes, addresses = tuple(ids.tolist()), tuple(shared_offsets(access.addresses[ids]).tolist())
    return Execution(access.block, access.warp, lanes, addresses, ways, wavefronts, ideal)


def _distinct(ordered: Addresses) -> Array:
    """Counts the different values in each sorted row."""
    counts: Array = 1 + np.count_nonzero(np.diff(ordered, axis=1), axis=1)
    return counts
