"""Overruns from one array into the next, and offsets that wrap on their way into an address."""

import mmap
import operator
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.sim import TensorMap, run_ptx
from tests.sim.kernels import fault_kinds, kinds, run_body

SOURCE = Path(__file__).with_name("addresses.cu").read_text()
ARRAYS = """.shared .align 128 .b8 a[128]; .shared .align 128 .b8 b[128];
mov.u32 %r1, a; mov.u32 %r2, b; shl.b32 %r3, tid, 2;
add.u32 %r4, %r1, %r3; add.u32 %r5, %r2, %r3;
st.shared.u32 [%r4], tid; st.shared.u32 [%r5], tid; bar.sync 0;"""


@cache
def compiled(*flags):
    return build(KernelSource(SOURCE, nvcc_flags=flags), "meant", "sm_90")[0]


def names(macro):
    return re.findall(rf"^{macro}\((\w+)\)", SOURCE, re.MULTILINE)


def untouched(size_bytes):
    """An array that takes no memory until it is written."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    return np.frombuffer(mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE | no_reserve), np.uint8)


def overrun(name, wrong, *flags):
    args = [np.zeros(256, np.int32), wrong, 1]
    return run_ptx(compiled(*flags), kernel=name, grid=1, block=32, shared_bytes=128, args=args)


def wrap(name, value, *flags, size_bytes=2**33):
    args = [untouched(size_bytes), value, 65536]
    return run_ptx(compiled(*flags), kernel=name, grid=1, block=32, args=args)


def source_line(place):
    return SOURCE.splitlines()[int(place.split(":")[1]) - 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", names("OVERRUN"))
def test_overruns(name):
    assert overrun(name, 0).faults == []
    faults = [x for x in overrun(name, 1).faults if x.kind == "out-of-bounds"]
    assert faults
    assert all(" array " in fault.message for fault in faults)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["local_members", "double_buffer"])
def test_overruns_in_a_debug_build(name):
    assert overrun(name, 0, "-G").faults == []
    assert "out-of-bounds" in kinds(overrun(name, 1, "-G"))


@pytest.mark.slow
def test_an_overrun_names_the_array_the_byte_and_the_lane():
    (fault,) = overrun("load_before", 1).faults
    assert "lane 0) reads 4 bytes at byte -4 of the shared array 'b', which has 128" in str(fault)
    (fault,) = overrun("store_past", 1).faults
    assert [thread.index for thread in fault.threads] == [31]
    assert "at byte 128 of the shared array 'b'" in fault.message


@pytest.mark.slow
@pytest.mark.parametrize("name", names("WRAP"))
def test_wraps(name):
    assert wrap(name, 0).faults == []
    assert kinds(wrap(name, 1)) == {"overflow"}


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "size_bytes"), [((), 2**32), ((), 2**36), (("-G",), 2**36)])
def test_wraps_that_are_meant(flags, size_bytes):
    assert wrap("meant", -(2**25), *flags, size_bytes=size_bytes).faults == []


@pytest.mark.slow
def test_a_wrap_names_the_arithmetic_and_the_access():
    (fault,) = wrap("passed_on", 1).faults
    assert "computes 4294967296, which wraps to 0 as u32" in fault.message
    assert "passed_on" in source_line(fault.source)
    assert "void mark" in source_line(fault.other_source)


@pytest.mark.slow
def test_a_short_index_may_go_round_a_ring_of_its_own_size():
    assert wrap("short_counter", 1, size_bytes=2**16).faults == []


@pytest.mark.parametrize(
    ("body", "is_overrun"),
    [
        # The distance between two arrays takes a pointer from one to the other.
        ("sub.u32 %r6, %r2, %r1; add.u32 %r6, %r6, %r4; st.shared.u32 [%r6], 1;", False),
        ("sub.u32 %r6, %r2, %r1; add.u32 %r6, %r6, %r4; st.shared.u32 [%r6+-4], 1;", True),
        ("sub.u32 %r6, %r2, %r1; mad.lo.u32 %r6, %r6, 1, %r4; st.shared.u32 [%r6], 1;", False),
        ("xor.b32 %r6, %r2, %r1; xor.b32 %r6, %r6, %r4; st.shared.u32 [%r6], 1;", False),
        # A pointer that has been through memory may be to anything.
        ("st.shared.u32 [%r4], %r4; ld.shared.u32 %r6, [%r4]; st.shared.u32 [%r6+128], 1;", False),
        ("mapa.shared::cluster.u32 %r6, %r4, 0; st.shared::cluster.u32 [%r6], 1;", False),
        ("mapa.shared::cluster.u32 %r6, %r4, 0; st.shared::cluster.u32 [%r6+4], 1;", True),
        ("setp.lt.u32 %p1, tid, 31; @%p1 st.shared.u32 [%r4+4], 1;", False),
        ("ld.shared.u32 %r6, [%r4+4];", False),
        ("ld.shared.u32 result, [a+124];", False),
        ("ld.shared.u32 result, [a+128];", True),
        ("ld.shared.u32 %r4, [%r4+4]; mov.u32 result, %r4;", True),
        ("setp.eq.u32 %p1, tid, 0; @%p1 mbarrier.init.shared.b64 [a+120], 1;", False),
        ("setp.eq.u32 %p1, tid, 0; @%p1 mbarrier.init.shared.b64 [a+128], 1;", True),
    ],
)
def test_provenance(body, is_overrun):
    assert fault_kinds(ARRAYS + body) == ({"out-of-bounds"} if is_overrun else set())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.shared.v4.u32 {%r1, %r2, result, %r3}, [odd];", set()),
        ("ld.shared.v4.u32 {%r1, %r2, %r3, result}, [odd];", {"out-of-bounds"}),
        ("ld.shared.u32 result, [odd+12];", {"out-of-bounds"}),
        ("ld.shared.u32 %r1, [odd+12]; atom.shared.cas.b32 result, [odd+12], %r1, 0;", set()),
        ("atom.shared.cas.b32 %r1, [odd+16], 0, 0;", {"out-of-bounds"}),
    ],
)
def test_an_access_that_straddles_the_end(body, expected):
    arrays = """.shared .align 16 .b8 odd[14]; .shared .align 2 .b8 next[18];
    st.shared.v2.u32 [odd], {0, 0}; st.shared.u32 [odd+8], 0; st.shared.u16 [odd+12], 0;
    st.shared.u16 [next], 0; st.shared.u32 [next+2], 0;"""
    assert fault_kinds(arrays + body, block=1) == expected


TILE = """.shared .align 128 .b8 tile[{size}]; .shared .align 128 .b8 full[128];
mbarrier.init.shared.b64 [full], 1; fence.proxy.async;
mbarrier.arrive.expect_tx.shared.b64 _, [full], 256; {copy};
L: mbarrier.try_wait.parity.shared.b64 %p1, [full], 0; @!%p1 bra L;"""
TRACKED = "shared::cluster.global.mbarrier::complete_tx::bytes [tile]"
TENSOR = f"ld.param.u64 %rd1, [map]; cp.async.bulk.tensor.2d.{TRACKED}, [%rd1, {{0, %r1}}], [full]"


def copy_tile(copy, size_bytes):
    args = [TensorMap(np.zeros((8, 16), np.float32), (4, 16))]
    body = TILE.format(size=size_bytes, copy=copy)
    return fault_kinds(body, block=1, params=", .param .u64 map", args=args)


@pytest.mark.parametrize(("size_bytes", "expected"), [(256, set()), (128, {"out-of-bounds"})])
def test_a_tensor_copy_must_fit_its_tile(size_bytes, expected):
    assert copy_tile(f"mov.u32 %r1, 0; {TENSOR}", size_bytes) == expected


@pytest.mark.parametrize(("size_bytes", "expected"), [(256, set()), (128, {"out-of-bounds"})])
def test_a_bulk_copy_must_fit_its_tile(size_bytes, expected):
    copy = f"ld.param.u64 %rd1, [data]; cp.async.bulk.{TRACKED}, [%rd1], 256, [full]"
    body, args = TILE.format(size=size_bytes, copy=copy), [np.zeros(256, np.uint8)]
    assert fault_kinds(body, block=1, params=", .param .u64 data", args=args) == expected


@pytest.mark.parametrize(("row", "expected"), [(32767, set()), (65536, {"overflow"})])
def test_a_tensor_coordinate_wraps(row, expected):
    copy = f"add.s32 %r2, tid, {row}; mul.lo.s32 %r1, %r2, 65536; {TENSOR}"
    assert copy_tile(copy, 256) == expected


@pytest.mark.parametrize(("size_bytes", "expected"), [(0, set()), (4, {"overflow"})])
def test_a_copy_of_no_bytes_has_no_source(size_bytes, expected):
    body = f"""add.s32 %r1, tid, 65536; mul.lo.s32 %r1, %r1, 65536; mad.wide.u32 %rd1, %r1, 1, out;
    cp.async.ca.shared.global [own], [%rd1], 4, {size_bytes}; cp.async.wait_all;"""
    assert fault_kinds(body, block=1) == expected


@pytest.mark.parametrize(("step", "expected"), [(1000, set()), (40000, {"overflow"})])
def test_a_short_offset_into_shared_memory(step, expected):
    body = f"""cvt.u16.u32 %h1, tid; add.s16 %h1, %h1, {step // 2}; add.s16 %h1, %h1, {step // 2};
    add.s16 %h1, %h1, 30000; cvt.u32.u16 %r1, %h1; add.s32 %r1, %r1, base; st.shared.u8 [%r1], 1;"""
    assert fault_kinds(body, shared_bytes=80000) == expected


def test_a_constant_that_wrapped_as_it_was_folded():
    addend = -2_000_000_000 * 7 % 2**32
    body = f"""mov.u32 %r1, 2000000000; mad.lo.s32 %r1, %r1, 7, {addend};
    mad.wide.s32 slot, %r1, 4, slot;"""
    assert fault_kinds(body) == set()


def test_a_wrap_is_named_as_the_cause_of_an_access_out_of_bounds():
    run, _ = run_body("add.s32 %r1, tid, -1; mad.wide.u32 slot, %r1, 4, out;")
    assert [fault.kind for fault in run.faults] == ["overflow", "out-of-bounds"]
    assert "computes -1, which wraps to 4294967295 as u32" in run.faults[0].message


OPERATIONS = {"add.s32": operator.add, "sub.s32": operator.sub, "mul.lo.s32": operator.mul}
NUMBERS = st.sampled_from([1, 3, 2**15, 2**16, 2**30, 2**31 - 2]) | st.integers(0, 2**17)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    NUMBERS,
    st.lists(st.tuples(st.sampled_from(sorted(OPERATIONS)), NUMBERS), min_size=1, max_size=4),
    st.sampled_from("su"),
)
def test_against_python_integers(true, steps, sign):
    """The array is so long that both offsets are in it, if the true one is of a likely size."""
    lines = [f"add.s32 %r1, tid, {true};"]
    for opcode, number in steps:
        lines.append(f"mov.u32 %r2, {number}; {opcode} %r1, %r1, %r2;")
        true = OPERATIONS[opcode](true, number)
    lowest = -(2**31) if sign == "s" else 0
    wrapped = (true - lowest) % 2**32 + lowest
    lines.append(f"""ld.param.u64 %rd1, [big]; cvt.{sign}64.{sign}32 %rd2, %r1;
    add.s64 %rd1, %rd1, %rd2; ld.global.u8 %r3, [%rd1+{2**31}];""")
    options = {"block": 1, "params": ", .param .u64 big", "args": [untouched(2**36)]}
    faults = run_body(" ".join(lines), **options)[0].faults
    if true == wrapped:
        assert faults == []
    elif wrapped < true < 2**35:
        (fault,) = faults
        assert f"byte {wrapped + 2**31} of" in fault.message
        assert fault.message.endswith(f"not byte {true + 2**31}")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(-12, 12)), max_size=4))
def test_swapped_pointers_against_python_integers(steps):
    lines, here, there = [ARRAYS, "add.u32 %r1, %r1, 64; add.u32 %r2, %r2, 64;"], 64, 64
    for swaps, words in steps:
        lines.append(f"""setp.eq.u32 %p1, tid, {int(not swaps)}; mov.u32 %r6, %r1;
        @%p1 mov.u32 %r1, %r2; selp.u32 %r2, %r6, %r2, %p1; add.u32 %r1, %r1, {4 * words};""")
        here, there = (there + 4 * words, here) if swaps else (here + 4 * words, there)
    found = fault_kinds(" ".join([*lines, "st.shared.u32 [%r1], 1;"]), block=1)
    assert found == (set() if 0 <= here < 128 else {"out-of-bounds"})
