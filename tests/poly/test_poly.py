"""Each operation on polynomials, after its simplifications, equals Python's on numbers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.expr import tree
from layoutsmt.poly import arithmetic as a
from layoutsmt.poly import bitwise
from layoutsmt.poly.rewrite import Substitution, from_expr, to_expr
from layoutsmt.poly.terms import Poly

RANGES = ((0, 1), (0, 1), (0, 1), (0, 31), (1, 9), (-40, 40), (0, 2**31 - 1), (-(2**31), 2**31 - 1))
SYMBOLS = [Poly.symbol(f"x{at}", *limits) for at, limits in enumerate(RANGES)]
NUMBERS = st.sampled_from([0, 1, 2, 3, 4, 7, 8, 12, 16, 31, 48, 255, -1, -4, -16, 0xAAAAAAAB])


def truncated(x, y):
    return abs(x) // y * (1 if x >= 0 else -1)


def wrapped(x, bits, is_signed):
    lowest = -(1 << bits - 1) * is_signed
    return (x - lowest) % (1 << bits) + lowest


# Each has the operation on polynomials, and on numbers.
BINARY = [
    *[(f, f) for f in (operator.add, operator.add, operator.sub, operator.mul)],
    (bitwise.bit_and, operator.and_),
    (bitwise.bit_or, operator.or_),
    (bitwise.bit_xor, operator.xor),
    (a.minimum, min),
    (a.maximum, max),
    (a.less, lambda x, y: int(x < y)),
    (a.equal, lambda x, y: int(x == y)),
    (lambda x, y: a.quotient(x, a.maximum(y, 1)), lambda x, y: truncated(x, max(y, 1))),
    (
        lambda x, y: a.remainder(x, a.maximum(y, 1)),
        lambda x, y: x - truncated(x, max(y, 1)) * max(y, 1),
    ),
    (
        lambda x, y: a.select(a.less(x, y), 4 * x + 8, 12 * y),
        lambda x, y: 4 * x + 8 if x < y else 12 * y,
    ),
    (lambda x, y: a.any_of(a.truth(x), a.less(y, 3)), lambda x, y: int(x != 0 or y < 3)),
]
UNARY = [
    *[(lambda x, n=n: a.div(x, n), lambda x, n=n: x // n) for n in (2, 3, 8, 12, 1 << 33)],
    *[(lambda x, n=n: a.mod(x, n), lambda x, n=n: x % n) for n in (2, 3, 16, 24)],
    *[
        (lambda x, w=w: a.wrap(x, *w), lambda x, w=w: wrapped(x, *w))
        for w in ((4, True), (8, False), (32, True), (32, False))
    ],
    (lambda x: bitwise.bit_field(x, 1, 3), lambda x: x >> 1 & 7),
    (lambda x: a.wrap(a.with_remainders(x - 3 * a.div(x, 3), 32), 32, True), lambda x: x % 3),
]


@st.composite
def programs(draw):
    """Returns values of the symbols, and each result as a polynomial and as a number."""
    values = [draw(st.integers(*x) | st.sampled_from(x)) for x in RANGES]
    lane = SYMBOLS[0] + 2 * SYMBOLS[1] + 4 * SYMBOLS[2], values[0] + 2 * values[1] + 4 * values[2]
    results = [*zip(SYMBOLS, values, strict=True), lane]
    operands = st.sampled_from(range(-9, 0)).map(results.__getitem__)
    for _ in range(6):
        x, y = draw(operands), draw(operands | NUMBERS.map(lambda n: (Poly.of(n), n)))
        entry = draw(st.sampled_from(BINARY + UNARY))
        inputs = (x, y) if entry in BINARY else (x,)
        result = tuple(f(*args) for f, args in zip(entry, zip(*inputs, strict=True), strict=True))
        if max(-result[0].lo, result[0].hi) < 1 << 90:
            results.append(result)
    return values, results


@settings(max_examples=600)
@given(programs())
def test_a_result_has_its_value_and_lies_in_its_interval(program):
    values, results = program
    at_values = Substitution({x.atom: n for x, n in zip(SYMBOLS, values, strict=True)})
    for p, number in results:
        assert p.lo <= number <= p.hi
        assert at_values(p) == number


@settings(max_examples=150)
@given(programs())
def test_converting_to_an_expression_and_back_keeps_the_value(program):
    values, results = program
    variables = {x.atom: tree.variable(repr(x), x.lo, x.hi) for x in SYMBOLS}
    p, number = results[-1]
    expression = to_expr(p, variables)
    assert tree.substitute(expression, dict(zip(variables.values(), values, strict=True))) == number
    back = from_expr(expression, {y: x.poly for x, y in variables.items()})
    assert Substitution(dict(zip(variables, values, strict=True)))(back) == number


def test_a_multiplier_is_taken_for_a_division_only_where_it_is_exact():
    small, large = Poly.symbol("x", 0, 2**32 - 1), Poly.symbol("x", 0, 2**34)
    assert a.div(0xAAAAAAAB * small, 1 << 33) == a.div(small, 3)
    assert a.div(0xAAAAAAAB * large, 1 << 33) != a.div(large, 3)


def test_a_tautology_is_told_from_what_only_nearly_is_one():
    p, q = (a.less(x, 3) for x in SYMBOLS[3:5])
    assert a.is_tautology(a.any_of(a.all_of(p, q), 1 - p, a.all_of(p, 1 - q)))
    assert not a.is_tautology(a.any_of(a.all_of(p, q), 1 - p))
