"""Tracks the shared loads that may not have returned yet, as the hardware's scoreboard does.

A warp runs on after a load, until it needs the result. ptxas does not make an mbarrier arrival wait
for one, and TMA does not queue behind it. So a stage that is released first can be overwritten
before it is read. A warp's loads return in order.

Arithmetic on the result is no proof that it has returned. For `sum += stage[t]; arrive(empty);`
ptxas 13.0 puts the FADD after the arrival, even across a `__syncwarp` and an `if`.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Literal, NamedTuple

from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Label, Statement
from layoutsmt.sim.memcheck.roles import Roles
from layoutsmt.sim.racecheck.clocks import WarpClock

# Pipelines release a stage straight after these, with loads that they have yet to use: CUTLASS's
# for sm_120 and Triton's after a barrier, and DeepGEMM's after a wgmma.
_DRAINING = (
    "bar",
    "barrier",
    "fence",
    "membar",
    "wgmma",
    "cp.async.bulk.wait_group",
    "ret",
    "exit",
)


class _Step(NamedTuple):
    """A `loop` is a jump back, which arithmetic is not moved across."""

    role: Literal["load", "move", "compute", "loop", "drain", "other"]
    targets: Collection[int] = ()
    sources: Collection[int | None] = ()


def refills_shared(opcodes: Collection[Opcode]) -> bool:
    """Whether a kernel may have TMA overwrite what its threads load."""
    has_tma = any(x.has("bulk") and x.is_shared for x in opcodes)
    return has_tma and any(map(_may_load_shared, opcodes))


class Scoreboard:
    """Keeps `WarpClock.loads` up to date, for one kernel."""

    def __init__(self, statements: Sequence[Statement], roles: Callable[[int], Roles]) -> None:
        self._statements, self._roles = statements, roles
        self._steps = cache(self._describe)

    def issue(self, clock: WarpClock, first: int, count: int) -> None:
        """Follows some statements that are about to run. Several are all arithmetic."""
        role, targets, sources = self._steps(first, count)
        if role == "drain":
            clock.loads.clear()
        elif clock.loads or role == "load":
            newest = max([clock.awaited.get(slot, 0) for slot in sources])
            if role == "compute":
                clock.computed = max(clock.computed, newest)
            elif role != "move":
                returned = max(newest, clock.computed if role == "loop" else 0)
                del clock.loads[: bisect_right(clock.loads, returned)]
            if role == "load":
                clock.loads.append(newest := clock.timeline.tick())
            clock.awaited.update(dict.fromkeys(targets, newest))

    def _describe(self, first: int, count: int) -> _Step:
        if first == len(self._statements):
            return _Step("drain")
        statement, roles = self._statements[first], [*map(self._roles, range(first, first + count))]
        opcode, targets = statement.opcode, [slot for x in roles for slot in x.targets]
        sources = {slot for x in roles for slot in (*x.sources, *x.controls, x.predicate)}
        if opcode.is_a(*_DRAINING) and not opcode.is_a("bar.warp", "fence.proxy.async.global"):
            return _Step("drain")
        if roles[0].role == "compute" and not opcode.is_a("mma", "wmma"):
            return _Step("move" if opcode.is_a("mov") else "compute", targets, {*sources, *targets})
        if any(isinstance(x, Label) and x.index <= first for x in statement.entities()):
            return _Step("loop", (), sources)
        return _Step("load" if _may_load_shared(opcode) else "other", targets, sources)


def _may_load_shared(opcode: Opcode) -> bool:
    return opcode.is_a("ld", "ldmatrix", "wmma.load") and (opcode.is_shared or not opcode.space)
