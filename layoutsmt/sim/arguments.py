"""Lays out the caller's arguments as a kernel's parameters."""

from collections.abc import Sequence

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.syntax import Kernel, Variable
from layoutsmt.ptx.types import DTYPES, Array, poison
from layoutsmt.sim.addresses import WINDOWS
from layoutsmt.sim.machine.memory import Segment
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.sim.machine.tma import TENSOR_MAP_BYTES, TensorMap
from layoutsmt.text import quote

Argument = Array | TensorMap | int | float | np.generic
_Integer = int | np.integer | np.bool_

_POINTER_TYPES = ("u64", "s64", "b64")


class ArgumentTypeError(LayoutError):
    """The argument `name` is `what`, which does not fit its parameter."""

    def __init__(self, name: str, what: str, param: Variable) -> None:
        super().__init__(name, what, param)
        self.name, self.what, self.param = name, what, param

    def __str__(self) -> str:
        return self.describe(f"the parameter {quote(self.param.name)}")

    def describe(self, parameter: str) -> str:
        """Returns the message with other words for the parameter, whose name may be mangled."""
        extent = "" if self.param.count is None else f"[{self.param.count}]"
        return f"{self.name} is {self.what}, but {parameter} is a .{self.param.type_name}{extent}"


def bind(
    kernel: Kernel, symbols: Symbols, args: Sequence[Argument]
) -> tuple[Segment, dict[int, TensorMap]]:
    """Maps the arrays into memory. Returns the parameters, and the tensor maps by address."""
    if not isinstance(args, list | tuple):
        raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
    if len(args) != len(kernel.params):
        raise LayoutError(
            f"kernel {quote(kernel.name)} takes {len(kernel.params)} arguments, not {len(args)}"
        )
    params, tensor_maps = Segment("the parameters", 0, poison(symbols.param_bytes)), {}
    for index, (param, value) in enumerate(zip(kernel.params, args, strict=True)):
        name, offset = f"args[{index}]", symbols.addresses[param]
        if isinstance(value, TensorMap):
            _check_tensor_map(name, value)
            # A map is opaque to the kernel, so it is known by its address and its bytes are poison.
            if param.size_bytes == TENSOR_MAP_BYTES:
                tensor_maps[WINDOWS["param"] + offset] = value
                continue
            _require_pointer(name, "a tensor map", param)
            address = symbols.memory.map(name, poison(TENSOR_MAP_BYTES))
            tensor_maps[address], value = value, address
        elif isinstance(value, np.ndarray):
            _require_pointer(name, "an array", param)
            value = symbols.memory.map(name, _array_bytes(name, value))
        encoded = _scalar_bytes(name, value, param)
        params.data[offset : offset + len(encoded)] = np.frombuffer(encoded, np.uint8)
    return params, tensor_maps


def _require_pointer(name: str, what: str, param: Variable) -> None:
    if param.count is not None or param.type_name not in _POINTER_TYPES:
        raise ArgumentTypeError(name, what, param)


def _check_tensor_map(name: str, value: TensorMap) -> None:
    if value.swizzle_bytes > value.box_row_bytes:
        raise UnsupportedPtxError(
            f"{name}: a box whose rows ({value.box_row_bytes} bytes) are narrower than its "
            f"swizzle ({value.swizzle_bytes}) is not modelled; make them equal"
        )


def _array_bytes(name: str, array: Array) -> Array:
    if array.dtype.hasobject or not array.dtype.isnative or not array.itemsize:
        raise LayoutError(f"{name} has the dtype {array.dtype}, which a GPU cannot read")
    if not array.flags.c_contiguous:
        raise LayoutError(f"{name} is not C-contiguous; pass numpy.ascontiguousarray of it")
    return np.asarray(array).reshape(-1).view(np.uint8)


def _scalar_bytes(name: str, value: object, param: Variable) -> bytes:
    type_name = param.type_name if param.count is None else ""
    if isinstance(value, _Integer) and type_name[:1] in ("u", "s", "b"):
        # Compilers declare signed parameters as unsigned, so either reading is accepted.
        bits = 8 * param.size_bytes
        if not -(2 ** (bits - 1)) <= int(value) < 2**bits:
            raise ArgumentTypeError(name, f"an integer of more than {bits} bits", param)
        return (int(value) % (1 << bits)).to_bytes(param.size_bytes, "little")
    if isinstance(value, int | float | np.integer | np.floating) and type_name in ("f32", "f64"):
        try:
            return bytes(np.array(float(value), DTYPES[type_name]).data)
        except OverflowError:
            raise ArgumentTypeError(name, "too large for a float", param) from None
    # Half floats and structs have no parameter type of their own: they travel as bits.
    takes_bits = type_name[:1] in ("", "b") or param.size_bytes == 2
    if isinstance(value, np.generic) and takes_bits and value.nbytes == param.size_bytes:
        return np.asarray(value).tobytes()
    what = "an integer" if isinstance(value, _Integer) else f"a {type(value).__name__}"
    raise ArgumentTypeError(name, what, param)
