"""Shuffles, votes and matches, against the CUDA guide's account of them in plain Python."""

import functools
import operator

import pytest

from tests.sim.kernels import fault_kinds, results

LANES = range(32)
# Each lane belongs to one of three groups, and names only that group in its member mask.
GROUPS = [[lane for lane in LANES if lane % 3 == number] for number in range(3)]
IN_GROUPS = "rem.u32 %r7, lane, 3; shl.b32 %r7, 0x49249249, %r7;"


def mask(lanes):
    return sum(1 << lane for lane in lanes)


def source_lane(mode, lane, step, width):
    """None if it lies outside, so that the lane keeps its own value."""
    first = lane - lane % width
    source = {"idx": first + step % width, "up": lane - step, "down": lane + step}.get(mode)
    if mode == "bfly":
        # A butterfly may reach into earlier groups, though not into later ones.
        return lane ^ step if lane ^ step < first + width else None
    return source if first <= source < first + width else None


@pytest.mark.parametrize("width", [2, 8, 32])
@pytest.mark.parametrize("mode", ["idx", "up", "down", "bfly"])
def test_shuffle_with_a_step_for_each_lane(mode, width):
    control = 32 - width << 8 | (0 if mode == "up" else 31)
    for factor in (1, 7, 12):
        body = f"""mad.lo.u32 %r0, lane, {factor}, 1; rem.u32 %r0, %r0, 11;
                   shfl.sync.{mode}.b32 result|%p0, lane, %r0, {control}, -1;
                   @!%p0 add.u32 result, result, 100;"""
        sources = [source_lane(mode, lane, (lane * factor + 1) % 11, width) for lane in LANES]
        assert results(body) == [100 + i if x is None else x for i, x in enumerate(sources)]


@pytest.mark.parametrize("ayes", [0, 2**32 - 1, mask(GROUPS[1]), mask(GROUPS[0]) | 0b100])
@pytest.mark.parametrize("mode", ["all", "any", "uni", "ballot"])
def test_vote_within_groups(mode, ayes):
    body = f"{IN_GROUPS} bfe.u32 %r0, {ayes}, lane, 1; setp.eq.u32 %p0, %r0, 0;"
    if mode == "ballot":
        body += "vote.sync.ballot.b32 result, !%p0, %r7;"
    else:
        body += f"vote.sync.{mode}.pred %p1, !%p0, %r7; selp.u32 result, 1, 0, %p1;"
    expected = []
    for lane in LANES:
        votes = {ayes >> voter & 1 for voter in GROUPS[lane % 3]}
        outcomes = {"all": all(votes), "any": any(votes), "uni": len(votes) == 1}
        expected.append(outcomes.get(mode, ayes & mask(GROUPS[lane % 3])))
    assert results(body) == expected


def test_match_any_compares_all_64_bits():
    body = f"""{IN_GROUPS} rem.u32 %r0, lane, 5; mov.b64 %rd0, {{0, %r0}};
               match.any.sync.b64 result, %rd0, %r7;"""
    assert results(body) == [mask(range(lane % 15, 32, 15)) for lane in LANES]


def test_match_all():
    body = f"""{IN_GROUPS} min.u32 %r0, lane, 1; match.all.sync.b32 result|%p0, %r0, %r7;
               @!%p0 add.u32 result, result, 5;"""
    assert results(body) == [mask(GROUPS[lane % 3]) if lane % 3 else 5 for lane in LANES]


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("add.s32", operator.add),
        ("min.s32", min),
        ("max.u32", lambda a, b: max(a % 2**32, b % 2**32)),
        ("and.b32", operator.and_),
        ("or.b32", operator.or_),
        ("xor.b32", operator.xor),
    ],
)
def test_reduction_within_groups(name, oracle):
    body = f"{IN_GROUPS} mad.lo.s32 %r0, lane, 24, -99; redux.sync.{name} result, %r0, %r7;"
    totals = [functools.reduce(oracle, (24 * lane - 99 for lane in group)) for group in GROUPS]
    assert results(body) == [totals[lane % 3] % 2**32 for lane in LANES]


def test_active_mask_follows_a_switch():
    body = """rem.u32 %r0, lane, 3; cases: .branchtargets one, two, one; brx.idx %r0, cases;
              one: activemask.b32 result; bra done;
              two: activemask.b32 %r1; not.b32 result, %r1;
              done: activemask.b32 %r1; xor.b32 result, result, %r1;"""
    assert set(results(body)) == {mask(GROUPS[1])}


@pytest.mark.parametrize("name", ["eq", "lt", "le", "gt", "ge"])
def test_lane_masks(name):
    holds = getattr(operator, name)
    expected = [mask(other for other in LANES if holds(other, lane)) for lane in LANES]
    assert results(f"mov.u32 result, %lanemask_{name};") == expected


def in_two_arms(odd, even):
    return f"""and.b32 %r0, lane, 1; setp.eq.u32 %p0, %r0, 0; add.u32 %r1, lane, 100;
        @%p0 bra even; {odd}; bra end;
        even: {even}; mov.u32 result, %r2; end:"""


def test_a_shuffle_meets_from_two_instructions():
    body = in_two_arms(
        "shfl.sync.bfly.b32 result, lane, 1, 31, -1", "shfl.sync.bfly.b32 %r2, %r1, 3, 31, -1"
    )
    assert results(body) == [100 + (lane ^ 1) if lane % 2 else lane ^ 3 for lane in LANES]
    assert fault_kinds(body.replace("bfly", "idx", 1)) == {"deadlock"}
    assert fault_kinds(body, max_steps=11) == {"step-limit"}


def test_a_vote_meets_from_two_instructions():
    body = in_two_arms(
        "setp.lt.u32 %p1, lane, 4; vote.sync.ballot.b32 result, %p1, -1",
        "vote.sync.ballot.b32 %r2, %p0, -1",
    )
    assert results(body) == [0x5555555F] * 32


def test_a_skipped_shuffle_does_not_pass_for_a_meeting():
    shuffle = "shfl.sync.bfly.b32 result, lane, 1, 31, -1;"
    body = f"setp.lt.u32 %p0, lane, 8; @%p0 bra skip; {shuffle} skip: {shuffle}"
    assert fault_kinds(body) == {"divergence"}
