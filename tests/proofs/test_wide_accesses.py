"""Blackwell's other accesses are recorded with their true extents, or else nothing is proved."""

from pathlib import Path

import pytest

from tests.tracing.commands import as_json, verdicts

pytest.importorskip("cuda.bindings")
pytestmark = pytest.mark.slow

LAUNCH = "--param n=32..100000 --grid (n+255)//256 --block 32 --arg f32[n] --arg n --arch sm_100a"


@pytest.mark.parametrize(
    ("kernel", "wrong", "in_bounds", "aligned"),
    [
        ("wide", 1, "proved", "refuted"),
        ("wide", 2, "refuted", "proved"),
        ("zeros", 1, "proved", "refuted"),
        ("zeros", 2, "refuted", "proved"),
        ("bytes", 0, "proved", "proved"),
        ("bytes", 2, "refuted", "proved"),
        ("steals", 0, "unknown", "unknown"),
    ],
)
def test_verdicts(kernel, wrong, in_bounds, aligned):
    source = Path(__file__).with_name("wide_accesses.cu")
    _, document = as_json("verify", source, f"--kernel {kernel} -D WRONG={wrong} {LAUNCH}")
    assert verdicts(document)[:2] == [("in-bounds", in_bounds), ("aligned", aligned)]
