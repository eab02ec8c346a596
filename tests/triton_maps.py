"""Compares a buffer with Triton's bases, with no code of the package's linear layouts."""

from math import prod

import numpy as np

from layoutsmt.expr.evaluate import evaluate
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index
from layoutsmt.notation.triton import read_triton

MAX_POINTS = 1 << 12


def buffer_of(text, shape=None, dtype=None):
    reading = read_triton(text, shape and tuple(shape), None)
    return Buffer(
        reading.shape, reading.dtype or dtype or "f16", reading.layout, scope=reading.scope
    )


def locations(buffer):
    """Returns coordinates and their locations by axis, for every replica or a sample."""
    extents = buffer.shape + buffer.copies
    total, rank = prod(extents), len(buffer.shape)
    flat = np.random.default_rng(0).choice(total, min(total, MAX_POINTS), replace=False)
    columns = np.unravel_index(np.sort(flat), extents)
    digits, _ = any_index("x", extents)
    point = buffer.unswizzled_point(digits[:rank], digits[rank:])
    values = evaluate(list(point.values()), dict(zip(digits, columns, strict=True)))
    found = {axis.name: x for axis, x in zip(point, values, strict=True)}
    if buffer.swizzle:
        found["m"] = buffer.swizzle(found["m"])
    return np.stack(columns[:rank], axis=1), found


def holds(buffer, bases):
    """Says whether the bases put each element wherever the buffer does, and nowhere else."""
    at, found = locations(buffer)
    held = np.zeros_like(at)
    for axis, x in found.items():
        if (x >> len(bases[axis])).any():
            return False
        for bit, basis in enumerate(bases[axis]):
            held ^= np.outer(x >> bit & 1, basis)
    sizes = [1 << len(bases[axis]) for axis in found]
    are_distinct = len(np.unique(np.ravel_multi_index(list(found.values()), sizes))) == len(at)
    is_full = prod(buffer.shape + buffer.copies) == 1 << sum(map(len, bases.values()))
    return are_distinct and is_full and (held == at).all()
