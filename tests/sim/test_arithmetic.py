"""Single instructions against Python's integers and fractions."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sim.kernels import LANES, evaluate, results

quick = settings(derandomize=True, deadline=None, max_examples=6)
INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]


def dtype(kind):
    return np.dtype(f"{'i' if kind[0] == 's' else 'u'}{int(kind[1:]) // 8}")


def integers(kind):
    """32 values, among which the extremes are common."""
    low, high = np.iinfo(dtype(kind)).min, np.iinfo(dtype(kind)).max
    edges = st.sampled_from([low, high, 1, low + 1, high - 1, -1 if low else 0])
    return st.lists(edges | st.integers(low, high), min_size=32, max_size=32)


def check(data, opcode, oracle, result, *sources, suffix=""):
    """A source is a type, or "n" for a bit count."""
    counts = st.lists(st.integers(0, 70) | st.integers(250, 300), min_size=32, max_size=32)
    columns = [data.draw(counts if kind == "n" else integers(kind)) for kind in sources]
    dtypes = [np.uint32 if kind == "n" else dtype(kind) for kind in sources]
    got = evaluate(opcode, dtype(f"u{result[1:]}"), *map(np.array, columns, dtypes), suffix=suffix)
    assert got.tolist() == [
        oracle(*row) % 2 ** int(result[1:]) for row in zip(*columns, strict=True)
    ]


def truncated(a, b):
    return math.trunc(Fraction(a, b))


def from_bits(bits):
    return sum(bit << position for position, bit in enumerate(bits))


@pytest.mark.slow
@pytest.mark.parametrize("kind", INTEGERS)
@quick
@given(data=st.data())
def test_integer_arithmetic(kind, data):
    bits = int(kind[1:])
    oracles = {
        "add": operator.add,
        "sub": operator.sub,
        "min": min,
        "max": max,
        "mul.lo": operator.mul,
        "mul.hi": lambda a, b: a * b >> bits,
        "div": lambda a, b: truncated(a, b) if b else -1,
        "rem": lambda a, b: a - b * truncated(a, b) if b else -1,
    }
    seed = data.draw(st.integers(0, 2**32))
    limits = np.iinfo(dtype(kind))
    edges = np.array([limits.min, limits.max, 0, 1, 7, -1 if limits.min else 2], dtype(kind))
    random = np.random.default_rng(seed).integers(limits.min, limits.max, (2, 64), dtype(kind))
    a = np.concatenate([edges.repeat(6), random[0]])
    b = np.concatenate([np.tile(edges, 6), random[1] >> (np.arange(64) % bits).astype(a.dtype)])
    for name, oracle in oracles.items():
        expected = [oracle(x, y) % 2**bits for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        assert evaluate(f"{name}.{kind}", dtype(f"u{bits}"), a, b).tolist() == expected, name
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        expected = list(map(getattr(operator, name), a.tolist(), b.tolist()))
        assert evaluate(f"setp.{name}.{kind}", np.uint32, a, b).tolist() == expected, name


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["s16", "u32", "s32"])
@quick
@given(data=st.data())
def test_multiply_add(kind, data):
    bits = int(kind[1:])
    wide = f"{kind[0]}{2 * bits}"
    check(data, f"mad.wide.{kind}", lambda a, b, c: a * b + c, wide, kind, kind, wide)
    check(data, f"mad.hi.{kind}", lambda a, b, c: (a * b >> bits) + c, kind, kind, kind, kind)


@pytest.mark.parametrize("kind", INTEGERS)
@quick
@given(data=st.data())
def test_shifts(kind, data):
    check(data, f"shl.b{kind[1:]}", operator.lshift, kind, kind, "n")
    check(data, f"shr.{kind}", operator.rshift, kind, kind, "n")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["s32", "u32", "s64", "u64"])
@quick
@given(data=st.data())
def test_bit_fields(kind, data):
    bits = int(kind[1:])

    def extract(value, start, length):
        field = [value >> start % 256 + i & 1 for i in range(length % 256)]
        fill = field[-1] if field and kind[0] == "s" else 0
        return from_bits(field + [fill] * bits)

    def insert(source, into, start, length):
        start, end = start % 256, start % 256 + length % 256
        return from_bits(
            (source >> i - start if start <= i < end else into >> i) & 1 for i in range(bits)
        )

    check(data, f"bfe.{kind}", extract, kind, kind, "n", "n")
    check(data, f"bfi.b{bits}", insert, kind, kind, kind, "n", "n")


def permuted(low, high, selectors):
    source = (high << 32 | low).to_bytes(8, "little")
    nibbles = [selectors >> shift & 15 for shift in (0, 4, 8, 12)]
    picked = [source[n] if n < 8 else 255 * (source[n - 8] > 127) for n in nibbles]
    return int.from_bytes(picked, "little")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opcode", "oracle", "sources"),
    [
        ("prmt.b32", permuted, "u32 u32 u32"),
        ("shf.l.wrap.b32", lambda a, b, n: (b << 32 | a) << n % 32 >> 32, "u32 u32 n"),
        ("shf.r.clamp.b32", lambda a, b, n: (b << 32 | a) >> min(n, 32), "u32 u32 n"),
        ("popc.b64", int.bit_count, "u64"),
        ("clz.b32", lambda a: 32 - a.bit_length(), "u32"),
        ("bfind.u32", lambda a: a.bit_length() - 1, "u32"),
        ("bfind.shiftamt.u32", lambda a: 32 - a.bit_length() if a else -1, "u32"),
        ("brev.b32", lambda a: int(f"{a:032b}"[::-1], 2), "u32"),
        ("not.b32", operator.invert, "u32"),
        ("neg.s32", operator.neg, "s32"),
        ("abs.s32", abs, "s32"),
        ("cvt.u32.s8", int, "s8"),
        ("cvt.s32.u16", int, "u16"),
        ("cvt.u32.s64", int, "s64"),
        ("cvt.sat.u32.s64", lambda a: min(max(a, 0), 2**32 - 1), "s64"),
    ],
)
@quick
@given(data=st.data())
def test_words(opcode, oracle, sources, data):
    check(data, opcode, oracle, "u32", *sources.split())


@quick
@given(data=st.data(), table=st.integers(0, 255))
def test_lop3(data, table):
    def lookup(a, b, c):
        rows = (4 * (a >> i & 1) + 2 * (b >> i & 1) + (c >> i & 1) for i in range(32))
        return from_bits(table >> row & 1 for row in rows)

    check(data, "lop3.b32", lookup, "u32", "u32", "u32", "u32", suffix=f", {table}")


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_fma_rounds_once(mode):
    a, b, c = np.random.default_rng(0).standard_normal((3, 256)).astype(np.float32)
    c *= np.float32(2.0) ** (np.arange(256, dtype=np.float32) % 128 - 64)
    # This product is a tie in f32, and the addend that breaks it is lost in f64.
    a[0], b[0], c[0] = 1 + 2**-12, 1 + 2**-12, 2**-80
    got = evaluate(f"fma.{mode}.f32", np.float32, a, b, c)
    for x, y, z, result in zip(a.tolist(), b.tolist(), c.tolist(), got.tolist(), strict=True):
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        unit = Fraction(2) ** (math.frexp(exact)[1] - 24)
        whole = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
        assert result == whole(exact / unit) * unit


@pytest.mark.parametrize(
    ("opcode", "expected"),
    [
        ("max.f32", [1, 1, 0.0, 0.0]),
        ("min.f32", [1, 1, -0.0, -0.0]),
        ("max.NaN.f32", [np.nan, np.nan, 0.0, 0.0]),
    ],
)
def test_extremes_of_nan_and_zero(opcode, expected):
    got = evaluate(opcode, np.float32, floats(np.nan, 1, 0.0, -0.0), floats(1, np.nan, -0.0, 0.0))
    assert repr(got) == repr(floats(*expected))


@pytest.mark.parametrize(
    ("name", "expected"), [("ne", [0, 1, 0]), ("neu", [1, 1, 0]), ("geu", [1, 0, 1])]
)
def test_unordered_comparison(name, expected):
    got = evaluate(f"setp.{name}.f32", np.uint32, floats(np.nan, 1, 2), floats(2, 2, 2))
    assert got.tolist() == expected


def test_flush_and_saturate():
    values, zeros = floats(1e-40, 3, np.nan), floats(0, 0, 0)
    assert evaluate("add.f32", np.float32, values, zeros)[0] > 0
    assert evaluate("add.ftz.sat.f32", np.float32, values, zeros).tolist() == [0, 1, 0]


def test_float_to_integer_clamps():
    values = floats(-2.5, 2.5, 3.5, 1e20, -1e20, np.nan)
    ends = [2**31 - 1, -(2**31), 0]
    assert evaluate("cvt.rni.s32.f32", np.int32, values).tolist() == [-2, 2, 4, *ends]
    assert evaluate("cvt.rmi.s32.f32", np.int32, values).tolist() == [-3, 2, 3, *ends]


@pytest.mark.parametrize(
    ("kind", "half", "unit"), [("f16", np.float16, 2**-10), ("bf16", ml_dtypes.bfloat16, 2**-7)]
)
def test_narrowing(kind, half, unit):
    ties = floats(1 + unit / 2, 1 + 3 * unit / 2)
    assert evaluate(f"cvt.rn.{kind}.f32", half, ties).tolist() == [1, 1 + 2 * unit]
    assert evaluate(f"cvt.rz.{kind}.f32", half, ties).tolist() == [1, 1 + unit]
    pair = evaluate(f"cvt.rn.{kind}x2.f32", np.uint32, floats(3), floats(5))
    assert pair.view(half).tolist() == [5, 3]


def test_pack_and_unpack():
    body = "or.b32 %r0, lane, 0x70000; mov.b32 {%h0, %h1}, %r0; mov.b32 result, {%h1, %h0};"
    assert results(body) == (LANES << 16 | 7).tolist()


def test_setp_with_two_results():
    body = """setp.lt.u32 %p0, lane, 8; setp.lt.and.u32 %p1|%p2, lane, 16, !%p0;
              @%p1 mov.u32 result, 1; @%p2 mov.u32 result, 2;"""
    assert results(body) == [0] * 8 + [1] * 8 + [2] * 16


@pytest.mark.slow
@pytest.mark.parametrize("signs", ["uu", "us", "su", "ss"])
@pytest.mark.parametrize(
    ("name", "size", "first"), [("dp4a", 1, 0), ("dp2a.lo", 2, 0), ("dp2a.hi", 2, 2)]
)
@quick
@given(data=st.data())
def test_dot_products(name, size, first, signs, data):
    kinds = [f"{sign}32" for sign in signs]

    def fields(value, kind, size):
        return np.array([value], dtype(kind)).view(dtype(f"{kind[0]}{8 * size}")).tolist()

    def dot(a, b, c):
        return c + sum(map(operator.mul, fields(a, kinds[0], size), fields(b, kinds[1], 1)[first:]))

    check(data, ".".join([name, *kinds]), dot, "u32", *kinds, "u32")
