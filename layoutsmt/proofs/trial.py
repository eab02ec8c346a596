"""Tries a claim's suspects: each is traced in its smallest launch, until one shows the fault."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from layoutsmt.claims.inquiry import assignments
from layoutsmt.lift.kernel import Access, Mode, Site
from layoutsmt.lift.loops import NO_FORMULA
from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import precedes
from layoutsmt.poly.terms import Atom, Kind, Level, Poly, atoms_below, by_age
from layoutsmt.proofs.replay import Launch, Replayer
from layoutsmt.proofs.staging import Staging
from layoutsmt.proofs.suspects import Suspect
from layoutsmt.sim import MAX_ARRAY_BYTES
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver, Solution

# A claim is given up once this many suspects could be neither ruled out nor confirmed.
_MAX_DOUBTS = 3
# Once it is refuted, this many more are asked for smaller sizes.
_MAX_RIVALS = 12
# Past this, a shorter replay matters more than smaller sizes.
_MANY_TRIPS = 1 << 16


class Doubt(NamedTuple):
    """Why a claim is not proved, and where."""

    site: Site
    cause: str


class Trial:
    def __init__(
        self, lifted: Lifted, solver: PolynomialSolver, replayer: Replayer, staging: Staging
    ) -> None:
        self._lifted, self._solver, self._replayer = lifted, solver, replayer
        self._staging = staging
        # The fewest trips of a loop at which a replay has run out of steps.
        self._too_many_trips: int | None = None

    def first_doubt(self, claim: str, suspects: Iterator[Suspect]) -> Doubt | None:
        """Returns None if each suspect is ruled out, waived or confirmed by the replayer."""
        doubts: list[Doubt] = []
        for suspect in suspects:
            if self._replayer.refutation(claim):
                self._seek_smaller(claim, [suspect, *islice(suspects, _MAX_RIVALS)])
                break
            if doubt := self._tried(claim, suspect):
                doubts.append(doubt)
            if len(doubts) == _MAX_DOUBTS or self._is_least(claim):
                break
        return next(iter(doubts), None)

    def _tried(self, claim: str, suspect: Suspect) -> Doubt | None:
        if self._is_waived(claim, suspect):
            return None
        with self._staging.trusted(suspect.conditions) as is_staged:
            if is_staged and self._solver.decide(suspect.conditions, THOROUGH) == "unsat":
                self._staging.claims.add(claim)
                return None
            solution = smallest_launch(self._lifted, self._solver, suspect.conditions)
        place = self._lifted.place
        is_apart = suspect.other and place(suspect.other) != place(suspect.site)
        other = f"against {place(suspect.other)}, " if suspect.other and is_apart else ""
        if solution is None:
            cause = f"{other}the solver found no proof and no counterexample"
            return Doubt(suspect.site, cause + self._hard_sizes(suspect))
        trips = _most_trips(solution)
        if self._too_many_trips and trips >= self._too_many_trips:
            sizes = assignments(self._lifted.launch.sizes.at(solution)) or "the launch"
            cause = f"the solver cannot rule out {sizes}, whose trace would pass max_steps"
            return Doubt(suspect.site, other + cause)
        width_bytes = self._replayer.widths.get(suspect.site.line)
        launch = self._replayed(claim, suspect, solution)
        is_resized = self._replayer.widths.get(suspect.site.line) != width_bytes
        if self._replayer.refutation(claim) or self._is_waived(claim, suspect):
            return None
        if is_resized and suspect.is_asked_again:
            return None
        if launch.ending == "step-limit":
            self._too_many_trips = trips
        outcome = f"ended early ({launch.ending})" if launch.ending else "shows no such fault"
        cause = f"{other}the solver cannot rule out {launch.title}, but its trace {outcome}"
        return Doubt(suspect.site, cause + self._unknown_input(suspect))

    def _unknown_input(self, suspect: Suspect) -> str:
        """Names what the solver knows too little of, in the condition that would be the fault."""
        calls = {x.constant for x in atoms_below(suspect.conditions[-1:]) if x.kind is Kind.CALL}
        for load, function in self._lifted.records.staged:
            if function in calls:
                where = f"{load.array.space} memory at {self._lifted.place(load)}"
                return f". It rests on a value that the kernel stored, and loads from {where}"
        is_carried = any(x.name == NO_FORMULA for x in calls)
        return ". It rests on a value that changes in a loop, and has no formula" * is_carried

    def _hard_sizes(self, suspect: Suspect) -> str:
        """Names the sizes that make the query nonlinear."""
        parts = [arg for x in atoms_below(suspect.conditions) for arg in x.args]
        products = (m for p in parts for m in p.terms if sum(not x.is_bit for x in m) > 1)
        divisors = (x.args[1] for x in atoms_below(parts) if x.kind in (Kind.QUOT, Kind.REM))
        hard = {y for p in (*(Poly({m: 1}) for m in products), *divisors) for y in p.symbols}
        names = [x.constant for x in self._lifted.launch.sizes.symbols if x in hard]
        return f". Try constants or a sweep for some of {', '.join(names)}" * bool(names)

    def _replayed(self, claim: str, suspect: Suspect, solution: Solution) -> Launch:
        blocks = [self._lifted.launch.block, *filter(None, [suspect.other_block])]
        launch = self._replayer.trace(solution, blocks)
        if suspect.other and not (self._replayer.findings[claim] or launch.ending):
            # Two stores race only if their values differ, as they may with other random data.
            launch = self._replayer.trace(solution, blocks, seed=1)
        return launch

    def _seek_smaller(self, claim: str, suspects: list[Suspect]) -> None:
        """An unrolled loop's first copy may fail only at greater sizes than its last."""
        for suspect in suspects:
            if (is_smaller := self._below_refutation(claim)) == 0:
                break
            conditions = (*suspect.conditions, is_smaller)
            if solution := smallest_launch(self._lifted, self._solver, conditions):
                self._replayed(claim, suspect, solution)

    def _is_least(self, claim: str) -> bool:
        return bool(self._replayer.refutation(claim)) and self._below_refutation(claim) == 0

    def _below_refutation(self, claim: str) -> Poly:
        """States that the sizes come before those of the claim's least refutation."""
        found, sizes = self._replayer.refutation(claim), self._lifted.launch.sizes.values
        assert found
        return precedes([(size, found.witness["params"][x.name]) for x, size in sizes.items()])

    def _is_waived(self, claim: str, suspect: Suspect) -> bool:
        """Says whether a trace has shown a finding there, which a comment waives."""
        site, locations = suspect.site, self._lifted.launch.kernel.locations
        # Any other stray access ends a run, and so cannot be waived.
        loaded = site.array.space if isinstance(site, Access) and site.mode is Mode.READ else None
        if claim == "in-bounds" and loaded not in ("shared", "local"):
            return False
        stacks = {locations.stack(x.line) for x in (site, suspect.other) if x}
        waived = (x for x in self._replayer.findings[claim] if x.waived_by)
        return any(stacks <= {x.frames, x.other_frames} for x in waived)


def smallest_launch(
    lifted: Lifted, solver: PolynomialSolver, conditions: tuple[Poly, ...]
) -> Solution | None:
    """The sizes are least in the order of `[params]`, and then the trips, for a short replay."""
    launch = lifted.launch
    fits = launch.fits(MAX_ARRAY_BYTES)
    symbols = frozenset[Atom]().union(*(x.symbols for x in conditions))
    counters = sorted((x for x in symbols if x.level is Level.ITERATION), key=by_age)
    stated, sizes = [*conditions, *lifted.given, *fits], launch.sizes.symbols
    found = solver.smallest(stated, [*sizes, *counters])
    if found and _most_trips(found) > _MANY_TRIPS:
        return solver.smallest(stated, [*counters, *sizes]) or found
    return found


def _most_trips(solution: Solution) -> int:
    return max((n for x, n in solution.values.items() if x.level is Level.ITERATION), default=0)
