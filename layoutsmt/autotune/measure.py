"""Validates and times kernels in isolated GPU workers, and rejects those that hang or fault."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from layoutsmt.autotune import timing
from layoutsmt.autotune.results import Baseline, CompiledKernel, Failure, FinalTimes, Rejected
from layoutsmt.autotune.settings import OUT_OF_TIME, Rounds, SearchSettings
from layoutsmt.autotune.store import FINAL, HANG, TRIAL, RecordKind, Store, release
from layoutsmt.autotune.workers.discover import WorkerPools
from layoutsmt.codegen.kernel import GeneratedKernel
from layoutsmt.cuda.compile import nvrtc_version
from layoutsmt.cuda.plan import plan_to_json
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.processes import HangError, LostError, T, Worker

# Importing torch, and Triton's tuning of its own kernel, get this long beyond the deadline.
BASELINES_S = 120
# A design's kernels share their barriers and loops, so after this many hangs in a row the rest
# would only spend a deadline each.
_MAX_HANGS = 3
ABANDONED = f"its design hung {_MAX_HANGS} times in a row"
_HUNG = Failure("a hang")
_TRIAL_ROUNDS = Rounds(warmup=2, timed=5)


class OutOfTimeError(LayoutError):
    """The time limit cut the work off, which says nothing about the kernel."""


class _SetUpLostError(LostError):
    """The worker died during set-up. No kernel was running, so none is to blame."""


class Comparison(NamedTuple):
    """Ranked kernels and baselines, best first. `skipped` says why a library has no baseline."""

    ranking: Sequence[CompiledKernel]
    rejected: Sequence[Rejected] = ()
    baselines: Sequence[Baseline] = ()
    skipped: Mapping[str, str] = {}


@dataclass(frozen=True)
class Measurer:
    """Checks and times kernels on a GPU. `hangs` counts each design's hangs in a row, per run."""

    workers: WorkerPools
    store: Store
    hangs: Counter[type[GeneratedKernel]]
    settings: SearchSettings

    def has_abandoned(self, kernel: GeneratedKernel) -> bool:
        return self.hangs[type(kernel)] >= _MAX_HANGS

    def trial(self, compiled: CompiledKernel) -> CompiledKernel | Rejected:
        """Checks a kernel at full size, and times it briefly."""
        rounds = min(self.settings.rounds, _TRIAL_ROUNDS)
        found = self._measure(TRIAL, [compiled], rounds, partial(timing.trial, compiled, rounds))
        if not isinstance(found, Failure):
            return replace(compiled, timing=found)
        rejected = compiled.reject("check", found.reason)
        if found.reason != ABANDONED:
            self.settings.on_failure(rejected)
        return rejected

    def compare(self, kernels: Sequence[CompiledKernel], libraries: Sequence[str]) -> Comparison:
        """Times kernels in turns. If that fails, each has a round alone, to find the culprit."""
        if not isinstance(found := self._final(kernels, libraries), Failure):
            timed = [replace(x, timing=y) for x, y in zip(kernels, found.timings, strict=True)]
            baselines = sorted(found.baselines, key=lambda x: x.timing.median_us)
            return Comparison(sorted(timed, key=lambda x: x.rank_us), (), baselines, found.skipped)
        alone = [(x, self._final([x], ())) for x in kernels]
        rejected = [x.reject("check", y.reason) for x, y in alone if isinstance(y, Failure)]
        if rejected:
            rest = [x for x, y in alone if not isinstance(y, Failure)]
            others = self.compare(rest, libraries) if rest else Comparison(())
            return others._replace(rejected=[*rejected, *others.rejected])
        if libraries:
            reason = f"timing beside the baselines ended in {found.reason}"
            return self.compare(kernels, ())._replace(skipped=dict.fromkeys(libraries, reason))
        return Comparison((), [x.reject("check", found.reason) for x in kernels])

    def run(self, function: Callable[..., T], *args: Any, extra_s: float = 0) -> T:
        """Runs any other work in a GPU worker, and raises if it fails."""
        with self.workers.gpus.borrowed() as worker:
            try:
                return self._call(worker, self.settings.deadline_s + extra_s, function, *args)
            except HangError:
                raise InternalError("it hung") from None
            except LostError:
                raise InternalError("it crashed") from None

    def _call(self, worker: Worker, deadline_s: float, function: Callable[..., T], *args: Any) -> T:
        """Replaces a worker whose call fails: after a fault, so would its every later call."""
        if (left_s := min(deadline_s, self.settings.cutoff.left_s)) <= 0:
            raise OutOfTimeError(OUT_OF_TIME)
        try:
            return worker.run(function, *args, deadline_s=None if math.isinf(left_s) else left_s)
        except Exception as error:
            worker.reset()
            if isinstance(error, HangError) and left_s < deadline_s:
                raise OutOfTimeError(OUT_OF_TIME) from None
            raise

    def _final(
        self, kernels: Sequence[CompiledKernel], libraries: Sequence[str]
    ) -> FinalTimes | Failure:
        assert self.workers.gpu
        rounds, extra_s = self.settings.rounds, BASELINES_S * bool(libraries)
        inputs = rounds, list(libraries), self.workers.gpu.torch
        step = partial(timing.final, kernels, libraries, rounds)
        return self._measure(FINAL, kernels, inputs, step, extra_s)

    def _measure(
        self,
        kind: RecordKind[T | Failure],
        kernels: Sequence[CompiledKernel],
        inputs: object,
        step: Callable[[], T | Failure],
        extra_s: float = 0,
    ) -> T | Failure:
        """Runs a step on a GPU, unless the store has its outcome for these `inputs`."""
        assert self.workers.gpu
        first, deadline_s = kernels[0].kernel, self.settings.deadline_s * len(kernels) + extra_s
        is_trial = kind.name == TRIAL.name

        def counted(found: T | Failure) -> T | Failure:
            if is_trial:
                self.hangs[type(first)] = self.hangs[type(first)] + 1 if found == _HUNG else 0
            return found

        def run(worker: Worker) -> T | Failure | None:
            # Asked only now, since many trials may have been waiting for this worker.
            if is_trial and self.has_abandoned(first):
                return None
            try:
                self._call(worker, math.inf, timing.set_up, kernels[0])
            except (LostError, timing.KernelFaultError):
                raise _SetUpLostError from None
            try:
                return counted(self._call(worker, deadline_s, step))
            except timing.KernelFaultError as error:
                return counted(Failure(f"a fault: {error}"))
            except HangError:
                return counted(_HUNG)

        # The cubin stands for the source, and for a compiler on another machine.
        binaries = [(hashlib.sha256(x.cubin).hexdigest(), plan_to_json(x.plan)) for x in kernels]
        # A verdict is only as good as the check that gave it.
        checker = release(), nvrtc_version(), self.workers.gpu[:3]
        key = kind.key(first.name, binaries, first.problem.as_json(), *checker, inputs)
        # A hang is only a hang within this deadline.
        hang_key = HANG.key(first.name, key, deadline_s)
        if record := self.store.get(key) or self.store.get(hang_key):
            return counted(kind.decode(record))
        try:
            found = self.workers.gpus.attempt(run)
        except _SetUpLostError:
            raise LayoutError(
                f"workers keep dying while they set up {first.problem}; host memory may be short"
            ) from None
        except LostError:
            found = Failure("a crash")
        if found is None:  # The kernel was not run, so there is nothing to store.
            return Failure(ABANDONED)
        return kind.decode(self.store.put(hang_key if found == _HUNG else key, kind.encode(found)))
