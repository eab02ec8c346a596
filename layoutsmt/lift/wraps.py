"""Removes the wraps that cannot happen under some conditions.

Compilers hoist arithmetic above its guard, so a wrap is kept when it is made, and tried when the
value is used. It is gone only on that path.
"""

from collections.abc import Callable, Iterator, Sequence

from layoutsmt.lift.state import Path
from layoutsmt.poly.arithmetic import conjuncts, truth, within
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import Atom, Kind, Level, Poly
from layoutsmt.ptx.cfg import reachable
from layoutsmt.ptx.offsets import is_hash_multiplier
from layoutsmt.solver.polynomial import PolynomialSolver

_CARRYING = (Kind.WRAP, Kind.DIV, Kind.QUOT)


class Unwrapper:
    """Keeps what it has proved, and under which conditions, for the many paths that share them."""

    def __init__(self, solver: PolynomialSolver) -> None:
        self._solver = solver
        self._paths: dict[Path, Path] = {}
        self._on_path: dict[Path, Substitution] = {}
        self._proved: dict[Atom, list[frozenset[Poly]]] = {}

    def path(self, path: Path) -> Path:
        """Returns conditions that follow from these, with fewer wraps."""
        if path not in self._paths:
            done = list(path)
            for at, condition in enumerate(path):
                if condition.has_wrap:
                    given = [*done[:at], *(x for x in done[at:] if not x.has_wrap)]
                    done[at] = truth(_Under(self, given)(condition))
            # What is left may rest on a later condition, or on its own.
            again = _Under(self, done)
            result = tuple(conjuncts([*done, *again.conditions(x for x in done if x.has_wrap)]))
            self._paths[path] = self._paths[result] = result
        return self._paths[path]

    def value(self, path: Path, p: Poly) -> Poly:
        """Returns a polynomial that equals `p` where the path holds."""
        path = self.path(path)
        if path not in self._on_path:
            tests = (x for x in path if not x.is_constant and x.atom.kind is not Kind.SYMBOL)
            self._on_path[path] = _Under(self, path, {x.atom: 1 - x.constant for x in tests})
        return self._on_path[path](p)

    def inside(self, path: Path, offset: Poly, size: Poly) -> Poly:
        """Drops a wrap of an index that is within an array, if the array is short enough.

        The array's extents then bound the products, where their intervals are a little too wide.
        """
        for x in (x for x in offset.atoms() if x.kind is Kind.WRAP):
            scale, index = offset.terms.get((x,), 0), x.args[0]
            is_short = scale > 0 and size.hi <= scale * (x.hi + 1)
            if is_short and self._solver.rules_out(path, 1 - within(scale * index, 0, size - 1)):
                offset += scale * (index - x.poly)
        return offset

    def cannot_wrap(self, wrap: Atom, given: Sequence[Poly]) -> bool:
        known, stated = self._proved.setdefault(wrap, []), frozenset(given)
        if any(premises <= stated for premises in known):
            return True
        outside = 1 - within(wrap.args[0], wrap.lo, wrap.hi)
        # A proof from few conditions serves more paths.
        near = [x for x in given if all(y.level <= Level.BLOCK for y in x.symbols - wrap.symbols)]
        for premises in (near, given)[: 1 + (len(near) < len(given))]:
            if self._solver.rules_out(premises, outside):
                known.append(frozenset(premises))
                return True
        return False


class _Under(Substitution):
    def __init__(
        self, unwrapper: Unwrapper, given: Sequence[Poly], known: dict[Atom, int] | None = None
    ) -> None:
        super().__init__(known or {})
        self._unwrapper, self._given = unwrapper, conjuncts(given)

    def replaced(self, atom: Atom, args: tuple[Poly, ...]) -> Poly:
        result = super().replaced(atom, args)
        if atom.kind is Kind.WRAP:
            for x in result.atoms():
                if x.kind is Kind.WRAP and self._unwrapper.cannot_wrap(x, self._given):
                    result += result.cofactor(x) * (x.args[0] - x.poly)
        return result


def without_wraps(p: Poly, symbols: frozenset[Atom]) -> Poly:
    """Guesses that no value which depends on these symbols ever wraps."""
    return _Ideal(lambda x: bool(x.symbols & symbols))(p) if p.has_wrap else p


def without_overflows(offset: Poly, has_hash: bool) -> Poly:
    """Drops the wraps that reach an address through sums, products, choices and quotients.

    Only in a kernel that `has_hash` can a large multiplier be anything but a size.
    """
    wraps = {x for x, is_shifted in summands(offset) if _is_overflow(x, is_shifted, has_hash)}
    return _Ideal(wraps.__contains__)(offset)


def summands(offset: Poly) -> set[tuple[Atom, bool]]:
    """Returns the atoms whose size carries into an offset, and whether each is shifted right.

    A mask, a remainder, `min` and `max` cut a value off, and a wrap before one is often meant.
    """

    def inputs(node: tuple[Atom, bool]) -> Iterator[tuple[Atom, bool]]:
        x, is_shifted = node
        args = {Kind.SELECT: x.args[1:], **dict.fromkeys(_CARRYING, x.args)}.get(x.kind, ())
        is_shifted |= x.kind is Kind.DIV and x.constant.bit_count() == 1
        return ((y, is_shifted) for arg in args for y in arg.atoms())

    return reachable([(x, False) for x in offset.atoms()], inputs)


def _is_overflow(x: Atom, is_shifted: bool, has_hash: bool) -> bool:
    """Reading data as unsigned is none. Nor is a hash or a bit field that is shifted."""
    if x.kind is not Kind.WRAP:
        return False
    value = x.args[0]
    is_bare = len(value.terms) == len(value.atoms()) == 1 and value == value.atom.poly
    is_data = is_bare and value.atom.kind is Kind.CALL
    is_hash = has_hash and any(m and is_hash_multiplier(n) for m, n in value.terms.items())
    # A product's factor of 2^k stays outside its wrap, which then has k bits fewer.
    is_whole, half = x.constant in (8, 16, 32, 64), 1 << x.constant - 1
    is_cast = is_data and is_whole and x.lo == 0 and within(value, -half, half - 1) == 1
    return not (is_cast or (is_shifted and (is_hash or is_data)))


class _Ideal(Substitution):
    def __init__(self, is_dropped: Callable[[Atom], bool]) -> None:
        super().__init__({})
        self._is_dropped = is_dropped

    def replaced(self, atom: Atom, args: tuple[Poly, ...]) -> Poly:
        if atom.kind is Kind.WRAP and self._is_dropped(atom):
            return args[0]
        return super().replaced(atom, args)
