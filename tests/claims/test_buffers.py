import pytest

from tests.specs import equal, one_access, one_buffer, results, verdict


@pytest.mark.parametrize(
    ("layout", "keys", "words"),
    [
        ("S[(8,8):(1,1)]", {}, "elements (0, 1) and (1, 0) are both at offset 1"),
        ("S[-3:1]", {}, "an extent is -3"),
        ("S[8,8]", {"shape": [4, 4]}, "has 16 elements, but the layout has 64"),
        ("S[8:1] + R[2:4]", {}, "both at offset 4"),
        ("S[5:1@wid_in_wg]", {}, "wid_in_wg has 4 places"),
        ("S[8:1@TCol] + 505@TCol", {}, "tensor memory has 512 columns"),
        ("S[(2,32):(1@wgid,1@laneid)]", {}, "one chain"),
        ("Sw<3,3,3> o 72:1", {"capacity": 72}, "element (64) is at offset 72, past the capacity"),
        ("64:1", {"base": 227 * 1024 - 128}, "232448 bytes of shared memory"),
    ],
)
def test_an_ill_formed_layout_is_explained(layout, keys, words):
    result = results(one_buffer(layout, **keys))["well-formed"]
    assert result.verdict == "refuted"
    assert words in result.message


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ("S[8:1] + R[2:0]", {}),
        ("S[8:-1] + 7", {}),
        ("S[(128,512):(1@TLane,1@TCol)]", {}),
        ("S[(1000,1001,1003):(1004003,1003,1)]", {"scope": "global"}),
        (f"{227 * 256}:1", {"align": 1024}),
    ],
)
def test_a_layout_at_the_edge_is_well_formed(layout, keys):
    assert verdict(one_buffer(layout, **keys), "well-formed") == "proved"


def test_a_layout_that_does_not_fit_its_shape_gets_no_other_claim():
    spec = one_access(one_buffer("S[8,8]", shape=[4, 4]), "ld", ["0", "0"])
    assert list(results(spec)) == ["well-formed"]


@pytest.mark.parametrize(
    ("layout", "index_type", "expected"),
    [
        ("lambda r: r * 32768 // 32768", "i32", "proved"),
        ("lambda r: r * 65536 // 65536", "i32", "refuted"),
        ("lambda r: r * 65536 // 65536", "u32", "proved"),
        ("lambda r: r - 1 + 1", "u32", "refuted"),
        ("lambda r: r - 1 + 1 if r else 0", "u32", "proved"),
        ("S[65536:65536]", "i32", "refuted"),
        ("S[65536:65536]", "i64", "proved"),
    ],
)
def test_overflow_is_judged_on_the_arithmetic_as_written(layout, index_type, expected):
    spec = one_buffer(layout, shape=[65536], scope="global", index_type=index_type)
    assert verdict(spec, "no-overflow") == expected


@pytest.mark.parametrize(("factor", "expected"), [(2**26, "proved"), (2**27, "refuted")])
def test_an_access_can_overflow_on_the_way_to_a_small_coordinate(factor, expected):
    spec = one_access(one_buffer("32:1", index_type="i32"), "ld", [f"lane * {factor} // {factor}"])
    assert verdict(spec, "no-overflow") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("S[8:1] + R[(2,2):(8,16)]", "S[8:1] + R[4:8]", "proved"),
        ("S[8:1] + R[2:8]", "S[8:1] + R[4:8]", "refuted"),
        ("S[8:1] + R[2:8]", "S[8:1]", "refuted"),
        ("S[8:1] + R[2:8]", "S[8:1] + R[2:-8] + 8", "proved"),
        ("S[4,32]", "(4,32):(32,1)", "proved"),
        ("S[(4,32):(1@warpid,1@laneid)]", "S[(4,32):(32@tx,1@tx)]", "proved"),
        ("S[(4,32):(1@warpid,1@laneid)]", "S[(4,32):(1@tx,4@tx)]", "refuted"),
        ("S[(1,64):(1@warpid,1@laneid)]", "S[(1,64):(0@tx,1@tx)]", "refuted"),
        ("S[32:1@laneid]", "S[32:1@tx]", "refuted"),
        ("S[32:1@laneid]", "S[32:1]", "refuted"),
        ({"layout": "8:1", "base": 32}, "S[8:1] + 8", "proved"),
        ({"layout": "8:1", "align": 16}, {"layout": "8:1", "align": 16}, "proved"),
        ({"layout": "8:1", "align": 4096}, {"layout": "8:1", "align": 8192}, "refuted"),
        ({"layout": "8:1", "align": 4096}, "8:1", "refuted"),
    ],
)
def test_equal_compares_sets_of_locations(a, b, expected):
    assert equal(a, b) == expected


def test_a_printed_pointer_may_have_elements_below_it():
    sliced = "smem_ptr[16b](0x55825c9699b0) o ((_8,_2,_2,_2)):((_1,-8,-16,32))"
    assert verdict(one_buffer(sliced, "f16"), "well-formed") == "proved"
    assert verdict(one_buffer(sliced, "f16", base=1024), "well-formed") == "refuted"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"capacity": 227 * 256}, "proved"),
        ({"capacity": 227 * 256, "align": 16}, "proved"),
        ({"capacity": 227 * 256 + 1}, "refuted"),
        ({"capacity": 227 * 256, "base": 4}, "refuted"),
        ({"capacity": 1 << 30, "scope": "global"}, "proved"),
    ],
)
def test_a_capacity_must_fit_shared_memory(keys, expected):
    assert verdict(one_buffer("8:1", **keys), "well-formed") == expected
