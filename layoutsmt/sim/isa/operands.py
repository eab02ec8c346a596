"""Checks one statement's operands, and turns them into functions that read and write a warp."""

import re
from collections.abc import Callable, Container, Iterable
from dataclasses import replace

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.errors import PtxError, unsupported
from layoutsmt.ptx.syntax import (
    Address,
    Entity,
    FloatBits,
    Label,
    LabelTable,
    Name,
    Number,
    Operand,
    Pair,
    PtxFunction,
    Register,
    Statement,
    Variable,
    elements,
)
from layoutsmt.ptx.types import DTYPES, Array, bit_width, storage
from layoutsmt.sim.addresses import WINDOWS
from layoutsmt.sim.isa.instruction import Elementwise, Execute, Reader, VectorReader, Writer
from layoutsmt.sim.lanes import LANE_BITS, Lanes
from layoutsmt.sim.machine.hierarchy import SPECIAL_REGISTERS, SPECIAL_TYPES, Warp
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.text import quote

SINK = Name("_")

# Any other name that ends in a digit is taken for a register that was never declared.
_SPECIAL_NAME = re.compile(r"%(?:.*\D|(?:envreg|pm|clock|reserved_smem_offset_)[\d_]+)")

_LANE_MASKS: dict[Operand, Array] = {
    Name("%lanemask_eq"): LANE_BITS,
    Name("%lanemask_lt"): LANE_BITS - 1,
    Name("%lanemask_le"): LANE_BITS | LANE_BITS - 1,
    Name("%lanemask_gt"): ~(LANE_BITS | LANE_BITS - 1),
    Name("%lanemask_ge"): ~(LANE_BITS - 1),
}


class Operands:
    """A statement's operands. Readers give, and writers take, a value of a PTX type for each lane.

    `loose` allows a register wider than that type, as ld, st and cvt do.
    """

    def __init__(self, statement: Statement, symbols: Symbols, dataflow: Dataflow) -> None:
        self.line = statement.line
        self.opcode = statement.opcode
        self.statement = statement
        self._symbols = symbols
        self.dataflow = dataflow

    def error(self, message: str) -> PtxError:
        return PtxError(f"{self.opcode} {message}", self.line)

    def take(self, *counts: int) -> tuple[Operand, ...]:
        """Returns the operands, whose number must be one of `counts`."""
        if (count := len(self.statement.operands)) not in counts:
            raise self.error(f"takes {' or '.join(map(str, counts))} operands, not {count}")
        return self.statement.operands

    def without_last(self) -> "Operands":
        rest = self.statement.operands[:-1]
        return Operands(replace(self.statement, operands=rest), self._symbols, self.dataflow)

    def pair(self, operand: Operand) -> tuple[Operand, Operand]:
        """Returns both halves of `d|p`. A missing half is the sink."""
        return (operand.first, operand.second) if isinstance(operand, Pair) else (operand, SINK)

    def integer(self, operand: Operand, allowed: Container[int]) -> int:
        match operand:
            case Number(int(value)) if value in allowed:
                return value
        raise self.error("has an operand that must be a constant, and one of those it allows")

    def label(self, operand: Operand) -> int:
        if isinstance(operand, Name) and isinstance(found := self._find(operand), Label):
            return found.index
        raise self.error("needs a label")

    def labels(self, operand: Operand) -> tuple[int, ...]:
        if isinstance(operand, Name) and isinstance(found := self._find(operand), LabelTable):
            return tuple(map(self.label, found.labels))
        raise self.error("needs a .branchtargets list")

    def reader(self, operand: Operand, type_name: str, *, loose: bool = False) -> Reader:
        dtype, bits = DTYPES[type_name], storage(type_name)
        if bits == np.uint32 and (masks := _LANE_MASKS.get(operand)) is not None:
            return lambda warp: warp.widened(masks).view(dtype)
        if (constant := self._constant(operand, type_name)) is not None:
            values = np.full(WARP_LANES, constant % 2 ** bit_width(type_name), bits).view(dtype)
            found = self.statement.find(operand)
            if isinstance(found, Variable) and found.space == "shared" and bits.itemsize >= 4:
                return lambda warp: warp.widened(values) + warp.block.window
            return lambda warp: warp.widened(values)
        slot, held_type = self._register(operand, type_name, loose)
        if isinstance(operand, Name) and operand.negated:
            if type_name != "pred":
                raise self.error("can negate only a predicate")
            return lambda warp: ~warp.registers[slot]
        if storage(held_type) != bits:
            return lambda warp: warp.registers[slot].astype(bits).view(dtype)
        if dtype != bits:
            return lambda warp: warp.registers[slot].view(dtype)
        return lambda warp: warp.registers[slot]

    def vector_reader(
        self, operand: Operand, count: int, type_name: str, *, loose: bool = False
    ) -> VectorReader:
        reads = [self.reader(item, type_name, loose=loose) for item in self._items(operand, count)]
        return lambda warp: [read(warp) for read in reads]

    def writer(self, operand: Operand, type_name: str, *, loose: bool = False) -> Writer:
        if operand == SINK:
            return lambda warp, lanes, value: None
        slot, held_type = self._register(operand, type_name, loose)
        if slot < len(SPECIAL_REGISTERS) or (isinstance(operand, Name) and operand.negated):
            raise self.error("cannot write to this operand")
        held = storage(held_type)
        if held != storage(type_name):
            extended = DTYPES[type_name] if type_name[0] == "s" else storage(type_name)
            return lambda warp, lanes, value: warp.write(
                slot, lanes, value.view(extended).astype(held)
            )
        return lambda warp, lanes, value: warp.write(slot, lanes, value.view(held))

    def vector_writer(
        self, operand: Operand, count: int, type_name: str, *, loose: bool = False
    ) -> Callable[[Warp, Lanes, Iterable[Array]], None]:
        writes = [self.writer(item, type_name, loose=loose) for item in self._items(operand, count)]

        def write_all(warp: Warp, lanes: Lanes, values: Iterable[Array]) -> None:
            for write, value in zip(writes, values, strict=True):
                write(warp, lanes, value)

        return write_all

    def address(self, operand: Operand, *, generic: bool = False) -> Reader:
        """Reads `[base + offset]` as int64, wrapping at the width of the base register."""
        if not isinstance(operand, Address) or operand.coordinates:
            raise self.error("needs an address, such as [%rd1+16]")
        offset_bytes = operand.offset_bytes
        found = self._find(operand.base) if operand.base else None
        if generic and isinstance(found, Variable):
            offset_bytes += WINDOWS.get(found.space, 0)
        is_short = isinstance(found, Register) and bit_width(found.type_name) == 32
        type_name = "u32" if is_short else "s64"
        base = self.reader(operand.base or Number(0), type_name)
        if not offset_bytes:
            return lambda warp: base(warp).astype(np.int64, copy=False)
        offset = self.reader(Number(offset_bytes), type_name)
        return lambda warp: (base(warp) + offset(warp)).astype(np.int64, copy=False)

    def variable_spans(self, space: str) -> list[range]:
        """Returns the addresses of each of the kernel's variables in a state space."""
        placed = self._symbols.addresses.items()
        return [range(at, at + x.size_bytes) for x, at in placed if x.space == space]

    def compute(self, function: Callable[..., Array], result: str, *sources: str) -> Execute:
        """Decodes the usual `d, a, b, ...` as d = function(a, b, ...), given all their types."""
        return self.elementwise(function, result, *sources).execute

    def elementwise(
        self, function: Callable[..., Array], result: str, *sources: str
    ) -> Elementwise:
        """Decodes as `compute` does, for a function that takes arrays of any length."""
        target, *operands = self.take(1 + len(sources))
        write = self.writer(target, result)
        reads = [self.reader(*source) for source in zip(operands, sources, strict=True)]
        return Elementwise(function, reads, write)

    def _items(self, operand: Operand, count: int) -> tuple[Operand, ...]:
        if len(items := elements(operand)) != count:
            raise self.error(f"needs a vector of {count} here, not of {len(items)}")
        return items

    def _find(self, name: Name) -> Entity | None:
        found = self.statement.scope.find(name.text)
        if isinstance(found, Register) and found.type_name[0] == "v":
            raise self.error(f"needs a scalar here, but {quote(name.text)} is a vector")
        if found is not None or name.text in SPECIAL_REGISTERS:
            return found
        if "." in name.text and self.statement.scope.find(name.text.partition(".")[0]):
            raise unsupported(self.line, f"the part of a register, {quote(name.text)},")
        if _SPECIAL_NAME.fullmatch(name.text):
            raise unsupported(self.line, f"the special register {quote(name.text)}")
        raise PtxError(f"{quote(name.text)} is not declared", self.line)

    def _register(self, operand: Operand, type_name: str, loose: bool) -> tuple[int, str]:
        """Returns a register's slot and its declared type."""
        if not isinstance(operand, Name):
            raise self.error("needs a register here")
        match self._find(operand):
            case Register() as register:
                slot, held_type = self._symbols.slot(register), register.type_name
            case None:
                slot, loose = SPECIAL_REGISTERS.index(operand.text), True
                held_type = SPECIAL_TYPES.get(operand.text, "u32")
            case _:
                raise self.error(f"needs a register, which {quote(operand.text)} is not")
        held_bits, bits = bit_width(held_type), bit_width(type_name)
        if held_bits != bits and not (loose and held_bits > bits > 1):
            raise self.error(f"needs a .{type_name}, but {quote(operand.text)} is a .{held_type}")
        return slot, held_type

    def _constant(self, operand: Operand, type_name: str) -> int | None:
        """Returns the bits of a literal or of a symbol's address, and None for anything else."""
        is_float = type_name in ("f16", "bf16", "f32", "f64")
        match operand:
            case Name() if isinstance(function := self._find(operand), PtxFunction):
                return function.address
            case Name() if isinstance(variable := self._find(operand), Variable):
                if variable not in self._symbols.addresses:
                    what = f"the .{variable.space} variable {quote(variable.name)}"
                    raise unsupported(self.line, what)
                return self._symbols.addresses[variable]
            case Number(int(value)) if not is_float:
                return int(value != 0) if type_name == "pred" else value
            case FloatBits(bits, own_type) if bit_width(own_type) == bit_width(type_name):
                return bits
            case FloatBits(bits, own_type) if is_float:
                number = np.array(bits, storage(own_type)).view(DTYPES[own_type])
            case Number(value) if is_float:
                number = np.array(float(value))
            case Number() | FloatBits():
                raise self.error(f"needs a .{type_name}, not this floating-point constant")
            case _:
                return None
        return int(number.astype(DTYPES[type_name]).view(storage(type_name)))
