"""Cluster launch control (CLC), by which a cluster takes over one that has not started.

The response is opaque, so its format is our own: four words, of the first block's index and a flag.
It reaches shared memory as TMA's data does.
"""

import numpy as np

from layoutsmt.ptx.types import poison, unpack
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.bulk_copy import deliver
from layoutsmt.sim.isa.instruction import Action, VectorReader
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane, shared_address
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import Lanes, coordinates
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.undefined import Origin, UndefinedRead

_CANCELLED = 1
_QUERY = "clusterlaunchcontrol.query_cancel"


@decodes(
    "clusterlaunchcontrol.try_cancel.async(?:.shared::cta)?.mbarrier::complete_tx::bytes"
    "(.multicast::cluster::all)?.b128"
)
def _try_cancel(op: Operands, multicasts: str) -> Action:
    read_target, read_barrier = (shared_address(op, x) for x in op.take(2))

    def request(warp: Warp, lane: int) -> None:
        launch, own = warp.launch, warp.block
        if line := launch.queue.refused.get(own.index):
            message = f"{own.name} tries to cancel a cluster, after it has seen a try fail"
            raise FatalFaultError("cluster", message, other_line=line)
        response = np.zeros((1, 4), np.uint32)
        if (number := launch.queue.cancel_for(own.cluster.number)) is not None:
            first = np.multiply(coordinates(number, launch.clusters), launch.cluster)
            response[0] = *first, _CANCELLED
        target, barrier = read_target(warp)[lane : lane + 1], int(read_barrier(warp)[lane])
        for rank in range(len(own.cluster.blocks)) if multicasts else [own.rank]:
            block = own.cluster.reach(rank)
            shift = block.window - own.window
            deliver(warp, lane, block, target + shift, response.view(np.uint8), barrier + shift)

    return each_lane(request)


def _response(op: Operands) -> VectorReader:
    read = op.vector_reader(op.take(2)[1], 2, "b64")
    return lambda warp: [word for half in read(warp) for word in unpack(half, "b32").T.copy()]


@decodes(f"{_QUERY}.is_canceled.pred.b128")
def _is_cancelled(op: Operands) -> Action:
    write, read = op.writer(op.take(2)[0], "pred"), _response(op)

    def execute(warp: Warp, lanes: Lanes) -> None:
        flags = read(warp)[3]
        if lanes.where(flags == 0).bits:
            warp.launch.queue.refused.setdefault(warp.block.index, op.line)
        write(warp, lanes, flags == _CANCELLED)

    return execute


@decodes(f"{_QUERY}.get_first_ctaid(?:::([xyz])|.v4).b32.b128")
def _first_block(op: Operands, axis: str) -> Action:
    write, read = op.vector_writer(op.take(2)[0], 1 if axis else 4, "b32"), _response(op)
    unspecified = poison(4).view(np.uint32)

    def execute(warp: Warp, lanes: Lanes) -> None:
        *index, flags = read(warp)
        if (failed := lanes.where(flags == 0)).bits:
            thread = warp.first_thread(failed.bits)
            message = f"{thread} asks which cluster was cancelled, by a try that failed"
            everything = np.ones((len(failed.ids), 4), np.bool_)
            origin = Origin("cluster", op.line, thread, message)
            warp.launch.undefined_reads.append(UndefinedRead(failed.ids, everything, origin))
        words = [np.where(flags == _CANCELLED, x, unspecified) for x in index]
        padded = [*words, unspecified.repeat(lanes.width)]
        write(warp, lanes, [words["xyz".index(axis)]] if axis else padded)

    return execute
