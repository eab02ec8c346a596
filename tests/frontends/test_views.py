import pytest

import layoutsmt as ls
from tests.specs import equal, one_buffer, results, verdict


def viewed(view, layout="S[32,32]", own=(), **keys):
    """The view comes first in the spec, and its claims last in `results`."""
    parent = {"layout": layout, "dtype": "f32", **keys}
    return {"buffer": {"v": {"view": view, **dict(own)}, "a": parent}}


def failures(spec):
    return {f"{r.subject} {r.claim}" for r in ls.verify(spec).results if r.verdict != "proved"}


def test_an_access_through_a_view_has_its_buffers_addresses():
    def load(view, **keys):
        access = {"buffer": "v", "op": "ld", "at": [0, "4 * (lane % 4)"], "bytes": 16, "along": 1}
        return failures(viewed(view, **keys) | {"access": {"x": access}})

    assert load("a[1:, 4:]") == set()
    assert load("a[1:, 2:]") == {"access.x aligned"}
    assert load("a[1:, 2:]", base=8) == load("a[1:, 2:]", elem_offset=2) == set()
    assert load("a[1:, 4:]", align=8) == {"access.x aligned"}
    assert "access.x contiguous" in load("a.permute(1, 0)")


def test_a_permute_between_views_of_one_buffer_is_in_place():
    def transpose(**keys):
        spec = viewed("a.permute(1, 0)", "S[(32,32):(33,1)]")
        spec["buffer"]["w"] = {"view": "v[:]"}
        permute = {"src": "a", "dst": "w", "at": ["i", "lane"], "for": {"i": 32}, **keys}
        return verdict(spec | {"permute": {"p": permute}}, "correct")

    assert transpose() == "proved"
    assert transpose(barrier=False) == transpose(barrier=False, in_place=False) == "refuted"


def test_a_broadcast_overlaps():
    assert failures(viewed("a.broadcast_to(2, 32, 32)")) == {"buffer.v well-formed"}
    assert failures(viewed("a.broadcast_to(2, 32, 32)", own={"overlap": True})) == set()


def test_capacity_is_rescaled_by_a_cast():
    assert failures(viewed("a.view(u8)", capacity=1024)) == set()
    assert failures(viewed("a[:31].view('f64')", capacity=1023)) == {"buffer.a well-formed"}
    assert len(failures(viewed("a.view(torch.float64)", capacity=1023))) == 2


def test_stages_that_come_last_can_be_permuted_for_wgmma():
    ring = "Sw<3,4,3> o smem_ptr[16b](unset) o (_128,_64,_3):(_64,_1,_8192)"
    claim = {"wgmma": {"major": "K", "swizzle": 128}}
    assert failures(viewed("a.permute(2, 0, 1)", ring, claim, dtype="f16", align=1024)) == set()
    shifted = viewed("a[::2].permute(2, 0, 1)", ring, claim, dtype="f16")
    assert failures(shifted) == {"buffer.v descriptor"}


def test_a_view_may_rest_on_an_assumption():
    spec = viewed("a[k:k + 1].view(f64)", "(M,64):(ld,1)", scope="global")
    spec["params"] = {"M": {"min": 1}, "ld": {"min": 64}, "k": {"min": 0}}
    assert failures(spec | {"assume": ["ld % 2 == 0", "k < M"]}) == set()
    for assumption, message in (("k < M", "multiple of 2"), ("ld % 2 == 0", "leaves dimension")):
        with pytest.raises(ls.LayoutError, match=message):
            ls.verify(spec | {"assume": [assumption]})


def test_a_new_layout_over_a_pool():
    spec = viewed("a.view(8, 64, layout=ComposeLayout(3, 3, 3, S[8, 64]))", "S[1024]")
    spec["buffer"]["b"] = {"layout": "Sw<3,3,3> o (8,64):(64,1)", "dtype": "f32"}
    assert failures(spec | {"equal": {"e": {"a": "v", "b": "b"}}}) == set()


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ("b.flip()", "unknown buffer 'b'"),
        ("v[0]", "view of itself"),
        ("a.T", "expected a buffer's name"),
        ("a.__class__()", "unknown view method"),
        ("a.flip(1, 2, 3)", "wrong arguments for flip"),
        ("a.flip(dims=1)", "wrong arguments for flip"),
        ("a[lane]", "unknown name"),
        ("a['x']", "must be an integer"),
        ("a.view('f33')", "unknown dtype"),
        ("a[0, 0].squeeze()", "no dimension left"),
        ("a.reshape(None)", "must be an integer"),
    ],
)
def test_a_bad_view_is_located(view, message):
    with pytest.raises(ls.LayoutError, match=f"buffer.v.view: .*{message}"):
        ls.verify(viewed(view))


def test_a_view_has_no_placement_of_its_own():
    with pytest.raises(ls.LayoutError, match=r"buffer\.v\.base: a view takes this"):
        ls.verify(viewed("a", own={"base": 64}))


def test_composition_extends_the_last_mode_and_keeps_a_swizzle():
    assert equal("composition((4,2):(1,10), 4:4)", "4:10") == "proved"
    assert equal("composition(S[(2,4):(10,1)], 4:4)", "4:10") == "proved"
    assert equal("composition(Sw<1,1,1> o 8:1, composition(4:2, 4:1))", "4:2") == "refuted"
    odd = {"layout": "composition(8:3, lambda i: i ^ 1)", "shape": [4]}
    assert equal(odd, {"layout": "S[(2,2):(6,-3)] + 3", "shape": [4]}) == "proved"


def test_declared_axes():
    axes = {"axis": {"slot": {"limit": 4}, "quad": {"subscope": "thread", "scope": "warp"}}}
    assert results(axes | one_buffer("S[(4,8):(1@slot,1)]"))["well-formed"].verdict == "proved"
    assert "slot has 4" in results(axes | one_buffer("S[5:1@slot]"))["well-formed"].message
    assert equal("S[(2,32):(1@warpid,1@quad)]", "S[(2,32):(32@tx,1@tx)]", **axes) == "refuted"
    with pytest.raises(ls.LayoutError, match="built in"):
        ls.verify({"axis": {"LaneId": {}}} | one_buffer("S[4]"))
