"""The benchmark's smoke tests: each searches a small problem, and calls its winner from torch."""

import tempfile
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple, Self

from layoutsmt.autotune.measure import BASELINES_S, OutOfTimeError
from layoutsmt.autotune.output import bucket_folder, write_buckets, write_result
from layoutsmt.autotune.results import SearchResult
from layoutsmt.autotune.settings import SearchSettings
from layoutsmt.autotune.tuner import Tuner
from layoutsmt.autotune.workload import NamedProblems, read_limits
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.calls import DriverError
from layoutsmt.cuda.plan import FREE_SIZE
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import TorchArrays, UnavailableError
from layoutsmt.hardware.devices import Device
from layoutsmt.runtime.load import LoadedKernel, load

# The errors that fail one step and not the run, so that the other measurements are not lost.
FAILURES = (DriverError, InternalError, LayoutError)


class StepStatus(NamedTuple):
    """How a test, the calibration or a problem ended."""

    name: str
    verdict: Literal["passed", "failed", "skipped"]
    reason: str | None = None

    @classmethod
    def of_error(cls, name: str, error: Exception) -> Self:
        return cls(name, "skipped" if isinstance(error, OutOfTimeError) else "failed", str(error))


def smoke_tests(device: Device, only_tiny: bool = False) -> NamedProblems:
    """Lists the families' tests in turns, so that a shortage of time costs none all its tests."""
    by_family = (
        [
            (name, (x.problem, read_limits(family, x.limits)))
            for name, x in family.smoke_tests(device).items()
            if x.is_tiny or not only_tiny
        ]
        for family in FAMILIES.values()
    )
    return dict(filter(None, chain.from_iterable(zip_longest(*by_family))))


def run_test(
    tuner: Tuner, name: str, problem: Problem, settings: SearchSettings
) -> Iterator[StepStatus]:
    """Yields the status of the search and, if that passes, of loading and calling its winner."""
    measurer = tuner.measurer(settings)
    try:
        result = tuner.search(problem, settings)
        if wrong := wrong_trials(result):
            raise InternalError(wrong)
        yield StepStatus(name, "passed")
        name += ".load"
        # Importing torch may take longer than a test is allowed.
        if absence := measurer.run(_torch_absence, extra_s=BASELINES_S):
            yield StepStatus(name, "skipped", f"it needs torch, but {absence}")
            return
        measurer.run(_load_test, result)
        yield StepStatus(name, "passed")
    except FAILURES as error:
        yield StepStatus.of_error(name, error)


def wrong_trials(result: SearchResult) -> str | None:
    """Counts the wrong kernels. A search passes over them, but each is a bug in the generator."""
    row = next(row for row in result.funnel if row.step == "check")
    wrong, reasons = row.entered - row.left, ", or ".join(row.dropped)
    return f"{wrong} of {row.entered} trials gave {reasons}" if wrong else None


def _torch_absence() -> str | None:
    try:
        TorchArrays()
    except UnavailableError as error:
        return str(error)
    return None


def _load_test(result: SearchResult) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix="layoutsmt-") as folder:
            kernel, problem = _stored_and_loaded(result, Path(folder))
        failure = _call_and_replay(
            TorchArrays(), kernel, problem, result.winners[0].kernel.roundings
        )
    except Exception as error:  # Whatever torch or `load` raises, the timings can still be had.
        failure = f"{type(error).__name__}: {error}"
    if failure:
        raise InternalError(failure)


def _stored_and_loaded(result: SearchResult, folder: Path) -> tuple[LoadedKernel, Problem]:
    """Writes and loads a result. Returns it with a problem to try, of fewer rows if it may be."""
    problem, free = result.problem, result.winners[0].plan.free_size
    if not free:
        return load(write_result(result, folder)), problem
    write_buckets([write_result(result, bucket_folder(folder, problem))], folder)
    smaller = {FREE_SIZE: free.limit // 3 // free.grain * free.grain or free.limit}
    return load(folder), FAMILIES[problem.family].problem(**problem.options() | smaller)


def _call_and_replay(
    arrays: TorchArrays, kernel: LoadedKernel, problem: Problem, roundings: int
) -> str | None:
    case, cuda = FAMILIES[problem.family].cases(problem)[0].allowing(roundings), arrays.torch.cuda
    inputs, blank = arrays.upload_all(case.inputs), case.blank_output()
    first = kernel(**inputs, out=arrays.upload(blank) if problem.reads_output else None)
    if not case.accepts(arrays.download(first, problem.output)):
        return "a call gave a wrong result"
    out, graph = arrays.upload(blank), cuda.CUDAGraph()
    with cuda.graph(graph):
        kernel(**inputs, out=out)
    if arrays.download(out, problem.output).tobytes() != blank.tobytes():
        return "a call ran while it was being captured"
    graph.replay()
    is_right = case.accepts(arrays.download(out, problem.output))
    return None if is_right else "a captured graph gave a wrong result"
