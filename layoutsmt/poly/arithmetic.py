"""Builds conditions, choices, quotients and wraps, and simplifies them by their intervals.

>>> lane, block = Poly.symbol("lane", 0, 31), Poly.symbol("block", 0, 99)
>>> div(32 * block + lane, 64), mod(32 * block + lane, 32), less(lane, 32)
(div(block, 2), lane, 1)

So a result means what was asked for only while each symbol stays in its range.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from math import gcd, prod

from layoutsmt.poly.terms import (
    FALSE,
    TRUE,
    Atom,
    Function,
    Kind,
    Poly,
    Value,
    atoms_below,
    by_age,
    is_pointer_term,
    make_atom,
    total,
)

# Any result of a 64-bit division, signed or not.
_ANY_QUOTIENT = -(1 << 63), (1 << 64) - 1
# A compiler's multiplier for a division by a constant has at least this many bits.
_MAGIC_BITS = 8
_MAX_TRUTH_TABLE_INPUTS = 14


def at_least(a: Value, b: Value) -> Poly:
    p = Poly.of(a) - b
    if p.lo >= 0 or p.hi < 0:
        return Poly.of(int(p.lo >= 0))
    p = p.divided(p.step)
    if (bit := _only_bit(p)) is not None:
        return bit.poly if p.constant < 0 else 1 - bit.poly
    # A test and its opposite share one atom.
    if _leads_negative(p):
        return 1 - make_atom(Kind.NONNEGATIVE, (-1 - p,), 0, 0, 1)
    return make_atom(Kind.NONNEGATIVE, (p,), 0, 0, 1)


def less(a: Value, b: Value) -> Poly:
    return 1 - at_least(a, b)


def equal(a: Value, b: Value) -> Poly:
    p = Poly.of(a) - b
    if p.lo == 0:
        return at_least(0, p)
    if p.hi == 0:
        return at_least(p, 0)
    if not p.lo < 0 < p.hi or p.constant % p.step:
        return FALSE
    return make_atom(Kind.ZERO, (p.divided(-p.step if _leads_negative(p) else p.step),), 0, 0, 1)


def within(x: Value, lo: Value, hi: Value) -> Poly:
    return all_of(at_least(x, lo), at_least(hi, x))


def truth(p: Poly) -> Poly:
    """Returns the condition `p != 0`: a constant, a bit, or 1 minus a bit."""
    return 1 - equal(p, 0)


def conjuncts(conditions: Iterable[Poly]) -> list[Poly]:
    """Lists the conditions that must all hold, with each ALL taken apart and none repeated."""
    found: dict[Poly, None] = {}
    for x in conditions:
        is_all = len(x.terms) == 1 and not x.constant and x.atom.kind is Kind.ALL
        found |= dict.fromkeys(x.atom.args if is_all else (x,))
    found.pop(TRUE, None)
    return [FALSE] if FALSE in found else list(found)


def all_of(*conditions: Poly) -> Poly:
    parts = conjuncts(conditions)
    if len(parts) < 2:
        return parts[0] if parts else TRUE
    if len({x.atom for x in parts}) < len(parts):
        return FALSE
    return make_atom(Kind.ALL, tuple(sorted(parts, key=lambda x: x.atom.serial)), 0, 0, 1)


def any_of(*conditions: Poly) -> Poly:
    return 1 - all_of(*(1 - x for x in conditions))


def precedes(pairs: Sequence[tuple[Value, Value]]) -> Poly:
    """States that in the first pair whose values differ, the left one is less."""
    result = FALSE
    for a, b in reversed(pairs):
        result = any_of(less(a, b), all_of(equal(a, b), result))
    return result


def is_tautology(condition: Poly) -> bool:
    """Tries every truth value of the comparisons, if they are few. False means "not shown"."""
    joints = atoms_below([condition], lambda x: x.kind is Kind.ALL)
    inputs = (x for p in (condition, *(p for x in joints for p in x.args)) for x in p.atoms())
    leaves = dict.fromkeys(x for x in inputs if x.kind is not Kind.ALL)
    if condition.is_constant or len(leaves) > _MAX_TRUTH_TABLE_INPUTS:
        return condition == 1
    # Bit i of a column is the value in row i.
    always = (1 << (1 << len(leaves))) - 1
    columns = {x: always // ((1 << (1 << at)) + 1) for at, x in enumerate(leaves)}

    def column(p: Poly) -> int:
        return columns[p.atom] ^ (always if p.constant else 0)

    for x in joints:
        columns[x] = reduce(operator.and_, map(column, x.args))
    return column(condition) == always


def parity(*conditions: Poly) -> Poly:
    odd: set[Atom] = set()
    for x in (x.atom for x in conditions if not x.is_constant):
        odd ^= {part.atom for part in x.args} if x.kind is Kind.PARITY else {x}
    parts = tuple(x.poly for x in sorted(odd, key=by_age))
    result = make_atom(Kind.PARITY, parts, 0, 0, 1) if len(parts) > 1 else total(parts)
    return 1 - result if sum(x.constant for x in conditions) % 2 else result


def select(condition: Poly, then: Value, otherwise: Value) -> Poly:
    """What both sides share stays outside the choice, so that pointers and alignment show."""
    a, b = Poly.of(then), Poly.of(otherwise)
    if condition.is_constant or a == b:
        return b if condition == 0 else a
    if condition.constant:
        condition, a, b = 1 - condition, b, a
    if (change := a - b).is_constant:
        return b + condition * change
    if is_condition(a) and is_condition(b):
        return any_of(all_of(condition, a), all_of(1 - condition, b))
    outside = b.where(lambda m: m not in change.terms or is_pointer_term(m))
    pointers = change.where(is_pointer_term)
    a, b = a - outside - pointers, b - outside
    step = gcd(*a.terms.values(), *b.terms.values()) or 1
    a, b = a.divided(step), b.divided(step)
    if step > 1 or pointers != 0 or outside != 0:
        return outside + condition * pointers + step * select(condition, a, b)
    return make_atom(Kind.SELECT, (condition, a, b), 0, min(a.lo, b.lo), max(a.hi, b.hi))


def is_condition(p: Poly) -> bool:
    return p in (0, 1) or (_only_bit(p) is not None and (p.lo, p.hi) == (0, 1))


def minimum(a: Value, b: Value) -> Poly:
    a, b = Poly.of(a), Poly.of(b)
    if (is_first := at_least(b, a)).is_constant or (a - b).hi <= 0 or (a - b).lo >= 0:
        return b if is_first == 0 or (a - b).lo >= 0 else a
    return make_atom(Kind.MIN, (a, b), 0, min(a.lo, b.lo), min(a.hi, b.hi))


def maximum(a: Value, b: Value) -> Poly:
    return -minimum(-Poly.of(a), -Poly.of(b))


def div(p: Poly, divisor: int) -> Poly:
    """Divides by a positive number, and rounds down."""
    if (plain := _without_magic(p, divisor)) is not None:
        return div(*plain)
    whole, rest = _split(p, divisor)
    if rest.lo >= 0 and rest.hi < divisor:
        return whole
    if digits := _without_low_digits(rest, divisor):
        return whole + div(digits[1], divisor // digits[0])
    if (inner := _only_atom(rest)) and inner.kind is Kind.DIV:
        dividend = inner.args[0] + rest.constant * inner.constant
        return whole + div(dividend, inner.constant * divisor)
    return whole + make_atom(Kind.DIV, (rest,), divisor, rest.lo // divisor, rest.hi // divisor)


def mod(p: Poly, divisor: int) -> Poly:
    if p.lo >= 0 and p.hi < divisor:
        return p
    _, rest = _split(congruent(p, divisor), divisor)
    if rest.lo >= 0 and rest.hi < divisor:
        return rest
    if digits := _without_low_digits(rest, divisor):
        factor, high = digits
        return factor * mod(high, divisor // factor) + rest - factor * high
    return make_atom(Kind.MOD, (rest,), divisor, 0, divisor - 1)


def quotient(a: Poly, b: Poly) -> Poly:
    """Divides as C does. The result is unknown unless b is positive."""
    if b.is_constant and (n := abs(b.constant)):
        return select(at_least(a, 0), div(a, n), -div(-a, n)) * (b.constant // n)
    if b == 0:
        return Function("undefined", *_ANY_QUOTIENT)(a)
    if b.lo >= 1 and a.lo >= 0:
        return make_atom(Kind.QUOT, (a, b), 0, a.lo // b.hi, a.hi // b.lo)
    lo, hi = (0, 0) if b.lo >= 1 else _ANY_QUOTIENT
    return make_atom(Kind.QUOT, (a, b), 0, min(a.lo, lo), max(a.hi, hi))


def remainder(a: Poly, b: Poly) -> Poly:
    """Returns `a - b * quotient(a, b)`."""
    if b.is_constant:
        n = abs(b.constant)
        return select(at_least(a, 0), mod(a, n), -mod(-a, n)) if n else a
    if b.lo < 1:
        limit = (1 + max(-b.lo, b.hi)) * max(-a.lo, a.hi, _ANY_QUOTIENT[1])
        return make_atom(Kind.REM, (a, b), 0, -limit, limit)
    return make_atom(Kind.REM, (a, b), 0, max(min(a.lo, 0), 1 - b.hi), min(max(a.hi, 0), b.hi - 1))


def wrap(p: Poly, bits: int, is_signed: bool) -> Poly:
    """Returns the value of a machine integer that is congruent to `p`."""
    period = 1 << bits
    lo = -period // 2 if is_signed else 0
    if lo <= p.lo and p.hi < lo + period:
        return p
    p = congruent(p, period)
    # A value that is always too large keeps its wrap, which is an overflow.
    if (turns := (p.lo - lo) // period) == (p.hi - lo) // period and (turns <= 0 or p.is_constant):
        return p - turns * period
    # The low bits stay outside, where they show the alignment.
    if (step := p.step & -p.step) > 1 and step < period:
        return (
            step * wrap(p.divided(step), bits + 1 - step.bit_length(), is_signed)
            + p.constant % step
        )
    return make_atom(Kind.WRAP, (p,), bits, lo, lo + period - 1)


def congruent(p: Poly, modulus: int) -> Poly:
    """Drops the wraps that do not change `p % modulus`, and brings coefficients nearest to 0."""

    def inner(x: Atom, weight: int) -> Poly:
        if x.kind not in (Kind.WRAP, Kind.MOD) or weight * (x.hi - x.lo + 1) % modulus:
            return x.poly
        return congruent(x.args[0], modulus // gcd(modulus, weight))

    if any(x.kind in (Kind.WRAP, Kind.MOD) for m in p.terms for x in m):
        p = total(prod((inner(x, w) for x in m), start=Poly.of(w)) for m, w in p.terms.items())
    half = modulus // 2
    if all(-half <= weight <= half for weight in p.terms.values()):
        return p
    reduced = {
        m: weight if is_pointer_term(m) else half - (half - weight) % modulus
        for m, weight in p.terms.items()
    }
    return Poly({m: weight for m, weight in reduced.items() if weight})


def with_remainders(p: Poly, bits: int) -> Poly:
    """Finds each `a - a / b * b`, as compilers write `a % b`. The result is congruent to `p`."""
    for q in (x for x in p.atoms() if x.kind in (Kind.DIV, Kind.QUOT)):
        a, b = q.args if q.kind is Kind.QUOT else (q.args[0], Poly.of(q.constant))
        cofactor, divisor = congruent(p.cofactor(q), 1 << bits), congruent(b, 1 << bits)
        m, weight = next(iter(divisor.terms.items()), ((), 1))
        if (times := -cofactor.terms.get(m, 0) // weight) and cofactor == -times * divisor:
            rest = remainder(a, b) if q.kind is Kind.QUOT else mod(a, q.constant)
            others = congruent(p - p.cofactor(q) * q.poly - times * a, 1 << bits)
            if _size(others) + 1 < _size(p):
                p = others + times * rest
    return p


def _size(p: Poly) -> int:
    return len(p.terms) - (() in p.terms)


def _leads_negative(p: Poly) -> bool:
    return p.terms[max(p.terms, key=lambda m: [x.serial for x in m])] < 0


def _only_atom(p: Poly) -> Atom | None:
    """Returns the x of `x + constant`."""
    if _size(p) != 1:
        return None
    m = next(m for m in p.terms if m)
    return m[0] if len(m) == 1 and p.terms[m] == 1 else None


def _only_bit(p: Poly) -> Atom | None:
    """Returns the x of `constant + x` or `constant - x`, if that is 0 or 1."""
    found = _only_atom(p) or (_only_atom(-p) if _size(p) == 1 else None)
    return found if found and found.is_bit else None


def _split(p: Poly, divisor: int) -> tuple[Poly, Poly]:
    """Returns (whole, rest) such that p = whole * divisor + rest."""
    rest = p.where(lambda m: p.terms[m] % divisor != 0)
    is_in_one_period = rest.lo // divisor == rest.hi // divisor
    rest -= (rest.lo if is_in_one_period else rest.constant) // divisor * divisor
    return (p - rest).divided(divisor), rest


def _without_low_digits(p: Poly, divisor: int) -> tuple[int, Poly] | None:
    """Returns (f, p // f) for a factor f of the divisor, if that only drops terms below f."""
    factors = {gcd(divisor, weight) for m, weight in p.terms.items() if m} | {gcd(divisor, p.step)}
    for factor in sorted(factors - {1, divisor}, reverse=True):
        high, low = _split(p, factor)
        if low.lo >= 0 and low.hi < factor:
            return factor, high
    return None


def _without_magic(p: Poly, divisor: int) -> tuple[Poly, int] | None:
    """Returns (x, d) if `p // divisor` is `x // d`, written as a product and a shift."""
    magic = gcd(*p.terms.values())
    if p.lo < 0 or not magic.bit_length() > _MAGIC_BITS or p.is_constant:
        return None
    # x may have a factor of 2 of its own.
    for factor in (magic >> shift for shift in range((magic & -magic).bit_length())):
        plain = -(-divisor // factor)
        if 1 < factor < divisor and 0 < (factor * plain - divisor) * (p.hi // factor) < divisor:
            return p.divided(factor), plain
    return None
