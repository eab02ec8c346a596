"""Sweeps, `[let]` and the CuTe DSL's unknowns."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.report.as_text import to_text
from tests.specs import one_access, one_buffer, results, verdict

COLUMN = one_access(one_buffer("(32,W):(pitch,1)"), "ld", ["lane", 0])
USES = [
    "{x} if lane < {limit} else 1",
    "2 if lane < {limit} else {x}",
    "{x} if lane < {limit} else {x} + 1",
    "({x} if lane < 2 else 0) + ({x} if lane > {limit} else 0)",
]


def test_a_sweep_has_one_result_for_each_case_that_is_allowed():
    params = {"W": [32, 33, 32], "pad": [0, "W - 31", 4], "pitch": "W + pad"}
    report = ls.verify(COLUMN | {"params": params, "assume": ["pitch < 37"]})
    found = [(*r.params.values(), r.verdict) for r in report.results if r.claim == "conflict-free"]
    assert found == [
        *[(32, 0, "refuted"), (32, 1, "proved"), (32, 4, "refuted")],
        *[(33, 0, "proved"), (33, 2, "proved")],
    ]
    assert "W = 33, pad = 2" in to_text(report)


def test_a_case_that_is_assumed_away_is_not_read():
    params = {"W": [0, 32], "pitch": "1056 // W"}
    assert ls.verify(COLUMN | {"params": params, "assume": ["W > 0"]}).ok


def test_a_named_expression_takes_the_names_where_it_is_used():
    lets = {"column": "row + i", "row": "lane // 2", "chunk": "c ^ row", "rows": 16}
    tile = one_buffer("lambda row, c: 32*row + chunk", shape=["rows", 32])
    spec = one_access(tile, "ld", ["row", "i"], loops={"i": 2}) | {"let": lets}
    assert ls.verify(spec).ok
    spec["access"]["a"]["at"][1] = "column"
    assert verdict(spec, "conflict-free") == "refuted"


def test_a_named_expression_is_guarded_where_it_is_used():
    def spec(at):
        return one_access(one_buffer("64:1"), "ld", [at]) | {"let": {"share": "32 // lane"}}

    assert ls.verify(spec("share if lane else 0")).results
    with pytest.raises(ls.LayoutError, match="divisor"):
        ls.verify(spec("share"))


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(USES)), min_size=1, max_size=4))
def test_a_hazard_in_a_shared_let_counts_just_where_python_would_meet_it(layers):
    lets = {"x0": "32 // (lane ^ 5)"}
    for n, (limit, use) in enumerate(layers):
        lets[f"x{n + 1}"] = use.format(x=f"x{n}", limit=limit)
    functions = {}
    for name, text in lets.items():
        functions[name] = eval("lambda lane: " + re.sub(r"x\d", r"\g<0>(lane)", text), functions)
    spec = one_access(one_buffer("64:1"), "ld", [name]) | {"let": lets}
    try:
        functions[name](5)
    except ZeroDivisionError:
        with pytest.raises(ls.LayoutError, match="divisor"):
            ls.verify(spec)
    else:
        assert ls.verify(spec).results


@pytest.mark.parametrize(("last", "expected"), [(15, "proved"), (16, "refuted")])
def test_a_step_of_a_let_can_overflow_through_any_of_its_uses(last, expected):
    lets = {"wide": "(lane << 27) >> 27", "either": f"wide if lane <= {last} else 0"}
    at = "(wide if lane < 3 else 0) + (either if lane > 9 else 0)"
    spec = one_access(one_buffer("64:1", index_type="i32"), "ld", [at]) | {"let": lets}
    assert verdict(spec, "no-overflow") == expected


def test_a_let_is_read_once_however_many_conditions_lead_to_it():
    lets = {f"x{n + 1}": f"x{n} ^ 1 if lane < {n} else x{n} ^ 2" for n in range(40)}
    assert ls.verify(
        one_access(one_buffer("64:1"), "ld", ["x40"]) | {"let": lets | {"x0": "lane"}}
    ).ok


def test_unknowns_are_symbols_that_can_be_assumed_of():
    matrix = one_buffer("(?,64):(?{i64 div=8},1)", "f16", scope="global")
    assert results(matrix)["well-formed"].witness["params"] == {"t_1": 2, "t_2": 8}
    rows = one_access(matrix, "ld", ["i", "lane % 8 * 8"], bytes=16, loops={"i": "t_1"})
    assert ls.verify(rows | {"assume": ["t_2 >= 64"]}).ok
    assert ls.verify(rows | {"params": {"t_2": 72}}).ok


def test_a_dict_may_hold_a_layout_object():
    assert verdict(one_buffer(ls.parse("S[(8,8):(7,1)]")), "well-formed") == "refuted"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"params": {"W": [], "pitch": 33}}, "params.W: the list is empty"),
        ({"params": {"W": [[32]], "pitch": 33}}, "params.W: expected an integer"),
        ({"params": {"W": range(1, 100), "pitch": range(100)}}, "limit is 4096"),
        ({"params": {"W": [8], "pitch": 9}, "assume": ["W > 8"]}, "no values"),
        ({"params": {"W": [8, 0], "pitch": "8 // W"}}, "divisor"),
        ({"params": {"pitch": {"min": 1}, "W": ["pitch"]}}, "must be a constant"),
        ({"let": {"W": "pitch", "pitch": "W + 1"}}, "in terms of itself"),
        ({"let": {"W": "32", "pitch": "lane"}}, "in let.pitch, unknown name 'lane'"),
        ({"let": {"W": "32 +"}}, "let.W: cannot read"),
        ({"let": {"lane": "1"}}, "already in use"),
        ({"let": {"W": 1}, "params": {"W": 1}}, "already in use"),
        (
            {"let": {"pitch": 33, "W": "x0"} | {f"x{k}": f"x{k + 1}" for k in range(999)}},
            "too deeply",
        ),
    ],
)
def test_bad_params_are_refused(tables, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.verify(COLUMN | tables)
