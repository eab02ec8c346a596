"""TMA's copies and reductions, of boxes and of plain bytes, and `st.async` and `red.async`.

As with cp.async, a destination in shared memory is poison from the issue until the wait, and the
data lands at the last moment. Global memory is read and written at the issue, and the race
detector holds a write open until the wait.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import DTYPES, Addresses, Bytes, bit_width
from layoutsmt.sim.addresses import RANK_SHIFT
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.atomics import atomic_update
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane, shared_address
from layoutsmt.sim.isa.spellings import decodes, no_operands
from layoutsmt.sim.isa.tensor_map import box_reader
from layoutsmt.sim.lanes import lanes_of
from layoutsmt.sim.machine.async_groups import CommitGroups
from layoutsmt.sim.machine.global_port import GlobalPort
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.mbarriers import MBarrier, PendingCopy
from layoutsmt.sim.machine.tma import CHUNK_BYTES, GlobalChunks, joined, swizzled
from layoutsmt.sim.machine.undefined import UndefinedRead
from layoutsmt.sim.racecheck.clocks import READS, WRITES
from layoutsmt.sim.racecheck.semantics import PLAIN, REDUCTION, Semantics
from layoutsmt.sim.racecheck.shadow import WarpAccess

_Read = TypeVar("_Read")

_TMA_ALIGN_BYTES = 128
_TENSOR = "async.bulk.tensor.[1-5]d"
_LOAD_MODE, _STORE_MODE = "(?:.tile|.tile::gather4|.im2col)?", "(?:.tile|.im2col_no_offs)?"
_TRACKED = "mbarrier::complete_tx::bytes"
_MULTICAST = "(?:.multicast::cluster)?"
_CTA_GROUP = "(?:.cta_group::[12])?"
_TO_GLOBAL = "global.shared::cta"
_TO_CLUSTER = f"shared::cluster.shared::cta.{_TRACKED}"
_STORED = "(?:(?:v[24].)?[bsuf]32|(?:v2.)?[bsuf]64)"
# The PTX ISA's tables of reductions, by destination.
_IN_SHARED = "(?:add.(?:[su]32|u64)|(?:min|max).[su]32|(?:inc|dec).u32|(?:and|or|xor).b32)"
_IN_GLOBAL = (
    "(?:add.(?:[su]32|u64|f32|f64|noftz.b?f16)|(?:min|max).(?:[su]32|[su]64|b?f16)"
    "|(?:inc|dec).u32|(?:and|or|xor).b(?:32|64))"
)
_IN_TENSOR = {
    "add": ("u32", "s32", "u64", "f32", "f16", "bf16"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("u32", "s32", "u64", "s64")),
}


class _BulkCopy(NamedTuple):
    """One lane's copy between `chunks` in `block` and global memory, of elements `type_name`."""

    block: Block
    chunks: Addresses
    remote: GlobalChunks
    type_name: str


_BulkCopies = Callable[[Warp, int], _BulkCopy | None]


def _owner(op: Operands, warp: Warp, address: int) -> Block:
    return warp.block.cluster.owner(address) if op.opcode.space == "shared::cluster" else warp.block


def _boxes(op: Operands, tile: Operand, tensor: Operand, *tap: Operand) -> _BulkCopies:
    """Decodes the copy of a box of a tensor map."""
    read_box, read_tile = box_reader(op, tensor, *tap), op.address(tile)

    def box(warp: Warp, lane: int) -> _BulkCopy:
        tensor_map, corners, offsets = read_box(warp, lane)
        address = int(read_tile(warp)[lane])
        block = _owner(op, warp, address)
        block.shared.rows(np.array([address]), 1)
        if address % _TMA_ALIGN_BYTES:
            raise FatalFaultError(
                "misaligned",
                f"TMA's tile at byte {address - block.shared.base} of {block.shared.name} "
                f"is not aligned to {_TMA_ALIGN_BYTES} bytes",
            )
        # From the CUDA C++ Programming Guide, on negative indices and out of bounds.
        if op.opcode.space == "global" and min(corner := min(corners, key=min)) < 0:
            message = f"a TMA store starts at {corner}; only a load may have a negative coordinate"
            raise FatalFaultError("out-of-bounds", message)
        if op.opcode.space == "global" and tensor_map.type_name == "b4x16_p64":
            raise FatalFaultError("out-of-bounds", "TMA only loads by a map of 16U4_ALIGN16B")
        dense = address + _chunk_offsets(warp, len(corners) * tensor_map.box_bytes)
        chunks = swizzled(dense, tensor_map.swizzle_bytes, tensor_map.swizzle_atom_bytes)
        remote = joined([tensor_map.chunks(corner, offsets) for corner in corners])
        return _BulkCopy(block, chunks, remote, tensor_map.type_name)

    return box


def _spans(op: Operands, tile: Operand, span: Operand, size: Operand) -> _BulkCopies:
    """Decodes the copy of contiguous bytes."""
    read_tile, read_span, read_size = op.address(tile), op.address(span), op.reader(size, "u32")

    def contiguous(warp: Warp, lane: int) -> _BulkCopy | None:
        if not len(offsets := _chunk_offsets(warp, int(read_size(warp)[lane]))):
            return None
        chunks, remote = read_tile(warp)[lane] + offsets, read_span(warp)[lane] + offsets
        block = _owner(op, warp, int(chunks[0]))
        return _BulkCopy(block, chunks, GlobalChunks(remote), op.opcode.type_name)

    return contiguous


def _chunk_offsets(warp: Warp, size_bytes: int) -> Addresses:
    if size_bytes > warp.block.shared.size_bytes:
        message = f"a bulk copy of {size_bytes} bytes is larger than shared memory"
        raise FatalFaultError("out-of-bounds", message)
    if size_bytes % CHUNK_BYTES:
        message = f"a bulk copy of {size_bytes} bytes is not a multiple of {CHUNK_BYTES}"
        raise FatalFaultError("misaligned", message)
    return np.arange(0, size_bytes, CHUNK_BYTES)


@decodes(f"cp.{_TENSOR}.shared::cta.global{_LOAD_MODE}.{_TRACKED}{_CTA_GROUP}")
@decodes(f"cp.{_TENSOR}.shared::cluster.global{_LOAD_MODE}.{_TRACKED}{_MULTICAST}{_CTA_GROUP}")
@decodes(f"cp.async.bulk.shared::cta.global.{_TRACKED}")
@decodes(f"cp.async.bulk.shared::cluster.global.{_TRACKED}{_MULTICAST}")
def _bulk_load(op: Operands) -> Action:
    """Decodes a TMA load into one block, or by multicast into each block of a mask."""
    is_tensor, has_tap, multicasts = map(op.opcode.has, ("tensor", "im2col", "multicast::cluster"))
    operands = list(op.take((3 if is_tensor else 4) + has_tap + multicasts))
    read_barrier = op.address(operands.pop(2 if is_tensor else 3))
    read_mask = op.reader(operands.pop(), "b16") if multicasts else None
    copy_of = _boxes(op, *operands) if is_tensor else _spans(op, *operands)
    is_paired = op.opcode.has("cta_group::2")

    def load(warp: Warp, lane: int) -> None:
        if not (found := copy_of(warp, lane)):
            return
        named, chunks, remote, _ = found
        values = remote.load(_global_ports(warp, lane, op.line, PLAIN))
        address = int(read_barrier(warp)[lane])
        cluster = warp.block.cluster
        for block in cluster.receivers(int(read_mask(warp)[lane])) if read_mask else [named]:
            shift = block.window - named.window
            at = _in_pair(block, address, is_multicast=multicasts) if is_paired else address + shift
            warp.launch.profiler.bulk_copies += 1
            signalled = cluster.reach(at >> RANK_SHIFT) if is_paired else block
            deliver(warp, lane, block, chunks + shift, values, at, signalled, remote.size_bytes)

    return each_lane(load)


def deliver(
    warp: Warp,
    lane: int,
    block: Block,
    chunks: Addresses,
    values: Bytes,
    barrier_address: int,
    signalled: Block | None = None,
    counted_bytes: int = 0,
) -> None:
    """Starts a write by the async proxy. An mbarrier counts its bytes, or only `counted_bytes`."""
    line = warp.launch.log.line
    mbarrier = (signalled or block).mbarriers.at(warp.clock, 1 << lane, barrier_address)
    access = _access(warp, lane, line, block, chunks)
    block.shared.check_proxy_fence(access)
    pending = _begin_write(warp, block, access, values)
    pending = pending._replace(size_bytes=counted_bytes or values.size)
    _track(warp, block, mbarrier, line, pending, signalled)


def _in_pair(receiver: Block, address: int, *, is_multicast: bool) -> int:
    """Finds the mbarrier of `.cta_group::2`, which is the receiver's or its peer's.

    A multicast signals the block of each pair whose rank has the parity of the address's.
    """
    named = address >> RANK_SHIFT
    rank = receiver.rank & ~1 | named & 1
    if rank != named and not is_multicast:
        message = f"this writes to {receiver.name}, but its mbarrier is in neither it nor its peer"
        raise FatalFaultError("cluster", message)
    return address + (rank - named << RANK_SHIFT)


def _global_ports(
    warp: Warp, lane: int, line: int, semantics: Semantics
) -> Callable[[int], GlobalPort]:
    return lambda count: warp.global_port(line, np.full(count, lane), semantics)


def _access(
    warp: Warp, lane: int, line: int, block: Block, at: Addresses, width_bytes: int = CHUNK_BYTES
) -> WarpAccess:
    return warp.port(block, line, np.full(len(at), lane)).access(at, width_bytes)


def _track(
    warp: Warp,
    block: Block,
    mbarrier: MBarrier,
    line: int,
    pending: PendingCopy,
    signalled: Block | None = None,
) -> None:
    """Hands a copy to its mbarrier, which is in `block` unless another is `signalled`.

    Neither may exit before a copy that involves another block has landed.
    """
    has_landed, reached = mbarrier.track(pending), {block, signalled or block}
    if reached != {warp.block}:
        for each in reached:
            each.crossing_copies.append((line, has_landed))


def _begin_write(warp: Warp, block: Block, access: WarpAccess, values: Bytes) -> PendingCopy:
    block.shared.begin_copy(access, values)
    released = warp.clock.release_relaxed(1 << int(access.lanes[0]))
    return PendingCopy(values.size, partial(block.shared.land_copy, access, values), released)


def _begin_reduction(
    op: Operands, warp: Warp, block: Block, access: WarpAccess, terms: Bytes
) -> PendingCopy:
    """Reductions may overlap each other, so one is an atomic update when it lands.

    It is checked with what its thread knew at the issue, so an access in between races with it.
    """
    lane, clock = int(access.lanes[0]), copy.copy(warp.clock)
    clock.views = {bits: view.copy() for bits, view in clock.views.items()}
    access, shared = access._replace(clock=clock, strength="atomic"), block.shared
    released = warp.clock.release_relaxed(1 << lane)

    def land(orderer: int) -> None:
        old, undefined = _noting_undefined(warp, partial(shared.read, access))
        shared.write(access, _reduced(op, op.opcode.type_name, old, terms))
        _carry(undefined, block, access, op.opcode.type_name)
        released[WRITES, clock.first_thread + lane] = clock.timeline.tick()

    return PendingCopy(terms.size, land, released)


def _reduced(op: Operands, type_name: str, old: Bytes, terms: Bytes) -> Bytes:
    dtype = DTYPES[type_name]
    update = atomic_update(
        op.opcode.pick(*_IN_TENSOR), type_name, is_global=op.opcode.space == "global"
    )
    return update(old.view(dtype), terms.view(dtype)).astype(dtype).view(np.uint8)


def _noting_undefined(warp: Warp, read: Callable[[], _Read]) -> tuple[_Read, list[UndefinedRead]]:
    """Runs a read of shared memory, and returns its undefined bytes, which are no fault yet."""
    notes = warp.launch.undefined_reads
    first, result = len(notes), read()
    taken, notes[first:] = notes[first:], []
    return result, taken


def _carry(reads: list[UndefinedRead], block: Block, access: WarpAccess, type_name: str) -> None:
    """Marks the destination of undefined bytes. A reduction spoils whole elements."""
    width = bit_width(type_name) // 8 if type_name else 1
    for _, flags, origin, *_ in reads:
        spoilt = flags.reshape(-1, width).any(axis=1).repeat(width).reshape(flags.shape)
        block.shared.origins.undefine(access.offsets, spoilt, origin)


@decodes(f"cp.{_TENSOR}.{_TO_GLOBAL}{_STORE_MODE}.bulk_group")
@decodes(f"cp.{_TENSOR}.{_TO_GLOBAL}.tile::scatter4.bulk_group")
@decodes(f"cp.reduce.{_TENSOR}.{_TO_GLOBAL}.(?:{'|'.join(_IN_TENSOR)}){_STORE_MODE}.bulk_group")
@decodes(f"cp.async.bulk.{_TO_GLOBAL}.bulk_group")
@decodes(f"cp.reduce.async.bulk.{_TO_GLOBAL}.bulk_group.{_IN_GLOBAL}")
def _bulk_store(op: Operands) -> Action:
    is_tensor, reduction = op.opcode.has("tensor"), op.opcode.pick(*_IN_TENSOR)
    target, tile, *size = op.take(2 if is_tensor else 3)
    copy_of = _boxes(op, tile, target) if is_tensor else _spans(op, tile, target, *size)

    def store(warp: Warp, lane: int) -> None:
        if not (found := copy_of(warp, lane)):
            return
        _, chunks, remote, type_name = found
        if is_tensor and reduction and type_name not in _IN_TENSOR[reduction]:
            raise unsupported(op.line, f"TMA's reduction .{reduction} on a map of {type_name}")
        warp.launch.profiler.bulk_copies += 1
        values, end_read = _begin_output(warp, lane, op.line, chunks, remote)
        port = _global_ports(warp, lane, op.line, REDUCTION if reduction else PLAIN)
        if reduction:
            values = _reduced(op, type_name, remote.load(port), values)
        warp.bulk_stores.issue(lanes_of(1 << lane, warp.width), lambda due: end_read(None))
        for end_write in remote.store(port, values):
            warp.bulk_stores.add_write(end_write)

    return each_lane(store)


def _begin_output(
    warp: Warp, lane: int, line: int, chunks: Addresses, remote: GlobalChunks
) -> tuple[Bytes, Callable[[int | None], None]]:
    """Starts to read a tile. Its undefined bytes matter only where the box is not clipped."""
    begin = warp.block.shared.begin_async_read
    if remote.held_bytes is None:
        return begin(_access(warp, lane, line, warp.block, chunks))
    # A message names the first undefined byte, so the chunks that are stored whole go first.
    order = np.argsort(-remote.held_bytes, kind="stable")
    access = _access(warp, lane, line, warp.block, chunks[order])
    (values, end_read), undefined = _noting_undefined(warp, partial(begin, access))
    for read in undefined:
        if (flags := read.flags & remote.stored[order]).any():
            warp.launch.undefined_reads.append(read._replace(flags=flags))
    return values[np.argsort(order)], end_read


no_operands("cp.async.bulk.commit_group", lambda warp, lanes: warp.bulk_stores.commit(lanes))


@decodes("cp.async.bulk.wait_group(?:.read)?")
def _wait(op: Operands) -> Action:
    groups_left = op.integer(op.take(1)[0], range(2**31))
    wait = CommitGroups.wait if op.opcode.has("read") else CommitGroups.wait_for_writes
    return lambda warp, lanes: wait(warp.bulk_stores, lanes, groups_left)


@decodes(f"cp.async.bulk.{_TO_CLUSTER}")
@decodes(f"cp.reduce.async.bulk.{_TO_CLUSTER}.{_IN_SHARED}")
def _copy_between_blocks(op: Operands) -> Action:
    target, source, size, barrier = op.take(4)
    read_target, read_source, read_barrier = map(op.address, (target, source, barrier))
    read_size = op.reader(size, "u32")

    def send(warp: Warp, lane: int) -> None:
        if not len(offsets := _chunk_offsets(warp, int(read_size(warp)[lane]))):
            return
        warp.launch.profiler.bulk_copies += 1
        reading = _access(warp, lane, op.line, warp.block, read_source(warp)[lane] + offsets)
        begin = partial(warp.block.shared.begin_async_read, reading)
        (values, end_read), undefined = _noting_undefined(warp, begin)
        targets, address = read_target(warp)[lane] + offsets, int(read_barrier(warp)[lane])
        block, mbarrier, access, pending = _begin_remote(op, warp, lane, targets, values, address)

        # The race detector's thread for the mbarrier, and the time, once the copy has landed.
        landings: list[tuple[int, int]] = []

        def land(orderer: int) -> None:
            pending.land(orderer)
            end_read(None)
            _carry(undefined, block, access, op.opcode.type_name)
            # Only by way of the receiver's wait can the sender learn that its tile is free.
            landings.append((orderer, time := warp.clock.timeline.tick()))
            pending.released[READS, [orderer, warp.clock.first_thread + lane]] = time

        def sender_knows() -> bool:
            views = [view for each in warp.block.warps for view in each.clock.views.values()]
            return any(view[READS, at] >= time for at, time in landings for view in views)

        if block is not warp.block:
            warp.block.crossing_copies.append((op.line, sender_knows))
        _track(warp, block, mbarrier, op.line, pending._replace(land=land))

    return each_lane(send)


@decodes(f"st.async(?:.weak|.cluster)?(?:.shared::cluster)?.{_TRACKED}.{_STORED}")
@decodes(f"red.async.relaxed.cluster(?:.shared::cluster)?.{_TRACKED}.{_IN_SHARED}")
def _store_async(op: Operands) -> Action:
    target, source, barrier = op.take(3)
    read_target, read_barrier = shared_address(op, target), shared_address(op, barrier)
    read = op.vector_reader(source, op.opcode.vector, op.opcode.type_name)

    def send(warp: Warp, lane: int) -> None:
        values = np.array([[element[lane] for element in read(warp)]]).view(np.uint8)
        targets, address = read_target(warp)[lane : lane + 1], int(read_barrier(warp)[lane])
        block, mbarrier, _, pending = _begin_remote(op, warp, lane, targets, values, address)
        _track(warp, block, mbarrier, op.line, pending)

    return each_lane(send)


def _begin_remote(
    op: Operands, warp: Warp, lane: int, targets: Addresses, values: Bytes, barrier_address: int
) -> tuple[Block, MBarrier, WarpAccess, PendingCopy]:
    """Starts a write or a reduction into the shared memory of any block of the cluster."""
    block, signalled = map(warp.block.cluster.owner, (int(targets[0]), barrier_address))
    if signalled is not block:
        message = f"this writes to {block.name}, but its mbarrier is in {signalled.name}"
        raise FatalFaultError("cluster", message)
    mbarrier = block.mbarriers.at(warp.clock, 1 << lane, barrier_address)
    access = _access(warp, lane, op.line, block, targets, values.shape[1])
    if op.opcode.has("bulk"):
        block.shared.check_proxy_fence(access)
    begin = partial(_begin_reduction, op) if op.opcode.has(*_IN_TENSOR) else _begin_write
    return block, mbarrier, access, begin(warp, block, access, values)


@decodes("cp.async.bulk.prefetch.L2.global")
def _prefetch_bytes(op: Operands) -> Action:
    """Checks only alignment, which the PTX ISA demands as for a copy. No cache is modelled."""
    source, size = op.take(2)
    read_source, read_size = op.address(source), op.reader(size, "u32")

    def prefetch(warp: Warp, lane: int) -> None:
        if any(read(warp)[lane] % CHUNK_BYTES for read in (read_source, read_size)):
            message = f"a bulk prefetch's address and size must be multiples of {CHUNK_BYTES}"
            raise FatalFaultError("misaligned", message)

    return each_lane(prefetch)
