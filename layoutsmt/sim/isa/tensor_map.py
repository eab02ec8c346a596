"""Tensor maps on the device: how TMA fetches one, and the instructions that build one."""

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.types import Addresses
from layoutsmt.sim.addresses import WINDOW_BITS, WINDOWS
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Action, matrix_transfer, no_effect
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane
from layoutsmt.sim.isa.spellings import decodes, no_operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.tma import CHUNK_BYTES, MAX_RANK, TENSOR_MAP_BYTES, TiledMap, replaced

_MAP_ALIGN_BYTES = 64
_MAP_CHUNKS = np.arange(0, TENSOR_MAP_BYTES, CHUNK_BYTES)
_SCOPE = "(?:cta|cluster|gpu|sys)"
_OBJECT = "(?:.global|.shared::cta)?.b1024"
_CONSTANT_FIELDS = "elemtype|interleave_layout|swizzle_mode|swizzle_atomicity|fill_mode"
_AXIS_FIELDS = ("box_dim", "global_dim", "global_stride", "element_stride")


def read_tensor_map(warp: Warp, lane: int, line: int, address: int) -> TiledMap:
    """Fetches the map at a generic address, in the parameters or in global or constant memory."""
    if _is_in("shared", address) or _is_in("local", address):
        raise FatalFaultError(
            "out-of-bounds",
            "TMA is given a tensor map in shared or local memory; "
            "a map passed by value must be __grid_constant__",
        )
    if _is_in("param", address):
        data = warp.launch.params.load(_chunks(address - WINDOWS["param"]), CHUNK_BYTES)
    else:
        port = warp.global_port(line, np.full(len(_MAP_CHUNKS), lane))
        data = port.load(_chunks(address), CHUNK_BYTES)
    try:
        return TiledMap.decode(data.tobytes())
    except UnsupportedPtxError as error:
        raise UnsupportedPtxError(error.reason, line) from None
    except LayoutError as error:
        raise FatalFaultError("out-of-bounds", f"TMA is given no valid map: {error}") from None


def box_bytes(warp: Warp, address: int) -> int:
    """Returns the size of a map's box without counting as an access, or 0 if there is no map."""
    is_param = _is_in("param", address)
    memory = warp.launch.params if is_param else warp.launch.memory
    try:
        data = memory.load(_chunks(address - WINDOWS["param"] * is_param), CHUNK_BYTES)
        return TiledMap.decode(data.tobytes()).box_bytes
    except (FatalFaultError, LayoutError):
        return 0


def _is_in(space: str, address: int) -> bool:
    return address >> WINDOW_BITS == WINDOWS[space] >> WINDOW_BITS


def _chunks(address: int) -> Addresses:
    if address % _MAP_ALIGN_BYTES:
        message = f"a tensor map's address is not aligned to {_MAP_ALIGN_BYTES} bytes"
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
        if is_shared:
            warp.port(warp.block, op.line, lanes).store(chunks, new)
        else:
            warp.global_port(op.line, lanes).store(chunks, new)

    return each_lane(replace)


@decodes(
    f"tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.{_SCOPE}.sync.aligned"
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

    return matrix_transfer(execute)


# No cache of tensor maps is modelled: TMA always finds a map's newest bytes.
no_operands(f"fence.proxy.tensormap::generic.release.{_SCOPE}", no_effect)


@decodes(f"fence.proxy.tensormap::generic.acquire.{_SCOPE}")
def _acquire(op: Operands) -> Action:
    location, size = op.take(2)
    op.address(location, generic=True)
    op.integer(size, (TENSOR_MAP_BYTES,))
    return no_effect
