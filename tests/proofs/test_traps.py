"""Faults that no ordinary launch shows. The solver must find each one, and prove its twin."""

from pathlib import Path

import pytest

from layoutsmt.frontends.toml.read import read_toml
from layoutsmt.proofs import verdicts

pytestmark = pytest.mark.slow

REFUTED = {
    "breaks_late": "in-bounds",
    "bulk_prefetch": "aligned",
    "cast_to_unsigned": "no-overflow",
    "constant_predicate": "in-bounds",
    "copier_returns": "race-free",
    "copy_waits": "race-free",
    "double_buffer": "race-free",
    "late_counter": "in-bounds",
    "late_trip": "in-bounds",
    "narrow_counter": "in-bounds",
    "next_trip": "race-free",
    "odd_pitch": "no-overflow",
    "run_time_mask": "race-free",
    "saturating_counter": "in-bounds",
    "scaled_size": "no-overflow",
    "shuffled_index": "in-bounds",
    "signed_remainder": "in-bounds",
    "some_wait": "race-free",
    "staged_index": "in-bounds",
    "stmatrix_rows": "race-free",
    "two_arrays": "conflict-free",
    "two_local_arrays": "in-bounds",
    "vector_offset": "aligned",
    "warp_barrier_only": "race-free",
    "wide_banks": "conflict-free",
    "wmma_rows": "race-free",
    "wrap_before_division": "no-overflow",
}
UNKNOWN = {
    "breaks_before_shuffle": "in-bounds",
    "copy_source": "race-free",
    "guess_of_a_swap": "race-free",
    "loose_variable": "aligned",
    "narrowed_load": "conflict-free",
    "packed_rows": "no-overflow",
    "returns_after_read": "race-free",
    "returns_before_shuffle": "in-bounds",
    "returns_with_copy": "race-free",
    "skewed_half_warp": "in-bounds",
    "skewed_vote": "race-free",
    "summed_offset": "no-overflow",
    "wmma_base": "aligned",
    "wrap_through_shared": "no-overflow",
}
TABLE = """
[params]
n = {{ min = 1, max = 100000 }}
[kernel.{name}]
file = "traps.cu"
kernel = "{name}"
defines = {{ BUG = {bug} }}
block = [64]
args = ["i32[8589934592]", "i32[4096]", "n"]
"""


@pytest.fixture(autouse=True)
def no_further_traces(monkeypatch):
    """Those for `fault-free` might find the fault, and so hide a wrong proof."""
    monkeypatch.setattr(verdicts, "explore", lambda *_: True)


def result(name, claim, bug):
    (spec,) = read_toml(TABLE.format(name=name, bug=bug))
    report = verdicts.prove(name, spec, spec.kernels[0], Path(__file__).parent)
    return next(x for x in report.results if x.claim == claim)


@pytest.mark.parametrize(("name", "claim"), (REFUTED | UNKNOWN).items())
def test_the_correct_twin_is_proved(name, claim):
    found = result(name, claim, 0)
    assert found.verdict == "proved", found.message


@pytest.mark.parametrize(("name", "claim"), REFUTED.items())
def test_a_rare_fault_is_refuted_at_its_size(name, claim):
    found = result(name, claim, 1)
    assert (found.verdict, found.witness.get("params")) == ("refuted", {"n": 70001}), found.message


@pytest.mark.parametrize(("name", "claim"), UNKNOWN.items())
def test_a_fault_that_no_trace_shows_is_unknown(name, claim):
    found = result(name, claim, 1)
    assert (found.verdict, "cannot rule out" in found.message) == ("unknown", True), found.message


def test_a_pitch_of_a_power_of_two_is_no_cast():
    assert result("power_of_two_pitch", "no-overflow", 0).verdict == "proved"
    assert result("power_of_two_pitch", "no-overflow", 1).witness["params"] == {"n": 65536}
