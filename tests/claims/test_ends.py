"""Where a buffer starts and ends, for an address alone and for a view with another layout."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from tests.specs import one_buffer, verdict

pytestmark = pytest.mark.slow

SEEDED = settings(max_examples=40, derandomize=True, deadline=None)


def swizzled(offset, width):
    """Sw<width,1,2>."""
    return offset ^ (offset >> 2 & ((1 << width) - 1) << 1)


def at_address(buffer, address, **keys):
    access = {"buffer": "t", "op": "st", "address": address, "overlap": True, **keys}
    return verdict(buffer | {"access": {"x": access}}, "in-bounds")


@st.composite
def runs(draw):
    """A layout of one dimension, and its offsets."""
    start, count, stride = (
        draw(st.integers(0, 24)),
        draw(st.integers(1, 9)),
        draw(st.integers(1, 3)),
    )
    width = draw(st.integers(0, 2))
    offsets = [swizzled(start + stride * i, width) for i in range(count)]
    if draw(st.booleans()):
        x = f"({start} + {stride} * i)"
        text = f"lambda i: {x} ^ ({x} >> 2 & {((1 << width) - 1) << 1})"
    else:
        text = f"Sw<{width},1,2> o " * bool(width) + f"{start} o {count}:{stride}"
    return ls.parse(text, shape=[count]), offsets


@SEEDED
@given(runs(), st.integers(-3, 3), st.integers(-3, 3), st.integers(0, 2))
def test_another_layout_stays_between_the_first_and_last_elements(parent, below, above, width):
    layout, offsets = parent
    buffer = ls.Buffer([len(offsets)], "f32", layout, elem_offset=5)
    ends = min(offsets) - below, max(offsets) + above
    first, last = (swizzled(max(x, 0), width) for x in ends)
    new = ls.parse(f"Sw<{width},1,2> o {first} o 2:{last - first}")
    if all(min(offsets) <= max(x, 0) <= max(offsets) for x in ends):
        assert buffer.view(2, layout=new).elem_offset_of([0]) == 5 + ends[0]
    else:
        with pytest.raises(ls.LayoutError, match="leaves the buffer's span"):
            buffer.view(2, layout=new)


def test_a_view_cannot_reach_a_neighbour_below_a_lambda():
    high = ls.Buffer([64], "f32", ls.parse("lambda i: 64 + i", shape=[64]))
    assert high.view(8, 8, layout=ls.S[64] + 64).elem_offset_of([0, 0]) == 64
    for view in (lambda: high.view(128, layout=ls.S[128]), high.local):
        with pytest.raises(ls.LayoutError, match="offset 0 is before its first element"):
            view()


def test_a_view_holds_for_every_base_that_a_swizzle_of_addresses_may_have():
    def first_chunk(align):
        row = ls.Buffer([16], "f16", ls.SwizzleLayout(3, 3, 3), align=align, swizzles_address=True)
        return row.view(layout=ls.parse("Sw<3,3,3> o 8:1")), row

    assert first_chunk(128)[0].shape == (8,)
    # Chunks 1 and 6 enclose chunk 2 at an aligned base, but are 3 and 4 beside 0 at base 256.
    layout, inside = ls.parse("Sw<3,3,3> o 8 o 2:40"), ls.parse("Sw<3,3,3> o 16 o 1:1")
    ls.Buffer([2], "f16", layout, align=1024, swizzles_address=True).view(layout=inside)
    with pytest.raises(ls.LayoutError, match="leaves"):
        ls.Buffer([2], "f16", layout, align=128, swizzles_address=True).view(layout=inside)


def test_a_view_of_a_symbolic_swizzle_gets_no_room_from_rounding():
    n = ls.symbol("n", max=4)
    buffer = ls.Buffer([n], "f16", ls.SwizzleLayout(3, 3, 3))
    assert buffer.view(layout=ls.S[n]).shape == (n,)
    with pytest.raises(ls.LayoutError, match="past its last element"):
        buffer.view(layout=ls.S[n + 1])


@SEEDED
@given(st.integers(1, 20), st.integers(0, 6), st.integers(1, 3), st.integers(-2, 1))
def test_an_address_is_held_to_a_symbolic_swizzles_last_element(least, more, stride, past):
    buffer = one_buffer(f"Sw<2,1,2> o n:{stride}")
    buffer["params"] = {"n": {"min": least, "max": least + more}}
    holds = all(
        0 <= (n - 1) * stride + past <= max(swizzled(stride * i, 2) for i in range(n))
        for n in range(least, least + more + 1)
    )
    assert at_address(buffer, f"(n - 1) * {stride} + {past}") == ("proved" if holds else "refuted")


@pytest.mark.parametrize(
    ("layout", "address", "size", "limits"),
    [
        ("(n,64):(64,1)", "i", "64 * n", {"min": 1}),
        ("(64,n):(1,64)", "i ^ (i >> 3 & 56)", "64 * n", {"min": 1}),
        ("n:1", "i ^ (i >> 3 & 56)", "n", {"min": 1, "max": 100_000}),
    ],
)
def test_a_swizzle_of_any_length_holds_its_elements_and_no_more(limits, layout, address, size):
    buffer = one_buffer(f"Sw<3,3,3> o {layout}", "f16", scope="global") | {"params": {"n": limits}}
    assert at_address(buffer, address, **{"for": {"i": size}}) == "proved"
    assert at_address(buffer, address, **{"for": {"i": f"{size} + 1"}}) == "refuted"


def test_no_buffer_is_placed_after_a_rounded_end():
    def follower_is_aligned(layout, assume=(), **keys):
        spec = one_buffer(f"Sw<3,3,3> o {layout}", "f16", **keys)
        tma = {"box": [64], "swizzle": 0}
        spec["buffer"]["u"] = {"layout": "64:1", "dtype": "f16", "after": "t", "tma": tma}
        return verdict(spec | {"params": {"n": {"min": 1, "max": 128}}, "assume": assume}, "tma")

    assert follower_is_aligned("(n,64):(64,1)") == "proved"
    assert follower_is_aligned("n:1", ["n % 64 == 0"]) == "proved"
    assert follower_is_aligned("n:1", ["n <= 8"], capacity="n") == "refuted"
    with pytest.raises(ls.LayoutError, match="give t a capacity"):
        follower_is_aligned("n:1", ["n <= 8"])
