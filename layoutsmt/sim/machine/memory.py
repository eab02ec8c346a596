"""The state spaces, with their bounds and alignment checks.

Every access is a list of addresses with one width. An address must be a multiple of that width,
so memory can be seen as a table of rows that wide, and an access is one numpy gather.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError

_Result = TypeVar("_Result")

# Arrays lie this far apart, so that no overrun of one reaches the next.
_ARRAY_SPACING_BITS = 40


def table(array: Array, width: int) -> Array:
    """Views the array as rows of `width`, leaving out a last row that is incomplete."""
    return array[: len(array) - len(array) % width].reshape(-1, width)


class Segment:
    """A range of bytes at an address, such as one array or a thread's local memory."""

    def __init__(self, name: str, base: int, data: Bytes) -> None:
        self.name = name
        self.base = base
        self.data = data
        self.size_bytes = len(data)

    def rows(self, addresses: Addresses, width_bytes: int) -> Addresses:
        """Converts addresses to indexes of `width_bytes` rows. A bad address is a fault."""
        offsets = addresses - self.base
        # Read as unsigned, a negative offset is a huge one.
        unsigned = offsets.view(np.uint64)
        if unsigned.item(unsigned.argmax()) + width_bytes > self.size_bytes:
            outside = (offsets < 0) | (offsets > self.size_bytes - width_bytes)
            address = int(addresses[outside][0])
            message = f"{self.describe(address, width_bytes)}, which has {self.size_bytes} bytes"
            raise FatalFaultError("out-of-bounds", message, address)
        rows, excess = np.divmod(offsets, width_bytes)
        if np.count_nonzero(excess):
            address = int(addresses[excess != 0][0])
            message = f"{self.describe(address, width_bytes)} is not aligned to its size"
            raise FatalFaultError("misaligned", message, address)
        return rows

    def describe(self, address: int, width_bytes: int) -> str:
        return f"a {width_bytes}-byte access at byte {int(address) - self.base} of {self.name}"

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        rows = self.rows(addresses, width_bytes)  # First, since a lazy array's `data` may grow.
        return table(self.data, width_bytes).take(rows, axis=0)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        if not self.data.flags.writeable:
            raise LayoutError(f"the kernel writes to {self.name}, which is read-only")
        rows = self.rows(addresses, values.shape[1])
        table(self.data, values.shape[1])[rows] = values


class GlobalMemory:
    """The caller's arrays, each at a made-up address. Stores go straight into them."""

    def __init__(self) -> None:
        self.segments: dict[int, Segment] = {}

    @property
    def next_base(self) -> int:
        return len(self.segments) + 1 << _ARRAY_SPACING_BITS

    def map(self, name: str, data: Bytes) -> int:
        return self.add(Segment(name, self.next_base, data))

    def add(self, segment: Segment) -> int:
        """Adds a segment at `next_base`. A huge one takes several places, and keeps its margin."""
        places = 1 + (segment.size_bytes >> _ARRAY_SPACING_BITS - 2)
        first = segment.base >> _ARRAY_SPACING_BITS
        self.segments |= dict.fromkeys(range(first, first + places), segment)
        return segment.base

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        values = np.empty((len(addresses), width_bytes), np.uint8)
        for segment, part in self.split(addresses):
            values[part] = segment.load(addresses[part], width_bytes)
        return values

    def store(self, addresses: Addresses, values: Bytes) -> None:
        for segment, part in self.split(addresses):
            segment.store(addresses[part], values[part])

    def nearest(self, address: int) -> Segment | None:
        """Returns the array that an address is in, or has strayed from."""
        return self.segments.get((address + (1 << _ARRAY_SPACING_BITS - 1)) >> _ARRAY_SPACING_BITS)

    def split(self, addresses: Addresses) -> Iterator[tuple[Segment, Array | slice]]:
        low, high = addresses.item(addresses.argmin()), addresses.item(addresses.argmax())
        if (segment := self.nearest(low)) and segment is self.nearest(high):
            yield segment, slice(None)
            return
        # The nearest array, so that an index of -1 is blamed on the array that it was meant for.
        nearest = (addresses + (1 << _ARRAY_SPACING_BITS - 1)) >> _ARRAY_SPACING_BITS
        for index in set(nearest.tolist()):
            part = nearest == index
            if index not in self.segments:
                address = int(addresses[part][0])
                message = f"the global address {address % 2**64:#x} is in none of the arguments"
                raise FatalFaultError("out-of-bounds", message, address)
            yield self.segments[index], part


def blaming(
    lanes: Array, access: Callable[..., _Result], addresses: Addresses, rest: Any
) -> _Result:
    """Calls `access(addresses, rest)`. A fault gets the lane that gave the bad address."""
    try:
        return access(addresses, rest)
    except FatalFaultError as fault:
        fault.lane = int(lanes[(addresses == fault.address).argmax()])
        raise


class Port(NamedTuple):
    """A memory as one instruction sees it. `lanes` has the lane to blame for each address."""

    memory: Segment | GlobalMemory
    lanes: Array

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        return blaming(self.lanes, self.memory.load, addresses, width_bytes)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        blaming(self.lanes, self.memory.store, addresses, values)
