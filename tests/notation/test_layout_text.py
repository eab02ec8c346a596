from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.errors import InexactError
from layoutsmt.notation.printing import rewritten

SWIZZLED = ls.ComposeLayout(3, 3, 3, ls.TileLayout(ls.S[8, 64]))


@pytest.mark.parametrize(
    "text",
    [
        "Sw<3,3,3> o (8,64):(64,1)",
        "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)",
        "\ufeff sw < 3, 3, 3 >\r\n o\t( 8 , 64 ) : ( 64 , 1 ) ",
        "Swizzle<3,3,3> ∘ (8,2*32):((60+4),1)",
        "S<3,3,3> o 0 o (8,64):(64,1)",
        "Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)",
        "smem_ptr[16b](unset) o Sw<3,3,3> o _0 o (_8,_64):(_64,_1)",
        "ComposeLayout(3, 3, 3, TileLayout(S[8, 64]))",
        "T.ComposeLayout(T.SwizzleLayout(3, 3, 3, swizzle_inner=True), T.TileLayout(T.S[8, 64]))",
        'ComposeLayout(3, 3, 3, TileLayout.from_iters([Iter(8, 64, "m"), Iter(64, 1, m)]))',
        "ComposeLayout(3, 3, 3, S[(8, 64):(64 @ Axis.m, 1)] + 2 - 2)",
    ],
)
def test_spellings_of_one_layout(text):
    assert ls.parse(text) == SWIZZLED


def test_cute_splits_a_mode_with_its_leftmost_part_fastest():
    layout = ls.parse("((2,(3,2)),4):((1,(_-10,100)),1000)")
    for row, column in product(range(12), range(4)):
        offset = row % 2 - 10 * (row // 2 % 3) + 100 * (row // 6) + 1000 * column
        assert layout.apply(row, column, shape=(12, 4)) == {"m": offset}


def test_cute_without_strides_is_column_major():
    assert ls.parse("(8,64)") == ls.parse("S[(8,64):(1,8)]")


def test_a_negative_shift_swizzles_the_high_field():
    assert ls.parse("Sw<3,3,-3> o 512:1").apply(8) == {"m": 72}


def test_the_dsls_ambiguous_swizzle_needs_its_units():
    text = "S<3,4,3> o 0 o (8,64):(64,1)"
    with pytest.raises(ls.LayoutError, match="swizzle_units"):
        ls.parse(text, dtype="f16")
    assert ls.parse(text, dtype="f16", swizzle_units="bytes") == SWIZZLED
    assert ls.parse(text, dtype="i8") == ls.parse(text, swizzle_units="elements") != SWIZZLED


def test_a_lambda_is_a_layout():
    layout = ls.parse("lambda r, c: r*64 + (c ^ r % 8 * 8)", shape=(8, 64))
    assert [layout.apply(x) for x in range(512)] == [SWIZZLED.apply(x) for x in range(512)]
    assert (layout.size(), layout.span()) == (512, 512)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(8,64):(64,1", "at its end"),
        ("(8,64);(64,1)", "column 7"),
        ("((8,8),4):(8,1)", "nested like the extents"),
        ("Sw<3,3,3> o Sw<1,1,1> o 8:1", "lambda"),
        ("4 o Sw<3,3,3> o 8:1", "lambda"),
        ("Sw<1,0,3> o smem_ptr[16b](unset) o 64:1", "split"),
        ("(" * 40 + "8" + ")" * 40, "nested too deeply"),
        ("S[8:1@lane]", "did you mean 'laneid'"),
        ("TileLayout(S[8:1]) + 3", "inside TileLayout"),
        ("TileLayout(S[8:1], 3)", "wrong arguments"),
        ("S[open('x'):1]", "unknown layout constructor"),
        ("lambda r: r", "shape"),
        ("8" * 30_000, "too long"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_text_names_its_cause(text, cause):
    with pytest.raises(ls.LayoutError, match=cause):
        ls.parse(text)


WORDS = (
    "( ) ( ) , , : 8 1 _2 - + @ o Sw<3,3,3> S[ ] R[ TileLayout( ComposeLayout( m tx { } 'a' 1.5 *"
)


@pytest.mark.slow
@given(st.lists(st.sampled_from(WORDS.split()), max_size=12).map(" ".join))
@settings(max_examples=1000)
def test_any_text_gives_a_layout_that_reads_back_or_a_layout_error(text):
    try:
        layout = ls.parse(text)
    except ls.LayoutError:
        return
    assert ls.parse(str(layout)) == layout


@pytest.mark.parametrize("layout", ["Sw<2,1,-3> o 0 o", "Sw<2,1,3> o 6 o", "6 o"])
def test_a_layout_that_is_rewritten_as_cpp_keeps_its_offset_and_direction(layout):
    tile = ls.parse(f"{layout} (8,16):(16,1)")
    written = rewritten(ls.Buffer((8, 16), "f32", tile), "Layout<Shape<_8,_16>>", ["r", "c"])
    assert ls.parse(written.text) == tile


@pytest.mark.parametrize("old_text", ["Layout<Shape<_8,_4>>", "lambda r, c: 4*r + c"])
@pytest.mark.parametrize(
    ("layout", "cause"),
    [("S[(8,4):(1@laneid,1)]", "is on laneid"), ("S[(8,4):(4,1)] + R[2:32]", "has replicas")],
)
def test_a_rewritten_layout_never_loses_its_threads_or_replicas(layout, cause, old_text):
    with pytest.raises(InexactError, match=cause):
        rewritten(ls.Buffer((8, 4), "f32", ls.parse(layout)), old_text, ["r", "c"])
