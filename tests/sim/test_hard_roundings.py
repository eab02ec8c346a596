"""The cases where a shortcut rounds wrongly: ties, cancellation, subnormals and overflow."""

import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from layoutsmt.sim.isa import doubles
from tests.sim.exact import FORMATS, WHOLE
from tests.sim.registers import Instruction

CASES = 600


def number(form, rng, exponent):
    """The bits of a value near 2**exponent. Its fraction is random, or mostly zeros or ones."""
    bits = rng.getrandbits(form.fraction_bits)
    sparse = 1 << rng.randrange(form.fraction_bits) | rng.getrandbits(1)
    fraction = rng.choice([bits, 0, sparse, -sparse % 2**form.fraction_bits])
    value = (1 + Fraction(fraction, 2**form.fraction_bits)) * Fraction(2) ** exponent
    return max(form.bits(value, "rz"), 1) | form.sign * rng.getrandbits(1)


def exponent_of_interest(form, rng):
    """Near 1, near overflow, or anywhere from the least subnormal to well above the subnormals."""
    reach = form.fraction_bits
    return rng.choice([0, form.bias - rng.randrange(3), rng.randint(-reach, 2 * reach) - form.bias])


def factors(form, rng, exponent):
    first = exponent // 2 + rng.randint(-1, 1) * rng.randrange(form.bias // 2)
    return number(form, rng, first), number(form, rng, exponent - first)


def fma_operands(form, rng):
    exponent, reach = exponent_of_interest(form, rng), form.fraction_bits
    match rng.randrange(4):
        case 0:
            a, b = factors(form, rng, exponent)
            cancelling = form.bits(-form.value(a) * form.value(b), "rz")
            return a, b, cancelling ^ rng.getrandbits(1)
        case 1:
            # The product is a hair under half of the addend's last place: (1 + x)(1 - x) = 1 - x*x.
            half = max(exponent, 1 - form.bias) - reach - 1
            x, scale = Fraction(rng.randint(1, 3), 2**reach), Fraction(2) ** (half // 2)
            a, b = form.bits((1 + x) * scale), form.bits((1 - x) * Fraction(2) ** half / scale)
            return a, b, number(form, rng, exponent)
        case 2:
            # The product may be a tie, which an addend far below it must break.
            tiny = number(form, rng, exponent - rng.randint(reach, 5 * reach))
            return *factors(form, rng, exponent), tiny
    return *factors(form, rng, exponent - rng.randint(-2, 3 * reach)), number(form, rng, exponent)


def check(opcode, form, mode, formula, cases):
    columns = dict(zip("abc", np.array(cases, form.dtype).T, strict=False))
    got = Instruction(f"{opcode} d, {', '.join(columns)}")(**columns)["d"]
    assert got.tolist() == [form.bits(formula(*map(form.value, case)), mode) for case in cases]


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("f16", "rn"), ("bf16", "rn"), *((kind, mode) for kind in ("f32", "f64") for mode in WHOLE)],
)
def test_fma(kind, mode):
    form, rng = FORMATS[kind], random.Random(mode)
    drawn = (fma_operands(form, rng) for _ in range(CASES))
    # The oracle has no signed zero.
    cases = [case for case in drawn if all(x % form.sign for x in case)]
    check(f"fma.{mode}.{kind}", form, mode, lambda a, b, c: a * b + c, cases)


@pytest.mark.parametrize(
    ("kind", "mode"), [("f16", "rn"), ("bf16", "rn"), ("f64", "rz"), ("f64", "rm"), ("f64", "rp")]
)
def test_sums_products_and_quotients(kind, mode):
    form, rng = FORMATS[kind], random.Random(mode)
    exponents = [exponent_of_interest(form, rng) for _ in range(CASES // 2)]
    terms = [
        (number(form, rng, x), number(form, rng, x - rng.choice([0, 1, form.fraction_bits + 1])))
        for x in exponents
    ]
    check(f"sub.{mode}.{kind}", form, mode, operator.sub, terms)
    pairs = [factors(form, rng, x) for x in exponents]
    check(f"mul.{mode}.{kind}", form, mode, operator.mul, pairs)
    if kind == "f64":
        inverted = [(a, form.bits(1 / form.value(b), "rz")) for a, b in pairs]
        check(f"div.{mode}.f64", form, mode, operator.truediv, terms + inverted)


def test_roots_of_every_size_bracket_the_true_one():
    form, rng = FORMATS["f64"], random.Random(0)
    squares = [number(form, rng, rng.randint(-1074, 1023)) % form.sign for _ in range(CASES)]
    a = np.array([1, form.infinity - 1, *squares], form.dtype)
    down, up = (Instruction(f"sqrt.{mode}.f64 d, a")(a=a)["d"].tolist() for mode in ("rm", "rp"))
    for square, low, high in zip(map(form.value, a.tolist()), down, up, strict=True):
        assert form.value(low) ** 2 <= square <= form.value(high) ** 2
        assert high == low + (form.value(low) ** 2 != square)


@pytest.mark.parametrize("mode", WHOLE)
def test_zeros_and_poison_need_no_fractions(mode, monkeypatch):
    monkeypatch.setattr(doubles, "Fraction", None)
    a, b, c = np.array([[0, -0.0, 0, 3, math.nan], [-5, 5, 1e-320, 2, 1], [-0.0, 0, 7, -6, 1]])
    got = Instruction(f"fma.{mode}.f64 d, a, b, c")(a=a, b=b, c=c)["d"].view(np.float64)
    cancelled = "-0.0" if mode == "rm" else "0.0"
    assert list(map(str, got)) == ["-0.0", cancelled, "7.0", cancelled, "nan"]
