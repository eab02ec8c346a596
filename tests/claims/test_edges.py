"""Claims that hold or fail by the least margin, which random specs seldom meet."""

import pytest

from tests.specs import equal, one_access, one_buffer, two_buffers, verdict

BOTH = ["proved", "refuted"]


def test_the_last_offset_that_fits():
    tiles = [
        one_buffer(f"2:{last}", scope="global", index_type="i32") for last in (2**31 - 1, 2**31)
    ]
    assert [verdict(tile, "no-overflow") for tile in tiles] == BOTH


@pytest.mark.parametrize("slip", [1, -1])
def test_one_lane_whose_address_is_one_off(slip):
    texts = ["lane", f"lane + {slip} * (lane == 7)"]
    specs = [one_access(one_buffer("32:1"), "ld", ["lane"], address=text) for text in texts]
    assert [verdict(spec, "address") for spec in specs] == BOTH


@pytest.mark.parametrize("odd_one", [0, 1, 30, 31])
def test_layouts_that_differ_in_one_element(odd_one):
    layouts = ["lambda i: i", f"lambda i: i + 32 * (i == {odd_one})"]
    assert [equal("32:1", {"layout": text, "shape": [32]}) for text in layouts] == BOTH


@pytest.mark.parametrize("other", [1, 2, 16, 31])
def test_two_lanes_alone_in_conflict(other):
    places = [f"lane + 32 * (lane == {other})", f"32 if lane == {other} else lane"]
    specs = [one_access(one_buffer("64:1"), "ld", [at]) for at in places]
    assert [verdict(spec, "conflict-free") for spec in specs] == BOTH


def test_one_way_too_many():
    at = ["32 * lane if lane < 3 else lane"]
    specs = [one_access(one_buffer("96:1"), "ld", at, max_ways=limit) for limit in (3, 2)]
    assert [verdict(spec, "max-ways") for spec in specs] == BOTH


def permute(a, b, **keys):
    return verdict(
        two_buffers(a, b) | {"permute": {"p": {"src": "a", "dst": "b", **keys}}}, "correct"
    )


def test_threads_that_swap_in_one_step_need_the_barrier():
    swap = {"at": ["lane // 2", "lane % 2"], "threads": 4, "in_place": True}
    assert [permute("(2,2):(2,1)", "(2,2):(1,2)", **swap, barrier=x) for x in (True, False)] == BOTH


def test_a_vector_that_is_half_masked():
    pairs = {"at": ["2 * lane + i"], "for": {"i": 2}, "load_bytes": 8}
    specs = [(f"{n}:1", pairs | {"when": f"2 * lane + i < {n}"}) for n in (62, 63)]
    assert [permute(layout, layout, **keys) for layout, keys in specs] == BOTH


def test_vectors_of_nibbles_that_share_a_byte():
    tile = one_buffer("128:1", "i4")
    specs = [one_access(tile, "st", [f"2 * lane + {start}"], bytes=1) for start in (0, 1)]
    assert [verdict(spec, "race-free") for spec in specs] == BOTH
