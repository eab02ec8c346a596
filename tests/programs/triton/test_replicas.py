"""Which loads lose their replicas. The PTX is spelt as Triton spells it, and needs no Triton."""

import numpy as np
import pytest

from layoutsmt.programs.triton.replicas import without_replicas
from layoutsmt.sim import run_ptx

# 128 threads hold 32 elements, so the first warp has the first copy of each.
_KERNEL = """
.version 8.0
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 x, .param .u64 y) {{
    .reg .pred %p<5>;
    .reg .b32 %r<9>;
    .reg .b64 %rd<7>;
    ld.param.b64 %rd1, [x];
    ld.param.b64 %rd2, [y];
    mov.u32 %r1, %tid.x;
    shl.b32 %r2, %r1, 2;
    and.b32 %r3, %r2, {address_mask};
    cvt.u64.u32 %rd3, %r3;
    add.s64 %rd4, %rd1, %rd3;
    cvt.u64.u32 %rd5, %r2;
    add.s64 %rd6, %rd2, %rd5;
    setp.lt.s32 %p1, %r3, {limit_bytes};
    mov.u32 %r4, 0x0;
    @%p1 ld.global.b32 {{ %r4 }}, [ %rd4 + 0 ];
    add.s32 %r5, %r4, 1;
    shr.u32 %r6, %r1, 5;
    setp.eq.b32 %p2, %r6, 0;
    and.pred %p3, {is_first}, %p1;
    @%p3 st.global.b32 [ %rd4 + 0 ], {{ %r5 }};
    {more}
    ret;
}}
"""


_HALVES = "and.b32 %r7, %r1, 32; and.b32 %r8, %r1, 64; "
_SKIP = "setp.eq.b32 %p4, %r4, 99; @%p4 bra over; "
_SHUFFLE = "shfl.sync.bfly.b32 %r7, %r5, 16, 31, -1; "


def kernel(address_mask=124, limit_bytes=120, is_first="%p2", more=""):
    return _KERNEL.format(**locals())


def run(ptx, size=30):
    x, y = np.arange(size, dtype=np.int32), np.zeros(128, np.int32)
    return {fault.kind for fault in run_ptx(ptx, grid=1, block=128, args=[x, y]).faults}, x


@pytest.mark.parametrize(
    "ptx",
    [
        kernel(),
        kernel().replace("shr.u32 %r6, %r1, 5;", "bfe.u32 %r6, %r1, 5, 2;"),
        kernel().replace("setp.eq.b32 %p2, %r6, 0", "setp.lt.u32 %p2, %r1, 32"),
        kernel().replace("shr.u32 %r6, %r1, 5;", "and.b32 %r6, %r1, 96; " * 2),
        kernel().replace("shr.u32 %r6, %r1, 5;", _HALVES + "or.b32 %r6, %r7, %r8;"),
        kernel().replace("add.s32 %r5, %r4, 1;", _SKIP + "add.s32 %r5, %r4, 1; over:"),
    ],
    ids=["shr", "bfe", "setp.lt", "computed twice", "two masks", "a branch over a sum"],
)
def test_an_update_in_place_does_not_race_with_its_replicas(ptx):
    narrowed = without_replicas(ptx, "k")
    assert run(ptx)[0] == {"race"}
    faults, x = run(narrowed)
    assert (faults, x.tolist()) == (set(), list(range(1, 31)))
    assert narrowed.count("\n") == ptx.count("\n")


@pytest.mark.parametrize(("value", "faults"), [("%r7", set()), ("%r1", {"race"})])
def test_only_a_reductions_lanes_may_store_at_one_shared_address(value, faults):
    more = f""".shared .b32 sums[4]; shfl.sync.bfly.b32 %r7, %r1, 1, 31, -1;
        mov.b32 %r8, sums; mad.lo.s32 %r8, %r6, 4, %r8;
        st.shared.b32 [%r8], {value};"""
    assert run(without_replicas(kernel(more=more), "k"))[0] == faults


def test_a_lane_loads_what_the_first_takes_from_it_by_a_shuffle():
    """All threads hold one element, and only thread 0 stores."""
    ptx = kernel(address_mask=0, more=_SHUFFLE + "@%p3 st.global.b32 [%rd6], %r7;")
    ptx = without_replicas(ptx.replace("%p2, %r6, 0", "%p2, %r1, 0"), "k")
    assert f"replica, {1023 - 16};" in ptx


def test_the_first_holder_is_still_checked():
    assert run(without_replicas(kernel(limit_bytes=128), "k"))[0] == {"out-of-bounds"}


@pytest.mark.parametrize(
    "ptx",
    [
        pytest.param(kernel(more="st.global.b32 [%rd6], %r5;"), id="every thread stores it"),
        pytest.param(kernel(more="@!%p3 st.global.b32 [%rd6], %r5;"), id="the others store it"),
        pytest.param(kernel(more=_SHUFFLE + "st.global.b32 [%rd6], %r7;"), id="through a shuffle"),
        pytest.param(kernel(more="setp.eq.b32 %p4, %r4, 9; @%p4 trap;"), id="a trap"),
        pytest.param(kernel(more=_SKIP + "st.global.b32 [%rd6], %r1; over:"), id="a branch"),
        pytest.param(kernel(more="over: " + _SKIP), id="a loop"),
        pytest.param(
            kernel(more=_SKIP + "mov.b32 %r3, 1; over: st.global.b32 [%rd6], %r3;"),
            id="a branch over what every thread stores",
        ),
        pytest.param(kernel(more="div.s32 %r7, %r1, %r4;"), id="a divisor"),
        pytest.param(kernel(more="setp.ne.b32 %p2, %r1, 500;"), id="a predicate is set twice"),
        pytest.param(kernel(is_first="!%p2"), id="a predicate is negated"),
        pytest.param(kernel(address_mask=4092), id="the other threads have other elements"),
        pytest.param(kernel().replace("%r5, %r4", "%r5, %r1"), id="no thread uses it"),
        pytest.param(kernel().replace("ld.global", "ld.global.acquire.gpu"), id="it is a flag"),
        pytest.param(kernel(more="{"), id="the PTX is broken"),
    ],
)
def test_a_load_that_matters_is_left_alone(ptx):
    assert without_replicas(ptx, "k") == ptx
