"""Which buffer, access and values of a spec are drawn."""

import pytest

import layoutsmt as ls
from tests.picture.reading import grid, prose, signed, spot


def spec(pitch):
    return {
        "params": {"pitch": pitch},
        "buffer": {
            "other": {"layout": "8:1", "dtype": "f32"},
            "a": {"layout": "(32,32):(pitch,1)", "dtype": "f32"},
        },
        "access": {
            "rows": {"buffer": "a", "op": "ld", "at": "0, lane"},
            "columns": {"buffer": "a", "op": "ld", "at": "lane, 0"},
        },
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pitch", "choice", "title"),
    [
        (32, {}, "access.columns on buffer.a"),
        (32, {"buffer": "a"}, "access.columns on buffer.a"),
        (32, {"buffer": "other"}, "buffer.other"),
        (32, {"access": "rows"}, "access.rows on buffer.a"),
        (33, {}, "access.rows on buffer.a"),
        (33, {"buffer": "a"}, "buffer.a"),
    ],
)
def test_the_default_is_what_is_refuted(pitch, choice, title):
    assert ls.show(spec(pitch), **choice).text().startswith(f"{title}: ")


@pytest.mark.slow
@pytest.mark.parametrize("pitch", [[33, 34, 35], {"min": 33, "max": 99}])
def test_params_have_the_witnesss_values_unless_they_are_given(pitch):
    for params, value in (({}, 34), ({"pitch": 35}, 35)):
        picture = ls.show(spec(pitch), params=params)
        assert f"Drawn with pitch = {value}." in prose(picture)
        assert grid(picture)[spot(1, 1)] == str((value + 1) % 32)
        assert signed(picture, "!") == ({spot(0, 0), spot(16, 0)} if value == 34 else set())
    with pytest.raises(ls.LayoutError, match="do not allow 'pitch = 7'"):
        ls.show(spec(pitch), params={"pitch": 7})


def test_a_buffer_with_a_symbol_takes_a_value():
    buffer = ls.Buffer((ls.symbol("n"), 8), "f32")
    assert len(grid(ls.show(buffer, params={"n": 3}))) == 24


def test_an_unknown_base_is_the_witnesss():
    picture = ls.show("64:1", dtype="f32", align=4, op="ld", bytes=8, at="2*lane")
    assert "tile.base = 4." in prose(picture)
    assert grid(picture)["0", "+0"] == "1!"


@pytest.mark.slow
@pytest.mark.parametrize(("at", "blamed", "other"), [("i, lane", "b", "a"), ("lane, i", "a", "b")])
def test_a_permute_is_drawn_on_the_side_at_fault(at, blamed, other):
    layouts = {"a": "(32,32):(32,1)", "b": "(32,32):(1,32)"}
    tables = {
        "buffer": {name: {"layout": text, "dtype": "f32"} for name, text in layouts.items()},
        "permute": {"p": {"src": "a", "dst": "b", "at": at, "for": {"i": 32}}},
    }
    picture = ls.show(tables)
    assert picture.text().startswith(f"permute.p on buffer.{blamed}: ")
    assert len(signed(picture, "!")) == 32
    assert not signed(ls.show(tables, buffer=other), "!")
