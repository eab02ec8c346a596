"""A batch's wgmmas and mbarriers, under stricter rules than a warp's, which need no clocks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from layoutsmt.ptx.types import Array
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.async_groups import Accumulators, storage_of
from layoutsmt.sim.machine.mbarriers import MBARRIER_MARK, MBarrier, PendingCopy
from layoutsmt.sim.machine.shared import SharedMemory, SharedPort
from layoutsmt.sim.racecheck.clocks import View, WarpClock
from layoutsmt.sim.racecheck.screen import EVERY_THREAD
from layoutsmt.sim.racecheck.shadow import WarpAccess
from layoutsmt.sim.racecheck.shared_screen import SharedScreen


@dataclass(slots=True, eq=False)
class _Wgmma:
    line: int
    pending_bits: int


class BatchAccumulators(Accumulators):
    """Lanes retire a wgmma at different times, and a write by only some of them copies a register.

    So results are computed at the issue, and each value lists the wgmmas that it has a part of.
    """

    is_eager = True

    def __init__(self) -> None:
        self.pending = {}
        self._parts: dict[int, tuple[Array, list[_Wgmma]]] = {}
        self._fenced_bits = 0

    def fence(self, registers: Sequence[Array], lanes: Lanes) -> None:
        self._fenced_bits |= lanes.bits

    def wait(self, lanes: Lanes) -> None:
        self._fenced_bits &= ~lanes.bits

    def lacks_fence(self, inputs: Iterable[Array], lanes: Lanes) -> bool:
        return bool(lanes.bits & ~self._fenced_bits)

    def issue(self, results: Array, line: int, lanes: Lanes) -> None:
        self._track(storage_of(results), [_Wgmma(line, lanes.bits)])

    def inherit(self, merged: Array, sources: Iterable[Array]) -> None:
        if wgmmas := [x for source in sources for x in self._wgmmas(source) if x.pending_bits]:
            self._track(merged, list(dict.fromkeys(wgmmas)))

    def retire(self, results: Array, due: Lanes) -> None:
        self._wgmmas(results)[0].pending_bits &= ~due.bits
        parts = self._parts.items()
        self._parts = {key: x for key, x in parts if any(each.pending_bits for each in x[1])}
        self.pending = {key: self.pending[key] for key in self._parts}

    def writer_of(self, value: Array, lanes: Lanes) -> int | None:
        return next((x.line for x in self._wgmmas(value) if x.pending_bits & lanes.bits), None)

    def _wgmmas(self, value: Array) -> list[_Wgmma]:
        found = self._parts.get(id(storage_of(value)))
        return found[1] if found else []

    def _track(self, storage: Array, wgmmas: list[_Wgmma]) -> None:
        self._parts[id(storage)], self.pending[id(storage)] = (storage, wgmmas), wgmmas[0].line


class _BlockCounts(Protocol):
    block_threads: int
    live_bits: int
    # For each block, the barriers that it has passed.
    epochs: Array


class _LockstepMBarrier(MBarrier):
    """An mbarrier whose phases a block barrier keeps apart, so that every schedule is alike.

    A phase must be waited for, and then a block barrier passed, before the next is signalled. A
    wait orders only the copies that it lands.
    """

    def __init__(self, count: int, maker: int, batch: _BlockCounts, *, is_checked: bool) -> None:
        self._start("an mbarrier", count)
        self._block, self._batch, self._is_checked = maker // batch.block_threads, batch, is_checked
        self._maker_bits, self._made_in = 1 << maker, self.epoch
        self.used_in = self.epoch
        self._awaited_in, self._awaited_phases = -1, 0

    @property
    def epoch(self) -> int:
        return int(self._batch.epochs[self._block])

    def is_known_to(self, lane_bits: int) -> bool:
        return self._made_in < self.epoch or lane_bits == self._maker_bits

    def learn(self, released: View) -> None:
        pass

    def arrive(self, count: int, *, drops: bool = False) -> None:
        self._require_new_phase()
        super().arrive(count, drops=drops)

    def track(self, copy: PendingCopy) -> Callable[[], bool]:
        self._require_new_phase()
        return super().track(copy)

    def _require_new_phase(self) -> None:
        is_early = self._awaited_in == self.epoch or self._awaited_phases < self.phase
        if is_early and self._is_checked:
            raise DoubtError("an mbarrier's phases may overlap")

    def lets_pass(self, clock: WarpClock, lane_bits: int, parity: int) -> bool:
        threads = self._batch.block_threads
        absent_bits = (self._batch.live_bits & ~lane_bits) >> self._block * threads
        orderer = lane_bits.bit_length() - 1 if absent_bits & (1 << threads) - 1 else EVERY_THREAD
        while self.phase % 2 == parity and not self._missing_arrivals and self._copies:
            copy = self._copies.popleft()
            copy.land(orderer)
            self.complete(copy.size_bytes)
        if self.phase % 2 == parity:
            return False
        if self._copies:
            raise DoubtError("a copy may belong to either of two phases")
        self._awaited_in, self._awaited_phases = self.epoch, self.phase
        return True

    def _publish(self) -> None:
        pass


class BatchMBarriers:
    """Stands in for each block's `MBarriers`. The lanes of one call are all of one block.

    While an mbarrier is valid, the `screen` doubts any other access to its bytes.
    """

    def __init__(
        self, batch: _BlockCounts, shared: SharedMemory, screen: SharedScreen | None
    ) -> None:
        self._batch, self._shared, self._screen = batch, shared, screen
        self._valid: dict[tuple[int, int], _LockstepMBarrier] = {}

    def initialise(self, clock: WarpClock, lane: int, address: int, count: int) -> None:
        block, access = lane // self._batch.block_threads, self._bytes(clock, lane, address)
        if self._screen:
            self._screen.begin_mbarrier(access)
        is_checked = self._screen is not None
        self._valid[block, address] = _LockstepMBarrier(
            count, lane, self._batch, is_checked=is_checked
        )

    def invalidate(self, clock: WarpClock, lane_bits: int, address: int) -> None:
        lane = lane_bits.bit_length() - 1
        barrier = self._valid.pop((lane // self._batch.block_threads, address), None)
        if not barrier or (self._screen and barrier.used_in == barrier.epoch):
            raise DoubtError("an mbarrier may be in use", [clock.first_thread + lane])
        if self._screen:
            self._screen.end_mbarrier(self._bytes(clock, lane, address))

    def at(self, clock: WarpClock, lane_bits: int, address: int) -> MBarrier:
        lane = lane_bits.bit_length() - 1
        barrier = self._valid.get((lane // self._batch.block_threads, address))
        if not barrier or (self._screen and not barrier.is_known_to(lane_bits)):
            raise DoubtError("an mbarrier may not be initialised", [clock.first_thread + lane])
        barrier.used_in = barrier.epoch
        return barrier

    def _bytes(self, clock: WarpClock, lane: int, address: int) -> WarpAccess:
        port = SharedPort(self._shared, clock, 0, np.array([lane]))
        return port.access(np.array([address]), MBARRIER_MARK.size)
