"""The GPU tests: small problems through the whole search, and their winners through `load`."""

import tempfile
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple, Self

from layoutsmt.autotune.candidates import Limits
from layoutsmt.autotune.measure import BASELINES_S, OutOfTimeError
from layoutsmt.autotune.output import bucket_folder, write_buckets, write_result
from layoutsmt.autotune.results import SearchResult
from layoutsmt.autotune.timing import Rounds
from layoutsmt.autotune.tuner import Request, Tuner
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.driver import DriverError
from layoutsmt.cuda.plan import FREE_SIZE
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import TorchArrays, UnavailableError
from layoutsmt.hardware.devices import Device
from layoutsmt.runtime.load import LoadedKernel, load

_UNTIMED = Rounds(warmup=0, timed=1)
# Not every error of the driver is a kernel's fault, but none may cost the measurements.
FAILURES = (DriverError, InternalError, LayoutError)

Verdict = Literal["passed", "failed", "skipped"]


class Outcome(NamedTuple):
    name: str
    verdict: Verdict
    reason: str | None = None

    @classmethod
    def of_error(cls, name: str, error: Exception) -> Self:
        return cls(name, "skipped" if isinstance(error, OutOfTimeError) else "failed", str(error))


class GpuTest(NamedTuple):
    problem: Problem
    limits: Limits


def gpu_tests(device: Device, only_tiny: bool = False) -> dict[str, GpuTest]:
    """The families take turns, so that a shortage of time costs none of them all its tests."""
    by_family = (
        [
            (name, GpuTest(x.problem, Limits.of(x.limits, family.configs)))
            for name, x in family.smoke_tests(device).items()
            if x.is_tiny or not only_tiny
        ]
        for family in FAMILIES.values()
    )
    return dict(filter(None, chain.from_iterable(zip_longest(*by_family))))


def run_test(tuner: Tuner, name: str, test: GpuTest, request: Request) -> Iterator[Outcome]:
    """The outcome of its search and, if that passes, of its winner's `load`."""
    measurer = tuner.measurer
    assert measurer
    request = request._replace(winners=1, limits=test.limits, libraries=(), rounds=_UNTIMED)
    try:
        result = tuner.search(test.problem, request)
        if wrong := wrong_trials(result):
            raise InternalError(wrong)
        yield Outcome(name, "passed")
        name += ".load"
        # Importing torch may take longer than a test is allowed.
        if absence := measurer.run(_torch_absence, extra_s=BASELINES_S):
            yield Outcome(name, "skipped", f"it needs torch, but {absence}")
            return
        measurer.run(_load_test, result)
        yield Outcome(name, "passed")
    except FAILURES as error:
        yield Outcome.of_error(name, error)


def wrong_trials(result: SearchResult) -> str | None:
    """A search passes over a wrong kernel, but each one is a bug in the generator."""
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
        flaw = _call_and_replay(TorchArrays(), kernel, problem, result.winners[0].kernel.roundings)
    except Exception as error:  # Whatever torch or `load` raises, the timings can still be had.
        flaw = f"{type(error).__name__}: {error}"
    if flaw:
        raise InternalError(flaw)


def _stored_and_loaded(result: SearchResult, folder: Path) -> tuple[LoadedKernel, Problem]:
    """With the problem to try it on, which for a kernel that can be a bucket has fewer rows."""
    problem, free = result.problem, result.winners[0].plan.free_size
    if not free:
        write_result(result, folder)
        return load(folder), problem
    (bucket := bucket_folder(folder, free.limit)).mkdir()
    write_result(result, bucket)
    write_buckets([result], folder)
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
