"""What a search needs to know about a family of problems.

Inputs on which a right kernel agrees with numpy.

They have few bits, so that f32 sums are exact in any order. So the comparison is bit for bit,
unless a fused function is approximate or a sum must round.

A space of configurations: every combination of some values, sensible or not.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import OUTPUT, WORKSPACE, LaunchPlan, Operand, Scalar, Tensor, Values
from layoutsmt.hardware.devices import Device
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype

_NOISE_BATCH = 1 << 22


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    """A right result is from `low` to `high`. `initial` is what an output that is read holds."""

    inputs: Values
    low: Array
    high: Array
    initial: Array | None = None
    is_bitwise: bool = False
    loosened: "Callable[[int], Case] | None" = None
    """For sums that round: the case for a kernel with so many `roundings`."""

    @classmethod
    def of(
        cls, inputs: Values, result: Any, slack: Any, output: Tensor, initial: Array | None = None
    ) -> "Case":
        """Rounds an unrounded `result`, give or take `slack`, to the output's dtype."""

        def rounded(values: Any) -> Array:
            return np.broadcast_to(values, output.shape).astype(numpy_type(output.dtype))

        with np.errstate(over="ignore", invalid="ignore"):
            if not np.any(slack):
                return cls(inputs, exact := rounded(result), exact, initial)
            slack = np.where(np.isfinite(result), slack, 0)
            return cls(inputs, rounded(result - slack), rounded(result + slack), initial)

    def allowing(self, roundings: int) -> "Case":
        return self.loosened(roundings) if self.loosened else self

    def blank_output(self) -> Array:
        """Unless the kernel reads it, every element is wrong."""
        if self.initial is not None:
            return self.initial.copy()
        with np.errstate(invalid="ignore"):
            is_near_zero = (self.low <= 0) & (self.high >= 0)
        return np.where(is_near_zero, 99, 0).astype(self.low.dtype)

    def values(self, plan: LaunchPlan, output: Array) -> Values:
        """With a workspace full of NaN, if the plan has one."""
        values = {**self.inputs, OUTPUT: output}
        if plan.workspace:
            values[WORKSPACE] = np.empty(plan.workspace.shape, numpy_type(plan.workspace.dtype))
            np.reshape(values[WORKSPACE], -1).view(np.uint8)[:] = 0xFF
        return values

    def accepts(self, output: Array) -> bool:
        """Unless it `is_bitwise`, the payload of a NaN and the sign of a zero are free."""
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
    """From -2 to 2 but never 0, so that every element that is dropped or repeated shows."""
    values = rng.integers(-2, 2, shape, np.int8)
    values += values >= 0
    return values


def fused_values(rng: np.random.Generator, operands: Iterable[Operand]) -> dict[str, Array | float]:
    """Positive, as roots and logarithms want them, and each different from its neighbours."""
    values: dict[str, Array | float] = {}
    for number, x in enumerate(operands):
        if isinstance(x, Scalar):
            values[x.name] = (1 + number) / 16 if x.default is None else x.default
        else:
            grain = 1 if x.dtype.name[0] == "i" else 8
            values[x.name] = (rng.integers(1, 32, x.shape) / grain).astype(numpy_type(x.dtype))
    return values


def fill_with_noise(array: Array) -> None:
    """Uniform in [-1, 1], for timing: small integers toggle fewer bits, and so run faster."""
    rng, flat = np.random.default_rng(array.size), array.reshape(-1)
    for start in range(0, flat.size, _NOISE_BATCH):
        batch = flat[start : start + _NOISE_BATCH]
        if array.dtype.kind in "iu":
            batch[:] = rng.integers(0, 128, batch.size)
        else:
            batch[:] = 2 * rng.random(batch.size, np.float32) - 1


class Family(NamedTuple):
    """`cycles` estimates those of the busiest SM, given how many blocks it holds at once."""

    problem: Callable[..., Problem]
    candidates: Callable[[Any, Device], Iterable[Kernel]]
    cycles: Callable[[Any, Device, int], float]
    cases: Callable[[Any], Sequence[Case]]
    configs: tuple[type, ...]


# A key that is a tuple names fields that vary together.
Space = dict[str | tuple[str, ...], tuple[Any, ...]]


def points(space: Space) -> Iterator[dict[str, Any]]:
    for choices in product(*space.values()):
        point: dict[str, Any] = {}
        for key, choice in zip(space, choices, strict=True):
            point.update([(key, choice)] if isinstance(key, str) else zip(key, choice, strict=True))
        yield point
