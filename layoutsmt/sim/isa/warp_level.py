"""Warp-level primitives: shuffles, votes, `match`, `redux`, `elect` and `__syncwarp`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import parse_opcode
from layoutsmt.ptx.types import Array, poison
from layoutsmt.sim.isa.instruction import Action, Exchange, Wait, named_bits
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import LANE_BITS, LANE_IDS, Lanes, lanes_of, to_bits
from layoutsmt.sim.machine.hierarchy import Warp

_Results = tuple[Array, ...]

_POISON_WORD = poison(4).view(np.uint32)


def _exchange(
    op: Operands, combine: Callable[..., _Results], results: str, *sources: str
) -> Exchange:
    """Decodes `d, a, ..., membermask`, given the types. A `d|p` has the `results` "b32|pred"."""
    targets, *operands, mask = op.take(2 + len(sources))
    reads = [op.reader(mask, "b32"), *map(op.reader, operands, sources)]
    halves = op.pair(targets) if "|" in results else [targets]
    writes = list(map(op.writer, halves, results.split("|")))
    return Exchange(parse_opcode(op.opcode.canonical), reads, combine, writes)


@decodes("shfl.sync.(up|down|bfly|idx).b32")
def _shuffle(op: Operands, mode: str) -> Action:
    def pick(step: Array, control: Array) -> _Results:
        step = step & 31
        # The control word has the lane bits that pick a segment, and the limit within it.
        segment_bits = control >> 8 & 31
        segment = LANE_IDS & segment_bits
        limit = segment | control & 31 & ~segment_bits
        if mode == "up":
            source = LANE_IDS - step
        elif mode == "down":
            source = LANE_IDS + step
        elif mode == "bfly":
            source = LANE_IDS ^ step
        else:
            source = segment | step & ~segment_bits
        in_range = source >= limit if mode == "up" else source <= limit
        return np.where(in_range, source, LANE_IDS), in_range

    def combine(lanes: Lanes, _: Array, values: Array, step: Array, control: Array) -> _Results:
        source, in_range = pick(step, control)
        return np.where(lanes.mask, values, _POISON_WORD)[source], in_range

    exchange = _exchange(op, combine, "b32|pred", "b32", "b32", "b32")
    return replace(exchange, source_lanes=lambda *given: pick(*given[-2:])[0])


@decodes("vote.sync.(all|any|uni).(pred)")
@decodes("vote.sync.(ballot).(b32)")
def _vote(op: Operands, mode: str, kind: str) -> Action:
    def combine(lanes: Lanes, masks: Array, votes: Array) -> _Results:
        voters = masks & lanes.bits
        true_votes = voters & to_bits(votes)
        every, some = true_votes == voters, true_votes != 0
        return ({"ballot": true_votes, "all": every, "any": some, "uni": every | ~some}[mode],)

    return _exchange(op, combine, kind, "pred")


@decodes("match.(any|all).sync.(b32|b64)")
def _match(op: Operands, mode: str, kind: str) -> Action:
    def combine(lanes: Lanes, masks: Array, values: Array) -> _Results:
        members = masks & lanes.bits
        matching = members & (values[:, None] == values) @ LANE_BITS
        agreed = matching == members
        return matching if mode == "any" else matching * agreed, agreed

    return _exchange(op, combine, "b32|pred", kind)


@decodes("redux.sync.(add|min|max).(s32|u32)")
@decodes("redux.sync.(and|or|xor).(b32)")
def _reduce(op: Operands, name: str, kind: str) -> Action:
    def combine(lanes: Lanes, masks: Array, values: Array) -> _Results:
        members, results = masks & lanes.bits, np.zeros_like(values)
        for bits in set(members[lanes.ids].tolist()):
            group = values[lanes_of(bits).ids]
            results[members == bits] = OPERATIONS[name].reduce(group, dtype=values.dtype)
        return (results,)

    return _exchange(op, combine, kind, kind)


@decodes("elect.sync")
def _elect(op: Operands) -> Action:
    def combine(lanes: Lanes, _: Array) -> _Results:
        leader = lanes.ids[0]
        return np.full(WARP_LANES, leader, np.uint32), leader == LANE_IDS

    return _exchange(op, combine, "b32|pred")


@decodes("activemask.b32")
def _active_mask(op: Operands) -> Action:
    write = op.writer(op.take(1)[0], "b32")
    return lambda warp, lanes: write(warp, lanes, np.full(WARP_LANES, lanes.bits, np.uint32))


@decodes("bar.warp.sync")
def _sync_warp(op: Operands) -> Action:
    read_mask = op.reader(op.take(1)[0], "b32")

    # Not an Exchange, because its lanes may meet from any instructions, even a later one.
    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        members = named_bits(read_mask, warp, lanes) | lanes.bits
        groups = set((read_mask(warp) | LANE_BITS)[lanes.ids].tolist())
        warp.syncing_bits |= lanes.bits

        def absent_bits() -> int:
            return members & warp.live_bits & ~warp.syncing_bits

        def is_over() -> bool:
            if not absent_bits():
                warp.syncing_bits &= ~members
                for bits in groups:
                    warp.clock.synchronise(bits)
            return not warp.syncing_bits & lanes.bits

        if is_over():
            return None
        return Wait(is_over, lambda: f"its own lanes {absent_bits():#010x}")

    return execute
