"""Just enough of torch and CuPy, on the stand-in's memory. `install` makes them importable.

The names and signatures are the real libraries'. Their own operations run in numpy, and take one
launch's time on the stand-in's clock.
"""

import atexit
import sys
import weakref
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace

import ml_dtypes
import numpy as np

from tests.cuda.standin_device import LAUNCH_US
from tests.cuda.standin_library import device

_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")
_ML_TYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")

torch, cupy = ModuleType("torch"), ModuleType("cupy")
# For each allocation, the stream that was current. Tests read this.
allocated_on = []
# The arrays that something still refers to, by address. A real allocator reuses the others.
alive = weakref.WeakValueDictionary()
_streams = [None]


def install():
    sys.modules.update(torch=torch, cupy=cupy, triton=None)


def _allocate(shape, dtype):
    size_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    address = device.allocate(size_bytes)
    atexit.register(device.allocations.pop, address)
    allocated_on.append(_streams[-1])
    return device.memory(address).view(dtype).reshape(shape), address


class _Array:
    """`values` is a numpy view of the device's memory, or of the host's if `address` is None."""

    index = 0

    def __init__(self, values, address=None):
        self.values, self.address = values, address
        self.shape, self.dtype = values.shape, values.dtype
        alive.setdefault(address, self)

    @classmethod
    def holding(cls, values):
        array = cls(*_allocate(np.shape(values), values.dtype))
        array.values[...] = values
        return array

    def _view(self, values):
        shift_bytes = values.ctypes.data - self.values.ctypes.data
        return type(self)(values, self.address and self.address + shift_bytes)

    def __getitem__(self, key):
        return self._view(self.values[key])

    def reshape(self, shape):
        return self._view(self.values.reshape(shape, copy=False))

    def transpose(self, order):
        return self._view(self.values.transpose(order))

    T = property(lambda self: self._view(self.values.T))


class Tensor(_Array):
    requires_grad = False
    layout = "strided"
    permute = _Array.transpose
    is_cuda = property(lambda self: self.address is not None)
    device = property(lambda self: f"cuda:{self.index}" if self.is_cuda else "cpu")

    def get_device(self):
        return self.index

    def data_ptr(self):
        return self.address

    def is_neg(self):
        return False

    def is_contiguous(self):
        return self.values.flags.c_contiguous

    def numel(self):
        return self.values.size

    def view(self, what):
        return (
            self._view(self.values.view(what)) if isinstance(what, np.dtype) else self.reshape(what)
        )

    def to(self, device):
        return Tensor.holding(self.values)

    def cpu(self):
        return Tensor(self.values.copy())

    def numpy(self):
        return self.values

    def copy_(self, source):
        _store(self, source.values)


class CuPyArray(_Array):
    data = property(lambda self: SimpleNamespace(ptr=self.address))
    device = property(lambda self: SimpleNamespace(id=self.index))
    flags = property(lambda self: self.values.flags)


class _Stream:
    def __init__(self, handle=None):
        self.handle = device.new_stream() if handle is None else handle

    def __enter__(self):
        _streams.append(self.handle)

    def __exit__(self, *exception):
        _streams.pop()


class TorchStream(_Stream):
    device = SimpleNamespace(index=0)
    cuda_stream = property(lambda self: self.handle)


class CuPyStream(_Stream):
    device_id = 0
    ptr = property(lambda self: self.handle)

    def begin_capture(self):
        device.streams[self.handle].graph = Graph()

    def end_capture(self):
        stream = device.streams[self.handle]
        graph, stream.graph = stream.graph, None
        return graph

    def is_capturing(self):
        return device.streams[self.handle].graph is not None


class Graph(list):
    def replay(self):
        for launch in self:
            device.launch(*launch)

    launch = replay


@contextmanager
def _capture(graph):
    stream = TorchStream()
    device.streams[stream.handle].graph = graph
    try:
        with stream:
            yield
    finally:
        device.streams[stream.handle].graph = None


def _wide(array):
    return array.values if array.dtype.kind == "i" else array.values.astype(np.float32)


def _store(out, values):
    assert out.shape == values.shape
    out.values[...] = values
    device.clock_us += LAUNCH_US


def _addmm(addend, a, b, *, beta, alpha, out):
    _store(out, alpha * (_wide(a) @ _wide(b)) + (beta * _wide(addend) if beta else 0))


def _scaled_mm(a, b, scale_a, scale_b, *, bias, out_dtype, out):
    """Takes only the shapes and strides that the real one takes on CUDA."""
    assert (a.is_contiguous(), b.T.is_contiguous(), out.dtype) == (True, True, out_dtype)
    sides = []
    for x, scales in ((a.values, scale_a.values), (b.values.T, scale_b.values.T)):
        if x.dtype == torch.float4_e2m1fn_x2:
            x = np.dstack([x.view(np.uint8) % 16, x.view(np.uint8) // 16]).reshape(len(x), -1)
            x = x.view(ml_dtypes.float4_e2m1fn)
        row, k = np.indices(x.shape)
        if scales.dtype != np.float32:
            s = k // (32 if scales.dtype == torch.float8_e8m0fnu else 16)
            chunk = row // 128 * (s.max() // 4 + 1) + s // 4
            assert scales.shape == (512 * (chunk.max() + 1),)
            at = 512 * chunk + 16 * (row % 32) + 4 * (row // 32 % 4) + s % 4
        elif sides:
            assert scales.strides == (16 * -(-scales.shape[1] // 4), 4)
            at = row // 128, k // 128
        else:
            assert scales.flags.f_contiguous
            at = row, k // 128
        sides.append(x.astype(np.float32) * scales[at].astype(np.float32))
    _store(out, sides[0] @ sides[1].T + (_wide(bias) if bias else 0))


def _torch_reduction(function):
    def reduce(x, dim, keepdim, *, out, dtype=None):
        assert out.dtype == (dtype or x.dtype)
        _store(out, function(_wide(x), dim, keepdims=keepdim))

    return reduce


def _cupy_reduction(function):
    def reduce(x, axis, dtype=None):
        device.clock_us += LAUNCH_US
        return CuPyArray.holding(np.asarray(function(_wide(x), axis)).astype(dtype or x.dtype))

    return reduce


vars(torch).update(
    {name: np.dtype(name) for name in _TYPES},
    **{name: np.dtype(getattr(ml_dtypes, name)) for name in _ML_TYPES},
    float4_e2m1fn_x2=np.dtype([("pair", np.uint8)]),
    _scaled_mm=_scaled_mm,
    Tensor=Tensor,
    strided="strided",
    is_grad_enabled=lambda: True,
    from_numpy=Tensor,
    empty=lambda size, *, dtype, device: Tensor(*_allocate(size, dtype)),
    matmul=lambda a, b, *, out: _store(out, _wide(a) @ _wide(b)),
    addmm=_addmm,
    **{name: _torch_reduction(getattr(np, name)) for name in ("sum", "amax", "amin")},
    cuda=SimpleNamespace(
        is_available=lambda: True,
        Stream=TorchStream,
        stream=lambda stream: stream,
        current_stream=lambda device: TorchStream(_streams[-1] or 0),
        CUDAGraph=Graph,
        graph=_capture,
    ),
)
vars(cupy).update(
    ndarray=CuPyArray,
    asarray=CuPyArray.holding,
    asnumpy=lambda array: array.values.copy(),
    empty=lambda shape, dtype: CuPyArray(*_allocate(shape, dtype)),
    copyto=lambda target, source: _store(target, source.values),
    **{name: _cupy_reduction(getattr(np, name)) for name in ("sum", "max", "min")},
    cuda=SimpleNamespace(
        Device=lambda index: nullcontext(),
        Stream=CuPyStream,
        ExternalStream=CuPyStream,
        get_current_stream=lambda device_id: CuPyStream(_streams[-1] or 0),
    ),
)
