"""Rewrites iters without changing their map: merges neighbours, and cuts them to fit a shape."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, chain

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.polynomial import are_equal, exact_quotient, expanded
from layoutsmt.expr.tree import Int, product
from layoutsmt.layout.axis import MEMORY, Point, summed
from layoutsmt.layout.indexing import Shape, reindex, tuple_text, unflatten
from layoutsmt.layout.iters import Iter, Parts

# The iters of each dimension of a shape.
Groups = tuple[tuple[Iter, ...], ...]

UNIT = Iter(1, 1)


def canonical(parts: Parts) -> Parts:
    replica = sorted(parts.replica, key=lambda it: (it.axis.name, str(it.stride), str(it.extent)))
    offset = tuple((axis, expanded(x)) for axis, x in summed(parts.offset).items())
    return Parts(merged(parts.shard) or (UNIT,), without_units(replica), offset)


def without_units(iters: Iterable[Iter]) -> tuple[Iter, ...]:
    simplified = (Iter(expanded(it.extent), expanded(it.stride), it.axis) for it in iters)
    return tuple(it for it in simplified if it.extent != 1)


def merged(iters: Iterable[Iter]) -> tuple[Iter, ...]:
    """Joins each iter to the one before it, if that one steps by its whole length."""
    done: list[Iter] = []
    for it in without_units(iters):
        if done and done[-1].axis == it.axis and are_equal(done[-1].stride, it.extent * it.stride):
            it = replace(it, extent=expanded(done.pop().extent * it.extent))
        done.append(it)
    return tuple(done)


def unique_form(iters: Iterable[Iter]) -> tuple[Iter, ...]:
    """Two shards have one map exactly if they have one such form. A zero stride has no axis."""
    return merged(replace(it, axis=MEMORY) if it.stride == 0 else it for it in iters)


def require_size(parts: Parts, shape: Shape) -> None:
    if any(isinstance(extent, int) and extent < 1 for extent in (*shape, *parts.extents)):
        raise LayoutError(f"extents must be positive, in the layout and in {tuple_text(shape)}")
    size, wanted = expanded(product(parts.extents)), expanded(product(shape))
    if not are_equal(size, wanted):
        raise LayoutError(
            f"the shape {tuple_text(shape)} has {wanted} elements, but the layout has {size}"
        )


def grouped(parts: Parts, shape: Shape) -> Groups:
    """Keeps the iters as they are written if cutting them is enough, and else merges them first."""
    require_size(parts, shape)
    try:
        return _cut(without_units(parts.shard), shape)
    except InexactError:
        return _cut(unique_form(parts.shard), shape)


def _cut(iters: Sequence[Iter], shape: Shape) -> Groups:
    pending = list(reversed(iters))
    groups = []
    for dim, extent in enumerate(shape):
        group, needed = [], expanded(extent)
        while needed != 1:
            it = pending.pop()
            if (rest := exact_quotient(needed, it.extent)) is not None:
                group.append(it)
                needed = rest
            elif (low := exact_quotient(it.extent, needed)) is not None:
                group.append(Iter(needed, expanded(it.stride * low), it.axis))
                pending.append(replace(it, extent=low))
                needed = 1
            else:
                raise InexactError(
                    f"the layout cannot be grouped by {tuple_text(shape)}: dimension {dim} still "
                    f"needs a factor of {needed}, and the next iter has the extent {it.extent}"
                )
        groups.append(tuple(group) or (UNIT,))
    return tuple(groups)


def joined(parts: Parts, groups: Iterable[Iterable[Iter]]) -> Parts:
    return replace(parts, shard=tuple(chain.from_iterable(groups)))


def separators(groups: Groups) -> tuple[int, ...]:
    return tuple(accumulate(map(len, groups), initial=0))


def locator(parts: Parts, shape: Shape) -> Callable[[Sequence[Int]], Point]:
    """The map on coordinates in `shape`. It divides as little as it can, for the solver's sake."""
    try:
        groups = tuple(map(merged, grouped(parts, shape)))
    except InexactError:
        flat = replace(parts, shard=merged(parts.shard))
        return lambda at: flat.point(reindex(at, shape, flat.extents))
    whole = joined(parts, groups)
    extents = [[it.extent for it in group] for group in groups]
    return lambda at: whole.point([*chain.from_iterable(map(unflatten, at, extents))])
