"""The numpy reference of a copy."""

import numpy as np

from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.reference import Case, numpy_type
from layoutsmt.layout.index_map.map import IndexMap


def cases(problem: Copy) -> list[Case]:
    """Makes one case of random bits, which a misplaced byte passes with a chance of 1 in 256."""
    kind = np.dtype(f"u{problem.dtype.bits // 8}")
    x = np.random.default_rng(0).integers(np.iinfo(kind).max, size=problem.shape, dtype=kind)
    if isinstance(problem.order, IndexMap):
        out = problem.order.apply(x, kind.type(problem.pad_bits))
    else:
        out = np.ascontiguousarray(x.transpose(problem.order))
    out = out.view(numpy_type(problem.dtype))
    return [Case({"x": x.view(out.dtype)}, out, out, is_bitwise=True)]
