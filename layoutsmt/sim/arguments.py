"""Lays out the caller's arguments as a kernel's parameters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.integers import round_up
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.syntax import Kernel, Variable
from layoutsmt.ptx.types import DTYPES, Addresses, Array, Bytes, poison
from layoutsmt.sim.machine.allocations import LazyArray, Pointer, Storage, allocate
from layoutsmt.sim.machine.memory import GlobalMemory, Segment
from layoutsmt.sim.machine.structs import (
    POINTER_BYTES,
    Field,
    Named,
    Struct,
    lay_out,
    misreading,
    param_reads,
    unwrap,
)
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.sim.machine.tensor_map import TensorMap
from layoutsmt.text import quote

Argument = (
    Array | LazyArray | Pointer | TensorMap | Named | tuple[Any, ...] | int | float | np.generic
) | None
_Integer = int | np.integer | np.bool_

_POINTER_TYPES = ("u64", "s64", "b64")
_KINDS = (
    (np.ndarray | LazyArray, "an array"),
    (Pointer | None, "a pointer"),
    (TensorMap, "a tensor map"),
    (tuple, "a struct"),
    (_Integer, "an integer"),
)


class ArgumentTypeError(LayoutError):
    """The argument `name` is `what`, which does not fit its parameter. `detail` may say why."""

    def __init__(self, name: str, what: str, param: Variable, detail: str = "") -> None:
        super().__init__(name, what, param, detail)
        self.name, self.what, self.param, self.detail = name, what, param, detail

    def __str__(self) -> str:
        return self.describe(f"the parameter {quote(self.param.name)}")

    def describe(self, parameter: str) -> str:
        """Returns the message with other words for the parameter, whose name may be mangled."""
        extent = "" if self.param.count is None else f"[{self.param.count}]"
        declared = f"{parameter} is a .{self.param.type_name}{extent}"
        return f"{self.name} is {self.what}, but {declared}{self.detail}"


class _Params(Segment):
    """The parameters. `left_out` has the range of bytes that each short struct lacks."""

    def __init__(self, size_bytes: int) -> None:
        super().__init__("the parameters", 0, poison(size_bytes))
        self.left_out: list[tuple[int, int, LayoutError]] = []

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        for start, end, error in self.left_out:
            if ((addresses + width_bytes > start) & (addresses < end)).any():
                raise error
        return super().load(addresses, width_bytes)


def bind(
    kernel: Kernel, symbols: Symbols, memory: GlobalMemory, args: Sequence[Argument | bytes]
) -> Segment:
    """Maps the arrays into memory, and returns the parameters. Bytes are taken as they are."""
    if not isinstance(args, list | tuple):
        raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
    if len(args) != len(kernel.params):
        raise LayoutError(
            f"kernel {quote(kernel.name)} takes {len(kernel.params)} arguments, not {len(args)}"
        )
    params, dataflow = _Params(symbols.param_bytes), cache(lambda: Dataflow(kernel.statements))
    images: list[tuple[Bytes, Sequence[Field]]] = []
    for index, (param, argument) in enumerate(zip(kernel.params, args, strict=True)):
        if isinstance(argument, bytes) and len(argument) == param.size_bytes:
            params.data[symbols.addresses[param] :][: len(argument)] = bytearray(argument)
            continue
        name, value = unwrap(f"args[{index}]", argument)
        start, struct = symbols.addresses[param], as_parameter(name, value, param, dataflow)
        if (given_bytes := _given_bytes(struct, param)) < param.size_bytes and param.count:
            error = _misfit(name, value, param, struct, "the kernel reads past the last field")
            params.left_out.append((start + given_bytes, start + param.size_bytes, error))
        images.append((params.data[start:], struct.fields))
    pointees: dict[int, Bytes] = {}
    named = [found for _, fields in images[:] for found in _arrays(fields, images, pointees)]
    addresses = allocate(memory, named)
    addresses |= {key: addresses[id(data)] for key, data in pointees.items()}
    for data, fields in images:
        for field in fields:
            data[field.offset_bytes : field.end_bytes] = bytearray(_encoded(field, addresses))
    return params


def _arrays(
    fields: Iterable[Field], images: list[tuple[Bytes, Sequence[Field]]], pointees: dict[int, Bytes]
) -> Iterator[tuple[str, Storage]]:
    """Yields all the memory that the fields reach.

    Each tuple that is pointed at gets bytes in `pointees`, by its `id`, and joins the `images`.
    """
    for name, given, *_ in fields:
        pointer = given.array if isinstance(given, TensorMap) else given
        value = pointer.target if isinstance(pointer, Pointer) else pointer
        is_strided = isinstance(value, np.ndarray) and not value.flags.c_contiguous
        if is_strided and not isinstance(given, TensorMap):
            raise LayoutError(f"{name} is not C-contiguous; pass numpy.ascontiguousarray of it")
        if isinstance(value, np.ndarray | LazyArray):
            yield name, value
        elif isinstance(pointer, Pointer) and id(value) not in pointees:
            struct = lay_out(name, value)
            data = pointees[id(value)] = poison(struct.size_bytes)
            images.append((data, struct.fields))
            yield name, data
            yield from _arrays(struct.fields, images, pointees)


def _encoded(field: Field, addresses: dict[int, int]) -> bytes:
    def address_of(pointer: object) -> int:
        if isinstance(pointer, Pointer):
            return addresses[id(pointer.target)] + pointer.offset_bytes
        return 0 if pointer is None else addresses[id(pointer)]

    match value := field.value:
        case TensorMap():
            try:
                return value.at(address_of(value.array)).encode()
            except LayoutError as error:
                raise type(error)(f"{field.name}: {error}") from None
        case np.generic():
            return np.asarray(value).tobytes()
        case float():
            return np.float32(value).tobytes()
        case tuple():
            return bytes(field.size_bytes)
    number = value if isinstance(value, int) else address_of(value)
    return (number % (1 << 8 * field.size_bytes)).to_bytes(field.size_bytes, "little")


def as_parameter(
    name: str, value: object, param: Variable, dataflow: Callable[[], Dataflow]
) -> Struct:
    """Lays out an argument. For a parameter that is declared as bytes, it picks what suits."""
    if param.count is None:
        return Struct((_scalar_field(name, value, param),), param.size_bytes, param.align_bytes)
    if isinstance(value, list):
        raise ArgumentTypeError(name, "a list", param, "; a struct is a tuple")
    # CUDA 13 aligns a CUtensorMap to 128 bytes, and CUDA 12 to 64.
    natural = [lay_out(name, value, n) for n in (128, 64) if n <= max(param.align_bytes, 64)]
    packed = lay_out(name, value, pack_bytes=param.align_bytes)
    fitting = [x for x in (*natural, packed) if _padded_bytes(x, param) == param.size_bytes]
    if not fitting and isinstance(value, tuple | TensorMap):
        fitting = [x for x in natural[:1] if x.size_bytes < param.size_bytes]
    if not fitting:
        raise _misfit(name, value, param, natural[0], "")
    # An opaque value that fills the parameter cannot be misread, which spares the analysis.
    if isinstance(value, TensorMap | np.generic) and fitting[0].size_bytes == param.size_bytes:
        return fitting[0]
    reads = list(param_reads(dataflow(), param))
    problems = [misreading(x, reads, _given_bytes(x, param)) for x in fitting]
    if None not in problems:
        raise _misfit(name, value, param, fitting[0], problems[0])
    return fitting[problems.index(None)]


def _padded_bytes(struct: Struct, param: Variable) -> int:
    return round_up(struct.size_bytes, param.align_bytes)


def _given_bytes(struct: Struct, param: Variable) -> int:
    is_whole = _padded_bytes(struct, param) == param.size_bytes
    return param.size_bytes if is_whole else struct.fields[-1].end_bytes


def _misfit(
    name: str, value: object, param: Variable, struct: Struct, problem: str | None
) -> LayoutError:
    what = f"a struct of {struct.size_bytes} bytes" if isinstance(value, tuple) else _kind(value)
    detail = "; ".join(filter(None, (problem, struct.describe(name))))
    if struct.size_bytes == param.size_bytes:
        return LayoutError(f"{name} is {what}, as its parameter is, but {detail}")
    return ArgumentTypeError(name, what, param, f" aligned to {param.align_bytes}; {detail}")


def _kind(value: object) -> str:
    found = (words for kind, words in _KINDS if isinstance(value, kind))
    return next(found, f"a {type(value).__name__}")


def _scalar_field(name: str, value: object, param: Variable) -> Field:
    """Converts a value to the parameter's type. A struct of one member stands for that member."""
    while isinstance(value, tuple) and len(value) == 1:
        name, value = unwrap(name, value[0])
    if isinstance(value, np.ndarray | LazyArray | Pointer | TensorMap | None):
        if param.type_name not in _POINTER_TYPES:
            raise ArgumentTypeError(name, _kind(value), param)
        pointer = Pointer((Named(name, value),)) if isinstance(value, TensorMap) else value
        return Field(name, pointer, "pointer", POINTER_BYTES)
    return Field(name, np.void(_scalar_bytes(name, value, param)), "bytes", param.size_bytes)


def _scalar_bytes(name: str, value: object, param: Variable) -> bytes:
    type_name = param.type_name
    if isinstance(value, _Integer) and type_name[0] in ("u", "s", "b"):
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
    # Half floats have no parameter type of their own: they travel as bits.
    takes_bits = type_name[0] == "b" or param.size_bytes == 2
    if isinstance(value, np.generic) and takes_bits and value.nbytes == param.size_bytes:
        return np.asarray(value).tobytes()
    is_pointer = isinstance(value, tuple) and type_name in _POINTER_TYPES
    remedy = "; to point at a struct, pass Pointer((...)) or &{...}" if is_pointer else ""
    raise ArgumentTypeError(name, _kind(value), param, remedy)
