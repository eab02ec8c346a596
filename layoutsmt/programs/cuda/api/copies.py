"""Copies and fills, each checked against the allocations that it touches."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from layoutsmt.programs.cuda.api.kernels import variable_of
from layoutsmt.programs.cuda.api.streams import enqueue
from layoutsmt.programs.cuda.calls import (
    CallError,
    Extent,
    Int,
    PitchedPointer,
    Status,
    UnmodelledError,
    Unsigned,
    exports,
)
from layoutsmt.programs.cuda.context import Caller, Work
from layoutsmt.ptx.types import Bytes

# The values of `cudaMemcpyKind`.
_TO_DEVICE, _TO_HOST, _ON_DEVICE, _INFERRED = 1, 2, 3, 4
_SOURCE, _TARGET = "the source", "the destination"


class Pitched(NamedTuple):
    """One side of a copy: rows that start `pitch_bytes` apart, in slices of `rows` rows."""

    address: int
    pitch_bytes: int = 0
    rows: int = 0

    def span_bytes(self, extent: Extent) -> int:
        width_bytes, height, depth = extent
        if (height * depth > 1 and width_bytes > self.pitch_bytes) or (
            depth > 1 and height > self.rows
        ):
            message = f"{height} rows of {width_bytes} bytes overlap at a pitch of {self[1]} bytes"
            raise CallError(Status.InvalidPitchValue, "out-of-bounds", message)
        return ((depth - 1) * self.rows + height - 1) * self.pitch_bytes + width_bytes

    def box(self, span: Bytes, extent: Extent) -> Bytes:
        return as_strided(span, extent[::-1], (self.rows * self.pitch_bytes, self.pitch_bytes, 1))


def copy_work(target: Pitched, source: Pitched, extent: Extent, kind: int) -> Work:
    if kind not in range(_INFERRED + 1):
        raise CallError(Status.InvalidMemcpyDirection, "bad-pointer", f"{kind} is no direction")
    return partial(_copy, target, source, extent, kind)


def _copy(target: Pitched, source: Pitched, extent: Extent, kind: int, caller: Caller) -> None:
    if not all(extent):
        return
    if kind in (_TO_DEVICE, _ON_DEVICE):
        caller.require_on_device(target.address, _TARGET)
    if kind in (_TO_HOST, _ON_DEVICE):
        caller.require_on_device(source.address, _SOURCE)
    written = caller.view(target.address, target.span_bytes(extent), _TARGET)
    span_bytes, is_one_row = source.span_bytes(extent), extent[1:] == (1, 1)
    if is_one_row and written is not None and not caller.context.heap.owner(source.address):
        caller.channel.read_into(source.address, written)
    else:
        _store(caller, target, source.box(caller.read(source.address, span_bytes, _SOURCE), extent))


def fill_work(target: Pitched, element: bytes, extent: Extent) -> Work:
    return partial(_fill, target, element, extent)


def _fill(target: Pitched, element: bytes, extent: Extent, caller: Caller) -> None:
    if all(extent):
        caller.require_on_device(target.address, _TARGET)
        caller.view(target.address, target.span_bytes(extent), _TARGET)
        # A single byte is broadcast, so that a large fill needs no second buffer.
        count = extent[0] // len(element) if len(element) > 1 else 1
        row = np.frombuffer(element * count, np.uint8)
        _store(caller, target, np.broadcast_to(row, extent[::-1]))


def _store(caller: Caller, target: Pitched, values: Bytes) -> None:
    depth, height, width_bytes = values.shape
    extent = width_bytes, height, depth
    if (span := caller.view(target.address, target.span_bytes(extent), _TARGET)) is not None:
        target.box(span, extent)[...] = values
        return
    for z, y in np.ndindex(depth, height):
        caller.channel.write(target.address + (z * target.rows + y) * target[1], values[z, y])


@exports("cudaMemcpy", stream=0)
@exports("cudaMemcpyAsync")
@exports("cuMemcpy", kind=_INFERRED, stream=0)
@exports("cuMemcpyAsync", kind=_INFERRED)
@exports("cuMemcpyHtoD_v2", kind=_TO_DEVICE, stream=0)
@exports("cuMemcpyHtoDAsync_v2", kind=_TO_DEVICE)
@exports("cuMemcpyDtoH_v2", kind=_TO_HOST, stream=0)
@exports("cuMemcpyDtoHAsync_v2", kind=_TO_HOST)
@exports("cuMemcpyDtoD_v2", kind=_ON_DEVICE, stream=0)
@exports("cuMemcpyDtoDAsync_v2", kind=_ON_DEVICE)
def _memcpy(caller: Caller, to: int, start: int, size_bytes: int, kind: Int, stream: int) -> None:
    enqueue(caller, stream, copy_work(Pitched(to), Pitched(start), (size_bytes, 1, 1), kind))


@exports("cudaMemcpyPeer", stream=0)
@exports("cudaMemcpyPeerAsync")
def _memcpy_peer(
    caller: Caller, to: int, to_device: Int, start: int, device: Int, size_bytes: int, stream: int
) -> None:
    if to_device or device:
        raise CallError(Status.InvalidDevice)
    _memcpy(caller, to, start, size_bytes, _ON_DEVICE, stream)


@exports("cudaMemcpy2D", stream=0)
@exports("cudaMemcpy2DAsync")
def _memcpy_2d(
    caller: Caller,
    to: int,
    to_pitch_bytes: int,
    start: int,
    pitch_bytes: int,
    width_bytes: int,
    height: int,
    kind: Int,
    stream: int,
) -> None:
    sides = Pitched(to, to_pitch_bytes), Pitched(start, pitch_bytes)
    enqueue(caller, stream, copy_work(*sides, (width_bytes, height, 1), kind))


@exports("cudaMemcpy3D", stream=0)
@exports("cudaMemcpy3DAsync")
def _memcpy_3d(caller: Caller, parameters: int, stream: int) -> None:
    enqueue(caller, stream, copy_3d_work(caller, parameters))


def copy_3d_work(caller: Caller, parameters: int) -> Work:
    """Reads a `cudaMemcpy3DParms`."""
    *fields, width_bytes, height, depth, kind = caller.channel.get(parameters, "19Qi")
    sides = []
    for array, x, y, z, address, pitch_bytes, _, rows in (fields[8:], fields[:8]):
        if array:
            raise UnmodelledError("is not modelled for CUDA arrays")
        sides.append(Pitched(address + (z * rows + y) * pitch_bytes + x, pitch_bytes, rows))
    return copy_work(sides[0], sides[1], (width_bytes, height, depth), kind)


@exports("cudaMemcpyToSymbol", stream=0)
@exports("cudaMemcpyToSymbolAsync")
def _memcpy_to_symbol(
    caller: Caller, symbol: int, start: int, size_bytes: int, offset: int, kind: Int, stream: int
) -> None:
    _memcpy(caller, variable_of(caller, symbol).base + offset, start, size_bytes, kind, stream)


@exports("cudaMemcpyFromSymbol", stream=0)
@exports("cudaMemcpyFromSymbolAsync")
def _memcpy_from_symbol(
    caller: Caller, to: int, symbol: int, size_bytes: int, offset: int, kind: Int, stream: int
) -> None:
    _memcpy(caller, to, variable_of(caller, symbol).base + offset, size_bytes, kind, stream)


@exports("cudaMemset cuMemsetD8_v2", stream=0, unit_bytes=1)
@exports("cudaMemsetAsync cuMemsetD8Async", unit_bytes=1)
@exports("cuMemsetD16_v2", stream=0, unit_bytes=2)
@exports("cuMemsetD32_v2", stream=0, unit_bytes=4)
@exports("cuMemsetD32Async", unit_bytes=4)
def _memset(
    caller: Caller, to: int, value: Unsigned, count: int, stream: int, unit_bytes: int
) -> None:
    element = value.to_bytes(4, "little")[:unit_bytes]
    enqueue(caller, stream, fill_work(Pitched(to), element, (count * unit_bytes, 1, 1)))


@exports("cudaMemset2D", stream=0)
@exports("cudaMemset2DAsync")
def _memset_2d(
    caller: Caller, to: int, pitch_bytes: int, value: Int, width_bytes: int, rows: int, stream: int
) -> None:
    _memset_3d(caller, (to, pitch_bytes, width_bytes, rows), value, (width_bytes, rows, 1), stream)


@exports("cudaMemset3D", stream=0)
@exports("cudaMemset3DAsync")
def _memset_3d(caller: Caller, to: PitchedPointer, value: Int, extent: Extent, stream: int) -> None:
    address, pitch_bytes, _, rows = to
    element = bytes([value % 256])
    enqueue(caller, stream, fill_work(Pitched(address, pitch_bytes, rows), element, extent))
