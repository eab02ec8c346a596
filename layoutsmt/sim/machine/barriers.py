"""The barriers of a block and of a cluster: arrival counts, and the race detector's ordering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Array
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.lanes import ALL_LANES
from layoutsmt.sim.racecheck.clocks import View, WarpClock, join
from layoutsmt.sim.racecheck.divergence import DivergenceWatch, Visitor
from layoutsmt.sim.racecheck.shadow import Shadow


class _Member(Visitor, Protocol):
    """What a barrier needs to know of a warp."""

    clock: WarpClock
    exited_bits: int


@dataclass(slots=True)
class BarrierPhase:
    """One use of a barrier. `bar.red` counts its `voters`, and the `true_votes` among them."""

    is_over: bool = False
    voters: Array | int = 0
    true_votes: Array | int = 0


class Barrier:
    """Holds warps until enough have arrived. It is no memory fence.

    Like the hardware it counts whole warps: a warp has arrived, as 32 threads, once each of its
    lanes has arrived or exited.
    """

    def __init__(self, warps: Sequence[_Member]) -> None:
        self.phase = BarrierPhase()
        self._warps = warps
        self._expected_threads: int | None = None
        self._arrived_threads = 0
        self._partly_arrived: dict[_Member, int] = {}

    def arrive(self, warp: _Member, lane_bits: int, threads: int | None) -> BarrierPhase:
        """Counts these lanes in. With no count of `threads`, every live warp must come."""
        phase = self.phase
        self._expected_threads = threads
        self._partly_arrived[warp] = self._partly_arrived.get(warp, 0) | lane_bits
        self._settle()
        return phase

    def has_passed(self, phase: BarrierPhase) -> bool:
        if not phase.is_over:
            self._settle()  # Those it waits for may have exited since.
        return phase.is_over

    def describe(self) -> str:
        return f"{self._arrived_threads} of {self._needed_threads()} threads have arrived"

    def _needed_threads(self) -> int:
        if self._expected_threads is not None:
            return self._expected_threads
        return WARP_LANES * sum(warp.live_bits != 0 for warp in self._warps)

    def _settle(self) -> None:
        for warp, lane_bits in list(self._partly_arrived.items()):
            if not warp.live_bits & ~lane_bits:
                del self._partly_arrived[warp]
                self._arrived_threads += WARP_LANES
        if self._arrived_threads >= self._needed_threads():
            self._complete()

    def _complete(self) -> None:
        self._arrived_threads = 0
        self.phase.is_over = True
        self.phase = BarrierPhase()


class BlockBarrier(Barrier):
    """A named barrier (`bar`). It orders the accesses of its threads, exited ones included.

    `shadow` is the block's, if no other block can reach its memory.
    """

    def __init__(
        self, warps: Sequence[_Member], watch: DivergenceWatch, shadow: Shadow | None
    ) -> None:
        super().__init__(warps)
        self._watch = watch
        self._shadow = shadow
        self._released: View | None = None
        self._waiting_bits: dict[_Member, int] = {}
        self._aligned_waits: dict[Visitor, dict[int, int]] = {}

    def signal(self, warp: _Member, lane_bits: int, threads: int | None) -> BarrierPhase:
        """Runs `bar.arrive`, which releases the lanes' accesses and waits for nothing."""
        self._released = warp.clock.release(lane_bits | warp.exited_bits, self._released)
        return self.arrive(warp, lane_bits, threads)

    def attend(
        self, warp: _Member, lane_bits: int, threads: int | None, aligned_line: int | None
    ) -> BarrierPhase:
        """Runs `bar.sync`. All must run an aligned one at one instruction, so its line matters."""
        self._waiting_bits[warp] = self._waiting_bits.get(warp, 0) | lane_bits
        if aligned_line is not None:
            by_line = self._aligned_waits.setdefault(warp, {})
            by_line[aligned_line] = by_line.get(aligned_line, 0) | lane_bits
        return self.arrive(warp, lane_bits, threads)

    def _complete(self) -> None:
        is_whole_block = self._expected_threads is None
        waiting, released = self._waiting_bits, self._released
        members = self._warps if is_whole_block else list(waiting)
        has_every_thread = len(members) == len(self._warps)
        for warp in members:
            absent_bits = warp.live_bits & ~waiting.get(warp, 0)
            if bits := ALL_LANES.bits & ~absent_bits:
                released = warp.clock.release(bits, released)
            has_every_thread &= not absent_bits
        if released is not None:
            for warp, bits in waiting.items():
                warp.clock.adopt(bits | ALL_LANES.bits & ~warp.live_bits, released)
        for warp in self._warps:
            warp.clock.block_barriers += has_every_thread
        if has_every_thread and self._shadow:
            self._shadow.forget()
        if is_whole_block:
            is_full = not any(warp.exited_bits for warp in self._warps)
            self._watch.complete(self._warps, self._aligned_waits, is_full=is_full)
        self._released, self._waiting_bits, self._aligned_waits = None, {}, {}
        super()._complete()


class ClusterBarrier:
    """`barrier.cluster`, where each thread alternates arrive and wait. An exit is an arrival."""

    def __init__(self, warps: Sequence[_Member]) -> None:
        self.generation = 0
        self._arrived_bits = dict.fromkeys(warps, 0)
        self._owing_wait_bits = dict.fromkeys(warps, 0)
        self._released: View | None = None
        self._passed: View | None = None

    def arrive(self, warp: _Member, lane_bits: int, released: View) -> None:
        if again := lane_bits & self._owing_wait_bits[warp]:
            message = f"lanes {again:#010x} arrive at the cluster's barrier twice, with no wait"
            raise FatalFaultError("cluster", message)
        self._arrived_bits[warp] |= lane_bits
        self._owing_wait_bits[warp] |= lane_bits
        self._released = join(self._released, released)

    def begin_wait(self, warp: _Member, lane_bits: int) -> None:
        if early := lane_bits & ~self._owing_wait_bits[warp]:
            message = f"lanes {early:#010x} wait at the cluster's barrier, but have not arrived"
            raise FatalFaultError("cluster", message)
        self._owing_wait_bits[warp] &= ~lane_bits

    def has_passed(self, warp: _Member, lane_bits: int) -> bool:
        if self._arrived_bits[warp] & lane_bits and not self._missing_threads():
            self._arrived_bits = dict.fromkeys(self._arrived_bits, 0)
            self.generation += 1
            self._passed, self._released = self._released, None
            for member in self._arrived_bits:
                if member.exited_bits:
                    self._passed = member.clock.release(member.exited_bits, self._passed)
        if self._arrived_bits[warp] & lane_bits:
            return False
        if self._passed is not None:
            warp.clock.acquire(lane_bits, self._passed)
        return True

    def describe(self) -> str:
        return f"the cluster's barrier, which lacks {self._missing_threads()} threads"

    def _missing_threads(self) -> int:
        arrivals = self._arrived_bits.items()
        return sum((warp.live_bits & ~bits).bit_count() for warp, bits in arrivals)
