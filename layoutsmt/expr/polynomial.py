"""Algebra on extents and strides that may be symbols. sympy is imported only if one is.

An expression is read as a polynomial, in which anything but a sum or a product is an unknown of its
own. So an answer holds for every value of the symbols, and a "no" only means "not as polynomials".
A product that would multiply out to too much is also an unknown.
"""

from math import inf
from typing import Any

from layoutsmt.errors import LayoutError
from layoutsmt.expr.printing import to_python
from layoutsmt.expr.tree import (
    Expr,
    Int,
    Op,
    multiply,
    nodes,
    product,
    terms,
    variable,
    weighted_sum,
)
from layoutsmt.text import quote

_MAX_POWER = 64
_MAX_PRODUCT_TERMS = 256


def expanded(x: Int) -> Int:
    """A sum of products, in an order that makes equal polynomials the same expression."""
    if isinstance(x, int):
        return x
    atoms: dict[Any, Expr] = {}
    return _rebuilt(to_sympy(x, atoms).expand(), atoms)


def are_equal(a: Int, b: Int) -> bool:
    return expanded(a - b) == 0


def exact_quotient(a: Int, divisor: Int) -> Int | None:
    """The q with a = q * divisor, or None."""
    if isinstance(a, int) and isinstance(divisor, int):
        return a // divisor if divisor and a % divisor == 0 else None
    if divisor == 0:
        return None
    atoms: dict[Any, Expr] = {}
    quotient = (to_sympy(a, atoms) / to_sympy(divisor, atoms)).cancel()
    return _rebuilt(quotient.expand(), atoms) if quotient.as_numer_denom()[1] == 1 else None


def to_sympy(root: Int, atoms: dict[Any, Expr]) -> Any:
    """Records in `atoms` what each of sympy's symbols stands for."""
    import sympy

    done: dict[Int, Any] = {}

    def converted(x: Int) -> Any:
        return done[x] if isinstance(x, Expr) else sympy.Integer(x)

    for x, is_open in _parts(root).items():
        if is_open and x.op is Op.SUM:
            done[x] = sympy.Add(*(converted(term) * weight for term, weight in terms(x)))
        elif is_open:
            done[x] = sympy.Mul(*map(converted, x.args))
        else:
            sign = "positive" if x.range.lo > 0 else "nonnegative" if x.range.lo == 0 else "real"
            done[x] = sympy.Symbol(repr(x), integer=True, **{sign: True})
            if atoms.setdefault(done[x], x) is not x:
                raise LayoutError(f"two symbols are named {quote(repr(x))}; rename one")
    return converted(root)


def _parts(root: Int) -> dict[Expr, bool]:
    """The polynomial's nodes, each after its arguments, and whether it is multiplied out."""
    order = nodes(root)
    sizes: dict[Int, tuple[int, int]] = {1: (1, 0)}  # At most these terms, of at most this degree.
    opened = set()
    for x in order:
        sizes[x] = 1, 1
        if x.op is Op.SUM:
            counts, degrees = zip(*(sizes[term] for term, w in terms(x) if w), strict=True)
            sizes[x] = sum(counts), max(degrees)
            opened.add(x)
        elif x.op is Op.MUL:
            (a, m), (b, n) = (sizes[arg] for arg in x.args)
            if a * b <= _MAX_PRODUCT_TERMS and m + n <= _MAX_POWER:
                sizes[x] = a * b, m + n
                opened.add(x)
    reached = {root}
    for x in reversed(order):
        if x in reached and x in opened:
            reached.update(x.args)
    return {x: x in opened for x in order if x in reached}


def exported(root: Int) -> Any:
    """For a caller, so with sympy's own functions in place of the unknowns that stand for them."""
    import sympy

    to_python(root)  # sympy walks it as a tree, so it must be short enough to write out.
    functions = {
        Op.MUL: sympy.Mul,
        Op.FLOORDIV: lambda a, b: sympy.floor(a / b),
        Op.MOD: sympy.Mod,
        Op.MIN: sympy.Min,
        Op.MAX: sympy.Max,
    }
    atoms: dict[Any, Expr] = {}
    polynomial = to_sympy(root, atoms)
    used = {name: atoms[name] for name in polynomial.free_symbols if atoms[name].args}
    if any(x.op not in functions for x in used.values()):
        raise LayoutError(
            f"sympy has no form for the bit operations or conditions of {quote(root)}"
        )
    return polynomial.subs({k: functions[x.op](*map(exported, x.args)) for k, x in used.items()})


def from_sympy(polynomial: Any) -> Int:
    """A caller's expression. Each of its symbols has the range that its assumptions give."""
    atoms = {
        x: variable(x.name, 1 if x.is_positive else 0 if x.is_nonnegative else -inf)
        for x in polynomial.free_symbols
    }
    return _rebuilt(polynomial, atoms)


def _rebuilt(x: Any, atoms: dict[Any, Expr]) -> Int:
    if x.is_Integer:
        return int(x)
    if x.is_Symbol:
        return atoms[x]
    if x.is_Add:
        return weighted_sum((_rebuilt(term, atoms), 1) for term in x.as_ordered_terms())
    if x.is_Mul:
        coefficient, rest = x.as_coeff_Mul()
        factors = product(_rebuilt(factor, atoms) for factor in rest.as_ordered_factors())
        return multiply(factors, _rebuilt(coefficient, atoms))
    if x.is_Pow and x.exp.is_Integer and 0 < x.exp <= _MAX_POWER:
        return product([_rebuilt(x.base, atoms)] * int(x.exp))
    raise LayoutError(f"{quote(x)} is not a polynomial with integer coefficients")
