"""Tensor maps, and the shared-memory swizzle of TMA and wgmma (PTX ISA, "Swizzling Modes")."""

from dataclasses import dataclass

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.text import quote

# TMA and wgmma move shared memory in chunks of this size, and a swizzle only permutes chunks.
CHUNK_BYTES = 16
_LINE_BYTES = 128
TENSOR_MAP_BYTES = 128
# The limits of cuTensorMapEncodeTiled.
_MAX_BOX_EXTENT = 256
_SWIZZLE_BYTES = (0, 32, 64, 128)
_ELEMENT_BYTES = (1, 2, 4, 8)

_Window = tuple[slice, ...]


def swizzled(addresses: Addresses, swizzle_bytes: int) -> Addresses:
    """XORs each chunk's number with that of its 128-byte line, modulo the chunks in a span.

    The hardware reads the line from the absolute address, not from the offset in a tile.
    """
    if not swizzle_bytes:
        return addresses
    chunks_per_span = swizzle_bytes // CHUNK_BYTES
    return addresses ^ (addresses // _LINE_BYTES % chunks_per_span * CHUNK_BYTES)


@dataclass(frozen=True, slots=True, eq=False)
class TensorMap:
    """A kernel argument that stands for a `CUtensorMap`.

    `box` is (rows, columns), in the array's own axis order. The part of a box that lies outside
    the array loads as zeros and is not stored.
    """

    array: Array
    box: tuple[int, int]
    swizzle_bytes: int = 0

    def __post_init__(self) -> None:
        _check_array(self.array)
        object.__setattr__(self, "box", _checked_box(self.box))
        swizzle_bytes = self.swizzle_bytes
        if not isinstance(swizzle_bytes, int | np.integer) or swizzle_bytes not in _SWIZZLE_BYTES:
            raise LayoutError(f"swizzle_bytes is {quote(swizzle_bytes)}; use 0, 32, 64 or 128")
        object.__setattr__(self, "swizzle_bytes", int(swizzle_bytes))
        row = f"a row of the box has {self.box_row_bytes} bytes"
        if self.box_row_bytes % CHUNK_BYTES:
            raise LayoutError(f"{row}; it must be a multiple of {CHUNK_BYTES}")
        if 0 < swizzle_bytes < self.box_row_bytes:
            raise LayoutError(f"{row}; it must not be wider than the {swizzle_bytes}-byte swizzle")

    @property
    def box_row_bytes(self) -> int:
        return self.box[1] * self.array.itemsize

    @property
    def box_bytes(self) -> int:
        return self.box[0] * self.box_row_bytes

    def shared_chunks(self, address: int) -> Addresses:
        """Returns where each 16 bytes of a box, in row-major order, lie in a tile at `address`."""
        dense = np.arange(address, address + self.box_bytes, CHUNK_BYTES, dtype=np.int64)
        return swizzled(dense, self.swizzle_bytes)

    def read_box(self, row: int, column: int) -> Bytes:
        box = np.zeros(self.box, self.array.dtype)
        in_array, in_box = self._overlap(row, column)
        box[in_box] = self.array[in_array]
        return box.view(np.uint8).reshape(-1, CHUNK_BYTES)

    def write_box(self, row: int, column: int, chunks: Bytes) -> None:
        if not self.array.flags.writeable:
            raise LayoutError("the kernel writes through a tensor map whose array is read-only")
        in_array, in_box = self._overlap(row, column)
        self.array[in_array] = chunks.view(self.array.dtype).reshape(self.box)[in_box]

    def _overlap(self, row: int, column: int) -> tuple[_Window, _Window]:
        in_array, in_box = [], []
        for start, extent, limit in zip((row, column), self.box, self.array.shape, strict=True):
            low = max(start, 0)
            high = max(min(start + extent, limit), low)
            in_array.append(slice(low, high))
            in_box.append(slice(low - start, high - start))
        return tuple(in_array), tuple(in_box)


def _check_array(array: object) -> None:
    if not isinstance(array, np.ndarray) or array.ndim != 2 or array.size == 0:
        raise LayoutError("a tensor map needs a two-dimensional numpy array that is not empty")
    if array.itemsize not in _ELEMENT_BYTES or array.dtype.hasobject or not array.dtype.isnative:
        raise LayoutError(f"a tensor map cannot hold elements of type {array.dtype}")
    pitch_bytes, step_bytes = array.strides
    if step_bytes != array.itemsize:
        raise LayoutError("the rows of a tensor map's array must be contiguous")
    if pitch_bytes <= 0 or pitch_bytes % CHUNK_BYTES:
        raise LayoutError(
            f"the rows of a tensor map's array are {pitch_bytes} bytes apart; "
            f"that must be a positive multiple of {CHUNK_BYTES}"
        )


def _checked_box(box: object) -> tuple[int, int]:
    match box:
        case (int() | np.integer() as rows, int() | np.integer() as columns):
            if 1 <= rows <= _MAX_BOX_EXTENT and 1 <= columns <= _MAX_BOX_EXTENT:
                return int(rows), int(columns)
    raise LayoutError(
        f"the box is {quote(box)}; give (rows, columns), each from 1 to {_MAX_BOX_EXTENT}"
    )
