"""The claims about one thread's addresses: `in-bounds`, `aligned` and `no-overflow`."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from layoutsmt.lift.integers import untagged
from layoutsmt.lift.kernel import Access, Site
from layoutsmt.lift.walk import Lifted
from layoutsmt.lift.wraps import summands, without_overflows
from layoutsmt.poly.arithmetic import equal, less, mod, within
from layoutsmt.poly.terms import TRUE, Kind, Poly, is_pointer_term
from layoutsmt.proofs.suspects import Suspect
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver


def out_of_bounds(accesses: Sequence[Access], solver: PolynomialSolver) -> Iterator[Suspect]:
    """Of accesses that differ only by a constant, the first and the last stand for all."""
    runs: dict[Hashable, list[Access]] = {}
    for x in accesses:
        runs.setdefault((x.array, x.guard, x.offset - x.offset.constant, x.size_bytes), []).append(
            x
        )
    for run in runs.values():
        first, *_ = ordered = sorted(run, key=lambda x: x.offset.constant)
        last = ordered[-1]
        is_after = less(last.array.size_bytes, last.offset + last.size_bytes)
        yield from _possible([(last, is_after), (first, less(first.offset, 0))], solver)


def misaligned(accesses: Sequence[Access], solver: PolynomialSolver) -> Iterator[Suspect]:
    def excess(x: Access) -> Poly:
        if x.align_bytes > x.array.align_bytes:
            return TRUE
        start = x.array.address.where(lambda m: not is_pointer_term(m))
        return mod(start + x.offset, x.align_bytes)

    return _possible(((x, 1 - equal(excess(x), 0)) for x in accesses), solver)


def overflowing(lifted: Lifted, accesses: Sequence[Access]) -> Iterator[Suspect]:
    """A shared or local address has few bits, and is left to `in-bounds`."""
    solver, staged, unwrapper = lifted.solver, lifted.records.staged, lifted.unwrapper
    exact = partial(without_overflows, has_hash=lifted.program.has_hash)
    wide = [x for x in accesses if x.array.space in ("global", "operand")]
    wrapped = (x for x in wide if x.offset.has_wrap)
    yield from _possible(((x, 1 - equal(x.offset, exact(x.offset))) for x in wrapped), solver)
    for part in lifted.records.offsets:
        site = replace(part.site, guard=unwrapper.path(part.site.guard))
        value = exact(unwrapper.value(site.guard, untagged(part.value)))
        yield from _possible([(site, 1 - within(value, *part.limits))], solver)
    # An offset that passes through memory is cut to its width there.
    calls = {
        x.constant for access in wide for x, _ in summands(access.offset) if x.kind is Kind.CALL
    }
    carriers = {(load.array, load.size_bytes) for load, function in staged if function in calls}
    for store in (x for x in accesses if x.values and x.array.space != "global"):
        if (store.array, size := store.size_bytes.divided(len(store.values))) in carriers:
            half = 1 << 8 * size.constant - 1
            stored = (exact(untagged(x)) for x in store.values)
            yield from _possible(
                ((store, 1 - within(x, -half, 2 * half - 1)) for x in stored), solver
            )


def _possible(faults: Iterable[tuple[Site, Poly]], solver: PolynomialSolver) -> Iterator[Suspect]:
    for site, fault in faults:
        if not solver.rules_out(site.guard, fault, THOROUGH):
            yield Suspect(site, (*site.guard, fault))
