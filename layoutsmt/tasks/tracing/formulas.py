"""Recovers where an instruction's threads go, as expressions of the thread and the step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layoutsmt.expr.arrays import Array
from layoutsmt.expr.regression import Points, fit_mask, fit_values
from layoutsmt.expr.tree import Expr, Int, index
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.layout.indexing import dense_strides
from layoutsmt.tasks.tracing.recording import IDLE
from layoutsmt.tasks.tracing.tiles import Copies, Tile

# How many accesses one instruction may become, where no one formula serves all its steps.
_MAX_PIECES = 32


@dataclass(frozen=True, slots=True)
class Formula:
    """It gives every address of the tables that it was found for, and no other."""

    at: tuple[Int, ...]
    when: Int
    loops: dict[str, int]
    repeats: bool
    """Whether an address comes up twice."""


def recover(tile: Tile, copies: Copies, block: Sequence[int]) -> list[Formula] | None:
    """As few formulas as serve all the copies, or None if some step of one has no formula."""
    fitter = _Fitter(tile, copies, block)
    distinct = {table.tobytes(): table for table in copies.tables}
    return fitter.for_tables(list(distinct.values()))


@dataclass(frozen=True, slots=True)
class _Fitter:
    tile: Tile
    copies: Copies
    block: Sequence[int]

    def for_tables(self, tables: list[Array]) -> list[Formula] | None:
        if len({table.shape for table in tables}) == 1:
            # The compiler may have reordered the copies, so they are also tried by address.
            by_address = sorted(tables, key=lambda table: table[table != IDLE][0])
            for order in (tables, by_address)[: len(tables)]:
                if found := self._fit(np.stack(order, axis=1)):
                    return [found]
        if len(tables) > 1:
            parts = [tables[: len(tables) // 2], tables[len(tables) // 2 :]]
        elif 1 < len(tables[0]) <= _MAX_PIECES:
            parts = [[step[None]] for step in tables[0] if (step != IDLE).any()]
        else:
            return None
        formulas = []
        for part in parts:
            if (pieces := self.for_tables(part)) is None:
                return None
            formulas += pieces
        return formulas

    def _fit(self, addresses: Array) -> Formula | None:
        """For addresses by step, copy and thread."""
        steps, count, threads = addresses.shape
        axes = index("step", steps), index("i", count), index("tid", threads)
        grid = dict(zip(axes, np.indices(addresses.shape).reshape(3, -1), strict=True))
        active = addresses.ravel() != IDLE
        when = fit_mask(self._taking_part(addresses), grid, self._mask_terms(axes))
        used = addresses.ravel()[active]
        offsets, rest = np.divmod(used - self.tile.base, self.tile.dtype.bits // 8)
        if when is None or rest.any():
            return None
        points = {axis: values[active] for axis, values in grid.items()}
        for digits in self._digits(axes, addresses):
            if at := self._coordinates(offsets, points, digits):
                loops = {name: n for name, n in (("step", steps), ("i", count)) if n > 1}
                return Formula(at, when, loops, len(np.unique(used)) < len(used))
        return None

    def _taking_part(self, addresses: Array) -> Array:
        """All of a warp runs a matrix instruction, though only its first lanes give addresses."""
        active: Array = addresses.ravel() != IDLE
        if self.copies.site.kind.endswith("matrix"):
            return np.repeat(active[::WARP_LANES], WARP_LANES)
        return active

    def _mask_terms(self, axes: Sequence[Expr]) -> list[Int]:
        step, copy, tid = axes
        threads, width = math.prod(self.block), self.block[0]
        moduli = (1 << bits for bits in range(1, threads.bit_length()))
        loops = [x for x in (step, copy) if x.range.hi]
        return [
            *(tid, tid % width, tid // width, *loops, *(tid % modulus for modulus in moduli)),
            *(tid + threads * loop for loop in loops),
            *(tid // WARP_LANES % 2, tid // WARP_LANES % 4),
        ]

    def _digits(self, axes: Sequence[Expr], addresses: Array) -> Iterator[list[Int]]:
        """Ways to read the variables as digits. Plain bits serve every power of two."""
        step, copy, tid = axes
        steps, count, threads = addresses.shape
        x, y, *_ = (*self.block, 1)
        by_block = [tid % x, tid // x % y, tid // (x * y)]
        yield [step, copy, *by_block]
        yield [step, copy, tid]
        moves = np.diff(addresses[0, 0])
        bend = 1 + int(np.argmax(moves != moves[:1])) if threads > 1 else 1
        if bend.bit_count() > 1:
            yield [step, copy, tid % bend, tid // bend]
            flat = tid + threads * (copy + count * step)
            yield [flat % bend, flat // bend]
        for loop, other, extent in ((step, copy, steps), (copy, step, count)):
            for radix in range(3, min(extent, _MAX_PIECES)):
                if radix.bit_count() > 1 and extent % radix == 0:
                    yield [loop % radix, loop // radix, other, *by_block]

    def _coordinates(
        self, offsets: Array, points: Points, digits: list[Int]
    ) -> tuple[Int, ...] | None:
        shape = self.tile.shape
        at = []
        for values, extent in zip(np.unravel_index(offsets, shape), shape, strict=True):
            if (found := fit_values(values, points, digits, extent)) is None:
                break
            at.append(found)
        else:
            return tuple(at)
        if len(shape) == 1 or (flat := fit_values(offsets, points, digits)) is None:
            return None
        strides = dense_strides(shape)
        inner = (flat // stride % n for stride, n in zip(strides[1:], shape[1:], strict=True))
        return flat // strides[0], *inner
