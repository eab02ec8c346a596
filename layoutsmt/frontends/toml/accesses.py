"""Reads `[access.NAME]` and `[permute.NAME]`: which threads move which elements, and how wide."""

from collections.abc import Mapping
from dataclasses import replace

from layoutsmt.claims.access.fragments import implied_at, inverted, values_per_instruction
from layoutsmt.errors import LayoutError, require, unknown_name
from layoutsmt.expr.tree import lt, product, truth
from layoutsmt.frontends.toml.buffers import layout_at, storage_at
from layoutsmt.frontends.toml.hardware import read_tmem_copy
from layoutsmt.frontends.toml.params import Params, read_value, read_values
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware import instructions
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS
from layoutsmt.hardware.instructions import INSTRUCTIONS, MemoryInstruction
from layoutsmt.ir import subjects, validate
from layoutsmt.ir.keys import COPY_KEYS, key_names
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Permute, Storage
from layoutsmt.layout.buffer import Buffer
from layoutsmt.notation.objects import text_of


def read_access(table: Table, params: Params, storages: Mapping[str, Storage]) -> Access:
    access = _instruction(table, params, storage_at(table, "buffer", storages))
    if "fragment" in table:
        access = replace(access, fragment=_fragment(table, params, storages, access.buffer))
    if access.fragment and "at" not in table:
        access = _derived_from_fragment(table, params, access, access.fragment)
    else:
        access = replace(access, domain=_domain(table, params, access.domain))
    inner = _per_thread(params, access.domain)
    if "at" in table or not (access.fragment or "address" in table):
        at, steps = inner.read(table, "at", read_values, access.active)
        table.require("at", at, "the list is empty; give one coordinate for each dimension")
        access = replace(access, at=at, steps=steps)
    if "address" in table:
        address, steps = inner.read(table, "address", read_value, access.active)
        access = replace(access, address=address, address_steps=steps)
    return replace(access, synced_loops=_synced_loops(table, access.domain))


def read_permute(
    table: Table, params: Params, storages: Mapping[str, Storage]
) -> subjects.AnyPermute | subjects.TmemCopy:
    if "op" in table:
        return read_tmem_copy(
            table, params, *(storage_at(table, x, storages) for x in ("src", "dst"))
        )
    if key := next((key for key in key_names(COPY_KEYS) if key in table), None):
        raise table.error(key, "this is for a tcgen05.cp; give its `op`, or remove this")
    src, dst = (_memory_at(table, key, storages) for key in ("src", "dst"))
    fields = params.options(table, Permute)
    if src.buffer.root is dst.buffer.root and not src.shares_memory(dst):
        # The caller may mean one allocation, or only have used the one to derive the other.
        cause = "src and dst come from one Buffer; say whether they share storage, with `in_place`"
        require("in_place" in fields, cause)
    fields["in_place"] = fields.get("in_place", False) or src.shares_memory(dst)
    if "at" not in table:
        return _unscheduled(table, params, src, dst, fields["in_place"])
    domain = _domain(table, params, _one_warp(params))
    (at, load_steps), (store_at, store_steps) = (
        _per_thread(params, domain).read(table, key, read_values, domain.active)
        for key in ("at", "store_at" if "store_at" in table else "at")
    )
    load_bytes = _width(table, "load_bytes", params, INSTRUCTIONS["ld"], src)
    store_bytes = _width(table, "store_bytes", params, INSTRUCTIONS["st"], dst)
    fields["steps"] = load_steps + store_steps
    return Permute(table.name, src, dst, at, store_at, domain, load_bytes, store_bytes, **fields)


def _unscheduled(
    table: Table, params: Params, src: Storage, dst: Storage, in_place: bool
) -> subjects.AnyPermute:
    if key := next((key for key in ("for", "when", "store_at") if key in table), None):
        raise table.error(key, "this is part of a schedule; give `at` too, or leave it out")
    if in_place and "barrier" in table and not table.boolean("barrier"):
        raise table.error("barrier", "a schedule is found in place only with a barrier; give `at`")
    widths = {x: params.constant(table, x) for x in ("load_bytes", "store_bytes") if x in table}
    threads = _domain(table, params, _one_warp(params)).threads
    return subjects.UnscheduledPermute(table.name, src, dst, threads, in_place=in_place, **widths)


def _memory_at(table: Table, key: str, storages: Mapping[str, Storage]) -> Storage:
    validate.check_addressable(storage := storage_at(table, key, storages), (*table.path, key))
    return storage


def _instruction(table: Table, params: Params, storage: Storage) -> Access:
    """Returns the access by one warp, with no coordinates yet."""
    scope, rank, spelling = storage.buffer.scope, len(storage.buffer.shape), table.text("op")
    with table.at("op"):
        op = instructions.instruction(spelling)
        memory = instructions.named_memory(spelling)
        cause = f"this addresses {memory} memory, but the scope of {storage.name} is {scope}"
        require(memory in (None, scope), cause)
    if not (op.tmem or scope == "tmem"):
        validate.check_addressable(storage, (*table.path, "buffer"))
    width = instructions.named_width_bytes(spelling)
    if width and "bytes" in table and params.constant(table, "bytes") != width:
        raise table.error(
            "bytes",
            f"{spelling.strip()} moves {width} bytes"
            + "; use .ca for fewer" * (op.kind == "cp.async"),
        )
    access = Access(
        table.name,
        storage,
        op,
        (),
        width or _width(table, "bytes", params, op, storage),
        _one_warp(params),
        along=params.constant(table, "along", -rank, rank - 1) % rank if "along" in table else None,
        source=table.text("source") if "source" in table else None,
        **params.options(table, Access),
    )
    validate.check_instruction(access, params.setting)
    return access


def _width(table: Table, key: str, params: Params, op: MemoryInstruction, storage: Storage) -> int:
    if key in table:
        return params.constant(table, key)
    return validate.default_width(op, storage.buffer.dtype, (*table.path, key))


def _one_warp(params: Params) -> IterationDomain:
    lanes = params.setting.arch.warp_lanes
    return IterationDomain(lanes, lanes=lanes)


def _domain(table: Table, params: Params, default: IterationDomain) -> IterationDomain:
    domain = replace(default, **params.options(table, IterationDomain))
    if "for" in table:
        extents = table.table("for")
        for name in extents:
            with extents.at(name):
                validate.check_name(name, [*params.names, *params.data])
        domain = replace(domain, loops=tuple(Loop(x, params.value(extents, x)) for x in extents))
    # Expressions are read over these threads and loops, so those must be valid first.
    validate.check_domain(domain, params.setting, table.path)
    if "when" not in table:
        return domain
    when, steps = _per_thread(params, domain).read(table, "when", read_value, domain.exists)
    return replace(domain, when=truth(when), steps=steps)


def _per_thread(params: Params, domain: IterationDomain) -> Params:
    """Adds the names of the thread and the loops."""
    tid, loops = domain.tid, {x.name: x.variable for x in domain.loops}
    threads = {"tid": tid, "threadIdx.x": tid, "lane": domain.lane, "warp": domain.warp}
    return replace(params, values={**params.values, **threads, **loops}, is_per_thread=True)


def _synced_loops(table: Table, domain: IterationDomain) -> int:
    names = table.names("sync")
    loops = [loop.name for loop in domain.loops]
    cause = f"this lists the outermost loops of `for`, which has {', '.join(loops) or 'none'}"
    table.require("sync", sorted(names) == sorted(loops[: len(names)]), cause)
    return len(names)


def _fragment(
    table: Table, params: Params, storages: Mapping[str, Storage], memory: Buffer
) -> Buffer:
    """Reads `fragment`: a buffer's name, or a layout for the shape and dtype of `memory`."""
    source = layout_at(table, "fragment")
    name = (text_of(source) or "").strip()
    with table.at("fragment"):
        if name in storages:
            return storages[name].buffer
        if name.isidentifier():
            raise unknown_name("buffer", name, storages)
        if isinstance(source, Buffer):
            return params.bound(source)
        parsed = params.layout(name or source, memory.shape, memory.dtype.bits)
        if parsed.atom:
            parsed.atom.require(params.setting.arch, memory.dtype.name)
        return Buffer(memory.shape, memory.dtype, parsed.layout, given=params.setting.given)


def _derived_from_fragment(
    table: Table, params: Params, access: Access, fragment: Buffer
) -> Access:
    """Gives the access the `at` that its fragment implies. By default it moves all of it."""
    validate.check_fragment(access, fragment, params.setting)
    with table.at("fragment"):
        registers = inverted(fragment, access.domain.lanes)
        values = values_per_instruction(access)
        if registers.threads > MAX_BLOCK_THREADS:
            raise LayoutError(f"the fragment has more than {MAX_BLOCK_THREADS} threads")
        if registers.count % values and "for" not in table:
            raise LayoutError(
                f"each thread holds {registers.count} elements, which is no multiple of the "
                f"{values} that one {access.instruction} moves"
            )
    step = Loop("step" + "'" * ("step" in {*params.names, *params.data}), registers.count // values)
    has_threads = any(axis.is_thread() for axis in fragment.axes)
    threads = registers.threads if has_threads else access.domain.threads
    loops = (step,) if step.extent != 1 else ()
    domain = _domain(table, params, replace(access.domain, threads=threads, loops=loops))
    with table.at("for"):
        moved = product(loop.extent for loop in domain.loops) * values
        cause = f"the loops move more than the {registers.count} elements that a thread holds"
        params.setting.require_never(lt(registers.count, moved), cause)
    access = replace(access, domain=domain)
    return replace(access, at=implied_at(access, registers))
