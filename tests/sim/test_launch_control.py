"""Cluster launch control, in the loop that the PTX ISA gives for it."""

import numpy as np
import pytest

from layoutsmt.sim import run_ptx
from tests.sim.kernels import kernel, kinds

TRY = """clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes\
.multicast::cluster::all.b128 [base+16], [base];"""
WAIT = "spin: mbarrier.try_wait.parity.shared.b64 %p2, [base], phase; @!%p2 bra spin;"
SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
LOOP = f""".reg .b32 x, y, phase; .reg .b128 response; mov.u32 phase, 0;
    setp.eq.u32 %p0, tid, 0; setp.eq.and.u32 %p1, %cluster_ctarank, 0, %p0;
    mov.u32 x, %ctaid.x; mov.u32 y, %ctaid.y; @%p0 mbarrier.init.shared.b64 [base], 1;
next: {SYNC} @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [base], 16; @%p1 {TRY}
    mad.lo.u32 %r0, y, %nctaid.x, x; mad.wide.u32 slot, %r0, 4, out;
    mad.lo.u32 %r1, %ctaid.y, %nctaid.x, %ctaid.x; @%p0 st.global.u32 [slot], %r1;
    {WAIT} xor.b32 phase, phase, 1; ld.shared.b128 response, [base+16];
    clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p3, response;
    @!%p3 bra done;
    clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{x, _, _, _}}, response;
    clusterlaunchcontrol.query_cancel.get_first_ctaid::y.b32.b128 y, response;
    add.u32 x, x, %cluster_ctaid.x; fence.proxy.async; bra next;
done: {SYNC} ret;"""


def steal(edits=(), cluster=2, **options):
    """The trace, and for each block of the grid the one that did its work."""
    body, out = LOOP, np.full(12, -1, np.int32)
    for old, new in dict(edits).items():
        assert old in body
        body = body.replace(old, new)
    launch = {"grid": (4, 3), "block": 64, "cluster": cluster, "shared_bytes": 32}
    return run_ptx(kernel(body), args=[out], **launch, **options), out.tolist()


@pytest.mark.parametrize(
    ("cluster", "workers"),
    [(2, [0, 1] * 4 + [8, 9] * 2), (1, [0] * 7 + [7] * 3 + [10] * 2)],
)
def test_a_cancelled_cluster_never_starts(cluster, workers):
    trace, out = steal(cluster=cluster)
    assert (trace.faults, trace.blocks_run, out) == ([], 12, workers)


def test_only_the_chosen_blocks_are_cancelled():
    trace, out = steal(blocks=4)
    assert (trace.blocks_run, out) == (4, [0, 1, *[-1] * 8, 0, 1])


@pytest.mark.parametrize(
    ("edits", "kind"),
    [
        ({WAIT: ""}, "in-flight"),
        ({"bra next;": "bra again;", f"next: {SYNC}": f"{SYNC} again:"}, "race"),
        ({"mad.lo.u32 %r0, y, %nctaid.x, x;": "mov.u32 %r0, x;"}, "race"),
        ({".multicast::cluster::all": ""}, "deadlock"),
        ({"@!%p3 bra done;": "@!%p3 bra next;"}, "cluster"),
        ({"[base+16], [base]": "[base+8], [base]"}, "misaligned"),
    ],
)
def test_mistake(edits, kind):
    assert kind in kinds(steal(edits)[0])


def test_a_failed_try_names_no_cluster():
    use = "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 x, response; done:"
    assert steal({"done:": f"done: {use[:-5]}"})[0].faults == []
    trace, _ = steal({"done:": f"done: {use[:-5]} @%p0 st.global.u32 [slot], x;"})
    assert ["a try that failed" in x.message for x in trace.faults] == [True]
