"""The search among all linear maps, which looks only at those in echelon form."""

import random
from itertools import product

from layoutsmt.expr import gf2
from layoutsmt.synth.swizzle.candidates import Field
from layoutsmt.synth.swizzle.xor import _is_echelon, _solve, _unknown_columns

BITS, BANKS = 5, 4


def serves(columns, differences):
    return all(gf2.combine(columns, difference) for difference in differences)


def test_echelon_form_loses_no_map():
    unknowns, outcomes = _unknown_columns([Field(1, 1 << BITS)], BANKS), set()
    for seed in range(30):
        differences = random.Random(seed).sample(range(1, 1 << BITS), 6 + seed // 2)
        constraints = frozenset((difference, 0, BANKS) for difference in differences)
        found = _solve(constraints, unknowns, _is_echelon(unknowns))
        exists = any(serves(x, differences) for x in product(range(BANKS), repeat=BITS))
        assert exists == (found is not None)
        assert found is None or serves(found, differences)
        outcomes.add(exists)
    assert outcomes == {True, False}
