"""Triton's encodings of tensor memory, as layouts on `TLane` and `TCol`.

Each bit of a lane or a column stands for one bit of a coordinate, or for none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from layoutsmt.errors import LayoutError, require
from layoutsmt.hardware.tmem import CELL_BITS, QUARTER_LANES, TCOL, TLANE
from layoutsmt.layout.axis import AXES
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.layout.linear import log2, require_powers_of_two
from layoutsmt.layout.tirx.canonical import merged
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.notation.triton.fields import Fields, UnmodelledError
from layoutsmt.notation.triton.syntax import TMEM_KINDS, Attribute

# The dimension and the power of two that a bit stands for. None is a gap.
_Bit = tuple[int, int] | None
_M, _N = 0, 1
_SPLITS = ("CGALayout", "CTASplitM", "CTASplitN")
_BLOCK = AXES["cbx"]


def tmem_layout(attribute: Attribute, shape: Sequence[int], bits: int | None) -> TileLayout:
    """Lays out a tile, after at most one dimension of stages, which follow along the columns."""
    if len(shape) not in (2, 3):
        raise UnmodelledError("tensor memory is modelled for two dimensions, after any stages")
    require_powers_of_two(shape[-2:])
    is_scales = attribute.kind == TMEM_KINDS[1]
    if not (bits := bits or 8 * is_scales):
        raise LayoutError("a layout in tensor memory depends on the width; give the dtype")
    own = replace(attribute, fields=tuple(x for x in attribute.fields if x[0] not in _SPLITS))
    splits = _splits(attribute)
    rows, columns = (shape[dim - 2] >> splits.count(dim) for dim in (_M, _N))
    require(rows and columns, "CGALayout has more blocks than the shape has rows or columns")
    if is_scales:
        lanes, along = _scales(Fields(own, "blockRepOrder"), rows, columns, bits)
    else:
        keys = ("blockM", "blockN", "colStride", "unpacked", "twoCTAs", "fp4Padded")
        lanes, along = _tile(Fields(own, *keys), rows, columns, bits, splits)
    steps = {x: Iter(2, 1 << n, TLANE) for n, x in enumerate(lanes)}
    steps |= {x: Iter(2, 1 << n, TCOL) for n, x in enumerate(along)}
    replica = [Iter(4, QUARTER_LANES, TLANE)] * is_scales
    sizes = [rows, columns]
    for n, dim in enumerate(splits):
        if dim is None:
            replica.append(Iter(2, 1 << n, _BLOCK))
        else:
            steps[dim, sizes[dim]] = Iter(2, 1 << n, _BLOCK)
            sizes[dim] *= 2
    shard = [Iter(x, max(1 << len(along), CELL_BITS // bits), TCOL) for x in shape[:-2]]
    for dim, size in enumerate(sizes):
        shard += merged(steps[x] for x in reversed(_run(dim, 1, size))) or [Iter(1, 1, TCOL)]
    return TileLayout.from_iters(shard, replica)


def _splits(attribute: Attribute) -> list[int | None]:
    """Returns the dimension that each bit of a block's rank halves, or None if it makes a copy."""
    older = tuple(x for x in attribute.fields if x[0] in _SPLITS[1:])
    counts = Fields(replace(attribute, fields=older), *_SPLITS[1:])
    splits: list[int | None] = []
    for dim, key in zip((_M, _N), _SPLITS[1:], strict=True):
        splits += [dim] * (log2(counts.size(key)) if key in counts else 0)
    # The data path of such a pair has changed between releases.
    if splits and {("twoCTAs", "true"), ("blockM", 64)} <= set(attribute.fields):
        raise UnmodelledError("twoCTAs with 64 rows is modelled only with a CGALayout")
    keys = tuple(("bases", x) for key, x in attribute.fields if key == "CGALayout" and x)
    for basis in Fields(replace(attribute, fields=keys), "bases").bases("bases") if keys else ():
        known = {(0, 0): None, (1 << splits.count(_M), 0): _M, (0, 1 << splits.count(_N)): _N}
        if basis not in known:
            raise UnmodelledError("only a CGALayout whose bases rise in order is modelled")
        splits.append(known[basis[0], basis[1]])
    return splits


def _run(dim: int, first: int, end: int) -> list[_Bit]:
    """Lists the bits of a coordinate, from the one worth `first` to the last below `end`."""
    return [(dim, 1 << n) for n in range(log2(first), log2(end))]


def _tile(
    fields: Fields, rows: int, columns: int, bits: int, splits: Sequence[int | None]
) -> tuple[list[_Bit], list[_Bit]]:
    """Returns the bits of a lane and of a column. Blocks repeat along M first, and then along N."""
    block_m, block_n = fields.number("blockM", (64, 128)), min(fields.size("blockN"), columns)
    if rows < block_m:
        shape = tuple_text((rows, columns))
        raise LayoutError(f"blockM is {block_m}, but a block has only the shape {shape}")
    if "unpacked" in fields:  # Before Triton 3.5.
        require("colStride" not in fields, "give either colStride or unpacked, not both")
        stride = max(CELL_BITS // bits, 1) if fields.flag("unpacked") else 1
    else:
        stride = fields.size("colStride") << fields.flag("fp4Padded")
    require(
        stride * bits <= CELL_BITS, f"an element and its gap must fit a cell of {CELL_BITS} bits"
    )
    within, repeats = _run(_N, 1, block_n), _run(_M, block_m, rows) + _run(_N, block_n, columns)
    lanes = _run(_M, 1, block_m)
    if is_pair := fields.flag("twoCTAs"):
        require(splits[:1] == [_M], "twoCTAs needs a CGALayout that starts with [1, 0]")
    if block_m == 64 and is_pair:
        require(within, "with twoCTAs and 64 rows, blockN is at least 2")
        lanes.append(within.pop())
    elif block_m == 64:  # The next block takes the other half of each quarter.
        lanes.insert(4, repeats.pop(0) if repeats else None)
    gaps: list[_Bit] = [None] * log2(stride)
    return lanes, gaps + within + repeats


def _scales(fields: Fields, rows: int, count: int, bits: int) -> tuple[list[_Bit], list[_Bit]]:
    """A cell has 4 scales of a row, and the room for 64 rows is taken even by fewer."""
    require(bits == 8, f"scale factors have 8 bits, not {bits}")
    down, across = _run(_M, 64, rows), _run(_N, 4, count)
    if fields.word("blockRepOrder", ("mnThenK", "kThenMn")) == "kThenMn":
        down, across = down[:1] + across, down[1:]
    return _run(_M, 1, QUARTER_LANES), [*_run(_N, 1, 4), (_M, QUARTER_LANES), *down, *across]


def tmem_guesses(shape: Sequence[int]) -> Iterator[Attribute]:
    """Yields each encoding of one block that might lay out this shape."""
    widths = [shape[-1] >> n for n in range(shape[-1].bit_length())]
    for m, n, stride in product((128, 64), widths, (1, 2, 4)):
        yield Attribute(TMEM_KINDS[0], (("blockM", m), ("blockN", n), ("colStride", stride)))
    yield Attribute(TMEM_KINDS[1])
    yield Attribute(TMEM_KINDS[1], (("blockRepOrder", "kThenMn"),))
