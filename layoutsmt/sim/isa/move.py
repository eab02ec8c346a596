"""`mov`, and `cvta` between generic addresses and those of one state space."""

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Group, Name, Operand
from layoutsmt.ptx.types import DTYPES, bit_width, storage, unpack
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.forms import BITS, INTEGERS, Forms
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.memory import RANK_SHIFT, WINDOW_BITS, WINDOWS
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import Operands

FORMS = Forms()

_CLOCK_BITS = {"%clock": 32, "%clock64": 64, "%globaltimer": 64}


@FORMS.add(f"mov.(pred|{BITS}|{INTEGERS}|f32|f64)")
def _move(op: Operands, kind: str) -> Action:
    target, source = op.take(2)
    if isinstance(source, Group):
        return _pack(op, target, source, kind)
    if isinstance(target, Group):
        return _unpack(op, target, source, kind)
    if isinstance(source, Name) and _CLOCK_BITS.get(source.text) == bit_width(kind):
        return _read_clock(op, target, kind)
    write, read = op.writer(target, kind), op.reader(source, kind)
    read_target = op.reader(target, kind)

    def execute(warp: Warp, lanes: Lanes) -> None:
        # Compilers move accumulators that a wgmma has yet to fill, and the assembler removes those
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


def _read_clock(op: Operands, target: Operand, kind: str) -> Action:
    """Time is not modelled. The clock counts the launch's wavefronts, which is all that is."""
    write = op.writer(target, kind)

    def execute(warp: Warp, lanes: Lanes) -> None:
        wavefronts, _ = warp.launch.counter.totals()
        write(warp, lanes, np.full(WARP_LANES, wavefronts).astype(storage(kind)))

    return execute


def _part_type(op: Operands, parts: Group, kind: str) -> str:
    count = len(parts.items)
    if kind[0] != "b" or count not in (1, 2, 4) or bit_width(kind) < 8 * count:
        raise op.error(f"cannot be split into {count} parts")
    return f"b{bit_width(kind) // count}"


def _pack(op: Operands, target: Operand, parts: Group, kind: str) -> Action:
    write = op.writer(target, kind)
    reads = op.readers(parts, len(parts.items), _part_type(op, parts, kind))

    def execute(warp: Warp, lanes: Lanes) -> None:
        by_lane = np.array([read(warp) for read in reads]).T.copy()
        write(warp, lanes, by_lane.view(DTYPES[kind])[:, 0])

    return execute


def _unpack(op: Operands, parts: Group, source: Operand, kind: str) -> Action:
    part_type = _part_type(op, parts, kind)
    writes, read = op.writers(parts, len(parts.items), part_type), op.reader(source, kind)

    def execute(warp: Warp, lanes: Lanes) -> None:
        # Views, since Triton splits f16 accumulators before the wgmma has filled them in.
        for write, part in zip(writes, unpack(read(warp), part_type).T, strict=True):
            write(warp, lanes, part)

    return execute


@FORMS.add("cvta(.to)?.(global|const|shared|local|param).u64")
@FORMS.add("cvta(.to)?.(shared)::(?:cta|cluster).u64")
def _convert_address(op: Operands, from_generic: str, space: str) -> Action:
    # Constant variables are kept as read-only global arrays.
    window = np.uint64(WINDOWS["global" if space == "const" else space])
    return op.compute(lambda a: a - window if from_generic else a + window, "u64", "u64")


@FORMS.add("isspacep.(global|local)()")
@FORMS.add("isspacep.(shared)(?:::(cta|cluster))?")
def _is_in_space(op: Operands, space: str, scope: str) -> Action:
    target, source = op.take(2)
    write, read = op.writer(target, "pred"), op.reader(source, "u64")
    is_own = space == "shared" and scope != "cluster"

    def execute(warp: Warp, lanes: Lanes) -> None:
        offsets = read(warp) - np.uint64(WINDOWS[space] + (warp.block.window if is_own else 0))
        write(warp, lanes, offsets >> (RANK_SHIFT if is_own else WINDOW_BITS) == 0)

    return execute
