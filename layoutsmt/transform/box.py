"""The box around a map's image."""

from collections.abc import Mapping

from layoutsmt.errors import InexactError
from layoutsmt.expr.logic import all_of, le
from layoutsmt.expr.polynomial import expanded
from layoutsmt.expr.tree import Expr, Int, Op, bounds, terms
from layoutsmt.expr.walk import variables
from layoutsmt.layout.facts import example


def extent_of(output: Int, extents: Mapping[Expr, Int], domain: Int) -> Int:
    """One more than the highest value of an output; with symbols, than a bound on it."""
    if not set(variables(output, domain)) <= set(extents):
        return expanded(1 + _bound(output, extents, is_upper=True))
    low, high = map(int, bounds(output))
    probe = high  # Interval arithmetic is usually exact.
    while low < high:
        if model := example(all_of(domain, le(probe, output)), "an output is this large"):
            low = model(output)
        else:
            high = probe - 1
        probe = (low + high + 1) // 2
    return 1 + high


def _bound(x: Int, extents: Mapping[Expr, Int], is_upper: bool) -> Int:
    """In terms of the symbols alone. The caller proves that it is one."""
    if isinstance(x, int) or set(variables(x)).isdisjoint(extents):
        return x

    def bound(arg: Int, is_same_side: bool = True) -> Int:
        return _bound(arg, extents, is_upper == is_same_side)

    match x.op:
        case Op.VARIABLE:
            return extents[x] - 1 if is_upper else 0
        case Op.SUM:
            return sum(weight * bound(term, weight > 0) for term, weight in terms(x))
        case Op.MUL:
            return bound(x.args[0]) * bound(x.args[1])
        case Op.FLOORDIV:
            return bound(x.args[0]) // bound(x.args[1], is_same_side=False)
        case Op.MOD:
            return bound(x.args[1]) - 1 if is_upper else 0
    if isinstance(limit := x.range.hi if is_upper else x.range.lo, int):
        return limit
    raise InexactError(f"no formula for the extent of {x} was found; give out_shape")
