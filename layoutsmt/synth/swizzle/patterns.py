"""An access as an array of offsets, on which numpy costs a layout in microseconds."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.claims.access.addressing import moved
from layoutsmt.expr.data import entries
from layoutsmt.expr.evaluate import Array, evaluate, with_sampled_data
from layoutsmt.expr.tree import Expr, Int, all_of, index, variables
from layoutsmt.hardware.banks import BankRule, Cost, count_wavefronts
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import Access
from layoutsmt.layout.axis import MEMORY

_MAX_INSTRUCTIONS = 1 << 13
# Values tried for a variable with no limit. Banks repeat long before.
_UNBOUNDED_VALUES = 64
_CONTENTS = 256


@dataclass(frozen=True, slots=True, eq=False)
class AccessPattern:
    """An access's offsets, with a row for each instruction. Unless `is_whole`, they are a sample.

    `offsets_bytes` count from `start_bytes`, where the buffer's offset 0 is.
    """

    name: str
    rule: BankRule
    width_bytes: int
    max_ways: int
    start_bytes: NDArray[np.int64]
    offsets_bytes: NDArray[np.int64]
    active: NDArray[np.bool_]
    is_whole: bool

    def cost(self, offsets_bytes: NDArray[np.int64] | None = None) -> Cost:
        offsets = self.offsets_bytes if offsets_bytes is None else offsets_bytes
        return count_wavefronts(self.rule, self.start_bytes + offsets, self.active)


class Sample:
    """A sample of an access's instructions, which holds them all if there are few."""

    def __init__(self, access: Access, setting: Setting) -> None:
        self._access, self._arch = access, setting.arch
        lane, active = access.domain.lane, all_of(access.active, setting.given)
        roots = active, access.bit_address, *access.at, access.buffer.base
        unknowns = [x for x in variables(*roots) if x is not lane]
        # This variable only multiplies the rows, so that each instruction meets many contents.
        contents = [index("contents", _CONTENTS)] if (data := entries(*roots)) else []
        self._points, self.is_whole = _points(unknowns + contents, setting)
        self._points[lane] = np.arange(access.domain.lanes)[None, :]
        if data:
            self._points = with_sampled_data(data, self._points, len(self._points[contents[0]]))
            self.is_whole = False
        self._active = self._values(active) != 0
        self.is_whole &= not access.buffer.align

    def _values(self, x: Int) -> Array:
        return np.atleast_2d(evaluate([x], self._points)[0])

    def vector_dimension(self) -> int:
        """Guesses the dimension that vectors run along: the one whose stride is nearest to 1."""
        access = self._access
        if access.along is not None or access.elements_per_lane == 1:
            return access.along or 0

        def offset(at: tuple[Int, ...]) -> Int:
            return access.buffer.unswizzled_point(at).get(MEMORY, 0)

        def distance(dim: int) -> tuple[float, int]:
            gaps = self._values(offset(moved(access.at, dim, 1)) - offset(access.at))
            is_unit = access.buffer.shape[dim] == 1
            return np.inf if is_unit else np.abs(gaps[self._active] - 1).mean(), -dim

        return min(range(len(access.at)), key=distance)

    def pattern(self, dim: int | None = None) -> AccessPattern | None:
        """Evaluates the offsets, or returns None if a vector along `dim` is misaligned or split."""
        access, buffer = self._access, self._access.buffer
        dim = self.vector_dimension() if dim is None else dim
        bits = self._values(access.bit_address)
        faults = bits % (8 * access.bytes_per_lane) != 0
        for place in range(1, access.elements_per_lane):
            following = self._values(buffer.bit_address(moved(access.at, dim, place)))
            faults |= following != bits + place * buffer.dtype.bits
        if faults[self._active].any():
            return None
        start = self._values(buffer.base + buffer.elem_offset * buffer.dtype.bits // 8)
        return AccessPattern(
            access.name,
            access.instruction.bank_rule(self._arch, access.bytes_per_lane),
            access.bytes_per_lane,
            access.max_ways or 1,
            start.astype(np.int64),
            np.where(self._active, bits // 8 - start, 0).astype(np.int64),
            self._active,
            self.is_whole,
        )


def _points(unknowns: list[Expr], setting: Setting) -> tuple[dict[Expr, Any], bool]:
    """Returns a column of values for each unknown, and whether the rows are exhaustive."""
    first = setting.sample()
    lows = [int(x.range.lo) if x.range.is_finite else first(x) for x in unknowns]
    counts = [
        int(x.range.hi) - low + 1 if x.range.is_finite else _UNBOUNDED_VALUES
        for x, low in zip(unknowns, lows, strict=True)
    ]
    is_few = prod(counts) <= _MAX_INSTRUCTIONS
    if is_few:
        digits = np.indices(counts).reshape(len(counts), prod(counts))
    else:
        rng = np.random.default_rng(0)
        digits = np.array([rng.integers(min(n, 1 << 16), size=_MAX_INSTRUCTIONS) for n in counts])
        # Random values seldom meet the assumptions, so half of the rows have values that do.
        for row, (x, low) in enumerate(zip(unknowns, lows, strict=True)):
            if x in variables(setting.given):
                digits[row, ::2] = first(x) - low
    points = {x: (low + row)[:, None] for x, low, row in zip(unknowns, lows, digits, strict=True)}
    return points, is_few and all(x.range.is_finite for x in unknowns)
