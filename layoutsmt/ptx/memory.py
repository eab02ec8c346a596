"""The state spaces, with their bounds and alignment checks.

Every access is a list of addresses with one width. An address must be a multiple of that width,
so memory can be seen as a table of rows that wide, and an access is one numpy gather.
"""

from collections.abc import Iterator

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.faults import FatalFaultError, FaultKind, FaultLog
from layoutsmt.ptx.scalars import Addresses, Array, Bytes, poison

# A generic address is its space's window plus the address in that space.
WINDOW_BITS = 56
WINDOWS = {
    space: index << WINDOW_BITS
    for index, space in enumerate(("global", "shared", "local", "param"))
}
# From sm_80 the first KiB of a block's shared memory is the system's. Triton relies on the
# alignment that this gives, and it makes a null address a fault.
SHARED_BASE = 1024
# A shared address holds its block's rank in the cluster from this bit up. So it names the same
# byte in every block, and code that takes it for a small offset goes wrong in all but rank 0.
RANK_SHIFT = 24
# Arrays lie this far apart, so that no overrun of one reaches the next.
_ARRAY_SPACING_BITS = 40


def _table(array: Array, width: int) -> Array:
    return array[: len(array) - len(array) % width].reshape(-1, width)


class Segment:
    """Consecutive bytes at an address."""

    def __init__(self, name: str, base: int, data: Bytes) -> None:
        self.name = name
        self.base = base
        self.data = data

    def rows(self, addresses: Addresses, width_bytes: int) -> Addresses:
        """Where the accesses lie in the table of rows. A bad address is a fault."""
        offsets = addresses - self.base
        # Read as unsigned, a negative offset is a huge one.
        if int(offsets.view(np.uint64).max()) + width_bytes > len(self.data):
            outside = (offsets < 0) | (offsets > len(self.data) - width_bytes)
            access = self.describe(addresses[outside][0], width_bytes)
            raise FatalFaultError("out-of-bounds", f"{access}, which has {len(self.data)} bytes")
        rows, excess = np.divmod(offsets, width_bytes)
        if np.count_nonzero(excess):
            access = self.describe(addresses[excess != 0][0], width_bytes)
            raise FatalFaultError("misaligned", f"{access} is not aligned to its size")
        return rows

    def describe(self, address: int, width_bytes: int) -> str:
        return f"a {width_bytes}-byte access at byte {int(address) - self.base} of {self.name}"

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        return _table(self.data, width_bytes).take(self.rows(addresses, width_bytes), axis=0)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        if not self.data.flags.writeable:
            raise LayoutError(f"the kernel writes to {self.name}, which is read-only")
        width_bytes = values.shape[1]
        _table(self.data, width_bytes)[self.rows(addresses, width_bytes)] = values


class SharedMemory(Segment):
    """A block's shared memory, which knows of each byte whether it may be read."""

    def __init__(self, name: str, window: int, size_bytes: int, log: FaultLog) -> None:
        super().__init__(name, window + SHARED_BASE, poison(size_bytes))
        self._log = log
        self._unwritten = np.ones(size_bytes, np.bool_)
        self._copies_in_flight = np.zeros(size_bytes, np.int32)
        self._unfenced = np.zeros(size_bytes, np.bool_)

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        rows = self.rows(addresses, width_bytes)
        if not self._report_in_flight(rows, width_bytes, "reads"):
            self._report(self._unwritten, rows, width_bytes, "unwritten", "reads unwritten bytes")
        return _table(self.data, width_bytes).take(rows, axis=0)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        rows = self.rows(addresses, values.shape[1])
        self._report_in_flight(rows, values.shape[1], "overwrites")
        self._write(rows, values)
        _table(self._unfenced, values.shape[1])[rows] = True

    def load_async(self, addresses: Addresses, width_bytes: int) -> Bytes:
        """A read by wgmma or TMA, which sees a thread's store only after a proxy fence."""
        values = self.load(addresses, width_bytes)
        rows = (addresses - self.base) // width_bytes
        what = "reads what a thread stored, with no fence.proxy.async in between"
        self._report(self._unfenced, rows, width_bytes, "unfenced", what)
        return values

    def fence_proxy(self) -> None:
        """Any thread's fence counts: kernels put it before the block's barrier or after it."""
        self._unfenced[:] = False

    def holds(self, addresses: Addresses, values: Bytes) -> bool:
        """Whether an earlier load would still give the same."""
        width_bytes = values.shape[1]
        return super().load(addresses, width_bytes).tobytes() == values.tobytes()

    def begin_copy(self, addresses: Addresses, width_bytes: int) -> None:
        """From now on the hardware may write these bytes at any moment, so the old data is gone."""
        rows = self.rows(addresses, width_bytes)
        _table(self._copies_in_flight, width_bytes)[rows] += 1
        _table(self.data, width_bytes)[rows] = poison(width_bytes)

    def land_copy(self, addresses: Addresses, values: Bytes) -> None:
        width_bytes = values.shape[1]
        rows = (addresses - self.base) // width_bytes
        copies = _table(self._copies_in_flight, width_bytes)
        # Lanes that share a destination began one copy, but may land it separately.
        copies[rows] = np.maximum(copies.take(rows, axis=0) - 1, 0)
        self._write(rows, values)
        _table(self._unfenced, width_bytes)[rows] = False

    def _write(self, rows: Addresses, values: Bytes) -> None:
        _table(self.data, values.shape[1])[rows] = values
        _table(self._unwritten, values.shape[1])[rows] = False

    def _report_in_flight(self, rows: Addresses, width_bytes: int, verb: str) -> bool:
        what = f"{verb} the destination of an asynchronous copy that has not been waited for"
        return self._report(self._copies_in_flight, rows, width_bytes, "in-flight", what)

    def _report(
        self, flags: Array, rows: Addresses, width_bytes: int, kind: FaultKind, what: str
    ) -> bool:
        flagged = _table(flags, width_bytes).take(rows, axis=0)
        if not np.count_nonzero(flagged):
            return False
        address = self.base + int(rows[flagged.any(axis=1)][0]) * width_bytes
        self._log.report(kind, f"{self.describe(address, width_bytes)} {what}")
        return True


class GlobalMemory:
    """The caller's arrays, each at a made-up address. Stores go straight into them."""

    def __init__(self) -> None:
        self._segments: dict[int, Segment] = {}

    def map(self, name: str, data: Bytes) -> int:
        index = len(self._segments) + 1
        self._segments[index] = Segment(name, index << _ARRAY_SPACING_BITS, data)
        return self._segments[index].base

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        values = np.empty((len(addresses), width_bytes), np.uint8)
        for segment, part in self._split(addresses):
            values[part] = segment.load(addresses[part], width_bytes)
        return values

    def store(self, addresses: Addresses, values: Bytes) -> None:
        for segment, part in self._split(addresses):
            segment.store(addresses[part], values[part])

    def _split(self, addresses: Addresses) -> Iterator[tuple[Segment, Array | slice]]:
        # The nearest array, so that an index of -1 is blamed on the array that it was meant for.
        nearest = (addresses + (1 << _ARRAY_SPACING_BITS - 1)) >> _ARRAY_SPACING_BITS
        indices = set(nearest.tolist())
        for index in indices:
            part = slice(None) if len(indices) == 1 else nearest == index
            if index not in self._segments:
                address = int(addresses[part].view(np.uint64)[0])
                message = f"the global address {address:#x} is in none of the arguments"
                raise FatalFaultError("out-of-bounds", message)
            yield self._segments[index], part
