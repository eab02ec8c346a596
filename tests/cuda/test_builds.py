"""A user's own build: both compilers, the cache, host code, and the names of kernels."""

import re
import sys
from unittest.mock import Mock

import pytest

from layoutsmt.cuda import cache, nvcc, nvrtc, source
from layoutsmt.cuda.compile import CompileError, find_nvcc
from layoutsmt.cuda.host_code import without_host_errors
from layoutsmt.cuda.libraries import header_remedy
from layoutsmt.cuda.names import entries, select
from layoutsmt.cuda.source import KernelSource, build, read_source
from layoutsmt.errors import LayoutError
from tests.tracing.commands import written

pytest.importorskip("cuda.bindings.nvrtc")
needs_nvcc = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")

STORE = "__global__ void k(int* x) { *x = VALUE; }\n"


@pytest.fixture(params=["nvrtc", pytest.param("nvcc", marks=[needs_nvcc, pytest.mark.slow])])
def compiler(request, monkeypatch):
    if request.param == "nvrtc":
        monkeypatch.setattr(source, "find_nvcc", lambda: None)
    else:
        monkeypatch.setattr(nvrtc, "compile_ptx", Mock(side_effect=CompileError("")))


def built(path, *flags, kernel=None, defines=()):
    given = KernelSource(read_source(path), path, [], defines, flags, None, path.parent)
    return build(given, kernel, "sm_90")


def stored(path, *flags, **options):
    return int(re.search(r"mov\.[bu]32\s+%r\d+, (\d+);", built(path, *flags, **options)[0])[1])


@pytest.mark.usefixtures("compiler")
def test_the_file_itself_is_compiled_with_its_flags(tmp_path):
    folder = tmp_path / "a $(b), 'c'"
    written(folder / "inc" / "far.h", '#include "../k.cuh"\n#define FAR 2000\n')
    written(folder / "first.h", "#define FIRST 300\n")
    text = f"""#pragma once
    #include <far.h>
    #if defined(GONE) || !defined(__CUDA_ARCH_FEAT_SM90_ALL)
    #error
    #endif
    template <class U> concept Word = sizeof(U) == 4;
    static_assert(sizeof(__FILE__) == {len(str(folder / "k.cuh")) + 1});
    template <int N> __global__ void k(T* x) {{
      *x = [] {{ return FAR + FIRST + ADD(N, sizeof(TEXT)) + LAST; }}();
    }}"""
    flags = "-std=c++17 -std=c++20 --extended-lambda -Iinc -include first.h -DGONE -UGONE -DLAST=1"
    macros = "-DADD(a,b)=a+b", '-DTEXT="$x `y`"'
    options = {"kernel": "k<40>", "defines": ["T=int", "LAST=10000"]}
    assert stored(written(folder / "k.cuh", text), flags, *macros, **options) == 12347


@pytest.mark.usefixtures("compiler")
def test_device_flags_reach_the_ptx(tmp_path):
    path = written(tmp_path / "k.cu", "__global__ void k(float* x) { x[0] /= x[1]; }")
    assert "div.rn.f32" in built(path, "-O3")[0]
    assert "div.approx.ftz.f32" in built(path, "-O3", "--use_fast_math")[0]


def test_a_flag_that_nvrtc_lacks_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "find_nvcc", lambda: None)
    with pytest.raises(LayoutError, match="NVRTC has nothing like -fshort-enums"):
        built(written(tmp_path / "k.cu", STORE), "-DVALUE=1 -Xcompiler=-fshort-enums")


def test_with_no_nvcc_plain_functions_are_the_devices(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "find_nvcc", lambda: None)
    path = written(tmp_path / "k.cu", f"constexpr int f() {{ return CALL; }}\n{STORE}")
    assert stored(path, "-DVALUE=f() -DCALL=8") == 8
    with pytest.raises(CompileError, match=r'(?s)"cudaFree" is undefined.*put nvcc on PATH'):
        built(path, "-DVALUE=8 -DCALL=cudaFree(0)")


@needs_nvcc
@pytest.mark.slow
def test_a_compile_is_reused_only_while_its_inputs_last(tmp_path, monkeypatch):
    monkeypatch.setattr(nvcc, "_past_host_errors", compiles := Mock(wraps=nvcc._past_host_errors))
    text = "template <int> __global__ void k(int* x) { *x = VALUE; }\n"
    text = f"#include <value.h>\n{text}void f() {{ k<1><<<1, 1>>>(0); }}\n"
    path = written(tmp_path / "k.cu", text)
    monkeypatch.setenv("CPATH", f"{tmp_path / 'near'}:{tmp_path / 'far'}")
    header = written(tmp_path / "far" / "value.h", "#define VALUE 11\n")
    with pytest.raises(LayoutError, match="choose one of:\n  k<1>"):
        built(path, kernel="other")
    assert (stored(path), stored(path, kernel="k<1>(int*)"), compiles.call_count) == (11, 11, 1)
    header.write_text("#define VALUE 12\n")
    assert stored(path) == 12
    written(tmp_path / "near" / "value.h", "#define VALUE 13\n")
    assert stored(path) == 13
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--fmad=false")
    assert (stored(path), compiles.call_count) == (13, 4)


@pytest.fixture
def compiles(monkeypatch):
    """Has NVRTC alone compile, caches even its quickest work, and counts its calls."""
    monkeypatch.setattr(source, "find_nvcc", lambda: None)
    monkeypatch.setattr(nvrtc, "_SLOW_NS", 0)
    # The stand-ins bring in hundreds of CUDA's headers, and these tests need none.
    monkeypatch.setattr(source, "STAND_INS", {})
    monkeypatch.setattr(nvrtc, "_compile", calls := Mock(wraps=nvrtc._compile))
    return calls


@pytest.mark.parametrize(
    "lines",
    [
        "#include <value.h>",
        '/* a */ # /* b */ inc\\\nlude /* c */ "value.h"',
        '#include "../far/../src/inner/link.h"',
        '#define HEADER "value.h"\n#include HEADER',
    ],
)
def test_nvrtcs_compile_is_reused_only_while_its_headers_last(lines, compiles, tmp_path):
    path, flags = written(tmp_path / "src" / "k.cu", f"{lines}\n{STORE}"), "-I../near -I../far"
    header = written(tmp_path / "far" / "value.h", "#define VALUE 11\n")
    inner = written(tmp_path / "src" / "inner" / "beside.h", "#include <value.h>\n")
    inner.with_name("link.h").symlink_to(written(tmp_path / "x.h", '#include "beside.h"\n'))
    assert (stored(path, flags), stored(path, flags)) == (11, 11)
    assert compiles.call_count == (2 if "HEADER" in lines else 1)
    header.write_text("#define VALUE 12\n")
    assert stored(path, flags) == 12
    written(tmp_path / "near" / "value.h", "#define VALUE 13\n")
    assert stored(path, flags) == 13


def test_a_cached_refusal_ends_when_a_header_appears(compiles, tmp_path):
    text = f"#if __has_include(<empty.h>)\n#define VALUE 7\n#endif\n{STORE}"
    path = written(tmp_path / "k.cu", text)
    for _ in range(2):
        with pytest.raises(CompileError, match='"VALUE" is undefined'):
            built(path)
    assert (compiles.call_count, stored(path, "-DVALUE=6")) == (1, 6)
    written(tmp_path / "empty.h", "")
    assert stored(path) == 7


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_header_that_changes_during_a_compile_is_read_again(is_deleted, compiles, tmp_path):
    path = written(tmp_path / "k.cu", f"#include <value.h>\n{STORE}")
    header = written(tmp_path / "near" / "value.h", "#define VALUE 11\n")
    written(tmp_path / "value.h", "#define VALUE 12\n")

    def compile_and_edit(text, name, arch, options, headers):
        ptx = nvrtc.compile_ptx(text, arch, name, options, headers)
        header.unlink() if is_deleted else header.write_text("#define VALUE 12\n")
        compiles.side_effect = None
        return ptx

    compiles.side_effect = compile_and_edit
    assert (stored(path, "-Inear"), stored(path, "-Inear")) == (11, 12)


def test_a_damaged_full_or_absent_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYOUTSMT_CACHE", str(tmp_path))
    assert (cache.cached(["a"], lambda: "1"), cache.cached(["a"], lambda: "2")) == ("1", "1")
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.cached(["a"], lambda: "3") == "3"
    other = written(entry.with_name("notes.txt"), "")
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 10_000)
    for key in "bcdef":
        cache.remember([key], key)
    assert (len(list(tmp_path.glob("*/*"))), other.exists()) == (3, True)
    monkeypatch.chdir(tmp_path)
    for place in ("off", str(other)):
        monkeypatch.setenv("LAYOUTSMT_CACHE", place)
        assert (cache.cached(["a"], lambda: "4"), cache.cached(["a"], lambda: "5")) == ("4", "5")


DEVICE = "__attribute__((device))"


@pytest.mark.parametrize(
    ("text", "is_emptied"),
    [
        ('void f(S s = {}) { if (1) { BAD(\'}\', "}", 1\'000, R"x(")x"); } }', True),
        ('namespace a::b { extern "C" { struct S : T { int f() const { BAD; } }; } }', True),
        (f"{DEVICE} void g() {{}} template <class T> void f() {{ BAD; }}", True),
        (f"{DEVICE} void f() {{ if (1) {{ BAD; }} }}", False),
        ("__attribute__((global)) void f() { BAD; }", False),
        (f"struct S {{ {DEVICE} S() : a{{1}}, b(2) {{ BAD; }} }};", False),
        (f"struct S {{ {DEVICE} S() : a{{1}} {{ if (a) {{ BAD; }} }} }};", False),
        ("constexpr int f() { return BAD; }", False),
        ("auto f() { return BAD; }", False),
        ("F f = [](int) { return BAD; };", False),
        ("void f() {} int x = BAD;", False),
    ],
)
def test_only_a_host_functions_body_is_emptied(text, is_emptied):
    text = f'# 7 "k.cu"\n\n{text}\n'
    assert ("BAD" not in without_host_errors(text, [("k.cu", 8)])) == is_emptied
    assert without_host_errors(text, [("k.cu", 7), ("other.cu", 8)]) == text


@needs_nvcc
@pytest.mark.slow
def test_an_error_in_host_code_is_passed_but_not_one_in_device_code(tmp_path):
    host = "void advise(void* p) {\n cudaMemAdvise(p, 8, cudaMemAdviseSetReadMostly, 0);\n}\n"
    assert stored(written(tmp_path / "k.cu", host + STORE), "-DVALUE=5") == 5
    with pytest.raises(LayoutError, match=r"(?s)does not compile launches it.*k\.cu\(2\)"):
        built(written(tmp_path / "k.cu", host), "-O3")
    # The launch of k<2> is left out, and must not make `k` mean k<1>.
    launches = "void f() { k<1><<<1, 1>>>(0); }\nvoid g() { absent(); k<2><<<1, 1>>>(0); }\n"
    path = written(tmp_path / "k.cu", f"template <int VALUE> {STORE}{launches}")
    with pytest.raises(LayoutError, match=r"in full; .*\n  k<1>\(int\*\)"):
        built(path, "-O3", kernel="k")
    assert stored(path, "-O3", kernel="k<1>(int*)") == 1
    # Only its declaration says that this function is the device's too.
    hidden = "__host__ __device__ int f();\nint f() { return absent; }\n"
    with pytest.raises(CompileError, match='"absent" is undefined'):
        built(written(tmp_path / "k.cu", hidden + STORE), "-DVALUE=f()")


@needs_nvcc
@pytest.mark.slow
def test_an_installed_packages_headers_are_found_without_importing_it(tmp_path, monkeypatch):
    written(tmp_path / "site" / "pybind11" / "__init__.py", "raise SystemExit")
    written(tmp_path / "site" / "pybind11" / "include" / "pybind11" / "x.h", "#define VALUE 9\n")
    path = written(tmp_path / "k.cu", f"#include <pybind11/x.h>\n{STORE}")
    with pytest.raises(CompileError, match="pip install pybind11"):
        built(path)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert (stored(path), "pybind11" in sys.modules) == (9, False)


@pytest.mark.parametrize(
    ("header", "includer", "remedy"),
    [
        ("cublasLt.h", "k.cu", "pip install nvidia-cublas"),
        ("c10/util/Half.h", "k.cu", "pip install torch"),
        ("cusparse.h", "/t/ATen/cuda/C.h", "nvidia-cublas nvidia-cusparse nvidia-cusolver"),
        ("mine.h", "k.cu", "its folder with -I"),
    ],
)
def test_a_missing_header_has_a_remedy(header, includer, remedy):
    assert remedy in header_remedy(header, includer)


AWKWARD = """
enum class Mode { a, b, c };
template <class...> struct AListOfTemplateArguments {};
template <class T> using L = AListOfTemplateArguments<T, T>;
template <int N> struct Tag {};
template <class T, auto... N> __global__ void k(T*) {}
namespace { struct Hidden {}; __global__ void same() {} }
__global__ void same() {}
__device__ void* local() { struct Local {}; auto f = [] {}; return (void*)k<Local, sizeof(f)>; }
template <int... N> using Long = AListOfTemplateArguments<Tag<N + 1000>..., Tag<N + 2000>...,
  Tag<N + 3000>..., Tag<N + 4000>..., Tag<N + 5000>..., Tag<N + 6000>..., Tag<N + 7000>...>;
using Huge = Long<1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14>;
__device__ void instantiate(void** out) { void* all[] = {
  (void*)k<int, true>, (void*)k<const int, true>, (void*)k<int, 1>, (void*)k<int, 1u>,
  (void*)k<int, Mode::c>, (void*)k<int, 'a'>, (void*)k<int, -1>, (void*)k<Hidden>,
  (void*)k<L<L<L<int>>>, 1>, (void*)k<L<L<L<int>>>, 2>, (void*)k<Huge, 1>, (void*)k<Huge, 2>,
  local()}; *out = all[threadIdx.x]; }
"""


@pytest.mark.slow
def test_every_listed_name_selects_its_own_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "find_nvcc", lambda: None)
    path = written(tmp_path / "k.cu", AWKWARD)
    with pytest.raises(LayoutError, match="choose a kernel") as raised:
        built(path)
    listed = str(raised.value).splitlines()[1:]
    symbols = [built(path, kernel=line)[1].symbol for line in listed]
    assert len(set(symbols)) == len(listed) == 15
    for line, symbol in zip(listed, symbols, strict=True):
        if "@" in line:
            assert len(handle := line.split()[0]) == len("k@01234567")
            assert built(path, kernel=handle)[1].symbol == symbol


def test_many_kernels_are_grouped_and_none_is_left_out():
    ptx = "".join(f".entry _Z1kILi{n}EEvv() {{}}" for n in range(30)) + ".entry plain() {}"
    with pytest.raises(LayoutError, match=r"from:\n  k, which names 30 kernels.*\n  plain$"):
        select(entries(ptx), None)
    with pytest.raises(LayoutError, match=r"\n  k<28>\(\)\n  k<29>\(\)$"):
        select(entries(ptx), "k")
