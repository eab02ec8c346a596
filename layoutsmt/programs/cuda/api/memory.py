"""Allocating and freeing memory of each kind, and asking about a pointer."""

from layoutsmt.integers import round_up
from layoutsmt.programs.cuda.api.streams import capture_of
from layoutsmt.programs.cuda.calls import (
    CallError,
    Extent,
    Int,
    Status,
    UnmodelledError,
    accept,
    exports,
)
from layoutsmt.programs.cuda.context import Caller
from layoutsmt.programs.cuda.heap import CAPACITY_BYTES, Allocation, Kind

# The stand-in calls it when a load or store of the host's has faulted.
HOST_ACCESS = "layoutsmt_host_access"
_PITCH_ALIGN_BYTES = 512
_MEMORY_TYPES = {"pinned": 1, "registered": 1, "device": 2, "variable": 2, "managed": 3}
_NO_DEVICE = -2
_RELEASES = {
    "device": "cudaFree",
    "managed": "cudaFree",
    "pinned": "cudaFreeHost",
    "registered": "cudaHostUnregister",
}
# The attributes of a pool that are flags, then its release threshold. The rest count its use.
_POOL_FLAGS, _POOL_THRESHOLD = (1, 2, 3), 4


@exports("cudaMalloc cuMemAlloc_v2", kind="device")
@exports("cudaMallocManaged cuMemAllocManaged", kind="managed")
@exports("cudaMallocHost cudaHostAlloc cuMemAllocHost_v2 cuMemHostAlloc", kind="pinned")
def _allocate(caller: Caller, out: int, size_bytes: int, kind: Kind) -> None:
    heap, address = caller.context.heap, 0
    if size_bytes:
        allocation = heap.allocate(f"the {caller.name}{caller.place()}", size_bytes, kind)
        if kind != "device":
            heap.share(allocation, caller.channel)
        address = allocation.base
    caller.channel.put(out, "Q", address)


@exports("cudaMallocAsync cuMemAllocAsync", pool=0)
@exports("cudaMallocFromPoolAsync")
def _allocate_in_stream(caller: Caller, out: int, size_bytes: int, pool: int, stream: int) -> None:
    _require_no_capture(caller, stream)
    kind = caller.context.find(_MemoryPool, pool).kind if pool else "device"
    _allocate(caller, out, size_bytes, kind)


@exports("cudaMallocPitch cuMemAllocPitch_v2")
def _allocate_rows(caller: Caller, out: int, pitch_out: int, width_bytes: int, rows: int) -> None:
    pitch_bytes = round_up(width_bytes, _PITCH_ALIGN_BYTES)
    _allocate(caller, out, pitch_bytes * rows, "device")
    caller.channel.put(pitch_out, "Q", pitch_bytes)


@exports("cudaMalloc3D")
def _allocate_volume(caller: Caller, out: int, extent: Extent) -> None:
    width_bytes, height, depth = extent
    _allocate_rows(caller, out, out + 8, width_bytes, height * depth)
    caller.channel.put(out + 16, "2Q", width_bytes, height)


@exports("cudaHostRegister cuMemHostRegister_v2")
def _register(caller: Caller, address: int, size_bytes: int) -> None:
    heap = caller.context.heap
    if any(-size_bytes < address - x.base < x.size_bytes for x in heap.registered):
        raise CallError(Status.HostMemoryAlreadyRegistered)
    if not (address and 0 < size_bytes <= CAPACITY_BYTES) or heap.owner(address):
        raise CallError(Status.InvalidValue)
    caller.channel.gather([(address, 1), (address + size_bytes - 1, 1)])
    heap.register(f"the {caller.name}{caller.place()}", address, size_bytes)


@exports("cudaFree cuMemFree_v2", release="cudaFree")
@exports("cudaFreeHost cuMemFreeHost", release="cudaFreeHost")
@exports("cudaHostUnregister cuMemHostUnregister", release="cudaHostUnregister")
def _free(caller: Caller, address: int, release: str) -> None:
    if not address:
        return
    found = caller.context.heap.owner(address)
    if not found and release == "cudaHostUnregister":
        raise CallError(Status.HostMemoryNotRegistered)
    if not found:
        raise _bad_free("its pointer is to the host's own memory")
    if found.kind == "freed":
        raise CallError(Status.InvalidValue, "double-free", f"its pointer is to {found.name}")
    if address != found.base:
        raise _bad_free(f"its pointer is to byte {address - found.base} of {found.name}")
    if (right := _RELEASES.get(found.kind)) != release:
        raise _bad_free(f"{found.name} {f'needs {right}' if right else 'cannot be freed'}")
    caller.context.heap.free(found, caller.channel, f"freed{caller.place()}")


@exports("cudaFreeAsync cuMemFreeAsync")
def _free_in_stream(caller: Caller, address: int, stream: int) -> None:
    _require_no_capture(caller, stream)
    found = caller.context.heap.owner(address)
    # It may be from a pool on the host.
    _free(caller, address, "cudaFreeHost" if found and found.kind == "pinned" else "cudaFree")


def _bad_free(message: str) -> CallError:
    return CallError(Status.InvalidValue, "bad-free", message)


def _require_no_capture(caller: Caller, stream: int) -> None:
    if capture_of(caller, stream):
        raise UnmodelledError("is not modelled while a graph is captured")


@exports("cudaHostGetDevicePointer cuMemHostGetDevicePointer_v2")
def _device_pointer(caller: Caller, out: int, address: int) -> None:
    if not (found := _live(caller, address)) or found.kind not in ("pinned", "registered"):
        raise CallError(Status.InvalidValue)
    caller.channel.put(out, "Q", address)


@exports("cudaPointerGetAttributes")
def _pointer_attributes(caller: Caller, out: int, address: int) -> None:
    if found := _live(caller, address):
        on_host = address * (found.kind not in ("device", "variable"))
        caller.channel.put(out, "iiQQ", _MEMORY_TYPES[found.kind], 0, address, on_host)
    else:
        caller.channel.put(out, "iiQQ", 0, _NO_DEVICE, 0, address)


def _live(caller: Caller, address: int) -> Allocation | None:
    found = caller.context.heap.owner(address)
    return found if found and not found.gap_bytes(address) else None


@exports("cudaMemGetInfo cuMemGetInfo_v2")
def _memory_info(caller: Caller, free_out: int, total_out: int) -> None:
    free_bytes = CAPACITY_BYTES - caller.context.heap.used_bytes
    caller.put_each((free_out, "Q", free_bytes), (total_out, "Q", CAPACITY_BYTES))


@exports("cudaMemPrefetchAsync cudaMemAdvise")
def _hint(caller: Caller, address: int, size_bytes: int) -> None:
    caller.require_on_device(address, "the range")
    caller.context.heap.checked(address, size_bytes, "the range")


class _MemoryPool:
    """Each allocation is made afresh, so a pool only says where."""

    def __init__(self, kind: Kind = "device") -> None:
        self.kind: Kind = kind


@exports("cudaMemPoolCreate")
def _create_pool(caller: Caller, out: int, properties: int) -> None:
    allocation_type, _, location = caller.channel.get(properties, "3i")
    kind: Kind = "managed" if allocation_type == 2 else "device" if location == 1 else "pinned"
    caller.create(out, _MemoryPool(kind))


@exports("cudaDeviceGetDefaultMemPool cudaDeviceGetMemPool")
def _default_pool(caller: Caller, out: int) -> None:
    caller.channel.put(out, "Q", caller.context.only("default pool", _MemoryPool()))


@exports("cudaMemPoolDestroy")
def _destroy_pool(caller: Caller, pool: int) -> None:
    caller.context.destroy(_MemoryPool, pool)


@exports("cudaMemPoolSetAttribute")
def _set_pool_attribute(caller: Caller, pool: int, attribute: Int, value: int) -> None:
    layout = "i" if attribute in _POOL_FLAGS else "Q"
    (caller.context.settings[pool, attribute],) = caller.channel.get(value, layout)


@exports("cudaMemPoolGetAttribute")
def _pool_attribute(caller: Caller, pool: int, attribute: Int, out: int) -> None:
    if attribute > _POOL_THRESHOLD:
        raise UnmodelledError("is not modelled for how much of a pool is used")
    is_flag = attribute in _POOL_FLAGS
    value = caller.context.settings.get((pool, attribute), is_flag)
    caller.channel.put(out, "i" if is_flag else "Q", value)


@exports(HOST_ACCESS, needs_device=False)
def _host_access(caller: Caller, address: int) -> None:
    if not (found := caller.context.heap.owner(address)):
        return
    caller.name, what = "a load or store of the host's", f"byte {address - found.base}"
    if found.kind in ("device", "variable"):
        message = f"{what} of {found.name} is device memory; copy it with cudaMemcpy"
        raise CallError(Status.IllegalAddress, "bad-pointer", message)
    caller.context.heap.checked(address, 1, "it")


accept("cudaStreamAttachMemAsync cudaMemPoolTrimTo cudaMemPoolSetAccess cudaDeviceSetMemPool")
