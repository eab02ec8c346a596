"""Runs a shuffle, a vote or the like, among lanes that have met at one instruction or several."""

from collections.abc import Sequence

import numpy as np

from layoutsmt.ptx.faults import FatalFaultError
from layoutsmt.ptx.instruction import Collective, Exchange, Reader
from layoutsmt.ptx.lanes import LANE_BITS, Lanes, lanes_of
from layoutsmt.ptx.machine import Warp


def named_bits(read_mask: Reader, warp: Warp, lanes: Lanes) -> int:
    """The lanes that the running ones name in their member masks."""
    return int(np.bitwise_or.reduce(read_mask(warp)[lanes.ids]))


def at_one_instruction(exchange: Exchange) -> Collective:
    return Collective(
        lambda warp, lanes: named_bits(exchange.reads[0], warp, lanes),
        lambda warp, lanes: run_exchange(warp, [(exchange, lanes)]),
    )


def run_exchange(warp: Warp, parts: Sequence[tuple[Exchange, Lanes]]) -> None:
    """Each part's lanes read and write the operands of their own instruction."""
    (first, met), *others = parts
    values = [read(warp) for read in first.reads]
    for exchange, lanes in others:
        pairs = zip(exchange.reads, values, strict=True)
        values = [np.where(lanes.mask, read(warp), value) for read, value in pairs]
        met = lanes_of(met.bits | lanes.bits)
    if strangers := met.where(values[0] & LANE_BITS == 0).bits:
        message = f"lanes {strangers:#010x} run this, but are not in its member mask"
        raise FatalFaultError("divergence", message)
    warp.clock.meet(met)
    results = first.combine(met, *values)
    for exchange, lanes in parts:
        for write, result in zip(exchange.writes, results, strict=True):
            write(warp, lanes, result)
