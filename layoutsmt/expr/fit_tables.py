"""Finds formulas for tables of numbers. A formula is returned only if it gives every entry.

>>> from layoutsmt.expr.tree import index
>>> formula(np.array([0, 8, 16, 1, 9, 17]), index("i", 6))
8 * (i % 3) + i // 3
"""

import numpy as np

from layoutsmt.expr import gf2
from layoutsmt.expr.evaluate import Array, evaluate
from layoutsmt.expr.tree import Expr, Int


def formula(values: Array, position: Expr) -> Int | None:
    """Fits a whole table, as strided digits of the position or else as XORs of its bits."""
    first = int(values[0])
    if (digits := table_strides(values, len(values))) is not None:
        return sum((position // unit % extent * stride for unit, extent, stride in digits), first)
    bases = [int(values[unit]) ^ first for unit in gf2.units((len(values) - 1).bit_length())]
    guess = first ^ gf2.xor_sum([(bases, position)])
    found = evaluate([guess], {position: np.arange(len(values))})[0]
    return guess if np.array_equal(found, values) else None


def table_strides(values: Array, size: int) -> list[tuple[int, int, int]] | None:
    """Splits a table's index into strided digits: (unit, extent, stride), the fastest first.

    `values` may be only the start of a table of `size` entries. None means that no strides fit.
    """
    digits, unit = [], 1
    while len(steps := np.diff(values[::unit])):
        carries = np.flatnonzero(steps != steps[0])
        extent = int(carries[0]) + 1 if len(carries) else size // unit
        if size % (unit * extent) or (carries % extent != extent - 1).any():
            return None
        digits.append((unit, extent, int(steps[0])))
        unit *= extent
    return digits
