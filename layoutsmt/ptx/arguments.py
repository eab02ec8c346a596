"""Lays out the caller's arguments as a kernel's parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError, quote
from layoutsmt.ptx.faults import UnsupportedPtxError
from layoutsmt.ptx.memory import WINDOWS, GlobalMemory, Segment
from layoutsmt.ptx.scalars import DTYPES, Array, poison
from layoutsmt.ptx.symbols import Symbols
from layoutsmt.ptx.syntax import Kernel, Variable
from layoutsmt.ptx.tensor_map import TENSOR_MAP_BYTES, TensorMap

Argument = Array | TensorMap | int | float | np.generic

_POINTER_TYPES = ("u64", "s64", "b64")


class Bound(NamedTuple):
    params: Segment
    memory: GlobalMemory
    tensor_maps: dict[int, TensorMap]


def bind(kernel: Kernel, symbols: Symbols, args: Sequence[Argument]) -> Bound:
    if not isinstance(args, list | tuple):
        raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
    if len(args) != len(kernel.params):
        raise LayoutError(
            f"kernel {quote(kernel.name)} takes {len(kernel.params)} arguments, not {len(args)}"
        )
    bound = Bound(Segment("the parameters", 0, poison(symbols.param_bytes)), symbols.memory, {})
    for index, (param, value) in enumerate(zip(kernel.params, args, strict=True)):
        name, offset = f"args[{index}]", symbols.addresses[param]
        if isinstance(value, TensorMap):
            encoded = _tensor_map(name, value, param, offset, bound)
        elif isinstance(value, np.ndarray):
            encoded = _array(name, value, param, bound.memory)
        else:
            encoded = _scalar(name, value, param)
        bound.params.data[offset : offset + len(encoded)] = np.frombuffer(encoded, np.uint8)
    return bound


def _mismatch(name: str, what: str, param: Variable) -> LayoutError:
    declared = f".{param.type_name}" + ("" if param.count is None else f"[{param.count}]")
    return LayoutError(f"{name} is {what}, but the parameter {quote(param.name)} is a {declared}")


def _is_pointer(param: Variable) -> bool:
    return param.count is None and param.type_name in _POINTER_TYPES


def _tensor_map(name: str, value: TensorMap, param: Variable, offset: int, bound: Bound) -> bytes:
    """A map is opaque to the kernel, so it is known by its address and its bytes stay poison."""
    if value.swizzle_bytes > value.box_row_bytes:
        raise UnsupportedPtxError(
            f"{name}: a box whose rows ({value.box_row_bytes} bytes) are narrower than its "
            f"swizzle ({value.swizzle_bytes}) is not modelled; make them equal"
        )
    if param.size_bytes == TENSOR_MAP_BYTES:
        bound.tensor_maps[WINDOWS["param"] + offset] = value
        return b""
    if not _is_pointer(param):
        raise _mismatch(name, "a tensor map", param)
    address = bound.memory.map(name, poison(TENSOR_MAP_BYTES))
    bound.tensor_maps[address] = value
    return address.to_bytes(param.size_bytes, "little")


def _array(name: str, array: Array, param: Variable, memory: GlobalMemory) -> bytes:
    if not _is_pointer(param):
        raise _mismatch(name, "an array", param)
    if array.dtype.hasobject or not array.dtype.isnative or not array.itemsize:
        raise LayoutError(f"{name} has the dtype {array.dtype}, which a GPU cannot read")
    if not array.flags.c_contiguous:
        raise LayoutError(f"{name} is not C-contiguous; pass numpy.ascontiguousarray of it")
    data = np.asarray(array).reshape(-1).view(np.uint8)
    return memory.map(name, data).to_bytes(param.size_bytes, "little")


def _scalar(name: str, value: object, param: Variable) -> bytes:
    type_name = param.type_name if param.count is None else ""
    is_integer = isinstance(value, int | np.integer | np.bool_)
    if isinstance(value, int | np.integer | np.bool_) and type_name[:1] in ("u", "s", "b"):
        # Compilers declare signed parameters as unsigned, so either reading is accepted.
        bits = 8 * param.size_bytes
        if not -(2 ** (bits - 1)) <= int(value) < 2**bits:
            raise _mismatch(name, f"an integer of more than {bits} bits", param)
        return (int(value) % (1 << bits)).to_bytes(param.size_bytes, "little")
    if isinstance(value, int | float | np.integer | np.floating) and type_name in ("f32", "f64"):
        try:
            return bytes(np.array(float(value), DTYPES[type_name]).data)
        except OverflowError:
            raise _mismatch(name, "too large for a float", param) from None
    # Half floats and structs have no parameter type of their own: they travel as bits.
    takes_bits = type_name[:1] in ("", "b") or param.size_bytes == 2
    if isinstance(value, np.generic) and takes_bits and value.nbytes == param.size_bytes:
        return np.asarray(value).tobytes()
    raise _mismatch(name, "an integer" if is_integer else f"a {type(value).__name__}", param)
