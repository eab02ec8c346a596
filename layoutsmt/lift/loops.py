"""Lifts a loop: its body is run once, for an iteration k that stands for all of them.

The guesses of `induction` are assumed at k, and must then be proved at k + 1. Any that fails is
dropped or weakened, and the body is run again, so what is kept is an invariant.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from layoutsmt.lift.induction import MAX_TRIPS, Carried, Recurrence
from layoutsmt.lift.kernel import Count, Goal, Offset, Records, Site, UnliftableError
from layoutsmt.lift.state import Path, State, merged, narrowed
from layoutsmt.lift.step import Context
from layoutsmt.lift.unknowns import signed_range
from layoutsmt.poly.arithmetic import (
    all_of,
    any_of,
    at_least,
    conjuncts,
    div,
    equal,
    maximum,
    quotient,
    select,
    truth,
    within,
    wrap,
)
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import FALSE, Atom, Function, Level, Poly, is_pointer_term
from layoutsmt.solver.polynomial import BRIEF, THOROUGH, Effort

# A counter that doubles or halves is done within this many trips.
_MAX_UNROLLED = 40
# A loop with a register that has no formula is unrolled too, if it is this short.
_MAX_SHORT_TRIPS = 8

# The name of the unknown in a register that has no formula.
NO_FORMULA = "carried"

Exits = dict[int, list[State]]


class Outcome(NamedTuple):
    """Where one run of a body leads: round again, if it can, and to nodes outside the loop."""

    again: State | None
    exits: Exits


Body = Callable[[State], Outcome]


@dataclass(slots=True)
class _Free:
    """A register with no formula, which is `base + step * h` for some h in each iteration.

    `scope` says how widely h is shared: 0 by the block, 1 by the warp, 2 by no other thread.
    """

    symbol: Poly
    base: Poly
    step: int
    scope: int = 0

    @property
    def value(self) -> Poly:
        return self.base + self.step * self.symbol


@dataclass(slots=True)
class _Invariant:
    """`margin` is at least 0 if it `is_strong`, and else from the second iteration on."""

    condition: Poly
    margin: Poly | None = None
    is_strong: bool = True
    fallback: Poly | None = None


@dataclass(slots=True)
class _Attempt:
    """One run of the body at the counter `k`, where free registers' symbols are `held`."""

    k: Poly
    held: dict[Atom, Poly]
    start: State
    totals: dict[int, tuple[Function, list[Atom], Poly]]
    facts: list[Poly]


def lift_loop(context: Context, header: int, entry: State, body: Body) -> Exits:
    return _Loop(context, header, entry, body).lift()


class _Loop:
    def __init__(self, context: Context, header: int, entry: State, body: Body) -> None:
        self._context, self._body, program = context, body, context.program
        self._line, self._entry = program.statements[header].line, entry
        self._header, self._live = header, program.live
        carried = program.carried(header)
        # Registers that lead to no address are not worth a formula.
        self._others = [x for x in carried if x not in program.in_slice]
        self._carried = {x: self._trial(x) for x in (*carried, *Count) if x not in self._others}
        self._free: dict[int, _Free] = {}
        # The counts that have no formula, each with its scope.
        self._totals: dict[int, int] = {}
        self._invariants: list[_Invariant] = []
        # The scope in which threads leave together, if the invariants do not say when they do.
        self._parting = 0

    def lift(self) -> Exits:
        stamp = Poly.symbol("trial", 0, MAX_TRIPS, Level.ITERATION).atom
        with self._running(stamp, is_guessing=True):
            trial = {x: carried.trial for x, carried in self._carried.items()}
            again, _ = self._body(self._state(trial, self._entry.path))
        if again is None:
            if (exits := self._unrolled()) is None:
                raise UnliftableError(self._line, "this loop has no model")
            return exits
        following = {x: again.registers.get(x) or self._context.undefined(x) for x in self._carried}
        self._guessed = guessed = Recurrence(self._carried, following, stamp)
        self._forms = dict(guessed.forms)
        tests = [x for x in again.path if x not in self._entry.path]
        if guessed.scales(again.path) and (exits := self._unrolled()) is not None:
            return exits
        for x in self._carried:
            if x not in self._forms or not self._is_equal(self._entry.path, x, self._first(x)):
                self._give_up_formula(x)
        self._guess_invariants(tests)
        if (
            self._free
            and self._most_trips() < _MAX_SHORT_TRIPS
            and (exits := self._unrolled()) is not None
        ):
            return exits
        while True:
            attempt = self._attempt()
            with self._running(attempt.k.atom) as records:
                is_entered = FALSE not in attempt.start.path
                outcome = self._body(attempt.start.only(-1)) if is_entered else Outcome(None, {})
                if (
                    self._context.is_guessing
                    or not outcome.again
                    or self._holds(attempt, outcome.again)
                ):
                    left = self._exit_states(outcome.exits)
                    break
        self._context.records.extend(records)
        self._context.records.facts += attempt.facts
        self._add_goals(attempt, left)
        self._bound_offsets(attempt, outcome.again)
        return self._after(attempt, left)

    def _trial(self, register: int) -> Carried:
        context = self._context
        start = self._entry.registers.get(register) or context.undefined(register)
        if not context.is_guessing and start.has_wrap:
            start = context.unwrapper.value(self._entry.path, start)
        bits = context.program.bits[register] if register >= 0 else 0
        limits = signed_range(bits or 64)
        return Carried(start, bits, Poly.symbol(f"r{register}", *limits, Level.ITERATION).atom)

    @contextmanager
    def _running(self, counter: Atom | None, is_guessing: bool = False) -> Iterator[Records]:
        """Keeps what a run of the body finds apart, until it is known to stand."""
        context, unknowns = self._context, self._context.unknowns
        saved = context.records, context.is_guessing, unknowns.counters
        context.records, context.is_guessing = Records(), saved[1] or is_guessing
        unknowns.counters += (counter,) if counter else ()
        try:
            yield context.records
        finally:
            context.records, context.is_guessing, unknowns.counters = saved

    def _state(self, values: Mapping[int, Poly], path: Path) -> State:
        others = {x: self._context.undefined(x) for x in self._others}
        return State({**self._entry.registers, **others, **values}, path)

    def _unrolled(self) -> Exits | None:
        exits: Exits = {}
        state: State | None = self._entry.under()
        with self._running(None) as records:
            for _ in range(_MAX_UNROLLED):
                if state is None or self._is_impossible(state.path):
                    break
                state, left = self._body(state)
                for node, states in left.items():
                    exits.setdefault(node, []).extend(states)
            else:
                return None
        self._context.records.extend(records)
        return exits

    def _is_impossible(self, path: tuple[Poly, ...]) -> bool:
        is_new = path != self._entry.path and not self._context.is_guessing
        return is_new and self._context.solver.rules_out(path[:-1], path[-1])

    def _first(self, register: int) -> Poly:
        first = Substitution({self._guessed.counter.atom: 0})(self._forms[register])
        return first - self._carried[register].start

    def _is_equal(self, path: Path, register: int, difference: Poly) -> bool:
        difference = self._carried[register].reduced(difference)
        if difference == 0 or self._context.is_guessing:
            return True
        # A tag is 0, so a solver would not see a pointer move to another array.
        difference = self._carried[register].reduced(
            self._context.unwrapper.value(path, difference)
        )
        return difference.where(is_pointer_term) == 0 and self._implies(path, equal(difference, 0))

    def _implies(self, path: Path, goal: Poly, effort: Effort = BRIEF) -> bool:
        context = self._context
        if goal == 1 or goal in path or context.is_guessing:
            return True
        path, goal = context.unwrapper.path(path), truth(context.unwrapper.value(path, goal))
        return context.solver.rules_out(path, 1 - goal, effort)

    def _give_up_formula(self, register: int) -> None:
        self._forms.pop(register, None)
        x = self._carried[register]
        if register < 0:
            # A lower bound that stays as it was is still one.
            self._totals |= {} if Count(register).is_lower_bound else {register: 0}
            return
        step = self._guessed.alignment(register) if x.bits > 1 else 1
        base = x.start if step > 1 else x.start.where(is_pointer_term)
        symbol = Poly.symbol("h", *signed_range(x.bits), Level.ITERATION)
        self._free[register] = _Free(symbol, base, step)

    def _guess_invariants(self, tests: list[Poly]) -> None:
        k, path = self._guessed.counter, self._entry.path
        starts = {
            x.symbol.atom: self._digit(r, self._carried[r].start) for r, x in self._free.items()
        }
        at_entry = Substitution({k.atom: 0, **{x: v for x, v in starts.items() if v is not None}})
        for exact, ideal, margin in self._guessed.tests(tests):
            if margin is not None and not self._context.is_guessing:
                margin = self._without_fixed_wraps(margin)
                ideal = at_least(margin, 0)
            is_strong = (
                self._implies(path, truth(at_entry(ideal))) and not self._context.is_guessing
            )
            condition = ideal if is_strong else any_of(equal(k, 0), ideal)
            fallback = any_of(equal(k, 0), exact) if exact != ideal else None
            self._invariants.append(_Invariant(condition, margin, is_strong, fallback))
        if not self._context.is_guessing:
            values = {r: x.value for r, x in self._free.items() if self._carried[r].bits > 1}
            for x in dict.fromkeys(self._guessed.bounds(values, tests)):
                if not x.is_constant and self._implies(path, truth(at_entry(x))):
                    self._invariants.append(_Invariant(x))

    def _without_fixed_wraps(self, margin: Poly) -> Poly:
        k = self._guessed.counter.atom
        step, rest = margin.cofactor(k), margin.where(lambda m: k not in m)
        if k in step.symbols | rest.symbols:
            return margin
        settle = partial(self._context.unwrapper.value, self._entry.path)
        return settle(step) * k.poly + settle(rest)

    def _digit(self, register: int, value: Poly) -> Poly | None:
        """Returns the h with which a free register holds a value, or None if there may be none."""
        free, x = self._free[register], self._carried[register]
        change = x.reduced(value - free.base)
        if any(weight % free.step for weight in change.terms.values()):
            return None
        if change.where(is_pointer_term) != 0 and free.base != 0:
            return None
        return change if x.bits == 1 else div(wrap(change, x.bits, True), free.step)

    def _countdowns(self) -> Iterator[tuple[_Invariant, Poly, Poly]]:
        """Yields each invariant of the form `room - k * step >= 0`, with its room and its step."""
        k = self._guessed.counter.atom
        for x in self._invariants:
            if x.margin is not None:
                step, room = -x.margin.cofactor(k), x.margin.where(lambda m: k not in m)
                if step != 0 and k not in step.symbols | room.symbols:
                    yield x, room, step

    def _most_trips(self) -> int:
        ends = (max(room.hi // step.lo, 0) for _, room, step in self._countdowns() if step.lo > 0)
        return min([MAX_TRIPS, *ends])

    def _attempt(self) -> _Attempt:
        """States everything at a new counter, whose range is as narrow as the invariants allow."""
        unknowns, template = self._context.unknowns, self._guessed.counter.atom
        k = Poly.symbol(f"k{len(unknowns.counters)}", 0, self._most_trips(), Level.ITERATION)
        with self._running(k.atom):
            scopes = unknowns.of_block(), unknowns.of_warp(), unknowns.of_thread()
            held, firsts = {}, []
            for r, x in self._free.items():
                h = held[x.symbol.atom] = unknowns.fresh(
                    NO_FORMULA, (x.symbol.lo, x.symbol.hi), scopes[x.scope]
                )
                firsts.append(equal(h, self._digit(r, self._carried[r].start) or FALSE))
            now = Substitution({template: k, **held})
            values = {r: x.start for r, x in self._carried.items()}
            values |= {r: now(x) for r, x in self._forms.items()}
            values |= {r: now(x.value) for r, x in self._free.items()}
            totals = {}
            for r, scope in self._totals.items():
                function, args = Function("total", 0, MAX_TRIPS), unknowns.arguments(scopes[scope])
                totals[r] = function, scopes[scope], function(*args)
                values[r] += totals[r][2]
                firsts.append(equal(totals[r][2], 0))
            tests = now.conditions(x.condition for x in self._invariants if x.margin is not None)
            facts = now.conditions(x.condition for x in self._invariants if x.margin is None)
            facts += conjuncts([any_of(at_least(k, 1), all_of(*firsts))])
            if self._parting:
                has_left = unknowns.fresh("has_left", (0, 1), scopes[self._parting])
                tests.append(any_of(equal(k, 0), 1 - has_left))
            path = narrowed(self._entry.path, [*tests, *facts])
            start = self._state(values, (FALSE,) if path is None else path)
            facts = [x for x in facts if x not in (*self._entry.path, *tests)]
            return _Attempt(k, held, start, totals, facts)

    def _holds(self, attempt: _Attempt, again: State) -> bool:
        """Checks every guess at k + 1. Those that fail are dropped, or replaced by weaker ones."""
        unknowns, template = self._context.unknowns, self._guessed.counter.atom
        scopes = unknowns.of_block(), unknowns.of_warp(), unknowns.of_thread()
        ends = {r: again.registers.get(r) or self._context.undefined(r) for r in self._carried}
        is_kept, digits = True, {}

        def scope_of(*values: Poly) -> int:
            varying = {x for p in values for x in p.symbols if x.level > Level.LAUNCH}
            return next((at for at, scope in enumerate(scopes) if varying <= set(scope)), 2)

        for r, x in self._free.items():
            if (digit := self._digit(r, ends[r])) is None:
                self._invariants = [
                    y for y in self._invariants if x.symbol.atom not in y.condition.symbols
                ]
                x.base, x.step, is_kept = FALSE, 1, False
                continue
            digits[x.symbol.atom] = digit
            if (scope := scope_of(digit, self._carried[r].start - x.base)) > x.scope:
                x.scope, is_kept = scope, False
        for r, (function, symbols, total) in attempt.totals.items():
            increment = ends[r] - self._carried[r].start - total
            if (scope := scope_of(increment)) > self._totals[r]:
                self._totals[r], is_kept = scope, False
            function.increment = partial(self._increment, symbols, increment)
        later = Substitution({template: attempt.k + 1, **digits})
        assumed = list(self._invariants)
        path = self._inductive(again.path, attempt, later)
        is_kept &= assumed == self._invariants
        for r, form in list(self._forms.items()):
            if not self._is_equal(path, r, ends[r] - later(form)):
                self._give_up_formula(r)
                is_kept = False
        if (scope := scope_of(*self._unstated(attempt, again, later))) > self._parting:
            self._parting, is_kept = scope, False
        return is_kept

    def _unstated(self, attempt: _Attempt, again: State, later: Substitution) -> list[Poly]:
        """Lists the tests by which some threads may leave, with nothing to show it later."""
        tests = [x for x in again.path if x.level is Level.THREAD and x not in attempt.start.path]
        if not tests:
            return []
        falling = (x for x, _, step in self._countdowns() if self._is_nonnegative(step))
        path = narrowed(attempt.start.path, later.conditions(x.condition for x in falling))
        return [x for x in tests if path is not None and not self._implies(path, x)]

    def _is_nonnegative(self, value: Poly) -> bool:
        return self._implies(self._entry.path, at_least(value, 0))

    def _inductive(self, path: Path, attempt: _Attempt, later: Substitution) -> Path:
        """Drops invariants until the rest imply each other. Returns the path without them."""
        now = Substitution({self._guessed.counter.atom: attempt.k, **attempt.held})
        spare: list[_Invariant] = []
        while failed := [
            x
            for x in self._invariants
            if not self._implies(
                path, truth(later(x.condition)), BRIEF if x.margin is None else THOROUGH
            )
        ]:
            self._invariants = [x for x in self._invariants if x not in failed]
            spare += (_Invariant(x.fallback) for x in failed if x.fallback)
            dropped = set(now.conditions(x.condition for x in failed)) - set(self._entry.path)
            path = tuple(x for x in path if x not in dropped)
        self._invariants += spare
        return path

    def _increment(self, symbols: list[Atom], increment: Poly, args: tuple[Poly, ...]) -> Poly:
        """Defines a running total everywhere: it stays as it is outside its symbols' ranges."""
        values = self._context.unknowns.bound(symbols, args)
        is_inside = all_of(*(within(value, x.lo, x.hi) for x, value in values.items()))
        return select(is_inside, maximum(Substitution(values)(increment), 0), 0)

    def _exit_states(self, exits: Exits) -> dict[int, State]:
        undefined = self._context.undefined
        return {
            at: merged([x.only(self._live[at]) for x in states], undefined)
            for at, states in exits.items()
        }

    def _add_goals(self, attempt: _Attempt, exits: Mapping[int, State]) -> None:
        """Asks for one trip, two, and enough to go twice round a ring."""
        k, goals = attempt.k, self._context.records.goals
        is_spin = not self._invariants
        deep = max(2 * self._guessed.period, 4)
        for state in [] if is_spin else list(exits.values())[:1]:
            goals += [Goal((*state.path, equal(k, trips)), True) for trips in (0, 1)]
        goals += [
            Goal((*attempt.start.path, equal(k, at)), True) for at in (1, deep) if not is_spin
        ]

    def _bound_offsets(self, attempt: _Attempt, again: State | None) -> None:
        """A register with no formula has no wrap to show, so each of its values must fit."""
        signs = self._context.program.offset_signs
        for r in (r for r in self._free if r in signs):
            lo, hi = signed_range(self._carried[r].bits)
            limits = lo * signs[r], hi
            values = [(self._entry.path, self._carried[r].start)]
            if again and r in again.registers:
                fits = within(attempt.start.registers[r], *limits)
                values.append(((*again.path, *conjuncts([fits])), again.registers[r]))
            for path, value in values:
                site = Site(self._header, self._line, path, {}, ())
                self._context.records.offsets.append(Offset(site, value, limits))

    def _after(self, attempt: _Attempt, exits: Mapping[int, State]) -> Exits:
        """Replaces the counter with its last value: a formula, or else an unknown that fits."""
        k, entry, context = attempt.k.atom, self._entry, self._context
        states = list(exits.values())
        last = self._last_trip(attempt, states[0]) if len(states) == 1 else None
        is_known = last is not None
        if last is None:
            tests = (x for state in states for x in state.path if x not in entry.path)
            symbols = frozenset[Atom]().union(*(x.symbols for x in tests)) - {k}
            last = context.unknowns.fresh("last", (0, k.hi), symbols)
        at_last, found = Substitution({k: last}), {}
        for node, state in exits.items():
            is_unused = len(states) == 1 and not any(k in x.symbols for x in self._needed(state))
            own = (
                ()
                if (is_known or is_unused) and not context.program.may_return(self._header)
                else at_last.conditions(x for x in state.path if x not in entry.path)
            )
            if (path := narrowed(entry.path, own)) is not None:
                found[node] = [State({r: at_last(x) for r, x in state.registers.items()}, path)]
        return found

    def _needed(self, state: State) -> Sequence[Poly]:
        in_slice = self._context.program.in_slice
        return [x for r, x in state.registers.items() if r < 0 or r in in_slice]

    def _last_trip(self, attempt: _Attempt, state: State) -> Poly | None:
        for x, room, step in self._countdowns():
            is_done = at_least((attempt.k + 1) * step, room + 1)
            if self._implies(self._entry.path, at_least(step, 1)) and self._implies(
                state.path, is_done
            ):
                last = div(room, step.constant) if step.is_constant else quotient(room, step)
                return last if x.is_strong else maximum(last, 0)
        return None
