"""Takes a problem's candidates through the steps of a search, from the cheapest to the dearest.

Tries candidates side by side, and takes their outcomes in order.

So what a search finds depends neither on the number of workers nor on which is quicker.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeVar

from layoutsmt.autotune.budget import ENDLESS, LATE, Budget
from layoutsmt.autotune.build import Preparer
from layoutsmt.autotune.candidates import NO_LIMITS, Limits, Ranked, ranked, screen, why_passed_over
from layoutsmt.autotune.measure import ABANDONED, Comparison, Measurer
from layoutsmt.autotune.results import Finalist, Funnel, Loser, SearchResult
from layoutsmt.autotune.store import Store
from layoutsmt.autotune.timing import Rounds
from layoutsmt.autotune.workers.discover import WorkerPools
from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES

# If this many fail in a row after the screen, something is wrong with them all.
_MAX_FAILURES = 64
TOO_MANY_FAILED = "too many others failed"


class Entries:
    """Up to `window` are under way at once. One that `is_abandoned` by its turn is passed over."""

    def __init__(
        self,
        ranked: Sequence[Ranked],
        attempt: Callable[[Ranked], Finalist | Loser],
        is_abandoned: Callable[[Kernel], bool],
        threads: Executor,
        window: int,
    ) -> None:
        self._waiting, self._attempt = deque(ranked), attempt
        self._is_abandoned, self._threads, self._window = is_abandoned, threads, window
        self._spilled: set[tuple[int, ...]] = set()
        self._failures = 0
        self.losers: list[Loser] = []
        self._abandoned = 0
        self._worst_trial_us = 0.0

    def take(self, count: int, budget: Budget) -> Iterator[Finalist]:
        """The next `count` that pass. Once the budget is spent, one is enough."""
        running: deque[tuple[Ranked, Future[Finalist | Loser] | None]] = deque()
        taken = 0
        while self._failures < _MAX_FAILURES:
            wanted = min((1 if budget.is_spent else count) - taken, self._window)
            while self._waiting and len(running) < wanted:
                entry = self._waiting.popleft()
                if self._is_abandoned(entry.kernel):
                    self._abandoned += 1
                    continue
                future = (
                    None if self._is_doomed(entry) else self._threads.submit(self._attempt, entry)
                )
                running.append((entry, future))
            if not running:
                break
            if finalist := self._outcome(*running.popleft()):
                taken += 1
                yield finalist
        self._waiting.extendleft(entry for entry, _ in reversed(running))

    def why_untried(self, owed: int) -> Iterator[str]:
        """A reason for each that had no trial. `owed` more trials were wanted than were had."""
        yield from [ABANDONED] * self._abandoned
        for place, entry in enumerate(self._waiting):
            if self._failures >= _MAX_FAILURES:
                yield TOO_MANY_FAILED
            elif place < owed:
                yield LATE
            else:
                yield why_passed_over(entry.estimate_us, self._worst_trial_us, "trial")

    def _is_doomed(self, entry: Ranked) -> bool:
        return _register_needs(entry.kernel) in self._spilled

    def _outcome(self, entry: Ranked, future: Future[Finalist | Loser] | None) -> Finalist | None:
        if future is None or self._is_doomed(entry):
            self.losers.append(Loser(*entry, "compile", "a close variant failed to compile"))
            return None
        self._worst_trial_us = max(self._worst_trial_us, entry.estimate_us)
        if isinstance(outcome := future.result(), Finalist):
            self._failures = 0
            return outcome
        self._failures += 1
        self.losers.append(outcome)
        if outcome.step == "compile":
            self._spilled.add(_register_needs(entry.kernel))
        return None


def _register_needs(kernel: Kernel) -> tuple[int, ...]:
    """Hundreds of variants agree in this, and if one spills then most of them do."""
    return *kernel.tiling, kernel.threads, kernel.registers


DEFAULT_WINNERS = 3
DEFAULT_TRIALS = 24
DEFAULT_DEADLINE_S = 60
# So many of the best trials are timed again, at length.
_FINALISTS = 5
# The rest of a budget is for that, or for the checks on the CPU.
_TRIALS_SHARE = 0.7

_T = TypeVar("_T")


class Progress(Protocol):
    def __call__(self, items: Iterable[_T], doing: str, total: int) -> Iterable[_T]:
        """The same items. It may show how many have been taken."""


def _quietly(items: Iterable[_T], doing: str, total: int) -> Iterable[_T]:
    return items


class Request(NamedTuple):
    """`on_failure` hears at once of each trial that fails on a GPU, in any thread."""

    winners: int = DEFAULT_WINNERS
    trials: int = DEFAULT_TRIALS
    budget: Budget = ENDLESS
    limits: Limits = NO_LIMITS
    libraries: Sequence[str] = ("torch",)
    on_failure: Callable[[Loser], None] = lambda loser: None
    rounds: Rounds = Rounds()


class Tuner:
    def __init__(
        self,
        site: WorkerPools,
        store: Store,
        threads: Executor,
        deadline_s: float,
        progress: Progress,
    ) -> None:
        self.site, self._threads, self._progress = site, threads, progress
        self._preparer = Preparer(store, site.cpus, site.device)
        self.measurer = Measurer(store, site.gpus, site.gpu, deadline_s) if site.gpu else None

    def limited(self, cutoff: Budget, deadline_s: float | None = None) -> Self:
        """The same tuner, whose work on a GPU is stopped at the `cutoff`."""
        assert self.measurer
        other, deadline_s = copy(self), deadline_s or self.measurer.deadline_s
        other.measurer = replace(self.measurer, cutoff=cutoff, deadline_s=deadline_s)
        return other

    def search(self, problem: Problem, request: Request) -> SearchResult:
        """The same trials are proved and compiled with a GPU or without, so a store can travel."""
        site, measurer = self.site, self.measurer

        def attempt(entry: Ranked) -> Finalist | Loser:
            outcome = self._preparer.prepare(*entry)
            if measurer and isinstance(outcome, Finalist):
                outcome = measurer.trial(outcome, request.rounds)
                if isinstance(outcome, Loser) and outcome.reason != ABANDONED:
                    request.on_failure(outcome)
            return outcome

        def is_abandoned(kernel: Kernel) -> bool:
            return measurer is not None and measurer.has_abandoned(kernel)

        funnel, order = self._screened(problem, request.limits)
        entries = Entries(order, attempt, is_abandoned, self._threads, _window(site))
        count = min(max(request.winners, request.trials), len(order))
        taken = entries.take(count, request.budget.part(_TRIALS_SHARE))
        doing = f"{problem}: {'trying' if measurer else 'proving and compiling'}"
        standing = sorted(self._progress(taken, doing, count), key=lambda x: x.rank_us)
        if measurer:
            final = _timed(measurer, standing, request)
        else:
            final = self._checked(standing, entries, request)

        losers = sorted([*entries.losers, *final.losers], key=lambda x: x.estimate_us)
        for loser in losers:
            funnel.drop(loser.step, loser.reason)
        for reason in entries.why_untried(owed=count - len(standing)):
            funnel.drop("estimate", reason)
        if not final.timed:
            raise _nothing_left(problem, funnel, request.limits)
        return SearchResult(
            problem,
            site.device,
            site.gpu.name if site.gpu else None,
            funnel.rows(timed=measurer is not None),
            tuple(final.timed),
            tuple(losers),
            next(iter(final.baselines), None),
        )

    def _screened(self, problem: Problem, limits: Limits) -> tuple[Funnel, list[Ranked]]:
        kernels = list(FAMILIES[problem.family].candidates(problem, self.site.device))
        funnel = Funnel(len(kernels))
        allowed = limits.select(kernels)
        funnel.drop("limits", "outside the limits given", len(kernels) - len(allowed))
        survivors = screen(self._progress(allowed, f"{problem}: screening", len(allowed)), funnel)
        order = ranked(survivors, self.site.device)
        funnel.drop("sizes", "equivalent to another on these sizes", len(survivors) - len(order))
        return funnel, order

    def _checked(self, standing: list[Finalist], entries: Entries, request: Request) -> Comparison:
        """The best by estimate that are right on the CPU."""
        right: list[Finalist] = []
        losers: list[Loser] = []
        while (missing := (1 if request.budget.is_spent else request.winners) - len(right)) > 0:
            standing = standing or list(entries.take(missing, request.budget))
            if not standing or len(losers) > DEFAULT_TRIALS:
                break
            for x in self._threads.map(self._preparer.check, standing[:missing]):
                if isinstance(x, Finalist):
                    right.append(x)
                else:
                    losers.append(x)
            standing = standing[missing:]
        for x in standing:
            if len(right) < request.winners:
                reason = LATE if request.budget.is_spent else TOO_MANY_FAILED
            else:
                reason = why_passed_over(x.rank_us, max(y.rank_us for y in right), "winner")
            losers.append(x.fallen("rank", reason))
        return Comparison(sorted(right, key=lambda x: x.rank_us), losers)


@contextmanager
def open_tuner(
    site: WorkerPools,
    store_path: Path | None,
    deadline_s: float = DEFAULT_DEADLINE_S,
    progress: Progress = _quietly,
) -> Iterator[Tuner]:
    """Leaving it closes the site, which ends whatever is still under way."""
    with (
        closing(Store(store_path)) as store,
        ThreadPoolExecutor(_window(site)) as threads,
        closing(site),
    ):
        yield Tuner(site, store, threads, deadline_s, progress)


def _window(site: WorkerPools) -> int:
    return len(site.cpus) + len(site.gpus)


def _timed(measurer: Measurer, standing: Sequence[Finalist], request: Request) -> Comparison:
    """The fastest of the finalists. If none of those lasts, the next in line take their place."""
    final, losers, count = Comparison(()), list[Loser](), max(request.winners, _FINALISTS)
    while standing and not final.timed:
        final = measurer.compare(standing[:count], request.libraries, request.rounds)
        standing, losers = standing[count:], [*losers, *final.losers]
    losers += [x.fallen("time", "not among the fastest in a short timing") for x in standing]
    winners = final.timed[: request.winners]
    for x in final.timed[request.winners :]:
        is_tie = x.timing and winners[-1].timing and x.timing.ties(winners[-1].timing)
        losers.append(
            x.fallen("time", "tied with a winner" if is_tie else "slower than the winners")
        )
    return final._replace(timed=winners, losers=losers)


def _nothing_left(problem: Problem, funnel: Funnel, limits: Limits) -> Exception:
    last = next(row for row in reversed(funnel.rows(timed=True)) if row.dropped)
    reasons = ", ".join(f"{reason} ({count})" for reason, count in last.dropped.items())
    message = f"no kernel is left for {problem}; at the step {last.step}: {reasons}"
    # Every valid problem has kernels, so only the user's limits can excuse this.
    if limits and last.step not in ("prove", "check") and ABANDONED not in last.dropped:
        return LayoutError(f"{message}; loosen the limits")
    return InternalError(message)
