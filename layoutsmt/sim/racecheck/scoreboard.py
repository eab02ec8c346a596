"""Tracks the shared loads that may not have returned yet, as the hardware's scoreboard does.

A warp runs on after a load, until it needs the result. ptxas does not make an mbarrier arrival wait
for one, and TMA does not queue behind it. So a stage that is released first can be overwritten
before it is read. A warp's loads return in order.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Literal, NamedTuple

from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Register, Statement, names_in
from layoutsmt.sim.racecheck.clocks import WarpClock

# Pipelines release a stage straight after these, with loads that they have yet to use: CUTLASS's
# for sm_120 and Triton's after a barrier, and DeepGEMM's after a wgmma.
_DRAINING = (
    *("bar", "barrier", "fence", "membar", "wgmma", "cp.async.bulk.wait_group", "ret", "exit"),
)


class _Step(NamedTuple):
    role: Literal["load", "move", "drain", "other"]
    results: set[Hashable]
    named: set[Hashable]


class Scoreboard:
    """Keeps `WarpClock.loads` up to date, for one kernel."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements = statements
        self._steps = cache(self._describe)

    @classmethod
    def if_needed(cls, statements: Sequence[Statement]) -> "Scoreboard | None":
        opcodes = {statement.opcode for statement in statements}
        has_tma = any(x.has("bulk") and x.is_shared for x in opcodes)
        return cls(statements) if has_tma and any(map(_may_load_shared, opcodes)) else None

    def issue(self, clock: WarpClock, first: int, count: int) -> None:
        """Follows some statements that are about to run. Several are all arithmetic."""
        (role, results, named), loads = self._steps(first, count), clock.loads
        if role == "drain":
            loads.clear()
        for position in reversed(range(len(loads))):
            if not named.isdisjoint(registers := loads[position][1]):
                if role != "move":
                    del loads[: position + 1]
                    break
                registers |= results
        if role == "load":
            loads.append((clock.timeline.tick(), set(results)))

    def _describe(self, first: int, count: int) -> _Step:
        if not (statements := self._statements[first : first + count]):
            return _Step("drain", set(), set())
        opcode = statements[0].opcode
        results: set[Hashable] = {x.find(y) for x in statements for y in names_in(x.operands[:1])}
        named: set[Hashable] = {
            y for x in statements for y in x.entities() if isinstance(y, Register)
        }
        if opcode.is_a(*_DRAINING) and not opcode.is_a("bar.warp", "fence.proxy.async.global"):
            return _Step("drain", results, named)
        if opcode.mnemonic == "mov":
            # It only renames, since ptxas removes it.
            return _Step("move", results, named - results)
        return _Step("load" if _may_load_shared(opcode) else "other", results, named)


def _may_load_shared(opcode: Opcode) -> bool:
    return opcode.is_a("ld", "ldmatrix", "wmma.load") and (opcode.is_shared or not opcode.space)
