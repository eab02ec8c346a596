"""Shapes and row-major indexing, on numbers and symbols alike, and checks of users' integers."""

import operator
from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

from layoutsmt.errors import LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.polynomial import from_sympy
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, floordiv, index, le, lt, mod, product
from layoutsmt.text import quote

Shape = tuple[Int, ...]


def symbol(name: str, min: int = 1, max: int | None = None) -> Expr:
    """Returns an integer from `min` to `max`, both included. A proof holds for each value."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise LayoutError(f"a symbol needs a name of letters and digits, not {quote(name)}")
    return tree.variable(name, constant(min, "min"), inf if max is None else constant(max, "max"))


def integer(value: Any, what: str) -> Int:
    """Converts a user's integer or symbol, also numpy's or sympy's. Floats and text are refused."""
    if isinstance(value, Expr):
        return value
    if hasattr(value, "free_symbols"):
        return from_sympy(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise LayoutError(f"{what} must be an integer, not {quote(value)}")
    return operator.index(value)


def integers(values: Any, what: str) -> Shape:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise LayoutError(f"{what} must be a list of integers, not {quote(values)}")
    return tuple(integer(value, f"each entry of {what}") for value in values)


def constant(value: Any, what: str, least: int | None = None) -> int:
    number = integer(value, what)
    if not isinstance(number, int):
        raise LayoutError(f"{what} must be a constant, not {quote(value)}")
    if least is not None and number < least:
        raise LayoutError(f"{what} must be at least {least}, not {quote(number)}")
    return number


def index_inside(indices: Any, shape: Shape) -> Shape:
    """Converts a user's coordinates, and refuses constants that are out of bounds."""
    at = integers(indices, "the indices")
    if len(at) != len(shape) or tree.inside(at, shape) == 0:
        raise LayoutError(f"{tuple_text(at)} is not inside the shape {tuple_text(shape)}")
    return at


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def is_empty(extents: Iterable[Int]) -> Int:
    return any_of(*(le(extent, 0) for extent in extents))


def dimension(value: Any, rank: int) -> int:
    """Checks the number of a dimension. As in numpy, a negative one counts from the end."""
    dim = constant(value, "a dimension")
    if not -rank <= dim < rank:
        raise LayoutError(f"there is no dimension {quote(dim)} among {rank}")
    return dim % rank


def permutation(values: Any, rank: int) -> tuple[int, ...]:
    order = tuple(dimension(value, rank) for value in integers(values, "the permutation"))
    if sorted(order) != list(range(rank)):
        raise LayoutError(f"{tuple_text(order)} must list each of 0 to {rank - 1} once")
    return order


def any_index(name: str, shape: Sequence[Int]) -> tuple[tuple[Expr, ...], Int]:
    """Returns unknown coordinates, and the condition that keeps them below symbolic extents.

    Their names have brackets, so they cannot clash with a name in a spec.
    """
    at = tuple(index(f"{name}[{dim}]", extent) for dim, extent in enumerate(shape))
    return at, all_of(*(lt(x, e) for x, e in zip(at, shape, strict=True) if isinstance(e, Expr)))


def flatten(at: Sequence[Int], shape: Sequence[Int]) -> Int:
    flat: Int = 0
    for x, extent in zip(at, shape, strict=True):
        flat = flat * extent + x
    return flat


def unflatten(flat: Int, shape: Sequence[Int]) -> Shape:
    """Splits a flat index. The leading digit is not reduced, so one past the end extrapolates."""
    digits = []
    for extent in reversed(shape[1:]):
        digits.append(mod(flat, extent))
        flat = floordiv(flat, extent)
    return (flat, *reversed(digits)) if shape else ()


def reindex(at: Sequence[Int], shape: Sequence[Int], new_shape: Sequence[Int]) -> Shape:
    """Converts the coordinates `at` in `shape` to those of the same element in `new_shape`.

    Runs of dimensions with equal products are handled apart. That spares the solver divisions,
    which it cannot undo when an extent is a symbol.
    """
    for count in range(1, len(shape)):
        for new_count in range(1, len(new_shape)):
            if product(shape[:count]) == product(new_shape[:new_count]):
                head = unflatten(flatten(at[:count], shape[:count]), new_shape[:new_count])
                return head + reindex(at[count:], shape[count:], new_shape[new_count:])
    return unflatten(flatten(at, shape), new_shape)


def own_coordinates(coords: Sequence[Int], shape: Sequence[Int] | None, own: Shape) -> Shape:
    """Converts the arguments of a layout's `apply` to coordinates in its `own` extents."""
    at = integers(coords, "the coordinates")
    if shape is None and len(at) == 1:
        return unflatten(at[0], own)
    shape = own if shape is None else integers(shape, "the shape")
    if len(at) != len(shape):
        raise LayoutError(f"expected {len(shape)} coordinates, not {len(at)}")
    return at if shape == own else reindex(at, shape, own)


def dense_strides(shape: Sequence[Int]) -> Shape:
    return tuple(product(shape[dim + 1 :]) for dim in range(len(shape)))


def tuple_text(values: Iterable[object]) -> str:
    return f"({', '.join(map(str, values))})"
