import pytest

import layoutsmt as ls
from layoutsmt.claims.access import bank_conflicts as conflicts
from layoutsmt.errors import InternalError
from tests.specs import one_access, one_buffer, results, two_buffers, verdict

COLUMN_READ = one_access(one_buffer("(32,32):(32,1)"), "ld", ["lane", "i"], loops={"i": 32})


def test_a_conflict_names_the_instruction_lanes_coordinates_addresses_and_bank():
    at = ["16*m + lane % 16", "8*(lane // 16)"]
    spec = one_access(one_buffer("(32,32):(32,1)", "f16"), "ldmatrix.x4", at, loops={"m": 2})
    result = results(spec)["conflict-free"]
    assert result.message == (
        "ldmatrix.x4 by warp 0 at m = 0 takes 16 wavefronts where 4 would do. Lanes 0-7 are one "
        "phase, and need 4 different addresses in banks 0-3: lane 0 at (0, 0), byte 0; lane 2 at "
        "(2, 0), byte 128; lane 4 at (4, 0), byte 256; lane 6 at (6, 0), byte 384"
    )
    assert (result.witness["for"], result.witness["tids"]) == ({"m": 0}, [0, 2, 4, 6])


def test_a_proof_states_what_it_assumed():
    layout = "Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)"
    result = results(one_buffer(layout, "f16", align=128), arch="sm_80")["well-formed"]
    assert result.assumptions == (
        "sm_80",
        "shared memory at any multiple of 128 bytes",
        "swizzle on byte addresses",
    )


@pytest.mark.parametrize(
    ("arch", "op", "width", "evidence"),
    [
        ("sm_90", "ld", 4, "documented"),
        ("sm_80", "ld", 16, "measured"),
        ("sm_90", "ld", 16, "inferred"),
        ("sm_80", "cp.async", 4, "inferred"),
    ],
)
def test_a_bank_verdict_says_how_well_its_rule_is_known(arch, op, width, evidence):
    spec = one_access(one_buffer("128:1"), op, [f"lane * {width // 4}"], bytes=width)
    assert results(spec, arch=arch)["conflict-free"].evidence == evidence


def test_a_wrong_encoding_is_caught_by_the_count(monkeypatch):
    monkeypatch.setattr(conflicts, "_conflict", lambda *_: None)
    with pytest.raises(InternalError, match="disagree"):
        ls.verify(COLUMN_READ)


def test_a_claim_past_its_time_limit_is_unknown():
    report = ls.verify(COLUMN_READ, timeout_s=1e-9)
    assert {result.verdict for result in report.results} == {"unknown"}
    assert (report.ok, report.exit_code) == (False, 3)


@pytest.mark.parametrize(("align", "expected"), [(16, "proved"), (8, "refuted")])
def test_with_align_a_claim_must_hold_at_every_base(align, expected):
    spec = one_access(one_buffer("128:1", align=align), "ld", ["4*lane"], bytes=16)
    assert verdict(spec, "aligned") == expected


@pytest.mark.parametrize(("arch", "expected"), [("sm_80", "proved"), ("sm_75", "refuted")])
def test_only_old_gpus_need_an_address_from_a_lane_that_gives_no_row(arch, expected):
    spec = one_access(one_buffer("(8,8):(8,1)", "f16"), "ldmatrix.x1", ["lane", "0"])
    assert results(spec, arch=arch)["in-bounds"].verdict == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "proved"),
        ({"when": "i != 77777 or j != 5 or lane != 3"}, "refuted"),
        ({"loops": {"i": 999_999, "j": 1000}}, "refuted"),
    ],
)
def test_coverage_of_a_buffer_too_large_to_list(keys, expected):
    buffer = one_buffer("(1000000,128000):(128008,1)", scope="global")
    keys = {"loops": {"i": 1_000_000, "j": 1000}, "bytes": 16, "covers": True} | keys
    found = results(one_access(buffer, "st", ["i", "128*j + 4*lane"], **keys))
    assert (found["covers"].verdict, found["race-free"].verdict) == (expected, "proved")


def test_coverage_that_neither_counting_nor_listing_settles_is_unknown():
    buffer = one_buffer("1000000000:1", scope="global")
    spec = one_access(buffer, "ld", ["i + lane"], loops={"i": 1_000_000_000 - 31}, covers=True)
    assert verdict(spec, "covers") == "unknown"


def permute(a, b, **keys):
    table = {"src": "a", "dst": "b", "at": ["lane"], **keys}
    return results(two_buffers(a, b), permute={"p": table})["correct"]


@pytest.mark.parametrize(("step", "expected"), [(0, "proved"), (1, "refuted")])
def test_a_wrong_store_is_harmless_only_if_its_thread_overwrites_it(step, expected):
    keys = {"at": [f"lane ^ (i == {step})"], "store_at": ["lane"], "for": {"i": 2}}
    assert permute("32:1", "32:1", **keys).verdict == expected


def test_a_replicated_destination_needs_every_copy_written():
    assert "replica at byte 128" in permute("32:1", "S[32:1] + R[2:32]").message


def test_a_broadcast_source_may_fill_a_broadcast_destination_but_no_other_may():
    broadcast = {"layout": "32:0", "overlap": True}
    assert permute(broadcast, broadcast).verdict == "proved"
    assert permute("32:1", broadcast).verdict == "refuted"


def test_a_buffer_permuted_into_itself_is_in_place():
    table = {"src": "t", "dst": "t", "at": ["lane"]}
    assert "in place" in results(one_buffer("32:1"), permute={"p": table})["correct"].message


def test_vectors_that_meet_in_the_middle_of_a_byte_race():
    nibbles = one_buffer("128:1", "i4")
    assert verdict(one_access(nibbles, "st", ["2*lane + 1"], bytes=1), "race-free") == "refuted"
    assert verdict(one_access(nibbles, "st", ["4*lane + 1"], bytes=1), "race-free") == "proved"
