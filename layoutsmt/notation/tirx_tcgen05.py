"""The functions with which TIRx builds its layouts for tcgen05, under their names in TVM 0.27.

Each returns the layout, and the shape of the buffer that it is for.
"""

from collections.abc import Callable
from math import prod

from layoutsmt.errors import LayoutError, require, unknown_name
from layoutsmt.hardware.tcgen05 import (
    DATA_PATHS,
    SCALES_PER_CELL,
    TmemShape,
    data_path,
    data_path_iters,
    scale_iters,
)
from layoutsmt.hardware.tmem import QUARTER_LANES, TCOL, TLANE
from layoutsmt.layout import dtype as dtypes
from layoutsmt.layout.axis import MEMORY, Axis
from layoutsmt.layout.indexing import Shape, constant, integers, tuple_text
from layoutsmt.layout.tirx.canonical import without_units
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import TileLayout

_Shaped = tuple[TileLayout, Shape]
_CHUNK_ROWS, _CHUNK_BYTES = 128, 512


def _counts(*values: object) -> list[int]:
    return [constant(x, "each argument", least=1) for x in values]


def tmem_datapath_layout(datapath: str, rows: int, cols: int, sub_slab: int = 0) -> _Shaped:
    if datapath not in DATA_PATHS:
        raise unknown_name("data path", str(datapath), DATA_PATHS)
    rows, cols = _counts(rows, cols)
    own_rows, _ = DATA_PATHS[datapath]
    require(rows == own_rows, f"data path {datapath} has {own_rows} rows, not {rows}")
    halves = (0, 1) if datapath in "CF" else (0,)
    require(sub_slab in halves, "sub_slab is 0, or for the data paths C and F also 1")
    down, across = data_path_iters(datapath, cols)
    offset = {TLANE: sub_slab * QUARTER_LANES // 2}
    return TileLayout.from_iters(without_units(down + across), (), offset), (rows, cols)


def tmem_mma_operand_layout(
    operand: str,
    shape: Shape,
    dtype: str,
    *,
    m: int,
    cta_group: int,
    ws: bool = False,
    sparse: bool = False,
    group: Shape | None = None,
) -> _Shaped:
    """As in TVM, the shape is one block's, and TCol counts elements whatever their type."""
    dtypes.dtype(dtype)
    require(operand in ("A", "D"), "the operand is 'A' or 'D'")
    require(not sparse, "TVM has no layout for a sparse MMA")
    cta_group, m = _counts(cta_group, m)
    letter = data_path(cta_group, m, bool(ws))
    extents = tuple(_counts(*integers(shape, "the shape")))
    rows, parts = DATA_PATHS[letter]
    down, halves = Iter(rows, 1, TLANE), Iter(2, rows, TLANE)
    dims, replica = extents, list[Iter]()
    if group is not None:
        dims = (*extents[:1], *_counts(*integers(group, "the group")))
        is_whole = len(extents) == 2 and len(dims) == 4 and prod(dims) == prod(extents)
        require(is_whole, "a group is (segments, 2, columns), and splits the N of (M, N)")
    match operand, parts, dims:
        case "D", _, (height, columns):
            return tmem_datapath_layout(letter, height, columns)
        case _, 2, (2, height, columns):
            shard = [halves, down, Iter(columns, 1, TCOL)]
        case "D", 2, (height, 2, columns):
            shard = [down, halves, Iter(columns, 1, TCOL)]
        case "D", 2, (height, segments, 2, columns):
            shard = [down, Iter(segments, columns, TCOL), halves, Iter(columns, 1, TCOL)]
        case "A", _, (height, columns) if letter in "ABDF":
            shard, replica = [down, Iter(columns, 1, TCOL)], [halves] * (parts - 1)
        case _:
            raise LayoutError(f"data path {letter} has no {operand} of {tuple_text(dims)}")
    require(height == rows, f"data path {letter} has {rows} rows, not {height}")
    return TileLayout.from_iters(without_units(shard), replica), extents


def tcgen05_atom_layout(instr_shape: str, tensor_shape: Shape, dtype: str) -> _Shaped:
    rows, columns = _counts(*integers(tensor_shape, "the shape"))
    require(rows in (64, 128), f"a warpgroup has 64 or 128 rows, not {rows}")
    bits = dtypes.dtype(dtype).bits
    height, width = TmemShape(instr_shape, 1).tile(bits)
    along_m = min(rows // height, 4)
    repeats = columns * along_m // 4 // width
    layout = TmemShape(instr_shape, repeats).tiled((rows, columns), (along_m, 4 // along_m), bits)
    return layout, (rows, columns)


def wg_local_layout(cols: int, rows: int = 128) -> _Shaped:
    return TileLayout.from_iters([Iter(rows, 1, "tid_in_wg"), Iter(cols, 1)]), (rows, cols)


def sf_smem_layout(
    rows: int, sf_k: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> _Shaped:
    rows, sf_k, sf_per_mma = _counts(rows, sf_k, sf_per_mma)
    is_whole = not (rows % _CHUNK_ROWS or sf_k % SCALES_PER_CELL or SCALES_PER_CELL % sf_per_mma)
    require(is_whole, "rows is a multiple of 128, SF_K one of 4, and sf_per_mma is 1, 2 or 4")
    chunks = sf_k // SCALES_PER_CELL
    down = [Iter(rows // _CHUNK_ROWS, chunks * _CHUNK_BYTES), Iter(4, 4), Iter(QUARTER_LANES, 16)]
    across = [Iter(chunks, _CHUNK_BYTES), Iter(SCALES_PER_CELL, 1)]
    return _staged(down + across, [], (rows, sf_k), sf_reuse, pipe_depth, rows * sf_k, MEMORY)


def sf_tmem_layout(
    rows: int, sf_k: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> _Shaped:
    """As in TVM, a stage is one cell wide for each 32 rows, however many scales a row has."""
    rows, sf_k, sf_per_mma = _counts(rows, sf_k, sf_per_mma)
    cause = "sf_per_mma is 1, 2 or 4, and divides SF_K"
    require(not (sf_k % sf_per_mma or SCALES_PER_CELL % sf_per_mma), cause)
    down, replica = scale_iters(rows)
    per_cell, pitch = min(sf_k & -sf_k, SCALES_PER_CELL), rows // QUARTER_LANES * SCALES_PER_CELL
    across = [Iter(sf_k // per_cell, pitch, TCOL), Iter(per_cell, 1, TCOL)]
    return _staged(down + across, replica, (rows, sf_k), sf_reuse, pipe_depth, pitch, TCOL)


def _staged(
    shard: list[Iter],
    replica: list[Iter],
    tile: tuple[int, int],
    reuse: int,
    stages: int | None,
    pitch: int,
    axis: Axis,
) -> _Shaped:
    """Adds the stages before a tile of scales, and after it the K steps that share each scale."""
    shard = [*without_units([*shard, Iter(reuse, 0, axis)])]
    shape: Shape = tile[0], tile[1] * reuse
    if stages is not None:
        shard, shape = [Iter(stages, pitch, axis), *shard], (stages, *shape)
    return TileLayout.from_iters(shard, replica), shape


FACTORIES: dict[str, Callable[..., _Shaped]] = {
    function.__name__: function
    for function in (
        tmem_datapath_layout,
        tmem_mma_operand_layout,
        tcgen05_atom_layout,
        wg_local_layout,
        sf_smem_layout,
        sf_tmem_layout,
    )
}
DATA_PATH_FACTORIES = (tmem_datapath_layout.__name__, tmem_mma_operand_layout.__name__)
