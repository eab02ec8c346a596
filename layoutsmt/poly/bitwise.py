"""AND, OR and XOR, in two's complement. Sums of bits stay sums of bits, so swizzles are exact.

>>> low, high = Poly.symbol("low", 0, 1), Poly.symbol("high", 0, 1)
>>> lane = low + 2 * high
>>> bit_and(lane, Poly.of(2)), bit_or(lane, Poly.of(8)), bit_xor(lane, 2 * low)
(2 * high, low + 2 * high + 8, low + 2 * parity(low, high))
"""

from collections.abc import Callable
from math import gcd

from layoutsmt.poly.arithmetic import all_of, any_of, congruent, div, mod, parity, truth
from layoutsmt.poly.terms import FALSE, Kind, Poly, make_atom, total

# Operands that overlap in more bits than this are not taken apart.
_MAX_OVERLAP_BITS = 12


def bit_field(p: Poly, start: int, length: int) -> Poly:
    # NVVM tests the alignment of two values at once, as `(a | b) & 3`.
    if start + length <= _MAX_OVERLAP_BITS:
        for x in (m[0] for m in list(p.terms) if len(m) == 1 and m[0].kind is Kind.AND):
            low = bit_and(*(bit_field(arg, 0, start + length) for arg in x.args))
            p += p.terms[x,] * (low - x.poly)
    if p.lo < 0 or p.hi >> start + length:
        p = congruent(p, 1 << start + length)
    return mod(div(p, 1 << start), 1 << length)


def bit_and(a: Poly, b: Poly) -> Poly:
    if a.is_constant or b.is_constant:
        return _masked(b, a.constant) if a.is_constant else _masked(a, b.constant)
    if (overlap := _overlap(a, b)) is not None:
        return total(all_of(_bit(a, at), _bit(b, at)) * (1 << at) for at in overlap)
    if a == b:
        return a
    if a.lo >= 0 or b.lo >= 0:
        return make_atom(Kind.AND, (a, b), 0, 0, min(x.hi for x in (a, b) if x.lo >= 0))
    lowest = -1 << max(~a.lo, ~b.lo).bit_length()
    hi = min(a.hi, b.hi) if max(a.hi, b.hi) < 0 else max(a.hi, b.hi)
    return make_atom(Kind.AND, (a, b), 0, lowest, hi)


def bit_or(a: Poly, b: Poly) -> Poly:
    found = _mixed(a, b, any_of)
    return -1 - bit_and(-1 - a, -1 - b) if found is None else found


def bit_xor(a: Poly, b: Poly) -> Poly:
    if a.is_constant and not b.is_constant:
        a, b = b, a
    if b.is_constant and b.constant < 0:
        return -1 - bit_xor(a, -1 - b)
    found = _mixed(a, b, parity)
    return bit_or(a, b) - bit_and(a, b) if found is None else found


def _mixed(a: Poly, b: Poly, mix: Callable[[Poly, Poly], Poly]) -> Poly | None:
    """Computes an OR or XOR, which is a sum but for the few bits that both operands may set."""
    if (overlap := _overlap(a, b)) is None:
        return None
    pairs = [(_bit(a, at), _bit(b, at)) for at in overlap]
    if all(0 in pair for pair in pairs):
        return a + b
    low, high = 1 << overlap.start, 1 << overlap.stop
    mixed = (mix(*pair) * (1 << at) for at, pair in zip(overlap, pairs, strict=True))
    return total([*(mod(x, low) + high * div(x, high) for x in (a, b)), *mixed])


def _overlap(a: Poly, b: Poly) -> range | None:
    """Returns the bits that both may set, or None if there are too many."""
    if a == 0 or b == 0:
        return range(0)
    if not (ends := [x.hi.bit_length() for x in (a, b) if x.lo >= 0]):
        return None
    steps = (gcd(*x.terms.values()) for x in (a, b))
    bits = range(max((step & -step).bit_length() - 1 for step in steps), min(ends))
    return bits if len(bits) <= _MAX_OVERLAP_BITS else None


def _bit(p: Poly, position: int) -> Poly:
    return truth(bit_field(p, position, 1))


def _masked(p: Poly, mask: int) -> Poly:
    """Sums the fields under each run of ones. A negative mask's last run has no end."""
    result = FALSE
    while mask:
        lowest = mask & -mask
        if mask == -lowest:
            return result + lowest * div(p, lowest)
        run = mask & ~(mask + lowest)
        result += lowest * bit_field(p, lowest.bit_length() - 1, run.bit_count())
        mask -= run
    return result
