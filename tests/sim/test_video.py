"""The video instructions, against the manual's steps in Python's integers."""

import operator
import random
from itertools import product

import numpy as np
import pytest

from layoutsmt.ptx.errors import PtxError
from tests.sim.kernels import run_body
from tests.sim.test_integers import clamp, fields, signed, words

FUNCTIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "min": min,
    "max": max,
    "absdiff": lambda a, b: abs(a - b),
    "avrg": lambda a, b: int((a + b) / 2 + (0.5 if a + b >= 0 else -0.5)),
    "shl.wrap": lambda a, b: a << b % 32,
    "shr.clamp": lambda a, b: a >> min(b, 32),
    "set.lt": operator.lt,
    "set.ne": operator.ne,
}
SCALARS = ["", ".b0", ".b3", ".h0", ".h1"]
INPUTS = [words(seed)[:32] for seed in range(3)]


def run(instruction):
    loads = (f"ld.global.u32 %r{at}, [%rd0+{128 * at}];" for at in range(3))
    body = f"ld.param.u64 %rd0, [x]; mad.wide.u32 %rd0, tid, 4, %rd0; {' '.join(loads)}"
    options = {"params": ", .param .u64 x", "args": [np.array(INPUTS, np.uint32)]}
    return run_body(f"{body} {instruction};", **options)[1].tolist()


def width(selector):
    return {"": 32, "b": 8, "h": 16}[selector[1:2]]


def part(registers, sign, bits, number):
    value = [x for register in registers for x in fields(register, bits)][int(number or 0)]
    return signed(value, bits) if sign == "s" else value


def saturated(value, sign, bits):
    low = -(2 ** (bits - 1)) if sign == "s" else 0
    return clamp(value, low, low + 2**bits - 1)


def merged(c, value, bits, number):
    return c & ~(2**bits - 1 << bits * number) | value % 2**bits << bits * number


def spelled(name, count, signs, options):
    name, dot, mode = name.partition(".")
    types = "".join(f".{sign}32" for sign in signs[name == "set" :])
    return f"v{name}{count}{types}{dot}{mode}{options}"


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "avrg"])
def test_scalar(name):
    rng = random.Random(name)
    for _ in range(20):
        to, a_sign, b_sign = rng.choices("su", k=3)
        to, b_sign = "u" if "set" in name else to, "u" if "sh" in name else b_sign
        sat = "" if name[:3] in ("shl", "set") else rng.choice(["", ".sat"])
        second = rng.choice(["", "add"] if "shl" in name else ["", "", "add", "min", "max"])
        d, x, y = "" if second else rng.choice(SCALARS), *rng.choices(SCALARS, k=2)
        expected = []
        for a, b, c in zip(*INPUTS, strict=True):
            a, b = part([a], a_sign, width(x), x[2:]), part([b], b_sign, width(y), y[2:])
            value = FUNCTIONS[name](a, b)
            value = saturated(value, to, width(d)) if sat else value
            value = FUNCTIONS[second](value, part([c], to, 32, 0)) if second else value
            expected.append(merged(c, value, width(d), int(d[2:] or 0)))
        opcode = spelled(name, "", (to, a_sign, b_sign), sat + f".{second}" * bool(second))
        text = f"{opcode} result{d}, %r0{x}, %r1{y}{', %r2' * bool(second or d)}"
        assert run(text) == expected, text


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if "sh" not in name])
@pytest.mark.parametrize(("count", "letter"), [(2, "h"), (4, "b")])
def test_simd(name, count, letter):
    rng, bits = random.Random(name), 32 // count
    for is_plain, option in product((True, False, False), ("", ".add", ".sat" * ("." not in name))):
        signs = rng.choices("su", k=3)
        d, x, y = range(count), range(count), range(count, 2 * count)
        if not is_plain:
            d = sorted(rng.sample(d, rng.randint(1, count)))
            x, y = (rng.choices(range(2 * count), k=count) for _ in range(2))
        expected = []
        for a, b, total in zip(*INPUTS, strict=True):
            for at in d:
                pair = part([a, b], signs[1], bits, x[at]), part([a, b], signs[2], bits, y[at])
                value = FUNCTIONS[name](*pair)
                value = saturated(value, signs[0], bits) if option == ".sat" else value
                total = total + value if option == ".add" else merged(total, value, bits, at)
            expected.append(total % 2**32)
        d, x, y = ("" if is_plain else f".{letter}{''.join(map(str, z))[::-1]}" for z in (d, x, y))
        text = f"{spelled(name, count, signs, option)} result{d}, %r0{x}, %r1{y}, %r2"
        assert run(text) == expected, text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("vadd.u32.u32.u32 result, %r0.b4, %r1", "cannot select .b4"),
        ("vadd2.u32.u32.u32 result.h01, %r0, %r1, %r2", "cannot select .h01"),
        ("vadd4.u32.u32.u32 result, %r0.h10, %r1, %r2", "cannot select .h10"),
        ("vadd.u32.u32.u32 result.h0, %r0, %r1", "takes 4 operands"),
        ("add.u32 result, %r0.h0, %r1", "part of a register"),
    ],
)
def test_bad_operands(text, cause):
    with pytest.raises(PtxError, match=cause):
        run(text)
