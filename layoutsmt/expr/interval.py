"""Interval arithmetic. Bit-vector widths come from it, so a result must hold every value."""

from collections.abc import Iterable
from math import inf, isinf
from typing import NamedTuple

# An integer, or plus or minus infinity.
Bound = int | float


class Interval(NamedTuple):
    lo: Bound
    hi: Bound

    @property
    def is_finite(self) -> bool:
        return -inf < self.lo and self.hi < inf

    @property
    def magnitude(self) -> Bound:
        return max(-self.lo, self.hi)

    @property
    def signed_bits(self) -> int:
        """Returns the width of the narrowest two's-complement type that holds the interval."""
        return 1 + max(int(max(self.hi, 0)), int(max(-self.lo - 1, 0))).bit_length()

    @property
    def mask(self) -> int | None:
        """Returns the bits that a value may set, or None if it can be negative or is unbounded."""
        if self.lo < 0 or isinf(self.hi):
            return None
        return (1 << int(self.hi).bit_length()) - 1


def hull(values: Iterable[Bound]) -> Interval:
    ordered = sorted(values)
    return Interval(ordered[0], ordered[-1])


def product(a: Interval, b: Interval) -> Interval:
    return hull(x * y if x and y else 0 for x in a for y in b)


def quotient(a: Interval, divisor: Interval) -> Interval:
    return hull(_floor_divide(x, y) for x in a for y in divisor)


def remainder(a: Interval, divisor: Interval) -> Interval:
    return Interval(0, min(a.hi if a.lo >= 0 else inf, divisor.hi - 1))


def bit_and(a: Interval, b: Interval) -> Interval:
    if limits := [side.hi for side in (a, b) if side.lo >= 0]:
        return Interval(0, min(limits))
    return _same_width(a, b)


def bit_mix(a: Interval, b: Interval) -> Interval:
    """Bounds an OR or XOR, which changes no bit of one operand above the other's highest bit."""
    for narrow, wide in sorted([(a, b), (b, a)], key=lambda pair: pair[0].hi):
        if (mask := narrow.mask) is not None:
            lo = wide.lo if isinf(wide.lo) else int(wide.lo) & ~mask
            return Interval(lo, wide.hi if isinf(wide.hi) else int(wide.hi) | mask)
    return _same_width(a, b)


def _same_width(a: Interval, b: Interval) -> Interval:
    if not (a.is_finite and b.is_finite):
        return Interval(0 if a.lo >= 0 and b.lo >= 0 else -inf, inf)
    half = 1 << max(a.signed_bits, b.signed_bits) - 1
    return Interval(-half, half - 1)


def _floor_divide(x: Bound, divisor: Bound) -> Bound:
    if isinf(x):
        return x
    return -(x < 0) if isinf(divisor) else x // divisor
