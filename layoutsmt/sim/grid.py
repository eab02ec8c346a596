"""The block scheduler, which decides when each cluster of a grid runs."""

import math
from collections.abc import Iterable

from layoutsmt.sim.decode import DecodedKernel
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.machine.hierarchy import Cluster, LaunchState
from layoutsmt.sim.scheduler import StepBudget, run_cluster


def run_grid(
    kernel: DecodedKernel, launch: LaunchState, budget: StepBudget, clusters: Iterable[int]
) -> int:
    """Runs the clusters until a fatal fault, and returns the number of blocks that it started."""
    size, started = math.prod(launch.cluster), 0
    try:
        for number in clusters:
            started += size
            run_cluster(kernel, Cluster(launch, number), budget)
    except FatalFaultError as fault:
        launch.log.report(
            fault.kind, str(fault), None, fault.other_line, fault.threads, ends_run=True
        )
    return started
