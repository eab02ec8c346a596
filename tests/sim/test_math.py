"""What NVRTC emits for epilogues and integer reductions, against numpy."""

import math
from fractions import Fraction

import numpy as np
import pytest

from layoutsmt.sim import run_ptx
from tests.sim.exact import FORMATS, WHOLE
from tests.sim.kernels import evaluate

pytest.importorskip("cuda.bindings.nvrtc")

from layoutsmt.cuda.compile import compile_ptx

C_TYPES = {"int16": "short", "int32": "int", "int64": "long long", "float32": "float"}
X = np.linspace(-9, 9, 64, dtype=np.float32)
Y = np.geomspace(1e-3, 1e3, 64, dtype=np.float32)
LONGS = np.random.default_rng(0).integers(-(2**63), 2**63, 64)


def compute(expression, x, y, before=""):
    name, out = C_TYPES[x.dtype.name], np.zeros_like(x)
    source = f"""extern "C" __global__ void f(const {name}* xs, const {name}* ys, {name}* out) {{
      const int i = threadIdx.x;
      {name} x = xs[i], y = ys[i];
      {before}
      out[i] = {expression};
    }}"""
    assert run_ptx(compile_ptx(source, "sm_90"), grid=1, block=64, args=[x, y, out]).faults == []
    return out


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("expf(x) + __expf(x) + exp2f(x)", 2 * np.exp(X) + np.exp2(X)),
        ("logf(y) + __logf(y) + log1pf(y)", 2 * np.log(Y) + np.log1p(Y)),
        ("tanhf(x) + __tanhf(x)", 2 * np.tanh(X)),
        ("erff(x)", list(map(math.erf, X))),
        ("sqrtf(y) + rsqrtf(y) + 1.0f / y", np.sqrt(Y) + Y**-0.5 + 1 / Y),
        ("__fdividef(x, y)", X / Y),
        ("fmaf(fabsf(x), y, 1.0f)", abs(X) * Y + 1),
        ("copysignf(y, x)", np.copysign(Y, X)),
        ("powf(y, x)", Y**X),
        ("__sinf(x) * __cosf(x)", np.sin(X) * np.cos(X)),
    ],
)
def test_float_functions(expression, expected):
    np.testing.assert_allclose(compute(expression, X, Y), expected, rtol=3e-6)


def test_long_arithmetic():
    others = LONGS[::-1] >> np.arange(64) | 1
    got = compute("x / y + x % y * min(x, y) + max(x, y) * __mul64hi(x, y)", LONGS, others)
    for x, y, result in zip(LONGS.tolist(), others.tolist(), got.tolist(), strict=True):
        quotient = math.trunc(Fraction(x, y))
        expected = quotient + (x - quotient * y) * min(x, y) + max(x, y) * (x * y >> 64)
        assert (result - expected) % 2**64 == 0


def test_long_sum_by_shuffles_and_shared_memory():
    before = """__shared__ long long sums[2];
      for (int step = 16; step; step /= 2) x += __shfl_xor_sync(~0u, x, step);
      if (i % 32 == 0) sums[i / 32] = x;
      __syncthreads();"""
    assert set(compute("sums[0] + sums[1]", LONGS, LONGS, before)) == {LONGS.sum()}


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_cache_hints(dtype):
    x = LONGS.astype(dtype)
    before = "__stcs(out + i, __ldg(xs + i)); __stwt(out + i, __ldcg(out + i) + __ldcs(ys + i));"
    assert np.array_equal(compute("__ldcv(out + i)", x, x, before), 2 * x)


@pytest.mark.parametrize(("name", "oracle"), [("add", np.sum), ("min", np.min), ("max", np.max)])
def test_reduction_within_each_half_warp(name, oracle):
    x = LONGS.astype(np.int32)
    got = compute(f"__reduce_{name}_sync(0xFFFFu << (i & 16), x)", x, x)
    assert np.array_equal(got, oracle(x.reshape(4, 16), axis=1).astype(np.int32).repeat(16))


def rounded(exact, mode):
    f32 = FORMATS["f32"]
    return f32.value(f32.bits(exact, mode))


@pytest.mark.parametrize("mode", WHOLE)
@pytest.mark.parametrize("kind", ["s32", "s64", "u64"])
def test_integer_to_float(kind, mode):
    # The last bits of these decide the rounding, and are lost in f64.
    edges = [0, -1, 2**63 - 1, -(2**63), 2**60 + 1, 2**60 + 2**36 + 1, -(2**60) - 2**36 - 1]
    dtype = {"s32": np.int32, "s64": np.int64, "u64": np.uint64}[kind]
    values = np.concatenate([edges, LONGS >> np.arange(64)]).astype(dtype)
    got = evaluate(f"cvt.{mode}.f32.{kind}", np.float32, values)
    assert got.tolist() == [rounded(Fraction(value), mode) for value in values.tolist()]
    assert not np.signbit(got[0])


@pytest.mark.parametrize("mode", WHOLE)
def test_float_to_long(mode):
    values = np.array([-2.5, 2.5, 3.5, 2**40, 2**63, -1e30, np.nan], np.float32)
    ends = [2**63 - 1, -(2**63), -(2**63)]
    got = evaluate(f"cvt.{mode}i.s64.f32", np.int64, values)
    assert got.tolist() == [*map(WHOLE[mode], values[:4].tolist()), *ends]


@pytest.mark.parametrize("mode", WHOLE)
def test_directed_division(mode):
    got = evaluate(f"div.{mode}.f32", np.float32, X, Y)
    exact = [Fraction(x) / Fraction(y) for x, y in zip(X.tolist(), Y.tolist(), strict=True)]
    assert got.tolist() == [rounded(value, mode) for value in exact]


def test_set():
    a, b = np.array([[np.nan, 1, 2], [2, 2, 2]], np.float32)
    assert evaluate("set.geu.f32.f32", np.float32, a, b).tolist() == [1, 0, 1]
    assert evaluate("set.lt.s32.f32", np.int32, a, b).tolist() == [0, -1, 0]
