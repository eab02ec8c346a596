"""The numpy reference of a GEMM."""

from collections.abc import Mapping

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.reference import Case, fused_values, numpy_type, small_integers

# Factors for A, for when the epilogue would overflow or saturate. Powers of two keep sums exact.
_SCALES = tuple(sign * 2.0**-bits for bits in (0, 4, 8, 12) for sign in (1, -1))
_ENOUGH_SENSITIVE = 0.25
# A factor is tried on this many rows and columns of D.
_CORNER = 32


def cases(problem: Gemm) -> list[Case]:
    """Makes one case, with A scaled so that the epilogue neither overflows nor hides an error."""
    rng = np.random.default_rng(0)
    a, b = (small_integers(rng, x.shape).astype(np.float32) for x in (problem.a, problem.b))
    product = (a.T if problem.layout[0] == "t" else a) @ (b.T if problem.layout[1] == "t" else b)
    operands = fused_values(rng, problem.inputs[2:])
    values = {"x": product}
    for x in problem.fusion.variables:
        operand = np.asarray(operands[x.name])
        values[x.name] = operand[:, None] if x.axes == ("row",) else operand
    scale = max(_SCALES, key=lambda x: min(_sensitive_share(problem, values, x), _ENOUGH_SENSITIVE))
    a *= scale
    # A sum of terms that cancel is +0, whatever the sign of the scale.
    values["x"] = product * scale + 0.0
    kind = numpy_type(problem.dtype)
    inputs = {"a": a.astype(kind), "b": b.astype(kind), **operands}
    return [Case.of(inputs, *problem.fusion.evaluate(values), problem.output)]


def _sensitive_share(problem: Gemm, values: Mapping[str, Array], scale: float) -> float:
    """Measures how much of a corner of D is finite, and would change if a product were lost."""
    corner = {name: x[(slice(_CORNER),) * x.ndim] for name, x in values.items()}
    kind = numpy_type(problem.out_dtype)
    with np.errstate(all="ignore"):
        right, wrong = (
            problem.fusion.evaluate(corner | {"x": x * scale})[0].astype(kind).astype(np.float32)
            for x in (corner["x"], corner["x"] - 1)
        )
    return float(np.mean(np.isfinite(right) & (right != wrong)))
