"""`Expr`: the nodes of an integer expression, and how they are built, rewritten and printed.

>>> lane = index("lane", 32)
>>> (128 + lane) % 64, lane // 8 * 8 + 1
(lane, 8 * (lane // 8) + 1)
>>> bounds(4 * lane), substitute(lt(lane, 16), {lane: 3})
(Interval(lo=0, hi=124), 1)

Each node knows an interval that holds its value. The constructors use it to simplify, as they drop
`% 64` above, so an expression means what was written only while its variables stay in range. A
condition is an expression that is 0 or 1. Comparisons are left to the solver, so that no proof
rests on our interval arithmetic alone.

Every operation is total: a divisor below 1 counts as 1, and a shift count is clamped. The parsers
refuse text that could reach those cases. No traversal recurses, so depth costs no stack.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from math import gcd, inf, prod
from typing import Any, NoReturn, TypeAlias
from weakref import WeakValueDictionary

from layoutsmt.errors import LayoutError
from layoutsmt.expr import interval
from layoutsmt.expr.interval import Bound, Interval, hull
from layoutsmt.expr.precedence import Precedence, Printed, infix, linear_sum
from layoutsmt.text import quote

MAX_SHIFT = 128
_MAX_VALUE_BITS = 400
# Printing is limited, since text repeats shared subexpressions and can be exponentially longer.
_MAX_PRINTED_CHARS = 1 << 15
_MAX_UNNAMED_CHARS = 100
_BIT = Interval(0, 1)


class Op(Enum):
    """An operation. Where Python has an infix operator for it, that is its value."""

    VARIABLE = auto()
    ENTRY = auto()
    SUM = auto()
    POW2 = auto()
    MIN = auto()
    MAX = auto()
    SELECT = auto()
    NOT = auto()
    MUL = "*"
    FLOORDIV = "//"
    MOD = "%"
    AND = "&"
    OR = "|"
    XOR = "^"
    LT = "<"
    EQ = "=="
    ALL = "and"
    ANY = "or"


CONDITIONS = frozenset({Op.LT, Op.EQ, Op.NOT, Op.ALL, Op.ANY})

_Operator = Callable[["Expr", "Int"], "Int"]


def _operators(
    build: Callable[[Int, Int], Int], commutes: bool = False
) -> tuple[_Operator, _Operator]:
    """Returns an operator method and its reflected twin, such as `__add__` and `__radd__`."""

    def forward(a: Expr, b: Int) -> Int:
        return build(a, b) if isinstance(b, Int) else NotImplemented

    def reflected(a: Expr, b: Int) -> Int:
        return build(b, a) if isinstance(b, Int) else NotImplemented

    return forward, forward if commutes else reflected


def _divisor(x: Int) -> Int:
    if isinstance(x, int) and x < 1:
        raise LayoutError(f"a divisor must be positive, not {x}")
    return x


class Expr:
    """An immutable node. Equal trees are one object, so `==` and hashing take constant time.

    A `SUM` is the sum of `args` times `weights`; its last argument is the constant 1. An `ENTRY`
    is a value in a table of `expr.data`.
    """

    __slots__ = ("__weakref__", "args", "depth", "name", "op", "range", "weights")

    op: Op
    args: tuple[Int, ...]
    range: Interval
    name: str
    weights: tuple[int, ...]
    depth: int

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("an expression cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.args, self.range, self.name, self.weights)

    def __bool__(self) -> NoReturn:
        raise LayoutError(f"a number is needed here, but {self!r} depends on a symbol")

    def __repr__(self) -> str:
        with suppress(LayoutError):
            return source_code(self, python_operation)
        return _abbreviated(self)

    def subs(self, **values: int) -> Int:
        """Replaces symbols, by name, with numbers. Each must be in its symbol's range."""
        numbers = {x: operator.index(values[x.name]) for x in variables(self) if x.name in values}
        for x, number in numbers.items():
            lo, hi = x.range
            if not lo <= number <= hi:
                raise LayoutError(f"{x} is from {lo} to {hi}, so it cannot be {number}")
        return substitute(self, numbers)

    def _sympy_(self) -> Any:
        """Converts to sympy. This is the hook that `sympy.sympify` calls."""
        import sympy

        source_code(self, python_operation)  # sympy walks it as a tree, so it must be this short.
        functions = {Op.MUL: sympy.Mul, Op.MOD: sympy.Mod, Op.MIN: sympy.Min, Op.MAX: sympy.Max}
        functions[Op.FLOORDIV] = lambda a, b: sympy.floor(a / b)
        symbols: dict[Any, Expr] = {}
        done: dict[Int, Any] = {}
        for x in nodes(self):
            args = [done.get(arg, arg) for arg in x.args]
            if x.op is Op.SUM:
                done[x] = sympy.Add(*map(operator.mul, args, x.weights))
            else:
                done[x] = functions[x.op](*args) if x.op in functions else sympy_symbol(x, symbols)
        if any(symbols[symbol].args for symbol in done[self].free_symbols):
            raise LayoutError(
                f"sympy has no form for the bit operations or conditions of {quote(self)}"
            )
        return done[self]

    def __neg__(self) -> Int:
        return weighted_sum([(self, -1)])

    __add__, __radd__ = _operators(lambda a, b: weighted_sum([(a, 1), (b, 1)]), commutes=True)
    __sub__, __rsub__ = _operators(lambda a, b: weighted_sum([(a, 1), (b, -1)]))
    __mul__, __rmul__ = _operators(lambda a, b: multiply(a, b), commutes=True)
    __floordiv__, __rfloordiv__ = _operators(lambda a, b: floordiv(a, _divisor(b)))
    __mod__, __rmod__ = _operators(lambda a, b: mod(a, _divisor(b)))
    __and__, __rand__ = _operators(lambda a, b: bit_and(a, b), commutes=True)
    __or__, __ror__ = _operators(lambda a, b: bit_or(a, b), commutes=True)
    __xor__, __rxor__ = _operators(lambda a, b: bit_xor(a, b), commutes=True)


Int: TypeAlias = int | Expr

_NODES: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()


def node(
    op: Op, args: tuple[Int, ...], range: Interval, name: str = "", weights: tuple[int, ...] = ()
) -> Expr:
    """Returns the hash-consed node with exactly these fields. It does not simplify."""
    key = (op, args, range, name, weights)
    if (found := _NODES.get(key)) is None:
        if any(1 << _MAX_VALUE_BITS < abs(bound) < inf for bound in range):
            raise LayoutError(f"a value is too large: the limit is 2^{_MAX_VALUE_BITS}")
        found = _NODES[key] = object.__new__(Expr)
        for slot, value in zip(("op", "args", "range", "name", "weights"), key, strict=True):
            object.__setattr__(found, slot, value)
        below = (arg.depth for arg in args if isinstance(arg, Expr))
        object.__setattr__(found, "depth", 1 + max(below, default=0))
    return found


def variable(name: str, lo: Bound, hi: Bound = inf) -> Expr:
    """Returns an unknown from `lo` to `hi`, both included."""
    if lo > hi:
        raise LayoutError(f"{name} has no value from {lo} to {hi}")
    return node(Op.VARIABLE, (), Interval(lo, hi), name)


def index(name: str, extent: Int) -> Expr:
    """Returns an unknown in [0, extent). If the extent is symbolic, the caller must add an `lt`."""
    return variable(name, 0, max(bounds(extent).hi - 1, 0))


def entry(table: str, is_unique: bool, at: Int, lo: Int, hi: Int) -> Expr:
    span = hull([bounds(lo).lo, bounds(hi).hi])
    return node(Op.ENTRY, (at, lo, hi), span, table, (int(is_unique),))


def bounds(x: Int) -> Interval:
    return x.range if isinstance(x, Expr) else Interval(x, x)


def terms(x: Int) -> list[tuple[Int, int]]:
    """Returns `x` as (term, weight) pairs. The last pair is (1, the constant)."""
    if isinstance(x, int):
        return [(1, x)]
    return list(zip(x.args, x.weights, strict=True)) if x.op is Op.SUM else [(x, 1), (1, 0)]


def weighted_sum(parts: Iterable[tuple[Int, int]]) -> Int:
    weights: dict[Int, int] = {}
    for part, factor in parts:
        for term, weight in terms(part):
            weights[term] = weights.get(term, 0) + weight * factor
    constant = weights.pop(1, 0)
    kept = {term: weight for term, weight in weights.items() if weight}
    if not kept:
        return constant
    if not constant and list(kept.values()) == [1]:
        return next(iter(kept))
    kept[1] = constant
    if any(weight.bit_length() > _MAX_VALUE_BITS for weight in kept.values()):
        raise LayoutError(f"a value is too large: the limit is 2^{_MAX_VALUE_BITS}")
    spans = [interval.product(bounds(term), bounds(weight)) for term, weight in kept.items()]
    total = Interval(sum(span.lo for span in spans), sum(span.hi for span in spans))
    return node(Op.SUM, tuple(kept), total, weights=tuple(kept.values()))


def multiply(a: Int, b: Int) -> Int:
    if isinstance(b, int):
        return weighted_sum([(a, b)])
    if isinstance(a, int):
        return weighted_sum([(b, a)])
    return node(Op.MUL, (a, b), interval.product(a.range, b.range))


def product(factors: Iterable[Int]) -> Int:
    return prod(factors)


def floordiv(a: Int, divisor: Int) -> Int:
    divisor = maximum(divisor, 1)
    if isinstance(divisor, Expr):
        if a in (0, divisor):
            return int(a is divisor)
        return node(Op.FLOORDIV, (a, divisor), interval.quotient(bounds(a), divisor.range))
    whole, rest = _split(a, divisor)
    if isinstance(rest, int) or _is_below(rest, divisor):
        return whole
    if (common := _common_factor(rest, divisor)) > 1:
        return whole + floordiv(_divide_weights(rest, common), divisor // common)
    if digits := _without_low_digits(rest, divisor):
        return whole + floordiv(digits[1], divisor // digits[0])
    if rest.op is Op.FLOORDIV and isinstance(inner := rest.args[1], int):
        return whole + floordiv(rest.args[0], inner * divisor)
    span = interval.quotient(rest.range, bounds(divisor))
    return whole + node(Op.FLOORDIV, (rest, divisor), span)


def mod(a: Int, divisor: Int) -> Int:
    divisor = maximum(divisor, 1)
    if isinstance(divisor, Expr):
        if a in (0, divisor):
            return 0
        return node(Op.MOD, (a, divisor), interval.remainder(bounds(a), divisor.range))
    _, rest = _split(a, divisor)
    if isinstance(rest, int) or _is_below(rest, divisor):
        return rest
    if (common := _common_factor(rest, divisor)) > 1:
        constant = rest.weights[-1]
        return common * mod(_divide_weights(rest, common), divisor // common) + constant % common
    if rest.op is Op.MOD and isinstance(inner := rest.args[1], int) and inner % divisor == 0:
        return mod(rest.args[0], divisor)
    return node(Op.MOD, (rest, divisor), interval.remainder(rest.range, bounds(divisor)))


def _split(a: Int, divisor: int) -> tuple[Int, Int]:
    """Returns (whole, rest) such that a = whole * divisor + rest.

    The least value of `rest`, if it has one, is in [0, divisor), so C divides it as Python does.
    """
    parts = terms(a)
    whole = weighted_sum((term, w // divisor) for term, w in parts if w % divisor == 0)
    rest = weighted_sum((term, w) for term, w in parts if w % divisor)
    least = bounds(rest).lo
    carry = least // divisor if isinstance(least, int) else 0
    return whole + carry, rest - carry * divisor


def _without_low_digits(x: Expr, divisor: int) -> tuple[int, Int] | None:
    """Returns (f, x // f) for a factor f of the divisor, if x // f only drops terms below f."""
    for factor in sorted({gcd(divisor, weight) for _, weight in terms(x)[:-1]} - {1}, reverse=True):
        high, low = _split(x, factor)
        if isinstance(low, int) or _is_below(low, factor):
            return factor, high
    return None


def _is_below(x: Expr, limit: int) -> bool:
    return x.range.lo >= 0 and x.range.hi < limit


def _common_factor(x: Expr, divisor: int) -> int:
    return gcd(divisor, *(weight for _, weight in terms(x)[:-1]))


def _divide_weights(x: Expr, factor: int) -> Int:
    return weighted_sum((term, weight // factor) for term, weight in terms(x))


def pow2(count: Int) -> Int:
    count = minimum(maximum(count, 0), MAX_SHIFT)
    if isinstance(count, int):
        return 1 << count
    return node(Op.POW2, (count,), Interval(*(1 << int(bound) for bound in count.range)))


def bit_and(a: Int, b: Int) -> Int:
    if isinstance(a, int):
        return a & b if isinstance(b, int) else bit_and(b, a)
    if isinstance(b, int) and b >= 0:
        lowest = b & -b or 1
        if (field := b // lowest + 1).bit_count() == 1:
            return a // lowest % field * lowest
    return node(Op.AND, (a, b), interval.bit_and(a.range, bounds(b)))


def bit_or(a: Int, b: Int) -> Int:
    return a | b if isinstance(a, int) and isinstance(b, int) else _mix(Op.OR, a, b)


def bit_xor(a: Int, b: Int) -> Int:
    return a ^ b if isinstance(a, int) and isinstance(b, int) else _mix(Op.XOR, a, b)


def _mix(op: Op, a: Int, b: Int) -> Int:
    """Builds an OR or XOR. Terms above the narrow operand's bits stay outside it, and so linear."""
    wide, narrow = sorted((a, b), key=lambda side: -bounds(side).magnitude)
    above: Int = 0
    if (mask := bounds(narrow).mask) is not None:
        whole, wide = _split(wide, mask + 1)
        above = whole * (mask + 1)
    if wide == 0 or narrow == 0:
        return above + wide + narrow
    if isinstance(wide, int) and isinstance(narrow, int):
        return above + (wide | narrow if op is Op.OR else wide ^ narrow)
    return above + node(op, (wide, narrow), interval.bit_mix(bounds(wide), bounds(narrow)))


def minimum(a: Int, b: Int) -> Int:
    x, y = bounds(a), bounds(b)
    if x.hi <= y.lo or y.hi <= x.lo:
        return a if x.hi <= y.lo else b
    return node(Op.MIN, (a, b), Interval(min(x.lo, y.lo), min(x.hi, y.hi)))


def maximum(a: Int, b: Int) -> Int:
    x, y = bounds(a), bounds(b)
    if x.lo >= y.hi or y.lo >= x.hi:
        return a if x.lo >= y.hi else b
    return node(Op.MAX, (a, b), Interval(max(x.lo, y.lo), max(x.hi, y.hi)))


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


_BUILD: dict[Op, Callable[..., Int]] = {
    Op.MUL: multiply,
    Op.FLOORDIV: floordiv,
    Op.MOD: mod,
    Op.POW2: pow2,
    Op.AND: bit_and,
    Op.OR: bit_or,
    Op.XOR: bit_xor,
    Op.MIN: minimum,
    Op.MAX: maximum,
    Op.SELECT: select,
    Op.LT: lt,
    Op.EQ: eq,
    Op.NOT: negate,
    Op.ALL: all_of,
    Op.ANY: any_of,
}


def nodes(*roots: Int) -> list[Expr]:
    """Returns every distinct node, each after its arguments."""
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
    """Applies the operation of `x` to other arguments, and simplifies."""
    if tuple(args) == x.args:
        return x
    if x.op is Op.SUM:
        return weighted_sum(zip(args, x.weights, strict=True))
    if x.op is Op.ENTRY:
        return entry(x.name, bool(x.weights[0]), *args)
    return _BUILD[x.op](*args)


def substitute(root: Int, replacements: Mapping[Expr, Int]) -> Int:
    """Replaces nodes, all at once. With a number for each variable and entry, it gives one."""
    new: dict[Int, Int] = {}
    for x in nodes(root):
        args = [new.get(arg, arg) for arg in x.args]
        new[x] = replacements[x] if x in replacements else rebuild(x, args)
    return new.get(root, root)


def sympy_symbol(x: Expr, symbols: dict[Any, Expr]) -> Any:
    """Returns a sympy symbol that stands for `x`, and records it in `symbols`."""
    import sympy

    sign = "positive" if x.range.lo > 0 else "nonnegative" if x.range.lo == 0 else "real"
    symbol = sympy.Symbol(repr(x), integer=True, **{sign: True})
    if symbols.setdefault(symbol, x) is not x:
        raise LayoutError(f"two symbols are named {quote(repr(x))}; rename one")
    return symbol


def source_code(root: Int, print_operation: Callable[[Expr, Sequence[Printed]], Printed]) -> str:
    """Prints an expression, given a function that prints one node from its printed arguments."""
    done: dict[Expr, Printed] = {}
    for x in nodes(root):
        done[x] = print_operation(x, [_code(arg, done) for arg in x.args])
        if len(done[x].text) > _MAX_PRINTED_CHARS:
            raise LayoutError(
                f"an expression is too long to write out: the limit is {_MAX_PRINTED_CHARS} "
                "characters"
            )
    return _code(root, done).text


def _abbreviated(root: Expr) -> str:
    """Prints an expression for a message, with `$1`, `$2`, ... for its long or shared parts."""
    order = nodes(root)
    uses = Counter(arg for x in order for arg in x.args)
    done: dict[Expr, Printed] = {}
    parts: list[str] = []
    for x in order:
        code = done[x] = python_operation(x, [_code(arg, done) for arg in x.args])
        if x.args and x is not root and (uses[x] > 1 or len(code.text) > _MAX_UNNAMED_CHARS):
            done[x] = Printed(f"${len(parts) + 1}", Precedence.ATOM)
            parts.append(f"{done[x].text} = {code.text}")
    return f"({done[root].text}, where {', '.join(parts)})" if parts else done[root].text


def _code(x: Int, done: Mapping[Expr, Printed]) -> Printed:
    if isinstance(x, Expr):
        return done[x]
    return Printed(str(x), Precedence.ATOM if x >= 0 else Precedence.SUM)


def python_operation(x: Expr, args: Sequence[Printed]) -> Printed:
    """Prints one node as Python."""
    match x.op:
        case Op.VARIABLE:
            return Printed(x.name, Precedence.ATOM)
        case Op.ENTRY:
            return Printed(f"{x.name}[{args[0].text}]", Precedence.ATOM)
        case Op.SUM:
            return linear_sum(args, x.weights)
        case Op.POW2:
            return Printed(f"1 << {args[0].at(Precedence.ATOM)}")
        case Op.MIN | Op.MAX:
            return Printed(f"{x.op.name.lower()}({args[0].text}, {args[1].text})", Precedence.ATOM)
        case Op.SELECT:
            return Printed("{1} if {0} else {2}".format(*(arg.at(Precedence.SUM) for arg in args)))
        case Op.NOT:
            return Printed(f"not {args[0].at(Precedence.ATOM)}")
    return infix(x.op.value, args)
