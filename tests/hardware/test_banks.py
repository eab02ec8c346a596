import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.gpu_checks.bank_patterns import published_rows
from layoutsmt.hardware.banks import LDS_RULES, bank_rule, count_wavefronts, explain_banks

RULES = [bank_rule(kind, width) for kind in ("ld", "st") for width in (1, 2, 4, 8, 16)]
RULES += [rule for rules in LDS_RULES.values() for rule, _ in rules.values()]


@pytest.mark.parametrize("row", published_rows(), ids=lambda row: row["name"])
def test_model_reproduces_published_counts(row):
    active = np.array([[address is not None for address in row["addresses"]]])
    addresses = np.array([[address or 0 for address in row["addresses"]]])
    cost = count_wavefronts(bank_rule(row["op"], row["bytes"]), addresses, active)
    assert cost.wavefronts[0] == row["wavefronts"]
    if "conflicts" in row:
        assert cost.wavefronts[0] - cost.ideal[0] == row["conflicts"]


@st.composite
def instructions(draw):
    """Neighbours often share an address, so that broadcasts and merged loads are common."""
    rule = draw(st.sampled_from(RULES))
    chunks = draw(st.lists(st.integers(0, 200), min_size=rule.lanes, max_size=rule.lanes))
    sharing = draw(st.sampled_from((0, 1, 2)))
    idle = draw(st.sets(st.integers(0, rule.lanes - 1)))
    lanes = (lane for lane in range(rule.lanes) if lane not in idle)
    return rule, {lane: chunks[lane | sharing] * rule.chunk_bytes for lane in lanes}


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None)
@given(instructions())
def test_an_explanation_serves_each_lane_once_in_the_counted_wavefronts(instruction):
    rule, addresses = instruction
    found = explain_banks(rule, addresses)
    row = np.array([[addresses.get(lane, -1) for lane in range(rule.lanes)]])
    ways, wavefronts, ideal = (x[0] for x in count_wavefronts(rule, row, row >= 0))
    assert (len(found.culprits), found.wavefronts, found.ideal) == (ways, wavefronts, ideal)
    assert len({addresses[lane] for lane in found.culprits}) == ways

    served = []
    for phase in found.phases:
        for wavefront in phase.wavefronts:
            banks = [bank for request in wavefront for bank in request.banks]
            assert len(banks) == len(set(banks))
            for request in wavefront:
                (address,) = {addresses[lane] for lane in request.lanes}
                assert request.banks[0] == address // 4 % rule.banks
                assert set(request.lanes) <= set(phase.lanes)
                served += request.lanes
    assert sorted(served) == sorted(addresses)
    assert explain_banks(rule, {lane: x - 2**80 for lane, x in addresses.items()}) == found


@pytest.mark.parametrize(
    ("rule", "addresses", "words"),
    [
        (
            bank_rule("st", 4),
            {lane: 128 * lane + 4 for lane in range(6)},
            "6 wavefronts where 1 would do. Lanes 0-31 are one phase, and need 6 different "
            "addresses in bank 1: lane 0 at 4; lane 1 at 132; lane 2 at 260; lane 3 at 388; "
            "and 2 more",
        ),
        (
            bank_rule("ld", 16),
            {0: 16, 1: 16, 8: 144, 16: 0},
            "3 wavefronts where 2 would do. Lanes 0-15 are one phase of a merged load, and need 2 "
            "different addresses in banks 4-7: lane 0 at 16; lane 8 at 144",
        ),
        (
            LDS_RULES["gfx942"]["ld", 16][0],
            {4: 0, 16: 128, 20: 0, 21: 128},
            "4 wavefronts where 2 would do. Lanes 4-7 and 16-19 are one phase, and need 2 "
            "different addresses in banks 0-3: lane 4 at 0; lane 16 at 128",
        ),
    ],
)
def test_a_conflict_in_words(rule, addresses, words):
    assert explain_banks(rule, addresses).describe("it", addresses.get) == f"it takes {words}"
