"""What a search found, and what became of the other candidates."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.nvrtc import Build
from layoutsmt.cuda.plan import Plan
from layoutsmt.cuda.timing import Timing
from layoutsmt.hardware.devices import Device

Step = Literal["limits", "sizes", "estimate", "banks", "prove", "compile", "check", "time"]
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
        for step in STEPS if timed else STEPS[:-1]:
            rows.append(FunnelRow(step, entered, dict(self._dropped[step].most_common())))
            entered = rows[-1].left
        return tuple(rows)


@dataclass(frozen=True, slots=True)
class Finalist:
    """A kernel that is proved and compiled. `timing` is a measurement, and `estimate_us` is not."""

    kernel: Kernel
    build: Build
    claims: int
    plan: Plan
    estimate_us: float
    timing: Timing | None = None


class Baseline(NamedTuple):
    name: str
    timing: Timing


@dataclass(frozen=True, slots=True)
class Result:
    """`model` is the device of the estimates, and `gpu` the one of the timings, if any."""

    problem: Problem
    model: Device
    gpu: str | None
    funnel: tuple[FunnelRow, ...]
    winners: tuple[Finalist, ...]
    baseline: Baseline | None

    @property
    def is_timed(self) -> bool:
        return self.gpu is not None

    def checked_shape(self, winner: Finalist) -> tuple[int, ...]:
        return (winner.kernel if self.is_timed else winner.kernel.reduced()).problem.shape
