"""Mbarriers: their phases, the copies that they track, and the race detector's ordering."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from layoutsmt.sim.faults import FatalFaultError, FaultLog
from layoutsmt.sim.lanes import lanes_of
from layoutsmt.sim.machine.shared import SharedMemory, SharedPort
from layoutsmt.sim.racecheck.clocks import (
    MBARRIER_CLOCKS,
    READS,
    WRITES,
    Timeline,
    View,
    WarpClock,
    join,
)

_MAX_MBARRIER_COUNT = 2**20 - 1
# An mbarrier's state is kept in Python. Its bytes hold this, so that a stray store shows.
MBARRIER_MARK = np.frombuffer(b"mbarrier", np.uint8).reshape(1, 8)


class PendingCopy(NamedTuple):
    """A copy that an mbarrier tracks.

    `land` is given the race detector's thread for the mbarrier. `released` is the issuer's clock.
    """

    size_bytes: int
    land: Callable[[int], None]
    released: View


class MBarrier:
    """A phase completes when all its arrivals have come and all its expected bytes have landed."""

    def __init__(self, name: str, count: int, timeline: Timeline, own_thread: int) -> None:
        self._start(name, count)
        self._timeline = timeline
        self._own_thread = own_thread
        # What comes before the arrivals so far, and before the end of the last phase.
        self._released = self._completed = timeline.blank_view()

    def _start(self, name: str, count: int) -> None:
        if not 1 <= count <= _MAX_MBARRIER_COUNT:
            raise FatalFaultError("mbarrier", f"{name} is given the count {count}")
        self.name = name
        self.phase = 0
        self._count = count
        self._missing_arrivals = count
        self._missing_bytes = 0
        self._copies: deque[PendingCopy] = deque()
        self._tracked = 0

    def expect(self, size_bytes: int) -> None:
        self._missing_bytes += size_bytes

    def complete(self, size_bytes: int) -> None:
        self._missing_bytes -= size_bytes
        self._settle()

    @property
    def pending_count(self) -> int:
        return self._missing_arrivals

    def learn(self, released: View) -> None:
        """Orders `released` before whoever waits for the current phase."""
        self._released = join(self._released, released)

    def arrive(self, count: int, *, drops: bool = False) -> None:
        """Counts arrivals. If they drop out, later phases expect that many fewer."""
        if count > self._missing_arrivals:
            raise FatalFaultError(
                "mbarrier",
                f"{self.name} gets more than its {self._count} arrivals in one phase; "
                "is a wait missing before this?",
            )
        self._missing_arrivals -= count
        self._count -= count * drops
        self._settle()

    def track(self, copy: PendingCopy) -> Callable[[], bool]:
        """Queues a copy, and returns a test of whether it has landed."""
        self._copies.append(copy)
        number = self._tracked = self._tracked + 1
        return lambda: number <= self._tracked - len(self._copies)

    def lets_pass(self, clock: WarpClock, lane_bits: int, parity: int) -> bool:
        """Runs `try_wait.parity`. Copies land only if the phase cannot complete without them."""
        while self.phase % 2 == parity and not self._missing_arrivals and self._copies:
            copy = self._copies.popleft()
            copy.land(self._own_thread)
            self.learn(copy.released)
            self._released[WRITES, self._own_thread] = self._timeline.tick()
            self.complete(copy.size_bytes)
        if self.phase % 2 == parity:
            return False
        clock.acquire(lane_bits, self._completed)
        return True

    def describe(self) -> str:
        if self._missing_arrivals:
            lack = f"lacks {self._missing_arrivals} of {self._count} arrivals"
        elif self._missing_bytes > 0:
            lack = f"expects {self._missing_bytes} bytes more than were copied"
        else:
            lack = f"received {-self._missing_bytes} bytes more than it expected"
        return f"{self.name}, whose phase {self.phase} {lack}"

    def _settle(self) -> None:
        if not self._missing_arrivals and not self._missing_bytes:
            self.phase += 1
            self._missing_arrivals = self._count
            self._publish()

    def _publish(self) -> None:
        self._completed = self._released


class _Initialised(NamedTuple):
    """An mbarrier and its `mbarrier.init`, which a user must know of in the clock's `plane`."""

    barrier: MBarrier
    thread: int
    time: int
    line: int
    plane: int


class MBarriers:
    """A block's mbarriers, by shared address."""

    def __init__(self, shared: SharedMemory, rank: int, log: FaultLog) -> None:
        self._shared = shared
        self._rank = rank
        self._log = log
        self._by_address: dict[int, _Initialised] = {}
        self._numbers: dict[int, int] = {}

    def initialise(self, clock: WarpClock, lane: int, address: int, count: int) -> None:
        line, timeline = self._log.line, clock.timeline
        port = SharedPort(self._shared, clock, line, np.array([lane]))
        port.store(np.array([address]), MBARRIER_MARK)
        number = self._numbers.setdefault(address, len(self._numbers))
        if number == MBARRIER_CLOCKS:
            self._log.assumptions.add(f"no wait on the wrong one of over {number} mbarriers")
        own_thread = timeline.mbarrier_thread(self._rank, number)
        barrier = MBarrier(self._name(address), count, timeline, own_thread)
        # CUTLASS's sm_100 kernels set up one more after their fence.mbarrier_init, and then pass
        # only a relaxed cluster barrier.
        plane = READS if clock.fences and self._by_address else WRITES
        thread = clock.first_thread + lane
        self._by_address[address] = _Initialised(barrier, thread, timeline.now, line, plane)

    def invalidate(self, clock: WarpClock, lane_bits: int, address: int) -> None:
        self.at(clock, lane_bits, address)
        del self._by_address[address]

    def at(self, clock: WarpClock, lane_bits: int, address: int) -> MBarrier:
        """Returns the mbarrier that some lanes are about to use, and checks that they may."""
        mark = self._shared.load(np.array([address]), MBARRIER_MARK.size)
        if address not in self._by_address:
            raise FatalFaultError("mbarrier", f"{self._name(address)} is not initialised")
        if mark.tobytes() != MBARRIER_MARK.tobytes():
            raise FatalFaultError("mbarrier", f"{self._name(address)} has been overwritten")
        barrier, thread, time, line, plane = self._by_address[address]
        if early := clock.unaware_bits(lane_bits, thread, time, plane):
            user = clock.timeline.thread(clock.first_thread + int(lanes_of(early).ids[0]))
            maker = clock.timeline.thread(thread)
            message = f"{user} uses {barrier.name}, which {maker} initialised, with no barrier"
            self._log.report("race", f"{message} to order them", None, line, (user, maker))
        return barrier

    def _name(self, address: int) -> str:
        return f"the mbarrier at byte {address - self._shared.base} of {self._shared.name}"
