"""Buffers and their views, against numpy's views of an array of addresses."""

from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt import Buffer, R, S
from tests.maps import locations
from tests.random_layouts import layouts, shapes


def byte_offsets(buffer):
    offsets = [buffer.byte_offset_of(at) for at in product(*map(range, buffer.shape))]
    return np.reshape(offsets, buffer.shape)


@st.composite
def steps(draw, shape):
    """A view's text, and the same view of an array."""
    rank, dims = len(shape), st.integers(-len(shape), len(shape) - 1)
    grows = ["broadcast_to", "repeat", "tile", "expand_dims"] * (prod(shape) < 100 and rank < 5)
    name = draw(st.sampled_from(["permute", "reshape", "flip", "slice", "squeeze", *grows]))
    if name == "slice":
        keys = []
        for extent in shape[: draw(st.integers(1, rank))]:
            low = draw(st.integers(0, extent - 1))
            high, step = (
                draw(st.integers(low, extent - 1)),
                draw(st.sampled_from([1, 1, 2, -1, -3])),
            )
            keys.append((low, high + 1, step) if step > 0 else (high - extent, None, step))
        text = ", ".join(":".join(map(str, key)) for key in keys)
        return f"[{text}]", lambda a: a[tuple(slice(*key) for key in keys)]
    args = {
        "permute": st.tuples(st.permutations(range(rank))),
        "reshape": shapes(prod(shape)).map(lambda new: ((-1, *new[1:]),)),
        "flip": st.tuples(dims | st.none()),
        "squeeze": st.just((None,) if max(shape) > 1 else ((),)),
        "broadcast_to": st.just(((2, *(3 if e == 1 else e for e in shape)),)),
        "repeat": st.tuples(st.integers(1, 3), dims | st.none()),
        "tile": st.tuples(st.lists(st.integers(1, 2), min_size=1, max_size=3)),
        "expand_dims": st.tuples(dims),
    }
    chosen = draw(args[name])
    function = np.transpose if name == "permute" else getattr(np, name)
    return f".{name}({', '.join(map(str, chosen))})", lambda a: function(a, *chosen)


@st.composite
def chains(draw):
    """A layout, its shape, a chain of views as text, and the offsets that the chain must have."""
    tile = draw(layouts(axes=["m"], least=0).filter(lambda x: len(locations(x)[0]) == 1))
    shape = draw(shapes(tile.size()))
    offsets = np.reshape([dict(*points).get("m", 0) for points in locations(tile)], shape)
    chain = ""
    for _ in range(draw(st.integers(1, 4))):
        text, view = draw(steps(offsets.shape))
        chain, offsets = chain + text, view(offsets)
    return tile, shape, chain, offsets


@pytest.mark.slow
@given(chains())
@settings(max_examples=150)
def test_chains_agree_with_numpy(case):
    tile, shape, chain, offsets = case
    view = eval(f"a{chain}", {"a": Buffer(shape, "f16", tile, elem_offset=3)})
    assert np.array_equal(byte_offsets(view), 2 * (offsets + 3))


@pytest.mark.slow
@given(chains(), st.data())
@settings(max_examples=40)
def test_a_spec_reads_the_same_chains(case, data):
    tile, shape, chain, offsets = case
    at = [data.draw(st.integers(0, extent - 1)) for extent in offsets.shape]
    buffers = {
        "a": {"layout": str(tile), "shape": list(shape), "dtype": "f16", "overlap": True},
        "whole": {"view": f"a{chain}"},
        "one": {"view": f"whole[{', '.join(map(str, at))}].flatten()"},
        "right": {"layout": f"S[1] + {offsets[tuple(at)]}", "dtype": "f16"},
        "wrong": {"layout": f"S[1] + {offsets[tuple(at)] + 1}", "dtype": "f16"},
    }
    pairs = {name: {"a": "one", "b": name} for name in ("right", "wrong")}
    results = ls.verify({"buffer": buffers, "equal": pairs}).results
    assert [result.subject for result in results if result.verdict != "proved"] == ["equal.wrong"]


@pytest.mark.slow
@given(chains())
@settings(max_examples=120)
def test_a_cast_reads_the_same_bytes_or_is_refused(case):
    tile, shape, chain, offsets = case
    view = eval(f"a{chain}", {"a": Buffer(shape, "f16", tile)})
    narrow = view.view("u8")
    each_byte = np.stack([2 * offsets, 2 * offsets + 1], -1).reshape(narrow.shape)
    assert np.array_equal(byte_offsets(narrow), each_byte)
    assert np.array_equal(byte_offsets(narrow.view("f16")), 2 * offsets)
    low, high = offsets[..., ::2], offsets[..., 1::2]
    are_pairs = low.shape == high.shape and (high == low + 1).all() and (low % 2 == 0).all()
    try:
        wide = view.view("f32")
    except ls.LayoutError:
        assert not are_pairs or isinstance(tile, ls.ComposeLayout)
    else:
        assert are_pairs
        assert np.array_equal(byte_offsets(wide), 2 * low)


def test_a_view_keeps_strides_where_there_are_some():
    a = Buffer((4, 8), "float16")
    assert a.view(2, -1).layout == a.layout
    assert a.permute(1, 0).layout == ls.parse("S[(8,4):(1,8)]")
    assert a.view("float32").layout == ls.parse("S[(4,4):(4,1)]")
    assert (a[1].shape, a[..., -1].shape, a[1].elem_offset_of([0, 2])) == ((1, 8), (4, 1), 10)
    assert str(a.permute(1, 0).flatten()[1:6].layout).startswith("lambda")


def test_threads_and_replicas_follow_a_view():
    fragment = Buffer((8, 8), "f16", S[(32, 2) : (1 @ ls.laneid, 1)] + R[2 : 1 @ ls.warpid])
    assert fragment.scope == "register"
    turned = np.reshape(locations(fragment.layout), (8, 8)).T
    assert locations(fragment.permute(1, 0).layout) == list(turned.flat)
    assert fragment.view("u32").layout == ls.parse("S[32:1@laneid] + R[2:1@warpid]")
    assert fragment.flatten()[3:8].layout.apply(4) == {"laneid": 3, "m": 1, "warpid": 0}


def test_a_cast_in_tensor_memory_rescales_its_columns():
    tile = Buffer((128, 8), "f16", S[(128, 8) : (1 @ ls.TLane, 1 @ ls.TCol)])
    assert tile.view("f32").layout.span("TCol") == 4
    assert tile.view("f32").view("f16") == tile


def test_local_is_one_threads_storage():
    fragment = Buffer((32, 4), "f32", S[(32, 2, 2) : (1 @ ls.laneid, 1, 4)])
    assert (fragment.local().shape, fragment.local(2, -1).shape) == ((6,), (2, 3))
    assert fragment.local(layout=fragment.layout.storage()).elem_offset_of([3]) == 5


def test_a_swizzle_of_addresses_depends_on_the_base():
    def offset(**keys):
        tile = Buffer((8, 64), "f16", ls.SwizzleLayout(3, 3, 3), swizzles_address=True, **keys)
        return tile[1:].elem_offset_of([0, 0])

    assert (offset(), offset(base=128), offset(elem_offset=64)) == (72, 80, 144)
    assert offset(align=1024) == 72
    with pytest.raises(ls.LayoutError, match="depends on a base"):
        offset(align=128)


def test_another_layout_over_a_swizzle_of_addresses():
    tile = Buffer((8, 64), "f16", ls.SwizzleLayout(3, 3, 3), base=128, swizzles_address=True)
    assert tile.view(8, 64, layout=tile.layout) == tile
    with pytest.raises(ls.LayoutError, match="multiple of 1024"):
        tile.local()


def test_symbolic_views():
    n, ld = ls.symbol("n", 2), ls.symbol("ld", 32)
    a = Buffer((n, 64), "f16", S[(n, 64) : (2 * ld, 1)])
    assert a.view("f32")[1:].permute(1, 0).layout == ls.TileLayout(S[(32, n - 1) : (1, ld)] + ld)
    assert a.flip(0).byte_offset_of([0, 1]).subs(n=5, ld=40) == 2 * (4 * 80 + 1)
    with pytest.raises(ls.LayoutError, match="n = 2"):
        a[:3]


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda a: a.view(5, 7), "cannot hold exactly the 32"),
        (lambda a: a.view(-1, -1), "only one"),
        (lambda a: a.view(-1, 5), "cannot hold"),
        (lambda a: a.view(layout=S[33]), "leaves the buffer's span"),
        (lambda a: a[2:].view(layout=S[16]), "offset 0 is before its first element"),
        (lambda a: a[3 : ls.symbol("k", 0, 2) - 1 : -1], "can be negative"),
        (lambda a: a[0:5], "leaves dimension 0"),
        (lambda a: a[2:2], "empty"),
        (lambda a: a[0, 0, 0], "at most 2 indices"),
        (lambda a: a[::0], "step"),
        (lambda a: a[None], "expand_dims"),
        (lambda a: a[1.5], "integer"),
        (lambda a: a.permute(0, 0), "once"),
        (lambda a: a.flip(2), "no dimension 2"),
        (lambda a: a.squeeze(0), "extent of 1"),
        (lambda a: a.broadcast_to(8, 8), "cannot be broadcast"),
        (lambda a: a.repeat(0), "positive"),
        (lambda a: a.permute(1, 0).view("f32"), "neighbours"),
        (lambda a: a[:, 1:7].view("f32"), "multiple of 2"),
        (lambda a: a[:, :3].view("f32"), "last extent"),
        (lambda a: a.elem_offset_of([4, 0]), "not inside"),
        (lambda a: Buffer((5, 7), "f16", a.layout).flip(), "does not fit"),
        (lambda a: Buffer((4, 8), "f16", "S[4,8]"), "parse"),
        (lambda a: Buffer((4, 8), "f16", scope="texture"), "unknown scope"),
    ],
)
def test_a_view_that_does_not_exist_is_refused(view, message):
    with pytest.raises(ls.LayoutError, match=message):
        view(Buffer((4, 8), "f16"))
