"""The state spaces, with their bounds and alignment checks.

Every access is a list of addresses with one width. An address must be a multiple of that width,
a power of two. So memory is a table of rows that wide, and an access is one numpy gather.
"""

import copy
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError

_Result = TypeVar("_Result")

# Arrays lie this far apart, so that no overrun of one reaches the next.
_ARRAY_SPACING_BITS = 40
_PAGE_BITS = 14
_base = attrgetter("base")
_ELEMENTS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def table(array: Array, width: int) -> Array:
    """Views the array as rows of `width`, leaving out a last row that is incomplete."""
    return array[: len(array) - len(array) % width].reshape(-1, width)


def gather(data: Bytes, rows: Addresses, width_bytes: int) -> Bytes:
    return table(data, width_bytes).take(rows, axis=0)


def scatter(data: Bytes, rows: Addresses, values: Bytes) -> None:
    """Stores each row of `values` as one element, which is several times as quick as its bytes."""
    element = _ELEMENTS.get(width_bytes := values.shape[-1]) or np.dtype(f"V{width_bytes}")
    elements = data[: len(data) - len(data) % width_bytes].view(element)
    elements[rows] = np.ascontiguousarray(values).view(element).reshape(-1)


class Segment:
    """A range of bytes at an address, such as one array or a thread's local memory.

    One that `is_private` may keep a `digest` of its bytes, which whatever writes them must drop.
    """

    is_private = False
    digest: bytes | None = None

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
        if np.count_nonzero(excess := offsets & width_bytes - 1):
            address = int(addresses[excess != 0][0])
            message = f"{self.describe(address, width_bytes)} is not aligned to its size"
            raise FatalFaultError("misaligned", message, address)
        return offsets >> width_bytes.bit_length() - 1

    def gap_bytes(self, address: int) -> int:
        """Returns how far outside an address is, or 0."""
        return max(self.base - address, address - (self.base + self.size_bytes - 1), 0)

    def page(self, number: int) -> Bytes:
        return self.data[number << _PAGE_BITS :][: 1 << _PAGE_BITS]

    def describe(self, address: int, width_bytes: int) -> str:
        return f"a {width_bytes}-byte access at byte {int(address) - self.base} of {self.name}"

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        rows = self.rows(addresses, width_bytes)  # First, since a lazy array's `data` may grow.
        return gather(self.data, rows, width_bytes)

    def store(self, addresses: Addresses, values: Bytes, journal: "Journal | None" = None) -> None:
        self.store_rows(self.rows(addresses, values.shape[1]), values, journal)

    def store_rows(self, rows: Addresses, values: Bytes, journal: "Journal | None") -> None:
        if not self.data.flags.writeable:
            raise LayoutError(f"the kernel writes to {self.name}, which is read-only")
        if journal:
            journal.save(self, rows * values.shape[1])
        self.digest = None
        scatter(self.data, rows, values)


class Journal:
    """The arrays that a launch has read, and the pages that it has written, as they were before."""

    def __init__(self) -> None:
        self.read: set[Segment] = set()
        self.pages: dict[Segment, dict[int, Bytes]] = {}
        self._is_saved: dict[Segment, Array] = {}

    def save(self, segment: Segment, offsets: Addresses) -> None:
        """Precedes a store at these offsets in the segment's `data`."""
        is_saved, count = self._is_saved.get(segment), (len(segment.data) >> _PAGE_BITS) + 1
        if is_saved is None or len(is_saved) < count:
            is_saved = self._is_saved[segment] = np.zeros(count, np.bool_)
            is_saved[list(self.pages.setdefault(segment, {}))] = True
        if not (flags := is_saved.take(pages := offsets >> _PAGE_BITS)).all():
            for page in np.unique(pages[~flags]).tolist():
                self.pages[segment][page] = segment.page(page).copy()
            is_saved[pages] = True

    def swap(self) -> None:
        """Undoes the stores, and keeps their results instead. So a second call redoes them."""
        for segment, pages in self.pages.items():
            segment.digest = None
            for number, saved in pages.items():
                page = segment.page(number)
                pages[number], page[:] = page.copy(), saved


class GlobalMemory:
    """Arrays at their addresses, which by default are made up. Stores go straight into them."""

    # Where a wild pointer is said to point.
    nowhere = "none of the arguments"

    def __init__(self) -> None:
        self.next_base = 1 << _ARRAY_SPACING_BITS
        self.journal: Journal | None = None
        self._segments: list[Segment] = []

    def copy(self) -> Self:
        """Returns a memory with the same arrays, to which a launch can add its own."""
        other = copy.copy(self)
        other._segments = self._segments.copy()
        return other

    def allocate(self, name: str, size_bytes: int) -> Segment:
        """Adds an array of zeros."""
        self.add(segment := Segment(name, self.next_base, np.zeros(size_bytes, np.uint8)))
        return segment

    def map(self, name: str, data: Bytes) -> int:
        return self.add(Segment(name, self.next_base, data))

    def add(self, segment: Segment) -> int:
        """Adds a segment, at `next_base` or apart from all others. A huge one keeps its margin."""
        insort(self._segments, segment, key=_base)
        if segment.base == self.next_base:
            places = 1 + (segment.size_bytes >> _ARRAY_SPACING_BITS - 2)
            self.next_base += places << _ARRAY_SPACING_BITS
        return segment.base

    def remove(self, segment: Segment) -> None:
        del self._segments[bisect_left(self._segments, segment.base, key=_base)]

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        values = np.empty((len(addresses), width_bytes), np.uint8)
        for segment, part in self.split(addresses):
            values[part] = segment.load(addresses[part], width_bytes)
            if self.journal:
                self.journal.read.add(segment)
        return values

    def store(self, addresses: Addresses, values: Bytes) -> None:
        for segment, part in self.split(addresses):
            segment.store(addresses[part], values[part], self.journal)

    def nearest(self, address: int) -> Segment | None:
        """Returns the array that an address is in, or has strayed from."""
        after = bisect_right(self._segments, address, key=_base)
        neighbours = self._segments[max(after - 1, 0) : after + 1]
        if neighbours and not neighbours[0].gap_bytes(address):
            return neighbours[0]
        near = (x for x in neighbours if x.gap_bytes(address) <= 1 << _ARRAY_SPACING_BITS - 1)
        return min(near, key=lambda segment: segment.gap_bytes(address), default=None)

    def split(self, addresses: Addresses) -> Iterator[tuple[Segment, Array | slice]]:
        low, high = addresses.item(addresses.argmin()), addresses.item(addresses.argmax())
        if (segment := self.nearest(low)) and segment is self.nearest(high):
            yield segment, slice(None)
            return
        left = np.ones(len(addresses), np.bool_)
        while left.any():
            address = int(addresses[left].min())
            # The nearest array, so that an index of -1 is blamed on the one that it was meant for.
            if not (segment := self.nearest(address)):
                message = f"the global address {address % 2**64:#x} is in {self.nowhere}"
                raise FatalFaultError("out-of-bounds", message, address)
            part = left & (addresses <= max(address, segment.base + segment.size_bytes - 1))
            left &= ~part
            yield segment, part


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
