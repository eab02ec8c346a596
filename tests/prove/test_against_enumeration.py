from collections import defaultdict

import pytest

from tests.random_specs import access_case, disagreement, permute_case

CASES = [(access_case, seed) for seed in range(120)] + [(permute_case, seed) for seed in range(60)]


@pytest.mark.parametrize(("make_case", "seed"), CASES)
def test_the_prover_agrees_with_enumeration(make_case, seed):
    assert disagreement(*make_case(seed)) is None


def test_the_sample_has_every_claim_both_ways():
    outcomes = defaultdict(set)
    for make_case, seed in CASES:
        for claims in make_case(seed)[1].values():
            for claim, holds in claims.items():
                outcomes[claim].add(holds)
    assert len(outcomes) == 10
    assert all(seen == {True, False} for seen in outcomes.values())
