"""Substitutes into polynomials, and converts them to and from `Expr`.

>>> k = Poly.symbol("k", 0, 99)
>>> Substitution({k.atom: 4 * k + 1})(arithmetic.div(k, 4) + arithmetic.mod(k, 2))
k + 1
"""

from collections.abc import Callable, Iterable, Mapping
from math import prod

from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int, Op
from layoutsmt.poly import arithmetic, bitwise
from layoutsmt.poly.terms import Atom, Kind, Poly, Value, atoms_below, total

_BUILD: dict[Kind, Callable[..., Poly]] = {
    Kind.QUOT: arithmetic.quotient,
    Kind.REM: arithmetic.remainder,
    Kind.MIN: arithmetic.minimum,
    Kind.SELECT: lambda test, a, b: arithmetic.select(arithmetic.truth(test), a, b),
    Kind.AND: bitwise.bit_and,
    Kind.PARITY: lambda *parts: arithmetic.parity(*map(arithmetic.truth, parts)),
    Kind.ALL: lambda *parts: arithmetic.all_of(*map(arithmetic.truth, parts)),
    Kind.NONNEGATIVE: lambda p: arithmetic.at_least(p, 0),
    Kind.ZERO: lambda p: arithmetic.equal(p, 0),
}


class Substitution:
    """Replaces atoms, all at once, and simplifies. It remembers what it has done.

    A polynomial was simplified for its symbols' ranges, so the result says nothing about values of
    a replacement that lie outside the range of the symbol that it replaces.
    """

    def __init__(self, replacements: Mapping[Atom, Value]) -> None:
        self._done = {atom: Poly.of(value) for atom, value in replacements.items()}

    def __call__(self, p: Poly) -> Poly:
        for x in atoms_below([p], lambda x: x not in self._done):
            args = tuple(map(self._applied, x.args))
            self._done[x] = self.replaced(x, args)
        return self._applied(p)

    def replaced(self, atom: Atom, args: tuple[Poly, ...]) -> Poly:
        """Returns the atom's operation on other args. A subclass may know more."""
        if args == atom.args:
            return atom.poly
        match atom.kind:
            case Kind.CALL:
                result: Poly = atom.constant(*args)
                return result
            case Kind.DIV:
                return arithmetic.div(args[0], atom.constant)
            case Kind.MOD:
                return arithmetic.mod(args[0], atom.constant)
            case Kind.WRAP:
                return arithmetic.wrap(args[0], atom.constant, atom.lo < 0)
        return _BUILD[atom.kind](*args)

    def conditions(self, conditions: Iterable[Poly]) -> list[Poly]:
        return arithmetic.conjuncts(arithmetic.truth(self(x)) for x in conditions)

    def _applied(self, p: Poly) -> Poly:
        done = self._done
        if all(done[x] is x.poly for m in p.terms for x in m):
            return p
        return total(
            prod((done[x] for x in m[1:]), start=done[m[0]] * weight) if m else Poly.of(weight)
            for m, weight in p.terms.items()
        )


def from_expr(root: Int, variables: Mapping[Expr, Poly]) -> Poly:
    done: dict[Int, Poly] = {}
    for x in tree.nodes(root):
        args = [done[arg] if isinstance(arg, Expr) else Poly.of(arg) for arg in x.args]
        done[x] = variables[x] if x.op is Op.VARIABLE else _from_operation(x, args)
    return done[root] if isinstance(root, Expr) else Poly.of(root)


def power_of_two(count: Poly, most: int) -> Poly:
    """Returns `1 << count`, for a count that is clamped to between 0 and `most`."""
    first, last = (min(max(end, 0), most) for end in (count.lo, count.hi))
    result = Poly.of(1 << last)
    for n in reversed(range(first, last)):
        result = arithmetic.select(arithmetic.at_least(n, count), 1 << n, result)
    return result


def floor_division(a: Poly, b: Poly) -> tuple[Poly, Poly]:
    """Returns Python's `divmod` by a positive b."""
    if b.is_constant:
        return arithmetic.div(a, b.constant), arithmetic.mod(a, b.constant)
    rest = arithmetic.remainder(a, b)
    is_negative = arithmetic.less(rest, 0)
    return arithmetic.quotient(a, b) - is_negative, rest + is_negative * b


def _from_operation(x: Expr, args: list[Poly]) -> Poly:
    match x.op:
        case Op.SUM:
            return total(arg * weight for arg, weight in zip(args, x.weights, strict=True))
        case Op.FLOORDIV | Op.MOD:
            return floor_division(args[0], arithmetic.maximum(args[1], 1))[x.op is Op.MOD]
        case Op.POW2:
            return power_of_two(args[0], tree.MAX_SHIFT)
        case Op.NOT:
            return arithmetic.equal(args[0], 0)
        case Op.ANY:
            return arithmetic.any_of(*map(arithmetic.truth, args))
    builders: dict[Op, Callable[..., Poly]] = {
        Op.MUL: Poly.__mul__,
        Op.AND: bitwise.bit_and,
        Op.OR: bitwise.bit_or,
        Op.XOR: bitwise.bit_xor,
        Op.MIN: arithmetic.minimum,
        Op.MAX: arithmetic.maximum,
        Op.LT: arithmetic.less,
        Op.EQ: arithmetic.equal,
        Op.SELECT: _BUILD[Kind.SELECT],
        Op.ALL: _BUILD[Kind.ALL],
    }
    return builders[x.op](*args)


def to_expr(root: Poly, leaves: Mapping[Atom, Int]) -> Int:
    """Converts, given a value for each symbol and call that is not inside another of `leaves`.

    Each QUOT and REM needs a positive divisor, or else to be a leaf.
    """
    done = dict(leaves)

    def converted(p: Poly) -> Int:
        return tree.weighted_sum((tree.product(done[x] for x in m), w) for m, w in p.terms.items())

    for x in atoms_below([root], lambda x: x not in leaves):
        done[x] = _to_operation(x, list(map(converted, x.args)))
    return converted(root)


def is_leaf(x: Atom) -> bool:
    """Whether its args do not determine its value."""
    is_division = x.kind in (Kind.QUOT, Kind.REM)
    return x.kind in (Kind.SYMBOL, Kind.CALL) or (is_division and x.args[1].lo < 1)


def _to_operation(x: Atom, args: list[Int]) -> Int:
    match x.kind, args:
        case Kind.DIV, [a]:
            return tree.floordiv(a, x.constant)
        case Kind.MOD, [a]:
            return tree.mod(a, x.constant)
        case Kind.WRAP, [a]:
            return tree.mod(a - x.lo, 1 << x.constant) + x.lo
        case Kind.QUOT | Kind.REM, [a, b]:
            divide = tree.floordiv if x.kind is Kind.QUOT else tree.mod
            is_negative = tree.lt(a, 0) if x.args[0].lo < 0 else 0
            return tree.select(is_negative, -divide(-a, b), divide(a, b))
        case Kind.PARITY, _:
            return tree.mod(sum(args), 2)
        case Kind.NONNEGATIVE, [a]:
            return tree.le(0, a)
        case Kind.ZERO, [a]:
            return tree.eq(a, 0)
    builders: dict[Kind, Callable[..., Int]] = {
        Kind.MIN: tree.minimum,
        Kind.SELECT: tree.select,
        Kind.AND: tree.bit_and,
        Kind.ALL: tree.all_of,
    }
    return builders[x.kind](*args)
