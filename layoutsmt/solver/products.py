"""Lemmas about products, with which linear arithmetic can reason about sizes that multiply.

Where a comparison reads `A * K + B`, A is a *cofactor* of the *factor* K. Each lemma is one true
statement: if `A >= c` and `K >= least`, then `(A - c) * (K - least) >= 0`, or the same with a sign
turned. With A = row - m and c = -1, that is why `row * k + column` stays below `m * k`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations, islice, product
from math import prod

from layoutsmt.poly.terms import Atom, Kind, Level, Monomial, Poly, by_age
from layoutsmt.solver.linear import LinearScript, literal

_NEAR_ZERO = (-1, 0, 1)
_SMALL = 256
_MAX_DEGREE = 6
_MAX_CHAIN, _MAX_RESOLVENTS = 4, 48
_MAX_LEMMAS_PER_ROUND = 24
_MAX_TWINS = 6

Values = Mapping[str, int]


class ProductLemmas:
    """Adds lemmas to a script: the plain ones at once, and others as its models break them."""

    def __init__(self, script: LinearScript) -> None:
        self._script, self._hypotheses = script, list(script.comparisons)
        self._cofactors: dict[Poly, dict[Poly, None]] = defaultdict(dict)
        self._is_widened = False
        for p in self._hypotheses:
            self._factorise(p)
        self._bound_quotients()
        self._resolve(script.divisions)
        # A bound like `column < heads * d` has no index in its product, but pairs with others.
        for factor, p in product(list(self._cofactors), self._hypotheses):
            self._add(factor, _cofactor(p, factor))
        for m in [m for m in script.products if _is_of_sizes(m)]:
            for at in range(len(m) if len(m) > 2 else 1):
                rest = Poly({m[:at] + m[at + 1 :]: 1})
                self._state(m[at].poly, rest, [rest.lo])
        self._pairable = {factor: list(found) for factor, found in self._cofactors.items()}
        self._relate_twins()

    def is_exact(self, model: Values) -> bool:
        return not self._wrong_products(model)

    def refine(self, model: Values) -> None:
        """Adds lemmas that this model breaks, from the kind that most often ends a proof."""
        if broken := list(islice(self._broken_pairs(model), _MAX_LEMMAS_PER_ROUND)):
            for factor, cofactor in broken:
                self._add(factor, cofactor)
        elif not self._is_widened:
            self._is_widened = True
            self._widen()
            self._pairable = {factor: list(found) for factor, found in self._cofactors.items()}
        else:
            # The tangents at the model's own values.
            for m in self._wrong_products(model):
                for at, atom in enumerate(m):
                    rest = Poly({m[:at] + m[at + 1 :]: 1})
                    self._state(atom.poly, rest, [self._script.value(rest, model) or 0])

    def _wrong_products(self, model: Values) -> list[Monomial]:
        script = self._script
        return [
            m
            for m, name in script.products.items()
            if model.get(name) != prod(model.get(script.names[x], x.lo) for x in m)
        ]

    def _factorise(self, p: Poly) -> None:
        for factor in factors_of(p):
            self._add(factor, _cofactor(p, factor))

    def _add(self, factor: Poly, cofactor: Poly) -> None:
        if cofactor.is_constant or _degree(cofactor) + _degree(factor) > _MAX_DEGREE:
            return
        cofactor = cofactor.divided(cofactor.step)
        known = self._cofactors[factor]
        if cofactor not in known and -cofactor not in known:
            known[cofactor] = None
            ends = (
                x for x in (cofactor.lo, cofactor.hi) if self._script.has_limits or abs(x) < _SMALL
            )
            self._state(factor, cofactor, [*_NEAR_ZERO, *ends])
            self._factorise(cofactor)

    def _state(self, factor: Poly, cofactor: Poly, limits: Iterable[int]) -> None:
        number, above = self._script.number, factor - max(factor.lo, 0)
        a, k, both = number(cofactor), number(above), number(cofactor * above)
        room, facts = number(cofactor * (factor.hi - factor)), [f"(=> (= {k} 0) (= {both} 0))"]
        texts = [literal(c) for c in dict.fromkeys(limits) if cofactor.lo <= c <= cofactor.hi]
        for op in (">=", "<="):
            facts += [f"(=> ({op} {a} {c}) ({op} {both} (* {c} {k})))" for c in texts]
            facts += [f"(=> ({op} {a} 0) ({op} {room} 0))"] * self._script.has_limits
        self._script.lines.append(f"(assert (=> (>= {k} 0) (and {' '.join(facts)})))")

    def _bound_quotients(self) -> None:
        """Compares `a / min(x, y)` with each size, as a tile scheduler's last band needs."""
        sizes = dict.fromkeys(x for p in self._cofactors for x in p.atoms() if _is_of_sizes((x,)))
        for q in [x for x in self._script.names if x.kind is Kind.QUOT]:
            for least, size in product(q.args[1].atoms(), sizes):
                if least.kind is Kind.MIN:
                    self._add(least.poly, q.poly - size.poly)
                    for arg in least.args:
                        self._add(size.poly, least.poly - arg)

    def _resolve(self, divisions: Sequence[Poly]) -> None:
        """Puts `q * b + r` for the dividend a in each comparison, and then in its cofactors.

        That turns `a < x * b` into a comparison whose cofactor is `q - x`, and so on down a chain
        of divisions. Each of `divisions` is `a - q * b - r`.
        """
        fresh = [*self._hypotheses, *(x for found in self._cofactors.values() for x in found)]
        for _ in range(min(len(divisions), _MAX_CHAIN)):
            before = {x for found in self._cofactors.values() for x in found}
            for resolvent in islice(_resolvents(fresh, divisions), _MAX_RESOLVENTS):
                self._factorise(resolvent)
            fresh = [x for found in self._cofactors.values() for x in found if x not in before]

    def _broken_pairs(self, model: Values) -> Iterator[tuple[Poly, Poly]]:
        """Yields the sums and differences of two cofactors whose lemmas the model breaks."""
        value = self._script.value
        for factor, cofactors in self._pairable.items():
            above = factor - max(factor.lo, 0)
            if (k := value(above, model)) is None or k < 0:
                continue
            found = ((x, value(x, model), value(x * above, model)) for x in cofactors)
            rows = [(x, a, both) for x, a, both in found if a is not None and both is not None]
            for ((x, a, ak), (y, b, bk)), sign in product(combinations(rows, 2), (-1, 1)):
                d, dk = a + sign * b, ak + sign * bk
                if any((d >= c and dk < c * k) or (d <= c and dk > c * k) for c in _NEAR_ZERO):
                    yield factor, x + sign * y

    def _widen(self) -> None:
        """Takes every atom of a product as a factor, and whole comparisons as either side."""
        for p in [*self._hypotheses, *(x for found in self._cofactors.values() for x in found)]:
            for x in dict.fromkeys(x for m in p.terms if len(_wide(m)) > 1 for x in _wide(m)):
                self._add(x.poly, p.cofactor(x))
        linear = [x for x in self._hypotheses if _degree(x) == 1 and len(x.atoms()) > 1]
        for factor, cofactors in [(x, list(y)) for x, y in self._cofactors.items()]:
            near = {x for cofactor in cofactors for x in _wide(cofactor.atoms())}
            for p in linear:
                if _cofactor(p, factor) == 0:
                    if not near.isdisjoint(p.atoms()):
                        self._add(factor, p)
                elif p.level <= Level.BLOCK:  # Such as `w - r >= 0`, where the pitch is w - r + 1.
                    for side, cofactor in product((p, -p, -1 - p), cofactors):
                        self._state(side, cofactor, _NEAR_ZERO)

    def _relate_twins(self) -> None:
        """Two threads' copies of a product are equal if their factors are."""
        script, alike = self._script, defaultdict(list)
        for m, name in script.products.items():
            ordered = sorted(m, key=_shape)
            alike[tuple(map(_shape, ordered))].append((ordered, name))
        for group in alike.values():
            for (left, a), (right, b) in combinations(group[:_MAX_TWINS], 2):
                pairs = zip(left, right, strict=True)
                same = " ".join(f"(= {script.names[x]} {script.names[y]})" for x, y in pairs)
                script.lines.append(f"(assert (=> (and {same}) (= {a} {b})))")


def factors_of(p: Poly) -> Iterator[Poly]:
    """Yields the outermost pitches of an offset, as Horner's rule would take them out.

    A term's pitch is its atoms that vary least. Terms that share one share their common part.

    >>> heads, d = Poly.symbol("heads", 1, 8), Poly.symbol("d", 1, 64)
    >>> row, head = (Poly.symbol(name, 0, 7, Level.BLOCK) for name in ("row", "head"))
    >>> [*factors_of(row * heads * d + 1)], [*factors_of((row * heads + head) * d)]
    ([heads * d], [d])
    """
    pitches = []
    for wide in (x for x in map(_wide, p.terms) if len(x) > 1 and not _is_of_sizes(x)):
        least = min(x.level for x in wide)
        if len(pitch := [x for x in wide if x.level is least]) < len(wide):
            pitches.append(pitch)
        else:
            yield from (x.poly for x in wide)
    while pitches:
        ((atom, _),) = Counter(x for pitch in pitches for x in pitch).most_common(1)
        sharing, pitches = [x for x in pitches if atom in x], [x for x in pitches if atom not in x]
        common = {x for x in sharing[0] if all(x in pitch for pitch in sharing)}
        yield Poly({tuple(sorted(common, key=by_age)): 1})


def _resolvents(comparisons: Sequence[Poly], divisions: Sequence[Poly]) -> Iterator[Poly]:
    """Yields the combinations of a comparison and a division in which the dividend cancels."""
    for p, division in product(comparisons, divisions):
        youngest = max(division.atoms(), key=by_age)
        shared = [m for m in division.terms if m in p.terms and len(_wide(m)) == len(m) == 1]
        shared = [m for m in shared if m[0].args != youngest.args or m[0].kind is Kind.SYMBOL]
        if m := max(shared, key=lambda m: abs(division.terms[m]) * m[0].hi, default=None):
            yield p * division.terms[m] - division * p.terms[m]


def _wide(atoms: Iterable[Atom]) -> Monomial:
    return tuple(x for x in atoms if not x.is_bit)


def _is_of_sizes(m: Monomial) -> bool:
    return all(x.level is Level.LAUNCH for x in m)


def _cofactor(p: Poly, factor: Poly) -> Poly:
    return reduce(Poly.cofactor, factor.atoms(), p)


def _shape(x: Atom) -> tuple[int, int, int]:
    return x.kind.value, x.lo, x.serial if x.level is Level.LAUNCH else x.hi


def _degree(p: Poly) -> int:
    return max((len(_wide(m)) for m in p.terms), default=0)
