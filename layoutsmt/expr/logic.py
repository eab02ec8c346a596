"""Conditions: expressions that are 0 or 1.

Comparisons are not decided from intervals here. That is the solver's job, so that a proof does not
rest on our own reasoning about ranges alone.
"""

from collections.abc import Iterable, Sequence

from layoutsmt.expr.interval import Interval, hull
from layoutsmt.expr.tree import CONDITIONS, Expr, Int, Op, bounds, node

_BIT = Interval(0, 1)


def lt(a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return int(a < b)
    return node(Op.LT, (a, b), _BIT)


def eq(a: Int, b: Int) -> Int:
    if a is b or (isinstance(a, int) and isinstance(b, int)):
        return int(a == b)
    return node(Op.EQ, (a, b), _BIT)


def le(a: Int, b: Int) -> Int:
    return negate(lt(b, a))


def ne(a: Int, b: Int) -> Int:
    return negate(eq(a, b))


def truth(x: Int) -> Int:
    return x if isinstance(x, Expr) and x.op in CONDITIONS else ne(x, 0)


def negate(x: Int) -> Int:
    if isinstance(x, int) or x.op not in CONDITIONS:
        return eq(x, 0)
    return x.args[0] if x.op is Op.NOT else node(Op.NOT, (x,), _BIT)


def all_of(*conditions: Int) -> Int:
    return _join(Op.ALL, conditions, neutral=1)


def any_of(*conditions: Int) -> Int:
    return _join(Op.ANY, conditions, neutral=0)


def _join(op: Op, conditions: Iterable[Int], neutral: int) -> Int:
    parts: dict[Int, None] = {}
    for part in map(truth, conditions):
        parts |= dict.fromkeys(part.args if isinstance(part, Expr) and part.op is op else (part,))
    parts.pop(neutral, None)
    if 1 - neutral in parts:
        return 1 - neutral
    return node(op, tuple(parts), _BIT) if len(parts) > 1 else next(iter(parts), neutral)


def select(condition: Int, then: Int, otherwise: Int) -> Int:
    condition = truth(condition)
    if isinstance(condition, int) or then == otherwise:
        return otherwise if condition == 0 else then
    return node(Op.SELECT, (condition, then, otherwise), hull([*bounds(then), *bounds(otherwise)]))


def inside(at: Sequence[Int], shape: Sequence[Int]) -> Int:
    return all_of(*(all_of(le(0, x), lt(x, extent)) for x, extent in zip(at, shape, strict=True)))


def within(x: Int, limits: Interval) -> Int:
    lo, hi = limits
    return all_of(le(lo, x) if isinstance(lo, int) else 1, le(x, hi) if isinstance(hi, int) else 1)


def same(a: Sequence[Int], b: Sequence[Int]) -> Int:
    return all_of(*(eq(x, y) for x, y in zip(a, b, strict=True)))
