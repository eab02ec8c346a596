"""A TMA load that overwrites what threads have read or written, and a TMA store's completion."""

import pytest

from tests.sim.kernels import kinds, run_grid

LOAD, USE = "ld.shared.u32 %r1, [own];", "add.u32 %r2, %r1, 1;"
OUTPUT = USE + "st.global.u32 [word+512], %r2;"
STORE, FENCE = "st.shared.u32 [own], lane;", "fence.proxy.async.shared::cta;"
COPY = """mbarrier.arrive.expect_tx.shared.b64 _, [base+512], 128;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [base], [data], 128,
    [base+512];"""


def wait(offset, parity):
    test = f"mbarrier.try_wait.parity.shared.b64 %p1, [base+{offset}], {parity};"
    return f"{{ again: {test} @!%p1 bra again; }}"


def pipeline(consume, before_refill=""):
    """Warp 0 uses a stage and releases it. Thread 32 fills it, and then refills it."""
    body = f"""@leader mbarrier.init.shared.b64 [base+512], 1;
        @leader mbarrier.init.shared.b64 [base+520], 32; bar.sync 0;
        setp.lt.u32 %p0, tid, 32; @%p0 bra consumer; setp.ne.u32 %p0, tid, 32; @%p0 ret;
        {COPY} {wait(520, 0)} {before_refill} {COPY} {wait(512, 1)} ret;
        consumer: {wait(512, 0)} {consume} mbarrier.arrive.shared.b64 _, [base+520]; {USE}"""
    return kinds(run_grid(body, grid=1, block=64)[0])


@pytest.mark.parametrize(
    "consume",
    [
        LOAD,
        LOAD + "bar.warp.sync -1;",
        LOAD + "mov.b32 %r3, %r1;",
        FENCE + LOAD,
        LOAD + "fence.proxy.async.global;",
        "ld.shared.u32 %r3, [own];" + LOAD + "add.u32 %r3, %r3, 1;",
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [base];",
        LOAD + USE,
        LOAD + USE + "bar.warp.sync -1; @!%p0 bra on; on:",
        STORE,
        LOAD + STORE,
        STORE + "bar.sync 1, 32;",
    ],
)
def test_an_access_that_may_not_be_over_needs_a_fence_on_either_side(consume):
    assert pipeline(consume) == {"unfenced"}
    assert not pipeline(consume + FENCE)
    assert not pipeline(consume, before_refill=FENCE)


@pytest.mark.parametrize(
    "consume",
    [
        LOAD + OUTPUT,
        LOAD + "setp.eq.u32 %p2, %r1, 9; @%p2 bra on; on:",
        LOAD + "mov.b32 %r3, %r1; add.u32 %r3, %r3, 1; st.global.u32 [word+512], %r3;",
        "ld.shared.u32 %r3, [own];" + LOAD + OUTPUT,
        LOAD + "bar.sync 1, 32;",
        LOAD + USE + wait(512, 0),
        LOAD + OUTPUT + "ld.shared.u32 %r1, [base+256];",
        STORE + LOAD + OUTPUT,
    ],
)
def test_an_access_that_is_over_needs_none(consume):
    assert not pipeline(consume)


@pytest.mark.parametrize(
    ("between", "faults"), [("", {"unfenced"}), (OUTPUT, set()), (FENCE, set())]
)
def test_a_warp_that_refills_its_own_stage(between, faults):
    body = f"""@leader mbarrier.init.shared.b64 [base+512], 1; {STORE} {FENCE} {LOAD} {between}
        bar.warp.sync -1; @!leader bra end; {COPY} {wait(512, 0)} end: {USE}"""
    assert kinds(run_grid(body, grid=1)[0]) == faults


@pytest.mark.parametrize(("wait_group", "faults"), [("", set()), (".read", {"race"})])
@pytest.mark.parametrize("reader", ["first", "!first"])
def test_a_bulk_store_is_complete_only_at_a_wait_without_read(wait_group, faults, reader):
    body = f"""@!first bra poll; st.shared.v4.u32 [base], {{1, 2, 3, 4}}; {FENCE}
        cp.async.bulk.global.shared::cta.bulk_group [data], [base], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group{wait_group} 0;
        st.release.gpu.u32 [flag], 1;
        poll: ld.acquire.gpu.u32 %r0, [flag]; setp.eq.u32 %p0, %r0, 0; @%p0 bra poll;
        @{reader} ld.global.u32 %r1, [data];"""
    assert kinds(run_grid(body, block=1)[0]) == faults
