"""When two accesses of one block are unordered, from what each thread has counted.

An access after more block barriers than another comes after it. That needs every thread to meet
the same barriers, which `divergent_barriers` checks. docs/races.md has the rules.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from layoutsmt.lift.kernel import Count, Mode, Site
from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import all_of, any_of, at_least, equal, less
from layoutsmt.poly.terms import FALSE, Level, Poly
from layoutsmt.proofs.suspects import Suspect, Twin
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver


class Relation(Enum):
    OTHER_WARP = auto()
    OTHER_LANE = auto()
    SAME_THREAD = auto()


class Moment(NamedTuple):
    """What the order of an access depends on."""

    mode: Mode
    is_collective: bool
    counts: Mapping[Count, Poly]


class Order:
    """`twin` gives the second thread, which is in the same block."""

    def __init__(self, lifted: Lifted) -> None:
        self._lifted, launch = lifted, lifted.launch
        self.twin = Twin(lambda x: x.level >= Level.ITERATION, launch.thread_bits)
        same_warp = equal(launch.warp, self.twin(launch.warp))
        same_lane = equal(launch.lane, self.twin(launch.lane))
        self.relations = {
            Relation.OTHER_WARP: 1 - same_warp,
            Relation.OTHER_LANE: all_of(same_warp, 1 - same_lane),
            Relation.SAME_THREAD: all_of(same_warp, same_lane),
        }
        # One thread can vouch for another's copies only if that one cannot have left.
        self._all_wait = all(
            map(self._is_uniform, (*lifted.records.barriers, *lifted.records.warp_barriers))
        )

    def unordered(self, a: Moment, b: Moment, relation: Relation) -> Poly:
        """`b` is the twin's."""
        b = b._replace(counts={x: self.twin(value) for x, value in b.counts.items()})
        if Mode.COPY not in (a.mode, b.mode):
            is_collective = relation is Relation.OTHER_LANE and (a.is_collective or b.is_collective)
            if is_collective or relation is Relation.SAME_THREAD:
                return FALSE
            if relation is Relation.OTHER_WARP:
                return equal(*(x.counts[Count.BLOCK_BARRIERS] for x in (a, b)))
        is_itself = FALSE
        if relation is Relation.SAME_THREAD and a.mode is b.mode:
            is_itself = equal(a.counts[Count.COPIES], b.counts[Count.COPIES])
        is_apart = any_of(
            *(1 - equal(a.counts[x], b.counts[x]) for x in self._separators(a, b, relation))
        )
        return all_of(
            1 - is_itself,
            1 - is_apart,
            1 - self._precedes(a, b, relation),
            1 - self._precedes(b, a, relation),
        )

    def _separators(self, a: Moment, b: Moment, relation: Relation) -> list[Count]:
        """Plain accesses are ordered if one of these differs, which often folds to a constant."""
        return [] if Mode.COPY in (a.mode, b.mode) else [Count.BLOCK_BARRIERS, Count.WARP_BARRIERS]

    def _precedes(self, a: Moment, b: Moment, relation: Relation) -> Poly:
        if a.mode is Mode.COPY:
            seen = (
                Count.LANDED_FOR_BLOCK if relation is Relation.OTHER_WARP else Count.LANDED_FOR_WARP
            )
            if relation is Relation.SAME_THREAD:
                return less(a.counts[Count.COMMITTED_GROUPS], b.counts[Count.LANDED_GROUPS])
            group, landed = a.counts[Count.COMMITTED_GROUPS], b.counts[seen]
            is_shared = self._all_wait and max(group.level, landed.level) < Level.THREAD
            return less(group, landed) if is_shared else FALSE
        if relation is Relation.SAME_THREAD:
            return at_least(b.counts[Count.COPIES], a.counts[Count.COPIES])
        passed = [Count.BLOCK_BARRIERS] * (b.mode is Mode.COPY)
        if relation is Relation.OTHER_LANE:
            passed += [Count.COLLECTIVES] if a.mode is Mode.READ else [Count.WARP_BARRIERS]
        return any_of(*(less(a.counts[x], b.counts[x]) for x in passed))

    def divergent_barriers(self, solver: PolynomialSolver) -> Iterator[Suspect]:
        """Yields each barrier at which one thread may wait while another goes on without it."""
        lifted, twin = self._lifted, self.twin
        barriers = lifted.records.barriers
        if all(map(self._is_uniform, barriers)):
            return
        for barrier in barriers:
            later = lifted.program.follows(barrier.index)
            others = [*barriers, *(x for x in lifted.records.accesses if x.index in later)]
            for other in others:
                is_level = equal(
                    barrier.counts[Count.BLOCK_BARRIERS], twin(other.counts[Count.BLOCK_BARRIERS])
                )
                if other is barrier:
                    is_level = all_of(
                        is_level,
                        any_of(*(1 - equal(k.poly, twin(k.poly)) for k in barrier.counters)),
                    )
                if is_level != 0:
                    paths = [lifted.unwrapper.path(x.guard) for x in (barrier, other)]
                    given = (*paths[0], *twin.conditions(paths[1]))
                    if not solver.rules_out(given, is_level, THOROUGH):
                        yield Suspect(barrier, (*given, is_level), other)

    def _is_uniform(self, site: Site) -> bool:
        exists = self._lifted.launch.exists
        return all(x.level < Level.THREAD or x in exists for x in site.guard)
