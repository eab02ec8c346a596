"""Tensor maps on the device: how TMA fetches one, and the instructions that build one."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Address, Group, Operand
from layoutsmt.ptx.types import Addresses
from layoutsmt.sim.addresses import WINDOW_BITS, WINDOWS
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Action, matrix_transfer
from layoutsmt.sim.isa.load_store import SCOPE
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane
from layoutsmt.sim.isa.spellings import decodes, no_operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.tma import (
    CHUNK_BYTES,
    MAX_RANK,
    TENSOR_MAP_ALIGN_BYTES,
    TENSOR_MAP_BYTES,
    TmaDescriptor,
    is_from_device,
    replaced,
)

_MAP_CHUNKS = np.arange(0, TENSOR_MAP_BYTES, CHUNK_BYTES)
_GATHERED_ROWS = 4
_Box = tuple[TmaDescriptor, list[list[int]], list[int]]
_OBJECT = "(?:.global|.shared::cta)?.b1024"
_CONSTANT_FIELDS = "elemtype|interleave_layout|swizzle_mode|swizzle_atomicity|fill_mode"
_AXIS_FIELDS = ("box_dim", "global_dim", "global_stride", "element_stride")


def box_count(opcode: Opcode) -> int:
    """A gather or a scatter moves four boxes of one row, which share their first column."""
    return _GATHERED_ROWS if opcode.has("tile::gather4", "tile::scatter4") else 1


def box_reader(
    op: Operands, tensor: Operand, tap: Operand | None = None
) -> Callable[[Warp, int], _Box]:
    """Decodes a lane's map, its boxes' corners and its im2col offsets, outermost axis first."""
    rank, boxes = int(op.opcode.pick("1d", "2d", "3d", "4d", "5d")[0]), box_count(op.opcode)
    if boxes > 1 and rank != 2:
        raise op.error("must be .2d")
    count = rank + boxes - 1
    if not isinstance(tensor, Address) or len(tensor.coordinates) != count:
        raise op.error(f"needs a tensor map with {count} coordinates, as in [%rd1, {{%r1, ...}}]")
    read_address = op.address(Address(tensor.base, tensor.offset_bytes), generic=True)
    reads = [op.vector_reader(Group(tensor.coordinates), count, "s32")]
    reads.append(op.vector_reader(tap, rank - 2, "u16") if tap else lambda warp: [])
    mode = "an im2col" if op.opcode.has("im2col", "im2col_no_offs") else "a tiled"

    def read(warp: Warp, lane: int) -> _Box:
        found = _fetch(warp, lane, op.line, int(read_address(warp)[lane]))
        kind = f"{'an im2col' if found.pixel_box else 'a tiled'} map of rank {len(found.shape)}"
        if kind != (needed := f"{mode} map of rank {rank}"):
            raise FatalFaultError("out-of-bounds", f"TMA needs {needed} here, and is given {kind}")
        corner, offsets = ([int(x[lane]) for x in reversed(each(warp))] for each in reads)
        if boxes == 1:
            return found, [corner], offsets or [0] * (rank - 2)
        if found.box[0] != 1:
            message = f"a gather or scatter needs a box of 1 row, and the map's has {found.box[0]}"
            raise FatalFaultError("out-of-bounds", message)
        return found, [[row, corner[-1]] for row in reversed(corner[:-1])], []

    return read


@decodes("cp.async.bulk.prefetch.tensor.[1-5]d.L2.global(?:.tile|.tile::gather4|.im2col)?")
def _prefetch(op: Operands) -> Action:
    return each_lane(box_reader(op, *op.take(1 + op.opcode.has("im2col"))))


def _fetch(warp: Warp, lane: int, line: int, address: int) -> TmaDescriptor:
    """Fetches the map at a generic address, in the parameters or in global or constant memory."""
    if _is_in("shared", address) or _is_in("local", address):
        raise FatalFaultError(
            "out-of-bounds",
            "TMA is given a tensor map in shared or local memory; "
            "a map passed by value must be __grid_constant__",
        )
    if not _is_in("param", address):
        # For the race detector, since another thread may be writing the map.
        warp.global_port(line, np.full(len(_MAP_CHUNKS), lane)).load(_chunks(address), CHUNK_BYTES)
    data = _map_bytes(warp, address)
    # The CUDA guide asks for an acquire in each block, also of a map that the host has copied. That
    # is widely left out, since no stale copy of such a map can be cached.
    if is_from_device(data) and warp.block.acquired_maps.get(address) != data:
        _report_unfenced(warp, lane, "gives TMA", "acquire by its block")
    try:
        return TmaDescriptor.decode(data)
    except UnsupportedPtxError:
        raise
    except LayoutError as error:
        raise FatalFaultError("out-of-bounds", f"TMA is given no valid map: {error}") from None


def box_bytes(warp: Warp, address: int) -> int:
    """Returns the size of a map's box without counting as an access, or 0 if there is no map."""
    try:
        return TmaDescriptor.decode(_map_bytes(warp, address)).box_bytes
    except (FatalFaultError, LayoutError):
        return 0


def _map_bytes(warp: Warp, address: int) -> bytes:
    if _is_in("param", address):
        return warp.launch.params.load(_chunks(address - WINDOWS["param"]), CHUNK_BYTES).tobytes()
    return warp.launch.memory.load(_chunks(address), CHUNK_BYTES).tobytes()


def _report_unfenced(warp: Warp, lane: int, verb: str, lack: str) -> None:
    thread = warp.first_thread(1 << lane)
    message = (
        f"{thread} {verb} a tensor map that was changed on the device, "
        f"with no fence.proxy.tensormap::generic.{lack} since"
    )
    warp.launch.log.report("unfenced", message, threads=(thread,))


def _is_in(space: str, address: int) -> bool:
    return address >> WINDOW_BITS == WINDOWS[space] >> WINDOW_BITS


def _chunks(address: int) -> Addresses:
    if address % TENSOR_MAP_ALIGN_BYTES:
        message = f"a tensor map's address is not aligned to {TENSOR_MAP_ALIGN_BYTES} bytes"
        raise FatalFaultError("misaligned", message)
    return address + _MAP_CHUNKS


@decodes(f"tensormap.replace.tile.(global_address|global_stride){_OBJECT}.b64")
@decodes(f"tensormap.replace.tile.(rank|box_dim|global_dim|element_stride){_OBJECT}.b32")
@decodes(f"tensormap.replace.tile.({_CONSTANT_FIELDS}){_OBJECT}.b32")
def _replace(op: Operands, field: str) -> Action:
    """The PTX ISA makes it a weak operation on the whole map, whichever field it changes."""
    location, *ordinal, value = op.take(3 if field in _AXIS_FIELDS else 2)
    axis = op.integer(ordinal[0], range(MAX_RANK)) if ordinal else 0
    read_address = op.address(location, generic=not op.opcode.space)
    read_value = op.reader(value, op.opcode.type_name)

    def replace(warp: Warp, lane: int) -> None:
        address, lanes = int(read_address(warp)[lane]), np.full(len(_MAP_CHUNKS), lane)
        is_generic_shared = not op.opcode.space and _is_in("shared", address)
        chunks = _chunks(address - WINDOWS["shared"] * is_generic_shared)
        is_shared = op.opcode.is_shared or is_generic_shared
        # Unwritten bytes are poison, which is no valid field. So only the store is checked.
        old = (warp.block.shared if is_shared else warp.launch.memory).load(chunks, CHUNK_BYTES)
        new = replaced(old, field, axis, int(read_value(warp)[lane]))
        warp.unreleased_maps.add(new.tobytes())
        if is_shared:
            warp.port(warp.block, op.line, lanes).store(chunks, new)
        else:
            warp.global_port(op.line, lanes).store(chunks, new)

    return each_lane(replace)


@decodes(
    f"tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.{SCOPE}.sync.aligned"
)
def _publish(op: Operands) -> Action:
    target, source, size = op.take(3)
    op.integer(size, (TENSOR_MAP_BYTES,))
    read_target, read_source = op.address(target), op.address(source)
    first_lane = np.zeros(len(_MAP_CHUNKS), np.intp)

    def execute(warp: Warp, lanes: Lanes) -> None:
        sources, targets = (_chunks(int(read(warp)[0])) for read in (read_source, read_target))
        data = warp.port(warp.block, op.line, first_lane).load(sources, CHUNK_BYTES)
        # Bytes that make no map are a fault only once TMA is given them.
        warp.launch.undefined_reads.clear()
        warp.global_port(op.line, first_lane).store(targets, data)
        _release(warp, lanes)

    return matrix_transfer(execute)


def _release(warp: Warp, lanes: Lanes) -> None:
    """Also covers what other warps of the block have built, which a barrier may have passed on."""
    for each in warp.block.warps:
        each.unreleased_maps.clear()


no_operands(f"fence.proxy.tensormap::generic.release.{SCOPE}", _release)


@decodes(f"fence.proxy.tensormap::generic.acquire.{SCOPE}")
def _acquire(op: Operands) -> Action:
    location, size = op.take(2)
    read_address = op.address(location, generic=True)
    op.integer(size, (TENSOR_MAP_BYTES,))

    def acquire(warp: Warp, lane: int) -> None:
        address = int(read_address(warp)[lane])
        # Kernels also acquire maps that they never use, and those may be anywhere.
        with suppress(FatalFaultError):
            data = warp.block.acquired_maps[address] = _map_bytes(warp, address)
            if data in warp.unreleased_maps:
                _report_unfenced(warp, lane, "acquires", "release")

    return each_lane(acquire)
