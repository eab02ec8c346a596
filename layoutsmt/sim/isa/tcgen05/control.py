"""tcgen05's allocation of tensor memory, and its commit, waits and fences."""

from collections.abc import Callable

import numpy as np

from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Action, Aligned, Wait
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane, shared_address
from layoutsmt.sim.isa.spellings import OWN_SHARED, decodes, no_operands
from layoutsmt.sim.isa.tcgen05.issue import (
    CTA_GROUP,
    cta_group,
    group_size,
    issuers,
    peer,
    uniform,
    yielding,
)
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.tmem import CELL_BYTES


def _meet_peer(block: Block, size: int, request: str) -> Callable[[], bool]:
    """Returns a test of whether the other block of a pair has made its half of a request."""
    if size == 1:
        return lambda: True
    own, others = block.tmem.requests, peer(block).tmem.requests
    own.append(request)
    number = len(own)
    if len(others) >= number and others[number - 1] != request:
        message = f"its {request} meets the {others[number - 1]} of {peer(block).name}"
        raise FatalFaultError("tmem", message)
    return lambda: len(others) >= number


@decodes(f"tcgen05.alloc.{CTA_GROUP}.sync.aligned(?:.(?:{OWN_SHARED}))?.b32")
def _allocate(op: Operands) -> Action:
    target, count = op.take(2)
    read_target, read_count = shared_address(op, target), op.reader(count, "u32")
    size = group_size(op)

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        block, columns = warp.block, uniform(read_count, warp, "numbers of columns")
        block.tmem.check_request(columns)
        port = warp.port(block, op.line, lanes.ids[:1])
        access = port.access(read_target(warp)[:1], CELL_BYTES)
        has_peer: Callable[[], bool] | None = None

        # Both blocks of a pair have their columns before either goes on. CUTLASS relies on that.
        def attempt() -> bool:
            nonlocal has_peer
            if not has_peer:
                address = block.tmem.allocate(columns, op.line, warp.first_thread(1))
                if address is None:
                    return False
                # No one lane makes the store, so it acts between two `__syncwarp`s.
                warp.clock.synchronise(lanes.bits)
                block.shared.write(access, np.array([[address]], np.uint32).view(np.uint8))
                warp.clock.synchronise(lanes.bits)
                has_peer = _meet_peer(block, size, f"tcgen05.alloc of {columns} columns")
            return has_peer()

        def describe() -> str:
            if has_peer:
                return f"the tcgen05.alloc of {peer(block).name}"
            return f"{columns} free columns of tensor memory"

        return None if attempt() else Wait(attempt, describe)

    return Aligned(execute)


@decodes(f"tcgen05.dealloc.{CTA_GROUP}.sync.aligned.b32")
def _free(op: Operands) -> Action:
    read_address, read_count = (op.reader(x, "u32") for x in op.take(2))
    size, issuer = group_size(op), issuers(op, "dealloc")

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        block, columns = warp.block, uniform(read_count, warp, "numbers of columns")
        warp.clock.synchronise(lanes.bits)
        block.tmem.free(issuer(warp, 0), uniform(read_address, warp, "addresses"), columns)
        has_peer = _meet_peer(block, size, f"tcgen05.dealloc of {columns} columns")
        # It may or may not wait for the peer, so clusters take turns. ptxas 13.0 has it go on.
        if has_peer() or block.cluster.number % 2 == 0:
            return None
        return Wait(has_peer, lambda: f"the tcgen05.dealloc of {peer(block).name}")

    return Aligned(execute)


@decodes(f"tcgen05.relinquish_alloc_permit.{CTA_GROUP}.sync.aligned")
def _relinquish(op: Operands) -> Action:
    op.take(0)
    group_size(op)

    def execute(warp: Warp, lanes: Lanes) -> None:
        warp.block.tmem.may_allocate = False

    return Aligned(execute)


@decodes(
    f"tcgen05.commit.{CTA_GROUP}.mbarrier::arrive::one(?:.shared::cluster)?"
    "(.multicast::cluster)?.b64"
)
def _commit(op: Operands, multicasts: str) -> Action:
    """The arrival comes at once, since the operations took effect at their issue.

    Only the low 32 bits of the address count: Triton 3.6 gives a shared address as a generic one.
    """
    location, *mask = op.take(2 if multicasts else 1)
    read_address, size = op.address(location), group_size(op)
    read_mask = op.reader(mask[0], "b16") if multicasts else None

    def commit(warp: Warp, lane: int) -> None:
        cluster, address = warp.block.cluster, int(read_address(warp)[lane]) % 2**32
        cta_group(warp.block, size)
        released = warp.tcgen05.commit(lane)
        named = cluster.owner(address)
        for block in cluster.receivers(int(read_mask(warp)[lane])) if read_mask else [named]:
            own_address = address - named.window + block.window
            barrier = block.mbarriers.at(warp.clock, 1 << lane, own_address)
            barrier.learn(released)
            barrier.arrive(1)
        cluster.mbarrier_arrivals += 1

    return yielding(each_lane(commit))


@decodes("tcgen05.wait::(ld|st).sync.aligned")
def _wait(op: Operands, name: str) -> Action:
    op.take(0)
    return Aligned(lambda warp, lanes: warp.tcgen05.wait("ld" if name == "ld" else "st"))


no_operands(
    "tcgen05.fence::before_thread_sync", lambda warp, lanes: warp.tcgen05.fence_before(lanes.bits)
)
no_operands(
    "tcgen05.fence::after_thread_sync", lambda warp, lanes: warp.tcgen05.fence_after(lanes.bits)
)
