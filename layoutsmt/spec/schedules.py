"""The keys that accesses and permutes share: who takes part, where, and how wide."""

from dataclasses import replace

from layoutsmt.errors import LayoutError
from layoutsmt.expr.logic import all_of, lt, truth
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.hardware.instructions import Instruction
from layoutsmt.layout.function import Step
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.expression import Reader
from layoutsmt.prove.subjects import Loop, Schedule, Storage
from layoutsmt.spec.params import Params, check_name
from layoutsmt.spec.table import MAX_DIMENSIONS, Table

SCHEDULE_KEYS = ("at", "threads", "for", "when")


def one_warp(arch: Arch) -> Schedule:
    return Schedule(arch.warp_lanes, lanes=arch.warp_lanes)


def read_schedule(table: Table, params: Params, default: Schedule) -> Schedule:
    schedule = default
    if "threads" in table:
        schedule = replace(
            schedule, threads=params.constant(table, "threads", 1, MAX_BLOCK_THREADS)
        )
    if "for" in table:
        schedule = replace(schedule, loops=_loops(table.table("for"), params))
    if "when" not in table:
        return schedule
    reader = thread_reader(params, schedule)
    when = truth(table.expression("when", reader))
    with table.at("when"):
        reader.refuse_hazards(all_of(params.given, schedule.exists))
        params.require_possible(all_of(schedule.exists, when), "no thread ever meets `when`")
    return replace(schedule, when=when, steps=tuple(reader.steps))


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
    table: Table, key: str, params: Params, schedule: Schedule, active: Int, rank: int
) -> tuple[Shape, tuple[Step, ...]]:
    reader = thread_reader(params, schedule)
    at = table.expressions(key, reader)
    with table.at(key):
        if len(at) != rank:
            raise LayoutError(f"give {rank} coordinates, one for each dimension, not {len(at)}")
        reader.refuse_hazards(all_of(params.given, active))
    return at, tuple(reader.steps)


def thread_reader(params: Params, schedule: Schedule) -> Reader:
    threads = {
        "tid": schedule.tid,
        "threadIdx.x": schedule.tid,
        "lane": schedule.lane,
        "warp": schedule.warp,
    }
    return Reader({**params.names, **threads, **{x.name: x.variable for x in schedule.loops}})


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
