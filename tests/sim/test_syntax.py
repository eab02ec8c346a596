"""The rarer syntax of PTX: constant expressions, wide registers, literals and aliases."""

import random
import shutil
import struct
import subprocess

import numpy as np
import pytest

from layoutsmt.ptx.errors import PtxError, UnsupportedPtxError
from layoutsmt.ptx.parser import parse
from layoutsmt.sim import run_ptx
from tests.sim.kernels import fault_kinds, kernel, results, run_body

LITERALS = ["0", "1", "7", "5U", "017", "0b11", "0xFFFFFFFFFFFFFFF0", "WARP_SZ", "0x7FFFFFFF"]
MARKS = ["+", "-", "*", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "&&", "||"]
MAGIC = 0x1122334455667788


def expression(rng, depth):
    if not depth:
        return rng.choice(LITERALS)
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    return rng.choice(
        [
            *(f"{a} {rng.choice(MARKS)} {b}" for _ in range(3)),
            f"{rng.choice(['-', '~', '!', '+', '(.s64)', '(.u64)'])}({a})",
            f"({a}) {rng.choice('/%')} {rng.choice(['3', '-3', '3U'])}",
            f"(({a}) {rng.choice(['<<', '>>'])} {rng.choice(['1', '33', '63U'])})",
            f"({a} ? {b} : {c})",
        ]
    )


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_constants_have_the_values_that_ptxas_gives_them(tmp_path):
    rng = random.Random(0)
    texts = [expression(rng, 4) for _ in range(500)]
    ptx = f""".version 8.0\n.target sm_80\n.address_size 64
              .visible .global .u64 table[] = {{{MAGIC}, {", ".join(texts)}}}; .entry k() {{}}"""
    (tmp_path / "k.ptx").write_text(ptx)
    subprocess.run(["ptxas", "-arch=sm_80", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
    _, _, data = (tmp_path / "k.cubin").read_bytes().partition(struct.pack("<Q", MAGIC))
    ours = [value % 2**64 for value in parse(ptx)["k"].module.names["table"].initial[1:]]
    theirs = struct.unpack_from(f"<{len(texts)}Q", data)
    assert [x for x in zip(texts, ours, theirs, strict=True) if x[1] != x[2]] == []


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e3", 1000), ("25e-2", 0.25), (".5", 0.5), ("1.0/-4.", -0.25), ("-0d4000000000000000", -2)],
)
def test_float_literals(text, value):
    assert results(f"mov.f32 result, {text};")[0] == np.float32(value).view(np.uint32)


WIDE = ".reg .v4 .b32 v; .reg .v2 .b32 %w<2>; .reg .b128 q, %q<2>; mov.v4.b32 v, {1, 2, 3, 4};"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("mov.b32 result, (1 << 4) | 3;", 19),
        ("st.shared.u32 [base + 2*(3+1) - 4], 9; ld .shared .u32 result, [base+4];", 9),
        ("add.u32 result, v.y, v.a;", 6),
        ("mov.b32 v.z, 8; st.shared.v4.b32 [base], v; ld.shared.u32 result, [base+8];", 8),
        ("mov.v2.b32 %w1, {v.w, v.x}; mov.v2.b32 %w1, {%w1.y, %w1.x}; mov.b32 result, %w1.y;", 4),
        ("mov.v2.b32 %w0, {5, 6}; mov.b64 %rd0, %w0; mov.b64 {_, result}, %rd0;", 6),
        ("mov.b32 v.y, base; st.shared.u32 [v.y], 7; ld.shared.u32 result, [base];", 7),
        ("mov.b128 q, v; mov.b128 %q1, q; mov.b128 {_, %rd0}, %q1; cvt.u32.u64 result, %rd0;", 3),
        ("mov.b128 q, {5, 0x600000000}; mov.b128 {_, _, _, result}, q;", 6),
        ("{ .reg .b32 v; mov.b32 v, 5; mov.b32 result, v; }", 5),
        (".local .v4 .b32 w[2]; st.local.v4.b32 [w+16], v; ld.local.u32 result, [w+28];", 4),
        ("pmevent 1; pmevent.mask 3; mov.b32 result, 1;", 1),
    ],
)
def test_operands(body, expected):
    assert results(WIDE + body, block=1) == [expected]


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        ("mov.b32 result, 1 / 0;", PtxError, "divides by zero"),
        ("mov.b32 result, 1.5 << 2;", PtxError, "misuses a float"),
        ("mov.f32 result, ~1.5;", PtxError, "misuses a float"),
        ("mov.b32 result, (1 + 2;", PtxError, "expected '\\)'"),
        ("ld.shared.u32 result, [base+0.5];", PtxError, "whole number"),
        (f"mov.b32 result, {'(' * 5000};", UnsupportedPtxError, "deeply nested"),
        (f"mov.b32 result, {'1?' * 5000};", UnsupportedPtxError, "deeply nested"),
        ("mov.u32 result, smem+4;", UnsupportedPtxError, "offset from 'smem'"),
        ("add.u32 result, v, 1;", PtxError, "needs a register"),
        ("ld.shared.u32 result, [v];", PtxError, "is a vector"),
        ("mov.b32 result, %w0.z;", UnsupportedPtxError, "part of a register"),
        ("mov.b128 q, {1, 2, 3};", PtxError, "2 or 4 parts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_operands(body, kind, cause):
    with pytest.raises(kind, match=cause):
        run_body(WIDE + body)


def test_a_call_of_an_alias_runs_its_function():
    functions = """.func (.param .b32 y) seven(); .func (.param .b32 y) other();
      .alias other, seven; .func (.param .b32 y) seven() { st.param.b32 [y], 7; } .visible"""
    ptx = kernel(".param .b32 got; call (got), other; ld.param.b32 result, [got];")
    out = np.zeros(1, np.uint32)
    assert run_ptx(ptx.replace(".visible", functions), grid=1, block=1, args=[out]).faults == []
    assert out.tolist() == [7]


@pytest.mark.parametrize(("lane", "expected"), [(3, {"trap"}), (32, set())])
def test_a_breakpoint_that_is_reached_is_a_trap(lane, expected):
    assert fault_kinds(f"setp.eq.u32 %p0, lane, {lane}; @%p0 brkpt;") == expected


def test_only_the_chosen_kernel_is_parsed():
    other = """.entry other() { .frob "}"; // }
        { /* } */ } }
        .section .debug_str { name: .b8 1, 2 }\n"""
    ptx = other + ".entry k() {\n.loc 1 2 3\n trap; }"
    (fault,) = run_ptx(ptx, kernel="k", grid=1, block=1).faults
    assert (fault.kind, fault.line) == ("trap", 6)
    with pytest.raises(UnsupportedPtxError, match="frob"):
        run_ptx(ptx, kernel="other", grid=1, block=1)
    with pytest.raises(PtxError, match="ends too early"):
        run_ptx(ptx + ".entry open() { {}", kernel="k", grid=1, block=1)


@pytest.mark.parametrize(("space", "expected"), [("const", [1, 0, 0]), ("global", [0, 1, 0])])
def test_a_constant_variable_is_told_from_global_memory(space, expected):
    body = f""".const .b32 table[4]; cvta.const.u64 %rd0, table; cvta.shared.u64 %rd1, smem;
        setp.eq.u32 %p0, tid, 1; @%p0 mov.u64 %rd0, out; setp.eq.u32 %p0, tid, 2;
        @%p0 mov.u64 %rd0, %rd1; isspacep.{space} %p1, %rd0; selp.u32 result, 1, 0, %p1;"""
    assert results(body, block=3) == expected


def timed_loop(inside, cycles):
    return f"""mov.u64 %rd0, %clock64; AGAIN: {inside} mov.u64 %rd1, %clock64;
        sub.u64 %rd1, %rd1, %rd0; setp.lt.u64 %p0, %rd1, {cycles}; @%p0 bra AGAIN;"""


@pytest.mark.parametrize("inside", ["", "nanosleep.u32 100;", "bar.sync 0;"])
def test_a_loop_that_waits_for_the_clock_ends(inside):
    assert not fault_kinds(timed_loop(inside, 10**5), block=64, max_steps=1000)


def test_polling_in_vain_does_not_run_out_a_time_out():
    poll = "ld.volatile.global.u32 %r0, [out]; setp.ne.u32 %p1, %r0, 0; @%p1 ret;"
    assert fault_kinds(timed_loop(poll, 10**4) + "trap;") == {"deadlock"}
