"""The steps of a search that run on a GPU, in a worker that keeps the current problem's inputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import astuple, replace
from functools import cache
from importlib import metadata
from typing import NamedTuple, TypeVar

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.driver import Gpu, open_gpu
from layoutsmt.cuda.plan import Plan, Values
from layoutsmt.errors import LayoutError
from layoutsmt.runtime.plans import Json
from layoutsmt.search.cases import Case
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.peers import ready_peers
from layoutsmt.search.peers.peer import Library
from layoutsmt.search.trials import (
    Entrant,
    Rounds,
    arrays,
    explained,
    is_right,
    noise,
    output_of,
    time_together,
)

_T = TypeVar("_T")


class GpuModel(NamedTuple):
    """Times are compared only between GPUs that agree in all of this."""

    name: str
    arch: str
    multiprocessors: int
    torch: str | None


def describe() -> GpuModel | None:
    torch = None
    with suppress(metadata.PackageNotFoundError):
        torch = metadata.version("torch")
    gpu = open_gpu()
    return GpuModel(gpu.name, gpu.arch, gpu.multiprocessors, torch) if gpu else None


def with_gpu(work: Callable[[Gpu], _T]) -> _T:
    with _bench().gpu as gpu:
        return work(gpu)


def set_up(problem: Problem, plan: Plan) -> None:
    """numpy may take minutes over a large problem, which must not count against a kernel."""
    with explained(f"setting up {problem}"):
        _bench().take(problem, plan)


def trial(entrant: Entrant, rounds: Rounds) -> Json:
    bench = _bench()
    with explained("running a kernel"):
        if not all(is_right(bench.gpu, entrant, case) for case in bench.cases):
            return {"flaw": "a wrong result"}
        (timing,), _ = time_together(bench.gpu, [entrant], bench.noise, [], rounds)
    return {"flaw": None, "timing": astuple(timing)}


def final(entrants: Sequence[Entrant], libraries: Sequence[Library], rounds: Rounds) -> Json:
    """Times kernels that are known to be right, in turns with the peers that agree with them."""
    bench = _bench()
    with explained(f"timing {bench.problem}"):
        expected = output_of(bench.gpu, entrants[0], bench.noise)
        with ready_peers(libraries, bench.problem, bench.noise, expected) as (peers, skipped):
            launches = [peer.launch for peer in peers]
            ours, theirs = time_together(bench.gpu, entrants, bench.noise, launches, rounds)
    timed = [(peer.name, astuple(timing)) for peer, timing in zip(peers, theirs, strict=True)]
    return {"flaw": None, "timings": list(map(astuple, ours)), "peers": timed, "skipped": skipped}


class _Bench:
    """The inputs stay on the GPU from one trial to the next."""

    problem: Problem
    cases: Sequence[Case]
    noise: Values

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self._held = gpu, ExitStack()
        self._taken: object = None
        # Or the driver would destroy the context between two problems.
        gpu.__enter__()

    def take(self, problem: Problem, plan: Plan) -> None:
        if problem.as_json() != self._taken:
            self._taken = None
            self._held.close()
            self.problem, self.noise = problem, noise(plan)
            cases = FAMILIES[problem.family].cases(problem)
            # Working out a blank output takes far longer than copying one.
            self.cases = [replace(case, initial=case.blank_output()) for case in cases]
            # Later cases are uploaded one at a time, since together they may not fit.
            inputs = arrays(self.noise) + arrays(cases[0].inputs)
            self._held.enter_context(self.gpu.resident(*inputs))
            self._taken = problem.as_json()


@cache
def _bench() -> _Bench:
    if (gpu := open_gpu()) is None:
        raise LayoutError(
            "a worker cannot open the GPU; see that no other process has it to itself"
        )
    return _Bench(gpu)
