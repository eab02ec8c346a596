"""Tracks the loads that may not have returned yet, as the hardware's scoreboard does.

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
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.memcheck.roles import Roles
from layoutsmt.sim.racecheck.clocks import PendingLoads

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


class Scoreboard:
    """Keeps a warp's pending loads from shared memory up to date, for one kernel."""

    def __init__(self, statements: Sequence[Statement], roles: Callable[[int], Roles]) -> None:
        self._statements, self._roles = statements, roles
        self._steps = cache(self._describe)

    @classmethod
    def matters(cls, opcodes: Collection[Opcode]) -> bool:
        """Whether a kernel may have an asynchronous unit overwrite what its threads load."""
        has_tma = any(x.has("bulk") and x.is_shared for x in opcodes)
        is_refilled = has_tma or any(x.is_a("clusterlaunchcontrol.try_cancel") for x in opcodes)
        return is_refilled and any(map(cls._is_load, opcodes))

    def issue(self, warp: Warp, first: int, count: int) -> None:
        """Follows some statements that are about to run. Several are all arithmetic."""
        self._follow(warp, warp.clock.shared_loads, self._steps(first, count))

    def _follow(self, warp: Warp, loads: PendingLoads, step: _Step) -> bool:
        """Says whether the step shows that some loads have returned."""
        (role, targets, sources), returned = step, 0
        if role == "drain":
            loads.times.clear()
        elif loads.times or role == "load":
            newest = max([loads.awaited.get(slot, 0) for slot in sources])
            if role == "compute":
                loads.computed = max(loads.computed, newest)
            elif role != "move":
                returned = bisect_right(loads.times, max(newest, loads.computed * (role == "loop")))
                del loads.times[:returned]
            if role == "load":
                loads.times.append(newest := warp.clock.timeline.tick())
            loads.awaited.update(dict.fromkeys(targets, newest))
        return returned > 0

    @staticmethod
    def _is_load(opcode: Opcode) -> bool:
        return opcode.is_a("ld", "ldmatrix", "wmma.load") and (opcode.is_shared or not opcode.space)

    @staticmethod
    def _drains(opcode: Opcode) -> bool:
        return opcode.is_a(*_DRAINING) and not opcode.is_a("bar.warp", "fence.proxy.async.global")

    def _describe(self, first: int, count: int) -> _Step:
        if first == len(self._statements):
            return _Step("drain")
        statement, roles = self._statements[first], [*map(self._roles, range(first, first + count))]
        opcode, targets = statement.opcode, [slot for x in roles for slot in x.targets]
        sources = {slot for x in roles for slot in (*x.sources, *x.controls, x.predicate)}
        if self._drains(opcode):
            return _Step("drain")
        if roles[0].role == "compute" and not opcode.is_a("mma", "wmma"):
            return _Step("move" if opcode.is_a("mov") else "compute", targets, {*sources, *targets})
        if any(isinstance(x, Label) and x.index <= first for x in statement.entities()):
            return _Step("loop", (), sources)
        return _Step("load" if self._is_load(opcode) else "other", targets, sources)


class TmemScoreboard(Scoreboard):
    """The same for `tcgen05.ld`, which no barrier waits for.

    The PTX ISA asks for `tcgen05.wait::ld` all the same, but CUTLASS's attention overwrites scores
    with what it computed from them, and has none.
    """

    @classmethod
    def matters(cls, opcodes: Collection[Opcode]) -> bool:
        return any(map(cls._is_load, opcodes))

    def issue(self, warp: Warp, first: int, count: int) -> None:
        if self._follow(warp, warp.tcgen05.loads, self._steps(first, count)):
            warp.tcgen05.note_returned_loads()

    @staticmethod
    def _is_load(opcode: Opcode) -> bool:
        return opcode.is_a("tcgen05.ld")

    @staticmethod
    def _drains(opcode: Opcode) -> bool:
        return False
