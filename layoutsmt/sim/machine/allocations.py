"""The caller's arrays as allocations in global memory: eager, lazy, and those that overlap."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layoutsmt.errors import LayoutError
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.machine.memory import GlobalMemory, Segment, table
from layoutsmt.text import quote

MAX_ARRAY_BYTES = 1 << 44
_PAGE_BYTES = 1 << 14
_MALLOC_ALIGN_BYTES = 256


class LazyArray:
    """An array whose pages are made when a kernel first touches them, and then keep its stores.

    `fill(start, count)` returns those elements in flat order, or one value for them all.

    >>> huge = LazyArray(np.int64, (2**20, 2**20), lambda at, count: np.arange(at, at + count))
    >>> huge.read(2**39, 2).tolist()
    [549755813888, 549755813889]
    """

    def __init__(
        self, dtype: DTypeLike, shape: int | Iterable[int], fill: Callable[[int, int], ArrayLike]
    ) -> None:
        try:
            self.dtype = np.dtype(dtype)
        except (TypeError, ValueError):
            raise LayoutError(f"{quote(dtype)} is not a numpy dtype") from None
        check_dtype("a LazyArray", self.dtype)
        self.shape = integers("shape", shape, minimum=0)
        self.size, self.itemsize = math.prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize
        if self.nbytes > MAX_ARRAY_BYTES:
            raise LayoutError(f"an array has at most {MAX_ARRAY_BYTES >> 40} TiB")
        if not callable(fill):
            raise LayoutError(f"fill must be a function of (start, count), not {quote(fill)}")
        self._fill = fill
        # Pages lie in one pool, in the order of their first use, so an access is one gather.
        self.pool: Bytes = np.empty(0, np.uint8)
        self._slots: dict[int, int] = {}

    def read(self, start: int, count: int) -> Array:
        """Returns a copy of `count` elements in flat order, with what kernels have stored."""
        if not 0 <= start <= start + count <= self.size:
            raise LayoutError(f"{count} elements from {start} are not within {self.size}")
        places = self.locate(np.arange(start * self.itemsize, (start + count) * self.itemsize))
        return self.pool[places].view(self.dtype)

    def locate(self, offsets: Addresses) -> Addresses:
        """Converts byte offsets in the array to offsets in `pool`, which may be replaced."""
        pages, which = np.unique(offsets // _PAGE_BYTES, return_inverse=True)
        slots = np.array([self._slot(page) for page in pages.tolist()], np.int64)
        return slots[which] * _PAGE_BYTES + offsets % _PAGE_BYTES

    def _slot(self, page: int) -> int:
        if page not in self._slots:
            data, start = self._page_bytes(page), len(self._slots) * _PAGE_BYTES
            if start == len(self.pool):
                grown = np.empty(max(2 * start, _PAGE_BYTES), np.uint8)
                grown[:start], self.pool = self.pool, grown
            self.pool[start : start + len(data)] = data
            self._slots[page] = len(self._slots)
        return self._slots[page]

    def _page_bytes(self, page: int) -> Bytes:
        first, skipped = divmod(page * _PAGE_BYTES, self.itemsize)
        count = min(ceil_div(skipped + _PAGE_BYTES, self.itemsize), self.size - first)
        elements, values = np.empty(count, self.dtype), self._fill(first, count)
        try:
            elements[:] = values
        except (TypeError, ValueError, OverflowError) as error:
            wanted = f"{count} values of {self.dtype}"
            raise LayoutError(f"fill({first}, {count}) must give {wanted}: {error}") from None
        return elements.view(np.uint8)[skipped : skipped + _PAGE_BYTES]


Storage = Array | LazyArray


@dataclass(frozen=True, slots=True, eq=False)
class Pointer:
    """A pointer into an array, whose bounds it keeps, or to a tuple: a struct in global memory."""

    target: Storage | tuple[Any, ...]
    offset_bytes: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.target, np.ndarray | LazyArray | tuple):
            kind = type(self.target).__name__
            raise LayoutError(f"a Pointer's target must be an array or a tuple, not {kind}")
        offset = self.offset_bytes
        if not isinstance(offset, int | np.integer) or abs(int(offset)) > MAX_ARRAY_BYTES:
            raise LayoutError(f"a Pointer's offset cannot be {quote(offset)} bytes")
        object.__setattr__(self, "offset_bytes", int(offset))


class _LazySegment(Segment):
    def __init__(self, name: str, base: int, array: LazyArray) -> None:
        super().__init__(name, base, np.empty(0, np.uint8))
        self.size_bytes = array.nbytes
        self._array = array

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        rows = self._pool_rows(addresses, width_bytes)
        return table(self._array.pool, width_bytes).take(rows, axis=0)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        rows = self._pool_rows(addresses, values.shape[1])
        table(self._array.pool, values.shape[1])[rows] = values

    def _pool_rows(self, addresses: Addresses, width_bytes: int) -> Addresses:
        return self._array.locate(self.rows(addresses, width_bytes) * width_bytes) // width_bytes


def allocate(memory: GlobalMemory, named: Iterable[tuple[str, Storage]]) -> dict[int, int]:
    """Maps the arrays with no copy, and returns their addresses by their `id`.

    Views whose ranges of bytes overlap are one allocation, as they would be on a GPU.
    """
    arrays: dict[int, tuple[str, Storage]] = {}
    for name, array in named:
        check_dtype(name, array.dtype)
        arrays.setdefault(id(array), (name, array))
    groups = _overlapping(x for _, x in arrays.values() if isinstance(x, np.ndarray))
    addresses: dict[int, int] = {}
    for key, (name, array) in arrays.items():
        if isinstance(array, LazyArray):
            addresses[key] = memory.add(_LazySegment(name, memory.next_base, array))
        elif key not in addresses:
            views = groups[key]
            names = {_span(x): arrays[id(x)][0] for x in reversed(views)}
            data = _covering_bytes(views)
            base = memory.map(" and ".join(names[span] for span in sorted(names)), data)
            addresses |= {id(x): base + _span(x)[0] - _span(data)[0] for x in views}
    return addresses


def _span(array: Array) -> tuple[int, int]:
    """Returns the host addresses at which an array with no negative stride starts and ends."""
    start = array.ctypes.data
    last = sum((n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True))
    return start, start + (last + array.itemsize if array.size else 0)


def _overlapping(arrays: Iterable[Array]) -> dict[int, list[Array]]:
    """Returns, by each array's `id`, all that it overlaps, directly or through others."""
    groups: dict[int, list[Array]] = {}
    group: list[Array] = []
    group_end = 0
    for array in sorted(arrays, key=_span):
        start, end = _span(array)
        if start >= group_end:
            group = []
        group_end = max(group_end, end)
        groups[id(array)] = group if array.size else []
        groups[id(array)].append(array)
    return groups


def _covering_bytes(views: list[Array]) -> Bytes:
    starts, ends = zip(*map(_span, views), strict=True)
    start, owner = min(starts), views[0]
    if start != max(starts):
        # They cannot all be aligned, so each gets the alignment that it has in their array.
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        start -= max(start - owner.ctypes.data, 0) % _MALLOC_ALIGN_BYTES
    is_read_only = not any(view.flags.writeable for view in views)
    interface = {"data": (start, is_read_only), "shape": (max(ends) - start,), "typestr": "|u1"}
    # The result refers to this namespace, which keeps the views' memory alive.
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}, views=views))


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or not dtype.isnative or not dtype.itemsize:
        raise LayoutError(f"{name} has the dtype {dtype}, which a GPU cannot read")


def integers(name: str, values: object, minimum: int) -> tuple[int, ...]:
    """Checks extents or strides, of which a single one may be given bare."""
    items = tuple(values) if isinstance(values, Iterable) else (values,)
    if not all(isinstance(item, int | np.integer) and item >= minimum for item in items):
        raise LayoutError(f"the {name} is {quote(values)}; give integers of at least {minimum}")
    return tuple(map(int, items))
