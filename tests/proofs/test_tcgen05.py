"""Proofs from kernels that use tensor memory."""

from pathlib import Path

import pytest

from tests.tracing.commands import ROOT, as_json, verdicts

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


def test_tritons_block_scaled_matmul():
    flags = (
        "--param m=1..64 --param n=1..64 --param k=1..64 --grid m,n --block 128 --shared 33792 "
        "--arg u8[128*m,64*k] --arg u8[128*m,8*k] --arg u8[128*n,64*k] --arg u8[128*n,8*k] "
        "--arg f32[128*m,128*n] --arg 128*n --arg 128*k --arg 0 --arg 0 --max-ways 4"
    )
    code, document = as_json("verify", ROOT / "tests/zoo/triton_ptx/nvfp4_sm100.ptx", flags)
    assert (code, verdicts(document)[:3]) == (0, PROVED[:3])
