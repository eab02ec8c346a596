"""Writes a condition as SMT-LIB 2, over integers or over bit-vectors.

Both scripts mean exactly what the condition means. They differ in what a solver finds easy:
integers suit wide linear layouts, and bit-vectors suit swizzles and banks.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import isfinite

from layoutsmt.expr.tree import CONDITIONS, Expr, Int, Op, bounds, nodes

BITWISE = frozenset({Op.AND, Op.OR, Op.XOR})

_CONNECTIVES = {Op.NOT: "not", Op.ALL: "and", Op.ANY: "or"}


class Script(ABC):
    """A query with one definition per node. Names are numbered, so no user's text reaches z3."""

    logic: str

    def __init__(self, condition: Int) -> None:
        self.condition = condition
        self.names = {x: f"n{number}" for number, x in enumerate(nodes(condition))}

    @property
    @abstractmethod
    def is_possible(self) -> bool:
        """Says whether this theory can express the condition."""

    @abstractmethod
    def sort(self, x: Expr) -> str: ...

    @abstractmethod
    def compare(self, op: Op, a: Int, b: Int) -> str: ...

    @abstractmethod
    def arithmetic(self, x: Expr) -> str: ...

    def text(self) -> str:
        lines = []
        for x, name in self.names.items():
            if x.op is Op.VARIABLE:
                lines.append(self.declaration(x))
                lo, hi = x.range
                lines += [self.at_most(int(lo), x)] if isfinite(lo) else []
                lines += [self.at_most(x, int(hi))] if isfinite(hi) else []
            elif x.op in CONDITIONS:
                lines.append(f"(define-fun {name} () Bool {self._predicate(x)})")
            else:
                lines.append(f"(define-fun {name} () {self.sort(x)} {self.arithmetic(x)})")
        lines.append(f"(assert {self.boolean(self.condition)})")
        return "\n".join(lines)

    def standalone(self) -> str:
        """Returns a complete file for any solver, with comments that name the variables."""
        variables = ((x, name) for x, name in self.names.items() if x.op is Op.VARIABLE)
        legend = [f"; {name} is {x.name!a}" for x, name in variables]
        if isinstance(self.condition, int):
            legend.append("; decided from constants and bounds, so nothing is left for a solver")
        return "\n".join([*legend, f"(set-logic {self.logic})", self.text(), "(check-sat)", ""])

    def declaration(self, x: Expr) -> str:
        return f"(declare-const {self.names[x]} {self.sort(x)})"

    def at_most(self, a: Int, b: Int) -> str:
        return f"(assert (not {self.compare(Op.LT, b, a)}))"

    def boolean(self, x: Int) -> str:
        return self.names[x] if isinstance(x, Expr) else "true" if x else "false"

    def _predicate(self, x: Expr) -> str:
        if x.op in _CONNECTIVES:
            return _call(_CONNECTIVES[x.op], [self.boolean(arg) for arg in x.args])
        return self.compare(x.op, *x.args)

    def choice(self, x: Expr) -> tuple[str, Int, Int]:
        """Returns a `SELECT`, `MIN` or `MAX` as a test and its two outcomes."""
        if x.op is Op.SELECT:
            return self.boolean(x.args[0]), x.args[1], x.args[2]
        a, b = x.args
        return (self.compare(Op.LT, a, b), *((a, b) if x.op is Op.MIN else (b, a)))


class IntegerScript(Script):
    logic = "ALL"

    @property
    def is_possible(self) -> bool:
        return all(narrow_mask(x) is not None for x in self.names if x.op in BITWISE)

    def sort(self, x: Expr) -> str:
        return "Int"

    def compare(self, op: Op, a: Int, b: Int) -> str:
        return _call("<" if op is Op.LT else "=", [self._number(a), self._number(b)])

    def arithmetic(self, x: Expr) -> str:
        args = [self._number(arg) for arg in x.args]
        match x.op:
            case Op.SUM:
                pairs = zip(map(self._number, x.weights), args, strict=True)
                return _call("+", [_call("*", pair) for pair in pairs])
            # SMT-LIB's division is Euclidean, which is rounding down as the divisor is positive.
            case Op.MUL | Op.FLOORDIV | Op.MOD:
                return _call({Op.MUL: "*", Op.FLOORDIV: "div", Op.MOD: "mod"}[x.op], args)
            case Op.POW2:
                lo, hi = map(int, bounds(x.args[0]))
                cases = (f"(ite (= {args[0]} {n}) {1 << n} 0)" for n in range(lo, hi + 1))
                return _call("+", ["0", *cases])
            case Op.AND | Op.OR | Op.XOR:
                return self._bitwise(x, *args)
        test, then, otherwise = self.choice(x)
        return _call("ite", [test, self._number(then), self._number(otherwise)])

    def _bitwise(self, x: Expr, a: str, b: str) -> str:
        """Uses a | b = a + b - (a & b) and a ^ b = a + b - 2 * (a & b)."""
        powers = [1 << bit for bit in range((narrow_mask(x) or 0).bit_length())]
        both = [f"(ite (= 1 (mod (div {a} {p}) 2) (mod (div {b} {p}) 2)) {p} 0)" for p in powers]
        common = _call("+", ["0", "0", *both])
        if x.op is Op.AND:
            return common
        return f"(- (+ {a} {b}) (* {1 if x.op is Op.OR else 2} {common}))"

    def _number(self, x: Int) -> str:
        if isinstance(x, int):
            return str(x) if x >= 0 else f"(- {-x})"
        return f"(ite {self.names[x]} 1 0)" if x.op in CONDITIONS else self.names[x]


class BitVectorScript(Script):
    """Each node is a signed bit-vector just wide enough for its interval, so nothing wraps.

    Sums, products and bitwise operations are right modulo 2^width whatever their operands' widths,
    so they are computed at the width of their result. The rest need their whole operands.
    """

    logic = "QF_BV"

    @property
    def is_possible(self) -> bool:
        return all(x.range.is_finite for x in self.names)

    @property
    def adders(self) -> int:
        """Estimates the circuit for the products, quotients and shifts, in one-bit adders."""
        return sum(map(_adders, self.names))

    def sort(self, x: Expr) -> str:
        return f"(_ BitVec {_width(x)})"

    def compare(self, op: Op, a: Int, b: Int) -> str:
        width = _width(a, b)
        return _call("bvslt" if op is Op.LT else "=", [self._at(a, width), self._at(b, width)])

    def arithmetic(self, x: Expr) -> str:
        width = _width(x)
        match x.op:
            case Op.SUM:
                parts = zip(x.args, x.weights, strict=True)
                return _call("bvadd", [self._scaled(arg, weight, width) for arg, weight in parts])
            case Op.MUL if shift := _as_shift(x):
                value, count = shift
                # Unlike a factor, a count cannot be cut to the width of the result.
                full = max(width, _width(count))
                shifted = _call("bvshl", [self._at(value, full), self._at(count, full)])
                return _resize(shifted, full, width)
            case Op.MUL | Op.AND | Op.OR | Op.XOR:
                return _call(f"bv{x.op.name.lower()}", [self._at(arg, width) for arg in x.args])
            case Op.FLOORDIV | Op.MOD:
                return self._division(x, width)
            case Op.POW2:
                return _call("bvshl", [self._at(1, width), self._at(x.args[0], width)])
        test, then, otherwise = self.choice(x)
        return _call("ite", [test, self._at(then, width), self._at(otherwise, width)])

    def _scaled(self, x: Int, weight: int, width: int) -> str:
        if isinstance(x, int):
            return self._at(x * weight, width)
        term = _call("bvmul", [self._at(abs(weight), width), self._at(x, width)])
        return term if weight > 0 else f"(bvneg {term})"

    def _division(self, x: Expr, width: int) -> str:
        dividend, divisor = x.args
        full = _width(dividend, divisor) + 1
        a, b = self._at(dividend, full), self._at(divisor, full)
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            shift, mask = self._at(divisor.bit_length() - 1, full), self._at(divisor - 1, full)
            quotient, remainder = f"(bvashr {a} {shift})", f"(bvand {a} {mask})"
        elif (count := _exponent(divisor)) is not None:
            quotient = f"(bvashr {a} {self._at(count, full)})"
            remainder = f"(bvand {a} (bvsub {b} {self._at(1, full)}))"
        elif bounds(dividend).lo >= 0:
            quotient, remainder = f"(bvudiv {a} {b})", f"(bvurem {a} {b})"
        else:
            # bvsdiv rounds towards zero, so it is given a dividend that leaves nothing to round.
            remainder = f"(bvsmod {a} {b})"
            quotient = f"(bvsdiv (bvsub {a} {remainder}) {b})"
        return _resize(quotient if x.op is Op.FLOORDIV else remainder, full, width)

    def _at(self, x: Int, width: int) -> str:
        if isinstance(x, int):
            return f"(_ bv{x % (1 << width)} {width})"
        if x.op in CONDITIONS:
            return _call("ite", [self.names[x], self._at(1, width), self._at(0, width)])
        return _resize(self.names[x], _width(x), width)


def _exponent(x: Int) -> Int | None:
    return x.args[0] if isinstance(x, Expr) and x.op is Op.POW2 else None


def _as_shift(x: Expr) -> tuple[Int, Int] | None:
    """Returns (value, count) if the product is value << count."""
    pairs = ((value, _exponent(factor)) for value, factor in (x.args, x.args[::-1]))
    return next(((value, count) for value, count in pairs if count is not None), None)


def _adders(x: Expr) -> int:
    """Estimates one node's circuit. A variable shift costs about as much as one addition."""
    match x.op:
        case Op.SUM:
            return _width(x) * sum(weight.bit_count() - 1 for weight in x.weights[:-1])
        case Op.MUL:
            return _width(x) if _as_shift(x) else _width(x) ** 2 // 2
        case Op.FLOORDIV | Op.MOD:
            divisor, width = x.args[1], _width(*x.args)
            if isinstance(divisor, int):
                return 0 if divisor.bit_count() == 1 else width**2
            return width if divisor.op is Op.POW2 else width**2
    return 0


def _width(*values: Int) -> int:
    return max(bounds(x).signed_bits for x in values)


def _resize(term: str, width: int, new_width: int) -> str:
    if new_width < width:
        return f"((_ extract {new_width - 1} 0) {term})"
    return f"((_ sign_extend {new_width - width}) {term})" if new_width > width else term


def narrow_mask(x: Expr) -> int | None:
    """Returns the bit mask of the narrowest operand that is bounded and not negative, if any."""
    return min((mask for arg in x.args if (mask := bounds(arg).mask) is not None), default=None)


def _call(function: str, args: Sequence[str]) -> str:
    return f"({function} {' '.join(args)})"
