"""Global memory as one instruction sees it, which reports every access to the race detector."""

from collections.abc import Callable
from typing import NamedTuple

from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.machine.memory import GlobalMemory, blaming
from layoutsmt.sim.racecheck.semantics import Semantics


class GlobalPort(NamedTuple):
    """`lanes` has the lane behind each address."""

    memory: GlobalMemory
    lanes: Array
    semantics: Semantics

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        return blaming(self.lanes, self.memory.load, addresses, width_bytes)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        blaming(self.lanes, self.memory.store, addresses, values)

    def store_async(self, addresses: Addresses, values: Bytes) -> Callable[[], None]:
        """Stores as TMA does, and returns what to call at the wait that completes the write."""
        self.store(addresses, values)
        return lambda: None
