"""Floats of every width, bit for bit against fractions."""

import math
import operator

import numpy as np
import pytest

from tests.sim.exact import FORMATS, WHOLE, Format
from tests.sim.kernels import evaluate, results

F16, F32, F64 = (FORMATS[kind] for kind in ("f16", "f32", "f64"))
FORMULAS = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "fma": (3, lambda a, b, c: a * b + c),
    "div": (2, operator.truediv),
    "rcp": (1, lambda a: 1 / a),
    "min": (2, min),
    "max": (2, max),
    "neg": (1, operator.neg),
    "abs": (1, abs),
}


def run(opcode, form, *inputs):
    """For a packed opcode, neighbouring elements share a register."""
    held = f"u{form.dtype.itemsize * (2 if opcode.endswith('x2') else 1)}"
    return evaluate(opcode, held, *(x.view(held) for x in inputs)).view(form.dtype).tolist()


def values(form, bits):
    return [form.value(item) for item in bits.tolist()]


def check(opcode, form, mode="rn", clamp=lambda exact: exact):
    count, formula = FORMULAS[opcode.partition(".")[0]]
    inputs = [form.samples(seed) for seed in range(count)]
    exact = map(formula, *(values(form, x) for x in inputs))
    assert run(opcode, form, *inputs) == [form.bits(clamp(x), mode) for x in exact]


@pytest.mark.parametrize("mode", WHOLE)
@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_arithmetic_in_each_direction(kind, mode):
    for name in ("add", "sub", "mul", "fma", "div", "rcp"):
        check(f"{name}.{mode}.{kind}", FORMATS[kind], mode)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_roots_bracket_the_true_one(kind):
    form = FORMATS[kind]
    squares = form.samples(0) % form.sign
    roots = (run(f"sqrt.{mode}.{kind}", form, squares) for mode in ("rm", "rz", "rn", "rp"))
    for square, down, to_zero, nearest, up in zip(values(form, squares), *roots, strict=True):
        low, high = form.value(down), form.value(up)
        assert low**2 <= square <= high**2
        assert (to_zero, up) == (down, down + (low**2 != square))
        assert nearest == (down if square < ((low + high) / 2) ** 2 else up)


@pytest.mark.parametrize("kind", ["f16", "f16x2", "bf16", "bf16x2", "f64"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "fma.rn", "min", "max", "neg", "abs"])
def test_rounding_to_nearest(name, kind):
    check(f"{name}.{kind}", FORMATS[kind.removesuffix("x2")])


def test_clamped_halves():
    check("add.sat.f16x2", F16, clamp=lambda exact: min(max(exact, 0), 1))
    check("fma.rn.relu.bf16x2", FORMATS["bf16"], clamp=lambda exact: max(exact, 0))


def test_flushed_halves_keep_their_sign():
    tiny, one = np.array([[0x0001, 0x83FF], [0x3C00, 0x3C00]], np.uint16)
    assert run("mul.ftz.f16x2", F16, tiny, one) == [0, 0x8000]


@pytest.mark.parametrize("mode", WHOLE)
def test_special_doubles(mode):
    a, b, c = np.array([[1e200, math.inf, 0, 1], [1e200, 0, -1, 1], [-math.inf, 1, -0.0, -1]])
    got = evaluate(f"fma.{mode}.f64", np.float64, a, b, c)
    assert list(map(str, got)) == ["-inf", "nan", "-0.0", "-0.0" if mode == "rm" else "0.0"]
    got = evaluate(f"div.{mode}.f64", np.float64, c, a)
    assert list(map(str, got)) == ["-inf", "0.0", "nan", "-1.0"]


@pytest.mark.parametrize("mode", WHOLE)
@pytest.mark.parametrize(
    ("to", "source"),
    [("f32", "f64"), ("f16", "f64"), ("bf16", "f64"), ("f16", "f32"), ("bf16", "f32")],
)
def test_narrowing_rounds_once(to, source, mode):
    narrow, wide = FORMATS[to], FORMATS[source]
    below = (narrow.samples(0) % narrow.sign - 1).tolist()
    ties = [wide.bits((narrow.value(x) + narrow.value(x + 1)) / 2) for x in below]
    near_ties = np.array([tie + step for tie in ties for step in (-1, 0, 1)], wide.dtype)
    inputs = np.concatenate([wide.samples(0), near_ties, near_ties | wide.sign])
    got = evaluate(f"cvt.{mode}.{to}.{source}", narrow.dtype, inputs)
    assert got.tolist() == [narrow.bits(x, mode) for x in values(wide, inputs)]


@pytest.mark.parametrize(
    ("to", "source"), [("f64", "f32"), ("f64", "f16"), ("f32", "bf16"), ("bf16", "f16")]
)
def test_conversion_that_names_no_rounding(to, source):
    inputs = FORMATS[source].samples(0)
    got = evaluate(f"cvt.{to}.{source}", FORMATS[to].dtype, inputs)
    assert got.tolist() == list(map(FORMATS[to].bits, values(FORMATS[source], inputs)))


@pytest.mark.parametrize("mode", WHOLE)
@pytest.mark.parametrize("kind", FORMATS)
def test_to_and_from_integers(kind, mode):
    form = FORMATS[kind]
    longs = np.random.default_rng(0).integers(-(2**63), 2**63, 64) >> np.arange(64) | 1
    got = evaluate(f"cvt.{mode}.{kind}.s64", form.dtype, longs)
    assert got.tolist() == [form.bits(x, mode) for x in longs.tolist()]
    whole = [WHOLE[mode](x) for x in values(form, form.samples(0))]
    got = evaluate(f"cvt.{mode}i.s32.{kind}", np.int32, form.samples(0))
    assert got.tolist() == [min(max(x, -(2**31)), 2**31 - 1) for x in whole]
    assert (
        values(form, evaluate(f"cvt.{mode}i.{kind}.{kind}", form.dtype, form.samples(0))) == whole
    )


@pytest.mark.parametrize("mode", ["rn", "rz", "rna"])
def test_tf32(mode):
    tf32 = Format(8, 10)
    inputs = np.concatenate([F32.samples(0), F32.samples(1) >> 13 << 13 | 1 << 12])
    # Ties go away from zero, as they would if they were a hair larger.
    exact = [x + x / 2**40 * (mode == "rna") for x in values(F32, inputs)]
    got = evaluate(f"cvt.{mode}.tf32.f32", np.uint32, inputs)
    assert got.tolist() == [tf32.bits(x, mode[:2]) << 13 for x in exact]


@pytest.mark.parametrize(
    ("kind", "form", "codes"), [("e4m3", Format(4, 3), 0x7F), ("e5m2", Format(5, 2), 0x7C)]
)
def test_fp8(kind, form, codes):
    finite = [form.value(code) for code in range(codes)]
    halves = np.array(list(map(F16.bits, finite)), np.uint16)
    pairs = np.arange(codes, dtype=np.uint16) << 8 | 0x80
    widened = evaluate(f"cvt.rn.f16x2.{kind}x2", np.uint32, pairs)
    assert widened.tolist() == [half << 16 | 0x8000 for half in halves.tolist()]
    assert np.array_equal(evaluate(f"cvt.rn.satfinite.{kind}x2.f16x2", np.uint16, widened), pairs)

    ties = np.array([*((finite[i] + finite[i + 1]) / 2 for i in range(codes - 1)), 1e9], np.float32)
    even = [*(code + code % 2 for code in range(codes - 1)), codes - 1]
    got = evaluate(f"cvt.rn.satfinite.{kind}x2.f32", np.uint16, ties, -ties)
    assert got.tolist() == [code << 8 | code | 0x80 for code in even]


APPROXIMATE = {
    "ex2": lambda x: 2**x,
    "tanh": math.tanh,
    "lg2": math.log2,
    "sin": math.sin,
    "cos": math.cos,
    "sqrt": math.sqrt,
    "rcp": lambda x: 1 / x,
    "rsqrt": lambda x: x**-0.5,
}


@pytest.mark.parametrize(
    "opcode",
    [
        *(f"{name}.approx.f32" for name in APPROXIMATE),
        *("ex2.approx.f16x2", "ex2.approx.ftz.bf16", "tanh.approx.f16", "tanh.approx.bf16x2"),
        *("rsqrt.approx.f64", "rcp.approx.ftz.f64"),
    ],
)
def test_approximations_are_within_a_last_place(opcode):
    name, *_, kind = opcode.split(".")
    form, points = FORMATS[kind.removesuffix("x2")], [step / 8 for step in range(1, 65)]
    got = run(opcode, form, np.array(list(map(form.bits, points)), form.dtype))
    for point, bits in zip(points, got, strict=True):
        assert abs(bits - form.bits(APPROXIMATE[name](point))) <= 1


@pytest.mark.parametrize(
    ("opcode", "expected"),
    [
        ("set.lt.f16x2.f16x2", 0x00003C00),
        ("set.ltu.u32.f16x2", 0xFFFFFFFF),
        ("set.nan.u32.f16x2", 0xFFFF0000),
        ("min.f16x2", 0x40003C00),
        ("max.xorsign.abs.f16x2", 0x40004000),
    ],
)
def test_each_half_is_compared_alone(opcode, expected):
    """The halves are 1 and NaN, against 2 and 2."""
    assert set(results(f"{opcode} result, 0x7E003C00, 0x40004000;")) == {expected}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("finite", "11100"),
        ("infinite", "00010"),
        ("number", "11110"),
        ("notanumber", "00001"),
        ("normal", "10100"),
        ("subnormal", "01000"),
    ],
)
def test_classes(name, expected):
    got = evaluate(f"testp.{name}.f64", np.uint32, np.array([0, 1e-310, -1, math.inf, math.nan]))
    assert "".join(map(str, got)) == expected


def test_neighbouring_instructions_keep_their_order():
    """Runs of one opcode are computed together: with a chain, a reused source and a jump inside."""
    body = """cvt.rn.f32.u32 %r0, lane; mov.b32 %r1, 0f40000000; mov.b32 %r2, 0f00000000;
        setp.lt.u32 %p0, lane, 8; setp.ne.u32 %p1, tid, lane; @%p1 bra inside;
        add.f32 %r2, %r0, %r1; inside: add.f32 %r0, %r1, %r1; add.f32 %r3, %r2, %r0;
        @%p0 add.f32 %r1, %r1, %r1; add.f32 %r3, %r3, %r1; cvt.rni.u32.f32 result, %r3;"""
    expected = [(tid + 2) * (tid < 32) + 6 + 2 * (tid % 32 < 8) for tid in range(64)]
    assert results(body, block=64) == expected
