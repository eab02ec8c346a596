"""The printed functions, compiled and run on the CPU, move the data at the predicted cost."""

import re
from functools import cache
from itertools import product

import numpy as np
import pytest
from click.testing import CliRunner

import layoutsmt as ls
from layoutsmt.api.permute import permute_source
from layoutsmt.cli.main import main
from layoutsmt.cuda.compile import compile_cuda
from tests.maps import locations
from tests.synth.permutes import BITS, permute_spec

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

ROOM = 1 << 14
KERNEL = """
extern "C" __global__ void run(unsigned* memory) {
  __shared__ __align__(1024) unsigned shared[WORDS];
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) shared[i] = memory[i];
  __syncthreads();
  char* s = reinterpret_cast<char*>(shared);
  char* g = reinterpret_cast<char*>(memory + WORDS);
  CALL;
  __syncthreads();
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) memory[i] = shared[i];
}
""".replace("WORDS", str(ROOM // 4))


def run(source, call, threads):
    """The bits of shared and then global memory, before and after, and the call's wavefronts."""
    before = np.random.default_rng(0).integers(256, size=2 * ROOM, dtype=np.uint8)
    after = before.copy()
    wavefronts = traced(source + KERNEL.replace("CALL", call), threads, after) - overhead(threads)
    return *(np.unpackbits(x, bitorder="little") for x in (before, after)), wavefronts


def traced(source, threads, memory):
    build = compile_cuda(source, "sm_90")
    assert (build.stack_bytes, build.spill_bytes, ".local" in build.ptx) == (0, 0, False)
    trace = ls.trace(build.ptx, grid=1, block=threads, args=[memory])
    assert trace.faults == []
    return trace.wavefronts


@cache
def overhead(threads):
    return traced(KERNEL.replace("CALL", ""), threads, np.zeros(2 * ROOM, np.uint8))


def expected(before, src, dst, bits, src_start, dst_start):
    after = before.copy()
    for (origin,), targets in zip(locations(ls.parse(src)), locations(ls.parse(dst)), strict=True):
        source = 8 * src_start + bits * dict(origin).get("m", 0)
        for target in (8 * dst_start + bits * dict(point).get("m", 0) for point in targets):
            after[target : target + bits] = before[source : source + bits]
    return after


TRANSPOSES = [
    (f"S[{r},{c}]", f"S[({r},{c}):(1,{r})]", dtype, {"in_place": True})
    for (r, c), dtype in product([(4, 8), (32, 6), (32, 32)], ["i8", "f16", "f32", "f64"])
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("src", "dst", "dtype", "keys"),
    [
        *TRANSPOSES,
        ("S[16,32]", "S[(16,32):(1,16)]", "i4", {"in_place": True}),
        ("S[64,64]", "Sw<3,3,3> o (64,64):(1,64)", "f16", {"in_place": True, "threads": 128}),
        ("S[(7,15):(17,1)]", "S[(7,15):(1,8)] + R[2:200]", "f32", {"threads": 48}),
        ("S[(24,10):(32,1)]", "S[(24,10):(2,64)]", "f32", {"in_place": True, "threads": 20}),
        ("S[4,32]", "S[(4,32):(1,4)]", "f32", {"at": "i ^ lane >> 3, lane", "for": {"i": 4}}),
        (
            "S[30,4]",
            "S[(30,4):(1,32)]",
            "f16",
            {"at": "lane, i", "for": {"i": 4}, "when": "lane < 30", "load_bytes": 8},
        ),
    ],
)
def test_the_function_moves_the_data(src, dst, dtype, keys):
    source, report = permute_source(permute_spec(src, dst, dtype, **keys))
    start = 0 if keys.get("in_place") else ROOM // 2
    call = f"permute_p(s + {start}, s, threadIdx.x)"
    before, after, wavefronts = run(source, call, keys.get("threads", 32))
    assert np.array_equal(after, expected(before, src, dst, BITS[dtype], 0, start))
    if "at" not in keys:
        assert f" {wavefronts} wavefronts in all" in report.results[-1].message
    assert not re.search(r"\b(w|held)\[(?!\d|round\])", source)


def test_a_table_is_printed_where_no_formula_serves():
    src, dst = "S[(24,10):(32,1)]", "S[(24,10):(2,64)]"
    source, _ = permute_source(permute_spec(src, dst, "f32", in_place=True, threads=20))
    assert "permute_p_firsts" in source


def test_from_global_memory_into_a_stage_that_is_a_parameter():
    spec = permute_spec("S[8,16]", "S[(3,8,16):(128,1,8)]", "f32")
    spec["buffer"] |= {"ring": spec["buffer"]["b"], "b": {"view": "ring[int].squeeze(0)"}}
    spec["buffer"]["a"]["scope"] = "global"
    source, _ = permute_source(spec | {"params": {"int": {"min": 0, "max": 2}}})
    before, after, _ = run(source, "permute_p(s, g, threadIdx.x, 2)", 32)
    assert np.array_equal(after, expected(before, "S[8,16]", "S[(8,16):(1,8)]", 32, ROOM, 1024))


def test_a_swizzle_of_addresses_follows_the_pointer():
    spec = permute_spec("S[8,64]", "Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)", "f16")
    spec["buffer"]["b"]["align"] = 128
    before, after, _ = run(permute_source(spec)[0], "permute_p(s + 4352, s, threadIdx.x)", 32)
    assert np.array_equal(
        after, expected(before, "S[8,64]", "Sw<3,3,3> o 128 o (8,64):(64,1)", 16, 0, 4096)
    )


def test_the_command_prints_only_what_is_correct(tmp_path):
    spec = """
        buffer.a = { layout = "S[4,32]", dtype = "f32" }
        buffer.b = { layout = "S[(4,32):(1,4)]", dtype = "f32" }
        permute."good */ \\\\" = { src = "a", dst = "b", in_place = true }
        permute.short = { src = "a", dst = "b", at = [0, "lane"] }
    """
    (tmp_path / "a.toml").write_text(spec)
    done = CliRunner().invoke(main, ["permute", str(tmp_path / "a.toml")])
    assert (done.exit_code, re.findall(r"void (\w+)\(", done.stdout)) == (1, ["permute_good_"])
    assert "no thread stores" in done.stderr
    done = CliRunner().invoke(main, ["permute", str(tmp_path / "a.toml"), "--name", "shot"])
    assert (done.exit_code, "did you mean 'short'" in done.stderr) == (2, True)
