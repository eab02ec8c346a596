"""Elimination over GF(2), and linear layouts turned round."""

import random

import pytest

import layoutsmt as ls
from layoutsmt.expr import gf2
from layoutsmt.layout.axis import AXES
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.linear import LinearLayout
from tests.triton_maps import holds

M, LANE, WARP = (AXES[name] for name in ("m", "laneid", "warpid"))


def matrices():
    rng = random.Random(0)
    return [[rng.randrange(16) for _ in range(rng.randint(0, 7))] for _ in range(200)]


def test_elimination_agrees_with_listing_every_choice():
    for columns in matrices():
        span = gf2.Span.of(columns)
        reached = {gf2.combine(columns, choice) for choice in range(1 << len(columns))}
        assert len(reached) == 1 << gf2.rank(columns)
        assert {x for x in range(16) if x in span} == reached
        assert all(gf2.combine(columns, span.solve(x)) == x for x in reached)
        assert not any(gf2.combine(columns, choice) for choice in span.kernel)
        assert gf2.rank(span.kernel) == len(columns) - gf2.rank(columns)
        assert (gf2.inverse(columns, 4) is None) == (gf2.rank(columns) < 4)


def test_the_expression_is_the_product_of_the_matrix():
    for columns in matrices():
        for x in range(1 << len(columns)):
            assert gf2.xor_sum([(columns, x)]) == gf2.combine(columns, x)


@pytest.mark.slow
def test_lowering_keeps_every_replica_of_every_element():
    rng = random.Random(1)
    for _ in range(150):
        columns = [*gf2.units(6), *(rng.choice([0, 0, rng.randrange(64)]) for _ in range(2))]
        for _ in range(rng.choice([0, 0, 1, 4])):
            i, j = rng.sample(range(8), 2)
            columns[i] ^= columns[j]
        rng.shuffle(columns)
        spread = ((M, tuple(columns[:2])), (LANE, tuple(columns[2:7])), (WARP, (columns[7],)))
        linear = LinearLayout((4, 1, 16), rng.choice([spread, ((M, tuple(columns)),)]))
        bases = {axis.name: list(map(linear.coordinates, x)) for axis, x in linear.bases}
        assert holds(Buffer(linear.shape, "f16", linear.lowered()), bases), linear


@pytest.mark.parametrize(
    ("bases", "text"),
    [
        (((M, (4, 8, 1, 2)),), "S[(4, 4):(1, 4)]"),
        (((M, (1, 2, 5, 10)),), "ComposeLayout(0, 2, 2, TileLayout(S[(4, 4):(4, 1)]))"),
        (((M, (5, 10, 4, 8)),), "ComposeLayout(0, 2, 2, TileLayout(S[(4, 4):(4, 1)]), False)"),
        (((M, (1, 2)), (LANE, (4, 0, 8))), "S[(2, 2, 4):(4@laneid, 1@laneid, 1)] + R[2:2@laneid]"),
    ],
)
def test_strides_and_swizzles_are_found(bases, text):
    assert LinearLayout((4, 4), bases).lowered() == ls.parse(text)


def test_what_no_swizzle_gives_is_a_function():
    assert isinstance(LinearLayout((4, 4), ((M, (1, 2, 6, 9)),)).lowered(), FunctionLayout)


@pytest.mark.parametrize(
    ("shape", "bases", "cause"),
    [
        ((4, 3), (1,), "power of two"),
        ((4, 4), (16,), "outside the shape"),
        ((4, 4), (1, 2, 4, 4), r"no location holds element \(2, 0\)"),
        ((1 << 50,), (), "too large"),
    ],
)
def test_bad_bases_are_refused(shape, bases, cause):
    with pytest.raises(ls.LayoutError, match=cause):
        LinearLayout(shape, ((M, bases),)).lowered()
