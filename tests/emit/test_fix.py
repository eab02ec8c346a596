"""`fix` goes from a kernel to a layout and its lines, and the kernel that results is right."""

import re

import numpy as np
import pytest

import layoutsmt as ls
from tests.emit.test_spec import FLOATS, STYLES
from tests.tracing.commands import TRANSPOSE, TRANSPOSE_FLAGS, as_json, ptx, run, strided, written

pytest.importorskip("cuda.bindings.nvrtc")

SUMS = """__global__ void k(float* out, const float* in) {
  __shared__ float s[32][8];
  int t = threadIdx.x;
  for (int i = t; i < 256; i += 32) s[i / 8][i % 8] = in[i];
  __syncthreads();
  float sum = 0;
  for (int j = 0; j < 8; j += 4) sum += s[t][j] + 2 * s[t][j + 1] + s[t][j + 2] * s[t][j + 3];
  out[t] = sum;
}"""
SIZED = (
    "--kernel transpose<32> --grid n//32,n//32 --block 32,8 --arg f32[n,n] --arg f32[n,n] --arg n"
)


def applied(text, name, fix):
    """Does what the fix says, on only the lines that it lists."""
    lines = text.split("\n")
    for x in fix["lines"]:
        new = rf"{name}[{fix['span']}]" if "__shared__" in x["text"] else rf"{name}[at(\1, \2)]"
        lines[x["line"] - 1] = re.sub(rf"\b{name}\[(.*?)\]\[(.*?)\]", new, lines[x["line"] - 1])
    return f"__device__ int at(int r, int c) {{ return {fix['c']}; }}\n" + "\n".join(lines)


@pytest.mark.parametrize(
    "flags", [TRANSPOSE_FLAGS, f"{SIZED} --param n=32..4096 --assume n%32==0"], ids=["one", "all"]
)
def test_the_transpose_loses_its_conflicts_in_one_command(flags, tmp_path):
    code, document = as_json("fix", TRANSPOSE, f"{flags} -o {tmp_path / 'k.toml'}")
    fix = document["buffers"]["tile"]
    assert (code, fix["verdict"], ls.verify(tmp_path / "k.toml").ok) == (0, "proved", True)
    roles = [(x["line"], x["roles"]) for x in fix["lines"]]
    assert roles == [(8, ["name"]), (11, ["st"]), (14, ["ld"])]

    fixed = written(tmp_path / "k.cu", applied(TRANSPOSE.read_text(), "tile", fix))
    a, out = np.arange(4096, dtype=np.float32).reshape(64, 64), np.zeros((64, 64), np.float32)
    trace = ls.trace(fixed, kernel="transpose<32>", grid=(2, 2), block=(32, 8), args=[out, a, 64])
    assert (trace.faults, trace.excess, np.array_equal(out, a.T)) == ([], 0, True)


def test_a_kernel_with_merged_loads_keeps_them_and_its_results(tmp_path):
    flags = "--block 32 --arg f32[32] --arg f32[256]"
    code, document = as_json("fix", written(tmp_path / "k.cu", SUMS), flags)
    fix = document["buffers"]["s"]
    assert (code, "(16 bytes)" in fix["notes"][-1]) == (0, True)
    # As the note says, the four loads become one vector.
    old = "sum += s[t][j] + 2 * s[t][j + 1] + s[t][j + 2] * s[t][j + 3];"
    new = "{ float4 v = *(float4*)&s[t][j]; sum += v.x + 2 * v.y + v.z * v.w; }"
    vectors = SUMS.replace(old, new).replace("__shared__", "__shared__ __align__(16)")
    x, outs = np.arange(256, dtype=np.float32), np.zeros((2, 32), np.float32)
    before, after = (
        ls.trace(text, grid=1, block=32, args=[out, x])
        for text, out in zip((SUMS, applied(vectors, "s", fix)), outs, strict=True)
    )
    assert (before.excess > 0, after.excess, after.ideal, after.faults) == (
        True,
        0,
        before.ideal,
        [],
    )
    assert outs[0].any()
    assert np.array_equal(*outs)


def test_the_lines_include_helpers_pointers_and_branches_that_did_not_run(tmp_path):
    written(tmp_path / "get.cuh", "__device__ float get(float* p, int i) {\n  return p[i];\n}")
    text = """#include "get.cuh"
    __global__ void k(float* x, int flag) {
      __shared__ float s[32][32], other[32];
      int t = threadIdx.x;  // This comment names s.
      float* row = s[t];
      row[0] = other[t] = x[t];
      __syncthreads();
      x[t] = get(&s[0][0], 32 * (31 - t));
      x[t] += other[31 - t];
      if (flag) x[t] += row[0];
    }"""
    flags = "--block 32 --arg f32[32] --arg 0"
    code, document = as_json("fix", source := written(tmp_path / "k.cu", text), flags)
    found = [(x["line"], *x["roles"]) for x in document["buffers"]["s"]["lines"]]
    assert code == 0
    assert found == [(2, "ld"), (3, "name"), (5, "name"), (6, "st"), (8, "call"), (10, "ld")]
    assert re.search(r"get.cuh:2 +ld +return p\[i\];", run("fix", source, flags).stdout)


def test_an_access_that_is_not_lifted_is_listed_and_nothing_is_proved(tmp_path):
    text = TRANSPOSE.read_text().replace("\n}", "\n  out[0] += tile[__brev(x) >> 27][0];\n}")
    done = run("fix", written(tmp_path / "k.cu", text), TRANSPOSE_FLAGS.replace("2,2", "1"))
    assert (done.exit_code, "(proved)" in done.stdout) == (3, False)
    assert re.search(r"k.cu:15 +ld +out\[0\]", done.stdout)
    assert "Not lifted: k.cu:15: " in done.stdout


@pytest.mark.parametrize(("choice", "code"), [("t & 16", 3), ("t & 32", 0), ("blockIdx.x", 0)])
def test_lanes_that_pick_different_arrays_are_not_proved(choice, code, tmp_path):
    text = f"""__global__ void k(int* x) {{
      __shared__ int a[64], b[64];
      int t = threadIdx.x;
      a[t] = x[t], b[t] = x[t + 64];
      __syncthreads();
      x[t + 128 + 64 * blockIdx.x] = ({choice} ? a : b)[t % 16];
    }}"""
    done = run("fix", written(tmp_path / "k.cu", text), "--grid 2 --block 64 --arg i32[256]")
    assert (done.exit_code, "Not lifted: k.cu:6: " in done.stdout) == (code, code == 3)


def test_a_fault_is_reported_beside_the_layout(tmp_path):
    source = written(tmp_path / "k.cu", TRANSPOSE.read_text().replace("__syncthreads();", ""))
    code, document = as_json("fix", source, TRANSPOSE_FLAGS)
    assert (code, "race" in document["doubts"][0]) == (3, True)


def test_ptx_with_no_line_table_lists_its_own_lines(tmp_path):
    done = run("fix", written(tmp_path / "k.ptx", strided(128)), "--block 32 --arg 0")
    assert done.exit_code == 0
    assert re.search(r"k.ptx:7 +st +st.shared.u32", done.stdout)


def test_a_kernel_with_no_conflict_needs_nothing():
    done = run("fix", STYLES, f"--kernel rotated --block 32,32 {FLOATS}")
    assert (done.exit_code, done.stdout.startswith("No buffer has")) == (0, True)


def test_a_kernel_table_is_lifted_and_never_written_over(tmp_path):
    written(tmp_path / "k.cu", SUMS)
    table = '[kernel.k]\nfile = "k.cu"\nblock = [32]\nargs = ["f32[32]", "f32[256]"]\n'
    spec = written(tmp_path / "k.toml", table)
    assert [x.line for x in ls.fix(spec).buffers["s"].lines] == [2, 4, 7]
    assert (run("fix", spec, f"-o {spec}").exit_code, spec.read_text()) == (2, table)


def test_a_refuted_kernel_names_the_command(tmp_path):
    for command in ("trace", "verify"):
        assert "run layoutsmt fix with the same" in run(command, TRANSPOSE, TRANSPOSE_FLAGS).stdout
    written(tmp_path / "k.ptx", strided(128))
    spec = written(tmp_path / "k.toml", '[kernel.k]\nfile = "k.ptx"\nblock = [32]\nargs = [0]\n')
    assert run("verify", spec).stdout.endswith(f"run layoutsmt fix {spec}\n")


def test_a_gather_that_no_layout_serves_is_told_how_to_go_on():
    done = run("fix", STYLES, f"--kernel gather --block 64 {FLOATS} --arg i32[64]=0..63")
    assert (done.exit_code, "allow conflict" in " ".join(done.stdout.split())) == (1, True)


def test_each_case_of_a_sweep_has_its_own_answer():
    code, document = as_json("fix", TRANSPOSE, f"{TRANSPOSE_FLAGS} --param P=0,1,2 -D PAD=P")
    assert (code, list(document["buffers"])) == (0, ["tile (P = 0)", "tile (P = 2)"])


@pytest.mark.parametrize(
    ("file", "flags", "cause"),
    [
        ("k.ptx", "--arg 0", "--block: the kernel does not state its block"),
        ("k.ptx", "--block 32 --arg 0 --arg 0", "takes 1 arguments"),
        ("k.ptx", "--block 32 --arg 0 -o k.ptx", "would write over"),
        ("k.ptx", "--block 32 --arg 0 --buffer s", "unknown shared buffer"),
        ("k.ptx", "--block 32 --arg n --param n=1..", "give this symbol a max"),
        ("none.ptx", "--block 32 --arg 0", "no access to shared memory"),
        ("missing.cu", "--block 32", "missing.cu"),
        ("k.toml", "--block 32", "--block goes with a .cu or .ptx file"),
    ],
)
def test_bad_input_is_named(file, flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "k.ptx", strided(128))
    written(tmp_path / "none.ptx", ptx(""))
    done = run("fix", file, flags)
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
