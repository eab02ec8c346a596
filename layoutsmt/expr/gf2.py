"""Linear algebra over GF(2). A vector is the bits of an integer, and a matrix is its columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import xor

from layoutsmt.expr.tree import Int


def units(bits: int) -> tuple[int, ...]:
    """Returns the identity matrix."""
    return tuple(1 << bit for bit in range(bits))


def combine(columns: Sequence[int], choice: int) -> int:
    """Multiplies a matrix by a vector: XORs the columns whose bits are set in `choice`."""
    return reduce(xor, (column * (choice >> bit & 1) for bit, column in enumerate(columns)), 0)


@dataclass(frozen=True, slots=True)
class Span:
    """A column space, in echelon form. A *choice* is a bit mask of columns, as `combine` takes.

    Each pivot pairs a vector, whose leading bit no other has, with the choice that gives it.
    `kernel` is a basis of the null space: one choice for each column that depends on earlier ones.
    """

    pivots: tuple[tuple[int, int], ...]
    kernel: tuple[int, ...]

    @staticmethod
    def of(columns: Iterable[int]) -> Span:
        pivots: list[tuple[int, int]] = []
        kernel = []
        for position, column in enumerate(columns):
            rest, choice = _reduced(pivots, column)
            if rest:
                pivots = sorted([*pivots, (rest, choice ^ 1 << position)], reverse=True)
            else:
                kernel.append(choice ^ 1 << position)
        return Span(tuple(pivots), tuple(kernel))

    def solve(self, target: int) -> int | None:
        """Returns a choice of the earliest independent columns that gives `target`, if any."""
        rest, choice = _reduced(self.pivots, target)
        return None if rest else choice

    def __contains__(self, vector: int) -> bool:
        return self.solve(vector) is not None


def rank(columns: Iterable[int]) -> int:
    return len(Span.of(columns).pivots)


def inverse(columns: Iterable[int], bits: int) -> tuple[int, ...] | None:
    """Returns a right inverse, or None if the columns do not span all vectors of this many bits."""
    choices = tuple(map(Span.of(columns).solve, units(bits)))
    found = tuple(choice for choice in choices if choice is not None)
    return found if len(found) == bits else None


def _reduced(pivots: Sequence[tuple[int, int]], vector: int) -> tuple[int, int]:
    """Eliminates the pivots, which descend. Returns the remainder and the choice that was used."""
    choice = 0
    for pivot, made_of in pivots:
        if vector ^ pivot < vector:
            vector, choice = vector ^ pivot, choice ^ made_of
    return vector, choice


def xor_sum(indices: Iterable[tuple[Sequence[int], Int]]) -> Int:
    """Returns the XOR of `combine(columns, x)` over the pairs, where `x` may be an expression.

    Bits that move together become one field, and fields that share no bit are added. So a swizzle
    comes out as it would be written by hand, and strides have no XOR at all.
    """
    layers: list[tuple[int, Int]] = []
    for columns, x in indices:
        ones = {(i, one) for i, c in enumerate(columns) for one in units(c.bit_length()) if c & one}
        for mask, value in bit_fields(x, ones):
            free = next((i for i, (used, _) in enumerate(layers) if not used & mask), None)
            if free is None:
                layers.append((mask, value))
            else:
                layers[free] = layers[free][0] | mask, layers[free][1] + value
    return reduce(xor, (value for _, value in layers), 0)


def bit_fields(x: Int, weights: Collection[tuple[int, int]]) -> Iterator[tuple[int, Int]]:
    """Joins (bit of x, weight) pairs into fields: runs of neighbouring bits whose weights double.

    Yields each field's value with all its bits set, and its value as an expression.
    """
    for bit, weight in sorted(weights):
        if weight % 2 or (bit - 1, weight // 2) not in weights:
            size = 1 << next(n for n in count(1) if (bit + n, weight << n) not in weights)
            yield (size - 1) * weight, x // (1 << bit) % size * weight
