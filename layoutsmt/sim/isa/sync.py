"""Synchronization: the barriers of a block and of a cluster, fences and `setmaxnreg`."""

from collections.abc import Callable, Sequence

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import DTYPES
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Action, Aligned, Wait, no_effect
from layoutsmt.sim.isa.load_store import SCOPE, scope_of
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes, no_operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.barriers import BarrierPhase
from layoutsmt.sim.machine.hierarchy import BARRIERS_PER_BLOCK, Warp
from layoutsmt.sim.machine.setmaxnreg import REGISTER_COUNTS, RegisterRequest

_RESTRICTED = (
    "(?:acquire.sync_restrict::shared::cluster|release.sync_restrict::shared::cta).cluster"
)
_PROXY_FENCES = (
    f"fence.proxy.(?:async(?:.shared::cta|.shared::cluster)?|async::generic.{_RESTRICTED})"
)


@decodes("bar(?:.cta)?.(sync|arrive)")
@decodes("barrier(?:.cta)?.(sync|arrive)(?:.aligned)?")
def _barrier(op: Operands, mode: str) -> Action:
    arrive = _arrival(op, op.take(1, 2) if mode == "sync" else op.take(2), waits=mode == "sync")

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        _, wait = arrive(warp, lanes)
        return wait if mode == "sync" else None

    return execute


@decodes("bar(?:.cta)?.red.(?:popc.u32|(?:and|or).pred)")
@decodes("barrier(?:.cta)?.red.(?:popc(?:.aligned)?.u32|(?:and|or)(?:.aligned)?.pred)")
def _reducing_barrier(op: Operands) -> Action:
    target, *operands, vote = op.take(3, 4)
    arrive, read_vote = _arrival(op, operands, waits=True), op.reader(vote, "pred")
    kind, needs_all = op.opcode.type_name, op.opcode.has("and")
    write = op.writer(target, kind)

    def execute(warp: Warp, lanes: Lanes) -> Wait:
        phase, wait = arrive(warp, lanes)
        phase.voters += warp.count_in_block(lanes)
        phase.true_votes += warp.count_in_block(lanes.where(read_vote(warp)))

        def is_over() -> bool:
            if not wait.is_over():
                return False
            result = phase.true_votes == phase.voters if needs_all else phase.true_votes
            write(warp, lanes, np.full(lanes.width, result, DTYPES[kind]))
            return True

        return Wait(is_over, wait.describe)

    return execute


def _arrival(
    op: Operands, operands: Sequence[Operand], *, waits: bool
) -> Callable[[Warp, Lanes], tuple[BarrierPhase, Wait]]:
    """Decodes an arrival. `operands` are the barrier's number, and perhaps its count of threads."""
    read_number, *read_threads = (op.reader(operand, "u32") for operand in operands)
    is_aligned = op.opcode.mnemonic == "bar" or op.opcode.has("aligned")

    def arrive(warp: Warp, lanes: Lanes) -> tuple[BarrierPhase, Wait]:
        number = warp.first_value(read_number(warp), lanes)
        threads = warp.first_value(read_threads[0](warp), lanes) if read_threads else None
        if number >= BARRIERS_PER_BLOCK:
            raise FatalFaultError("out-of-bounds", f"there is no barrier {number}")
        if threads is not None and (not threads or threads % WARP_LANES):
            message = f"barrier {number} is for {threads} threads, which are not whole warps"
            raise FatalFaultError("divergence", message)
        barrier = warp.block.barriers[number]
        if waits:
            warp.epoch += 1
            phase = barrier.attend(warp, lanes.bits, threads, op.line if is_aligned else None)
        else:
            phase = barrier.signal(warp, lanes.bits, threads)
        return phase, Wait(
            lambda: barrier.has_passed(phase),
            lambda: f"barrier {number}, where {barrier.describe()}",
        )

    return arrive


@decodes("barrier.cluster.arrive(?:.release|(.relaxed))?(.aligned)?")
def _cluster_arrive(op: Operands, relaxed: str, aligned: str) -> Action:
    op.take(0)

    def execute(warp: Warp, lanes: Lanes) -> None:
        release = warp.clock.release_relaxed if relaxed else warp.clock.release
        warp.block.cluster.barrier.arrive(warp, lanes.bits, release(lanes.bits))

    return Aligned(execute, is_matrix=False) if aligned else execute


@decodes("barrier.cluster.wait(?:.acquire)?(.aligned)?")
def _cluster_wait(op: Operands, aligned: str) -> Action:
    op.take(0)

    def execute(warp: Warp, lanes: Lanes) -> Wait:
        barrier = warp.block.cluster.barrier
        barrier.begin_wait(warp, lanes.bits)
        return Wait(lambda: barrier.has_passed(warp, lanes.bits), barrier.describe)

    return Aligned(execute, is_matrix=False) if aligned else execute


@decodes(f"membar.(?:cta|gl|sys)|fence(?:.sc|.acq_rel|.acquire|.release)?.{SCOPE}")
@decodes(f"fence.mbarrier_init.release.cluster|fence.{_RESTRICTED}")
def _fence(op: Operands) -> Action:
    op.take(0)
    scope, releases = scope_of(op.opcode), not op.opcode.has("acquire")
    # Within a cluster, reading a flag is taken to acquire it.
    acquires = scope == "gpu" and not op.opcode.has("release")

    def execute(warp: Warp, lanes: Lanes) -> None:
        if acquires and warp.observations:
            warp.observations.acquire(warp.clock, lanes.bits)
        if releases:
            warp.clock.fence(lanes, scope)

    return execute


no_operands(_PROXY_FENCES, lambda warp, lanes: warp.clock.fence_proxy(lanes))
# Global memory is not checked for proxies, and has one address for each byte.
no_operands("fence.proxy.async.global|(?:fence|membar).proxy.alias", no_effect)


@decodes("setmaxnreg.(inc|dec).sync.aligned.u32")
def _set_registers(op: Operands, action: str) -> Action:
    registers = op.integer(op.take(1)[0], range(2**32))
    if registers not in REGISTER_COUNTS:
        raise op.error(f"needs a multiple of 8 from 24 to 256, not {registers}")

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        pool = warp.block.register_pool
        pool.announce(warp.index, RegisterRequest(action, registers, op.line))
        if pool.grant(warp.index, registers):
            return None
        return Wait(
            lambda: pool.grant(warp.index, registers), lambda: pool.describe(warp.index, registers)
        )

    return Aligned(execute, is_matrix=False)
