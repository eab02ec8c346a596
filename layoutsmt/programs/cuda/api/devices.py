"""The one device: its properties, its settings, and the driver's contexts on it."""

import struct
from collections.abc import Iterator
from dataclasses import replace

from layoutsmt.hardware import devices
from layoutsmt.hardware.arch import DEFAULT_ARCH, MAX_BLOCK_THREADS
from layoutsmt.programs.cuda.api.kernels import reads_sm_number
from layoutsmt.programs.cuda.calls import (
    EXPORTS,
    CallError,
    Int,
    Status,
    UnmodelledError,
    Unsigned,
    accept,
    exports,
)
from layoutsmt.programs.cuda.context import Caller
from layoutsmt.programs.cuda.heap import CAPACITY_BYTES
from layoutsmt.sim.machine.hierarchy import SM_COUNT

DEFAULT_SHARED_BYTES = 48 * 1024
_VERSION = 13000
# Programs size their grids by the first, and clear a buffer of the second size between launches.
# Both are small, to save time. The largest cluster still fits.
_MULTIPROCESSORS, _L2_BYTES = 16, 1 << 22
_RESERVED_SHARED_BYTES, _REGISTERS = 1024, 64 * 1024
_LAST_ATTRIBUTE = 147
# The defaults of `cudaLimit`: the stack, printf's buffer, malloc's heap, and so on.
_LIMITS = (1024, 1 << 20, 8 << 20, 2, 2048, 64, 0)

# `cudaDeviceProp` of CUDA 13, from `totalGlobalMem` on. A field is a `struct` format and the
# `cudaDeviceAttr` that has its value, in a row for each subject. The last are left 0.
_PROPERTIES = """
Q8 i12 i10 Q11 i1 i2 i3 i4 i5 i6 i7 Q9 i75 i76 Q14 Q51 i16 i18 i19
i21 i77 i22 i23 i73 i74 i70 i71 i72 i45 i46 i24 i25 i26 i47 i48 i49 i52 i42 i43 i27 i28 i29 i53 i54
i55 i56 i57 i58 i59 i60 i61 i62 i63 i64 i65 i66 i67 i68 Q30
i31 i32 i33 i34 i50 i35 i40 i41 i37 i38 i108 i39 i78 i79 i80 Q81 i82
i83 i84 i85 i86 i88 i89 i90 i91 i95 Q97 i100 i101 i106 i109 Q111
i99 i112 i113 i114 i115 i116 i117 i118 i119 i121 i125 i120
"""
_PROPERTIES_BYTES = 1008


def model_of(caller: Caller) -> devices.Device:
    """Returns the real GPU that the device stands for."""
    arch = caller.context.arch
    return replace(devices.DEVICES.get(arch) or devices.DEVICES[DEFAULT_ARCH], arch=arch)


def multiprocessors(caller: Caller) -> int:
    """The simulator numbers its SMs as an H100 does, which matters if a kernel asks."""
    settings = caller.context.settings
    if "multiprocessors" not in settings:
        settings["multiprocessors"] = SM_COUNT if reads_sm_number(caller) else _MULTIPROCESSORS
    return settings["multiprocessors"]


def _attributes(caller: Caller) -> dict[int, int]:
    """Returns the values by `cudaDeviceAttr`. One that is left out is 0: textures, IPC, RDMA."""
    model, arch = model_of(caller), caller.context.arch
    return {
        1: MAX_BLOCK_THREADS,
        **dict(enumerate((1024, 1024, 64, 2**31 - 1, 65535, 65535), 2)),  # A block and a grid.
        8: DEFAULT_SHARED_BYTES,
        9: 64 * 1024,  # TotalConstantMemory
        10: arch.warp_lanes,
        11: 2**31 - 1,  # MaxPitch
        12: _REGISTERS,
        13: model.clock_mhz * 1000,
        14: 512,  # TextureAlignment
        16: multiprocessors(caller),
        30: 512,  # SurfaceAlignment
        36: model.memory_gb_per_s * 10**6 * 8 // (2 * 5120),  # MemoryClockRate, in kHz
        37: 5120,  # GlobalMemoryBusWidth
        38: _L2_BYTES,
        39: model.sm_threads,
        40: 2,  # AsyncEngineCount
        51: 32,  # TexturePitchAlignment
        75: arch.capability // 10,
        76: arch.capability % 10,
        81: arch.shared_bytes + _RESERVED_SHARED_BYTES,
        82: _REGISTERS,
        87: 2,  # SingleToDoublePrecisionPerfRatio
        97: arch.shared_bytes,
        106: model.sm_blocks,
        108: _L2_BYTES // 2,  # MaxPersistingL2CacheSize
        109: 1 << 27,  # MaxAccessPolicyWindowSize
        111: _RESERVED_SHARED_BYTES,
        120: arch.has("clusters"),
        127: arch.has("TMA"),
        # Overlap, mapped, unified, managed and registered memory, priorities, caches, preemption,
        # cooperative launches and pools.
        **dict.fromkeys((15, 19, 31, 41, 78, 79, 80, 83, 89, 90, 91, 95, 99, 113, 115), 1),
    }


def _name(caller: Caller) -> bytes:
    return f"layoutsmt simulated {caller.context.arch}".encode()


@exports("cudaSetDevice cudaInitDevice", needs_device=False)
def _require_first(caller: Caller, device: Int) -> None:
    if device:
        raise CallError(Status.InvalidDevice)


@exports("cudaGetDeviceProperties", needs_device=False)
def _properties(caller: Caller, out: int, device: Int) -> None:
    _require_first(caller, device)
    values, fields = _attributes(caller), _PROPERTIES.split()
    layout = "256s16s12xQ" + "".join(field[0] for field in fields)
    rest = (values.get(int(field[1:]), 0) for field in fields)
    data = struct.pack(layout, _name(caller), b"layoutsmt", CAPACITY_BYTES, *rest)
    caller.channel.put(out, f"{_PROPERTIES_BYTES}s", data)


@exports("cudaDeviceGetAttribute cuDeviceGetAttribute", needs_device=False)
def _attribute(caller: Caller, out: int, attribute: Int, device: Int) -> None:
    _require_first(caller, device)
    if not 0 < attribute <= _LAST_ATTRIBUTE:
        raise UnmodelledError(f"is not modelled for the attribute {attribute}")
    caller.channel.put(out, "i", _attributes(caller).get(attribute, 0))


@exports("cudaGetDevice cudaChooseDevice cuCtxGetDevice", needs_device=False, value=0)
@exports("cudaDeviceCanAccessPeer cuDeviceCanAccessPeer", value=0)
@exports("cudaGetDeviceCount cuDeviceGetCount", needs_device=False, value=1)
@exports("cudaDriverGetVersion cudaRuntimeGetVersion", needs_device=False, value=_VERSION)
@exports("cuDriverGetVersion", needs_device=False, value=_VERSION)
def _constant(caller: Caller, out: int, value: int) -> None:
    caller.channel.put(out, "i", value)


@exports("cuDeviceGet", needs_device=False)
def _driver_device(caller: Caller, out: int, device: Int) -> None:
    _require_first(caller, device)
    caller.channel.put(out, "i", device)


@exports("cuDeviceGetName", needs_device=False)
def _driver_name(caller: Caller, out: int, room_bytes: Int) -> None:
    caller.channel.write(out, _name(caller)[: max(room_bytes - 1, 0)] + b"\0")


@exports("cuDeviceTotalMem_v2", needs_device=False)
def _total_memory(caller: Caller, out: int) -> None:
    caller.channel.put(out, "Q", CAPACITY_BYTES)


@exports("cuCtxCreate_v4 cuDevicePrimaryCtxRetain cuCtxGetCurrent cuCtxPopCurrent_v2")
def _driver_context(caller: Caller, out: int) -> None:
    """All contexts are the primary one."""
    caller.put_each((out, "Q", caller.context.only("context", None)))


@exports("cudaSetDeviceFlags", key="flags")
@exports("cudaDeviceSetCacheConfig", key="cache")
@exports("cudaDeviceSetSharedMemConfig", key="banks")
def _set(caller: Caller, value: Unsigned, key: str) -> None:
    caller.context.settings[key] = value


@exports("cudaGetDeviceFlags", key="flags")
@exports("cudaDeviceGetCacheConfig", key="cache")
@exports("cudaDeviceGetSharedMemConfig", key="banks")
def _get(caller: Caller, out: int, key: str) -> None:
    caller.channel.put(out, "I", caller.context.settings.get(key, 0))


@exports("cudaDeviceSetLimit")
def _set_limit(caller: Caller, limit: Unsigned, value: int) -> None:
    caller.context.settings["limit", limit] = value


@exports("cudaDeviceGetLimit")
def _limit(caller: Caller, out: int, limit: Unsigned) -> None:
    if limit >= len(_LIMITS):
        raise CallError(Status.InvalidValue)
    caller.channel.put(out, "Q", caller.context.settings.get(("limit", limit), _LIMITS[limit]))


@exports("cudaDeviceReset", needs_device=False)
def _reset(caller: Caller) -> None:
    context, how = caller.context, f"freed by the cudaDeviceReset{caller.place()}"
    for allocation in [x for x in context.heap.live.values() if x.kind != "variable"]:
        context.heap.free(allocation, caller.channel, how)
    context.sticky = caller.last_error = Status.Success


@exports("cudaGetDriverEntryPoint", version=0)
@exports("cudaGetDriverEntryPointByVersion")
def _entry_point(
    caller: Caller, symbol: int, out: int, version: Unsigned, flags: int, result_out: int
) -> None:
    name = caller.channel.string(symbol).decode(errors="replace")
    address = next(map(caller.channel.look_up, _versions(name)), 0)
    caller.put_each((out, "Q", address), (result_out, "i", not address))
    if not address:
        caller.name = name
        raise UnmodelledError


def _versions(name: str) -> Iterator[str]:
    return (x for x in (f"{name}_v4", f"{name}_v2", name) if x in EXPORTS)


accept("cudaProfilerStart cudaProfilerStop cudaCtxResetPersistingL2Cache cudaSetValidDevices")
accept("cuInit cuCtxSetCurrent cuCtxPushCurrent_v2 cuCtxDestroy_v2 cuDevicePrimaryCtxRelease_v2")
accept("cuProfilerStart cuProfilerStop")
