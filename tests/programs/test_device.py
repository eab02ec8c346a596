"""What a device does with a program's launches: repeats, the budget, and partial results."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.programs import budget, device, repeats
from layoutsmt.programs.budget import Allowance, Budget
from layoutsmt.programs.child import Ending, StopProgram
from layoutsmt.programs.device import Device, RunOptions
from layoutsmt.programs.module import LaunchCall, Module
from layoutsmt.programs.run import report_of, strictly
from layoutsmt.report.baseline import against
from layoutsmt.sim.launch import Launch, LaunchConfig
from layoutsmt.sim.machine.memory import GlobalMemory

BLOCKS, THREADS = 128, 64
COUNT = BLOCKS * THREADS
ENOUGH, TOO_LITTLE = math.inf, 1e-12
# Thread `i` has read `x` from `in`, and then stores it to `out`.
BODIES = {
    "copy": "",
    "add": "ld.global.u32 y, [to]; add.u32 x, x, y;",
    "scale": "ld.const.u32 y, [factor]; mul.lo.u32 x, x, y;",
    "even": "and.b32 y, i, 1; setp.eq.u32 p, y, 1; @p ret; add.u32 x, x, 1;",
    "gather": "mad.wide.u32 at, x, 4, from; ld.global.u32 x, [at];",
    "scatter": """.shared .u32 bins[1024]; and.b32 y, x, 1023; shl.b32 y, y, 2;
        mov.u32 x, bins; add.u32 y, y, x; st.shared.u32 [y], 0;""",
    "racy": "st.shared.u32 [cell], i; ld.shared.u32 y, [cell];",
    "racy_last": "setp.eq.u32 p, block, 127; @p st.shared.u32 [cell], i;",
    "overrun": "setp.eq.u32 p, block, 77; @p add.u64 to, to, 32768;",
    "endless": "again: add.u32 x, x, 1; bra again;",
    # Each block waits for the one before it to set its first element.
    "chain": """setp.eq.u32 p, block, 0; @p bra go; mad.wide.u32 at, block, 256, out;
        poll: ld.acquire.gpu.u32 y, [at+-256]; setp.eq.u32 p, y, 0; @p bra poll;
        go: st.release.gpu.u32 [to], 1; ret;""",
}
KERNEL = """.entry {name}(.param .u64 out_param, .param .u64 in_param) {{
.reg .pred p; .reg .b32 i, x, y, block; .reg .b64 out, from, to, at; .shared .u32 cell;
ld.param.u64 out, [out_param]; ld.param.u64 from, [in_param];
mov.u32 block, %ctaid.x; mov.u32 i, %tid.x; mad.lo.u32 i, block, 64, i;
mad.wide.u32 to, i, 4, out; mad.wide.u32 at, i, 4, from; ld.global.u32 x, [at];
{body}
st.global.u32 [to], x;
}}"""
PTX = ".version 8.0\n.target sm_90\n.address_size 64\n.const .u32 factor = 2;\n" + "\n".join(
    KERNEL.format(name=name, body=body) for name, body in BODIES.items()
)


class Program:
    """Three arrays, of which the first counts up, and a device to launch on."""

    def __init__(self, **options):
        self.memory = GlobalMemory()
        self.segments = [self.memory.allocate(name, 4 * COUNT) for name in "abc"]
        self.arrays = [x.data.view(np.uint32) for x in self.segments]
        self.arrays[0][:] = np.arange(COUNT)
        self.module = Module(PTX, DEFAULT_ARCH, self.memory)
        self.device = Device(RunOptions("program", **options))

    def launch(self, name, out=1, source=0, blocks=BLOCKS, **call):
        args = [self.segments[x].base.to_bytes(8, "little") for x in (out, source)]
        config = LaunchConfig(blocks, THREADS)
        return self.device.launch(LaunchCall(self.module.function(name), config, args, **call))

    @property
    def launches(self):
        return +self.device.findings().launches

    def report(self, ending=0, **settings):
        return report_of("program", self.device.findings(), Ending("exited", ending), **settings)

    def failures(self):
        return [(x.verdict, x.witness.get("kind")) for x in self.report().results if not x.holds]


@pytest.fixture(autouse=True)
def hash_everything(monkeypatch):
    monkeypatch.setattr(repeats, "_HASHED_BYTES_PER_S", math.inf)


@pytest.fixture
def allow(monkeypatch):
    return lambda *seconds: monkeypatch.setattr(
        Budget, "allowance", lambda *_, **__: Allowance(*seconds)
    )


def test_an_exact_repeat_is_replayed_and_an_inexact_one_is_run():
    program = Program()
    for name, out in [("copy", 1), ("add", 2)] * 3:
        program.launch(name, out)
    assert program.launches == Counter(checked=4, repeated=2)
    assert program.arrays[2].tolist() == (3 * np.arange(COUNT)).tolist()
    assert program.report().ok


def test_a_repeat_with_other_data_can_be_refuted():
    program = Program()
    program.launch("gather")
    program.arrays[0][5] = COUNT
    assert program.launch("gather").fault == "out-of-bounds"
    assert program.failures() == [("refuted", "out-of-bounds")]


def test_a_repeat_in_a_smaller_allocation_is_refuted():
    program = Program()
    program.launch("copy")
    program.segments[1].size_bytes -= 4
    assert program.launch("copy").fault == "out-of-bounds"


@seed(0)
@settings(max_examples=30, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["copy", "add", "scale", "even", "clear", "set"]),
            st.sampled_from([(1, 0), (2, 1), (1, 1)]),
        ),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),
)
def test_loops_against_numpy(steps, is_private):
    program, factor = Program(), 2
    for segment in program.segments:
        segment.is_private = is_private
    expected = [x[: 2 * THREADS].copy() for x in program.arrays]
    for name, (out, source) in steps * 4:
        if name == "clear":
            program.arrays[out][:3] = expected[out][:3] = 0
            program.segments[out].digest = None
        elif name == "set":
            factor = program.module.variable("factor").data.view(np.uint32)[0] = 5 - factor
        else:
            program.launch(name, out, source, blocks=2)
            x, y = expected[source], expected[out]
            is_even = np.arange(len(x)) % 2 == 0
            after = {"copy": x, "add": x + y, "scale": x * factor}
            y[:] = after.get(name, np.where(is_even, x + 1, y))
        assert [x[: 2 * THREADS].tolist() for x in program.arrays] == [x.tolist() for x in expected]


def test_blocks_that_run_only_for_results_are_listed_and_fail_strictly(allow):
    allow(TOO_LITTLE, ENOUGH, ENOUGH)
    program = Program()
    program.launch("add")
    program.launch("add")
    assert program.arrays[1].tolist() == (2 * np.arange(COUNT)).tolist()
    report = program.report()
    assert (report.exit_code, strictly("program", report).exit_code) == (0, 3)
    assert "2 of 2 launches had the checks on only some blocks" in report.unchecked[0].message
    assert program.report(ending=1).exit_code == 1


@pytest.mark.parametrize(
    ("name", "kind"), [("racy", "race"), ("racy_last", "race"), ("overrun", "out-of-bounds")]
)
def test_faults_are_found_without_a_whole_checked_run(allow, name, kind):
    allow(TOO_LITTLE, ENOUGH, ENOUGH)
    program = Program()
    program.launch(name)
    assert set(program.failures()) == {("refuted", kind)}


def test_partial_results_give_no_false_fault(allow):
    program = Program()
    program.arrays[1][:] = 2**20
    allow(0, 0, ENOUGH)
    program.launch("copy")
    allow(ENOUGH, ENOUGH, ENOUGH)
    program.launch("gather", out=2, source=1)
    assert program.failures() == [("unknown", "partial"), ("unknown", "out-of-bounds")]
    assert program.report(ending=1).exit_code == 3


@pytest.mark.parametrize(("is_partial", "verdict"), [(False, "refuted"), (True, "unknown")])
def test_partial_results_give_no_false_conflict(is_partial, verdict):
    program = Program()
    program.arrays[0] *= 32
    program.device.is_partial = is_partial
    program.launch("scatter")
    assert program.failures() == [(verdict, None)]


def test_a_wait_for_a_block_that_was_left_out_is_no_fault(allow):
    whole, sampled = Program(), Program()
    whole.launch("chain", blocks=6)
    assert (whole.launches, whole.failures()) == (Counter(checked=1), [])
    allow(0, 0, ENOUGH)
    assert sampled.launch("chain", blocks=6).fault is None
    assert sampled.failures() == [("unknown", "partial")]


def test_an_endless_kernel_is_cut():
    program = Program(budget_s=0.05)
    assert program.launch("endless").fault is None
    assert program.failures() == [("unknown", "partial")]


def test_chosen_blocks_are_partial_but_pass_and_can_still_be_refuted():
    clean, racy = Program(blocks=2), Program(blocks=2)
    clean.launch("copy")
    racy.launch("racy_last")
    assert np.count_nonzero(clean.arrays[1]) == 2 * THREADS - 1
    report = clean.report(ending=1, is_sampled=True)
    assert (report.exit_code, len(report.unchecked)) == (0, 2)
    assert racy.report(is_sampled=True).exit_code == 1


def test_a_trial_that_is_cut_leaves_no_trace(allow):
    allow(0, 0, ENOUGH)
    program = Program()
    program.launch("add", is_trial=True)
    assert not program.arrays[1].any()
    assert (program.launches, program.device.is_partial) == (Counter(unchecked=1), False)


def test_a_program_that_only_gets_skipped_launches_is_stopped(allow, monkeypatch):
    monkeypatch.setattr(device, "_MAX_SKIPPED", 2)
    allow(0, 0, 0)
    program = Program()
    program.launch("add")
    program.launch("add")
    with pytest.raises(StopProgram):
        program.launch("add")
    assert program.report().exit_code == 3


def test_an_interrupted_launch_passes_nothing():
    def interrupt(text):
        raise StopProgram(Ending("interrupted", 2))

    program = Program()
    program.device = Device(RunOptions("program"), interrupt)
    with pytest.raises(StopProgram):
        program.launch("copy")
    assert program.failures() == [("unknown", "partial")]


def test_the_budget_caps_a_shape_and_keeps_a_sample_for_a_new_one(monkeypatch):
    def spend(shape, seconds):
        monkeypatch.setattr(budget, "thread_time", iter([0, seconds]).__next__)
        with shares.charging(shape):
            pass

    def allowed(shape, is_partial=False):
        return [bool(x) for x in shares.allowance(shape, is_partial=is_partial, is_trial=False)]

    shares = Budget(60)
    spend("loop", 30)
    assert (allowed("loop"), allowed("new")) == ([False, True, False], [True] * 3)
    assert allowed("loop", is_partial=True) == [False] * 3
    spend("loop", 30)
    assert (allowed("loop"), allowed("new")) == ([False] * 3, [False, False, True])
    spend("loop", 30)
    assert allowed("new") == [False] * 3


def test_a_run_that_is_now_whole_is_no_worse_than_a_baseline_that_was_not():
    sampled, whole = Program(blocks=2), Program()
    sampled.launch("copy")
    whole.launch("copy")
    old, new = sampled.report(ending=1), whole.report()
    assert against(new, old.results).exit_code == 0
    assert against(old, new.results).exit_code == 3


def test_a_doubt_that_there_is_no_time_for_is_unknown(allow, monkeypatch):
    by_warps = Launch.by_warps
    monkeypatch.setattr(
        Launch, "by_warps", lambda *args, watch: by_warps(*args, watch=lambda started: False)
    )
    allow(ENOUGH, ENOUGH, ENOUGH)
    program = Program()
    program.launch("racy")
    assert program.failures() == [("unknown", None)]
