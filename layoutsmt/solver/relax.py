"""Weakens a condition on unbounded variables into one that bit-vectors can express.

Whatever meets the original meets the result. So if nothing meets the result, that is a proof, but a
model of it says nothing.
"""

from math import lcm

from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int, Op, bounds, lt, nodes, rebuild, terms, variable
from layoutsmt.solver.smtlib import BITWISE, narrow_mask

_MAX_PERIOD = 1 << 32
_MAX_PRODUCT_TERMS = 256


def relaxed(condition: Int) -> Int:
    """Replaces each bounded value that depends on an unbounded one with a fresh variable."""
    new: dict[Int, Int] = {}
    facts = []
    split = _with_low_parts(condition)
    for number, x in enumerate(nodes(split)):
        args = [new.get(arg, arg) for arg in x.args]
        if not x.range.is_finite or all(bounds(arg).is_finite for arg in args):
            new[x] = rebuild(x, args)
            continue
        free = variable(f"relaxed[{number}]", *x.range)
        new[x] = tree.ne(free, 0) if x.op in tree.CONDITIONS else free
        if x.op is Op.MOD and bounds(args[1]).is_finite:
            facts.append(lt(free, args[1]))
    return tree.all_of(new.get(split, split), *facts)


def _with_low_parts(condition: Int) -> Int:
    """Writes each unbounded x as period * high + low, so that banks and swizzles see only `low`."""
    periods = _periods(condition)
    new: dict[Int, Int] = {}
    for number, x in enumerate(nodes(condition)):
        args = [new.get(arg, arg) for arg in x.args]
        if x.op is Op.VARIABLE and not x.range.is_finite and 1 < periods[x] <= _MAX_PERIOD:
            period, least = periods[x], x.range.lo
            high = variable(f"high[{number}]", least // period if isinstance(least, int) else least)
            new[x] = period * high + variable(f"low[{number}]", 0, period - 1)
        elif x.op in (Op.LT, Op.EQ):
            # In a difference, the high parts of two addresses often cancel.
            new[x] = rebuild(x, [args[0] - args[1], 0])
        elif x.op is Op.MUL and len(terms(args[0])) * len(terms(args[1])) <= _MAX_PRODUCT_TERMS:
            pairs = ((a * b, v * w) for a, v in terms(args[0]) for b, w in terms(args[1]))
            new[x] = tree.weighted_sum(pairs)
        else:
            new[x] = rebuild(x, args)
    return new.get(condition, condition)


def _periods(condition: Int) -> dict[Expr, int]:
    """Maps each node to its period: the modulus at which the divisions and masks above read it."""
    periods = dict.fromkeys(nodes(condition), 1)
    for x in reversed(periods):
        period = 1 if x.op in tree.CONDITIONS else periods[x]
        if x.op in (Op.FLOORDIV, Op.MOD) and isinstance(divisor := x.args[1], int):
            period = divisor if x.op is Op.MOD else period * divisor
        elif x.op in BITWISE:
            period = lcm(period, (narrow_mask(x) or 0) + 1)
        for arg in x.args:
            if isinstance(arg, Expr):
                periods[arg] = lcm(periods[arg], period)
    return periods
