"""Joins printed operands with operators, adding the parentheses that Python and C both need."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple


class Precedence(IntEnum):
    """Python and C agree on these levels. A looser operator gets parentheses as an operand."""

    LOOSE = 0
    SUM = 1
    PRODUCT = 2
    ATOM = 3


class Printed(NamedTuple):
    """The text of a subexpression, and the precedence of its outermost operator."""

    text: str
    precedence: Precedence = Precedence.LOOSE

    def at(self, needed: Precedence) -> str:
        return self.text if self.precedence >= needed else f"({self.text})"


def infix(sign: str, args: Sequence[Printed]) -> Printed:
    if sign in ("*", "//", "/", "%"):
        left, right = args[0].at(Precedence.PRODUCT), args[1].at(Precedence.ATOM)
        return Printed(f"{left} {sign} {right}", Precedence.PRODUCT)
    needed = Precedence.SUM if sign in ("<", "==") else Precedence.ATOM
    return Printed(f" {sign} ".join(arg.at(needed) for arg in args))


def linear_sum(args: Sequence[Printed], weights: Sequence[int]) -> Printed:
    """Prints a weighted sum. The last weight is its constant term."""
    parts = [
        (w, arg.at(Precedence.PRODUCT) if abs(w) == 1 else f"{abs(w)} * {arg.at(Precedence.ATOM)}")
        for arg, w in zip(args[:-1], weights, strict=False)
    ]
    if constant := weights[-1]:
        parts.append((constant, str(abs(constant))))
    # Positive terms go first, so that the text stays above zero for as long as it can.
    parts.sort(key=lambda part: part[0] < 0)
    text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for weight, part in parts)
    if text.startswith("-"):
        return Printed(f"0 {text}", Precedence.SUM)
    level = Precedence.SUM if len(parts) > 1 else Precedence.PRODUCT
    return Printed(text.removeprefix("+ "), level)
