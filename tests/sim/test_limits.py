"""PTX that is huge, deep or odd gets one plain refusal, and gets it quickly."""

import time

import numpy as np
import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.sim import UnsupportedPtxError, run_ptx
from tests.sim.kernels import kernel, run_body


def call_tree(depth, calls):
    """Each function calls the one before it. The padding stands for a long body."""
    functions = (
        f".func f{i + 1}() {{ {f'call f{i};' * calls} {';' * 300} }}" for i in range(depth)
    )
    return ".func f0() { }" + "".join(functions) + f".entry k() {{ call f{depth}; }}"


def loop_nest(depth):
    heads = "".join(f"L{i}: mov.u32 %r0, 0;" for i in range(depth))
    return kernel(heads + "".join(f"@%p0 bra L{i};" for i in reversed(range(depth))))


HUGE = {
    "too long": lambda: " " * (2**25 + 1),
    "256 braces": lambda: kernel("{" * 100_000),
    "256 loops": lambda: loop_nest(400),
    "256 calls": lambda: call_tree(300, 1),
    "once its calls are inlined": lambda: call_tree(60, 2),
    "'a' is too large": lambda: kernel(".shared .b8 a" + "[4294967295]" * 100_000 + ";"),
    "local arrays are too large": lambda: kernel(".local .b8 a[999999999]; mov.u64 %rd0, a;"),
    "shared memory exceed": lambda: kernel(".shared .b8 a[999999999]; mov.u64 %rd0, a;"),
    "variable 'a' is not": lambda: kernel(".global .b8 a[99999999999]; mov.u64 %rd0, a;"),
    "ends too early": lambda: ".pragma " + "/* " * 300_000,
    "expected a PTX directive": lambda: '.file 1 "' + '\\"' * 300_000 + "\n?",
}


@pytest.mark.slow
@pytest.mark.parametrize("message", HUGE)
def test_quick_refusal(message):
    ptx, start = HUGE[message](), time.process_time()
    with pytest.raises(LayoutError, match=message):
        run_ptx(ptx, grid=1, block=1, args=[np.zeros(1, np.uint32)])
    assert time.process_time() - start < 10


def test_registers_cost_nothing_until_they_are_used():
    run, out = run_body(".reg .b32 %x<9999999999>; mov.b32 %x99999, 3; mov.b32 result, %x99999;")
    assert (run.faults, set(out)) == ([], {3})


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("tex.2d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0, %r1}];", "tex.2d.v4.f32.s32"),
        ("alloca.u64 %rd0, 16;", "alloca.u64"),
        ("fma.rn.oob.f16 %h0, %h0, %h0, %h0;", "fma.rn.oob.f16"),
        ("mov.u32 %r0, %pm0;", "%pm0"),
        ("mov.u32 %r0, %envreg3;", "%envreg3"),
        ("add.u32 %r0.b0, %r1, %r1;", "%r0.b0"),
        (".reg .v8 .f32 v;", ".v8"),
        (".global .u8 p[1] = {0xFF(generic(smem))}; ld.global.u8 %r0, [p];", "'p'"),
    ],
)
def test_what_is_not_modelled_is_named(body, named):
    with pytest.raises(UnsupportedPtxError, match=named):
        run_body(body)


@pytest.mark.filterwarnings("error")
def test_first_value_that_overflows_is_infinite():
    _, out = run_body(".global .f32 g = 1.0e99; ld.global.f32 result, [g];")
    assert set(out) == {0x7F800000}


def test_recursion_beyond_the_copies_is_refused():
    with pytest.raises(UnsupportedPtxError, match="so deep a recursion of 'f'"):
        run_ptx(".func f() { call f; } .entry k() { call f; }", grid=1, block=1, args=[])


def test_external_function_is_named():
    with pytest.raises(UnsupportedPtxError, match="external function 'free'"):
        run_ptx(".extern .func free(); .entry k() { call free; }", grid=1, block=1, args=[])
