"""CUDA C++ in the common styles. Each kernel must give numpy's result, and no fault."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view

from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.sim import run_ptx
from tests.zoo.compiled import SOURCES, launch
from tests.zoo.inputs import normal, small_integers

pytest.importorskip("cuda.bindings.nvrtc")


@pytest.mark.parametrize("kernel", ["naive", "dense", "padded", "swizzled"])
def test_transpose(kernel):
    a, b = normal((40, 70)), np.zeros((70, 40), np.float32)
    run = launch("transposes", kernel, (3, 2), (32, 8), a, b, 40, 70)
    assert np.array_equal(b, a.T)
    assert (run.wavefronts > run.ideal) == (kernel == "dense")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "kernel", "dtype", "tile", "block", "shape"),
    [
        ("gemms", "sgemm_tiled", np.float32, 16, (16, 16), (20, 27, 40)),
        ("gemms", "dgemm_tiled", np.float64, 16, (16, 16), (9, 12, 20)),
        ("gemms", "sgemm_blocked", np.float32, 32, 64, (32, 64, 24)),
        ("gemms", "sgemm_pipelined", np.float32, 16, (16, 16), (16, 32, 64)),
        ("halves", "wmma_gemm", np.float16, 32, 128, (32, 64, 64)),
    ],
)
def test_gemm(file, kernel, dtype, tile, block, shape):
    m, n, k = shape
    a, b = small_integers((m, k), dtype), small_integers((k, n), dtype)
    c = np.zeros((m, n), np.promote_types(dtype, np.float32))
    launch(file, kernel, (-(-n // tile), -(-m // tile)), block, a, b, c, m, n, k)
    assert np.array_equal(c, a @ b)


@pytest.mark.slow
@pytest.mark.parametrize(
    "style", ["tree", "warp_tail", "shuffle", "atomic", "groups", "last_block"]
)
def test_sum(style):
    x, total = small_integers(1000, np.float32) + 1, np.zeros(1, np.float32)
    launch("reductions", f"sum_{style}", 3, 128, x, total, len(x), shared_bytes=512)
    assert total == x.sum()


@pytest.mark.slow
@pytest.mark.parametrize("style", ["tree", "shuffle"])
def test_scan(style):
    x, y = small_integers(256, np.int32), np.zeros(256, np.int32)
    launch("reductions", f"scan_{style}", 1, 128, x, y)
    assert np.array_equal(y, x.cumsum())


@pytest.mark.parametrize("style", ["shared", "match"])
def test_histogram(style):
    x, counts = (8 * normal(700)).astype(np.int8).view(np.uint8), np.zeros(256, np.uint32)
    launch("reductions", f"histogram_{style}", 2, 128, x, counts, len(x))
    assert np.array_equal(counts, np.bincount(x, minlength=256))


def test_sort():
    x, y = (100 * normal(128)).astype(np.int32), np.zeros(128, np.int32)
    launch("reductions", "sort_bitonic", 1, 128, x, y)
    assert np.array_equal(y, np.sort(x))


@pytest.mark.slow
def test_cub_sort_scan_and_sum():
    x, y = (100 * normal(256)).astype(np.int32), np.zeros(257, np.int32)
    launch("libraries", "cub_sort_scan_sum", 1, 64, x, y)
    assert np.array_equal(y, [*np.sort(x).cumsum(), x.sum()])


@pytest.mark.slow
def test_groups_of_the_lanes_that_branch():
    x, kept, count = normal(128), np.zeros(128, np.float32), np.zeros(1, np.int32)
    launch("libraries", "keep_positive", 1, 128, x, kept, count)
    assert sorted(kept[: count[0]]) == sorted(x[x > 0])


def test_convolution_with_constant_weights():
    a, weights = small_integers((11, 20), np.float32), small_integers((3, 3), np.float32)
    b = np.zeros_like(a)
    launch("stencils", "convolve", (2, 2), (16, 8), a, b, 11, 20, variables={"weights": weights})
    assert np.array_equal(b, (sliding_window_view(np.pad(a, 1), (3, 3)) * weights).sum((2, 3)))


def test_laplacian_in_three_dimensions():
    a, b = small_integers((4, 4, 8), np.float64), np.zeros((4, 4, 8))
    launch("stencils", "laplace", 1, (8, 4, 4), a, b)
    around = sum(np.roll(np.pad(a, 1), step, axis) for step in (1, -1) for axis in range(3))
    assert np.array_equal(b, around[1:-1, 1:-1, 1:-1] - 6 * a)


def test_median_in_a_local_array():
    a, b = normal(50), np.zeros(50, np.float32)
    launch("stencils", "median", 1, 64, a, b, 50)
    assert np.array_equal(b, np.median(sliding_window_view(np.pad(a, 2), 5), axis=1))


@pytest.mark.parametrize(
    ("kernel", "dtype", "result", "shape"),
    [
        ("bf16", bfloat16, np.float32, (32, 8, 16)),
        ("s8", np.int8, np.int32, (32, 8, 16)),
        ("f16", np.float16, np.float16, (8, 32, 16)),
        ("tf32", np.float32, np.float32, (16, 16, 8)),
        ("f64", np.float64, np.float64, (8, 8, 4)),
    ],
)
def test_wmma_in_other_types_and_shapes(kernel, dtype, result, shape):
    m, n, k = shape
    a, b = small_integers((k, m), dtype), small_integers((n, k), dtype)
    c, d = small_integers((n, m), result), np.zeros((m, n), result)
    launch("fragments", f"wmma_{kernel}", 1, 32, a, b, c, d)
    assert np.array_equal(d, (b.astype(float) @ a.astype(float) + c).T)


def test_half2():
    x, y = normal((2, 128), np.float16)
    expected = np.maximum(1.5 * x.astype(float) + y, 0).astype(np.float16)
    launch("halves", "half2_axpy_relu", 1, 64, x, y, 1.5)
    assert np.array_equal(y, expected)


def test_bf16_softmax():
    x, y = normal((4, 64), bfloat16), np.zeros((4, 64), bfloat16)
    launch("halves", "bf16_softmax", 1, (32, 4), x, y)
    weights = np.exp(x.astype(float))
    np.testing.assert_allclose(y.astype(float), weights / weights.sum(1, keepdims=True), 2**-8)


@pytest.mark.upstream
def test_cute():
    wheel = importlib.util.find_spec("cutlass_library")
    if wheel is None:
        pytest.skip("needs the headers in the nvidia-cutlass wheel")
    headers = Path(wheel.origin).parent / "source" / "include"
    ptx = build(
        KernelSource((SOURCES / "cute_gemm.cu").read_text(), include=[headers]), None, "sm_80"
    )[0]
    a, b = small_integers((128, 96), np.float16), small_integers((64, 96), np.float16)
    c = np.zeros((128, 64), np.float32)
    run = run_ptx(ptx, grid=(2, 1), block=128, args=[a, b, c, 128, 64, 96])
    assert run.faults == []
    assert np.array_equal(c, a @ b.T)
    assert run.wavefronts == run.ideal > 0
