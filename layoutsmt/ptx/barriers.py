"""The objects that threads wait on: counting barriers, a cluster's barrier and mbarriers."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.faults import FatalFaultError
from layoutsmt.ptx.memory import SharedMemory

_MAX_MBARRIER_COUNT = 2**20 - 1
# An mbarrier's state is kept in Python. Its bytes hold this, so that a stray store shows.
_MBARRIER_MARK = np.frombuffer(b"mbarrier", np.uint8).reshape(1, 8)


class Member(Protocol):
    live_bits: int


@dataclass(slots=True)
class Meeting:
    """One use of a barrier. `bar.red` counts its `voters`, and the `ayes` among them."""

    is_over: bool = False
    voters: int = 0
    ayes: int = 0


class Barrier:
    """One of a block's `bar` barriers.

    Like the hardware it counts whole warps: a warp has arrived, as 32 threads, once each of its
    lanes has arrived or exited.
    """

    def __init__(self, warps: Sequence[Member]) -> None:
        self.meeting = Meeting()
        self._warps = warps
        self._expected_threads: int | None = None
        self._arrived_threads = 0
        self._partly_arrived: dict[Member, int] = {}

    def arrive(self, warp: Member, lane_bits: int, threads: int | None) -> Meeting:
        """With no `threads`, every live warp must come."""
        meeting = self.meeting
        self._expected_threads = threads
        self._partly_arrived[warp] = self._partly_arrived.get(warp, 0) | lane_bits
        self._settle()
        return meeting

    def has_passed(self, meeting: Meeting) -> bool:
        if not meeting.is_over:
            self._settle()  # Those it waits for may have exited since.
        return meeting.is_over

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
            self._arrived_threads = 0
            self.meeting.is_over = True
            self.meeting = Meeting()


class ClusterBarrier:
    """Counts threads, which must each arrive and wait in turn. To exit is to arrive."""

    def __init__(self, warps: Sequence[Member]) -> None:
        self.generation = 0
        self._arrived_bits = dict.fromkeys(warps, 0)
        self._owing_wait_bits = dict.fromkeys(warps, 0)

    def arrive(self, warp: Member, lane_bits: int) -> None:
        if again := lane_bits & self._owing_wait_bits[warp]:
            message = f"lanes {again:#010x} arrive at the cluster's barrier twice, with no wait"
            raise FatalFaultError("cluster", message)
        self._arrived_bits[warp] |= lane_bits
        self._owing_wait_bits[warp] |= lane_bits

    def begin_wait(self, warp: Member, lane_bits: int) -> None:
        if early := lane_bits & ~self._owing_wait_bits[warp]:
            message = f"lanes {early:#010x} wait at the cluster's barrier, but have not arrived"
            raise FatalFaultError("cluster", message)
        self._owing_wait_bits[warp] &= ~lane_bits

    def has_passed(self, warp: Member, lane_bits: int) -> bool:
        if self._arrived_bits[warp] & lane_bits and not self._missing_threads():
            self._arrived_bits = dict.fromkeys(self._arrived_bits, 0)
            self.generation += 1
        return not self._arrived_bits[warp] & lane_bits

    def describe(self) -> str:
        return f"the cluster's barrier, which lacks {self._missing_threads()} threads"

    def _missing_threads(self) -> int:
        arrivals = self._arrived_bits.items()
        return sum((warp.live_bits & ~bits).bit_count() for warp, bits in arrivals)


class MBarrier:
    """A phase completes when all its arrivals have come and all its expected bytes have landed."""

    def __init__(self, name: str, count: int) -> None:
        if not 1 <= count <= _MAX_MBARRIER_COUNT:
            raise FatalFaultError("mbarrier", f"{name} is given the count {count}")
        self.name = name
        self.phase = 0
        self._count = count
        self._missing_arrivals = count
        self._missing_bytes = 0
        self._copies: deque[tuple[int, Callable[[], None]]] = deque()

    def expect(self, size_bytes: int) -> None:
        self._missing_bytes += size_bytes

    def arrive(self, count: int) -> None:
        if count > self._missing_arrivals:
            raise FatalFaultError(
                "mbarrier",
                f"{self.name} gets more than its {self._count} arrivals in one phase; "
                "is a wait missing before this?",
            )
        self._missing_arrivals -= count
        self._settle()

    def track(self, size_bytes: int, land: Callable[[], None]) -> None:
        self._copies.append((size_bytes, land))

    def has_completed(self, parity: int) -> bool:
        """Answers a waiting thread, and lands only the copies that the answer depends on."""
        while self.phase % 2 == parity and not self._missing_arrivals and self._copies:
            size_bytes, land = self._copies.popleft()
            land()
            self._missing_bytes -= size_bytes
            self._settle()
        return self.phase % 2 != parity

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


class MBarriers:
    """A block's mbarriers, by shared address."""

    def __init__(self, shared: SharedMemory) -> None:
        self._shared = shared
        self._by_address: dict[int, MBarrier] = {}

    def initialise(self, address: int, count: int) -> None:
        self._shared.store(np.array([address]), _MBARRIER_MARK)
        self._by_address[address] = MBarrier(self._name(address), count)

    def invalidate(self, address: int) -> None:
        self.at(address)
        del self._by_address[address]

    def at(self, address: int) -> MBarrier:
        is_intact = self._shared.holds(np.array([address]), _MBARRIER_MARK)
        if address not in self._by_address:
            raise FatalFaultError("mbarrier", f"{self._name(address)} is not initialised")
        if not is_intact:
            raise FatalFaultError("mbarrier", f"{self._name(address)} has been overwritten")
        return self._by_address[address]

    def _name(self, address: int) -> str:
        return f"the mbarrier at byte {address - self._shared.base} of {self._shared.name}"
