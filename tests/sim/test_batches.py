"""A batch may clear a launch only if the warp scheduler finds it clean, with the same results."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from layoutsmt.ptx.inline import load_kernel
from layoutsmt.sim import TensorMap, batches
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.launch import Launch, LaunchConfig, LoadedKernel
from tests.sim.kernels import DATA, kernel

STEPS = 10**6
# Each block has 256 words of `data`, and `total` is one more. `result` starts as a thread's number.
START = """.reg .pred odd, low, first, leader, wait; .reg .b32 block, next, far, tile, bar;
.reg .b64 data, word, beside, alien, total; .local .align 4 .b8 frame[8];
mov.u32 block, %ctaid.x; and.b32 %r0, tid, 1; setp.eq.u32 odd, %r0, 1; setp.lt.u32 low, tid, 32;
setp.eq.u32 first, block, 1; setp.eq.u32 leader, tid, 0; mad.lo.u32 result, block, 256, tid;
xor.b32 next, own, 4; xor.b32 far, own, 128; add.u32 tile, base, 512; add.u32 bar, base, 1024;
mad.wide.u32 data, block, 1024, out; mad.wide.u32 word, tid, 4, data; xor.b64 beside, word, 128;
xor.b64 alien, word, 1024; add.u64 total, out, 4096; add.u64 slot, word, 8192;"""
FILL = "st.shared.u32 [own], result; st.shared.u32 [own+512], tid; bar.sync 0;"
INIT = "@leader mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; bar.sync 0; mov.u32 %r9, 0;"
SHARED = ["[own]", "[next]", "[far]", "[base]", "[own+512]", "[bar]"]
GLOBAL = ["[word]", "[beside]", "[alien]", "[total]"]
GUARDS = ["", "", "", "@odd ", "@low ", "@!low ", "@first ", "@leader "]
USE = "mad.lo.u32 result, result, 3, %r1;"
ACCESSES = [
    *(f"mov.u32 %r1, 0; GUARD ld.shared.u32 %r1, {x}; {USE}" for x in SHARED),
    *(f"mov.u32 %r1, 0; GUARD ld.global.u32 %r1, {x}; {USE}" for x in GLOBAL),
    *(f"GUARD st.shared.u32 {x}, {value};" for x in SHARED for value in ("result", "7")),
    *(f"GUARD st.global.u32 {x}, {value};" for x in GLOBAL for value in ("result", "7")),
    *(f"GUARD red.shared.add.u32 {x}, result;" for x in SHARED),
    *(f"GUARD red.global.add.u32 {x}, result;" for x in GLOBAL),
    "GUARD st.shared.u8 [own+1], tid;",
    f"GUARD st.local.u32 [frame], block; ld.local.u32 %r1, [frame]; {USE}",
    f"shfl.sync.bfly.b32 %r1, result, 1, 31, -1; {USE}",
    f"bar.red.popc.u32 %r1, 0, first; {USE}",
    "GUARD cp.async.ca.shared.global [own], [word], 4;",
    "GUARD cp.async.wait_all;",
    "GUARD ret;",
    "bar.warp.sync -1;",
    *["bar.sync 0;"] * 16,
]
TRACKED = "mbarrier::complete_tx::bytes [tile], [data], 512, [bar];"
LOAD = (
    "@leader mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512;"
    f"@leader cp.async.bulk.shared::cta.global.{TRACKED}"
)
WAIT = "GUARD mbarrier.try_wait.parity.shared.b64 wait, [bar], %r9; xor.b32 %r9, %r9, 1;"
MULTIPLY = """mov.u32 %r10, 0; mov.u32 %r11, 0; mov.u32 %r12, 0; mov.u32 %r13, 0;
shr.u32 %r2, tile, 4; cvt.u64.u32 %rd1, %r2; or.b64 %rd1, %rd1, 0x800080000;
wgmma.fence.sync.aligned; GUARD wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8
{%r10, %r11, %r12, %r13}, {tid, tid, block, lane}, %rd1, 1; wgmma.commit_group.sync.aligned;"""
RETIRE = "wgmma.wait_group.sync.aligned 0;"
# It is right as it stands. The test drops and adds steps.
PIPELINE = [
    *[LOAD, WAIT, MULTIPLY, RETIRE, "add.u32 result, result, %r10;", "bar.sync 0;"],
    *[LOAD, WAIT, f"ld.shared.u32 %r1, [far+512]; {USE}", "bar.sync 0;"],
    *["st.shared.u32 [own+512], result;", "GUARD fence.proxy.async;", "bar.sync 0;"],
    "@leader cp.async.bulk.global.shared::cta.bulk_group [slot+4096], [tile], 512;",
    *["cp.async.bulk.commit_group; GUARD cp.async.bulk.wait_group 0;", "bar.sync 0;"],
    *["st.shared.u32 [own+512], 1;", "@leader mbarrier.inval.shared.b64 [bar];"],
]


def guarded(statements):
    return st.builds(
        lambda text, guard: text.replace("GUARD ", guard),
        st.sampled_from(statements),
        st.sampled_from(GUARDS),
    )


def launch_of(body):
    data = np.arange(4096, dtype=np.uint32)
    loaded = LoadedKernel(load_kernel(kernel(START + body)))
    return Launch(loaded, LaunchConfig(4, 128, None, 2048), [data]), data


def costs(trace):
    def counts(x):
        return x.executions, x.wavefronts, x.ideal, x.ways, x.requests, x.sectors, x.used_bytes

    return Counter((x.site.line, x.site.opcode, counts(x.metrics)) for x in trace.instructions)


def compare(body):
    """Returns whether a batch cleared the launch, and whether it has faults."""
    (launch, expected), (batched, data) = launch_of(body), launch_of(body)
    exact = launch.by_warps(None, STEPS)
    assert batched.gains_from_batches(None)
    try:
        trace = batched.in_batches(None, STEPS)
    except DoubtError:
        assert data.tolist() == list(range(len(data)))
        trace = None
    if trace:
        assert exact.faults == []
        assert data.tolist() == expected.tolist()
        assert (costs(trace), trace.steps) == (costs(exact), exact.steps)
        batched.undo()
        batched.in_batches(None, STEPS, is_checked=False)
        assert data.tolist() == expected.tolist()
    return bool(trace), bool(exact.faults)


def outcomes(bodies, examples):
    seen = Counter()

    @seed(0)
    @settings(max_examples=examples, deadline=None, database=None)
    @given(bodies, st.sampled_from([128, 384, 8192]))
    def check(body, lanes):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(batches, "_MAX_LANES", lanes)
            seen[compare(body)] += 1

    check()
    return seen


def accesses():
    return st.lists(guarded(ACCESSES), max_size=6).map(lambda x: FILL + "\n".join(x))


@st.composite
def pipelines(draw):
    steps = [x.replace("GUARD ", "") for x in PIPELINE]
    for at in draw(st.sets(st.integers(0, len(steps) - 1), min_size=1, max_size=2)):
        change = st.just("") | guarded([PIPELINE[at]])
        steps[at] = draw(change | guarded(ACCESSES + PIPELINE).map(steps[at].__add__))
    before = draw(st.just("") | guarded(ACCESSES))
    return FILL + before + INIT + "mov.u32 %r10, 0;" + "\n".join(steps)


@pytest.mark.parametrize("bodies", [accesses, pipelines])
def test_against_the_warp_scheduler(bodies):
    seen = outcomes(bodies(), 100)
    assert seen[True, False] >= 10
    assert seen[False, True] >= 10


def test_a_pipeline_is_cleared():
    assert compare(FILL + INIT + "\n".join(PIPELINE).replace("GUARD ", "")) == (True, False)


def test_each_block_has_its_own_shared_memory():
    launch, data = launch_of(
        "@leader st.shared.u32 [base], block; bar.sync 0; red.shared.add.u32 [base], 2; bar.sync 0;"
        "ld.shared.u32 result, [base];"
    )
    launch.in_batches(None, STEPS)
    assert data[2048:3072:256].tolist() == [256, 257, 258, 259]


def test_blocks_may_loop_for_different_times():
    body = f"""{FILL} fence.proxy.async; bar.sync 0; mov.u32 %r8, 0;
        again: {MULTIPLY.replace("GUARD ", "")} {RETIRE} add.u32 result, result, %r11;
        add.u32 %r8, %r8, 1; setp.le.u32 %p0, %r8, block; @%p0 bra again;"""
    assert compare(body) == (True, False)
    assert compare(body.replace(RETIRE, f"@!first {RETIRE}")) == (False, True)


def test_a_write_to_an_array_whose_reads_were_dropped(monkeypatch):
    monkeypatch.setattr("layoutsmt.sim.racecheck.global_screen.MAX_LOGGED_ADDRESSES", 16)
    assert compare("ld.global.u32 %r1, [word]; st.global.u32 [word], 1;") == (True, False)
    assert compare("ld.global.u32 %r1, [alien]; st.global.u32 [word], %r1;") == (False, True)


@pytest.mark.parametrize("name", ["mma_tn", "wgmma_tn", "tma_128b"])
def test_tritons_gemms_are_cleared(name):
    facts = json.loads((DATA / "launches.json").read_text())[name]
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 256, 256)).astype(np.float16)
    args = [a, b, c := np.zeros_like(a), 256]
    if facts["kernel"] == "matmul_tma":
        args = [y for x in args[:3] for y in (TensorMap(x, (128, 64), 128), 256, 256, 256, 1)]
    loaded = LoadedKernel(load_kernel((DATA / f"{name}.ptx").read_text()))
    config = LaunchConfig((2, 2), facts["block"], None, facts["shared_bytes"])
    Launch(loaded, config, [*args, 256, 0, 0]).in_batches(None, STEPS)
    assert np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_a_spin_on_a_plain_load_is_doubted_at_once():
    launch, _ = launch_of("""mov.u32 %r1, 1; again: membar.gl; @first ld.global.u32 %r1, [total];
        setp.ne.u32 %p0, %r1, 1; @%p0 bra again;""")
    with pytest.raises(DoubtError, match="spin"):
        launch.in_batches(None, 10_000)
