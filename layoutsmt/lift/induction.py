"""Guesses what a loop's registers hold in iteration k, and what is true whenever it is reached.

The guesses come from one run of the body, with a symbol in each register that the loop carries.
Nothing here is trusted: `loops` proves each guess by induction, or drops it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations
from math import gcd

from layoutsmt.lift.wraps import without_wraps
from layoutsmt.poly.arithmetic import at_least, congruent, div, equal, maximum, minimum, mod, select
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import Atom, Kind, Level, Poly, atoms_below, is_pointer_term

# No loop runs for this many iterations.
MAX_TRIPS = 1 << 62
_MAX_PERIOD = 64
_MAX_LEAD_IN = 2
_MAX_ALIGNMENT = 1 << 10
_MAX_ORDERED = 4


@dataclass(frozen=True, slots=True)
class Carried:
    """A register of `bits`, or a count if that is 0. In the trial run it holds `trial`."""

    start: Poly
    bits: int
    symbol: Atom

    @property
    def trial(self) -> Poly:
        """It keeps a pointer's origin, so that the body's loads know their arrays."""
        return self.start.where(is_pointer_term) + self.symbol.poly

    def reduced(self, p: Poly) -> Poly:
        return congruent(p, 1 << self.bits) if self.bits > 1 else p

    def holding(self, value: Poly) -> Poly:
        """Returns the symbol's value when the register's is this."""
        return value - self.start.where(is_pointer_term)


class Recurrence:
    """`forms` has a formula in `counter` for each register for which one was found.

    `period` is that of its longest ring. `stamp` is the counter of the trial run.
    """

    def __init__(
        self, carried: Mapping[int, Carried], following: Mapping[int, Poly], stamp: Atom
    ) -> None:
        self.carried, self._stamp = carried, stamp
        self.counter = Poly.symbol("k", 0, MAX_TRIPS + 1, Level.ITERATION)
        self._own = frozenset([stamp, *(x.symbol for x in carried.values())])
        self._next = {
            r: x.reduced(without_wraps(following[r], self._own)) for r, x in carried.items()
        }
        self.forms: dict[int, Poly] = {}
        self.period = 1
        while any(self._solve(r) for r in carried if r not in self.forms):
            pass

    def scales(self, path: tuple[Poly, ...]) -> bool:
        """Says whether a test reads a register that doubles or halves, and so ends soon."""
        for r, x in self.carried.items():
            if r not in self.forms and any(x.symbol in test.symbols for test in path):
                after = Substitution({x.symbol: 1024})(self._next[r])
                if after.is_constant and (after.constant >= 2048 or 0 < after.constant <= 513):
                    return True
        return False

    def alignment(self, register: int) -> int:
        """Returns a power of 2 that divides each change of a register that has no formula."""
        x, step = self.carried[register], _MAX_ALIGNMENT
        while step > 1:
            moved = Substitution({x.symbol: x.holding(x.start) + step * x.symbol.poly})(
                self._next[register]
            )
            if (smaller := gcd(step, *x.reduced(moved - x.start).terms.values())) == step:
                break
            step = smaller
        return step

    def tests(self, conditions: list[Poly]) -> Iterator[tuple[Poly, Poly, Poly | None]]:
        """Yields each test for going round again, as of the iteration before `counter`.

        Each comes as it is, with no wraps, and as a polynomial that is at least 0, if it is one.
        """
        k = self.counter
        for test in conditions:
            exact = self._in_counter(test, k - 1)
            ideal = self._in_counter(without_wraps(test, self._own), k - 1)
            if exact is not None and ideal is not None and test.symbols & self._own and ideal != 1:
                margin = -k if ideal == 0 else _margin(ideal, k.atom)
                yield exact, ideal if margin is None else at_least(margin, 0), margin

    def bounds(self, values: Mapping[int, Poly], conditions: list[Poly]) -> Iterator[Poly]:
        """Yields orders among the registers that have no formula, their starts, and constants."""
        for r, value in values.items():
            x, after = self.carried[r], self._next[r]
            yield from (at_least(value, x.start), at_least(x.start, value), at_least(value, 0))
            tests = (y for y in atoms_below([after]) if x.symbol in y.symbols)
            limits = dict.fromkeys(n for y in tests for n in _limits(y, x.symbol))
            for limit in [n for n in limits if not n.symbols & self._own][: 2 * _MAX_ORDERED]:
                yield at_least(x.start.where(is_pointer_term) + limit, value)
            for test in (without_wraps(y, self._own) for y in conditions):
                if test.is_constant or (margin := _margin(test, x.symbol)) is None:
                    continue
                for sign in (1, -1):
                    rest = self._in_counter(margin + sign * after, self.counter)
                    if rest is not None and self.counter.atom not in rest.symbols:
                        yield at_least(rest - sign * value, 0)
        for a, b in permutations(list(values)[:_MAX_ORDERED], 2):
            for other in (values[b], self.carried[b].start):
                yield from (at_least(other, values[a]), at_least(other, values[a] + 1))
            yield at_least(values[b] + 1, values[a])
            yield at_least(values[a], self.carried[b].start)

    def _in_counter(self, p: Poly, at: Poly, kept: Atom | None = None) -> Poly | None:
        """Puts in the formulas. Returns None if `p` needs another register, or a fresh value."""
        then = Substitution({self.counter.atom: at})
        known = {
            x.symbol: x.holding(then(self.forms[r]))
            for r, x in self.carried.items()
            if r in self.forms and x.symbol in p.symbols
        }
        if (p.symbols & self._own) - known.keys() - {kept}:
            return None
        # Another run of the body makes other functions, but for those of the arrays' contents.
        calls = (x for x in atoms_below([p]) if x.kind is Kind.CALL and x.symbols & self._own)
        is_fresh = any(x.constant.serial > self._stamp.serial for x in calls)
        return None if is_fresh else Substitution(known)(p)

    def _solve(self, register: int) -> bool:
        x, k = self.carried[register], self.counter
        after = self._in_counter(self._next[register], k, x.symbol)
        step = None if after is None else x.reduced(after - x.trial)
        if step and x.symbol not in step.symbols and (moved := _sum_before(k, step)):
            self.forms[register] = x.start + moved
        elif after is not None and x.symbol not in after.symbols:
            # It lags, and so has what the iteration before computed.
            first, earlier = (Substitution({k.atom: at})(after) for at in (Poly.of(-1), k - 1))
            is_seamless = x.reduced(first - x.start) == 0
            self.forms[register] = earlier if is_seamless else select(equal(k, 0), x.start, earlier)
        elif x.bits and (form := self._cycle(register) or self._ring(x, after)):
            self.forms[register] = form
        return register in self.forms

    def _cycle(self, register: int) -> Poly | None:
        """Runs a register and its inputs until they repeat, as a ring's stage and phase do."""
        by_symbol, group = {x.symbol: r for r, x in self.carried.items()}, [register]
        for r in group:
            inputs = self._next[r].symbols & self._own
            if self._stamp in inputs:
                return None
            group += [y for x, y in by_symbol.items() if x in inputs and y not in group]
        members = [self.carried[r] for r in group]
        history = [tuple(x.reduced(x.start) for x in members)]
        while len(history) <= (_MAX_PERIOD if all(x.is_constant for x in history[0]) else 8):
            now = Substitution(
                {x.symbol: x.holding(v) for x, v in zip(members, history[-1], strict=True)}
            )
            state = tuple(
                x.reduced(now(self._next[r])) for r, x in zip(group, members, strict=True)
            )
            if state in history[: _MAX_LEAD_IN + 1]:
                return self._table([x[0] for x in history], history.index(state))
            if any(len(x.terms) > _MAX_PERIOD for x in state):
                break
            history.append(state)
        return None

    def _table(self, values: list[Poly], lead_in: int) -> Poly:
        ring, k = values[lead_in:], self.counter
        period = next(n for n in range(1, len(ring) + 1) if ring == ring[:n] * (len(ring) // n))
        self.period, ring = max(self.period, period), ring[:period]
        for first in range(period):
            turned = ring[first:] + ring[:first]
            step = turned[1 % period] - turned[0]
            if all(x == turned[0] + step * at for at, x in enumerate(turned)):
                form = turned[0] + step * mod(k - lead_in - first, period)
                break
        else:
            form = ring[0]
            for at in (at for at in range(1, period) if ring[at] != ring[at - 1]):
                form = select(at_least(mod(k - lead_in, period), at), ring[at], form)
        for at in range(lead_in):
            form = select(equal(k, at), values[at], form)
        return form

    def _ring(self, x: Carried, after: Poly | None) -> Poly | None:
        """Finds a counter that goes round from an unknown start, as in a remainder loop."""
        if after is None or after.symbols != {x.symbol}:
            return None
        for at in range(_MAX_PERIOD):
            if (following := Substitution({x.symbol: at})(after)) != at + 1:
                self.period = max(self.period, at + 1)
                return mod(x.start + self.counter, at + 1) if following == 0 and at else None
        return None


def _sum_before(k: Poly, step: Poly) -> Poly | None:
    """Adds up the steps of all earlier iterations, if each term changes at most once.

    A pipeline's `if (tiles_left > 0) ++next` is such a step.
    """
    result = k * step.where(lambda m: all(k.atom not in x.symbols for x in m))
    for test in (x for x in step.atoms() if k.atom in x.symbols):
        extra, count = step.cofactor(test), _times_true(k, test)
        if count is None or k.atom in extra.symbols:
            return None
        result += extra * count
    return result


def _times_true(k: Poly, test: Atom) -> Poly | None:
    """Counts the iterations before k in which a test that is linear in k held."""
    if test.kind is not Kind.NONNEGATIVE:
        return None
    slope, first = test.args[0].cofactor(k.atom), test.args[0].where(lambda m: k.atom not in m)
    if not slope.is_constant or slope == 0 or k.atom in first.symbols:
        return None
    is_falling = slope.constant < 0
    before = div(first if is_falling else -1 - first, abs(slope.constant)) + 1
    early = minimum(k, maximum(before, 0))
    return early if is_falling else k - early


def _margin(test: Poly, moving: Atom) -> Poly | None:
    """Writes a test as `p >= 0`. One for `!= 0` is taken to be heading for 0."""
    x = test.atom
    if x.kind is Kind.NONNEGATIVE:
        return -1 - x.args[0] if test.constant else x.args[0]
    if x.kind is Kind.ZERO and test.constant:
        return -x.args[0] - 1 if x.args[0].cofactor(moving).lo > 0 else x.args[0] - 1
    return None


def _limits(x: Atom, register: Atom) -> list[Poly]:
    """Lists the values at which a part of a register's next value may make it turn round."""
    if x.kind in (Kind.MOD, Kind.REM):
        return [(x.args[1] if x.kind is Kind.REM else Poly.of(x.constant)) - 1]
    if x.kind in (Kind.NONNEGATIVE, Kind.ZERO) and (sign := x.args[0].cofactor(register)) in (
        1,
        -1,
    ):
        limit = register.poly - x.args[0] * sign
        return [limit - 1, limit, limit + 1]
    return []
