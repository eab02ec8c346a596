"""Adds up the cost of a launch's memory instructions, each on its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from layoutsmt.hardware.banks import bank_rule, count_wavefronts
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.memory import RANK_SHIFT, SHARED_BASE
from layoutsmt.sim.profile.metrics import (
    SECTOR_BYTES,
    Dim3,
    Execution,
    InstructionMetrics,
    Metrics,
    Observer,
    SharedAccess,
    Site,
)

# Counting one instruction costs more than running it, so they are counted many at a time.
_BATCH_INSTRUCTIONS = 128


class Issuer(Protocol):
    """The warp behind an access."""

    block_index: Dim3
    index: int
    epoch: int


class _Access(NamedTuple):
    block: Dim3
    warp: int
    lanes: Lanes
    addresses: Addresses


class WavefrontCounter:
    """`addresses` always has 32 entries, of which those of `lanes` count.

    `widenings` lists the wider accesses that may start at an instruction's address.
    Each is costed too, for as long as every address is aligned to it.
    """

    def __init__(
        self,
        locations: Locations,
        widenings: Mapping[Site, Sequence[int]],
        observer: Observer | None,
    ) -> None:
        self.bulk_copies = 0
        self._locations = locations
        self._widenings = widenings
        self._observer = observer
        self._shared: dict[Site, list[_Access]] = defaultdict(list)
        self._global: dict[Site, list[tuple[Array, Addresses]]] = defaultdict(list)
        self._figures: dict[Site, Metrics] = defaultdict(Metrics)
        self._widened: dict[tuple[Site, int], Metrics | None] = {}

    def add(self, site: Site, warp: Issuer, lanes: Lanes, addresses: Addresses) -> None:
        batch = self._shared[site]
        batch.append(_Access(warp.block_index, warp.index, lanes, addresses))
        if len(batch) == _BATCH_INSTRUCTIONS:
            self._count_shared(site)
        if self._observer:
            where = site, self._locations.at(site.line), warp.block_index, warp.index
            offsets = _offsets(addresses[lanes.ids])
            self._observer(SharedAccess(*where, lanes.ids.copy(), offsets, warp.epoch))

    def add_global(self, site: Site, lanes: Lanes, addresses: Addresses) -> None:
        batch = self._global[site]
        batch.append((lanes.mask, addresses))
        if len(batch) == _BATCH_INSTRUCTIONS:
            self._count_global(site)

    def totals(self) -> tuple[int, int]:
        """The wavefronts so far, and what they would be with no conflict."""
        for site in list(self._shared):
            self._count_shared(site)
        figures = self._figures.values()
        return sum(each.wavefronts for each in figures), sum(each.ideal for each in figures)

    def instructions(self) -> tuple[InstructionMetrics, ...]:
        self.totals()
        for site in list(self._global):
            self._count_global(site)
        return tuple(
            InstructionMetrics(site, self._locations.at(site.line), self._figures[site])
            for site in sorted(self._figures, key=lambda site: site.line)
        )

    def widened(self, site: Site, width_bytes: int) -> Metrics | None:
        """The cost of a widening, or None if it never ran or an address did not allow it."""
        return self._widened.get((site, width_bytes))

    def _count_shared(self, site: Site) -> None:
        batch = self._shared.pop(site)
        addresses = np.array([access.addresses for access in batch])
        active = np.array([access.lanes.mask for access in batch])

        def figures(width_bytes: int) -> Metrics:
            cost = count_wavefronts(bank_rule(site.kind, width_bytes), addresses, active)
            row = int(np.argmax(cost.wavefronts - cost.ideal))
            worst = _execution(batch[row], *(int(column[row]) for column in cost))
            totals = len(batch), int(cost.wavefronts.sum()), int(cost.ideal.sum())
            return Metrics(*totals, worst, ways=int(cost.ways.max()))

        self._figures[site] += figures(site.width_bytes)
        for width_bytes in self._widenings.get(site, ()):
            key = site, width_bytes
            if so_far := self._widened.get(key, Metrics()):
                is_aligned = not np.any(addresses[active] % width_bytes)
                self._widened[key] = so_far + figures(width_bytes) if is_aligned else None

    def _count_global(self, site: Site) -> None:
        active, addresses = map(np.array, zip(*self._global.pop(site), strict=True))
        # An idle lane repeats an active one, so that it adds nothing.
        stand_ins = addresses[np.arange(len(active)), active.argmax(axis=1)]
        ordered = np.sort(np.where(active, addresses, stand_ins[:, None]), axis=1)
        used_bytes = _distinct(ordered) * site.width_bytes
        self._figures[site] += Metrics(
            requests=len(active),
            sectors=int(_distinct(ordered // SECTOR_BYTES).sum()),
            ideal_sectors=int((ceil_div(used_bytes, SECTOR_BYTES)).sum()),
            used_bytes=int(used_bytes.sum()),
        )


def _offsets(addresses: Addresses) -> Addresses:
    return (addresses & (1 << RANK_SHIFT) - 1) - SHARED_BASE


def _execution(access: _Access, ways: int, wavefronts: int, ideal: int) -> Execution:
    ids = access.lanes.ids
    lanes, addresses = tuple(ids.tolist()), tuple(_offsets(access.addresses[ids]).tolist())
    return Execution(access.block, access.warp, lanes, addresses, ways, wavefronts, ideal)


def _distinct(ordered: Addresses) -> Array:
    counts: Array = 1 + np.count_nonzero(np.diff(ordered, axis=1), axis=1)
    return counts
