"""`mov`, and conversions of addresses between state spaces and between a cluster's blocks."""

import numpy as np

from layoutsmt.ptx.syntax import Group, Name, Operand, elements
from layoutsmt.ptx.types import Array, bit_width, pack, storage, unpack
from layoutsmt.sim.addresses import RANK_SHIFT, WINDOW_BITS, WINDOWS
from layoutsmt.sim.isa.instruction import Action, Reader
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import BITS, INTEGERS, SHARED, decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

_RANK_MASK = 0xFF
_IDLE_CYCLES_PER_READ = 4096
_CLOCK_BITS = {
    **dict.fromkeys(("%clock", "%clock_hi", "%globaltimer_lo", "%globaltimer_hi"), 32),
    **dict.fromkeys(("%clock64", "%globaltimer"), 64),
}


@decodes(f"mov.(pred|{BITS}|{INTEGERS}|f32|f64)")
def _move(op: Operands, kind: str) -> Action:
    target, source = op.take(2)
    if isinstance(source, Group) or isinstance(target, Group):
        return _move_parts(op, target, source, kind)
    write = op.writer(target, kind)
    if isinstance(source, Name) and _CLOCK_BITS.get(source.text) == bit_width(kind):
        clock, shift = _clock(), 32 * source.text.endswith("_hi")
        return lambda warp, lanes: write(warp, lanes, (clock(warp) >> shift).astype(storage(kind)))
    read, read_target = op.reader(source, kind), op.reader(target, kind)

    def execute(warp: Warp, lanes: Lanes) -> None:
        # Compilers move accumulators that a wgmma has yet to fill, and ptxas removes those
        # moves. A whole warp's move shares the array, so it sees the results. A move by some of
        # the lanes makes a new array, which must be brought up to date.
        new = read(warp)
        if lanes.bits == warp.live_bits or not warp.wgmmas.busy:
            write(warp, lanes, new)
            return
        old = read_target(warp)
        write(warp, lanes, new)
        merged = read_target(warp)
        warp.wgmmas.follow(lambda _: np.copyto(merged, np.where(lanes.mask, new, old)))

    return execute


@decodes(f"mov.v[24].({BITS}|{INTEGERS}|f32|f64)|mov.b128")
def _move_vector(op: Operands, kind: str) -> Action:
    """Decodes a move between lists of scalars, as which the parser gives wide registers too."""
    targets, sources = op.take(2)
    counts = [op.opcode.vector if kind else max(len(elements(x)), 2) for x in (targets, sources)]
    if not set(counts) <= {2, 4}:
        raise op.error("needs 2 or 4 parts")
    to, source = (kind or f"b{128 // count}" for count in counts)
    write = op.vector_writer(targets, counts[0], to)
    read = op.vector_reader(sources, counts[1], source)
    return lambda warp, lanes: write(warp, lanes, unpack(np.stack(read(warp), 1), to).T.copy())


def _clock() -> Reader:
    """Reads a clock. Time is not modelled, so it counts the launch's wavefronts.

    It also runs on in a loop that only waits for it. A loop that polls memory gets no such time, so
    that its time-out is not reached just because the simulator runs other warps late.
    """
    activity: dict[str, tuple[int, ...]] = {}

    def read(warp: Warp) -> Array:
        wavefronts, _ = warp.launch.profiler.totals()
        now = wavefronts, warp.polls.fresh, warp.polls.streak
        warp.idle_cycles += _IDLE_CYCLES_PER_READ * (activity.get(warp.name) == now)
        activity[warp.name] = now
        return np.full(warp.width, wavefronts + warp.idle_cycles)

    return read


def _move_parts(op: Operands, target: Operand, source: Operand, kind: str) -> Action:
    """Decodes `mov d, {a, b}`, which packs, or `mov {a, b}, d`, which unpacks."""
    count = len(elements(source if isinstance(source, Group) else target))
    if kind[0] != "b" or count not in (1, 2, 4) or bit_width(kind) < 8 * count:
        raise op.error(f"cannot be split into {count} parts")
    part_type = f"b{bit_width(kind) // count}"
    if isinstance(source, Group):
        write, read_parts = op.writer(target, kind), op.vector_reader(source, count, part_type)
        return lambda warp, lanes: write(warp, lanes, pack(np.array(read_parts(warp)).T))
    write_parts, read = op.vector_writer(target, count, part_type), op.reader(source, kind)
    # The parts are views, since Triton splits f16 accumulators before the wgmma has filled them in.
    return lambda warp, lanes: write_parts(warp, lanes, unpack(read(warp), part_type).T)


@decodes("cvta(.to)?.(global|const|shared|local|param).u64")
@decodes("cvta(.to)?.(param)::entry.u64")
@decodes("cvta(.to)?.(shared)::(?:cta|cluster).u64")
def _convert_address(op: Operands, from_generic: str, space: str) -> Action:
    # Constant variables are kept as read-only global arrays.
    window = np.uint64(WINDOWS["global" if space == "const" else space])
    return op.compute(lambda a: a - window if from_generic else a + window, "u64", "u64")


@decodes("isspacep.(global|const)")
def _is_in_global_window(op: Operands, space: str) -> Action:
    """Constant variables lie among the global arrays."""
    spans = op.variable_spans("const")

    def test(addresses: Array) -> Array:
        is_constant = np.zeros(len(addresses), np.bool_)
        for span in spans:
            is_constant |= (addresses >= span.start) & (addresses < span.stop)
        return is_constant if space == "const" else ~is_constant & (addresses >> WINDOW_BITS == 0)

    return op.compute(test, "pred", "u64")


@decodes(f"isspacep.(?:local|param|param::entry|{SHARED})")
def _is_in_space(op: Operands) -> Action:
    target, source = op.take(2)
    write, read = op.writer(target, "pred"), op.reader(source, "u64")
    window = WINDOWS["shared" if op.opcode.is_shared else op.opcode.space]
    is_own = op.opcode.space == "shared"

    def execute(warp: Warp, lanes: Lanes) -> None:
        offsets = read(warp) - np.uint64(window + (warp.block.window if is_own else 0))
        write(warp, lanes, offsets >> (RANK_SHIFT if is_own else WINDOW_BITS) == 0)

    return execute


@decodes("mapa.shared::cluster.(u32|u64)")
@decodes("mapa.(u64)")
def _map(op: Operands, kind: str) -> Action:
    # A bad rank is a fault only once the address is used: kernels map in every lane, and use few.
    def move(address: Array, rank: Array) -> Array:
        field = np.minimum(rank, _RANK_MASK).astype(address.dtype) << RANK_SHIFT
        moved: Array = address - (address & _RANK_MASK << RANK_SHIFT) + field
        return moved

    return op.compute(move, kind, kind, "u32")


@decodes("getctarank.shared::cluster.(u32|u64)")
@decodes("getctarank.(u64)")
def _rank(op: Operands, kind: str) -> Action:
    return op.compute(lambda a: (a >> RANK_SHIFT & _RANK_MASK).astype(np.uint32), "u32", kind)
