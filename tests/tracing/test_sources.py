"""What `trace` makes of CUDA files: headers, macros, templates, names and encodings."""

import re
import shutil

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from tests.tracing.commands import TRANSPOSE, TRANSPOSE_FLAGS, as_json, run, written

pytest.importorskip("cuda.bindings.nvrtc")

NAMES = """
namespace outer::inner { __global__ void nested(int* x) { *x = 1; } }
namespace { __global__ void hidden(int* x) { *x = 2; } }
extern "C" __global__ void plain(int* x) { *x = 3; }
__global__ void twice(int* x) { *x = 4; }
__global__ void twice(unsigned* x) { *x = 5; }
template <class T, int N = 6> __global__ void sized(T* x) { *x = N; }
"""
HOST = "#include <vector>\n"
HOST += "__global__ void k(int* x) { *x = 1; }\nint main() { k<<<1, 1>>>(0); }\n"


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setattr("layoutsmt.cuda.source.find_nvcc", lambda: None)


@pytest.mark.parametrize(
    ("kernel", "value"),
    [
        ("nested", 1),
        ("outer::inner::nested", 1),
        ("_ZN5outer5inner6nestedEPi", 1),
        ("hidden", 2),
        ("plain", 3),
        ("twice(unsigned int *)", 5),
        ("sized<int>", 6),
        ("sized<unsigned, 3 + 4>", 7),
    ],
)
def test_a_kernel_is_found_by_its_cpp_name(kernel, value):
    x = np.zeros(1, np.int32)
    assert ls.trace(NAMES, kernel=kernel, grid=1, block=1, args=[x]).faults == []
    assert x == value


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (None, "choose a kernel by name, from:\n"),
        ("twice", "names several kernels; choose one of:\n  twice(int*)"),
        ("sized", "sized<...>, a template: give its arguments too"),
        ("sized<3>", "hidden(int*)\n  sized<...>"),
    ],
)
def test_a_wrong_name_lists_the_kernels(kernel, message, no_nvcc):
    with pytest.raises(ls.LayoutError, match=re.escape(message)):
        ls.trace(NAMES, kernel=kernel, grid=1, block=1, args=[0])


def test_includes_and_defines(tmp_path):
    written(tmp_path / "far" / "far.h", "__device__ int far() { return 100; }\n")
    written(tmp_path / "a b" / "near.cuh", "#define NEAR 20\n")
    source = written(
        tmp_path / "a b" / "k.cu",
        '#include <far.h>\n#include "near.cuh"\n'
        '__global__ void k(int* x) { *x = 0; printf("%d", far() + NEAR + TWICE(3) + FLAG); }\n',
    )
    flags = f"-I {tmp_path / 'far'} -DFLAG -D 'TWICE(x)=2*x' --block 1 --arg i32[1]"
    code, document = as_json("trace", source, flags)
    assert (code, document["trace"]["printed"]) == (0, "127")
    assert [(x["file"], x["line"]) for x in document["trace"]["lines"]] == [(str(source), 3)]


def test_half_headers():
    source = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    __global__ void k(__nv_bfloat16* y, const half* x, half s) {
      y[threadIdx.x] = __float2bfloat16(__half2float(x[threadIdx.x] * s));
    }
    """
    x, y = np.arange(32, dtype=np.float16), np.zeros(32, ml_dtypes.bfloat16)
    trace = ls.trace(source, grid=1, block=32, args=[y, x, np.float16(0.5)])
    assert np.array_equal(y.astype(float), x / 2)
    assert [str(line.location) for line in trace.lines] == ["kernel.cu:5"]


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    copy = tmp_path / TRANSPOSE.name
    copy.write_bytes(b"\xef\xbb\xbf" + TRANSPOSE.read_bytes().replace(b"\n", b" // caf\xe9\r\n", 1))
    copy.write_bytes(re.sub(b"\r?\n", b"\r\n", copy.read_bytes()))
    tables = [run("trace", x, TRANSPOSE_FLAGS).stdout.split("\n\n")[0] for x in (TRANSPOSE, copy)]
    assert "transpose.cu:14" in tables[0]
    assert tables[0] == tables[1]


def test_variables_are_given_their_contents(tmp_path):
    text = '__constant__ int w[2];\n__global__ void k() { printf("w=%d\\x1b\\n", w[1]); }\n'
    source = written(tmp_path / "k.cu", text)
    assert run("trace", source, "--block 1 --var w=i32[2]=7").stdout.startswith("w=7\n")
    assert run("trace", source, "--block 1 --var w={i8(1),i32(9)}").stdout.startswith("w=9\n")
    assert "has 8 bytes, not 4" in run("trace", source, "--block 1 --var w=i32(9)").stderr
    assert "unknown variable 'ww'" in run("trace", source, "--block 1 --var ww=i32[2]").stderr
    trace = ls.trace(source, grid=1, block=1, variables={"w": np.int32([4, 5])})
    assert trace.printed == "w=5\x1b\n"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("\n__global__ void k() { missing(); }", "-DA", 'k.cu(2): error: identifier "missing"'),
        ("__device__ int f() { return 0; }", "", "there is no kernel"),
        ("__global__ void k(int n) {}", "", "k(int) takes 1 arguments, not 0"),
        ("__global__ void k(int n) {}", "--arg 0.5", "a float, but that parameter of k(int) is"),
        ("", "-D 1x", "a define is NAME or NAME=VALUE"),
        ("", "-I nowhere", "the include folder 'nowhere' does not exist"),
        (HOST, "", "put nvcc on PATH"),
        (
            "__global__ void k(int* x) { extern __shared__ int s[]; *x = s[0]; }",
            "--arg i32[1]",
            "--shared: the kernel uses dynamic shared memory",
        ),
    ],
)
def test_bad_cuda_is_bad_input(text, flags, message, tmp_path, no_nvcc):
    source = written(tmp_path / "k.cu", text)
    done = run("trace", source, f"--block 1 {flags}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith(f"error: {source}: ")
    assert message in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_host_code_goes_to_nvcc(tmp_path):
    assert run("trace", written(tmp_path / "k.cu", HOST), "--block 1 --arg i32[1]").exit_code == 0
