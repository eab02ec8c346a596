"""Rewrites iters without changing their map.

It merges neighbours, groups iters by the dimensions of a shape, and fuses or splits CUDA's thread
axes, on which lane l of warp w is thread 32w + l.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from layoutsmt.errors import InexactError, LayoutError, unknown_name
from layoutsmt.expr.polynomial import are_equal, exact_quotient, expanded
from layoutsmt.expr.tree import Int, bounds, product
from layoutsmt.layout.axis import AXES, MEMORY, SCOPES, Axis, Point, scope_chain, summed
from layoutsmt.layout.indexing import Shape, reindex, tuple_text, unflatten
from layoutsmt.layout.tirx.iters import Iter, Parts

# The iters of each dimension of a shape.
Groups = tuple[tuple[Iter, ...], ...]

_UNIT = Iter(1, 1)
# A thread axis, and the two that it splits into: the outer, then the inner.
_SPLITS = [
    tuple(AXES[name] for name in names.split())
    for names in (
        "tx warpid laneid",
        "tx wgid tid_in_wg",
        "tid_in_wg wid_in_wg laneid",
        "warpid wgid wid_in_wg",
    )
]


def form(parts: Parts) -> Parts:
    """Returns the canonical form: merged iters, sorted replicas, and one offset per axis."""
    replica = sorted(parts.replica, key=lambda it: (it.axis.name, str(it.stride), str(it.extent)))
    offset = tuple((axis, expanded(x)) for axis, x in summed(parts.offset).items())
    return Parts(merged(parts.shard) or (_UNIT,), without_units(replica), offset)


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
    """Returns a normal form: two shards have the same one exactly if they are the same map."""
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
    """Groups the iters by dimension. They are merged first only if cutting them is not enough."""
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
        groups.append(tuple(group) or (_UNIT,))
    return tuple(groups)


def joined(parts: Parts, groups: Iterable[Iterable[Iter]]) -> Parts:
    return replace(parts, shard=tuple(chain.from_iterable(groups)))


def regrouped(parts: Parts, shape: Shape) -> Parts:
    """Cuts the iters at the boundaries of the dimensions, if that is possible."""
    with suppress(InexactError):
        return joined(parts, grouped(parts, shape))
    return parts


def locator(parts: Parts, shape: Shape) -> Callable[[Sequence[Int]], Point]:
    """Returns the map on coordinates in `shape`, with as few divisions as it can, for z3's sake."""
    try:
        groups = tuple(map(merged, grouped(parts, shape)))
    except InexactError:
        flat = replace(parts, shard=merged(parts.shard))
        return lambda at: flat.point(reindex(at, shape, flat.extents))
    whole = joined(parts, groups)
    extents = [[it.extent for it in group] for group in groups]
    return lambda at: whole.point([*chain.from_iterable(map(unflatten, at, extents))])


def is_cuda(target: str | None) -> bool:
    if target is not None and str(target).strip().lower() != "cuda":
        raise unknown_name("target", str(target), ["cuda"])
    return target is not None


def fusable_chain(axes: Collection[Axis]) -> tuple[str, str] | None:
    """Returns the scopes that the thread axes span, or None if one of them is user-defined."""
    chain = scope_chain(axes)
    return chain if all(axis in AXES.values() for axis in axes if axis.is_thread()) else None


def fused(axis: Axis, chain: tuple[str, str] | None, lanes: int = 32) -> tuple[Axis, int]:
    """Returns the axis that spans the part of `chain` inside a CTA, and `axis`'s weight on it.

    On (thread, cta), `warpid` gives (`tx`, 32).
    """
    threads = {"thread": 1, "warp": lanes, "warpgroup": 4 * lanes}
    if chain is None or axis.subscope not in threads or chain[0] not in threads:
        return axis, 1
    link = chain[0], min(chain[1], "cta", key=SCOPES.index)
    whole = next((a for a in AXES.values() if (a.subscope, a.scope) == link), axis)
    return whole, threads[axis.subscope] // threads[chain[0]]


def fused_iter(it: Iter, chain: tuple[str, str] | None) -> Iter:
    axis, weight = fused(it.axis, chain)
    return Iter(it.extent, it.stride * weight, axis)


def fuse(parts: Parts) -> Parts:
    """Fuses thread axes. As in TVM, only a layout sharded over one CTA's threads changes."""
    parts = form(parts)
    chain = fusable_chain(parts.axes) if any(it.axis.is_thread() for it in parts.shard) else None
    if chain is None or SCOPES.index(chain[1]) > SCOPES.index("cta"):
        return parts
    starts = (fused_iter(Iter(1, amount, axis), chain) for axis, amount in parts.offset)
    offset = tuple((it.axis, it.stride) for it in starts)
    return form(replace(parts.mapped(lambda it: fused_iter(it, chain)), offset=offset))


def spellings(parts: Parts, target: str | None) -> list[Parts]:
    """Returns the layout as it is written and, for CUDA, on each other choice of thread axes."""
    return [parts, *(_splits(fuse(parts)) if is_cuda(target) else ())]


def _splits(parts: Parts) -> Iterator[Parts]:
    """Yields the layout itself, and then each way to write it on finer thread axes."""
    yield parts
    for axis, outer, inner in _SPLITS:
        if axis in parts.axes and (finer := _split(parts, axis, outer, inner)):
            yield from _splits(finer)


def _split(parts: Parts, axis: Axis, outer: Axis, inner: Axis) -> Parts | None:
    """Splits a thread axis in two, unless the inner axis could carry into the outer one."""
    assert inner.limit
    width = inner.limit

    def cut(it: Iter) -> list[Iter]:
        if it.axis != axis:
            return [it]
        if it.stride != 0 and (stride := exact_quotient(it.stride, width)) is not None:
            return [Iter(it.extent, stride, outer)]
        low = exact_quotient(width, it.stride) if bounds(it.stride).lo > 0 else None
        if low is not None and (high := exact_quotient(it.extent, low)) is not None:
            return [Iter(high, 1, outer), Iter(low, it.stride, inner)]
        return [replace(it, axis=inner)]

    offset = dict(parts.offset)
    start = offset.pop(axis, 0)
    amounts = (*offset.items(), (outer, start // width), (inner, start % width))
    shard, replica = (
        tuple(piece for it in iters for piece in cut(it)) for iters in (parts.shard, parts.replica)
    )
    finer = form(Parts(shard, replica, amounts))
    fits = bounds(finer.lowest(inner)).lo >= 0 and bounds(finer.span([inner])).hi <= width
    return finer if fits else None
