"""Proves an index map."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from layoutsmt.expr.tree import Int
from layoutsmt.layout.buffer import Buffer
from layoutsmt.notation.lambdas import read_index_map
from layoutsmt.tasks.parse import checked_params
from layoutsmt.transform.index_map import IndexMap, proved_map
from layoutsmt.transform.partition import positive_shape
from layoutsmt.transform.tracing import traced


def layout_transform(
    shape: Sequence[Int] | Buffer,
    index_map: Callable[..., Any] | str,
    *,
    out_shape: Sequence[Int] | None = None,
    params: Mapping[str, Int] | None = None,
) -> IndexMap:
    """The map that a lambda, or its text, gives on the coordinates of `shape`.

    Raises `LayoutError`, with an example, unless it is injective and stays inside `out_shape`. That
    is the box around its image by default. `params` gives the names that text may use.
    """
    extents = positive_shape(shape)
    if isinstance(index_map, str):
        coordinates, outputs = read_index_map(index_map, extents, checked_params(params))
    else:
        coordinates, outputs = traced(index_map, extents)
    box = None if out_shape is None else positive_shape(out_shape)
    return proved_map(extents, coordinates, outputs, box)
