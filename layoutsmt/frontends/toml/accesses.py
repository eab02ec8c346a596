"""`[access.NAME]`.

An access's `fragment`: the registers that it fills or drains.

The keys that accesses and permutes share: who takes part, where, and how wide.
"""

from collections.abc import Mapping
from dataclasses import replace

from layoutsmt.claims.access.fragments import (
    implied_at,
    inverted,
    require_fragment,
    values_per_instruction,
)
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Int, all_of, lt, ne, product, substitute, truth
from layoutsmt.frontends.toml.buffers import memory_at, require_one_shape
from layoutsmt.frontends.toml.params import Params, check_name
from layoutsmt.frontends.toml.table import MAX_DIMENSIONS, Table
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.hardware.instructions import (
    Instruction,
    instruction,
    named_memory,
    named_width_bytes,
)
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import Intermediate
from layoutsmt.layout.indexing import Shape
from layoutsmt.layout.placement import Placement
from layoutsmt.notation.python_expr import Reader

DOMAIN_KEYS = ("at", "threads", "for", "when")


def one_warp(arch: Arch) -> IterationDomain:
    return IterationDomain(arch.warp_lanes, lanes=arch.warp_lanes)


def read_domain(table: Table, params: Params, default: IterationDomain) -> IterationDomain:
    domain = default
    if "threads" in table:
        domain = replace(domain, threads=params.constant(table, "threads", 1, MAX_BLOCK_THREADS))
    if "for" in table:
        domain = replace(domain, loops=_loops(table.table("for"), params))
    if "when" not in table:
        return domain
    reader = thread_reader(params, domain)
    when = truth(table.expression("when", reader))
    with table.at("when"):
        reader.refuse_hazards(all_of(params.given, domain.exists))
        params.require_possible(all_of(domain.exists, when), "no thread ever meets `when`")
    return replace(domain, when=when, steps=tuple(reader.steps))


def _loops(extents: Table, params: Params) -> tuple[Loop, ...]:
    loops = []
    for name in extents:
        loops.append(Loop(name, params.value(extents, name)))
        with extents.at(name):
            check_name(name, params.names)
            if len(loops) > MAX_DIMENSIONS:
                raise LayoutError(f"there are too many loops: the limit is {MAX_DIMENSIONS}")
            runs = all_of(*(lt(0, loop.extent) for loop in loops))
            params.require_possible(runs, "the loop never runs; its extent must be positive")
    return tuple(loops)


def read_coordinates(
    table: Table, key: str, params: Params, domain: IterationDomain, active: Int, rank: int
) -> tuple[Shape, tuple[Intermediate, ...]]:
    reader = thread_reader(params, domain)
    at = table.expressions(key, reader)
    with table.at(key):
        if len(at) != rank:
            raise LayoutError(f"give {rank} coordinates, one for each dimension, not {len(at)}")
        reader.refuse_hazards(all_of(params.given, active))
    return at, tuple(reader.steps)


def thread_reader(params: Params, domain: IterationDomain) -> Reader:
    threads = {
        "tid": domain.tid,
        "threadIdx.x": domain.tid,
        "lane": domain.lane,
        "warp": domain.warp,
    }
    return Reader({**params.names, **threads, **{x.name: x.variable for x in domain.loops}})


def read_width(
    table: Table, key: str, params: Params, op: Instruction, storage: Storage, arch: Arch
) -> int:
    element = storage.buffer.dtype
    allowed = [width for width in op.widths_bytes if 8 * width >= element.bits]
    choices = f"{op.kind} moves {', '.join(map(str, allowed))} bytes of {element}"
    if key in table:
        if (width := params.constant(table, key)) not in allowed:
            raise table.error(key, f"{choices}, not {width}")
    elif (width := allowed[0] if op.matrices else element.bits // 8) not in allowed:
        raise table.error(key, f"this is needed, as one element is too small: {choices}")
    if storage.buffer.scope == "shared":
        with table.at(key):
            op.bank_rule(arch, width)
    return width


def read_fragment(
    table: Table, params: Params, storages: Mapping[str, Storage], access: Access, arch: Arch
) -> Buffer:
    """It is the name of a buffer, or else a layout for the shape and dtype of the access's."""
    text, memory, op = table.layout_text("fragment").strip(), access.buffer, access.instruction
    with table.at("fragment"):
        if op.matrices and memory.dtype.bits > (16 if op.trans else 32):
            raise LayoutError(f"{op} would split {memory.dtype} elements between lanes")
        if text in storages:
            require_one_shape(access.storage, storages[text], params)
            fragment = storages[text].buffer
        elif text.isidentifier():
            raise unknown_name("buffer", text, storages)
        else:
            reading = params.layout(text, memory.shape, memory.dtype.bits)
            if reading.atom:
                reading.atom.require(arch, memory.dtype.name)
            fragment = Buffer(memory.shape, memory.dtype, reading.layout, given=params.given)
        require_fragment(fragment, access.domain.lanes)
        Placement.of(fragment.layout, fragment.shape, params.given)  # Raises unless the shape fits.
    return fragment


def derived(table: Table, params: Params, access: Access) -> Access:
    """With the `at` that its fragment implies. By default all its threads move all of it."""
    assert access.fragment
    with table.at("fragment"):
        registers = inverted(access.fragment, access.domain.lanes)
        values = values_per_instruction(access)
        if registers.threads > MAX_BLOCK_THREADS:
            raise LayoutError(f"the fragment has more than {MAX_BLOCK_THREADS} threads")
        if registers.count % values and "for" not in table:
            raise LayoutError(
                f"each thread holds {registers.count} elements, which is no multiple of the "
                f"{values} that one {access.instruction} moves"
            )
    step = Loop("step" + "'" * ("step" in params.names), registers.count // values)
    has_threads = any(axis.is_thread() for axis in access.fragment.axes)
    whole = replace(
        access.domain,
        threads=registers.threads if has_threads else access.domain.threads,
        loops=(step,) if step.extent != 1 else (),
    )
    domain = read_domain(table, params, whole)
    with table.at("for"):
        moved = product(loop.extent for loop in domain.loops) * values
        cause = f"the loops move more than the {registers.count} elements that a thread holds"
        params.require_never(lt(registers.count, moved), cause)
    access = replace(access, domain=domain)
    return replace(access, at=implied_at(access, registers))


ACCESS_KEYS = (
    *("buffer", "op", *DOMAIN_KEYS, "address", "fragment", "bytes", "along", "sync"),
    *("max_ways", "max_sectors", "overlap", "covers"),
)


def read_access(
    table: Table, params: Params, storages: Mapping[str, Storage], arch: Arch
) -> Access:
    access = _instruction(table, params, memory_at(table, "buffer", storages), arch)
    if "fragment" in table:
        access = replace(access, fragment=read_fragment(table, params, storages, access, arch))
    if access.fragment and "at" not in table:
        access = derived(table, params, access)
    else:
        access = replace(access, domain=read_domain(table, params, access.domain))
    if access.instruction.matrices:
        _require_whole_warps(table, params, access)
    if "at" in table or not (access.fragment or "address" in table):
        rank = len(access.buffer.shape)
        at, steps = read_coordinates(table, "at", params, access.domain, access.active, rank)
        access = replace(access, at=at, steps=steps)
    if "address" in table:
        access = _with_address(table, params, access)
    return replace(access, synced_loops=_synced_loops(table, access.domain))


def _instruction(table: Table, params: Params, storage: Storage, arch: Arch) -> Access:
    """The access by one warp, with no coordinates yet."""
    scope, rank = storage.buffer.scope, len(storage.buffer.shape)
    with table.at("op"):
        op = instruction(table.text("op"))
        op.require(arch)
        if op.matrices and scope != "shared":
            raise LayoutError(f"{op.kind} needs a buffer in shared memory")
        if (memory := named_memory(table.text("op"))) not in (None, scope):
            raise LayoutError(
                f"this addresses {memory} memory, but the scope of {storage.name} is {scope}"
            )
    width = named_width_bytes(table.text("op"))
    if width and "bytes" in table and params.constant(table, "bytes") != width:
        raise table.error("bytes", f"cp.async.cg moves {width} bytes; use .ca for fewer")
    if "max_ways" in table and scope != "shared":
        raise table.error("max_ways", "only shared memory has banks")
    if "max_sectors" in table and scope != "global":
        raise table.error("max_sectors", 'only global memory has sectors; set scope = "global"')
    return Access(
        table.path[-1],
        storage,
        op,
        (),
        width or read_width(table, "bytes", params, op, storage, arch),
        one_warp(arch),
        along=params.constant(table, "along", -rank, rank - 1) % rank if "along" in table else None,
        max_ways=params.constant(table, "max_ways", 1) if "max_ways" in table else None,
        max_sectors=params.constant(table, "max_sectors", 1) if "max_sectors" in table else None,
        overlap=table.flag("overlap"),
        covers=table.flag("covers"),
    )


def _with_address(table: Table, params: Params, access: Access) -> Access:
    reader = thread_reader(params, access.domain)
    address = table.expression("address", reader)
    with table.at("address"):
        reader.refuse_hazards(all_of(params.given, access.active))
        if not (access.at or access.buffer.swizzle):
            access.storage.allocated()  # Raises if there is no telling where the buffer ends.
    return replace(access, address=address, steps=(*access.steps, *reader.steps))


def _synced_loops(table: Table, domain: IterationDomain) -> int:
    names = table.names("sync")
    if sorted(names) != sorted(loop.name for loop in domain.loops[: len(names)]):
        order = ", ".join(loop.name for loop in domain.loops) or "none"
        raise table.error("sync", f"this lists the outermost loops of `for`, which has {order}")
    return len(names)


def _require_whole_warps(table: Table, params: Params, access: Access) -> None:
    domain = access.domain
    cause = f"{access.instruction.kind} is executed by all 32 lanes of a warp together"
    if domain.threads % domain.lanes:
        raise table.error("threads", f"{cause}; use a multiple of 32")
    differs = ne(domain.when, substitute(domain.when, {domain.lane: 0}))
    with table.at("when"):
        cause = f"`when` differs within a warp, but {cause}"
        params.require_never(all_of(domain.exists, differs), cause)
