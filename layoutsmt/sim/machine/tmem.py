"""A block's tensor memory (TMEM): 128 lanes by 512 columns of 32-bit cells, and its allocator."""

from typing import NamedTuple, Self

import numpy as np

from layoutsmt.ptx.types import Array, poison
from layoutsmt.sim.faults import FatalFaultError, FaultLog, Thread
from layoutsmt.sim.lanes import to_bits
from layoutsmt.sim.machine.undefined import UNWRITTEN, ByteOrigins, Origin
from layoutsmt.sim.racecheck.clocks import Timeline
from layoutsmt.sim.racecheck.tcgen05 import OpIssuer, Region, TmemShadow

TMEM_LANES, TMEM_COLUMNS, CELL_BYTES = 128, 512, 4
LANE_BYTES = TMEM_COLUMNS * CELL_BYTES
_ALLOCATION_SIZES = (32, 64, 128, 256, 512)
ALL_TMEM_LANES = (1 << TMEM_LANES) - 1


class TmemAddress(NamedTuple):
    lane: int
    column: int

    @classmethod
    def of(cls, address: int) -> Self:
        return cls(*divmod(address, 1 << 16))


def span(first: int, count: int) -> int:
    """Returns a mask of consecutive lanes or columns."""
    return ((1 << count) - 1) << first


def region_of(lanes: Array, columns: Array) -> Region:
    return Region(*(to_bits(np.bincount(x.ravel()) > 0) for x in (lanes, columns)))


class TensorMemory:
    """`cells` has the bytes, by lane, column and place in the cell. `codes` are their origins.

    An instruction takes effect at its issue. The race detector finds whoever could tell.
    """

    def __init__(self, name: str, timeline: Timeline, log: FaultLog) -> None:
        self.name = name
        shape = TMEM_LANES, TMEM_COLUMNS, CELL_BYTES
        self.cells = poison(TMEM_LANES * LANE_BYTES).reshape(shape)
        self.origins = ByteOrigins(self.cells.size)
        self.codes = self.origins.codes.reshape(shape)
        self.shadow = TmemShadow(name, timeline, log)
        self.may_allocate = True
        # Each allocation and deallocation so far, which the two blocks of a pair must match.
        self.requests: list[str] = []
        self._log = log
        self._allocated = self._freed = 0
        self._last_columns = TMEM_COLUMNS
        # By first column, the line and the thread of the `tcgen05.alloc`.
        self._allocations: dict[int, tuple[int, Thread]] = {}

    def check_request(self, columns: int) -> None:
        _check_size(columns)
        if not self.may_allocate:
            raise FatalFaultError("tmem", "it allocates after tcgen05.relinquish_alloc_permit")
        if columns > self._last_columns:
            message = f"it allocates {columns} columns after {self._last_columns}"
            self._log.report("tmem", f"{message}; a block's requests must not grow")
        self._last_columns = columns

    def allocate(self, columns: int, line: int, thread: Thread) -> int | None:
        """Returns the address of the first free columns, or None while there is no room."""
        for first in range(0, TMEM_COLUMNS, columns):
            if not self._allocated & span(first, columns):
                self._allocated |= span(first, columns)
                self._allocations[first] = line, thread
                self.codes[:, first : first + columns] = UNWRITTEN
                return first
        return None

    def free(self, issuer: OpIssuer, address: int, columns: int) -> None:
        _check_size(columns)
        if address not in self._allocations or span(address, columns) & ~self._allocated:
            message = f"it frees {columns} columns at {address:#x}, which it has not allocated"
            raise FatalFaultError("tmem", message)
        region = Region(ALL_TMEM_LANES, span(address, columns))
        self.shadow.free(issuer, region)
        self._allocated &= ~region.columns
        self._freed |= region.columns
        maker = self._allocations[address]
        for first in range(address, address + columns, _ALLOCATION_SIZES[0]):
            self._allocations.pop(first, None)
        # What is left of a larger allocation can be freed, or leaked, on its own.
        if self._allocated >> address + columns & 1:
            self._allocations.setdefault(address + columns, maker)

    def require(self, region: Region) -> None:
        """Checks that a region exists, and is the block's."""
        if region.lanes > ALL_TMEM_LANES:
            lane = region.lanes.bit_length() - 1
            message = f"this reaches lane {lane} of {self.name}, which has {TMEM_LANES}"
            raise FatalFaultError("out-of-bounds", message)
        if stray := region.columns & ~self._allocated:
            column, held = (stray & -stray).bit_length() - 1, self._allocated.bit_count()
            message = f"this reaches column {column} of {self.name}"
            if self._freed >> column & 1:
                raise FatalFaultError("tmem", f"{message}, which has been freed")
            if not held:
                raise FatalFaultError("tmem", f"{message}, of which none is allocated")
            raise FatalFaultError("out-of-bounds", f"{message}, outside the {held} allocated")

    def read(self, issuer: OpIssuer, region: Region) -> None:
        self.require(region)
        self.shadow.access(issuer, region, writes=False)

    def write(self, issuer: OpIssuer, region: Region) -> None:
        self.require(region)
        self.shadow.access(issuer, region, writes=True)

    def origin(self, codes: Array, offsets: Array, line: int, thread: Thread) -> Origin:
        """Explains the undefined bytes among `codes`, which an instruction read at `offsets`."""
        if stored := self.origins.origin(int(codes.max())):
            return stored
        lane, byte = divmod(int(offsets.flat[(codes == UNWRITTEN).argmax()]), LANE_BYTES)
        place = f"lane {lane}, column {byte // CELL_BYTES} of {self.name}"
        return Origin("unwritten", line, thread, f"at {place}, {thread} reads an unwritten cell")

    def report_leaks(self) -> None:
        for line, thread in self._allocations.values():
            message = (
                f"it exits with {self._allocated.bit_count()} columns of tensor memory allocated; "
                "is a tcgen05.dealloc missing, or for too few?"
            )
            self._log.report("tmem", message, line, threads=(thread,))


def _check_size(columns: int) -> None:
    if columns not in _ALLOCATION_SIZES:
        message = f"it gives {columns} columns, which is no power of two from 32 to 512"
        raise FatalFaultError("tmem", message)
