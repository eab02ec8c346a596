"""`wmma`, the warp-level matrix instructions of `mma.h`.

PTX does not say which lane holds which element. Here fragments have the layouts of `mma.sync`,
repeated where they have room to spare. Memory is touched 8 lines at a time, 4 lanes to a line,
which for 16-bit operands has the bank costs of the `ldmatrix` that the assembler emits.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES, Kind
from layoutsmt.ptx.syntax import Number, Operand
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.instruction import Action, Reader, Writer
from layoutsmt.sim.isa.forms import OWN_SHARED, Forms, matrix_transfer, whole_warp
from layoutsmt.sim.isa.fragments import accumulate, operand_values, register_type
from layoutsmt.sim.isa.load_store import route
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import Operands
from layoutsmt.sim.profile.metrics import Site

FORMS = Forms()

_SHAPES = "m16n16k16|m32n8k16|m8n32k16"
_LAYOUT = "(?:row|col)"
_SPACE = f"(?:.(global|{OWN_SHARED}))?"
_LINE_LANES = 4


class _Fragment(NamedTuple):
    """`order` lists, register by register and lane by lane, row-major indices into the matrix."""

    shape: tuple[int, int]
    kind: str
    registers: int
    order: Array

    def read(self, warp: Warp, reads: Sequence[Reader]) -> Array:
        held = np.array([read(warp) for read in reads]).view(DTYPES[self.kind]).ravel()
        matrix = np.empty(self.shape, held.dtype)
        size = matrix.size
        matrix.flat[self.order[:size]] = held[:size]
        return matrix

    def write(self, warp: Warp, lanes: Lanes, writes: Sequence[Writer], matrix: Array) -> None:
        held = matrix.ravel()[self.order].view(DTYPES[register_type(self.kind)])
        for write, values in zip(writes, held.reshape(-1, WARP_LANES), strict=True):
            write(warp, lanes, values)


def _by_blocks(matrix: Array, per_lane: int) -> Array:
    """Its entries down each column of blocks first, where a line of a block fills 4 lanes."""
    return matrix.reshape(len(matrix), -1, _LINE_LANES * per_lane).transpose(1, 0, 2).ravel()


@cache
def _fragment(role: str, shape_name: str, kind: str) -> _Fragment:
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


class _Tile(NamedTuple):
    """A matrix in memory. Each warp instruction moves one row of `indices`, split among lanes."""

    site: Site
    space: str
    indices: Array
    addresses: Callable[[Warp], Addresses]


def _tile(
    op: Operands,
    kind: Kind,
    role: str,
    fragment: _Fragment,
    layout: str,
    qualifier: str,
    operands: Sequence[Operand],
) -> _Tile:
    space, element_bytes = qualifier.removesuffix("::cta"), DTYPES[fragment.kind].itemsize
    stored = np.arange(np.prod(fragment.shape)).reshape(fragment.shape)
    stored = stored if layout == "row" else stored.T
    length = stored.shape[1]
    wanted = 2 if role in "cd" and layout == "row" else max(4 // element_bytes, 1)
    per_lane = min(wanted, length // _LINE_LANES)
    starts = _by_blocks(np.arange(stored.size).reshape(stored.shape), per_lane)[::per_lane]
    lines, columns = np.divmod(starts.reshape(-1, WARP_LANES), length)
    location, stride = (*operands, Number(length))[:2]
    read_base, read_stride = op.address(location, generic=not space), op.reader(stride, "u32")

    def addresses(warp: Warp) -> Addresses:
        offsets: Addresses = (lines * read_stride(warp) + columns) * element_bytes
        return offsets + read_base(warp).astype(np.int64)

    indices = _by_blocks(stored, per_lane).reshape(-1, WARP_LANES, per_lane)
    return _Tile(
        Site(op.line, op.opcode, kind, per_lane * element_bytes), space, indices, addresses
    )


def _transfers(name: str, roles: str, shapes: str, kinds: str) -> str:
    """The manual puts the layout before the shape, and inline assembly also after it."""
    return (
        f"wmma.{name}.({roles}).sync(?:.aligned)?(?:.(row|col).({shapes})|.({shapes}).(row|col))"
        f"{_SPACE}.({kinds})"
    )


@FORMS.add(_transfers("load", "a|b", _SHAPES, "f16|bf16|s8|u8"))
@FORMS.add(_transfers("load", "a|b", "m16n16k8", "tf32"))
@FORMS.add(_transfers("load", "c", _SHAPES, "f16|f32|s32"))
@FORMS.add(_transfers("load", "c", "m16n16k8", "f32"))
@FORMS.add(_transfers("load", "a|b|c", "m8n8k4", "f64"))
def _load(op: Operands, role: str, *modifiers: str) -> Action:
    layout, shape, space, kind = _in_order(*modifiers)
    targets, *where = op.take(2, 3)
    fragment = _fragment(role, shape, kind)
    writes = op.writers(targets, fragment.registers, register_type(kind))
    tile = _tile(op, "ld", role, fragment, layout, space, where)

    def execute(warp: Warp, lanes: Lanes) -> None:
        matrix = np.empty(fragment.shape, DTYPES[kind])
        for indices, addresses in zip(tile.indices, tile.addresses(warp), strict=True):
            for memory, ids, part in route(warp, tile.site, tile.space, lanes, addresses):
                values = memory.load(part, tile.site.width_bytes)
                matrix.ravel()[indices[ids]] = values.view(matrix.dtype)
        fragment.write(warp, lanes, writes, matrix)

    return matrix_transfer(execute)


@FORMS.add(_transfers("store", "d", _SHAPES, "f16|f32|s32"))
@FORMS.add(_transfers("store", "d", "m16n16k8", "f32"))
@FORMS.add(_transfers("store", "d", "m8n8k4", "f64"))
def _store(op: Operands, role: str, *modifiers: str) -> Action:
    layout, shape, space, kind = _in_order(*modifiers)
    location, sources, *stride = op.take(2, 3)
    fragment = _fragment(role, shape, kind)
    reads = op.readers(sources, fragment.registers, register_type(kind))
    tile = _tile(op, "st", role, fragment, layout, space, (location, *stride))

    def execute(warp: Warp, lanes: Lanes) -> None:
        values = fragment.read(warp, reads).ravel()
        for indices, addresses in zip(tile.indices, tile.addresses(warp), strict=True):
            for memory, ids, part in route(warp, tile.site, tile.space, lanes, addresses):
                memory.store(part, values[indices[ids]].view(np.uint8))

    return matrix_transfer(execute)


def _in_order(*modifiers: str) -> tuple[str, str, str, str]:
    layout, shape, early_shape, late_layout, space, kind = modifiers
    return layout or late_layout, shape or early_shape, space, kind


_MMA = f"wmma.mma.sync(?:.aligned)?.{_LAYOUT}.{_LAYOUT}"


@FORMS.add(f"{_MMA}.({_SHAPES}).(f16|f32)().(f16|f32)()")
@FORMS.add(f"{_MMA}.({_SHAPES}).(f32).(bf16).bf16.(f32)()")
@FORMS.add(rf"{_MMA}.({_SHAPES}).(s32).([su]8).\3.(s32)(.satfinite)?")
@FORMS.add(f"{_MMA}.(m16n16k8).(f32).(tf32).tf32.(f32)()")
@FORMS.add(f"{_MMA}.(m8n8k4)(?:.rn)?.(f64).(f64).f64.(f64)(?:.rn)?()")
def _multiply(
    op: Operands, shape: str, d_kind: str, kind: str, c_kind: str, saturates: str
) -> Action:
    kind, held = kind or "f16", register_type(d_kind)
    targets, *sources = op.take(4)
    result = _fragment("d", shape, d_kind)
    inputs = [
        _fragment("a", shape, kind),
        _fragment("b", shape, kind),
        _fragment("c", shape, c_kind),
    ]
    writes = op.writers(targets, result.registers, held)
    reads = [op.readers(x, part.registers, held) for x, part in zip(sources, inputs, strict=True)]

    def execute(warp: Warp, lanes: Lanes) -> None:
        a, b, c = (part.read(warp, read) for part, read in zip(inputs, reads, strict=True))
        products = operand_values(a, kind) @ operand_values(b, kind)
        sums = accumulate(products, c.astype(DTYPES[d_kind]), saturates=bool(saturates))
        result.write(warp, lanes, writes, sums)

    return whole_warp(execute)
