"""Lemmas about products, with which linear arithmetic can reason about sizes that multiply.

Where a comparison reads `A * K + B`, A is a *cofactor* of K. Each lemma is one true statement:
if `A >= c` and `K >= least`, then `(A - c) * (K - least) >= 0`, or the same with a sign turned.
With A = row - m and c = -1, that is why `row * k + column` stays below `m * k`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice, product
from math import prod

from layoutsmt.poly.terms import Atom, Kind, Level, Monomial, Poly, by_age
from layoutsmt.solver.linear import LinearScript, literal

_NEAR_ZERO = (-1, 0, 1)
_MAX_DEGREE = 5
_MAX_CHAIN, _MAX_RESOLVENTS = 4, 48
_MAX_LEMMAS_PER_ROUND = 24

Values = Mapping[str, int]


class ProductLemmas:
    """Adds lemmas to a script: the plain ones at once, and others as its models break them."""

    def __init__(self, script: LinearScript) -> None:
        self._script = script
        self._cofactors: dict[Poly, dict[Poly, None]] = defaultdict(dict)
        self._hypotheses = list(script.comparisons)
        self._is_widened = False
        for p in self._hypotheses:
            self._factorise(p, is_thorough=False)
        self._resolve(script.divisions)
        self._firsts = {factor: list(found) for factor, found in self._cofactors.items()}
        self._relate_twins()

    def is_exact(self, model: Values) -> bool:
        return not self._wrong_products(model)

    def refine(self, model: Values) -> None:
        """Adds lemmas that this model breaks, from the kind that most often ends a proof."""
        if broken := list(islice(self._broken_pairs(model), _MAX_LEMMAS_PER_ROUND)):
            for factor, cofactor in broken:
                self._add(factor, cofactor, is_thorough=False)
        elif not self._is_widened:
            self._is_widened = True
            self._multiply_hypotheses()
            self._firsts = {factor: list(found) for factor, found in self._cofactors.items()}
        else:
            # The tangents at the model's own values.
            for m in self._wrong_products(model):
                for at, factor in enumerate(m):
                    rest = Poly({m[:at] + m[at + 1 :]: 1})
                    self._state(factor.poly, rest, [self._script.value(rest, model) or 0])

    def _resolve(self, divisions: Sequence[Poly]) -> None:
        """Puts `q * b + r` for the dividend a in each comparison, and then in its cofactors.

        That turns `a < x * b` into a comparison whose cofactor is `q - x`, and so on down a chain
        of divisions. Each of `divisions` is `a - q * b - r`.
        """
        fresh = [*self._hypotheses, *(x for found in self._cofactors.values() for x in found)]
        for _ in range(min(len(divisions), _MAX_CHAIN)):
            before = {x for found in self._cofactors.values() for x in found}
            for p, division in islice(_linked(fresh, divisions), _MAX_RESOLVENTS):
                self._factorise(p - division, is_thorough=False)
            fresh = [x for found in self._cofactors.values() for x in found if x not in before]

    def _wrong_products(self, model: Values) -> list[Monomial]:
        script = self._script
        return [
            m
            for m, name in script.products.items()
            if model.get(name) != prod(model.get(script.names[x], x.lo) for x in m)
        ]

    def _factorise(self, p: Poly, is_thorough: bool) -> None:
        for factor in sizes_in(p, is_thorough):
            self._add(factor.poly, p.cofactor(factor), is_thorough)

    def _add(self, factor: Poly, cofactor: Poly, is_thorough: bool) -> None:
        if cofactor.is_constant or _degree(cofactor) + _degree(factor) > _MAX_DEGREE:
            return
        cofactor = cofactor.divided(cofactor.step)
        known = self._cofactors[factor]
        if cofactor not in known and -cofactor not in known:
            known[cofactor] = None
            self._state(factor, cofactor, [*_NEAR_ZERO, cofactor.lo, cofactor.hi])
            self._factorise(cofactor, is_thorough)

    def _state(self, factor: Poly, cofactor: Poly, limits: list[int]) -> None:
        number, least = self._script.number, max(factor.lo, 0)
        a, k, both = number(cofactor), number(factor - least), number(cofactor * (factor - least))
        facts = []
        for c in dict.fromkeys(x for x in limits if cofactor.lo <= x <= cofactor.hi):
            limit = literal(c)
            facts += [
                f"(=> ({op} {a} {limit}) ({op} {both} (* {limit} {k})))" for op in (">=", "<=")
            ]
        room = number(cofactor * (factor.hi - factor))
        facts += [f"(=> ({op} {a} 0) ({op} {room} 0))" for op in (">=", "<=")]
        facts.append(f"(=> (= {k} 0) (= {both} 0))")
        self._script.lines.append(f"(assert (=> (>= {k} 0) (and {' '.join(facts)})))")

    def _broken_pairs(self, model: Values) -> Iterator[tuple[Poly, Poly]]:
        """Yields the sums and differences of two cofactors whose lemmas the model breaks."""
        value = self._script.value
        for factor, cofactors in self._firsts.items():
            shifted = factor - max(factor.lo, 0)
            if (k := value(shifted, model)) is None or k < 0:
                continue
            found = ((x, value(x, model), value(x * shifted, model)) for x in cofactors)
            rows = [(x, a, both) for x, a, both in found if a is not None and both is not None]
            for (x, a, ak), (y, b, bk) in combinations(rows, 2):
                for sign in (-1, 1):
                    d, dk = a + sign * b, ak + sign * bk
                    if any((d >= c and dk < c * k) or (d <= c and dk > c * k) for c in _NEAR_ZERO):
                        yield factor, x + sign * y

    def _multiply_hypotheses(self) -> None:
        """Takes whole comparisons as cofactors, and those of sizes, like `w - r >= 0`, as factors."""
        for p in self._hypotheses:
            self._factorise(p, is_thorough=True)
        for factor, cofactors in [(x, list(y)) for x, y in self._cofactors.items()]:
            near = {x for cofactor in cofactors for x in cofactor.atoms() if not x.is_bit}
            for p in (x for x in self._hypotheses if _degree(x) == 1 and len(x.atoms()) > 1):
                if factor.atom not in p.atoms():
                    if not near.isdisjoint(p.atoms()):
                        self._add(factor, p, is_thorough=False)
                elif p.level <= Level.BLOCK:
                    for cofactor in cofactors:
                        for side in (p, -p, -1 - p):
                            self._state(side, cofactor, [*_NEAR_ZERO])

    def _relate_twins(self) -> None:
        """Two threads' copies of a product are equal if their factors are."""
        script, alike = self._script, defaultdict(list)
        for m in script.products:
            ordered = sorted(sorted(m, key=by_age), key=_shape)
            alike[tuple(map(_shape, ordered))].append((ordered, script.products[m]))
        for group in alike.values():
            for (left, a), (right, b) in combinations(group[:6], 2):
                pairs = zip(left, right, strict=True)
                same = " ".join(f"(= {script.names[x]} {script.names[y]})" for x, y in pairs)
                script.lines.append(f"(assert (=> (and {same}) (= {a} {b})))")


def sizes_in(p: Poly, is_thorough: bool = False) -> list[Atom]:
    """Lists the atoms to take as K: those that vary least in each product, or else all."""
    found: dict[Atom, None] = {}
    for m in p.terms:
        if len(wide := [x for x in m if not x.is_bit]) > 1:
            least = min(x.level for x in wide)
            found |= dict.fromkeys(x for x in wide if is_thorough or x.level is least)
    return list(found)


def _linked(comparisons: Sequence[Poly], divisions: Sequence[Poly]) -> Iterator[tuple[Poly, Poly]]:
    """Yields multiples of a comparison and of a division in which a dividend's atom cancels."""
    for p, division in product(comparisons, divisions):
        shared = [m for m in division.terms if len(m) == 1 and m in p.terms and not m[0].is_bit]
        if m := max(shared, key=lambda m: abs(division.terms[m]) * m[0].hi, default=None):
            yield p * division.terms[m], division * p.terms[m]


def _shape(x: Atom) -> tuple[int, int, int]:
    return (
        x.kind.value,
        x.lo,
        x.serial if x.kind is Kind.SYMBOL and x.level is Level.LAUNCH else x.hi,
    )


def _degree(p: Poly) -> int:
    return max((sum(not x.is_bit for x in m) for m in p.terms), default=0)
