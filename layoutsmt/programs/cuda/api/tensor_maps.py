"""Encodes the tensor maps that TMA is given, in the simulator's format."""

from collections.abc import Sequence

from layoutsmt.errors import LayoutError
from layoutsmt.programs.cuda.calls import CallError, Status, UnmodelledError, Unsigned, exports
from layoutsmt.programs.cuda.context import Caller
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.sim.machine.im2col import PixelBox
from layoutsmt.sim.machine.tma import MAX_RANK, PACKINGS, TENSOR_MAP_BYTES, TmaDescriptor

# By `CUtensorMapDataType` and `CUtensorMapSwizzle`. A swizzle is its span and its atom, in bytes.
# What is empty is not modelled.
_TYPES: tuple[str, ...] = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16")
_TYPES += ("", "", "", *PACKINGS.values())
_SWIZZLES: Sequence[tuple[int, ...]] = (
    (0, 16),
    (32, 16),
    (64, 16),
    (128, 16),
    (128, 32),
    (),
    (128, 64),
)


@exports("cuTensorMapEncodeTiled")
def _tiled(
    caller: Caller,
    out: int,
    data_type: Unsigned,
    rank: Unsigned,
    address: int,
    extents: int,
    strides: int,
    box: int,
    steps: int,
    interleave: Unsigned,
    swizzle: Unsigned,
    promotion: Unsigned,
    fill: Unsigned,
) -> None:
    tensor = _tensor(caller, data_type, rank, address, extents, strides, steps)
    tensor = tensor._replace(box=_axes(caller, box, rank, "I"))
    _write(caller, out, _with_modes(tensor, interleave, swizzle, fill))


@exports("cuTensorMapEncodeIm2col")
def _im2col(
    caller: Caller,
    out: int,
    data_type: Unsigned,
    rank: Unsigned,
    address: int,
    extents: int,
    strides: int,
    lower: int,
    upper: int,
    channels: Unsigned,
    pixels: Unsigned,
    steps: int,
    interleave: Unsigned,
    swizzle: Unsigned,
    promotion: Unsigned,
    fill: Unsigned,
) -> None:
    tensor = _tensor(caller, data_type, rank, address, extents, strides, steps)
    corners = PixelBox(*(_axes(caller, x, rank - 2, "i") for x in (lower, upper)))
    tensor = tensor._replace(box=(pixels, channels), pixel_box=corners)
    _write(caller, out, _with_modes(tensor, interleave, swizzle, fill))


@exports("cuTensorMapReplaceAddress")
def _replace_address(caller: Caller, out: int, address: int) -> None:
    try:
        tensor = TmaDescriptor.decode(*caller.channel.gather([(out, TENSOR_MAP_BYTES)]))
    except LayoutError as error:
        raise _invalid(str(error)) from None
    _write(caller, out, tensor._replace(address=address))


def _tensor(
    caller: Caller, data_type: int, rank: int, address: int, extents: int, strides: int, steps: int
) -> TmaDescriptor:
    if not 1 <= rank <= MAX_RANK:
        raise _invalid(f"a tensor map has 1 to {MAX_RANK} dimensions, not {rank}")
    _require_known(data_type, _TYPES, "data type")
    shape, strides_bytes = _axes(caller, extents, rank, "Q"), _axes(caller, strides, rank - 1, "Q")
    tensor = address, _TYPES[data_type], shape, strides_bytes
    return TmaDescriptor(*tensor, (), _axes(caller, steps, rank, "I"), 0, False, None)


def _with_modes(tensor: TmaDescriptor, interleave: int, swizzle: int, fill: int) -> TmaDescriptor:
    _require_known(interleave, ["none"], "interleave")
    _require_known(swizzle, _SWIZZLES, "swizzle")
    span, atom = _SWIZZLES[swizzle]
    return tensor._replace(swizzle_bytes=span, swizzle_atom_bytes=atom, nan_fill=bool(fill))


def _axes(caller: Caller, address: int, count: int, layout: str) -> tuple[int, ...]:
    """The driver takes axes innermost first."""
    return caller.channel.get(address, f"{count}{layout}")[::-1] if count > 0 else ()


def _require_known(code: int, meanings: Sequence[object], what: str) -> None:
    if code >= len(meanings) or not meanings[code]:
        raise UnmodelledError(f"is not modelled with the {what} {code}")


def _write(caller: Caller, out: int, tensor: TmaDescriptor) -> None:
    try:
        data = tensor.encode()
    except UnsupportedPtxError as error:
        raise UnmodelledError(f"cannot make its map: {error}") from None
    except LayoutError as error:
        raise _invalid(str(error)) from None
    caller.channel.write(out, data)


def _invalid(cause: str) -> CallError:
    return CallError(Status.InvalidValue, "tensor-map", cause)
