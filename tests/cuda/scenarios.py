"""What test_driver.py runs in a subprocess under the stand-in, and on a real GPU if there is one.

Each scenario takes the `Gpu`, and asserts for itself.
"""

import functools

import numpy as np
import pytest

from layoutsmt.cuda.calls import DriverError
from layoutsmt.cuda.compile import compile_cuda
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.cuda.timing import time_launches
from layoutsmt.errors import LayoutError
from layoutsmt.sim import TensorMap, run_ptx
from tests.sim.kernels import DATA

SOURCE = """
extern __shared__ int staged[];
extern "C" __global__ void add(const int* in, int* out, int amount) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] += in[i] + amount;
}
extern "C" __global__ void scalars(long long* whole, float* real, short a, int b, long long c,
                                   float d) {
  whole[0] = a, whole[1] = b, whole[2] = c, real[0] = d;
}
extern "C" __global__ void reverse(int* data, int pitch) {
  staged[threadIdx.x * pitch] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = staged[(31 - threadIdx.x) * pitch];
}
extern "C" __global__ void nothing() {}
"""


@functools.cache
def build(arch):
    return compile_cuda(SOURCE, arch)


def prepare(gpu, kernel, *args, grid=1, block=32, **options):
    cubin = build(gpu.arch).cubin
    return gpu.prepare(cubin, kernel=kernel, grid=grid, block=block, args=args, **options)


def numbers(count=32):
    return np.arange(count, dtype=np.int32)


def gpu_name():
    return open_gpu().name


def round_trip(gpu):
    values, out = numbers(96), np.zeros(96, np.int32)
    values.flags.writeable = False
    with prepare(gpu, "add", values, out, -5, grid=3) as launch:
        launch()
        launch()
        assert not out.any()
        launch.download()
    assert np.array_equal(out, 2 * (values - 5))
    with prepare(gpu, "nothing") as launch:
        launch()
        launch.download()


def scalars_arrive_as_on_the_cpu(gpu):
    for scalars in (
        [-3, -(2**31), 2**40 + 1, 0.1],
        [np.int16(-3), np.uint32(7), np.int64(-1), np.float32(2.5)],
    ):
        on_cpu, on_gpu = ([np.zeros(3, np.int64), np.zeros(1, np.float32)] for _ in range(2))
        run_ptx(build(gpu.arch).ptx, kernel="scalars", grid=1, block=1, args=[*on_cpu, *scalars])
        with prepare(gpu, "scalars", *on_gpu, *scalars, block=1) as launch:
            launch()
            launch.download()
        for whole, real in (on_cpu, on_gpu):
            assert [*whole, *real] == [*scalars[:3], np.float32(scalars[3])]


def large_shared_memory(gpu):
    data = numbers()
    with prepare(gpu, "reverse", data, 513, shared_bytes=65536) as launch:
        launch()
        launch.download(data)
    assert np.array_equal(data, numbers()[::-1])
    with (
        pytest.raises(DriverError, match="cuFuncSetAttribute failed with CUDA_ERROR_INVALID_VALUE"),
        prepare(gpu, "reverse", data, 1, shared_bytes=2**20),
    ):
        pass


def launches_share_arrays(gpu):
    values, out = numbers(), np.zeros(32, np.int32)
    with gpu.resident(values, out):
        for amount in (10, 100):
            with prepare(gpu, "add", values, out.reshape(4, 8), amount) as launch:
                launch()
        with prepare(gpu, "add", values, out, 0) as launch:
            launch.download(out)
            assert np.array_equal(out, 2 * values + 110)
            out[:] = 7
            launch.upload(out)
            launch()
            launch.download(out)
            assert np.array_equal(out, values + 7)


def tensor_maps(gpu):
    macros = '#define TYPE "f16"\n#define SWIZZLE 64\n#define PENDING 1\n#define RELEASERS 1\n'
    cubin = compile_cuda(macros + (DATA / "gemm_wgmma.cu").read_text(), gpu.arch).cubin
    # Rows with gaps between them, and gaps that belong to the other operand.
    both = np.random.default_rng(0).integers(-2, 3, (128, 256)).astype(np.float16)
    a, b, c = both[:, :128], both[:48, 128:], np.zeros((128, 48), np.float32)
    expected = a.astype(np.float32) @ b.astype(np.float32).T
    args = [TensorMap(a, (128, 32), 64), TensorMap(b, (24, 32), 64), c, 48, 128]
    with gpu.prepare(
        cubin, kernel="gemm", grid=(1, 2), block=288, shared_bytes=30720, args=args
    ) as launch:
        launch()
        before = a.copy()
        both[:] = 9
        launch.download(a, c)
    assert np.array_equal(c, expected)
    assert np.array_equal(a, before)
    assert (b == 9).all()


def bad_input(gpu):
    a, b = numbers(), numbers()
    for args, options, message in [
        (("sum", a, b, 1), {}, "no kernel 'sum'"),
        (("add", a, b), {}, "takes 3 arguments, not 2"),
        (("add", a, b, np.int64(1)), {}, r"args\[2\], of type int64, does not suit"),
        (("add", a, b, 2**32), {}, "does not fit its parameter's 32 bits"),
        (("add", a, b, a), {}, r"args\[2\], of type ndarray"),
        (("add", a, [0], 1), {}, r"args\[1\], of type list"),
        (("add", a, TensorMap(b.reshape(4, 8), (4, 8)), 1), {}, "of type TensorMap"),
        (("add", a, b[::2], 1), {}, "not C-contiguous"),
        (("add", a, b.astype(">i4"), 1), {}, "cannot read the dtype"),
        (("add", a, a[8:], 1), {}, "overlap in part"),
        (("add", a, b, 1), {"grid": (1, 0)}, "an extent of grid"),
        (("add", a, b, 1), {"block": (1, 1, 1, 1)}, "one to three extents"),
        (("add", a, b, 1), {"shared_bytes": -1}, "shared_bytes must be"),
    ]:
        with pytest.raises(LayoutError, match=message), prepare(gpu, *args, **options):
            pass
    with (
        pytest.raises(LayoutError, match="not a cubin"),
        gpu.prepare(build(gpu.arch).ptx, kernel="add", grid=1, block=1),
    ):
        pass
    with prepare(gpu, "add", a, b, 1) as launch, pytest.raises(LayoutError, match="not on the GPU"):
        launch.download(numbers())
    with pytest.raises(LayoutError, match="has been freed"):
        launch()


def timing(gpu):
    values, out = numbers(), np.zeros(32, np.int32)
    with prepare(gpu, "add", values, out, 1) as launch:
        (result,) = time_launches(gpu, [launch], samples=5, warmup=2)
        launch.download(out)
    assert np.array_equal(out, 7 * (values + 1))
    assert result.samples == 5
    assert result.median_us > 0
