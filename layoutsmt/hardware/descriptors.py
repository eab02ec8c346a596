"""TMA's tensor maps and wgmma's (GMMA) matrix descriptors: limits, swizzle modes, addressing.

`docs/hardware.md` lists the sources.
"""

from typing import Literal, NamedTuple

from layoutsmt.expr.tree import Int
from layoutsmt.layout.tirx.layouts import SwizzleLayout

Major = Literal["K", "MN"]

CHUNK_BYTES = 16
SWIZZLE_MODES_BYTES = (0, 32, 64, 128)

# Limits of cuTensorMapEncodeTiled, and of the shared address of cp.async.bulk.tensor.
TMA_MAX_RANK = 5
TMA_MAX_BOX_EXTENT = 256
TMA_ALIGN_BYTES = 128

# One wgmma reads 32 bytes along K, in core matrices of 8 rows by 16 bytes.
WGMMA_K_BYTES = 32
CORE_ROWS = 8
WGMMA_DTYPES = ("f16", "bf16", "tf32", "f32", "e4m3", "e5m2", "i8", "u8")
WGMMA_MN_MAJOR_DTYPES = ("f16", "bf16")
# A descriptor keeps bits 4 to 17 of its start, LBO and SBO.
DESCRIPTOR_LIMIT_BYTES = 1 << 18
_DESCRIPTOR_MODES = {0: 0, 128: 1, 64: 2, 32: 3}


def mode_swizzle(swizzle_bytes: int) -> SwizzleLayout:
    """Returns a mode's swizzle of absolute byte addresses: `Swizzle<B, 4, 3>`, B from 0 to 3."""
    return SwizzleLayout(4, SWIZZLE_MODES_BYTES.index(swizzle_bytes), 3)


class DescriptorOffset(NamedTuple):
    """An element is `within_bytes + lbos * LBO + sbos * SBO` past the start, before the swizzle."""

    within_bytes: Int
    lbos: Int
    sbos: Int


def descriptor_walk(
    major: Major, swizzle_bytes: int, element_bytes: int, mn: Int, k: Int
) -> DescriptorOffset:
    """Finds element (mn, k) of one K step in the PTX ISA's canonical layouts."""
    row_bytes = swizzle_bytes or CHUNK_BYTES
    row, column = (mn, k) if major == "K" else (k, mn)
    column_bytes = column * element_bytes
    within = row % CORE_ROWS * row_bytes + column_bytes % row_bytes
    row_groups, panels = row // CORE_ROWS, column_bytes // row_bytes
    if major == "MN" and not swizzle_bytes:
        return DescriptorOffset(within, lbos=row_groups, sbos=panels)
    return DescriptorOffset(within, lbos=panels, sbos=row_groups)


def descriptor_bits(swizzle_bytes: int, lbo_bytes: int, sbo_bytes: int) -> int:
    """Encodes a descriptor with a base offset of 0. The caller adds the start in bits 0 to 13."""
    return _DESCRIPTOR_MODES[swizzle_bytes] << 62 | sbo_bytes >> 4 << 32 | lbo_bytes >> 4 << 16
