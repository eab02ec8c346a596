"""Barriers that reduce, and barriers that only some threads reach."""

import numpy as np
import pytest

from layoutsmt.sim import run_ptx
from tests.sim.kernels import kernel, results, run_body


@pytest.mark.parametrize(
    ("reduction", "limit", "expected"),
    [
        ("bar.red.popc.u32 result, 0, %p0", 45, 45),
        ("barrier.cta.red.popc.aligned.u32 result, 0, !%p0", 45, 35),
        ("bar.red.or.pred %p1, 0, %p0", 1, 1),
        ("bar.red.or.pred %p1, 0, %p0", 0, 0),
        ("barrier.red.and.pred %p1, 1, 96, %p0", 80, 1),
        ("barrier.red.and.pred %p1, 1, 96, %p0", 79, 0),
    ],
)
def test_reducing_barrier(reduction, limit, expected):
    body = f"""setp.lt.u32 %p0, tid, {limit}; setp.ne.u32 %p1, 0, 0;
               {reduction}; {reduction}; @%p1 mov.u32 result, 1;"""
    assert results(body, block=80) == [expected] * 80


STORE = "st.shared.u32 [own], tid;"


def only_if(condition, instruction):
    return f"setp.{condition}; @%p0 bra skip;\n{instruction}\nskip:"


@pytest.mark.parametrize(
    "body",
    [
        only_if("ge.u32 %p0, tid, 32", "bar.sync 0;"),
        only_if("lt.u32 %p0, tid, 32", "bar.sync 0;"),
        only_if("ge.u32 %p0, lane, 16", "bar.sync 0;"),
        only_if("ge.u32 %p0, tid, 32", "bar.sync 0;") + "bar.sync 0;",
        only_if("lt.u32 %p0, tid, 32", "bar.sync 0;") + "bar.sync 0;",
        only_if("ge.u32 %p0, lane, 16", "bar.sync 0;") + "bar.sync 0;",
        """shr.u32 %r0, tid, 5; again: bar.sync 0;
           setp.ne.u32 %p0, %r0, 0; sub.u32 %r0, %r0, 1; @%p0 bra again;""",
    ],
)
def test_a_barrier_that_some_threads_skip(body):
    fault = run_body(body, block=64)[0].faults[0]
    assert fault.kind == "divergence"
    assert "bar.sync" in kernel(body).splitlines()[fault.line - 1]
    assert fault.other_line > fault.line
    assert len(set(fault.threads)) == 2


@pytest.mark.parametrize(
    "body",
    [
        f"setp.ge.u32 %p0, tid, 40; @%p0 ret;\nbar.sync 0;\n{STORE}",
        f"{STORE}\nsetp.ge.u32 %p0, tid, 32; @%p0 ret; bar.sync 0; ld.shared.u32 %r0, [own+128];",
        only_if("ge.u32 %p0, tid, 32", "bar.sync 0; bra end;") + "bar.sync 0; end:",
        only_if("ge.u32 %p0, tid, 32", "bar.sync 1, 32;") + "bar.sync 0;",
    ],
    ids=["early return", "store and return", "two roles", "named"],
)
def test_a_barrier_that_only_looks_skipped(body):
    assert run_body(body, block=64)[0].faults == []


@pytest.mark.parametrize(("line", "kinds"), [(0, []), (3, ["divergence"])])
def test_a_store_that_the_compiler_joined_with_that_of_an_early_return(line, kinds):
    body = only_if("ge.u32 %p0, tid, 40", ".loc 1 2 1\nbar.sync 0;") + f"\n.loc 1 {line} 0"
    ptx = kernel(body) + '\n.file 1 "k.cu"'
    run = run_ptx(ptx, grid=1, block=64, args=[np.zeros(64, np.uint32)])
    assert [fault.kind for fault in run.faults] == kinds


@pytest.mark.parametrize("thread", [0, 31, 32, 95])
@pytest.mark.parametrize("later", ["red.shared.add.u32 [base], 1", "st.shared.u32 [base], 1"])
@pytest.mark.parametrize(("between", "faults"), [("bar.warp.sync -1", 1), ("bar.sync 0", 0)])
def test_an_access_must_follow_every_store_of_one_value(thread, later, between, faults):
    body = f"st.shared.u32 [base], 0; {between}; setp.eq.u32 %p0, tid, {thread}; @%p0 {later};"
    assert [fault.kind for fault in run_body(body, block=96)[0].faults][:1] == ["race"] * faults


@pytest.mark.parametrize("lane", [0, 31])
def test_so_must_a_lane_of_the_same_warp(lane):
    body = f"st.shared.u32 [base], 0; setp.eq.u32 %p0, tid, {lane}; @%p0 st.shared.u32 [base], 1;"
    assert [fault.kind for fault in run_body(body)[0].faults] == ["race"]
