"""`IndexMap`: an injective map from the coordinates of one shape into those of another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.expr.arrays import evaluate
from layoutsmt.expr.logic import all_of, any_of, eq, inside, le, lt, negate, same
from layoutsmt.expr.tree import Expr, Int, variable
from layoutsmt.expr.walk import substitute, variables
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.facts import example, refuse
from layoutsmt.layout.function import lambda_names
from layoutsmt.layout.indexing import Shape, any_index, integers, tuple_text
from layoutsmt.layout.views import View
from layoutsmt.solver.model import Model
from layoutsmt.transform.box import extent_of
from layoutsmt.transform.inversion import solved


@dataclass(frozen=True, repr=False)
class IndexMap:
    """What `layout_transform` returns. The places of `shape` that it misses are its padding."""

    input_shape: Shape
    shape: Shape
    _coordinates: tuple[Expr, ...]
    _outputs: Shape

    def __call__(self, *indices: Int) -> Shape:
        return self._image(_index(indices, self.input_shape))

    def _image(self, at: Sequence[Int]) -> Shape:
        values = dict(zip(self._coordinates, at, strict=True))
        return tuple(substitute(x, values) for x in self._outputs)

    def inverse(self, *indices: Int) -> Shape | None:
        """The input that lands here; None on padding. Symbols give a formula, valid off it."""
        place = _index(indices, self.shape)
        if variables(*place) or self._symbols:
            return None if self.is_padding(*place) == 1 else self._preimage(place)
        lands = all_of(inside(self._coordinates, self.input_shape), same(self._outputs, place))
        model = example(lands, "an element lands there")
        return model.each(self._coordinates) if model else None

    def is_padding(self, *indices: Int) -> Int:
        """Whether no input lands here. Symbols give the condition as a formula."""
        place = _index(indices, self.shape)
        if not (variables(*place) or self._symbols):
            return self.inverse(*place) is None
        return substitute(self._padding, dict(zip(self._place, place, strict=True)))

    def apply(self, array: ArrayLike, pad_value: Any = 0) -> NDArray[Any]:
        """A new array y with y[self(*i)] = array[i], and `pad_value` elsewhere."""
        values = np.asarray(array)
        pad = np.asarray(pad_value)
        with np.errstate(invalid="ignore"):
            if values.dtype.kind in "biu" and pad.astype(values.dtype) != pad:
                raise LayoutError(f"an array of {values.dtype} cannot hold the pad_value {pad}")
        result = np.full(self.constant_shape(), pad_value, values.dtype)
        result[self.places(values.shape)] = values
        return result

    def view(self, buffer: Buffer) -> Buffer:
        """The input's elements, where a buffer of the output's shape keeps them."""
        cause = f"expected a buffer of the shape {tuple_text(self.shape)}"
        refuse(not isinstance(buffer, Buffer) or len(buffer.shape) != len(self.shape), cause)
        refuse(negate(same(buffer.shape, self.shape)), cause, buffer.given)
        return buffer.through(View(self.input_shape, self._image))

    def constant_shape(self) -> tuple[int, ...]:
        if self._symbols:
            raise LayoutError("arrays need a map with no symbols")
        return tuple(extent for extent in self.shape if isinstance(extent, int))

    def places(self, input_shape: Sequence[int]) -> tuple[NDArray[np.int64], ...]:
        """numpy's index arrays, which give each input's place."""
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

    def _preimage(self, place: Sequence[Int]) -> Shape:
        values = dict(zip(self._place, place, strict=True))
        return tuple(substitute(x, values) for x in self._inverse)

    @cached_property
    def _inverse(self) -> list[Int]:
        guess = solved(self._coordinates, self._outputs, self._place)
        values = dict(zip(self._place, self._outputs, strict=True))
        domain = inside(self._coordinates, self.input_shape)
        for x, formula in zip(self._coordinates, guess, strict=True):
            is_wrong = all_of(domain, negate(eq(substitute(formula, values), x)))
            if example(is_wrong, "the inverse is wrong"):
                raise InexactError(
                    "no formula for the inverse was found; give numbers for every symbol"
                )
        return guess

    @cached_property
    def _padding(self) -> Int:
        """The inverse leaves the input's shape there, or leads to an input that lands elsewhere."""
        faults = [
            *(lt(x, 0) for x in self._inverse),
            *map(le, self.input_shape, self._inverse),
            *(
                negate(eq(a, b))
                for a, b in zip(self._image(self._inverse), self._place, strict=True)
            ),
        ]
        needed: Int = 0
        for fault in faults:
            if example(all_of(inside(self._place, self.shape), negate(needed), fault), "it pads"):
                needed = any_of(needed, fault)
        return needed

    def __repr__(self) -> str:
        names = lambda_names(self._coordinates, self._outputs)
        outputs = tuple_text(substitute(x, names) for x in self._outputs)
        return (
            f"IndexMap(lambda {', '.join(x.name for x in names.values())}: {outputs}, "
            f"from {tuple_text(self.input_shape)} into {tuple_text(self.shape)})"
        )


def proved_map(
    input_shape: Shape, coordinates: tuple[Expr, ...], outputs: Shape, shape: Shape | None
) -> IndexMap:
    """Raises unless z3 proves the map injective, and inside `shape` or else a box around it."""
    domain = inside(coordinates, input_shape)
    if shape is None:
        extents = dict(zip(coordinates, input_shape, strict=True))
        shape = tuple(extent_of(x, extents, domain) for x in outputs)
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
    twins = tuple(variable(f"{x.name}'", *x.range) for x in coordinates)
    collide = all_of(domain, inside(twins, input_shape), same(outputs, result._image(twins)))
    differ = negate(same(coordinates, twins))
    if model := example(all_of(collide, differ), "the map is not injective", order + twins):
        raise LayoutError(
            f"the map is not injective: {with_symbols(model, result._symbols)}"
            f"{text(model, coordinates)} and {text(model, twins)} both map to "
            + text(model, outputs)
        )
    return result


def with_symbols(model: Model, symbols: Sequence[Expr]) -> str:
    return "".join(f"with {x.name} = {model(x)}, " for x in symbols)


def _index(indices: Sequence[Int], shape: Shape) -> Shape:
    at = integers(indices, "the indices")
    if len(at) != len(shape) or inside(at, shape) == 0:
        raise LayoutError(f"{tuple_text(at)} is not inside the shape {tuple_text(shape)}")
    return at
