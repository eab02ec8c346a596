"""Fuses and splits CUDA's thread axes: lane l of warp w is thread 32w + l."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from layoutsmt.errors import unknown_name
from layoutsmt.expr.polynomial import exact_quotient
from layoutsmt.expr.tree import Int, bounds
from layoutsmt.layout.axis import AXES, SCOPES, Axis, scope_chain
from layoutsmt.layout.canonical import canonical
from layoutsmt.layout.iters import Iter, Parts

# An axis, and the two that it splits into: the outer, then the inner.
_SPLITS = [
    tuple(AXES[name] for name in names.split())
    for names in (
        "tx warpid laneid",
        "tx wgid tid_in_wg",
        "tid_in_wg wid_in_wg laneid",
        "warpid wgid wid_in_wg",
    )
]


def is_cuda(target: str | None) -> bool:
    if target is not None and str(target).strip().lower() != "cuda":
        raise unknown_name("target", str(target), ["cuda"])
    return target is not None


def fusable_chain(axes: Collection[Axis]) -> tuple[str, str] | None:
    """The scopes that the thread axes span. Nothing says how a user's own axis would fuse."""
    chain = scope_chain(axes)
    return chain if all(axis in AXES.values() for axis in axes if axis.is_thread()) else None


def fused(axis: Axis, chain: tuple[str, str] | None, lanes: int = 32) -> tuple[Axis, int]:
    """The one axis that spans the part of `chain` inside a block, and the weight of `axis` on it.

    On (thread, cta), `warpid` gives (`tx`, 32).
    """
    threads = {"thread": 1, "warp": lanes, "warpgroup": 4 * lanes}
    if chain is None or axis.subscope not in threads or chain[0] not in threads:
        return axis, 1
    link = chain[0], min(chain[1], "cta", key=SCOPES.index)
    whole = next((a for a in AXES.values() if (a.subscope, a.scope) == link), axis)
    return whole, threads[axis.subscope] // threads[chain[0]]


def fuse(parts: Parts) -> Parts:
    """As in TVM, only a layout that is sharded over threads of one block is changed."""
    parts = canonical(parts)
    chain = fusable_chain(parts.axes) if any(it.axis.is_thread() for it in parts.shard) else None
    if chain is None or SCOPES.index(chain[1]) > SCOPES.index("cta"):
        return parts

    def moved(axis: Axis, amount: Int) -> tuple[Axis, Int]:
        whole, weight = fused(axis, chain)
        return whole, amount * weight

    def moved_iter(it: Iter) -> Iter:
        axis, stride = moved(it.axis, it.stride)
        return Iter(it.extent, stride, axis)

    shard, replica = (tuple(map(moved_iter, iters)) for iters in (parts.shard, parts.replica))
    return canonical(Parts(shard, replica, tuple(moved(*amount) for amount in parts.offset)))


def splits(parts: Parts) -> Iterator[Parts]:
    """The layout itself, and then each way to write it on finer thread axes."""
    yield parts
    for axis, outer, inner in _SPLITS:
        if axis in parts.axes and (finer := _split(parts, axis, outer, inner)):
            yield from splits(finer)


def _split(parts: Parts, axis: Axis, outer: Axis, inner: Axis) -> Parts | None:
    """None if the places on the inner axis could carry into the outer one."""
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
    finer = canonical(Parts(shard, replica, amounts))
    fits = bounds(finer.lowest(inner)).lo >= 0 and bounds(finer.span([inner])).hi <= width
    return finer if fits else None
