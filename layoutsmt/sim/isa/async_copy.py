"""Asynchronous copies: cp.async, and TMA's loads and stores of boxes and of plain bytes.

A copy may write its destination at any time between its issue and the wait for it. So the
destination is poison for all that time, and the data lands at the last moment.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Address, Operand
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import Lanes, lanes_of
from layoutsmt.sim.machine.async_groups import CommitGroups
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.mbarriers import PendingCopy
from layoutsmt.sim.machine.memory import GlobalMemory, Port
from layoutsmt.sim.machine.tma import CHUNK_BYTES, TensorMap
from layoutsmt.sim.profile.metrics import Site
from layoutsmt.sim.racecheck.shadow import WarpAccess

_TMA_ALIGN_BYTES = 128
_TMA = "cp.async.bulk.tensor.2d"
_TILE = "(?:.tile)?"
_TRACKED = "mbarrier::complete_tx::bytes"
_MULTICAST = "(?:.multicast::cluster)?"
_FROM_GLOBAL = f"global{_TILE}.{_TRACKED}"


@decodes("cp.async.(ca|cg).shared(?:::cta)?.global(?:.L2::(?:64|128|256)B)?")
def _copy(op: Operands, cache: str) -> Action:
    target, source, size, *source_size = op.take(3, 4)
    width_bytes = op.integer(size, (4, 8, 16) if cache == "ca" else (16,))
    read_target, read_source = op.address(target), op.address(source)
    read_source_bytes = op.reader(source_size[0] if source_size else size, "u32")
    site = Site(op.line, op.opcode, "cp.async", width_bytes)

    def execute(warp: Warp, lanes: Lanes) -> None:
        shared, targets = warp.block.shared, read_target(warp)
        sources, sizes_bytes = read_source(warp), read_source_bytes(warp)
        values = _read_padded(warp.launch.memory, lanes, sources, sizes_bytes, width_bytes)
        if (reading := lanes.where(sizes_bytes != 0)).bits:
            warp.launch.profiler.add_global(site, reading, sources)
        access = warp.port(warp.block, op.line, lanes.ids).access(targets[lanes.ids], width_bytes)
        shared.begin_copy(access, values[lanes.ids])
        warp.launch.profiler.add_shared(site, warp, lanes, targets)

        def land(due: Lanes, orderer: int | None = None) -> None:
            part = access._replace(lanes=due.ids, offsets=targets[due.ids] - shared.base)
            shared.land_copy(part, values[due.ids], orderer)

        warp.copies.issue(lanes, land)

    return execute


def _read_padded(
    memory: GlobalMemory, lanes: Lanes, addresses: Addresses, sizes_bytes: Array, width_bytes: int
) -> Bytes:
    """Reads each lane's first `sizes_bytes`, then zeros. What is not read may be out of bounds."""
    values = np.zeros((WARP_LANES, width_bytes), np.uint8)
    whole = lanes.where(sizes_bytes == width_bytes)
    if whole.bits:
        values[whole.ids] = Port(memory, whole.ids).load(addresses[whole.ids], width_bytes)
    for lane in lanes_of(lanes.bits & ~whole.bits).where(sizes_bytes != 0).ids:
        address, size_bytes = addresses[lane], int(sizes_bytes[lane])
        if size_bytes > width_bytes:
            message = f"a {width_bytes}-byte copy is told to read {size_bytes} bytes"
            raise FatalFaultError("out-of-bounds", message)
        if address % width_bytes:
            message = f"the source of a {width_bytes}-byte copy is not aligned to that size"
            raise FatalFaultError("misaligned", message)
        values[lane, :size_bytes] = memory.load(address + np.arange(size_bytes), 1)[:, 0]
    return values


def _groups(warp: Warp, bulk: str) -> CommitGroups:
    return warp.bulk_stores if bulk else warp.copies


@decodes("cp.async(.bulk)?.commit_group")
def _commit(op: Operands, bulk: str) -> Action:
    op.take(0)
    return lambda warp, lanes: _groups(warp, bulk).commit(lanes)


@decodes("cp.async(.bulk)?.wait_group")
@decodes("cp.async(.bulk).wait_group.read")
def _wait(op: Operands, bulk: str) -> Action:
    groups_left = op.integer(op.take(1)[0], range(2**31))
    return lambda warp, lanes: _groups(warp, bulk).wait(lanes, groups_left)


@decodes("cp.async.wait_all")
def _wait_all(op: Operands) -> Action:
    op.take(0)
    return lambda warp, lanes: warp.copies.drain(lanes)


class _BoxRequest(NamedTuple):
    """One lane's TMA request: a box of an array, and its chunks' addresses in `block`."""

    lane: int
    tensor_map: TensorMap
    row: int
    column: int
    block: Block
    chunks: Addresses


def _tile_owner(op: Operands, warp: Warp, address: int) -> Block:
    return warp.block.cluster.owner(address) if op.opcode.space == "shared::cluster" else warp.block


def _boxes(
    op: Operands, tensor: Operand, tile: Operand
) -> Callable[[Warp, Lanes], Iterator[_BoxRequest]]:
    if not isinstance(tensor, Address) or len(tensor.coordinates) != 2:
        raise op.error("needs a tensor map with two coordinates, such as [%rd1, {%r1, %r2}]")
    read_map = op.address(Address(tensor.base, tensor.offset_bytes), generic=True)
    # Coordinates go innermost first.
    read_column, read_row = (op.reader(item, "s32") for item in tensor.coordinates)
    read_tile = op.address(tile)

    def boxes(warp: Warp, lanes: Lanes) -> Iterator[_BoxRequest]:
        for lane in lanes.ids.tolist():
            tensor_map = warp.launch.tensor_maps.get(int(read_map(warp)[lane]))
            if tensor_map is None:
                raise FatalFaultError(
                    "out-of-bounds",
                    "TMA is given an address that is not a TensorMap argument's; "
                    "a map passed by value must be __grid_constant__",
                )
            address = int(read_tile(warp)[lane])
            block = _tile_owner(op, warp, address)
            block.shared.rows(np.array([address]), 1)
            if address % _TMA_ALIGN_BYTES:
                raise FatalFaultError(
                    "misaligned",
                    f"TMA's tile at byte {address - block.shared.base} of {block.shared.name} "
                    f"is not aligned to {_TMA_ALIGN_BYTES} bytes",
                )
            row, column = int(read_row(warp)[lane]), int(read_column(warp)[lane])
            # Not in the PTX ISA. Triton and TileLang report an illegal instruction from hardware.
            if (start_bytes := column * tensor_map.array.itemsize) % CHUNK_BYTES:
                raise FatalFaultError(
                    "misaligned",
                    f"TMA's innermost coordinate is {column}, or {start_bytes} bytes, which is "
                    f"not a multiple of {CHUNK_BYTES}",
                )
            yield _BoxRequest(
                lane, tensor_map, row, column, block, tensor_map.shared_chunks(address)
            )

    return boxes


@decodes(f"{_TMA}.shared::cta.{_FROM_GLOBAL}")
@decodes(f"{_TMA}.shared::cluster.{_FROM_GLOBAL}{_MULTICAST}")
def _load_tensor(op: Operands) -> Action:
    tile, tensor, barrier, *mask = op.take(4 if op.opcode.has("multicast::cluster") else 3)
    boxes, deliver = _boxes(op, tensor, tile), _delivery(op, barrier, mask)

    def execute(warp: Warp, lanes: Lanes) -> None:
        for box in boxes(warp, lanes):
            values = box.tensor_map.read_box(box.row, box.column)
            deliver(warp, box.lane, box.block, box.chunks, values)

    return execute


@decodes(f"cp.async.bulk.shared::cta.global.{_TRACKED}")
@decodes(f"cp.async.bulk.shared::cluster.global.{_TRACKED}{_MULTICAST}")
def _load_bytes(op: Operands) -> Action:
    target, source, size, barrier, *mask = op.take(5 if op.opcode.has("multicast::cluster") else 4)
    spans, deliver = _spans(op, target, source, size), _delivery(op, barrier, mask)

    def execute(warp: Warp, lanes: Lanes) -> None:
        for lane, chunks, sources in spans(warp, lanes):
            block = _tile_owner(op, warp, int(chunks[0]))
            deliver(warp, lane, block, chunks, warp.launch.memory.load(sources, CHUNK_BYTES))

    return execute


def _spans(
    op: Operands, target: Operand, source: Operand, size: Operand
) -> Callable[[Warp, Lanes], Iterator[tuple[int, Addresses, Addresses]]]:
    """Decodes a bulk copy into each lane that copies, with its chunks' addresses at both ends."""
    read_target, read_source = op.address(target), op.address(source)
    read_size = op.reader(size, "u32")

    def spans(warp: Warp, lanes: Lanes) -> Iterator[tuple[int, Addresses, Addresses]]:
        for lane in lanes.where(read_size(warp) != 0).ids.tolist():
            size_bytes = int(read_size(warp)[lane])
            if size_bytes > len(warp.block.shared.data):
                message = f"a bulk copy of {size_bytes} bytes is larger than shared memory"
                raise FatalFaultError("out-of-bounds", message)
            if size_bytes % CHUNK_BYTES:
                message = f"a bulk copy of {size_bytes} bytes is not a multiple of {CHUNK_BYTES}"
                raise FatalFaultError("misaligned", message)
            offsets = np.arange(0, size_bytes, CHUNK_BYTES)
            yield lane, read_target(warp)[lane] + offsets, read_source(warp)[lane] + offsets

    return spans


def _delivery(
    op: Operands, barrier: Operand, mask: Sequence[Operand]
) -> Callable[[Warp, int, Block, Addresses, Bytes], None]:
    """Decodes how a lane's load starts: into one block, or by multicast into each of a mask."""
    read_barrier = op.address(barrier)
    read_mask = op.reader(mask[0], "b16") if mask else None

    def deliver(warp: Warp, lane: int, named: Block, chunks: Addresses, values: Bytes) -> None:
        address = int(read_barrier(warp)[lane])
        for block in _receivers(warp, int(read_mask(warp)[lane])) if read_mask else [named]:
            shift = block.window - named.window
            mbarrier = block.mbarriers.at(warp.clock, 1 << lane, address + shift)
            access = _bulk_access(warp, lane, op.line, block, chunks + shift)
            mbarrier.track(_begin_load(warp, block, access, values))

    return deliver


def _receivers(warp: Warp, mask: int) -> list[Block]:
    cluster = warp.block.cluster
    if not 0 < mask < 1 << len(cluster.blocks):
        message = f"the multicast mask is {mask:#b}, in a cluster of {len(cluster.blocks)}"
        raise FatalFaultError("cluster", message)
    return [cluster.reach(rank) for rank in range(mask.bit_length()) if mask >> rank & 1]


def _bulk_access(warp: Warp, lane: int, line: int, block: Block, chunks: Addresses) -> WarpAccess:
    warp.launch.profiler.bulk_copies += 1
    return warp.port(block, line, np.full(len(chunks), lane)).access(chunks, CHUNK_BYTES)


def _begin_load(warp: Warp, block: Block, access: WarpAccess, values: Bytes) -> PendingCopy:
    """Starts a TMA load into a block."""
    block.shared.begin_copy(access, values)
    if block is not warp.block:
        block.incoming_copy_lines.append(access.line)

    def land(orderer: int) -> None:
        block.shared.land_copy(access, values, orderer)
        if block is not warp.block:
            block.incoming_copy_lines.remove(access.line)

    return PendingCopy(values.size, land, warp.clock.release_relaxed(1 << int(access.lanes[0])))


@decodes(f"{_TMA}.global.shared::cta{_TILE}.bulk_group")
def _store_tensor(op: Operands) -> Action:
    tensor, tile = op.take(2)
    boxes = _boxes(op, tensor, tile)

    def execute(warp: Warp, lanes: Lanes) -> None:
        for box in boxes(warp, lanes):
            # From the CUDA C++ Programming Guide, on negative indices and out of bounds.
            if min(box.row, box.column) < 0:
                raise FatalFaultError(
                    "out-of-bounds",
                    f"a TMA store starts at row {box.row}, column {box.column}; only a load may "
                    "have a negative coordinate",
                )
            write = partial(box.tensor_map.write_box, box.row, box.column)
            _begin_store(warp, box.lane, op.line, box.chunks, write)

    return execute


@decodes("cp.async.bulk.prefetch.L2.global")
def _prefetch_bytes(op: Operands) -> Action:
    """Checks only alignment, which the PTX ISA demands as for a copy. No cache is modelled."""
    source, size = op.take(2)
    read_source, read_size = op.address(source), op.reader(size, "u32")

    def execute(warp: Warp, lanes: Lanes) -> None:
        if any((read(warp)[lanes.ids] % CHUNK_BYTES).any() for read in (read_source, read_size)):
            message = f"a bulk prefetch's address and size must be multiples of {CHUNK_BYTES}"
            raise FatalFaultError("misaligned", message)

    return execute


@decodes("cp.async.bulk.global.shared::cta.bulk_group")
def _store_bytes(op: Operands) -> Action:
    spans = _spans(op, *op.take(3))

    def execute(warp: Warp, lanes: Lanes) -> None:
        for lane, targets, chunks in spans(warp, lanes):
            # The bytes are written at the wait, but a bad address is this instruction's fault.
            warp.launch.memory.load(targets, CHUNK_BYTES)
            _begin_store(warp, lane, op.line, chunks, partial(warp.launch.memory.store, targets))

    return execute


def _begin_store(
    warp: Warp, lane: int, line: int, chunks: Addresses, write: Callable[[Bytes], None]
) -> None:
    read = warp.block.shared.begin_async_read(_bulk_access(warp, lane, line, warp.block, chunks))

    def complete(due: Lanes) -> None:
        read.end()
        write(read.values)

    warp.bulk_stores.issue(lanes_of(1 << lane), complete)
