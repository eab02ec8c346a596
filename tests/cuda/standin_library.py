"""The stand-in's driver API, with the C signatures and the numeric constants of cuda.h.

libcuda.c imports this module. It takes nothing from cuda-python or `layoutsmt.cuda`, so that a
wrong constant or argument order there shows.
"""

import atexit
import collections
import ctypes
import os
import struct
import sys
import traceback
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np

from tests.cuda import standin
from tests.cuda.standin_device import (
    LAUNCH_US,
    TENSOR_MAP,
    TENSOR_MAP_MARK,
    Device,
    Event,
    Function,
    Module,
    RefusedError,
    require,
)

_STATUS = {
    "INVALID_VALUE": 1,
    "OUT_OF_MEMORY": 2,
    "NO_DEVICE": 100,
    "INVALID_DEVICE": 101,
    "INVALID_IMAGE": 200,
    "INVALID_CONTEXT": 201,
    "NO_BINARY_FOR_GPU": 209,
    "INVALID_HANDLE": 400,
    "NOT_FOUND": 500,
    "NOT_READY": 600,
    "ILLEGAL_ADDRESS": 700,
    "LAUNCH_FAILED": 719,
    "NOT_SUPPORTED": 801,
    "STREAM_CAPTURE_UNSUPPORTED": 900,
    "STREAM_CAPTURE_IMPLICIT": 906,
    "UNKNOWN": 999,
}
_MEMORY_BYTES = 2**30
_SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "sm_100": 227}
_PRIMARY_CONTEXT = 0xC0
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
# The only calls that may use the context while a graph is being captured.
_CAPTURE_SAFE = {"cuLaunchKernel", "cuTensorMapEncodeTiled", "cuCtxGetCurrent", "cuCtxGetDevice"}
_Handle = POINTER(c_void_p)

device = Device(os.environ["STANDIN_ARCH"])
# How often each function was called, for tests to read.
calls = collections.Counter()
_context = {"retains": 0, "pushes": 0}
_entries = {}


def _export(name, *types, needs_context=True):
    def register(function):
        def entry(*args):
            calls[name] += 1
            try:
                if needs_context:
                    require(_context["pushes"] and _context["retains"], "INVALID_CONTEXT")
                    require(not device.fault, device.fault)
                    is_safe = name in _CAPTURE_SAFE or not device.is_capturing
                    require(is_safe, "STREAM_CAPTURE_UNSUPPORTED")
                function(*args)
            except RefusedError as refusal:
                return _STATUS[refusal.code]
            except Exception:  # ctypes would print it and return success.
                traceback.print_exc()
                return _STATUS["UNKNOWN"]
            return 0

        _entries[name] = ctypes.CFUNCTYPE(c_int, *types)(entry)
        return function

    return register


@_export("cuInit", c_uint, needs_context=False)
def _initialise(flags):
    require(flags == 0)
    require(device.arch, "NO_DEVICE")


@_export("cuDeviceGet", POINTER(c_int), c_int, needs_context=False)
def _get_device(out, ordinal):
    require(ordinal == 0, "INVALID_DEVICE")
    out[0] = ordinal


@_export("cuDeviceGetName", c_void_p, c_int, c_int, needs_context=False)
def _get_name(out, size_bytes, _):
    name = standin.NAME.encode() + b"\0"
    ctypes.memmove(out, name, min(size_bytes, len(name)))


@_export("cuDeviceGetAttribute", POINTER(c_int), c_int, c_int, needs_context=False)
def _get_attribute(out, attribute, _):
    major, minor = divmod(int(device.arch.removeprefix("sm_")), 10)
    out[0] = {16: standin.MULTIPROCESSORS, 38: standin.L2_BYTES, 75: major, 76: minor}[attribute]


@_export("cuDevicePrimaryCtxRetain", _Handle, c_int, needs_context=False)
def _retain(out, _):
    _context["retains"] += 1
    out[0] = _PRIMARY_CONTEXT


@_export("cuDevicePrimaryCtxRelease", c_int, needs_context=False)
def _release(_):
    _context["retains"] -= 1


@_export("cuCtxPushCurrent", c_void_p, needs_context=False)
def _push(context):
    require(context == _PRIMARY_CONTEXT, "INVALID_CONTEXT")
    _context["pushes"] += 1


@_export("cuCtxPopCurrent", _Handle, needs_context=False)
def _pop(out):
    _context["pushes"] -= 1
    out[0] = _PRIMARY_CONTEXT


@_export("cuCtxGetCurrent", _Handle)
def _get_context(out):
    out[0] = _PRIMARY_CONTEXT


@_export("cuCtxGetDevice", POINTER(c_int))
def _get_context_device(out):
    out[0] = 0


_export("cuCtxSynchronize")(device.synchronise)


@_export("cuMemAlloc", POINTER(c_uint64), c_size_t)
def _allocate(out, size_bytes):
    require(size_bytes > 0)
    used_bytes = sum(map(len, device.allocations.values()))
    require(used_bytes + size_bytes <= _MEMORY_BYTES, "OUT_OF_MEMORY")
    out[0] = device.allocate(size_bytes)


@_export("cuMemFree", c_uint64)
def _free(address):
    del device.allocations[address]


@_export("cuMemcpyHtoD", c_uint64, c_void_p, c_size_t)
def _upload(target, source, size_bytes):
    device.memory(target, size_bytes)[:] = np.frombuffer(ctypes.string_at(source, size_bytes), "u1")


@_export("cuMemcpyDtoH", c_void_p, c_uint64, c_size_t)
def _download(target, source, size_bytes):
    device.synchronise()
    ctypes.memmove(target, device.memory(source, size_bytes).tobytes(), size_bytes)


@_export("cuMemcpyDtoDAsync", c_uint64, c_uint64, c_size_t, c_void_p)
def _copy(target, source, size_bytes, stream):
    require(stream is None, "INVALID_HANDLE")
    device.memory(target, size_bytes)[:] = device.memory(source, size_bytes)
    device.clock_us += LAUNCH_US


@_export("cuMemsetD32Async", c_uint64, c_uint, c_size_t, c_void_p)
def _fill(address, word, words, stream):
    require(stream is None, "INVALID_HANDLE")
    device.fill(address, word, words)


@_export("cuModuleLoadData", _Handle, c_void_p)
def _load_module(out, image):
    out[0] = device.load(_embedded_ptx(image))


def _embedded_ptx(image):
    """The PTX that a cubin with line information carries, one line to a C string."""

    def read(layout, offset_bytes):
        data = ctypes.string_at(image + offset_bytes, struct.calcsize(layout))
        return struct.unpack(layout, data)

    magic, table, entry_bytes, count, names_index = read("<4s36xQ10xHHH", 0)
    require(magic == b"\x7fELF", "INVALID_IMAGE")
    sections = [read("<I20xQQ", table + index * entry_bytes) for index in range(count)]
    _, names, _ = sections[names_index]
    for name, start, size_bytes in sections:
        if ctypes.string_at(image + names + name) == b".nv_debug_ptx_txt":
            return ctypes.string_at(image + start, size_bytes).replace(b"\0", b"\n").decode()
    raise RefusedError("INVALID_IMAGE")


@_export("cuModuleUnload", c_void_p)
def _unload_module(module):
    device.get(module, Module)
    del device.objects[module]


@_export("cuModuleGetFunction", _Handle, c_void_p, c_char_p)
def _get_function(out, module, name):
    kernel = device.get(module, Module).kernels.get(name.decode())
    require(kernel, "NOT_FOUND")
    out[0] = device.add(Function(module, kernel.name, kernel.params))


@_export("cuFuncSetAttribute", c_void_p, c_int, c_int)
def _set_attribute(function, attribute, value):
    require(attribute == _MAX_DYNAMIC_SHARED_SIZE_BYTES)
    require(0 <= value <= 1024 * _SHARED_KIB[device.arch])
    device.get(function, Function).max_dynamic_shared_bytes = value


@_export("cuFuncGetParamInfo", c_void_p, c_size_t, POINTER(c_size_t), POINTER(c_size_t))
def _get_parameter(function, index, offset_out, size_out):
    params = device.get(function, Function).params
    require(index < len(params))
    end_bytes = 0
    for param in params[: index + 1]:
        end_bytes += -end_bytes % param.align_bytes + param.size_bytes
    offset_out[0], size_out[0] = end_bytes - param.size_bytes, param.size_bytes


@_export("cuLaunchKernel", c_void_p, *[c_uint] * 7, c_void_p, _Handle, _Handle)
def _launch(handle, *args):
    *extents, shared_bytes, stream, pointers, extra = args
    function, grid, block = device.get(handle, Function), tuple(extents[:3]), tuple(extents[3:])
    require(not extra and min(extents) > 0 and np.prod(block) <= 1024)
    require(shared_bytes <= function.max_dynamic_shared_bytes)
    values = []
    for index, param in enumerate(function.params):
        require(pointers[index] % param.align_bytes == 0)
        values.append(ctypes.string_at(pointers[index], param.size_bytes))
    device.enqueue(stream, function, grid, block, shared_bytes, values)


@_export(
    "cuTensorMapEncodeTiled",
    *(c_void_p, c_int, c_uint, c_uint64),
    *(POINTER(c_uint64), POINTER(c_uint64), POINTER(c_uint), POINTER(c_uint)),
    *(c_int, c_int, c_int, c_int),
)
def _encode(out, data_type, rank, address, shape, strides, box, steps, *options):
    interleave, swizzle, l2_promotion, fill = options
    require(device.arch in ("sm_90", "sm_100"), "NOT_SUPPORTED")
    require(out % 64 == 0 and address % 16 == 0 and strides[0] % 16 == 0)
    require(rank == 2 and steps[:2] == [1, 1] and interleave == fill == 0 and l2_promotion < 4)
    element_bytes = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2)[data_type]
    swizzle_bytes = (0, 32, 64, 128)[swizzle]
    row_bytes = box[0] * element_bytes
    require(all(0 < extent <= 256 for extent in box[:2]) and row_bytes % 16 == 0)
    require(not swizzle_bytes or row_bytes <= swizzle_bytes)
    device.memory(address, (shape[1] - 1) * strides[0] + shape[0] * element_bytes)
    fields = (address, element_bytes, *shape[:2], strides[0], *box[:2], swizzle_bytes)
    ctypes.memmove(out, TENSOR_MAP.pack(TENSOR_MAP_MARK, *fields), TENSOR_MAP.size)


@_export("cuEventCreate", _Handle, c_uint)
def _create_event(out, flags):
    require(flags == 0)
    out[0] = device.add(Event())


@_export("cuEventDestroy", c_void_p)
def _destroy_event(event):
    device.get(event, Event)
    del device.objects[event]


@_export("cuEventRecord", c_void_p, c_void_p)
def _record_event(event, stream):
    require(stream is None, "INVALID_HANDLE")
    device.get(event, Event).time_us = device.clock_us


@_export("cuEventElapsedTime", POINTER(c_float), c_void_p, c_void_p)
def _elapsed(out, *events):
    start_us, end_us = (device.get(event, Event).time_us for event in events)
    require(None not in (start_us, end_us), "INVALID_HANDLE")
    require(end_us <= device.synchronised_us, "NOT_READY")
    out[0] = (end_us - start_us) / 1000


@atexit.register
def _check_for_leaks():
    # A fault takes the context's objects with it, and a function goes with its module.
    objects = [item for item in device.objects.values() if not isinstance(item, Function)]
    leaks = [] if device.fault else [*device.allocations, *objects]
    if leaks or any(_context.values()):
        print(f"stand-in GPU: {len(leaks)} objects leaked; context {_context}", file=sys.stderr)
        sys.stdout.flush()
        os._exit(standin.LEAK_STATUS)


_library = ctypes.CDLL("libcuda.so.1")
_entries["cuGetProcAddress"] = _library.cuGetProcAddress_v2


@ctypes.CFUNCTYPE(c_void_p, c_char_p, c_int)
def _resolve(name, version):
    return ctypes.cast(_entries.get(name.decode()), c_void_p).value


c_void_p.in_dll(_library, "standin_resolve").value = ctypes.cast(_resolve, c_void_p).value
