"""A load or store between a register layout and a shared one, as an `Access`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from layoutsmt.expr.logic import all_of, eq
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.hardware.banks import BANK_BYTES, WARP_LANES, Kind
from layoutsmt.layout import gf2
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.indexing import Shape
from layoutsmt.layout.linear import LinearLayout, element, log2
from layoutsmt.notation.triton.fields import UnmodelledError, Vector
from layoutsmt.notation.triton.registers import LANE, REGISTER, WARP
from layoutsmt.notation.triton.stages import SharedLayout
from layoutsmt.prove.subjects import Access, Loop, Schedule, Storage
from layoutsmt.spec.ttgir.lowering import Steps, lower


@dataclass(frozen=True, slots=True)
class Move:
    """`run` is how many elements the global side has in a row, if the IR says.

    `is_staged` says that the tile may be any one of several stages.
    """

    kind: Kind
    registers: LinearLayout
    shared: SharedLayout
    storage: Storage
    run: int | None = None
    is_staged: bool = False


def access_of(name: str, move: Move, arch: Arch) -> Access:
    """A subslice is checked at every place that it can have in its tile."""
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
    steps = Steps(own, offsets(registers.on(LANE)), warps + starts)
    lowering = lower(move.kind, steps, bits, arch, _longest_run(move))
    if lowering.bytes_per_lane not in lowering.instruction.widths_bytes:
        raise UnmodelledError(f"the layouts leave {move.kind} less than the 4 bytes that it needs")

    counts = {"subslice": starts, "step": lowering.repeats}
    loops = {Loop(key, 1 << len(x)): x for key, x in counts.items() if x}
    schedule = Schedule(WARP_LANES << len(warps), tuple(loops))
    indices = [(lowering.lanes, schedule.lane), (warps, schedule.warp)]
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
        copy_bits = (schedule.tid // (1 << log2(choice) - len(own)) % 2 for choice in copies)
        schedule = replace(schedule, when=all_of(*(eq(bit, 0) for bit in copy_bits)))
    instruction, width = lowering.instruction, lowering.bytes_per_lane
    return Access(
        name, storage, instruction, at, width, schedule, along=along or 0, overlap=overlap
    )


def _require_modelled(move: Move, arch: Arch) -> None:
    registers = move.registers
    obstacles = {
        f"the instructions that Triton picks on {arch} are not modelled": arch.is_amd,
        f"{arch} has no cp.async": move.kind == "cp.async" and arch.capability < 80,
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
    """The elements whose sums are the places of a subslice, which are multiples of its shape."""
    bits = [(d, bit) for d in range(len(part)) for bit in range(log2(part[d]), log2(whole[d]))]
    return [prod(whole[dim + 1 :]) << bit for dim, bit in bits]


def _longest_run(move: Move) -> int | None:
    """Triton keeps a vector from crossing padding, but not from being misaligned by it."""
    limits = [interval for interval, _ in move.shared.pads]
    if move.kind == "cp.async":
        limits.append(move.run or prod(move.registers.shape))
    return min(limits, default=None)


def _on_any_stage(move: Move) -> Storage:
    """A stage that starts on a word only turns the banks round. Padding can start one inside."""
    buffer, shared = move.storage.buffer, move.shared
    padding_bytes = min((n for _, n in shared.pads), default=0) * buffer.dtype.bits // 8
    if not move.is_staged or not 0 < padding_bytes < BANK_BYTES:
        return move.storage
    return replace(move.storage, buffer=replace(buffer, align=padding_bytes))


def _dimension_of_run(tile: LinearLayout, count: int, steps: Sequence[int]) -> int | None:
    """The one dimension along which every vector's elements count up, if there is one."""
    bases = tile.on(MEMORY)
    for dim in reversed(range(len(tile.shape))):
        run = tuple(prod(tile.shape[dim + 1 :]) << bit for bit in range(log2(count)))
        starts = (tile.coordinates(gf2.combine(bases, step))[dim] for step in steps)
        if count <= tile.shape[dim] and bases[: len(run)] == run:
            return None if any(start % count for start in starts) else dim
    return None


def _by_offset(storage: Storage, shared: SharedLayout) -> tuple[Storage, LinearLayout]:
    """The same memory as one row, for a vector that runs on into the next row of its tile."""
    row = LinearLayout((prod(shared.tile.shape),), ((MEMORY, gf2.units(shared.tile.bits)),))
    buffer = replace(storage.buffer, shape=row.shape, layout=replace(shared, tile=row).lowered())
    return Storage(f"{storage.name}_flat", buffer), row
