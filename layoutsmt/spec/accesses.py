"""`[access.NAME]` and `[permute.NAME]`."""

from collections.abc import Mapping
from dataclasses import replace

from layoutsmt.errors import LayoutError
from layoutsmt.expr.logic import all_of, lt, ne, truth
from layoutsmt.expr.tree import Int, product
from layoutsmt.expr.walk import substitute
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.instructions import INSTRUCTIONS, Instruction, instruction
from layoutsmt.layout.function import Step
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.expression import Reader
from layoutsmt.prove.subjects import LANE, Access, Loop, Permute, Schedule, Storage
from layoutsmt.spec.buffers import require_one_shape, storage_at
from layoutsmt.spec.params import Params, check_name
from layoutsmt.spec.table import MAX_DIMENSIONS, Table

_SCHEDULE_KEYS = ("at", "threads", "for", "when")
ACCESS_KEYS = ("buffer", "op", *_SCHEDULE_KEYS, "bytes", "along", "max_ways", "overlap", "covers")
PERMUTE_KEYS = (
    *("src", "dst", *_SCHEDULE_KEYS, "store_at"),
    *("in_place", "load_bytes", "store_bytes", "barrier"),
)


def read_access(
    table: Table, params: Params, storages: Mapping[str, Storage], arch: Arch
) -> Access:
    storage = _memory_at(table, "buffer", storages)
    buffer = storage.buffer
    with table.at("op"):
        op = instruction(table.text("op"))
        op.require(arch)
        if op.matrices and buffer.scope != "shared":
            raise LayoutError(f"{op.kind} needs a buffer in shared memory")
    schedule = _schedule(table, params, arch)
    if op.matrices:
        _require_whole_warps(table, params, schedule, op)
    rank = len(buffer.shape)
    if "max_ways" in table and buffer.scope != "shared":
        raise table.error("max_ways", "only shared memory has banks")
    access = Access(
        table.path[-1],
        storage,
        op,
        (),
        _width(table, "bytes", params, op, storage, arch),
        schedule,
        along=params.constant(table, "along", -rank, rank - 1) % rank if "along" in table else None,
        max_ways=params.constant(table, "max_ways", 1) if "max_ways" in table else None,
        overlap=table.flag("overlap"),
        covers=table.flag("covers"),
    )
    at, steps = _coordinates(table, "at", params, schedule, access.active, storage)
    return replace(access, at=at, steps=steps)


def read_permute(
    table: Table, params: Params, storages: Mapping[str, Storage], arch: Arch
) -> Permute:
    src, dst = (_memory_at(table, key, storages) for key in ("src", "dst"))
    in_place = table.flag("in_place") or src.owner == dst.owner
    with table.at():
        require_one_shape(src, dst, params)
        if src.buffer.dtype != dst.buffer.dtype:
            raise LayoutError("src and dst need one dtype")
        if in_place and (src.buffer.scope, src.buffer.align) != (
            dst.buffer.scope,
            dst.buffer.align,
        ):
            raise LayoutError("in place, src and dst need one scope, and a base each or one align")
    schedule = _schedule(table, params, arch)
    at, store_at = (
        _coordinates(table, key if key in table else "at", params, schedule, schedule.active, src)[
            0
        ]
        for key in ("at", "store_at")
    )
    widths = []
    for key, op, side in (("load_bytes", "ld", src), ("store_bytes", "st", dst)):
        widths.append(_width(table, key, params, INSTRUCTIONS[op], side, arch))
        count = 8 * widths[-1] // src.buffer.dtype.bits
        with table.at(key):
            cause = f"a vector joins {count} steps, which does not divide the steps of `for`"
            params.require_never(product(loop.extent for loop in schedule.loops) % count, cause)
    load_bytes, store_bytes = widths
    barrier = table.flag("barrier", default=True)
    name = table.path[-1]
    return Permute(
        name, src, dst, at, store_at, schedule, load_bytes, store_bytes, in_place, barrier
    )


def _memory_at(table: Table, key: str, storages: Mapping[str, Storage]) -> Storage:
    storage = storage_at(table, key, storages)
    if not storage.buffer.is_addressable:
        raise table.error(key, "this needs a shared or global buffer with no axis but m")
    return storage


def _width(
    table: Table, key: str, params: Params, op: Instruction, storage: Storage, arch: Arch
) -> int:
    width = _written_width(table, key, params, op, storage)
    if storage.buffer.scope == "shared":
        with table.at(key):
            op.bank_rule(arch, width)
    return width


def _written_width(
    table: Table, key: str, params: Params, op: Instruction, storage: Storage
) -> int:
    element = storage.buffer.dtype
    allowed = [width for width in op.widths_bytes if 8 * width >= element.bits]
    choices = f"{op.kind} moves {', '.join(map(str, allowed))} bytes of {element}"
    if key not in table:
        if op.matrices:
            return allowed[0]
        if element.bits // 8 not in allowed:
            raise table.error(key, f"this is needed, as one element is too small: {choices}")
        return element.bits // 8
    if (width := params.constant(table, key)) not in allowed:
        raise table.error(key, f"{choices}, not {width}")
    return width


def _schedule(table: Table, params: Params, arch: Arch) -> Schedule:
    threads = arch.warp_lanes
    if "threads" in table:
        threads = params.constant(table, "threads", 1, MAX_BLOCK_THREADS)
    extents = table.table("for")
    loops = []
    for name in extents:
        loops.append(Loop(name, params.value(extents, name)))
        with extents.at(name):
            check_name(name, params.values)
            if len(loops) > MAX_DIMENSIONS:
                raise LayoutError(f"there are too many loops: the limit is {MAX_DIMENSIONS}")
            runs = all_of(*(lt(0, loop.extent) for loop in loops))
            params.require_possible(runs, "the loop never runs; its extent must be positive")
    schedule = Schedule(threads, tuple(loops), lanes=arch.warp_lanes)
    if "when" not in table:
        return schedule
    reader = _reader(params, schedule)
    when = truth(table.expression("when", reader))
    with table.at("when"):
        reader.refuse_hazards(all_of(params.given, schedule.exists))
        params.require_possible(all_of(schedule.exists, when), "no thread ever meets `when`")
    return replace(schedule, when=when, steps=tuple(reader.steps))


def _require_whole_warps(table: Table, params: Params, schedule: Schedule, op: Instruction) -> None:
    cause = f"{op.kind} is executed by all 32 lanes of a warp together"
    if schedule.threads % WARP_LANES:
        raise table.error("threads", f"{cause}; use a multiple of 32")
    differs = all_of(schedule.exists, ne(schedule.when, substitute(schedule.when, {LANE: 0})))
    with table.at("when"):
        params.require_never(differs, f"`when` differs within a warp, but {cause}")


def _coordinates(
    table: Table, key: str, params: Params, schedule: Schedule, active: Int, storage: Storage
) -> tuple[Shape, tuple[Step, ...]]:
    reader = _reader(params, schedule)
    at, rank = table.expressions(key, reader), len(storage.buffer.shape)
    with table.at(key):
        if len(at) != rank:
            raise LayoutError(
                f"{storage.name} has {rank} dimensions, so give {rank} coordinates, not {len(at)}"
            )
        reader.refuse_hazards(all_of(params.given, active))
    return at, tuple(reader.steps)


def _reader(params: Params, schedule: Schedule) -> Reader:
    threads = {
        "tid": schedule.tid,
        "threadIdx.x": schedule.tid,
        "lane": schedule.lane,
        "warp": schedule.warp,
    }
    return Reader({**threads, **{x.name: x.variable for x in schedule.loops}, **params.values})
