"""An undefined value is a fault only where it reaches an output, an address or a branch."""

import operator
import random
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.sim import run_ptx
from tests.sim.kernels import fault_kinds, kinds, run_body

SOURCE = Path(__file__).with_name("undefined.cu").read_text()
WORD = 2**32 - 1


@cache
def compiled():
    return build(KernelSource(SOURCE), "selected", "sm_90")[0]


def launch(name, wrong):
    return run_ptx(compiled(), kernel=name, grid=1, block=32, args=[np.zeros(64, "f4"), wrong])


@pytest.mark.slow
@pytest.mark.parametrize("name", re.findall(r"^KERNEL\((\w+)\)", SOURCE, re.MULTILINE))
def test_twins(name):
    assert launch(name, 0).faults == []
    assert kinds(launch(name, 1)) == {"absent-lane" if name.startswith("lanes") else "unwritten"}


@pytest.mark.slow
def test_the_read_is_blamed_and_the_use_is_named():
    (fault,) = launch("through_shared_memory", 1).faults
    lines = SOURCE.splitlines()
    read, use = (lines[int(x.split(":")[1]) - 1] for x in (fault.source, fault.other_source))
    assert "volatile" in read
    assert "19 - T + wrong" in use
    assert [thread.index for thread in fault.threads] == [20, 0]


@pytest.mark.parametrize(("block", "expected"), [(32, set()), (20, {"absent-lane"})])
def test_a_butterfly_needs_a_whole_warp(block, expected):
    assert fault_kinds("shfl.sync.bfly.b32 result, tid, 16, 31, -1;", block=block) == expected


def test_an_undefined_predicate_spoils_what_it_skips():
    body = "ld.shared.u32 %r0, [own]; setp.eq.u32 %p0, %r0, 5; @%p0 mov.u32 result, 1;"
    assert fault_kinds(body) == {"unwritten"}
    assert fault_kinds(f"{body} mov.u32 result, 2;") == set()


def test_a_load_may_overwrite_its_own_address():
    assert fault_kinds("ld.shared.u32 own, [own]; mov.u32 result, own;") == {"unwritten"}


@pytest.mark.parametrize(("register", "expected"), [("%r0", set()), ("%r1", {"unwritten"})])
def test_ldmatrix_keeps_its_matrices_apart(register, expected):
    body = f"""st.shared.u32 [own], tid; mad.lo.u32 %r2, lane, 16, base; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {{%r0, %r1}}, [%r2];
        mov.u32 result, {register};"""
    assert fault_kinds(body) == expected


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("hole", ["a", "b"])
def test_wgmma_spoils_one_row_or_column(hole, transposed):
    """All of A and B is written but for one element of row 3 of A, or of column 3 of B."""
    missing = 2048 * (hole == "b") + (2 if transposed else 16) * 3
    product = f"""mul.lo.u32 %r1, tid, 32; add.u32 %r2, %r1, base;
        fill: setp.ne.u32 %p0, %r1, {missing}; @%p0 st.shared.u16 [%r2], 0;
        add.u32 %r1, %r1, 2; add.u32 %r2, %r2, 2; and.b32 %r3, %r1, 31;
        setp.ne.u32 %p0, %r3, 0; @%p0 bra fill;
        fence.proxy.async; bar.sync 0; cvt.u64.u32 %rd1, base; shr.u64 %rd1, %rd1, 4;
        or.b64 %rd1, %rd1, {8 << 16 | 16 << 32}; add.u64 %rd2, %rd1, 128; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r4, %r5, %r6, %r7}}, %rd1, %rd2,
            0, 1, 1, {transposed}, {transposed};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    # Thread t holds row t // 4 of warp 0, and column 2 * (t % 4) + 1 in its second register.
    spoilt = "shr.u32 %r0, tid, 2; setp.eq.u32 %p1, %r0, 3;"
    if hole == "b":
        spoilt = "and.b32 %r0, tid, 3; setp.eq.u32 %p1, %r0, 1;"
    assert fault_kinds(f"{product} {spoilt} selp.b32 result, 0, %r5, %p1;", block=128) == set()
    assert fault_kinds(f"{product} {spoilt} selp.b32 result, %r5, 0, %p1;", block=128) == {
        "unwritten"
    }


BITWISE = {
    "and.b32": operator.and_,
    "or.b32": operator.or_,
    "xor.b32": operator.xor,
    "shl.b32": lambda a, b: a << min(b, 32),
    "shr.u32": lambda a, b: a >> b,
    "shr.s32": lambda a, b: a - (a >> 31 << 32) >> b,
}
ARITHMETIC = {
    "add.u32": operator.add,
    "sub.u32": operator.sub,
    "mul.lo.u32": operator.mul,
    "mul.hi.u32": lambda a, b: a * b >> 32,
    "min.u32": min,
    "max.u32": max,
}
CONSTANTS = st.sampled_from([0, 1, 8, 16, 24, 31, 0xFF, 0xFF00, 0xFFFF, 0xFFFF0000, WORD])


def depends_on_garbage(steps, written):
    """Runs the steps on Python's integers, with many values in the unwritten bytes."""
    known = sum(0xFF << 8 * byte for byte in written)
    draw = random.Random(0).getrandbits
    outcomes = set()
    for garbage in (0, WORD, *(draw(32) for _ in range(40))):
        first = value = 0x11111111 & known | garbage & ~known
        for opcode, operand in steps:
            value = (BITWISE | ARITHMETIC)[opcode](value, first if operand == "%r0" else operand)
            value &= WORD
        outcomes.add(value)
    return len(outcomes) > 1


def is_reported(steps, written):
    stores = "".join(f"st.shared.u8 [own+{byte}], 0x11;" for byte in written)
    arithmetic = "".join(f"{opcode} result, result, {operand};" for opcode, operand in steps)
    run, _ = run_body(f"{stores} ld.shared.u32 %r0, [own]; mov.u32 result, %r0; {arithmetic}")
    return kinds(run) == {"unwritten"}


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(list(BITWISE)), CONSTANTS), max_size=4),
    st.sets(st.integers(0, 3)),
)
def test_masks_and_shifts_are_followed_exactly(steps, written):
    assert is_reported(steps, written) == depends_on_garbage(steps, written)


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(st.sampled_from([*BITWISE, *ARITHMETIC]), CONSTANTS | st.just("%r0")), max_size=5
    ),
    st.sets(st.integers(0, 3)),
)
def test_no_dependence_on_garbage_is_missed(steps, written):
    assert is_reported(steps, written) or not depends_on_garbage(steps, written)


@pytest.mark.parametrize(("start", "expected"), [("mov.f32 %r0, 0.0;", set()), ("", {"unwritten"})])
def test_an_accumulator_needs_an_initial_value(start, expected):
    assert fault_kinds(f"{start} add.f32 %r0, %r0, 1.0; mov.b32 result, %r0;") == expected


def test_an_unset_register_may_be_copied_out_as_padding_or_set_in_time():
    assert fault_kinds("mov.b32 %r1, {%h0, %h1}; mov.b32 result, %r1;") == set()
    body = "bra set; use: add.u32 result, %r0, 1; bra end; set: mov.u32 %r0, 1; bra use; end:"
    assert fault_kinds(body) == set()


@pytest.mark.parametrize(("source", "expected"), [("", {"race"}), ("+1024", {"race", "unwritten"})])
def test_a_race_stands_only_for_the_unwritten_read_that_is_in_it(source, expected):
    """Both accesses are from one source line. Warp 0 reads warp 1's word before that is written."""
    body = f""".file 1 "k.cu"
        .loc 1 7 1
        xor.b32 %r0, own, 128; ld.shared.u32 result, [%r0{source}];
        .loc 1 7 9
        add.u32 %r1, tid, 1; st.shared.u32 [{"base" if source else "own"}], %r1;"""
    assert fault_kinds(body, block=64) == expected
