"""Each operation's law, against enumeration. Where there is no answer, none exists."""

from itertools import pairwise, product
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt import R, S, TileLayout
from tests.maps import add, by_thread, has_strides, is_injective, locations
from tests.random_layouts import groupable_shapes, layouts, shapes, shard_of, tiles

few = settings(max_examples=150)


def at(layout, shape):
    """The sets of points, as an array of that shape."""
    array = np.empty(prod(shape), object)
    array[:] = locations(layout)
    return array.reshape(shape)


@given(layouts())
def test_canonicalize_keeps_the_map_and_is_idempotent(layout):
    canonical = layout.canonicalize()
    assert locations(canonical) == locations(layout)
    assert canonical.canonicalize() == canonical


@given(tiles(axes=["m", "laneid", "wid_in_wg", "wgid"]) | tiles(axes=["tid_in_wg", "wgid"]))
def test_fusing_keeps_each_element_in_its_thread(layout):
    try:
        scope = layout.canonicalize().get_scope()
    except ls.LayoutError:
        with pytest.raises(ls.LayoutError, match="chain"):
            layout.canonicalize("cuda")
        return
    fused = layout.canonicalize("cuda")
    assert by_thread(fused) == by_thread(layout)
    assert scope is None or sum(axis.is_thread() for axis in fused.axes) == 1


@pytest.mark.slow
@given(layouts(), st.data())
@few
def test_group(layout, data):
    shape = data.draw(shapes(layout.size()))
    try:
        grouped, seps = layout.group(shape)
    except ls.InexactError:
        # Otherwise the map would be a sum of one layout for each dimension.
        points = [min(each, key=sorted) for each in locations(without_replica(layout))]
        assert not has_strides(points, cuts=[prod(shape[d:]) for d in range(len(shape))])
        return
    assert locations(grouped) == locations(layout)
    sizes = [prod(it.extent for it in shard_of(grouped)[a:b]) for a, b in pairwise(seps)]
    assert tuple(sizes) == shape


def without_replica(layout):
    tile = getattr(layout, "tile_layout", layout)
    return TileLayout.from_iters(tile.shard, offset=tile.offset)


@st.composite
def operands(draw, **keys):
    inner, outer, rank = (
        draw(tiles(**keys)),
        draw(tiles(most_iters=2, **keys)),
        draw(st.integers(1, 2)),
    )
    return inner, outer, draw(groupable_shapes(outer, rank)), draw(groupable_shapes(inner, rank))


def combined(inner, outer, outer_shape, inner_shape, scales):
    start = [(str(axis), x) for axis, x in outer.offset.items()]
    steps = at(TileLayout.from_iters(outer.shard, outer.replica), outer_shape)
    places = at(inner, inner_shape)
    shape = np.multiply(outer_shape, inner_shape)
    return [
        {
            add(point, [(axis, x * scales.get(axis, 1)) for axis, x in step], start)
            for point in places[tuple(np.mod(c, inner_shape))]
            for step in steps[tuple(np.floor_divide(c, inner_shape))]
        }
        for c in product(*map(range, shape))
    ]


@pytest.mark.slow
@given(operands(least=1))
@few
def test_tile(case):
    inner, *rest = case
    points = set().union(*locations(inner))
    moving = [it for it in inner.shard + inner.replica if it.extent > 1]
    axes = {str(it.axis) for it in moving} | ({"m"} if inner.size() == 1 else set())
    spans = {axis: 1 + max(dict(point).get(axis, 0) for point in points) for axis in axes}
    whole = inner.tile(*rest)
    assert locations(whole) == combined(*case, spans)
    assert is_injective(whole) or not (is_injective(inner) and is_injective(rest[0]))


@pytest.mark.slow
@given(operands())
@few
def test_direct_sum(case):
    assert locations(case[0].direct_sum(*case[1:])) == combined(*case, {})


@pytest.mark.slow
@given(operands(least=1))
@few
def test_the_recognisers_undo_tile(case):
    inner, outer, outer_shape, inner_shape = case
    whole, shape = inner.tile(*case[1:]), np.multiply(outer_shape, inner_shape)
    found_outer = inner.is_tile_inner(whole, shape, inner_shape)
    assert locations(inner.tile(found_outer, outer_shape, inner_shape)) == locations(whole)
    found_inner = outer.is_tile_outer(whole, shape, outer_shape)
    assert locations(found_inner.tile(*case[1:])) == locations(whole)


@pytest.mark.slow
@given(operands())
@few
def test_the_recognisers_undo_direct_sum(case):
    right, left, left_shape, right_shape = case
    whole, shape = right.direct_sum(*case[1:]), np.ravel([left_shape, right_shape], "F")
    assert locations(right.is_direct_sum_right(whole, shape, right_shape)) == locations(left)
    assert locations(left.is_direct_sum_left(whole, shape, left_shape)) == locations(right)


@pytest.mark.slow
@given(operands(), st.data())
@few
def test_a_recogniser_gives_no_near_miss(case, data):
    inner, outer, outer_shape, inner_shape = case
    whole, shape = inner.tile(*case[1:]), np.multiply(outer_shape, inner_shape)
    shard = list(whole.shard)
    k = data.draw(st.integers(0, len(shard) - 1))
    shard[k] = ls.Iter(
        shard[k].extent, shard[k].stride + data.draw(st.integers(0, 2)), shard[k].axis
    )
    bent = TileLayout.from_iters(shard, whole.replica[data.draw(st.integers(0, 1)) :], whole.offset)
    if found := inner.is_tile_inner(bent, shape, inner_shape):
        assert locations(inner.tile(found, outer_shape, inner_shape)) == locations(bent)
    if found := outer.is_tile_outer(bent, shape, outer_shape):
        assert locations(found.tile(*case[1:])) == locations(bent)


@pytest.mark.parametrize(
    ("inner", "whole", "outer"),
    [
        ("S[32:1@laneid]", "S[128:1@tx]", "S[4:1@warpid]"),
        ("S[128:1@tid_in_wg]", "S[256:1@tx]", "S[2:1@wgid]"),
        ("S[32:1@laneid]", "S[128:1@tid_in_wg]", "S[4:1@wid_in_wg]"),
        ("S[4:1@wid_in_wg]", "S[8:1@warpid]", "S[2:1@wgid]"),
        ("S[(4,32):(1@wid_in_wg,1@laneid)]", "S[384:1@tx]", "S[3:1@wgid]"),
        ("S[32:1@laneid]", "S[64:1@tx] + 1@tx", None),
    ],
)
def test_thread_axes_split_for_cuda(inner, whole, outer):
    inner, whole = ls.parse(inner), ls.parse(whole)
    shapes = [whole.size()], [inner.size()]
    assert inner.is_tile_inner(whole, *shapes) is None
    assert inner.is_tile_inner(whole, *shapes, target="cuda") == (outer and ls.parse(outer))


@pytest.mark.slow
@given(layouts(), st.data())
@settings(max_examples=300)
def test_slice(layout, data):
    shape = data.draw(shapes(layout.size()))
    begins = [data.draw(st.integers(0, extent - 1)) for extent in shape]
    region = [(b, data.draw(st.integers(b + 1, e))) for b, e in zip(begins, shape, strict=True)]
    box = tuple(slice(*bounds) for bounds in region)
    if found := layout.slice(shape, region):
        assert locations(found) == list(at(layout, shape)[box].flat)
        return
    assert not has_strides([min(each) for each in at(without_replica(layout), shape)[box].flat])
    with pytest.raises(ls.InexactError):
        layout.slice(shape, region, explain=True)


def halves(layout, count):
    return [
        {add([(a, x * count if a == "m" else x) for a, x in point], [("m", k)]) for point in points}
        for points in locations(layout)
        for k in range(count)
    ]


@given(layouts(), st.sampled_from([1, 2, 4]))
def test_unpack_and_pack_keep_the_bytes(layout, count):
    narrow = layout.unpack(count)
    assert locations(narrow) == halves(layout, count)
    assert locations(narrow.pack(count)) == locations(layout)
    try:
        assert halves(layout.pack(count), count) == locations(layout)
    except ls.InexactError:
        assert count > 1


@given(tiles())
def test_storage_is_the_memory_part(layout):
    def in_memory(tile):
        return {dict(point).get("m", 0) for point in set().union(*locations(tile))}

    assert in_memory(layout.storage()) == in_memory(layout)
    assert not layout.storage().has_thread_axis()


@given(layouts(), st.data())
def test_permutations_transpose(layout, data):
    sizes = [it.extent for it in shard_of(layout)]
    order = data.draw(st.permutations(range(len(sizes))))
    assert locations(layout.permute_dims(order)) == list(at(layout, sizes).transpose(order).flat)
    grouped, seps = layout.group(shape := data.draw(groupable_shapes(layout, 2)))
    assert locations(grouped.permute_by_groups(seps, [1, 0])) == list(at(layout, shape).T.flat)


@pytest.mark.slow
@given(layouts())
@few
def test_verify_well_formed(layout):
    points = [dict(point) for point in set().union(*locations(layout))]
    fits = all(
        min(point.values(), default=0) >= 0 and point.get("laneid", 0) < 32 for point in points
    )
    assert layout.verify_well_formed() == (fits and is_injective(layout))


def test_a_bare_swizzle_takes_the_size_of_the_shape():
    swizzle = ls.SwizzleLayout(3, 3, 3)
    whole = swizzle.tile_to([16, 128], [8, 64])
    assert whole == ls.ComposeLayout(swizzle, TileLayout(S[(2, 8, 2, 64) : (1024, 64, 512, 1)]))
    assert locations(swizzle.is_tile_inner(whole, [16, 128], [8, 64])) == locations(
        TileLayout(S[4])
    )
    assert swizzle.slice([32, 64], [(8, 9), (0, 8)]).apply(3) == {"m": 515}
    assert swizzle.compatible_with_shape([3, 5])


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("S[8,4]", (True, False, False, True)),
        ("S[(128,8):(1@P,1@F)]", (False, True, False, True)),
        ("S[8:1@laneid]", (False, True, True, False)),
        ("S[8:1@TCol]", (True, False, False, True)),
        ("Sw<3,3,3> o 512:1", (False, False, False, True)),
    ],
)
def test_predicates(text, answers):
    layout = ls.parse(text)
    tests = layout.is_trivial, layout.is_trainium, layout.has_thread_axis, layout.has_memory_axis
    assert tuple(test() for test in tests) == answers
    assert layout.compatible_with_shape([1, layout.size()])
    assert layout.compatible_with_shape([3]) == isinstance(layout, ls.ComposeLayout)


def test_an_axis_of_ones_own():
    slot, quad = ls.Axis("slot", limit=4), ls.Axis("quad", "thread", "warp")
    assert TileLayout(S[(4, 8) : (1 @ slot, 1)]).verify_well_formed()
    assert not ls.parse("S[(5,8):(1@slot,1)]", axes=[slot]).verify_well_formed()
    assert ls.parse("S[5:2@slot]", axes=[slot]).span("slot") == 9
    threads = TileLayout(S[(2, 4) : (1 @ ls.warpid, 1 @ quad)])
    assert threads.canonicalize("cuda") == threads


PADDED = TileLayout(S[(4, 8) : (9, 1)] + R[2:64])


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: PADDED.group([2, 8]), "has 16 elements, but the layout has 32"),
        (lambda: TileLayout(S[(2, 3) : (1, 2)]).group([3, 2]), "cannot be grouped"),
        (lambda: PADDED.pack(2), "9 is no multiple of 2"),
        (lambda: PADDED.pack(0), "at least 1"),
        (lambda: ls.SwizzleLayout(0, 1, 1).pack(2), "would split"),
        (lambda: ls.SwizzleLayout(3, 3, 3).unpack(3), "power of two"),
        (lambda: PADDED.slice([4, 8], [(0, 5), (0, 8)]), "not inside the shape"),
        (lambda: PADDED.slice([4, 8], [(0, 4)]), "each of the 2 dimensions"),
        (lambda: PADDED.tile_to([6, 8], [4, 8]), "does not divide"),
        (lambda: PADDED.tile(ls.SwizzleLayout(0, 1, 1), [2, 2], [4, 8]), "only the inner"),
        (lambda: PADDED.tile("S[4]", [2, 2], [4, 8]), "expected a tile"),
        (lambda: PADDED.tile(PADDED, [32], [4, 8]), "differ in rank"),
        (lambda: PADDED.permute_dims([0, 0]), "each of 0 to 1 once"),
        (lambda: PADDED.permute_by_groups([0, 1], [0]), "from 0 to 2"),
        (lambda: PADDED.canonicalize("rocm"), "unknown target"),
        (lambda: ls.parse("S[(2,2):(1@tx,1@laneid)]").verify_well_formed(), "chain"),
        (lambda: ls.Axis("laneid"), "built in"),
    ],
)
def test_an_operation_with_no_answer_says_why(operation, message):
    with pytest.raises(ls.LayoutError, match=message):
        operation()
