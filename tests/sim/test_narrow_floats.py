"""fp8, fp6, fp4 and block scales, against ml_dtypes and against CUDA's own software conversions."""

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.sim.isa.narrow_floats import code_bits, decode
from tests.sim.exact import FORMATS
from tests.sim.kernels import evaluate, fault_kinds

ML_DTYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "ue4m3": ml_dtypes.float8_e4m3fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
}
# Before sm_100 these functions are plain C++, and from it each is one `cvt`.
CONVERSIONS = """#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
template <class T> __device__ unsigned bits(T pair) { return pair.x | unsigned(pair.y) << 16; }
extern "C" __global__ void convert(const float2* in, unsigned* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float2 x = in[i];
  out += 16 * i;
  unsigned fp4 = *out++ = __nv_cvt_float2_to_fp4x2(x, __NV_E2M1, cudaRoundNearest);
  *out++ = bits(__nv_cvt_fp4x2_to_halfraw2(fp4, __NV_E2M1));
  for (int j = 0; j < 2; ++j) {
    auto kind = j ? __NV_E2M3 : __NV_E3M2;
    unsigned fp6 = *out++ = __nv_cvt_float2_to_fp6x2(x, kind, cudaRoundNearest);
    *out++ = bits(__nv_cvt_fp6x2_to_halfraw2(fp6, kind));
    *out++ = __nv_cvt_float2_to_fp8x2(x, __NV_SATFINITE, j ? __NV_E4M3 : __NV_E5M2);
    *out++ = __nv_cvt_float2_to_e8m0x2(x, j ? __NV_NOSAT : __NV_SATFINITE, cudaRoundZero);
    *out++ = __nv_cvt_float2_to_e8m0x2(x, j ? __NV_NOSAT : __NV_SATFINITE, cudaRoundPosInf);
  }
  *out++ = bits(__nv_cvt_e8m0x2_to_bf162raw(i % 255 * 0x101));
}"""


@pytest.mark.parametrize("kind", ML_DTYPES)
def test_every_code(kind):
    codes = np.arange(1 << code_bits(kind), dtype=np.uint8)
    expected = codes.view(ML_DTYPES[kind]).astype(np.float32)
    assert list(map(repr, decode(kind, codes))) == list(map(repr, expected))


@pytest.mark.slow
def test_conversions_equal_the_software_ones():
    pytest.importorskip("cuda.bindings.nvrtc")

    # Every tie of every format is among these, with its neighbours in f32.
    near_one = np.arange(106 << 4, 144 << 4, dtype=np.uint32) << 19
    edges = np.array([1, 1 << 22, 1 << 23, 254 << 23, 255 << 23, 511 << 22], np.uint32)
    bits = np.add.outer(np.concatenate([near_one, edges]), [-1, 0, 1]).astype(np.uint32).ravel()
    pairs = np.resize(np.stack([bits, bits[::-1] | 1 << 31], 1), (2048, 2))
    results = []
    for arch in ("sm_80", "sm_120a"):
        out = np.zeros((2048, 16), np.uint32)
        assert ls.trace(CONVERSIONS, grid=8, block=256, args=[pairs, out], arch=arch).faults == []
        results.append(out.tolist())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("source", "dtype"), [("f16x2", np.float16), ("bf16x2", ml_dtypes.bfloat16)]
)
def test_from_halves(source, dtype):
    pairs = np.array([[1.25, -2.5], [7, 0.3]], dtype).view(np.uint32).ravel()
    assert evaluate(f"cvt.rn.satfinite.e2m1x2.{source}", np.uint8, pairs).tolist() == [0xC2, 0x17]
    rectified = evaluate(f"cvt.rn.satfinite.relu.e2m3x2.{source}", np.uint16, pairs)
    assert rectified.tolist() == [0x000A, 0x021E]
    widened = evaluate(f"cvt.rn.{source}.e2m3x2", np.uint32, rectified)
    assert widened.view(dtype).tolist() == [1.25, 0, 7, 0.25]


@pytest.mark.parametrize(("kind", "random_bits"), [("f16", 13), ("bf16", 16)])
def test_stochastic_rounding_carries_out_of_the_dropped_bits(kind, random_bits):
    rng, form, wide = np.random.default_rng(0), FORMATS[kind], FORMATS["f32"]
    values = (rng.choice([-1, 1], (2, 256)) * rng.uniform(0.01, 99, (2, 256))).astype(np.float32)
    random = rng.integers(1 << random_bits, size=(256, 2), dtype=np.uint16)
    high, low = values
    found = evaluate(f"cvt.rs.{kind}x2.f32", np.uint32, high, low, random.view(np.uint32).ravel())
    sums = (values[::-1].T.copy().view(np.uint32) + random).ravel().tolist()
    assert found.view(np.uint16).tolist() == [form.bits(wide.value(x), "rz") for x in sums]


@pytest.mark.parametrize(("mask", "kinds"), [(0x0F, set()), (0x1F, {"unwritten"})])
def test_an_undefined_value_spoils_only_its_own_fp4(mask, kinds):
    body = f"""{{ .reg .b8 pair; ld.shared.b32 %r0, [own]; cvt.rn.f32.u32 %r1, tid;
        cvt.rn.satfinite.e2m1x2.f32 pair, %r0, %r1; mov.b32 %r2, {{pair, 0, 0, 0}}; }}
        and.b32 result, %r2, {mask};"""
    assert fault_kinds(body) == kinds
