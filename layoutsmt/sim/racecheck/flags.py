"""Happens-before through flags in global memory, which is all that orders two clusters.

A vector clock for the whole grid would be too large. So a write to a flag leaves a *release* with
its own cluster's view, which points at the releases that its thread knew of. A read of the flag is
an *observation*. Whoever comes after that read, by its cluster's clocks, knows of those releases.
The graph is searched only when two clusters have touched one byte.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.racecheck.clocks import FLUSHED, PLANES, READS, WRITES, View, WarpClock

_WORD_BYTES = 4


class _PackedView(NamedTuple):
    """A flattened view, run-length encoded: each of `times` lasts up to one of `ends`."""

    ends: Array
    times: Array

    @classmethod
    def of(cls, view: View) -> "_PackedView":
        times = view.reshape(-1)
        ends = np.append(np.flatnonzero(times[1:] != times[:-1]), len(times) - 1)
        return cls(ends, times[ends])

    def at(self, places: Array) -> Array:
        found: Array = self.times[self.ends.searchsorted(places)]
        return found

    def unpack(self) -> View:
        return self.times.repeat(np.diff(self.ends, prepend=-1)).reshape(PLANES, -1)


@dataclass(frozen=True, slots=True, eq=False)
class _Node:
    """A release of a `view` by a thread of a `cluster`, or else just a join of its `parents`."""

    serial: int
    parents: tuple["_Node", ...]
    cluster: int | None = None
    view: _PackedView | None = None


class _Ancestry:
    """Searches back from some nodes, newest first, and no further than it has been asked to."""

    def __init__(self, starts: tuple[_Node, ...], ends: Container[_Node] = ()) -> None:
        self.starts = starts
        # Those of the `ends` that it has come to, and not gone past.
        self.stops: list[_Node] = []
        self._ends = ends
        self._seen = set(starts)
        self._frontier = sorted((-node.serial, node) for node in self._seen)
        self._found: dict[int | None, list[_PackedView]] = defaultdict(list)

    def releases(self, cluster: int, since_serial: int) -> Iterator[_PackedView]:
        yield from self._found[cluster]
        while self._frontier and -self._frontier[0][0] >= since_serial:
            _, node = heapq.heappop(self._frontier)
            if node in self._ends:
                self.stops.append(node)
                continue
            for parent in node.parents:
                if parent not in self._seen:
                    self._seen.add(parent)
                    heapq.heappush(self._frontier, (-parent.serial, parent))
            if node.view:
                self._found[node.cluster].append(node.view)
                if node.cluster == cluster:
                    yield node.view


class Flags:
    """What a reader of each word of global memory comes to know. `serial` counts the nodes."""

    def __init__(self) -> None:
        self.by_word: dict[int, _Node] = {}
        self.serial = 0

    def node(
        self, parents: Iterable[_Node], cluster: int | None = None, view: View | None = None
    ) -> _Node:
        self.serial += 1
        packed = None if view is None else _PackedView.of(view)
        return _Node(self.serial, tuple(parents), cluster, packed)


class Observations:
    """The releases that one cluster's threads have seen, and when.

    Seeing a release orders later writes, and loads that go to the L2 cache. A plain load may still
    find a stale line in the L1 cache, unless the release has also been *acquired*.
    """

    def __init__(self, flags: Flags, cluster: int) -> None:
        self.cluster = cluster
        self._flags = flags
        # By thread and whether it acquired: each time, with all that it had seen by then.
        self._seen: dict[tuple[int, bool], list[tuple[int, _Node]]] = {}
        # The threads of this cluster that have released, each with its first node's number.
        self._releasers: dict[int, int] = {}
        self._ancestry = _Ancestry(())
        # What the latest search for this cluster's own releases found, where the next can stop.
        self._merged: dict[_Node, View] = {}

    def release(
        self, clock: WarpClock, bits: int, addresses: Addresses, width_bytes: int, *, updates: bool
    ) -> None:
        """Follows a strong write. An atomic update adds to the flag, and a store replaces it."""
        flags, keeps = self._flags, updates or width_bytes < _WORD_BYTES
        if clock.published is None and not clock.follows_flush(bits):
            for word in _words(addresses, width_bytes) if flags.by_word and not keeps else ():
                flags.by_word.pop(word, None)
            return
        view = clock.release_relaxed(bits)
        np.maximum(view[WRITES], view[FLUSHED], out=view[WRITES])
        own = flags.node(self._known(view, needs_acquire=False), self.cluster, view)
        self._releasers.setdefault(clock.leader(bits), own.serial)
        joined: dict[_Node | None, _Node] = {None: own}
        for word in _words(addresses, width_bytes):
            old = flags.by_word.get(word) if keeps else None
            if old and old not in joined:
                joined[old] = flags.node((old, own))
            flags.by_word[word] = joined[old]

    def observe(
        self, clock: WarpClock, bits: int, addresses: Addresses, width_bytes: int, *, acquires: bool
    ) -> None:
        """Follows a strong read. Its lanes learn together, as they do in a look-back."""
        if not (by_word := self._flags.by_word):
            return
        nodes = tuple({by_word[x]: None for x in _words(addresses, width_bytes) if x in by_word})
        if not self._note(clock, bits, nodes, acquires=acquires):
            return
        # What this cluster released goes into the views, where shared memory is checked too.
        if self._releasers.keys() - {clock.leader(bits)}:
            ancestry = _Ancestry(nodes, self._merged)
            views = [
                x.unpack() for x in ancestry.releases(self.cluster, min(self._releasers.values()))
            ]
            if views := views + [self._merged[x] for x in ancestry.stops]:
                clock.acquire(bits, merged := reduce(np.maximum, views))
                self._merged = dict.fromkeys(nodes, merged) if len(nodes) == 1 else {}

    def acquire(self, clock: WarpClock, bits: int) -> None:
        """Runs an acquiring fence, which covers all observations that come before it."""
        if self._seen:
            self._note(
                clock, bits, self._known(clock.release(bits), needs_acquire=False), acquires=True
            )

    def covers(
        self, view: View, cluster: int, places: Array, times: Array, serial: int, *, acquired: bool
    ) -> Array:
        """Flags the accesses of any cluster that flags order before a view of this one.

        `places` are in the flattened views of that cluster. No access is older than node `serial`.
        """
        starts, is_covered = self._known(view, needs_acquire=acquired), np.zeros(len(times), bool)
        if starts != self._ancestry.starts:
            self._ancestry = _Ancestry(starts)
        for release in self._ancestry.releases(cluster, serial):
            is_covered |= release.at(places) >= times
            if is_covered.all():
                break
        return is_covered

    def _note(
        self, clock: WarpClock, bits: int, nodes: tuple[_Node, ...], *, acquires: bool
    ) -> bool:
        """Records an observation, and says whether it is news, which a poll seldom is."""
        if not nodes:
            return False
        history = self._seen.setdefault((clock.leader(bits), acquires), [])
        earlier = [node for _, node in history[-1:]]
        if earlier and bits.bit_count() == 1 and set(nodes) <= set(earlier[0].parents):
            return False
        # A shuffle passes the observation on, as it does any read.
        clock.has_read = True
        history.append((clock.share_reads(bits), self._flags.node((*nodes, *earlier))))
        return True

    def _known(self, view: View, *, needs_acquire: bool) -> tuple[_Node, ...]:
        return tuple(
            history[count - 1][1]
            for (thread, acquires), history in self._seen.items()
            if acquires or not needs_acquire
            if (count := bisect_right(history, view[READS, thread], key=itemgetter(0)))
        )


def _words(addresses: Addresses, width_bytes: int) -> list[int]:
    firsts = dict.fromkeys((addresses // _WORD_BYTES).tolist())
    return [first + step for first in firsts for step in range(width_bytes // _WORD_BYTES or 1)]
