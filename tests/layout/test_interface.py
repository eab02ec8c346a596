"""Whatever `parse` returns has the methods of `BaseLayout`, and they agree with each other."""

import pytest

import layoutsmt as ls
from layoutsmt.layout.base import BaseLayout

SHAPE = (8, 64)
SWIZZLED = ls.parse("Sw<3,3,3> o (8,64):(64,1)")
ROTATED = "lambda r, c: 64 * r + (c + r) % 64"


@pytest.mark.parametrize(
    "text", ["(8,64):(72,1)", "Sw<3,3,3>", "Sw<3,3,3> o (8,64):(64,1)", ROTATED]
)
def test_every_kind_of_layout_has_the_common_interface(text):
    layout = ls.parse(text, shape=SHAPE)
    assert isinstance(layout, BaseLayout)
    assert (layout.axes, layout.size()) == ((ls.m,), 512)
    places = [layout.apply(x) for x in range(512)]
    assert layout.apply(1, 9, shape=SHAPE) == places[73]
    assert layout.span() == layout.span("m") == 1 + max(place["m"] for place in places)
    assert layout.span("laneid") == 1
    assert list(map(layout.canonicalize().apply, range(512))) == places


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lambda r, c: c + r * 64", ls.parse("S[512:1]")),
        ("lambda r, c: 64 * r + (c ^ 8 * r)", SWIZZLED.canonicalize()),
    ],
)
def test_a_lambda_canonicalizes_to_the_strides_and_swizzle_that_it_equals(text, expected):
    assert ls.parse(text, shape=SHAPE).canonicalize() == expected


@pytest.mark.parametrize("text", [ROTATED, "lambda r, c: 64 * r + c + (r == 7 and c == 62)"])
def test_a_lambda_that_no_strides_give_is_its_own_canonical_form(text):
    layout = ls.parse(text, shape=SHAPE)
    assert layout.canonicalize() is layout
    with pytest.raises(ls.LayoutError, match="unknown target"):
        layout.canonicalize(target="rocm")
