"""The race detector for a batch of warps, which clears accesses but explains none.

It knows only the orders that a batch runs in step: a thread's own, a whole warp's `__syncwarp` or
shuffle, and a whole block's barrier. For each cell it keeps just the range of threads that have
read, written and updated it. So it doubts every race that the vector clocks find, and some accesses
that they allow. At a doubt, the launch is run again warp by warp.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.lanes import Lanes, lanes_of
from layoutsmt.sim.racecheck.clocks import View, WarpClock
from layoutsmt.sim.racecheck.global_shadow import GlobalAccess
from layoutsmt.sim.racecheck.semantics import Scope
from layoutsmt.sim.racecheck.shadow import WarpAccess

_WIDEST_CELL_BYTES = 16
_CHUNK_BYTES = 16
_PAGE_BITS = 10
_NO_VIEW = np.zeros(0, np.int64)
_WHOLE_WARP = 2**WARP_LANES - 1
# Our own limits: on the reads of one array that wait in its log, and on the cells of its tables.
_MAX_LOGGED_ADDRESSES = 1 << 21
_MAX_CELLS = 1 << 26
# In place of a thread: all those of a block, and one that is in no block, as wgmma and TMA are.
EVERY_THREAD, NO_THREAD = -1, 2**31 - 1


class BatchClock(WarpClock):
    """When each warp of a batch last synchronized. Time moves on only when some do.

    Threads are numbered through the launch, with `block_threads`, whole warps, to each block.
    """

    def __init__(self, first_thread: int, block_threads: int, width: int) -> None:
        self.first_thread, self.block_threads, self._width = first_thread, block_threads, width
        self.published, self.fences, self.now = None, 0, 1
        # An access before a warp's time is ordered: by anyone in its block, by its own lanes, and
        # by its own lanes if it was a read.
        self.barriers, self.syncs, self.meetings = np.ones((3, width // WARP_LANES), np.int32)
        # Before this time, every access is ordered within its block.
        self.settled = 1
        # When each warp's whole block last ran `fence.proxy.async`.
        self.proxy_fences = np.ones(width // WARP_LANES, np.int32)

    def pass_barrier(self, warps: Array, live_warps: Array) -> None:
        self.now += 1
        self.barriers[warps] = self.now
        self.settled = int(self.barriers[live_warps].min())

    def synchronise(self, bits: int) -> None:
        self.now += 1
        warps = lanes_of(bits, self._width).words == _WHOLE_WARP
        self.syncs[warps] = self.meetings[warps] = self.now

    def meet(self, lanes: Lanes) -> None:
        self.now += 1
        self.meetings[lanes.words == _WHOLE_WARP] = self.now

    def fence(self, lanes: Lanes, scope: Scope) -> None:
        """Only flags pass on what a fence orders, and a batch follows none."""

    def fence_proxy(self, lanes: Lanes) -> None:
        warps, self.now = self.block_threads // WARP_LANES, self.now + 1
        blocks = (lanes.words == _WHOLE_WARP).reshape(-1, warps).all(axis=1)
        self.proxy_fences[np.repeat(blocks, warps)] = self.now

    def release(self, bits: int, into: View | None = None) -> View:
        """An mbarrier passes nothing on in a batch."""
        return _NO_VIEW

    release_relaxed = release


class _LaneAccess(NamedTuple):
    """Some lanes' access to `offsets` at a `time`. If it `is_async`, they only started it."""

    lanes: Array
    offsets: Addresses
    width_bytes: int
    time: int
    is_async: bool = False


class _Table:
    """For each cell, the range of threads behind one kind of access, and its last time, or 0."""

    def __init__(self, cells: int, *, is_read: bool = False) -> None:
        self.first, self.last, self.times = (np.zeros(cells, np.int32) for _ in range(3))
        self.latest, self.is_read = 0, is_read

    def map(self, change: Callable[[Array], Array]) -> None:
        self.first, self.last, self.times = map(change, (self.first, self.last, self.times))

    def add(self, cells: Array, threads: Array, time: int, kept: Array | None) -> bool:
        """Records an access, and says whether it has a cell twice. Only `kept` ranges stay."""
        low = high = threads
        if kept is not None:
            low = np.where(kept, np.minimum(threads, self.first.take(cells)), threads)
            high = np.where(kept, np.maximum(threads, self.last.take(cells)), threads)
        self.first[cells], self.last[cells], self.times[cells] = low, high, time
        self.latest = time
        has_repeats = bool(np.count_nonzero(self.last.take(cells) != high))
        if has_repeats or kept is not None:
            np.minimum.at(self.first, cells, low)
            np.maximum.at(self.last, cells, high)
        return has_repeats or kept is not None


class _Screen:
    """The accesses to one memory. Reads wait in a log, since few are followed by a write."""

    # Whether only one block's threads can reach a cell, so that its barrier settles everything.
    _is_private = False

    def __init__(self, size_bytes: int) -> None:
        self._cell_bytes = _WIDEST_CELL_BYTES
        cells = ceil_div(size_bytes, _WIDEST_CELL_BYTES)
        self._reads, self._writes, self._updates = (
            _Table(cells, is_read=kind == 0) for kind in range(3)
        )
        self._log: list[tuple[BatchClock, _LaneAccess]] = []
        self._logged = 0

    def _read(self, clock: BatchClock, use: _LaneAccess, *, is_atomic: bool = False) -> None:
        earlier = [self._writes] if is_atomic else [self._writes, self._updates]
        if earlier := [table for table in earlier if self._is_open(table, clock)]:
            cells, lanes = self._cells(use)
            for table in earlier:
                self._require_order(table, clock, cells, lanes)
        if is_atomic:
            self._record(self._updates, clock, use)
        else:
            self._log.append((clock, use))
            self._logged += len(use.offsets)

    def _update(self, clock: BatchClock, use: _LaneAccess) -> None:
        self._apply_log(clock)
        cells, lanes = self._cells(use)
        for table in (self._reads, self._writes):
            self._require_order(table, clock, cells, lanes)
        self._record(self._updates, clock, use)

    def _write(
        self, clock: BatchClock, use: _LaneAccess, changed: Callable[[], Array] | None
    ) -> Array:
        """Returns the cells if one may be among them twice. `changed` flags new bytes, if not all.

        A store may repeat the value of one that it does not follow.
        """
        self._apply_log(clock)
        (cells, lanes), writes, late = self._cells(use), self._writes, None
        for table in (self._reads, self._updates):
            self._require_order(table, clock, cells, lanes)
        if (recent := self._recent(writes, clock, cells, lanes)) is not None:
            differs = changed().reshape(len(cells), -1) if changed else np.ones((1, 1), np.bool_)
            is_new = differs.view(f"u{min(differs.shape[1], 8)}").any(axis=1)
            late = self._late(writes, clock, cells, lanes)
            if late is not None and np.count_nonzero(late & is_new):
                self._doubt(writes, clock, cells, lanes, late & is_new)
            # The value that is lost would race with any store that repeats the new one.
            if np.count_nonzero(lost := recent & is_new):
                own = self._threads(clock, lanes[lost])
                self._reads.add(cells[lost], own, clock.now, None)
        has_repeats = writes.add(cells, self._threads(clock, lanes), use.time, late)
        return cells if has_repeats else cells[:0]

    def _apply_log(self, clock: BatchClock) -> None:
        log, self._log, self._logged = self._log, [], 0
        for own, use in log:
            if not (self._is_private and use.time < clock.settled):
                self._record(self._reads, own, use)

    def _record(self, table: _Table, clock: BatchClock, use: _LaneAccess) -> None:
        """An access that follows all the earlier ones of its kind stands for them."""
        cells, lanes = self._cells(use)
        late = self._late(table, clock, cells, lanes)
        table.add(cells, self._threads(clock, lanes), use.time, late)
        if use.is_async:
            table.last[cells] = NO_THREAD

    def _is_open(self, table: _Table, clock: BatchClock) -> bool:
        return table.latest >= (clock.settled if self._is_private else 1)

    def _recent(self, table: _Table, clock: BatchClock, cells: Array, lanes: Array) -> Array | None:
        """Flags the cells with accesses that some thread may not follow, unless none has."""
        if not self._is_open(table, clock):
            return None
        since = clock.barriers.take(lanes // WARP_LANES) if self._is_private else 1
        recent: Array = table.times.take(cells) >= since
        return recent if np.count_nonzero(recent) else None

    def _late(self, table: _Table, clock: BatchClock, cells: Array, lanes: Array) -> Array | None:
        """Flags the cells with accesses that their lanes may not follow, unless none has."""
        if (late := self._recent(table, clock, cells, lanes)) is None:
            return None
        threads, first, last = self._threads(clock, lanes), *self._range(table, cells)
        apart = (first ^ threads) | (last ^ threads)
        if not np.count_nonzero(late := late & (apart != 0)):
            return None
        times, warps = table.times.take(cells), lanes // WARP_LANES
        in_warp = clock.meetings if table.is_read else clock.syncs
        late &= (apart >= WARP_LANES) | (times >= in_warp.take(warps))
        if not self._is_private:
            start = threads // clock.block_threads * clock.block_threads
            is_foreign = (first < start) | (last - start >= clock.block_threads)
            late &= is_foreign | (times >= clock.barriers.take(warps))
        return late if np.count_nonzero(late) else None

    def _require_order(self, table: _Table, clock: BatchClock, cells: Array, lanes: Array) -> None:
        if (late := self._late(table, clock, cells, lanes)) is not None:
            self._doubt(table, clock, cells, lanes, late)

    def _doubt(
        self, table: _Table, clock: BatchClock, cells: Array, lanes: Array, late: Array
    ) -> NoReturn:
        at = int(late.argmax())
        threads = clock.first_thread + lanes[at], table.first[cells[at]], table.last[cells[at]]
        raise DoubtError("two accesses may race", (int(x) for x in threads if x != NO_THREAD))

    @staticmethod
    def _range(table: _Table, cells: Array) -> tuple[Array, Array]:
        return table.first.take(cells), table.last.take(cells)

    @staticmethod
    def _threads(clock: BatchClock, lanes: Array) -> Array:
        threads: Array = lanes.astype(np.int32) + clock.first_thread
        return threads

    def _cells(self, use: _LaneAccess) -> tuple[Array, Array]:
        """Returns the cells that an access covers, in order of its addresses, and their lanes."""
        if use.width_bytes < self._cell_bytes:
            self._refine(self._cell_bytes // use.width_bytes)
        cells, factor = self._placed(use.offsets) // self._cell_bytes, use.width_bytes
        if (factor := factor // self._cell_bytes) == 1:
            return cells, use.lanes
        # numpy is slow to broadcast along so short an axis.
        split = np.empty(len(cells) * factor, cells.dtype)
        for step in range(factor):
            np.add(cells, step, out=split[step::factor])
        return split, use.lanes.repeat(factor)

    def _placed(self, offsets: Addresses) -> Addresses:
        return offsets

    def _refine(self, factor: int) -> None:
        self._cell_bytes //= factor
        self._resize(len(self._writes.times) * factor, lambda column: column.repeat(factor))

    def _resize(self, cells: int, change: Callable[[Array], Array]) -> None:
        if cells > _MAX_CELLS:
            raise DoubtError("an array is too large to screen")
        for table in (self._reads, self._writes, self._updates):
            table.map(change if table.latest else lambda _: np.zeros(cells, np.int32))


class SharedScreen(_Screen):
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
        if self._logged > _MAX_LOGGED_ADDRESSES:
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
        use = _LaneAccess(lanes, access.offsets, access.width_bytes, self._clock.now)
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
        use = _LaneAccess(lanes, offsets, access.width_bytes, self._clock.now, is_async=True)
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

    def _as_cell(self, use: _LaneAccess) -> _LaneAccess:
        """Widens an access to a cell, since narrower cells would slow every other access."""
        width_bytes = max(use.width_bytes, self._cell_bytes)
        return use._replace(offsets=use.offsets & -width_bytes, width_bytes=width_bytes)

    def report_collision(self, access: WarpAccess, loser: int, winner: int) -> None:
        threads = self._clock.first_thread + access.lanes[[loser, winner]]
        raise DoubtError("two lanes store different values", threads.tolist())

    def _use(self, access: WarpAccess) -> _LaneAccess:
        if self._copies_in_flight:
            counts, rows = self._copy_counts(access)
            self._require_none(access, counts.take(rows), "a copy may be in flight")
        return _LaneAccess(access.lanes, access.offsets, access.width_bytes, self._clock.now)

    def _require_settled(self, access: WarpAccess, *tables: _Table) -> None:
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


class ForgottenReadsError(Exception):
    """An array that was taken to be only read is written after all."""


class _ArrayScreen(_Screen):
    """The accesses to one global array. Only touched pages have cells."""

    def __init__(self, keeps_reads: bool) -> None:
        super().__init__(0)
        self._keeps_reads, self._has_forgotten = keeps_reads, False
        # For each page, its place in the tables counted from 1.
        self._slots, self._pages = np.zeros(0, np.int64), 0

    def read(self, clock: BatchClock, use: _LaneAccess, *, is_atomic: bool) -> None:
        if is_atomic:
            self._require_memory()
        self._read(clock, use, is_atomic=is_atomic)
        if self._logged > _MAX_LOGGED_ADDRESSES:
            if self._keeps_reads or self._pages:
                self._apply_log(clock)
            else:
                self._log, self._logged, self._has_forgotten = [], 0, True

    def update(self, clock: BatchClock, use: _LaneAccess) -> None:
        self._require_memory()
        self._update(clock, use)

    def write(
        self, clock: BatchClock, use: _LaneAccess, values: Bytes, old: Callable[[], Bytes]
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

    def keep_in_flight(self, clock: BatchClock, use: _LaneAccess) -> None:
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
                cells = max(needed, min(4 * needed, _MAX_CELLS))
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


def _parts(access: GlobalAccess) -> tuple[BatchClock, _LaneAccess]:
    clock, width_bytes = access.clock, access.width_bytes
    assert isinstance(clock, BatchClock)
    return clock, _LaneAccess(access.lanes, access.rows * width_bytes, width_bytes, clock.now)
