"""Counts the wavefronts and the sectors of a batch's instructions.

Blocks nearly always send an instruction to the same shared addresses, in every round of a loop. So
each such pattern is costed once, and multiplied.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Protocol, cast

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.lanes import Dim3, Lanes
from layoutsmt.sim.profile.counters import QUEUED_INSTRUCTIONS, Issuer, Profiler, SharedRows
from layoutsmt.sim.profile.metrics import Site

_IDLE = -1


class _BatchIssuer(Protocol):
    """A batch, as the profiler sees it. `tickets` has a row for each block, as in `SharedRows`."""

    tickets: Array
    issuer: Callable[[int], tuple[Dim3, int]]


class BatchProfiler(Profiler):
    def __init__(self, locations: Locations) -> None:
        super().__init__(locations, None)
        self._patterns: dict[Site, dict[bytes, SharedRows]] = defaultdict(dict)

    def add_shared(self, site: Site, warp: Issuer, lanes: Lanes, addresses: Addresses) -> None:
        batch = cast(_BatchIssuer, warp)
        if len(lanes.ids) < lanes.width:
            addresses = np.where(lanes.mask, addresses, _IDLE)
        tickets, blocks = batch.tickets, addresses.reshape(len(batch.tickets), -1)
        if np.count_nonzero(blocks[1:] != blocks[0]):
            self._count_patterns(site)
            self._count(site, _rows(addresses, 1, tickets.ravel(), batch))
            return
        patterns, key, totals = self._patterns[site], blocks[0].tobytes(), tickets.sum(axis=0)
        if known := patterns.get(key):
            known.copies[:] += len(blocks)
            known.tickets[:] += totals
        else:
            patterns[key] = _rows(blocks[0].copy(), len(blocks), totals, batch)
            if len(patterns) == QUEUED_INSTRUCTIONS:
                self._count_patterns(site)

    def add_global(self, site: Site, lanes: Lanes, addresses: Addresses) -> None:
        rows = addresses.reshape(-1, WARP_LANES)
        if len(lanes.ids) == lanes.width:
            self.count_global(site, rows, None)
        else:
            running = lanes.words != 0
            self.count_global(site, rows[running], lanes.mask.reshape(rows.shape)[running])

    def totals(self) -> tuple[int, int]:
        for site in list(self._patterns):
            self._count_patterns(site)
        return super().totals()

    def _count_patterns(self, site: Site) -> None:
        if parts := list(self._patterns.pop(site, {}).values()):
            columns = (
                np.concatenate(column) for column in zip(*(x[:4] for x in parts), strict=True)
            )
            addresses, active, copies, tickets = columns
            warps = len(parts[0].copies)
            self._count(
                site,
                SharedRows(
                    addresses,
                    active,
                    copies,
                    tickets,
                    lambda x: parts[x // warps].issuer(x % warps),
                ),
            )

    def _count(self, site: Site, rows: SharedRows) -> None:
        """Counts the rows that have an active lane."""
        kept = np.flatnonzero(rows.active.any(axis=1))
        addresses, active, copies, tickets = (column[kept] for column in rows[:4])
        self.count_shared(
            site,
            SharedRows(addresses, active, copies, tickets, lambda x: rows.issuer(int(kept[x]))),
        )


def _rows(addresses: Addresses, copies: int, tickets: Array, batch: _BatchIssuer) -> SharedRows:
    rows = addresses.reshape(-1, WARP_LANES)
    return SharedRows(rows, rows != _IDLE, np.full(len(rows), copies), tickets, batch.issuer)


class NoProfiler(Profiler):
    """Counts nothing, for blocks that run only for their results."""

    def add_shared(self, site: Site, warp: Issuer, lanes: Lanes, addresses: Addresses) -> None:
        pass

    def add_global(self, site: Site, lanes: Lanes, addresses: Addresses) -> None:
        pass
