"""C++ features and the maths library, against the same sums in Python."""

import math
import struct

import numpy as np
import pytest

from tests.zoo.compiled import launch, trace
from tests.zoo.inputs import small_integers

pytest.importorskip("cuda.bindings.nvrtc")

DIGITS = [1, 2, 3, 4, 5]
RECORD = np.void(struct.pack("<5b3xdh6x", *DIGITS, 10.0, -7))


def collatz(start):
    n = start
    for steps in range(31):
        if n == 1:
            return -steps
        n = 3 * n + 1 if n % 2 else n // 2
    return start


def structs(n):
    return (9 if n % 3 == n % 5 else DIGITS[n % 3]) * 10 + DIGITS[n % 5] - 7


def spaces(n):
    lane = n - 1
    own, near, far = (start + lane * (lane % 3 == i) for i, start in enumerate([1000, 100, n]))
    return far + own * near


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "args", "oracle"),
    [
        ("collatz", [], collatz),
        ("cases", [], lambda n: [3 * n + 300, 3 * n, n, n * n, 1000 // n, 0, -n, 0][n % 8]),
        ("virtuals", [], lambda n: n * n // (1 + n % 2)),
        ("pointers", [2], lambda n: -n if n % 2 else 2 * n),
        ("structs", [RECORD], structs),
        ("spaces", [], spaces),
        ("tables", [], lambda n: [1, 3, 5, 0][n % 4] + ord("oe"[n % 2])),
    ],
)
def test_feature(kernel, args, oracle):
    x = np.arange(1, 33, dtype=np.int32)
    launch("language", kernel, 1, 32, x, *args)
    assert x.tolist() == list(map(oracle, range(1, 33)))


@pytest.mark.slow
def test_recursion():
    x = np.arange(8, dtype=np.int32)
    launch("language", "recursion", 1, 8, x)
    assert x.tolist() == [0, 1, 1, 2, 3, 5, 8, 13]


def test_call_through_a_null_pointer():
    (fault,) = trace("language", "pointers", 1, 32, np.zeros(32, np.int32), 3).faults
    assert fault.kind == "out-of-bounds"
    assert "lane 2 calls 0x0" in fault.message


def test_vector_types():
    b, p = small_integers((32, 4), np.int8).view(np.uint8), small_integers((32, 3), np.float32)
    d, out = small_integers((32, 2), np.float64), np.zeros((32, 2))
    launch("language", "vectors", 1, 32, b, p, d, out)
    assert np.array_equal(out, b[:, [0, 3]] * p[:, [2, 0]] + d[:, ::-1])


def test_128_bit_integers():
    x = np.random.default_rng(0).integers(0, 2**64, 8, np.uint64)
    expected = [((n * n + (n << 70)) % 2**128 // (n + 3) >> 20) % 2**64 for n in x.tolist()]
    launch("language", "wide", 1, 8, x)
    assert x.tolist() == expected


def test_printf_and_assert():
    run = trace("language", "reports", 1, 2, np.array([2, 3], np.int32))
    assert run.printed.splitlines() == [
        f"no  -2|14  |0.50|{-(2**40)}%",
        f"yes  -3|1e  |0.75|{-(2**40)}%",
    ]
    (fault,) = run.faults
    assert (fault.kind, fault.message.endswith("n < 3")) == ("trap", True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maths_library(dtype):
    points, x = [step / 4 for step in range(1, 33)], np.zeros((11, 32), dtype)
    x[0] = points
    launch("language", f"functions_{dtype}", 1, 32, x)
    for a, got in zip(points, x.T, strict=True):
        expected = [
            *(math.sin(a * 65536), math.tan(a), a**a, math.erf(a), math.lgamma(a + 3)),
            *(math.exp(-a), math.log(a), 8 * a % 3, math.cbrt(a), math.atan2(a, 1 - a), a**-0.5),
        ]
        np.testing.assert_allclose(got, expected, rtol=6 * np.finfo(dtype).eps)
