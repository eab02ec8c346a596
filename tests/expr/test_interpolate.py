"""Formulas for tables: each gives every entry, and a table with no pattern has none."""

import numpy as np
import pytest

from layoutsmt.expr.evaluate import tabulate
from layoutsmt.expr.fit_tables import fit_values, formula, table_strides
from layoutsmt.expr.tree import index

POSITION = index("i", 96)
STAGE, LANE = index("stage", 3), index("lane", 32)
POINTS = dict(zip((STAGE, LANE), np.indices((3, 32)).reshape(2, -1), strict=True))
SHUFFLED = np.random.default_rng(0).permutation(96)


@pytest.mark.parametrize(
    "pattern",
    [lambda i: 7 - i % 3 * 5 + i // 3 * 40, lambda i: 3 ^ i ^ i // 8 % 8, lambda i: 0 * i],
)
def test_a_table_of_strides_or_xors_has_a_formula_until_one_entry_changes(pattern):
    values = pattern(np.arange(96))
    assert tabulate([formula(values, POSITION)], [POSITION])[0].tolist() == values.tolist()
    values[77] += 1
    assert formula(values, POSITION) is None


def test_the_start_of_a_table_has_strides_only_if_they_divide_its_size():
    start = np.array([0, 8, 16, 1, 9])
    assert table_strides(start, 12) == [(1, 3, 8), (3, 4, 1)]
    assert table_strides(start, 8) is None


@pytest.mark.parametrize(
    ("pattern", "modulus"),
    [
        (lambda stage, lane: 5 + 100 * stage + 3 * lane, 0),
        (lambda stage, lane: 32 * stage + (lane ^ lane // 8 ^ 2), 0),
        (lambda stage, lane: 96 * stage + (lane ^ lane // 4), 0),
        (lambda stage, lane: (stage + lane) % 64, 64),
    ],
)
def test_sums_and_xors_of_bits_are_fitted_to_scattered_points(pattern, modulus):
    values = pattern(*POINTS.values())
    found = fit_values(values, POINTS, [STAGE, LANE], modulus)
    assert tabulate([found], [STAGE, LANE])[0].tolist() == values.tolist()


def test_a_shuffle_has_no_formula():
    assert formula(SHUFFLED, POSITION) is None
    assert fit_values(SHUFFLED, POINTS, [STAGE, LANE], 96) is None
