"""The race detector's access history for global memory: sparse, and a few entries for each cell.

An entry is the number of an instruction's record, times 32, plus a lane. For each kind of access a
cell keeps the latest, and the latest that gave way to another lane, warp and cluster. So it takes
three unordered readers, and a writer that follows just some of them, to hide a race.
"""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.racecheck.semantics import Scope

_THREAD, TIME, SERIAL = range(3)

_SLOTS = 4
_PAGE_BYTES = 128
_WIDEST_CELL_BYTES = 16
# Our own limits. An array's history starts afresh once a table has this many cells, of 16 bytes.
_MAX_CELLS = 1 << 24
_MAX_LOGGED_ADDRESSES = 1 << 19


class AccessKind(NamedTuple):
    """Accesses that race alike. A plain one has no `scope`."""

    writes: bool
    scope: Scope | None = None
    updates: bool = False
    observes: bool = False


class Records:
    """A row for each instruction: its warp's first thread, its time and the count of flag nodes.

    Threads are numbered through the launch, `cluster_threads` to each cluster.
    """

    def __init__(self) -> None:
        self.cluster_threads = 0
        self.rows = np.zeros((1024, 3), np.int64)
        # Not in the table, since a line may also know the calls that led to it.
        self.lines = [0]

    def add(self, line: int, *row: int) -> int:
        """Returns the record's number. None has 0, which stands for an empty slot."""
        if (number := len(self.lines)) == len(self.rows):
            self.rows = _grown(self.rows, 2 * number)
        self.rows[number] = row
        self.lines.append(line)
        return number

    def threads(self, entries: Array) -> Array:
        numbers, lanes = np.divmod(entries, WARP_LANES)
        found: Array = self.rows[:, _THREAD][numbers] + lanes
        return found


class SparseHistory:
    """The accesses to one array. Only touched pages have cells.

    Most arrays are never written, so until one is, its reads only go into a log.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self.cell_bytes = _WIDEST_CELL_BYTES
        self.clear()

    def clear(self) -> None:
        self.tables: dict[AccessKind, Array] = {}
        self.is_written = False
        self._pages: dict[int, int] = defaultdict(count().__next__)
        self._capacity_cells = 0
        self._log: dict[tuple[AccessKind, int], list[tuple[Addresses, Array, int]]] = {}
        self._logged = 0

    def log(
        self, kind: AccessKind, addresses: Addresses, width_bytes: int, lanes: Array, record: int
    ) -> None:
        self._log.setdefault((kind, width_bytes), []).append((addresses, lanes, record))
        self._logged += max(len(addresses), WARP_LANES)
        if self._logged > _MAX_LOGGED_ADDRESSES:
            self.apply_log()

    def apply_log(self) -> None:
        log, self._log, self._logged = self._log, {}, 0
        for (kind, width_bytes), reads in log.items():
            addresses, lanes, records = zip(*reads, strict=True)
            entries = np.repeat(records, list(map(len, lanes))) * WARP_LANES + np.concatenate(lanes)
            cells = self.cells(np.concatenate(addresses), width_bytes)
            self.add(kind, cells, entries.repeat(len(cells) // len(entries)))

    def cells(self, addresses: Addresses, width_bytes: int) -> Array:
        """Returns the rows of the tables that an access covers, in order of its addresses."""
        if width_bytes < self.cell_bytes:
            factor, self.cell_bytes = self.cell_bytes // width_bytes, width_bytes
            self.tables = {kind: x.repeat(factor, axis=0) for kind, x in self.tables.items()}
            self._capacity_cells *= factor
        page_cells = _PAGE_BYTES // self.cell_bytes
        if len(self._pages) * page_cells > _MAX_CELLS:
            self.clear()
        cells = addresses // self.cell_bytes
        if width_bytes > self.cell_bytes:
            cells = (cells[:, None] + np.arange(width_bytes // self.cell_bytes)).ravel()
        pages, cells = np.divmod(cells, page_cells)
        slots = np.fromiter(map(self._pages.__getitem__, pages.tolist()), np.intp, len(pages))
        if (needed := len(self._pages) * page_cells) > self._capacity_cells:
            self._capacity_cells = 2 * needed
            self.tables = {kind: _grown(x, 2 * needed) for kind, x in self.tables.items()}
        found: Array = slots * page_cells + cells
        return found

    def add(self, kind: AccessKind, cells: Array, entries: Array) -> bool:
        """Records accesses that came in this order, and says whether any two share a cell."""
        if kind not in self.tables:
            self.tables[kind] = np.zeros((self._capacity_cells, _SLOTS), np.int32)
        self.is_written |= kind.writes
        latest = self.tables[kind][:, 0]
        earlier = latest[cells]
        latest[cells] = entries
        if has_repeats := bool(np.count_nonzero(latest[cells] != entries)):
            order = cells.argsort(kind="stable")
            cells, entries, earlier = cells[order], entries[order], earlier[order]
            follows = np.flatnonzero(cells[1:] == cells[:-1])
            earlier[follows + 1] = entries[follows]
        if np.count_nonzero(earlier):
            old, new = self._records.threads(earlier), self._records.threads(entries)
            slots = sum(
                old // x != new // x for x in (1, WARP_LANES, self._records.cluster_threads)
            )
            kept = np.flatnonzero(slots * earlier.astype(np.bool_))
            self.tables[kind][cells[kept], np.take(slots, kept)] = earlier[kept]
        return has_repeats


def _grown(table: Array, rows: int) -> Array:
    grown = np.zeros((rows, table.shape[1]), table.dtype)
    grown[: len(table)] = table
    return grown
