"""Atomics: `atom` and `red`. Lanes with one address update it in turn, the lowest lane first."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.syntax import Group
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.isa.floats import extreme
from layoutsmt.sim.isa.instruction import SPIN, Action, Wait
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.load_store import SCOPE, access_site, interleaved, semantics_of, value_shape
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
    "cas": lambda old, expected, new: np.choose((old == expected).all(axis=1)[:, None], (old, new)),
}
# An address that more lanes update is worth a scan of its own.
_MAX_TURNS = 16
_HALVES = "b?f16(?:x2)?"
_QUALIFIERS = f"(?:.(?:relaxed|acquire|release|acq_rel))?(?:.{SCOPE})?(?:.(?:global|{SHARED}))?"


def _spelling(mnemonics: str, names: str, kinds: str) -> str:
    return f"(?:{mnemonics}){_QUALIFIERS}.({names}).(?:{kinds})"


@decodes(_spelling("atom|red", "add", f"[su]32|[su]64|f64|(?:v[24].)?f32|noftz.{_HALVES}"))
@decodes(_spelling("atom|red", "add|min|max", f"noftz.v[248].{_HALVES}"))
@decodes(_spelling("atom|red", "min|max", "[su]32|[su]64"))
@decodes(_spelling("atom|red", "inc|dec", "u32"))
@decodes(_spelling("atom|red", "and|or|xor", "b32|b64"))
@decodes(_spelling("atom", "exch", "b32|b64|b128"))
@decodes(_spelling("atom", "cas", "b16|b32|b64|b128"))
def _atomic(op: Operands, name: str) -> Action:
    space, (count, kind) = op.opcode.space, value_shape(op.opcode)
    site, element = access_site(op, "st"), DTYPES[kind.removesuffix("x2")]
    releases = op.opcode.has("release", "acq_rel")
    if op.opcode.mnemonic == "atom":
        target, location, *sources = op.take(4 if name == "cas" else 3)
    else:
        target, (location, *sources) = Group((SINK,) * count), op.take(2)
    write, address = op.vector_writer(target, count, kind), op.address(location, generic=not space)
    reads = [op.vector_reader(source, count, kind) for source in sources]
    semantics = semantics_of(op)

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        values = [interleaved(read(warp)).view(element) for read in reads]
        seen, where, is_futile = np.zeros_like(values[0]), address(warp), True
        if releases:
            warp.clock.fence(lanes, semantics.scope)
        for memory, ids, addresses in route(warp, site, space, lanes, where, semantics):
            update = atomic_update(name, kind, is_global=not isinstance(memory, SharedPort))
            first = memory.load(addresses, site.width_bytes).view(element)
            # The blocks of a batch have the same shared addresses, for different bytes.
            cells = addresses - memory.bases if isinstance(memory, SharedPort) else addresses
            if name in ("cas", "exch") and semantics.observes:
                warp.contend(ids, cells)
            operands = [x.take(ids, 0) for x in values]
            seen[ids], last = _in_turn(update, OPERATIONS.get(name), cells, first, operands)
            memory.store(addresses, last.view(np.uint8))
            is_futile &= first.tobytes() == last.tobytes()
        write(warp, lanes, seen.view(DTYPES[kind]).T)
        if not (is_futile and semantics.observes):
            return None
        # Lanes that repeat an update to no effect are waiting for a lock or a flag.
        place, is_global = (op.line, addresses.tobytes()), not isinstance(memory, SharedPort)
        return SPIN if warp.polls.is_futile(place, seen.tobytes(), is_global=is_global) else None

    return execute


def atomic_update(name: str, kind: str, *, is_global: bool) -> _Update:
    if kind == "f32" and is_global:
        # The adder in the L2 cache flushes subnormals, and that for shared memory does not.
        return lambda old, term: flush_subnormals(flush_subnormals(old) + flush_subnormals(term))
    if "f16" in kind and name != "add":
        return lambda *values: extreme(name)(*(x.astype(np.float32) for x in values))
    return _UPDATES[name]


def _in_turn(
    update: _Update, plain: np.ufunc | None, addresses: Addresses, first: Array, terms: list[Array]
) -> tuple[Array, Array]:
    """Returns the value that each lane finds, and the one that its address holds in the end.

    `plain` is what `update` does to ordinary values, if numpy can scan with that.
    """
    order = addresses.argsort(kind="stable")
    ordered = addresses[order]
    starts = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1])))
    counts = np.concatenate((starts[1:], [len(order)])) - starts
    held, seen, left = first[order[starts]], first.copy(), counts.copy()
    # A scan of one address costs about as much as a turn of all, so only the busiest are scanned.
    busiest = np.argsort(-counts)
    scans = int(np.argmin(np.arange(len(counts) + 1) + np.append(counts[busiest], 0)))
    for cell in busiest[:scans].tolist() if plain and counts.max() > _MAX_TURNS else ():
        assert plain
        due = order[starts[cell] :][: counts[cell]]
        sums = plain.accumulate(np.vstack((held[cell], terms[0][due])), dtype=held.dtype)
        if update(sums[:-1], terms[0][due]).astype(held.dtype).tobytes() == sums[1:].tobytes():
            seen[due], held[cell], left[cell] = sums[:-1], sums[-1], 0
    cells = np.arange(len(starts))
    for turn in range(left.max()):
        cells = cells[left[cells] > turn]
        due = order[starts[cells] + turn]
        seen[due] = found = held[cells]
        held[cells] = update(found, *(term[due] for term in terms))
    last = np.empty_like(first)
    last[order] = held.repeat(counts, axis=0)
    return seen, last
