"""The race detector's access history for global memory: sparse, and a few entries for each cell.

An entry is the number of an instruction's record, times 32, plus a lane. For each kind of access a
cell has four slots: the latest, and the latest that gave way to another lane, warp and cluster. All
that gave way are also kept in lists, while there is room.
"""

from collections import defaultdict
from itertools import count, product
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.racecheck.ownership import Ownership, WarpUse
from layoutsmt.sim.racecheck.semantics import Scope

_THREAD, TIME, SERIAL = range(3)

_SLOTS = 4
_PAGE_BYTES = 128
_WIDEST_CELL_BYTES = 16
# Our own limits. An array's history starts afresh once a table has this many cells, of 16 bytes.
_MAX_CELLS = 1 << 24
_MAX_LOGGED_ADDRESSES = 1 << 19
# How many entries may go into an array's lists and be read from them, in all.
_MAX_LISTED = 1 << 19


class AccessKind(NamedTuple):
    """Accesses that race alike. A plain one has no `scope`."""

    writes: bool
    scope: Scope | None = None
    updates: bool = False
    observes: bool = False

    def conflicts(self, other: "AccessKind") -> bool:
        return (self.writes or other.writes) and not self.scope == other.scope == "gpu"


PLAIN_READ, PLAIN_WRITE = AccessKind(writes=False), AccessKind(writes=True)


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

    Most arrays cannot have a race: they are only read, or only updated by atomics, or their
    `Ownership` holds. Until that ends, accesses only go into a log. `has_forgotten` says that a
    limit has cost it some entries.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self.cell_bytes = _WIDEST_CELL_BYTES
        self.has_forgotten = self._has_conflicts = False
        self._kinds: set[AccessKind] = set()
        self._ownership: Ownership | None = Ownership()
        self._log: list[tuple[AccessKind, WarpUse, int]] = []
        self._logged, self._room = 0, _MAX_LISTED
        self._clear()

    def _clear(self) -> None:
        self.tables: dict[AccessKind, Array] = {}
        self._lists: dict[AccessKind, dict[int, list[int]]] = {}
        self._pages: dict[int, int] = defaultdict(count().__next__)
        self._capacity_cells = 0

    def defer(self, kind: AccessKind, use: WarpUse, record: int) -> bool:
        """Logs an access that cannot race. For any other, it brings the tables up to date."""
        if not self._has_conflicts and kind not in self._kinds:
            self._kinds.add(kind)
            self._has_conflicts = any(map(kind.conflicts, self._kinds))
            if self._has_conflicts:
                earlier = (self._take(x, y) for x, y, _ in self._log)
                self._ownership = self._ownership if not self.tables and all(earlier) else None
        if self._has_conflicts and not self._take(kind, use):
            self._ownership = None
            self._apply_log()
            return False
        self._log.append((kind, use, record))
        self._logged += max(len(use.addresses), WARP_LANES)
        if self._logged > _MAX_LOGGED_ADDRESSES:
            # Lists would only take memory, for an array that is seldom written after this.
            self._room *= self._has_conflicts
            self._apply_log()
        return True

    def entries(self, kind: AccessKind, cells: Array) -> Array:
        """Returns a row for each cell, with its accesses of one kind and then zeros."""
        found: Array = self.tables[kind].take(cells, axis=0)
        if (lists := self._lists.get(kind)) and np.count_nonzero(found[:, 1:]):
            rows = [lists.get(cell, ()) for cell in cells.tolist()]
            if (width := max(map(len, rows))) > 1 and self._spend(width * len(rows)):
                listed = np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int32)
                return np.hstack((found[:, :1], listed))
        return found

    def forget(self, cells: Array) -> None:
        for table in self.tables.values():
            table[cells] = 0
        for lists in filter(None, self._lists.values()):
            for cell in cells.tolist():
                lists.pop(cell, None)

    def cells(self, addresses: Addresses, width_bytes: int) -> Array:
        """Returns the rows of the tables that an access covers, in order of its addresses."""
        if width_bytes < self.cell_bytes:
            factor, self.cell_bytes = self.cell_bytes // width_bytes, width_bytes
            self.tables = {kind: x.repeat(factor, axis=0) for kind, x in self.tables.items()}
            self._capacity_cells *= factor
            for kind, lists in self._lists.items():
                parts = product(lists.items(), range(factor))
                self._lists[kind] = {cell * factor + i: row.copy() for (cell, row), i in parts}
        page_cells = _PAGE_BYTES // self.cell_bytes
        if len(self._pages) * page_cells > _MAX_CELLS:
            self.has_forgotten = True
            self._clear()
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
        latest = self._table(kind)[:, 0]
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
            # A log is applied one width at a time, so what gives way may be the later access.
            slots = np.maximum(slots, earlier > entries)
            kept = np.flatnonzero(slots * earlier.astype(np.bool_))
            self.tables[kind][cells[kept], np.take(slots, kept)] = earlier[kept]
            # The stores that a cell keeps have one value, so it is enough to have a few.
            if len(kept) and kind != PLAIN_WRITE and self._spend(len(kept)):
                lists = self._lists.setdefault(kind, {})
                for cell, entry in zip(cells[kept].tolist(), earlier[kept].tolist(), strict=True):
                    lists.setdefault(cell, []).append(entry)
        return has_repeats

    def _spend(self, entries: int) -> bool:
        self._room -= entries
        if self._room < 0:
            self._lists, self.has_forgotten = {}, True
        return self._room >= 0

    def _take(self, kind: AccessKind, use: WarpUse) -> bool:
        return self._ownership is not None and self._ownership.take(use, writes=kind.writes)

    def _apply_log(self) -> None:
        groups = defaultdict(list)
        for kind, use, record in self._log:
            groups[kind, use.width_bytes].append((use.addresses, use.lanes, record))
        self._log, self._logged = [], 0
        for (kind, width_bytes), accesses in groups.items():
            addresses, lanes, records = zip(*accesses, strict=True)
            entries = np.repeat(records, list(map(len, lanes))) * WARP_LANES + np.concatenate(lanes)
            cells = self.cells(np.concatenate(addresses), width_bytes)
            entries = entries.repeat(len(cells) // len(entries))
            if kind == PLAIN_WRITE:
                # The logged stores to a byte are in order, so the last stands for them all.
                np.maximum.at(self._table(kind)[:, 0], cells, entries.astype(np.int32))
            else:
                self.add(kind, cells, entries)

    def _table(self, kind: AccessKind) -> Array:
        if kind not in self.tables:
            self.tables[kind] = np.zeros((self._capacity_cells, _SLOTS), np.int32)
        return self.tables[kind]


def _grown(table: Array, rows: int) -> Array:
    grown = np.zeros((rows, table.shape[1]), table.dtype)
    grown[: len(table)] = table
    return grown
