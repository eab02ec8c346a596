"""`pool`, `after` and `aliases`: buffers that share one allocation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Int, all_of, index, le
from layoutsmt.frontends.toml.table import KeyedError, Table
from layoutsmt.ir.subjects import Storage
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.elements import any_element
from layoutsmt.solver.decide import UndecidedError, find
from layoutsmt.text import quote

AFTER_ALIGN_BYTES = 16
# Each buffer lists the others.
MAX_POOL_BUFFERS = 4096


def pooled(storage: Storage, table: Table, storages: Mapping[str, Storage]) -> Storage:
    """The buffer in its pool, and at its place there if it comes after another."""
    pool = table.text("pool").strip() if "pool" in table else None
    if pool is not None and not (pool and pool.isprintable() and len(pool) <= 64):
        raise table.error("pool", "a pool's name has 1 to 64 printable characters")
    if "after" not in table:
        return replace(storage, pool=pool)
    before, buffer = storages[table.text("after").strip()], storage.buffer
    first, align = before.buffer, buffer.align or AFTER_ALIGN_BYTES
    with table.at("after"):
        if "base" in table or before.view_of:
            raise LayoutError("this takes the place of `base`, and names a buffer that is no view")
        if pool not in (None, before.pool or before.name):
            raise LayoutError(f"{before.name} is not in the pool {quote(pool)}")
        if first.align and first.align < align:
            raise LayoutError(
                f"the pool is only known to be aligned to {first.align} bytes, so the gap before "
                f"a multiple of {align} is unknown; align its first buffer to {align}"
            )
        end_bits = 8 * first.base + before.allocated() * first.dtype.bits
    base = (end_bits + 8 * align - 1) // (8 * align) * align
    if before.capacity is None and _can_reach(first, base):
        raise table.error(
            "after",
            f"at its base, the swizzle of bytes can move {before.name} past the end of its layout; "
            f"give {before.name} a capacity, or align it to the swizzle's period",
        )
    scope = buffer.scope if "scope" in table else first.scope
    placed = replace(buffer, base=base, align=first.align, scope=scope)
    return replace(storage, buffer=placed, pool=before.pool or before.name)


def _can_reach(buffer: Buffer, byte: Int) -> bool:
    """A layout's span is that of a swizzle of offsets. One of addresses may end elsewhere."""
    if not (buffer.swizzle and buffer.swizzles_address):
        return False
    align, period_bytes = buffer.align or 0, buffer.swizzle.size() * buffer.dtype.bits // 8
    start = align * index("start of the pool", max(period_bytes // align, 1)) if align else 0
    element, placed = any_element(buffer), replace(buffer, base=start + buffer.base)
    bit = placed.bit_address_of_offset(element.unswizzled.get(MEMORY, 0))
    try:
        return bool(find(all_of(buffer.given, element.exists, le(8 * (start + byte), bit))).model)
    except UndecidedError:  # The claim `disjoint` still asks.
        return False


def with_neighbours(
    storages: Mapping[str, Storage], tables: Mapping[str, Table]
) -> dict[str, Storage]:
    """Tells each member of a pool which others it must not meet."""
    # A buffer with no pool starts one under its own name, if another joins it.
    named = {storage.pool for storage in storages.values()}
    pools = {name: s.pool or (name if name in named else None) for name, s in storages.items()}
    members = {
        name: replace(storages[name], pool=pool)
        for name, pool in pools.items()
        if pool and not storages[name].view_of
    }
    aliases = {name: {name} for name in members}
    for name in tables:
        for other in _aliases(name, tables, members):
            aliases[name].add(other)
            aliases[other].add(name)
    by_pool: dict[str | None, list[Storage]] = {}
    for name, storage in members.items():
        by_pool.setdefault(storage.pool, []).append(storage)
        if len(by_pool[storage.pool]) > MAX_POOL_BUFFERS:
            cause = f"the pool has too many buffers: the limit is {MAX_POOL_BUFFERS}"
            raise KeyedError(tables[name].path, cause)
    result = {name: replace(s, pool=pools[s.owner]) for name, s in storages.items()}
    for name, storage in members.items():
        mates, shared = by_pool[storage.pool], aliases[name]
        _require_one_memory(storage, mates[0], tables[name])
        _require_known_place(storage, mates, tables)
        _require_namesake(storage, storages, tables[name])
        apart = (x for x in mates if x.name not in shared)
        result[name] = replace(storage, neighbours=tuple(apart) if len(mates) > 1 else None)
    return result


def _aliases(
    name: str, tables: Mapping[str, Table], members: Mapping[str, Storage]
) -> Iterator[str]:
    table = tables[name]
    for other in table.names("aliases"):
        with table.at("aliases"):
            if other not in tables:
                raise unknown_name("buffer", other, tables)
            if not {name, other} <= members.keys() or members[name].pool != members[other].pool:
                raise LayoutError(f"{name} and {other} can share bytes only in one `pool`")
        yield other


def _require_known_place(
    storage: Storage, mates: Sequence[Storage], tables: Mapping[str, Table]
) -> None:
    """A printed address is reduced, so only buffers placed from it have a true distance to it."""
    if storage.printed_address is None:
        return
    others = [x.name for x in mates if x is not storage and "after" not in tables[x.name]]
    if others:
        raise tables[storage.name].error(
            "layout",
            f"a printed address gives no place in the pool, relative to {others[0]}; use `after`, "
            "or give each a `base`",
        )


def _require_namesake(storage: Storage, storages: Mapping[str, Storage], table: Table) -> None:
    """A pool that has a buffer's name reads as if it held that buffer, and so it must."""
    namesake = storages.get(storage.pool or "")
    if not namesake or "pool" not in table:
        return
    if namesake.view_of:
        raise table.error("pool", f"{namesake.name} is a view; name its buffer, {namesake.owner}")
    if namesake.pool not in (None, storage.pool):
        raise table.error(
            "pool", f"{namesake.name} is in the pool {quote(namesake.pool)}; name that"
        )


def _require_one_memory(storage: Storage, first: Storage, table: Table) -> None:
    with table.at():
        if not storage.buffer.is_addressable or storage.buffer.scope != first.buffer.scope:
            raise LayoutError("a pool's buffers are all shared or all global, with no axis but m")
        if storage.buffer.align != first.buffer.align:
            raise LayoutError(
                f"its place in the pool, relative to {first.name}, is unknown; use `after`, or "
                "give each a `base`"
            )
