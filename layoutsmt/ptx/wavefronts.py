"""Adds up the cost of a launch's shared-memory instructions."""

from collections import defaultdict

import numpy as np

from layoutsmt.hardware.banks import Kind, bank_rule, count_wavefronts
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.scalars import Addresses

# Counting one instruction costs more than running it, so they are counted many at a time.
_BATCH_INSTRUCTIONS = 1024


class WavefrontCounter:
    def __init__(self) -> None:
        self._batches: dict[tuple[Kind, int], list[tuple[Lanes, Addresses]]] = defaultdict(list)
        self._wavefronts = 0
        self._ideal = 0

    def add(self, kind: Kind, bytes_per_lane: int, lanes: Lanes, addresses: Addresses) -> None:
        """One warp instruction. `addresses` has 32 entries, of which those of `lanes` count."""
        batch = self._batches[kind, bytes_per_lane]
        batch.append((lanes, addresses))
        if len(batch) == _BATCH_INSTRUCTIONS:
            self._count(kind, bytes_per_lane)

    def totals(self) -> tuple[int, int]:
        """The wavefronts so far, and what they would be with no conflict."""
        for key in list(self._batches):
            self._count(*key)
        return self._wavefronts, self._ideal

    def _count(self, kind: Kind, bytes_per_lane: int) -> None:
        batch = self._batches.pop((kind, bytes_per_lane))
        cost = count_wavefronts(
            bank_rule(kind, bytes_per_lane),
            np.array([addresses for _, addresses in batch]),
            np.array([lanes.mask for lanes, _ in batch]),
        )
        self._wavefronts += int(cost.wavefronts.sum())
        self._ideal += int(cost.ideal.sum())
