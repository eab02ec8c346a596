"""The settings of a search: how many trials it makes, and how much time it has."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from layoutsmt.autotune.candidates import NO_LIMITS, Limits
from layoutsmt.autotune.results import Rejected, SearchProgress
from layoutsmt.errors import LayoutError
from layoutsmt.text import quote

DEFAULT_WINNERS = 3
DEFAULT_TRIALS = 24
DEFAULT_DEADLINE_S = 60
# The most winners, trials or jobs.
MAX_COUNT = 1000
OUT_OF_TIME = "the time ran out"

_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600}
# Longer waits overflow the system's timers.
_MAX_SECONDS = 10**6


def seconds(duration: object) -> float:
    """Checks a duration, which is a number of seconds or text such as 90s, 10m or 1.5h."""
    try:
        plain = str(duration).strip().lower()
        unit = next((x for x in _UNITS_S if plain.endswith(x)), "s")
        if 0 < (value := float(plain.removesuffix(unit)) * _UNITS_S[unit]) <= _MAX_SECONDS:
            return value
    except ValueError:
        pass
    raise LayoutError(f"{quote(duration)} is not a time of up to 11 days, such as 90s, 10m or 2h")


class Budget(NamedTuple):
    """The time until `end_s`, on the clock of `time.monotonic`. By default it never ends."""

    end_s: float = math.inf

    @classmethod
    def of(cls, duration_s: float) -> Self:
        return cls(time.monotonic() + duration_s)

    @property
    def left_s(self) -> float:
        return self.end_s - time.monotonic()

    @property
    def is_spent(self) -> bool:
        return self.left_s <= 0

    def part(self, share: float) -> Self:
        """Takes a share of what is left now, so time that one part spares goes to the rest."""
        return self.of(share * self.left_s)


class Rounds(NamedTuple):
    """How often each kernel is launched in a timing."""

    warmup: int = 10
    timed: int = 50


class SearchSettings(NamedTuple):
    winners: int = DEFAULT_WINNERS
    trials: int = DEFAULT_TRIALS
    limits: Limits = NO_LIMITS
    budget: Budget = Budget()
    """Trials start within this time, and one that has started is finished."""
    cutoff: Budget = Budget()
    """Whatever is still on a GPU at this time is stopped."""
    deadline_s: float = DEFAULT_DEADLINE_S
    """A kernel that takes longer on the GPU has hung."""
    libraries: Sequence[str] = ("torch",)
    """The libraries whose baselines are timed beside the finalists."""
    on_progress: Callable[[SearchProgress], object] = lambda event: None
    on_failure: Callable[[Rejected], object] = lambda trial: None
    """It is called at once, in any thread, for each trial that fails on a GPU."""
    rounds: Rounds = Rounds()
