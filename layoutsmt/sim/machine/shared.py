"""A block's shared memory, which reports every access to the race detector."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.ptx.types import Addresses, Array, Bytes, poison
from layoutsmt.sim.addresses import SHARED_BASE
from layoutsmt.sim.faults import FaultLog, Thread
from layoutsmt.sim.machine.memory import Segment, blaming, gather, scatter
from layoutsmt.sim.machine.undefined import ByteOrigins, UndefinedRead, unwritten_origin
from layoutsmt.sim.racecheck.clocks import Timeline, View, WarpClock, join
from layoutsmt.sim.racecheck.semantics import Strength
from layoutsmt.sim.racecheck.shadow import Shadow, WarpAccess

# It is given the tensor core that read, or None for TMA.
EndRead = Callable[[Any], None]


class SharedMemory(Segment):
    """`read` and `write` go through the race detector. `load` and `store` check only bounds."""

    def __init__(
        self,
        name: str,
        window: int,
        size_bytes: int,
        timeline: Timeline,
        log: FaultLog,
        reads: list[UndefinedRead],
    ) -> None:
        super().__init__(name, window + SHARED_BASE, poison(size_bytes))
        self.shadow = Shadow(name, size_bytes, timeline, log)
        # What each byte holds once the copies in flight have landed.
        self._settled = self.data.copy()
        # By offset, the vector clock that a thread acquires when it reads that flag.
        self._flags: dict[int, View] = {}
        # Until a value is undefined, the race detector knows all there is: what is unwritten.
        self._origins: ByteOrigins | None = None
        self._reads = reads

    @property
    def origins(self) -> ByteOrigins:
        if self._origins is None:
            self._origins = ByteOrigins(len(self.data), self.shadow.written()[: len(self.data)])
        return self._origins

    def offsets(self, lanes: Array, addresses: Addresses, width_bytes: int) -> Addresses:
        """Checks the addresses, and returns where they are in `data`."""
        return blaming(lanes, self.rows, addresses, width_bytes) * width_bytes

    def bases(self, lanes: Array) -> Array | int:
        """Returns how far the lanes' addresses are past their offsets."""
        return self.base

    def read(self, access: WarpAccess, used: Array | None = None) -> Bytes:
        """Reads the bytes. `used` flags the elements of a vector that count as read, if not all."""
        if self.shadow.read(access if used is None else _elements(access, used)) or self._origins:
            self._note_undefined(access)
        if access.strength != "plain":
            self._acquire_flags(access)
        return self._gather(self.data, access)

    def write(self, access: WarpAccess, values: Bytes) -> None:
        is_atomic = access.strength == "atomic"
        self.shadow.write(access, None if is_atomic else self._gather(self.data, access) != values)
        self._scatter(self.data, access, values)
        self._define(access)
        if not is_atomic:
            self._check_collisions(self.data, access, values)
        if access.strength != "plain":
            self._release_flags(access)

    def begin_async_read(self, access: WarpAccess) -> tuple[Bytes, EndRead]:
        """Returns what wgmma or TMA reads, and what to call at the wait that ends the read."""
        values, began = self._read_async(access)
        return values, partial(self.shadow.end_async_read, access, began)

    def read_by_pipeline(self, access: WarpAccess, unit: int) -> Bytes:
        """Returns what tcgen05 reads. That ends for those who wait for the pipeline `unit`."""
        values, began = self._read_async(access)
        self.shadow.hold_for_pipeline(access, began, unit)
        return values

    def check_proxy_fence(self, access: WarpAccess) -> None:
        """Precedes a write by TMA."""
        self.shadow.check_proxy_fence(access)

    def begin_copy(self, access: WarpAccess, values: Bytes) -> None:
        """Poisons the bytes, since from now on the hardware may write them at any moment."""
        self.shadow.begin_copy(access, self._gather(self._settled, access) != values)
        self._scatter(self._settled, access, values)
        self._check_collisions(self._settled, access, values)
        self._scatter(self.data, access, poison(access.width_bytes))
        self._define(access)

    def land_copy(self, access: WarpAccess, values: Bytes, orderer: int | None = None) -> None:
        self.shadow.land_copy(access, orderer)
        self._scatter(self.data, access, values)

    def _read_async(self, access: WarpAccess) -> tuple[Bytes, int]:
        began, finds_unwritten = self.shadow.begin_async_read(access)
        if finds_unwritten or self._origins:
            self._note_undefined(access)
        return self._gather(self.data, access), began

    def _define(self, access: WarpAccess) -> None:
        if self._origins:
            self._origins.define(access.offsets, access.width_bytes)

    def _note_undefined(self, access: WarpAccess) -> None:
        """Notes undefined bytes, and then all that the instruction reads, as wgmma's B after A."""
        offsets, width_bytes = access.offsets, access.width_bytes
        flags = self.origins.flags(offsets, width_bytes)
        if not flags.any():
            self._reads += [UndefinedRead(access.lanes, flags, x.origin) for x in self._reads[:1]]
            return
        if not (origin := self.origins.stored_origin(offsets, width_bytes)):
            row, byte = divmod(int(flags.argmax()), width_bytes)
            thread = self._thread(access, row)
            origin = unwritten_origin(self.name, access.line, thread, offsets[row] + byte, flags)
        self._reads.append(UndefinedRead(access.lanes, flags, origin))

    def _thread(self, access: WarpAccess, row: int) -> Thread:
        return access.clock.timeline.thread(access.clock.first_thread + access.lanes[row])

    def _gather(self, data: Bytes, access: WarpAccess) -> Bytes:
        return gather(data, access.offsets // access.width_bytes, access.width_bytes)

    def _scatter(self, data: Bytes, access: WarpAccess, values: Bytes) -> None:
        scatter(data, access.offsets // access.width_bytes, values)

    def _check_collisions(self, data: Bytes, access: WarpAccess, values: Bytes) -> None:
        """Reports a lane whose value is not there after the store: it lost to another lane."""
        stored = self._gather(data, access)
        if stored.tobytes() != values.tobytes():
            lost = (stored != values).any(axis=1)
            loser = int(lost.argmax())
            winner = int(np.argmax((access.offsets == access.offsets[loser]) & ~lost))
            self.shadow.report_collision(access, loser, winner)

    def _release_flags(self, access: WarpAccess) -> None:
        if (published := access.clock.published) is not None:
            for offset in set(access.offsets.tolist()):
                self._flags[offset] = join(self._flags.get(offset), published)

    def _acquire_flags(self, access: WarpAccess) -> None:
        for offset in self._flags.keys() & access.offsets.tolist() if self._flags else ():
            readers = access.lanes[access.offsets == offset].tolist()
            access.clock.acquire(sum(1 << lane for lane in readers), self._flags[offset])


def _elements(access: WarpAccess, chosen: Array) -> WarpAccess:
    width_bytes = access.width_bytes // len(chosen)
    offsets = access.offsets[:, None] + width_bytes * np.flatnonzero(chosen)
    lanes = access.lanes.repeat(offsets.shape[1])
    return access._replace(lanes=lanes, offsets=offsets.ravel(), width_bytes=width_bytes)


class SharedPort(NamedTuple):
    """Shared memory as one instruction sees it. `lanes` has the lane behind each address."""

    memory: SharedMemory
    clock: WarpClock
    line: int
    lanes: Array
    strength: Strength = "plain"

    @property
    def bases(self) -> Array | int:
        return self.memory.bases(self.lanes)

    def access(self, addresses: Addresses, width_bytes: int) -> WarpAccess:
        """Checks the addresses, and describes the access for the race detector."""
        offsets = self.memory.offsets(self.lanes, addresses, width_bytes)
        return WarpAccess(self.clock, self.line, self.lanes, offsets, width_bytes, self.strength)

    def load(self, addresses: Addresses, width_bytes: int, used: Array | None = None) -> Bytes:
        return self.memory.read(self.access(addresses, width_bytes), used)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        self.memory.write(self.access(addresses, values.shape[1]), values)
