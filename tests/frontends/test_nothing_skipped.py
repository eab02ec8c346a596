"""What a spec says takes effect, or is refused."""

import pytest

import layoutsmt as ls
from tests.specs import one_access, one_buffer, results, verdict

BARE = "T.ComposeLayout(3, 3, 3, T.TileLayout(T.S[512:1]))"


def test_two_unknowns_never_share_a_name():
    def spec(*names):
        table = {"layout": "(4,4):(?{div=4},1)", "dtype": "f32", "scope": "global"}
        return {
            "buffer": dict.fromkeys(names, table),
            "equal": {"e": {"a": names[0], "b": names[1]}},
        }

    assert verdict(spec("a-b", "a-c"), "equal") == "refuted"
    with pytest.raises(ls.LayoutError, match=r"a_b_1, but a \? of buffer.a-b has that name"):
        results(spec("a-b", "a_b"))
    with pytest.raises(ls.LayoutError, match=r"let\.a_1 has that name"):
        results(spec("a", "b") | {"let": {"a_1": "8"}})


@pytest.mark.parametrize("shape", [[128, 64], [8, 64], [3, 64]])
def test_a_bare_swizzle_repeats_over_any_shape(shape):
    spec = one_buffer(BARE, "f16", shape=shape) | {"equal": {"e": {"a": "t", "b": "u"}}}
    in_bytes = {"layout": "ComposeLayout(4, 3, 3, S[1024:1])", "swizzle_units": "bytes"}
    for other in (in_bytes, {"layout": f"Sw<3,3,3> o ({shape[0]},64):(64,1)"}):
        spec["buffer"]["u"] = {"dtype": "f16", "shape": shape, **other}
        assert verdict(spec, "equal") == "proved"
    assert ls.Buffer(shape, "f16", ls.parse(BARE)).elem_offset_of([2, 0]) == 144
    view = ls.Buffer((128, 64), "f16").view(*shape, layout=ls.parse(BARE))
    assert view.elem_offset_of([2, 0]) == 144


def test_no_other_swizzled_tile_is_stretched():
    for tile in ("S[(8,64):(64,1)]", "S[256:1]", "S[512:2]", "S[512:1] + 8"):
        spec = one_buffer(f"ComposeLayout(3, 3, 3, {tile})", shape=[128, 64])
        assert verdict(spec, "well-formed") == "refuted"
    with pytest.raises(ls.LayoutError, match="its modes"):
        results(one_buffer("Sw<3,3,3> o 512:1", shape=[128, 64]))


def test_a_symbolic_shape_cannot_regroup_cutes_modes():
    def spec(*shape):
        params = {name: {"min": 1, "max": 8} for name in "mn"}
        return one_buffer("(m,n):(n,1)", shape=shape) | {"params": params}

    assert verdict(spec("m", "n"), "well-formed") == "proved"
    assert verdict(spec("m", "n + 1"), "well-formed") == "refuted"
    with pytest.raises(ls.LayoutError, match="its modes"):
        results(spec("n", "m"))


@pytest.mark.parametrize(("axis", "limit"), [("warpid", 32), ("wgid", 8)])
def test_a_block_has_1024_threads_on_any_axis(axis, limit):
    assert verdict(one_buffer(f"S[{limit}:1@{axis}]"), "well-formed") == "proved"
    assert verdict(one_buffer(f"S[{limit + 1}:1@{axis}]"), "well-formed") == "refuted"


@pytest.mark.parametrize(
    ("op", "scope"),
    [("ld.global", "global"), ("ST.shared::cta", "shared"), ("lds", "shared")],
)
def test_an_op_that_names_a_memory_needs_a_buffer_there(op, scope):
    def spec(scope):
        return one_access(one_buffer("32:1", scope=scope), op, "lane")

    assert verdict(spec(scope), "aligned") == "proved"
    with pytest.raises(ls.LayoutError, match=f"addresses {scope} memory"):
        results(spec({"global": "shared", "shared": "global"}[scope]))


@pytest.mark.parametrize("scope", ["shared", "global"])
def test_cp_async_cg_moves_16_bytes(scope):
    def spec(op, **keys):
        return one_access(one_buffer("128:1", scope=scope), op, "2 * lane", **keys)

    assert verdict(spec("cp.async.ca.shared.global", bytes=8), "aligned") == "proved"
    assert verdict(spec("cp.async.cg.shared.global"), "aligned") == "refuted"
    with pytest.raises(ls.LayoutError, match="moves 16 bytes"):
        results(spec("cp.async.cg.shared.global", bytes=8))


@pytest.mark.parametrize(
    ("layout", "keys", "message"),
    [
        ("S[64:1@F]", {"capacity": 8}, "no offsets for a capacity"),
        ("composition(512:1, Sw<3,4,3> o 512:1)", {"swizzle_units": "bytes"}, "gives indices"),
        ("composition(8:1, ptr[32b](0x7f04) o 8:1)", {}, "no pointer"),
        ("Sw<3,4,3> o 8 o smem_ptr[32b](unset) o 512:1", {}, "offset o layout"),
        ("tensor<ptr<f32, smem, align<16>, align<1024>> o 8:1>", {}, "twice"),
        ("SwizzleLayout(3, 3, 3, swizzle_inner=False, swizzle_inner=True)", {}, "twice"),
        ("TileLayout.from_iters([Iter(4, 1)], [], {m: 1, 'm': 2})", {}, "twice"),
    ],
)
def test_what_would_have_no_effect_is_refused(layout, keys, message):
    with pytest.raises(ls.LayoutError, match=message):
        results(one_buffer(layout, **keys))
