"""`verify`, `fix` and `show` take buffers, layout objects and specs, and not only text."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt import cute
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.ir.spec import Note
from layoutsmt.notation.printing import Rewriting
from layoutsmt.repair import draft, rewrite
from tests.random_layouts import layouts
from tests.specs import one_access, one_buffer

REPLICATED = (
    "#ttg.linear<{register = [[0, 1], [0, 0]], lane = [[1, 0], [2, 0], [4, 2], [0, 2], [0, 0]], "
    "warp = [], block = []}>"
)
SWIZZLED = "#ttg.swizzled_shared<{vec = 4, perPhase = 1, maxPhase = 8, order = [1, 0]}>"
COLUMN = {"op": "ld", "at": "lane, 0"}
PITCH = ls.symbol("pitch", 24, 40)
PITCHED = ls.TileLayout(ls.S[(32, 32) : (PITCH, 1)])


def outcome(report):
    return [(x.claim, x.verdict, x.ways, x.witness) for x in report.results]


def verdicts(report):
    return {x.claim: x.verdict for x in report.results}


@pytest.mark.slow
@settings(max_examples=30, derandomize=True, deadline=None)
@given(layouts(), st.sampled_from(["f32", "f16"]))
def test_a_random_layout_and_its_text_agree(layout, dtype):
    buffer = ls.Buffer((layout.size(),), dtype, layout)
    keys = {"op": "st", "at": f"lane % {layout.size()}"} if buffer.is_addressable else {}
    shaped = {"dtype": dtype, "shape": buffer.shape, **keys}
    expected = outcome(ls.verify(repr(layout), **shaped))
    assert outcome(ls.verify(layout, **shaped)) == outcome(ls.verify(buffer, **keys)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "shape", "keys", "is_proved"),
    [
        (REPLICATED, (8, 4), {}, True),
        ("mma.m16n8k16.c", (16, 8), {}, True),
        ("S[(128,8):(1@TLane,1@TCol)]", (128, 8), {}, True),
        (SWIZZLED, (32, 32), COLUMN, False),
        (SWIZZLED, (32, 32), {"op": "ld", "at": "lane, 0", "bytes": 16}, True),
        ("lambda r, c: 32*r + (c ^ r)", (32, 32), COLUMN, True),
        ("lambda r, c: 32*r + (c | r)", (32, 32), COLUMN, False),
        ("Sw<5,0,5> o (32,32):(32,1)", (32, 32), COLUMN, True),
        ("SwizzleLayout(0, 4, 5)", (32, 32), COLUMN, False),
    ],
)
def test_what_parse_returns_agrees_with_its_text(text, shape, keys, is_proved):
    layout, keys = (
        ls.parse(text, shape=shape, dtype="f32"),
        {"dtype": "f32", "shape": shape, **keys},
    )
    report = ls.verify(layout, **keys)
    assert (outcome(report), report.ok) == (outcome(ls.verify(text, **keys)), is_proved)
    assert ls.show(layout, **keys).text() == ls.show(text, **keys).text()
    in_table = ls.verify(one_buffer(layout, shape=shape))
    assert outcome(in_table) == outcome(report)[:1]


@pytest.mark.parametrize(
    ("text", "is_proved"), [("(999,999):(999,1)", True), ("(8,8):(7,1)", False)]
)
def test_with_no_dtype_the_size_is_left_unchecked_and_said_to_be(text, is_proved):
    report = ls.verify(ls.parse(text))
    assert (report.ok, list(verdicts(report))) == (is_proved, ["well-formed"])
    assert "no dtype was given" in report.results[0].assumptions[-1]
    assert "fits shared memory" in report.unchecked[0].message
    assert not ls.verify(ls.parse(text), dtype="f32").ok


@pytest.mark.parametrize("keys", [COLUMN, {"scope": "shared"}])
def test_what_depends_on_the_dtype_needs_one(keys):
    with pytest.raises(ls.LayoutError, match="'dtype' is missing"):
        ls.verify(ls.parse("(32,32):(32,1)"), **keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        PITCHED,
        ls.Buffer((32, 32), "f32", PITCHED).permute(1, 0),
        cute.Layout((32, 32), (PITCH, 1)),
        ls.parse("lambda r, c: p*r + c", shape=[32, 32], params={"p": PITCH}),
    ],
)
def test_a_claim_is_about_every_value_of_an_objects_symbols(layout):
    (refuted,) = ls.verify(layout, dtype="f32").results
    assert (refuted.verdict, refuted.witness["params"]) == ("refuted", {"pitch": 24})
    assert "24 <= pitch <= 40" in refuted.assumptions
    assert ls.verify(layout, dtype="f32", assume="pitch >= 32").ok
    swept = ls.verify(layout, dtype="f32", params={"pitch": [31, 32]})
    assert [x.verdict for x in swept.results] == ["refuted", "proved"]


def test_a_shape_may_have_symbols():
    rows = ls.symbol("rows", 1, 2000)
    keys = {"dtype": "f32", "shape": [rows, 32]}
    (result,) = ls.verify("lambda r, c: 32*r + c", **keys).results
    assert (result.verdict, result.witness["params"]) == ("refuted", {"rows": 1817})
    assert ls.verify("lambda r, c: 32*r + c", scope="global", **keys).ok


def test_a_buffer_keeps_its_placement_and_its_assumptions():
    def aligned(buffer):
        return verdicts(ls.verify(buffer, op="ld", at="0, 0", bytes=16))["aligned"]

    tile = ls.Buffer((8, 32), "f32")
    assert aligned(tile[:, 4:]) == aligned(replace(tile, align=16)) == "proved"
    for moved in (
        tile[:, 2:],
        *(replace(tile, **{key: 2}) for key in ("base", "elem_offset", "align")),
    ):
        assert aligned(moved) == "refuted"
    assert ls.verify(ls.Buffer((32, 32), "f32", PITCHED, given=PITCH // 32)).ok


def test_a_buffer_may_give_a_function_another_shape():
    function = ls.parse("lambda i: i ^ (i >> 5)", shape=[1024])
    assert ls.verify(ls.Buffer((32, 32), "f32", function), **COLUMN).ok


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        (ls.Buffer((8,), "f32"), {"dtype": "f16"}, "holds f32"),
        (ls.Buffer((8,), "f32"), {"shape": [8]}, "says this itself"),
        (ls.Buffer((PITCH,), "f32"), {"params": {"pitch": 8}}, "made for pitch from 24 to 40"),
        (ls.Buffer((ls.symbol("lane"),), "f32"), {}, "already in use"),
        (ls.Buffer((PITCH,), "f32", base=ls.symbol("pitch")), {}, "different ranges"),
        (ls.Buffer((), "f32"), {}, "no dimension"),
        (one_buffer("8:1"), {"dtype": "f32"}, "not with a spec"),
        (object(), {}, "expected the text of a layout"),
    ],
)
def test_bad_objects_are_refused(source, keys, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.verify(source, **keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "mark"),
    [
        (ls.Buffer((32, 32), "f32", base=256, elem_offset=32), "ComposeLayout("),
        (ls.Buffer((32, 32), "f32", base=4, align=16), "ComposeLayout("),
        (ls.Buffer((32, 32), "f32", base=4 * ls.symbol("word", 0, 9)), "ComposeLayout("),
        (ls.parse("S[32,32]"), "ComposeLayout("),
        (cute.parse("(32,32):(32,1)"), "Sw<"),
        (ls.parse("lambda y, x: 32*y + x", shape=[32, 32]), "lambda y, x"),
        (ls.TileLayout(ls.S[(32, 32) : (32 * ls.symbol("k", 1, 2), 1)]), "ComposeLayout("),
    ],
)
def test_fix_takes_an_object_and_answers_in_its_notation(layout, mark):
    result = ls.fix(layout, dtype="f32", **COLUMN)
    assert (result.ok, mark in result.buffers["tile"].layout) == (True, True)
    assert not ls.verify(layout, dtype="f32", **COLUMN).ok
    assert ls.verify(result.tables).ok


@pytest.mark.parametrize("layout", [ls.parse("S[32,32]"), ls.Buffer((32, 32), "f32")])
def test_fix_says_that_a_layout_alone_has_nothing_to_fix(layout):
    with pytest.raises(ls.LayoutError, match="nothing to fix"):
        ls.fix(layout)


def test_a_spec_value_is_verified_drawn_and_fixed():
    tables = one_access(one_buffer("(32,32):(32,1)"), "ld", ["lane", 0])
    (spec,) = read_specs(tables)
    assert outcome(ls.verify(spec)) == outcome(ls.verify(tables))
    assert ls.show(spec).text() == ls.show(tables).text()
    result = ls.fix(spec)
    assert (result.ok, ls.verify(spec).ok, ls.verify(result.spec).ok) == (True, False, True)
    assert result.buffers["t"].c == ls.fix(tables).buffers["t"].c
    assert ls.fix(replace(spec, notes=(Note("another load"),))).exit_code == 3
    with pytest.raises(ls.LayoutError, match="does not list"):
        ls.fix(replace(spec, subjects=spec.subjects[1:]))


@pytest.mark.parametrize(
    ("text", "verdict", "c"),
    [("(32,32):(32,1)", "unknown", "32 * r + c"), ("(32,32):(33,1)", "proved", "33 * r + c")],
)
@pytest.mark.parametrize("as_value", [False, True])
def test_fix_proves_and_describes_the_text_that_it_gives(monkeypatch, text, verdict, c, as_value):
    monkeypatch.setattr(draft, "rewritten", lambda *_: Rewriting(text, True))
    tables = one_access(one_buffer("(32,32):(32,1)"), "ld", ["lane", 0])
    fix = ls.fix(read_specs(tables)[0] if as_value else tables).buffers["t"]
    assert (fix.verdict, fix.c) == (verdict, c)


def test_fix_does_not_prove_tables_that_differ_from_what_it_proved(monkeypatch):
    monkeypatch.setattr(rewrite, "_update", lambda *_: None)
    fix = ls.fix(one_access(one_buffer("(32,32):(32,1)"), "ld", ["lane", 0])).buffers["t"]
    assert (fix.verdict, "as it is written" in fix.notes[-1]) == ("unknown", True)


def test_what_the_functions_return_is_exported():
    tile = ls.Buffer((32, 32), "f32")
    report = ls.verify(tile)
    assert isinstance(report, ls.Report)
    assert isinstance(report.results[0], ls.Result)
    assert isinstance(ls.fix(tile, **COLUMN), ls.Fix)
    assert isinstance(ls.show(ls.parse("8:1")), ls.Picture)
    assert all(hasattr(ls, name) for name in ls.__all__)


@pytest.mark.parametrize("key", ["at", "when", "base"])
def test_an_expression_is_not_taken_outside_the_range_that_simplified_it(key):
    small = ls.symbol("n", 0, 7)
    keys = {"op": "ld", "at": "0, lane", key: {"at": [small % 8, "lane"]}.get(key, 4 * (small % 8))}
    tile = ls.Buffer((32, 32), "f32")
    assert ls.verify(tile, params={"n": {"min": 1, "max": 7}}, **keys).ok
    with pytest.raises(ls.LayoutError, match="made for n from 0 to 7"):
        ls.verify(tile, params={"n": {"min": 1, "max": 8}}, **keys)


def test_strides_are_not_taken_outside_a_range_that_their_symbol_states():
    def verify(n, value):
        layout = ls.TileLayout(ls.S[(4,) : (n % 64 if n.range.is_finite else n,)])
        return ls.verify(layout, dtype="f32", params={"n": value})

    assert verify(ls.symbol("n", 1, 32), 32).ok
    assert not verify(ls.symbol("n"), 0).ok
    with pytest.raises(ls.LayoutError, match="made for n from 1 to 32"):
        verify(ls.symbol("n", 1, 32), 64)


def test_a_loop_cannot_take_another_symbol_of_the_same_name():
    few, many = ls.symbol("k", 1, 32), ls.symbol("k", 1, 1000)
    tile = ls.Buffer((few,), "f32")
    assert ls.verify(tile, op="ld", at="i", loops={"i": few}).ok
    with pytest.raises(ls.LayoutError, match="different ranges"):
        ls.verify(tile, op="ld", at="i", loops={"i": many})


@pytest.mark.parametrize("place", [{"base": 4}, {"align": 8}, {"base": 4, "align": 64}])
def test_align_must_be_true_of_a_buffer(place):
    keys = {"op": "ld", "at": "lane, 0", "bytes": 16, "align": 16}
    assert ls.verify(ls.Buffer((32, 4), "f32", base=32, align=64), **keys).ok
    with pytest.raises(ls.LayoutError, match="need not be a multiple of 16"):
        ls.verify(ls.Buffer((32, 4), "f32", **place), **keys)


def test_a_permute_between_views_of_a_buffer_must_say_if_it_is_in_place():
    def correct(src, dst, **keys):
        copy = {"src": "a", "dst": "b", "at": "i, lane", "for": {"i": 32}, "barrier": False}
        buffers = {"a": {"layout": src}, "b": {"layout": dst}}
        report = ls.verify({"buffer": buffers, "permute": {"p": copy | keys}})
        return next(x.verdict for x in report.results if x.claim == "correct")

    tile = ls.Buffer((32, 32), "f32")
    turned = tile.flatten().view(32, 32).permute(1, 0)
    with pytest.raises(ls.LayoutError, match="in_place"):
        correct(tile, turned)
    assert correct(tile, turned, in_place=True) == "refuted"
    assert correct(tile, turned, in_place=False) == "proved"
    assert correct(ls.Buffer((32, 32), "f32"), turned) == "proved"


def test_fix_does_not_prove_a_layout_that_a_parent_or_a_view_cannot_follow():
    tile = ls.Buffer((32, 64), "f32")
    assert ls.fix(tile, **COLUMN).ok
    assert ls.fix(tile[:, 32:], **COLUMN).buffers["tile"].verdict == "unknown"
    buffers = {"a": {"layout": tile}, "b": {"layout": tile.permute(1, 0)}}
    result = ls.fix({"buffer": buffers, "access": {"x": {"buffer": "a", **COLUMN}}})
    assert "keeps the old layout" in result.buffers["a"].notes[-1]
    assert not result.ok


def test_fix_keeps_a_base_that_follows_a_sweep():
    n = ls.symbol("n", 1, 32)
    result = ls.fix(ls.Buffer((32 * n, 32), "f32", base=4 * n), params={"n": [1, 2]}, **COLUMN)
    assert result.ok
    assert [x.storages["tile"].buffer.base for x in read_specs(result.tables)] == [4, 8]


def test_keywords_are_never_dropped():
    tile = ls.Buffer((32, 32), "f32")
    with pytest.raises(ls.LayoutError, match="first argument"):
        ls.verify(tile, layout="(32,32):(0,0)")
    with pytest.raises(ls.LayoutError, match="give one"):
        ls.verify(tile, op="ld", at="i, 0", loops={"i": 4}, **{"for": {"i": 64}})


def test_keywords_take_python_values():
    tile = ls.Buffer((32, 32), "f32")
    assert ls.verify(tile.layout, dtype=tile.dtype, op="ld", at=np.array([0, 31])).ok
    assert not ls.verify(tile, op="ld", at=np.array([0, 32])).ok
    assert "(0, 4)" in ls.show(tile, params={"K": 4}, op="ld", at="lane, K").text()
    with pytest.raises(ls.LayoutError, match="params maps names"):
        ls.show(tile, params=[PITCH])
    with pytest.raises(ls.LayoutError, match="given must be an integer"):
        ls.Buffer((PITCH,), "f32", given="pitch > 30")


def test_two_foreign_variables_of_one_name_are_refused():
    class Var:
        name = "n"

        def same_as(self, other):
            return self is other

        def __str__(self):
            return self.name

    def verify(extent, stride):
        layout = SimpleNamespace(shape=(4, extent), stride=(stride, 1))
        return ls.verify(layout, dtype="f32", params={"n": {"min": 1, "max": 8}})

    assert verify(n := Var(), n).ok
    with pytest.raises(ls.LayoutError, match="two different Vars"):
        verify(Var(), Var())
