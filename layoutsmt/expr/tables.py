"""Finds a formula for a table of numbers."""

from functools import reduce
from operator import xor

import numpy as np

from layoutsmt.expr.arrays import Array, evaluate
from layoutsmt.expr.tree import Expr, Int


def formula(values: Array, position: Expr) -> Int | None:
    """Strided digits of the position or XORs of its bits, if either gives every value."""
    positions = {position: np.arange(len(values))}
    guesses = (guess(values, position) for guess in (_as_strides, _as_bits))
    return next((x for x in guesses if np.array_equal(evaluate([x], positions)[0], values)), None)


def _as_strides(values: Array, position: Expr) -> Int:
    """Each digit ends at the first divisor of the size where the values leave its line."""
    total: Int = int(values[0])
    moves, unit = values - values[0], 1
    while unit < len(values):
        line = moves[::unit]
        ends = (n for n in range(2, len(line)) if len(line) % n == 0 and line[n] != n * line[1])
        extent = next(ends, len(line))
        total += position // unit % extent * int(line[1])
        unit *= extent
    return total


def _as_bits(values: Array, position: Expr) -> Int:
    units = (1 << bit for bit in range((len(values) - 1).bit_length()))
    bases = (position // unit % 2 * int(values[unit] ^ values[0]) for unit in units)
    return reduce(xor, bases, int(values[0]))
