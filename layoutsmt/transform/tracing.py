"""Turns a caller's Python function into expressions, by calling it on unknowns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any, NoReturn

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr import tree
from layoutsmt.expr.logic import any_of, inside, le, lt
from layoutsmt.expr.tree import MAX_SHIFT, Expr, Int, index
from layoutsmt.layout.facts import refuse
from layoutsmt.layout.indexing import Shape, integer

_Operator = Callable[["_Unknown", Any], "_Unknown"]


def _operators(
    build: Callable[[Int, Int], Int], hazard: Callable[[Int], Int] = lambda _: 0, cause: str = ""
) -> tuple[_Operator, _Operator]:
    """An operator and its reflection. `hazard` finds right operands that are not allowed."""

    def applied(a: Any, b: Any, domain: Int) -> _Unknown:
        refuse(hazard(_value(b)), cause, domain)
        return _Unknown(build(_value(a), _value(b)), domain)

    return lambda a, b: applied(a, b, a.domain), lambda a, b: applied(b, a, a.domain)


_DIVISOR = (lambda b: le(b, 0)), "a divisor can be zero or negative"
_SHIFT = (lambda b: any_of(lt(b, 0), lt(MAX_SHIFT, b))), "a shift count can be out of range"


class _Unknown:
    """Unlike an `Expr`, whose `==` compares trees, it cannot send a function down one branch."""

    def __init__(self, value: Int, domain: Int) -> None:
        self.value = value
        self.domain = domain

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(tree.multiply)
    __and__, __rand__ = _operators(tree.bit_and)
    __or__, __ror__ = _operators(tree.bit_or)
    __xor__, __rxor__ = _operators(tree.bit_xor)
    __floordiv__, __rfloordiv__ = _operators(tree.floordiv, *_DIVISOR)
    __mod__, __rmod__ = _operators(tree.mod, *_DIVISOR)
    __lshift__, __rlshift__ = _operators(lambda a, b: a * tree.pow2(b), *_SHIFT)
    __rshift__, __rrshift__ = _operators(lambda a, b: tree.floordiv(a, tree.pow2(b)), *_SHIFT)

    def __divmod__(self, other: Any) -> tuple[_Unknown, _Unknown]:
        return self // other, self % other

    def __neg__(self) -> _Unknown:
        return 0 - self

    def __invert__(self) -> _Unknown:
        return -1 - self

    def _branch(self, *_: object) -> NoReturn:
        raise LayoutError(
            "a Python function cannot branch on a coordinate, or use it as a plain number; give "
            "the lambda as text, where `if`, comparisons, min and max are allowed"
        )

    __bool__ = __abs__ = __index__ = __hash__ = __repr__ = _branch
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _branch

    def __truediv__(self, other: Any) -> NoReturn:
        raise LayoutError("/ gives a float; write //")

    __rtruediv__ = __truediv__

    def __pow__(self, other: Any) -> NoReturn:
        raise LayoutError("a power is not allowed; write the product, or 1 << n")

    __rpow__ = __pow__


def _value(x: Any) -> Int:
    return x.value if isinstance(x, _Unknown) else integer(x, "a value in the map")


def traced(function: Callable[..., Any], shape: Shape) -> tuple[tuple[Expr, ...], Shape]:
    """The function's coordinates, and its results in terms of them."""
    try:
        bound = signature(function).bind(*shape)
    except (TypeError, ValueError):
        raise LayoutError(
            f"expected a function of {len(shape)} coordinates, not {quote(function)}"
        ) from None
    names = list(bound.arguments)
    if len(names) != len(shape):
        names = [f"i{dim}" for dim in range(len(shape))]
    # The brackets keep a coordinate apart from a symbol that the function takes from outside.
    at = tuple(index(f"[{name}]", extent) for name, extent in zip(names, shape, strict=True))
    domain = inside(at, shape)
    result = function(*(_Unknown(x, domain) for x in at))
    return at, tuple(map(_value, result if isinstance(result, Iterable) else [result]))
