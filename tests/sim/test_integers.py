"""Carries, packed integers and the rarer bit instructions, against Python's integers."""

import random

import numpy as np
import pytest

from tests.sim.kernels import evaluate, results

EDGES = [0, 1, 31, 32, 33, 0x7FFF8000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]


def words(seed):
    rng = random.Random(seed)
    return [rng.choice([rng.getrandbits(32), rng.choice(EDGES)]) for _ in range(128)]


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def clamp(value, low, high):
    return min(max(value, low), high)


def fields(word, bits):
    return [word >> at & 2**bits - 1 for at in range(0, 32, bits)]


def each(bits, function):
    def packed(a, b):
        parts = map(function, fields(a, bits), fields(b, bits))
        return sum(part % 2**bits << bits * at for at, part in enumerate(parts))

    return packed


def distances(a, b):
    return sum(abs(x - y) for x, y in zip(fields(a, 8), fields(b, 8), strict=True))


def byte(value):
    return clamp(signed(value), 0, 255)


ORACLES = {
    "add.sat.s32": lambda a, b: clamp(signed(a) + signed(b), -(2**31), 2**31 - 1),
    "sub.sat.s32": lambda a, b: clamp(signed(a) - signed(b), -(2**31), 2**31 - 1),
    "mad.hi.sat.s32": lambda a, b, c: clamp(
        (signed(a) * signed(b) >> 32) + signed(c), -(2**31), 2**31 - 1
    ),
    "mad24.hi.sat.s32": lambda a, b, c: clamp(
        (signed(a, 24) * signed(b, 24) >> 16) + signed(c), -(2**31), 2**31 - 1
    ),
    "cvt.rn.sat.f32.s32": lambda a: 0x3F800000 * (signed(a) > 0),
    "slct.ftz.b32.f32": lambda a, b, c: a if c <= 0x7F800000 or 0 <= c - 2**31 < 2**23 else b,
    "sad.s32": lambda a, b, c: abs(signed(a) - signed(b)) + c,
    "sad.u32": lambda a, b, c: abs(a - b) + c,
    "mul24.lo.s32": lambda a, b: signed(a, 24) * signed(b, 24),
    "mad24.hi.u32": lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c,
    "add.u16x2": each(16, lambda x, y: x + y),
    "max.u16x2": each(16, max),
    "min.s16x2.relu": each(16, lambda x, y: max(min(signed(x, 16), signed(y, 16)), 0)),
    "max.relu.s32": lambda a, b: max(signed(a), signed(b), 0),
    "vabsdiff4.u32.u32.u32": lambda a, b, c: each(8, lambda x, y: abs(x - y))(a, b),
    "vabsdiff4.s32.s32.s32.sat": lambda a, b, c: each(
        8, lambda x, y: min(abs(signed(x, 8) - signed(y, 8)), 127)
    )(a, b),
    "vabsdiff4.u32.u32.u32.add": lambda a, b, c: distances(a, b) + c,
    "cnot.b32": lambda a: int(not a),
    "bmsk.clamp.b32": lambda a, b: sum(1 << bit for bit in range(32) if a <= bit < a + b),
    "bmsk.wrap.b32": lambda a, b: 2 ** (b % 32) - 1 << a % 32,
    "szext.wrap.s32": lambda a, b: signed(a, b % 32) if b % 32 else 0,
    "szext.clamp.u32": lambda a, b: a % 2 ** min(b, 32),
    "slct.u32.s32": lambda a, b, c: a if signed(c) >= 0 else b,
    "prmt.b32.f4e": lambda a, b, c: (b << 32 | a) >> c % 4 * 8,
    "prmt.b32.rc8": lambda a, b, c: fields(a, 8)[c % 4] * 0x01010101,
    "prmt.b32.rc16": lambda a, b, c: fields(a, 16)[c % 2] * 0x00010001,
    "cvt.pack.sat.u8.s32.b32": lambda a, b, c: c << 16 | byte(a) << 8 | byte(b),
    "cvt.sat.u8.s32": byte,
}


@pytest.mark.parametrize("opcode", ORACLES)
def test_word(opcode):
    oracle = ORACLES[opcode]
    inputs = [words(seed) for seed in range(oracle.__code__.co_argcount)]
    got = evaluate(opcode, np.uint32, *np.array(inputs, np.uint32))
    assert got.tolist() == [value % 2**32 for value in map(oracle, *inputs)]


@pytest.mark.parametrize(
    ("offset", "expected"), [(1, 3), (2, 5), (-1, 3), (-2, 1), (0, 3), (16, -1)]
)
def test_nth_set_bit(offset, expected):
    assert set(results(f"fns.b32 result, 0xAAAAAAAA, 3, {offset};")) == {expected % 2**32}


@pytest.mark.parametrize("name", ["add", "sub"])
def test_a_carry_passes_through_three_words(name):
    a, b = 5 << 64 | (2**64 - 16 if name == "add" else 15), 2 << 64
    x, y = ([value >> at & 2**32 - 1 for at in (0, 32, 64)] for value in (a, b))
    body = f"""{name}.cc.u32 %r0, {x[0]}, lane; {name}c.cc.u32 %r1, {x[1]}, {y[1]};
               {name}c.u32 result, {x[2]}, {y[2]};"""
    sign = 1 if name == "add" else -1
    assert results(body) == [a + sign * (b + lane) >> 64 for lane in range(32)]


def test_a_subtraction_carries_unless_it_borrows():
    assert results("sub.cc.u32 %r0, lane, 5; addc.u32 result, 0, 0;") == [0] * 5 + [1] * 27


def test_wide_multiply_and_add():
    body = """mul.lo.u32 %r0, lane, 0x08421085; mad.lo.cc.u32 %r1, %r0, 0xFEDCBA98, 0x87654321;
              madc.hi.u32 result, %r0, 0xFEDCBA98, 7;"""
    products = [lane * 0x08421085 % 2**32 * 0xFEDCBA98 for lane in range(32)]
    assert results(body) == [product + 0x787654321 >> 32 for product in products]


@pytest.mark.parametrize(("join", "expected"), [("and", [1, 3]), ("or", [0, 1, 2, 3, 5, 7])])
def test_lop3_with_a_predicate(join, expected):
    body = f"""setp.lt.u32 %p0, lane, 4; lop3.{join}.b32 %r0|%p0, lane, 1, 0, 0xF0 & 0xCC, %p0;
               selp.u32 %r1, 2, 0, %p0; add.u32 result, %r0, %r1;"""
    assert results(body, block=8) == [lane % 2 + 2 * (lane in expected) for lane in range(8)]
