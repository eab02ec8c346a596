"""The scheduler for batches, which runs many blocks in step, one numpy call to an instruction.

It runs the same decoded instructions as the warp scheduler, with the same checks on values. But it
only clears a launch: no warp may wait for another, and races are screened rather than explained.
Whatever it cannot clear is a `DoubtError`, after which the launch must be run warp by warp.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.sim.decode import DecodedKernel
from layoutsmt.sim.faults import DoubtError, FatalFaultError, FaultLog, Thread
from layoutsmt.sim.isa.instruction import EXIT, SPIN
from layoutsmt.sim.machine.batch import WarpBatch, Widener
from layoutsmt.sim.machine.hierarchy import LaunchState, Warp
from layoutsmt.sim.memcheck.initcheck import InitCheck
from layoutsmt.sim.racecheck.global_screen import GlobalScreen
from layoutsmt.sim.scheduler import LanePath, StepBudget, WarpRunner

# Wider batches gain little, and their registers leave the cache.
_MAX_LANES = 1 << 13
_MAX_BYTES = 1 << 27
_MAX_THREADS = 2**31 - 1
# An instruction of a batch costs about as much as one of a warp, and another for this many lanes.
_LANES_PER_STEP = 2048
_FREE_STEPS = 20_000


def can_batch(kernel: DecodedKernel, launch: LaunchState) -> bool:
    is_plain = math.prod(launch.cluster) == 1 and not launch.footprint.uses_reserved_shared
    return is_plain and not launch.workspace and kernel.is_batched


def blocks_per_batch(launch: LaunchState) -> int:
    footprint, threads = launch.footprint, launch.warps_per_block * WARP_LANES
    # Each byte of local and shared memory has several more in its shadows.
    thread_bytes = sum(x.itemsize for x in footprint.registers) + 5 * footprint.local_bytes
    block_bytes = threads * thread_bytes + 16 * launch.shared_bytes
    return max(
        min(_MAX_LANES // threads, _MAX_BYTES // max(block_bytes, 1), launch.resident_blocks), 1
    )


def run_batches(
    kernel: DecodedKernel,
    launch: LaunchState,
    budget: StepBudget,
    numbers: Sequence[int],
    screen: GlobalScreen | None,
) -> None:
    """Runs some blocks, and with no `screen` only for their results.

    A `DoubtError` gets the `blocks` that it is about.
    """
    threads, count = launch.warps_per_block * WARP_LANES, blocks_per_batch(launch)
    if len(numbers) * threads > _MAX_THREADS:
        raise DoubtError("there are too many threads to number")
    kernel, widener = kernel if screen else _unchecked(kernel), None
    for first in range(0, len(numbers), count):
        own = numbers[first : first + count]
        if not widener or widener.blocks != len(own):
            widener = Widener(launch, len(own))
        budget.blocks_started += len(own)
        try:
            _BatchRunner(kernel, WarpBatch(launch, own, first, widener, screen), budget).run()
        except DoubtError as doubt:
            doubt.blocks |= {numbers[thread // threads] for thread in doubt.threads}
            doubt.blocks = doubt.blocks or {own[0]}
            raise


class DoubtingLog(FaultLog):
    """Takes any fault for a doubt, since a batch's message would name the wrong threads."""

    def __init__(self, log: FaultLog, grid: Sequence[int]) -> None:
        super().__init__(log.locations)
        self._grid = grid

    def report(self, kind: str, *args: Any, **keywords: Any) -> None:
        threads = args[3] if len(args) > 3 else keywords.get("threads", ())
        raise self.doubt(kind, threads)

    def doubt(self, reason: str, threads: Iterable[Thread]) -> DoubtError:
        doubt, (width, height, _) = DoubtError(reason), self._grid
        doubt.blocks = {x + width * (y + height * z) for x, y, z in (x.block for x in threads)}
        return doubt


class _NoInitCheck(InitCheck):
    def __init__(self) -> None:
        pass

    def start(self, warp: Warp) -> None:
        pass

    def follow_reads(self, warp: Warp, *_: Any, **__: Any) -> None:
        warp.launch.undefined_reads.clear()


def _unchecked(kernel: DecodedKernel) -> DecodedKernel:
    instructions = tuple(replace(x, checks=()) if x.checks else x for x in kernel.instructions)
    return replace(kernel, instructions=instructions, initcheck=_NoInitCheck())


class _BatchRunner(WarpRunner):
    """The lanes that are furthest behind go first, so each warp diverges as it would alone."""

    def run(self) -> None:
        # The screen lets TMA follow a load only across a barrier, by which the load has returned.
        self._scoreboards = ()
        self._cost = 1 + self.warp.width // _LANES_PER_STEP
        while self._paths:
            if len(self._paths) > 1:
                self._reconverge()
            path = self._paths[0]
            try:
                if self._absent_bits(path):
                    self._wait(path, lambda: not self._absent_bits(path))  # noqa: B023
                self._advance(path)
                if path.wait is SPIN:
                    raise DoubtError("lanes spin on memory")
                if path.wait:
                    self._wait(path, path.wait.is_over)
                    path.wait = None
            except FatalFaultError as fault:
                lane = int(path.lanes.ids[0]) if fault.lane is None else fault.lane
                raise DoubtError(fault.kind, [self.warp.clock.first_thread + lane]) from None

    def _wait(self, path: LanePath, is_over: Callable[[], bool]) -> None:
        """The only lanes that others may wait for are those that are about to exit."""
        if is_over():
            return
        for other in [x for x in self._paths if x is not path]:
            instruction = self._instructions[other.index]
            if instruction.effect is EXIT and not instruction.predicate:
                self._advance(other)
        if not is_over():
            lane = int(path.lanes.ids[0])
            raise DoubtError("lanes wait for others", [self.warp.clock.first_thread + lane])

    def _step_over(self, path: LanePath, count: int) -> None:
        budget = self._budget
        budget.used += path.lanes.warps - 1
        budget.batch_cost += self._cost
        super()._step_over(path, count)
        if budget.batch_cost > 2 * budget.used + _FREE_STEPS:
            raise DoubtError("so few warps run at once that a batch is slower")

    def _jump(self, path: LanePath, lanes: Any, target: int | None) -> None:
        self._move(path, lanes, target)
