"""Atomics, against one thread after another in Python."""

import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16

from layoutsmt.sim import run_ptx
from tests.sim.kernels import fault_kinds, results, run_grid

CELLS = 4
UPDATES = {
    "add": operator.add,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "exch": lambda old, new: new,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "cas": lambda old, expected: 2 if old == expected else old,
}


def update(opcode, cells, terms):
    """Lane i updates cell i % 4, by way of shared memory if the opcode says so."""
    seen, size = np.zeros_like(terms), terms[0].nbytes
    kind, is_shared = f"b{8 * size}", "shared" in opcode
    cell = "[%near]" if is_shared else "[%cell]"
    operands = f"{cell}, %term" + ", 2" * ("cas" in opcode)
    ptx = f""".entry test(.param .u64 cells, .param .u64 terms, .param .u64 seen) {{
      .shared .align 8 .b8 copy[32]; .reg .{kind} %term, %old, %held; .reg .pred %owns;
      .reg .b32 %lane, %index, %near; .reg .b64 %cell, %at;
      mov.u32 %lane, %laneid; rem.u32 %index, %lane, {CELLS}; setp.lt.u32 %owns, %lane, {CELLS};
      ld.param.u64 %cell, [cells]; mad.wide.u32 %cell, %index, {size}, %cell;
      mad.lo.u32 %near, %index, {size}, copy;
      ld.param.u64 %at, [terms]; mad.wide.u32 %at, %lane, {size}, %at; ld.{kind} %term, [%at];
      ld.{kind} %held, [%cell]; @%owns st.shared.{kind} [%near], %held; bar.sync 0;
      {opcode} {"%old," if opcode.startswith("atom") else ""} {operands}; bar.sync 0;
      ld.shared.{kind} %held, [%near]; {f"@%owns st.{kind} [%cell], %held;" if is_shared else ""}
      ld.param.u64 %at, [seen]; mad.wide.u32 %at, %lane, {size}, %at; st.{kind} [%at], %old;
    }}"""
    assert run_ptx(ptx, grid=1, block=32, args=[cells, terms, seen]).faults == []
    return seen


@pytest.mark.parametrize("space", ["", ".global", ".shared"])
@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        ("add.u32", np.uint32),
        ("add.u64", np.uint64),
        ("add.f32", np.float32),
        ("add.f64", np.float64),
        ("add.noftz.f16", np.float16),
        ("add.noftz.bf16", bfloat16),
        ("min.s32", np.int32),
        ("max.u64", np.uint64),
        ("and.b32", np.uint32),
        ("or.b64", np.uint64),
        ("xor.b32", np.uint32),
        ("exch.b64", np.uint64),
        ("inc.u32", np.uint32),
        ("dec.u32", np.uint32),
        ("cas.b16", np.uint16),
        ("cas.b64", np.uint64),
    ],
)
def test_lanes_update_in_turn(space, spelling, dtype):
    numbers = np.random.default_rng(0).integers(-2, 5, CELLS + 32).astype(dtype)
    cells, terms = numbers[:CELLS], numbers[CELLS:]
    held, found = cells.tolist(), []
    for lane, term in enumerate(terms.tolist()):
        found.append(held[lane % CELLS])
        new = UPDATES[spelling.partition(".")[0]](found[-1], term)
        held[lane % CELLS] = new % 256**terms.itemsize if terms.dtype.kind == "u" else new
    assert update(f"atom{space}.{spelling}", cells, terms).tolist() == found
    assert cells.tolist() == held


@pytest.mark.parametrize(
    "opcode", ["red.global", "red.relaxed.gpu.global", "atom.shared.acq_rel.cta"]
)
def test_packed_halves_add_separately(opcode):
    cells, terms = np.zeros((CELLS, 2), np.float16), np.arange(64, dtype=np.float16).reshape(32, 2)
    update(f"{opcode}.add.noftz.f16x2", cells, terms)
    assert np.array_equal(cells, terms.reshape(-1, CELLS, 2).sum(axis=0))


@pytest.mark.parametrize(("space", "expected"), [("global", 0), ("shared", 8)])
def test_only_global_sums_flush_subnormals(space, expected):
    cells = np.zeros(CELLS, np.uint32)
    update(f"red.{space}.add.f32", cells, np.ones(32, np.uint32))
    assert set(cells.tolist()) == {expected}


def test_vector_of_floats():
    body = """red.global.add.v2.f32 [out], {1.0, 2.0}; bar.sync 0;
              ld.global.f32 %r0, [slot]; cvt.rzi.u32.f32 result, %r0; bar.sync 0;"""
    assert results(body, block=64)[:3] == [64, 128, 0]


ZEROED = "st.shared.v2.u32 [base], {0, 0}; bar.sync 0;"


def test_the_first_guess_of_a_compare_and_swap_loop_does_not_race():
    body = f"""{ZEROED} ld.shared.u32 %r0, [base];
        again: mov.u32 %r1, %r0; add.u32 %r2, %r1, 1; atom.shared.cas.b32 %r0, [base], %r1, %r2;
        setp.ne.u32 %p0, %r0, %r1; @%p0 bra again;
        bar.sync 0; ld.shared.u32 result, [base];"""
    assert results(body, block=64) == [64] * 64
    assert fault_kinds(body.replace("bar.sync 0;", "", 1), block=64) == {"race"}


def test_lanes_of_one_warp_take_a_lock_in_turn_and_meet_again():
    body = f"""{ZEROED}
        spin: atom.shared.cas.b32 %r0, [base], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.shared.u32 %r1, [base+4]; add.u32 %r1, %r1, 1; st.shared.u32 [base+4], %r1;
        membar.cta; atom.shared.exch.b32 %r0, [base], 0;
        activemask.b32 %r2; popc.b32 %r2, %r2;
        bar.sync 0; ld.shared.u32 %r1, [base+4]; mad.lo.u32 result, %r2, 100, %r1;"""
    assert results(body, block=64, max_steps=5000) == [3264] * 64


def test_a_swap_of_128_bits_compares_both_halves():
    body = """.reg .b128 old, expected, new; cvt.u64.u32 %rd0, lane; add.u64 %rd1, %rd0, 1;
        mov.u64 %rd2, 0; mov.b128 expected, {%rd2, %rd2}; mov.b128 new, {%rd2, %rd1};
        atom.global.cas.b128 old, [data], expected, new;
        @leader atom.exch.b128 old, [data+16], new; bar.sync 0;
        ld.global.b128 old, [data+16]; st.global.b128 [data+32], old;"""
    run, data = run_grid(body, grid=1)
    assert (run.faults, data[:12].tolist()) == ([], [0, 0, 1, 0] * 3)
