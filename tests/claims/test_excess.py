"""The worst excess of an access, against a count of every instruction in plain Python."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from tests.oracle.hardware import instruction_cost

pytestmark = pytest.mark.slow


def result_of(buffer, access, **more):
    tables = {"buffer": {"b": buffer}, "access": {"x": {"buffer": "b", "op": "ld"} | access}}
    return ls.verify(tables | more).results[-1]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from([4, 8, 16]),
    st.integers(0, 33),
    st.integers(0, 9),
    st.integers(1, 32),
    st.sampled_from(["shared", "global"]),
    st.sampled_from([1, 2, 64]),
)
def test_the_excess_is_the_worst_of_all_steps_symbols_and_bases(
    width, least, growth, lanes, scope, limit
):
    index = f"lane * (P + {growth} * i)"
    buffer = {"layout": "8192:1", "dtype": "f32", "scope": scope, "align": width}
    access = {"at": [f"{width // 4} * {index}"], "bytes": width, "for": {"i": 3}}
    access |= {"when": f"lane < {lanes} + i"}
    access |= {"max_sectors": limit} if scope == "global" else {"max_ways": min(limit, 32)}
    more = {"params": {"P": {"min": least, "max": least + 3}}, "assume": f"P != {least + 2}"}

    excesses = []
    for pitch, i, base in product((least, least + 1, least + 3), range(3), range(0, 128, width)):
        starts = {x: base + width * x * (pitch + growth * i) for x in range(min(lanes + i, 32))}
        if scope == "shared":
            _, cost, ideal = instruction_cost("sm_90", "ld", width, starts)
        else:
            used = {start + byte for start in starts.values() for byte in range(width)}
            cost, ideal = len({byte // 32 for byte in used}), -(-len(used) // 32)
        excesses.append(cost - ideal)
    result = result_of(buffer, access, **more)
    full_ideal = width if scope == "global" else width // 4
    assert (result.excess, result.full_ideal) == (max(excesses), full_ideal)


@pytest.mark.parametrize(
    ("scope", "pitch", "assume", "excess"),
    [
        ("shared", "2 + N % 64", "N > 0", 31),
        ("shared", "2 + N % 64", "N % 4 == 0", 1),
        ("shared", "16 if N == 987654 else 2", "N > 0", 15),
        ("shared", "16 if N == 987654 else 2", "N != 987654", 1),
        ("global", "4 if N == 987654 else 2", "N > 0", 12),
    ],
)
def test_the_worst_is_found_among_values_that_have_no_end(scope, pitch, assume, excess):
    buffer = {"layout": "4096:1", "dtype": "f32", "scope": scope}
    access = {"at": [f"lane * ({pitch})"]} | ({"max_sectors": 4} if scope == "global" else {})
    result = result_of(buffer, access, params={"N": {"min": 1}}, assume=assume)
    assert (result.verdict, result.excess) == ("refuted", excess)
