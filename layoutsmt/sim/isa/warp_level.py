"""Warp-level primitives: shuffles, votes, `match`, `redux`, `elect` and `__syncwarp`."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import parse_opcode
from layoutsmt.ptx.types import Array, poison
from layoutsmt.sim.isa.floats import extreme
from layoutsmt.sim.isa.instruction import Action, Exchange, Wait
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import LANE_BITS, LANE_IDS, Lanes, by_warp, lanes_of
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
    def pick(width: int, step: Array, control: Array) -> _Results:
        step, control = by_warp(step) & 31, by_warp(control)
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
        firsts = np.arange(0, width, WARP_LANES)[:, None]
        sources = firsts + np.where(in_range, source, LANE_IDS)
        return sources.ravel(), np.broadcast_to(in_range, sources.shape).ravel()

    def combine(lanes: Lanes, _: Array, values: Array, step: Array, control: Array) -> _Results:
        source, in_range = pick(lanes.width, step, control)
        return np.where(lanes.mask, values, _POISON_WORD).take(source), in_range

    exchange = _exchange(op, combine, "b32|pred", "b32", "b32", "b32")
    return replace(exchange, source_lanes=lambda lanes, *given: pick(lanes.width, *given[-2:])[0])


@decodes("vote.sync.(all|any|uni).(pred)")
@decodes("vote.sync.(ballot).(b32)")
def _vote(op: Operands, mode: str, kind: str) -> Action:
    def combine(lanes: Lanes, masks: Array, votes: Array) -> _Results:
        voters = masks & lanes.active_masks
        true_votes = voters & np.packbits(votes, bitorder="little").view(np.uint32).repeat(
            WARP_LANES
        )
        every, some = true_votes == voters, true_votes != 0
        return ({"ballot": true_votes, "all": every, "any": some, "uni": every | ~some}[mode],)

    return _exchange(op, combine, kind, "pred")


@decodes("match.(any|all).sync.(b32|b64)")
def _match(op: Operands, mode: str, kind: str) -> Action:
    def combine(lanes: Lanes, masks: Array, values: Array) -> _Results:
        members, rows = masks & lanes.active_masks, values.reshape(-1, WARP_LANES)
        alike = np.packbits(rows[:, :, None] == rows[:, None], bitorder="little")
        matching = members & alike.view(np.uint32)
        agreed = matching == members
        return matching if mode == "any" else matching * agreed, agreed

    return _exchange(op, combine, "b32|pred", kind)


@decodes("redux.sync.(add|min|max).(s32|u32)")
@decodes("redux.sync.(and|or|xor).(b32)")
@decodes("redux.sync.(min|max)(?:.NaN)?(?:.abs)?.(f32)")
def _reduce(op: Operands, name: str, kind: str) -> Action:
    choose = extreme(name, keeps_nan=op.opcode.has("NaN")) if kind == "f32" else None
    given = np.abs if op.opcode.has("abs") else np.asarray

    def total(groups: Array) -> Array:
        if choose:
            return reduce(choose, given(groups).T)
        totals: Array = OPERATIONS[name].reduce(groups, axis=1, dtype=groups.dtype)
        return totals

    def combine(lanes: Lanes, masks: Array, values: Array) -> _Results:
        members, results = masks & lanes.active_masks, np.zeros(lanes.width, values.dtype)
        for bits in np.unique(members[lanes.ids]).tolist():
            groups = values.reshape(-1, WARP_LANES)[:, lanes_of(bits).ids]
            np.copyto(results, total(groups).repeat(WARP_LANES), where=members == bits)
        return (results,)

    return _exchange(op, combine, kind, kind)


@decodes("elect.sync")
def _elect(op: Operands) -> Action:
    def combine(lanes: Lanes, _: Array) -> _Results:
        leaders = lanes.mask.reshape(-1, WARP_LANES).argmax(axis=1)[:, None]
        return leaders.astype(np.uint32).repeat(WARP_LANES), (leaders == LANE_IDS).ravel()

    return _exchange(op, combine, "b32|pred")


@decodes("activemask.b32")
def _active_mask(op: Operands) -> Action:
    write = op.writer(op.take(1)[0], "b32")
    return lambda warp, lanes: write(warp, lanes, lanes.active_masks)


@decodes("bar.warp.sync")
def _sync_warp(op: Operands) -> Action:
    read_mask = op.reader(op.take(1)[0], "b32")

    # Not an Exchange, because its lanes may meet from any instructions, even a later one.
    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        masks: Array = read_mask(warp) | warp.widened(LANE_BITS)
        members = lanes.named_bits(masks)
        # One group has the lanes that name the same ones, in whichever warp.
        named = masks[lanes.ids]
        distinct = np.unique(named) if np.count_nonzero(named != named[0]) else ()
        groups = [lanes.where(masks == x).named_bits(masks) for x in distinct] or [members]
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
