"""Has kernels checked and timed in GPU workers, and blames those that hang, fault or are wrong.

The steps of a search that run on a GPU, in a worker that keeps the current problem's inputs.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple, TypeVar

from layoutsmt.autotune.budget import ENDLESS, LATE, Budget
from layoutsmt.autotune.results import Baseline, Finalist, Loser
from layoutsmt.autotune.store import Key, Store, release
from layoutsmt.autotune.timing import (
    Entrant,
    KernelFaultError,
    Rounds,
    arrays,
    explained,
    is_right,
    noise,
    output_of,
    time_together,
)
from layoutsmt.autotune.workers.base import HangError, LostError, Pool, T, Worker
from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.compile import nvrtc_version
from layoutsmt.cuda.driver import Gpu, open_gpu
from layoutsmt.cuda.plan import Json, LaunchPlan, Values, plan_to_json
from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import ready_baselines
from layoutsmt.families.reference import Case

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


def set_up(problem: Problem, plan: LaunchPlan) -> None:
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


def final(entrants: Sequence[Entrant], libraries: Sequence[str], rounds: Rounds) -> Json:
    """Times kernels known to be right, in turns with the baselines that agree with them."""
    bench = _bench()
    known = FAMILIES[bench.problem.family].baselines
    builders = {name: known[name] for name in libraries if name in known}
    with explained(f"timing {bench.problem}"):
        expected = output_of(bench.gpu, entrants[0], bench.noise)
        with ready_baselines(builders, bench.problem, bench.noise, expected) as (ready, skipped):
            launches = [x.launch for x in ready]
            ours, theirs = time_together(bench.gpu, entrants, bench.noise, launches, rounds)
    timed = [(x.name, astuple(timing)) for x, timing in zip(ready, theirs, strict=True)]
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

    def take(self, problem: Problem, plan: LaunchPlan) -> None:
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


_SHORT = Rounds(warmup=2, timed=5)
# Importing torch, and Triton's tuning of its own kernel.
BASELINES_S = 120
# A design's kernels share their barriers and loops, so after this many hangs in a row the rest
# would only spend a deadline each.
_MAX_HANGS = 3
_HANG = {"flaw": "a hang"}
ABANDONED = f"its design hung {_MAX_HANGS} times in a row"


class OutOfTimeError(LayoutError):
    """The work was cut off, which says nothing about a kernel."""

    def __init__(self) -> None:
        super().__init__(LATE)


class Comparison(NamedTuple):
    """All are fastest first. `skipped` says why each other library has no time."""

    timed: Sequence[Finalist]
    losers: Sequence[Loser] = ()
    baselines: Sequence[Baseline] = ()
    skipped: Mapping[str, str] = {}


@dataclass(frozen=True)
class Measurer:
    """Every worker of `gpus` has a GPU of one `model`. `deadline_s` is for one kernel.

    Whatever is still on a GPU at the `cutoff` is stopped.
    """

    store: Store
    gpus: Pool
    model: GpuModel
    deadline_s: float
    cutoff: Budget = ENDLESS
    _hangs: Counter[type[Kernel]] = field(default_factory=Counter)

    def has_abandoned(self, kernel: Kernel) -> bool:
        return self._hangs[type(kernel)] >= _MAX_HANGS

    def trial(self, finalist: Finalist, rounds: Rounds) -> Finalist | Loser:
        """Checks it at full size, and times it briefly."""
        rounds = min(rounds, _SHORT)
        found = self._outcome("trial", [finalist], trial, _entrant(finalist), rounds, on=rounds)
        if found["flaw"]:
            return finalist.fallen("check", found["flaw"])
        return replace(finalist, timing=Timing(*found["timing"]))

    def compare(
        self, finalists: Sequence[Finalist], libraries: Sequence[str], rounds: Rounds
    ) -> Comparison:
        """Times them in turns. If that fails, each has a round alone, to find the culprit."""
        found = self._final(finalists, libraries, rounds)
        if not found["flaw"]:
            return _comparison(finalists, found)
        flaws = [(x, self._final([x], (), rounds)["flaw"]) for x in finalists]
        losers = [x.fallen("check", flaw) for x, flaw in flaws if flaw]
        if not (rest := [x for x, flaw in flaws if not flaw]):
            return Comparison((), losers)
        if losers:
            others = self.compare(rest, libraries, rounds)
            return others._replace(losers=[*losers, *others.losers])
        if libraries:
            skipped = dict.fromkeys(
                libraries, f"timing beside the baselines ended in {found['flaw']}"
            )
            return self.compare(rest, (), rounds)._replace(skipped=skipped)
        return Comparison((), [x.fallen("check", found["flaw"]) for x in rest])

    def run(self, function: Callable[..., T], *args: Any, extra_s: float = 0) -> T:
        """Other work for a GPU, which must raise if it fails."""
        with self.gpus.borrowed() as worker:
            try:
                return self._call(worker, function, *args, deadline_s=self.deadline_s + extra_s)
            except HangError:
                raise InternalError("it hung") from None
            except LostError:
                raise InternalError("it crashed") from None

    def _call(self, worker: Worker, function: Callable[..., T], *args: Any, deadline_s: float) -> T:
        """A worker whose call fails is replaced: after a fault, so would its every later call."""
        if (allowed_s := min(deadline_s, self.cutoff.left_s)) <= 0:
            raise OutOfTimeError
        try:
            return worker.run(
                function, *args, deadline_s=None if math.isinf(allowed_s) else allowed_s
            )
        except Exception as error:
            worker.reset()
            if isinstance(error, HangError) and allowed_s < deadline_s:
                raise OutOfTimeError from None
            raise

    def _final(
        self, finalists: Sequence[Finalist], libraries: Sequence[str], rounds: Rounds
    ) -> Json:
        args = list(map(_entrant, finalists)), libraries, rounds
        on = rounds, list(libraries), self.model.torch
        return self._outcome(
            "final", finalists, final, *args, on=on, extra_s=BASELINES_S * bool(libraries)
        )

    def _outcome(
        self,
        kind: str,
        finalists: Sequence[Finalist],
        step: Callable[..., Json],
        *args: Any,
        on: object,
        extra_s: float = 0,
    ) -> Json:
        first, deadline_s = finalists[0], self.deadline_s * len(finalists) + extra_s
        problem, design = first.kernel.problem, type(first.kernel)

        def run(worker: Worker) -> Json:
            # Asked only now, since many trials may have been waiting for this worker.
            if kind == "trial" and self.has_abandoned(first.kernel):
                raise _AbandonedError
            try:
                self._call(worker, set_up, problem, first.plan, deadline_s=math.inf)
            except (LostError, KernelFaultError):
                raise _SetUpLostError from None
            try:
                found = self._call(worker, step, *args, deadline_s=deadline_s)
            except KernelFaultError as error:
                found = {"flaw": f"a fault: {error.code}"}
            except HangError:
                found = _HANG
            return counted(found)

        def counted(found: Json) -> Json:
            if kind == "trial":
                self._hangs[design] = self._hangs[design] + 1 if found == _HANG else 0
            return found

        # The cubin stands for the source, and for a compiler on another machine.
        kernels = [(hashlib.sha256(x.cubin).hexdigest(), plan_to_json(x.plan)) for x in finalists]
        # A verdict is only as good as the check that gave it.
        inputs = kernels, problem.as_json(), release(), nvrtc_version(), self.model[:3], on
        key = Key.of(kind, first.kernel.name, *inputs)
        # A hang is only a hang within this deadline.
        hang = Key.of("hang", first.kernel.name, key, deadline_s)
        if known := self.store.get(key) or self.store.get(hang):
            return counted(dict(known))
        try:
            found = self.gpus.attempt(run)
        except _AbandonedError:
            return {"flaw": ABANDONED}
        except _SetUpLostError:
            raise LayoutError(
                f"workers keep dying while they set up {problem}; it may not fit in host memory"
            ) from None
        except LostError:
            found = {"flaw": "a crash"}
        return dict(self.store.put(hang if found == _HANG else key, found))


class _AbandonedError(Exception):
    """The kernel was not run, so there is nothing to store."""


class _SetUpLostError(LostError):
    """No kernel was running, so none is to blame."""


def _entrant(finalist: Finalist) -> Entrant:
    return Entrant(finalist.cubin, finalist.plan, finalist.kernel.roundings)


def _comparison(finalists: Sequence[Finalist], found: Json) -> Comparison:
    timed = (
        replace(x, timing=Timing(*y)) for x, y in zip(finalists, found["timings"], strict=True)
    )
    baselines = (Baseline(name, Timing(*timing)) for name, timing in found["peers"])
    return Comparison(
        sorted(timed, key=lambda x: x.rank_us),
        baselines=sorted(baselines, key=lambda x: x.timing.median_us),
        skipped=found["skipped"],
    )
