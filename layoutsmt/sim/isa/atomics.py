"""`atom` and `red`. Lanes that name one address update it in turn, the lowest lane first."""

from collections.abc import Callable
from functools import partial

import numpy as np

from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.instruction import SPIN, Action, Wait
from layoutsmt.sim.isa.floating import extreme
from layoutsmt.sim.isa.forms import SHARED, Forms
from layoutsmt.sim.isa.load_store import route, vector
from layoutsmt.sim.isa.rounding import flush_subnormals
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import SINK, Operands
from layoutsmt.sim.profile.metrics import Site

FORMS = Forms()

# From the value in memory and the operands, the new value.
_Update = Callable[..., Array]


def _compare_and_swap(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old == expected, new, old)


_UPDATES: dict[str, _Update] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": _compare_and_swap,
}
_HALVES = "b?f16(?:x2)?"
# Compilers put the space, the ordering and the scope in any order, on either side of the name.
_QUALIFIERS = (
    f"((?:.(?:global|{SHARED}|relaxed|acquire|release|acq_rel|cta|cluster|gpu|sys)){{0,3}})"
)


def _spelling(instructions: str, names: str, kinds: str) -> str:
    return f"({instructions}){_QUALIFIERS}.({names}){_QUALIFIERS}{kinds}"


@FORMS.add(_spelling("atom|red", "add", "().(u32|s32|u64|s64|f32|f64)"))
@FORMS.add(_spelling("atom|red", "add", f".noftz().({_HALVES})"))
@FORMS.add(_spelling("atom|red", "add", ".v([24]).(f32)"))
@FORMS.add(_spelling("atom|red", "add|min|max", f".noftz.v([248]).({_HALVES})"))
@FORMS.add(_spelling("atom|red", "min|max", "().([su]32|[su]64)"))
@FORMS.add(_spelling("atom|red", "inc|dec", "().(u32)"))
@FORMS.add(_spelling("atom|red", "and|or|xor", "().(b32|b64)"))
@FORMS.add(_spelling("atom", "exch", "().(b32|b64)"))
@FORMS.add(_spelling("atom", "cas", "().(b16|b32|b64)"))
def _atomic(
    op: Operands, instruction: str, before: str, name: str, after: str, length: str, kind: str
) -> Action:
    qualifiers = (before + after).split(".")
    space = next((x.removesuffix("::cta") for x in qualifiers if x.startswith(("gl", "sh"))), "")
    releases = "release" in qualifiers or "acq_rel" in qualifiers
    count, width_bytes = vector(op, length, kind)
    site, element = Site(op.line, op.opcode, "st", width_bytes), DTYPES[kind.removesuffix("x2")]
    if instruction == "red":
        (location, *sources), writes = op.take(2), [op.writer(SINK, kind)] * count
    else:
        target, location, *sources = op.take(4 if name == "cas" else 3)
        writes = op.writers(target, count, kind)
    address = op.address(location, generic=not space)
    operands = [op.readers(source, count, kind) for source in sources]

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        values = [np.array([read(warp) for read in x]).T.copy().view(element) for x in operands]
        seen, where, is_futile = np.zeros_like(values[0]), address(warp), True
        if releases:
            warp.clock.fence(lanes)
        for memory, ids, addresses in route(warp, site, space, lanes, where, "atomic"):
            update = _update(name, kind, is_global=memory.memory is warp.launch.memory)
            first = memory.load(addresses, site.width_bytes).view(element)
            seen[ids], last = _in_turn(update, addresses, first, [x[ids] for x in values])
            memory.store(addresses, last.view(np.uint8))
            is_futile &= first.tobytes() == last.tobytes()
        for write, column in zip(writes, seen.view(DTYPES[kind]).T, strict=True):
            write(warp, lanes, column)
        if name not in ("cas", "exch"):
            return None
        # Lanes that repeat a swap to no effect are waiting for a lock.
        earlier = warp.futile_swap
        warp.futile_swap = (op.line, lanes.bits, where[lanes.ids].tobytes()) if is_futile else None
        return SPIN if is_futile and warp.futile_swap == earlier else None

    return execute


def _update(name: str, kind: str, *, is_global: bool) -> _Update:
    if kind == "f32" and is_global:
        # The adder in the L2 cache flushes subnormals, and that for shared memory does not.
        return lambda old, term: flush_subnormals(flush_subnormals(old) + flush_subnormals(term))
    if "f16" in kind and name != "add":
        return partial(_in_f32, extreme(name))
    return _UPDATES[name]


def _in_f32(function: _Update, *values: Array) -> Array:
    return function(*(value.astype(np.float32) for value in values))


def _in_turn(
    update: _Update, addresses: Addresses, first: Array, operands: list[Array]
) -> tuple[Array, Array]:
    """For each lane, the value that it finds, and the one that its address holds in the end."""
    is_shared_with = addresses[:, None] == addresses
    cells, turns = is_shared_with.argmax(axis=1), np.tril(is_shared_with, -1).sum(axis=1)
    held, seen = first.copy(), first.copy()
    for turn in range(turns.max() + 1):
        due = np.flatnonzero(turns == turn)
        seen[due] = held[cells[due]]
        held[cells[due]] = update(seen[due], *(operand[due] for operand in operands))
    return seen, held[cells]
