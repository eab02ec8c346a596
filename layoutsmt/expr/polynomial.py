"""Polynomial algebra on symbolic extents and strides. sympy is imported only for a symbol.

Any operation but a sum or a product counts as an opaque atom, and so does a product that is too
large to expand. So an answer holds for every value of the symbols, while a "no" means only "not as
polynomials".
"""

from collections.abc import Iterable
from math import inf
from typing import Any

from layoutsmt.errors import LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int, Op, multiply, nodes, product, terms, weighted_sum
from layoutsmt.text import quote

_MAX_POWER = 64
_MAX_PRODUCT_TERMS = 256


def expanded(x: Int) -> Int:
    """Expands to a sum of products, ordered so that equal polynomials are the same expression."""
    if isinstance(x, int):
        return x
    atoms: dict[Any, Expr] = {}
    return _rebuilt(_to_sympy(x, atoms).expand(), atoms)


def are_equal(a: Int, b: Int) -> bool:
    return expanded(a - b) == 0


def exact_quotient(a: Int, divisor: Int) -> Int | None:
    """Returns the q with a = q * divisor, or None if there is no such polynomial."""
    if isinstance(a, int) and isinstance(divisor, int):
        return a // divisor if divisor and a % divisor == 0 else None
    if divisor == 0:
        return None
    atoms: dict[Any, Expr] = {}
    quotient = (_to_sympy(a, atoms) / _to_sympy(divisor, atoms)).cancel()
    return _rebuilt(quotient.expand(), atoms) if quotient.as_numer_denom()[1] == 1 else None


def count_divisors(x: Int, candidates: Iterable[Int]) -> int:
    """Counts the candidates that divide `x`. This ranks symbolic strides, which have no order."""
    return sum(exact_quotient(x, candidate) is not None for candidate in candidates)


def from_sympy(polynomial: Any) -> Int:
    """Converts a user's sympy polynomial. Each symbol gets the range that its assumptions give."""
    atoms = {
        x: tree.variable(x.name, 1 if x.is_positive else 0 if x.is_nonnegative else -inf)
        for x in polynomial.free_symbols
    }
    return _rebuilt(polynomial, atoms)


def _to_sympy(root: Int, atoms: dict[Any, Expr]) -> Any:
    """Converts to a sympy polynomial, and records in `atoms` what each symbol stands for."""
    import sympy

    done: dict[Int, Any] = {1: sympy.Integer(1)}
    for x, is_expanded in _polynomial_nodes(root).items():
        if not is_expanded:
            done[x] = tree.sympy_symbol(x, atoms)
        elif x.op is Op.SUM:
            done[x] = sympy.Add(*(done[term] * weight for term, weight in terms(x)))
        else:
            done[x] = sympy.Mul(*(done[factor] for factor in x.args))
    return done[root] if isinstance(root, Expr) else sympy.Integer(root)


def _polynomial_nodes(root: Int) -> dict[Expr, bool]:
    """Maps each node, in evaluation order, to whether it is expanded rather than an atom."""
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
