"""Lays out a tuple as C does a struct, and compares that with how a kernel reads the struct.

PTX gives only a struct's size and alignment. So the kernel's own loads are the other evidence: a
slip in a long tuple usually has it compute with padding, or take an integer for a float.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.integers import round_up
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Address, Entity, Number, Variable, elements
from layoutsmt.ptx.types import DTYPES
from layoutsmt.sim.machine.allocations import LazyArray, Pointer, check_dtype
from layoutsmt.sim.machine.tensor_map import TensorMap
from layoutsmt.sim.machine.tma import TENSOR_MAP_BYTES

POINTER_BYTES = 8
_REMEDY = "give it its type, as in i16(1), f32(1) or true"
_COPYING = ("st", "mov", "prmt", "bfe", "bfi", "selp")
_ARITHMETIC = ("add", "sub", "mul", "mad", "fma", "div", "rem", "min", "max", "setp", "cvt", "cvta")


@dataclass(frozen=True, slots=True, eq=False)
class Named:
    """An argument or a field, with the name that errors and faults should give it."""

    name: str
    value: object


class Field(NamedTuple):
    """A member that is no struct itself, or an empty one. `kind` is a type's name for messages."""

    name: str
    value: object
    kind: str
    size_bytes: int
    offset_bytes: int = 0

    @property
    def end_bytes(self) -> int:
        return self.offset_bytes + self.size_bytes


class Struct(NamedTuple):
    fields: tuple[Field, ...]
    size_bytes: int
    align_bytes: int

    def describe(self, name: str) -> str:
        places = (f"{x.offset_bytes}: {x.kind} {x.name.removeprefix(name)}" for x in self.fields)
        return f"by byte offset, the fields given are {', '.join(map(str.rstrip, places))}"


class ParamRead(NamedTuple):
    """One element of an `ld.param`, with the instructions that use it."""

    offset_bytes: int
    size_bytes: int
    users: frozenset[Opcode]


def unwrap(name: str, value: object) -> tuple[str, object]:
    return (value.name, unwrap(name, value.value)[1]) if isinstance(value, Named) else (name, value)


def lay_out(name: str, value: object, map_align_bytes: int = 128, pack_bytes: int = 128) -> Struct:
    """Places a value's fields. `pack_bytes` limits every alignment, as `#pragma pack` does.

    >>> [x.offset_bytes for x in lay_out("p", (True, (1, None), (), np.int16(2))).fields]
    [0, 8, 16, 24, 26]
    """
    name, value = unwrap(name, value)
    if not isinstance(value, tuple) or not value:
        kind, size_bytes, align_bytes = _c_type(name, value, map_align_bytes)
        field = Field(name, value, kind, size_bytes)
        return Struct((field,), size_bytes, min(align_bytes, pack_bytes))
    fields: list[Field] = []
    end_bytes, align_bytes = 0, 1
    for index, item in enumerate(value):
        member = lay_out(f"{name}.{index}", item, map_align_bytes, pack_bytes)
        start = round_up(end_bytes, member.align_bytes)
        fields += [x._replace(offset_bytes=start + x.offset_bytes) for x in member.fields]
        end_bytes, align_bytes = start + member.size_bytes, max(align_bytes, member.align_bytes)
    return Struct(tuple(fields), round_up(end_bytes, align_bytes), align_bytes)


def _c_type(name: str, value: object, map_align_bytes: int) -> tuple[str, int, int]:
    """Returns a field's kind, size and alignment."""
    match value:
        case None | np.ndarray() | LazyArray() | Pointer():
            return "pointer", POINTER_BYTES, POINTER_BYTES
        case TensorMap():
            return "tensor map", TENSOR_MAP_BYTES, map_align_bytes
        case np.generic():
            check_dtype(name, value.dtype)
            return value.dtype.name, value.nbytes, value.dtype.alignment
        case bool() | tuple():
            return "{}" if isinstance(value, tuple) else "bool", 1, 1
        case int() if not -(2**31) <= value < 2**32:
            raise LayoutError(
                f"{name} does not fit an i32; give it a type, such as i64 or np.int64"
            )
        case int() | float():
            return "i32" if isinstance(value, int) else "f32", 4, 4
    raise LayoutError(f"{name} is a {type(value).__name__}, which cannot be a field of a struct")


def param_reads(dataflow: Dataflow, param: Variable) -> Iterator[ParamRead]:
    """Yields what the kernel loads from constant offsets in a parameter, and then uses.

    A struct that is indexed at run time is first copied to local memory, so that copy counts too.
    """
    # The offset in the parameter that each byte of a variable, and each register, was copied from.
    origins = {(param, at): at for at in range(param.size_bytes)}
    loaded: dict[Entity | None, int] = {}
    for opcode, register, variable, start in _fixed_accesses(dataflow):
        size_bytes = DTYPES[opcode.type_name].itemsize
        places = [(variable, start + at) for at in range(size_bytes)]
        if opcode.mnemonic == "st":
            for at, place in enumerate(places):
                origins[place] = loaded[register] + at if register in loaded else -1
        elif (first := origins.get(places[0], -1)) >= 0 and all(
            origins.get(place) == first + at for at, place in enumerate(places)
        ):
            loaded[register] = first
            if readers := dataflow.readers.get(register):
                users = frozenset(dataflow.statements[at].opcode for at in readers)
                yield ParamRead(first, size_bytes, users)


def _fixed_accesses(dataflow: Dataflow) -> Iterator[tuple[Opcode, Entity | None, Variable, int]]:
    """Yields each register that is loaded or stored at a constant offset in a variable."""
    pointers: dict[Entity | None, tuple[Variable, int]] = {}

    def place(entity: Entity | None, offset_bytes: float) -> tuple[Variable, int] | None:
        base = (entity, 0) if isinstance(entity, Variable) else pointers.get(entity)
        return base and (base[0], base[1] + int(offset_bytes))

    for x in dataflow.statements:
        opcode = x.opcode
        match opcode.mnemonic, (*x.operands, Number(0))[:3]:
            case "mov" | "add", (target, source, Number(step)):
                found, register = place(x.find(source), step), x.find(target)
                if found and len(dataflow.writers.get(register, ())) == 1:
                    pointers[register] = found
            case ("ld", (items, Address() as at, _)) | ("st", (Address() as at, items, _)):
                found = place(x.find(at.base), at.offset_bytes)
                if found and opcode.space in ("param", "local") and opcode.type_name in DTYPES:
                    step_bytes = DTYPES[opcode.type_name].itemsize
                    for index, register in enumerate(map(x.find, elements(items))):
                        yield opcode, register, found[0], found[1] + index * step_bytes


def misreading(struct: Struct, reads: Sequence[ParamRead], given_bytes: int) -> str | None:
    """Describes the first read that the fields cannot be meant for, if there is one."""
    for start, size_bytes, users in sorted(reads, key=lambda read: read.offset_bytes):
        end = start + size_bytes
        what = f"the kernel reads bytes {start} to {end - 1}"
        if end > given_bytes:
            return f"{what}, past the last field"
        met = [x for x in struct.fields if x.offset_bytes < end and start < x.end_bytes]
        covered = sum(min(x.end_bytes, end) - max(x.offset_bytes, start) for x in met)
        # Two narrow fields that are given as bare numbers may add up to the right size.
        cut = [x for x in met if x.kind in ("i32", "f32") and x.value and x.offset_bytes < start]
        if cut and any(user.mnemonic not in _COPYING for user in users):
            return f"{what}, inside {cut[0].name}, a bare {cut[0].kind}; {_REMEDY}"
        for user in sorted(x for x in users if not _only_moves(x, size_bytes, bool(met))):
            if covered < size_bytes:
                return f"{what} for {user}, and {size_bytes - covered} of them are padding"
            for field in met:
                if user.mnemonic in _ARITHMETIC and _is_mistyped(field, size_bytes, user):
                    bare = f"{field.name} is a bare {field.kind}"
                    return f"{what} for {user}, where {bare}; {_REMEDY}"
    return None


def _only_moves(user: Opcode, size_bytes: int, has_field: bool) -> bool:
    """Compilers copy a struct with its padding, cut fields out of wide loads, and repack bytes."""
    masks = user.mnemonic in ("shr", "and", "cvt") and not any("f" in x for x in user.types)
    return user.mnemonic in _COPYING or (masks and (has_field or size_bytes < 4))


def _is_mistyped(field: Field, size_bytes: int, user: Opcode) -> bool:
    """A numpy scalar is taken at its word, since it may fill a union. Zero suits every type."""
    as_float = user.type_name in ("f32", "f64")
    if field.kind == "pointer":
        return as_float and field.value is not None
    if field.kind not in ("i32", "f32") or not field.value:
        return False
    as_other = user.type_name[:1] in ("s", "u") if field.kind == "f32" else as_float
    return as_other or size_bytes > field.size_bytes
