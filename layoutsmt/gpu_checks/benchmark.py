"""Runs a benchmark within its time budget: smoke tests, a calibration, and then each problem.

The report is whole after every step, and sets the speedups against each family's target.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

from layoutsmt.autotune.candidates import require_candidates
from layoutsmt.autotune.results import Baseline, Rejected
from layoutsmt.autotune.settings import OUT_OF_TIME, Budget, Rounds, SearchSettings
from layoutsmt.autotune.timing import with_gpu
from layoutsmt.autotune.tuner import Tuner
from layoutsmt.autotune.workload import NamedProblems
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.compile import nvrtc_version
from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.gpu_checks.calibrate import Calibration, calibrate_fully, calibrate_smoke
from layoutsmt.gpu_checks.smoke_tests import (
    FAILURES,
    StepStatus,
    run_test,
    smoke_tests,
    wrong_trials,
)
from layoutsmt.hardware.devices import Device

# Of the time that is left, a step plans with the first share, and is cut off at the second.
_TESTS_SHARES = 0.25, 0.5
_PROBLEMS_SHARES = 0.9, 1
_CALIBRATION_SHARE = 0.25
_TEST_TRIALS = 3
# The hang deadline can be short, since a smoke test's kernel takes microseconds.
_TEST_DEADLINE_S = 10
# A tensor-core kernel takes longer to prove, to compile and to check, and Triton autotunes its own.
_TENSOR_CORE_WEIGHT = 3


class Measurement(NamedTuple):
    """A problem's winner, timed beside its `baselines`, of which the fastest comes first."""

    name: str
    problem: Problem
    kernel: str
    trials: int
    timing: Timing
    baselines: Sequence[Baseline]
    skipped_baselines: Mapping[str, str]

    @property
    def speedup(self) -> float | None:
        return next((x.timing.median_us / self.timing.median_us for x in self.baselines), None)

    def as_json(self) -> dict[str, Any]:
        def times(timing: Timing) -> dict[str, float]:
            return {"time_us": timing.median_us, "spread_us": timing.spread_us}

        return {
            "name": self.name,
            "family": self.problem.family,
            "problem": self.problem.as_json(),
            "kernel": self.kernel,
            "trials": self.trials,
            **times(self.timing),
            "peer": self.baselines[0].name if self.baselines else None,
            "peer_us": self.baselines[0].timing.median_us if self.baselines else None,
            "speed": self.speedup,
            "peers": [{"name": x.name, **times(x.timing)} for x in self.baselines],
            "skipped_peers": dict(self.skipped_baselines),
        }


class FamilySpeedup(NamedTuple):
    """A family's speedups. `is_met` is None in a smoke run, or if a problem has no speedup."""

    family: str
    compared: int
    problems: int
    mean: float | None = None
    best: float | None = None
    is_met: bool | None = None


@dataclass
class BenchmarkReport:
    """What has been found so far. The `mishaps` are the steps after the tests that did not pass."""

    device: str
    problems: NamedProblems
    is_smoke: bool
    tests: list[StepStatus] = field(default_factory=list)
    results: list[Measurement] = field(default_factory=list)
    mishaps: list[StepStatus] = field(default_factory=list)
    calibration: Calibration | None = None

    def standings(self) -> Iterator[FamilySpeedup]:
        for family, problems in Counter(x.family for x, _ in self.problems.values()).items():
            found = (x.speedup for x in self.results if x.problem.family == family)
            if not (speedups := [x for x in found if x is not None]):
                yield FamilySpeedup(family, 0, problems)
                continue
            mean, best = prod(speedups) ** (1 / len(speedups)), max(speedups)
            target, is_judged = FAMILIES[family].target, len(speedups) == problems
            is_met = mean >= target.mean and best > target.best
            verdict = is_met if is_judged and not self.is_smoke else None
            yield FamilySpeedup(family, len(speedups), problems, mean, best, verdict)

    def as_json(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "nvrtc": nvrtc_version(),
            "smoke": self.is_smoke,
            "complete": len(self.results) == len(self.problems),
            "targets": [
                x._asdict() | {"target": FAMILIES[x.family].target._asdict()}
                for x in self.standings()
            ],
            "results": [x.as_json() for x in self.results],
            "mishaps": [x._asdict() for x in self.mishaps],
            "tests": [x._asdict() for x in self.tests],
            "calibration": self.calibration.as_json() if self.calibration else None,
        }


class BenchmarkSettings(NamedTuple):
    tests: NamedProblems
    libraries: Sequence[str]
    trials: int
    rounds: Rounds
    calibrate: Callable[[Gpu], Calibration]


def full_settings(trials: int, device: Device) -> BenchmarkSettings:
    names = dict.fromkeys(name for family in FAMILIES.values() for name in family.baselines)
    libraries = [name for name in names if name != "numpy"]
    return BenchmarkSettings(smoke_tests(device), libraries, trials, Rounds(), calibrate_fully)


def smoke_settings(trials: int, device: Device) -> BenchmarkSettings:
    """Takes only the tiny tests, and adds a baseline that is always there."""
    libraries = *full_settings(trials, device).libraries, "numpy"
    tests, rounds = smoke_tests(device, only_tiny=True), Rounds(warmup=1, timed=2)
    return BenchmarkSettings(tests, libraries, min(trials, 2), rounds, calibrate_smoke)


def run_benchmark(
    tuner: Tuner,
    report: BenchmarkReport,
    settings: BenchmarkSettings,
    budget: Budget,
    on_failure: Callable[[str, Rejected], None],
) -> Iterator[StepStatus | Measurement | Calibration]:
    """Fills in the report, and yields each entry once it is there.

    `on_failure` gets a test's or problem's name and its failed trial, without waiting for the rest.
    """
    for problem, limits in report.problems.values():
        require_candidates(problem, limits, tuner.workers.device)
    planned, cutoff = map(budget.part, _TESTS_SHARES)
    trials, untimed = min(settings.trials, _TEST_TRIALS), Rounds(warmup=0, timed=1)
    search = SearchSettings(1, trials, libraries=(), cutoff=cutoff, deadline_s=_TEST_DEADLINE_S)
    for name, (problem, limits) in settings.tests.items():
        own = search._replace(limits=limits, on_failure=partial(on_failure, name), rounds=untimed)
        skipped = [StepStatus(name, "skipped", OUT_OF_TIME)]
        for status in skipped if planned.is_spent else run_test(tuner, name, problem, own):
            report.tests.append(status)
            yield status

    measurer = tuner.measurer(SearchSettings(cutoff=budget.part(_CALIBRATION_SHARE)))
    try:
        report.calibration = measurer.run(with_gpu, settings.calibrate)
    except FAILURES as error:
        report.mishaps.append(StepStatus.of_error("calibration", error))
    yield report.calibration or report.mishaps[-1]

    planned, cutoff = map(budget.part, _PROBLEMS_SHARES)
    search = SearchSettings(1, settings.trials, libraries=(), cutoff=cutoff, rounds=settings.rounds)
    weights = [_TENSOR_CORE_WEIGHT if x.flops else 1 for x, _ in report.problems.values()]
    for place, (name, (problem, limits)) in enumerate(report.problems.items()):
        share = planned.part(weights[place] / sum(weights[place:]))
        own = search._replace(limits=limits, on_failure=partial(on_failure, name), budget=share)
        for entry in _measure(tuner, name, problem, own, settings.libraries):
            if isinstance(entry, Measurement):
                report.results.append(entry)
            else:
                report.mishaps.append(entry)
            yield entry


def _measure(
    tuner: Tuner, name: str, problem: Problem, settings: SearchSettings, libraries: Sequence[str]
) -> Iterator[StepStatus | Measurement]:
    if settings.budget.is_spent:
        yield StepStatus(name, "skipped", OUT_OF_TIME)
        return
    try:
        result = tuner.search(problem, settings)
        # The winner is timed anew, since the least of many noisy times flatters it.
        final = tuner.measurer(settings).compare(result.winners, libraries)
        if not (timing := final.ranking[0].timing if final.ranking else None):
            raise InternalError(f"the winner's last timing ended in {final.rejected[0].reason}")
    except (InternalError, LayoutError) as error:
        is_bug = isinstance(error, InternalError)
        yield StepStatus(name, "failed" if is_bug else "skipped", str(error))
        return
    kernel, trials = result.winners[0].name, result.funnel[-1].entered
    yield Measurement(name, problem, kernel, trials, timing, final.baselines, final.skipped)
    if wrong := wrong_trials(result):
        yield StepStatus(name, "failed", wrong)
