"""Bank rules that a GPU might have in place of the model's. This shares no code with the model."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import Cost, count_wavefronts
from layoutsmt.sim.profile import counters as simulator


class Rule(NamedTuple):
    """By default, the model."""

    phase_scale: float = 1
    interleaved: bool = False
    merging: tuple = ("ld",)
    masks: tuple = (1, 2)
    merge_scope: int = 32
    idle_matches: bool = True
    merges_twice: bool = False
    idle_phase_cost: int = 0

    def cost(self, pattern):
        kind, width = pattern.probe.instruction.kind, pattern.probe.width_bytes
        addresses = pattern.addresses_bytes[: pattern.probe.lanes]
        scopes = range(0, len(addresses), self.merge_scope)
        parts = (addresses[at : at + self.merge_scope] for at in scopes)
        return sum(self._cost(kind, width, part) for part in parts)

    def _cost(self, kind, width, addresses):
        size = int(128 // width * self.phase_scale)
        if kind in self.merging:
            holding = sum(self._holds(mask, addresses) for mask in self.masks)
            size <<= min(holding, 2 if self.merges_twice else 1)
        count = -(-len(addresses) // size)
        phases = [
            addresses[n::count] if self.interleaved else addresses[n * size : (n + 1) * size]
            for n in range(count)
        ]
        banks = (Counter(a // 4 % 32 for a in set(phase) - {None}) for phase in phases)
        return sum(max(x.values(), default=self.idle_phase_cost) for x in banks)

    def _holds(self, mask, addresses):
        pairs = ((a, addresses[lane ^ mask]) for lane, a in enumerate(addresses) if a is not None)
        return all(a == b or (b is None and self.idle_matches) for a, b in pairs)


def merge_stores_in_the_interpreter():
    model = simulator.bank_rule
    simulator.bank_rule = lambda kind, width: model("ld" if kind == "st" else kind, width)


def time_the_interpreter_by(cycles):
    """`cycles(wavefronts, chunk_bytes)` takes the place of each instruction's count."""

    def count(rule, addresses, active):
        ways, wavefronts, ideal = count_wavefronts(rule, addresses, active)
        return Cost(ways, np.asarray(cycles(wavefronts, rule.chunk_bytes)), ideal)

    simulator.count_wavefronts = count
