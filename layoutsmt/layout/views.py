"""numpy's views, each as a map from the view's coordinates to those of its parent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.expr.polynomial import exact_quotient, expanded
from layoutsmt.expr.tree import Int, any_of, floordiv, le, lt, mod, ne, product
from layoutsmt.layout.indexing import (
    Shape,
    constant,
    dimension,
    integer,
    integers,
    permutation,
    reindex,
    tuple_text,
)
from layoutsmt.layout.solver_checks import refuse_if
from layoutsmt.text import quote


class View(NamedTuple):
    shape: Shape
    source: Callable[[Shape], Sequence[Int]]


def listed(args: Sequence[Any]) -> Any:
    """Returns the list of arguments, whether the call was `f(2, 3)` or `f((2, 3))`."""
    return args[0] if len(args) == 1 and isinstance(args[0], Iterable) else args


def reshaped(shape: Shape, wanted: Any, given: Int) -> View:
    """Reshapes. One extent may be -1, which stands for whatever is left."""
    new, size = integers(wanted, "the shape"), product(shape)
    if new.count(-1) > 1:
        raise LayoutError("only one extent may be -1")
    known = _positive([extent for extent in new if extent != -1], given)
    rest = exact_quotient(size, product(known))
    new = tuple(
        (floordiv(size, product(known)) if rest is None else rest) if x == -1 else x for x in new
    )
    cause = f"the shape {tuple_text(wanted)} cannot hold exactly the {size} elements"
    refuse_if(ne(expanded(product(new) - size), 0), cause, given)
    return View(new, lambda at: reindex(at, new, shape))


def permuted(shape: Shape, dims: Any) -> View:
    order = permutation(dims, len(shape))
    return View(
        tuple(shape[dim] for dim in order),
        lambda at: [at[order.index(dim)] for dim in range(len(shape))],
    )


def region(shape: Shape, key: Any, given: Int) -> View:
    """Slices. As in TVM, an integer keeps its dimension, with the extent 1. Nothing is clipped."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gaps = [position for position, item in enumerate(keys) if item is Ellipsis] or [len(keys)]
    keys[gaps[0] : gaps[0] + 1] = []
    if len(gaps) > 1 or len(keys) > len(shape):
        raise LayoutError(f"give at most {len(shape)} indices, and at most one `...`")
    keys[gaps[0] : gaps[0]] = [slice(None)] * (len(shape) - len(keys))
    runs = [_slice(dim, extent, keys[dim], given) for dim, extent in enumerate(shape)]
    return View(
        tuple(run.length for run in runs),
        lambda at: [run.first + run.step * x for run, x in zip(runs, at, strict=True)],
    )


class _Slice(NamedTuple):
    first: Int
    step: int
    length: Int


def _slice(dim: int, extent: Int, key: Any, given: Int) -> _Slice:
    def position(value: Any, default: Int) -> Int:
        if value is None:
            return default
        if isinstance(x := integer(value, "an index"), int):
            return x + extent if x < 0 else x
        refuse_if(lt(x, 0), f"the index {x} can be negative, which only a constant may be", given)
        return x

    if not isinstance(key, slice):
        if key is None:
            raise LayoutError("None is not an index; use expand_dims to add a dimension")
        first = position(key, 0)
        return _checked(_Slice(first, 1, 1), first + 1, dim, extent, given)
    step = 1 if key.step is None else constant(key.step, "a step")
    if step == 0:
        raise LayoutError("a step cannot be 0")
    first = position(key.start, 0 if step > 0 else extent - 1)
    stop = position(key.stop, extent if step > 0 else -1)
    distance = expanded(stop - first if step > 0 else first - stop)
    run = _Slice(first, step, floordiv(distance + abs(step) - 1, abs(step)))
    return _checked(run, stop, dim, extent, given)


def _checked(run: _Slice, stop: Int, dim: int, extent: Int, given: Int) -> _Slice:
    is_outside = any_of(lt(run.first, 0), le(extent, run.first), lt(stop, -1), lt(extent, stop))
    refuse_if(is_outside, f"the region leaves dimension {dim}, whose extent is {extent}", given)
    refuse_if(le(run.length, 0), f"the region is empty in dimension {dim}", given)
    return run


def flipped(shape: Shape, axis: Any) -> View:
    dims = range(len(shape)) if axis is None else _dimensions(axis, len(shape))
    return View(shape, lambda at: [shape[d] - 1 - x if d in dims else x for d, x in enumerate(at)])


def squeezed(shape: Shape, axis: Any) -> Shape:
    units = [dim for dim, extent in enumerate(shape) if extent == 1]
    dims = units if axis is None else _dimensions(axis, len(shape))
    if not set(dims) <= set(units):
        raise LayoutError(f"only an extent of 1 can be squeezed out of {tuple_text(shape)}")
    return tuple(extent for dim, extent in enumerate(shape) if dim not in dims)


def with_units(shape: Shape, axis: Any) -> Shape:
    rank = len(shape) + len(_as_list(axis))
    dims, extents = _dimensions(axis, rank), iter(shape)
    return tuple(1 if dim in dims else next(extents) for dim in range(rank))


def broadcast(shape: Shape, wanted: Any, given: Int) -> View:
    new = _positive(integers(wanted, "the shape"), given)
    added = len(new) - len(shape)
    cause = f"{tuple_text(shape)} cannot be broadcast to {tuple_text(new)}"
    refuse_if(added < 0, cause)
    pairs = zip(shape, new[added:], strict=True)
    refuse_if(any_of(*(ne(old, extent) for old, extent in pairs if old != 1)), cause, given)
    return View(new, lambda at: [0 if e == 1 else at[added + d] for d, e in enumerate(shape)])


def repeated(shape: Shape, repeats: Any, axis: Any, given: Int) -> View:
    (count,), dim = _positive([integer(repeats, "repeats")], given), dimension(axis, len(shape))
    return View(
        tuple(expanded(extent * count) if d == dim else extent for d, extent in enumerate(shape)),
        lambda at: [floordiv(x, count) if d == dim else x for d, x in enumerate(at)],
    )


def tiled(shape: Shape, reps: Any, given: Int) -> View:
    counts = _positive(integers(reps, "reps"), given)
    added = max(len(counts) - len(shape), 0)
    pairs = zip((1,) * added + shape, (1,) * (len(shape) - len(counts)) + counts, strict=True)
    return View(
        tuple(expanded(extent * count) for extent, count in pairs),
        lambda at: list(map(mod, at[added:], shape)),
    )


def _positive(extents: Sequence[Int], given: Int) -> Shape:
    cause = f"{tuple_text(extents)} must all be positive"
    refuse_if(any_of(*(le(extent, 0) for extent in extents)), cause, given)
    return tuple(extents)


def _as_list(axis: Any) -> list[Any]:
    return list(axis) if isinstance(axis, tuple | list) else [axis]


def _dimensions(axis: Any, rank: int) -> list[int]:
    dims = [dimension(each, rank) for each in _as_list(axis)]
    if len(set(dims)) < len(dims):
        raise LayoutError(f"{quote(axis)} names a dimension twice")
    return dims
