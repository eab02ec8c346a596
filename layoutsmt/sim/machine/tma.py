"""Tensor maps, and the shared-memory swizzle of TMA and wgmma (PTX ISA, "Swizzling Modes")."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.types import DTYPES, Addresses, Array, Bytes, poison
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.machine.allocations import LazyArray, Pointer, integers
from layoutsmt.sim.machine.global_port import GlobalPort
from layoutsmt.sim.machine.memory import table
from layoutsmt.text import quote

# TMA and wgmma move shared memory in chunks of this size, and a swizzle only permutes chunks.
CHUNK_BYTES = 16
_LINE_BYTES = 128
TENSOR_MAP_BYTES = 128
# The limits of cuTensorMapEncodeTiled.
MAX_RANK = 5
_MAX_EXTENT = 2**32
_STRIDE_LIMIT_BYTES = 2**40
_MAX_BOX_EXTENT = 256
_MAX_ELEMENT_STRIDE = 8
# These are in the order of their codes in `tensormap.replace`, which is not the driver's order.
_SWIZZLE_BYTES = (0, 32, 64, 128)
_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16")
_LAST_TYPE_CODE = 15
_TYPE_OF_DTYPE = {"int32": "s32", "int64": "s64", "bfloat16": "bf16"} | {
    f"float{bits}": f"f{bits}" for bits in (16, 32, 64)
}

# A map is opaque, so its format is our own. Fields have the names and the codes of
# `tensormap.replace`, and axes go innermost first. Host code for old drivers clears a bit in the
# second word, so that holds nothing.
_MARK = b"TiledMap"
_FORMAT = np.dtype(
    [
        ("mark", "S8"),
        ("unused", "V8"),
        ("global_address", "u8", 1),
        *((name, "u8", MAX_RANK) for name in ("global_dim", "global_stride")),
        ("box_dim", "u2", MAX_RANK),
        ("element_stride", "u1", MAX_RANK),
        *((name, "u1", 1) for name in ("rank", "elemtype", "interleave_layout", "fill_mode")),
        *((name, "u1", 1) for name in ("swizzle_mode", "swizzle_atomicity")),
        ("end", "V3"),
    ]
)


def swizzled(addresses: Addresses, swizzle_bytes: int) -> Addresses:
    """XORs each chunk's number with that of its 128-byte line, modulo the chunks in a span.

    The hardware reads the line from the absolute address, not from the offset in a tile.
    """
    if not swizzle_bytes:
        return addresses
    chunks_per_span = swizzle_bytes // CHUNK_BYTES
    return addresses ^ (addresses // _LINE_BYTES % chunks_per_span * CHUNK_BYTES)


class GlobalChunks(NamedTuple):
    """The global side of a bulk copy: the address of each 16 bytes.

    A box that leaves its tensor has `held_bytes`: how much of each chunk is inside. `port` gives
    global memory for a number of addresses.
    """

    addresses: Addresses
    held_bytes: Array | None = None
    element_bytes: int = 1
    nan_fill: bool = False

    def load(self, port: Callable[[int], GlobalPort]) -> Bytes:
        size_bytes = len(self.addresses) * CHUNK_BYTES
        # The manuals do not say which NaN it is, and poison is one in every format.
        values = poison(size_bytes) if self.nan_fill else np.zeros(size_bytes, np.uint8)
        for rows, addresses, width_bytes in self._pieces():
            table(values, width_bytes)[rows] = port(len(addresses)).load(addresses, width_bytes)
        return table(values, CHUNK_BYTES)

    def store(self, port: Callable[[int], GlobalPort], values: Bytes) -> list[Callable[[], None]]:
        """Starts the writes, and returns what completes each."""
        return [
            port(len(addresses)).store_async(addresses, values.reshape(-1, width_bytes)[rows])
            for rows, addresses, width_bytes in self._pieces()
        ]

    def _pieces(self) -> Iterator[tuple[Array | slice, Addresses, int]]:
        """Yields the whole chunks, then the elements of those that the tensor's edge cuts."""
        if (held := self.held_bytes) is None:
            yield slice(None), self.addresses, CHUNK_BYTES
            return
        if (whole := held == CHUNK_BYTES).any():
            yield whole, self.addresses[whole], CHUNK_BYTES
        steps = np.arange(0, CHUNK_BYTES, self.element_bytes)
        if (cut := steps < held[:, None] % CHUNK_BYTES).any():
            yield cut.ravel(), (self.addresses[:, None] + steps)[cut], self.element_bytes


class TiledMap(NamedTuple):
    """What the 128 bytes of a map say. Axes go outermost first, and the last has no stride."""

    address: int
    type_name: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle_bytes: int
    nan_fill: bool

    @property
    def element_bytes(self) -> int:
        return DTYPES[self.type_name].itemsize

    @property
    def box_bytes(self) -> int:
        return math.prod(map(ceil_div, self.box, self.element_strides)) * self.element_bytes

    def check(self) -> None:
        """Refuses what cuTensorMapEncodeTiled would."""
        rank, row_bytes = len(self.shape), self.box[-1] * self.element_bytes
        if not all(1 <= extent <= _MAX_EXTENT for extent in self.shape):
            raise LayoutError(f"the tensor is {quote(self.shape)}; extents go from 1 to 2^32")
        for name, values, most in (
            ("the box is", self.box, _MAX_BOX_EXTENT),
            ("the element strides are", self.element_strides, _MAX_ELEMENT_STRIDE),
        ):
            if len(values) != rank or not all(1 <= value <= most for value in values):
                wanted = "(rows, columns)" if rank == 2 else f"one for each of {rank} dimensions"
                raise LayoutError(f"{name} {quote(values)}; give {wanted}, each from 1 to {most}")
        for axis, stride in enumerate(self.strides_bytes):
            if not 0 <= stride < _STRIDE_LIMIT_BYTES or stride % CHUNK_BYTES:
                what = "rows" if axis == rank - 2 else f"slices along axis {axis}"
                raise LayoutError(
                    f"the {what} of a tensor map's array are {stride} bytes apart; "
                    f"that must be a multiple of {CHUNK_BYTES}, from 0 to below 2^40"
                )
        if excess := self.address % CHUNK_BYTES:
            raise LayoutError(f"the tensor starts {excess} bytes past a multiple of {CHUNK_BYTES}")
        row = f"a row of the box has {row_bytes} bytes"
        if row_bytes % CHUNK_BYTES:
            raise LayoutError(f"{row}; it must be a multiple of {CHUNK_BYTES}")
        if 0 < (swizzle_bytes := self.swizzle_bytes) < row_bytes:
            raise LayoutError(f"{row}; it must not be wider than the {swizzle_bytes}-byte swizzle")
        if self.nan_fill and "f" not in self.type_name:
            raise LayoutError(f"elements of type {self.type_name} cannot be filled with NaN")

    def encode(self) -> bytes:
        self._check_modelled()
        record = np.zeros((), _FORMAT)
        record["mark"] = _MARK
        fields: dict[str, Sequence[int]] = {
            "global_address": [self.address % 2**64],
            "global_dim": self.shape,
            "global_stride": self.strides_bytes,
            "box_dim": self.box,
            "element_stride": self.element_strides,
            "rank": [len(self.shape) - 1],
            "elemtype": [_TYPES.index(self.type_name)],
            "swizzle_mode": [_SWIZZLE_BYTES.index(self.swizzle_bytes)],
            "fill_mode": [self.nan_fill],
        }
        for name, values in fields.items():
            record[name][: len(values)] = values[::-1]
        return record.tobytes()

    @staticmethod
    @lru_cache(maxsize=256)
    def decode(data: bytes) -> "TiledMap":
        record = np.frombuffer(data, _FORMAT)[0]
        if record["mark"] != _MARK:
            raise LayoutError("the bytes come from neither a TensorMap nor tensormap.replace")

        def code(name: str, modelled: int, last: int) -> int:
            if (value := int(record[name][0])) > last:
                raise LayoutError(f"its {name} is unset or out of range")
            if value >= modelled or (name == "elemtype" and _TYPES[value] not in DTYPES):
                raise UnsupportedPtxError(f"a tensor map whose {name} is {value} is not supported")
            return value

        def axes(name: str, count: int) -> tuple[int, ...]:
            return tuple(record[name][:count][::-1].tolist())

        rank = code("rank", MAX_RANK, MAX_RANK - 1) + 1
        code("interleave_layout", 1, 2)
        # Code for sm_90 cannot set the atomicity, so one that was never written is the default.
        if record["swizzle_atomicity"][0] <= 3:
            code("swizzle_atomicity", 1, 3)
        found = TiledMap(
            int(record["global_address"].view(np.int64)[0]),
            _TYPES[code("elemtype", len(_TYPES), _LAST_TYPE_CODE)],
            axes("global_dim", rank),
            axes("global_stride", rank - 1),
            axes("box_dim", rank),
            axes("element_stride", rank),
            _SWIZZLE_BYTES[code("swizzle_mode", len(_SWIZZLE_BYTES), 4)],
            bool(code("fill_mode", 2, 1)),
        )
        found._check_modelled()
        return found

    def chunks(self, corner: Sequence[int]) -> GlobalChunks:
        """Returns where each 16 bytes of a box lie, in row-major order."""
        if len(corner) != len(self.shape):
            message = f"TMA has {len(corner)} coordinates, for a map of rank {len(self.shape)}"
            raise FatalFaultError("out-of-bounds", message)
        element_bytes = self.element_bytes
        # Not in the PTX ISA. Triton and TileLang report an illegal instruction from hardware.
        if (start_bytes := corner[-1] * element_bytes) % CHUNK_BYTES:
            raise FatalFaultError(
                "misaligned",
                f"TMA's innermost coordinate is {corner[-1]}, or {start_bytes} bytes, which is "
                f"not a multiple of {CHUNK_BYTES}",
            )
        steps = *self.element_strides[:-1], CHUNK_BYTES // element_bytes
        spans = list(zip(corner, self.box, self.shape, steps, strict=True))
        indices = [np.arange(start, start + extent, step) for start, extent, _, step in spans]
        offsets = map(np.multiply, indices, (*self.strides_bytes, element_bytes))
        addresses = reduce(np.add.outer, offsets).ravel() + self.address
        if all(0 <= start <= limit - extent for start, extent, limit, _ in spans):
            return GlobalChunks(addresses)
        held = [(at >= 0) & (at < limit) for at, limit in zip(indices, self.shape, strict=True)]
        held[-1] = held[-1] * np.minimum(
            (self.shape[-1] - indices[-1]) * element_bytes, CHUNK_BYTES
        )
        held_bytes = reduce(np.multiply.outer, held).ravel()
        return GlobalChunks(addresses, held_bytes, element_bytes, self.nan_fill)

    def _check_modelled(self) -> None:
        """Also refuses the valid maps for which the manuals do not say where a box's bytes go."""
        self.check()
        if self.swizzle_bytes > (row_bytes := self.box[-1] * self.element_bytes):
            raise UnsupportedPtxError(
                f"a box whose rows ({row_bytes} bytes) are narrower than its "
                f"swizzle ({self.swizzle_bytes}) is not modelled; make them equal"
            )
        if self.element_strides[-1] != 1:
            raise UnsupportedPtxError("an innermost element stride other than 1 is not modelled")


def replaced(data: Bytes, field: str, axis: int, value: int) -> Bytes:
    """Runs `tensormap.replace` on a map's bytes. A value that is too large stays invalid."""
    record = data.reshape(-1).view(_FORMAT).copy()
    record["mark"] = _MARK
    record[field][0, axis] = min(value, np.iinfo(record[field].dtype).max)
    return record.view(np.uint8).reshape(data.shape)


@dataclass(frozen=True, slots=True, eq=False)
class TensorMap:
    """A kernel argument that stands for a `CUtensorMap`, of one to five dimensions.

    `array` is a numpy array or a view of one, a `LazyArray`, or a `Pointer` into either. `box` is
    in the array's own axis order, such as (rows, columns). The part of a box that lies outside the
    tensor loads as zeros, or as NaN with `nan_fill`, and is not stored.

    `shape` and `strides`, in elements, replace those of a contiguous array. `element_strides` has
    a box take every nth element along each axis. All three are filled in if they are left out.
    """

    array: Any
    box: tuple[int, ...]
    swizzle_bytes: int = 0
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    element_strides: tuple[int, ...] = ()
    nan_fill: bool = False

    def __post_init__(self) -> None:
        swizzle_bytes = self.swizzle_bytes
        if not isinstance(swizzle_bytes, int | np.integer) or swizzle_bytes not in _SWIZZLE_BYTES:
            raise LayoutError(f"swizzle_bytes is {quote(swizzle_bytes)}; use 0, 32, 64 or 128")
        shape, strides = self._geometry()
        steps = integers("element_strides", self.element_strides or (1,) * len(shape), minimum=1)
        box = integers("box", self.box, minimum=0) or (0,)
        checked = {"box": box, "shape": shape, "strides": strides, "element_strides": steps}
        for name, value in (checked | {"swizzle_bytes": int(swizzle_bytes)}).items():
            object.__setattr__(self, name, value)
        self.at(self._start[1]).check()

    def at(self, address: int) -> TiledMap:
        """Returns the map of a tensor whose first element has this address."""
        dtype = self._start[0].dtype
        type_name = _TYPE_OF_DTYPE.get(dtype.name, f"u{8 * dtype.itemsize}")
        strides_bytes = tuple(stride * dtype.itemsize for stride in self.strides[:-1])
        box = self.box, self.element_strides, self.swizzle_bytes, bool(self.nan_fill)
        return TiledMap(address, type_name, self.shape, strides_bytes, *box)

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
        shape = integers("shape", self.shape or array.shape, minimum=1)
        if not 1 <= len(shape) <= MAX_RANK:
            raise LayoutError(f"a tensor map has 1 to {MAX_RANK} dimensions, not {len(shape)}")
        dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        strides = integers("strides", self.strides or dense, minimum=0)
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
