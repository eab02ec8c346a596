"""Adds up the metrics of instructions by the source line that they come from."""

from collections.abc import Iterable
from dataclasses import dataclass

from layoutsmt.ptx.debug_info import Location
from layoutsmt.sim.profile.metrics import InstructionMetrics, Metrics, total


@dataclass(frozen=True, slots=True)
class LineMetrics:
    """The metrics of a source line. An instruction with no location makes a line of its own."""

    location: Location | None
    metrics: Metrics
    instructions: tuple[InstructionMetrics, ...]

    @property
    def figures(self) -> Metrics:
        """An alias of `metrics`, which is part of the public interface."""
        return self.metrics


def by_line(instructions: Iterable[InstructionMetrics]) -> tuple[LineMetrics, ...]:
    """Groups instructions by line, in the order of the source and then of the PTX."""
    groups: dict[tuple[bool, str, int], list[InstructionMetrics]] = {}
    for each in instructions:
        key = (False, *each.location) if each.location else (True, "", each.site.line)
        groups.setdefault(key, []).append(each)
    return tuple(
        LineMetrics(group[0].location, total(group), tuple(group))
        for _, group in sorted(groups.items())
    )
