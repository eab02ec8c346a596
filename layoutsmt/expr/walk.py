"""Visits and rewrites expressions. Nothing here recurses, so depth costs no stack."""

import operator
from collections.abc import Callable, Mapping, Sequence

from layoutsmt.errors import LayoutError
from layoutsmt.expr import logic, tree
from layoutsmt.expr.tree import Expr, Int, Op

_BUILD: dict[Op, Callable[..., Int]] = {
    Op.MUL: tree.multiply,
    Op.FLOORDIV: tree.floordiv,
    Op.MOD: tree.mod,
    Op.POW2: tree.pow2,
    Op.AND: tree.bit_and,
    Op.OR: tree.bit_or,
    Op.XOR: tree.bit_xor,
    Op.MIN: tree.minimum,
    Op.MAX: tree.maximum,
    Op.SELECT: logic.select,
    Op.LT: logic.lt,
    Op.EQ: logic.eq,
    Op.NOT: logic.negate,
    Op.ALL: logic.all_of,
    Op.ANY: logic.any_of,
}


def nodes(*roots: Int) -> list[Expr]:
    """Every distinct node, each after its arguments."""
    done: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        x, is_expanded = stack.pop()
        if isinstance(x, int) or x in done:
            continue
        if is_expanded:
            done[x] = None
        else:
            stack.append((x, True))
            stack.extend((arg, False) for arg in reversed(x.args))
    return list(done)


def variables(*roots: Int) -> list[Expr]:
    return [x for x in nodes(*roots) if x.op is Op.VARIABLE]


def rebuild(x: Expr, args: Sequence[Int]) -> Int:
    """The operation of `x` on other arguments."""
    if tuple(args) == x.args:
        return x
    if x.op is Op.SUM:
        return tree.weighted_sum(zip(args, x.weights, strict=True))
    return _BUILD[x.op](*args)


def substitute(root: Int, replacements: Mapping[Expr, Int]) -> Int:
    """`root` with nodes replaced, all at once. Numbers for all its variables give a number."""
    new: dict[Int, Int] = {}
    for x in nodes(root):
        if x in replacements:
            new[x] = replacements[x]
        else:
            new[x] = rebuild(x, [new.get(arg, arg) for arg in x.args])
    return new.get(root, root)


def assigned(root: Int, values: Mapping[str, int]) -> Int:
    """`root` with numbers for the variables of these names, each of which must be in its range."""
    numbers = {x: operator.index(values[x.name]) for x in variables(root) if x.name in values}
    for x, number in numbers.items():
        if not x.range.lo <= number <= x.range.hi:
            raise LayoutError(f"{x} is from {x.range.lo} to {x.range.hi}, so it cannot be {number}")
    return substitute(root, numbers)
