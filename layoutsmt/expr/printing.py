"""Prints expressions as Python, which is also the syntax of specs, and as C."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.expr.tree import Expr, Int, Op, bounds, nodes

# Text repeats what an expression shares, so it can be exponentially longer.
MAX_PRINTED_CHARS = 1 << 15
_UNNAMED_CHARS = 100


class _Level(IntEnum):
    """Python and C agree on these. Every looser operator gets parentheses as an operand."""

    LOOSE = 0
    SUM = 1
    PRODUCT = 2
    ATOM = 3


class _Text(NamedTuple):
    text: str
    level: _Level

    def at(self, level: _Level) -> str:
        return self.text if self.level >= level else f"({self.text})"


_Printer = Callable[[Expr, Sequence[_Text]], _Text]

_BITWISE = {Op.AND: " & ", Op.OR: " | ", Op.XOR: " ^ "}
_COMPARISONS = {Op.LT: " < ", Op.EQ: " == "}


def to_python(x: Int) -> str:
    return _print(x, _python)


def to_c(x: Int) -> str:
    """C with the same value, given a signed type that holds every intermediate value."""
    return _print(x, _c)


def described(root: Int) -> str:
    """For people: as Python or, where that is too long, with `$1` and so on for its parts."""
    with suppress(LayoutError):
        return to_python(root)
    order = nodes(root)
    uses = Counter(arg for x in order for arg in x.args)
    texts: dict[Expr, _Text] = {}
    parts: list[str] = []
    for x in order:
        text = texts[x] = _python(x, [_text(arg, texts) for arg in x.args])
        if x.args and x is not root and (uses[x] > 1 or len(text.text) > _UNNAMED_CHARS):
            texts[x] = name = _Text(f"${len(parts) + 1}", _Level.ATOM)
            parts.append(f"{name.text} = {text.text}")
    whole = _text(root, texts).text
    return f"({whole}, where {', '.join(parts)})" if parts else whole


def _print(root: Int, printer: _Printer) -> str:
    texts: dict[Expr, _Text] = {}
    for x in nodes(root):
        texts[x] = printer(x, [_text(arg, texts) for arg in x.args])
        if len(texts[x].text) > MAX_PRINTED_CHARS:
            raise LayoutError(
                f"an expression is too long to write out: the limit is {MAX_PRINTED_CHARS} "
                "characters"
            )
    return _text(root, texts).text


def _text(x: Int, texts: Mapping[Expr, _Text]) -> _Text:
    if isinstance(x, Expr):
        return texts[x]
    return _Text(str(x), _Level.ATOM if x >= 0 else _Level.SUM)


def _python(x: Expr, args: Sequence[_Text]) -> _Text:
    match x.op:
        case Op.FLOORDIV:
            return _product(" // ", *args)
        case Op.SELECT:
            condition, then, otherwise = (arg.at(_Level.SUM) for arg in args)
            return _Text(f"{then} if {condition} else {otherwise}", _Level.LOOSE)
        case Op.NOT:
            return _Text(f"not {args[0].at(_Level.ATOM)}", _Level.LOOSE)
        case Op.ALL | Op.ANY:
            return _loose(" and " if x.op is Op.ALL else " or ", args)
    return _common(x, args)


def _c(x: Expr, args: Sequence[_Text]) -> _Text:
    match x.op:
        case Op.FLOORDIV | Op.MOD:
            return _c_division(x, *args)
        case Op.SELECT:
            condition, then, otherwise = (arg.at(_Level.SUM) for arg in args)
            return _Text(f"{condition} ? {then} : {otherwise}", _Level.LOOSE)
        case Op.NOT:
            return _Text(f"!{args[0].at(_Level.ATOM)}", _Level.PRODUCT)
        case Op.ALL | Op.ANY:
            return _loose(" && " if x.op is Op.ALL else " || ", args)
    return _common(x, args)


def _c_division(x: Expr, dividend: _Text, divisor: _Text) -> _Text:
    by = x.args[1]
    # Shifts and masks round down, and spare the compiler a proof that the value is not negative.
    if isinstance(by, int) and by.bit_count() == 1:
        tail = f">> {by.bit_length() - 1}" if x.op is Op.FLOORDIV else f"& {by - 1}"
        return _Text(f"{dividend.at(_Level.ATOM)} {tail}", _Level.LOOSE)
    if bounds(x.args[0]).lo < 0:
        raise InternalError(f"C rounds {described(x)} towards zero, and it may be negative")
    return _product(" / " if x.op is Op.FLOORDIV else " % ", dividend, divisor)


def _common(x: Expr, args: Sequence[_Text]) -> _Text:
    match x.op:
        case Op.VARIABLE:
            return _Text(x.name, _Level.ATOM)
        case Op.SUM:
            return _sum(args, x.weights)
        case Op.MUL | Op.MOD:
            return _product(" * " if x.op is Op.MUL else " % ", *args)
        case Op.POW2:
            return _Text(f"1 << {args[0].at(_Level.ATOM)}", _Level.LOOSE)
        case Op.MIN | Op.MAX:
            return _Text(f"{x.op.name.lower()}({args[0].text}, {args[1].text})", _Level.ATOM)
        case Op.LT | Op.EQ:
            text = _COMPARISONS[x.op].join(arg.at(_Level.SUM) for arg in args)
            return _Text(text, _Level.LOOSE)
    return _loose(_BITWISE[x.op], args)


def _sum(args: Sequence[_Text], weights: Sequence[int]) -> _Text:
    parts = [
        (weight, f"{abs(weight)} * {arg.at(_Level.ATOM)}" if abs(weight) != 1 else _alone(arg))
        for arg, weight in zip(args[:-1], weights, strict=False)
    ]
    if constant := weights[-1]:
        parts.append((constant, str(abs(constant))))
    # Positive terms go first, so that the text stays above zero for as long as it can.
    parts.sort(key=lambda part: part[0] < 0)
    text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for weight, part in parts)
    if text.startswith("-"):
        return _Text(f"0 {text}", _Level.SUM)
    return _Text(text.removeprefix("+ "), _Level.SUM if len(parts) > 1 else _Level.PRODUCT)


def _alone(arg: _Text) -> str:
    return arg.at(_Level.PRODUCT)


def _product(operator: str, left: _Text, right: _Text) -> _Text:
    return _Text(left.at(_Level.PRODUCT) + operator + right.at(_Level.ATOM), _Level.PRODUCT)


def _loose(operator: str, args: Sequence[_Text]) -> _Text:
    return _Text(operator.join(arg.at(_Level.ATOM) for arg in args), _Level.LOOSE)
