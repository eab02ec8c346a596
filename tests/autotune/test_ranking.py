"""Which candidates get the trials, and what is said of the others."""

from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.autotune.candidates import ranked, screen
from layoutsmt.autotune.results import Candidate, CompiledKernel, Funnel
from layoutsmt.autotune.settings import Budget
from layoutsmt.autotune.tuner import TrialQueue
from layoutsmt.families import FAMILIES
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.devices import device
from tests.families.gemms import MMA, WGMMA

pytestmark = pytest.mark.slow

H100 = device("sm_90")


def order_for(*shape):
    return ranked(
        screen(FAMILIES["gemm"].candidates(Gemm.of(*shape, "f16"), H100), Funnel(0)), H100
    )


def test_no_trial_of_a_square_is_hopeless():
    estimates = [x.estimate_us for x in order_for(4096, 4096, 4096)]
    assert max(estimates[:24]) <= 1.15 * min(estimates) < max(estimates)


def test_one_row_of_tiles_has_no_twins():
    """Neither padding, the order of tiles nor a loop over a single tile can matter there."""
    moot = "is_padded", "band_tiles", "is_persistent"
    trials = [x.config for x in order_for(16, 4096, 4096)[:100]]
    designs = {tuple(value for name, value in x.items() if name not in moot) for x in trials}
    assert len(designs) == len(trials)


@pytest.mark.parametrize(
    ("kernel", "change", "shape", "are_twins"),
    [
        (WGMMA, {"band_tiles": 8}, (128, 2**16, 64), True),
        (WGMMA, {"band_tiles": 8}, (192, 2**16, 64), False),
        (WGMMA, {"is_persistent": False}, (64, 64 * 132, 640), True),
        (WGMMA, {"is_persistent": False}, (64, 64 * 133, 640), False),
        (MMA, {"stages": 4}, (64, 64, 128), True),
        (MMA, {"stages": 4}, (64, 64, 192), False),
        (MMA, {"is_padded": True}, (4096,) * 3, True),
        (MMA, {"block_k": 32}, (64, 64, 4096), False),
    ],
)
def test_twins(kernel, change, shape, are_twins):
    kernel = replace(kernel, problem=Gemm.of(*shape, "bf16"))
    other = replace(kernel, config=replace(kernel.config, **change))
    assert len(ranked([kernel, other], H100)) == 2 - are_twins


def reasons(estimates, count, budget=None, passes=True):
    def trial(candidate):
        if passes:
            return CompiledKernel(WGMMA, candidate.estimate_us, 0, b"", "", "", (), None)
        return candidate.reject("prove", "planted")

    with ThreadPoolExecutor(1) as threads:
        order = deque(Candidate(WGMMA, x) for x in estimates)
        queue = TrialQueue(order, partial(threads.submit, trial), lambda kernel: False, 1)
        taken = list(queue.take(count, budget or Budget()))
        return list(queue.why_untried(count - len(taken)))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=4, max_size=9), st.integers(1, 3))
def test_only_a_slower_candidate_is_called_slower(estimates, count):
    worst = max(estimates[:count])
    for estimate, reason in zip(estimates[count:], reasons(estimates, count), strict=True):
        said = "slower" in reason, "tied" in reason, "its tiling" in reason
        assert said == (estimate > worst, estimate == worst, estimate < worst)


def test_a_trial_that_was_owed_is_not_called_slower():
    late = reasons([1, 2, 3, 4], 3, Budget.of(0))
    assert late == ["the time ran out"] * 2 + ["estimated to be slower than every trial"]
    assert Counter(reasons(range(70), 3, passes=False)) == {"too many others failed": 6}
