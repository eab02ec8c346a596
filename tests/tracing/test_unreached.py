"""`--emit-spec` lists each shared access that a run left out, but not a compiler's spare copies."""

import pytest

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
  o[x] += t[x][1];
}
"""
MACRO = "#define BOTH {}\nBOTH".format
SOME, NEVER, POINTER = "only some", "never reached", "may be to shared"
GENERIC = "float* p = flag ? o + x : &t[x][0];\nif (flag != 2) *p = 5;"


def gaps(tmp_path, body, flag, n):
    source, spec = written(tmp_path / "k.cu", KERNEL.replace("BODY", body)), tmp_path / "k.toml"
    flags = f"--block 32 --arg f32[2048] --arg {flag} --arg {n} --emit-spec {spec}"
    *listed, last = as_json("trace", source, flags)[1]["notes"]
    assert last.startswith("Wrote")
    return listed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "flag", "n", "place", "cause"),
    [
        ("EACH(32) o[32 * c + x] = flag ? t[c][x] : t[x][c];", 0, 0, "k.cu:10", SOME),
        ("EACH(n) o[32 * c + x] = flag ? t[c][x] : 2 * t[31 - c][x];", 0, 7, "k.cu:10", SOME),
        ("EACH(n) o[32 * c + x] = n > 8 ? t[c][x] : 2 * t[x][c];", 0, 7, "k.cu:10", SOME),
        ("EACH(n) o[32 * c + x] = t[x][c] + (c > 20 ? t[c][x] : 0);", 0, 7, "k.cu:10", SOME),
        ("EACH(n) o[32 * c + x] = t[x][c] + (c > 20 ? t[c][x] : 0);", 0, 8, "k.cu:10", SOME),
        ("EACH(n) o[32 * c + x] = t[x][c] + (c > 20 ? t[c][x] : 0);", 0, 3, "k.cu:10", SOME),
        (MACRO("t[0][x] = 1; if (flag) t[3][x] = 2;"), 0, 0, "k.cu:11", SOME),
        (MACRO("EACH(n) t[c][x] = c; if (flag & 1) t[31][x] = 2;"), 0, 7, "k.cu:11", SOME),
        (MACRO("EACH(n) t[c][x] = c; if (n > 8) t[x][n] = 2;"), 0, 7, "k.cu:11", SOME),
        (MACRO("EACH(n) t[c][x] = c; EACH(flag) t[x][c] = 2;"), 0, 7, "k.cu:11", SOME),
        (MACRO("EACH(n) t[c][x] = c; EACH(n - 16) t[x][c] = 2;"), 0, 7, "k.cu:11", SOME),
        ("if (flag) o[x] = get(t, 3, x);\no[x] += get(t, x, 3);", 0, 0, "at k.cu:10", NEVER),
        ("if (flag) o[x] = far(t, 3, x);\no[x] += far(t, x, 3);", 0, 0, "3, called at k.cu:10", ""),
        ("o[x] = *(flag ? &t[3][x] : &t[x][3]);", 0, 0, "k.cu:10", "took only one"),
        ("float* p = flag ? t[0] + x : t[x];\no[x] = *p;", 1, 0, "k.cu:11", "took only one"),
        (GENERIC, 1, 0, "k.cu:11", POINTER),
        (GENERIC, 2, 0, "k.cu:11", POINTER),
        ("put(flag ? o + x : &t[x][0]);", 1, 0, "k.cu:4, called at k.cu:10", POINTER),
        ("atomicExch(flag ? o + x : &t[x][0], 1.f);", 1, 0, "k.cu:10", POINTER),
        ("float* p[] = {o, t[1], o + 64, t[2]};\np[flag][x] = 5;", 0, 0, "k.cu:11", POINTER),
    ],
)
def test_what_the_run_left_out_is_listed(tmp_path, body, flag, n, place, cause):
    (gap,) = gaps(tmp_path, body, flag, n)
    assert f"{place}: " in gap
    assert cause in gap


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3, 8, 9])
@pytest.mark.parametrize(
    "body",
    [
        "EACH(n) o[32 * c + x] += get(t, x, c);",
        "EACH(n) t[c][x ^ c] += t[31][x];",
        "for (int i = x; i < 32 * n; i += blockDim.x) o[i] = t[i / 32][i % 32];",
        "for (int c = n - 1; c >= 0; c -= 2) o[32 * c + x] = t[x][c];",
        "#pragma unroll 4\nEACH(n) o[32 * c + x] = t[x][c];",
        "#pragma unroll 2\nEACH(n) o[32 * c + x] = t[x][c];",
        "#pragma unroll 3\nEACH(n) o[32 * c + x] = t[x][c];",
        "EACH(n) if (x < 20) o[32 * c + x] = t[x][c];",
        "for (int r = 0; r <= flag; ++r)\nEACH(n) o[32 * c + x] += t[r + c][x];",
        "EACH(n) {\nfloat v = t[x][c];\nif (flag) o[32 * c + x] += v; else atomicAdd(o, v);\n}",
    ],
)
def test_a_spare_copy_of_a_loop_is_not(tmp_path, body, n):
    assert gaps(tmp_path, body, 0, n) == []


@pytest.mark.parametrize(
    "body",
    [GENERIC, "float own[32] = {}; put(flag ? own + x : o + (int)t[x][0]); o[x + 64] = own[n];"],
)
def test_nor_a_pointer_that_was_traced_or_cannot_be_to_shared_memory(tmp_path, body):
    assert gaps(tmp_path, body, 0, 0) == []


@pytest.mark.parametrize(
    "body",
    [
        "o[x] = *(x < n ? &t[3][x] : &t[4][x]);",
        "#pragma unroll 1\nEACH(n) o[32 * c + x] = *(c & 1 ? &t[3][x] : &t[x][3]);",
    ],
)
def test_nor_a_choice_of_addresses_that_the_run_varies(tmp_path, body):
    assert gaps(tmp_path, body, 0, 16) == []


def test_fix_proves_nothing_until_the_run_has_reached_every_access(tmp_path):
    for flag, code in [(0, 3), (1, 0)]:
        gaps(tmp_path, MACRO("t[0][x] = 1; if (flag) t[3][x] = 2;"), flag, 0)
        assert as_json("fix", tmp_path / "k.toml")[0] == code
