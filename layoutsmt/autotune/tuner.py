"""The autotuning loop: prune, prove, compile, check and time, with the cheapest step first.

Trials run side by side, but their outcomes are taken in order. So what a search finds depends
neither on the number of workers nor on which is quicker.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from layoutsmt.autotune.build import build, check
from layoutsmt.autotune.candidates import Limits, ranked, screen, why_passed_over
from layoutsmt.autotune.measure import ABANDONED, Comparison, Measurer
from layoutsmt.autotune.results import (
    Candidate,
    CompiledKernel,
    Funnel,
    Rejected,
    SearchProgress,
    SearchResult,
)
from layoutsmt.autotune.settings import DEFAULT_TRIALS, OUT_OF_TIME, Budget, SearchSettings
from layoutsmt.autotune.store import Store
from layoutsmt.autotune.workers.discover import WorkerPools
from layoutsmt.codegen.kernel import GeneratedKernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES

# If this many fail in a row after the screen, something is wrong with them all.
_MAX_FAILURES = 64
_TOO_MANY_FAILED = "too many others failed"
# How many of the best trials are timed again, with more samples.
_FINALISTS = 5
# The trials' share of the time budget. The rest is for the finalists, or for the checks on the CPU.
_TRIALS_SHARE = 0.7


@dataclass
class TrialQueue:
    """Starts up to `window` trials at once, and passes over a candidate that `is_abandoned`."""

    waiting: deque[Candidate]
    start: Callable[[Candidate], Future[CompiledKernel | Rejected]]
    is_abandoned: Callable[[GeneratedKernel], bool]
    window: int
    rejected: list[Rejected] = field(default_factory=list)
    _spilled: set[tuple[int, ...]] = field(default_factory=set)
    _failures: int = 0
    _abandoned: int = 0
    _worst_trial_us: float = 0

    def take(self, count: int, budget: Budget) -> Iterator[CompiledKernel]:
        """Yields the next `count` that pass. Once the budget is spent, one is enough."""
        running: deque[tuple[Candidate, Future[CompiledKernel | Rejected] | None]] = deque()
        taken = 0
        while self._failures < _MAX_FAILURES:
            wanted = min((1 if budget.is_spent else count) - taken, self.window)
            while self.waiting and len(running) < wanted:
                if self.is_abandoned((x := self.waiting.popleft()).kernel):
                    self._abandoned += 1
                else:
                    running.append((x, None if _registers(x) in self._spilled else self.start(x)))
            if not running:
                break
            if passed := self._finish(*running.popleft()):
                taken += 1
                yield passed
        self.waiting.extendleft(candidate for candidate, _ in reversed(running))

    def why_untried(self, owed: int) -> Iterator[str]:
        """Yields why each untried candidate was dropped. The search fell `owed` trials short."""
        yield from [ABANDONED] * self._abandoned
        for place, candidate in enumerate(self.waiting):
            if self._failures >= _MAX_FAILURES:
                yield _TOO_MANY_FAILED
            elif place < owed:
                yield OUT_OF_TIME
            else:
                yield why_passed_over(candidate.estimate_us, self._worst_trial_us, "trial")

    def _finish(
        self, candidate: Candidate, future: Future[CompiledKernel | Rejected] | None
    ) -> CompiledKernel | None:
        if future is None or _registers(candidate) in self._spilled:
            self.rejected.append(candidate.reject("compile", "a close variant failed to compile"))
            return None
        self._worst_trial_us = max(self._worst_trial_us, candidate.estimate_us)
        if isinstance(outcome := future.result(), CompiledKernel):
            self._failures = 0
            return outcome
        self._failures += 1
        self.rejected.append(outcome)
        if outcome.step == "compile":
            self._spilled.add(_registers(candidate))
        return None


def _registers(candidate: Candidate) -> tuple[int, ...]:
    """Keys the register pressure. If one variant has register spills, most with its key do too."""
    return *candidate.kernel.tiling, candidate.kernel.threads, candidate.kernel.registers


@dataclass(frozen=True)
class Tuner:
    """Searches one problem after another, with the same workers and store."""

    workers: WorkerPools
    store: Store
    threads: Executor
    _hangs: Counter[type[GeneratedKernel]] = field(default_factory=Counter)

    def measurer(self, settings: SearchSettings) -> Measurer:
        return Measurer(self.workers, self.store, self._hangs, settings)

    def search(self, problem: Problem, settings: SearchSettings) -> SearchResult:
        """Tunes a problem. The trials are the same with or without a GPU, so a store can move."""
        workers, gpu, measurer = self.workers, self.workers.gpu, self.measurer(settings)

        def trial(candidate: Candidate) -> CompiledKernel | Rejected:
            built = build(candidate, workers, self.store)
            return measurer.trial(built) if gpu and isinstance(built, CompiledKernel) else built

        funnel, order = self._prune(problem, settings)
        queue = TrialQueue(
            order, lambda x: self.threads.submit(trial, x), measurer.has_abandoned, _window(workers)
        )
        count = min(max(settings.winners, settings.trials), len(order))
        activity, passed = "trying" if gpu else "proving and compiling", []
        settings.on_progress(SearchProgress(problem, activity, 0, count))
        for compiled in queue.take(count, settings.budget.part(_TRIALS_SHARE)):
            passed.append(compiled)
            settings.on_progress(SearchProgress(problem, activity, len(passed), count))
        passed.sort(key=lambda x: x.rank_us)
        final = _time_best(measurer, passed) if gpu else self._check_best(passed, queue, settings)

        rejected = sorted([*queue.rejected, *final.rejected], key=lambda x: x.estimate_us)
        for x in rejected:
            funnel.drop(x.step, x.reason)
        for reason in queue.why_untried(owed=count - len(passed)):
            funnel.drop("estimate", reason)
        if not final.ranking:
            raise _nothing_left(problem, funnel, settings.limits)
        return SearchResult(
            problem,
            workers.device,
            gpu.name if gpu else None,
            tuple(final.ranking),
            funnel.rows(is_timed=gpu is not None),
            tuple(rejected),
            next(iter(final.baselines), None),
            workers.idle_gpus,
        )

    def _prune(self, problem: Problem, settings: SearchSettings) -> tuple[Funnel, deque[Candidate]]:
        problem.require_kernels(self.workers.device.arch)
        kernels = list(FAMILIES[problem.family].candidates(problem, self.workers.device))
        funnel, allowed = Funnel(len(kernels)), settings.limits.select(kernels)
        funnel.drop("limits", "outside the limits given", len(kernels) - len(allowed))
        settings.on_progress(SearchProgress(problem, "screening", 0, len(allowed)))
        order = ranked(survivors := screen(allowed, funnel), self.workers.device)
        funnel.drop("sizes", "equivalent to another on these sizes", len(survivors) - len(order))
        return funnel, deque(order)

    def _check_best(
        self, passed: list[CompiledKernel], queue: TrialQueue, settings: SearchSettings
    ) -> Comparison:
        """Picks the winners without a GPU: the best by estimate that the simulator finds right."""
        right, rejected, budget = list[CompiledKernel](), list[Rejected](), settings.budget
        while (missing := (1 if budget.is_spent else settings.winners) - len(right)) > 0:
            passed = passed or list(queue.take(missing, budget))
            if not passed or len(rejected) > DEFAULT_TRIALS:
                break
            batch, passed = passed[:missing], passed[missing:]
            failures = self.threads.map(lambda x: check(x, self.workers, self.store), batch)
            for x, failure in zip(batch, failures, strict=True):
                if failure:
                    rejected.append(x.reject("check", failure.reason))
                else:
                    right.append(x)
        for x in passed:
            if len(right) < settings.winners:
                reason = OUT_OF_TIME if budget.is_spent else _TOO_MANY_FAILED
            else:
                reason = why_passed_over(x.rank_us, max(y.rank_us for y in right), "winner")
            rejected.append(x.reject("rank", reason))
        return Comparison(sorted(right, key=lambda x: x.rank_us), rejected)


@contextmanager
def open_tuner(workers: WorkerPools, store_path: Path | None) -> Iterator[Tuner]:
    """Closes the workers first on the way out, which ends whatever is still under way."""
    with (
        closing(Store(store_path)) as store,
        ThreadPoolExecutor(_window(workers)) as threads,
        closing(workers),
    ):
        yield Tuner(workers, store, threads)


def _window(workers: WorkerPools) -> int:
    return len(workers.cpus) + len(workers.gpus)


def _time_best(measurer: Measurer, passed: Sequence[CompiledKernel]) -> Comparison:
    """Picks the fastest finalists. If every one of them fails, the next in line are timed."""
    wanted, final, rejected = measurer.settings.winners, Comparison(()), list[Rejected]()
    count = max(wanted, _FINALISTS)
    while passed and not final.ranking:
        final = measurer.compare(passed[:count], measurer.settings.libraries)
        passed, rejected = passed[count:], [*rejected, *final.rejected]
    rejected += [x.reject("time", "not among the fastest in a short timing") for x in passed]
    winners = final.ranking[:wanted]
    for x in final.ranking[wanted:]:
        is_tie = x.timing and winners[-1].timing and x.timing.ties(winners[-1].timing)
        reason = "tied with a winner" if is_tie else "slower than the winners"
        rejected.append(x.reject("time", reason))
    return final._replace(ranking=winners, rejected=rejected)


def _nothing_left(problem: Problem, funnel: Funnel, limits: Limits) -> Exception:
    last = next(row for row in reversed(funnel.rows(is_timed=True)) if row.dropped)
    reasons = ", ".join(f"{reason} ({count})" for reason, count in last.dropped.items())
    message = f"no kernel is left for {problem}; at the step {last.step}: {reasons}"
    # Every valid problem has kernels, so only the user's limits can excuse this.
    if limits.allowed and last.step not in ("prove", "check") and ABANDONED not in last.dropped:
        return LayoutError(f"{message}; loosen the limits")
    return InternalError(message)
