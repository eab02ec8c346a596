"""Index maps, against calling the same lambda on numbers."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls

OUTPUTS = [
    *("i", "j", "i // 2", "i % 2", "j // 4", "j % 4", "j // 2 % 2", "j % 2", "(i + 3) // 4"),
    *("(i + 3) % 4", "7 * i + j", "8 * i + 6 - j", "j ^ i", "(i + j) % 7", "3 * j % 7", "i >> 1"),
    *("(5 * i + j) // 4", "(5 * i + j) % 4", "i * j", "i - 1"),
]
lambdas = st.lists(st.sampled_from(OUTPUTS), min_size=1, max_size=4).map(
    lambda outputs: f"lambda i, j: [{', '.join(outputs)}]"
)
A, B = ls.symbol("a", 0), ls.symbol("b", 0)


def number(x, **values):
    return x if isinstance(x, int) else x.subs(**values)


@pytest.mark.slow
@given(lambdas, st.tuples(st.integers(1, 5), st.integers(1, 7)), st.booleans(), st.randoms())
@settings(max_examples=200)
def test_a_map_is_proved_exactly_if_it_is_injective(text, shape, as_text, rng):
    function, inputs = eval(text), list(product(*map(range, shape)))
    sources = {tuple(function(*at)): at for at in inputs}
    if len(sources) < len(inputs) or np.min(list(sources)) < 0:
        with pytest.raises(ls.LayoutError, match=r"not injective|outside|must be"):
            ls.layout_transform(shape, text if as_text else function)
        return
    proved = ls.layout_transform(shape, text if as_text else function)
    assert proved.shape == tuple(np.max(list(sources), axis=0) + 1)
    expected = np.full(proved.shape, -1)
    expected[tuple(np.transpose(list(sources)))] = range(len(inputs))
    assert np.array_equal(proved.apply(np.arange(len(inputs)).reshape(shape), -1), expected)
    for place in (rng.choice(list(sources)), tuple(map(rng.randrange, proved.shape))):
        assert proved.inverse(*place) == sources.get(place)
        assert proved.is_padding(*place) == (place not in sources)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ([6], lambda i: (i // 4, i % 4)),
        ([50], lambda i: ((i + 5) // 16, (i + 5) % 16)),
        ([5, 6], lambda i, j: divmod(6 * i + j, 4)),
        ([4, 16], lambda i, j: (i, (j // 4 ^ i) * 4 + j % 4)),
        ([4, 5], lambda i, j: (i, (i + 3 * j) % 7)),
        ([1, 6], lambda i, j: (i + j // 4, j % 4)),
        ([4, 5], lambda i, j: (2 * j + 1, 3 - i)),
        ([3, 4, 2], lambda *at: (at[1] >> 1, 12 * at[0] + 4 * at[2] + (at[1] & 1))),
    ],
)
def test_the_formulas_for_the_inverse_and_the_padding(shape, function):
    proved = ls.layout_transform(shape, function)
    inverse, padding = proved.inverse(A, B), proved.is_padding(A, B)
    sources = {function(*at): at for at in product(*map(range, shape))}
    for a, b in product(*map(range, proved.shape)):
        assert number(padding, a=a, b=b) == ((a, b) not in sources)
        found = tuple(number(x, a=a, b=b) for x in inverse)
        assert found == sources.get((a, b), found)


def test_symbolic_shapes():
    n, m = ls.symbol("n"), ls.symbol("m")
    blocks = ls.layout_transform([n], "T.index_map(lambda i: (i // 4, i % 4))")
    assert [number(x, n=9) for x in blocks.shape] == [3, 4]
    assert [blocks.is_padding(2, 1).subs(n=size) for size in (9, 10)] == [1, 0]
    fused = ls.layout_transform([n, m], lambda i, j: i * m + j)
    assert (fused.inverse(A), fused.is_padding(A)) == ((A // m, A % m), 0)
    with pytest.raises(ls.LayoutError, match=r"with n = 101, \(0\) and \(100\) both"):
        ls.layout_transform([n], lambda i: i % 100)


def test_a_pad_value_must_fit_the_array():
    with pytest.raises(ls.LayoutError, match="cannot hold"):
        ls.layout_transform([2], lambda i: 2 * i).apply([1, 2], pad_value=0.5)


def test_a_view_through_a_map():
    blocked = ls.layout_transform([6, 8], lambda i, j: (j // 4, i, j % 4))
    view = blocked.view(ls.Buffer(blocked.shape, "f32"))
    assert view.layout == ls.parse("S[(6,2,4):(4,24,1)]")


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda i: 1 if i == 0 else i, {}, "cannot branch"),
        (lambda i: min(i, 3), {}, "cannot branch"),
        (lambda i: [3, 1, 2, 0][i], {}, "cannot branch"),
        (lambda i: i / 2, {}, "write //"),
        (lambda i: i // -1, {}, "divisor"),
        (lambda i: 8 // i, {}, "divisor"),
        (lambda i: i * 0.5, {}, "integer"),
        (lambda i, j: i, {}, "function of 1 coordinates"),
        (lambda i: i, {"out_shape": [3]}, r"\(3\) maps to \(3\), which is outside"),
        (lambda i: i, {"out_shape": [2, 2]}, "gives 1 coordinates"),
    ],
)
def test_a_bad_map_is_refused(function, keys, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.layout_transform([4], function, **keys)


def test_an_inverse_with_no_formula_still_answers_for_one_place():
    squares = ls.layout_transform([9], lambda i: i * i)
    assert (squares.inverse(49), squares.inverse(50)) == ((7,), None)
    with pytest.raises(ls.InexactError, match="no formula"):
        squares.inverse(A)


@pytest.mark.slow
@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(-2, 1))
@settings(max_examples=25)
def test_concat_stack_and_split_agree_with_numpy(lengths, axis):
    rng = np.random.default_rng(0)
    parts = [rng.random((n, 2) if axis % 2 == 0 else (2, n)) for n in lengths]
    whole, joined = np.concatenate(parts, axis), ls.concat(parts, axis)
    assert np.array_equal(joined.join(parts), whole)
    piece, at = joined.source(*np.subtract(whole.shape, 1))
    assert parts[piece][at] == whole[-1, -1]
    assert ls.split(whole.shape, np.cumsum(lengths)[:-1], axis) == joined
    same = [parts[0] + k for k in lengths]
    assert np.array_equal(ls.stack(same, axis).join(same), np.stack(same, axis))


def test_the_pieces_of_a_swizzled_buffer():
    tile = ls.Buffer((8, 64), "f16", ls.SwizzleLayout(3, 3, 3))
    assert ls.split(tile, 4, axis=1).views(tile)[1] == tile[:, 16:32]


def test_partitions_of_ones_own_and_of_any_size():
    n = ls.symbol("n")

    def pieces(*functions):
        return ls.Partition(ls.layout_transform([n], f, out_shape=[2 * n]) for f in functions)

    assert pieces(lambda i: 2 * i, lambda i: 2 * i + 1).shape == (2 * n,)
    assert ls.concat([(n, 4), (3, 4)]).shape == (n + 3, 4)
    with pytest.raises(ls.LayoutError, match="pieces 0 and 1 both cover"):
        pieces(lambda i: 2 * i, lambda i: n + i)
    with pytest.raises(ls.LayoutError, match="cover only n of"):
        pieces(lambda i: 2 * i)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ls.concat([(2, 3), (2, 4)]), "differ only in dimension 0"),
        (lambda: ls.concat([]), "1 to 256 pieces"),
        (lambda: ls.stack([(2,), (3,)]), "the same"),
        (lambda: ls.split((10,), 4), "does not divide"),
        (lambda: ls.split((10,), [6, 4]), "positive"),
    ],
)
def test_a_bad_partition_is_refused(make, message):
    with pytest.raises(ls.LayoutError, match=message):
        make()
