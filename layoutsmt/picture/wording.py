"""The phrases that several formats share."""

from collections.abc import Iterable
from itertools import groupby

from layoutsmt.errors import counted
from layoutsmt.picture.scene import Scene, Step


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as `lane 3` or `lanes 0-3, 20-23`, for numbers in ascending order."""
    listed = list(numbers)
    runs = [[x for _, x in run] for _, run in groupby(enumerate(listed), lambda p: p[1] - p[0])]
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}{'s' * (len(listed) != 1)} {', '.join(spans)}"


def step_summary(scene: Scene, step: Step) -> str:
    if step.phases:
        ideal = f"where {len(step.phases)} would do" if step.is_conflicted else "with no conflict"
        cost = f"{counted(step.wavefronts, 'wavefront')} {ideal}"
    else:
        cost = step.fault or counted(len(step.lanes), "active lane")
    unseen = [lane.number for lane in step.lanes if not scene.grid.touched(lane)]
    return f"{step.title}: {cost}" + f" (not in view: {numbered('lane', unseen)})" * bool(unseen)
