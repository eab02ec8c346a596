"""Checks the arguments of a call against a plan, since a kernel itself checks nothing."""

import struct
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from layoutsmt.cuda.plan import ALIGN_BYTES, Operand, Scalar, Tensor
from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.runtime.frameworks import Framework, long_name, type_name

_F32 = struct.Struct("<f")


def in_order(inputs: Sequence[Operand], args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """A value for each input, from its position, its name or its default."""
    if len(args) == len(inputs) and not named:
        return list(args)
    names = [x.name for x in inputs]
    if len(args) > len(inputs):
        raise LayoutError(
            f"the kernel takes {', '.join(names)}, but got {len(args)} arguments; "
            "pass the output as out="
        )
    for name in named:
        if name not in names:
            raise unknown_name("input", name, names)
        if name in names[: len(args)]:
            raise LayoutError(f"{name} is given both by position and by name")
    values = list(args)
    for operand in inputs[len(args) :]:
        default = operand.default if isinstance(operand, Scalar) else None
        if (value := named.get(operand.name, default)) is None:
            raise LayoutError(f"{operand.name} is missing; the kernel takes {', '.join(names)}")
        values.append(value)
    return values


def scalar_bytes(name: str, value: object) -> bytes:
    # Reading a number out of a device array would wait for the GPU.
    if not isinstance(value, float | Real):
        raise LayoutError(f"{name} is a {type_name(value)}; pass a Python or numpy number")
    try:
        return _F32.pack(float(value))
    except OverflowError:
        raise LayoutError(f"{name} is {quote(value)}, which does not fit an f32") from None


def address_of(tensor: Tensor, array: Any, framework: Framework, device: int) -> int:
    name, view = tensor.name, framework.view(tensor.name, array)
    if view.device != device:
        raise LayoutError(
            f"{name} is on GPU {view.device}, but the kernel was loaded on GPU {device}; "
            f"move it, or load with device={view.device}"
        )
    if view.dtype != framework.dtype(tensor.dtype):
        raise LayoutError(
            f"{name} has the dtype {view.dtype}, but the kernel takes {long_name(tensor.dtype)}"
        )
    if view.shape != tensor.shape:
        raise LayoutError(f"{name} has the shape {view.shape}, but the kernel takes {tensor.shape}")
    if not view.is_dense:
        raise LayoutError(
            f"{name} does not have the strides of a dense row-major array; use {framework.densify}"
        )
    if view.address % ALIGN_BYTES:
        raise LayoutError(
            f"{name} is not aligned: it must start at a multiple of {ALIGN_BYTES} bytes; use a copy"
        )
    return view.address


def check_apart(
    output: Tensor, start: int, inputs: Sequence[Operand], bound: Sequence[Any]
) -> None:
    """Blocks run in any order, so one could overwrite what another has yet to read."""
    end = start + output.size_bytes
    for x, address in zip(inputs, bound, strict=True):
        if isinstance(x, Tensor) and address < end and start < address + x.size_bytes:
            raise LayoutError(f"{output.name} overlaps {x.name}; give the output its own memory")
