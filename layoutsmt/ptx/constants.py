"""Evaluates constant expressions, which inline assembly builds from its "n" operands.

They have C's operators, on s64, u64 and f64 (PTX ISA, "Constant Expression Evaluation").

>>> read_constant(Tokens("(3 + 1) * WARP_SZ - 7 / -2"))
131
"""

import math
import operator
import re
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from layoutsmt.ptx.errors import PtxError, unsupported
from layoutsmt.ptx.tokens import Tokens

_MAX_DEPTH = 64
_WARP_SZ = 32
_FLOAT = re.compile(r"[\d.]*\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+")
_F64_BITS = re.compile(r"0[dD][0-9a-fA-F]{16}")


class _Unsigned(int):
    """A u64. A plain int is an s64."""


def _divide(a: int | float, b: int | float) -> int | float:
    return a / b if isinstance(a * b, float) else math.trunc(Fraction(a) / Fraction(b))


# From the loosest to the tightest.
_LEVELS: tuple[dict[str, Callable[[Any, Any], Any]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, n: a << n % 64, ">>": lambda a, n: a >> n % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": operator.mod},
)
_PRECEDENCE = {mark: level for level, marks in enumerate(_LEVELS) for mark in marks}
_BINARY = {mark: function for marks in _LEVELS for mark, function in marks.items()}


def read_constant(tokens: Tokens, prefix: str = "") -> int | float:
    """Reads an expression. `prefix` is a unary operator at its start that was already taken."""
    line = tokens.next.line
    try:
        return +_conditional(tokens, 0, prefix)
    except (TypeError, ZeroDivisionError):
        raise PtxError("this constant divides by zero, or misuses a float", line) from None


def _conditional(tokens: Tokens, depth: int, prefix: str = "") -> int | float:
    test = _binary(tokens, _unary(tokens, depth, prefix), 0, depth)
    if not tokens.accept("?"):
        return test
    chosen = _conditional(tokens, depth + 1)
    tokens.expect(":")
    other = _conditional(tokens, depth + 1)
    return chosen if test else other


def _binary(tokens: Tokens, left: int | float, loosest: int, depth: int) -> int | float:
    while (level := _PRECEDENCE.get(tokens.next.text, -1)) >= loosest:
        mark = tokens.take().text
        right = _binary(tokens, _unary(tokens, depth + 1), level + 1, depth + 1)
        deciding = (left,) if mark in ("<<", ">>") else (left, right)
        is_unsigned = mark == "%" or _Unsigned in map(type, deciding)
        result = _BINARY[mark](_typed(left, is_unsigned), _typed(right, is_unsigned))
        left = _typed(result, is_unsigned and not isinstance(result, bool))
    return left


def _unary(tokens: Tokens, depth: int, prefix: str = "") -> int | float:
    if depth > _MAX_DEPTH:
        raise unsupported(tokens.next.line, "so deeply nested a constant")
    if prefix or tokens.next.text in ("+", "-", "!", "~"):
        mark = prefix or tokens.take().text
        value = _unary(tokens, depth + 1)
        if mark in "!~":
            return int(not value) if mark == "!" else _typed(_BINARY["^"](value, -1), True)
        return _typed(-value if mark == "-" else value, isinstance(value, _Unsigned))
    if not tokens.accept("("):
        return _literal(tokens)
    cast = tokens.take().text if tokens.next.text in (".s64", ".u64") else ""
    value = 0 if cast else _conditional(tokens, depth + 1)
    tokens.expect(")")
    return _typed(_unary(tokens, depth + 1), cast == ".u64") if cast else value


def _literal(tokens: Tokens) -> int | float:
    text = tokens.next.text
    if tokens.accept("WARP_SZ"):
        return _WARP_SZ
    if tokens.next.kind != "number":
        raise tokens.expected("an operand")
    if _F64_BITS.fullmatch(text):
        return float(struct.unpack(">d", bytes.fromhex(tokens.take().text[2:]))[0])
    if _FLOAT.fullmatch(text):
        return float(tokens.take().text)
    value = tokens.integer()
    return _typed(value, text.endswith("U") or value >= 2**63)


def _typed(value: int | float, is_unsigned: bool) -> int | float:
    if isinstance(value, float):
        return value
    return _Unsigned(value % 2**64) if is_unsigned else (value + 2**63) % 2**64 - 2**63
