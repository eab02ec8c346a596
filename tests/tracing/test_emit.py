"""`--emit-spec` writes what was traced and nothing else, in a form that `verify` and `fix` take."""

import itertools
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.layout.dtype import dtype
from layoutsmt.lift.recording import Recording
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
MATMUL = ROOT / "tests" / "zoo" / "triton_ptx" / "matmul_f16_sm80.ptx"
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
    "triton": (MATMUL, f"--shared 16384 {'--arg f16[64,64] ' * 3} {'--arg 64 ' * 3}")
}


@pytest.fixture
def traced(monkeypatch):
    """The source line, thread and address of each byte that the simulator accesses."""
    seen, record = set(), Recording.__call__

    def observe(self, access):
        tids = (32 * access.warp + access.lanes).tolist()
        pairs = zip(tids, access.addresses.tolist(), strict=True)
        line, width = access.location.line, access.site.width_bytes
        seen.update((line, tid, start + x) for tid, start in pairs for x in range(width))
        record(self, access)

    monkeypatch.setattr(Recording, "__call__", observe)
    return seen


def line_of(name):
    return int(re.search(r"_line(\d+)", name)[1])


def stated(tables):
    """The same, from the spec as Python evaluates it."""
    for name, access in tables["access"].items():
        buffer, loops = tables["buffer"][access["buffer"]], access.get("for", {})
        shape, size = eval(buffer["layout"].partition(":")[0]), dtype(buffer["dtype"]).bits // 8
        matrices = re.search(r"\.x(\d)", access["op"])
        at = compile(
            f"[{', '.join(access['at'])}] if {access.get('when', 1)} else None", "", "eval"
        )
        for tid, *steps in itertools.product(*map(range, [access["threads"], *loops.values()])):
            where = eval(at, dict(zip(loops, steps, strict=True), lane=tid % 32, warp=tid // 32))
            if where and not (matrices and tid % 32 >= 8 * int(matrices[1])):
                offset = int(np.ravel_multi_index(where, np.atleast_1d(shape)))
                line, start = line_of(name), buffer["base"] + size * offset
                yield from ((line, tid, start + x) for x in range(access.get("bytes", 16)))


@pytest.mark.slow
@pytest.mark.parametrize("style", CASES)
def test_the_spec_has_the_addresses_and_the_costs_of_the_run(style, traced, tmp_path):
    source, flags = CASES[style]
    spec = tmp_path / "spec.toml"
    code, document = as_json("trace", source, f"{flags} --emit-spec {spec}")
    assert document["notes"] == [
        f"Wrote {spec}. Next, run: layoutsmt {['verify', 'fix'][code]} {spec}"
    ]
    assert set(stated(tomllib.loads(spec.read_text()))) == traced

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
    ("kernel", "fill", "reason"),
    [
        ("gather", "0..255", "its address depends on data"),
        # With these, a simple formula would fit the run.
        ("gather", "arange", "its address depends on data"),
        ("searching", "0", "its address depends on data"),
        ("spilled", "0", "its address depends on data"),
        ("filtering", "40", "which lanes run it depends on data"),
    ],
)
def test_what_depends_on_data_is_not_guessed(kernel, fill, reason, tmp_path):
    spec = tmp_path / "spec.toml"
    flags = f"--kernel {kernel} --block 256 {FLOATS} --arg i32[256]={fill} --emit-spec {spec}"
    gap, *_, wrote = as_json("trace", STYLES, flags)[1]["notes"]
    assert re.fullmatch(rf"Not in the spec: styles.cu:\d+: ld.shared.f32 on table: {reason}", gap)
    assert "layoutsmt verify" in wrote
    assert 'reason = "styles.cu:' in spec.read_text()
    assert [x["op"] for x in tomllib.loads(spec.read_text())["access"].values()] == ["st"]
    code, document = as_json("fix", spec)
    assert (code, document["buffers"]["table"]["notes"][-1]) == (3, gap)


def test_with_nothing_recovered_no_spec_is_written(tmp_path):
    body = "mov.u32 %r0, %tid.x; mul.lo.u32 %r1, %r0, %r0; mov.u32 %r2, tile;\n"
    source = written(
        tmp_path / "k.ptx", ptx(f"{body}mad.lo.u32 %r1, %r1, 4, %r2; st.shared.u32 [%r1], %r0;")
    )
    spec = tmp_path / "spec.toml"
    code, document = as_json("trace", source, f"--block 32 --max-ways 32 --emit-spec {spec}")
    assert (code, verdicts(document)[-1]) == (3, ("recovered", "unknown"))
    assert "no formula was found" in document["notes"][0]
    assert not spec.exists()


def test_verify_does_not_pass_over_a_conflict_that_the_spec_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = """mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r2, %r0, 4, %r1;
        st.shared.u32 [%r2], %r0; bar.sync 0;
        ld.param.u64 %rd0, [x]; mad.wide.u32 %rd0, %r0, 4, %rd0; ld.global.u32 %r3, [%rd0];
        mad.lo.u32 %r3, %r3, 4, %r1; ld.shared.u32 %r3, [%r3];"""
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
    assert gap == "Not in the spec: PTX line 8: ld.shared.u32: this run never reached it"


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
    assert fix["wavefronts"]["access.ld_s_line5"] == {"before": 32, "after": 1, "ideal": 1}
    assert (code, "corrupt" in fix["notes"][0], "k.cu:5" in fix["notes"][1]) == (3, True, True)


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
    assert "s_and_t spans more. Is that an overrun?" in " ".join(done.stdout.split())


def test_max_ways_reaches_the_spec(tmp_path):
    done, spec = emitted_from(tmp_path, "--max-ways 2", index="tid % 2 * 32")
    assert (done.exit_code, ls.verify(spec).ok) == (0, True)
    done, spec = emitted_from(tmp_path, index="tid % 2 * 32")
    assert (done.exit_code, ls.verify(spec).ok) == (1, False)
