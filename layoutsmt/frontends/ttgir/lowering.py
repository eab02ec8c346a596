"""Lowers a move between a register layout and a shared one to an `Access`, as Triton 3.9 does.

Everything here counts offsets in the shared tile, before padding. One bit of a register's or a
lane's number always flips the same bits of the offset, which is called its *step*.

LLVM may later join vectors that these rules leave apart. That is not modelled, since it is not
certain to happen, and since it can remove a conflict but never add one.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from layoutsmt.expr import gf2
from layoutsmt.expr.tree import all_of, eq
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.hardware.banks import BANK_BYTES, WARP_LANES, WAVEFRONT_BYTES, Kind
from layoutsmt.hardware.instructions import MATRIX_ROW_BYTES, MemoryInstruction
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.indexing import Shape
from layoutsmt.layout.linear import LinearLayout, element, log2
from layoutsmt.notation.triton.fields import UnmodelledError, Vector
from layoutsmt.notation.triton.registers import LANE, REGISTER, WARP
from layoutsmt.notation.triton.shared import SharedLayout

_WIDEST_BYTES = 16
_REGISTER_BITS = 32
_MATRIX: dict[Kind, Kind] = {"ld": "ldmatrix", "st": "stmatrix"}


class Move(NamedTuple):
    """A load, store or cp.async of a whole tile.

    `run` is how many contiguous elements the global side has, if the IR says. `is_staged` says
    that the tile may be any one of several pipeline stages.
    """

    kind: Kind
    registers: LinearLayout
    shared: SharedLayout
    storage: Storage
    run: int | None = None
    is_staged: bool = False


class _BitSteps(NamedTuple):
    """The step of each bit of a register's number and of a lane's.

    `rest` has the steps that move a whole warp: those of warps, and of a subslice's start.
    """

    registers: Vector
    lanes: Vector
    rest: Vector


class _Lowering(NamedTuple):
    """An instruction, with the steps between its `lanes`' addresses and between its `repeats`."""

    instruction: MemoryInstruction
    bytes_per_lane: int
    lanes: Vector
    repeats: Vector


def access_of(name: str, move: Move, arch: Arch) -> Access:
    """Lowers a move to an access. A subslice is checked at every place it can have in its tile."""
    _require_modelled(move, arch)
    registers, tile, bits = move.registers, move.shared.tile, move.storage.buffer.dtype.bits
    inverse = tile.inverse()

    def offsets(elements: Sequence[int]) -> Vector:
        inside = (element(registers.coordinates(x), tile.shape) for x in elements)
        return tuple(gf2.combine(inverse, x) for x in inside)

    warps = offsets(registers.on(WARP))
    starts = tuple(gf2.combine(inverse, x) for x in _starts(registers.shape, tile.shape))
    # A thread moves each element once, however many of its registers hold it.
    own = offsets(_independent(registers.on(REGISTER)))
    steps = _BitSteps(own, offsets(registers.on(LANE)), warps + starts)
    lowering = _lower(move.kind, steps, bits, arch, _longest_run(move))
    if lowering.bytes_per_lane not in lowering.instruction.widths_bytes:
        raise UnmodelledError(f"the layouts leave {move.kind} less than the 4 bytes that it needs")

    counts = {"subslice": starts, "step": lowering.repeats}
    loops = {Loop(key, 1 << len(x)): x for key, x in counts.items() if x}
    domain = IterationDomain(WARP_LANES << len(warps), tuple(loops))
    indices = [(lowering.lanes, domain.lane), (warps, domain.warp)]
    indices += [(x, loop.variable) for loop, x in loops.items()]
    storage, count = _on_any_stage(move), 8 * lowering.bytes_per_lane // bits
    along = _dimension_of_run(tile, count, [step for group, _ in indices for step in group])
    if along is None:
        storage, tile = _by_offset(storage, move.shared)
    bases = tile.on(MEMORY)
    at: Shape = tile.element_at([([gf2.combine(bases, s) for s in x], i) for x, i in indices])
    # Threads that hold one element store one value, so it does not matter which of them wins.
    copies = gf2.Span.of(own + steps.lanes + warps).kernel
    overlap = bool(copies) and move.kind == "st"
    if move.kind == "cp.async":
        # Only the first of them copies it.
        copy_bits = (domain.tid // (1 << log2(choice) - len(own)) % 2 for choice in copies)
        domain = replace(domain, when=all_of(*(eq(bit, 0) for bit in copy_bits)))
    instruction, width = lowering.instruction, lowering.bytes_per_lane
    return Access(name, storage, instruction, at, width, domain, along=along or 0, overlap=overlap)


def _require_modelled(move: Move, arch: Arch) -> None:
    registers = move.registers
    obstacles = {
        f"the instructions that Triton picks on {arch} are not modelled": arch.is_amd,
        f"{arch} has no cp.async": move.kind == "cp.async" and not arch.has("cp.async"),
        "its warps do not have 32 lanes": 1 << len(registers.on(LANE)) != WARP_LANES,
        "it has more warps than a block": WARP_LANES << len(registers.on(WARP)) > MAX_BLOCK_THREADS,
        "its elements are narrower than a byte": move.storage.buffer.dtype.bits < 8,
        "it spans several stages": bool(move.shared.stages),
        "its shared layout has replicas": move.shared.tile.has_replicas,
    }
    if cause := next((cause for cause, applies in obstacles.items() if applies), None):
        raise UnmodelledError(cause)


def _independent(columns: Vector) -> Vector:
    repeated = {log2(choice) for choice in gf2.Span.of(columns).kernel}
    return tuple(column for position, column in enumerate(columns) if position not in repeated)


def _starts(part: Vector, whole: Vector) -> list[int]:
    """Returns a basis for the starts of a subslice, which are multiples of its shape."""
    bits = [(d, bit) for d in range(len(part)) for bit in range(log2(part[d]), log2(whole[d]))]
    return [prod(whole[dim + 1 :]) << bit for dim, bit in bits]


def _longest_run(move: Move) -> int | None:
    """Limits a vector's length. Triton lets padding misalign a vector, but never split one."""
    limits = [interval for interval, _ in move.shared.pads]
    if move.kind == "cp.async":
        limits.append(move.run or prod(move.registers.shape))
    return min(limits, default=None)


def _on_any_stage(move: Move) -> Storage:
    """Gives the buffer an unknown base if padding can start a stage in mid-word.

    A stage that starts on a word only rotates the banks.
    """
    buffer, shared = move.storage.buffer, move.shared
    padding_bytes = min((n for _, n in shared.pads), default=0) * buffer.dtype.bits // 8
    if not move.is_staged or not 0 < padding_bytes < BANK_BYTES:
        return move.storage
    return replace(move.storage, buffer=replace(buffer, align=padding_bytes))


def _dimension_of_run(tile: LinearLayout, count: int, steps: Sequence[int]) -> int | None:
    """Returns the one dimension along which every vector's elements count up, if there is one."""
    bases = tile.on(MEMORY)
    for dim in reversed(range(len(tile.shape))):
        run = tuple(prod(tile.shape[dim + 1 :]) << bit for bit in range(log2(count)))
        starts = (tile.coordinates(gf2.combine(bases, step))[dim] for step in steps)
        if count <= tile.shape[dim] and bases[: len(run)] == run:
            return None if any(start % count for start in starts) else dim
    return None


def _by_offset(storage: Storage, shared: SharedLayout) -> tuple[Storage, LinearLayout]:
    """Flattens the buffer, for a vector that runs on into the next row of its tile."""
    row = LinearLayout((prod(shared.tile.shape),), ((MEMORY, gf2.units(shared.tile.bits)),))
    buffer = replace(storage.buffer, shape=row.shape, layout=replace(shared, tile=row).lowered())
    return Storage(f"{storage.name}_flat", buffer), row


def _lower(kind: Kind, steps: _BitSteps, bits: int, arch: Arch, run: int | None) -> _Lowering:
    """Picks the instruction. `run` limits a vector's elements, as padding or a global pointer may.

    Under any such limit, Triton keeps the registers in order and uses no matrix instruction.
    """
    has_matrices = kind in _MATRIX and arch.has(_MATRIX[kind]) and run is None
    if has_matrices and (found := _matrix(_MATRIX[kind], steps, bits, arch)):
        return found
    count = min(8 * _WIDEST_BYTES // bits, run or 8 * _WIDEST_BYTES)
    while (repeats := _repeats(steps, count, may_reorder=run is None)) is None:
        count //= 2
    return _Lowering(MemoryInstruction(kind), count * bits // 8, steps.lanes, repeats)


def _repeats(steps: _BitSteps, count: int, may_reorder: bool) -> Vector | None:
    """Returns the other registers' steps, if some hold aligned vectors of `count` elements."""
    inside = gf2.units(log2(count))
    candidates = steps.registers if may_reorder else steps.registers[: len(inside)]
    others = tuple(step for step in steps.registers if step not in inside)
    is_run = set(inside) <= set(candidates) if may_reorder else inside == candidates
    return others if is_run and _are_multiples(count, others, steps.lanes, steps.rest) else None


def _matrix(kind: Kind, steps: _BitSteps, bits: int, arch: Arch) -> _Lowering | None:
    """Lowers to ldmatrix or stmatrix, if the layouts allow it.

    A row of 16 bytes is one register of each of 4 lanes or, transposed, an element of each of 8.
    """
    row = gf2.units(log2(8 * MATRIX_ROW_BYTES // bits))
    packed, across = row[:-2], row[-2:]
    quad, groups = steps.lanes[:2], steps.lanes[2:]
    others = tuple(step for step in steps.registers if step not in packed)
    is_plain = bits <= _REGISTER_BITS and quad == across and set(packed) <= set(steps.registers)
    if is_plain and _are_multiples(1 << len(row), others, groups, steps.rest):
        return _matrices(kind, False, groups, others)
    if groups != (1, 2, 4) or not steps.registers:
        return None
    if bits == 8 and arch.has("ldmatrix.trans on bytes"):
        raise UnmodelledError(f"Triton may use {kind}.trans on bytes, which has no bank rule")
    if bits == 16 and _are_multiples(8, steps.registers, quad, steps.rest):
        # A register's two halves come from two rows, and Triton is free to pair any elements.
        half = min(steps.registers, key=lambda step: _conflict_bits((step, *quad), bits))
        others = tuple(step for step in steps.registers if step != half)
        return _matrices(kind, True, (half, *quad), others)
    return None


def _conflict_bits(rows: Vector, bits: int) -> int:
    """Counts the steps that change the address but not the banks: the logarithm of the ways."""
    period = 8 * WAVEFRONT_BYTES // bits
    return gf2.rank(rows) - gf2.rank(step % period for step in rows)


def _matrices(kind: Kind, trans: bool, rows: Vector, registers: Vector) -> _Lowering:
    """Joins up to four registers into an x1, x2 or x4, whose later lanes address their rows."""
    joined, repeats = registers[:2], registers[2:]
    instruction = MemoryInstruction(kind, 1 << len(joined), trans)
    return _Lowering(instruction, MATRIX_ROW_BYTES, rows + joined, repeats)


def _are_multiples(count: int, *groups: Vector) -> bool:
    return all(step % count == 0 for group in groups for step in group)
