"""The prover agrees with `tests/oracle/blackwell.py`. TMEM_SEEDS=1000 makes a long run."""

import os
import re
from collections import Counter

import pytest

import layoutsmt as ls
from layoutsmt.frontends.toml.read import read_specs, read_toml
from layoutsmt.frontends.toml.write import to_toml
from tests.random_specs import blackwell, hopper, random_spec
from tests.random_specs.draft import Draft
from tests.specs import results

SEEDS = int(os.environ.get("TMEM_SEEDS", 14))
VERDICTS = {True: "proved", False: "refuted", None: "unknown"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", blackwell.KINDS, ids=lambda kind: kind.__name__)
def test_the_prover_agrees_with_enumeration(kind):
    seen = Counter()
    for seed in range(SEEDS * (3 if kind is blackwell.access_spec else 1)):
        draft = Draft(seed)
        expected, tables = kind(draft), draft.tables | {"arch": "sm_100"}
        report = ls.verify(tables)
        if any(x.claim == "well-formed" and x.verdict != "proved" for x in report.results):
            continue
        found = {x.claim: x.verdict for x in report.results if x.claim in expected}
        wanted = {claim: VERDICTS[holds] for claim, holds in expected.items()}
        assert found == wanted, (seed, tables)
        seen.update(found.items())
        (spec,) = read_specs(tables)
        (again,) = read_toml(text := to_toml(spec))
        assert (again.storages, to_toml(again)) == (spec.storages, text), (seed, tables)
    claims = {claim for claim, _ in seen}
    assert set(seen) >= {(x, verdict) for x in claims for verdict in ("proved", "refuted")}


@pytest.mark.slow
def test_a_box_is_derived_wherever_one_is_given_and_holds_when_it_is_given():
    seen = Counter()
    for seed in range(SEEDS):
        tables = random_spec(seed, hopper.tma_spec)
        keys = next(x for x in tables["buffer"].values() if "tma" in x)
        try:
            given = results(tables)["tma"].verdict
        except (ls.LayoutError, KeyError):
            continue
        del keys["tma"]["box"]
        derived = results(tables)["tma"]
        seen[derived.verdict] += 1
        assert given != "proved" or derived.verdict == "proved", (seed, tables)
        if box := re.search(r"the box \((.*?)\) was derived$", derived.message):
            keys["tma"]["box"] = [int(x) for x in re.findall(r"\d+", box[1])]
            assert results(tables)["tma"].verdict == derived.verdict, (seed, tables)
    assert min(seen["proved"], seen["refuted"]) > 0
