"""One proof for every pitch, stage count, K or base, and the smallest values that break it."""

import pytest

from tests.specs import one_access, one_buffer, results

pytestmark = pytest.mark.slow


def symbols(*assume, **ranges):
    params = {name: dict(zip(("min", "max"), r, strict=False)) for name, r in ranges.items()}
    return {"assume": list(assume), "params": params}


def outcome(spec):
    """The claims that are not proved, each with its witness's params."""
    failed = [result for result in results(spec).values() if result.verdict != "proved"]
    return {result.claim: result.witness.get("params", result.verdict) for result in failed}


@pytest.mark.parametrize("most", [(), (65536,)])
def test_a_batch_of_padded_matrices(most):
    buffer = one_buffer("(B,M,N):(M*ld,ld,1)", scope="global")
    ranges = dict.fromkeys(("B", "M", "N", "ld"), (1, *most))
    assert outcome(buffer | symbols("ld >= N", **ranges)) == {}
    smallest = {"B": 1, "M": 2, "N": 2, "ld": 1}
    assert outcome(buffer | symbols("ld >= N - 1", **ranges)) == {"well-formed": smallest}


def test_a_ring_of_any_depth_and_pitch_for_any_k():
    ring = one_buffer("(S,64,64):(64*ld,ld,1)", "f16", align=16)
    at = ["k % S", "16*m + lane % 16", "16*j + lane // 16 * 8"]
    spec = one_access(ring, "ldmatrix.x4", at, loops={"k": "K", "m": 4, "j": 4})
    ranges = {"S": (2, 4), "K": (1,), "ld": (64, 256)}
    assert outcome(spec | symbols("ld % 16 == 8", **ranges)) == {}
    smallest = {"S": 2, "K": 1, "ld": 64}
    assert outcome(spec | symbols("ld % 8 == 0", **ranges)) == {"conflict-free": smallest}


def test_a_swizzle_of_addresses_at_any_base():
    tile = one_buffer("Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)", "f16", base="b")
    spec = one_access(tile, "ldmatrix.x1", ["lane", "8*j"], loops={"j": 8})
    assert outcome(spec | symbols("b % 128 == 0", b=(0, 65536))) == {}
    past_the_end = {"b": 227 * 1024 - 1024 + 128}
    assert outcome(spec | symbols("b % 128 == 0", b=(0,))) == {"well-formed": past_the_end}


@pytest.mark.parametrize("n", [(1,), (1, 1000), (31, 32)])
def test_a_masked_loop_covers_any_length(n):
    def loop(steps, when="128*i + tid < N"):
        keys = {"threads": 128, "loops": {"i": steps}, "when": when, "covers": True}
        return one_access(one_buffer("N:1", scope="global"), "st", ["128*i + tid"], **keys)

    assert outcome(loop("(N + 127) // 128") | symbols(N=n)) == {}
    short = loop("(N + 127) // 128", "128*i + tid < N - N % 2")
    assert outcome(short | symbols(N=n)) == {"covers": {"N": n[0]}}


def test_masked_vectors_cover_any_number_of_rows():
    def rows(steps):
        keys = {"bytes": 16, "loops": {"i": steps}, "when": "4*i + lane//8 < M", "covers": True}
        buffer = one_buffer("(M,64):(ld,1)", "f16", scope="global")
        spec = one_access(buffer, "st", ["4*i + lane//8", "lane % 8 * 8"], **keys)
        return spec | symbols("ld % 8 == 0", M=(4,), ld=(64,))

    assert outcome(rows("(M + 3) // 4")) == {}
    assert outcome(rows("M // 4")) == {"covers": {"M": 5, "ld": 64}}


def test_a_mask_that_wraps_around_is_an_overflow():
    def loop(most):
        keys = {"threads": 96, "loops": {"i": "(N + 95) // 96"}, "when": "96*i + tid < N"}
        buffer = one_buffer("N:1", scope="global", index_type="i32")
        return one_access(buffer, "st", ["96*i + tid"], **keys) | symbols(N=(1, most))

    assert outcome(loop(2**31 - 96)) == {}
    assert outcome(loop(2**31 - 1)) == {"no-overflow": {"N": 2**31 // 96 * 96 + 1}}
