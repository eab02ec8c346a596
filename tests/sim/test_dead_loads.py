"""A race says so if its load's value is never used, and only then."""

import pytest

from tests.sim.kernels import run_body

# Each trip loads a word of the other warp for the next. Then each thread overwrites its own.
PIPELINE = """st.shared.u32 [own], tid; xor.b32 %r1, own, 128; mov.u32 %r2, 0; mov.u32 %r3, 0;
    trip: bar.sync 0; add.u32 result, result, %r2;
    ld.shared.u32 %r2, [%r1];
    add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, {trips}; @%p0 bra trip;
    st.shared.u32 [own], 99;
    {after}"""


def is_called_dead(after, trips=3):
    (fault,) = run_body(PIPELINE.format(after=after, trips=trips), block=64)[0].faults
    assert fault.kind == "race"
    return fault.message.endswith("unused")


@pytest.mark.parametrize(
    "after",
    [
        "",
        "mul.lo.u32 %r4, %r2, 3;",
        "mov.u32 %r2, 1; add.u32 result, result, %r2;",
        "setp.gt.u32 %p1, tid, 99; @!%p1 bra end; mov.u32 result, %r2; end:",
    ],
)
def test_the_last_prefetch_is_dead(after):
    assert is_called_dead(after)


@pytest.mark.parametrize(
    "after",
    [
        "add.u32 result, result, %r2;",
        "setp.gt.u32 %p1, tid, 99; @%p1 mov.u32 %r2, 1; mov.u32 result, %r2;",
        "setp.eq.u32 %p1, %r2, 7; @%p1 mov.u32 result, 1;",
        "shfl.sync.idx.b32 result, %r2, 0, 31, -1;",
        *(f"setp.eq.u32 %p1, tid, {x}; @!%p1 bra end; mov.u32 result, %r2; end:" for x in (9, 40)),
    ],
)
def test_unless_any_thread_uses_it(after):
    assert not is_called_dead(after)


@pytest.mark.parametrize(("after", "is_dead"), [("", True), ("mov.u32 result, %r2;", False)])
def test_a_loop_may_be_longer_than_the_jumps_that_are_kept(after, is_dead):
    assert is_called_dead(after, trips=600) == is_dead


@pytest.mark.parametrize(("use", "is_dead"), [("", True), ("mov.u32 result, %r0;", False)])
def test_in_global_memory(use, is_dead):
    body = f"xor.b64 %rd0, slot, 128; ld.global.u32 %r0, [%rd0];\nadd.u32 result, tid, 1; {use}"
    faults = run_body(f"{body} add.u32 result, result, 1;", block=64)[0].faults
    assert [fault.message.endswith("unused") for fault in faults] == [is_dead]


def test_two_stores_have_no_dead_load():
    (fault,) = run_body("st.shared.u32 [base], tid;")[0].faults
    assert "unused" not in fault.message
