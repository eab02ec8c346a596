"""`IndexMap`: an injective map from the coordinates of one shape into those of another.

`traced` turns a user's Python function into expressions, and `proved_map` proves them injective.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.evaluate import evaluate
from layoutsmt.expr.polynomial import expanded
from layoutsmt.expr.tree import Expr, Int, Op, all_of, inside, le, lt, negate, same, variables
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import lambda_names
from layoutsmt.layout.index_map.inverse import solved
from layoutsmt.layout.indexing import Shape, any_index, index_inside, integer, tuple_text
from layoutsmt.layout.solver_checks import example, refuse_if
from layoutsmt.layout.views import View
from layoutsmt.solver.model import Model
from layoutsmt.text import quote


@dataclass(frozen=True, repr=False)
class IndexMap:
    """The result of `layout_transform`. The places of `shape` that it misses are its padding."""

    input_shape: Shape
    shape: Shape
    _coordinates: tuple[Expr, ...]
    _outputs: Shape

    def __call__(self, *indices: Int) -> Shape:
        return self._image(index_inside(indices, self.input_shape))

    def _image(self, at: Sequence[Int]) -> Shape:
        return _substituted(self._outputs, self._coordinates, at)

    def inverse(self, *indices: Int) -> Shape | None:
        """Returns the input that maps here, or None on padding. Symbols give a formula.

        The formula is valid wherever `is_padding` does not hold.
        """
        place = index_inside(indices, self.shape)
        if variables(*place) or self._symbols:
            is_padding = self.is_padding(*place) == 1
            return None if is_padding else _substituted(self._inverse, self._place, place)
        lands = all_of(inside(self._coordinates, self.input_shape), same(self._outputs, place))
        model = example(lands, "an element lands there")
        return model.each(self._coordinates) if model else None

    def is_padding(self, *indices: Int) -> Int:
        """Says whether no input maps here. With symbols, it returns the condition."""
        place = index_inside(indices, self.shape)
        if not (variables(*place) or self._symbols):
            return self.inverse(*place) is None
        return tree.substitute(self._padding, dict(zip(self._place, place, strict=True)))

    def apply(self, array: ArrayLike, pad_value: Any = 0) -> NDArray[Any]:
        """Returns a new array y with y[self(*i)] = array[i], and `pad_value` elsewhere."""
        values = np.asarray(array)
        pad = np.asarray(pad_value)
        with np.errstate(invalid="ignore"):
            if values.dtype.kind in "biu" and pad.astype(values.dtype) != pad:
                raise LayoutError(f"an array of {values.dtype} cannot hold the pad_value {pad}")
        result = np.full(self.constant_shape(), pad_value, values.dtype)
        result[self.places(values.shape)] = values
        return result

    def view(self, buffer: Buffer) -> Buffer:
        """Views a buffer of the output's shape through the input's coordinates."""
        cause = f"expected a buffer of the shape {tuple_text(self.shape)}"
        refuse_if(not isinstance(buffer, Buffer) or len(buffer.shape) != len(self.shape), cause)
        refuse_if(negate(same(buffer.shape, self.shape)), cause, buffer.given)
        return buffer.through(View(self.input_shape, self._image))

    def constant_shape(self) -> tuple[int, ...]:
        if self._symbols:
            raise LayoutError("arrays need a map with no symbols")
        return tuple(extent for extent in self.shape if isinstance(extent, int))

    def places(self, input_shape: Sequence[int]) -> tuple[NDArray[np.int64], ...]:
        """Returns numpy index arrays that give the place of each input."""
        if tuple(input_shape) != self.input_shape:
            raise LayoutError(
                f"expected an array of the shape {tuple_text(self.input_shape)}, not "
                + tuple_text(input_shape)
            )
        grids = np.indices(input_shape).reshape(len(input_shape), -1)
        columns = evaluate(self._outputs, dict(zip(self._coordinates, grids, strict=True)))
        return tuple(column.astype(np.int64).reshape(input_shape) for column in columns)

    @cached_property
    def _symbols(self) -> list[Expr]:
        present = variables(*self._outputs, *self.input_shape, *self.shape)
        return [x for x in present if x not in self._coordinates]

    @cached_property
    def _place(self) -> tuple[Expr, ...]:
        return any_index("place", self.shape)[0]

    @cached_property
    def _inverse(self) -> list[Int]:
        guess = solved(self._coordinates, self._outputs, self._place)
        domain = inside(self._coordinates, self.input_shape)
        round_trip = _substituted(guess, self._place, self._outputs)
        for is_wrong in map(tree.ne, round_trip, self._coordinates):
            if example(all_of(domain, is_wrong), "the inverse is wrong"):
                raise InexactError(
                    "no formula for the inverse was found; give numbers for every symbol"
                )
        return guess

    @cached_property
    def _padding(self) -> Int:
        """Returns the condition that the inverse leaves the input's shape, or does not map back."""
        faults = [
            *(lt(x, 0) for x in self._inverse),
            *map(le, self.input_shape, self._inverse),
            *map(tree.ne, self._image(self._inverse), self._place),
        ]
        needed: Int = 0
        for fault in faults:
            if example(all_of(inside(self._place, self.shape), negate(needed), fault), "it pads"):
                needed = tree.any_of(needed, fault)
        return needed

    def __repr__(self) -> str:
        names = lambda_names(self._coordinates, self._outputs)
        outputs = tuple_text(tree.substitute(x, names) for x in self._outputs)
        return (
            f"IndexMap(lambda {', '.join(x.name for x in names.values())}: {outputs}, "
            f"from {tuple_text(self.input_shape)} into {tuple_text(self.shape)})"
        )


def proved_map(
    input_shape: Shape, coordinates: tuple[Expr, ...], outputs: Shape, shape: Shape | None
) -> IndexMap:
    """Builds a map, once z3 proves it injective and inside `shape`, by default its bounding box."""
    domain = inside(coordinates, input_shape)
    if shape is None:
        extents = dict(zip(coordinates, input_shape, strict=True))
        shape = tuple(_extent_of(x, extents, domain) for x in outputs)
    if len(shape) != len(outputs):
        raise LayoutError(f"the map gives {len(outputs)} coordinates, not {len(shape)}")
    result = IndexMap(input_shape, shape, coordinates, outputs)
    order = (*result._symbols, *coordinates)

    def text(model: Model, at: Sequence[Int]) -> str:
        return tuple_text(model.each(at))

    is_outside = all_of(domain, negate(inside(outputs, shape)))
    if model := example(is_outside, "the map leaves its shape", order):
        raise LayoutError(
            f"{with_symbols(model, result._symbols)}{text(model, coordinates)} maps to "
            f"{text(model, outputs)}, which is outside {text(model, shape)}"
        )
    twins = tuple(tree.variable(f"{x.name}'", *x.range) for x in coordinates)
    collide = all_of(domain, inside(twins, input_shape), same(outputs, result._image(twins)))
    differ = negate(same(coordinates, twins))
    if model := example(all_of(collide, differ), "the map is not injective", order + twins):
        raise LayoutError(
            f"the map is not injective: {with_symbols(model, result._symbols)}"
            f"{text(model, coordinates)} and {text(model, twins)} both map to "
            + text(model, outputs)
        )
    return result


def _substituted(xs: Sequence[Int], unknowns: Sequence[Expr], values: Sequence[Int]) -> Shape:
    return tuple(tree.substitute(x, dict(zip(unknowns, values, strict=True))) for x in xs)


def with_symbols(model: Model, symbols: Sequence[Expr]) -> str:
    return "".join(f"with {x.name} = {model(x)}, " for x in symbols)


def _extent_of(output: Int, extents: Mapping[Expr, Int], domain: Int) -> Int:
    """Returns one more than an output's maximum or, with symbols, than an upper bound on it."""
    if not set(variables(output, domain)) <= set(extents):
        return expanded(1 + _bound(output, extents, is_upper=True))
    low, high = map(int, tree.bounds(output))
    probe = high  # Interval arithmetic is usually exact.
    while low < high:
        if model := example(all_of(domain, le(probe, output)), "an output is this large"):
            low = model(output)
        else:
            high = probe - 1
        probe = (low + high + 1) // 2
    return 1 + high


def _bound(x: Int, extents: Mapping[Expr, Int], is_upper: bool) -> Int:
    """Guesses a bound in terms of the symbols alone. The caller proves it."""
    if isinstance(x, int) or set(variables(x)).isdisjoint(extents):
        return x

    def bound(arg: Int, is_same_side: bool = True) -> Int:
        return _bound(arg, extents, is_upper == is_same_side)

    match x.op:
        case Op.VARIABLE:
            return extents[x] - 1 if is_upper else 0
        case Op.SUM:
            return sum(weight * bound(term, weight > 0) for term, weight in tree.terms(x))
        case Op.MUL:
            return bound(x.args[0]) * bound(x.args[1])
        case Op.FLOORDIV:
            return bound(x.args[0]) // bound(x.args[1], is_same_side=False)
        case Op.MOD:
            return bound(x.args[1]) - 1 if is_upper else 0
    if isinstance(limit := x.range.hi if is_upper else x.range.lo, int):
        return limit
    raise InexactError(f"no formula for the extent of {x} was found; give out_shape")


_Operator = Callable[["_Tracer", Any], "_Tracer"]


def _operators(
    build: Callable[[Int, Int], Int], cause: str = "", hazard: Callable[[Int], Int] = lambda _: 0
) -> tuple[_Operator, _Operator]:
    """Returns an operator and its reflected twin. `hazard` finds illegal right operands."""

    def applied(a: Any, b: Any, domain: Int) -> _Tracer:
        refuse_if(hazard(_value(b)), cause, domain)
        return _Tracer(build(_value(a), _value(b)), domain)

    return lambda a, b: applied(a, b, a.domain), lambda a, b: applied(b, a, a.domain)


def _refusal(cause: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise LayoutError(cause)

    return refuse


_DIVISOR = "a divisor can be zero or negative", lambda b: le(b, 0)
_SHIFT = "a shift count can be out of range", lambda b: tree.any_of(lt(b, 0), lt(tree.MAX_SHIFT, b))


class _Tracer:
    """A coordinate in a traced function. Unlike `Expr`, it refuses `==`, which could branch."""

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

    def __divmod__(self, other: Any) -> tuple[_Tracer, _Tracer]:
        return self // other, self % other

    def __neg__(self) -> _Tracer:
        return 0 - self

    def __invert__(self) -> _Tracer:
        return -1 - self

    __truediv__ = __rtruediv__ = _refusal("/ gives a float; write //")
    __pow__ = __rpow__ = _refusal("a power is not allowed; write the product, or 1 << n")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusal(
        "a Python function cannot branch on a coordinate, or use it as a plain number; give "
        "the lambda as text, where `if`, comparisons, min and max are allowed"
    )
    __bool__ = __abs__ = __index__ = __hash__ = __repr__ = __eq__


def _value(x: Any) -> Int:
    return x.value if isinstance(x, _Tracer) else integer(x, "a value in the map")


def traced(function: Callable[..., Any], shape: Shape) -> tuple[tuple[Expr, ...], Shape]:
    """Calls a function on unknown coordinates. Returns them, and its results in terms of them."""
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
    at = tuple(tree.index(f"[{name}]", extent) for name, extent in zip(names, shape, strict=True))
    domain = inside(at, shape)
    result = function(*(_Tracer(x, domain) for x in at))
    return at, tuple(map(_value, result if isinstance(result, Iterable) else [result]))
