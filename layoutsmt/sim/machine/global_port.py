"""Global memory as one instruction sees it, which reports every access to the race detector."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.lanes import LANE_BITS
from layoutsmt.sim.machine.memory import GlobalMemory, Segment, blaming, gather
from layoutsmt.sim.racecheck.clocks import WarpClock
from layoutsmt.sim.racecheck.flags import Observations
from layoutsmt.sim.racecheck.global_screen import GlobalScreen
from layoutsmt.sim.racecheck.global_shadow import GlobalAccess, GlobalShadow
from layoutsmt.sim.racecheck.semantics import Semantics


class GlobalPort(NamedTuple):
    """`lanes` has the lane behind each address. An update is a `load` and then a `store`.

    A batch follows no flags, so it has no `observations`. Unchecked, it has no `shadow` either.
    """

    memory: GlobalMemory
    shadow: GlobalShadow | GlobalScreen | None
    clock: WarpClock
    observations: Observations | None
    line: int
    semantics: Semantics
    lanes: Array

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        values = blaming(self.lanes, self._read, addresses, width_bytes)
        if self.semantics.observes and not self.semantics.updates:
            self._observe(addresses, width_bytes)
        return values

    def store(self, addresses: Addresses, values: Bytes) -> None:
        blaming(self.lanes, self._write, addresses, values)
        if self.semantics.signals and self.observations:
            self.observations.release(
                self.clock, self._bits, addresses, values.shape[1], updates=self.semantics.updates
            )
        # Only now, so that what an update learns from its flag cannot excuse the update itself.
        if self.semantics.updates and self.semantics.observes:
            self._observe(addresses, values.shape[1])

    def store_async(self, addresses: Addresses, values: Bytes) -> Callable[[], None]:
        """Stores as TMA does, and returns what to call at the wait that completes the write."""
        records = blaming(self.lanes, self._write, addresses, values)
        if isinstance(self.shadow, GlobalShadow):
            return self.shadow.keep_in_flight(records, self.clock)
        for segment, part in self.memory.split(addresses) if self.shadow else ():
            access = self._access(segment, self.lanes[part], addresses[part], values.shape[1])
            cast(GlobalScreen, self.shadow).keep_in_flight(access)
        return lambda: None

    @property
    def _bits(self) -> int:
        return int(np.bitwise_or.reduce(LANE_BITS[self.lanes]))

    def _read(self, addresses: Addresses, width_bytes: int) -> Bytes:
        values = np.empty((len(addresses), width_bytes), np.uint8)
        for segment, part in self.memory.split(addresses):
            access = self._access(segment, self.lanes[part], addresses[part], width_bytes)
            values[part] = gather(segment.data, access.rows, width_bytes)
            if self.memory.journal:
                self.memory.journal.read.add(segment)
            if self.shadow and not self.semantics.updates:
                self.shadow.read(access)
        return values

    def _write(self, addresses: Addresses, values: Bytes) -> list[int]:
        records = []
        for segment, part in self.memory.split(addresses):
            access = self._access(segment, self.lanes[part], addresses[part], values.shape[1])
            if self.shadow:
                load_old = partial(gather, segment.data, access.rows, access.width_bytes)
                records.append(self.shadow.write(access, values[part], load_old))
            segment.store_rows(access.rows, values[part], self.memory.journal)
        return records

    def _observe(self, addresses: Addresses, width_bytes: int) -> None:
        if not self.observations:
            return
        semantics, bits = self.semantics, self._bits
        # A fence and then a ticket is how the CUDA guide finds the last block, with no other fence.
        acquires = semantics.acquires or (semantics.updates and self.clock.follows_flush(bits))
        self.observations.observe(self.clock, bits, addresses, width_bytes, acquires=acquires)

    def _access(
        self, array: Segment, lanes: Array, addresses: Addresses, width_bytes: int
    ) -> GlobalAccess:
        where = lanes, array.name, array.base, addresses, width_bytes
        rows = array.rows(addresses, width_bytes)
        observations = cast(Observations, self.observations)  # A batch's screen asks for none.
        return GlobalAccess(self.clock, observations, self.line, self.semantics, *where, rows)
