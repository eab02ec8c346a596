"""Parses integer expressions, with Python's syntax and meaning, within limits on their size.

People paste C. So whatever C would read differently is refused rather than silently given either
meaning: by its form where that is enough, and else as a *hazard* that the solver must rule out.
"""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr import tree
from layoutsmt.expr.data import DataTable
from layoutsmt.expr.tree import MAX_SHIFT, Expr, Int, Op, all_of, any_of, bounds, lt, negate
from layoutsmt.layout.arithmetic import Intermediate
from layoutsmt.layout.solver_checks import example
from layoutsmt.text import quote

MAX_TEXT_CHARS = 20_000
MAX_DEPTH = 200
_MAX_INTEGER_BITS = 128
# Limits on a value with its names expanded: z3 recurses on depth, and each use copies a sum.
MAX_LEVELS = 1024
MAX_TERMS = 1024

_REMEDIES = {
    "?": "write `a if c else b` for C's `c ? a : b`",
    "!": "write `not x` for C's `!x`",
    "=": "write `==` to compare",
}
_ONLY_DATA = "only a table of [data] has an index, and only in an access's at, address or when"
_NEGATIVE_DIVIDEND = {
    ast.Div: "C rounds / towards zero, so write // to round down",
    ast.Mod: "C's % would then be negative too, so add a multiple of the divisor first",
}

_Binary = Callable[[Int, Int], Int]
_ARITHMETIC: dict[type[ast.operator], _Binary] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: tree.multiply,
    ast.Div: tree.floordiv,
    ast.FloorDiv: tree.floordiv,
    ast.Mod: tree.mod,
    ast.BitAnd: tree.bit_and,
    ast.BitOr: tree.bit_or,
    ast.BitXor: tree.bit_xor,
    ast.LShift: lambda a, count: tree.multiply(a, tree.pow2(count)),
    ast.RShift: lambda a, count: tree.floordiv(a, tree.pow2(count)),
}
_COMPARISONS: dict[type[ast.cmpop], _Binary] = {
    ast.Lt: lt,
    ast.LtE: tree.le,
    ast.Gt: lambda a, b: lt(b, a),
    ast.GtE: lambda a, b: tree.le(b, a),
    ast.Eq: tree.eq,
    ast.NotEq: tree.ne,
}
_UNARY: dict[type[ast.unaryop], Callable[[Int], Int]] = {
    ast.UAdd: lambda a: a,
    ast.USub: operator.neg,
    ast.Invert: lambda a: -1 - a,
    ast.Not: negate,
}
_FUNCTIONS: dict[str, _Binary] = {"min": tree.minimum, "max": tree.maximum}


@dataclass(frozen=True, slots=True)
class PythonSource:
    """A syntax tree and its text. The text is `encoded`, since a node's columns count bytes."""

    root: ast.expr
    encoded: bytes

    def text(self, node: ast.expr) -> str:
        return self.encoded[node.col_offset : node.end_col_offset].decode()

    def is_parenthesised(self, node: ast.expr) -> bool:
        before, after = self.encoded[: node.col_offset], self.encoded[node.end_col_offset :]
        return before.rstrip().endswith(b"(") and after.lstrip().startswith(b")")


def one_line(text: str) -> str:
    if len(text) > MAX_TEXT_CHARS:
        raise LayoutError(f"the text is too long: the limit is {MAX_TEXT_CHARS} characters")
    return " ".join(text.removeprefix("\ufeff").split())


def parse_python(text: str) -> PythonSource:
    # C's && and || bind as Python's words do, so they are safe to accept.
    line = one_line(text).replace("&&", " and ").replace("||", " or ")
    if "#" in line:
        raise LayoutError(f"{quote(line)} has a `#`; put comments outside the quotes")
    try:
        with warnings.catch_warnings(action="ignore"):
            source = PythonSource(ast.parse(line, mode="eval").body, line.encode())
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except SyntaxError as error:
        raise _syntax_error(line, error) from None
    except ValueError:
        raise LayoutError(f"{quote(line)} has a character that is not allowed") from None
    level: list[ast.AST] = [source.root]
    for _ in range(MAX_DEPTH):
        # `ast.parse` accepts `f(a=1, a=2)`, in which the last would silently win.
        for call in (node for node in level if isinstance(node, ast.Call)):
            if len({each.arg for each in call.keywords}) < len(call.keywords):
                raise LayoutError("a call gives one keyword twice; remove one")
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return source
    raise _too_deep()


def split_list(text: str) -> list[str]:
    """Returns the items of `a, b`, `(a, b)` or `[a, b]`. Anything else is a list of one."""
    source = parse_python(text)
    items = source.root.elts if isinstance(source.root, ast.Tuple | ast.List) else [source.root]
    return [source.text(item) for item in items]


def _too_deep() -> LayoutError:
    return LayoutError(f"the expression is nested too deeply: the limit is {MAX_DEPTH} levels")


def _syntax_error(line: str, error: SyntaxError) -> LayoutError:
    if "nested" in error.msg:
        return _too_deep()
    if not line:
        return LayoutError("expected an expression, but the text is empty")
    plain = line.replace("!=", "").replace("==", "").replace("<=", "").replace(">=", "")
    cause = next((remedy for sign, remedy in _REMEDIES.items() if sign in plain), error.msg[:100])
    return LayoutError(f"cannot read {quote(line)} at column {error.offset or len(line)}: {cause}")


# A `PythonSource` is a named expression, which is read where it is used.
Names = Mapping[str, Int | PythonSource]


class _Hazard(NamedTuple):
    """A `condition` under which `value` makes C and Python differ, or leaves C undefined."""

    condition: Int
    value: Int
    cause: str
    remedy: str


class _LetError(LayoutError):
    """An error that already names the innermost named expression in which it arose."""


@dataclass(slots=True)
class _Body:
    """The value, steps and hazards of one text. Its guards are relative to where it is used."""

    value: Int = 0
    steps: list[Intermediate] = field(default_factory=list)
    hazards: list[_Hazard] = field(default_factory=list)
    uses: list[tuple[str, Int]] = field(default_factory=list)


class ExprReader:
    """Reads expressions over `names` and tables of `data`, and collects their steps and hazards."""

    def __init__(self, names: Names, data: Mapping[str, DataTable] | None = None) -> None:
        self.names, self._data = names, data or {}
        # Between reads, the current body is the one that collects everything read so far.
        self._body = _Body()
        self.steps = self._body.steps
        # Each is read once, and stands after those that it uses.
        self._lets: dict[str, _Body] = {}
        self._collected: set[tuple[str, Int]] = set()
        self._expanding: dict[str, None] = {}

    @property
    def has_hazards(self) -> bool:
        return bool(self._body.hazards)

    def read(self, text: str) -> Int:
        source = parse_python(text)
        return self.value(source, source.root)

    def rebound(self, built: Expr) -> Int:
        """Gives a caller's expression the values that its symbols' names have here.

        It was simplified for its symbols' ranges, so a value outside one is a hazard.
        """
        values = {x: self.read(x.name) for x in tree.variables(built)}
        for x, value in values.items():
            cause = f"the expression was made for {x.name} from {x.range.lo} to {x.range.hi}"
            outside = negate(tree.within(value, x.range))
            self._body.hazards.append(_Hazard(outside, value, cause, "widen the symbol"))
        return tree.substitute(built, values)

    def value(self, source: PythonSource, node: ast.expr) -> Int:
        body = self._read_body(source, node)
        for each, guard in (*self._used_lets(body), (body, 1)):
            self.steps += [x._replace(guard=all_of(guard, x.guard)) for x in each.steps]
            self._body.hazards += [
                x._replace(condition=all_of(guard, x.condition)) for x in each.hazards
            ]
        return body.value

    def refuse_hazards(self, domain: Int = 1) -> None:
        """Raises if a hazard that was read since the last call can happen where `domain` holds."""
        hazards, self._body.hazards = self._body.hazards, []
        for condition, value, cause, remedy in hazards:
            if model := example(all_of(domain, condition), f"{cause}; {remedy}"):
                values = ", ".join(f"{x.name} = {model(x)}" for x in tree.variables(condition)[:4])
                witness = f" (it is {model(value)} at {values})" if values else ""
                raise LayoutError(f"{cause}{witness}; {remedy}")

    def _read_body(self, source: PythonSource, node: ast.expr) -> _Body:
        outer, self._body = self._body, _Body()
        try:
            self._body.value = self._value(source, node, 1)
            return self._body
        finally:
            self._body = outer

    def _used_lets(self, body: _Body) -> list[tuple[_Body, Int]]:
        """Returns each `let` that a body uses, once, with the OR of the guards of its uses."""
        guards: dict[str, list[Int]] = {}
        for name, guard in body.uses:
            guards.setdefault(name, []).append(guard)
        found = []
        for name, let in reversed(self._lets.items()):
            if name in guards and (name, guard := any_of(*guards[name])) not in self._collected:
                self._collected.add((name, guard))
                found.append((let, guard))
                for inner, condition in let.uses:
                    guards.setdefault(inner, []).append(all_of(guard, condition))
        return found[::-1]

    def _value(self, source: PythonSource, node: ast.expr, guard: Int) -> Int:
        """Evaluates a node. `guard` is the condition under which C would evaluate it at all."""
        value = _within_limits(self._evaluate(source, node, guard))
        self._body.steps.append(Intermediate(quote(source.text(node)), value, guard))
        return value

    def _evaluate(self, source: PythonSource, node: ast.expr, guard: Int) -> Int:
        match node:
            case ast.Constant(value=int(number)):
                return int(number)
            case ast.Name() | ast.Attribute(value=ast.Name()):
                return self._lookup(source.text(node).replace(" ", ""), guard)
            case ast.UnaryOp(op, operand):
                return _UNARY[type(op)](self._value(source, operand, guard))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                a, b = self._value(source, left, guard), self._value(source, right, guard)
                if isinstance(op, ast.LShift | ast.RShift):
                    count = Intermediate(quote(source.text(node)), b, guard, is_shift_count=True)
                    self._body.steps.append(count)
                return self.binary(type(op), a, b, source.text(left), source.text(right), guard)
            case ast.BinOp(op=ast.Pow()):
                raise LayoutError("a power (**) is not allowed; write the number, or 1 << n")
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                return self._compare(source, node, guard)
            case ast.BoolOp(op, operands):
                is_and = isinstance(op, ast.And)
                result: Int = int(is_and)
                for operand in operands:
                    needed = all_of(guard, result if is_and else negate(result))
                    part = self._value(source, operand, needed)
                    result = all_of(result, part) if is_and else any_of(result, part)
                return result
            case ast.IfExp(test, body, orelse):
                condition = self._value(source, test, guard)
                then = self._value(source, body, all_of(guard, condition))
                otherwise = self._value(source, orelse, all_of(guard, negate(condition)))
                return tree.select(condition, then, otherwise)
            case ast.Call(ast.Name(name), [first, *rest], []) if name in _FUNCTIONS and rest:
                result = self._value(source, first, guard)
                for operand in rest:
                    result = _FUNCTIONS[name](result, self._value(source, operand, guard))
                return result
            case ast.Subscript(ast.Name(name), at) if not isinstance(at, ast.Tuple | ast.Slice):
                if not self._data:
                    raise LayoutError(f"{quote(source.text(node))} is not allowed; {_ONLY_DATA}")
                return self._entry(name, self._value(source, at, guard), source.text(at), guard)
        raise LayoutError(
            f"{quote(source.text(node))} is not allowed; use integers, names, + - * // % ^ & | "
            "<< >>, comparisons, and, or, not, `a if c else b`, min(a, b) and max(a, b)"
        )

    def _entry(self, name: str, at: Int, text: str, guard: Int) -> Int:
        if (table := self._data.get(name)) is None:
            raise unknown_name("table", name, self._data)
        index = f"the index {quote(text)} of {name}"
        if bounds(at).lo < 0:
            cause, remedy = f"{index} can be negative", "a table starts at 0"
            self._body.hazards.append(_Hazard(all_of(guard, lt(at, 0)), at, cause, remedy))
        if table.is_unique:
            cause = f"{index} can reach more entries than the {table.count} that can differ"
            is_past = all_of(guard, tree.le(table.count, at))
            self._body.hazards.append(
                _Hazard(is_past, at, cause, "widen its range, or drop `unique`")
            )
        return table[at]

    def _lookup(self, name: str, guard: Int) -> Int:
        if name in self._data:
            raise LayoutError(f"{name} is a table; give it an index, as in {name}[lane]")
        if name not in self.names:
            raise unknown_name("name", name, self.names)
        if not isinstance(meaning := self.names[name], PythonSource):
            return meaning
        if name not in self._lets:
            self._lets[name] = self._expansion(name, meaning)
        self._body.uses.append((name, guard))
        return self._lets[name].value

    def _expansion(self, name: str, source: PythonSource) -> _Body:
        if name in self._expanding:
            raise LayoutError(f"{name} is defined in terms of itself")
        self._expanding[name] = None
        try:
            return self._read_body(source, source.root)
        except RecursionError:
            raise LayoutError("the named expressions are nested too deeply") from None
        except _LetError:
            raise
        except LayoutError as error:
            raise _LetError(f"in let.{name}, {error}") from None
        finally:
            del self._expanding[name]

    def _compare(self, source: PythonSource, node: ast.Compare, guard: Int) -> Int:
        sides = [node.left, *node.comparators]
        for side in sides:
            match side:
                case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor()):
                    if not source.is_parenthesised(side):
                        raise LayoutError(
                            f"C and Python group {quote(source.text(node))} differently; put "
                            "parentheses around the & ^ | or around the comparison"
                        )
        result: Int = 1
        left = self._value(source, sides[0], guard)
        for op, side in zip(node.ops, sides[1:], strict=True):
            right = self._value(source, side, all_of(guard, result))
            result, left = all_of(result, _COMPARISONS[type(op)](left, right)), right
        return result

    def binary(
        self, op: type[ast.operator], a: Int, b: Int, left: str, right: str, guard: Int = 1
    ) -> Int:
        """Computes `a op b`, and records its hazards. `left` and `right` are the operands' text."""

        def note(value: Int, lo: int, hi: float, cause: str, remedy: str) -> None:
            if bounds(value).lo < lo or bounds(value).hi > hi:
                is_above = lt(hi, value) if isinstance(hi, int) else 0
                condition = all_of(guard, any_of(lt(value, lo), is_above))
                self._body.hazards.append(_Hazard(condition, value, cause, remedy))

        if op in (ast.Div, ast.FloorDiv, ast.Mod):
            cause = f"the divisor {quote(right)} can be zero or negative"
            note(b, 1, inf, cause, "keep it positive")
        if op in _NEGATIVE_DIVIDEND:
            note(a, 0, inf, f"{quote(left)} can be negative", _NEGATIVE_DIVIDEND[op])
        if op in (ast.LShift, ast.RShift):
            cause = f"the shift count {quote(right)} can be negative or too large"
            note(b, 0, MAX_SHIFT, cause, f"use 0 to {MAX_SHIFT}")
        return _within_limits(_ARITHMETIC[op](a, b))


def _within_limits(value: Int) -> Int:
    if not isinstance(value, Expr):
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise LayoutError(f"a number is too large: the limit is 2^{_MAX_INTEGER_BITS}")
    elif value.depth > MAX_LEVELS:
        raise LayoutError(f"the value is nested too deeply: the limit is {MAX_LEVELS} levels")
    elif len(value.args) - (value.op is Op.SUM) > MAX_TERMS:
        raise LayoutError(f"the value has too many terms: the limit is {MAX_TERMS}")
    return value
