"""Device copies of numpy arrays, shared by all who hold the same array."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from layoutsmt.cuda.calls import call, clean_up
from layoutsmt.errors import LayoutError

Array = NDArray[Any]
_Span = tuple[int, int]


class DeviceArrays:
    """Keeps one copy on the device for each span of host memory, so a reshaped view shares it.

    The copy has the array's own strides: the gaps between a tensor map's rows travel with it.
    """

    def __init__(self) -> None:
        self._addresses: dict[_Span, int] = {}
        self._holders: Counter[_Span] = Counter()

    @contextmanager
    def hold(self, array: Array) -> Iterator[int]:
        """Yields the array's device address. The first holder uploads it, and the last frees it."""
        span = _span(array)
        if is_new := span not in self._addresses:
            # The driver refuses to allocate nothing, yet an empty array needs an address.
            self._addresses[span] = int(call("cuMemAlloc", max(span[1] - span[0], 1)))
        self._holders[span] += 1
        try:
            if is_new:
                self.upload(array)
            yield self._addresses[span]
        finally:
            self._holders -= Counter([span])
            if span not in self._holders:
                clean_up("cuMemFree", self._addresses.pop(span))

    def upload(self, array: Array) -> None:
        address, start, size_bytes = self._locate(array)
        if array.size:
            call("cuMemcpyHtoD", address, start, size_bytes)

    def download(self, array: Array) -> None:
        address, start, size_bytes = self._locate(array)
        if not array.flags.writeable:
            raise LayoutError("cannot download into a read-only array; pass a writeable one")
        if not array.flags.c_contiguous:
            # The gaps between the rows are not this array's to overwrite.
            staged = np.empty(size_bytes, np.uint8)
            call("cuMemcpyDtoH", staged.ctypes.data, address, size_bytes)
            array[...] = np.ndarray(array.shape, array.dtype, staged, strides=array.strides)
        elif array.size:
            call("cuMemcpyDtoH", start, address, size_bytes)

    def _locate(self, array: Array) -> tuple[int, int, int]:
        """Returns the array's device address, its host address, and the bytes that it spans."""
        start, end = span = _span(array)
        if span not in self._addresses:
            raise LayoutError("this array is not on the GPU; pass one of the kernel's arguments")
        return self._addresses[span], start, end - start


def are_aliased(first: Array, second: Array) -> bool:
    """Says whether two arrays share elements on the host, but would not on the device."""
    return _span(first) != _span(second) and np.shares_memory(first, second)


def _span(array: Array) -> _Span:
    if not isinstance(array, np.ndarray):
        raise LayoutError(f"expected a numpy array, not a {type(array).__name__}")
    if array.dtype.hasobject or not array.dtype.isnative:
        raise LayoutError(f"a GPU cannot read the dtype {array.dtype}; convert it with astype")
    if not array.flags.c_contiguous and min(array.strides) < 0:
        raise LayoutError("the array runs backwards; pass numpy.ascontiguousarray of it")
    start, end = byte_bounds(array)
    return start, end
