"""Formulas for tables: each gives every entry, and a table with no pattern has none."""

import numpy as np
import pytest

from layoutsmt.expr.evaluate import tabulate
from layoutsmt.expr.fit_tables import formula, table_strides
from layoutsmt.expr.tree import index

POSITION = index("i", 96)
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


def test_a_shuffle_has_no_formula():
    assert formula(SHUFFLED, POSITION) is None
