"""Shadow memory: finds races, and reads of unwritten or in-flight bytes, in shared memory.

Two accesses race if they share a byte, one writes, and neither happens before the other. Exempt are
two writes of one value, which compilers emit for replicated data, and two strong accesses.

Bytes are tracked in cells, as wide as the narrowest access so far.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from layoutsmt.integers import ceil_div
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.faults import FaultKind, FaultLog
from layoutsmt.sim.lanes import lanes_of
from layoutsmt.sim.racecheck.clocks import FENCED, READS, WRITES, Timeline, WarpClock
from layoutsmt.sim.racecheck.history import Clash, History

# A volatile access is strong between warps, where kernels use it for flags. Between the lanes of
# a warp it is the old way to do without `__syncwarp`, which lanes that run apart have broken.
Strength = Literal["plain", "volatile", "atomic"]

_WIDEST_CELL_BYTES = 16
# Times that no view reaches, so that one comparison finds all that can be wrong with a read.
_UNWRITTEN = 2**62
_IN_FLIGHT = _UNWRITTEN + 1
_COPY = "the destination of an asynchronous copy by {other}, which has not been waited for"


class WarpAccess(NamedTuple):
    """One warp instruction's access. `offsets` are aligned, and `lanes` has the lane of each."""

    clock: WarpClock
    line: int
    lanes: Array
    offsets: Addresses
    width_bytes: int
    strength: Strength = "plain"


class _Touch(NamedTuple):
    """An access split into cells, with the lane of each cell."""

    access: WarpAccess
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
    """Keeps the last write to each cell of a block's shared memory, and the accesses since."""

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

    def read(self, access: WarpAccess) -> None:
        touch = self._touch(access)
        self._check_read(touch)
        self._remember(touch, writes=False)
        access.clock.has_read = True

    def write(self, access: WarpAccess, changed: Array | None) -> None:
        """Checks a store. `changed` flags each lane's bytes that get a new value, if not all."""
        touch = self._touch(access)
        self._check_write(touch, changed, is_copy=False)
        if access.strength == "plain":
            self._stamp(touch, self._timeline.now)
            self._needs_proxy_fence[touch.cells] = True
        else:
            self._remember(touch, writes=True)
            self._times[touch.cells[self._times[touch.cells] == _UNWRITTEN]] = 0

    def report_collision(self, access: WarpAccess, loser: int, winner: int) -> None:
        """Reports two lanes of one store that have one address and different values."""
        cells = access.offsets // self._cell_bytes
        other = access.clock.first_thread + int(access.lanes[winner])
        what = "writes one value where {other} writes another, in the same instruction"
        clash = Clash(loser, other, access.line)
        self._report("race", _Touch(access, cells, access.lanes), what, clash)

    def begin_copy(self, access: WarpAccess, changed: Array) -> None:
        touch = self._touch(access)
        self._check_write(touch, changed, is_copy=True)
        self._stamp(touch, _IN_FLIGHT)
        self._copies[touch.cells] += 1

    def land_copy(self, access: WarpAccess, orderer: int | None) -> None:
        """Makes the copy a write by `orderer`, or else by the lanes that waited for it."""
        touch = self._touch(access)
        # Lanes that share a destination began one copy, but may land it separately.
        left = np.maximum(self._copies.take(touch.cells) - 1, 0)
        self._copies[touch.cells] = left
        self._times[touch.cells] = np.where(left, _IN_FLIGHT, self._timeline.now)
        self._orderers[touch.cells] = touch.threads if orderer is None else orderer
        self._needs_proxy_fence[touch.cells] = False

    def begin_async_read(self, access: WarpAccess) -> int:
        """Starts a read by wgmma or TMA, and returns the time to give `end_async_read`."""
        touch = self._touch(access)
        self._check_read(touch)
        if np.count_nonzero(stored := self._needs_proxy_fence.take(touch.cells)):
            for part, view in touch.where(stored).by_view():
                times = self._times.take(part.cells)
                late = view[FENCED].take(self._orderers.take(part.cells)) < times
                what = "reads what {other} stored, with no fence.proxy.async in between"
                self._report_write("unfenced", part, late & (times < _UNWRITTEN), what)
        return self._timeline.tick()

    def end_async_read(self, access: WarpAccess, began: int, unit_row: int | None) -> None:
        """Makes it a read by a tensor core, or else by the lane that waited for TMA."""
        touch = self._touch(access)
        times = self._times.take(touch.cells)
        if np.count_nonzero(late := times > began):
            reader = "TMA store" if unit_row is None else "wgmma"
            what = f"has its {reader} read what {{other}} overwrites before the wait for it"
            self._report_write("input-changed", touch, late & (times != _UNWRITTEN), what)
        self._remember(touch, writes=False, unit_row=unit_row)

    def forget(self) -> None:
        """Drops the history, once every access so far comes before every access to come."""
        for history in self._histories.values():
            history.forget()

    def _touch(self, access: WarpAccess) -> _Touch:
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
        """Checks it against earlier accesses. A copy may repeat a copy that is still in flight."""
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
        """Checks it against all but plain writes. `store` is the whole write and its changes."""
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


def _race(writes: bool, other_writes: bool) -> str:
    verb, other_verb = ("overwrites" if writes else "reads"), ("wrote" if other_writes else "read")
    return f"{verb} what {{other}} {other_verb}, with no barrier to order them"
