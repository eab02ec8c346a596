"""What is known of each byte of a block's shared memory, and the faults that follow from it.

Two accesses race if they share a byte, one writes, and neither happens before the other. Exempt
are two writes of one value, which compilers emit for replicated data, and two strong accesses.

Bytes are tracked in cells, as wide as the narrowest access so far.

The latest access of one sort by every thread to every cell, in memory that does not grow.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.faults import FaultKind, FaultLog
from layoutsmt.sim.machine.lanes import LANE_IDS, lanes_of
from layoutsmt.sim.racecheck.clocks import FENCED, READS, WRITES, Timeline, WarpClock

_LOG_ENTRIES = 256


class Clash(NamedTuple):
    """An earlier access, by `thread` at `line`, to the cell at `position` among those asked of."""

    position: int
    thread: int
    line: int


class _Entry(NamedTuple):
    cells: Array
    lanes: Array
    time: int
    line: int


class History:
    """Any number of threads may read a cell at once, and a write must come after them all.

    The latest time by each warp settles almost every question. The detail by lane is 32 times as
    large, so it waits in a log, which a block barrier usually discards unread.
    """

    def __init__(self, rows: int, cells: int) -> None:
        self._times = np.zeros((rows, cells), np.int64)
        self._latest = np.zeros(rows, np.int64)
        self._logs: dict[int, list[_Entry]] = {}
        self._by_lane: dict[int, tuple[Array, Array]] = {}
        self._unit_lines: dict[int, Array] = {}
        self.is_empty = True

    def add(self, row: int, cells: Array, lanes: Array | None, time: int, line: int) -> None:
        """`lanes` has an entry for each of `cells`, or is None for a unit that acts as one."""
        self.is_empty = False
        self._times[row][cells] = self._latest[row] = time
        if lanes is None:
            if row not in self._unit_lines:
                self._unit_lines[row] = np.zeros(self._times.shape[1], np.int32)
            self._unit_lines[row][cells] = line
            return
        log = self._logs.setdefault(row, [])
        log.append(_Entry(cells, lanes, time, line))
        if len(log) == _LOG_ENTRIES:
            self._detail(row)

    def forget(self) -> None:
        """Every access so far comes before every access to come."""
        self._logs.clear()
        self.is_empty = True

    def refine(self, factor: int) -> None:
        """Splits each cell into `factor` cells."""
        for row in list(self._logs):
            self._detail(row)
        self._times = self._times.repeat(factor, axis=1)
        self._unit_lines = {row: lines.repeat(factor) for row, lines in self._unit_lines.items()}
        for row, (times, lines) in self._by_lane.items():
            self._by_lane[row] = times.repeat(factor, axis=0), lines.repeat(factor, axis=0)

    def clash(
        self, cells: Array, threads: Array, known: Array, only_row: int | None = None
    ) -> Clash | None:
        """An access to a cell, not by its entry in `threads`, that is later than `known`."""
        known = known.reshape(-1, WARP_LANES)
        floors = known.min(axis=1)
        rows = np.flatnonzero(self._latest > floors)
        if only_row is not None:
            rows = rows[rows == only_row]
        if not len(rows):
            return None
        suspect = self._times[rows[:, None], cells] > floors[rows, None]
        for index in np.flatnonzero(suspect.any(axis=1)).tolist():
            row, positions = int(rows[index]), np.flatnonzero(suspect[index])
            if row in self._unit_lines:
                line = self._unit_lines[row][cells[positions[0]]]
                return Clash(int(positions[0]), row * WARP_LANES, int(line))
            times, lines = self._detail(row)
            others = threads[positions, None] != row * WARP_LANES + LANE_IDS
            late = (times[cells[positions]] > known[row]) & others
            if np.count_nonzero(late):
                which, lane = np.argwhere(late)[0].tolist()
                position = int(positions[which])
                return Clash(position, row * WARP_LANES + lane, int(lines[cells[position], lane]))
        return None

    def _detail(self, row: int) -> tuple[Array, Array]:
        """A warp's times and lines, by cell and lane."""
        if row not in self._by_lane:
            shape = self._times.shape[1], WARP_LANES
            self._by_lane[row] = np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        times, lines = self._by_lane[row]
        for cells, lanes, time, line in self._logs.pop(row, ()):
            places = cells * WARP_LANES + lanes
            times.reshape(-1)[places] = time
            lines.reshape(-1)[places] = line
        return times, lines


# A volatile access is strong between warps, where kernels use it for flags. Between the lanes of
# a warp it is the old way to do without `__syncwarp`, which lanes that run apart have broken.
Strength = Literal["plain", "volatile", "atomic"]

_WIDEST_CELL_BYTES = 16
# Times that no view reaches, so that one comparison finds all that can be wrong with a read.
_UNWRITTEN = 2**62
_IN_FLIGHT = _UNWRITTEN + 1


class Access(NamedTuple):
    """One instruction's. `offsets` are aligned to the width, and `lanes` has the lane of each."""

    clock: WarpClock
    line: int
    lanes: Array
    offsets: Addresses
    width_bytes: int
    strength: Strength = "plain"


class _Touch(NamedTuple):
    """An access, with the lane of each of its cells."""

    access: Access
    cells: Array
    lanes: Array

    @property
    def threads(self) -> Array:
        return self.lanes + self.access.clock.first_thread

    def where(self, chosen: Array) -> "_Touch":
        return _Touch(self.access, self.cells[chosen], self.lanes[chosen])

    def by_view(self) -> Iterator[tuple["_Touch", Array]]:
        views = self.access.clock.views
        for bits, view in views.items():
            part = self if len(views) == 1 else self.where(lanes_of(bits).mask[self.lanes])
            if len(part.cells):
                yield part, view


@lru_cache(maxsize=64)
def _steps(count: int, factor: int) -> Array:
    return np.tile(np.arange(factor), count)


class Shadow:
    def __init__(self, name: str, size_bytes: int, timeline: Timeline, log: FaultLog) -> None:
        self._name = name
        self._timeline = timeline
        self._log = log
        self._cell_bytes = _WIDEST_CELL_BYTES
        cells = ceil_div(size_bytes, _WIDEST_CELL_BYTES)
        # The last plain write. A TMA load is by one thread, but is ordered by an mbarrier's.
        self._times: Array = np.full(cells, _UNWRITTEN, np.int64)
        self._orderers: Array = np.zeros(cells, np.intp)
        self._writers: Array = np.zeros(cells, np.intp)
        self._lines: Array = np.zeros(cells, np.int32)
        self._needs_proxy_fence: Array = np.zeros(cells, np.bool_)
        self._copies: Array = np.zeros(cells, np.int32)
        # All other accesses, by their strength and whether they write.
        self._histories: dict[tuple[Strength, bool], History] = {}

    def read(self, access: Access) -> None:
        touch = self._touch(access)
        self._check_read(touch)
        self._remember(touch, writes=False)
        access.clock.has_read = True

    def write(self, access: Access, changed: Array | None) -> None:
        """`changed` says which bytes of each lane get a new value; None stands for all."""
        touch = self._touch(access)
        self._check_write(touch, changed, is_copy=False)
        if access.strength == "plain":
            self._stamp(touch, self._timeline.now)
            self._needs_proxy_fence[touch.cells] = True
        else:
            self._remember(touch, writes=True)
            self._times[touch.cells[self._times[touch.cells] == _UNWRITTEN]] = 0

    def report_collision(self, access: Access, loser: int, winner: int) -> None:
        """Two entries of one store, with one address and different values."""
        cells = access.offsets // self._cell_bytes
        other = access.clock.first_thread + int(access.lanes[winner])
        what = "writes one value where {other} writes another, in the same instruction"
        clash = Clash(loser, other, access.line)
        self._report("race", _Touch(access, cells, access.lanes), what, clash)

    def begin_copy(self, access: Access, changed: Array) -> None:
        touch = self._touch(access)
        self._check_write(touch, changed, is_copy=True)
        self._stamp(touch, _IN_FLIGHT)
        self._copies[touch.cells] += 1

    def land_copy(self, access: Access, orderer: int | None) -> None:
        """From now on the copy is a write by `orderer`, or else by the lanes that waited for it."""
        touch = self._touch(access)
        # Lanes that share a destination began one copy, but may land it separately.
        left = np.maximum(self._copies.take(touch.cells) - 1, 0)
        self._copies[touch.cells] = left
        self._times[touch.cells] = np.where(left, _IN_FLIGHT, self._timeline.now)
        self._orderers[touch.cells] = touch.threads if orderer is None else orderer
        self._needs_proxy_fence[touch.cells] = False

    def begin_async_read(self, access: Access) -> int:
        """By wgmma or TMA. Returns the time to give `end_async_read`."""
        touch = self._touch(access)
        self._check_read(touch)
        if np.count_nonzero(stored := self._needs_proxy_fence.take(touch.cells)):
            for part, view in touch.where(stored).by_view():
                times = self._times.take(part.cells)
                late = view[FENCED].take(self._orderers.take(part.cells)) < times
                what = "reads what {other} stored, with no fence.proxy.async in between"
                self._report_write("unfenced", part, late & (times < _UNWRITTEN), what)
        return self._timeline.tick()

    def end_async_read(self, access: Access, began: int, unit_row: int | None) -> None:
        """From now on it is a read by a tensor core, or else by the lane that waited for TMA."""
        touch = self._touch(access)
        times = self._times.take(touch.cells)
        if np.count_nonzero(late := times > began):
            reader = "TMA store" if unit_row is None else "wgmma"
            what = f"has its {reader} read what {{other}} overwrites before the wait for it"
            self._report_write("input-changed", touch, late & (times != _UNWRITTEN), what)
        self._remember(touch, writes=False, unit_row=unit_row)

    def forget(self) -> None:
        """Every access so far comes before every access to come."""
        for history in self._histories.values():
            history.forget()

    def _touch(self, access: Access) -> _Touch:
        if access.width_bytes < self._cell_bytes:
            self._refine(self._cell_bytes // access.width_bytes)
        cells, factor = access.offsets // self._cell_bytes, access.width_bytes // self._cell_bytes
        if factor == 1:
            return _Touch(access, cells, access.lanes)
        cells = cells.repeat(factor) + _steps(len(cells), factor)
        return _Touch(access, cells, access.lanes.repeat(factor))

    def _refine(self, factor: int) -> None:
        self._cell_bytes //= factor
        self._times = self._times.repeat(factor)
        self._orderers = self._orderers.repeat(factor)
        self._writers = self._writers.repeat(factor)
        self._lines = self._lines.repeat(factor)
        self._needs_proxy_fence = self._needs_proxy_fence.repeat(factor)
        self._copies = self._copies.repeat(factor)
        self._histories = {key: each for key, each in self._histories.items() if not each.is_empty}
        for history in self._histories.values():
            history.refine(factor)

    def _stamp(self, touch: _Touch, time: int) -> None:
        cells = touch.cells
        self._times[cells] = time
        self._orderers[cells] = self._writers[cells] = touch.threads
        self._lines[cells] = touch.access.line

    def _remember(self, touch: _Touch, *, writes: bool, unit_row: int | None = None) -> None:
        key = touch.access.strength, writes
        if key not in self._histories:
            self._histories[key] = History(self._timeline.rows, len(self._times))
        access, now = touch.access, self._timeline.now
        row, lanes = (access.clock.row, touch.lanes) if unit_row is None else (unit_row, None)
        self._histories[key].add(row, touch.cells, lanes, now, access.line)

    def _check_read(self, whole: _Touch) -> None:
        for touch, view in whole.by_view():
            times, orderers = self._times.take(touch.cells), self._orderers.take(touch.cells)
            if np.count_nonzero(late := view[WRITES].take(orderers) < times):
                late &= (orderers != touch.threads) | (times >= _UNWRITTEN)
                if np.count_nonzero(late):
                    self._report_read(touch, times, late)
            self._check_histories(touch, view, None)

    def _report_read(self, touch: _Touch, times: Array, late: Array) -> None:
        if (unwritten := times == _UNWRITTEN).any():
            self._report("unwritten", touch.where(unwritten), "reads unwritten bytes", None)
        self._report_write("in-flight", touch, times == _IN_FLIGHT, f"reads {_COPY}")
        self._report_write("race", touch, late & (times < _UNWRITTEN), _race(False, True))

    def _check_write(self, whole: _Touch, changed: Array | None, *, is_copy: bool) -> None:
        """A copy may repeat a copy that is still in flight."""
        for touch, view in whole.by_view():
            times, orderers = self._times.take(touch.cells), self._orderers.take(touch.cells)
            late = (view[WRITES].take(orderers) < times) & (times != _UNWRITTEN)
            if np.count_nonzero(late):
                differs = self._changed_cells(whole, touch, changed)
                in_flight = (times == _IN_FLIGHT) & (differs if is_copy else True)
                self._report_write("in-flight", touch, in_flight, f"overwrites {_COPY}")
                racing = late & differs & (times < _UNWRITTEN) & (orderers != touch.threads)
                self._report_write("race", touch, racing, _race(True, True))
            self._check_histories(touch, view, (whole, changed))

    def _changed_cells(self, whole: _Touch, part: _Touch, changed: Array | None) -> Array:
        if changed is None:
            return np.ones(len(part.cells), np.bool_)
        by_cell = np.asarray(changed.reshape(-1, self._cell_bytes).any(axis=1))
        return by_cell if part is whole else by_cell[np.isin(whole.lanes, part.lanes)]

    def _check_histories(
        self, touch: _Touch, view: Array, store: tuple[_Touch, Array | None] | None
    ) -> None:
        """`store` is the whole of a write, with its changed bytes. A read has none."""
        access, writes = touch.access, store is not None
        for (strength, wrote), history in self._histories.items():
            if not (writes or wrote) or history.is_empty:
                continue
            strengths = {strength, access.strength}
            if "plain" not in strengths and "atomic" in strengths:
                continue
            only_row = None if "plain" in strengths else access.clock.row
            part = touch
            if store and wrote and strength != "atomic":
                part = touch.where(self._changed_cells(store[0], touch, store[1]))
            known = view[WRITES if wrote else READS]
            if clash := history.clash(part.cells, part.threads, known, only_row):
                self._report("race", part, _race(writes, wrote), clash)

    def _report_write(self, kind: FaultKind, touch: _Touch, flagged: Array, what: str) -> None:
        """Reports the first flagged cell, if any, against its last write."""
        if np.count_nonzero(flagged):
            position = int(flagged.argmax())
            cell = touch.cells[position]
            clash = Clash(position, int(self._writers[cell]), int(self._lines[cell]))
            self._report(kind, touch, what, clash)

    def _report(self, kind: FaultKind, touch: _Touch, what: str, clash: Clash | None) -> None:
        access, position = touch.access, clash.position if clash else 0
        threads = [self._timeline.thread(touch.threads[position])]
        if clash:
            threads.append(other := self._timeline.thread(clash.thread))
            whose = "" if other.block == threads[0].block else f" of block {other.block}"
            what = what.format(other=f"{other}{whose}")
        byte = touch.cells[position] * self._cell_bytes
        message = f"at byte {byte} of {self._name}, {threads[0]} {what}"
        self._log.report(kind, message, access.line, clash.line if clash else None, threads)


_COPY = "the destination of an asynchronous copy by {other}, which has not been waited for"


def _race(writes: bool, other_writes: bool) -> str:
    verb, other_verb = ("overwrites" if writes else "reads"), ("wrote" if other_writes else "read")
    return f"{verb} what {{other}} {other_verb}, with no barrier to order them"
