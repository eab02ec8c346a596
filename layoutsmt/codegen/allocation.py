"""Places buffers in a block's dynamic shared memory."""

from math import prod

from layoutsmt.expr.tree import bounds
from layoutsmt.hardware.hopper import TMA_ALIGN_BYTES, mode_swizzle
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.iters import S
from layoutsmt.layout.placement import Layout
from layoutsmt.layout.swizzle import ComposeLayout
from layoutsmt.layout.tile import TileLayout
from layoutsmt.prove.subjects import Storage, Tma, Wgmma


def allocate(
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    *,
    after: Storage | None = None,
    swizzle_bytes: int = 0,
    padding_bytes: int = 0,
    tma: Tma | None = None,
    wgmma: Wgmma | None = None,
) -> Storage:
    """A row-major buffer at byte 0, or past `after`. Its swizzle is one of TMA's modes.

    Bases count from the start of dynamic shared memory. A kernel aligns that to the longest
    swizzle's period, so the banks and swizzles of absolute addresses are the same.
    """
    padded = (*shape[:-1], shape[-1] + 8 * padding_bytes // dtype.bits)
    strides = tuple(prod(padded[dim + 1 :]) for dim in range(len(shape)))
    tile = TileLayout(S[shape:strides])
    layout: Layout = tile
    align_bytes = TMA_ALIGN_BYTES
    if swizzle_bytes:
        swizzle = mode_swizzle(swizzle_bytes)
        layout, align_bytes = ComposeLayout(swizzle.rescaled(8, dtype.bits), tile), swizzle.size()
    base = -(-end_bytes(after) // align_bytes) * align_bytes if after else 0
    buffer = Buffer(shape, dtype, layout, base=base, swizzles_address=bool(swizzle_bytes))
    return Storage(name, buffer, capacity=prod(padded), tma=tma, wgmma=wgmma)


def end_bytes(storage: Storage) -> int:
    """The first byte past an allocated buffer."""
    buffer = storage.buffer
    return int(bounds(buffer.base + (storage.capacity or 0) * buffer.dtype.bits // 8).hi)
