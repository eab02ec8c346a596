"""A spec also has what only other arguments run, since a new layout must reach that too."""

import tomllib

import pytest

import layoutsmt as ls
from tests.emit.test_spec import against_trace
from tests.tracing.commands import as_json, written

pytest.importorskip("cuda.bindings.nvrtc")

# The body starts on line 10.
KERNEL = """typedef float Tile[32][32];
__device__ __forceinline__ float get(Tile t, int r, int c) { return t[r][c]; }
__device__ __noinline__ float far(Tile t, int r, int c) { return t[r][c]; }
__device__ __noinline__ void put(float* p) { *p = 5; }
#define EACH(n) for (int c = 0; c < n; ++c)
__global__ void k(float* o, int flag, int n) {
  __shared__ __align__(16) Tile t; int x = threadIdx.x;
  EACH(32) t[c][x] = o[32 * c + x];
  __syncthreads();
BODY
  __syncthreads();
  o[x] += t[1][x];
}
"""
MACRO = "#define BOTH {}\nBOTH".format
FLAGS = "--block 32 --arg f32[2048] --arg {} --arg {}".format


def emitted(tmp_path, body, flag, n):
    source, spec = written(tmp_path / "k.cu", KERNEL.replace("BODY", body)), tmp_path / "k.toml"
    *listed, last = as_json("trace", source, f"{FLAGS(flag, n)} --emit-spec {spec}")[1]["notes"]
    assert last.startswith("Wrote")
    return listed, spec


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "flag"),
    [
        ("EACH(32) o[32 * c + x] = flag ? t[x][c] : 2 * t[c][x];", 0),
        (MACRO("t[0][x] = 1; if (flag) t[x][3] = 2;"), 0),
        (MACRO("EACH(n) t[c][x] = c; EACH(flag) t[x][2 * c] = 2;"), 0),
        ("if (flag) o[x] = get(t, x, 3);\no[x] += get(t, 3, x);", 0),
        ("if (flag) o[x] = far(t, x, 3);\no[x] += far(t, 3, x);", 0),
        ("float* p = flag ? o + x : &t[x][0];\nif (flag != 2) *p = 5;", 1),
        ("put(flag ? o + x : &t[x][0]);", 1),
        ("atomicExch(flag ? o + x : &t[x][0], 1.f);", 1),
    ],
)
def test_a_conflict_on_a_branch_that_was_not_taken_is_found(tmp_path, body, flag):
    listed, spec = emitted(tmp_path, body, flag, 7)
    assert (listed, ls.verify(spec).exit_code, ls.fix(spec).ok) == ([], 1, True)
    assert "only with other arguments" in spec.read_text()
    assert against_trace(spec, tmp_path / "k.cu", FLAGS(1 - flag, 7)).missing() == []


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 8, 9])
@pytest.mark.parametrize(
    "body",
    [
        "EACH(n) o[32 * c + x] += get(t, c, x);",
        "EACH(n) t[c][x ^ c] += t[31][x];",
        "for (int i = x; i < 32 * n; i += blockDim.x) o[i] = t[i / 32][i % 32];",
        "for (int c = n - 1; c >= 0; c -= 2) o[32 * c + x] = t[c][x];",
        "#pragma unroll 3\nEACH(n) if (x < 20) o[32 * c + x] = t[c][x];",
        "for (int r = 0; r <= flag; ++r)\nEACH(n) o[32 * c + x] += t[r + c][x];",
        "EACH(n) o[32 * c + x] = (&t[0][0])[x * (n | 1) + c];",
    ],
)
def test_the_spare_copies_of_a_loop_raise_no_alarm(tmp_path, body, n):
    listed, spec = emitted(tmp_path, body, 0, n)
    assert (listed, ls.verify(spec).ok) == ([], True)
    assert against_trace(spec, tmp_path / "k.cu", FLAGS(0, n)).missing() == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("float* p[] = {o, t[1], o + 64, t[2]};\np[flag][x] = 5;", "may be to shared"),
        ("\nif (blockDim.x > 32) t[x / 32][0] = 5;", "no arguments were found"),
    ],
)
def test_what_is_not_lifted_keeps_fix_from_proving(tmp_path, body, cause):
    (gap,), spec = emitted(tmp_path, body, 0, 0)
    assert "k.cu:11: " in gap
    assert cause in gap
    assert as_json("fix", spec)[0] == 3


def test_a_vector_that_ptxas_makes_where_the_run_did_not_go_is_kept(tmp_path):
    _, spec = emitted(tmp_path, "if (flag) o[x] = t[x][0] * t[x][1] + t[x][2] * t[x][3];", 0, 0)
    accesses = tomllib.loads(spec.read_text())["access"].values()
    assert {x["bytes"] for x in accesses if x["source"] == "k.cu:10"} == {16}
