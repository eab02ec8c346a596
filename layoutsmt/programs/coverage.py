"""Runs as much of one launch as its allowance permits, and says how much that was."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import thread_time
from typing import Literal, NamedTuple

from layoutsmt import sim
from layoutsmt.programs.budget import Allowance
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.launch import Blocks, Launch

# How much of a launch was simulated:
#   checked    every block, with every check
#   repeated   nothing, since an earlier launch had the same inputs, and its results were copied
#   unchecked  every block for its results, and fewer or none with the checks
#   partial    only some blocks or none, so that memory is not as a GPU would leave it
Coverage = Literal["checked", "repeated", "unchecked", "partial"]

# A run's first moments say little about its pace.
_WARM_UP_S = 0.1
_SAMPLE_GROWTH = 8
_NO_STEP_LIMIT = sys.maxsize


class Simulated(NamedTuple):
    """`trace` is of the blocks that were checked. A `doubt` is one that there was no time for."""

    coverage: Coverage
    trace: sim.Trace = sim.Trace([], 0, 0)
    printed: str = ""
    doubt: str = ""


class _Deadline:
    """Stops a run as soon as its pace shows that `blocks` of them would take too long."""

    def __init__(self, seconds: float, blocks: int, progress: Callable[[int], None]) -> None:
        self._seconds, self._blocks, self._progress = seconds, blocks, progress
        self._start_s = thread_time()

    def __call__(self, started: int) -> bool:
        self._progress(started)
        taken_s = thread_time() - self._start_s
        least_s = taken_s * max(self._blocks / started, 1) if taken_s > _WARM_UP_S else taken_s
        return least_s <= self._seconds


class Simulation:
    """The attempts at one launch. `progress` is told how many blocks have started."""

    def __init__(self, launch: Launch, progress: Callable[[int], None]) -> None:
        self._launch, self._progress = launch, progress
        self._total = math.prod(launch.grid)
        # The blocks that a batch had doubts about, and the faults of attempts that were undone.
        self._suspects: set[int] = set()
        self._doubt = ""
        self._faults: list[sim.Fault] = []

    def within(self, allowance: Allowance) -> Simulated:
        checked_s, results_s, sample_s = allowance
        if not self._launch.gains_from_batches(None):
            return self._whole(max(checked_s, results_s)) or self._sampled(sample_s, None)
        if whole := self._whole(checked_s):
            return whole
        try:
            results = self._for_results(results_s)
        except DoubtError:
            whole = self._whole(results_s, may_batch=False)
            return whole or self._sampled(sample_s, None)
        return self._sampled(max(sample_s, checked_s / 2 * bool(self._suspects)), results)

    def of_blocks(self, count: int, allowance: Allowance) -> Simulated:
        """Runs only as many as the user asks for."""
        if count >= self._total:
            return self.within(allowance)
        if not (seconds := max(allowance)):
            return Simulated("partial")
        trace = self._with_faults(self._checked(count, seconds))
        return Simulated("partial", trace, trace.printed)

    def _whole(self, seconds: float, *, may_batch: bool = True) -> Simulated | None:
        if not seconds:
            return None
        trace = self._checked(None, seconds, may_batch=may_batch)
        if not trace.is_cut:
            return Simulated("checked", trace, trace.printed)
        self._faults += trace.faults
        self._launch.undo()
        return None

    def _checked(self, blocks: Blocks, seconds: float, *, may_batch: bool = True) -> sim.Trace:
        """A sample goes on to its deadline, since a part of it is worth having."""
        launch, needed = self._launch, self._total if blocks is None else 0
        if may_batch and launch.gains_from_batches(blocks):
            start_s = thread_time()
            try:
                deadline = _Deadline(seconds, needed, self._progress)
                return launch.in_batches(blocks, _NO_STEP_LIMIT, deadline)
            except DoubtError as doubt:
                self._suspect(doubt)
            # What the batch took is not lost to a sample: it must reach what the batch doubted.
            seconds -= (thread_time() - start_s) * (blocks is None)
        deadline = _Deadline(seconds, needed, self._progress)
        return launch.by_warps(blocks, _NO_STEP_LIMIT, watch=deadline)

    def _for_results(self, seconds: float) -> sim.Trace | None:
        if not seconds:
            return None
        deadline = _Deadline(seconds, self._total, self._progress)
        try:
            trace = self._launch.in_batches(None, _NO_STEP_LIMIT, deadline, is_checked=False)
        except DoubtError as doubt:
            self._suspect(doubt)
            raise
        return None if trace.is_cut else trace

    def _sampled(self, seconds: float, results: sim.Trace | None) -> Simulated:
        """Checks some blocks on the launch's inputs, and then restores any `results`."""
        stores, end_s = self._launch.undo(), thread_time() + seconds
        sample, doubt = sim.Trace([], 0, 0), self._doubt
        if self._suspects:
            sample = self._checked(self._suspects, seconds)
            self._faults += sample.faults
            doubt *= sample.is_cut and not sample.faults
        for count in self._counts(end_s) if not (sample.is_cut or sample.faults) else ():
            self._launch.undo()
            sample = self._checked(count, end_s - thread_time())
            self._faults += sample.faults
            if sample.is_cut or sample.faults:
                break
        is_whole = sample.blocks_run == self._total and not (sample.is_cut or sample.faults)
        sample = self._with_faults(sample)
        if is_whole or any(fault.ends_run for fault in sample.faults):
            return Simulated("checked" if is_whole else "unchecked", sample, sample.printed)
        if results is None or stores is None:
            return Simulated("partial", sample, sample.printed, doubt)
        self._launch.redo(stores)
        return Simulated("unchecked", sample, results.printed, doubt)

    def _counts(self, end_s: float) -> Iterator[int]:
        """Yields ever larger sizes for a sample, while the last one's pace leaves time for it."""
        count, needed_s = 2, 0.0
        while (start_s := thread_time()) + needed_s < end_s:
            yield count
            needed_s = _SAMPLE_GROWTH * (thread_time() - start_s)
            if (count := count * _SAMPLE_GROWTH) >= self._total:
                return

    def _suspect(self, doubt: DoubtError) -> None:
        self._suspects, self._doubt = self._suspects | doubt.blocks, self._doubt or str(doubt)

    def _with_faults(self, trace: sim.Trace) -> sim.Trace:
        """A wait for a block that was left out gives a step limit, which is no fault."""
        faults = dict.fromkeys(self._faults + trace.faults)
        return replace(trace, faults=[x for x in faults if x.kind != "step-limit"])
