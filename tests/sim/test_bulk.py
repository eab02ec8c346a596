"""Bulk reductions, and asynchronous writes into another block's shared memory."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.kernels import kinds, run_body
from tests.sim.test_cluster import SYNC, run

TRACKED = "mbarrier::complete_tx::bytes"
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
ORACLES = {
    "add": (np.add, "u32 s32 u64 f32 f64 noftz.f16 noftz.bf16"),
    "min": (np.minimum, "u32 s32 u64 s64 f16 bf16"),
    "max": (np.maximum, "u32 s32 u64 s64 f16 bf16"),
    "inc": (np.vectorize(lambda old, limit: 0 if old >= limit else int(old) + 1), "u32"),
    "dec": (np.vectorize(lambda old, limit: int(old - 1 if 0 < old <= limit else limit)), "u32"),
    "and": (np.bitwise_and, "b32 b64"),
    "or": (np.bitwise_or, "b32 b64"),
    "xor": (np.bitwise_xor, "b32 b64"),
}


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name, (_, x) in ORACLES.items() for kind in x.split()]
)
def test_bulk_reduction_to_global_memory(name, kind):
    element = kind.removeprefix("noftz.")
    dtype = np.dtype(
        DTYPES.get(element) or f"{kind[0].replace('s', 'i').replace('b', 'u')}{int(kind[1:]) // 8}"
    )
    old, terms = np.random.default_rng(0).integers(-3, 6, (2, 128 // dtype.itemsize)).astype(dtype)
    expected = ORACLES[name][0](old, terms)
    body = f"""ld.param.u64 %rd0, [terms]; mad.wide.u32 %rd0, tid, 4, %rd0;
        ld.global.u32 %r0, [%rd0]; st.shared.u32 [own], %r0; fence.proxy.async; bar.sync 0;
        ld.param.u64 %rd0, [old]; setp.eq.u32 %p0, tid, 0;
        @%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.{name}.{kind} [%rd0], [base], 128;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    trace, _ = run_body(body, params=", .param .u64 old, .param .u64 terms", args=[old, terms])
    assert not trace.faults
    assert np.array_equal(old, expected)


@pytest.mark.parametrize(
    "copy",
    [
        "cp.async.bulk.global.shared::cta.bulk_group [%rd0], [base], %r0;",
        "cp.async.bulk.prefetch.L2.global [%rd0], %r0;",
        "cp.async.ca.shared.global [own], [%rd0], 4, %r0;",
    ],
)
def test_a_fault_blames_the_lane_that_made_it(copy):
    body = f"setp.eq.u32 %p0, tid, 9; selp.u32 %r0, 20, 0, %p0; mov.u64 %rd0, out; {copy}"
    (fault,) = run_body(body)[0].faults
    assert fault.threads[0].index == 9


# Each block has a tile at byte 0, receives at byte 256, and has its mbarrier at byte 512.
FILL = "mad.lo.u32 %r1, rank, 100, tid; st.shared.u32 [own], %r1; st.shared.u32 [own+256], 1000;"
SET_UP = """mapa.shared::cluster.u32 %r2, base, peer; @%p0 mbarrier.init.shared.b64 [base+512], 1;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [base+512], 256; fence.proxy.async;"""
POLL = "spin: mbarrier.try_wait.parity.shared.b64 %p2, [base+512], 0; @!%p2 bra spin;"
READ = "ld.shared.u32 result, [own+256];"
REUSE = "st.shared.u32 [own], 7;"
_BULK = f"async.bulk.shared::cluster.shared::cta.{TRACKED}"
SENDS = {
    "copy": f"@%p0 cp.{_BULK} [remote+256], [base], 256, [%r2+512];",
    "reduce": f"@%p0 cp.reduce.{_BULK}.add.u32 [remote+256], [base], 256, [%r2+512];",
    "st": f"st.async.weak.shared::cluster.{TRACKED}.b32 [remote+256], %r1, [%r2+512];",
    "red": f"""red.async.relaxed.cluster.shared::cluster.{TRACKED}.add.u32
        [remote+256], %r1, [%r2+512];""",
}
SENT = np.array([[100], [0]]) + np.arange(64)
START = FILL + SET_UP + SYNC


def faults(body):
    return kinds(run(body, grid=(2, 1, 1))[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", SENDS)
def test_a_write_into_another_block_lands_at_its_wait(name):
    send = START + SENDS[name]
    trace, out = run(send + POLL + READ + SYNC + REUSE, grid=(2, 1, 1))
    assert not trace.faults
    assert np.array_equal(out, SENT + 1000 * name.startswith("red"))
    early = "race" if name.startswith("red") else "in-flight"
    assert early in faults(send + SYNC + READ + POLL + SYNC)
    assert faults(send + SYNC) == {"cluster"}
    assert faults(send.replace("%r2+512", "base+512") + POLL + SYNC) == {"cluster"}
    assert "race" in faults(SET_UP + SYNC + FILL + SENDS[name] + POLL + SYNC)


def test_the_source_is_needed_until_the_receiver_has_waited():
    send = START + SENDS["copy"]
    assert "input-changed" in faults(send + SYNC + REUSE + POLL + SYNC)
    assert faults(send + POLL + REUSE + SYNC) & {"input-changed", "race"}
    assert "unfenced" in faults(send.replace("fence.proxy.async;", "") + POLL + SYNC)


@pytest.mark.parametrize("sender", [0, 1])
@pytest.mark.parametrize(("end", "found"), [("", {"cluster"}), (SYNC, set())], ids=["exit", "sync"])
def test_the_sender_must_outlive_its_copy(sender, end, found):
    one_way = f"setp.eq.u32 %p3, rank, {sender}; and.pred %p0, %p0, %p3;"
    assert faults(f"{START} {one_way} {SENDS['copy']} @%p3 bra END; {POLL} END: {end}") == found


def test_reductions_may_overlap():
    send = START + SENDS["red"].replace("remote+256", "%r2+256")
    trace, out = run(send + POLL + READ + SYNC, grid=(2, 1, 1))
    assert not trace.faults
    assert out[:, 0].tolist() == (1000 + SENT.sum(axis=1)).tolist()


def test_a_vector_is_sent_to_a_generic_address():
    send = f"""mad.lo.u32 %r3, tid, 16, %r2; setp.lt.u32 %p3, tid, 16;
        cvt.u64.u32 %rd0, %r3; cvta.shared::cluster.u64 %rd0, %rd0;
        cvt.u64.u32 %rd1, %r2; cvta.shared::cluster.u64 %rd1, %rd1;
        @%p3 st.async.{TRACKED}.v4.b32 [%rd0+256], {{%r1, 1, 2, 3}}, [%rd1+512];"""
    trace, out = run(START + send + POLL + READ + SYNC, grid=(2, 1, 1))
    assert not trace.faults
    assert out[0, :8].tolist() == [100, 1, 2, 3, 101, 1, 2, 3]


@pytest.mark.parametrize("name", ["copy", "reduce"])
def test_unwritten_bytes_travel_with_a_copy(name):
    half = START.replace(
        "st.shared.u32 [own],", "setp.lt.u32 %p3, tid, 32; @%p3 st.shared.u32 [own],"
    )
    assert not faults(f"{half} {SENDS[name]} {POLL} @%p3 {READ} {SYNC}")
    assert faults(f"{half} {SENDS[name]} {POLL} {READ} {SYNC}") == {"unwritten"}
