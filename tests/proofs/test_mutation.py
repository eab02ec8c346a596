"""A quick, seeded part of `benchmarks/mutate_kernels.py`."""

from collections import Counter

import pytest

from layoutsmt.lift.kernel import Count
from layoutsmt.proofs import order
from tests.proofs import mutation

pytestmark = pytest.mark.slow

KERNELS = (
    *("block_scan", "csr_spmv", "find", "histogram_shared", "im2col_stride2", "lower_bound"),
    *("reduce_tree", "rope", "stencil1d_halo", "transpose_ragged", "triton_add", "window"),
)


@pytest.mark.parametrize("name", KERNELS)
def test_no_mutant_that_is_still_proved_has_a_fault(name, tmp_path):
    outcomes = [mutation.try_mutant(name, seed, tmp_path) for seed in range(6)]
    assert [x for _, wrong in outcomes for x in wrong] == []
    assert sum((counts for counts, _ in outcomes), Counter())["traces"] > 0


def test_mutants_find_a_prover_that_skips_bounds(tmp_path, monkeypatch):
    monkeypatch.setattr(mutation, "out_of_bounds", lambda *_: iter(()))
    assert any(mutation.try_mutant("window", seed, tmp_path)[1] for seed in range(12))


def test_mutants_find_a_prover_that_takes_every_pair_for_ordered(tmp_path, monkeypatch):
    monkeypatch.setattr(order.Order, "unordered", lambda _, a, *rest: 0 * a.counts[Count.COPIES])
    assert any(mutation.try_mutant("reduce_tree", seed, tmp_path)[1] for seed in range(30))
