"""The problem of copying an array into another order: out[f(i)] = x[i]."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from layoutsmt.codegen.global_access import magnitude
from layoutsmt.codegen.problem import Problem, check_shape, check_size, checked_dtype
from layoutsmt.cuda.plan import OUTPUT, DenseTensor, Operand
from layoutsmt.errors import InternalError, LayoutError, located
from layoutsmt.expr.printing import to_c, to_python
from layoutsmt.expr.tree import index
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.index_map.map import IndexMap, proved_map
from layoutsmt.layout.indexing import permutation, tuple_text
from layoutsmt.notation.lambdas import read_index_map
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.text import quote

# numpy 1 allows no more dimensions.
_MAX_RANK = 32
_MAX_MAGNITUDE = 2**56

_INTEGERS = tuple(f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64))
_DTYPES = ("f64", "f32", "f16", "bf16", "e4m3", "e5m2", *_INTEGERS)


@dataclass(frozen=True)
class Copy(Problem):
    """A copy between row-major arrays. `order` is numpy's `axes`, or an injective index map.

    `pad_bits` fill the elements of the output that the map does not reach.
    """

    family = "copy"

    shape: tuple[int, ...]
    dtype: DType
    order: tuple[int, ...] | IndexMap
    pad_bits: int = 0

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        dtype: str,
        axes: Sequence[int] | None = None,
        transform: str | None = None,
        pad_value: float | str | None = None,
    ) -> Self:
        if not isinstance(shape, list | tuple) or not 1 <= len(shape) <= _MAX_RANK:
            raise LayoutError(f"shape is {quote(shape)}; give from 1 to {_MAX_RANK} extents")
        check_shape(shape)
        extents, kind = tuple(shape), checked_dtype(dtype, _DTYPES)
        if transform is None:
            if pad_value is not None:
                raise LayoutError("a permutation has no padding; pad_value goes with a transform")
            return cls(extents, kind, _checked_axes(axes, len(extents)))
        if axes is not None:
            raise LayoutError("give axes or a transform, but not both")
        pad_bits = 0 if pad_value is None else _pad_bits(pad_value, kind)
        return cls(extents, kind, _checked_map(transform, extents), pad_bits)

    @property
    def out_shape(self) -> tuple[int, ...]:
        if isinstance(self.order, IndexMap):
            return self.order.constant_shape()
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def is_padded(self) -> bool:
        return prod(self.out_shape) > prod(self.shape)

    @property
    def pad_value(self) -> int | float:
        bits = np.array(self.pad_bits, f"u{self.dtype.bits // 8}")
        number = int if self.dtype.name in _INTEGERS else float
        return number(bits.view(numpy_dtype(self.dtype.name)))

    @property
    def transform(self) -> str | None:
        """The map as a lambda that reads back to it, and that holds none of the user's text."""
        if not isinstance(self.order, IndexMap):
            return None
        at = [index(f"i{dim}", extent) for dim, extent in enumerate(self.shape)]
        outputs = tuple_text(map(to_python, self.order(*at)))
        return f"lambda {', '.join(x.name for x in at)}: {outputs}"

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return (DenseTensor("x", self.shape, self.dtype),)

    @property
    def output(self) -> DenseTensor:
        return DenseTensor(OUTPUT, self.out_shape, self.dtype)

    def options(self) -> dict[str, Any]:
        keys: dict[str, Any] = {"shape": list(self.shape), "dtype": self.dtype.name}
        if not isinstance(self.order, IndexMap):
            return keys | {"axes": list(self.order)}
        # JSON has no NaN or infinity.
        pad = self.pad_value if math.isfinite(self.pad_value) else str(self.pad_value)
        return {**keys, "transform": self.transform, "pad_value": pad}

    def __str__(self) -> str:
        before, after = ("x".join(map(str, x)) for x in (self.shape, self.out_shape))
        how = "transformed" if self.transform else f"axes {self.order}"
        return f"copy {before} to {after} {self.dtype}, {how}"


def _checked_axes(axes: object, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(reversed(range(rank)))
    if not isinstance(axes, list | tuple) or any(type(axis) is not int for axis in axes):
        raise LayoutError(f"axes is {quote(axes)}; give a list of integers, such as [1, 0]")
    with located("axes"):
        return permutation(axes, rank)


def _checked_map(text: object, extents: tuple[int, ...]) -> IndexMap:
    if not isinstance(text, str):
        raise LayoutError(f"transform is {quote(text)}; give text, such as 'lambda i, j: (j, i)'")
    coordinates, outputs = read_index_map(text, extents, {})
    if not 1 <= len(outputs) <= _MAX_RANK:
        raise LayoutError(f"the transform gives {len(outputs)} coordinates, not 1 to {_MAX_RANK}")
    if magnitude(*outputs) > _MAX_MAGNITUDE:
        raise LayoutError("a value in the transform may pass 2^56, which a kernel cannot hold")
    try:
        to_c(sum(outputs))
    except InternalError:
        raise LayoutError(
            "the transform divides what may be negative by a coordinate; add a multiple of the "
            "divisor first"
        ) from None
    index_map = proved_map(extents, coordinates, outputs, None)
    check_size(prod(index_map.constant_shape()))
    return index_map


def _pad_bits(value: object, dtype: DType) -> int:
    """Encodes the padding. A float is rounded but must not overflow, and an integer must fit."""
    number, kind = _number(value), numpy_dtype(dtype.name).type
    if dtype.name in _INTEGERS:
        if number % 1 == 0 and np.iinfo(kind).min <= number <= np.iinfo(kind).max:
            return int(number) % (1 << dtype.bits)
    else:
        with suppress(OverflowError), np.errstate(all="ignore"):
            held = np.array(float(number)).astype(kind)
            if np.isfinite(held) or str(float(held)) == str(number):
                return int(held.view(f"u{dtype.bits // 8}"))
    raise LayoutError(f"{dtype} cannot hold the pad_value {quote(value)}")


def _number(value: object) -> int | float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return float(value)
    raise LayoutError(f"pad_value is {quote(value)}; use a number, inf, -inf or nan")
