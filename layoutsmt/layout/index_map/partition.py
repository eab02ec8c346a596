"""`Partition`: maps from several arrays into one, proved to cover it exactly once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layoutsmt.errors import LayoutError
from layoutsmt.expr.polynomial import expanded
from layoutsmt.expr.tree import Int, all_of, any_of, bounds, ne, negate, product, same, variables
from layoutsmt.layout import indexing
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.index_map.map import IndexMap, proved_map, with_symbols
from layoutsmt.layout.indexing import Shape, any_index, constant, dimension, integers, tuple_text
from layoutsmt.layout.solver_checks import example, refuse_if
from layoutsmt.text import quote

_MAX_PIECES = 256


@dataclass(frozen=True, slots=True, init=False)
class Partition:
    """Index maps into one shape. They are injective and disjoint, and their sizes add up to it."""

    pieces: tuple[IndexMap, ...]

    def __init__(self, pieces: Iterable[IndexMap]) -> None:
        object.__setattr__(self, "pieces", tuple(pieces))
        _require_count(len(self.pieces))
        for piece in self.pieces:
            if not isinstance(piece, IndexMap):
                raise LayoutError(f"expected what layout_transform returns, not {quote(piece)}")
            _require_same(piece.shape, self.shape, "the pieces need one out_shape")
        self._require_disjoint()
        total = sum(product(piece.input_shape) for piece in self.pieces)
        size = expanded(product(self.shape))
        cause = f"the pieces cover only {expanded(total)} of the {size} elements"
        refuse_if(ne(expanded(total - size), 0), cause)

    def _require_disjoint(self) -> None:
        unknowns = [any_index(f"piece {k}", p.input_shape) for k, p in enumerate(self.pieces)]
        places = [piece(*at) for piece, (at, _) in zip(self.pieces, unknowns, strict=True)]
        meetings = {
            (j, k): all_of(unknowns[j][1], unknowns[k][1], same(places[j], places[k]))
            for j, k in combinations(range(len(places)), 2)
            if all(map(_may_equal, places[j], places[k]))
        }
        if model := example(any_of(*meetings.values()), "two pieces meet"):
            j, k = next(pair for pair, meet in meetings.items() if model(meet))
            raise LayoutError(
                f"{with_symbols(model, variables(*self.shape))}pieces {j} and {k} both cover "
                + tuple_text(model.each(places[j]))
            )

    @property
    def shape(self) -> Shape:
        return self.pieces[0].shape

    def source(self, *indices: int) -> tuple[int, Shape]:
        """Returns the piece that holds an element of the whole, and its coordinates there."""
        at = [constant(x, "an index") for x in indices]
        self.pieces[0].constant_shape()
        sources = ((k, piece.inverse(*at)) for k, piece in enumerate(self.pieces))
        return next((k, found) for k, found in sources if found is not None)

    def join(self, arrays: Sequence[ArrayLike]) -> NDArray[Any]:
        parts = [np.asarray(array) for array in arrays]
        if len(parts) != len(self.pieces):
            raise LayoutError(f"expected {len(self.pieces)} arrays, not {len(parts)}")
        whole = np.empty(self.pieces[0].constant_shape(), np.result_type(*parts))
        for piece, part in zip(self.pieces, parts, strict=True):
            whole[piece.places(part.shape)] = part
        return whole

    def views(self, buffer: Buffer) -> tuple[Buffer, ...]:
        """Returns each piece as a view of a buffer that holds the whole."""
        return tuple(piece.view(buffer) for piece in self.pieces)


def concat(shapes: Iterable[Sequence[Int] | Buffer], axis: int = 0) -> Partition:
    """Places arrays of these shapes one after another along `axis`."""
    parts = _shapes(shapes)
    dim = dimension(axis, len(parts[0]))
    cause = f"the shapes may differ only in dimension {dim}"
    for part in parts:
        _require_same(_with(part, dim, 0), _with(parts[0], dim, 0), cause)
    *starts, end = accumulate((part[dim] for part in parts), initial=0)
    whole = _with(parts[0], dim, expanded(end))
    pieces = []
    for part, start in zip(parts, starts, strict=True):
        at = any_index("at", part)[0]
        pieces.append(proved_map(part, at, _with(at, dim, start + at[dim]), whole))
    return Partition(pieces)


def stack(shapes: Iterable[Sequence[Int] | Buffer], axis: int = 0) -> Partition:
    """Places arrays of one shape along a new dimension at `axis`."""
    first, *_ = parts = _shapes(shapes)
    for part in parts:
        _require_same(part, first, "the shapes must all be the same")
    dim, at = dimension(axis, len(first) + 1), any_index("at", first)[0]
    whole = (*first[:dim], len(parts), *first[dim:])
    outputs: list[Shape] = [(*at[:dim], k, *at[dim:]) for k in range(len(parts))]
    return Partition(proved_map(first, at, each, whole) for each in outputs)


def split(
    shape: Sequence[Int] | Buffer, indices_or_sections: int | Sequence[Int], axis: int = 0
) -> Partition:
    """Splits as numpy does: into so many equal pieces, or at these positions."""
    (whole,) = _shapes([shape])
    extent = whole[dim := dimension(axis, len(whole))]
    if isinstance(indices_or_sections, Iterable):
        cuts = integers(indices_or_sections, "the positions")
        cuts = tuple(x + extent if isinstance(x, int) and x < 0 else x for x in cuts)
        lengths = [expanded(end - begin) for begin, end in pairwise([0, *cuts, extent])]
    else:
        _require_count(count := constant(indices_or_sections, "the number of pieces"))
        refuse_if(ne(extent % count, 0), f"{count} does not divide the extent {extent}")
        lengths = [extent // count] * count
    return concat([_with(whole, dim, length) for length in lengths], dim)


def positive_shape(shape: Sequence[Int] | Buffer) -> Shape:
    """Reads a shape and refuses an empty one, about which every claim would be true."""
    extents = integers(getattr(shape, "shape", shape), "a shape")
    refuse_if(indexing.is_empty(extents), f"the extents of {tuple_text(extents)} must be positive")
    return extents


def _may_equal(a: Int, b: Int) -> bool:
    """Compares intervals first, as z3 would take minutes over thousands of far-apart pairs."""
    return bounds(a).lo <= bounds(b).hi and bounds(b).lo <= bounds(a).hi


def _shapes(shapes: Iterable[Sequence[Int] | Buffer]) -> list[Shape]:
    if not isinstance(shapes, Iterable):
        raise LayoutError(f"expected a list of shapes or buffers, not {quote(shapes)}")
    parts = list(map(positive_shape, shapes))
    _require_count(len(parts))
    return parts


def _with(shape: Sequence[Int], dim: int, value: Int) -> Shape:
    return (*shape[:dim], value, *shape[dim + 1 :])


def _require_count(count: int) -> None:
    if not 1 <= count <= _MAX_PIECES:
        raise LayoutError(f"a partition has 1 to {_MAX_PIECES} pieces, not {quote(count)}")


def _require_same(a: Shape, b: Shape, cause: str) -> None:
    refuse_if(len(a) != len(b) or negate(same(a, b)), cause)
