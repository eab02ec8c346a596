"""The claim `race-free`: no two unordered accesses share a byte that one of them writes.

Pairs grow as a square, so accesses are first taken in bundles, which are split only where they may
clash. Swizzles are hard for a solver, so in shared memory each thread's addresses are listed, and
the solver is only asked how far apart two lists can lie, such as by which stages of a ring.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from math import gcd

from layoutsmt.lift.kernel import Access, Array, Count, Mode, common_guard
from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import all_of, any_of, equal, less, mod, within
from layoutsmt.poly.terms import FALSE, TRUE, Level, Monomial, Poly
from layoutsmt.proofs.footprints import Footprint
from layoutsmt.proofs.order import Order, Relation
from layoutsmt.proofs.suspects import Suspect, Twin
from layoutsmt.solver.polynomial import BRIEF, THOROUGH, PolynomialSolver, Solution

_ASYNC = (Mode.ASYNC_READ, Mode.ASYNC_WRITE)
_MAX_DISTANCES = 24

Group = Sequence[Access]


class RaceProver:
    def __init__(
        self, lifted: Lifted, accesses: Sequence[Access], solver: PolynomialSolver
    ) -> None:
        self._launch, self._solver, self._order = lifted.launch, solver, Order(lifted)
        self._stranger = Twin(lambda x: x.level >= Level.BLOCK, lifted.launch.thread_bits)
        self._by_array: dict[Array, list[Access]] = {}
        memories = [x for x in accesses if x.array.space in ("global", "shared")]
        unordered = {x.array for x in memories if x.mode in _ASYNC or not x.is_local_block}
        unordered.update(lifted.records.tensor_stores)
        written = {x.array for x in memories if x.mode.writes} | set(lifted.records.tensor_stores)
        is_async = bool(unordered & written) or lifted.program.uses_tmem
        self.is_partial = is_async or lifted.records.may_miscount
        """Whether some memory is left to the traces, since mbarriers or waits give its order."""
        for x in (x for x in memories if x.array in written - unordered):
            self._by_array.setdefault(x.array, []).extend(_used_parts(x))
        self._bundles: dict[tuple[Access, ...], Access] = {}

    def races(self) -> Iterator[Suspect]:
        yield from self._order.divergent_barriers(self._solver)
        for array, accesses in self._by_array.items():
            if array.space == "shared":
                yield from self._in_shared(accesses)
            else:
                for a, b in combinations_with_replacement(_grouped(accesses, _likeness), 2):
                    yield from self._between(a, b, is_same_block=True)
                    yield from self._between(a, b, is_same_block=False)

    def _in_shared(self, accesses: Group) -> Iterator[Suspect]:
        prints = [Footprint(x, self._launch) for x in _grouped(accesses, Footprint.likeness)]
        for a, b in combinations_with_replacement(prints, 2):
            relations = self._relations(*(replace(x.accesses[0], guard=x.guard) for x in (a, b)))
            if not all(self._are_apart(a, b, *each) for each in relations.items()):
                left, right = (_grouped(x.accesses, _likeness) for x in (a, b))
                for at, x in enumerate(left):
                    for y in right[at:] if a is b else right:
                        yield from self._between(x, y, is_same_block=True)

    def _relations(self, a: Access, b: Access) -> dict[Relation, Poly]:
        """Gives each way that two threads of a block can be related, and when they then race."""
        if not (a.mode.writes or b.mode.writes):
            return {}
        relations = list(Relation)
        if a.strength and b.strength:
            # Lanes of a warp need `__syncwarp` between their volatile accesses.
            is_volatile = a.strength == b.strength == "volatile" and a.array.space == "shared"
            relations = [Relation.OTHER_LANE] * is_volatile
        found = {
            x: self._order.unordered(a, b, x) for x in relations if self._order.relations[x] != 0
        }
        return {x: when for x, when in found.items() if when != 0}

    def _are_apart(self, a: Footprint, b: Footprint, relation: Relation, when: Poly) -> bool:
        """Lists each distance between the two that can occur, and looks there for a common byte."""
        if not (a.is_listed and b.is_listed):
            return False
        twin = self._order.twin
        distance, (least, most) = a.shift - twin(b.shift), a.distances_to(b)
        if distance.is_constant and not a.meets(b, distance.constant, relation):
            return True
        value = Poly.symbol("distance", least, max(most, least + 2), Level.ITERATION)
        given = [
            *a.guard,
            *twin.conditions(b.guard),
            when,
            within(distance, least, most),
            equal(value, distance),
        ]
        for _ in range(_MAX_DISTANCES):
            found = self._solver.decide(given, BRIEF)
            if not isinstance(found, Solution) or a.meets(b, found(value), relation):
                return found == "unsat"
            given.append(1 - equal(value, found(value)))
        return False

    def _between(self, left: Group, right: Group, is_same_block: bool) -> Iterator[Suspect]:
        a, b = self._bundle(left), self._bundle(right)
        twin = self._order.twin if is_same_block else self._stranger
        if is_same_block:
            relations = self._order.relations
            when = any_of(*(all_of(relations[x], y) for x, y in self._relations(a, b).items()))
        else:
            is_safe = not (a.mode.writes or b.mode.writes) or {a.strength, b.strength} <= {
                "gpu",
                "volatile",
            }
            when = (
                FALSE if is_safe else any_of(*(1 - equal(x, twin(x)) for x in self._launch.block))
            )
        if when == 0:
            return
        clash = all_of(when, _overlap(a, b, twin))
        given, is_single = (*a.guard, *twin.conditions(b.guard)), len(left) == len(right) == 1
        if self._solver.rules_out(given, clash, THOROUGH):
            return
        # The values come second, since they may bring in much that has no bearing on the address.
        differs = 1 - _is_same_store(a, b, twin)
        if differs != 1 and self._solver.rules_out(
            given, clash := all_of(clash, differs), THOROUGH
        ):
            return
        if is_single:
            yield Suspect(
                a, (*given, clash), b, () if is_same_block else tuple(map(twin, self._launch.block))
            )
            return
        for x in _halves(left):
            for y in _halves(right):
                yield from self._between(x, y, is_same_block)

    def _bundle(self, group: Group) -> Access:
        if (key := tuple(group)) not in self._bundles:
            self._bundles[key] = _bundled(group) if len(group) > 1 else group[0]
        return self._bundles[key]


def _used_parts(access: Access) -> Iterator[Access]:
    """Compilers pad a shared vector load with elements that nothing reads. Those do not race."""
    if access.array.space != "shared" or all(access.unused) or not any(access.unused):
        yield access
        return
    size_bytes = access.size_bytes.constant // len(access.unused)
    for at in (at for at, is_unused in enumerate(access.unused) if not is_unused):
        offset = access.offset + at * size_bytes
        yield replace(access, offset=offset, size_bytes=Poly.of(size_bytes))


def _overlap(a: Access, b: Access, twin: Twin) -> Poly:
    apart = a.offset - twin(b.offset)
    size = a.size_bytes
    if size == b.size_bytes and size.is_constant and mod(apart, size.constant) == 0:
        return equal(apart, 0)
    return all_of(less(-size, apart), less(apart, twin(b.size_bytes)))


def _is_same_store(a: Access, b: Access, twin: Twin) -> Poly:
    if not a.values or len(a.values) != len(b.values) or a.size_bytes != b.size_bytes:
        return FALSE
    pairs = zip((a.offset, *a.values), (b.offset, *b.values), strict=True)
    return all_of(*(equal(x, twin(y)) for x, y in pairs))


def _grouped(accesses: Group, key: Callable[[Access], Hashable]) -> list[Group]:
    groups: dict[Hashable, list[Access]] = {}
    for x in accesses:
        groups.setdefault(key(x), []).append(x)
    return list(groups.values())


def _halves(group: Group) -> list[Group]:
    return [x for x in (group[: len(group) // 2], group[len(group) // 2 :]) if x]


def _is_fixed(m: Monomial) -> bool:
    return all(x.level <= Level.LAUNCH for x in m)


def _likeness(x: Access) -> Hashable:
    """Accesses are alike if they differ only by multiples of sizes, as an unrolled loop's do."""
    varying = (p.where(lambda m: not _is_fixed(m)) for p in (x.offset, *x.counts.values()))
    return x.mode, x.strength, x.is_collective, x.size_bytes, x.counters, *varying


def _bundled(group: Group) -> Access:
    """Returns one access that stands for any of the group, with a symbol for each difference."""
    choices: list[list[Poly]] = [[] for _ in group]

    def blend(values: Sequence[Poly]) -> Poly:
        result = values[0]
        for m in dict.fromkeys(m for p in values for m in p.terms if _is_fixed(m)):
            weights = [p.terms.get(m, 0) for p in values]
            if step := gcd(*(x - weights[0] for x in weights)):
                picks = [(x - weights[0]) // step for x in weights]
                pick = Poly.symbol("copy", min(picks), max(picks), Level.ITERATION)
                result += pick * Poly({m: step})
                for tests, value in zip(choices, picks, strict=True):
                    tests.append(equal(pick, value))
        return result

    offset = blend([x.offset for x in group])
    counts = {count: blend([x.counts[count] for x in group]) for count in Count}
    common = common_guard(group)
    rests = ([y for y in x.guard if y not in common] for x in group)
    is_one = any_of(*(all_of(*tests, *rest) for tests, rest in zip(choices, rests, strict=True)))
    guard = (*common, *[is_one] * (is_one != TRUE))
    return replace(group[0], offset=offset, counts=counts, guard=guard, values=())
