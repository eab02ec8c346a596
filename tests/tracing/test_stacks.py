"""A finding names the calls that lead to it, and a helper's callers are counted apart."""

import json
import runpy
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.ptx.debug_info import Location, Locations, own_frames
from layoutsmt.report.stacks import CallTree
from tests.tracing.commands import as_json, run, written

pytest.importorskip("cuda.bindings.nvrtc")

HELPERS = """__device__ __forceinline__ float load(volatile float* p) { return *p; }
__device__ __forceinline__ float pair(float* p) { return load(p) * load(p + 1); }
__device__ __noinline__ float far(float* p) { return load(p); }
"""
TOP = """__global__ void k(float* x, int* index) {
  __shared__ float s[4096]; int t = threadIdx.x; float r = 0;
  for (int i = t; i < 4096; i += blockDim.x) s[i] = x[0]; __syncthreads();
"""
FLAGS = "--block 32 --arg f32[64] --arg i32[64]=arange"
TABLE = '[kernel.k]\nfile = "k.cu"\nblock = [32]\nargs = ["f32[64]", "i32[64]=arange"]\n'


def source(*lines):
    """The first of the lines is line 7."""
    return HELPERS + TOP + "\n".join(lines) + "\nx[t] = r; }\n"


def findings(file, flags=FLAGS):
    return [x for x in as_json("trace", file, flags)[1]["results"] if x["verdict"] == "refuted"]


@pytest.fixture(autouse=True)
def in_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=pytest.mark.slow)])
@pytest.mark.parametrize("index", ["t + 32 * i", "(t + 32 * i) ^ (3 * i)"])
def test_each_unrolled_copy_of_a_nested_helper_has_its_own_caller(tmp_path, compiler, index):
    """Each call reads its own quarter of the array, so an address shows who called."""
    calls = [f"r += pair(s + {1024 * n} + {n + 1} * ({index}));" for n in range(3)]
    file = written(
        tmp_path / "k.cu", source('_Pragma("unroll") for (int i = 0; i < 3; ++i) {', *calls, "}")
    )
    if compiler == "nvcc":
        if not shutil.which("nvcc"):
            pytest.skip("nvcc is not installed")
        subprocess.run(["nvcc", "--ptx", "-lineinfo", "-arch=sm_80", "k.cu"], check=True)
        file = file.with_suffix(".ptx")
    trace = ls.trace(file, grid=1, block=32, args=[np.ones(32, np.float32), 0])
    loads = [x for x in trace.instructions if len(x.stack) > 1]
    assert len(loads) == 18
    for x in loads:
        assert [frame.line for frame in x.stack] == [1, 2, 8 + x.metrics.worst.addresses[0] // 4096]
    assert [x.metrics.executions for x in trace.lines if len(x.stack) > 1] == [6, 6, 6]


def test_a_helpers_callers_have_their_own_rows_and_results(tmp_path):
    calls = "r += load(s + t);", "r += load(s + 2 * t);", "r += load(s + 4 * t);"
    file = written(tmp_path / "k.cu", source(*calls))
    assert [(x["source"], x["stack"], x["ways"]) for x in findings(file)] == [
        ("k.cu:1", ["k.cu:1", "k.cu:8"], 2),
        ("k.cu:1", ["k.cu:1", "k.cu:9"], 4),
    ]
    lines = as_json("trace", file, FLAGS)[1]["trace"]["lines"]
    assert [(x["stack"][-1], x["excess"]) for x in lines if x["line"] == 1] == [
        ("k.cu:7", 0),
        ("k.cu:8", 1),
        ("k.cu:9", 3),
    ]
    text = " ".join(run("trace", file, FLAGS).stdout.split())
    assert "k.cu:1 < 9 1 4 1 3 - - r += load(s + 4 * t);" in text
    assert "stack: k.cu:1 < k.cu:9" in text


def test_a_call_that_is_not_inlined_has_its_caller(tmp_path):
    calls = "r += far(s + t);", "r += far(s + 2 * t);", "r += far(s + t + 4090);"
    fault, conflict = findings(written(tmp_path / "k.cu", source(*calls)))
    assert fault["stack"] == ["k.cu:1", "k.cu:3", "k.cu:9"]
    assert conflict["stack"] == ["k.cu:1", "k.cu:3", "k.cu:8"]


def test_a_race_has_both_stacks(tmp_path):
    file = written(tmp_path / "k.cu", source("s[t] = x[t];", "r += load(s + t % 32);"))
    (race,) = findings(file, FLAGS.replace("32", "64"))
    assert sorted([race["stack"], race["other_stack"]]) == [["k.cu:1", "k.cu:8"], ["k.cu:7"]]


def test_ci_annotates_the_line_of_the_body_that_calls(tmp_path):
    body = source("r += load(s + 2 * t);").replace("__global__ void k", "__device__ void body")
    written(tmp_path / "src/body.cuh", body)
    entry = '#include "src/body.cuh"\n__global__ void k(float* x, int* i) { body(x, i); }'
    written(tmp_path / "k.cu", entry)
    spec = written(tmp_path / "k.toml", TABLE)
    annotation = run("verify", spec, "--format github").stdout
    assert annotation.startswith("::error file=src/body.cuh,line=7,")
    assert "%0Astack: body.cuh:1 < body.cuh:7 < k.cu:2%0A" in annotation
    case = ElementTree.fromstring(run("verify", spec, "--format junit").stdout).find(
        ".//*[failure]"
    )
    assert (case.get("file"), case.get("line")) == ("src/body.cuh", "7")


def test_a_librarys_frames_name_no_row_unless_it_holds_the_kernel():
    cute, atomic, cutlass, own = (
        Location(path, 1)
        for path in (
            "/x/include/cute/copy.hpp",
            "/usr/local/cuda/bin/../targets/x86_64-linux/include/atomic.hpp",
            "/x/include/cutlass/gemm.h",
            "/x/src/cuda/include_me/own.cuh",
        )
    )
    assert own_frames((atomic, cute, cutlass, own)) == (own,)
    assert own_frames((cute, own, cutlass)) == (own, cutlass)


def test_rows_have_short_names_that_differ():
    stacks = [(1, 4, 2, 7, 20), (1, 4, 3, 7, 20), (1, 5, 2, 8, 20), (9, 20)]
    tree = CallTree([tuple(Location("k", line) for line in stack) for stack in stacks])
    assert tree.names() == ["k:1 < ... < 2 < 7", "k:1 < ... < 3 < 7", "k:1 < ... < 8", "k:9"]
    assert tree.names([Location("k", 5)])[2] == "k:1 < 5 < ... < 8"


def test_calls_in_a_row_are_told_apart_for_certain(tmp_path):
    """Each call has four unrolled copies, of which the PTX spells out only the first."""
    loop = '_Pragma("unroll") for (int i = 0; i < 4; ++i) r += load(p + 32 * i);'
    helper = f"__device__ float sum(float* p) {{ float r = 0; {loop} return r; }} __global__"
    calls = [f"r += sum(s + {n} * t);" for n in (1, 2, 4)]
    file = written(tmp_path / "k.cu", source(*calls).replace("__global__", helper))
    lines = [x for x in as_json("trace", file, FLAGS)[1]["trace"]["lines"] if x["line"] == 1]
    assert [(x["stack"][-1], x["executions"], x["excess"], x["stack_inferred"]) for x in lines] == [
        ("k.cu:7", 4, 0, False),
        ("k.cu:8", 4, 4, False),
        ("k.cu:9", 4, 12, False),
    ]


def test_copies_that_share_a_base_continue_their_own_call(tmp_path):
    calls = [f"r = r * 2 + pair(s + t + 32 * i + {start});" for start in (0, 130)]
    file = written(
        tmp_path / "k.cu", source('_Pragma("unroll") for (int i = 0; i < 4; ++i) {', *calls, "}")
    )
    lines = [x for x in as_json("trace", file, FLAGS)[1]["trace"]["lines"] if x["line"] == 1]
    assert [(x["executions"], x["stack_inferred"]) for x in lines] == [(8, True)] * 2
    assert "k.cu:1 < ... < 8 ? " in run("trace", file, FLAGS).stdout


def test_a_loc_inside_inline_asm_moves_nothing():
    lines = (".loc 1 9 2", "// begin inline asm", ".loc 1 10 2", "ld;", "// end inline asm", "st;")
    locations = Locations("\n".join((*lines, ".loc 1 11 2", "add;", '.file 1 "k.py"')))
    assert [locations.place(line) for line in (4, 6, 8)] == ["k.py:9", "k.py:9", "k.py:11"]


@pytest.mark.parametrize(
    ("code", "depends"),
    [
        ("r += s[2 * index[t]];", True),
        ("atomicAdd(s + 2 * index[t], 1);", True),
        ("s[t] = index[t]; __syncwarp(); r += s[2 * (int)s[31 - t]];", True),
        ("r += s[2 * t + index[3]];", False),
        ("r += s[2 * t + index[t / 32]];", False),
        ("r += s[2 * t + __shfl_sync(~0, index[t], 3)];", False),
        ("for (int i = 0; i <= index[t]; ++i) r += s[2 * t + i];", False),
        ("if (index[t] < 30) r += s[2 * t];", False),
    ],
)
def test_a_conflict_is_data_dependent_if_loaded_data_sets_the_lanes_apart(tmp_path, code, depends):
    file = written(tmp_path / "k.cu", source(code))
    assert {x["data_dependent"] for x in findings(file)} == {depends}
    text = run("trace", file, FLAGS).stdout
    assert ("data-dependent" in text, "layoutsmt fix" in text) == (depends, not depends)


def test_a_gather_hides_no_plain_conflict_on_its_line(tmp_path):
    file = written(tmp_path / "k.cu", source("r += s[32 * index[t]] * s[2 * t];"))
    assert {x["ways"]: x["data_dependent"] for x in findings(file)} == {32: True, 2: False}


def test_atomics_on_one_address_are_no_conflict(tmp_path):
    assert findings(written(tmp_path / "k.cu", source("atomicAdd(s + index[t] % 4, 1);"))) == []


def regressions(tmp_path, before, after, *, is_released=False):
    def calls(strides):
        return source(*(f"r += load(s + {x} * t);" if x else "" for x in strides))

    spec = written(tmp_path / "k.toml", TABLE)
    written(tmp_path / "k.cu", calls(before))
    baseline = as_json("verify", spec)[1]
    if is_released:  # The release kept the worst conflict of a line, and had no stacks.
        passed, *conflicts = baseline["results"]
        worst = max(conflicts, key=lambda x: x["ways"])
        del worst["stack"], worst["witness"]["site"], worst["witness"]["sites"]
        baseline["results"] = [passed, worst]
    written(tmp_path / "old.json", json.dumps(baseline))
    written(tmp_path / "k.cu", calls(after))
    return [x["kind"] for x in as_json("verify", spec, "--baseline old.json")[1]["regressions"]]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((2, 4), (0, 2, 4), []),
        ((2, 4), (1, 2, 4), []),
        ((2, 4), (2, 1), []),
        ((2, 4), (4, 2), ["wavefronts"]),
        ((1, 4), (2, 1), ["refuted"]),
        ((1, 4), (2, 4), ["refuted"]),
    ],
)
def test_call_sites_do_not_hide_each_other_in_a_baseline(tmp_path, before, after, expected):
    assert regressions(tmp_path, before, after) == expected


@pytest.mark.parametrize(("after", "expected"), [((2, 4), []), ((2, 8), ["wavefronts"])])
def test_a_baseline_with_no_stacks_covers_all_callers(tmp_path, after, expected):
    assert regressions(tmp_path, (2, 4), after, is_released=True) == expected


@pytest.mark.slow
def test_triton_blames_a_load_on_its_own_line(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    triton = pytest.importorskip("triton")
    script = """import triton, triton.language as tl
@triton.jit
def get(p):
    return tl.load(p + tl.arange(0, 128))
@triton.jit
def k(x):
    a = get(x)
    b = get(x + 128)
    tl.store(x + tl.arange(0, 128), a * b)
"""
    function = runpy.run_path(str(written(tmp_path / "k.py", script)))["k"]
    target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
    compiled = triton.compile(triton.compiler.ASTSource(function, {"x": "*fp32"}), target=target)
    trace = ls.trace(compiled, grid=1, args=[np.ones(256, np.float32)])
    assert [[frame.line for frame in x.stack] for x in trace.lines] == [[4, 7], [4, 8], [9]]
