"""Asynchronous work in flight: commit groups of copies and wgmmas, and wgmma's accumulators."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Array
from layoutsmt.sim.lanes import ALL_LANES, Lanes

# Completes an operation, given the lanes that are due and the thread of any mbarrier that waits.
_Completion = Callable[..., None]


@dataclass(slots=True)
class _AsyncOp:
    lanes: Lanes
    group_by_lane: Array
    complete: _Completion

    def finish(self, lanes: Lanes, *orderer: int) -> None:
        if due := lanes.bits & self.lanes.bits:
            self.complete(lanes.of(due), *orderer)
            self.lanes = lanes.of(self.lanes.bits & ~due)


class CommitGroups:
    """A warp's unfinished operations of one kind. Each completes only when a wait forces it to.

    Groups belong to threads, so lanes that have diverged may have committed different numbers.
    """

    def __init__(self, width: int = WARP_LANES) -> None:
        self._commits_by_lane: Array = np.zeros(width, np.int32)
        self._pending: list[_AsyncOp] = []
        self._writes: list[_AsyncOp] = []

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def issue(self, lanes: Lanes, complete: _Completion) -> None:
        self._pending.append(_AsyncOp(lanes, self._commits_by_lane, complete))

    def follow(self, complete: _Completion) -> None:
        """Adds a step that runs straight after the newest operation completes."""
        newest = self._pending[-1]
        self._pending.append(_AsyncOp(newest.lanes, newest.group_by_lane, complete))

    def add_write(self, complete: Callable[[], None]) -> None:
        """Gives the newest operation a part that outlasts `wait`, as a TMA store's write does."""
        newest = self._pending[-1]
        self._writes.append(_AsyncOp(newest.lanes, newest.group_by_lane, lambda due: complete()))

    def commit(self, lanes: Lanes) -> None:
        self._commits_by_lane = self._commits_by_lane + lanes.mask

    def wait(self, lanes: Lanes, groups_left: int) -> None:
        """Completes, oldest first, all but the newest `groups_left` groups of each lane."""
        self._pending = self._finish(self._pending, lanes, groups_left)

    def wait_for_writes(self, lanes: Lanes, groups_left: int) -> None:
        self.wait(lanes, groups_left)
        self._writes = self._finish(self._writes, lanes, groups_left)

    def completion_callback(self, lanes: Lanes) -> Callable[[int], None]:
        """Returns a callback with which an mbarrier completes these lanes' copies so far."""
        operations = list(self._pending)

        def complete(orderer: int) -> None:
            for operation in operations:
                operation.finish(lanes, orderer)
            self._forget_finished()

        return complete

    def drain(self, lanes: Lanes = ALL_LANES) -> None:
        self.commit(lanes)
        self.wait(lanes, 0)

    def _finish(self, operations: list[_AsyncOp], lanes: Lanes, groups_left: int) -> list[_AsyncOp]:
        """Completes those that are due, and returns the rest."""
        oldest_kept = self._commits_by_lane - groups_left
        for operation in operations:
            operation.finish(lanes.where(operation.group_by_lane < oldest_kept))
        return [operation for operation in operations if operation.lanes.bits]

    def _forget_finished(self) -> None:
        self._pending = [operation for operation in self._pending if operation.lanes.bits]


def storage_of(value: Array) -> Array:
    return value if value.base is None else value.base


class Accumulators:
    """Tracks the registers that a warp's wgmmas use while the warp runs on.

    A register's value is an array that moves share, so values are followed rather than names: moves
    are free, as ptxas removes them.
    """

    # Whether a wgmma's results are filled in at its issue.
    is_eager = False

    def __init__(self) -> None:
        # The line of each wgmma that has not retired, by the identity of its results.
        self.pending: dict[int, int] = {}
        self._results: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self._fenced_registers: list[Array] | None = None
        self._is_open = False

    def fence(self, registers: Sequence[Array], lanes: Lanes) -> None:
        self._fenced_registers = list(registers)
        self._is_open = True

    def wait(self, lanes: Lanes) -> None:
        self._is_open = False

    def lacks_fence(self, inputs: Iterable[Array], lanes: Lanes) -> bool:
        """Whether a wgmma with these registers needs a `wgmma.fence` that it has not had.

        Compilers move arithmetic past the fence, and ptxas orders it. So a fence covers
        everything up to the next wait. After that only untouched registers need none.
        """
        if self._fenced_registers is None:
            return True
        if self._is_open:
            return False
        fresh = {id(storage_of(value)) for value in inputs}.difference(self._results)
        return bool(fresh and fresh - {id(storage_of(value)) for value in self._fenced_registers})

    def issue(self, results: Array, line: int, lanes: Lanes) -> None:
        storage = storage_of(results)
        self._results[id(storage)] = storage
        self.pending[id(storage)] = line

    def retire(self, results: Array, due: Lanes) -> None:
        del self.pending[id(storage_of(results))]

    def writer_of(self, value: Array, lanes: Lanes) -> int | None:
        """Returns the line of the wgmma that has yet to fill this value in, if there is one."""
        return self.pending.get(id(value.base))
