"""Triton's PTX from the command line, and its compiled kernels from Python."""

import importlib.util
import json
from types import SimpleNamespace

import numpy as np
import pytest

import layoutsmt as ls
from tests.tracing.commands import ROOT, as_json, ptx

PTX = ROOT / "tests" / "zoo" / "triton_ptx"
LAUNCHES = json.loads((PTX / "launches.json").read_text())["launches"]


def stand_in(code, signature, **metadata):
    """With the attributes of Triton 3.9's `CompiledKernel` that a trace reads."""
    known = {"num_warps": 4, "shared": 0, "global_scratch_size": 0, "profile_scratch_size": 0}
    return SimpleNamespace(
        asm={"ptx": code},
        metadata=SimpleNamespace(**known | metadata),
        src=SimpleNamespace(signature=signature),
    )


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.upstream)])
def cumsum(request, monkeypatch, tmp_path):
    if request.param == "stand-in":
        signature = {"x": "*fp32", "y": "*fp32", "n": "i32", "WIDTH": "constexpr"}
        code = (PTX / "cumsum.ptx").read_text()
        return stand_in(code, signature, shared=LAUNCHES["cumsum"]["shared_bytes"])
    if not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    from tests.zoo.triton_kernels import BUILDS, build

    return build(*BUILDS["cumsum"])


def test_a_compiled_kernel_gives_its_own_launch(cumsum):
    x = np.ones((2, 784), np.float32)
    for constants in ([], [1024]):
        y = np.zeros_like(x)
        assert ls.trace(cumsum, grid=(2,), args=[x, y, 784, *constants]).faults == []
        assert np.array_equal(y, x.cumsum(axis=1))
    with pytest.raises(ls.LayoutError, match=r"takes 3 arguments \(x, y, n\), not 2"):
        ls.trace(cumsum, grid=2, args=[x, y])


def test_floats_descriptors_and_scratch_are_passed_as_tritons_launcher_does():
    params = ".param .align 64 .b8 d[128], .param .u32 m, .param .u32 n, .param .u64 dm, "
    params += ".param .u64 dn, .param .b16 s, .param .u64 y, .param .u64 scratch, .param .u64 more"
    body = """
    ld.param.u64 %rd0, [y]; ld.param.u64 %rd1, [scratch]; ld.param.u64 %rd2, [dm];
    ld.param.u16 %r0, [s]; ld.param.u32 %r1, [m];
    st.global.u32 [%rd0], %r0; st.global.u32 [%rd0+4], %r1; st.global.u32 [%rd0+8], %rd2;
    st.global.u32 [%rd1+252], %r0;
    """
    signature = {"d": "tensordesc<fp16[8,64]>", "s": "fp16", "y": "*i32"}
    kernel = stand_in(ptx(body, params), signature, global_scratch_size=128)
    mapped, y = ls.TensorMap(np.zeros((16, 64), np.float16), (8, 64)), np.zeros(3, np.int32)
    assert ls.trace(kernel, grid=2, args=[mapped, 1, y]).faults == []
    assert y.tolist() == [0x3C00, 16, 64]


@pytest.mark.parametrize(
    ("source", "message"), [(stand_in(None, {}), "has no PTX"), (print, "a compiled Triton kernel")]
)
def test_what_is_no_kernel_is_refused(source, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.trace(source, grid=1)


def test_ptx_needs_no_block_and_no_scratch_and_is_reported_by_python_line():
    flags = (
        f"--shared {LAUNCHES['softmax']['shared_bytes']} --arg f16[784] --arg f16[784] --arg 784"
    )
    code, document = as_json("trace", PTX / "softmax.ptx", flags)
    assert code == 0
    assert {line["file"] for line in document["trace"]["lines"]} == {"triton_kernels.py"}
    assert document["trace"]["wavefronts"] > 0
