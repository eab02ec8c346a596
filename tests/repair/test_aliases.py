"""`fix` says "proved" only if every other name for a buffer's bytes still finds its elements."""

import pytest

import layoutsmt as ls
from tests.repair.test_fix import COLUMN, ROW, WINDOWS, gemm_tile, spec_of

pytestmark = pytest.mark.slow

FLAT = {"layout": "1024:1", "dtype": "f32"}


def with_buffers(accesses, keys, **buffers):
    spec = spec_of((32, 32), "f32", accesses, **keys)
    spec["buffer"] |= buffers
    return spec


def notes(result):
    return " ".join(result.buffers["t"].notes)


@pytest.mark.parametrize("accesses", [[COLUMN], WINDOWS])
@pytest.mark.parametrize("view", ["t.view(1024, layout=S[1024:1])", "t.local(1024)", "t.flatten()"])
def test_a_view_is_carried_along(view, accesses):
    spec = with_buffers(accesses, {}, v={"view": view})
    spec["access"]["w"] = ROW | {"buffer": "v", "at": ["32*r + lane"]}
    result = ls.fix(spec)
    assert result.ok
    assert ("The view v becomes" in notes(result)) == (view != "t.flatten()")
    # The address through the view must be the one that the printed C gives the buffer's element.
    tables = dict(result.tables)
    tables["access"]["w"]["address"] = f"({result.buffers['t'].c})".replace("c", "lane")
    assert ls.verify(tables).ok


@pytest.mark.parametrize(
    ("view", "sweep"),
    [
        ("t.view(32, 32, layout=S[(32,32):(1,32)])", {}),
        ("t.local(1024)[0:512]", {}),
        ("t.local(1024).view('f16')", {}),
        ("t.local(1024)", {"params": {"N": [1, 2]}}),
    ],
)
def test_a_view_that_cannot_be_is_named(view, sweep):
    result = ls.fix(with_buffers([COLUMN], {}, v={"view": view}) | sweep)
    assert (result.exit_code, "The view v has a layout of its own" in notes(result)) == (3, True)
    assert ls.fix(with_buffers([ROW], {}, v={"view": view}) | sweep).ok


def test_a_view_keeps_its_text_if_the_layout_does():
    spec = with_buffers([COLUMN | {"bytes": 8, "for": {"c": 1}}], {"base": 4})
    spec["buffer"]["v"] = {"view": "t.local(1024)"}
    assert ls.fix(spec).tables == spec


@pytest.mark.parametrize(
    ("accesses", "base", "code"),
    [([COLUMN], 0, 3), ([COLUMN], 4096, 0), ([ROW], 0, 0), ([ROW, *WINDOWS], 4096, 3)],
)
def test_an_alias_is_named_if_it_meets_elements_that_move(accesses, base, code):
    other = FLAT | {"pool": "p", "base": base, "aliases": ["t"]}
    result = ls.fix(with_buffers(accesses, {"pool": "p"}, v=other))
    assert result.exit_code == code
    assert not code or "v aliases t" in notes(result)


@pytest.mark.parametrize(("place", "code"), [({"after": "t"}, 0), ({"base": 8000}, 3)])
def test_padding_moves_what_comes_after(place, code):
    alias = FLAT | {"pool": "t", "aliases": ["u"]} | place
    result = ls.fix(with_buffers([ROW, *WINDOWS], {}, u=FLAT | {"after": "t"}, v=alias))
    assert (result.exit_code, "u comes after it, and moves to byte 4480" in notes(result)) == (
        code,
        True,
    )


@pytest.mark.parametrize(
    ("pitch", "mine", "theirs", "code"),
    [(33, ROW, ROW, 1), (32, COLUMN, ROW, 1), (32, ROW, ROW, 0), (32, COLUMN, COLUMN, 0)],
)
def test_equal_must_hold_in_the_end(pitch, mine, theirs, code):
    other = {"layout": f"(32,32):({pitch},1)", "dtype": "f32"}
    spec = with_buffers([mine], {}, u=other) | {"equal": {"e": {"a": "t", "b": "u"}}}
    spec["access"]["other"] = theirs | {"buffer": "u"}
    result = ls.fix(spec)
    assert result.exit_code == ls.verify(result.tables).exit_code == code


def test_what_the_listed_accesses_do_not_show_is_noted():
    assert "TMA copies of t" in notes(ls.fix(gemm_tile(tma={"box": [32, 64], "swizzle": 128})))
    spec = with_buffers([COLUMN], {}, u={"layout": "(32,32):(1,32)", "dtype": "f32"})
    spec["permute"] = {"p": {"src": "t", "dst": "u"}}
    assert "permute.p gets a new schedule" in notes(ls.fix(spec))
