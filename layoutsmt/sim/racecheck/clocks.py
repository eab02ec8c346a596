"""The race detector's happens-before relation, kept as vector clocks.

Time is one counter for a whole cluster. An access is stamped with the time and its thread. A
*view* is a vector clock: for each thread, the time up to which its accesses happen before the
view's owner. Only synchronization passes views on, so a race is found on any schedule.

Asynchronous units get rows of 32 made-up threads beside the warps' own: a warpgroup's tensor core
is one, and each mbarrier stands for the TMA loads that it tracks. tcgen05 shares out the tensor
core's row among the warpgroup's queues of work.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.sim.faults import Thread
from layoutsmt.sim.lanes import ALL_LANES, WARPGROUP_WARPS, Dim3, Lanes, lanes_of
from layoutsmt.sim.racecheck.semantics import Scope

View = NDArray[np.int64]
# A view has several planes. Reads have their own, since more instructions order a read than a
# write. FENCED is for the writes that a proxy fence has also followed, and FLUSHED for those that
# a fence of the whole GPU has. LOADED is for the shared loads that are known to have returned.
PLANES = 5
WRITES, READS, FENCED, FLUSHED, LOADED = range(PLANES)

# The clock rows for mbarriers. A block with more shares them, which can only hide a race.
_MBARRIER_ROWS = 2
MBARRIER_CLOCKS = _MBARRIER_ROWS * WARP_LANES


def join(first: View | None, second: View) -> View:
    """Returns the join of two vector clocks, which is their elementwise maximum."""
    return second.copy() if first is None else np.maximum(first, second)


class Timeline:
    """A cluster's time, and the numbering of its threads."""

    def __init__(self, blocks: int, warps_per_block: int) -> None:
        self.now = 1
        self.block_indices: dict[int, Dim3] = {}
        self._warps = warps_per_block
        self._warpgroups = ceil_div(warps_per_block, WARPGROUP_WARPS)
        self._block_rows = self._warps + self._warpgroups + _MBARRIER_ROWS
        self.rows = blocks * self._block_rows
        self.block_threads = self._block_rows * WARP_LANES
        self._units_by_row: Counter[int] = Counter()
        self._owners: dict[int, int] = {}

    def tick(self) -> int:
        """Returns a time that no earlier access exceeds, and that every later one does."""
        self.now += 1
        return self.now - 1

    @cached_property
    def is_unit(self) -> NDArray[np.bool_]:
        """Flags the made-up threads."""
        return np.arange(self.rows * WARP_LANES) % self.block_threads >= self._warps * WARP_LANES

    def blank_view(self) -> View:
        return np.zeros((PLANES, self.rows * WARP_LANES), np.int64)

    def warp_row(self, rank: int, warp: int) -> int:
        return rank * self._block_rows + warp

    def tensor_core_row(self, rank: int, warp: int) -> int:
        return self.warp_row(rank, self._warps + warp // WARPGROUP_WARPS)

    def new_unit(self, owner: int) -> tuple[int, bool]:
        """Gives a thread a lane of its tensor core's row, and says whether another has it too."""
        rank, index = divmod(owner, self.block_threads)
        row = self.tensor_core_row(rank, index // WARP_LANES)
        rounds, lane = divmod(self._units_by_row[row], WARP_LANES)
        self._units_by_row[row] += 1
        self._owners[row * WARP_LANES + lane] = owner
        return row * WARP_LANES + lane, rounds > 0

    def mbarrier_thread(self, rank: int, number: int) -> int:
        first = self.warp_row(rank, self._warps + self._warpgroups) * WARP_LANES
        return first + number % MBARRIER_CLOCKS

    def thread(self, number: int) -> Thread:
        """Converts a number to its thread. A unit goes by its owner, or its warpgroup's first."""
        rank, index = divmod(self._owners.get(number, int(number)), self.block_threads)
        if (unit := index // WARP_LANES - self._warps) >= 0:
            index = unit * WARPGROUP_WARPS * WARP_LANES
        return Thread(self.block_indices[rank], index)


@dataclass(slots=True)
class PendingLoads:
    """A warp's loads from one memory that may not have returned, as a scoreboard knows them.

    `times` has a time just before each. `awaited` has, by slot, that of the newest load that a
    register depends on, and `computed` that of the newest that arithmetic has used.
    """

    times: list[int] = field(default_factory=list)
    awaited: dict[int | None, int] = field(default_factory=dict)
    computed: int = 0


class WarpClock:
    """The vector clocks of a warp's lanes. Lanes that synchronized alike share one.

    `views` is keyed by bit masks that partition the lanes. A thread's own accesses need no entry.
    """

    def __init__(self, timeline: Timeline, row: int) -> None:
        self.timeline = timeline
        self.row = row
        self.first_thread = row * WARP_LANES
        self.views = {ALL_LANES.bits: timeline.blank_view()}
        self.has_read = False
        # What a flag written by this warp passes on: all that came before its last memory fence.
        self.published: View | None = None
        self.fences = 0
        # The barriers so far that every thread of the block has waited at.
        self.block_barriers = 0
        self.shared_loads = PendingLoads()

    @property
    def loaded_until(self) -> int:
        return next(iter(self.shared_loads.times), self.timeline.now)

    def leader(self, bits: int) -> int:
        return self.first_thread + (bits & -bits).bit_length() - 1

    def view_of(self, lane: int) -> View:
        return next(view for bits, view in self.views.items() if bits >> lane & 1)

    def release(self, bits: int, into: View | None = None) -> View:
        """Joins the lanes' vector clocks, and their own accesses so far, `into` a view."""
        for own, view in self.views.items():
            if own & bits:
                into = view.copy() if into is None else np.maximum(into, view, out=into)
        assert into is not None
        into[LOADED, row_threads(self.row)] = self.loaded_until
        into[:FENCED, self._threads(bits)] = self.timeline.tick()
        return into

    def release_relaxed(self, bits: int) -> View:
        """Returns what a `.relaxed` arrival releases: reads, and writes before a memory fence."""
        released = self.release(bits)
        released[WRITES] = released[FENCED] = 0
        return join(self.published, released)

    def acquire(self, bits: int, released: View) -> None:
        for view in self._views_of(bits):
            np.maximum(view, released, out=view)

    def adopt(self, bits: int, released: View) -> None:
        """Acquires a view that includes the lanes' own, so that they share one view again."""
        self.views = {own & ~bits: view for own, view in self.views.items() if own & ~bits}
        self.views[bits] = released.copy()

    def synchronise(self, bits: int) -> None:
        """Orders the lanes' accesses among themselves, as `bar.warp.sync` does."""
        if (view := self.views.get(bits)) is None:
            self.adopt(bits, self.release(bits))
        else:
            view[:FENCED, self._threads(bits)] = self.timeline.tick()

    def meet(self, lanes: Lanes) -> None:
        """Orders lanes at a `.sync` instruction that is no barrier: a shuffle, a vote or an mma.

        It is no memory fence, so it publishes no write. But no lane leaves it until all have made
        their reads, and kernels rely on that when one lane stores a shuffled sum over its terms.
        """
        if self.has_read:
            self.has_read = lanes.bits != ALL_LANES.bits
            self.share_reads(lanes.bits)

    def share_reads(self, bits: int) -> int:
        """Orders the lanes' reads so far before all that they do next, and returns the time."""
        self.learn(bits, READS, self._threads(bits), time := self.timeline.tick())
        return time

    def share_execution(self) -> None:
        """Orders the whole warp after all that any lane has waited for. It publishes no write."""
        if len(self.views) > 1:
            planes = [READS, LOADED]
            known = np.maximum.reduce([view[planes] for view in self.views.values()])
            for view in self.views.values():
                view[planes] = known

    def learn(
        self, bits: int, plane: int, threads: int | slice | NDArray[np.intp], time: int
    ) -> None:
        for view in self._views_of(bits):
            view[plane, threads] = time

    def fence(self, lanes: Lanes, scope: Scope) -> None:
        """Runs a releasing fence, which covers all writes that happen before it, by anyone."""
        self.published = self.release(lanes.bits, self.published)
        self.fences += 1
        if scope == "gpu":
            self._promote(lanes.bits, WRITES, FLUSHED)

    def follows_flush(self, bits: int) -> bool:
        """Whether any fence of the whole GPU happens before these lanes."""
        return any(np.count_nonzero(x[FLUSHED]) for own, x in self.views.items() if own & bits)

    def fence_proxy(self, lanes: Lanes) -> None:
        """Runs `fence.proxy.async`, which covers all accesses that happen before it, by anyone."""
        self._promote(lanes.bits, WRITES, FENCED)
        self._promote(lanes.bits, READS, LOADED)

    def unaware_bits(self, lane_bits: int, thread: int, time: int, plane: int) -> int:
        """Returns the lanes that a thread's write at that time does not happen before."""
        bits = sum(own for own, view in self.views.items() if view[plane, thread] < time)
        if thread // WARP_LANES == self.row:
            bits &= ~(1 << thread % WARP_LANES)
        return bits & lane_bits

    def _promote(self, bits: int, source: int, target: int) -> None:
        time = self.timeline.tick()
        for view in self._views_of(bits):
            np.maximum(view[target], view[source], out=view[target])
            view[target, self._threads(bits)] = time

    def _threads(self, bits: int) -> slice | NDArray[np.intp]:
        if bits == ALL_LANES.bits:
            return row_threads(self.row)
        return self.first_thread + lanes_of(bits).ids

    def _views_of(self, bits: int) -> list[View]:
        """Returns views that belong to these lanes alone, and so may be changed."""
        for own, view in list(self.views.items()):
            if own & bits and own & ~bits:
                del self.views[own]
                self.views[own & bits], self.views[own & ~bits] = view.copy(), view
        return [view for own, view in self.views.items() if own & bits]


def row_threads(row: int) -> slice:
    return slice(row * WARP_LANES, (row + 1) * WARP_LANES)
