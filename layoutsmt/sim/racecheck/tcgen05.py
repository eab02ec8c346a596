"""Orders tcgen05's accesses to tensor memory, which outlast the instructions that issue them.

Each kind has a made-up thread, a *unit*: a warp's loads, a warp's stores, and one thread's mma and
cp, which form its *pipeline*. A wait or a commit puts the unit's time in a vector clock, and
synchronization passes it on. That needs only execution order, so it is the plane of reads, which a
`.relaxed` arrival keeps.

The PTX ISA also asks for `tcgen05.fence` on both sides of a thread sync. ptxas 13.0 assembles each
to a NOP, and CUTLASS and Triton have none. So a kernel is held to the kinds of fence that it uses.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.sim.faults import FaultKind, FaultLog
from layoutsmt.sim.lanes import ALL_LANES
from layoutsmt.sim.racecheck.clocks import (
    LOADED,
    READS,
    PendingLoads,
    Timeline,
    View,
    WarpClock,
    join,
    row_threads,
)
from layoutsmt.sim.racecheck.shadow import between

Operation = Literal["ld", "st", "mma", "cp", "dealloc"]
_PIPELINED = ("mma", "cp")


class Region(NamedTuple):
    """The cells of some lanes in some columns. Each of the two is a bit mask."""

    lanes: int
    columns: int


class Fences(NamedTuple):
    """Which of `tcgen05.fence::before_thread_sync` and `::after_thread_sync` a kernel has."""

    before: bool = False
    after: bool = False


class OpIssuer(NamedTuple):
    """The thread, or the first of the warp, that issues an operation through `unit`."""

    units: "WarpUnits"
    lane: int
    unit: int
    operation: Operation
    line: int
    fences: Fences

    @property
    def thread(self) -> int:
        return self.units.clock.first_thread + self.lane


class WarpUnits:
    """A warp's units, and what it knew at its last `tcgen05.fence::after_thread_sync`."""

    def __init__(self, clock: WarpClock, log: FaultLog) -> None:
        self.clock = clock
        self.loads = PendingLoads()
        self.fenced = np.zeros(clock.timeline.rows * WARP_LANES, np.int64)
        # By pipeline, the times of other pipelines' operations that its own have queued behind.
        self.queued_behind: dict[int, dict[int, int]] = {}
        self._log = log
        self._units: dict[tuple[str, int], int] = {}

    def issuer(self, operation: Operation, line: int, fences: Fences, lane: int = 0) -> OpIssuer:
        unit = self._unit("pipeline" if operation in _PIPELINED else operation, lane)
        return OpIssuer(self, lane, unit, operation, line, fences)

    def wait(self, operation: Operation) -> None:
        """Completes all of the warp's loads, or all of its stores."""
        if operation == "ld":
            self.loads.times.clear()
        self.clock.learn(ALL_LANES.bits, READS, self._unit(operation), self.clock.timeline.tick())

    def note_returned_loads(self) -> None:
        """Completes the loads before the oldest that the scoreboard still holds."""
        time = self.loads.times[0] if self.loads.times else self.clock.timeline.tick()
        self.clock.learn(ALL_LANES.bits, READS, self._unit("ld"), time)

    def commit(self, lane: int) -> View:
        """Returns what the arrival of a lane's `tcgen05.commit` releases."""
        released, unit = self.clock.release(1 << lane), self._unit("pipeline", lane)
        done = {**self.queued_behind.get(unit, {}), unit: self.clock.timeline.tick()}
        for each, time in done.items():
            released[READS, each] = max(released[READS, each], time)
            released[LOADED, each] = max(released[LOADED, each], time)
        return released

    def fence_before(self, lane_bits: int) -> None:
        """Stamps the warp's units in the plane `LOADED`, which means nothing else for a unit."""
        clock = self.clock
        clock.learn(
            lane_bits, LOADED, np.array([*self._units.values()], np.intp), clock.timeline.tick()
        )
        # With it, a relaxed store to a flag orders execution too.
        clock.published = join(clock.published, clock.release_relaxed(lane_bits))

    def fence_after(self, lane_bits: int) -> None:
        for bits, view in self.clock.views.items():
            if bits & lane_bits:
                np.maximum(self.fenced, view[READS], out=self.fenced)

    def _unit(self, kind: str, lane: int = 0) -> int:
        if (key := (kind, lane)) not in self._units:
            unit, is_shared = self.clock.timeline.new_unit(self.clock.first_thread + lane)
            if is_shared:
                self._log.assumptions.add("no race among many threads' tcgen05.mma and .cp")
            self._units[key] = unit
        return self._units[key]


class _TmemAccess(NamedTuple):
    issuer: OpIssuer
    region: Region
    writes: bool


class TmemShadow:
    """Keeps the time at which each instruction last touched each region, for each unit.

    A kernel has few such regions, and each is thousands of cells, so no cell has a record.
    """

    def __init__(self, name: str, timeline: Timeline, log: FaultLog) -> None:
        self._name, self._timeline, self._log = name, timeline, log
        self._times: dict[_TmemAccess, int] = {}

    def access(
        self,
        issuer: OpIssuer,
        region: Region,
        *,
        writes: bool,
        changed_columns: Callable[[], int] | None = None,
    ) -> None:
        """Checks an access against those before it. Two stores of one value are no race."""
        view = issuer.units.clock.view_of(issuer.lane)
        for earlier, time in self._times.items():
            columns = region.columns & earlier.region.columns
            if not (columns and (writes or earlier.writes)):
                continue
            lanes = region.lanes & earlier.region.lanes
            if lanes and (lack := self._lack(earlier.issuer, time, issuer, view)):
                if changed_columns and earlier.issuer.operation == "st":
                    columns &= changed_columns()
                if columns:
                    self._report(
                        _TmemAccess(issuer, Region(lanes, columns), writes), earlier, *lack
                    )
        self._times[_TmemAccess(issuer, region, writes)] = self._timeline.now

    def free(self, issuer: OpIssuer, region: Region) -> None:
        self.access(issuer, region, writes=True)
        self._times = {x: at for x, at in self._times.items() if x.region.columns & ~region.columns}

    def _lack(
        self, first: OpIssuer, time: int, second: OpIssuer, view: View
    ) -> tuple[FaultKind, str] | None:
        """Says what is missing for the earlier access to come before the later one."""
        is_pipelined = first.operation in _PIPELINED and second.operation in _PIPELINED
        # The PTX ISA lists fewer pairs, but CUTLASS and DeepGEMM overwrite an mma's scales by cp,
        # and CUTLASS's attention its A by another mma, with no wait.
        if is_pipelined and first.unit == second.unit:
            return None
        is_own = first.units is second.units and first.operation not in _PIPELINED
        if view[READS, first.unit] >= time:
            return None if is_own else _missing_fence(first, time, second, view, first.unit)
        if not is_own and not _follows_issue(first, time, second, view):
            return "race", "with no barrier to order them"
        if is_pipelined:
            second.units.queued_behind.setdefault(second.unit, {})[first.unit] = time
            return _missing_fence(first, time, second, view, first.thread)
        # A load that is still in flight can lose its columns only to a later allocation.
        if (first.operation, second.operation) == ("ld", "dealloc"):
            return None
        wait = f"tcgen05.wait::{first.operation}"
        if first.operation in _PIPELINED:
            wait = "wait on the mbarrier of a tcgen05.commit"
        return "in-flight", f"which may be in flight, with no {wait} in between"

    def _report(
        self, access: _TmemAccess, earlier: _TmemAccess, kind: FaultKind, lack: str
    ) -> None:
        first, second = earlier.issuer, access.issuer
        own, other = map(self._timeline.thread, (second.thread, first.thread))
        lane, column = ((mask & -mask).bit_length() - 1 for mask in access.region)
        verb = "overwrite" if access.writes else "read"
        verb = "free" if second.operation == "dealloc" else verb
        what = (
            f"has tcgen05.{second.operation} {verb} what the tcgen05.{first.operation} of "
            f"{{other}} {'writes' if earlier.writes else 'reads'}, {lack}"
        )
        message = f"at lane {lane}, column {column} of {self._name}, {between(own, what, other)}"
        self._log.report(kind, message, second.line, first.line, (own, other))


def _follows_issue(first: OpIssuer, time: int, second: OpIssuer, view: View) -> bool:
    """Whether the instruction that began the earlier access happens before the later one."""
    if first.operation not in _PIPELINED:
        return bool(view[READS, row_threads(first.units.clock.row)].max() >= time)
    is_collective = second.operation not in _PIPELINED
    is_same = first.thread == second.thread or (is_collective and first.units is second.units)
    return is_same or bool(view[READS, first.thread] >= time)


def _missing_fence(
    first: OpIssuer, time: int, second: OpIssuer, view: View, awaited: int
) -> tuple[FaultKind, str] | None:
    """Checks the fences around the thread sync by which `second` knows of the thread `awaited`."""
    if second.operation == "dealloc":
        return None
    if second.fences.before and view[LOADED, first.unit] < time:
        side = "before"
    elif second.fences.after and second.units.fenced[awaited] < time:
        side = "after"
    else:
        return None
    return "unfenced", f"with no tcgen05.fence::{side}_thread_sync {side} the sync between them"
