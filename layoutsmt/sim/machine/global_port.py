"""Global memory as one instruction sees it, which reports every access to the race detector."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.lanes import LANE_BITS
from layoutsmt.sim.machine.memory import GlobalMemory, blaming
from layoutsmt.sim.racecheck.clocks import WarpClock
from layoutsmt.sim.racecheck.flags import Observations
from layoutsmt.sim.racecheck.global_shadow import GlobalAccess, GlobalShadow
from layoutsmt.sim.racecheck.semantics import Semantics


class GlobalPort(NamedTuple):
    """`lanes` has the lane behind each address. An update is a `load` and then a `store`."""

    memory: GlobalMemory
    shadow: GlobalShadow
    clock: WarpClock
    observations: Observations
    line: int
    semantics: Semantics
    lanes: Array

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        values = blaming(self.lanes, self.memory.load, addresses, width_bytes)
        if not self.semantics.updates:
            for access, _ in self._accesses(addresses, width_bytes):
                self.shadow.read(access)
            if self.semantics.observes:
                self._observe(addresses, width_bytes)
        return values

    def store(self, addresses: Addresses, values: Bytes) -> None:
        blaming(self.lanes, self._write, addresses, values)
        if self.semantics.signals:
            self.observations.release(
                self.clock, self._bits, addresses, values.shape[1], updates=self.semantics.updates
            )
        # Only now, so that what an update learns from its flag cannot excuse the update itself.
        if self.semantics.updates and self.semantics.observes:
            self._observe(addresses, values.shape[1])

    def store_async(self, addresses: Addresses, values: Bytes) -> Callable[[], None]:
        """Stores as TMA does, and returns what to call at the wait that completes the write."""
        records = blaming(self.lanes, self._write, addresses, values)
        return self.shadow.keep_in_flight(records, self.clock)

    @property
    def _bits(self) -> int:
        return int(np.bitwise_or.reduce(LANE_BITS[self.lanes]))

    def _write(self, addresses: Addresses, values: Bytes) -> list[int]:
        records = []
        for access, part in self._accesses(addresses, values.shape[1]):
            load_old = partial(self.memory.load, access.addresses, access.width_bytes)
            records.append(self.shadow.write(access, values[part], load_old))
        self.memory.store(addresses, values)
        return records

    def _observe(self, addresses: Addresses, width_bytes: int) -> None:
        semantics, bits = self.semantics, self._bits
        # A fence and then a ticket is how the CUDA guide finds the last block, with no other fence.
        acquires = semantics.acquires or (semantics.updates and self.clock.follows_flush(bits))
        self.observations.observe(self.clock, bits, addresses, width_bytes, acquires=acquires)

    def _accesses(
        self, addresses: Addresses, width_bytes: int
    ) -> Iterator[tuple[GlobalAccess, Array | slice]]:
        for segment, part in self.memory.split(addresses):
            where = self.lanes[part], segment.name, segment.base, addresses[part], width_bytes
            yield (
                GlobalAccess(self.clock, self.observations, self.line, self.semantics, *where),
                part,
            )
