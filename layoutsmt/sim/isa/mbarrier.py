"""The mbarrier instructions: init, the arrivals, the counts of bytes, and the waits."""

from collections.abc import Callable, Iterator

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Number, Operand
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import YIELD, Action, Wait
from layoutsmt.sim.isa.operands import SINK, Operands
from layoutsmt.sim.isa.per_lane import shared_address
from layoutsmt.sim.isa.spellings import OWN_SHARED, SHARED, decodes
from layoutsmt.sim.lanes import Lanes, lanes_of
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.mbarriers import MBarrier, PendingCopy

_OBJECT = f"(?:.(?:{OWN_SHARED}))?.b64"
# Another block's mbarrier can be signalled, but not set up or waited on.
_ANY_OBJECT = f"(?:.(?:{SHARED}))?.b64"
_SCOPE = "(?:.cta|.cluster)?"
_ARRIVE = "mbarrier.arrive(?:_drop)?"
# An arrival's state has the phase in its low bits, and the pending count from this bit up.
_COUNT_SHIFT = 32
_ZERO = Number(0)
_TRUE, _FALSE = np.ones(WARP_LANES, np.bool_), np.zeros(WARP_LANES, np.bool_)


def _requests(
    op: Operands, location: Operand, value: Operand = _ZERO, *, type_name: str = "u32"
) -> Callable[[Warp, Lanes], Iterator[tuple[int, int, int]]]:
    """Groups lanes by their operands. Yields each group's lane mask, shared address and value."""
    read_value = op.reader(value, type_name)
    read_address = shared_address(op, location)

    def requests(warp: Warp, lanes: Lanes) -> Iterator[tuple[int, int, int]]:
        addresses, values = read_address(warp), read_value(warp)
        while lanes.bits:
            address, value = addresses[lanes.ids[0]], values[lanes.ids[0]]
            alike = lanes.where((addresses == address) & (values == value))
            for bits in warp.split_by_block(alike.bits):
                yield bits, int(address), int(value)
            lanes = lanes.of(lanes.bits & ~alike.bits)

    return requests


def _signalled(
    op: Operands, warp: Warp, bits: int, address: int, *, returns_state: bool = False
) -> MBarrier:
    block = warp.block if op.opcode.space == "shared" else warp.block.cluster.owner(address)
    if returns_state and block is not warp.block:
        raise FatalFaultError("mbarrier", "an arrival in another block cannot return a state")
    if block is not warp.block and op.opcode.is_a("mbarrier.arrive"):
        block.remote_arrivals[warp.clock.leader(bits)] = warp.clock.timeline.now, op.line
    return block.mbarriers.at(warp.clock, bits, address)


@decodes(f"mbarrier.(init|inval){_OBJECT}")
@decodes(f"mbarrier.(expect_tx|complete_tx)(?:.relaxed)?{_SCOPE}{_ANY_OBJECT}")
def _set_up(op: Operands, name: str) -> Action:
    requests = _requests(op, *op.take(1 if name == "inval" else 2))

    def execute(warp: Warp, lanes: Lanes) -> None:
        for bits, address, value in requests(warp, lanes):
            if name == "init":
                warp.block.mbarriers.initialise(warp.clock, bits.bit_length() - 1, address, value)
            elif name == "inval":
                warp.block.mbarriers.invalidate(warp.clock, bits, address)
            elif name == "expect_tx":
                _signalled(op, warp, bits, address).expect(value * bits.bit_count())
            else:
                _signalled(op, warp, bits, address).complete(value * bits.bit_count())

    return execute


@decodes(f"{_ARRIVE}(?:.expect_tx)?(?:.release|.relaxed)?{_SCOPE}{_ANY_OBJECT}")
@decodes(f"{_ARRIVE}.noComplete(?:.release)?(?:.cta)?{_OBJECT}")
def _arrive(op: Operands) -> Action:
    expects, relaxed, drops, stays_open = map(
        op.opcode.has, ("expect_tx", "relaxed", "arrive_drop", "noComplete")
    )
    target, location, *amount = op.take(3) if expects or stays_open else op.take(2, 3)
    returns_state = target != SINK
    if returns_state and op.opcode.space == "shared::cluster":
        raise op.error("returns no state, so its first operand must be _")
    write_state = op.writer(target, "b64")
    requests = _requests(op, location, amount[0] if amount else Number(1))

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        states, completed = np.zeros(lanes.width, np.uint64), False
        release = warp.clock.release_relaxed if relaxed else warp.clock.release
        for bits, address, value in requests(warp, lanes):
            barrier = _signalled(op, warp, bits, address, returns_state=returns_state)
            first_phase = barrier.phase
            barrier.learn(release(bits))
            for lane in lanes.of(bits).ids.tolist():
                states[lane] = barrier.phase | barrier.pending_count * stays_open << _COUNT_SHIFT
                barrier.expect(value if expects else 0)
                barrier.arrive(1 if expects else value, drops=drops)
            completed |= barrier.phase != first_phase
            if completed and stays_open:
                raise FatalFaultError("mbarrier", f"a .noComplete arrival completes {barrier.name}")
        warp.block.cluster.mbarrier_arrivals += 1
        write_state(warp, lanes, states)
        # Whoever was waiting goes first. If a stage was released too early, the producer then
        # overwrites it before this warp has finished with it.
        return YIELD if completed else None

    return execute


@decodes("mbarrier.pending_count.b64")
def _pending_count(op: Operands) -> Action:
    return op.compute(lambda state: (state >> _COUNT_SHIFT).astype(np.uint32), "u32", "b64")


@decodes(f"cp.async.mbarrier.arrive(.noinc)?{_OBJECT}")
def _arrive_after_copies(op: Operands, is_counted: str) -> Action:
    requests = _requests(op, *op.take(1))

    def execute(warp: Warp, lanes: Lanes) -> None:
        for bits, address, _ in requests(warp, lanes):
            barrier = warp.block.mbarriers.at(warp.clock, bits, address)
            # One made-up byte holds the phase open until the copies have landed.
            barrier.expect(1)
            land = warp.copies.completion_callback(lanes_of(bits))
            barrier.track(PendingCopy(1, land, warp.clock.release_relaxed(bits)))
            if is_counted:
                barrier.arrive(bits.bit_count())
        warp.block.cluster.mbarrier_arrivals += 1

    return execute


@decodes(f"mbarrier.(try|test)_wait(.parity)?(?:.acquire|.relaxed)?{_SCOPE}{_OBJECT}")
def _wait(op: Operands, mode: str, by_parity: str) -> Action:
    target, location, phase, *time_limit = op.take(3, 4) if mode == "try" else op.take(3)
    for operand in time_limit:
        op.reader(operand, "u32")
    write = op.writer(target, "pred")
    # The state that an arrival returns is the number of its phase, so both forms have a parity.
    requests = _requests(op, location, phase, type_name="u32" if by_parity else "b64")

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        awaited = [
            (warp.block.mbarriers.at(warp.clock, bits, address), bits, value % 2)
            for bits, address, value in requests(warp, lanes)
        ]

        def is_over() -> bool:
            awaited[:] = [
                (each, bits, parity)
                for each, bits, parity in awaited
                if not each.lets_pass(warp.clock, bits, parity)
            ]
            return not awaited

        # Sleeping until the answer is yes is a legal schedule, and spares running the spin loop.
        write(warp, lanes, warp.widened(_TRUE))
        if is_over():
            return None
        return Wait(is_over, lambda: awaited[0][0].describe(), lambda: write(warp, lanes, _FALSE))

    return execute
