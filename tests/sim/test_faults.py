"""Each rule of ordering as a pair: a right kernel, and its twin with one thing taken out.

A line that ends in `// blamed` is one that the fault must name.
"""

from typing import NamedTuple

import numpy as np
import pytest

from layoutsmt.sim import Thread, run_ptx
from tests.sim.kernels import kernel, run_body

# `other` is the word of a thread in the other warp, and `near` that of the next lane.
PRELUDE = """.reg .b32 other, near, bar; xor.b32 other, own, 128; xor.b32 near, own, 4;
    add.u32 bar, base, 4088; setp.eq.u32 %p0, tid, 0; setp.lt.u32 %p1, tid, 32;
    add.u32 %r1, tid, 1; st.shared.u32 [own], 0; st.shared.u32 [own+2048], 0;
    @%p0 mbarrier.init.shared.b64 [bar], 32; @%p0 mbarrier.init.shared.b64 [bar+-8], 1;
    fence.proxy.async; bar.sync 0;
"""
BLAMED = "// blamed\n"
WRITE, READ = f"st.shared.u32 [own], %r1; {BLAMED}", f"ld.shared.u32 %r0, [other]; {BLAMED}"
READ_NEAR = READ.replace("other", "near")
ARRIVE = "mbarrier.arrive.shared.b64 _, [bar];"
WAIT = "mbarrier.try_wait.parity.shared.b64 %p2, [bar], 0;"
COPY = f"cp.async.ca.shared.global [own], [slot], 4; {BLAMED}"
BULK_LOAD = """@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar+-8], 256;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [base], [out], 256,
    [bar+-8];""".replace("256,\n", f"256, {BLAMED}")
BULK_WAIT = WAIT.replace("bar]", "bar+-8]")
BULK_STORE = f"""@%p0 cp.async.bulk.global.shared::cta.bulk_group [out], [base], 256; {BLAMED}
    cp.async.bulk.commit_group;"""
BULK_DONE = "cp.async.bulk.wait_group.read 0;"
ATOMIC = f"atom.shared.add.u32 %r0, [base], 1; {BLAMED}"
SYNC, PROXY = "bar.sync 0;", "fence.proxy.async;"
SPIN = "spin: ld.volatile.shared.u32 %r0, [base+2048]; setp.eq.u32 %p2, %r0, 0; @%p2 bra spin;"

DESCRIBE = "cvt.u64.u32 %rd1, base; shr.u64 %rd1, %rd1, 4;"
FENCE, RETIRE = "wgmma.fence.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"
WGMMA = (
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7}, %rd1, %rd1, 1, "
    f"1, 1, 0, 0; {BLAMED} wgmma.commit_group.sync.aligned;"
)
QUIET_WGMMA = WGMMA.replace(BLAMED, "\n")


class Pair(NamedTuple):
    """The twin has `wrong` in place of `cure`, which the body marks with CURE."""

    kind: str
    body: str
    cure: str
    wrong: str = ""
    block: int = 64


def roles(first, second):
    """Warp 0 does one thing, and warp 1 another."""
    return f"@!%p1 bra second;\n{first} bra end;\nsecond: {second} end:"


PAIRS = {
    "read after write": Pair("race", f"{WRITE} CURE {READ}", SYNC),
    "write after read": Pair("race", f"{READ} CURE {WRITE}", SYNC),
    "write after write": Pair("race", f"{WRITE} CURE {WRITE.replace('own', 'other')}", SYNC),
    "a warp's barrier": Pair("race", f"{WRITE} CURE {READ}", SYNC, "bar.warp.sync -1;"),
    "in one warp": Pair("race", f"{WRITE} CURE {READ_NEAR}", "bar.warp.sync -1;"),
    "a shuffle is no fence": Pair(
        "race",
        f"{WRITE} CURE {READ_NEAR}",
        "bar.warp.sync -1;",
        "shfl.sync.idx.b32 %r0, lane, 0, 31, -1;",
    ),
    "a vote ends reads": Pair(
        "race", f"{READ_NEAR} CURE {WRITE}", "vote.sync.any.pred %p2, %p0, -1;"
    ),
    "in one store": Pair("race", f"st.shared.u32 [base], CURE; {BLAMED}", "7", "tid"),
    "one byte": Pair("race", f"st.shared.u8 [own+3], 1; {BLAMED} CURE {READ}", SYNC),
    "bar.red": Pair("race", f"{WRITE} CURE {READ}", "bar.red.or.pred %p2, 0, %p0;"),
    "bar.arrive releases": Pair(
        "race",
        roles("CURE", f"bar.sync 1, 64; {READ}"),
        f"{WRITE} bar.arrive 1, 64;",
        f"bar.arrive 1, 64; {WRITE}",
    ),
    "bar.arrive does not acquire": Pair(
        "race", roles(f"{WRITE} bar.sync 1, 64;", f"bar.CURE 1, 64; {READ}"), "sync", "arrive"
    ),
    "mbarrier": Pair("race", roles(WRITE + ARRIVE, f"CURE {READ}"), WAIT),
    "relaxed arrival": Pair(
        "race",
        roles(WRITE + ARRIVE.replace(".shared", ".CURE.cta.shared"), WAIT + READ),
        "release",
        "relaxed",
    ),
    "mbarrier.init": Pair(
        "race",
        f"@%p0 mbarrier.init.shared.b64 [bar], 64; {BLAMED} CURE {ARRIVE} {BLAMED}",
        SYNC,
        "bar.warp.sync -1;",
    ),
    "atomic and read": Pair("race", f"{ATOMIC} CURE ld.shared.u32 %r0, [base]; {BLAMED}", SYNC),
    "write and atomic": Pair("race", f"{WRITE} CURE {ATOMIC}", SYNC),
    "flag": Pair(
        "race",
        roles(f"{WRITE} CURE st.volatile.shared.u32 [base+2048], 1;", SPIN + READ),
        "membar.cta;",
    ),
    "releasing flag": Pair(
        "race",
        roles(f"{WRITE} st.CURE.cta.shared.u32 [base+2048], 1;", SPIN + READ),
        "release",
        "relaxed",
    ),
    "cp.async, unwaited": Pair("in-flight", f"{COPY} CURE {SYNC} {READ}", "cp.async.wait_all;"),
    "cp.async, by another": Pair(
        "race", roles(f"{COPY} cp.async.wait_all; CURE", f"CURE {READ}"), SYNC
    ),
    "cp.async, over a read": Pair("race", roles(f"{READ} CURE", f"CURE {COPY}"), SYNC),
    "cp.async, by an mbarrier": Pair(
        "in-flight",
        roles(f"{COPY} CURE", WAIT + READ),
        "cp.async.mbarrier.arrive.noinc.shared.b64 [bar];",
        ARRIVE,
    ),
    "cp.async, holding an mbarrier": Pair(
        "in-flight",
        roles(f"{COPY} CURE {ARRIVE}", WAIT + READ),
        "cp.async.mbarrier.arrive.shared.b64 [bar];",
    ),
    "bulk load, unwaited": Pair("in-flight", f"{BULK_LOAD} {SYNC} CURE {READ}", BULK_WAIT),
    "bulk load, waited for by another": Pair(
        "race", roles(BULK_LOAD + BULK_WAIT, f"CURE {READ}"), BULK_WAIT
    ),
    "bulk load, over a read": Pair("race", f"{READ_NEAR} CURE {BULK_LOAD}", SYNC, block=32),
    "bulk store, unwaited": Pair(
        "input-changed", f"{BULK_STORE} CURE {SYNC} {WRITE} {SYNC}", BULK_DONE
    ),
    "bulk store, waited for by another": Pair(
        "race", f"{BULK_STORE} {BULK_DONE} CURE {WRITE}", SYNC
    ),
    "proxy fence": Pair("unfenced", f"{WRITE} CURE {SYNC} {BULK_STORE}", PROXY),
    "proxy fence, in the wrong thread": Pair(
        "unfenced", f"{WRITE} {SYNC} CURE {PROXY} {BULK_STORE}", "@%p0", "@!%p0"
    ),
    "wgmma's input": Pair(
        "unfenced", f"{WRITE} CURE {SYNC} {DESCRIBE} {FENCE} {WGMMA}", PROXY, block=128
    ),
    "wgmma, unwaited": Pair(
        "input-changed",
        f"""setp.ge.u32 %p2, tid, 96; sub.u32 own, own, 384;
            {DESCRIBE} {FENCE} {WGMMA} CURE @%p2 {WRITE} {RETIRE}""",
        RETIRE,
        block=128,
    ),
    "wgmma of another warpgroup": Pair(
        "race",
        f"""setp.lt.u32 %p1, tid, 128; {DESCRIBE} sub.u32 own, own, 512;
            {roles(f"{FENCE} {WGMMA} {RETIRE} CURE", f"CURE {WRITE}")}""",
        SYNC,
        block=256,
    ),
    "wgmma.fence": Pair("wgmma", f"{DESCRIBE} CURE {WGMMA} {RETIRE}", FENCE, block=128),
    "wgmma.fence, again": Pair(
        "wgmma",
        f"{DESCRIBE} {FENCE} {QUIET_WGMMA} {RETIRE} neg.f32 %r4, %r4; CURE {WGMMA} {RETIRE}",
        FENCE,
        block=128,
    ),
    "accumulator": Pair(
        "wgmma",
        f"{DESCRIBE} {FENCE} {WGMMA} mov.b32 %r0, %r5; CURE st.global.u32 [slot], %r0; {BLAMED}",
        RETIRE,
        block=128,
    ),
    "unwritten": Pair(
        "unwritten",
        f"ld.shared.u32 %r0, [own+CURE]; {BLAMED} st.global.u32 [slot], %r0; {BLAMED}",
        "2048",
        "2052",
    ),
    "deadlock": Pair(
        "deadlock", roles(f"bar.sync 1, 64; {BLAMED}", f"bar.sync CURE, 64; {BLAMED}"), "1", "2"
    ),
    "bulk size": Pair("misaligned", BULK_STORE.replace("256", "CURE"), "16", "24"),
    "bulk bounds": Pair("out-of-bounds", BULK_STORE.replace("256", "CURE"), "256", "272"),
}


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_twins(pair):
    right, wrong = (
        PRELUDE + pair.body.replace("CURE", x) + "ret;" for x in (pair.cure, pair.wrong)
    )
    out = np.ones(max(pair.block, 64), np.uint32)
    options = {"grid": 1, "block": pair.block, "shared_bytes": 4096, "args": [out]}
    assert run_ptx(kernel(right), **options).faults == []

    faults = run_ptx(kernel(wrong), **options).faults
    assert {fault.kind for fault in faults} == {pair.kind}
    lines = enumerate(kernel(wrong).splitlines(keepends=True), 1)
    blamed = {number for number, text in lines if text.endswith(BLAMED)}
    assert {faults[0].line, faults[0].other_line} - {None} == blamed
    assert len(faults[0].threads) == 1 + bool(faults[0].other_line) or pair.kind == "wgmma"


def test_a_race_names_its_threads():
    body = f"""{PRELUDE} setp.eq.u32 %p2, tid, 5; @%p2 st.shared.u32 [base+8], 1;
               setp.eq.u32 %p2, tid, 41; @%p2 ld.shared.u32 %r0, [base+8];"""
    (fault,) = run_body(body, block=64)[0].faults
    assert [thread.index for thread in fault.threads] == [41, 5]
    assert "at byte 8 of shared memory, thread 41 (warp 1, lane 9) reads what thread 5" in str(
        fault
    )


@pytest.mark.parametrize(
    "access",
    [
        "ld.global.u32 %r0, [slot+100];",
        "st.shared.u32 [own+3940], 0;",
        "red.shared.add.u32 [own+3940], 0;",
        "cp.async.ca.shared.global [own], [slot+100], 4;",
    ],
)
def test_a_bad_address_names_its_thread(access):
    fault = run_body(access, block=64)[0].faults[-1]
    assert (fault.kind, fault.threads) == ("out-of-bounds", (Thread((0, 0, 0), 39),))


def test_atomics_do_not_race():
    run, out = run_body(
        f"{PRELUDE} {ATOMIC} {ATOMIC} {SYNC} ld.shared.u32 result, [base];", block=64
    )
    assert (run.faults, set(out)) == ([], {128})


def test_bulk_copies_move_their_bytes():
    reverse = (
        "xor.b32 %r0, own, 252; ld.shared.u32 %r0, [%r0]; bar.sync 0; st.shared.u32 [own], %r0;"
    )
    body = f"{PRELUDE} {BULK_LOAD} {BULK_WAIT} {reverse} {PROXY} {SYNC} {BULK_STORE} ret;"
    out = np.arange(64, dtype=np.uint32)
    assert run_ptx(kernel(body), grid=1, block=64, shared_bytes=4096, args=[out]).faults == []
    assert out.tolist() == list(range(64))[::-1]


@pytest.mark.parametrize(("ordering", "kinds"), [("release", []), ("relaxed", ["race"])])
def test_cluster_barrier(ordering, kinds):
    body = f"""st.shared.u32 [own], tid; barrier.cluster.arrive.{ordering}; barrier.cluster.wait;
        xor.b32 %r0, %cluster_ctarank, 1; mapa.shared::cluster.u32 %r0, own, %r0;
        ld.shared::cluster.u32 result, [%r0]; barrier.cluster.arrive; barrier.cluster.wait;"""
    ptx = kernel(body).replace(") {", ") .reqnctapercluster 2 {", 1)
    faults = run_ptx(ptx, grid=2, block=32, shared_bytes=128, args=[np.zeros(32, np.uint32)]).faults
    assert [fault.kind for fault in faults] == kinds
    assert all(first.block != second.block for first, second in (x.threads for x in faults))
