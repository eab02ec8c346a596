import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from tests.specs import equal, one_buffer, results, verdict

BITS = {"e2m1": 4, "e4m3": 8, "f16": 16, "f32": 32, "f64": 64}
BLACKWELL = {"arch": "sm_100"}


def by_axes(lanes, count):
    return {"layout": f"S[({lanes},{count}):(1@TLane,1@TCol)]"}


def by_strides(lanes, count, bits=32):
    return {"layout": f"({lanes},{count}):({65536 * 32 // bits},1)", "scope": "tmem"}


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(BITS)),
    st.booleans(),
    st.sampled_from([1, 128, 129]),
    st.integers(-1, 1),
    st.sampled_from([(0, 0), (0, 8), (64, 0)]),
)
def test_a_buffer_fits_128_lanes_of_2_kib(dtype, has_axes, lanes, excess, start):
    base, elem_offset = start
    count = (2048 - base) * 8 // BITS[dtype] - elem_offset + excess
    keys = by_axes(lanes, count) if has_axes else by_strides(lanes, count, BITS[dtype])
    spec = one_buffer(dtype=dtype, base=base, elem_offset=elem_offset, **keys) | BLACKWELL
    fits = lanes <= 128 and excess <= 0
    assert verdict(spec, "well-formed") == ("proved" if fits else "refuted")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (by_strides(129, 8), "in lane 128"),
        (by_strides(128, 513), "in column 512"),
        ({"layout": "S[(128,513):(1@TLane,1)]"}, "in column 512"),
        ({"layout": "S[2:65536@TCol]"}, "in column 65536"),
        ({"layout": "S[(4,2):(1@TCol,1)]"}, "no m beside TCol"),
        (by_axes(128, 8) | {"base": 4 << 16}, "in lane 128"),
        (by_axes(128, 33) | {"capacity": 32}, "past the capacity"),
    ],
)
def test_the_limit_is_named(keys, message):
    result = results(one_buffer(**keys) | BLACKWELL)["well-formed"]
    assert result.verdict == "refuted"
    assert message in result.message


@pytest.mark.parametrize("keys", [by_axes(128, 64), by_strides(128, 64, 16)])
@pytest.mark.parametrize(
    ("capacity", "base", "message"),
    [
        (64, 0, "is in range"),
        (63, 0, "past the capacity"),
        (1008, 32, "is in range"),
        (1009, 32, "reaches column 512"),
    ],
)
def test_a_capacity_counts_along_a_lane(keys, capacity, base, message):
    found = results(one_buffer(dtype="f16", capacity=capacity, base=base, **keys))["well-formed"]
    assert (found.verdict == "proved") == (message == "is in range")
    assert message in found.message


def test_only_cutes_capacity_may_count_the_lanes_too():
    def found(keys, lanes):
        return verdict(one_buffer(**keys, capacity=65536 * (lanes - 1) + 8), "well-formed")

    assert [found(by_strides(128, 8), x) for x in (128, 127)] == ["proved", "refuted"]
    assert found(by_axes(128, 8), 128) == "refuted"


def test_only_some_architectures_have_it():
    def on(arch):
        return verdict(one_buffer(**by_axes(128, 32), capacity=32) | {"arch": arch}, "well-formed")

    assert [on(x) for x in ("sm_100a", "sm_80", "sm_120")] == ["proved", "refuted", "refuted"]


def test_both_notations_are_compared_by_lane_and_column():
    assert equal(by_axes(128, 64), by_strides(128, 64, 16), "f16") == "proved"
    assert equal(by_axes(128, 64), by_strides(128, 64, 32), "f16") == "refuted"
    assert equal(by_axes(128, 64), by_axes(128, 64) | {"base": 256}) == "refuted"


def test_narrower_elements_are_neighbours_on_tcol():
    tile = ls.parse(by_axes(128, 8)["layout"])
    assert tile.unpack(2).canonicalize() == ls.parse(by_axes(128, 16)["layout"])
    assert tile.unpack(2).pack(2) == tile


@pytest.mark.parametrize("arch", [None, "sm_90", "sm_90a", "9.0"])
def test_only_an_architecture_that_is_not_named_is_excused(arch):
    spec = one_buffer(**by_axes(128, 32)) | ({"arch": arch} if arch else {})
    assert verdict(spec, "well-formed") == ("refuted" if arch else "proved")
