"""numpy's views, each as a map from the view's coordinates to those of its parent."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.expr.polynomial import exact_quotient, expanded
from layoutsmt.expr.tree import Int, any_of, floordiv, le, lt, mod, ne, product
from layoutsmt.layout import indexing
from layoutsmt.layout.indexing import Shape, as_tuple, dimension, integer, integers, tuple_text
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
    return View(new, lambda at: indexing.reindex(at, new, shape))


def permuted(shape: Shape, dims: Any) -> View:
    order = indexing.permutation(dims, len(shape))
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
        tuple(length for _, _, length in runs),
        lambda at: [first + step * x for (first, step, _), x in zip(runs, at, strict=True)],
    )


def _slice(dim: int, extent: Int, key: Any, given: Int) -> tuple[Int, int, Int]:
    """Returns the first index, the step and the length that `key` selects in one dimension."""

    def position(value: Any, default: Int) -> Int:
        if value is None:
            return default
        if isinstance(x := integer(value, "an index"), int):
            return x + extent if x < 0 else x
        refuse_if(lt(x, 0), f"the index {x} can be negative, which only a constant may be", given)
        return x

    if key is None:
        raise LayoutError("None is not an index; use expand_dims to add a dimension")
    if not isinstance(key, slice):
        first = position(key, 0)
        step, stop = 1, first + 1
    else:
        step = 1 if key.step is None else indexing.constant(key.step, "a step")
        if step == 0:
            raise LayoutError("a step cannot be 0")
        first = position(key.start, 0 if step > 0 else extent - 1)
        stop = position(key.stop, extent if step > 0 else -1)
    distance = expanded(stop - first if step > 0 else first - stop)
    length = floordiv(distance + abs(step) - 1, abs(step))
    is_outside = any_of(lt(first, 0), le(extent, first), lt(stop, -1), lt(extent, stop))
    refuse_if(is_outside, f"the region leaves dimension {dim}, whose extent is {extent}", given)
    refuse_if(le(length, 0), f"the region is empty in dimension {dim}", given)
    return first, step, length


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
    rank = len(shape) + len(as_tuple(axis))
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
    refuse_if(indexing.is_empty(extents), f"{tuple_text(extents)} must all be positive", given)
    return tuple(extents)


def _dimensions(axis: Any, rank: int) -> list[int]:
    dims = [dimension(each, rank) for each in as_tuple(axis)]
    if len(set(dims)) < len(dims):
        raise LayoutError(f"{quote(axis)} names a dimension twice")
    return dims
