"""The race detector's access history: each thread's latest access, in bounded memory."""

from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Array
from layoutsmt.sim.lanes import LANE_IDS

_LOG_ENTRIES = 256


class Clash(NamedTuple):
    """A conflicting earlier access, by `thread` at `line`, to the cell at `position` of a query.

    `time` is that of the earlier access, on its own cluster's timeline.
    """

    position: int
    thread: int
    line: int
    time: int


class History:
    """Keeps when each thread last read (or wrote) each cell, so that a race can name it.

    The latest time by each warp settles almost every question. The detail by lane is 32 times as
    large, so it waits in a log, which a block barrier usually discards unread.
    """

    def __init__(self, rows: int, cells: int) -> None:
        self._times = np.zeros((rows, cells), np.int64)
        self._latest = np.zeros(rows, np.int64)
        # Each entry has an access's cells, lanes, time and line.
        self._logs: dict[int, list[tuple[Array, Array, int, int]]] = {}
        self._by_lane: dict[int, tuple[Array, Array]] = {}
        self._unit_lines: dict[int, Array] = {}
        self.is_empty = True

    def add(self, row: int, cells: Array, lanes: Array | None, time: int, line: int) -> None:
        """Records an access. `lanes` has the lane of each cell, or is None for a tensor core."""
        self.is_empty = False
        self._times[row][cells], self._latest[row] = time, max(self._latest[row], time)
        if lanes is None:
            if row not in self._unit_lines:
                self._unit_lines[row] = np.zeros(self._times.shape[1], np.int32)
            self._unit_lines[row][cells] = line
            return
        log = self._logs.setdefault(row, [])
        log.append((cells, lanes, time, line))
        if len(log) == _LOG_ENTRIES:
            self._detail(row)

    def forget(self) -> None:
        """Drops the log, once every access so far comes before every access to come."""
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
        """Finds another thread's access to a cell that the vector clock `known` does not cover."""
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
                cell = cells[positions[0]]
                line, time = self._unit_lines[row][cell], self._times[row, cell]
                return Clash(int(positions[0]), row * WARP_LANES, int(line), int(time))
            times, lines = self._detail(row)
            others = threads[positions, None] != row * WARP_LANES + LANE_IDS
            late = (times[cells[positions]] > known[row]) & others
            if np.count_nonzero(late):
                which, lane = np.argwhere(late)[0].tolist()
                position = int(positions[which])
                line, time = lines[cells[position], lane], times[cells[position], lane]
                return Clash(position, row * WARP_LANES + lane, int(line), int(time))
        return None

    def _detail(self, row: int) -> tuple[Array, Array]:
        """Applies a warp's log, and returns its times and lines by cell and lane."""
        if row not in self._by_lane:
            shape = self._times.shape[1], WARP_LANES
            self._by_lane[row] = np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        times, lines = self._by_lane[row]
        for cells, lanes, time, line in self._logs.pop(row, ()):
            places = cells * WARP_LANES + lanes
            times.reshape(-1)[places] = time
            lines.reshape(-1)[places] = line
        return times, lines
