"""The caller's arrays as allocations in global memory: eager, lazy, and those that overlap."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import ArrayLike, DTypeLike

from layoutsmt.errors import LayoutError, require
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.machine.memory import GlobalMemory, Segment

MAX_ARRAY_BYTES = 1 << 44
_PAGE_BYTES = 1 << 14
_MALLOC_ALIGN_BYTES = 256


class LazyArray:
    """An array whose pages are made when a kernel first touches them, and then keep its stores.

    `fill(start, count)` returns those elements in flat order, or one value for them all.
    """

    def __init__(
        self, dtype: DTypeLike, shape: int | tuple[int, ...], fill: Callable[[int, int], ArrayLike]
    ) -> None:
        self.dtype, self.fill = np.dtype(dtype), fill
        self.shape = shape if isinstance(shape, tuple) else (shape,)
        self.size, self.itemsize = math.prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize
        require(self.nbytes <= MAX_ARRAY_BYTES, f"an array has at most {MAX_ARRAY_BYTES >> 40} TiB")


Storage = Array | LazyArray


@dataclass(frozen=True, slots=True, eq=False)
class Pointer:
    """A pointer into an array, whose bounds it keeps, or to a tuple: a struct in global memory."""

    target: Storage | tuple[Any, ...]
    offset_bytes: int = 0


class _LazySegment(Segment):
    """`data` has a `LazyArray`'s pages in the order of their first use, so a load is one gather."""

    def __init__(self, name: str, base: int, array: LazyArray) -> None:
        super().__init__(name, base, np.empty(_PAGE_BYTES, np.uint8))
        self.size_bytes = array.nbytes
        self._array = array
        self._starts: dict[int, int] = {}

    def rows(self, addresses: Addresses, width_bytes: int) -> Addresses:
        pages, within = np.divmod(super().rows(addresses, width_bytes) * width_bytes, _PAGE_BYTES)
        pages, which = np.unique(pages, return_inverse=True)
        starts = np.array([self._start(page) for page in pages.tolist()], np.int64)
        return (starts[which] + within) // width_bytes

    def _start(self, page: int) -> int:
        """Returns the offset of a page in `data`, and makes the page if it is new."""
        if page not in self._starts:
            start = self._starts[page] = len(self._starts) * _PAGE_BYTES
            if start == len(self.data):
                self.data = np.pad(self.data, (0, start))
            array = self._array
            first, skipped = divmod(page * _PAGE_BYTES, array.itemsize)
            count = min(ceil_div(skipped + _PAGE_BYTES, array.itemsize), array.size - first)
            elements = np.empty(count, array.dtype)
            elements[:] = array.fill(first, count)
            data = elements.view(np.uint8)[skipped : skipped + _PAGE_BYTES]
            self.data[start : start + len(data)] = data
        return self._starts[page]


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
            names = {byte_bounds(x): arrays[id(x)][0] for x in reversed(views)}
            data = _covering_bytes(views)
            base = memory.map(" and ".join(names[span] for span in sorted(names)), data)
            addresses |= {id(x): base + x.ctypes.data - data.ctypes.data for x in views}
    return addresses


def _overlapping(arrays: Iterable[Array]) -> dict[int, list[Array]]:
    """Returns, by each array's `id`, all that it overlaps, directly or through others."""
    groups: dict[int, list[Array]] = {}
    group: list[Array] = []
    group_end = 0
    for array in sorted(arrays, key=byte_bounds):
        start, end = byte_bounds(array)
        if start >= group_end:
            group = []
        group_end = max(group_end, end)
        groups[id(array)] = group if array.size else []
        groups[id(array)].append(array)
    return groups


def _covering_bytes(views: list[Array]) -> Bytes:
    starts, ends = zip(*map(byte_bounds, views), strict=True)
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
