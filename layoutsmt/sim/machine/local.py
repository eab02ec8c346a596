"""Local memory: the stack frames of a warp's or a batch's threads, side by side in one array."""

from collections.abc import Callable
from typing import NamedTuple

from layoutsmt.integers import round_up
from layoutsmt.ptx.types import Addresses, Array, Bytes, poison
from layoutsmt.sim.faults import Thread
from layoutsmt.sim.machine.memory import Segment, blaming, gather, scatter
from layoutsmt.sim.machine.undefined import ByteOrigins, UndefinedRead, unwritten_origin

_NAME = "local memory"
_WIDEST_ACCESS_BYTES = 16


class LocalMemory:
    """`first_thread` names the thread of a lane mask. Undefined reads are added to `reads`."""

    def __init__(
        self,
        size_bytes: int,
        threads: int,
        first_thread: Callable[[int], Thread],
        reads: list[UndefinedRead],
    ) -> None:
        self.pitch_bytes = round_up(size_bytes, _WIDEST_ACCESS_BYTES)
        self._data = poison(threads * self.pitch_bytes)
        self.origins = ByteOrigins(len(self._data))
        self._size_bytes = size_bytes
        self._bounds = self[0]
        self._first_thread = first_thread
        self._reads = reads

    def __getitem__(self, lane: int) -> Segment:
        return Segment(_NAME, 0, self._data[lane * self.pitch_bytes :][: self._size_bytes])

    def read(self, line: int, lanes: Array, addresses: Addresses, width_bytes: int) -> Bytes:
        offsets = self._offsets(lanes, addresses, width_bytes)
        if (flags := self.origins.flags(offsets, width_bytes)).any():
            if not (origin := self.origins.stored_origin(offsets, width_bytes)):
                row, byte = divmod(int(flags.argmax()), width_bytes)
                thread = self._first_thread(1 << int(lanes[row]))
                origin = unwritten_origin(_NAME, line, thread, addresses[row] + byte, flags)
            self._reads.append(UndefinedRead(lanes, flags, origin))
        return gather(self._data, offsets // width_bytes, width_bytes)

    def write(self, lanes: Array, addresses: Addresses, values: Bytes) -> None:
        width_bytes = values.shape[1]
        offsets = self._offsets(lanes, addresses, width_bytes)
        scatter(self._data, offsets // width_bytes, values)
        self.origins.define(offsets, width_bytes)

    def _offsets(self, lanes: Array, addresses: Addresses, width_bytes: int) -> Addresses:
        blaming(lanes, self._bounds.rows, addresses, width_bytes)
        offsets: Addresses = lanes * self.pitch_bytes + addresses
        return offsets


class LocalPort(NamedTuple):
    """Local memory as one instruction sees it. `lanes` has the lane behind each address."""

    memory: LocalMemory
    line: int
    lanes: Array

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        return self.memory.read(self.line, self.lanes, addresses, width_bytes)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        self.memory.write(self.lanes, addresses, values)
