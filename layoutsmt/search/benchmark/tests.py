"""The GPU tests: small problems through the whole search, and their winners through `load`."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.cuda.driver import DriverError
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.runtime.loaded import LoadedKernel
from layoutsmt.runtime.loader import load
from layoutsmt.search.benchmark.report import Outcome
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.output import bucket_folder, write_buckets, write_result
from layoutsmt.search.peers.peer import UnavailableError
from layoutsmt.search.peers.torch_peers import TorchArrays
from layoutsmt.search.results import Result
from layoutsmt.search.trials import Rounds
from layoutsmt.search.tuner import Request, Tuner

_UNTIMED = Request(winners=1, libraries=(), rounds=Rounds(warmup=0, timed=1))
# Not every error of the driver is a kernel's fault, but none may cost the measurements.
FAILURES = (DriverError, InternalError, LayoutError)


def run_tests(tuner: Tuner, name: str, problem: Problem, trials: int) -> Iterator[Outcome]:
    try:
        result = tuner.search(problem, _UNTIMED._replace(trials=trials))
    except FAILURES as error:
        yield Outcome(name, "failed", str(error))
        return
    if wrong := wrong_trials(result):
        yield Outcome(name, "failed", wrong)
        return
    yield Outcome(name, "passed")
    assert tuner.measurer
    try:
        yield tuner.measurer.run(_load_test, f"{name}.load", result)
    except FAILURES as error:
        yield Outcome(f"{name}.load", "failed", str(error))


def wrong_trials(result: Result) -> str | None:
    """A search passes over a wrong kernel, but each one is a bug in the generator."""
    row = next(row for row in result.funnel if row.step == "check")
    wrong, reasons = row.entered - row.left, ", or ".join(row.dropped)
    return f"{wrong} of {row.entered} trials gave {reasons}" if wrong else None


def _load_test(name: str, result: Result) -> Outcome:
    try:
        arrays = TorchArrays()
        with tempfile.TemporaryDirectory(prefix="layoutsmt-") as folder:
            kernel, problem = _stored_and_loaded(result, Path(folder))
        reason = _call_and_replay(arrays, kernel, problem, result.winners[0].kernel.roundings)
    except UnavailableError as error:
        return Outcome(name, "skipped", f"it needs torch, but {error}")
    except Exception as error:  # Whatever torch or `load` raises, the timings can still be had.
        reason = f"{type(error).__name__}: {error}"
    return Outcome(name, "failed" if reason else "passed", reason)


def _stored_and_loaded(result: Result, folder: Path) -> tuple[LoadedKernel, Problem]:
    """With the problem to try it on, which for a kernel that can be a bucket has fewer rows."""
    problem, free = result.problem, result.winners[0].plan.free_size
    if not (free and isinstance(problem, Gemm)):
        write_result(result, folder)
        return load(folder), problem
    (bucket := bucket_folder(folder, problem.m)).mkdir()
    write_result(result, bucket)
    write_buckets([result], folder)
    return load(folder), replace(problem, m=free.limit // 3 // free.grain * free.grain or problem.m)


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
