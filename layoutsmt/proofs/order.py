"""When two accesses of one block are unordered, from what each thread has counted.

An access after more block barriers than another comes after it. That needs every thread to meet
the same barriers, which `divergent_barriers` checks. docs/races.md has the rules.
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

from layoutsmt.lift.kernel import Access, Count, Mode, Site
from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import all_of, any_of, at_least, equal, less, precedes
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import FALSE, TRUE, Level, Poly
from layoutsmt.proofs.suspects import Suspect, Twin
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver


class Relation(Enum):
    OTHER_WARP = auto()
    OTHER_LANE = auto()
    SAME_THREAD = auto()


_BARRIERS_BETWEEN = {
    Relation.OTHER_WARP: (Count.BLOCK_BARRIERS,),
    Relation.OTHER_LANE: (Count.BLOCK_BARRIERS, Count.WARP_BARRIERS),
}
_LANDED_FOR = {
    Relation.OTHER_WARP: Count.LANDED_FOR_BLOCK,
    Relation.OTHER_LANE: Count.LANDED_FOR_WARP,
    Relation.SAME_THREAD: Count.LANDED_GROUPS,
}


class Order:
    """`twin` gives a second thread of the same block, and `relations` states how they stand."""

    def __init__(self, lifted: Lifted) -> None:
        self._lifted, launch, records = lifted, lifted.launch, lifted.records
        self.twin = Twin(lambda x: x.level >= Level.ITERATION, launch.thread_bits)
        same_warp = equal(launch.warp, self.twin(launch.warp))
        same_lane = equal(launch.lane, self.twin(launch.lane))
        self.relations = {
            Relation.OTHER_WARP: 1 - same_warp,
            Relation.OTHER_LANE: all_of(same_warp, 1 - same_lane),
            Relation.SAME_THREAD: all_of(same_warp, same_lane),
        }
        pairs = list(zip(launch.copier_bits, (x.poly for x in launch.thread_bits), strict=True))
        # In either thread's counts, the copier is the other.
        self._as_copier = Substitution(
            {x.atom: self.twin(y) for x, y in pairs} | {self.twin(x).atom: y for x, y in pairs}
        )
        self._always = {*launch.exists, *records.facts}
        # One thread can vouch for another's copies only if that one cannot have left.
        self._all_wait = all(map(self._is_uniform, (*records.barriers, *records.warp_barriers)))
        # A lane that fails one of these may exit, and leave a collective to the others.
        guards = (x for site in records.collectives for x in site.guard)
        self._lane_tests = {x for x in guards if x.symbols & launch.lane.symbols} - self._always

    def unordered(self, a: Access, b: Access, relation: Relation) -> Poly:
        """`b` is the twin's."""
        b = replace(b, counts={x: self.twin(value) for x, value in b.counts.items()})
        if a.mode.is_copy or b.mode.is_copy:
            is_itself = relation is Relation.SAME_THREAD and a.mode is b.mode
            is_open = 1 - _agree(a, b, Count.COPIES) if is_itself else TRUE
            return all_of(is_open, *(1 - self._ends_before(*x, relation) for x in ((a, b), (b, a))))
        if relation is Relation.SAME_THREAD:
            return FALSE
        if relation is Relation.OTHER_LANE and (a.is_collective or b.is_collective):
            # Only the rows of one and the same matrix store are unordered.
            are_stores = all(x.is_collective and x.mode.writes for x in (a, b))
            return _agree(a, b, Count.MATRIX_STORES) if are_stores else FALSE
        fed = (self._is_fed(*x, relation) for x in ((a, b), (b, a)))
        return all_of(*(_agree(a, b, x) for x in _BARRIERS_BETWEEN[relation]), 1 - any_of(*fed))

    def _ends_before(self, a: Access, b: Access, relation: Relation) -> Poly:
        if a.mode.is_copy:
            group, landed = a.counts[Count.COMMITTED_GROUPS], b.counts[_LANDED_FOR[relation]]
            if relation is Relation.SAME_THREAD:
                return less(group, landed)
            # What counts is how far the copier had waited, at the barrier that the other passed.
            return less(group, self._as_copier(landed)) if self._all_wait else FALSE
        if relation is Relation.SAME_THREAD:
            return at_least(b.counts[Count.COPIES], a.counts[Count.COPIES])
        passed = (less(a.counts[x], b.counts[x]) for x in _BARRIERS_BETWEEN[relation])
        return any_of(*passed, self._is_fed(a, b, relation))

    def _is_fed(self, a: Access, b: Access, relation: Relation) -> Poly:
        """States that `a` is a read, and that its lane takes part in a collective before `b`."""
        if a.mode is not Mode.READ or relation is not Relation.OTHER_LANE:
            return FALSE
        if not all(x in a.guard and not x.symbols & {*a.counters} for x in self._lane_tests):
            return FALSE
        return less(a.counts[Count.COLLECTIVES], b.counts[Count.COLLECTIVES])

    def divergent_barriers(self, solver: PolynomialSolver) -> Iterator[Suspect]:
        """Yields each barrier at which one thread may wait while another goes on without it."""
        lifted, twin, barriers = self._lifted, self.twin, self._lifted.records.barriers
        for barrier in () if all(map(self._is_uniform, barriers)) else barriers:
            later = lifted.program.follows(barrier.index)
            for other in [*barriers, *(x for x in lifted.records.accesses if x.index in later)]:
                mine, theirs = (x.counts[Count.BLOCK_BARRIERS] for x in (barrier, other))
                is_level = equal(mine, twin(theirs))
                if other is barrier:
                    in_step = all_of(*(equal(k.poly, twin(k.poly)) for k in barrier.counters))
                    is_level = all_of(is_level, 1 - in_step)
                elif isinstance(other, Access):
                    # After the barrier of the iteration before, a thread has the same count.
                    is_level = all_of(is_level, 1 - self._is_behind(barrier, other))
                if is_level != 0:
                    paths = [lifted.unwrapper.path(x.guard) for x in (barrier, other)]
                    given = (*paths[0], *twin.conditions(paths[1]))
                    if not solver.rules_out(given, is_level, THOROUGH):
                        yield Suspect(barrier, (*given, is_level), other)

    def _is_behind(self, site: Site, theirs: Site) -> Poly:
        """States that the twin is at an earlier iteration of the loops around both."""
        return precedes(
            [(self.twin(k.poly), k.poly) for k in site.counters if k in theirs.counters]
        )

    def _is_uniform(self, site: Site) -> bool:
        return all(x.level < Level.THREAD or x in self._always for x in site.guard)


def _agree(a: Access, b: Access, count: Count) -> Poly:
    return equal(a.counts[count], b.counts[count])
