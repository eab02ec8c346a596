"""Jumps, block barriers, `setmaxnreg`, and the instructions that have no effect on this machine."""

from collections.abc import Callable, Sequence

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import DTYPES
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.instruction import Action, Jump, Switch, Wait
from layoutsmt.sim.isa.forms import Forms, live_warp, no_effect
from layoutsmt.sim.machine.barriers import Meeting
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.setmaxnreg import REGISTER_COUNTS, Request
from layoutsmt.sim.machine.warp import BARRIERS_PER_BLOCK, Warp
from layoutsmt.sim.operands import Operands

FORMS = Forms()


@FORMS.add("bra(?:.uni)?")
def _branch(op: Operands) -> Action:
    (target,) = op.take(1)
    return Jump(op.label(target))


@FORMS.add("brx.idx(?:.uni)?")
def _switch(op: Operands) -> Action:
    index, table = op.take(2)
    read, targets = op.reader(index, "u32"), op.labels(table)

    def split(warp: Warp, lanes: Lanes) -> list[tuple[Lanes, int]]:
        cases = read(warp)
        taken = np.unique(cases[lanes.ids]).tolist()
        if taken[-1] >= len(targets):
            message = f"this branch has {len(targets)} targets, and is given the index {taken[-1]}"
            raise FatalFaultError("out-of-bounds", message)
        return [(lanes.where(cases == case), targets[case]) for case in taken]

    return Switch(targets, split)


@FORMS.add("ret(?:.uni)?|exit")
def _exit(op: Operands) -> Action:
    op.take(0)
    return Jump(None)


@FORMS.add("trap")
def _trap(op: Operands) -> Action:
    op.take(0)

    def execute(warp: Warp, lanes: Lanes) -> None:
        raise FatalFaultError("trap", f"lane {lanes.ids[0]} executed trap")

    return execute


@FORMS.add("bar(?:.cta)?.(sync|arrive)")
@FORMS.add("barrier(?:.cta)?.(sync|arrive)(?:.aligned)?")
def _barrier(op: Operands, mode: str) -> Action:
    arrive = _arrival(op, op.take(1, 2) if mode == "sync" else op.take(2), waits=mode == "sync")

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        _, wait = arrive(warp, lanes)
        return wait if mode == "sync" else None

    return execute


@FORMS.add("bar(?:.cta)?.red.(?:(popc).u32|(and|or).pred)")
@FORMS.add("barrier(?:.cta)?.red.(?:(popc)(?:.aligned)?.u32|(and|or)(?:.aligned)?.pred)")
def _reducing_barrier(op: Operands, counts: str, logic: str) -> Action:
    target, *operands, vote = op.take(3, 4)
    arrive, read_vote = _arrival(op, operands, waits=True), op.reader(vote, "pred")
    kind = "u32" if counts else "pred"
    write = op.writer(target, kind)

    def execute(warp: Warp, lanes: Lanes) -> Wait:
        meeting, wait = arrive(warp, lanes)
        meeting.voters += lanes.bits.bit_count()
        meeting.ayes += lanes.where(read_vote(warp)).bits.bit_count()

        def is_over() -> bool:
            if not wait.is_over():
                return False
            result = meeting.ayes == meeting.voters if logic == "and" else meeting.ayes
            write(warp, lanes, np.full(WARP_LANES, result, DTYPES[kind]))
            return True

        return Wait(is_over, wait.describe)

    return execute


def _arrival(
    op: Operands, operands: Sequence[Operand], *, waits: bool
) -> Callable[[Warp, Lanes], tuple[Meeting, Wait]]:
    """`operands` are the barrier's number, and perhaps its count of threads."""
    read_number, *read_threads = (op.reader(operand, "u32") for operand in operands)
    is_aligned = op.opcode.startswith("bar.") or ".aligned" in op.opcode

    def arrive(warp: Warp, lanes: Lanes) -> tuple[Meeting, Wait]:
        number = int(read_number(warp)[lanes.ids[0]])
        threads = int(read_threads[0](warp)[lanes.ids[0]]) if read_threads else None
        if number >= BARRIERS_PER_BLOCK:
            raise FatalFaultError("out-of-bounds", f"there is no barrier {number}")
        if threads is not None and (not threads or threads % WARP_LANES):
            message = f"barrier {number} is for {threads} threads, which are not whole warps"
            raise FatalFaultError("divergence", message)
        barrier = warp.block.barriers[number]
        if waits:
            warp.epoch += 1
            meeting = barrier.attend(warp, lanes.bits, threads, op.line if is_aligned else None)
        else:
            meeting = barrier.signal(warp, lanes.bits, threads)
        return meeting, Wait(
            lambda: barrier.has_passed(meeting),
            lambda: f"barrier {number}, where {barrier.describe()}",
        )

    return arrive


@FORMS.add("membar.(?:cta|gl|sys)")
@FORMS.add("fence(?:.sc|.acq_rel)?.(?:cta|cluster|gpu|sys)")
@FORMS.add("fence.mbarrier_init.release.cluster")
def _fence(op: Operands) -> Action:
    op.take(0)
    return lambda warp, lanes: warp.clock.fence(lanes)


@FORMS.add("fence.proxy.async(?:(.global)|.shared::cta|.shared::cluster)?")
def _proxy_fence(op: Operands, only_global: str) -> Action:
    op.take(0)
    return no_effect if only_global else lambda warp, lanes: warp.clock.fence_proxy(lanes)


@FORMS.add("setmaxnreg.(inc|dec).sync.aligned.u32")
def _set_registers(op: Operands, action: str) -> Action:
    registers = op.integer(op.take(1)[0], range(2**32))
    if registers not in REGISTER_COUNTS:
        raise op.error(f"needs a multiple of 8 from 24 to 256, not {registers}")

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        pool = warp.block.register_pool
        pool.announce(warp.index, Request(action, registers, op.line))
        if pool.grant(warp.index, registers):
            return None
        return Wait(
            lambda: pool.grant(warp.index, registers), lambda: pool.describe(warp.index, registers)
        )

    return live_warp(execute)


@FORMS.add("nanosleep.u32")
def _sleep(op: Operands) -> Action:
    op.reader(op.take(1)[0], "u32")
    return no_effect
