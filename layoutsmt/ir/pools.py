"""Buffers that are derived from others: views, and the members of a pool.

Front ends build such buffers with these functions, and `with_buffer` derives them all again when
the buffer that they come from gets a new layout.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

from layoutsmt.errors import LayoutError, blame, require, unknown_name
from layoutsmt.expr.tree import Int, all_of, index, le
from layoutsmt.hardware import tmem
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import (
    HARDWARE_KEYS,
    After,
    Storage,
    ViewChain,
    table_path,
    with_storages,
)
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer, any_element
from layoutsmt.text import quote

# Each buffer of a pool lists all the others, so the cost is quadratic.
_MAX_POOL_BUFFERS = 4096


def view_of(parent: Storage, name: str, chain: ViewChain) -> Storage:
    """Returns a view, which inherits its parent's capacity, pool and options."""
    with blame("buffer", name, "view"):
        buffer = chain.apply(parent.buffer)
    capacity = parent.capacity
    if capacity is not None:
        capacity = capacity * parent.buffer.dtype.bits // buffer.dtype.bits
    view = replace(parent, name=name, buffer=buffer, capacity=capacity, view_of=parent.owner)
    unclaimed: dict[str, Any] = dict.fromkeys(HARDWARE_KEYS)
    return replace(view, view=chain, after=None, neighbours=None, **unclaimed)


def placed_after(storage: Storage, parent: Storage, align_bytes: int) -> Storage:
    """Returns the buffer at the end of `parent`, and in its pool."""
    first, pool = parent.buffer, parent.pool or parent.name
    with blame(*table_path(storage), "after"):
        require(
            not parent.view_of, "this takes the place of `base`, and names a buffer that is no view"
        )
        require(
            storage.pool in (None, pool), f"{parent.name} is not in the pool {quote(storage.pool)}"
        )
        if first.align and first.align < align_bytes:
            raise LayoutError(
                f"the pool is only known to be aligned to {first.align} bytes, so the gap before "
                f"a multiple of {align_bytes} is unknown; align its first buffer to {align_bytes}"
            )
        base = base_after(parent, align_bytes)
        if parent.capacity is None and _can_reach(first, base):
            raise LayoutError(
                f"at its base, the swizzle of bytes can move {parent.name} past the end of its "
                f"layout; give {parent.name} a capacity, or align it to the swizzle's period"
            )
    placed = replace(storage.buffer, base=base, align=first.align)
    return replace(storage, buffer=placed, pool=pool, after=After(parent.name, align_bytes))


def base_after(storage: Storage, align_bytes: int) -> Int:
    """Returns the first multiple of `align_bytes` that is past the buffer's end."""
    buffer = storage.buffer
    if buffer.scope == "tmem":
        end_bits, align_bytes = _end_of_columns(storage), max(align_bytes, tmem.CELL_BITS // 8)
    else:
        end_bits = 8 * buffer.base + storage.allocated() * buffer.dtype.bits
    return (end_bits + 8 * align_bytes - 1) // (8 * align_bytes) * align_bytes


def _end_of_columns(storage: Storage) -> Int:
    """Returns the bit, along a lane of tensor memory, that is past the buffer in every lane."""
    buffer = storage.buffer
    if storage.capacity is not None:
        return tmem.end_of_capacity(buffer, storage.capacity)
    last = {axis: buffer.layout.span(axis) - 1 for axis in buffer.axes}
    return tmem.tmem_place(buffer, last).bit + buffer.dtype.bits


def _can_reach(buffer: Buffer, byte: Int) -> bool:
    """Whether an address swizzle can move an element to `byte` or past it, beyond the span."""
    if not buffer.address_period_bits:
        return False
    # A trace builds a spec too, and should not wait for z3 to load.
    from layoutsmt.solver.decide import UndecidedError, find

    align, period_bytes = buffer.align or 0, buffer.address_period_bits // 8
    start = align * index("start of the pool", max(period_bytes // align, 1)) if align else 0
    element, placed = any_element(buffer), replace(buffer, base=start + buffer.base)
    bit = placed.bit_address_of_offset(element.unswizzled.get(MEMORY, 0))
    try:
        return bool(find(all_of(buffer.given, element.exists, le(8 * (start + byte), bit))).model)
    except UndecidedError:  # The claim `disjoint` still asks.
        return False


def with_neighbours(
    storages: Mapping[str, Storage], aliases: Mapping[str, Collection[str]]
) -> dict[str, Storage]:
    """Tells each member of a pool which others it must not meet: all but its `aliases`."""
    # A buffer with no pool starts one under its own name, if another joins it.
    named = {storage.pool for storage in storages.values()}
    pools = {
        name: name if x.pool is None and name in named else x.pool for name, x in storages.items()
    }
    result = {name: replace(x, pool=pools[x.owner]) for name, x in storages.items()}
    members = {name: x for name, x in result.items() if x.pool and not x.view_of}
    may_meet = {name: {name} for name in members}
    for name, other in ((name, x) for name, others in aliases.items() for x in others):
        with blame("buffer", name, "aliases"):
            if other not in storages:
                raise unknown_name("buffer", other, storages)
            if not {name, other} <= members.keys() or members[name].pool != members[other].pool:
                raise LayoutError(f"{name} and {other} can share bytes only in one `pool`")
        may_meet[name].add(other)
        may_meet[other].add(name)
    for mates in by_pool(members).values():
        for storage in mates if len(mates) > 1 else ():
            apart = tuple(x for x in mates if x.name not in may_meet[storage.name])
            result[storage.name] = replace(storage, neighbours=apart)
    return result


def by_pool(storages: Mapping[str, Storage]) -> dict[str, list[Storage]]:
    """Returns the members of each pool, without their views."""
    pools: dict[str, list[Storage]] = {}
    cause = f"the pool has too many buffers: the limit is {_MAX_POOL_BUFFERS}"
    for storage in storages.values():
        if storage.pool is not None and not storage.view_of:
            pools.setdefault(storage.pool, []).append(storage)
            require(len(pools[storage.pool]) <= _MAX_POOL_BUFFERS, cause, table_path(storage))
    return pools


def with_buffer(spec: Spec, changed: Storage) -> Spec:
    """Replaces the buffer of that name, and derives again all that is a view of it or after it."""
    old = spec.storages | {changed.name: changed}
    parents = {name: [x.parent for x in (s.view, s.after) if x] for name, s in old.items()}
    new = {name: replace(x, neighbours=None) for name, x in old.items()}
    moved = {changed.name}
    for name in TopologicalSorter(parents).static_order():
        storage = new[name]
        if name not in moved and moved.isdisjoint(parents[name]):
            continue
        moved.add(name)
        if storage.view:
            view = view_of(new[storage.view.parent], name, storage.view)
            new[name] = replace(storage, buffer=view.buffer, printed_address=view.printed_address)
        elif storage.after:
            new[name] = placed_after(storage, new[storage.after.parent], storage.after.align_bytes)
    pooled = {
        name: replace(new[name], neighbours=tuple(new[x.name] for x in storage.neighbours))
        for name, storage in old.items()
        if storage.neighbours is not None
    }
    storages = new | pooled
    return replace(spec, subjects=tuple(with_storages(x, storages) for x in spec.subjects))
