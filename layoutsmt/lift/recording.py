"""Records a run's shared addresses as tables by step and thread, and fits formulas to them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.expr.evaluate import Array
from layoutsmt.expr.fit_tables import Points, fit_mask, fit_values
from layoutsmt.expr.tree import Expr, Int, index, substitute
from layoutsmt.hardware.banks import BANK_BYTES, WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access, IterationDomain, Loop
from layoutsmt.layout.indexing import unflatten
from layoutsmt.sim import SharedAccess, Site
from layoutsmt.sim.lanes import Dim3

IDLE = -1
_MAX_RECORDED = 1 << 20
# A limit on the steps to deduplicate, since each is compared with every other.
_MAX_COMPARED = 512
# How many accesses one instruction may become, where no one formula serves all its steps.
_MAX_PIECES = 32


class Recording:
    """Observes a run. A warp's steps are its successive executions of one instruction."""

    def __init__(self) -> None:
        self.sites: dict[Site, dict[Dim3, dict[int, bytearray]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(bytearray))
        )
        self._count = 0

    def __call__(self, access: SharedAccess) -> None:
        self._count += 1
        if self._count > _MAX_RECORDED:
            raise LayoutError(
                f"a spec is recovered from at most {_MAX_RECORDED} shared accesses; "
                "run fewer blocks, or a smaller problem"
            )
        row = np.full(WARP_LANES, IDLE, np.int32)
        row[access.lanes] = access.addresses
        self.sites[access.site][access.block][access.warp] += row.tobytes()

    def table(self, site: Site, threads: int, width_bytes: int) -> Array:
        """Returns byte addresses by step and thread, over all blocks. No step repeats another.

        Each is that of the aligned vector of `width_bytes` that holds the access.
        """
        steps: dict[bytes, Array] = {}
        for warps in self.sites[site].values():
            rows = {warp: np.frombuffer(data, np.int32) for warp, data in warps.items()}
            count = max(map(len, rows.values())) // WARP_LANES
            table = np.full((count, ceil_div(threads, WARP_LANES), WARP_LANES), IDLE, np.int32)
            for warp, data in rows.items():
                table[: len(data) // WARP_LANES, warp] = data.reshape(-1, WARP_LANES)
            table[table != IDLE] &= -width_bytes
            steps |= {step.tobytes(): step for step in table.reshape(count, -1)[:, :threads]}
        whole = np.array(list(steps.values()), np.int64)
        # Wider accesses are served in phases that depend on which lanes take part.
        return _without_subsets(whole) if width_bytes <= BANK_BYTES else whole


def _without_subsets(table: Array) -> Array:
    """Drops each step that is another with fewer lanes, as at a ragged edge: it costs no more."""
    if len(table) > _MAX_COMPARED:
        return table
    kept = [np.count_nonzero(((table == x) | (x == IDLE)).all(axis=1)) == 1 for x in table]
    return table[kept]


@dataclass(frozen=True, slots=True)
class Fitter:
    """Fits coordinates, loops and a predicate to traced addresses, to complete `blank`."""

    blank: Access
    block: Sequence[int]

    def accesses(self, tables: list[Array]) -> list[Access] | None:
        """Covers the tables of unrolled copies with few accesses, or returns None if it cannot."""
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
        accesses = []
        for part in parts:
            if (pieces := self.accesses(part)) is None:
                return None
            accesses += pieces
        return accesses

    def _fit(self, addresses: Array) -> Access | None:
        """Fits one access to addresses by step, copy and thread."""
        steps, count, threads = addresses.shape
        axes = index("step", steps), index("i", count), index("tid", threads)
        grid = dict(zip(axes, np.indices(addresses.shape).reshape(3, -1), strict=True))
        active = addresses.ravel() != IDLE
        # All of a warp runs a matrix instruction, though only its first lanes give addresses.
        lanes = WARP_LANES if self.blank.instruction.matrices else 1
        taking_part = (addresses[..., np.arange(threads) // lanes * lanes] != IDLE).ravel()
        when = fit_mask(taking_part, grid, self._mask_terms(axes))
        used, buffer = addresses.ravel()[active], self.blank.buffer
        offsets, rest = np.divmod(used - cast(int, buffer.base), buffer.dtype.bits // 8)
        if when is None or rest.any():
            return None
        points = {axis: values[active] for axis, values in grid.items()}
        for digits in self._digits(axes, addresses):
            if at := self._coordinates(offsets, points, digits):
                return self._access(axes, at, when, repeats=len(np.unique(used)) < len(used))
        return None

    def _access(self, axes: Sequence[Expr], at: Sequence[Int], when: Int, repeats: bool) -> Access:
        """Restates the formulas over the IR's loops, warp and lane."""
        *counters, tid = axes
        loops = tuple(Loop(x.name, int(x.range.hi) + 1) for x in counters if x.range.hi)
        domain = IterationDomain(math.prod(self.block), loops)
        values = {x: 0 for x in counters if not x.range.hi} | {tid: domain.tid}
        return replace(
            self.blank,
            at=tuple(substitute(x, values) for x in at),
            domain=replace(domain, when=substitute(when, values)),
            # The loops say nothing of barriers, so a write that repeats must not count as a race.
            overlap=repeats and self.blank.is_write,
        )

    def _mask_terms(self, axes: Sequence[Expr]) -> list[Int]:
        """Lists the values that a predicate may put bounds on."""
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
        """Yields ways to read the variables as digits. Plain bits serve every power of two."""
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
        """Fits each coordinate, or else the flat offset."""
        shape = cast(tuple[int, ...], self.blank.buffer.shape)
        at = []
        for values, extent in zip(np.unravel_index(offsets, shape), shape, strict=True):
            if (found := fit_values(values, points, digits, extent)) is None:
                break
            at.append(found)
        else:
            return tuple(at)
        if len(shape) == 1 or (flat := fit_values(offsets, points, digits)) is None:
            return None
        return unflatten(flat, shape)
