"""`Poly`, a polynomial with integer coefficients, and `Atom`, anything that it cannot expand.

>>> row, k = Poly.symbol("row", 0, 7), Poly.symbol("k", 1, 64)
>>> offset = (row + 16) * k + 3
>>> offset.cofactor(k.atom), offset.lo, offset.hi
(row + 16, 19, 1475)

Values are mathematical integers. A condition is a polynomial that is 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import count
from math import gcd
from operator import attrgetter
from typing import Any, TypeAlias

by_age = attrgetter("serial")
_SERIALS = count()


class Kind(Enum):
    """What an atom is, in terms of its `args` a, b and c, and its `constant` n."""

    SYMBOL = auto()
    CALL = auto()  # The `Function` n, at the args.
    DIV = auto()  # a // n
    MOD = auto()  # a % n
    WRAP = auto()  # a, wrapped into the atom's range of 2^n values.
    QUOT = auto()  # a / b as in C, and anything at all if b < 1.
    REM = auto()  # a - b * QUOT(a, b)
    MIN = auto()
    SELECT = auto()  # b if a else c
    AND = auto()  # a & b, in two's complement.
    PARITY = auto()  # The XOR of conditions.
    ALL = auto()
    NONNEGATIVE = auto()
    ZERO = auto()


class Level(IntEnum):
    """How often a symbol's value changes."""

    ORIGIN = auto()  # It names the array that a pointer was derived from.
    LAUNCH = auto()
    BLOCK = auto()
    ITERATION = auto()
    THREAD = auto()


class Atom:
    """An integer from `lo` to `hi`. Equal atoms are one object, which is younger than its args."""

    __slots__ = (
        *("args", "constant", "derived", "has_wrap", "hi", "is_bit", "kind"),
        *("level", "lo", "poly", "serial", "symbols"),
    )

    def __init__(
        self, kind: Kind, args: tuple[Poly, ...], constant: Any, lo: int, hi: int, level: Level
    ) -> None:
        self.kind, self.args, self.constant, self.level = kind, args, constant, level
        self.lo, self.hi, self.is_bit = lo, hi, (lo, hi) == (0, 1)
        self.serial = next(_SERIALS)
        own = [self] if kind is Kind.SYMBOL else []
        self.symbols: frozenset[Atom] = frozenset(own).union(*(x.symbols for x in args))
        self.has_wrap: bool = kind is Kind.WRAP or any(x.has_wrap for x in args)
        self.poly = Poly({(self,): 1})
        # Atoms are interned in their youngest part, so they last as long as one proof's symbols.
        self.derived: dict[Hashable, Atom] = {}

    def __repr__(self) -> str:
        if self.kind is Kind.SYMBOL:
            return str(self.constant)
        if self.kind is Kind.CALL:
            return f"{self.constant.name}[{', '.join(map(repr, self.args))}]"
        parts = [*self.args, *[self.constant] * bool(self.constant)]
        return f"{self.kind.name.lower()}({', '.join(map(repr, parts))})"


Monomial: TypeAlias = tuple[Atom, ...]


class Poly:
    """Maps each monomial, whose atoms are in order of age, to a coefficient that is not 0."""

    __slots__ = ("_hash", "_range", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._range: tuple[int, int] | None = None
        self._symbols: frozenset[Atom] | None = None

    @staticmethod
    def of(value: Value) -> Poly:
        return value if isinstance(value, Poly) else Poly({(): value} if value else {})

    @staticmethod
    def symbol(name: str, lo: int, hi: int, level: Level = Level.LAUNCH) -> Poly:
        """Returns a new unknown. Its name is only for people."""
        return Atom(Kind.SYMBOL, (), name, lo, hi, level).poly

    @property
    def lo(self) -> int:
        return (self._range or self._bounds())[0]

    @property
    def hi(self) -> int:
        return (self._range or self._bounds())[1]

    @property
    def constant(self) -> int:
        """The term that has no atom."""
        return self.terms.get((), 0)

    @property
    def is_constant(self) -> bool:
        return len(self.terms) == (() in self.terms)

    @property
    def atom(self) -> Atom:
        """The only atom of a polynomial that has just one."""
        (found,) = self.atoms()
        return found

    @property
    def symbols(self) -> frozenset[Atom]:
        if self._symbols is None:
            self._symbols = frozenset().union(*(x.symbols for m in self.terms for x in m))
        return self._symbols

    @property
    def level(self) -> Level:
        return max((x.level for m in self.terms for x in m), default=Level.LAUNCH)

    @property
    def has_wrap(self) -> bool:
        return any(x.has_wrap for m in self.terms for x in m)

    @property
    def step(self) -> int:
        """The greatest common divisor of the coefficients, but for the constant."""
        return gcd(*(weight for m, weight in self.terms.items() if m))

    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(x for m in self.terms for x in m))

    def where(self, keeps: Callable[[Monomial], bool]) -> Poly:
        return Poly({m: weight for m, weight in self.terms.items() if keeps(m)})

    def cofactor(self, atom: Atom) -> Poly:
        """Returns the A in `A * atom + B`, where B lacks the atom."""
        found = ((m, m.index(atom), weight) for m, weight in self.terms.items() if atom in m)
        return Poly({m[:at] + m[at + 1 :]: weight for m, at, weight in found})

    def divided(self, divisor: int) -> Poly:
        """Divides each coefficient, rounding down."""
        return Poly({m: q for m, weight in self.terms.items() if (q := weight // divisor)})

    def __add__(self, other: Value) -> Poly:
        return self._plus(other, 1)

    __radd__ = __add__

    def __sub__(self, other: Value) -> Poly:
        return self._plus(other, -1)

    def __rsub__(self, other: int) -> Poly:
        return Poly.of(other)._plus(self, -1)

    def __neg__(self) -> Poly:
        return self * -1

    def __mul__(self, other: Value) -> Poly:
        if isinstance(other, int):
            return Poly({m: weight * other for m, weight in self.terms.items()} if other else {})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                m = _product(left, right) if left and right else left or right
                terms[m] = terms.get(m, 0) + a * b
        return Poly({m: weight for m, weight in terms.items() if weight})

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.is_constant and self.constant == other
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        parts = (
            " * ".join([str(weight)] * (weight != 1 or not m) + list(map(repr, m)))
            for m, weight in sorted(self.terms.items(), key=lambda term: not term[0])
        )
        return " + ".join(parts) or "0"

    def _plus(self, other: Value, sign: int) -> Poly:
        terms = dict(self.terms)
        for m, weight in Poly.of(other).terms.items():
            if total := terms.get(m, 0) + sign * weight:
                terms[m] = total
            else:
                del terms[m]
        return Poly(terms)

    def _bounds(self) -> tuple[int, int]:
        total_lo = total_hi = 0
        for m, weight in self.terms.items():
            lo = hi = weight
            for x in m:
                corners = lo * x.lo, lo * x.hi, hi * x.lo, hi * x.hi
                lo, hi = min(corners), max(corners)
            total_lo, total_hi = total_lo + lo, total_hi + hi
        self._range = total_lo, total_hi
        return self._range


Value: TypeAlias = Poly | int
Fact: TypeAlias = Callable[[tuple[Poly, ...], Poly], Poly]
FALSE, TRUE = Poly.of(0), Poly.of(1)


@dataclass(eq=False)
class Function:
    """An unknown function with results from `lo` to `hi`, such as the contents of an array.

    `fact` gives a condition that holds of a call's args and result. With an `increment`, it is a
    running total over its last arg: 0 at 0, and greater by the increment at each step. Both may be
    set after the first call, since a loop's body says what they are.
    """

    name: str
    lo: int
    hi: int
    fact: Fact | None = None
    increment: Callable[[tuple[Poly, ...]], Poly] | None = None
    derived: dict[Hashable, Atom] = field(default_factory=dict, repr=False)
    serial: int = field(default_factory=lambda: next(_SERIALS))

    def __call__(self, *args: Poly) -> Poly:
        return make_atom(Kind.CALL, args, self, self.lo, self.hi)


def make_atom(kind: Kind, args: tuple[Poly, ...], constant: Any, lo: int, hi: int) -> Poly:
    """Returns the atom with exactly these fields, or a number if it has only one value."""
    if lo == hi:
        return Poly.of(lo)
    table: dict[Hashable, Atom]
    if kind is Kind.CALL:
        table = constant.derived
    else:
        table = max((m[-1] for x in args for m in x.terms if m), key=by_age).derived
    if (found := table.get(key := (kind, args, constant, lo))) is None:
        level = max([Level.LAUNCH, *(x.level for x in args)])
        found = table[key] = Atom(kind, args, constant, lo, hi, level)
    return found.poly


def total(parts: Iterable[Poly]) -> Poly:
    terms: dict[Monomial, int] = {}
    for part in parts:
        for m, weight in part.terms.items():
            terms[m] = terms.get(m, 0) + weight
    return Poly({m: weight for m, weight in terms.items() if weight})


def atoms_below(roots: Iterable[Poly], enters: Callable[[Atom], bool] | None = None) -> list[Atom]:
    """Lists the atoms at any depth, each after its args. Only those that it `enters` count."""
    found: set[Atom] = set()
    pending = list(roots)
    while pending:
        for m in pending.pop().terms:
            for x in m:
                if x not in found and (enters is None or enters(x)):
                    found.add(x)
                    pending += x.args
    return sorted(found, key=by_age)


def is_pointer_term(m: Monomial) -> bool:
    return any(x.level is Level.ORIGIN for x in m)


def _product(left: Monomial, right: Monomial) -> Monomial:
    # A bit is its own square.
    return tuple(sorted((*left, *(x for x in right if not (x.is_bit and x in left))), key=by_age))
