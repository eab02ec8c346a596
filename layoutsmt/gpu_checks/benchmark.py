"""Runs a benchmark's steps within its time.

What a benchmark has found so far, and how that stands against the targets.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

from layoutsmt.autotune.budget import LATE, Budget
from layoutsmt.autotune.candidates import Limits, require_candidates
from layoutsmt.autotune.measure import with_gpu
from layoutsmt.autotune.results import Baseline, Loser
from layoutsmt.autotune.timing import Rounds
from layoutsmt.autotune.tuner import Request, Tuner
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.compile import nvrtc_version
from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.gpu_checks.calibrate import Calibration, calibrate_fully, calibrate_smoke
from layoutsmt.gpu_checks.smoke_tests import (
    FAILURES,
    GpuTest,
    Outcome,
    gpu_tests,
    run_test,
    wrong_trials,
)
from layoutsmt.hardware.devices import Device


class Measurement(NamedTuple):
    """`baselines` are fastest first."""

    name: str
    problem: Problem
    kernel: str
    trials: int
    timing: Timing
    baselines: tuple[Baseline, ...]
    skipped_baselines: Mapping[str, str]

    @property
    def speed(self) -> float | None:
        """As a multiple of the fastest baseline's."""
        return (
            self.baselines[0].timing.median_us / self.timing.median_us if self.baselines else None
        )


class Standing(NamedTuple):
    """`is_met` is None unless each of the family's problems has been timed beside a baseline."""

    family: str
    compared: int
    problems: int
    mean: float | None
    best: float | None
    is_met: bool | None


@dataclass
class Report:
    device: str
    problems: Mapping[str, Problem]
    is_smoke: bool
    tests: list[Outcome] = field(default_factory=list)
    results: list[Measurement] = field(default_factory=list)
    mishaps: list[Outcome] = field(default_factory=list)
    calibration: Calibration | None = None

    @property
    def failures(self) -> list[Outcome]:
        return [x for x in (*self.tests, *self.mishaps) if x.verdict == "failed"]

    def standings(self) -> list[Standing]:
        families = dict.fromkeys(problem.family for problem in self.problems.values())
        return list(map(self._standing, families))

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
            "results": list(map(_result, self.results)),
            "mishaps": [x._asdict() for x in self.mishaps],
            "tests": [x._asdict() for x in self.tests],
            "calibration": self.calibration.as_json() if self.calibration else None,
        }

    def _standing(self, family: str) -> Standing:
        problems = sum(problem.family == family for problem in self.problems.values())
        speeds = [
            x.speed for x in self.results if x.problem.family == family and x.speed is not None
        ]
        if not speeds:
            return Standing(family, 0, problems, None, None, None)
        mean, best, target = prod(speeds) ** (1 / len(speeds)), max(speeds), FAMILIES[family].target
        is_met = mean >= target.mean and best > target.best
        is_judged = len(speeds) == problems and not self.is_smoke
        return Standing(family, len(speeds), problems, mean, best, is_met if is_judged else None)


def _result(result: Measurement) -> dict[str, Any]:
    fastest = next(iter(result.baselines), None)
    return {
        "name": result.name,
        "family": result.problem.family,
        "problem": result.problem.as_json(),
        "kernel": result.kernel,
        "trials": result.trials,
        **_time(result.timing),
        "peer": fastest.name if fastest else None,
        "peer_us": fastest.timing.median_us if fastest else None,
        "speed": result.speed,
        "peers": [{"name": x.name, **_time(x.timing)} for x in result.baselines],
        "skipped_peers": dict(result.skipped_baselines),
    }


def _time(timing: Timing) -> dict[str, float]:
    return {"time_us": timing.median_us, "spread_us": timing.spread_us}


# Of the time that is left, a step plans with the first share, and is cut off at the second.
_TESTS_SHARES = 0.25, 0.5
_PROBLEMS_SHARES = 0.9, 1
_CALIBRATION_SHARE = 0.25
_TEST_TRIALS = 3
# A test's kernel takes microseconds.
_TEST_DEADLINE_S = 10
# A tensor-core kernel takes longer to prove, to compile and to check, and Triton autotunes its own.
_TENSOR_CORE_WEIGHT = 3


class Settings(NamedTuple):
    tests: Mapping[str, GpuTest]
    libraries: Sequence[str]
    trials: int
    rounds: Rounds
    calibrate: Callable[[Gpu], Calibration]


def _gpu_libraries() -> list[str]:
    names = dict.fromkeys(name for family in FAMILIES.values() for name in family.baselines)
    return [name for name in names if name != "numpy"]


def full_settings(trials: int, device: Device) -> Settings:
    return Settings(gpu_tests(device), _gpu_libraries(), trials, Rounds(), calibrate_fully)


def smoke_settings(trials: int, device: Device) -> Settings:
    """The tiny tests, and a baseline that is always there."""
    tests = gpu_tests(device, only_tiny=True)
    rounds = Rounds(warmup=1, timed=2)
    return Settings(tests, (*_gpu_libraries(), "numpy"), min(trials, 2), rounds, calibrate_smoke)


def run_benchmark(
    tuner: Tuner,
    report: Report,
    limits: Mapping[str, Limits],
    settings: Settings,
    budget: Budget,
    on_failure: Callable[[str, Loser], None],
) -> Iterator[Outcome | Measurement | Calibration]:
    """Fills in the report, and yields each entry once it is there.

    `on_failure` gets a test's or problem's name and its failed trial, without waiting for the rest.
    """
    for name, problem in report.problems.items():
        require_candidates(problem, limits[name], tuner.site.device)
    for outcome in _tests(tuner, settings, budget, on_failure):
        report.tests.append(outcome)
        yield outcome
    yield _calibrated(tuner.limited(budget.part(_CALIBRATION_SHARE)), report, settings)
    planned, cutoff = map(budget.part, _PROBLEMS_SHARES)
    weights = [_TENSOR_CORE_WEIGHT if x.flops else 1 for x in report.problems.values()]
    for place, (name, problem) in enumerate(report.problems.items()):
        share = planned.part(weights[place] / sum(weights[place:]))
        failed = partial(on_failure, name)
        request = Request(1, settings.trials, share, limits[name], (), failed, settings.rounds)
        for entry in _measured(tuner.limited(cutoff), name, problem, request, settings.libraries):
            if isinstance(entry, Measurement):
                report.results.append(entry)
            else:
                report.mishaps.append(entry)
            yield entry


def _tests(
    tuner: Tuner, settings: Settings, budget: Budget, on_failure: Callable[[str, Loser], None]
) -> Iterator[Outcome]:
    planned, cutoff = map(budget.part, _TESTS_SHARES)
    tuner, trials = tuner.limited(cutoff, _TEST_DEADLINE_S), min(settings.trials, _TEST_TRIALS)
    for name, test in settings.tests.items():
        if planned.is_spent:
            yield Outcome(name, "skipped", LATE)
        else:
            request = Request(trials=trials, on_failure=partial(on_failure, name))
            yield from run_test(tuner, name, test, request)


def _calibrated(tuner: Tuner, report: Report, settings: Settings) -> Outcome | Calibration:
    assert tuner.measurer
    try:
        calibration: Calibration = tuner.measurer.run(with_gpu, settings.calibrate)
    except FAILURES as error:
        report.mishaps.append(Outcome.of_error("calibration", error))
        return report.mishaps[-1]
    report.calibration = calibration
    return calibration


def _measured(
    tuner: Tuner, name: str, problem: Problem, request: Request, libraries: Sequence[str]
) -> Iterator[Outcome | Measurement]:
    assert tuner.measurer
    if request.budget.is_spent:
        yield Outcome(name, "skipped", LATE)
        return
    try:
        result = tuner.search(problem, request)
        # The winner is timed anew, since the least of many noisy times flatters it.
        timed, losers, baselines, skipped = tuner.measurer.compare(
            result.winners, libraries, request.rounds
        )
        if not (timing := timed[0].timing if timed else None):
            raise InternalError(f"the winner's last timing ended in {losers[0].reason}")
    except (InternalError, LayoutError) as error:
        yield Outcome(name, "failed" if isinstance(error, InternalError) else "skipped", str(error))
        return
    kernel, trials = result.winners[0].kernel.name, result.funnel[-1].entered
    yield Measurement(name, problem, kernel, trials, timing, tuple(baselines), skipped)
    if wrong := wrong_trials(result):
        yield Outcome(name, "failed", wrong)
