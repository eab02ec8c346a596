"""`wmma`, the warp-level matrix instructions of `mma.h`.

PTX does not say which lane holds which element. Here fragments have the layouts of `mma.sync`,
repeated where they have room to spare. Memory is touched 8 lines at a time, 4 lanes to a line,
which for 16-bit operands has the bank costs of the `ldmatrix` that ptxas emits.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES, Kind
from layoutsmt.ptx.syntax import Number, Operand
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.isa.fragments import (
    accumulate,
    element_bits,
    multiplier,
    operand_values,
    register_type,
)
from layoutsmt.sim.isa.instruction import Action, Aligned, matrix_transfer
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.routing import AnyPort, route
from layoutsmt.sim.isa.spellings import OWN_SHARED, decodes
from layoutsmt.sim.lanes import Lanes, by_warp
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.profile.metrics import Site

_SHAPES = "m16n16k16|m32n8k16|m8n32k16"
_LAYOUT = "(?:row|col)"
_SPACE = f"(?:.(?:global|{OWN_SHARED}))?"
_MMA = f"wmma.mma.sync(?:.aligned)?.{_LAYOUT}.{_LAYOUT}"
_LINE_LANES = 4
# Elements of less than a byte move as bytes do. These shapes have 16 bytes in a row of A.
_SUB_BYTE_SHAPES = ("m8n8k32", "m8n8k128")
_SUB_BYTE = "|".join(_SUB_BYTE_SHAPES)


class _Fragment(NamedTuple):
    """A fragment's layout. `order` gives each element's row-major index, by register and lane."""

    shape: tuple[int, int]
    kind: str
    registers: int
    order: Array

    def to_matrices(self, registers: Sequence[Array]) -> Array:
        """Returns a matrix for each warp."""
        rows = np.array(registers).reshape(len(registers), -1, WARP_LANES).swapaxes(0, 1).copy()
        held, size = rows.view(DTYPES[self.kind]).reshape(len(rows), -1), math.prod(self.shape)
        return held.take(self.order[:size].argsort(), axis=1).reshape(-1, *self.shape)

    def to_registers(self, matrices: Array) -> Array:
        held = matrices.reshape(len(matrices), -1).take(self.order, axis=1)
        rows = held.view(DTYPES[register_type(self.kind)]).reshape(len(held), -1, WARP_LANES)
        return rows.swapaxes(0, 1).reshape(self.registers, -1)


def _by_blocks(matrix: Array, per_lane: int) -> Array:
    """Lists the entries down each column of blocks first, where a block's line fills 4 lanes."""
    return matrix.reshape(len(matrix), -1, _LINE_LANES * per_lane).transpose(1, 0, 2).ravel()


@cache
def _fragment(role: str, shape_name: str, kind: str) -> _Fragment:
    if shape_name in _SUB_BYTE_SHAPES:
        return _fragment(role, "m8n8k16", "u8" if role in "ab" else kind)
    m, n, k = map(int, shape_name[1:].replace("n", "k").split("k"))
    shape = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
    per_register = DTYPES[register_type(kind)].itemsize // DTYPES[kind].itemsize
    indices = np.arange(shape[0] * shape[1]).reshape(shape)
    if role in "ab" or per_register == 2:
        order = _by_blocks(indices.T if role == "b" else indices, per_register)
    else:
        # A lane's two neighbouring sums are in two registers.
        order = _by_blocks(indices, 2).reshape(-1, WARP_LANES, 2).transpose(0, 2, 1).ravel()
    # An f16 operand has the 8 registers that sm_70 needs, whatever its shape.
    registers = 8 if role in "ab" and kind == "f16" else order.size // (WARP_LANES * per_register)
    return _Fragment(
        shape, kind, registers, np.resize(order, registers * WARP_LANES * per_register)
    )


def _accesses(
    op: Operands, kind: Kind, role: str, fragment: _Fragment, operands: Sequence[Operand]
) -> Callable[[Warp, Lanes], Iterator[tuple[AnyPort, Addresses, Array]]]:
    """Decodes a matrix in memory into accesses: port, addresses, and the elements at each."""
    layout, element_bytes = op.opcode.pick("row", "col"), DTYPES[fragment.kind].itemsize
    stored = np.arange(np.prod(fragment.shape)).reshape(fragment.shape)
    stored = stored if layout == "row" else stored.T
    length = stored.shape[1]
    wanted = 2 if role in "cd" and layout == "row" else max(4 // element_bytes, 1)
    per_lane = min(wanted, length // _LINE_LANES)
    starts = _by_blocks(np.arange(stored.size).reshape(stored.shape), per_lane)[::per_lane]
    lines, columns = np.divmod(starts.reshape(-1, WARP_LANES), length)
    per_element = 8 * element_bytes // element_bits(op.opcode.type_name)
    location, stride = (*operands, Number(length * per_element))[:2]
    read_base = op.address(location, generic=not op.opcode.space)
    read_stride = op.reader(stride, "u32")
    indices = _by_blocks(stored, per_lane).reshape(-1, WARP_LANES, per_lane)
    site = Site(op.line, op.opcode, kind, per_lane * element_bytes)

    def accesses(warp: Warp, lanes: Lanes) -> Iterator[tuple[AnyPort, Addresses, Array]]:
        strides = by_warp(read_stride(warp)) // per_element
        offsets = (lines[:, None] * strides + columns[:, None]) * element_bytes
        rounds = (offsets + read_base(warp).reshape(-1, WARP_LANES)).reshape(len(indices), -1)
        for elements, addresses in zip(indices, rounds, strict=True):
            for memory, ids, part in route(warp, site, op.opcode.space, lanes, addresses):
                firsts = ids[:, None] // WARP_LANES * stored.size
                yield memory, part, firsts + elements.take(ids % WARP_LANES, 0)

    return accesses


def _transfers(name: str, roles: str, shapes: str, kinds: str, layout: str = _LAYOUT) -> str:
    return f"wmma.{name}.({roles}).sync(?:.aligned)?.{layout}.(?:{shapes}){_SPACE}.({kinds})"


def _shape(op: Operands) -> str:
    return op.opcode.pick(*_SHAPES.split("|"), "m16n16k8", "m8n8k4", *_SUB_BYTE_SHAPES)


@decodes(_transfers("load", "a|b", _SHAPES, "f16|bf16|s8|u8"))
@decodes(_transfers("load", "a|b", "m16n16k8", "tf32"))
@decodes(_transfers("load", "c", _SHAPES, "f16|f32|s32"))
@decodes(_transfers("load", "c", _SUB_BYTE, "s32"))
@decodes(_transfers("load", "c", "m16n16k8", "f32"))
@decodes(_transfers("load", "a|b|c", "m8n8k4", "f64"))
@decodes(_transfers("load", "a", "m8n8k32", "[su]4", "row"))
@decodes(_transfers("load", "b", "m8n8k32", "[su]4", "col"))
@decodes(_transfers("load", "a", "m8n8k128", "b1", "row"))
@decodes(_transfers("load", "b", "m8n8k128", "b1", "col"))
def _load(op: Operands, role: str, kind: str) -> Action:
    targets, *where = op.take(2, 3)
    fragment = _fragment(role, _shape(op), kind)
    write = op.vector_writer(targets, fragment.registers, register_type(kind))
    accesses = _accesses(op, "ld", role, fragment, where)

    def execute(warp: Warp, lanes: Lanes) -> None:
        matrix = np.zeros((len(lanes.words), *fragment.shape), DTYPES[fragment.kind])
        for memory, addresses, elements in accesses(warp, lanes):
            values = memory.load(addresses, elements.shape[1] * matrix.itemsize)
            matrix.ravel()[elements] = values.view(matrix.dtype)
        write(warp, lanes, fragment.to_registers(matrix))

    return matrix_transfer(execute)


@decodes(_transfers("store", "d", _SHAPES, "f16|f32|s32"))
@decodes(_transfers("store", "d", "m16n16k8", "f32"))
@decodes(_transfers("store", "d", "m8n8k4", "f64"))
@decodes(_transfers("store", "d", _SUB_BYTE, "s32"))
def _store(op: Operands, role: str, kind: str) -> Action:
    location, sources, *stride = op.take(2, 3)
    fragment = _fragment(role, _shape(op), kind)
    read = op.vector_reader(sources, fragment.registers, register_type(kind))
    accesses = _accesses(op, "st", role, fragment, (location, *stride))

    def execute(warp: Warp, lanes: Lanes) -> None:
        values = fragment.to_matrices(read(warp)).ravel()
        for memory, addresses, elements in accesses(warp, lanes):
            memory.store(addresses, values[elements].view(np.uint8))

    return matrix_transfer(execute)


@decodes(f"{_MMA}.(?:{_SHAPES}).(?:f(?:16|32).f(?:16|32)|f32.bf16.bf16.f32)")
@decodes(f"{_MMA}.(?:{_SHAPES}).s32.(?:s8.s8|u8.u8).s32(?:.satfinite)?")
@decodes(f"{_MMA}.m16n16k8.f32.tf32.tf32.f32")
@decodes(f"{_MMA}.m8n8k4(?:.r[nzmp])?.f64.f64.f64.f64")
@decodes("wmma.mma.sync.aligned.row.col.m8n8k32.s32.(?:s4.s4|u4.u4).s32(?:.satfinite)?")
@decodes("wmma.mma.(?:and|xor).popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32")
def _multiply(op: Operands) -> Action:
    # The types of A and B are left out when they are f16.
    d_kind, *operand_kinds, c_kind = op.opcode.types
    kind, held = operand_kinds[0] if operand_kinds else "f16", register_type(d_kind)
    shape, saturates, multiply = _shape(op), op.opcode.has("satfinite"), multiplier(op.opcode)
    targets, *sources = op.take(4)
    *inputs, result = map(_fragment, "abcd", [shape] * 4, (kind, kind, c_kind, d_kind))
    write = op.vector_writer(targets, result.registers, held)
    reads = [op.vector_reader(x, y.registers, held) for x, y in zip(sources, inputs, strict=True)]

    def execute(warp: Warp, lanes: Lanes) -> None:
        a, b, c = (part.to_matrices(read(warp)) for part, read in zip(inputs, reads, strict=True))
        products = multiply(operand_values(a, kind), operand_values(b.mT.copy(), kind).mT)
        sums = accumulate(products, c.astype(DTYPES[d_kind]), saturates=saturates)
        write(warp, lanes, result.to_registers(sums))

    return Aligned(execute)
