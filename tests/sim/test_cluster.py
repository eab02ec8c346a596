"""Clusters and `setmaxnreg`, one rule at a time."""

import numpy as np
import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.sim import TensorMap, run_ptx
from tests.sim.kernels import fault_kinds, kernel, kinds

ARRIVE, WAIT = "barrier.cluster.arrive;", "barrier.cluster.wait;"
SYNC = ARRIVE + WAIT
# `remote` is the peer's `own`, `%p0` picks a block's first thread and `%p1` rank 1.
PRELUDE = """.reg .b32 rank, peer, remote; mov.u32 rank, %cluster_ctarank; xor.b32 peer, rank, 1;
    mapa.shared::cluster.u32 remote, own, peer; setp.eq.u32 %p0, tid, 0; setp.eq.u32 %p1, rank, 1;
    mad.lo.u32 %r0, %ctaid.z, %nctaid.y, %ctaid.y; mad.lo.u32 %r0, %r0, %nctaid.x, %ctaid.x;
    mad.wide.u32 slot, %r0, 256, slot;"""
FILL, READ = "st.shared.u32 [own], rank;", "ld.shared::cluster.u32 result, [remote];"
INIT = "@%p0 mbarrier.init.shared.b64 [base], 1;"
SIGNAL = "@%p0 mbarrier.arrive.shared::cluster.b64 _, [remote];"
POLL = "spin: mbarrier.try_wait.parity.shared.b64 %p2, [base], 0; @!%p2 bra spin;"


def with_directives(ptx, directives):
    return ptx.replace(") {", f") {directives} {{", 1)


def run(body, grid=(4, 1, 1), cluster="2", params="", args=()):
    """The trace, and each block's results."""
    ptx = with_directives(kernel(PRELUDE + body, params), f".reqnctapercluster {cluster}")
    out = np.zeros((np.prod(grid), 64), np.uint32)
    return run_ptx(ptx, grid=grid, block=64, shared_bytes=1024, args=[out, *args]), out


Z, Y, X = np.indices((2, 6, 4)).reshape(3, -1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("%cluster_ctarank", X % 2 + Y % 3 * 2),
        ("%cluster_nctarank", 6),
        ("%cluster_ctaid.y", Y % 3),
        ("%cluster_nctaid.y", 3),
        ("%clusterid.x", X // 2),
        ("%clusterid.z", Z),
        ("%nclusterid.y", 2),
    ],
)
def test_special_registers(name, expected):
    _, out = run(f"mov.u32 result, {name};", grid=(4, 6, 2), cluster="2, 3, 1")
    assert np.all(expected == out.T)


@pytest.mark.parametrize(
    "exchange",
    [
        FILL + SYNC + READ,
        f"{SYNC} st.shared::cluster.u32 [remote], rank; {SYNC} ld.shared.u32 result, [own];",
        f"""{FILL} {SYNC} cvt.u64.u32 %rd0, own; cvta.shared.u64 %rd0, %rd0;
            mapa.u64 %rd0, %rd0, peer; ld.u32 result, [%rd0];""",
        "getctarank.shared::cluster.u32 result, remote;",
    ],
)
def test_exchange(exchange):
    trace, out = run(exchange + SYNC)
    assert trace.faults == []
    assert np.all(out.T == [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (FILL + READ + SYNC, {"cluster"}),
        (SYNC + FILL + READ + SYNC, {"race"}),
        (FILL + SYNC + READ, {"cluster"}),
        (f"{FILL} {SYNC} @%p1 {READ}", {"cluster"}),
        (f"{FILL} {SYNC} @!%p1 {READ}", {"cluster"}),
        (FILL + SYNC + READ.replace("::cluster", "") + SYNC, {"out-of-bounds"}),
        ("mapa.shared::cluster.u32 remote, own, 2;", set()),
        ("mapa.shared::cluster.u32 remote, own, 2;" + READ, {"out-of-bounds"}),
        (INIT + SYNC + SIGNAL + POLL, set()),
        (SYNC + INIT + SIGNAL + SYNC, {"mbarrier"}),
        (INIT + SYNC + SIGNAL, {"cluster"}),
        (INIT + SYNC + POLL, {"deadlock"}),
        (f"@%p1 ret; @%p0 ret; {SYNC} {SYNC}", set()),
        (ARRIVE + ARRIVE, {"cluster"}),
        (WAIT, {"cluster"}),
        (f"{ARRIVE} @%p0 {WAIT} @!%p0 {WAIT} {SYNC}", set()),
        ("@%p0 barrier.cluster.arrive.relaxed.aligned;", {"divergence"}),
    ],
)
def test_faults(body, expected):
    assert kinds(run(body)[0]) == expected


def test_a_remote_arrival_has_no_state():
    with pytest.raises(LayoutError, match="must be _"):
        run(SIGNAL.replace("_", "%rd0"))


def test_spinning_on_a_flag_lets_the_other_block_run(monkeypatch):
    monkeypatch.setattr("layoutsmt.sim.scheduler._STEPS_PER_LEAD", 500)
    body = f"""st.shared.u32 [own], 0; {SYNC} @%p1 bra spin;
        st.volatile.shared::cluster.u32 [remote], 7; bra end;
        spin: bar.sync 0, 32; ld.volatile.shared.u32 result, [own];
        setp.eq.u32 %p2, result, 0; @%p2 bra spin; end: {SYNC}"""
    trace, out = run(body)
    assert trace.faults == []
    assert np.all(out.T == [0, 7, 0, 7])


@pytest.mark.parametrize("waits", [True, False])
def test_a_multicast_may_come_before_its_expectation(waits):
    array = np.arange(64, dtype=np.uint32).reshape(8, 8)
    send = """@%p1 bra sent; @%p0
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
        [base+128], [map, {0, 0}], [base], 3; sent:"""
    receive = f"""@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [base], 256; {POLL}
        ld.shared.u32 result, [own+128];"""
    body = INIT + SYNC + send + SYNC + (receive if waits else "")
    trace, out = run(
        body, params=", .param .align 64 .b8 map[128]", args=[TensorMap(array, (8, 8))]
    )
    assert kinds(trace) == (set() if waits else {"cluster"})
    assert not waits or np.all(out == array.ravel())


def set_registers(action, count):
    return f"setmaxnreg.{action}.sync.aligned.u32 {count};"


def split(dec, inc, givers=128):
    give, take = set_registers("dec", dec), set_registers("inc", inc)
    return f"setp.lt.u32 %p0, tid, {givers}; @%p0 {give} @!%p0 {take}"


@pytest.mark.parametrize(
    ("body", "directives", "expected"),
    [
        (split(40, 232), "", set()),
        (split(24, 240), ".maxntid 384 .minnctapersm 1", set()),
        (split(40, 240), "", {"deadlock"}),
        # Exactly 64K registers, but the block is launched with 168 a thread, which is less.
        (split(32, 240), ".maxntid 384 .minnctapersm 1", {"deadlock"}),
        (split(40, 232), ".maxntid 384 .minnctapersm 2", {"deadlock"}),
        (split(40, 232), ".maxnreg 128", {"deadlock"}),
        (split(40, 168, givers=96), "", {"divergence"}),
        (split(40, 32, givers=96).replace("inc", "dec"), "", set()),
        (split(40, 168, givers=16), "", {"divergence"}),
        ("setp.lt.u32 %p0, tid, 96; @%p0 " + set_registers("dec", 40), "", {"divergence"}),
        (split(176, 168), "", {"registers"}),
        (set_registers("dec", 64) + "bar.sync 0;" + set_registers("inc", 32), "", {"registers"}),
    ],
)
def test_setmaxnreg(body, directives, expected):
    ptx = with_directives(kernel(body), directives)
    assert kinds(run_ptx(ptx, grid=2, block=384, args=[np.zeros(384, np.uint32)])) == expected


@pytest.mark.parametrize("count", [16, 100, 264])
def test_bad_register_count(count):
    with pytest.raises(LayoutError, match="multiple of 8 from 24 to 256"):
        fault_kinds(set_registers("dec", count))
