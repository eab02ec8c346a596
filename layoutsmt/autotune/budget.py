"""Shares a run's time among its problems, and among their steps."""

import math
import time
from typing import NamedTuple, Self

LATE = "the time ran out"


class Budget(NamedTuple):
    """`end` is on the clock of `time.monotonic`."""

    end: float

    @classmethod
    def of(cls, seconds: float) -> Self:
        return cls(time.monotonic() + seconds)

    @property
    def left_s(self) -> float:
        return self.end - time.monotonic()

    @property
    def is_spent(self) -> bool:
        return self.left_s <= 0

    def part(self, share: float) -> Self:
        """A share of what is left now, so that time which one part spares goes to the rest."""
        return self.of(share * self.left_s)


ENDLESS = Budget(math.inf)
