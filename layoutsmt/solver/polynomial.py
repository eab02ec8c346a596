"""Decides conditions on polynomials: proves that they cannot all hold, or finds small values.

>>> from layoutsmt.poly.arithmetic import at_least, less
>>> m, k, row, column = (Poly.symbol(name, 0, 1 << 20) for name in ("m", "k", "row", "column"))
>>> outside = at_least(row * k + column, m * k)
>>> PolynomialSolver().rules_out([less(row, m), less(column, k)], outside)
True
>>> found = PolynomialSolver().smallest([less(row, m), outside], [m.atom, k.atom])
>>> found(m), found(k)
(1, 0)

Budgets are in rounds and z3's resource units, so a verdict is the same on every machine.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from layoutsmt.poly.arithmetic import conjuncts
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import FALSE, Atom, Fact, Function, Kind, Level, Poly, atoms_below, by_age
from layoutsmt.solver.decide import NO_DEADLINE, Deadline
from layoutsmt.solver.linear import LinearScript
from layoutsmt.solver.products import ProductLemmas, factors_of
from layoutsmt.solver.z3_backend import LinearSolver

# A fact may mention calls that have facts of their own, without end.
_FACT_DEPTH = 3
_LARGE = 1 << 24


@dataclass(frozen=True, slots=True)
class Effort:
    """How many rounds of lemmas a query gets, and z3's resource units for each.

    Without `has_limits`, it does not learn how large a product can be.
    """

    rounds: int
    steps: int
    has_limits: bool = True


BRIEF, THOROUGH = Effort(5, 200_000), Effort(16, 3_000_000)


@dataclass(frozen=True, slots=True)
class Solution:
    """Values of symbols, and of functions at some args. A symbol with none takes its least."""

    values: Mapping[Atom, int]
    tables: Mapping[Function, Mapping[tuple[int, ...], int]]
    is_exact: bool = True

    def __call__(self, p: Poly) -> int:
        return Substitution({x: self.values.get(x, x.lo) for x in p.symbols})(p).constant


Outcome = Solution | Literal["unsat", "unknown"]


class PolynomialSolver:
    """Answers the queries of one proof. `proofs` gets each unsat script, if it is a list."""

    def __init__(self, deadline: Deadline = NO_DEADLINE) -> None:
        self.deadline = deadline
        self.proofs: list[str] | None = None
        self._z3 = LinearSolver()
        self._answers: dict[tuple[frozenset[Poly], Effort], Outcome] = {}
        self._fields: dict[tuple[Atom, ...], Poly] = {}

    @contextmanager
    def assuming(self, facts: Mapping[Function, Fact]) -> Iterator[None]:
        """Gives functions that have no fact one for a while. No answer outlives it."""
        answers, self._answers = self._answers, {}
        for function, fact in facts.items():
            function.fact = fact
        try:
            yield
        finally:
            self._answers = answers
            for function in facts:
                function.fact = None

    def rules_out(self, given: Iterable[Poly], goal: Poly, effort: Effort = BRIEF) -> bool:
        """Tries to prove that the goal cannot hold. False means only "not shown"."""
        if goal == 0:
            return True
        conditions = _bearing_on(goal, conjuncts(given))
        attempts = [(conditions, effort)]
        # Only an overflow turns on how large a product gets, and such limits slow z3 greatly.
        if not any(x.has_wrap for x in conditions) and not _is_of_magnitude(goal):
            lean = [x for x in conditions if not (x.level is Level.LAUNCH and _is_of_magnitude(x))]
            attempts.insert(0, (lean, replace(effort, has_limits=False)))
        if effort is THOROUGH:
            # Lemmas would go on for long where the goal can hold, so small sizes are tried early.
            first, full = attempts[0]
            if self.decide(first, replace(full, rounds=BRIEF.rounds)) == "unsat":
                return True
            sizes = sorted({x for p in conditions for x in p.symbols}, key=by_age)
            if self.solve(
                conditions, {x: min(x.lo + 2, x.hi) for x in sizes if x.level is Level.LAUNCH}
            ):
                return False
        for parts, each in attempts:
            found = self.decide(parts, each)
            if found == "unsat" or (
                isinstance(found, Solution) and found.is_exact and parts == conditions
            ):
                return found == "unsat"
        return False

    def decide(self, conditions: Iterable[Poly], effort: Effort) -> Outcome:
        """A solution that is not exact has a wrong product, so the conditions may be unsat."""
        if (parts := conjuncts(conditions)) == [FALSE]:
            return "unsat"
        if (key := (frozenset(parts), effort)) not in self._answers:
            self._answers[key] = self._decide(parts, effort)
        return self._answers[key]

    def solve(self, conditions: Sequence[Poly], pinned: Mapping[Atom, int]) -> Solution | None:
        """Looks for an exact solution. Most formulas are linear once the sizes are pinned."""
        conditions = Substitution(pinned).conditions(_with_facts(conditions))
        found = self.decide(conditions, Effort(BRIEF.rounds, THOROUGH.steps // 3))
        if not isinstance(found, Solution):
            return None
        if found.is_exact:
            return Solution({**found.values, **pinned}, found.tables)
        sizes = [x for x in found.values if x.level is Level.LAUNCH and x not in pinned]
        # Products let the model's sizes be too small, so the largest are tried as well.
        guesses = {x: found.values[x] for x in sizes}, {x: x.hi for x in sizes}
        for guess in guesses if sizes else ():
            if exact := self.solve(conditions, {**pinned, **guess}):
                return exact
        exact = self._nonlinear(conditions)
        return exact and Solution({**exact.values, **pinned}, exact.tables)

    def smallest(self, conditions: Sequence[Poly], order: Sequence[Atom]) -> Solution | None:
        """Finds a solution, and then lowers each symbol of `order` in turn, by bisection."""
        least = {x: x.lo for x in order if x.level is Level.LAUNCH}
        found = self.solve(conditions, least) or self.solve(conditions, {})
        pinned: dict[Atom, int] = {}
        for x in order if found else ():
            assert found
            low, probe = x.lo, x.lo
            while low < (high := found.values.get(x, x.lo)):
                # Small values are the likeliest, so the probe doubles before it bisects.
                probe = min(probe, (low + high - 1) // 2)
                narrow = Poly.symbol(x.constant, low, probe) if low < probe else Poly.of(low)
                lowered = Substitution({x: narrow}).conditions(_with_facts(conditions))
                if better := self.solve(lowered, pinned):
                    found = Solution({**better.values, x: better(narrow)}, better.tables)
                else:
                    low, probe = probe + 1, x.lo + 16 * (probe - x.lo + 1)
            pinned[x] = high
        return found

    def _decide(self, conditions: list[Poly], effort: Effort) -> Outcome:
        script, runs = self._script(conditions, effort.has_limits)
        lemmas = ProductLemmas(script)
        outcome: Outcome = "unknown"
        for _ in range(effort.rounds):
            model = self._z3.check(script.lines, effort.steps, self.deadline.remaining_s())
            if model == "unsat" and self.proofs is not None:
                self.proofs.append("\n".join(["(set-logic ALL)", *script.lines, "(check-sat)\n"]))
            if isinstance(model, str):
                return "unsat" if model == "unsat" else outcome
            outcome = self._solution(script, runs, model, lemmas.is_exact(model))
            if outcome.is_exact:
                break
            lemmas.refine(model)
        return outcome

    def _nonlinear(self, conditions: list[Poly]) -> Solution | None:
        """z3's own products prove little, but often find values."""
        script, runs = self._script(conditions)
        for m, name in script.products.items():
            script.lines.append(f"(assert (= {name} (* {' '.join(script.names[x] for x in m)})))")
        model = self._z3.check(script.lines, BRIEF.steps, self.deadline.remaining_s())
        return None if isinstance(model, str) else self._solution(script, runs, model, True)

    def _script(
        self, conditions: list[Poly], has_limits: bool = True
    ) -> tuple[LinearScript, list[tuple[Atom, ...]]]:
        """Writes the conditions, with one integer for each run of bits that only acts as one."""
        conditions = _Distribution(conditions := _with_facts(conditions)).conditions(conditions)
        runs, joined = list(_runs_of_bits(conditions)), dict[Atom, Poly]()
        for run in runs:
            if run not in self._fields:
                self._fields[run] = Poly.symbol("bits", 0, (1 << len(run)) - 1, run[0].level)
            joined |= {**dict.fromkeys(run, FALSE), run[0]: self._fields[run]}
        script = LinearScript(has_limits)
        script.require(Substitution(joined).conditions(conditions) if runs else conditions)
        script.relate_calls()
        return script, runs

    def _solution(
        self,
        script: LinearScript,
        runs: list[tuple[Atom, ...]],
        model: Mapping[str, int],
        is_exact: bool,
    ) -> Solution:
        def value(p: Poly) -> int:
            return script.value(p, model) or 0

        values = {x: value(x.poly) for x in script.names if x.kind is Kind.SYMBOL}
        for run in runs:
            field = values.pop(self._fields[run].atom, 0)
            values |= {bit: field >> at & 1 for at, bit in enumerate(run)}
        tables = {
            function: {tuple(map(value, x.args)): value(x.poly) for x in calls}
            for function, calls in script.calls.items()
        }
        return Solution(values, tables, is_exact)


class _Distribution(Substitution):
    """Turns a choice between multiples of a size into a product, so that its cofactor shows."""

    def __init__(self, conditions: Sequence[Poly]) -> None:
        super().__init__({})
        parts = (*conditions, *(arg for x in atoms_below(conditions) for arg in x.args))
        self._sizes = {x for p in parts for factor in factors_of(p) for x in factor.atoms()}

    def replaced(self, atom: Atom, args: tuple[Poly, ...]) -> Poly:
        if atom.kind is Kind.SELECT and not self._sizes.isdisjoint((args[1] - args[2]).atoms()):
            return args[2] + args[0] * (args[1] - args[2])
        return super().replaced(atom, args)


def _with_facts(conditions: Sequence[Poly]) -> list[Poly]:
    """Adds what is known of each call."""
    found, seen = list(conditions), set[Atom]()
    new = found
    for _ in range(_FACT_DEPTH):
        seen.update(atoms := atoms_below(new, lambda x: x not in seen))
        calls = (x for x in atoms if x.kind is Kind.CALL and x.constant.fact)
        found += (new := [x.constant.fact(x.args, x.poly) for x in calls])
    return conjuncts(found)


def _is_of_magnitude(condition: Poly) -> bool:
    tests = atoms_below([condition], lambda x: x.is_bit)
    return any(abs(p.constant) >= _LARGE for x in tests for p in x.args)


def _bearing_on(goal: Poly, given: list[Poly]) -> list[Poly]:
    """Drops the conditions that no chain of shared symbols links to the goal."""
    if goal.is_constant or given == [FALSE]:
        return [*given, goal]
    symbols, kept = set(goal.symbols), set[Poly]()
    is_launch = {x: x.level <= Level.LAUNCH for x in given}
    while linked := [x for x in given if x not in kept and (is_launch[x] or symbols & x.symbols)]:
        kept.update(linked)
        symbols.update(*(x.symbols for x in linked))
    return [*(x for x in given if x in kept), goal]


def _runs_of_bits(conditions: list[Poly]) -> Iterator[tuple[Atom, ...]]:
    """Yields the bits of a thread's index that always appear as `b0 + 2 * b1 + 4 * b2 + ...`."""
    atoms = atoms_below(conditions)
    bits = [x for x in atoms if x.kind is Kind.SYMBOL and x.is_bit]
    uses: dict[Atom, dict[tuple[int, tuple[Atom, ...]], int]] = {x: {} for x in bits}
    for at, p in enumerate([*conditions, *(arg for x in atoms for arg in x.args)]):
        for m, weight in p.terms.items():
            for x in (x for x in m if x in uses):
                uses[x][at, tuple(y for y in m if y is not x)] = weight
    run: list[Atom] = []
    for bit in [*sorted(bits, key=by_age), None]:
        if not (bit and run and uses[bit] == {key: 2 * x for key, x in uses[run[-1]].items()}):
            if len(run) > 1:
                yield tuple(run)
            run = []
        run += [bit] if bit else []
