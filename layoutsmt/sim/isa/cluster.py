"""The cluster's barrier, and addresses in the shared memory of its other blocks."""

import numpy as np

from layoutsmt.ptx.types import Array
from layoutsmt.sim.instruction import Action, Wait
from layoutsmt.sim.isa.forms import Forms, live_warp
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.memory import RANK_SHIFT
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import Operands

FORMS = Forms()

_RANK_MASK = 0xFF


@FORMS.add("barrier.cluster.arrive(?:.release|(.relaxed))?(.aligned)?")
def _arrive(op: Operands, relaxed: str, aligned: str) -> Action:
    op.take(0)

    def execute(warp: Warp, lanes: Lanes) -> None:
        release = warp.clock.release_relaxed if relaxed else warp.clock.release
        warp.block.cluster.barrier.arrive(warp, lanes.bits, release(lanes.bits))

    return live_warp(execute) if aligned else execute


@FORMS.add("barrier.cluster.wait(?:.acquire)?(.aligned)?")
def _wait(op: Operands, aligned: str) -> Action:
    op.take(0)

    def execute(warp: Warp, lanes: Lanes) -> Wait:
        barrier = warp.block.cluster.barrier
        barrier.begin_wait(warp, lanes.bits)
        return Wait(lambda: barrier.has_passed(warp, lanes.bits), barrier.describe)

    return live_warp(execute) if aligned else execute


@FORMS.add("mapa.shared::cluster.(u32|u64)")
@FORMS.add("mapa.(u64)")
def _map(op: Operands, kind: str) -> Action:
    # A bad rank is a fault only once the address is used: kernels map in every lane, and use few.
    def move(address: Array, rank: Array) -> Array:
        field = np.minimum(rank, _RANK_MASK).astype(address.dtype) << RANK_SHIFT
        moved: Array = address - (address & _RANK_MASK << RANK_SHIFT) + field
        return moved

    return op.compute(move, kind, kind, "u32")


@FORMS.add("getctarank.shared::cluster.(u32|u64)")
@FORMS.add("getctarank.(u64)")
def _rank(op: Operands, kind: str) -> Action:
    return op.compute(lambda a: (a >> RANK_SHIFT & _RANK_MASK).astype(np.uint32), "u32", kind)
