"""The block scheduler, which decides when each cluster of a grid runs.

Clusters run one after another, unless one spins on global memory. Then it stays resident, and
later ones start, since one of them may set the flag. So every launch is also a cooperative one.
"""

import math
from collections.abc import Sequence
from itertools import islice

from layoutsmt.sim.decode import DecodedKernel
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.machine.hierarchy import Cluster, LaunchState
from layoutsmt.sim.racecheck.global_shadow import GlobalShadow
from layoutsmt.sim.scheduler import ClusterRunner, StepBudget

# A wait that counts its tries never repeats a state. In a partial run, it gets this many rounds.
_PATIENCE_ROUNDS = 512


def run_grid(
    kernel: DecodedKernel, launch: LaunchState, budget: StepBudget, clusters: Sequence[int]
) -> None:
    """Runs the clusters until a fatal fault."""
    try:
        _GridRunner(kernel, launch, budget, clusters).run()
    except FatalFaultError as fault:
        launch.log.report(
            fault.kind, str(fault), None, fault.other_line, fault.threads, ends_run=True
        )


class _GridRunner:
    def __init__(
        self,
        kernel: DecodedKernel,
        launch: LaunchState,
        budget: StepBudget,
        clusters: Sequence[int],
    ) -> None:
        self._kernel, self._launch, self._budget = kernel, launch, budget
        self._queue = launch.queue
        self._queue.load(clusters, self._count_blocks)
        self._resident: list[ClusterRunner] = []
        self._shadow = GlobalShadow(launch.log)
        self._capacity = launch.resident_blocks // math.prod(launch.cluster)

    def _count_blocks(self) -> None:
        """A cancelled cluster counts as run, since another does its work."""
        self._budget.blocks_started += math.prod(self._launch.cluster)

    def run(self) -> None:
        """Gives the resident clusters a turn each, round after round."""
        idle_rounds, states, progress = 0, set[int](), None
        while self._start_more() or self._resident:
            # The order alternates, so that a chain of waits is quick in either direction.
            self._resident = [runner for runner in self._resident[::-1] if not runner.run()]
            fresh_polls = sum(runner.fresh_polls for runner in self._resident)
            earlier, progress = progress, (self._queue.taken, len(self._resident), fresh_polls)
            if progress != earlier:
                idle_rounds, states = 0, set()
            # States are costly, so they are taken ever more rarely. A cycle still repeats one.
            elif (idle_rounds := idle_rounds + 1).bit_count() <= 2:
                state = hash(tuple(runner.state() for runner in self._resident))
                if state in states or (idle_rounds >= _PATIENCE_ROUNDS and self._lacks_blocks()):
                    raise self._stuck()
                states.add(state)
                for runner in self._resident:
                    runner.nudge()

    def _start_more(self) -> bool:
        """Starts one cluster, or as many as are waiting, so that each waiter is retried seldom."""
        waiting = sum(runner.polls_global for runner in self._resident) if self._resident else 1
        earlier = self._queue.taken
        pending = iter(self._queue.take, None)
        for number in islice(pending, min(waiting, self._capacity - len(self._resident))):
            cluster = Cluster(self._launch, number, self._shadow)
            runner = ClusterRunner(self._kernel, cluster, self._budget)
            if not runner.run():
                self._resident.append(runner)
        return self._queue.taken > earlier

    def _lacks_blocks(self) -> bool:
        """Whether some cluster waits on global memory, and the run leaves out part of the grid."""
        is_waiting = any(runner.polls_global for runner in self._resident)
        is_partial = self._queue.taken < math.prod(self._launch.clusters)
        return is_waiting and is_partial and len(self._resident) < self._capacity

    def _stuck(self) -> FatalFaultError:
        first = min(self._resident, key=lambda runner: (not runner.polls_global, runner.number))
        fault, size = first.deadlock(), math.prod(self._launch.cluster)
        if self._lacks_blocks():
            message = (
                f"it waits on global memory, perhaps for a block that was left out: only "
                f"{self._queue.taken * size} of {math.prod(self._launch.grid)} ran; run them all"
            )
            return FatalFaultError("step-limit", message)
        if first.polls_global and self._queue.taken < math.prod(self._launch.clusters):
            message = f"{fault}; {len(self._resident) * size} blocks fill an H100, so no more start"
            return FatalFaultError("deadlock", message, threads=fault.threads)
        return fault
