"""Instructions by which the lanes of a warp talk to each other."""

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.faults import FatalFaultError
from layoutsmt.ptx.instruction import Action, Collective, Execute, Reader, Wait
from layoutsmt.ptx.isa.forms import Forms
from layoutsmt.ptx.lanes import LANE_IDS, Lanes, lanes_of, to_bits
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.scalars import poison

FORMS = Forms()

_LANE_BITS = (1 << LANE_IDS).astype(np.uint32)
_POISON_WORD = poison(4).view(np.uint32)
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _named_bits(read_mask: Reader, warp: Warp, lanes: Lanes) -> int:
    """The lanes that the running ones name in their member masks."""
    return int(np.bitwise_or.reduce(read_mask(warp)[lanes.ids]))


def _among_members(read_mask: Reader, execute: Execute) -> Collective:
    def checked(warp: Warp, lanes: Lanes) -> Wait | None:
        if strangers := lanes.where(read_mask(warp) & _LANE_BITS == 0).bits:
            message = f"lanes {strangers:#010x} run this, but are not in its member mask"
            raise FatalFaultError("divergence", message)
        warp.clock.meet(lanes)
        return execute(warp, lanes)

    return Collective(lambda warp, lanes: _named_bits(read_mask, warp, lanes), checked)


@FORMS.add("shfl.sync.(up|down|bfly|idx).b32")
def _shuffle(op: Operands, mode: str) -> Action:
    targets, *sources = op.take(5)
    value_target, flag_target = op.pair(targets)
    write, write_in_range = op.writer(value_target, "b32"), op.writer(flag_target, "pred")
    read, read_step, read_control, read_mask = (op.reader(source, "b32") for source in sources)

    def execute(warp: Warp, lanes: Lanes) -> None:
        step, control = read_step(warp) & 31, read_control(warp)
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
        source = np.where(in_range, source, LANE_IDS)
        write(warp, lanes, np.where(lanes.mask, read(warp), _POISON_WORD)[source])
        write_in_range(warp, lanes, in_range)

    return _among_members(read_mask, execute)


@FORMS.add("vote.sync.(all|any|uni).(pred)")
@FORMS.add("vote.sync.(ballot).(b32)")
def _vote(op: Operands, mode: str, kind: str) -> Action:
    target, source, mask = op.take(3)
    write = op.writer(target, kind)
    read, read_mask = op.reader(source, "pred"), op.reader(mask, "b32")

    def execute(warp: Warp, lanes: Lanes) -> None:
        voters = read_mask(warp) & lanes.bits
        ayes = voters & to_bits(read(warp))
        every, some = ayes == voters, ayes != 0
        write(warp, lanes, {"ballot": ayes, "all": every, "any": some, "uni": every | ~some}[mode])

    return _among_members(read_mask, execute)


@FORMS.add("match.(any|all).sync.(b32|b64)")
def _match(op: Operands, mode: str, kind: str) -> Action:
    targets, source, mask = op.take(3)
    bits_target, flag_target = op.pair(targets)
    write, write_agreed = op.writer(bits_target, "b32"), op.writer(flag_target, "pred")
    read, read_mask = op.reader(source, kind), op.reader(mask, "b32")

    def execute(warp: Warp, lanes: Lanes) -> None:
        values, members = read(warp), read_mask(warp) & lanes.bits
        peers = members & (values[:, None] == values) @ _LANE_BITS
        agreed = peers == members
        write(warp, lanes, peers if mode == "any" else peers * agreed)
        write_agreed(warp, lanes, agreed)

    return _among_members(read_mask, execute)


@FORMS.add("redux.sync.(add|min|max).(s32|u32)")
@FORMS.add("redux.sync.(and|or|xor).(b32)")
def _reduce(op: Operands, name: str, kind: str) -> Action:
    target, source, mask = op.take(3)
    write, read, read_mask = (
        op.writer(target, kind),
        op.reader(source, kind),
        op.reader(mask, "b32"),
    )

    def execute(warp: Warp, lanes: Lanes) -> None:
        values, members = read(warp), read_mask(warp) & lanes.bits
        results = np.zeros_like(values)
        for bits in set(members[lanes.ids].tolist()):
            group = values[lanes_of(bits).ids]
            results[members == bits] = _REDUCTIONS[name].reduce(group, dtype=values.dtype)
        write(warp, lanes, results)

    return _among_members(read_mask, execute)


@FORMS.add("elect.sync")
def _elect(op: Operands) -> Action:
    targets, mask = op.take(2)
    lane_target, flag_target = op.pair(targets)
    write_lane, write_flag = op.writer(lane_target, "b32"), op.writer(flag_target, "pred")

    def execute(warp: Warp, lanes: Lanes) -> None:
        leader = lanes.ids[0]
        write_lane(warp, lanes, np.full(WARP_LANES, leader, np.uint32))
        write_flag(warp, lanes, leader == LANE_IDS)

    return _among_members(op.reader(mask, "b32"), execute)


@FORMS.add("activemask.b32")
def _active_mask(op: Operands) -> Action:
    write = op.writer(op.take(1)[0], "b32")
    return lambda warp, lanes: write(warp, lanes, np.full(WARP_LANES, lanes.bits, np.uint32))


@FORMS.add("bar.warp.sync")
def _sync_warp(op: Operands) -> Action:
    read_mask = op.reader(op.take(1)[0], "b32")

    # Not a Collective, because its lanes may meet from different instructions.
    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        members = _named_bits(read_mask, warp, lanes) | lanes.bits
        groups = set((read_mask(warp) | _LANE_BITS)[lanes.ids].tolist())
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
