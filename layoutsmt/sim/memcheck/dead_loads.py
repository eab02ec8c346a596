"""Says whether a load that raced was dead, as a pipelined loop's last prefetch is.

That a load races is often learnt only later, from the store. So each warp keeps the last jumps that
it took, and once it has exited its path is walked again from the load, following the result.
"""

from collections.abc import Callable, Iterator, Sequence

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Statement
from layoutsmt.sim.faults import TimedAccess
from layoutsmt.sim.machine.hierarchy import Cluster, TakenJump
from layoutsmt.sim.memcheck.roles import Roles

_READERS = ("load", "wgmma")
_PASSING_ON = ("compute", "wgmma")


def is_dead_load(
    statements: Sequence[Statement],
    roles: Callable[[int], Roles],
    cluster: Cluster,
    access: TimedAccess,
) -> bool:
    """Whether no lane of the warp stores, addresses or branches by what the access read."""
    block = next((x for x in cluster.blocks if x.index == access.thread.block), None)
    if block is None:
        return False
    jumps = block.warps[access.thread.index // WARP_LANES].jumps
    if len(jumps) == jumps.maxlen and jumps[0].time >= access.time:
        return False
    paths = {tuple(x for x in jumps if x.lane_bits >> lane & 1) for lane in range(WARP_LANES)}
    has_loaded = False
    for path in paths:
        live: set[int] = set()
        for index, is_then in _walk(path, access.time):
            if not (live or is_then) or index == len(statements):
                break
            if not live and statements[index].line != access.line:
                continue
            step = roles(index)
            if not live.isdisjoint((*step.controls, step.predicate)):
                return False
            if not live.isdisjoint(step.sources):
                # A shuffle may hand it to a lane that did not load, and that is on another path.
                if step.role not in _PASSING_ON:
                    return False
                live.update(step.targets)
            elif step.predicate is None and step.role != "wgmma":
                live.difference_update(step.targets)
            if is_then and statements[index].line == access.line and step.role in _READERS:
                live.update(step.targets)
                has_loaded = True
    return has_loaded


def _walk(path: Sequence[TakenJump], time: int) -> Iterator[tuple[int, bool]]:
    """Yields each statement that may have run from that time on, and whether it may have at it."""
    start, start_time = 0, 0
    for jump in path:
        if jump.time >= time:
            yield from ((index, start_time <= time) for index in range(start, jump.source + 1))
        start, start_time = jump.target or 0, jump.time
