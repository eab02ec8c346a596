"""Finds races in global memory, within and between blocks, by the PTX memory model.

Two accesses race if they share a byte, one writes, neither happens before the other, and they are
not both strong with scopes that include each other. As in shared memory, a store that only repeats
the value of another is exempt.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FaultLog, TimedAccess
from layoutsmt.sim.lanes import lanes_of
from layoutsmt.sim.racecheck.clocks import FLUSHED, READS, WRITES, Timeline, View, WarpClock
from layoutsmt.sim.racecheck.flags import Flags, Observations
from layoutsmt.sim.racecheck.ownership import WarpUse
from layoutsmt.sim.racecheck.semantics import SCOPES, Scope, Semantics
from layoutsmt.sim.racecheck.shadow import COLLISION, between, describe_race
from layoutsmt.sim.racecheck.sparse import (
    PLAIN_READ,
    PLAIN_WRITE,
    SERIAL,
    TIME,
    AccessKind,
    Records,
    SparseHistory,
)

# Our own limit. All histories start afresh after this many warp instructions' accesses.
_MAX_RECORDS = 1 << 23
# A time that no view reaches.
_IN_FLIGHT = 2**62
_FORGOTTEN = "no race with the accesses to {} that there was no room to remember"


class GlobalAccess(NamedTuple):
    """One warp instruction's access to an array. `lanes` has the lane behind each address.

    `rows` has where each lies in the array's storage, in units of its width.
    """

    clock: WarpClock
    observations: Observations
    line: int
    semantics: Semantics
    lanes: Array
    name: str
    base: int
    addresses: Addresses
    width_bytes: int
    rows: Addresses


class _Query(NamedTuple):
    """An access split into `cells`, each with the entry that it will leave there."""

    access: GlobalAccess
    kind: AccessKind
    history: SparseHistory
    cells: Array
    entries: Array


class _Suspects(NamedTuple):
    """Earlier accesses of one kind, a row for each cell. `late` flags those that are unordered."""

    kind: AccessKind
    entries: Array
    late: Array


def _has_stores(query: _Query) -> Array:
    table = query.history.tables.get(PLAIN_WRITE)
    return np.zeros(1, np.bool_) if table is None else table[query.cells, 0].astype(np.bool_)


class GlobalShadow:
    """The race detector's state for a whole launch."""

    def __init__(self, log: FaultLog) -> None:
        self._log = log
        self._flags = Flags()
        self._has_async_writes = False
        self._timelines: list[Timeline] = []
        self._records = Records()
        self._histories: dict[int, SparseHistory] = defaultdict(
            partial(SparseHistory, self._records)
        )

    def enrol(self, timeline: Timeline) -> Observations:
        """Numbers a cluster that is about to start."""
        self._records.cluster_threads = timeline.rows * WARP_LANES
        self._timelines.append(timeline)
        return Observations(self._flags, len(self._timelines) - 1)

    def read(self, access: GlobalAccess) -> None:
        access.clock.has_read = True
        if query := self._query(access, writes=False):
            self._check(query, self._suspects(query), None)
            query.history.add(query.kind, query.cells, query.entries)

    def write(self, access: GlobalAccess, values: Bytes, load_old: Callable[[], Bytes]) -> int:
        """Checks a write that is about to be made, and returns the number of its record."""
        query, record = self._query(access, writes=True), len(self._records.lines) - 1
        if not query:
            return record
        _, kind, history, cells, _ = query
        suspects = self._suspects(query)
        if kind.updates:
            self._check(query, suspects, None)
        elif suspects or np.count_nonzero(_has_stores(query)):
            changed = (load_old() != values).reshape(len(cells), -1).any(axis=1)
            self._check(query, suspects, changed)
            if kind == PLAIN_WRITE:
                # Whatever follows this store also follows the accesses that it was checked against.
                history.forget(cells[changed])
        if history.add(kind, cells, query.entries) and kind == PLAIN_WRITE:
            self._check_collisions(query, values)
        return record

    def keep_in_flight(self, records: list[int], clock: WarpClock) -> Callable[[], None]:
        """Makes some writes race with every later access, until the result is called."""
        # The numbers are used again once the history has started afresh.
        lines, self._has_async_writes = self._records.lines, True

        def complete() -> None:
            if self._records.lines is lines:
                self._records.rows[records, TIME] = clock.timeline.now

        self._records.rows[records, TIME] = _IN_FLIGHT
        return complete

    def _query(self, access: GlobalAccess, *, writes: bool) -> _Query | None:
        """Gives the access a record. Returns None if it needs no check."""
        clock, observations, line, semantics, lanes, _, base, addresses, width_bytes, _ = access
        kind, records = PLAIN_WRITE if writes else PLAIN_READ, self._records
        if semantics.strength != "plain":
            kind = AccessKind(writes, semantics.scope, semantics.updates, semantics.observes)
        if len(records.lines) == _MAX_RECORDS:
            records.lines = [0]
            self._histories.clear()
            self._log.assumptions.add(_FORGOTTEN.format("global memory"))
        thread = observations.cluster * records.cluster_threads + clock.first_thread
        record = records.add(line, thread, clock.timeline.now, self._flags.serial)
        # No barrier ends a write in flight, so once there is one, each access counts as a block.
        block = -record if self._has_async_writes else thread // clock.timeline.block_threads
        use = WarpUse(addresses, width_bytes, lanes, block, clock.block_barriers, thread)
        if (history := self._histories[base]).defer(kind, use, record):
            return None
        cells, entries = history.cells(addresses, width_bytes), lanes + record * WARP_LANES
        if len(cells) > len(entries):
            entries = entries.repeat(len(cells) // len(entries))
        return _Query(access, kind, history, cells, entries)

    def _suspects(self, query: _Query) -> list[_Suspects]:
        """Finds the conflicting accesses that do not happen before this one."""
        own, found = query.kind, []
        may_be_stale = own == PLAIN_READ and not query.access.semantics.bypasses_l1
        for kind in filter(own.conflicts, query.history.tables):
            if np.count_nonzero(entries := query.history.entries(kind, query.cells)):
                late = self._unordered(query, entries, kind.writes, acquired=may_be_stale)
                if np.count_nonzero(late):
                    found.append(_Suspects(kind, entries, late))
        if query.history.has_forgotten:
            self._log.assumptions.add(_FORGOTTEN.format(query.access.name))
        return found

    def _check(self, query: _Query, suspects: list[_Suspects], changed: Array | None) -> None:
        """Reports those that have no excuse. `changed` flags the cells that get a new value."""
        own = query.kind
        for kind, entries, late in suspects:
            if kind == PLAIN_WRITE and not own.writes:
                # The stores that a cell keeps have one value, so it is enough to follow one.
                late &= (late == (entries != 0)).all(axis=1, keepdims=True)
            elif kind.scope and kind.writes and not own.scope:
                late &= entries // WARP_LANES > self._latest_observed(query)[:, None]
            if own.scope and kind.scope:
                scope = min(own.scope, kind.scope, key=SCOPES.index)
                late &= self._out_of_scope(query, entries, scope)
            if changed is not None and not kind.updates:
                late[~changed if kind.writes else ~changed & _has_stores(query)] = False
            if np.count_nonzero(late):
                self._report_race(query, kind, entries, late)

    def _unordered(self, query: _Query, entries: Array, wrote: bool, *, acquired: bool) -> Array:
        """Flags the entries, a row for each cell, that do not happen before the access."""
        records, clock = self._records, query.access.clock
        late = entries.astype(np.bool_)
        # A thread's own accesses are in order, unless they are asynchronous.
        is_own = records.threads(entries) == records.threads(query.entries)[:, None]
        if self._has_async_writes:
            is_own &= records.rows[entries // WARP_LANES, TIME] != _IN_FLIGHT
        late[is_own] = False
        if not np.count_nonzero(late):
            return late
        for bits, view in clock.views.items():
            chosen = late & lanes_of(bits).mask[query.entries % WARP_LANES, None]
            if np.count_nonzero(chosen):
                late[chosen] = ~self._covered(query, view, entries[chosen], wrote, acquired)
        return late

    def _covered(
        self, query: _Query, view: View, entries: Array, wrote: bool, acquired: bool
    ) -> Array:
        records, observations = self._records, query.access.observations
        clusters, threads = np.divmod(records.threads(entries), records.cluster_threads)
        rows = records.rows[entries // WARP_LANES]
        is_covered: Array = view[WRITES if wrote else READS].take(threads) >= rows[:, TIME]
        places = threads + (FLUSHED if wrote else READS) * records.cluster_threads
        is_covered &= clusters == observations.cluster
        for cluster in set(clusters[~is_covered].tolist()):
            part, is_far = (clusters == cluster) & ~is_covered, cluster != observations.cluster
            times, serial = rows[part, TIME], int(rows[part, SERIAL].min())
            is_covered[part] = observations.covers(
                view, cluster, places[part], times, serial, acquired=acquired and is_far
            )
        return is_covered

    def _latest_observed(self, query: _Query) -> Array:
        """Returns the record of each cell's latest strong read that happens before the access.

        The strong writes before that read happen before it too, so a counter's last user may
        reset it with a plain store.
        """
        latest = np.zeros(len(query.cells), np.int32)
        for kind, table in query.history.tables.items():
            if kind.observes and kind.scope == "gpu":
                entries = table.take(query.cells, axis=0)
                known = entries * ~self._unordered(query, entries, False, acquired=False)
                latest = np.maximum(latest, known.max(axis=1) // WARP_LANES)
        return latest

    def _out_of_scope(self, query: _Query, entries: Array, scope: Scope) -> Array:
        records, timeline = self._records, query.access.clock.timeline
        span = timeline.block_threads if scope == "cta" else records.cluster_threads
        own = records.threads(query.entries)[:, None]
        found: Array = records.threads(entries) // span != own // span
        return found

    def _report_race(self, query: _Query, kind: AccessKind, entries: Array, late: Array) -> None:
        position, slot = np.argwhere(late)[0].tolist()
        entry, own = entries[position, slot], query.kind
        if self._records.rows[entry // WARP_LANES, TIME] == _IN_FLIGHT:
            lack = "cp.async.bulk.wait_group without .read"
        elif own.scope and kind.scope:
            lack = "scope that is wide enough"
        elif not self._unordered(query, entries, kind.writes, acquired=False)[position, slot]:
            lack = "acquire or fence after the flag"
        elif self._out_of_scope(query, entries, "cta")[position, slot]:
            lack = "fence and flag"
        else:
            lack = "barrier"
        self._report(query, position, entry, describe_race(own.writes, kind.writes, lack))

    def _check_collisions(self, query: _Query, values: Bytes) -> None:
        order = query.cells.argsort(kind="stable")
        cells, values = query.cells[order], values.reshape(len(order), -1)[order]
        clashes = (cells[1:] == cells[:-1]) & (values[1:] != values[:-1]).any(axis=1)
        for at in np.flatnonzero(clashes)[:1].tolist():
            self._report(query, order[at], query.entries[order[at + 1]], COLLISION)

    def _report(self, query: _Query, position: int, entry: int, what: str) -> None:
        access, records = query.access, self._records
        numbers = records.threads(np.array([query.entries[position], entry])).tolist()
        places = (divmod(number, records.cluster_threads) for number in numbers)
        own, other = (self._timelines[cluster].thread(thread) for cluster, thread in places)
        index, step = divmod(position, len(query.cells) // len(access.addresses))
        byte = access.addresses[index] - access.base + step * query.history.cell_bytes
        message = f"at byte {byte} of {access.name}, {between(own, what, other)}"
        line, time = records.lines[entry // WARP_LANES], records.rows[entry // WARP_LANES, TIME]
        accesses = (
            TimedAccess(own, access.line, access.clock.timeline.now),
            TimedAccess(other, line, int(time)),
        )
        self._log.report("race", message, access.line, line, (own, other), accesses)
