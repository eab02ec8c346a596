"""The rules for the registers that a wgmma uses while the warp runs on.

A register's value is an array that moves share, so values are followed rather than names: moves
are free, as the assembler removes them.
"""

from collections.abc import Iterable, Sequence
from weakref import WeakValueDictionary

from layoutsmt.ptx.scalars import Array


def _storage(value: Array) -> Array:
    return value if value.base is None else value.base


class Accumulators:
    """One warp's."""

    def __init__(self) -> None:
        # The line of each wgmma that has not retired, by the identity of its results.
        self.pending: dict[int, int] = {}
        self._results: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self._fenced_registers: list[Array] | None = None
        self._is_open = False

    def fence(self, registers: Sequence[Array]) -> None:
        self._fenced_registers = list(registers)
        self._is_open = True

    def wait(self) -> None:
        self._is_open = False

    def lacks_fence(self, inputs: Iterable[Array]) -> bool:
        """Whether a wgmma with these registers needs a `wgmma.fence` that it has not had.

        Compilers move arithmetic past the fence, and the assembler orders it. So a fence covers
        everything up to the next wait. After that only untouched registers need none.
        """
        if self._fenced_registers is None:
            return True
        if self._is_open:
            return False
        fresh = {id(_storage(value)) for value in inputs}.difference(self._results)
        return bool(fresh and fresh - {id(_storage(value)) for value in self._fenced_registers})

    def issue(self, results: Array, line: int) -> None:
        storage = _storage(results)
        self._results[id(storage)] = storage
        self.pending[id(storage)] = line

    def retire(self, results: Array) -> None:
        del self.pending[id(_storage(results))]

    def writer_of(self, value: Array) -> int | None:
        """The line of the wgmma that has yet to fill this value in."""
        return self.pending.get(id(value.base))
