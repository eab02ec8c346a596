"""Seeded inputs for the zoo. Those of different shapes are unrelated."""

import numpy as np


def normal(shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def small_integers(shape, dtype):
    """Their sums and products are exact in any order, so results can be compared bit for bit."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)
