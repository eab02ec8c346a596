"""Writes conditions on polynomials as linear integer arithmetic, in SMT-LIB 2.

Each product of unknowns becomes an unknown of its own, since z3's nonlinear arithmetic cannot prove
that a plain matmul stays in bounds. So a script may have more models than its conditions, and never
fewer. `products` adds the lemmas that rule those out.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations, permutations

from layoutsmt.poly import arithmetic
from layoutsmt.poly.terms import Atom, Function, Kind, Monomial, Poly, atoms_below

_LOGICAL = {Kind.PARITY: "xor", Kind.ALL: "and", Kind.NONNEGATIVE: ">=", Kind.ZERO: "="}
# Pairs of calls grow as a square. Leaving some out loses only precision.
_MAX_PAIRED_CALLS = 24


class LinearScript:
    """A growing script. `comparisons` has each polynomial that it compares with 0."""

    def __init__(self, has_limits: bool) -> None:
        self.has_limits = has_limits
        self.lines: list[str] = []
        self.comparisons: dict[Poly, None] = {}
        self.divisions: list[Poly] = []
        self.products: dict[Monomial, str] = {}
        self.calls: dict[Function, list[Atom]] = defaultdict(list)
        self.names: dict[Atom, str] = {}
        self._numbers: dict[Poly, str] = {}

    def require(self, conditions: Iterable[Poly]) -> None:
        self.lines += [f"(assert {self._boolean(x)})" for x in conditions]

    def relate_calls(self) -> None:
        """States that equal args give equal results, and that running totals grow."""
        for function, calls in list(self.calls.items()):
            for a, b in combinations(calls[:_MAX_PAIRED_CALLS], 2):
                is_same = arithmetic.all_of(*map(arithmetic.equal, a.args, b.args))
                self.require([arithmetic.any_of(1 - is_same, arithmetic.equal(a.poly, b.poly))])
            if function.increment:
                for a, b in permutations(calls[:_MAX_PAIRED_CALLS], 2):
                    self.require(_growth(a, b, function.increment(a.args)))

    def number(self, p: Poly) -> str:
        if (text := self._numbers.get(p)) is None:
            self._declare(p)
            parts = [self._term(m, weight) for m, weight in p.terms.items()] or ["0"]
            text = self._numbers[p] = f"(+ {' '.join(parts)})" if len(parts) > 1 else parts[0]
        return text

    def value(self, p: Poly, model: Mapping[str, int]) -> int | None:
        """Evaluates in a model of the script, or returns None if that lacks a product."""
        result = 0
        for m, weight in p.terms.items():
            wide = tuple(x for x in m if not x.is_bit)
            if len(wide) > 1:
                if (product := model.get(self.products.get(wide, ""))) is None:
                    return None
                weight *= product
            for x in m:
                if x.is_bit or len(wide) == 1:
                    weight *= model.get(self.names.get(x, ""), x.lo)
            result += weight
        return result

    def _boolean(self, condition: Poly) -> str:
        if (condition := arithmetic.truth(condition)).is_constant:
            return "true" if condition.constant else "false"
        self._declare(condition)
        text = self._test(condition.atom)
        return f"(not {text})" if condition.constant else text

    def _test(self, bit: Atom) -> str:
        return self.names[bit] if bit.kind in _LOGICAL else f"(= {self.names[bit]} 1)"

    def _term(self, m: Monomial, weight: int) -> str:
        wide = tuple(x for x in m if not x.is_bit)
        if len(m) == 1 and m[0].kind not in _LOGICAL:
            wide = m
        text = literal(weight)
        if wide:
            name = self.names[wide[0]] if len(wide) == 1 else self._product(wide)
            text = name if weight == 1 else f"(* {text} {name})"
        if tests := [self._test(x) for x in m if x not in wide]:
            return f"(ite (and true {' '.join(tests)}) {text} 0)"
        return text

    def _product(self, m: Monomial) -> str:
        if m not in self.products:
            p = Poly({m: 1})
            self.products[m] = name = f"p{len(self.products)}"
            if self.has_limits:
                return self._integer(name, p.lo, p.hi)
            self.lines.append(f"(declare-const {name} Int) (assert (<= {literal(p.lo)} {name}))")
        return self.products[m]

    def _integer(self, name: str, lo: int, hi: int) -> str:
        bounds = f"(assert (<= {literal(lo)} {name} {literal(hi)}))"
        self.lines.append(f"(declare-const {name} Int) {bounds}")
        return name

    def _declare(self, p: Poly) -> None:
        for x in atoms_below([p], lambda x: x not in self.names):
            if x not in self.names:
                self.names[x] = f"a{len(self.names)}"
                self._define(x, self.names[x])

    def _define(self, x: Atom, name: str) -> None:
        if x.kind in _LOGICAL:
            is_test = x.kind in (Kind.NONNEGATIVE, Kind.ZERO)
            args = [self._compared(x.args[0]), "0"] if is_test else map(self._boolean, x.args)
            body = f"({_LOGICAL[x.kind]} {' '.join(args)})"
            self.lines.append(f"(declare-const {name} Bool) (assert (= {name} {body}))")
            return
        self._integer(name, x.lo, x.hi)
        if x.kind is Kind.CALL:
            self.calls[x.constant].append(x)
            for arg in x.args:
                self._declare(arg)
        elif x.kind is not Kind.SYMBOL:
            self.lines.append(f"(assert {self._meaning(x, name)})")

    def _meaning(self, x: Atom, name: str) -> str:
        if x.kind is Kind.SELECT:
            test, (a, b) = self._boolean(x.args[0]), map(self._compared, x.args[1:])
            return f"(= {name} (ite {test} {a} {b}))"
        a, b = self._compared(x.args[0]), self.number(x.args[-1])
        match x.kind:
            case Kind.DIV:
                return f"(<= 0 (- {a} (* {x.constant} {name})) {x.constant - 1})"
            case Kind.MOD:
                whole = self.number(x.constant * arithmetic.div(x.args[0], x.constant))
                return f"(= {a} (+ {whole} {name}))"
            case Kind.WRAP:
                turns = ((end - x.lo) >> x.constant for end in (x.args[0].lo, x.args[0].hi))
                return (
                    f"(= {a} (+ (* {1 << x.constant} {self._integer(f'w{name}', *turns)}) {name}))"
                )
            case Kind.MIN:
                return f"(= {name} (ite (< {self._compared(x.args[0] - x.args[1])} 0) {a} {b}))"
            case Kind.AND:
                return self._conjunction(name, a, b)
        # A quotient and its remainder have one meaning, which either may be the first to need.
        q, r = arithmetic.quotient(*x.args), arithmetic.remainder(*x.args)
        whole = self._compared(division := x.args[0] - q * x.args[1] - r)
        self.divisions += [division] * (division not in self.divisions)
        rest, sign = self.number(r), self.number(q)
        self._compared(x.args[1] - r - 1)
        return (
            f"(and (= {whole} 0) (=> (> {b} 0) (ite (>= {a} 0) "
            f"(and (<= 0 {rest}) (< {rest} {b}) (<= 0 {sign} {a})) "
            f"(and (<= {rest} 0) (< (- {b}) {rest}) (<= {a} {sign} 0)))))"
        )

    def _conjunction(self, name: str, a: str, b: str) -> str:
        """Bounds an AND by the signs of its operands, and of their OR."""
        either = f"(- (+ {a} {b}) {name})"
        facts = [f"(= (< {name} 0) (and (< {a} 0) (< {b} 0)))"]
        facts.append(f"(= (< {either} 0) (or (< {a} 0) (< {b} 0)))")
        facts += [f"(=> (or (>= {p} 0) (< {q} 0)) (<= {name} {p}))" for p, q in ((a, b), (b, a))]
        return f"(and {' '.join(facts)})"

    def _compared(self, p: Poly) -> str:
        self.comparisons[p] = None
        return self.number(p)


def literal(number: int) -> str:
    return str(number) if number >= 0 else f"(- {-number})"


def _growth(earlier: Atom, later: Atom, increment: Poly) -> list[Poly]:
    is_alike = arithmetic.all_of(*map(arithmetic.equal, earlier.args[:-1], later.args[:-1]))
    steps, excess = later.args[-1] - earlier.args[-1], later.poly - earlier.poly - increment
    is_later = arithmetic.all_of(is_alike, arithmetic.at_least(steps, 1))
    is_next = arithmetic.all_of(is_alike, arithmetic.equal(steps, 1))
    return [
        arithmetic.any_of(1 - is_later, arithmetic.at_least(excess, 0)),
        arithmetic.any_of(1 - is_next, arithmetic.equal(excess, 0)),
    ]
