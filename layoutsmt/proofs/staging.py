"""Says what an index holds once it is loaded from shared or local memory: what a store put there.

That is so only if the bytes were written first, which is traced and not proved. So these facts are
used only where a claim needs them, and the result then says so.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from layoutsmt.lift.kernel import Access, Count, Goal, Mode
from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import (
    all_of,
    any_of,
    at_least,
    div,
    equal,
    less,
    mod,
    truth,
    within,
    wrap,
)
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import (
    TRUE,
    Atom,
    Fact,
    Function,
    Kind,
    Level,
    Poly,
    atoms_below,
    by_age,
    total,
)
from layoutsmt.solver.polynomial import PolynomialSolver

_MAX_STORES = 16

# A store, with a function for each symbol that picks the thread and the iteration that ran it.
_Writer = tuple[Access, dict[Atom, Function]]


class Staging:
    """`claims` are those whose proofs have used these facts."""

    def __init__(
        self, lifted: Lifted, accesses: Sequence[Access], solver: PolynomialSolver
    ) -> None:
        self._lifted, self._solver = lifted, solver
        self.claims: set[str] = set()
        self._facts: dict[Function, Fact] = {}
        self._stores: list[tuple[Access, list[Access]]] = []
        for load, function in lifted.records.staged:
            stores = [x for x in accesses if x.mode.writes and _may_meet(x, load)]
            stores = [x for x in stores if not self._is_later(x, load)]
            if lifted.program.uses_tmem and load.offset.is_constant:
                stores = [x for x in stores if self._may_reach(x, load)]
            is_plain = all(x.is_local_block and x.array is load.array for x in (load, *stores))
            if load.array.space != "global" and is_plain and 0 < len(stores) <= _MAX_STORES:
                self._facts[function] = partial(self._was_stored, load, [*map(_writer, stores)])
                self._stores.append((load, stores))

    def _is_later(self, store: Access, load: Access) -> bool:
        """Triton passes on the address of tensor memory through bytes that it then reuses."""
        if self._lifted.records.may_miscount or not (store.is_local_block and load.is_local_block):
            return False
        before, after = (x.counts[Count.BLOCK_BARRIERS] for x in (load, store))
        return store.array.space == "shared" and before.hi < after.lo

    def _may_reach(self, store: Access, load: Access) -> bool:
        """The address of tensor memory is often kept behind rings, which only a guard bounds."""
        start, own = (x.array.address.constant + x.offset for x in (store, load))
        overlaps = all_of(less(start, own + load.size_bytes), less(own, start + store.size_bytes))
        return not self._solver.rules_out(store.guard, overlaps)

    def unwritten(self) -> Iterator[Goal]:
        """Yields the ways in which a load may miss its stores, if a proof has trusted them."""
        for load, stores in self._stores if self.claims else ():
            load = self._lifted.settled(load)
            covers = [self._covers(store, load) for store in stores]
            if None not in covers:
                yield Goal((*load.guard, *(1 - x for x in covers if x)))

    def _covers(self, store: Access, load: Access) -> Poly | None:
        """States that a store has the load's address, if threads store to consecutive places."""
        launch, size = self._lifted.launch, store.size_bytes.constant
        own = [k for k in store.counters if k not in load.counters]
        place = launch.thread + launch.threads * total(k.poly for k in own)
        start = store.offset - size * place
        if not size or len(own) > 1 or start.symbols & {*launch.thread_bits, *own}:
            return None
        trip, thread = (f(div(load.offset - start, size), launch.threads) for f in (div, mod))
        symbols, args = [*launch.thread_bits, *own], [thread, *[trip] * len(own)]
        writer = Substitution(self._lifted.unknowns.bound(symbols, args))
        return all_of(within(trip, 0, own[0].hi if own else 0), *writer.conditions(store.guard))

    @contextmanager
    def trusted(self, conditions: Sequence[Poly]) -> Iterator[bool]:
        """Gives the solver the facts for a while if the conditions can use them, and says so."""
        calls = (x.constant for x in atoms_below(conditions) if x.kind is Kind.CALL)
        if self._facts.keys().isdisjoint(calls):
            yield False
            return
        with self._solver.assuming(self._facts):
            yield True

    def _was_stored(
        self, load: Access, writers: Sequence[_Writer], args: tuple[Poly, ...], value: Poly
    ) -> Poly:
        """A load's args are its offset, its guard, two counts of barriers, and its symbols."""
        launch, (offset, is_run, barriers, _, *place) = self._lifted.launch, args
        symbols = [*launch.thread_bits, *launch.block_symbols, *load.counters]
        reader = self._lifted.unknowns.bound(symbols, place)
        cases = []
        for store, choices in writers:
            writer = Substitution({**reader, **{x: pick(*args) for x, pick in choices.items()}})
            is_before = at_least(barriers, writer(store.counts[Count.BLOCK_BARRIERS]))
            is_before = TRUE if self._lifted.records.may_miscount else is_before
            is_source = _is_source(store, writer, offset, load.size_bytes.constant, value)
            cases.append(all_of(*writer.conditions(store.guard), is_before, is_source))
        # Where the load does not run, there may be no store, and that must rule nothing out.
        return any_of(1 - truth(is_run), *cases)


def _may_meet(a: Access, b: Access) -> bool:
    """A stack frame overlaps its own arrays, so addresses are compared rather than arrays."""
    spans = []
    for x in (a, b):
        start, end = x.offset.lo, min(x.offset.hi + x.size_bytes.hi, x.array.size_bytes.hi)
        spans.append((x.array.address.constant + max(start, 0), x.array.address.constant + end))
    starts, ends = zip(*spans, strict=True)
    return a.array.space == b.array.space and bool(max(starts) < min(ends))


def _writer(store: Access) -> _Writer:
    parts = (store.offset, store.size_bytes, *store.guard, *store.values, *store.counts.values())
    symbols = sorted(frozenset[Atom]().union(*(x.symbols for x in parts)), key=by_age)
    is_shared = store.array.space == "shared"
    own = (
        x for x in symbols if x.level is Level.ITERATION or (is_shared and x.level > Level.BLOCK)
    )
    return store, {x: Function("writer", x.lo, x.hi) for x in own}


def _is_source(store: Access, writer: Substitution, offset: Poly, size: int, value: Poly) -> Poly:
    start = writer(store.offset)
    if store.mode is Mode.WRITE and store.size_bytes == size * len(store.values):
        stored = (wrap(writer(x), 8 * size, True) for x in store.values)
        parts = enumerate(stored)
        return any_of(
            *(all_of(equal(start + at * size, offset), equal(value, x)) for at, x in parts)
        )
    return all_of(less(start, offset + size), less(offset, start + writer(store.size_bytes)))
