"""The clusters of a grid that have yet to start, which a running one may cancel."""

from collections.abc import Callable, Sequence

from layoutsmt.integers import ceil_div
from layoutsmt.sim.lanes import Dim3


class LaunchQueue:
    """Hands out clusters by number, to be started or cancelled. `taken` counts both.

    A request to cancel may fail at any time. A cluster gets half of those that wait when it first
    asks, so that its loop comes round again, and yet others run beside it and can race with it.
    """

    def __init__(self) -> None:
        self.load((), lambda: None)

    def load(self, numbers: Sequence[int], on_take: Callable[[], None]) -> None:
        self._numbers, self._on_take, self.taken = numbers, on_take, 0
        self._allowances: dict[int, int] = {}
        # The blocks that have seen a request fail, each with the PTX line at which it did.
        self.refused: dict[Dim3, int] = {}

    def take(self) -> int | None:
        if self.taken == len(self._numbers):
            return None
        self.taken += 1
        self._on_take()
        return self._numbers[self.taken - 1]

    def cancel_for(self, cluster: int) -> int | None:
        """Returns the cluster whose work this one must now do, if there is one."""
        allowance = self._allowances.get(cluster, ceil_div(len(self._numbers) - self.taken, 2))
        self._allowances[cluster] = max(allowance - 1, 0)
        return self.take() if allowance else None
