"""What a search found, and what became of the other candidates."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.plan import LaunchPlan
from layoutsmt.cuda.timing import Timing
from layoutsmt.hardware.devices import Device

Step = Literal["limits", "sizes", "estimate", "banks", "prove", "compile", "rank", "check", "time"]
STEPS: tuple[Step, ...] = get_args(Step)


class FunnelRow(NamedTuple):
    step: Step
    entered: int
    dropped: Mapping[str, int]
    """By reason, the commonest first."""

    @property
    def left(self) -> int:
        return self.entered - sum(self.dropped.values())


class Funnel:
    """Counts the candidates that fall at each step."""

    def __init__(self, candidates: int) -> None:
        self._candidates = candidates
        self._dropped: dict[Step, Counter[str]] = {step: Counter() for step in STEPS}

    def drop(self, step: Step, reason: str, count: int = 1) -> None:
        if count:
            self._dropped[step][reason] += count

    def rows(self, *, timed: bool) -> tuple[FunnelRow, ...]:
        rows, entered = [], self._candidates
        for step in (x for x in STEPS if x != ("rank" if timed else "time")):
            rows.append(FunnelRow(step, entered, dict(self._dropped[step].most_common())))
            entered = rows[-1].left
        return tuple(rows)


class Proof(NamedTuple):
    subject: str
    claim: str
    message: str


class Loser(NamedTuple):
    """A kernel that was tried, and fell at `step`."""

    kernel: Kernel
    estimate_us: float
    step: Step
    reason: str
    timing: Timing | None = None


@dataclass(frozen=True, slots=True)
class Finalist:
    """A kernel that is proved and compiled. `timing` is a measurement, and `estimate_us` is not."""

    kernel: Kernel
    estimate_us: float
    source: str = field(repr=False)
    spec: str = field(repr=False)
    proofs: tuple[Proof, ...] = field(repr=False)
    cubin: bytes = field(repr=False)
    registers: int
    plan: LaunchPlan
    timing: Timing | None = None

    @property
    def rank_us(self) -> float:
        """The finalists of one search are all timed, or none is."""
        return self.timing.median_us if self.timing else self.estimate_us

    def fallen(self, step: Step, reason: str) -> Loser:
        return Loser(self.kernel, self.estimate_us, step, reason, self.timing)


class Baseline(NamedTuple):
    name: str
    timing: Timing


@dataclass(frozen=True, slots=True)
class SearchResult:
    """`model` is the device of the estimates, and `gpu` the one of the timings, if any."""

    problem: Problem
    model: Device
    gpu: str | None
    funnel: tuple[FunnelRow, ...]
    winners: tuple[Finalist, ...]
    losers: tuple[Loser, ...]
    baseline: Baseline | None

    @property
    def is_timed(self) -> bool:
        return self.gpu is not None

    def ties_with_best(self, other: Finalist | Baseline) -> bool:
        best = self.winners[0]
        return bool(
            other is not best and best.timing and other.timing and best.timing.ties(other.timing)
        )

    def checked_shape(self, winner: Finalist) -> tuple[int, ...]:
        return (winner.kernel if self.is_timed else winner.kernel.reduced()).problem.shape
