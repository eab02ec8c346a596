"""Shares a run's time among its problems."""

import time
from typing import NamedTuple, Self

# The rest of a problem's share is for timing the finalists, and then the peers.
_FINALISTS_SHARE = 0.6


class Budget(NamedTuple):
    """`end` is on the clock of `time.monotonic`."""

    end: float

    @classmethod
    def of(cls, seconds: float) -> Self:
        return cls(time.monotonic() + seconds)

    @property
    def is_spent(self) -> bool:
        return time.monotonic() >= self.end

    def part(self, share: float) -> Self:
        """A share of what is left now, so that time which one part spares goes to the rest."""
        return self.of(share * (self.end - time.monotonic()))

    def finalists_deadline(self) -> float:
        return self.part(_FINALISTS_SHARE).end
