"""The race detector for a batch of warps, which clears accesses but explains none.

It knows only the orders that a batch runs in step: a thread's own, a whole warp's `__syncwarp` or
shuffle, and a whole block's barrier. For each cell it keeps just the range of threads that have
read, written and updated it. So it doubts every race that the vector clocks find, and some accesses
that they allow. At a doubt, the launch is run again warp by warp.
"""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.lanes import Lanes, lanes_of
from layoutsmt.sim.racecheck.clocks import View, WarpClock
from layoutsmt.sim.racecheck.semantics import Scope

_WIDEST_CELL_BYTES = 16
_NO_VIEW = np.zeros(0, np.int64)
_WHOLE_WARP = 2**WARP_LANES - 1
# Our own limits: on the reads of one array that wait in its log, and on the cells of its tables.
MAX_LOGGED_ADDRESSES = 1 << 21
MAX_CELLS = 1 << 26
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
        """Only flags pass on what a fence orders, and a batch follows none.

        The count still shows that a loop of plain loads is a spin.
        """
        self.fences += 1

    def fence_proxy(self, lanes: Lanes) -> None:
        warps, self.now = self.block_threads // WARP_LANES, self.now + 1
        blocks = (lanes.words == _WHOLE_WARP).reshape(-1, warps).all(axis=1)
        self.proxy_fences[np.repeat(blocks, warps)] = self.now

    def release(self, bits: int, into: View | None = None) -> View:
        """An mbarrier passes nothing on in a batch."""
        return _NO_VIEW

    release_relaxed = release


class LaneAccess(NamedTuple):
    """Some lanes' access to `offsets` at a `time`. If it `is_async`, they only started it."""

    lanes: Array
    offsets: Addresses
    width_bytes: int
    time: int
    is_async: bool = False


class RangeTable:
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


class Screen:
    """The accesses to one memory. Reads wait in a log, since few are followed by a write."""

    # Whether only one block's threads can reach a cell, so that its barrier settles everything.
    _is_private = False

    def __init__(self, size_bytes: int) -> None:
        self._cell_bytes = _WIDEST_CELL_BYTES
        cells = ceil_div(size_bytes, _WIDEST_CELL_BYTES)
        self._reads, self._writes, self._updates = (
            RangeTable(cells, is_read=kind == 0) for kind in range(3)
        )
        self._log: list[tuple[BatchClock, LaneAccess]] = []
        self._logged = 0

    def _read(self, clock: BatchClock, use: LaneAccess, *, is_atomic: bool = False) -> None:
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

    def _update(self, clock: BatchClock, use: LaneAccess) -> None:
        self._apply_log(clock)
        cells, lanes = self._cells(use)
        for table in (self._reads, self._writes):
            self._require_order(table, clock, cells, lanes)
        self._record(self._updates, clock, use)

    def _write(
        self, clock: BatchClock, use: LaneAccess, changed: Callable[[], Array] | None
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

    def _record(self, table: RangeTable, clock: BatchClock, use: LaneAccess) -> None:
        """An access that follows all the earlier ones of its kind stands for them."""
        cells, lanes = self._cells(use)
        late = self._late(table, clock, cells, lanes)
        table.add(cells, self._threads(clock, lanes), use.time, late)
        if use.is_async:
            table.last[cells] = NO_THREAD

    def _is_open(self, table: RangeTable, clock: BatchClock) -> bool:
        return table.latest >= (clock.settled if self._is_private else 1)

    def _recent(
        self, table: RangeTable, clock: BatchClock, cells: Array, lanes: Array
    ) -> Array | None:
        """Flags the cells with accesses that some thread may not follow, unless none has."""
        if not self._is_open(table, clock):
            return None
        since = clock.barriers.take(lanes // WARP_LANES) if self._is_private else 1
        recent: Array = table.times.take(cells) >= since
        return recent if np.count_nonzero(recent) else None

    def _late(
        self, table: RangeTable, clock: BatchClock, cells: Array, lanes: Array
    ) -> Array | None:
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

    def _require_order(
        self, table: RangeTable, clock: BatchClock, cells: Array, lanes: Array
    ) -> None:
        if (late := self._late(table, clock, cells, lanes)) is not None:
            self._doubt(table, clock, cells, lanes, late)

    def _doubt(
        self, table: RangeTable, clock: BatchClock, cells: Array, lanes: Array, late: Array
    ) -> NoReturn:
        at = int(late.argmax())
        threads = clock.first_thread + lanes[at], table.first[cells[at]], table.last[cells[at]]
        raise DoubtError("two accesses may race", (int(x) for x in threads if x != NO_THREAD))

    @staticmethod
    def _range(table: RangeTable, cells: Array) -> tuple[Array, Array]:
        return table.first.take(cells), table.last.take(cells)

    @staticmethod
    def _threads(clock: BatchClock, lanes: Array) -> Array:
        threads: Array = lanes.astype(np.int32) + clock.first_thread
        return threads

    def _cells(self, use: LaneAccess) -> tuple[Array, Array]:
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
        if cells > MAX_CELLS:
            raise DoubtError("an array is too large to screen")
        for table in (self._reads, self._writes, self._updates):
            table.map(change if table.latest else lambda _: np.zeros(cells, np.int32))
