"""Proofs from kernels that use tensor memory."""

from pathlib import Path

import pytest

from tests.tracing.commands import ROOT, as_json, verdicts, written

pytest.importorskip("cuda.bindings.nvrtc")
pytestmark = pytest.mark.slow

FLAGS = "--arch sm_100a --param n=1..100000 --block 128 --shared 9216 --arg f32[128] --arg n"
PROVED = [(x, "proved") for x in ("in-bounds", "aligned", "no-overflow", "conflict-free")]
PASSED = [("race-free", "passed"), ("fault-free", "passed")]


def ring(bug):
    return as_json("verify", Path(__file__).with_name("tcgen05.cu"), f"{FLAGS} -D BUG={bug}")


def test_addresses_are_proved_and_order_is_only_traced():
    code, document = ring(0)
    assert (code, verdicts(document)) == (0, PROVED + PASSED)


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (1, "shared memory"),
        (2, "column 64"),
        (3, "can reach only lanes 32 to 63"),
        (4, "column 64"),
    ],
)
def test_a_stray_address_is_refuted_at_its_least_size(bug, cause):
    code, document = ring(bug)
    found = next(x for x in document["results"] if x["claim"] == "in-bounds")
    assert (code, found["verdict"], found["witness"]["params"]) == (1, "refuted", {"n": 778})
    assert cause in found["message"]


def test_an_allocation_is_not_taken_to_start_at_column_0():
    code, document = ring(5)
    assert (code, verdicts(document)[0]) == (3, ("in-bounds", "unknown"))


ALLOCATING = """__global__ void k(unsigned* out, int n) {{
  __shared__ unsigned slot[2];
  unsigned w = threadIdx.x / 32, at = __cvta_generic_to_shared(slot);
  #define ALLOC(i, columns) asm volatile("tcgen05.alloc.cta_group::1.sync.aligned" \\
    ".shared::cta.b32 [%0], " #columns ";" :: "r"(at + 4 * (i)) : "memory")
  #define FREE(x, columns) asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32" \\
    "%0, " #columns ";" :: "r"(x))
  {}
}}"""
APART = """__syncthreads(); out[(slot[1] - slot[0]) * (n == 63)] = 0;
if (w == 0) { FREE(slot[0], 64); FREE(slot[1], 64); }"""
SKIPPED = """if (w == 0 && n != 63) ALLOC(0, 512); __syncthreads();
asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%0}; tcgen05.wait::st.sync.aligned;"
:: "r"(w << 21)); __syncthreads(); if (w == 0) FREE(0, 512); *out = 0;"""


@pytest.mark.parametrize(
    "body",
    [
        f"if (w < 2) ALLOC(w, 64); {APART}",
        f"if (w == 0)\n#pragma unroll 1\nfor (int i = 0; i < 2 + n/64; ++i) ALLOC(i, 64); {APART}",
        SKIPPED,
    ],
    ids=["two warps", "a loop", "skipped"],
)
def test_an_allocation_is_not_taken_to_be_made_just_once(body, tmp_path):
    source = written(tmp_path / "k.cu", ALLOCATING.format(body))
    flags = "--arch sm_100a --block 128 --arg u32[1] --arg"
    assert as_json("trace", source, f"{flags} 62")[0] == 0
    assert as_json("trace", source, f"{flags} 63")[0] == 1
    assert verdicts(as_json("verify", source, f"{flags} n --param n=0..63")[1])[0][1] != "proved"


@pytest.mark.parametrize(("rows", "is_whole"), [("m", True), ("8", False)])
def test_a_tensor_maps_geometry_may_be_symbolic(rows, is_whole, tmp_path):
    text = """#include <cuda.h>
    __global__ void k(const __grid_constant__ CUtensorMap map, int k) {
      __shared__ __align__(128) char tile[1024];
      for (int i = 0; i < 1024; ++i) tile[i] = 0;
      asm volatile("fence.proxy.async; cp.async.bulk.tensor.3d.global.shared::cta.bulk_group"
        "[%0, {0, 0, %1}], [%2];" :: "l"(&map), "r"(k - 1),
        "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory");
    }"""
    tensor = f"tensormap(f16[{rows},64*k], shape=[k,m,64], strides=[64,64*k,1], box=[1,8,64])"
    flags = f"--param m=1..999 --param k=1..99 --block 1 --arg '{tensor}' --arg k --strict"
    _, document = as_json("verify", written(tmp_path / "k.cu", text), flags)
    assert verdicts(document)[0] == ("in-bounds", "proved")
    assert ("leaves its array" not in str(document["unchecked"])) == is_whole


def test_tritons_block_scaled_matmul():
    flags = (
        "--param m=1..64 --param n=1..64 --param k=1..64 --grid m,n --block 128 --shared 33792 "
        "--arg u8[128*m,64*k] --arg u8[128*m,8*k] --arg u8[128*n,64*k] --arg u8[128*n,8*k] "
        "--arg f32[128*m,128*n] --arg 128*n --arg 128*k --arg 0 --arg 0 --max-ways 4"
    )
    code, document = as_json("verify", ROOT / "tests/zoo/triton_ptx/nvfp4_sm100.ptx", flags)
    assert (code, verdicts(document)[:3]) == (0, PROVED[:3])
