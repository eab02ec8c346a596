import ast
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from tests import oracle
from tests.differential import FEATURES, compare, compare_map, compare_partition
from tests.oracle.specs import decide
from tests.oracle.text import BadInputError
from tests.random_specs import SHARES, accesses, permutes, random_spec
from tests.random_specs.index_maps import random_map, random_pieces

CLAIMS = (
    *("well-formed", "no-overflow", "disjoint", "tma", "descriptor", "equal", "in-bounds"),
    *("address", "aligned", "contiguous", "delivers", "race-free", "covers", "coalesced"),
    *("conflict-free", "max-ways", "correct"),
)
# These are compared with their own oracle, in test_tmem_against_enumeration.py.
TMEM_CLAIMS = ("own-lanes", "scales")
SEEDS = dict.fromkeys(SHARES, 14) | {accesses.access_spec: 85, permutes.permute_spec: 18}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SEEDS, ids=lambda kind: kind.__name__)
def test_the_prover_agrees_with_enumeration_and_with_the_written_spec(kind):
    counts = Counter()
    for seed in range(SEEDS[kind]):
        tables = random_spec(seed, kind)
        outcome = compare(tables)
        assert not outcome.faults, (seed, tables)
        counts += outcome.counts
    # A prover that refused, or gave up, would never disagree.
    assert counts["specs", "refused by layoutsmt alone"] <= SEEDS[kind] // 10
    assert not {name for section, name in counts if section == "unknown"} - {"tma"}


@pytest.mark.parametrize(
    ("table", "keys", "claim"),
    [
        # Vectors that meet, though they start apart.
        (
            "access",
            {"buffer": "t", "op": "st", "bytes": 16, "at": ["tid"], "when": "tid < 2"},
            "race-free",
        ),
        # Two phases that conflict only because they merge.
        (
            "access",
            {"buffer": "t", "op": "ld", "at": ["lane // 2 + lane // 16 * 8"]},
            "conflict-free",
        ),
        # Every element is stored once, in its neighbour's place.
        ("permute", {"src": "t", "dst": "t", "at": ["tid"], "store_at": ["tid ^ 1"]}, "correct"),
    ],
)
def test_faults_that_are_too_rare_for_the_sample(table, keys, claim):
    buffer = {"layout": "S[(64,):(1,)]", "dtype": "f64"}
    outcome = compare({"buffer": {"t": buffer}, table: {"x": keys | {"threads": 64}}})
    assert not outcome.faults
    assert outcome.counts["agreed", f"{claim} refuted"] == 1


@cache
def sample():
    return [random_spec(seed, kind) for kind, seeds in SEEDS.items() for seed in range(seeds)]


def test_the_sample_has_every_claim_both_ways():
    seen = Counter()
    for tables in sample():
        try:
            seen.update((claim, holds) for (_, claim), holds in decide(tables).verdicts.items())
        except BadInputError:
            continue
    assert not [(x, holds) for x in CLAIMS for holds in (True, False) if seen[x, holds] < 3]


def test_the_sample_has_every_feature():
    assert [name for name, text in FEATURES.items() if text not in str(sample())] == []


def test_the_manual_has_no_other_claim():
    manual = (Path(__file__).parents[2] / "docs/claims.md").read_text(encoding="utf-8")
    rows = manual.partition("## Buffers")[2].splitlines()
    cells = (row.split("|")[1] for row in rows if row.startswith("| `"))
    assert {name for cell in cells for name in cell.split("`")[1::2]} == {*CLAIMS, *TMEM_CLAIMS}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "check", "section"),
    [(random_map, compare_map, "index maps"), (random_pieces, compare_partition, "partitions")],
)
def test_index_maps_agree_with_enumeration(make, check, section):
    outcomes = [check(*make(seed)) for seed in range(30)]
    assert [(make(seed), x.faults) for seed, x in enumerate(outcomes) if x.faults] == []
    counts = sum((x.counts for x in outcomes), Counter())
    assert counts[section, "proved"] + counts[section, "refuted"] == 30
    assert min(counts[section, "proved"], counts[section, "refuted"]) >= 5


def test_the_oracle_imports_nothing_of_the_package():
    for path in Path(oracle.__file__).parent.glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports = [ast.unparse(x) for x in nodes if isinstance(x, ast.Import | ast.ImportFrom)]
        assert not [line for line in imports if "layoutsmt" in line or "tests.random" in line]
