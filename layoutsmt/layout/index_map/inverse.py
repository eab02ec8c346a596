"""Solves a map's equations for its coordinates, by undoing one operation at a time.

The rules only guess. The caller proves the result, so a wrong guess can only lose an answer.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import gcd

from layoutsmt.expr import tree
from layoutsmt.expr.polynomial import count_divisors
from layoutsmt.expr.tree import Expr, Int, Op, bounds, floordiv, mod, terms, weighted_sum

_Equation = tuple[Int, Int]


def solved(coordinates: Sequence[Expr], outputs: Sequence[Int], values: Sequence[Int]) -> list[Int]:
    """Returns the coordinates at which the outputs have these values; 0 for any not found."""
    solver = _Solver(coordinates, outputs)
    pending = list(zip(outputs, values, strict=True))
    while pending:
        for x, value in pending:
            if isinstance(x, Expr):
                solver.facts.setdefault(x, value)
        pending = [(x, value) for x, value in solver.consequences() if solver.known(x) is None]
        pending = pending or list(islice(solver.choices(), 1))
    return [0 if found is None else found for found in map(solver.known, coordinates)]


class _Solver:
    def __init__(self, coordinates: Sequence[Expr], outputs: Sequence[Int]) -> None:
        self.facts: dict[Expr, Int] = {x: 0 for x in coordinates if x.range.hi == 0}
        self._unknowns = set(coordinates)
        operands = (x.args for x in tree.nodes(*outputs) if x.op in (Op.FLOORDIV, Op.MOD))
        self._divisions = [(a, _quotient(a, b), mod(a, b), b) for a, b in operands]

    def known(self, x: Int) -> Int | None:
        """Returns `x` in terms of the outputs' values and the symbols, if it is known yet."""
        if isinstance(x, int) or self._unknowns.isdisjoint(tree.variables(x)):
            return x
        if x in self.facts or not x.args:
            return self.facts.get(x)
        args = [value for value in map(self.known, x.args) if value is not None]
        return tree.rebuild(x, args) if len(args) == len(x.args) else None

    def consequences(self) -> Iterator[_Equation]:
        """Yields the equations that follow from the facts by inverting one operation."""
        for x, value in self.facts.items():
            if x.op is Op.SUM:
                yield from self._digits(x, value)
            elif x.op is Op.XOR:
                for one, other in (x.args, x.args[::-1]):
                    if (mask := self.known(other)) is not None:
                        yield one, value ^ mask
            elif x.op is Op.MOD and (modulus := self.known(x.args[1])) is not None:
                yield self._congruence(x.args[0], value, modulus)
        for dividend, *results in self._divisions:
            quotient, remainder, by = map(self.known, results)
            if quotient is not None and remainder is not None and by is not None:
                yield dividend, quotient * by + remainder

    def choices(self) -> Iterator[_Equation]:
        """Picks the least dividend where only one of its quotient and remainder is known."""
        for dividend, *results in self._divisions:
            quotient, remainder, by = map(self.known, results)
            if self.known(dividend) is None and by is not None:
                if quotient is not None:
                    yield dividend, quotient * by
                elif remainder is not None:
                    yield dividend, remainder

    def _congruence(self, total: Int, value: Int, modulus: Int) -> _Equation:
        """Undoes the known shift of a rotation, and a multiplier that is prime to the modulus."""
        shift, rest = self._parted(total)
        match rest:
            case [(term, weight)] if isinstance(modulus, int) and gcd(weight, modulus) == 1:
                return mod(term, modulus), mod((value - shift) * pow(weight, -1, modulus), modulus)
        return mod(weighted_sum(rest), modulus), mod(value - shift, modulus)

    def _parted(self, x: Int) -> tuple[Int, list[tuple[Int, int]]]:
        """Returns the value of a sum's known terms, and its other terms with their weights."""
        values = [(term, weight, self.known(term)) for term, weight in terms(x)]
        known = weighted_sum((value, weight) for _, weight, value in values if value is not None)
        return known, [(term, weight) for term, weight, value in values if value is None]

    def _digits(self, total: Expr, value: Int) -> Iterator[_Equation]:
        """Reads a sum as a number in mixed radix, from its widest step down."""
        known, rest = self._parted(total)
        left = value - known
        steps = []
        for term, weight in rest:
            digit, factor = self._factored(term)
            # Counted from the end of its range, a digit with a negative weight rises too.
            origin = bounds(digit).lo if weight > 0 else bounds(digit).hi
            start = origin if isinstance(origin, int) else 0
            left -= start * weight * factor
            steps.append((digit, start, 1 if weight > 0 else -1, abs(weight) * factor))
        sizes = [step[-1] for step in steps]
        steps.sort(key=lambda step: (bounds(step[-1]).lo, count_divisors(step[-1], sizes)))
        for digit, start, sign, size in reversed(steps):
            yield digit, start + sign * floordiv(left, size)
            left = mod(left, size)

    def _factored(self, term: Int) -> tuple[Int, Int]:
        """Splits a term into an unknown digit and a known factor, such as a symbolic pitch."""
        if isinstance(term, Expr) and term.op is Op.MUL:
            for digit, other in (term.args, term.args[::-1]):
                if (factor := self.known(other)) is not None:
                    inner, more = self._factored(digit)
                    return inner, more * factor
        return term, 1


def _quotient(dividend: Int, divisor: Int) -> Int:
    """Writes (x // c + k) // d as (x + c*k) // (c*d), the form that a map's own output has."""
    *others, (_, constant) = terms(dividend)
    match others:
        case [(Expr(op=Op.FLOORDIV, args=(x, inner)), 1)]:
            return floordiv(x + inner * constant, inner * divisor)
    return floordiv(dividend, divisor)
