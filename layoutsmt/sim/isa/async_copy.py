"""cp.async: each thread's own asynchronous copy of a few bytes, from global to shared memory.

A copy may write its destination at any time between its issue and the wait for it. So the
destination is poison for all that time, and the data lands at the last moment.
"""

import numpy as np

from layoutsmt.ptx.syntax import Operand, Register
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Action, Reader
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane
from layoutsmt.sim.isa.spellings import decodes, no_operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.memory import scatter
from layoutsmt.sim.profile.metrics import Site


@decodes("cp.async.(ca|cg).shared(?:::cta)?.global(?:.L2::(?:64|128|256)B)?")
def _copy(op: Operands, cache: str) -> Action:
    target, source, size, *source_size = op.take(3, 4)
    width_bytes = op.integer(size, (4, 8, 16) if cache == "ca" else (16,))
    read_target, read_source = op.address(target), op.address(source)
    read_source_bytes = _source_size(op, source_size[0] if source_size else size, width_bytes)
    site = Site(op.line, op.opcode, "cp.async", width_bytes)

    def execute(warp: Warp, lanes: Lanes) -> None:
        shared, targets = warp.block.shared, read_target(warp)
        sources, sizes_bytes = read_source(warp), read_source_bytes(warp)
        values = _read_padded(warp, op.line, lanes, sources, sizes_bytes, width_bytes)
        if (reading := lanes.where(sizes_bytes != 0)).bits:
            warp.launch.profiler.add_global(site, reading, sources)
        access = warp.port(warp.block, op.line, lanes.ids).access(targets[lanes.ids], width_bytes)
        shared.begin_copy(access, values := values.take(lanes.ids, 0))
        warp.launch.profiler.add_shared(site, warp, lanes, targets)

        def land(due: Lanes, orderer: int | None = None) -> None:
            rows = slice(None) if due.bits == lanes.bits else due.mask[lanes.ids]
            part = access._replace(lanes=due.ids, offsets=access.offsets[rows])
            shared.land_copy(part, values[rows], orderer)

        warp.copies.issue(lanes, land)

    return execute


def _read_padded(
    warp: Warp, line: int, lanes: Lanes, addresses: Addresses, sizes_bytes: Array, width_bytes: int
) -> Bytes:
    """Reads each lane's first `sizes_bytes`, then zeros. What is not read may be out of bounds."""
    values = np.zeros((lanes.width, width_bytes), np.uint8)
    whole = lanes.where(sizes_bytes == width_bytes)
    if whole.bits:
        port = warp.global_port(line, whole.ids)
        scatter(values.reshape(-1), whole.ids, port.load(addresses[whole.ids], width_bytes))

    def read_part(warp: Warp, lane: int) -> None:
        address, size_bytes = addresses[lane], int(sizes_bytes[lane])
        if size_bytes > width_bytes:
            message = f"a {width_bytes}-byte copy is told to read {size_bytes} bytes"
            raise FatalFaultError("out-of-bounds", message)
        if address % width_bytes:
            message = f"the source of a {width_bytes}-byte copy is not aligned to that size"
            raise FatalFaultError("misaligned", message)
        port = warp.global_port(line, np.full(size_bytes, lane))
        values[lane, :size_bytes] = port.load(address + np.arange(size_bytes), 1)[:, 0]

    if whole.bits != lanes.bits:
        each_lane(read_part)(warp, lanes.of(lanes.bits & ~whole.bits).where(sizes_bytes != 0))
    return values


def _source_size(op: Operands, operand: Operand, width_bytes: int) -> Reader:
    """Reads `src-size`, or `ignore-src`, which is a predicate in the same place."""
    if isinstance(found := op.statement.find(operand), Register) and found.type_name == "pred":
        read_ignored = op.reader(operand, "pred")
        return lambda warp: np.where(read_ignored(warp), 0, width_bytes)
    return op.reader(operand, "u32")


no_operands("cp.async.commit_group", lambda warp, lanes: warp.copies.commit(lanes))
no_operands("cp.async.wait_all", lambda warp, lanes: warp.copies.drain(lanes))


@decodes("cp.async.wait_group")
def _wait(op: Operands) -> Action:
    groups_left = op.integer(op.take(1)[0], range(2**31))
    return lambda warp, lanes: warp.copies.wait(lanes, groups_left)
