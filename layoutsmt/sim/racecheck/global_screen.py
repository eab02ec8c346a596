"""Screens global memory for races, across all the batches of a launch."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.racecheck.global_shadow import GlobalAccess
from layoutsmt.sim.racecheck.screen import (
    MAX_CELLS,
    MAX_LOGGED_ADDRESSES,
    BatchClock,
    LaneAccess,
    Screen,
)

_PAGE_BITS = 10


class ForgottenReadsError(Exception):
    """An array that was taken to be only read is written after all."""


class _ArrayScreen(Screen):
    """The accesses to one global array. Only touched pages have cells."""

    def __init__(self, keeps_reads: bool) -> None:
        super().__init__(0)
        self._keeps_reads, self._has_forgotten = keeps_reads, False
        # For each page, its place in the tables counted from 1.
        self._slots, self._pages = np.zeros(0, np.int64), 0

    def read(self, clock: BatchClock, use: LaneAccess, *, is_atomic: bool) -> None:
        if is_atomic:
            self._require_memory()
        self._read(clock, use, is_atomic=is_atomic)
        if self._logged > MAX_LOGGED_ADDRESSES:
            if self._keeps_reads or self._pages:
                self._apply_log(clock)
            else:
                self._log, self._logged, self._has_forgotten = [], 0, True

    def update(self, clock: BatchClock, use: LaneAccess) -> None:
        self._require_memory()
        self._update(clock, use)

    def write(
        self, clock: BatchClock, use: LaneAccess, values: Bytes, old: Callable[[], Bytes]
    ) -> None:
        self._require_memory()
        cells = self._write(clock, use, lambda: old() != values)
        if len(cells):
            order = use.offsets.argsort(kind="stable")
            offsets, values = use.offsets[order], values[order]
            clashes = (offsets[1:] == offsets[:-1]) & (values[1:] != values[:-1]).any(axis=1)
            for at in np.flatnonzero(clashes)[:1].tolist():
                threads = clock.first_thread + use.lanes[order[at : at + 2]]
                raise DoubtError("two lanes store different values", threads.tolist())

    def keep_in_flight(self, clock: BatchClock, use: LaneAccess) -> None:
        for table in (self._reads, self._writes):
            self._record(table, clock, use._replace(is_async=True))

    def _require_memory(self) -> None:
        if self._has_forgotten:
            raise ForgottenReadsError

    def _placed(self, offsets: Addresses) -> Addresses:
        pages = offsets >> _PAGE_BITS
        if (count := int(pages.max()) + 1) > len(self._slots):
            self._slots = _grown(2 * count, self._slots)
        if not (slots := self._slots.take(pages)).all():
            fresh = pages[slots == 0]
            fresh = np.unique(fresh[np.concatenate(([True], fresh[1:] != fresh[:-1]))])
            self._slots[fresh] = self._pages + 1 + np.arange(len(fresh))
            self._pages += len(fresh)
            needed = (self._pages + 1 << _PAGE_BITS) // self._cell_bytes
            if needed > len(self._writes.times):
                cells = max(needed, min(4 * needed, MAX_CELLS))
                self._resize(cells, partial(_grown, cells))
            slots = self._slots.take(pages)
        placed: Addresses = offsets + (slots - pages << _PAGE_BITS)
        return placed


def _grown(length: int, column: Array) -> Array:
    grown = np.zeros(length, column.dtype)
    grown[: len(column)] = column
    return grown


class GlobalScreen:
    """Stands in for the `GlobalShadow` of a launch that runs in batches.

    Unless it `keeps_reads`, it takes an array that has long been only read for an input.
    """

    def __init__(self, *, keeps_reads: bool) -> None:
        self._arrays: dict[int, _ArrayScreen] = defaultdict(partial(_ArrayScreen, keeps_reads))

    def read(self, access: GlobalAccess) -> None:
        clock, use = _parts(access)
        self._arrays[access.base].read(clock, use, is_atomic=_is_atomic(access))

    def write(self, access: GlobalAccess, values: Bytes, load_old: Callable[[], Bytes]) -> int:
        (clock, use), array = _parts(access), self._arrays[access.base]
        if _is_atomic(access):
            array.update(clock, use)
        elif access.semantics.updates:
            raise DoubtError("an atomic has the scope of a block or a cluster")
        else:
            array.write(clock, use, values, load_old)
        return 0

    def keep_in_flight(self, access: GlobalAccess) -> None:
        """Follows TMA's write. No wait is followed, so any later access to it is doubted."""
        self._arrays[access.base].keep_in_flight(*_parts(access))


def _is_atomic(access: GlobalAccess) -> bool:
    return access.semantics.strength == "atomic" and access.semantics.scope == "gpu"


def _parts(access: GlobalAccess) -> tuple[BatchClock, LaneAccess]:
    clock, width_bytes = access.clock, access.width_bytes
    assert isinstance(clock, BatchClock)
    return clock, LaneAccess(access.lanes, access.rows * width_bytes, width_bytes, clock.now)
