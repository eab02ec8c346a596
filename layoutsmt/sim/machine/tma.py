"""Tensor maps, and the shared-memory swizzle of TMA and wgmma (PTX ISA, "Swizzling Modes")."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import le, mul
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError, require
from layoutsmt.integers import ceil_div
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.types import DTYPES, Addresses, Array, Bytes, poison
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.machine.global_port import GlobalPort
from layoutsmt.sim.machine.im2col import MAX_PIXELS, PixelBox
from layoutsmt.sim.machine.memory import table
from layoutsmt.text import quote

# TMA and wgmma move shared memory in chunks of this size, and a swizzle only permutes chunks.
CHUNK_BYTES = 16
_LINE_BYTES = 128
TENSOR_MAP_BYTES, TENSOR_MAP_ALIGN_BYTES = 128, 64
# The limits of cuTensorMapEncodeTiled.
MAX_RANK = 5
_MAX_EXTENT = 2**32
_STRIDE_LIMIT_BYTES = 2**40
_MAX_BOX_EXTENT = 256
_MAX_ELEMENT_STRIDE = 8
# The types narrower than a byte, each with an element's bits in global and in shared memory. Where
# those differ, every 16 elements are padded to a chunk, and a box's row has 128.
PACKED_BITS = {"b4x16": (4, 4), "b4x16_p64": (4, 8), "b6x16_p32": (6, 8)}
_PADDED_ROW_ELEMENTS, _PADDED_ALIGN_BYTES = 128, 32
# The same by the names of `CUtensorMapDataType`, in its order.
PACKINGS = dict(zip(("16U4_ALIGN8B", "16U4_ALIGN16B", "16U6_ALIGN16B"), PACKED_BITS, strict=True))
# The codes of `tensormap.replace`, whose order is not the driver's. None is not modelled.
_CODES: dict[str, Sequence[Any]] = {
    "rank": range(1, MAX_RANK + 1),
    "elemtype": (
        *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", None, "f64", "bf16"),
        *(None, None, *PACKED_BITS),
    ),
    "interleave_layout": (False, None, None),
    "swizzle_mode": (0, 32, 64, 128, None),
    "fill_mode": (False, True),
    "swizzle_atomicity": (CHUNK_BYTES, 32, None, 64),
}

# A map is opaque, so its format is our own. Fields have the names of `tensormap.replace`, and axes
# go innermost first. Host code for old drivers clears a bit in the second word, so most is unused.
_MARKS = _TILED, _IM2COL, _REPLACED = b"TiledMap", b"Im2colMp", b"Replaced"
_FORMAT = np.dtype(
    [
        ("mark", "S8"),
        ("unused", "V7"),
        ("global_address", "u8", 1),
        ("global_dim", "u8", MAX_RANK),
        ("global_stride", "u8", MAX_RANK - 1),
        ("box_dim", "u2", MAX_RANK),
        *((name, "i2", MAX_RANK - 2) for name in PixelBox._fields),
        ("element_stride", "u1", MAX_RANK),
        *((name, "u1", 1) for name in _CODES),
    ]
)


def swizzled(addresses: Addresses, swizzle_bytes: int, atom_bytes: int = CHUNK_BYTES) -> Addresses:
    """XORs each atom's number with that of its 128-byte line, modulo the atoms in a span.

    The hardware reads the line from the absolute address, not from the offset in a tile.
    """
    if not swizzle_bytes:
        return addresses
    return addresses ^ (addresses // _LINE_BYTES % (swizzle_bytes // atom_bytes) * atom_bytes)


class GlobalChunks(NamedTuple):
    """The global side of a bulk copy: the address of each 16 bytes of shared memory.

    A box that leaves its tensor has `held_bytes`: how much of each chunk is inside. So does one
    whose chunks are padding after their `data_bytes`. `port` gives global memory for a number of
    addresses.
    """

    addresses: Addresses
    held_bytes: Array | None = None
    element_bytes: int = 1
    nan_fill: bool = False
    data_bytes: int = CHUNK_BYTES

    @property
    def size_bytes(self) -> int:
        """What an mbarrier counts: the filling outside the tensor, but no padding."""
        return len(self.addresses) * self.data_bytes

    @property
    def stored(self) -> Array:
        """Flags the bytes of each chunk that a store uses."""
        return np.arange(CHUNK_BYTES) * self.data_bytes < CHUNK_BYTES * self.held[:, None]

    @property
    def held(self) -> Array:
        whole = self.held_bytes is None
        return np.full(len(self.addresses), CHUNK_BYTES) if whole else np.asarray(self.held_bytes)

    def load(self, port: Callable[[int], GlobalPort]) -> Bytes:
        size_bytes = len(self.addresses) * CHUNK_BYTES
        # The manuals do not say which NaN it is, and poison is one in every format.
        values = poison(size_bytes) if self.nan_fill else np.zeros(size_bytes, np.uint8)
        for rows, addresses, width_bytes in self._pieces():
            table(values, width_bytes)[rows] = port(len(addresses)).load(addresses, width_bytes)
        if self.data_bytes < CHUNK_BYTES:
            table(values, CHUNK_BYTES)[:, self.data_bytes :] = poison(CHUNK_BYTES - self.data_bytes)
        return table(values, CHUNK_BYTES)

    def store(self, port: Callable[[int], GlobalPort], values: Bytes) -> list[Callable[[], None]]:
        """Starts the writes, and returns what completes each."""
        if self.data_bytes < CHUNK_BYTES:
            # This is `.b6p2x16`: unlike a load, a store has a byte of shared memory for each fp6.
            bits = np.unpackbits(values[..., None], axis=2, count=6, bitorder="little")
            packed = np.packbits(bits.reshape(len(values), -1), axis=1, bitorder="little")
            values = np.pad(packed, ((0, 0), (0, CHUNK_BYTES - self.data_bytes)))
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


def joined(boxes: Sequence[GlobalChunks]) -> GlobalChunks:
    """Puts the boxes of one map end to end."""
    if len(boxes) == 1:
        return boxes[0]
    clipped = next((x for x in boxes if x.held_bytes is not None), None)
    addresses = np.concatenate([x.addresses for x in boxes])
    if not clipped:
        return GlobalChunks(addresses)
    return clipped._replace(addresses=addresses, held_bytes=np.concatenate([x.held for x in boxes]))


class TmaDescriptor(NamedTuple):
    """What the 128 bytes of a map say. Axes go outermost first, and the last has no stride.

    An im2col map has a `pixel_box`, and its `box` is (pixels, channels).
    """

    address: int
    type_name: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle_bytes: int
    nan_fill: bool
    pixel_box: PixelBox | None
    swizzle_atom_bytes: int = CHUNK_BYTES

    @property
    def packing(self) -> str:
        """The driver's name for a type narrower than a byte, or else ""."""
        return next((name for name, x in PACKINGS.items() if x == self.type_name), "")

    @property
    def element_bytes(self) -> int:
        """The size of an element of its array, which for a packed type is one of bytes."""
        return 1 if self.type_name in PACKED_BITS else DTYPES[self.type_name].itemsize

    @property
    def global_bits(self) -> int:
        return self._bits[0]

    @property
    def shared_bits(self) -> int:
        return self._bits[1]

    @property
    def _bits(self) -> tuple[int, int]:
        return PACKED_BITS.get(self.type_name) or (8 * self.element_bytes, 8 * self.element_bytes)

    @property
    def is_padded(self) -> bool:
        return self.global_bits != self.shared_bits

    @property
    def column_step(self) -> int:
        """What a box's innermost coordinate must be a multiple of."""
        return _PADDED_ROW_ELEMENTS if self.is_padded else 8 * CHUNK_BYTES // self.global_bits

    @property
    def row_bytes(self) -> int:
        """The size of a box's row in shared memory."""
        return ceil_div(self.box[-1] * self.shared_bits, 8)

    @property
    def box_bytes(self) -> int:
        """The size of a box in shared memory."""
        extents = self.box if self.pixel_box else map(ceil_div, self.box, self.element_strides)
        return math.prod(extents) * self.shared_bits // 8

    def check(self) -> None:
        """Refuses what cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col would."""
        rank, box = len(self.shape), self.box
        _require_extents("the tensor is", self.shape, rank, _MAX_EXTENT)
        _require_extents("the element strides are", self.element_strides, rank, _MAX_ELEMENT_STRIDE)
        if self.pixel_box:
            self.pixel_box.check(self.shape[1:-1])
            require(
                len(box) == 2 and 0 < box[0] <= MAX_PIXELS and 0 < box[1] <= _MAX_BOX_EXTENT,
                f"the box is {quote(box)}; give 1 to {MAX_PIXELS} pixels, "
                f"and 1 to {_MAX_BOX_EXTENT} channels",
            )
        else:
            _require_extents("the box is", box, rank, _MAX_BOX_EXTENT)
        for axis, stride in enumerate(self.strides_bytes):
            if not 0 <= stride < _STRIDE_LIMIT_BYTES or stride % CHUNK_BYTES:
                what = "rows" if axis == rank - 2 else f"slices along axis {axis}"
                raise LayoutError(
                    f"the {what} of a tensor map's array are {stride} bytes apart; "
                    f"that must be a multiple of {CHUNK_BYTES}, from 0 to below 2^40"
                )
        if excess := self.address % CHUNK_BYTES:
            raise LayoutError(f"the tensor starts {excess} bytes past a multiple of {CHUNK_BYTES}")
        if self.type_name in PACKED_BITS:
            self._check_packed()
        row_bytes = self.row_bytes
        row = f"a row of the box has {row_bytes} bytes"
        require(not row_bytes % CHUNK_BYTES, f"{row}; it must be a multiple of {CHUNK_BYTES}")
        if 0 < (swizzle_bytes := self.swizzle_bytes) < row_bytes:
            raise LayoutError(f"{row}; it must not be wider than the {swizzle_bytes}-byte swizzle")
        if self.nan_fill and "f" not in self.type_name:
            raise LayoutError(f"elements of type {self.type_name} cannot be filled with NaN")
        if self.swizzle_atom_bytes != CHUNK_BYTES and self.swizzle_bytes != _LINE_BYTES:
            raise LayoutError(f"atoms of {self.swizzle_atom_bytes} bytes need the 128-byte swizzle")

    def _check_packed(self) -> None:
        name, step = f"a map of {self.packing}", _PADDED_ROW_ELEMENTS if self.is_padded else 2
        for what, extent in (("tensor", self.shape[-1]), ("box", self.box[-1])):
            cause = f"the rows of the {what} have {extent} elements"
            require(not extent % step, f"{cause}; {name} needs a multiple of {step}")
        if self.is_padded:
            cause = f"the rows of the box have {self.box[-1]} elements"
            require(self.box[-1] == step, f"{cause}; {name} needs {step}")
            require(
                not any(x % _PADDED_ALIGN_BYTES for x in (self.address, *self.strides_bytes)),
                f"{name} needs its address and strides aligned to {_PADDED_ALIGN_BYTES} bytes",
            )

    def encode(self) -> bytes:
        self._check_modelled()
        record = np.zeros((), _FORMAT)
        record["mark"] = _IM2COL if self.pixel_box else _TILED
        record["global_address"] = self.address % 2**64
        axes = {
            "global_dim": self.shape,
            "global_stride": self.strides_bytes,
            "box_dim": self.box,
            "element_stride": self.element_strides,
        }
        for name, values in (axes | (self.pixel_box._asdict() if self.pixel_box else {})).items():
            record[name][: len(values)] = values[::-1]
        modes = False, self.swizzle_bytes, self.nan_fill, self.swizzle_atom_bytes
        coded = len(self.shape), self.type_name, *modes
        for (name, meanings), value in zip(_CODES.items(), coded, strict=True):
            record[name] = meanings.index(value)
        return record.tobytes()

    @staticmethod
    @lru_cache(maxsize=256)
    def decode(data: bytes) -> "TmaDescriptor":
        record = np.frombuffer(data, _FORMAT)[0]
        if record["mark"] not in _MARKS:
            raise LayoutError("the bytes come from neither a TensorMap nor tensormap.replace")

        def meaning(name: str) -> Any:
            code = int(record[name][0])
            require(code < len(_CODES[name]), f"its {name} is unset or out of range")
            if _CODES[name][code] is None:
                raise UnsupportedPtxError(f"a tensor map whose {name} is {code} is not supported")
            return _CODES[name][code]

        def axes(name: str, count: int) -> tuple[int, ...]:
            return tuple(record[name][:count][::-1].tolist())

        rank, type_name, _, swizzle_bytes, nan_fill, atom_bytes = map(meaning, _CODES)
        is_im2col = record["mark"] == _IM2COL
        found = TmaDescriptor(
            int(record["global_address"].view(np.int64)[0]),
            type_name,
            axes("global_dim", rank),
            axes("global_stride", rank - 1),
            axes("box_dim", 2 if is_im2col else rank),
            axes("element_stride", rank),
            swizzle_bytes,
            nan_fill,
            PixelBox(axes("lower", rank - 2), axes("upper", rank - 2)) if is_im2col else None,
            atom_bytes,
        )
        found._check_modelled()
        return found

    def chunks(self, corner: Sequence[int], tap: Sequence[int]) -> GlobalChunks:
        """Returns where each 16 bytes of a box lie, in row-major order. `tap` is for im2col."""
        (*start, column), (*shape, width), bits = corner, self.shape, self.global_bits
        start_bytes, data_bytes = column * bits // 8, CHUNK_BYTES * bits // self.shared_bits
        # The PTX ISA says so only of padded types. Of the others, Triton and TileLang report an
        # illegal instruction from hardware.
        if column % self.column_step:
            raise FatalFaultError(
                "misaligned",
                f"TMA's innermost coordinate is {column}, or {column * bits / 8:.10g} bytes, which "
                f"is not a multiple of {self.column_step * bits // 8}",
            )
        steps, ends = self.element_strides[:-1], map(sum, zip(corner, self.box, strict=False))
        is_plain = not (self.pixel_box or self.is_padded)
        if is_plain and min(corner) >= 0 and all(map(le, ends, self.shape)):
            first = sum(map(mul, start, self.strides_bytes)) + start_bytes
            return GlobalChunks(_box_addresses(self) + first)
        if self.pixel_box:
            rows = self.pixel_box.pixels(shape[1:], steps[1:], start, tap, self.box[0])
        else:
            spans = map(np.arange, start, np.add(start, self.box[:-1]), steps)
            rows = [indices[..., None] for indices in np.ix_(*spans)]
        offsets = start_bytes + np.arange(0, self.box[-1] * bits // 8, data_bytes)
        addresses = self.address + offsets
        held_bytes = (width * bits // 8 - offsets).clip(0, data_bytes) * (offsets >= 0)
        for indices, extent, stride_bytes in zip(rows, shape, self.strides_bytes, strict=True):
            addresses = addresses + indices * stride_bytes
            held_bytes = held_bytes * ((indices >= 0) & (indices < extent))
        if held_bytes.min() == CHUNK_BYTES:
            return GlobalChunks(addresses.ravel())
        piece_bytes = math.gcd(data_bytes, CHUNK_BYTES) if self.is_padded else self.element_bytes
        clipping = held_bytes.ravel(), piece_bytes, self.nan_fill, data_bytes
        return GlobalChunks(addresses.ravel(), *clipping)

    def _check_modelled(self) -> None:
        """Also refuses the valid maps for which the manuals do not say where a box's bytes go."""
        self.check()
        if self.swizzle_bytes > (row_bytes := self.row_bytes):
            raise UnsupportedPtxError(
                f"a box whose rows ({row_bytes} bytes) are narrower than its "
                f"swizzle ({self.swizzle_bytes}) is not modelled; make them equal"
            )
        if self.element_strides[-1] != 1:
            raise UnsupportedPtxError("an innermost element stride other than 1 is not modelled")
        if self.pixel_box and self.element_strides[0] != 1:
            raise UnsupportedPtxError("an im2col map that skips images is not modelled")


@lru_cache(maxsize=256)
def _box_addresses(tensor: TmaDescriptor) -> Addresses:
    """Returns the chunks of the box at the origin. Any other inside the tensor is a shift of it."""
    addresses = tensor.address + np.arange(0, tensor.row_bytes, CHUNK_BYTES)
    axes = zip(tensor.box, tensor.element_strides, tensor.strides_bytes, strict=False)
    for extent, step, stride_bytes in reversed(list(axes)):
        addresses = np.add.outer(np.arange(0, extent, step) * stride_bytes, addresses).ravel()
    return addresses


def _require_extents(what: str, values: Sequence[int], rank: int, most: int) -> None:
    if len(values) != rank or not all(1 <= value <= most for value in values):
        wanted = "(rows, columns)" if rank == 2 else f"one for each of {rank} dimensions"
        raise LayoutError(f"{what} {quote(values)}; give {wanted}, each from 1 to {most}")


def element_type(code: int) -> str:
    """Names a type by its code in `tensormap.replace`."""
    if not (name := dict(enumerate(_CODES["elemtype"])).get(code)):
        raise UnsupportedPtxError(f"a tensor map whose elemtype is {code} is not supported")
    return str(name)


def replaced(data: Bytes, field: str, axis: int, value: int) -> Bytes:
    """Runs `tensormap.replace` on a map's bytes. A value that is too large stays invalid."""
    record = data.reshape(-1).view(_FORMAT).copy()
    if record["mark"][0] not in _MARKS:
        record["swizzle_atomicity"] = 0  # Code for sm_90 has no such field to set.
    record["mark"] = _REPLACED
    record[field][0, axis : axis + 1] = min(value, np.iinfo(record[field].dtype).max)
    return record.view(np.uint8).reshape(data.shape)


def is_from_device(data: bytes) -> bool:
    """Whether `tensormap.replace` has built or changed a map."""
    return data.startswith(_REPLACED)
