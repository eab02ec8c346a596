"""What can be wrong with iters, as conditions for the solver."""

from layoutsmt.expr.logic import all_of, any_of, eq, le, lt, ne
from layoutsmt.expr.tree import Int, bounds, variable
from layoutsmt.layout.iters import Parts


def is_empty(parts: Parts) -> Int:
    return any_of(*(le(it.extent, 0) for it in parts.shard + parts.replica))


def is_out_of_range(parts: Parts) -> Int:
    return any_of(
        *(lt(parts.lowest(axis), 0) for axis in parts.axes),
        *(lt(axis.limit, parts.span([axis])) for axis in parts.axes if axis.limit),
    )


def overlaps(parts: Parts) -> Int:
    """Differences of digits, not all zero in the shard, that sum to zero on every axis."""
    iters = parts.shard + parts.replica
    reaches = [bounds(it.extent).hi - 1 for it in iters]
    deltas = [variable(f"delta[{k}]", -reach, reach) for k, reach in enumerate(reaches)]
    limits = [
        all_of(lt(delta, it.extent), lt(-delta, it.extent))
        for delta, it in zip(deltas, iters, strict=True)
    ]
    moved = Parts(iters).point(deltas)
    differs = any_of(*(ne(delta, 0) for delta in deltas[: len(parts.shard)]))
    return all_of(*limits, differs, *(eq(distance, 0) for distance in moved.values()))
