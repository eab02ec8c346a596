"""Adds up the metrics of instructions by the call site that they come from."""

from collections.abc import Iterable
from dataclasses import dataclass

from layoutsmt.ptx.debug_info import Location, Stack, own_frames
from layoutsmt.sim.profile.metrics import InstructionMetrics, Metrics, total


@dataclass(frozen=True, slots=True)
class LineMetrics:
    """The metrics of a source line, as reached through one chain of calls.

    `stack` has that line and those calls, without the frames inside libraries such as CuTe. An
    instruction with no line information makes a line of its own.
    """

    location: Location | None
    metrics: Metrics
    instructions: tuple[InstructionMetrics, ...]
    stack: Stack = ()

    @property
    def stack_inferred(self) -> bool:
        """Whether some of its instructions may be from another call of the same helper."""
        return any(each.stack_inferred for each in self.instructions)

    @property
    def figures(self) -> Metrics:
        """An alias of `metrics`, which is part of the public interface."""
        return self.metrics


def by_line(instructions: Iterable[InstructionMetrics]) -> tuple[LineMetrics, ...]:
    """Groups instructions by call site, in the order of the source and then of the PTX."""
    groups: dict[tuple[int, Stack], list[InstructionMetrics]] = {}
    for each in instructions:
        key = (0, own_frames(each.stack)[::-1]) if each.stack else (each.site.line, ())
        groups.setdefault(key, []).append(each)
    return tuple(
        LineMetrics(group[0].location, total(group), tuple(group), calls[::-1])
        for (_, calls), group in sorted(groups.items())
    )
