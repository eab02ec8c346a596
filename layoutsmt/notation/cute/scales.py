"""Restates CUTLASS's layouts of scale factors, which are indexed by the elements that they scale.

>>> restated(Layout(((32, 4), (16, 4)), ((16, 4), (0, 1))), 16, has_replicas=False)
ScaleLayout(layout=TileLayout(S[(4, 32, 4):(4, 16, 1)]), shape=(128, 4), mma_tile=None)
"""

from typing import NamedTuple

from layoutsmt.errors import require
from layoutsmt.expr.tree import Int, product
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.cute.layout import Layout, leaves
from layoutsmt.layout.indexing import Shape
from layoutsmt.layout.tirx.canonical import without_units
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import TileLayout


class ScaleLayout(NamedTuple):
    """`mma_tile` is the rows and scales that the text gives one MMA, if it is partitioned."""

    layout: TileLayout
    shape: Shape
    mma_tile: tuple[Int, Int] | None


def restated(layout: Layout, vector: int, has_replicas: bool) -> ScaleLayout | None:
    """Returns the layout on (stages..., rows, scales), or None if it is not one of CUTLASS's.

    Those are (rows, K, stages...), or ((rows, K) of one MMA, MMAs along the rows, along K,
    stages...). K starts with the `vector` of elements that share a scale. In tensor memory, one
    MMA's rows end with their replicas.
    """
    if layout.swizzle or len(modes := layout.modes) < 2:
        return None
    replica: list[Iter] = []
    mma_tile = None
    tile = [_iters(mode) for mode in modes[0].modes]
    if len(modes) > 2 and len(tile) == 2 and _is_broadcast(tile[1][0]):
        rows, along_k = tile
        if has_replicas and len(rows) > 1:
            replica.append(rows.pop())
        mma_tile = _size(rows), _size(along_k) // vector
        rows, along_k, stages = rows + _iters(modes[1]), along_k + _iters(modes[2]), modes[3:]
    else:
        rows, along_k, stages = _iters(modes[0]), _iters(modes[1]), modes[2:]
    if not _is_broadcast(shared := along_k[0]):
        return None
    cause = f"{shared.extent} elements share a scale in this layout, but {vector} do in the format"
    require(shared.extent % vector == 0, cause)
    along_k[0] = Iter(shared.extent // vector, 0)
    dims = [*map(_iters, stages), rows, along_k]
    shard = without_units(it for dim in dims for it in reversed(dim))
    flat = TileLayout.from_iters(shard, without_units(replica), {MEMORY: layout.offset})
    return ScaleLayout(flat, tuple(map(_size, dims)), mma_tile)


def _size(iters: list[Iter]) -> Int:
    return product(it.extent for it in iters)


def _iters(mode: Layout) -> list[Iter]:
    """Lists a mode's iters, the fastest first."""
    return list(map(Iter, leaves(mode.shape), leaves(mode.stride)))


def _is_broadcast(it: Iter) -> bool:
    return it.stride == 0 and isinstance(it.extent, int) and it.extent > 1
