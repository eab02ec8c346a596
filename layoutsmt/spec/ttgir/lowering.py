"""The instruction that Triton 3.9 emits to move a register layout to or from a shared one.

Everything here counts offsets in the shared tile, before padding. One bit of a register's or a
lane's number always flips the same bits of the offset, which is called its *step*.

LLVM may later join vectors that these rules leave apart. That is not modelled, since it is not
certain to happen, and since it can remove a conflict but never add one.
"""

from dataclasses import dataclass

from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import WAVEFRONT_BYTES, Kind
from layoutsmt.hardware.instructions import MATRIX_ROW_BYTES, Instruction
from layoutsmt.layout import gf2
from layoutsmt.layout.linear import log2
from layoutsmt.notation.triton.fields import UnmodelledError, Vector

_WIDEST_BYTES = 16
_REGISTER_BITS = 32
_MATRIX: dict[Kind, tuple[Kind, int]] = {"ld": ("ldmatrix", 75), "st": ("stmatrix", 90)}
_BYTE_TRANSPOSES_SINCE = 100


@dataclass(frozen=True, slots=True)
class Steps:
    """`rest` has the steps that move a whole warp: those of warps, and of a subslice's start."""

    registers: Vector
    lanes: Vector
    rest: Vector


@dataclass(frozen=True, slots=True)
class Lowering:
    """`lanes` are the steps between the lanes' addresses, and `repeats` between instructions."""

    instruction: Instruction
    bytes_per_lane: int
    lanes: Vector
    repeats: Vector


def lower(kind: Kind, steps: Steps, bits: int, arch: Arch, run: int | None) -> Lowering:
    """`run` limits the elements of a vector, where padding or a global pointer does.

    Under any such limit, Triton keeps the registers in order and uses no matrix instruction.
    """
    has_matrices = kind in _MATRIX and arch.capability >= _MATRIX[kind][1] and run is None
    if has_matrices and (found := _matrix(_MATRIX[kind][0], steps, bits, arch)):
        return found
    count = min(8 * _WIDEST_BYTES // bits, run or 8 * _WIDEST_BYTES)
    while (repeats := _beyond(steps, count, may_reorder=run is None)) is None:
        count //= 2
    return Lowering(Instruction(kind), count * bits // 8, steps.lanes, repeats)


def _beyond(steps: Steps, count: int, may_reorder: bool) -> Vector | None:
    """The other registers, if some of them hold aligned runs of `count` elements."""
    inside = gf2.units(log2(count))
    candidates = steps.registers if may_reorder else steps.registers[: len(inside)]
    others = tuple(step for step in steps.registers if step not in inside)
    is_run = set(inside) <= set(candidates) if may_reorder else inside == candidates
    return others if is_run and _are_multiples(count, others, steps.lanes, steps.rest) else None


def _matrix(kind: Kind, steps: Steps, bits: int, arch: Arch) -> Lowering | None:
    """A row of 16 bytes is one register of each of 4 lanes or, transposed, an element of 8."""
    row = gf2.units(log2(8 * MATRIX_ROW_BYTES // bits))
    packed, across = row[:-2], row[-2:]
    quad, groups = steps.lanes[:2], steps.lanes[2:]
    others = tuple(step for step in steps.registers if step not in packed)
    is_plain = bits <= _REGISTER_BITS and quad == across and set(packed) <= set(steps.registers)
    if is_plain and _are_multiples(1 << len(row), others, groups, steps.rest):
        return _matrices(kind, False, groups, others)
    if groups != (1, 2, 4) or not steps.registers:
        return None
    if bits == 8 and arch.capability >= _BYTE_TRANSPOSES_SINCE:
        raise UnmodelledError(f"Triton may use {kind}.trans on bytes, which has no bank rule")
    if bits == 16 and _are_multiples(8, steps.registers, quad, steps.rest):
        # A register's two halves come from two rows, and Triton is free to pair any elements.
        half = min(steps.registers, key=lambda step: _conflict_bits((step, *quad), bits))
        others = tuple(step for step in steps.registers if step != half)
        return _matrices(kind, True, (half, *quad), others)
    return None


def _conflict_bits(rows: Vector, bits: int) -> int:
    """The logarithm of the ways: how many of these steps change the address but not the banks."""
    period = 8 * WAVEFRONT_BYTES // bits
    return gf2.rank(rows) - gf2.rank(step % period for step in rows)


def _matrices(kind: Kind, trans: bool, rows: Vector, registers: Vector) -> Lowering:
    """Up to four registers go into one instruction, whose later lanes give their rows."""
    joined, repeats = registers[:2], registers[2:]
    instruction = Instruction(kind, 1 << len(joined), trans)
    return Lowering(instruction, MATRIX_ROW_BYTES, rows + joined, repeats)


def _are_multiples(count: int, *groups: Vector) -> bool:
    return all(step % count == 0 for group in groups for step in group)
