"""The patterns are valid, and can tell the model from its rivals through a floor."""

import pytest

from layoutsmt.gpu_checks.bank_patterns import (
    PROBES,
    column,
    designed_patterns,
    published_patterns,
    published_rows,
    row,
)
from layoutsmt.gpu_checks.calibrate import SPAN_BYTES, ReferenceTimes, all_patterns, judge
from layoutsmt.hardware.arch import arch
from tests.gpu_checks.rivals import Rule

NAMED = {(str(x.probe), x.name): x for x in all_patterns()}
PHASED = [x for x in PROBES if x.lanes * x.width_bytes > 128]
WIDE_LOADS = [x for x in PHASED if x.instruction.kind == "ld"]
UNMERGED = [x for x in PHASED if x not in WIDE_LOADS and not x.is_copy]
# A copy that is slower than the model keeps to its lower bound, so it refutes nothing.
NO_COPIES = [x for x in PROBES if not x.is_copy]

RIVALS = {
    "shorter phases": (Rule(phase_scale=0.5), NO_COPIES),
    "longer phases": (Rule(phase_scale=2), PHASED),
    "interleaved phases": (Rule(interleaved=True), PHASED),
    "idle phases cost": (Rule(idle_phase_cost=1), WIDE_LOADS),
    "nothing merges": (Rule(merging=()), WIDE_LOADS),
    "everything merges": (Rule(merging=("st", "ldmatrix", "stmatrix")), UNMERGED),
    "only xor 1": (Rule(masks=(1,)), WIDE_LOADS),
    "only xor 2": (Rule(masks=(2,)), WIDE_LOADS),
    "xor 3 too": (Rule(masks=(1, 2, 3)), WIDE_LOADS),
    "xor 4 too": (Rule(masks=(1, 2, 4)), WIDE_LOADS),
    "idle partners do not match": (Rule(idle_matches=False), WIDE_LOADS),
    "each half has its mask": (Rule(merge_scope=16), WIDE_LOADS),
    "merges twice": (Rule(merges_twice=True), WIDE_LOADS[-1:]),
}


def verdicts(rule, probe):
    """On a GPU of this rule, where nothing is faster than 128 bytes of registers a cycle."""
    floor = max(rule.cost(row(probe)), probe.lanes * probe.width_bytes // 128)
    references = ReferenceTimes(floor, rule.cost(column(probe, probe.lanes)))
    patterns = (x for x in designed_patterns() if x.probe == probe)
    return {judge(x, max(rule.cost(x), floor), references).verdict for x in patterns}


@pytest.mark.parametrize("name", RIVALS)
def test_each_rival_is_refuted_for_each_instruction(name):
    rule, probes = RIVALS[name]
    assert probes
    assert [str(x) for x in probes if "disagrees" not in verdicts(rule, x)] == []


def test_the_model_is_not():
    for probe in PROBES:
        assert verdicts(Rule(), probe) - {"not resolved"} == {"agrees"}


def test_patterns_are_aligned_and_inside_the_tile():
    assert len(NAMED) == len(all_patterns())
    for pattern in [*all_patterns(), *(column(x, x.lanes) for x in PROBES)]:
        allowed = range(0, SPAN_BYTES, pattern.probe.width_bytes)
        assert all(x is None or x in allowed for x in pattern.addresses_bytes)
        assert pattern.least_wavefronts <= pattern.model_wavefronts == Rule().cost(pattern)


def test_published_cases_keep_their_counts_and_credit():
    for case, pattern in zip(published_rows(), published_patterns(), strict=True):
        assert (pattern.model_wavefronts, pattern.source) == (case["wavefronts"], case["source"])
    assert ("ldmatrix.x2.trans", "ldsm-x2t-pitch16") in NAMED


@pytest.mark.parametrize(
    ("probe", "name", "target", "evidence"),
    [
        ("ld.b32", "ld32-row", "sm_90", "documented"),
        ("ld.b128", "pairs-xor1", "sm_80", "measured"),
        ("ld.b128", "pairs-xor1", "sm_90", "inferred"),
        ("st.b128", "phase-columns", "sm_80", "measured"),
        ("st.b128", "pairs-xor1", "sm_80", "inferred"),
    ],
)
def test_evidence(probe, name, target, evidence):
    assert NAMED[probe, name].evidence(arch(target)) == evidence


@pytest.mark.parametrize(
    ("probe", "name", "wavefronts", "references", "expected"),
    [
        ("ld.b128", "pairs-xor1", 8.04, (4, 32), "agrees"),
        ("ld.b128", "pairs-xor1", 16.1, (4, 32), "disagrees: slower"),
        ("ld.b128", "pairs-xor1", 4, (4, 32), "disagrees: faster"),
        ("ld.b128", "pairs-xor1", 8.5, (4, 32), "not resolved: not near"),
        ("ld.b128", "pairs-xor1", 9, (4, 33), "not resolved: a column"),
        ("ld.b128", "pairs-xor1", 4, (2, 16), "not resolved: a column"),
        ("ld.b128", "volta-ld128-uniform", 4, (4, 32), "not resolved: at the floor"),
        ("ld.b128", "volta-ld128-uniform", 2, (4, 32), "not resolved: at the floor"),
        ("ld.b128", "a100-timed-ld128-linear", 4, (4, 32), "agrees"),
        ("ld.b32", "ld32-row", 1.6, (1.6, 32), "not resolved: at the floor"),
        ("ld.b32", "ld32-row", 0, (1, 32), "not resolved"),
        ("cp.async.ca.b128", "half-phase-columns", 20, (8, 32), "not resolved: above"),
        ("cp.async.ca.b128", "half-phase-columns", 12, (8, 36), "disagrees: faster"),
    ],
)
def test_verdicts(probe, name, wavefronts, references, expected):
    judgement = judge(NAMED[probe, name], wavefronts, ReferenceTimes(*references))
    assert ": ".join(filter(None, judgement)).startswith(expected)
