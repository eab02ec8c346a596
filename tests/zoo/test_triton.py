"""Triton's PTX for `triton_kernels.py`. A fault in a compiler's own output is a false alarm."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu

from layoutsmt.sim import TensorMap, run_ptx
from tests.zoo.inputs import normal, small_integers

PTX = Path(__file__).with_name("triton_ptx")
LAUNCHES = json.loads((PTX / "launches.json").read_text())["launches"]


def trace(name, grid, *args):
    # Triton adds two pointers to scratch memory, which these kernels do not use.
    ptx = (PTX / f"{name}.ptx").read_text()
    return run_ptx(ptx, grid=grid, args=[*args, 0, 0], **LAUNCHES[name])


def launch(name, grid, *args):
    assert trace(name, grid, *args).faults == []


def softmax(scores):
    weights = np.exp(scores.astype(float))
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "result"),
    [
        ("f16_sm80", np.float16, np.float16),
        ("f16_sums_sm90", np.float16, np.float16),
        ("bf16_sm90", bfloat16, bfloat16),
        ("tf32_sm80", np.float32, np.float32),
        ("tf32_sm90", np.float32, np.float32),
        ("i8_sm80", np.int8, np.int32),
        ("i8_sm90", np.int8, np.int32),
        ("e4m3_sm89", float8_e4m3fn, np.float16),
        ("e4m3_sm90", float8_e4m3fn, np.float16),
        ("f16_sm100", np.float16, np.float16),
        ("e4m3_sm100", float8_e4m3fn, np.float16),
    ],
)
def test_matmul(name, dtype, result):
    m, n, k = 80, 48, 208
    a, b, c = small_integers((m, k), dtype), small_integers((n, k), dtype), np.zeros((m, n), result)
    launch(f"matmul_{name}", (2, 1), a, b, c, m, n, k)
    assert np.array_equal(c, a.astype(float) @ b.astype(float).T)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "scale_dtype", "block"),
    [
        ("mxfp8", float8_e4m3fn, float8_e8m0fnu, 32),
        ("mxfp4", float4_e2m1fn, float8_e8m0fnu, 32),
        ("nvfp4", float4_e2m1fn, float8_e4m3fn, 16),
    ],
)
def test_block_scaled_matmul(name, dtype, scale_dtype, block):
    m, n, k = 128, 256, 512
    arrays, scaled, c = [], [], np.zeros((m, n), np.float32)
    for rows in (m, n):
        values = small_integers((rows, k), dtype)
        scales = (2.0 ** small_integers((rows, k // block), int)).astype(scale_dtype)
        codes = values.view(np.uint8)
        arrays += [codes if name == "mxfp8" else codes[:, ::2] | codes[:, 1::2] << 4]
        arrays += [scales.view(np.uint8)]
        scaled.append(values.astype(float) * scales.astype(float).repeat(block, axis=1))
    launch(f"{name}_sm100", (1, 2), *arrays, c, n, k)
    assert np.array_equal(c, scaled[0] @ scaled[1].T)


@pytest.mark.slow
def test_warp_specialized_matmul():
    m, n, k = 128, 128, 448
    a, b = small_integers((m, k), np.float16), small_integers((n + 1, k), np.float16)[1:]
    c, descriptors = np.zeros((m, n), np.float32), []
    for matrix, rows in ((a, 128), (b, 64)):
        descriptors += [TensorMap(matrix, box=(rows, 64), swizzle_bytes=128), *matrix.shape, k, 1]
    launch("specialized_sm100", (1, 2), *descriptors, c, n, k)
    assert np.array_equal(c, a.astype(float) @ b.astype(float).T)


def test_softmax():
    x, y = normal((2, 784), np.float16), np.zeros((2, 784), np.float16)
    launch("softmax", 2, x, y, 784)
    np.testing.assert_allclose(y, softmax(x), rtol=1e-3, atol=1e-7)


def test_layer_norm():
    arrays = normal((4, 784), bfloat16)
    y = np.zeros((2, 784), bfloat16)
    launch("layer_norm", 2, arrays[:2], arrays[2], arrays[3], y, 784)
    *rows, gain, bias = arrays.astype(float)
    expected = [(row - row.mean()) / np.sqrt(row.var() + 1e-5) * gain + bias for row in rows]
    np.testing.assert_allclose(y.astype(float), expected, rtol=2**-7, atol=2**-6)


def test_cumsum():
    x, y = small_integers((2, 784), np.float32), np.zeros((2, 784), np.float32)
    launch("cumsum", 2, x, y, 784)
    assert np.array_equal(y, x.cumsum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm80", "sm90", "sm100"])
def test_attention(arch):
    (q, k, v), out = normal((3, 192, 32), np.float16), np.zeros((192, 32), np.float16)
    launch(f"attention_{arch}", 3, q, k, v, out, 192, 0.25)
    scores = np.where(np.tri(192), 0.25 * q.astype(float) @ k.T, -np.inf)
    np.testing.assert_allclose(out, softmax(scores) @ v, atol=2e-3)


def test_column_sums():
    x, sums = small_integers((48, 64), np.float32), np.zeros(64, np.float32)
    launch("column_sums", 3, x, sums, 48)
    assert np.array_equal(sums, x.sum(axis=0))


def test_histogram():
    x, counts = (10 * normal(512)).astype(np.int32) % 32, np.zeros(32, np.int32)
    launch("histogram", 2, x, counts)
    assert np.array_equal(counts, np.bincount(x, minlength=32))


def test_sort_and_argmax():
    x, y, where = normal(256), np.zeros(256, np.float32), np.zeros(1, np.int32)
    launch("sort", 1, x, y, where)
    assert np.array_equal(y, np.sort(x))
    assert where == x.argmax()


def test_activations():
    x, y = 3 * normal(128), np.zeros(128, np.float32)
    launch("activations", 1, x, y)
    expected = np.vectorize(math.erf)(x) + 1 / (1 + np.exp(-x)) + np.tanh(x) + np.sin(x)
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_failed_assertion():
    x = np.full(128, np.nan, np.float32)
    (fault,) = trace("activations", 1, x, x).faults
    assert fault.kind == "trap"
    assert "an input is NaN" in fault.message
