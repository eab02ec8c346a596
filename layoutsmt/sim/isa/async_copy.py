"""Asynchronous copies: cp.async, and TMA's loads and stores of boxes and of plain bytes.

A copy may write its destination at any time between its issue and the wait for it. So the
destination is poison for all that time, and the data lands at the last moment.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Address, Operand
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes, no_operands
from layoutsmt.sim.lanes import Lanes, lanes_of
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.mbarriers import PendingCopy
from layoutsmt.sim.machine.memory import GlobalMemory, Port
from layoutsmt.sim.machine.tma import CHUNK_BYTES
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


no_operands("cp.async.commit_group", lambda warp, lanes: warp.copies.commit(lanes))
no_operands("cp.async.bulk.commit_group", lambda warp, lanes: warp.bulk_stores.commit(lanes))
no_operands("cp.async.wait_all", lambda warp, lanes: warp.copies.drain(lanes))


@decodes("cp.async(.bulk)?.wait_group")
@decodes("cp.async(.bulk).wait_group.read")
def _wait(op: Operands, bulk: str) -> Action:
    groups_left = op.integer(op.take(1)[0], range(2**31))
    return lambda warp, lanes: (warp.bulk_stores if bulk else warp.copies).wait(lanes, groups_left)


class _BulkCopy(NamedTuple):
    """One lane's TMA copy. It has `chunks` in `block`, and can `read` or `write` global memory."""

    lane: int
    block: Block
    chunks: Addresses
    read: Callable[[], Bytes]
    write: Callable[[Bytes], None]


_BulkCopies = Callable[[Warp, Lanes], Iterator[_BulkCopy]]


def _tile_owner(op: Operands, warp: Warp, address: int) -> Block:
    return warp.block.cluster.owner(address) if op.opcode.space == "shared::cluster" else warp.block


def _boxes(op: Operands, tile: Operand, tensor: Operand) -> _BulkCopies:
    """Decodes the copy of a box of a tensor map."""
    if not isinstance(tensor, Address) or len(tensor.coordinates) != 2:
        raise op.error("needs a tensor map with two coordinates, such as [%rd1, {%r1, %r2}]")
    read_map = op.address(Address(tensor.base, tensor.offset_bytes), generic=True)
    # Coordinates go innermost first.
    read_column, read_row = (op.reader(item, "s32") for item in tensor.coordinates)
    read_tile = op.address(tile)

    def boxes(warp: Warp, lanes: Lanes) -> Iterator[_BulkCopy]:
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
            # From the CUDA C++ Programming Guide, on negative indices and out of bounds.
            if op.opcode.space == "global" and min(row, column) < 0:
                raise FatalFaultError(
                    "out-of-bounds",
                    f"a TMA store starts at row {row}, column {column}; only a load may "
                    "have a negative coordinate",
                )
            read = partial(tensor_map.read_box, row, column)
            write = partial(tensor_map.write_box, row, column)
            yield _BulkCopy(lane, block, tensor_map.shared_chunks(address), read, write)

    return boxes


def _spans(op: Operands, tile: Operand, span: Operand, size: Operand) -> _BulkCopies:
    """Decodes the copy of contiguous bytes."""
    read_tile, read_span, read_size = op.address(tile), op.address(span), op.reader(size, "u32")

    def spans(warp: Warp, lanes: Lanes) -> Iterator[_BulkCopy]:
        for lane in lanes.where(read_size(warp) != 0).ids.tolist():
            size_bytes = int(read_size(warp)[lane])
            if size_bytes > len(warp.block.shared.data):
                message = f"a bulk copy of {size_bytes} bytes is larger than shared memory"
                raise FatalFaultError("out-of-bounds", message)
            if size_bytes % CHUNK_BYTES:
                message = f"a bulk copy of {size_bytes} bytes is not a multiple of {CHUNK_BYTES}"
                raise FatalFaultError("misaligned", message)
            offsets = np.arange(0, size_bytes, CHUNK_BYTES)
            chunks, addresses = read_tile(warp)[lane] + offsets, read_span(warp)[lane] + offsets
            read = partial(warp.launch.memory.load, addresses, CHUNK_BYTES)
            write = partial(warp.launch.memory.store, addresses)
            yield _BulkCopy(lane, _tile_owner(op, warp, int(chunks[0])), chunks, read, write)

    return spans


@decodes(f"{_TMA}.shared::cta.{_FROM_GLOBAL}")
@decodes(f"{_TMA}.shared::cluster.{_FROM_GLOBAL}{_MULTICAST}")
@decodes(f"cp.async.bulk.shared::cta.global.{_TRACKED}")
@decodes(f"cp.async.bulk.shared::cluster.global.{_TRACKED}{_MULTICAST}")
def _bulk_load(op: Operands) -> Action:
    """Decodes a TMA load into one block, or by multicast into each block of a mask."""
    is_tensor, multicasts = op.opcode.has("tensor"), op.opcode.has("multicast::cluster")
    operands = op.take((3 if is_tensor else 4) + multicasts)
    copies = _boxes(op, *operands[:2]) if is_tensor else _spans(op, *operands[:3])
    read_barrier = op.address(operands[2 if is_tensor else 3])
    read_mask = op.reader(operands[-1], "b16") if multicasts else None

    def execute(warp: Warp, lanes: Lanes) -> None:
        for lane, named, chunks, read, _ in copies(warp, lanes):
            values, address = read(), int(read_barrier(warp)[lane])
            for block in _receivers(warp, int(read_mask(warp)[lane])) if read_mask else [named]:
                shift = block.window - named.window
                mbarrier = block.mbarriers.at(warp.clock, 1 << lane, address + shift)
                access = _bulk_access(warp, lane, op.line, block, chunks + shift)
                mbarrier.track(_begin_load(warp, block, access, values))

    return execute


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
    block.shared.begin_copy(access, values)
    incoming_lines = [] if block is warp.block else block.incoming_copy_lines
    incoming_lines.append(access.line)

    def land(orderer: int) -> None:
        block.shared.land_copy(access, values, orderer)
        incoming_lines.remove(access.line)

    return PendingCopy(values.size, land, warp.clock.release_relaxed(1 << int(access.lanes[0])))


@decodes(f"{_TMA}.global.shared::cta{_TILE}.bulk_group")
@decodes("cp.async.bulk.global.shared::cta.bulk_group")
def _bulk_store(op: Operands) -> Action:
    is_tensor = op.opcode.has("tensor")
    target, tile, *size = op.take(2 if is_tensor else 3)
    copies = _boxes(op, tile, target) if is_tensor else _spans(op, tile, target, *size)

    def begin(warp: Warp, copy: _BulkCopy) -> None:
        if not is_tensor:
            copy.read()  # It is written at the wait, but a bad address is this instruction's fault.
        access = _bulk_access(warp, copy.lane, op.line, copy.block, copy.chunks)
        values, end_read = copy.block.shared.begin_async_read(access)

        def complete(due: Lanes) -> None:
            end_read(None)
            copy.write(values)

        warp.bulk_stores.issue(lanes_of(1 << copy.lane), complete)

    def execute(warp: Warp, lanes: Lanes) -> None:
        for copy in copies(warp, lanes):
            begin(warp, copy)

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
