"""The values that pass between a search's steps, and the result that they add up to.

A `Candidate` becomes either a `CompiledKernel` or `Rejected`, and the `Funnel` counts the drops:

>>> funnel = Funnel(candidates=10)
>>> funnel.drop("sizes", "K is too short", 4)
>>> funnel.rows(is_timed=False)[1]
FunnelRow(step='sizes', entered=10, dropped={'K is too short': 4})
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from layoutsmt.codegen.kernel import GeneratedKernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.plan import LaunchPlan
from layoutsmt.cuda.timing import Timing
from layoutsmt.hardware.devices import Device

FunnelStep = Literal[
    "limits", "sizes", "estimate", "banks", "prove", "compile", "rank", "check", "time"
]


class FunnelRow(NamedTuple):
    """How many candidates entered a step, and how many it dropped for each reason."""

    step: FunnelStep
    entered: int
    dropped: Mapping[str, int]

    @property
    def left(self) -> int:
        return self.entered - sum(self.dropped.values())


class Funnel:
    """Counts the candidates that each step drops."""

    def __init__(self, candidates: int) -> None:
        self._candidates = candidates
        self._dropped = {step: Counter[str]() for step in get_args(FunnelStep)}

    def drop(self, step: FunnelStep, reason: str, count: int = 1) -> None:
        if count:
            self._dropped[step][reason] += count

    def rows(self, *, is_timed: bool) -> tuple[FunnelRow, ...]:
        rows, entered = [], self._candidates
        for step in (x for x in self._dropped if x != ("rank" if is_timed else "time")):
            rows.append(FunnelRow(step, entered, dict(self._dropped[step].most_common())))
            entered = rows[-1].left
        return tuple(rows)


class Failure(NamedTuple):
    """What a step returns for a kernel that does not pass it."""

    reason: str


class Proof(NamedTuple):
    subject: str
    claim: str
    message: str


class GeneratedCode(NamedTuple):
    shared_bytes: int
    source: str
    spec: str


class Binary(NamedTuple):
    registers: int
    cubin: bytes


class Baseline(NamedTuple):
    name: str
    timing: Timing


class FinalTimes(NamedTuple):
    """The final round's times, interleaved. `skipped` says why a library has no baseline."""

    timings: tuple[Timing, ...]
    baselines: tuple[Baseline, ...]
    skipped: Mapping[str, str]


class GpuModel(NamedTuple):
    """A kind of GPU. Times are compared only between GPUs that agree in every field."""

    name: str
    arch: str
    multiprocessors: int
    torch: str | None


@dataclass(frozen=True)
class Candidate:
    """A point of the search space. `estimate_us` is the cost model's, and is never measured."""

    kernel: GeneratedKernel = field(repr=False)
    estimate_us: float
    timing: Timing | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def config(self) -> dict[str, Any]:
        return asdict(self.kernel.config)

    @property
    def time_us(self) -> float | None:
        """The measured median, or None if no GPU timed the kernel."""
        return self.timing.median_us if self.timing else None

    @property
    def rank_us(self) -> float:
        """The key that orders a search's finalists, of which all are timed or none is."""
        return self.timing.median_us if self.timing else self.estimate_us

    def reject(self, step: FunnelStep, reason: str) -> "Rejected":
        return Rejected(self.kernel, self.estimate_us, step, reason, timing=self.timing)


@dataclass(frozen=True)
class Rejected(Candidate):
    """A candidate that had a trial, and was dropped at `step`."""

    step: FunnelStep
    reason: str


@dataclass(frozen=True)
class CompiledKernel(Candidate):
    """A candidate that is proved and compiled. `source` is its CUDA, and `spec` its claims."""

    registers: int
    cubin: bytes = field(repr=False)
    source: str = field(repr=False)
    spec: str = field(repr=False)
    proofs: tuple[Proof, ...] = field(repr=False)
    plan: LaunchPlan = field(repr=False)


class SearchProgress(NamedTuple):
    """Says that `done` of `total` candidates have passed the current activity."""

    problem: Problem
    activity: str
    done: int
    total: int


@dataclass(frozen=True)
class SearchResult:
    """What a search found for one problem, best first. As a path, it stands for its `folder`.

    With `buckets`, the winners are the best of each bucket, and only a bucket has a funnel.
    """

    problem: Problem
    estimated_for: Device = field(repr=False)
    gpu: str | None
    """The name of the GPU that checked and timed the winners, if one did."""
    winners: tuple[CompiledKernel, ...]
    funnel: tuple[FunnelRow, ...] = field(default=(), repr=False)
    rejected: tuple[Rejected, ...] = field(default=(), repr=False)
    baseline: Baseline | None = None
    idle_gpus: tuple[GpuModel, ...] = field(default=(), repr=False)
    buckets: tuple["SearchResult", ...] = field(default=(), repr=False)
    folder: Path = Path()

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def candidates(self) -> int:
        return sum(x.funnel[0].entered for x in self.buckets or [self])

    @property
    def is_timed(self) -> bool:
        return self.gpu is not None

    def ties_with_best(self, other: Candidate | Baseline) -> bool:
        best = self.winners[0]
        return bool(
            other is not best and best.timing and other.timing and best.timing.ties(other.timing)
        )
