"""Says what an index holds when it is loaded from shared or local memory: what some store put there.

That is so only if the bytes were written first, which is traced and not proved. So these facts
are used only where a claim needs them, and the result then says so.
"""

from collections.abc import Sequence
from functools import partial

from layoutsmt.lift.kernel import Access, Count, Mode
from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import all_of, any_of, at_least, equal, less, truth, wrap
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import Atom, Function, Level, Poly, by_age

_MAX_STORES = 16


def trust_stores(lifted: Lifted, accesses: Sequence[Access]) -> bool:
    """Gives each staged load its fact, and says whether there was any."""
    is_any = False
    for load, function in lifted.records.staged:
        stores = [x for x in accesses if x.array is load.array and x.mode.writes]
        if load.array.space != "global" and load.is_local_block and 0 < len(stores) <= _MAX_STORES:
            writers = [(x, _choices(x, load.array.space)) for x in stores]
            function.fact = partial(_was_stored, lifted, load, writers)
            is_any = True
    return is_any


def _choices(store: Access, space: str) -> dict[Atom, Function]:
    """Gives a function for each symbol that picks the thread and the iteration that stored."""
    parts = (store.offset, store.size_bytes, *store.guard, *store.values, *store.counts.values())
    symbols = frozenset[Atom]().union(*(x.symbols for x in parts))
    levels = (Level.ITERATION, Level.THREAD) if space == "shared" else (Level.ITERATION,)
    return {
        x: Function("writer", x.lo, x.hi) for x in sorted(symbols, key=by_age) if x.level in levels
    }


def _was_stored(
    lifted: Lifted,
    load: Access,
    writers: Sequence[tuple[Access, dict[Atom, Function]]],
    args: tuple[Poly, ...],
    value: Poly,
) -> Poly:
    """A load's args are its offset, its counts of barriers, and then its thread and its block."""
    offset, barriers, _, thread, *rest = args
    launch, size_bytes, cases = lifted.launch, load.size_bytes.constant, []
    reader = lifted.unknowns.bound(
        [*launch.thread_bits, *launch.block_symbols], (thread, *rest[: len(launch.block_symbols)])
    )
    for store, choices in writers:
        if not store.is_local_block:
            return Poly.of(1)
        writer = Substitution({**reader, **{x: choose(*args) for x, choose in choices.items()}})
        start, each_bytes = (
            writer(store.offset),
            store.size_bytes.constant // max(len(store.values), 1),
        )
        is_before = at_least(barriers, writer(store.counts[Count.BLOCK_BARRIERS]))
        if store.mode is Mode.WRITE and store.values and each_bytes == size_bytes:
            stored = (wrap(writer(x), 8 * size_bytes, True) for x in store.values)
            parts = (
                all_of(equal(start + at * each_bytes, offset), equal(value, x))
                for at, x in enumerate(stored)
            )
            is_source = any_of(*parts)
        else:
            is_source = all_of(
                less(start, offset + size_bytes), less(offset, start + writer(store.size_bytes))
            )
        cases.append(all_of(*writer.conditions(store.guard), is_before, is_source))
    # The load itself may not run, and then there is no store to speak of.
    own = Substitution(
        {**reader, **dict(zip(load.counters, rest[len(launch.block_symbols) :], strict=True))}
    )
    is_run = all_of(*own.conditions(x for x in load.guard if x.level < Level.THREAD or thread != 0))
    return any_of(1 - truth(is_run), *cases)
