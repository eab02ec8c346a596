"""The race detector's shadow memory: finds races, and accesses to bytes that are in flight.

Two accesses race if they share a byte, one writes, and neither happens before the other. Exempt are
two writes of one value, which compilers emit for replicated data, and two strong accesses.

Bytes are tracked in cells, as wide as the narrowest access so far.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.faults import FaultKind, FaultLog, Thread, TimedAccess
from layoutsmt.sim.lanes import lanes_of
from layoutsmt.sim.racecheck.clocks import (
    FENCED,
    LOADED,
    READS,
    WRITES,
    Timeline,
    WarpClock,
    row_threads,
)
from layoutsmt.sim.racecheck.history import Clash, History
from layoutsmt.sim.racecheck.semantics import Strength

_WIDEST_CELL_BYTES = 16
# Times that no view reaches, so that one comparison finds all that can be wrong with a read.
_UNWRITTEN = 2**62
_IN_FLIGHT = _UNWRITTEN + 1
COLLISION = "writes one value where {other} writes another, in the same instruction"
_COPY = "the destination of an asynchronous copy by {other}, which has not been waited for"
_STORED = "overwrites what a TMA store by {other} read, with no barrier after the wait for it"
_OPERAND = (
    "overwrites what a tcgen05 operation of {other} reads, with no wait on the mbarrier of a "
    "tcgen05.commit in between"
)
_UNFENCED = "has TMA overwrite what {{other}} {}, with no fence.proxy.async in between"


class WarpAccess(NamedTuple):
    """One warp instruction's access. `offsets` are aligned, and `lanes` has the lane of each."""

    clock: WarpClock
    line: int
    lanes: Array
    offsets: Addresses
    width_bytes: int
    strength: Strength = "plain"


class _Touch(NamedTuple):
    """An access split into cells, each with its lane and, for a store, its `changed` bytes."""

    access: WarpAccess
    cells: Array
    lanes: Array
    changed: Array | None = None

    @property
    def threads(self) -> Array:
        return self.lanes + self.access.clock.first_thread

    def where(self, chosen: Array) -> "_Touch":
        changed = None if self.changed is None else self.changed[chosen]
        return _Touch(self.access, self.cells[chosen], self.lanes[chosen], changed)

    def changed_cells(self) -> Array:
        if self.changed is None:
            return np.ones(len(self.cells), np.bool_)
        return np.asarray(self.changed.any(axis=1))

    def by_view(self) -> Iterator[tuple["_Touch", Array]]:
        """Splits the access among the groups of lanes that share a vector clock."""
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
        self._is_unread: Array = np.zeros(cells, np.bool_)
        self._copies: Array = np.zeros(cells, np.int32)
        # All other accesses, by their strength and whether they write.
        self._histories: dict[tuple[Strength, bool], History] = {}
        self._tma_store_lines: set[int] = set()
        # By tcgen05 pipeline, the time and line of its last read of each 16 bytes. Those outlast a
        # barrier, so they are not forgotten with the histories.
        self._operand_reads: dict[int, Array] = {}
        self._chunks = cells

    def written(self) -> Array:
        """Flags each byte that a store or a copy has been made to."""
        flags: Array = (self._times != _UNWRITTEN).repeat(self._cell_bytes)
        return flags

    def assume_written(self) -> None:
        self._times[:] = 0

    def read(self, access: WarpAccess) -> bool:
        """Checks a load, and says whether it finds unwritten bytes."""
        touch = self._touch(access)
        finds_unwritten = self._check_read(touch)
        self._remember(touch, writes=False)
        access.clock.has_read = True
        return finds_unwritten

    def write(self, access: WarpAccess, changed: Array | None) -> None:
        """Checks a store. `changed` flags each lane's bytes that get a new value, if not all."""
        touch = self._touch(access, changed)
        self._check_write(touch, is_copy=False)
        if access.strength == "plain":
            self._stamp(touch, self._timeline.now)
            self._needs_proxy_fence[touch.cells] = self._is_unread[touch.cells] = True
            if np.count_nonzero(unstamped := self._writers.take(touch.cells) != touch.threads):
                self._remember(touch.where(unstamped), writes=True)
        else:
            self._remember(touch, writes=True)
            self._times[touch.cells[self._times[touch.cells] == _UNWRITTEN]] = 0

    def report_collision(self, access: WarpAccess, loser: int, winner: int) -> None:
        """Reports two lanes of one store that have one address and different values."""
        cells = access.offsets // self._cell_bytes
        other = access.clock.first_thread + int(access.lanes[winner])
        clash = Clash(loser, other, access.line, self._timeline.now)
        self._report("race", _Touch(access, cells, access.lanes), COLLISION, clash)

    def check_proxy_fence(self, access: WarpAccess) -> None:
        """Checks that the threads' own accesses are over, before a TMA load overwrites them.

        A load is over once it has returned, and a store once it has been read. A proxy fence ends
        both. What nothing orders at all is left to `begin_copy`, as a race.
        """
        clock, reads = access.clock, self._histories.get(("plain", False))
        for touch, view in self._touch(access).by_view():
            if np.count_nonzero(stored := self._needs_proxy_fence.take(touch.cells)):
                times, writers = self._times.take(touch.cells), self._orderers.take(touch.cells)
                stored &= (view[WRITES].take(writers) >= times) | (writers == touch.threads)
                stored &= (view[FENCED].take(writers) < times) & (times < _UNWRITTEN)
                stored &= self._is_unread.take(touch.cells)
                self._report_write("unfenced", touch, stored, _UNFENCED.format("stored"))
            if reads and not reads.is_empty:
                known = np.where(self._timeline.is_unit, _UNWRITTEN, view[LOADED])
                known[row_threads(clock.row)] = clock.loaded_until
                clash = reads.clash(touch.cells, np.full(len(touch.cells), -1), known)
                is_own = clash and clash.thread == touch.threads[clash.position]
                if clash and (is_own or view[READS, clash.thread] >= clash.time):
                    what = _UNFENCED.format("may still be reading")
                    self._report("unfenced", touch, what, clash)

    def begin_copy(self, access: WarpAccess, changed: Array) -> None:
        touch = self._touch(access, changed)
        self._check_write(touch, is_copy=True)
        self._stamp(touch, _IN_FLIGHT)
        self._copies[touch.cells] += 1

    def land_copy(self, access: WarpAccess, orderer: int | None) -> None:
        """Completes a copy, as a write by the mbarrier `orderer` or by the lanes that waited."""
        touch = self._touch(access)
        # Lanes that share a destination began one copy, but may land it separately.
        left = np.maximum(self._copies.take(touch.cells) - 1, 0)
        self._copies[touch.cells] = left
        self._times[touch.cells] = np.where(left, _IN_FLIGHT, self._timeline.now)
        self._orderers[touch.cells] = touch.threads if orderer is None else orderer
        self._needs_proxy_fence[touch.cells] = False

    def begin_async_read(self, access: WarpAccess) -> tuple[int, bool]:
        """Starts a `read` by wgmma or TMA. First returns the time to give `end_async_read`."""
        touch = self._touch(access)
        finds_unwritten = self._check_read(touch)
        if np.count_nonzero(stored := self._needs_proxy_fence.take(touch.cells)):
            for part, view in touch.where(stored).by_view():
                times = self._times.take(part.cells)
                late = view[FENCED].take(self._orderers.take(part.cells)) < times
                what = "reads what {other} stored, with no fence.proxy.async in between"
                self._report_write("unfenced", part, late & (times < _UNWRITTEN), what)
        return self._timeline.tick(), finds_unwritten

    def end_async_read(self, access: WarpAccess, began: int, unit_row: int | None) -> None:
        """Ends a read by wgmma, whose tensor core is `unit_row`, or by TMA, which has none."""
        touch = self._touch(access)
        times = self._times.take(touch.cells)
        if np.count_nonzero(late := times > began):
            reader = "TMA store" if unit_row is None else "wgmma"
            what = f"has its {reader} read what {{other}} overwrites before the wait for it"
            self._report_write("input-changed", touch, late & (times != _UNWRITTEN), what, began)
        self._remember(touch, writes=False, unit_row=unit_row)
        if unit_row is None:
            self._tma_store_lines.add(access.line)

    def hold_for_pipeline(self, access: WarpAccess, began: int, unit: int) -> None:
        """Leaves an asynchronous read open to whoever does not know that `unit` has finished it."""
        if unit not in self._operand_reads:
            self._operand_reads[unit] = np.zeros((self._chunks, 2), np.int64)
        self._operand_reads[unit][access.offsets // _WIDEST_CELL_BYTES] = began, access.line

    def forget(self) -> None:
        """Drops the access history, after a barrier that every thread took part in."""
        for history in self._histories.values():
            history.forget()

    def _touch(self, access: WarpAccess, changed: Array | None = None) -> _Touch:
        if access.width_bytes < self._cell_bytes:
            self._refine(self._cell_bytes // access.width_bytes)
        cells, factor = access.offsets // self._cell_bytes, access.width_bytes // self._cell_bytes
        by_cell = None if changed is None else changed.reshape(-1, self._cell_bytes)
        if factor == 1:
            return _Touch(access, cells, access.lanes, by_cell)
        cells = cells.repeat(factor) + _steps(len(cells), factor)
        return _Touch(access, cells, access.lanes.repeat(factor), by_cell)

    def _refine(self, factor: int) -> None:
        self._cell_bytes //= factor
        self._times = self._times.repeat(factor)
        self._orderers = self._orderers.repeat(factor)
        self._writers = self._writers.repeat(factor)
        self._lines = self._lines.repeat(factor)
        self._needs_proxy_fence = self._needs_proxy_fence.repeat(factor)
        self._is_unread = self._is_unread.repeat(factor)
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
        access, now = touch.access, self._timeline.now
        row, lanes = (access.clock.row, touch.lanes) if unit_row is None else (unit_row, None)
        self._history(access.strength, writes).add(row, touch.cells, lanes, now, access.line)
        if not writes:
            self._is_unread[touch.cells] = False

    def _keep_last_writes(self, cells: Array) -> None:
        """Precedes an unordered store of the same value. Later accesses must follow both."""
        rows, lanes = np.divmod(self._orderers.take(cells), WARP_LANES)
        writes = np.array([rows, self._times.take(cells), self._lines.take(cells)]).T
        for row, time, line in sorted(set(map(tuple, writes.tolist()))):
            own = (writes == (row, time, line)).all(axis=1)
            self._history("plain", True).add(row, cells[own], lanes[own], time, line)

    def _history(self, strength: Strength, writes: bool) -> History:
        if (key := (strength, writes)) not in self._histories:
            self._histories[key] = History(self._timeline.rows, len(self._times))
        return self._histories[key]

    def _check_read(self, whole: _Touch) -> bool:
        finds_unwritten = False
        for touch, view in whole.by_view():
            times, orderers = self._times.take(touch.cells), self._orderers.take(touch.cells)
            if np.count_nonzero(late := view[WRITES].take(orderers) < times):
                late &= (orderers != touch.threads) | (times >= _UNWRITTEN)
                if np.count_nonzero(late):
                    finds_unwritten |= _UNWRITTEN in times
                    self._report_read(touch, times, late)
            self._check_histories(touch, view, writes=False)
        return finds_unwritten

    def _report_read(self, touch: _Touch, times: Array, late: Array) -> None:
        self._report_write("in-flight", touch, times == _IN_FLIGHT, f"reads {_COPY}")
        self._report_write("race", touch, late & (times < _UNWRITTEN), describe_race(False, True))

    def _check_write(self, whole: _Touch, *, is_copy: bool) -> None:
        """Checks a write against earlier accesses. A copy may repeat one that is in flight."""
        for touch, view in whole.by_view():
            times, orderers = self._times.take(touch.cells), self._orderers.take(touch.cells)
            late = (view[WRITES].take(orderers) < times) & (times != _UNWRITTEN)
            if np.count_nonzero(late):
                differs = touch.changed_cells()
                in_flight = (times == _IN_FLIGHT) & (differs if is_copy else True)
                self._report_write("in-flight", touch, in_flight, f"overwrites {_COPY}")
                late &= (times < _UNWRITTEN) & (orderers != touch.threads)
                self._report_write("race", touch, late & differs, describe_race(True, True))
                if touch.access.strength == "plain" and np.count_nonzero(alike := late & ~differs):
                    self._keep_last_writes(touch.cells[alike])
            self._check_histories(touch, view, writes=True)
            for unit, reads in self._operand_reads.items():
                found = reads.take(touch.cells * self._cell_bytes // _WIDEST_CELL_BYTES, axis=0)
                if np.count_nonzero(late := found[:, 0] > view[READS, unit]):
                    time, line = found[position := int(late.argmax())].tolist()
                    self._report(
                        "input-changed", touch, _OPERAND, Clash(position, unit, line, time)
                    )

    def _check_histories(self, touch: _Touch, view: Array, *, writes: bool) -> None:
        """Looks for a race with an earlier read, or with a write other than the last plain one."""
        for (strength, wrote), history in self._histories.items():
            if not (writes or wrote) or history.is_empty:
                continue
            strengths = {strength, touch.access.strength}
            if "plain" not in strengths and "atomic" in strengths:
                continue
            only_row = None if "plain" in strengths else touch.access.clock.row
            part = touch
            if writes and wrote and strength != "atomic":
                part = touch.where(touch.changed_cells())
            known = view[WRITES if wrote else READS]
            if clash := history.clash(part.cells, part.threads, known, only_row):
                is_tma = not wrote and clash.line in self._tma_store_lines
                self._report(
                    "race", part, _STORED if is_tma else describe_race(writes, wrote), clash
                )

    def _report_write(
        self, kind: FaultKind, touch: _Touch, flagged: Array, what: str, time: int = 0
    ) -> None:
        """Reports the first flagged cell, if any, against its last write."""
        if np.count_nonzero(flagged):
            position = int(flagged.argmax())
            cell = touch.cells[position]
            other = (int(x[cell]) for x in (self._writers, self._lines, self._times))
            self._report(kind, touch, what, Clash(position, *other), time)

    def _report(
        self, kind: FaultKind, touch: _Touch, what: str, clash: Clash, time: int = 0
    ) -> None:
        """Reports an access that is made now, or else at `time`."""
        own, other = map(self._timeline.thread, (touch.threads[clash.position], clash.thread))
        byte = touch.cells[clash.position] * self._cell_bytes
        message = f"at byte {byte} of {self._name}, {between(own, what, other)}"
        accesses = [TimedAccess(own, touch.access.line, time or self._timeline.now)]
        if not self._timeline.is_unit[clash.thread]:
            accesses.append(TimedAccess(other, clash.line, clash.time))
        self._log.report(kind, message, touch.access.line, clash.line, (own, other), accesses)


def between(own: Thread, what: str, other: Thread) -> str:
    whose = "" if other.block == own.block else f" of block {other.block}"
    return f"{own} {what.format(other=f'{other}{whose}')}"


def describe_race(writes: bool, other_writes: bool, lack: str = "barrier") -> str:
    verb, other_verb = ("overwrites" if writes else "reads"), ("wrote" if other_writes else "read")
    return f"{verb} what {{other}} {other_verb}, with no {lack} to order them"
