"""Screens a batch's shared memory: races, unwritten bytes, and what is in flight or unfenced."""

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.racecheck.screen import (
    EVERY_THREAD,
    MAX_LOGGED_ADDRESSES,
    BatchClock,
    LaneAccess,
    RangeTable,
    Screen,
)
from layoutsmt.sim.racecheck.shadow import WarpAccess

_CHUNK_BYTES = 16


class SharedScreen(Screen):
    """Stands in for the `Shadow` of each block of a batch, whose memories lie end to end."""

    _is_private = True

    def __init__(self, size_bytes: int, clock: BatchClock) -> None:
        super().__init__(size_bytes)
        self._clock = clock
        self._is_written = np.zeros(size_bytes, np.bool_)
        # For each 4 bytes, the copies that are on their way there.
        self._copies, self._copies_in_flight = np.zeros(size_bytes // 4, np.uint16), 0
        # For each chunk, the time of its last store by a thread, and its asynchronous readers.
        self._stored, self._readers = np.zeros((2, size_bytes // _CHUNK_BYTES), np.int32)
        self._reads_in_flight = 0

    def written(self) -> Array:
        return self._is_written

    def forget(self) -> None:
        """Follows a barrier."""
        self._log = [entry for entry in self._log if entry[1].time >= self._clock.settled]
        self._logged = sum(len(use.offsets) for _, use in self._log)

    def read(self, access: WarpAccess) -> bool:
        self._read(self._clock, self._use(access), is_atomic=access.strength == "atomic")
        if self._logged > MAX_LOGGED_ADDRESSES:
            self._apply_log(self._clock)
        return self._finds_unwritten(access)

    def write(self, access: WarpAccess, changed: Array | None) -> None:
        use = self._use(access)
        self._require_no_reader(access)
        self._stored[access.offsets // _CHUNK_BYTES] = use.time
        if changed is None:
            self._update(self._clock, use)
        else:
            self._write(self._clock, use, lambda: changed)
        self._mark_written(access)

    def begin_copy(self, access: WarpAccess, changed: Array) -> None:
        self._require_no_reader(access)
        self._write(self._clock, self._use(access), None)
        self._mark_written(access)
        self._guard(access, 1)

    def land_copy(self, access: WarpAccess, orderer: int | None) -> None:
        """Completes a copy, as a write by the lane `orderer` or else by the lanes that began it."""
        self._guard(access, -1)
        if access.width_bytes == _CHUNK_BYTES:
            self._stored[access.offsets // _CHUNK_BYTES] = 0
        lanes = access.lanes if orderer is None else np.full_like(access.lanes, orderer)
        use = LaneAccess(lanes, access.offsets, access.width_bytes, self._clock.now)
        if orderer == EVERY_THREAD:
            cells, _ = self._cells(use)
            self._writes.times[cells] = 0
        else:
            self._record(self._writes, self._clock, use)

    def check_proxy_fence(self, access: WarpAccess) -> None:
        self._apply_log(self._clock)
        self._require_settled(access, self._reads, self._writes, self._updates)

    def begin_async_read(self, access: WarpAccess) -> tuple[int, bool]:
        self._require_settled(access, self._writes, self._updates)
        self._count_readers(access.offsets, 1)
        return 0, self._finds_unwritten(access)

    def end_async_read(self, access: WarpAccess, began: int, waiters: Lanes | None) -> None:
        """Ends the part of a read that some lanes have waited for, or else all of it."""
        lanes, offsets = access.lanes, access.offsets
        if waiters and not (is_due := waiters.mask.take(lanes)).all():
            lanes, offsets = lanes[is_due], offsets[is_due]
        self._count_readers(offsets, -1)
        use = LaneAccess(lanes, offsets, access.width_bytes, self._clock.now, is_async=True)
        self._log.append((self._clock, use))
        self._logged += len(offsets)

    def begin_mbarrier(self, access: WarpAccess) -> None:
        self._apply_log(self._clock)
        self._require_no_reader(access)
        use = self._as_cell(self._use(access))
        for table in (self._reads, self._writes, self._updates):
            self._require_order(table, self._clock, *self._cells(use))
        self._guard(access, 1)

    def end_mbarrier(self, access: WarpAccess) -> None:
        """Whatever reuses its bytes must follow this, as it would a store."""
        self._guard(access, -1)
        use = self._as_cell(self._use(access))
        self._stored[access.offsets // _CHUNK_BYTES] = use.time
        self._record(self._reads, self._clock, use)
        self._record(self._writes, self._clock, use)

    def _as_cell(self, use: LaneAccess) -> LaneAccess:
        """Widens an access to a cell, since narrower cells would slow every other access."""
        width_bytes = max(use.width_bytes, self._cell_bytes)
        return use._replace(offsets=use.offsets & -width_bytes, width_bytes=width_bytes)

    def report_collision(self, access: WarpAccess, loser: int, winner: int) -> None:
        threads = self._clock.first_thread + access.lanes[[loser, winner]]
        raise DoubtError("two lanes store different values", threads.tolist())

    def _use(self, access: WarpAccess) -> LaneAccess:
        if self._copies_in_flight:
            counts, rows = self._copy_counts(access)
            self._require_none(access, counts.take(rows), "a copy may be in flight")
        return LaneAccess(access.lanes, access.offsets, access.width_bytes, self._clock.now)

    def _require_settled(self, access: WarpAccess, *tables: RangeTable) -> None:
        """The async proxy must follow a block barrier, and for a thread's store a fence too."""
        clock, use = self._clock, self._use(access)
        for table in tables:
            if self._is_open(table, clock):
                cells, lanes = self._cells(use)
                if (recent := self._recent(table, clock, cells, lanes)) is not None:
                    self._doubt(table, clock, cells, lanes, recent)
        fences = clock.proxy_fences.take(access.lanes // WARP_LANES)
        is_unfenced = self._stored.take(access.offsets // _CHUNK_BYTES) >= fences
        self._require_none(access, is_unfenced, "a store may lack its proxy fence")

    def _require_no_reader(self, access: WarpAccess) -> None:
        if self._reads_in_flight:
            readers = self._readers.take(access.offsets // _CHUNK_BYTES)
            self._require_none(access, readers, "wgmma or TMA may still be reading")

    def _require_none(self, access: WarpAccess, flags: Array, reason: str) -> None:
        if np.count_nonzero(flags):
            lane = access.lanes[flags.reshape(len(flags), -1).any(axis=1).argmax()]
            raise DoubtError(reason, [self._clock.first_thread + int(lane)])

    def _count_readers(self, offsets: Addresses, step: int) -> None:
        np.add.at(self._readers, offsets // _CHUNK_BYTES, np.int32(step))
        self._reads_in_flight += step * len(offsets)

    def _guard(self, access: WarpAccess, step: int) -> None:
        """Counts what forbids any access to these bytes: a copy in flight, or an mbarrier."""
        counts, rows = self._copy_counts(access)
        ones = np.ones(counts.itemsize // self._copies.itemsize, np.uint16).view(counts.dtype)[0]
        (np.add if step > 0 else np.subtract).at(counts, rows, ones)
        self._copies_in_flight += step * len(rows)

    def _copy_counts(self, access: WarpAccess) -> tuple[Array, Array]:
        """Views the counts of all the words of an address as one integer, and finds each."""
        words = max(access.width_bytes // 4, 1)
        return self._copies.view(f"u{words * self._copies.itemsize}"), access.offsets // (4 * words)

    def _finds_unwritten(self, access: WarpAccess) -> bool:
        flags = self._is_written.reshape(-1, access.width_bytes)
        return not flags.take(access.offsets // access.width_bytes, axis=0).all()

    def _mark_written(self, access: WarpAccess) -> None:
        elements = self._is_written.view(f"V{access.width_bytes}")
        ones = np.ones(access.width_bytes, np.bool_).view(elements.dtype)
        elements[access.offsets // access.width_bytes] = ones
