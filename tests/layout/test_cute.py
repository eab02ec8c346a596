"""CuTe's algebra, against the functions that its layouts stand for."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt import cute
from tests.maps import add, has_strides, locations

extents = st.sampled_from([1, 2, 2, 3, 4, 6])
strides = st.sampled_from([0, 1, 1, 2, 2, 3, 4, 6, 8, 12, 24])
leaves = st.builds(cute.Layout, extents, strides)
layouts = st.recursive(
    leaves,
    lambda modes: st.lists(modes, min_size=1, max_size=3).map(lambda ms: cute.make_layout(*ms)),
    max_leaves=3,
)


def flat(nested):
    return [x for item in nested for x in flat(item)] if isinstance(nested, tuple) else [nested]


def value(layout, index):
    *pairs, (_, last) = zip(flat(layout.shape), flat(layout.stride), strict=True)
    total = 0
    for extent, stride in pairs:
        index, digit = divmod(index, extent)
        total += digit * stride
    return total + index * last


def values(layout):
    return [value(layout, index) for index in range(layout.size())]


def attempt(operation, *args):
    try:
        return operation(*args)
    except ls.InexactError:
        return None


@given(layouts)
def test_calling_printing_and_tiles(layout):
    assert [layout(index) for index in range(layout.size())] == values(layout)
    assert layout.cosize() == max(values(layout)) + 1
    assert cute.parse(str(layout)) == layout
    by_row = product(*(range(mode.size()) for mode in layout.modes))
    assert locations(layout.to_tile()) == [{add([("m", layout(at))])} for at in by_row]


@given(layouts)
def test_coalesce(layout):
    assert values(cute.coalesce(layout)) == values(layout)
    assert len(flat(cute.coalesce(layout).shape)) <= len(flat(layout.shape))


@pytest.mark.slow
@given(layouts, layouts)
@settings(max_examples=250)
def test_composition_is_exact_and_complete(a, b):
    wanted = [value(a, index) for index in values(b)]
    if found := attempt(cute.composition, a, b):
        assert values(found) == wanted
        assert not isinstance(b.shape, tuple) or found.mode_sizes == b.mode_sizes
    else:
        cuts = [cute.make_layout(*b.modes[: k + 1]).size() for k in range(len(b.modes))]
        assert not has_strides([add([("m", x)]) for x in wanted], cuts)
    text = ls.parse(f"composition({a}, {b})")
    by_row = list(product(*map(range, b.mode_sizes)))
    offsets = [text.apply(*at, shape=b.mode_sizes).get("m", 0) for at in by_row]
    assert offsets == [value(a, b(at)) for at in by_row]


@given(layouts, st.integers(1, 100))
@settings(max_examples=200)
def test_a_complement_fills_the_gaps_once(layout, size):
    if rest := attempt(cute.complement, layout, size):
        filled = sorted(x + y for x in set(values(layout)) for y in values(rest))
        assert filled == list(range(len(filled)))
        assert len(filled) >= size
        assert values(rest) == sorted(values(rest))


@given(layouts)
@settings(max_examples=200)
def test_inverses(layout):
    right, left = cute.right_inverse(layout), attempt(cute.left_inverse, layout)
    assert [value(layout, x) for x in values(right)] == list(range(right.size()))
    if left:
        assert [value(left, x) for x in values(layout)] == list(range(layout.size()))
    if sorted(values(layout)) == list(range(layout.size())):
        assert right.size() == left.size() == layout.size()


@pytest.mark.slow
@given(layouts, layouts)
@settings(max_examples=200)
def test_divide_rearranges_and_product_repeats(a, b):
    if divided := attempt(cute.logical_divide, a, b):
        assert sorted(values(divided)) == sorted(values(a))
        assert values(divided.modes[0]) == [value(a, x) for x in values(b)]
    if repeated := attempt(cute.logical_product, a, b):
        assert values(repeated.modes[0]) == values(a)
        assert len(set(values(repeated))) == len(set(values(a))) * len(set(values(b)))


@pytest.mark.parametrize(
    ("operation", "args", "expected"),
    [
        (cute.composition, ["(6,2):(8,2)", "(4,3):(3,1)"], "((2,2),3):((24,2),8)"),
        (cute.composition, ["(16,16):(16,1)", (4, None)], "(4,16):(16,1)"),
        (cute.composition, [ls.SwizzleLayout(3, 3, 3), "512:1"], "Sw<3,3,3> o 0 o 512:1"),
        (cute.complement, ["(2,2):(1,6)", 24], "(3,2):(2,12)"),
        (cute.coalesce, ["(2,(1,6)):(1,(6,2))", (1, 1)], "(2,6):(1,2)"),
        (cute.logical_divide, ["(8,64):(64,1)", (4, 16)], "((4,2),(16,4)):((64,256),(1,16))"),
        (cute.logical_product, ["(2,2):(4,1)", 6], "((2,2),(2,3)):((4,1),(2,8))"),
        (
            cute.tile_to_shape,
            ["Sw<3,3,3> o (8,64):(64,1)", (64, 64)],
            "Sw<3,3,3> o 0 o ((8,8),(64,1)):((64,512),(1,0))",
        ),
        (
            cute.tile_to_shape,
            ["(8,64):(72,1)", (16, 128, 3), (2, 1, 3)],
            "((8,2),(64,2),(1,3)):((72,1152),(1,576),(0,2304))",
        ),
    ],
)
def test_examples(operation, args, expected):
    assert str(operation(*(cute.parse(x) if isinstance(x, str) else x for x in args))) == expected


def test_symbolic_strides_and_sizes():
    n, ld = ls.symbol("n"), ls.symbol("ld")
    divided = cute.logical_divide(cute.Layout((16 * n, 64), (ld, 1)), (16, 8))
    assert divided == cute.Layout(((16, n), (8, 8)), ((ld, 16 * ld), (1, 8)))
    assert cute.right_inverse(cute.Layout((ld, n), (n, 1))) == cute.Layout((n, ld), (ld, 1))


@pytest.mark.parametrize(
    ("operation", "args", "message"),
    [
        (cute.composition, ["(6,2):(1,7)", "(3,2):(2,3)"], r"at \(2, 1\) it is 8"),
        (cute.composition, ["(4,4):(4,1)", "2:-1"], "negative index"),
        (cute.composition, ["8:1", "Sw<1,1,1> o 8:1"], "only the first"),
        (cute.complement, ["(2,2):(2,3)", 12], "no complement"),
        (cute.left_inverse, ["(4,2):(1,0)"], "no left inverse"),
        (cute.right_inverse, ["Sw<1,1,1> o 8:1"], "no swizzle"),
        (cute.logical_divide, ["10:1", 4], "pad the layout"),
        (cute.tile_to_shape, ["(8,64):(64,1)", (12, 64)], "do not fill"),
        (cute.coalesce, [7], "expected a cute.Layout"),
    ],
)
def test_no_near_miss(operation, args, message):
    with pytest.raises(ls.LayoutError, match=message):
        operation(*(cute.parse(x) if isinstance(x, str) else x for x in args))
