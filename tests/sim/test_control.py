"""Divergence, reconvergence, barriers and the ways in which a kernel fails to end."""

import pytest

from tests.sim.kernels import LANES, fault_kinds, kernel, kinds, results, run_body

RARE_BLOCK_LAST = """
    setp.eq.u32 %p0, lane, 3; @%p0 bra rare;
    join: st.shared.u32 [own], lane; bra end;
    rare: bra join;
    end:"""
TRIPS_BY_LANE = """
    again: add.u32 result, result, 1; setp.le.u32 %p0, result, lane; @%p0 bra again;
    st.shared.u32 [own], lane;"""
EARLY_EXIT = """
    setp.lt.u32 %p0, lane, 16; @%p0 bra join;
    setp.eq.u32 %p1, lane, 20; @%p1 ret;
    join: st.shared.u32 [own], lane;"""
TWO_BACK_EDGES = """
    again: st.shared.u32 [own], lane;
    add.u32 result, result, 1; setp.ge.u32 %p0, result, 4; @%p0 bra end;
    setp.ne.u32 %p1, lane, 0; @%p1 bra again;
    mov.u32 %r0, 0; bra again;
    end:"""
ONE_LANE_WAITS = """
    setp.eq.u32 %p0, tid, 0; @%p0 mbarrier.init.shared.b64 [base+512], 32; bar.sync 0;
    setp.ge.u32 %p1, tid, 32; @%p1 mbarrier.arrive.shared.b64 _, [base+512]; @%p1 ret;
    @!%p0 bra join;
    spin: mbarrier.try_wait.parity.shared.b64 %p2, [base+512], 0; @!%p2 bra spin;
    join: st.shared.u32 [own], lane;"""


@pytest.mark.parametrize(
    ("body", "block", "stores"),
    [
        (RARE_BLOCK_LAST, 32, 1),
        (TRIPS_BY_LANE, 32, 1),
        (EARLY_EXIT, 32, 1),
        (TWO_BACK_EDGES, 32, 4),
        (ONE_LANE_WAITS, 64, 1),
    ],
    ids=["rare block", "trip counts", "early exit", "two back edges", "one lane waits"],
)
def test_lanes_reconverge_before_a_shared_access(body, block, stores):
    run, _ = run_body(body, block=block)
    assert (run.faults, run.wavefronts) == ([], stores)


def test_each_lane_has_its_own_trip_count():
    assert results(TRIPS_BY_LANE) == (LANES + 1).tolist()


def test_a_loop_with_two_entries():
    body = """setp.lt.u32 %p0, lane, 16; @%p0 bra second;
              first: add.u32 result, result, 10;
              second: add.u32 result, result, 1; setp.lt.u32 %p1, result, 30; @%p1 bra first;"""
    assert results(body) == [34] * 16 + [33] * 16


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ("bfly.b32 result, lane, 5, 31", LANES ^ 5),
        ("idx.b32 result, lane, 2, 0x181f", LANES // 8 * 8 + 2),
        ("down.b32 result, lane, 3, 0x101f", LANES + 3 * (LANES % 16 < 13)),
        ("up.b32 result, lane, 3, 0", LANES - 3 * (LANES >= 3)),
    ],
)
def test_shuffle(operands, expected):
    assert results(f"shfl.sync.{operands}, -1;") == expected.tolist()


def test_vote_counts_only_live_lanes():
    body = """setp.ge.u32 %p0, lane, 8; @%p0 ret;
              setp.ge.u32 %p1, lane, 2; vote.sync.ballot.b32 result, %p1, -1;"""
    assert results(body) == [0xFC] * 8 + [0] * 24


def test_shuffle_outside_its_mask():
    assert fault_kinds("shfl.sync.bfly.b32 result, lane, 1, 31, 0xffff;") == {"divergence"}


def test_matrix_instruction_needs_every_lane():
    body = """setp.eq.u32 %p0, lane, 31; @%p0 ret;
              stmatrix.sync.aligned.m8n8.x1.shared.b16 [base], {lane};"""
    assert fault_kinds(body) == {"divergence"}


@pytest.mark.parametrize("sync", ["bar.warp.sync -1", "barrier.sync 0"])
def test_lanes_meet_from_different_instructions(sync):
    half = f"st.shared.u32 [own], lane; {sync}; ld.shared.u32 result, [%r0];"
    body = f"""xor.b32 %r0, own, 64; setp.lt.u32 %p0, lane, 16; @%p0 bra other;
               {half} bra end; other: {half} end:"""
    assert results(body) == (LANES ^ 16).tolist()
    assert fault_kinds(body.replace(sync, "")) == {"race"}


def test_exited_warps_do_not_hold_a_barrier():
    body = "setp.ge.u32 %p0, tid, 40; @%p0 ret; bar.sync 0; mov.u32 result, 1;"
    assert results(body, block=96) == [1] * 40 + [0] * 56


def test_named_barrier():
    body = """setp.lt.u32 %p0, tid, 32; @%p0 bra consumer;
              st.shared.u32 [own+-128], tid; bar.arrive 1, 64; ret;
              consumer: bar.sync 1, 64; ld.shared.u32 result, [own];"""
    assert results(body, block=64)[:32] == (LANES + 32).tolist()
    assert fault_kinds("bar.sync 1, 96;", block=64) == {"deadlock"}


def test_deadlock_names_each_wait():
    body = "shr.u32 %r0, tid, 5; bar.sync %r0;"
    (fault,) = run_body(body, block=64)[0].faults
    assert fault.kind == "deadlock"
    assert "warp 1 waits for barrier 1, where 32 of 64 threads have arrived" in fault.message
    assert kernel(body).splitlines()[fault.line - 1] == body


@pytest.mark.slow
def test_spinning_on_a_flag_lets_other_warps_run():
    body = """st.shared.u32 [base], 0; bar.sync 0;
              setp.ge.u32 %p0, tid, 32; @%p0 bra set;
              spin: ld.volatile.shared.u32 result, [base]; setp.eq.u32 %p1, result, 0;
              mov.u32 %r0, 0; mov.u32 %r0, 0; mov.u32 %r0, 0; @%p1 bra spin; bra end;
              set: bar.sync 1, 32; bar.sync 1, 32; st.volatile.shared.u32 [base], 7; end:"""
    assert results(body, block=64)[:32] == [7] * 32


def test_step_limit():
    run, _ = run_body("again: bra again;", max_steps=1000)
    assert kinds(run) == {"step-limit"}


def test_trap():
    assert fault_kinds("setp.eq.u32 %p0, lane, 9; @%p0 trap;") == {"trap"}
    assert not fault_kinds("setp.eq.u32 %p0, lane, 99; @%p0 trap;")
