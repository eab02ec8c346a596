"""Counts the wavefronts and the sectors of each memory instruction of a launch."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES, bank_rule, count_wavefronts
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
QUEUED_INSTRUCTIONS = 128
_WIDTHS_BYTES = (1, 2, 4, 8, 16)


class Issuer(Protocol):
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


class SharedRows(NamedTuple):
    """Executions of one instruction, with a row of `addresses` and of `active` lanes for each.

    A row stands for some `copies`, and `issuer` gives the block and warp of the first. `tickets`
    has the sum, over those, of a hash of the block, the warp and its count of barriers.
    """

    addresses: Addresses
    active: Array
    copies: Array
    tickets: Array
    issuer: Callable[[int], tuple[Dim3, int]]


def scrambled(values: Array) -> Array:
    """Hashes unsigned 64-bit integers. Zero must not give zero, as hashes are multiplied."""
    values = ~values
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        values = (values ^ values >> 31) * np.uint64(multiplier)
    hashed: Array = values ^ values >> 29
    return hashed


_LANE_WEIGHTS = scrambled(np.arange(1, WARP_LANES + 1, dtype=np.uint64))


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

    def add_shared(self, site: Site, warp: Issuer, lanes: Lanes, addresses: Addresses) -> None:
        queue = self._shared[site]
        queue.append(_Issued(warp.block_index, warp.index, warp.epoch, lanes, addresses))
        if len(queue) == QUEUED_INSTRUCTIONS:
            self._count_shared(site)
        if self._observer:
            where = site, self._locations.at(site.line), warp.block_index, warp.index
            offsets = shared_offsets(addresses[lanes.ids])
            self._observer(SharedAccess(*where, lanes.ids.copy(), offsets, warp.epoch))

    def add_global(self, site: Site, lanes: Lanes, addresses: Addresses) -> None:
        queue = self._global[site]
        queue.append((lanes.mask, addresses))
        if len(queue) == QUEUED_INSTRUCTIONS:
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
        issued = self._shared.pop(site)
        tickets = np.array([hash(access[:3]) for access in issued]).view(np.uint64)
        addresses = np.array([access.addresses for access in issued])
        active = np.array([access.lanes.mask for access in issued])
        copies, issuers = np.ones(len(issued), np.int64), [access[:2] for access in issued]
        self.count_shared(site, SharedRows(addresses, active, copies, tickets, issuers.__getitem__))

    def count_shared(self, site: Site, rows: SharedRows) -> None:
        addresses, active, copies = rows[:3]

        def metrics(width_bytes: int, addresses: Addresses) -> Metrics:
            cost = count_wavefronts(bank_rule(site.kind, width_bytes), addresses, active)
            row = int(np.argmax(cost.wavefronts - cost.ideal))
            lanes = np.flatnonzero(active[row])
            where = tuple(lanes.tolist()), tuple(shared_offsets(addresses[row, lanes]).tolist())
            worst = Execution(*rows.issuer(row), *where, *(int(column[row]) for column in cost))
            totals = int(copies.sum()), int(cost.wavefronts @ copies), int(cost.ideal @ copies)
            return Metrics(*totals, worst, ways=int(cost.ways.max()))

        self._metrics[site] += metrics(site.width_bytes, addresses)
        for width_bytes in _other_widths(site):
            if not (resized := self.resized.setdefault((site, width_bytes), Resized())):
                continue
            offsets = _first_active(addresses, active) % width_bytes
            windows = np.where(active, addresses - offsets[:, None], 0)
            if (windows & width_bytes - 1).any():
                self.resized[site, width_bytes] = None
                continue
            if width_bytes < site.width_bytes:
                resized.metrics += metrics(width_bytes, windows + site.used_offsets(width_bytes)[0])
            else:
                resized.metrics += metrics(width_bytes, windows)
                hashes = scrambled(windows.view(np.uint64) @ _LANE_WEIGHTS) * rows.tickets
                for offset in np.unique(offsets).tolist():
                    digest = resized.digests[offset] + int(hashes[offsets == offset].sum())
                    resized.digests[offset] = digest % 2**64

    def _count_global(self, site: Site) -> None:
        active, addresses = map(np.array, zip(*self._global.pop(site), strict=True))
        self.count_global(site, addresses, active)

    def count_global(self, site: Site, addresses: Addresses, active: Array | None) -> None:
        """Counts requests, each a row of addresses. With no `active`, all lanes are."""
        if active is not None:
            # An idle lane repeats an active one, so that it adds nothing.
            addresses = np.where(active, addresses, _first_active(addresses, active)[:, None])
        ordered = np.sort(addresses, axis=1)
        used_bytes = _distinct(ordered) * site.width_bytes
        self._metrics[site] += Metrics(
            requests=len(addresses),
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


def _distinct(ordered: Addresses) -> Array:
    """Counts the different values in each sorted row."""
    flat = ordered.reshape(-1)
    is_new = np.empty(len(flat), np.bool_)
    np.not_equal(flat[1:], flat[:-1], out=is_new[1:])
    words = np.packbits(is_new, bitorder="little").view(np.uint32)
    counts: Array = np.bitwise_count(words | 1).astype(np.int64)
    return counts
