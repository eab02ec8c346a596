"""Claims about accesses that read `[data]`, against a run on every possible content."""

import json
from collections import Counter
from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.expr.data import DataTable
from layoutsmt.frontends.toml.read import read_specs, read_toml
from layoutsmt.frontends.toml.write import to_toml
from layoutsmt.solver.model import Model
from tests.tracing.commands import run, written

# Each is an expression's text, and its meaning. `a` has three entries, and `b` two of 0 to 2.
ROWS = {
    "a[tid % 3]": lambda a, b, tid, i: a[tid % 3],
    "a[i]": lambda a, b, tid, i: a[i],
    "a[(tid + i) % 3]": lambda a, b, tid, i: a[(tid + i) % 3],
    "a[b[tid % 2]]": lambda a, b, tid, i: a[b[tid % 2]],
    "a[tid] if tid < 3 else 0": lambda a, b, tid, i: a[tid] if tid < 3 else 0,
    "(a[0] + tid) % 3": lambda a, b, tid, i: (a[0] + tid) % 3,
    "a[1] - a[1] + b[i]": lambda a, b, tid, i: b[i],
}
COLUMNS = {
    "0": lambda a, b, tid, i: 0,
    "tid // 3 % 2": lambda a, b, tid, i: tid // 3 % 2,
    "tid % 2": lambda a, b, tid, i: tid % 2,
    "b[i] % 2": lambda a, b, tid, i: b[i] % 2,
    "int_of_equal": lambda a, b, tid, i: int(a[tid % 2] == a[i]),
}
MASKS = {
    "1": lambda a, b, tid, i: True,
    "tid < 2": lambda a, b, tid, i: tid < 2,
    "tid < 3": lambda a, b, tid, i: tid < 3,
    "tid < 3 and a[tid] >= 0": lambda a, b, tid, i: tid < 3 and a[tid] >= 0,
    "a[tid % 3] != b[0]": lambda a, b, tid, i: a[tid % 3] != b[0],
}


def contents(values, length, is_unique):
    return list(permutations(values, length) if is_unique else product(values, repeat=length))


def failures(moves, shape, pitch, limit):
    """Names the claims that fail on one run, whose `moves` are (thread, iteration, row, column)."""
    if any(not (0 <= row < shape[0] and 0 <= column < shape[1]) for *_, row, column in moves):
        return {"in-bounds"}
    words = {(tid, i, row * pitch + column) for tid, i, row, column in moves}
    writers = Counter(word for _, word in {(tid, word) for tid, _, word in words})
    asked = {(tid // 32, i, word) for tid, i, word in words}
    ways = Counter((warp, i, word % 32) for warp, i, word in asked)
    sectors = Counter(x[:2] for x in {(warp, i, word // 8) for warp, i, word in asked})
    fails = {
        "race-free": max(writers.values(), default=0) > 1,
        "covers": len(writers) < shape[0] * shape[1],
        "conflict-free": max(ways.values(), default=0) > 1,
        "max-ways": max(ways.values(), default=0) > limit,
        "coalesced": max(sectors.values(), default=0) > limit,
    }
    return {claim for claim, has_failed in fails.items() if has_failed}


def spec_of(data, layout="(32,32):(32,1)", buffer=(), top=(), **access):
    return {
        "data": data,
        "buffer": {"t": {"layout": layout, "dtype": "f32", **dict(buffer)}},
        "access": {"g": {"buffer": "t", "op": "ld", **access}},
        **dict(top),
    }


def verdicts(spec):
    return {x.claim: x.verdict for x in ls.verify(spec).results}


@settings(max_examples=25)
@given(
    texts=st.tuples(*(st.sampled_from(list(x)) for x in (ROWS, COLUMNS, MASKS))),
    span=st.sampled_from([(0, 2), (0, 2), (0, 3), (-1, 2)]),
    unique=st.tuples(st.booleans(), st.booleans()),
    shape=st.sampled_from([(3, 2), (4, 2)]),
    pitch=st.sampled_from([2, 16, 31, 32]),
    threads=st.sampled_from([3, 6, 34]),
    limit=st.integers(1, 3),
    is_shared=st.booleans(),
)
def test_verdicts_and_witnesses_are_those_of_every_content(
    texts, span, unique, shape, pitch, threads, limit, is_shared
):
    data = {
        "a": {"min": span[0], "max": span[1], "unique": unique[0]},
        "b": {"min": 0, "max": 2, "unique": unique[1]},
    }
    keys = {"at": list(texts[:2]), "when": texts[2], "threads": threads, "for": {"i": 2}}
    keys |= {"op": "st", "covers": True, "max_ways" if is_shared else "max_sectors": limit}
    buffer = {"scope": "shared" if is_shared else "global"}
    lets = {"let": {"int_of_equal": "a[tid % 2] == a[i]"}}
    results = ls.verify(spec_of(data, f"{shape}:({pitch},1)", buffer, lets, **keys)).results

    row, column, mask = ROWS[texts[0]], COLUMNS[texts[1]], MASKS[texts[2]]
    runs = {}
    values = range(span[0], span[1] + 1)
    for a, b in product(contents(values, 3, unique[0]), contents(range(3), 2, unique[1])):
        active = (x for x in product(range(threads), range(2)) if mask(a, b, *x))
        moves = [(*x, row(a, b, *x), column(a, b, *x)) for x in active]
        runs[a, b] = failures(moves, shape, pitch, limit)
    for result in results[1:]:
        fails = any(result.claim in x for x in runs.values())
        assert result.verdict == ("refuted" if fails else "proved"), result
        if fails:
            # The witness's entries must break the claim, whatever the other entries are.
            known = [result.witness.get("data", {}).get(name, {}) for name in "ab"]
            agreeing = [
                failed
                for tables, failed in runs.items()
                if all(
                    entries.get(str(at), x) == x
                    for table, entries in zip(tables, known, strict=True)
                    for at, x in enumerate(table)
                )
            ]
            assert agreeing
            assert all(result.claim in failed for failed in agreeing), result


ANY = {"idx": {"min": 0, "max": 31}}
UNIQUE = {"idx": {"min": 0, "max": 31, "unique": True}}
GLOBAL = {"scope": "global"}
SIZES = {"params": {"v": {"min": 1}}}


@pytest.mark.parametrize(
    ("spec", "claim", "verdict"),
    [
        (spec_of(ANY, at="idx[lane], lane"), "conflict-free", "proved"),
        (spec_of(ANY, at="idx[0], idx[lane]"), "conflict-free", "proved"),
        (spec_of(ANY, at="idx[lane], 0", op="st"), "race-free", "refuted"),
        (spec_of(UNIQUE, at="idx[lane], 0", op="st"), "race-free", "proved"),
        (
            spec_of({"x": {"min": 0, "max": 127}}, "128:1", at="x[lane]", max_ways=4),
            "max-ways",
            "proved",
        ),
        (
            spec_of({"x": {"min": 0, "max": 127}}, "128:1", at="x[lane]", max_ways=3),
            "max-ways",
            "refuted",
        ),
        (spec_of(ANY, at="idx[lane // 2], 0", max_ways=16), "max-ways", "proved"),
        (
            spec_of(
                {"x": {"min": 0, "max": 1024}}, "Sw<3,2,3> o (32,32):(32,1)", address="x[lane]"
            ),
            "in-bounds",
            "refuted",
        ),
        (
            spec_of(
                {"x": {"min": 0, "max": 94}}, "lambda i: 3*i", {"shape": 32}, address="x[lane]"
            ),
            "in-bounds",
            "refuted",
        ),
        (
            spec_of(
                {"x": {"min": 0, "max": 93}}, "lambda i: 3*i", {"shape": 32}, address="x[lane]"
            ),
            "in-bounds",
            "proved",
        ),
        (
            spec_of(ANY, buffer={"index_type": "i32"}, at="(idx[lane] << 27) >> 27, 0"),
            "no-overflow",
            "refuted",
        ),
        *(
            (
                spec_of(
                    {"x": {"min": 0, "max": "v - 1", "unique": is_unique}},
                    "(v,32):(32,1)",
                    GLOBAL,
                    SIZES,
                    at="x[i], lane",
                    covers=True,
                    **{"for": {"i": "v"}},
                ),
                "covers",
                verdict,
            )
            for is_unique, verdict in ((True, "proved"), (False, "refuted"))
        ),
    ],
)
def test_known_verdicts(spec, claim, verdict):
    assert verdicts(spec)[claim] == verdict


def test_entries_that_only_masked_lanes_name_need_not_differ():
    """Were all 32 to differ within 8 values, nothing would be possible, and all be proved."""
    data = {"idx": {"min": 0, "max": 7, "unique": True}}
    spec = spec_of(data, "(8,32):(32,1)", GLOBAL, at="idx[lane], 0", when="lane < 8", covers=True)
    spec["access"]["g"]["max_sectors"] = 7
    assert [verdicts(spec)[x] for x in ("covers", "coalesced")] == ["refuted"] * 2


def test_a_refutation_names_its_entries_and_its_assumptions():
    result = ls.verify(spec_of(ANY, at="idx[lane], 0", op="st")).results[3]
    assert result.message.startswith("with idx[0] = 0, idx[1] = 0: st by lane 0")
    assert result.witness["data"] == {"idx": {"0": 0, "1": 0}}
    assert "0 <= idx[...] <= 31" in result.assumptions


@given(st.permutations(range(5, 12)), st.sets(st.integers(0, 6)), st.integers(0, 999))
@settings(max_examples=20)
def test_made_up_contents_of_a_unique_table_differ(values, known, seed):
    table = DataTable("x", 5, 11, is_unique=True)
    model = Model({}, {("x", at): values[at] for at in known})
    assert sorted(model(table[at]) for at in range(7)) == sorted(values)
    assert sorted(table.sample(at, seed) for at in range(7)) == sorted(values)


PERMUTE = {"permute": {"p": {"src": "t", "dst": "t", "at": "idx[lane], 0"}}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_of(UNIQUE, at="idx[tid], 0", threads=33), "more entries than the 32 that can differ"),
        (
            spec_of({"x": {"min": 0, "max": "v", "unique": True}}, top=SIZES, at="x[lane], 0"),
            "can differ",
        ),
        (spec_of({"x": {"min": 2, "max": "v"}}, top=SIZES, at="0, 0"), "data.x: max can be below"),
        (spec_of(ANY, at="0, 0", when="idx[0] > 31"), "no thread ever meets"),
        (spec_of(UNIQUE, at="0, 0", when="idx[0] == idx[1]"), "no thread ever meets"),
        (spec_of(ANY, at="0, 0", when="idx[lane] > 3", op="ldmatrix.x4"), "differs within a warp"),
        (spec_of(ANY, at="idx[lane - 1], 0"), "index 'lane - 1' of idx can be negative"),
        (spec_of(ANY, at="32 // idx[lane], 0"), "can be zero"),
        (spec_of(ANY, at="idx, 0"), "idx is a table"),
        (spec_of(ANY, at="id[0], 0"), "did you mean 'idx'"),
        (spec_of(ANY, at=["idx[0, 1]", 0]), "is not allowed"),
        (spec_of(ANY, at="0, 0", **{"for": {"i": "idx[0]"}}), "only in an access's at"),
        (spec_of(ANY, at="0, 0", **{"for": {"idx": 2}}), "already in use"),
        (spec_of(ANY, top={"assume": "idx[0] > 1"}, at="0, 0"), "only in an access's at"),
        (spec_of(ANY, "lambda i: idx[i]", {"shape": 32}, at="0"), "only in an access's at"),
        (spec_of(ANY, top=PERMUTE, at="0, 0"), "a permute's schedule cannot read"),
        (spec_of(ANY, top={"params": {"idx": 1}}, at="0, 0"), "already in use"),
        (spec_of({"idx": [1, 2]}, at="0, 0"), "known only by its range"),
        (spec_of({"idx": {"min": 0}}, at="0, 0"), "'max' is missing"),
    ],
)
def test_bad_input(spec, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.verify(spec)


def test_every_command_takes_data(tmp_path):
    data = {**UNIQUE, "b": {"min": 0, "max": "min(v, 31)"}}
    keys = {"at": "idx[lane], b[0]", "address": "32*idx[lane] + b[0]", "when": "b[lane] != 1"}
    (spec,) = read_specs(spec_of(data, buffer={"index_type": "i32"}, top=SIZES, **keys))
    path, fixed = written(tmp_path / "a.toml", to_toml(spec)), tmp_path / "b.toml"
    assert read_toml(path.read_text())[0].subjects[1].at == spec.subjects[1].at
    done = run("verify", path, f"--json --emit-smt {tmp_path}/smt")
    assert done.exit_code == 1
    assert json.loads(done.stdout)["results"][-1]["witness"]["data"]["idx"]["0"] == 0
    assert any("idx[read" in x.read_text() for x in tmp_path.glob("smt/*.smt2"))
    assert "Drawn with the data" in run("show", path).stdout
    assert run("show", path, f"-o {tmp_path}/a.html").exit_code == 0
    assert run("fix", path, f"-o {fixed}").exit_code == 0
    assert run("verify", fixed).exit_code == 0
