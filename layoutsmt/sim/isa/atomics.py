"""Atomics: `atom` and `red`. Lanes with one address update it in turn, the lowest lane first."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.syntax import Group
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.isa.floats import extreme
from layoutsmt.sim.isa.instruction import SPIN, Action, Wait
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.load_store import access_site
from layoutsmt.sim.isa.operands import SINK, Operands
from layoutsmt.sim.isa.rounding import flush_subnormals
from layoutsmt.sim.isa.routing import route
from layoutsmt.sim.isa.spellings import SHARED, decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.shared import SharedPort

# An atomic's update: it takes the value in memory and the operands, and returns the new value.
_Update = Callable[..., Array]


_UPDATES: dict[str, _Update] = {
    **OPERATIONS,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.choose(old == expected, (old, new)),
}
_HALVES = "b?f16(?:x2)?"
# Compilers put the space, the ordering and the scope in any order, on either side of the name.
_QUALIFIERS = f"(?:.(?:global|{SHARED}|relaxed|acquire|release|acq_rel|cta|cluster|gpu|sys)){{0,3}}"


def _spelling(mnemonics: str, names: str, kinds: str) -> str:
    return f"(?:{mnemonics}){_QUALIFIERS}.({names}){_QUALIFIERS}.(?:{kinds})"


@decodes(_spelling("atom|red", "add", f"[su]32|[su]64|f64|(?:v[24].)?f32|noftz.{_HALVES}"))
@decodes(_spelling("atom|red", "add|min|max", f"noftz.v[248].{_HALVES}"))
@decodes(_spelling("atom|red", "min|max", "[su]32|[su]64"))
@decodes(_spelling("atom|red", "inc|dec", "u32"))
@decodes(_spelling("atom|red", "and|or|xor", "b32|b64"))
@decodes(_spelling("atom", "exch", "b32|b64"))
@decodes(_spelling("atom", "cas", "b16|b32|b64"))
def _atomic(op: Operands, name: str) -> Action:
    space, count, kind = op.opcode.space, op.opcode.vector, op.opcode.type_name
    site, element = access_site(op, "st"), DTYPES[kind.removesuffix("x2")]
    releases = op.opcode.has("release", "acq_rel")
    if op.opcode.mnemonic == "atom":
        target, location, *sources = op.take(4 if name == "cas" else 3)
    else:
        target, (location, *sources) = Group((SINK,) * count), op.take(2)
    write, address = op.vector_writer(target, count, kind), op.address(location, generic=not space)
    reads = [op.vector_reader(source, count, kind) for source in sources]

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        values = [np.array(read(warp)).T.copy().view(element) for read in reads]
        seen, where, is_futile = np.zeros_like(values[0]), address(warp), True
        if releases:
            warp.clock.fence(lanes)
        for memory, ids, addresses in route(warp, site, space, lanes, where, "atomic"):
            update = _update(name, kind, is_global=not isinstance(memory, SharedPort))
            first = memory.load(addresses, site.width_bytes).view(element)
            seen[ids], last = _in_turn(update, addresses, first, [x[ids] for x in values])
            memory.store(addresses, last.view(np.uint8))
            is_futile &= first.tobytes() == last.tobytes()
        write(warp, lanes, seen.view(DTYPES[kind]).T)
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
        return lambda *values: extreme(name)(*(x.astype(np.float32) for x in values))
    return _UPDATES[name]


def _in_turn(
    update: _Update, addresses: Addresses, first: Array, operands: list[Array]
) -> tuple[Array, Array]:
    """Returns the value that each lane finds, and the one that its address holds in the end."""
    is_shared_with = addresses[:, None] == addresses
    cells, turns = is_shared_with.argmax(axis=1), np.tril(is_shared_with, -1).sum(axis=1)
    held, seen = first.copy(), first.copy()
    for turn in range(turns.max() + 1):
        due = np.flatnonzero(turns == turn)
        seen[due] = held[cells[due]]
        held[cells[due]] = update(seen[due], *(operand[due] for operand in operands))
    return seen, held[cells]
