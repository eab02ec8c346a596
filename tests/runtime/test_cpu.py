"""`load(..., device="cpu")`, which runs a winner in the simulator."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.cuda.plan import DenseTensor, KernelCall, LaunchPlan
from layoutsmt.layout.dtype import dtype
from tests.runtime.folders import COLUMNS, plan, write, write_buckets

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

RELEASED = Path(__file__).parents[1] / "released/v1/search"
# out = the bytes of a, and then those of scales.
BYTES = """
extern "C" __global__ void copy(const char* a, const char* scales, char* out) {
  const int i = threadIdx.x;
  out[i] = i < 16 ? a[i] : scales[i - 16];
}
"""


@pytest.fixture(autouse=True)
def _no_driver(monkeypatch):
    for name in ("open_gpu", "current_index"):
        monkeypatch.delattr(sys.modules[ls.load.__module__], name)


def numbers(rows):
    return np.arange(rows * COLUMNS, dtype=np.float32).reshape(rows, COLUMNS)


def narrow_kernel(folder):
    a = DenseTensor("a", (2, 16), dtype("e2m1"))
    scales = DenseTensor("scales", (1, 1, 512), dtype("e8m0"), interleaved_rows=128)
    call = KernelCall("copy", 1, 528, 0, ("a", "scales", "out"))
    own = LaunchPlan((a, scales), DenseTensor("out", (528,), dtype("u8")), (call,))
    return ls.load(write(folder, own, "sm_100", source=BYTES), device="cpu")


def test_buckets_scalars_and_a_workspace(tmp_path):
    kernel = ls.load(write_buckets(tmp_path, plan(2, tag=100), plan(8, tag=200)), device=" CPU")
    assert repr(kernel).endswith("-> out: f32[8, 8] on the CPU>")
    for m, tag in ((1, 100), (2, 100), (5, 200)):
        assert np.array_equal(kernel(numbers(m), scale=2), 2 * numbers(m) + 0.5 + tag)
    with pytest.raises(ls.LayoutError, match="no bucket takes m = 9"):
        kernel(numbers(9), 2)


def test_an_output_that_is_read_and_an_input_that_is_read_only(tmp_path):
    kernel, a = ls.load(write(tmp_path, plan(4, reads_output=True)), device="cpu"), numbers(4)
    a.flags.writeable, out = False, np.ones_like(a)
    assert kernel(a, 3, 0, out=out) is out
    assert np.array_equal(out, 3 * a + 1)


def test_arguments_are_checked_as_on_a_gpu(tmp_path):
    kernel, a = ls.load(write(tmp_path, plan(4)), device="cpu"), numbers(4)
    for first, keys, message in [
        (a.tolist(), {}, "a is a list; pass a numpy array"),
        (a.astype(np.float64), {}, "dtype float64, but the kernel takes float32"),
        (a.astype(">f4"), {}, "dtype >f4"),
        (numbers(3), {}, r"shape \(3, 8\), but the kernel takes \(4, 8\)"),
        (np.asfortranarray(a), {}, "numpy.ascontiguousarray"),
        (numbers(5).reshape(-1)[1:33].reshape(4, 8), {}, "not aligned"),
        (a, {"out": a}, "out overlaps a"),
        (a, {"out": np.broadcast_to(numbers(4), a.shape)}, "out is read-only"),
        (a, {"stream": 0}, "takes no stream"),
    ]:
        with pytest.raises(ls.LayoutError, match=message):
            kernel(first, 2, **keys)
    with pytest.raises(ls.LayoutError, match="never run on a GPU"):
        ls.load(write(tmp_path, plan(4), checked_on="cpu"), device="cpu")


def test_a_fault_is_raised_with_its_line_and_leaves_the_output(tmp_path):
    first, second = plan(4).calls
    overrun = second._replace(args=(*second.args[:3], 5, *second.args[4:]))
    kernel = ls.load(write(tmp_path, replace(plan(4), calls=(first, overrun))), device="cpu")
    out = np.zeros_like(numbers(4))
    with pytest.raises(
        ls.LayoutError, match=r"fault in the simulator: kernel.cu:8 .*out-of-bounds"
    ):
        kernel(numbers(4), 2, out=out)
    assert not out.any()


def test_narrow_types_as_ml_dtypes_or_as_bytes(tmp_path):
    kernel, codes = narrow_kernel(tmp_path), np.arange(32, dtype=np.uint8).reshape(2, 16) * 7 % 16
    pairs, scales = codes[:, ::2] + 16 * codes[:, 1::2], np.arange(512).astype(np.uint8)
    for a in (pairs, codes, codes.view(ml_dtypes.float4_e2m1fn)):
        for given in (scales, scales.view(ml_dtypes.float8_e8m0fnu).reshape(1, 1, 512)):
            assert kernel(a, given).tolist() == [*pairs.flat, *scales]
    for a, given, message in [
        (codes + 16, scales, r"takes \(2, 8\), with two e2m1 in a byte"),
        (pairs.view(ml_dtypes.float4_e2m1fn), scales, r"takes \(2, 16\)"),
        (codes.astype(np.float32), scales, "takes float4_e2m1fn_x2 or uint8"),
        (pairs, scales.reshape(128, 4), r"interleaved scales of \(1, 1, 512\) or \(512,\)"),
        (pairs, scales.view(ml_dtypes.float8_e4m3fn), "takes float8_e8m0fnu"),
    ]:
        with pytest.raises(ls.LayoutError, match=message):
            kernel(a, given)


@pytest.mark.upstream
def test_torch_tensors_on_the_host(tmp_path):
    torch = pytest.importorskip("torch")
    data = torch.arange(528).to(torch.uint8)
    a, scales = data[:16].view(torch.float4_e2m1fn_x2), data[16:].view(torch.float8_e8m0fnu)
    assert torch.equal(narrow_kernel(tmp_path)(a.reshape(2, 8), scales), data)
    kernel = ls.load(write(tmp_path, plan(4)), device=torch.device("cpu"))
    with pytest.raises(ls.LayoutError, match=r"move it with \.cpu"):
        kernel(torch.empty(4, 8, device="meta"), 2)


@pytest.mark.slow
def test_the_winners_that_the_release_stored():
    rng = np.random.default_rng(0)
    names = "rows", "transpose", "linear"
    rows, transpose, linear = (ls.load(RELEASED / x, device="cpu") for x in names)

    def integers(*shape):
        return rng.integers(-2, 3, shape).astype(np.float16)

    x = rng.random((8, 256), np.float32)
    assert np.array_equal(rows(x), x.max(axis=1))
    assert np.array_equal(transpose(x := integers(32, 64)), x.T)
    for m in (8, 80):
        a, b, bias = integers(m, 40), integers(72, 40), integers(72)
        assert np.array_equal(linear(a, b, bias=bias), 2 * a @ b.T + bias)


def test_numpy_arrays_need_no_more_alignment_than_numpy_gives(tmp_path):
    kernel = ls.load(write(tmp_path, replace(plan(4), align_bytes=32)), device="cpu")
    for start in (0, 4):
        a = numbers(5).reshape(-1)[start : start + 32].reshape(4, 8)
        assert np.array_equal(kernel(a, 1, 0), a)


def test_nvfp4_scales_have_no_sign(tmp_path):
    a = DenseTensor("a", (2, 16), dtype("e2m1"))
    scales = DenseTensor("scales", (1, 16), dtype("ue4m3"))
    call = KernelCall("copy", 1, 32, 0, ("a", "scales", "out"))
    own = LaunchPlan((a, scales), DenseTensor("out", (32,), dtype("u8")), (call,))
    kernel = ls.load(write(tmp_path, own, "sm_100", source=BYTES), device="cpu")
    pairs, ones = np.full((2, 8), -1, np.int8), np.ones((1, 16), ml_dtypes.float8_e4m3fn)
    assert kernel(pairs, ones).tolist() == [0xFF] * 16 + [0x38] * 16
    with pytest.raises(ls.LayoutError, match="scales has a negative scale"):
        kernel(pairs, -ones)


def test_verify_lists_a_winner_whose_source_has_changed(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "kernels/copy", tmp_path / "copy")
    (source,), (spec,) = folder.glob("*.cu"), folder.glob("*.toml")
    assert not ls.verify(spec).unchecked
    source.write_text(source.read_text().replace("16", "17"))
    assert source.name in str(ls.verify(spec).unchecked)
    source.unlink()
    assert source.name in str(ls.verify(spec).unchecked)
