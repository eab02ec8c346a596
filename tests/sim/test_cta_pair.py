"""TMA's `.cta_group::2`, with which both blocks of a pair signal one mbarrier."""

import numpy as np
import pytest

from layoutsmt.sim import TensorMap
from tests.sim.kernels import kinds
from tests.sim.test_cluster import INIT, POLL, SYNC, run

ROWS = np.arange(4 * 64, dtype=np.uint32).reshape(4, 64)
LOAD = "cp.async.bulk.tensor.2d.cta_group::{}.shared::cluster.global.mbarrier::complete_tx::bytes"


def pairs(barrier="and.b32 %r1, base, 0xFEFFFFFF;", group=2, mask="", end=SYNC):
    """Each block loads the row of its rank. Only the even ones wait, for both blocks' bytes."""
    body = f"""{INIT} {SYNC} {barrier} cvta.param.u64 %rd0, map; and.b32 %r2, rank, 1;
        setp.eq.and.u32 %p3, %r2, 0, %p0; @%p3 mbarrier.arrive.expect_tx.shared.b64 _, [base], 512;
        setp.lt.and.u32 %p4, rank, {2 if mask else 4}, %p0; shl.b16 %h0, {mask or 0}, %r2;
        @%p4 {LOAD.format(group)}{".multicast::cluster" * bool(mask)}
            [base+128], [%rd0, {{0, rank}}], [%r1]{", %h0" * bool(mask)};
        @!%p3 bra done; {POLL} done: {end} ld.shared.u32 result, [own+128];"""
    params = ", .param .align 64 .b8 map[128]"
    return run(body, cluster="4", params=params, args=[TensorMap(ROWS, (1, 64))])


@pytest.mark.parametrize(("mask", "rows"), [("", [0, 1, 2, 3]), ("0b101", [0, 1, 0, 1])])
def test_the_leader_waits_for_both(mask, rows):
    trace, out = pairs(mask=mask)
    assert trace.faults == []
    assert np.array_equal(out, ROWS[rows])


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"barrier": "mov.b32 %r1, base;"}, "deadlock"),
        ({"barrier": "and.b32 %r1, base, 0xFFFFFF;"}, "cluster"),
        ({"group": 1}, "out-of-bounds"),
        ({"end": "bar.sync 0;"}, "in-flight"),
    ],
)
def test_mistake(change, kind):
    assert kind in kinds(pairs(**change)[0])
