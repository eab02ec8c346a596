"""LDS banks, against a count over words that lists each phase's lanes as they were published."""

import random
from collections import Counter

import pytest

import layoutsmt as ls
from tests.specs import equal, one_access, one_buffer, results, verdict


def runs(length):
    return [range(start, start + length) for start in range(0, 64, length)]


def twice(*halves):
    return [
        [lane + 32 * k for run in phase for lane in range(*run)] for k in (0, 1) for phase in halves
    ]


RULES = {
    ("gfx942", "ld", 4): (32, runs(32)),
    ("gfx942", "ld", 8): (32, runs(16)),
    ("gfx942", "ld", 16): (
        32,
        twice([(0, 4), (20, 24)], [(4, 8), (16, 20)], [(8, 12), (28, 32)], [(12, 16), (24, 28)]),
    ),
    ("gfx942", "st", 16): (32, runs(8)),
    ("gfx950", "ld", 4): (64, runs(64)),
    ("gfx950", "ld", 8): (64, runs(32)),
    ("gfx950", "ld", 16): (64, twice([(0, 4), (12, 16), (20, 28)], [(4, 12), (16, 20), (28, 32)])),
    ("gfx950", "st", 8): (32, runs(16)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "op", "width"), RULES)
def test_wavefronts(arch, op, width):
    banks, phases = RULES[arch, op, width]
    rng, outcomes = random.Random(f"{arch}{op}{width}"), set()
    for trial in range(8):
        period, pitch = (rng.choice([4, 8, 16, 32]), rng.randrange(1, 20)) if trial else (64, 1)
        vector = f"lane % {period} * {pitch} + lane // {period}"
        starts = [eval(vector, {"lane": lane}) * width // 4 for lane in range(64)]
        words = [
            {starts[lane] + k for lane in phase for k in range(width // 4)} for phase in phases
        ]
        ways = [max(Counter(word % banks for word in phase).values()) for phase in words]
        at = [f"({vector}) * {width // 4}"]
        spec = one_access(one_buffer("4096:1"), op, at, bytes=width, overlap=True) | {"arch": arch}
        found = results(spec)["conflict-free"]
        assert (found.ways, found.wavefronts, found.ideal) == (max(ways), sum(ways), len(ways))
        outcomes.add(found.verdict)
    assert outcomes == {"proved", "refuted"}


def test_a_warp_has_64_lanes():
    amd = {"arch": "gfx942:sramecc+"}
    assert verdict(one_buffer("S[64:1@laneid]") | amd, "well-formed") == "proved"
    assert verdict(one_buffer("16385:1") | amd, "well-formed") == "refuted"
    assert equal("S[(2,64):(1@warpid,1@laneid)]", "S[(2,64):(64@tx,1@tx)]", **amd) == "proved"
    assert equal("S[(2,32):(1@warpid,1@laneid)]", "S[(2,32):(32@tx,1@tx)]", **amd) == "refuted"


@pytest.mark.parametrize(
    ("op", "width"), [("st", 4), ("ld", 2), ("ldmatrix.x4", 16), ("cp.async", 16)]
)
def test_an_instruction_with_no_rule_is_refused(op, width):
    spec = one_access(one_buffer("4096:1", "f16"), op, ["8*lane"], bytes=width)
    with pytest.raises(ls.LayoutError, match="gfx950"):
        ls.verify(spec | {"arch": "gfx950"})
