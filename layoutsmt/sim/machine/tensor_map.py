"""The argument that stands for a `CUtensorMap`, until its array has an address."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.errors import LayoutError, require, unknown_name
from layoutsmt.sim.machine.allocations import LazyArray, Pointer
from layoutsmt.sim.machine.im2col import PixelBox
from layoutsmt.sim.machine.tma import CHUNK_BYTES, MAX_RANK, PACKED_BITS, PACKINGS, TmaDescriptor
from layoutsmt.text import quote

_TYPE_OF_DTYPE = {"int32": "s32", "int64": "s64", "bfloat16": "bf16"} | {
    f"float{bits}": f"f{bits}" for bits in (16, 32, 64)
}


@dataclass(frozen=True, slots=True, eq=False)
class TensorMap:
    """A kernel argument that stands for a `CUtensorMap`, of one to five dimensions.

    `array` is a numpy array, or a view of one whose rows are contiguous. `box` is in the array's
    own axis order, such as (rows, columns). The part of a box that lies outside the tensor loads
    as zeros, or as NaN with `nan_fill`, and is not stored.

    `shape` and `strides`, in elements, replace those of a contiguous array. `element_strides` has
    a box take every nth element along each axis. All three are filled in if they are left out.

    `lower_corner` and `upper_corner` make it an im2col map, as of an array (N, H, W, C). They have
    an offset for each spatial axis, `box` is (pixels, channels), and `element_strides` has the
    convolution's strides.

    With a `packing`, such as "16U4_ALIGN8B", the array's bytes hold fp4 or fp6 end to end. `box`
    and the kernel's coordinates count those, and `shape` and `strides` still count bytes.
    `swizzle_atom_bytes` of 32 or 64 picks that variant of the 128-byte swizzle.
    """

    array: Any
    box: tuple[int, ...]
    swizzle_bytes: int = 0
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    element_strides: tuple[int, ...] = ()
    nan_fill: bool = False
    lower_corner: tuple[int, ...] = ()
    upper_corner: tuple[int, ...] = ()
    packing: str = ""
    swizzle_atom_bytes: int = CHUNK_BYTES

    def __post_init__(self) -> None:
        swizzle_bytes = self.swizzle_bytes
        if not isinstance(swizzle_bytes, int | np.integer) or swizzle_bytes not in (0, 32, 64, 128):
            raise LayoutError(f"swizzle_bytes is {quote(swizzle_bytes)}; use 0, 32, 64 or 128")
        fill_in = partial(object.__setattr__, self)
        fill_in("swizzle_bytes", int(swizzle_bytes))
        atom_bytes = self.swizzle_atom_bytes
        if not isinstance(atom_bytes, int | np.integer) or atom_bytes not in (16, 32, 64):
            raise LayoutError(f"a swizzle's atom has {quote(atom_bytes)} bytes; use 16, 32 or 64")
        packing = str(self.packing).strip().upper().removeprefix("CU_TENSOR_MAP_DATA_TYPE_")
        if packing and packing not in PACKINGS:
            raise unknown_name("packing", str(self.packing), PACKINGS)
        fill_in("packing", packing)
        for name in ("box", "shape", "strides", "element_strides", "lower_corner", "upper_corner"):
            fill_in(name, _integers(name, getattr(self, name)))
        shape, strides = self._geometry()
        fill_in("shape", shape)
        fill_in("strides", strides)
        fill_in("element_strides", self.element_strides or (1,) * len(shape))
        self.at(self._start[1]).check()

    def at(self, address: int) -> TmaDescriptor:
        """Returns the map of a tensor whose first element has this address."""
        dtype, corners = self._start[0].dtype, PixelBox(self.lower_corner, self.upper_corner)
        type_name = _TYPE_OF_DTYPE.get(dtype.name, f"u{8 * dtype.itemsize}")
        *shape, width = self.shape
        if self.packing:
            require(dtype.itemsize == 1, f"a map of {self.packing} needs an array of bytes")
            type_name = PACKINGS[self.packing]
            width, spare_bits = divmod(8 * width, PACKED_BITS[type_name][0])
            require(not spare_bits, f"a row of {self.shape[-1]} bytes holds no whole count of fp6")
        strides_bytes = tuple(x * dtype.itemsize for x in self.strides[:-1])
        tensor = address, type_name, (*shape, width), strides_bytes
        box = self.box, self.element_strides, self.swizzle_bytes, bool(self.nan_fill)
        pixel_box = corners if any(corners) else None
        return TmaDescriptor(*tensor, *box, pixel_box, int(self.swizzle_atom_bytes))

    @property
    def _start(self) -> tuple[Any, int]:
        given = self.array
        return (given.target, given.offset_bytes) if isinstance(given, Pointer) else (given, 0)

    def _geometry(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        array, offset_bytes = self._start
        if not isinstance(array, np.ndarray | LazyArray) or not array.size:
            raise LayoutError("a tensor map needs an array that is not empty")
        if array.itemsize not in (1, 2, 4, 8) or array.dtype.hasobject or not array.dtype.isnative:
            raise LayoutError(f"a tensor map cannot hold elements of type {array.dtype}")
        shape = self.shape or array.shape
        if not 1 <= len(shape) <= MAX_RANK:
            raise LayoutError(f"a tensor map has 1 to {MAX_RANK} dimensions, not {len(shape)}")
        dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        strides = self.strides or dense
        if len(strides) != len(shape):
            raise LayoutError(f"the shape has {len(shape)} extents, and {len(strides)} strides")
        if isinstance(array, np.ndarray) and not array.flags.c_contiguous:
            if self.shape or self.strides or offset_bytes:
                raise LayoutError("a shape, strides or an offset needs a C-contiguous array")
            if any(stride % array.itemsize for stride in array.strides):
                raise LayoutError("a tensor map's strides must be whole elements")
            strides = tuple(stride // array.itemsize for stride in array.strides)
        else:
            last = sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))
            end = offset_bytes + (last + 1) * array.itemsize
            if offset_bytes < 0 or end > array.nbytes:
                spanned = f"the tensor spans bytes {offset_bytes} to {end}"
                raise LayoutError(f"{spanned}, and its array has {array.nbytes}")
        if strides[-1] != 1 and shape[-1] > 1:
            raise LayoutError("the rows of a tensor map's array must be contiguous")
        # numpy gives any stride at all to an axis of one element.
        pairs = zip(shape, strides[:-1], strict=False)
        kept = (
            0 if n == 1 and (x < 0 or x * array.itemsize % CHUNK_BYTES) else x for n, x in pairs
        )
        return shape, (*kept, 1)


def _integers(name: str, values: object) -> tuple[int, ...]:
    """Converts a sequence of integers, or a bare one, to a tuple."""
    items = tuple(values) if isinstance(values, Iterable) else (values,)
    if not all(isinstance(item, int | np.integer) for item in items):
        raise LayoutError(f"the {name} is {quote(values)}; give integers")
    return tuple(map(int, items))
