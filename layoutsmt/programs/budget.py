"""Shares out the CPU time that a run may simulate for, among launches that it cannot foresee."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from time import thread_time
from typing import NamedTuple

DEFAULT_BUDGET_S = 60.0


class Allowance(NamedTuple):
    """The seconds that one launch may take: `checked_s` for all its blocks with the checks, or else
    `results_s` for all with none, and `sample_s` for some with them.
    """

    checked_s: float = 0
    results_s: float = 0
    sample_s: float = 0


class Budget:
    """Launches of one `shape`, which is a kernel with its grid and block, are counted together."""

    def __init__(self, total_s: float) -> None:
        self._total_s, self._spent_s = total_s, 0.0
        self._by_shape_s: dict[Hashable, float] = defaultdict(float)

    @property
    def has_reserve(self) -> bool:
        """A quarter more is kept for exact repeats, and so that each new shape gets a sample."""
        return self._spent_s < 1.25 * self._total_s

    @contextmanager
    def charging(self, shape: Hashable) -> Iterator[None]:
        start_s = thread_time()
        try:
            yield
        finally:
            self._spent_s += (taken_s := thread_time() - start_s)
            self._by_shape_s[shape] += taken_s

    def allowance(self, shape: Hashable, *, is_partial: bool, is_trial: bool) -> Allowance:
        """Results come first, since the whole run is in doubt once one launch is partial."""
        total_s, own_s = self._total_s, self._by_shape_s.get(shape)
        left_s = max(total_s - self._spent_s, 0)
        least_s = total_s / 40 * (own_s is None and (self.has_reserve or not self._by_shape_s))
        sample_s = max(left_s / 20, least_s)
        if is_trial:
            # An autotuner's real launch is still to come, after any number of these.
            return Allowance(left_s / 60, 0, max(left_s / 60, least_s / 2))
        if is_partial:
            is_capped = (own_s or 0) > total_s / 30
            return Allowance() if is_capped else Allowance(left_s / 8, left_s / 4, sample_s)
        if (own_s or 0) > total_s / 3:
            return Allowance(0, left_s, 0)
        return Allowance(left_s / 2, left_s * 0.9, sample_s)
