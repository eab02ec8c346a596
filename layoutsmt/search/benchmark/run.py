"""Runs a benchmark's steps within its time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from layoutsmt.calibration.report import Calibration
from layoutsmt.calibration.run import calibrate_fully, calibrate_smoke
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.driver import Gpu
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.search.bench import with_gpu
from layoutsmt.search.benchmark.report import Measurement, Outcome, Report
from layoutsmt.search.benchmark.tests import FAILURES, run_tests, wrong_trials
from layoutsmt.search.budget import Budget
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.limits import Limits
from layoutsmt.search.peers import GPU_LIBRARIES, NUMPY
from layoutsmt.search.peers.peer import Library
from layoutsmt.search.screen import require_candidates
from layoutsmt.search.trials import Rounds
from layoutsmt.search.tuner import Request, Tuner
from layoutsmt.search.workload import read_workload

_TESTS_SHARE = 0.25
_TEST_TRIALS = 3
# A gemm takes longer to prove, to compile and to check, and Triton tunes itself on it.
_GEMM_WEIGHT = 3
_LATE = "the time ran out"


class Settings(NamedTuple):
    tests: Mapping[str, Problem]
    libraries: Sequence[Library]
    trials: int
    rounds: Rounds
    calibrate: Callable[[Gpu], Calibration]


def full_settings(trials: int) -> Settings:
    return Settings(_test_problems(), GPU_LIBRARIES, trials, Rounds(), calibrate_fully)


def smoke_settings(trials: int) -> Settings:
    """One tiny test of each family, and a peer that is always there."""
    tests = {name: x for name, x in _test_problems().items() if name.endswith("_tiny")}
    rounds = Rounds(warmup=1, timed=2)
    return Settings(tests, (*GPU_LIBRARIES, NUMPY), min(trials, 2), rounds, calibrate_smoke)


def run_benchmark(
    tuner: Tuner, report: Report, limits: Mapping[str, Limits], settings: Settings, budget: Budget
) -> Iterator[Outcome | Measurement | Calibration]:
    """Fills in the report, and yields each entry once it is there."""
    for name, problem in report.problems.items():
        require_candidates(problem, limits[name], tuner.site.device)
    for outcome in _tests(tuner, settings, budget.part(_TESTS_SHARE)):
        report.tests.append(outcome)
        yield outcome
    weights = [_GEMM_WEIGHT if x.flops else 1 for x in report.problems.values()]
    for place, (name, problem) in enumerate(report.problems.items()):
        share = budget.part(weights[place] / sum(weights[place:]))
        request = Request(1, settings.trials, share, limits[name], (), settings.rounds)
        for entry in _measured(tuner, name, problem, request, settings.libraries):
            if isinstance(entry, Measurement):
                report.results.append(entry)
            else:
                report.mishaps.append(entry)
            yield entry
    yield _calibrated(tuner, report, settings)


def _calibrated(tuner: Tuner, report: Report, settings: Settings) -> Outcome | Calibration:
    """It takes a few seconds, so it runs even when the time is spent."""
    assert tuner.measurer
    try:
        calibration: Calibration = tuner.measurer.run(with_gpu, settings.calibrate)
    except FAILURES as error:
        report.mishaps.append(Outcome("calibration", "failed", str(error)))
        return report.mishaps[-1]
    report.calibration = calibration
    return calibration


def _test_problems() -> dict[str, Problem]:
    """The families take turns, so that a shortage of time costs none of them all its tests."""
    jobs = read_workload(Path(__file__).with_name("tests.toml"))
    named = [(name, job.problems[0]) for name, job in jobs.items()]
    families = ([pair for pair in named if pair[1].family == family] for family in FAMILIES)
    return dict(filter(None, chain.from_iterable(zip_longest(*families))))


def _tests(tuner: Tuner, settings: Settings, budget: Budget) -> Iterator[Outcome]:
    for name, problem in settings.tests.items():
        if budget.is_spent:
            yield Outcome(name, "skipped", _LATE)
        else:
            yield from run_tests(tuner, name, problem, min(settings.trials, _TEST_TRIALS))


def _measured(
    tuner: Tuner, name: str, problem: Problem, request: Request, libraries: Sequence[Library]
) -> Iterator[Outcome | Measurement]:
    assert tuner.measurer
    if request.budget.is_spent:
        yield Outcome(name, "skipped", _LATE)
        return
    try:
        result = tuner.search(problem, request)
        # The winner is timed anew, since the least of many noisy times flatters it.
        timed, losers, peers, skipped = tuner.measurer.compare(
            result.winners, libraries, request.rounds
        )
        if not (timing := timed[0].timing if timed else None):
            raise InternalError(f"the winner's last timing ended in {losers[0].reason}")
    except (InternalError, LayoutError) as error:
        yield Outcome(name, "failed" if isinstance(error, InternalError) else "skipped", str(error))
        return
    kernel, trials = result.winners[0].kernel.name, result.funnel[-1].entered
    yield Measurement(name, problem, kernel, trials, timing, tuple(peers), skipped)
    if wrong := wrong_trials(result):
        yield Outcome(name, "failed", wrong)
