"""NVRTC, which runs without a GPU."""

import pickle
import sys
from pathlib import Path

import pytest

from layoutsmt.cuda.compile import (
    CompileError,
    compile_cuda,
    compile_ptx,
    find_nvcc,
    nvrtc_version,
)
from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.errors import LayoutError
from tests.sim.kernels import DATA

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

DOUBLE = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'


@pytest.mark.parametrize(
    ("arch", "target"),
    [("sm_80", "sm_80"), ("sm_86", "sm_86"), ("sm_89", "sm_89"), ("sm_90", "sm_90a")],
)
def test_build(arch, target):
    built = compile_cuda(DOUBLE, arch)
    assert f".target {target}\n" in built.ptx
    assert built.ptx == compile_ptx(DOUBLE, arch)
    assert built.cubin.startswith(b"\x7fELF")
    assert built.registers > 0
    assert (built.spill_bytes, built.stack_bytes, built.warnings) == (0, 0, ())
    assert pickle.loads(pickle.dumps(built)) == built


def test_spills():
    source = """
    extern "C" __global__ void __maxnreg__(24) crowded(volatile float* x) {
      float held[64];
      #pragma unroll
      for (int i = 0; i < 64; ++i) held[i] = x[i];
      #pragma unroll
      for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
    }"""
    built = compile_cuda(source + DOUBLE, "sm_80")
    assert built.registers == 24
    assert built.spill_bytes >= built.stack_bytes >= 4 * (64 - 24)


def test_a_missing_wgmma_fence_is_a_warning():
    macros = '#define TYPE "f16"\n#define SWIZZLE 128\n#define PENDING 0\n#define RELEASERS 1\n'
    source = macros + (DATA / "gemm_wgmma.cu").read_text()
    assert compile_cuda(source, "sm_90").warnings == ()
    unfenced = source.replace("wgmma.fence.sync.aligned;", "")
    assert compile_cuda(unfenced, "sm_90").warnings == ("C7520",)


@pytest.mark.parametrize(
    ("source", "arch", "message"),
    [
        ("\n__global__ void f() { x = 1; }", "sm_80", r'kernel.cu\(2\): error: identifier "x"'),
        ('__global__ void f() { asm volatile("jog;"); }', "sm_80", "known instruction: 'jog'"),
        ("#include <stdint.h>", "sm_80", "could not open source file"),
        ("\0", "sm_80", "NUL"),
        (DOUBLE, "gfx942", "cannot compile for 'gfx942'; use one of .*sm_80"),
    ],
)
def test_bad_input(source, arch, message):
    with pytest.raises(LayoutError, match=message):
        compile_cuda(source, arch)


@pytest.mark.parametrize(
    ("source", "data"),
    [
        ("\n__global__ void f() { x = 1; }", ("kernel.cu", 2, None, False)),
        ('\n\n#include "a b.h"', ("kernel.cu", 3, "a b.h", False)),
        ("int f() { return 0; }", ("kernel.cu", 1, None, True)),
        ('__global__ void f() { asm volatile("jog;"); }', (None, None, None, False)),
    ],
)
def test_a_compile_error_carries_its_cause(source, data):
    with pytest.raises(CompileError) as raised:
        compile_cuda(source, "sm_80")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.file, error.line, error.missing_header, error.has_host_code) == data
    assert str(error) == str(raised.value)


@pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")
def test_nvcc_gives_the_same_data():
    with pytest.raises(CompileError) as raised:
        build(KernelSource("\n#include <absent.h>", Path("k.cu")), None, "sm_80")
    error = raised.value
    assert (error.file, error.line, error.missing_header) == ("k.cu", 2, "absent.h")


@pytest.mark.parametrize("kernel", [None, "k<1>"])
def test_a_remedy_keeps_the_data(kernel, monkeypatch):
    monkeypatch.setattr("layoutsmt.cuda.source.find_nvcc", lambda: None)
    with pytest.raises(CompileError, match="give its folder with -I") as raised:
        build(KernelSource("#include <absent.h>"), kernel, "sm_80")
    assert (raised.value.line, raised.value.missing_header) == (1, "absent.h")


def test_an_empty_log_leaves_one_byte_strings_alone():
    compile_ptx(DOUBLE, "sm_80")
    assert [bytes([value])[0] for value in range(256)] == list(range(256))


def test_version():
    assert nvrtc_version() == "13.0"


def test_no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    with pytest.raises(LayoutError, match=r"pip install '\.\[cuda\]'"):
        compile_cuda(DOUBLE, "sm_80")
