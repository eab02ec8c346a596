"""Test cases: inputs, and the results that numpy says a correct kernel must give for them.

The inputs have few significant bits, so that f32 sums are exact in any order. The comparison is
therefore bit for bit, unless a fused function is approximate or a sum has to round.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import OUTPUT, WORKSPACE, DenseTensor, LaunchPlan, Operand, Scalar, Values
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.runtime.simulated import poisoned

_NOISE_BATCH = 1 << 22
_UNSIGNED_FLOATS = ("e8m0", "ue4m3")


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    """Inputs, and the bounds on a correct output. `initial` is its old value, if that is read."""

    inputs: Values
    low: Array
    high: Array
    initial: Array | None = None
    is_bitwise: bool = False
    with_roundings: "Callable[[int], Case] | None" = None
    """If the sums are inexact, this gives the case for a kernel with that many `roundings`."""

    @classmethod
    def of(
        cls,
        inputs: Values,
        result: Any,
        tolerance: Any,
        output: DenseTensor,
        initial: Array | None = None,
    ) -> "Case":
        """Makes a case from an unrounded `result` and its `tolerance`, in the output's dtype."""

        def rounded(values: Any) -> Array:
            return np.broadcast_to(values, output.shape).astype(numpy_type(output.dtype))

        with np.errstate(over="ignore", invalid="ignore"):
            if not np.any(tolerance):
                return cls(inputs, exact := rounded(result), exact, initial)
            tolerance = np.where(np.isfinite(result), tolerance, 0)
            return cls(inputs, rounded(result - tolerance), rounded(result + tolerance), initial)

    def allowing(self, roundings: int) -> "Case":
        """Widens the tolerance for a kernel whose terms go through that many additions."""
        return self.with_roundings(roundings) if self.with_roundings else self

    def blank_output(self) -> Array:
        """Returns the output's starting value: wrong everywhere, unless the kernel reads it."""
        if self.initial is not None:
            return self.initial.copy()
        with np.errstate(invalid="ignore"):
            is_near_zero = (self.low <= 0) & (self.high >= 0)
        return np.where(is_near_zero, 99, 0).astype(self.low.dtype)

    def values(self, plan: LaunchPlan, output: Array) -> Values:
        """Returns a launch's arguments. A workspace is filled with NaN, to expose stale reads."""
        values = {**self.inputs, OUTPUT: output}
        if plan.workspace:
            values[WORKSPACE] = poisoned(plan.workspace)
        return values

    def accepts(self, output: Array) -> bool:
        """Checks an output. Unless `is_bitwise`, NaN payloads and zeros' signs are ignored."""
        # Comparing bytes is far quicker than comparing 16-bit floats, and mostly settles it.
        if (is_same := output.tobytes() == self.low.tobytes()) or self.is_bitwise:
            return is_same
        with np.errstate(invalid="ignore"):
            is_between = (self.low <= output) & (output <= self.high)
            return bool(np.all(is_between | (np.isnan(output) & np.isnan(self.low))))

    def accepts_last(self, output: Array, count: int) -> bool:
        low, high, last = (x.reshape(-1)[-count:] for x in (self.low, self.high, output))
        return replace(self, low=low, high=high).accepts(last)


def numpy_type(dtype: DType) -> Any:
    return numpy_dtype(dtype.name)


def small_integers(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draws from -2 to 2 but never 0, so that every dropped or repeated element changes a sum."""
    values = rng.integers(-2, 2, shape, np.int8)
    values += values >= 0
    return values


def fused_values(rng: np.random.Generator, operands: Iterable[Operand]) -> dict[str, Array | float]:
    """Draws a fused expression's operands. They are positive, to suit roots and logarithms."""
    values: dict[str, Array | float] = {}
    for number, x in enumerate(operands):
        if isinstance(x, Scalar):
            values[x.name] = (1 + number) / 16 if x.default is None else x.default
        else:
            divisor = 1 if x.dtype.name[0] == "i" else 8
            values[x.name] = (rng.integers(1, 32, x.shape) / divisor).astype(numpy_type(x.dtype))
    return values


def noise(tensor: DenseTensor) -> Array:
    """Makes an input for timing. Small integers would toggle fewer bits, and so run too fast."""
    stored = tensor.as_stored
    array = np.empty(stored.shape, numpy_type(stored.dtype))
    rng, flat = np.random.default_rng(array.size), array.reshape(-1)
    for start in range(0, flat.size, _NOISE_BATCH):
        batch = flat[start : start + _NOISE_BATCH]
        if array.dtype.kind in "iu":
            batch[:] = rng.integers(0, 128 * tensor.packing, batch.size)
        elif tensor.dtype.name in _UNSIGNED_FLOATS:
            batch[:] = 0.25 + rng.random(batch.size, np.float32)
        else:
            batch[:] = 2 * rng.random(batch.size, np.float32) - 1
    return array
