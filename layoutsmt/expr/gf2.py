"""Linear algebra over GF(2). A vector is the bits of an integer, and a matrix is its columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


def units(count: int) -> tuple[int, ...]:
    """The identity matrix."""
    return tuple(1 << bit for bit in range(count))


def combine(columns: Sequence[int], choice: int) -> int:
    """The XOR of the columns whose bits are set in `choice`: a matrix times a vector."""
    total = 0
    for bit, column in enumerate(columns):
        total ^= column * (choice >> bit & 1)
    return total


@dataclass(frozen=True, slots=True)
class Span:
    """What some columns can reach. A *choice* is a set of columns, as `combine` takes it.

    Each pivot is a vector with a highest bit of its own, and the choice that gives it. `kernel`
    is a basis of the choices that give zero: one for each column that the earlier ones reach.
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

    @property
    def rank(self) -> int:
        return len(self.pivots)

    def solve(self, target: int) -> int | None:
        """A choice that gives `target`, from the earliest independent columns, if there is one."""
        rest, choice = _reduced(self.pivots, target)
        return None if rest else choice

    def __contains__(self, vector: int) -> bool:
        return self.solve(vector) is not None


def rank(columns: Iterable[int]) -> int:
    return Span.of(columns).rank


def inverse(columns: Iterable[int], bits: int) -> tuple[int, ...] | None:
    """A right inverse, or None if the columns miss a vector of this many bits."""
    choices = tuple(map(Span.of(columns).solve, units(bits)))
    found = tuple(choice for choice in choices if choice is not None)
    return found if len(found) == bits else None


def _reduced(pivots: Sequence[tuple[int, int]], vector: int) -> tuple[int, int]:
    """What is left of the vector, and the choice that was taken from it. Pivots descend."""
    choice = 0
    for pivot, made_of in pivots:
        if vector ^ pivot < vector:
            vector, choice = vector ^ pivot, choice ^ made_of
    return vector, choice
