"""`Footprint`: which threads touch each byte, for shared accesses that move together."""

from collections.abc import Hashable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from layoutsmt.expr import tree
from layoutsmt.expr.evaluate import tabulate
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.lift.kernel import Access, common_guard
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.poly.rewrite import is_leaf, to_expr
from layoutsmt.poly.terms import Level, Poly, atoms_below
from layoutsmt.proofs.order import Relation

_MAX_SPAN_BYTES = 1 << 19
_NOBODY = -1


class Footprint:
    """Each offset is `shift`, which all threads share, plus a number that depends on the thread.

    If that number depends on more, the footprint is not `is_listed`.
    """

    def __init__(self, accesses: Sequence[Access], launch: SymbolicLaunch) -> None:
        self.accesses, self._launch = accesses, launch
        self.shift = _shift(accesses[0])
        self.guard = common_guard(accesses)
        self._by_thread = cache(self._tabulated)
        listed = self._listed()
        self.is_listed = listed is not None
        self._start, self._owners = listed or (0, np.empty((2, 0), np.int64))

    @staticmethod
    def likeness(x: Access) -> Hashable:
        return x.mode, x.strength, x.is_collective, x.counters, _shift(x), *x.counts.values()

    def _listed(self) -> tuple[int, NDArray[np.int64]] | None:
        """Returns the first byte, and the lowest and the highest thread at each from there."""
        starts, threads = [], []
        for x in self.accesses:
            offsets = self._by_thread(x.offset - self.shift - x.offset.constant)
            if offsets is None or not x.size_bytes.is_constant:
                return None
            # Leaving a condition out only adds threads.
            tests = (y for y in map(self._by_thread, x.guard) if y is not None)
            (active,) = np.nonzero(np.all([offsets == offsets, *tests], axis=0))
            within = np.arange(x.size_bytes.constant) + x.offset.constant
            starts.append((offsets[active, None] + within).ravel())
            threads.append(active.repeat(len(within)))
        places, by = np.concatenate(starts), np.concatenate(threads)
        start, end = (int(places.min()), int(places.max()) + 1) if len(places) else (0, 0)
        if end - start > _MAX_SPAN_BYTES:
            return None
        owners = np.full((2, end - start), [[self._launch.threads], [_NOBODY]], np.int64)
        np.minimum.at(owners[0], places - start, by)
        np.maximum.at(owners[1], places - start, by)
        return start, owners

    def distances_to(self, other: "Footprint") -> tuple[int, int]:
        """Returns how far this shift may be ahead of the other's, if the two are to overlap."""
        apart = other._start - self._start
        return apart - self._owners.shape[1] + 1, apart + other._owners.shape[1] - 1

    def meets(self, other: "Footprint", distance: int, relation: Relation) -> bool:
        """Says whether threads that are so related may share a byte at this distance."""
        ahead = self._start + distance - other._start
        mine, theirs = self._owners[:, max(-ahead, 0) :], other._owners[:, max(ahead, 0) :]
        length = min(mine.shape[1], theirs.shape[1])
        both = np.concatenate([mine[:, :length], theirs[:, :length]])
        both = both[:, (both[1] != _NOBODY) & (both[3] != _NOBODY)]
        if relation is Relation.SAME_THREAD:
            return bool(both.size)
        units = both // WARP_LANES if relation is Relation.OTHER_WARP else both
        return bool((units != units[0]).any())

    def _tabulated(self, p: Poly) -> NDArray[np.int64] | None:
        bits = self._launch.thread_bits
        if any(is_leaf(x) and x not in bits for x in atoms_below([p])) or max(-p.lo, p.hi) >> 40:
            return None
        thread = tree.index("tid", self._launch.threads)
        leaves = {x: thread // (1 << at) % 2 for at, x in enumerate(bits)}
        return tabulate([to_expr(p, leaves)], [thread])[0].astype(np.int64)


def _shift(x: Access) -> Poly:
    return x.offset.where(lambda m: bool(m) and all(y.level < Level.THREAD for y in m))
