"""`--emit-spec` states every address of a kernel, in a form that `verify` and `fix` take."""

import json
import re
import shlex
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.cli.kernel_flags import kernel_specs
from layoutsmt.cli.layout_flags import given_keys
from layoutsmt.cli.trace import trace
from tests.emit.oracle import compared
from tests.tracing.commands import (
    ROOT,
    TRANSPOSE,
    TRANSPOSE_FLAGS,
    as_json,
    ptx,
    run,
    verdicts,
    written,
)

pytest.importorskip("cuda.bindings.nvrtc")

STYLES = Path(__file__).with_name("styles.cu")
TRITON = ROOT / "tests" / "zoo" / "triton_ptx"
SHARED = json.loads((TRITON / "launches.json").read_text())["launches"]
FLOATS = "--arg f32[1024]"
LAUNCHES = {
    "tiled": f"--block 16,16 {FLOATS} {FLOATS} {FLOATS} --arg 32",
    "interleaved": f"--block 64 --shared 256 {FLOATS}",
    "swizzled": f"--block 128 {FLOATS}",
    "rotated": f"--block 32,32 {FLOATS}",
    "ragged": f"--block 128 {FLOATS}",
    "tensor": f"-DHALVES --block 32 {FLOATS} --arg f16[1024]",
    "halo": f"--block 128 {FLOATS}",
    "called": f"--block 64 {FLOATS}",
    "skipping": f"--block 32 {FLOATS} --arg i32[2]=4",
}
CASES = {name: (STYLES, f"--kernel {name} {flags}") for name, flags in LAUNCHES.items()} | {
    name: (
        TRITON / f"{name}.ptx",
        f"--shared {SHARED[name]['shared_bytes']} {f'--arg {kind}[64,128] ' * 2} "
        "--arg f32[64,64] --arg 64 --arg 64 --arg 128",
    )
    for name, kind in [
        ("matmul_f16_sm80", "f16"),
        ("matmul_tf32_sm80", "f32"),
        ("matmul_i8_sm80", "i8"),
    ]
}


def against_trace(spec, source, flags):
    given = trace.make_context("trace", [str(source), *shlex.split(flags)]).params
    keys = {x: given[x] for x in given.keys() - {"file", "output", "as_json"}}
    (launch,) = kernel_specs(str(source), given_keys(keys), prove=False)
    return compared(spec.read_text(), launch, launch.kernels[0], Path())


def line_of(name):
    return int(re.search(r"_line(\d+)", name)[1])


@pytest.mark.slow
@pytest.mark.parametrize("style", CASES)
def test_the_spec_has_the_addresses_and_the_costs_of_the_run(style, tmp_path):
    source, flags = CASES[style]
    spec = tmp_path / "spec.toml"
    code, document = as_json("trace", source, f"{flags} --emit-spec {spec}")
    assert document["notes"] == [
        f"Wrote {spec}. Next, run: layoutsmt {['verify', 'fix'][code]} {spec}"
    ]
    found = against_trace(spec, source, flags)
    assert found.stated == found.traced

    report, ways = ls.verify(spec), defaultdict(int)
    for result in report.results:
        if result.claim == "conflict-free":
            ways[line_of(result.subject)] = max(ways[line_of(result.subject)], result.ways)
        else:
            assert result.verdict == "proved"
    assert ways == {x["line"]: x["ways"] for x in document["trace"]["lines"] if x["executions"]}
    assert report.exit_code == code
    if code:
        assert ls.fix(spec).ok


@pytest.mark.parametrize(
    ("style", "store", "load"),
    [
        ("ragged", ["tid // 12", "tid % 12"], ["lane % 8", "tid // 8"]),
        ("rotated", ["warp", "(lane + warp) % 32"], ["lane", "(lane + warp) % 32"]),
    ],
)
def test_coordinates_read_as_the_source_has_them(style, store, load, tmp_path):
    run("trace", STYLES, f"--kernel {style} {LAUNCHES[style]} --emit-spec {tmp_path / 'k.toml'}")
    accesses = tomllib.loads((tmp_path / "k.toml").read_text())["access"].values()
    assert [x["at"] for x in accesses] == [store, load]


def test_a_block_that_did_not_run_is_covered(tmp_path):
    text = """__global__ void k(float* x) {
      __shared__ float s[32][32];
      s[blockIdx.x == 5 ? threadIdx.x : 0][blockIdx.x == 5 ? 0 : threadIdx.x] = x[0];
      __syncwarp();
      x[32 * blockIdx.x + threadIdx.x + 1] = s[0][0];
    }"""
    flags = f"--grid 8 --blocks 2 --block 32 --arg f32[257] --emit-spec {tmp_path / 'k.toml'}"
    assert run("trace", written(tmp_path / "k.cu", text), flags).exit_code == 0
    (refuted,) = (x for x in ls.verify(tmp_path / "k.toml").results if not x.holds)
    assert (refuted.ways, refuted.witness["for"]) == (32, {"block_x": 5})


@pytest.mark.parametrize(("n", "ways"), [(1, 1), (2, 2), (40, 32)])
def test_a_guard_lets_through_the_most_lanes_that_it_can_and_no_more(n, ways, tmp_path):
    text = """__global__ void k(float* x, int n) {
      __shared__ float s[32][32];
      int t = threadIdx.x, i = 32 * blockIdx.x + t;
      if (i < n) s[t][0] = x[i];
      __syncwarp();
      if (i < n) x[i] = s[0][0];
    }"""
    flags = f"--grid 2 --block 32 --arg f32[64] --arg {n} --emit-spec {tmp_path / 'k.toml'}"
    run("trace", written(tmp_path / "k.cu", text), flags)
    assert max(x.ways or 1 for x in ls.verify(tmp_path / "k.toml").results) == ways


def test_the_transpose_loses_its_conflicts_in_two_commands(tmp_path):
    spec = tmp_path / "transpose.toml"
    assert run("trace", TRANSPOSE, f"{TRANSPOSE_FLAGS} --emit-spec {spec}").exit_code == 1
    code, document = as_json("fix", spec)
    found = document["buffers"]["tile"]
    assert (code, found["verdict"], found["span"]) == (0, "proved", 1024)

    index = f"__device__ int at(int r, int c) {{ return {found['c']}; }}\n"
    text = re.sub(r"tile\[([xy])\]\[([xy])\]", r"(*tile)[at(\1, \2)]", TRANSPOSE.read_text())
    fixed = written(tmp_path / "fixed.cu", index + text)
    a, out = np.arange(4096, dtype=np.float32).reshape(64, 64), np.zeros((64, 64), np.float32)
    trace = ls.trace(fixed, kernel="transpose<32>", grid=(2, 2), block=(32, 8), args=[out, a, 64])
    assert (trace.faults, trace.wavefronts, trace.excess) == ([], 256, 0)
    assert np.array_equal(out, a.T)


@pytest.mark.parametrize(
    ("flags", "buffers"),
    [
        (f"ragged {LAUNCHES['ragged']}", {"tile": ("(9,13):(13,1)", "f32")}),
        (f"tensor {LAUNCHES['tensor']}", {"tile": ("(16,64):(64,1)", "f16")}),
        (f"records --block 64 {FLOATS}", {"tile": ("(117):(1)", "f32")}),
        (f"swapping --block 32,32 {FLOATS}", {"tile_and_other": ("(64,32):(32,1)", "f32")}),
    ],
)
def test_buffers_are_the_kernels_own_and_never_overlap(flags, buffers, tmp_path):
    run("trace", STYLES, f"--kernel {flags} --emit-spec {tmp_path / 'k.toml'}")
    found = tomllib.loads((tmp_path / "k.toml").read_text())["buffer"]
    assert {name: (x["layout"], x["dtype"]) for name, x in found.items()} == buffers


def test_a_ragged_edge_adds_no_access(tmp_path):
    text = TRANSPOSE.read_text().replace("    tile[y][x] =", "    if (left + x < n) tile[y][x] =")
    source, spec = (
        written(tmp_path / "k.cu", text.replace("out[", "if (left + y < n) out[")),
        tmp_path / "k.toml",
    )
    flags = f"--kernel transpose<32> --grid 2 --block 32,8 {'--arg f32[40,40] ' * 2} --arg 40"
    run("trace", source, f"{flags} --emit-spec {spec}")
    assert list(tomllib.loads(spec.read_text())["access"]) == ["st_tile_line11", "ld_tile_line14"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "fill", "most", "code"),
    [
        ("gather", "0..31", 31, 0),
        ("gather", "0..255", 255, 1),
        # With these, the run has no conflict, and a simple formula would fit it.
        ("gather", "arange", 255, 1),
        ("gather", "0", 255, 1),
        ("searching", "0", 2**31 - 1, 0),
        ("filtering", "40", None, 0),
    ],
)
def test_data_is_a_table_and_is_not_guessed(kernel, fill, most, code, tmp_path):
    spec = tmp_path / "spec.toml"
    flags = f"--kernel {kernel} --block 256 {FLOATS} --arg i32[256]={fill}"
    run("trace", STYLES, f"{flags} --emit-spec {spec}")
    tables = tomllib.loads(spec.read_text())
    assert "omitted" not in tables
    assert tables.get("data", {}).get("arg1", {}).get("max") == most
    assert ls.verify(spec).exit_code == code
    if kernel != "searching":
        assert against_trace(spec, STYLES, flags).missing() == []


def test_an_index_that_is_staged_in_memory_is_left_out(tmp_path):
    spec = tmp_path / "spec.toml"
    flags = f"--kernel spilled --block 256 {FLOATS} --arg i32[256]=0 --emit-spec {spec}"
    gap, wrote = as_json("trace", STYLES, flags)[1]["notes"]
    reason = "ld.shared.f32 on table: its address depends on data"
    assert re.fullmatch(rf"Not in the spec: styles.cu:\d+: {reason}", gap)
    assert "layoutsmt verify" in wrote
    assert [x["op"] for x in tomllib.loads(spec.read_text())["access"].values()] == ["st"]
    code, document = as_json("fix", spec)
    assert (code, document["buffers"]["table"]["notes"][-1]) == (3, gap)


# The lifter has no model of `brev`.
REVERSED = "brev.b32 %r3, %r0; shr.u32 %r3, %r3, 22; mad.lo.u32 %r3, %r3, 4, %r1;"


def test_with_nothing_lifted_no_spec_is_written(tmp_path):
    body = f"mov.u32 %r0, %tid.x; mov.u32 %r1, tile; {REVERSED} st.shared.u32 [%r3], %r0;"
    source, spec = written(tmp_path / "k.ptx", ptx(body)), tmp_path / "spec.toml"
    flags = f"--block 32 --arg 0 --max-ways 32 --emit-spec {spec}"
    code, document = as_json("trace", source, flags)
    assert (code, verdicts(document)[-1]) == (3, ("recovered", "unknown"))
    assert "its address has no model" in document["notes"][0]
    assert not spec.exists()


def test_verify_does_not_pass_over_a_conflict_that_the_spec_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = f"""mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r2, %r0, 4, %r1;
        {REVERSED} st.shared.u32 [%r3], %r0; bar.sync 0; st.shared.u32 [%r2], %r0;"""
    written(tmp_path / "gather.ptx", ptx(body))
    np.save("index.npy", np.arange(64, dtype=np.int32) * 2 % 64)
    (tmp_path / "specs").mkdir()
    done = run("trace", "gather.ptx", "--block 64 --arg index.npy --emit-spec specs/a.toml")
    assert "fix does not see has a conflict" in done.stdout
    code, document = as_json("verify", "specs/a.toml")
    refuted = [x["subject"] for x in document["results"] if x["verdict"] == "refuted"]
    assert (code, refuted) == (1, ["kernel.traced"])


def test_an_access_that_never_ran_is_listed(tmp_path):
    body = """mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 4, %r1;
        st.shared.u32 [%r1], %r0; ret;
        ld.shared.u32 %r0, [%r1];"""
    flags = f"--block 32 --arg 0 --emit-spec {tmp_path / 'spec.toml'}"
    gap, _ = as_json("trace", written(tmp_path / "k.ptx", ptx(body)), flags)[1]["notes"]
    assert gap.startswith("Not in the spec: PTX line 8: ld.shared.u32: no arguments were found")


def test_fix_names_the_access_that_must_change_with_the_rest(tmp_path):
    source = """__global__ void k(const int* order, float* x) {
      __shared__ float s[32][32];
      for (int r = 0; r < 32; ++r) s[r][threadIdx.x] = x[r];
      __syncthreads();
      x[threadIdx.x] = s[threadIdx.x][0] + s[order[0]][threadIdx.x];
    }"""
    flags = f"--block 32 --arg i32[1] --arg f32[32] --emit-spec {tmp_path / 'k.toml'}"
    run("trace", written(tmp_path / "k.cu", source), flags)
    code, document = as_json("fix", tmp_path / "k.toml")
    fix = document["buffers"]["s"]
    assert {"before": 32, "after": 1, "ideal": 1} in fix["wavefronts"].values()
    assert len(fix["wavefronts"]) == 3
    assert code == 0
    assert [(x["file"], x["line"]) for x in fix["lines"]] == [("k.cu", 3), ("k.cu", 5)]


@pytest.mark.parametrize(("threads", "ops"), [(64, ["st", "ldmatrix.x1"]), (48, ["st"])])
def test_an_access_that_verify_would_refuse_is_left_out(threads, ops, tmp_path):
    body = """.reg .pred p; mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 16, %r1;
        st.shared.v4.u32 [%r1], {%r0, %r0, %r0, %r0}; bar.sync 0; setp.lt.u32 p, %r0, 32;
        @p ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [%r1];"""
    spec = tmp_path / "k.toml"
    run("trace", written(tmp_path / "k.ptx", ptx(body)), f"--block {threads} --emit-spec {spec}")
    tables = tomllib.loads(spec.read_text())
    assert [x["op"] for x in tables["access"].values()] == ops
    assert ("use a multiple of 32" in str(tables.get("omitted"))) == (threads == 48)
    assert ls.verify(spec).exit_code == 0


STORE_AND_LOAD = """
__global__ void k(int* out) {
  __shared__ int s[64], t[64];
  int tid = threadIdx.x;
  t[tid] = tid;
  STORE;
  BARRIER;
  out[tid] = s[INDEX] + t[63 - tid];
}
"""


def emitted_from(
    tmp_path, flags="", store="s[tid] = tid", barrier="__syncthreads()", index="63 - tid"
):
    source = STORE_AND_LOAD.replace("STORE", store).replace("BARRIER", barrier)
    kernel, spec = written(tmp_path / "k.cu", source.replace("INDEX", index)), tmp_path / "k.toml"
    done = run("trace", kernel, f"--block 64 --arg i32[64] --emit-spec {spec} {flags}")
    return done, spec


def test_a_spec_from_a_clean_run_needs_no_kernel(tmp_path):
    done, spec = emitted_from(tmp_path)
    assert (done.exit_code, "overrun" in done.stdout) == (0, False)
    assert ls.verify(spec).ok
    assert "kernel" not in tomllib.loads(spec.read_text())


@pytest.mark.parametrize("bug", [{"barrier": ""}, {"store": "s[4 * tid] = tid"}])
def test_a_spec_from_a_faulty_run_fails_until_the_kernel_is_mended(tmp_path, bug):
    done, spec = emitted_from(tmp_path, "--max-ways 32", **bug)
    assert (done.exit_code, "The kernel has a fault" in done.stdout) == (1, True)
    assert {x.claim for x in ls.verify(spec).results if not x.holds} == {"fault-free"}
    # The lanes that left the array must not pass as predicated off.
    accesses = tomllib.loads(spec.read_text())["access"].values()
    assert not any("when" in x for x in accesses if x["buffer"] == "s")


def test_a_read_from_one_array_into_the_next_is_pointed_out(tmp_path):
    done, _ = emitted_from(tmp_path, index="tid + 1")
    assert "k.cu:8: ld.shared.u32 on s: " in done.stdout
    assert "out of bounds" in done.stdout


def test_max_ways_reaches_the_spec(tmp_path):
    done, spec = emitted_from(tmp_path, "--max-ways 2", index="tid % 2 * 32")
    assert (done.exit_code, ls.verify(spec).ok) == (0, True)
    done, spec = emitted_from(tmp_path, index="tid % 2 * 32")
    assert (done.exit_code, ls.verify(spec).ok) == (1, False)


def test_a_waiver_reaches_the_spec(tmp_path):
    done, spec = emitted_from(tmp_path, index="tid % 2 * 32 /* layoutsmt: allow conflict */")
    assert (done.exit_code, ls.verify(spec).ok) == (0, True)
