"""Takes a launch's parameters apart, into pointers, tensor maps and numbers.

PTX gives a parameter only a size. The rest comes from its value, from the kernel's loads of it, and
from the C++ signature.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import dtype
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.syntax import Kernel, Variable
from layoutsmt.sim.machine.memory import GlobalMemory, Segment
from layoutsmt.sim.machine.structs import POINTER_BYTES, param_reads, unwrap
from layoutsmt.sim.machine.tma import TENSOR_MAP_ALIGN_BYTES, TENSOR_MAP_BYTES, TmaDescriptor

# A number that is as near as this to an allocation is a pointer that was made from it.
_NEAR_BYTES = 1 << 20
# As the demangler spells them. `dtype` knows the others.
_C_TYPES = {
    "bool": "u8",
    "char": "i8",
    "signed char": "i8",
    "unsigned char": "u8",
    "short": "i16",
    "unsigned short": "u16",
    "int": "i32",
    "unsigned int": "u32",
    "long": "i64",
    "unsigned long": "u64",
    "long long": "i64",
    "unsigned long long": "u64",
}


class Address(NamedTuple):
    segment: Segment
    offset_bytes: int


class Part(NamedTuple):
    """A parameter, or a field of one. `element` is the type that it points at, where that is known.

    An integer `may_be_size` unless it is a null pointer, or a field that the kernel does not load.
    """

    name: str
    value: Address | TmaDescriptor | np.generic
    element: str | None = None
    may_be_size: bool = True


def address_in(memory: GlobalMemory, number: int) -> Address | None:
    found = memory.nearest(number)
    if found and found.gap_bytes(number) <= _NEAR_BYTES:
        return Address(found, number - found.base)
    return None


def parameters(
    kernel: Kernel, signature: str, args: Sequence[object], memory: GlobalMemory
) -> Iterator[Part | list[Part]]:
    """Yields a struct as a list. Each of `args` is bytes or a number, which may be `Named`."""
    declared, dataflow = _declared_types(signature, len(args)), Dataflow(kernel.statements)
    for at, (param, argument) in enumerate(zip(kernel.params, args, strict=True)):
        name, value = unwrap(f"arg{at}", argument)
        data = parameter_bytes(param, value)
        if param.count is not None:
            parts = list(fields(name, data, memory, _read_types(dataflow, param)))
            is_map = len(parts) == 1 and isinstance(parts[0].value, TmaDescriptor)
            yield parts[0] if is_map else parts
        elif len(data) == POINTER_BYTES and (found := address_in(memory, _unsigned(data))):
            yield Part(name, found, _type_name(declared[at].removesuffix("*")))
        elif isinstance(value, np.generic):
            yield Part(name, value)
        else:
            stated = _type_name(declared[at]) or _read_types(dataflow, param).get(0, "")
            is_apt = stated[1:] == str(8 * len(data))
            kind = stated[0] if is_apt else "f" if param.type_name[0] == "f" else "i"
            number = np.frombuffer(data, f"{kind}{len(data)}")[0]
            yield Part(name, number, may_be_size=not declared[at].endswith("*"))


def parameter_bytes(param: Variable, value: object) -> bytes:
    if isinstance(value, int):
        return (value % (1 << 8 * param.size_bytes)).to_bytes(param.size_bytes, "little")
    return value if isinstance(value, bytes) else np.asarray(value).tobytes()


def fields(name: str, data: bytes, memory: GlobalMemory, read: Mapping[int, str]) -> Iterator[Part]:
    """Splits a struct with no gaps. `read` has the type of each load of it, by its offset."""
    at = 0
    while at < len(data):
        label, word = f"{name}_{at}", data[at : at + POINTER_BYTES]
        if not at % TENSOR_MAP_ALIGN_BYTES and (
            found := _tensor_map(data[at : at + TENSOR_MAP_BYTES])
        ):
            yield Part(name if len(data) == TENSOR_MAP_BYTES else label, found)
            at += TENSOR_MAP_BYTES
        elif not at % POINTER_BYTES and (address := address_in(memory, _unsigned(word))):
            yield Part(label, address)
            at += POINTER_BYTES
        else:
            is_whole = not at % 4 and len(word) >= 4 and read.keys().isdisjoint(range(at, at + 4))
            kind = read.get(at, "i32" if is_whole else "u8")
            number = np.frombuffer(data, f"{kind[0]}{int(kind[1:]) // 8}", 1, at)[0]
            yield Part(label, number, may_be_size=at in read)
            at += number.nbytes


def _unsigned(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _tensor_map(data: bytes) -> TmaDescriptor | None:
    with suppress(LayoutError):
        return TmaDescriptor.decode(data) if len(data) == TENSOR_MAP_BYTES else None
    return None


def _read_types(dataflow: Dataflow, param: Variable) -> dict[int, str]:
    """Compilers load everything as bits, so only its users show that a value is a float."""
    types = {}
    for offset_bytes, size_bytes, users in param_reads(dataflow, param):
        as_float = f"f{8 * size_bytes}"
        # The last type of an opcode is that of its sources.
        is_float = any(user.types[-1:] == (as_float,) for user in users)
        if size_bytes <= POINTER_BYTES and not offset_bytes % size_bytes:
            types[offset_bytes] = as_float if is_float else f"i{8 * size_bytes}"
    return types


def _declared_types(signature: str, count: int) -> list[str]:
    """Lists the parameters' types, less qualifiers and template arguments, or else blanks.

    >>> _declared_types("k<1, 2>(float const*, Pair<int, int>, unsigned int)", 3)
    ['float*', 'Pair', 'unsigned int']
    """
    changes = 1
    while changes:
        signature, changes = re.subn(r"<[^<>]*>| (?:const|volatile|restrict)\b", "", signature)
    found = re.search(r"\(([^()]*)\)$", signature)
    types = found[1].split(", ") if found else []
    return types if len(types) == count else [""] * count


def _type_name(declared: str) -> str | None:
    with suppress(LayoutError):
        return _C_TYPES.get(declared) or dtype(declared).name
    return None
