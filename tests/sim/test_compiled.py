"""CUDA kernels as NVRTC compiles them: right as written, and caught once a bug is planted."""

import ml_dtypes
import numpy as np
import pytest

from layoutsmt.sim import TensorMap, run_ptx
from tests.sim.kernels import DATA, kinds

pytest.importorskip("cuda.bindings.nvrtc")

from layoutsmt.cuda.compile import compile_ptx

pytestmark = pytest.mark.slow

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def build(name, arch, edit, **macros):
    source = (DATA / name).read_text()
    if edit:
        assert edit[0] in source
        source = source.replace(*edit)
    defines = "".join(f"#define {key} {value}\n" for key, value in macros.items())
    return compile_ptx(defines + source, arch)


def small_integers(shape, kind, seed=0):
    """Their sums are exact in f32, in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(DTYPES[kind])


def mma_gemm(kind="f16", copy_bytes=16, b_is_kn=0, edit=None):
    ptx = build(
        "gemm_mma.cu", "sm_80", edit, TYPE=f'"{kind}"', COPY_BYTES=copy_bytes, B_IS_KN=b_is_kn
    )
    a, b = small_integers((64, 160), kind), small_integers((96, 160), kind, seed=1)
    c = np.zeros((64, 96), DTYPES[kind])
    args = [a, b.T.copy() if b_is_kn else b, c, 96, 160]
    run = run_ptx(ptx, grid=(2, 3), block=128, shared_bytes=15360, args=args)
    return run, np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


@pytest.mark.parametrize(
    ("kind", "copy_bytes", "b_is_kn"), [("f16", 16, 0), ("bf16", 8, 1), ("f16", 4, 1)]
)
def test_mma_gemm(kind, copy_bytes, b_is_kn):
    run, is_right = mma_gemm(kind, copy_bytes, b_is_kn)
    assert run.faults == []
    assert is_right


@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        (("__syncthreads();", ""), "race"),
        (("wait_group 1", "wait_group 2"), "in-flight"),
        (("if (step < steps)", "if (step <= steps)"), "out-of-bounds"),
        (("PITCH = 40", "PITCH = 36"), "misaligned"),
    ],
)
def test_mma_gemm_bug(edit, kind):
    assert kind in kinds(mma_gemm(edit=edit)[0])


def test_padding_removes_conflicts():
    padded, _ = mma_gemm()
    dense, is_right = mma_gemm(edit=("PITCH = 40", "PITCH = 32"))
    assert is_right
    assert dense.ideal == padded.ideal
    assert dense.wavefronts > 2 * padded.wavefronts


def wgmma_gemm(kind="f16", swizzle=128, pending=1, releasers=4, edit=None):
    macros = {"TYPE": f'"{kind}"', "SWIZZLE": swizzle, "PENDING": pending, "RELEASERS": releasers}
    ptx = build("gemm_wgmma.cu", "sm_90", edit, **macros)
    row_bytes = max(swizzle, 32)
    k, box_columns = 7 * row_bytes // 2, max(swizzle, 16) // 2
    a, b = small_integers((128, k), kind), small_integers((48, k), kind, seed=1)
    c = np.zeros((128, 48), np.float32)
    maps = [TensorMap(x, (rows, box_columns), swizzle) for x, rows in ((a, 128), (b, 24))]
    run = run_ptx(ptx, grid=(1, 2), block=288, shared_bytes=480 * row_bytes, args=[*maps, c, 48, k])
    return run, np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


@pytest.mark.parametrize(
    ("kind", "swizzle", "pending", "releasers"),
    [("f16", 128, 1, 4), ("bf16", 64, 1, 1), ("f16", 32, 0, 1), ("bf16", 0, 0, 4)],
)
def test_wgmma_gemm(kind, swizzle, pending, releasers):
    run, is_right = wgmma_gemm(kind, swizzle, pending, releasers)
    assert run.faults == []
    assert is_right
    assert run.wavefronts == run.ideal == 0


@pytest.mark.parametrize("releasers", [1, 4])
@pytest.mark.parametrize("pending", [0, 1])
def test_early_release(pending, releasers):
    if pending:
        edit = "release(step - PENDING);", "release(step);"
    else:
        wait = 'asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");'
        edit = f"{wait}\n      release(step - PENDING);", f"release(step); {wait}"
    run, _ = wgmma_gemm(pending=pending, releasers=releasers, edit=edit)
    assert "input-changed" in kinds(run)


@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        (("wait(empty + 8 * stage, step / STAGES & 1 ^ 1);", ""), "mbarrier"),
        (("wait(full + 8 * (step % STAGES), step / STAGES & 1);", ""), "in-flight"),
        (("step / STAGES & 1 ^ 1", "step / STAGES & 1"), "deadlock"),
        (('"r"(A_BYTES + B_BYTES)', '"r"(STAGE_BYTES)'), "deadlock"),
        (("__align__(1024) unsigned char", "__align__(16) unsigned char"), "misaligned"),
    ],
)
def test_wgmma_gemm_bug(edit, kind):
    assert kind in kinds(wgmma_gemm(edit=edit)[0])


def test_wrong_descriptor_gives_a_wrong_product():
    _, is_right = wgmma_gemm(edit=("SWIZZLE == 128 ? 1", "SWIZZLE == 128 ? 2"))
    assert not is_right


def reduce_rows(values, kind, combine, identity, edit=None):
    macros = {"TYPE": f'"{kind}"', "COMBINE": f'"{combine}"', "IDENTITY": identity}
    out = np.zeros(len(values), values.dtype)
    ptx = build("reduce.cu", "sm_90", edit, **macros)
    grid = (len(values) + 1) // 2
    return run_ptx(ptx, grid=grid, block=(64, 2), args=[values, out, *values.shape]), out


@pytest.mark.parametrize(
    ("kind", "combine", "identity", "oracle"),
    [
        ("f16", "add.f32", "0.f", np.sum),
        ("bf16", "max.NaN.f32", "-1e30f", np.max),
        ("f16", "min.f32", "1e30f", np.nanmin),
    ],
)
def test_reduction(kind, combine, identity, oracle):
    values = small_integers((5, 2840), kind)
    values[1, 77], values[2, 2839], values[3, 5] = np.nan, 9, -9
    run, out = reduce_rows(values, kind, combine, identity)
    assert run.faults == []
    expected = oracle(values.astype(np.float32), axis=1).astype(values.dtype)
    np.testing.assert_array_equal(out.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("edit", "kind"),
    [(("__syncthreads();", ""), "race"), (("if (row < rows)", ""), "out-of-bounds")],
)
def test_reduction_bug(edit, kind):
    run, _ = reduce_rows(small_integers((5, 64), "f16"), "f16", "add.f32", "0.f", edit)
    assert kinds(run) == {kind}


def test_a_race_that_this_order_of_warps_survives():
    source = """extern "C" __global__ void broadcast(int* out) {
      __shared__ volatile int value;
      if (threadIdx.x == 0) value = 7;
      out[threadIdx.x] = value;
    }"""
    ptx = compile_ptx(source, "sm_80")
    (fault,) = run_ptx(ptx, grid=1, block=64, args=[np.zeros(64, np.int32)]).faults
    assert (fault.kind, fault.source, fault.other_source) == ("race", "kernel.cu:4", "kernel.cu:3")
    assert str(fault).startswith(f"kernel.cu:4 (PTX line {fault.line}): race: block (0, 0, 0)")


def test_ordinary_c():
    source = """
    extern "C" __global__ void mix(const int* in, long long* whole, float* real, long long big,
                                   float scale, int count) {
      __shared__ int staged[64];
      const int i = threadIdx.x, x = in[i];
      int history[16];
      for (int j = 0; j < count; ++j) history[j] = x * j;
      staged[i] = x / 7 + x % 10 + (short)x + (unsigned char)x;
      __syncthreads();
      const int* either = i % 3 ? staged : in;
      whole[i] = big / (x | 1) + big / 1000 * i + either[63 - i] + history[i % count];
      real[i] = expf(x * scale) + sqrtf(abs(x)) / (i + 1);
    }"""
    values = np.random.default_rng(0).integers(-99999, 99999, 64).astype(np.int32)
    whole, real, big = np.zeros(64, np.int64), np.zeros(64, np.float32), 10**15 + 7
    ptx = compile_ptx(source, "sm_80")
    assert run_ptx(ptx, grid=1, block=64, args=[values, whole, real, big, 1e-5, 13]).faults == []
    i, x = np.arange(64), values.astype(np.int64)
    staged = np.trunc(x / 7).astype(int) + np.fmod(x, 10) + x.astype(np.int16) + x.astype(np.uint8)
    either = np.where(i % 3, staged[::-1], x[::-1])
    quotient = np.sign(x | 1) * (big // abs(x | 1))
    assert np.array_equal(whole, quotient + big // 1000 * i + either + x * (i % 13))
    np.testing.assert_allclose(real, np.exp(x * 1e-5) + np.sqrt(abs(x)) / (i + 1), rtol=1e-6)
