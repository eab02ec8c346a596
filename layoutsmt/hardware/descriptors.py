"""TMA's tensor maps, and the matrix descriptors of wgmma (GMMA) and tcgen05 (UMMA).

This has their limits, swizzle modes and addressing. `docs/hardware.md` lists the sources.
"""

from typing import Literal, NamedTuple

from layoutsmt.expr.tree import Int, lt
from layoutsmt.layout.tirx.layouts import SwizzleLayout

Major = Literal["K", "MN"]

CHUNK_BYTES = 16
SWIZZLE_MODES_BYTES = (0, 32, 64, 128)
# What the 128-byte mode can keep together. Before Blackwell, and in other modes, it is a chunk.
ATOMS_BYTES = (CHUNK_BYTES, 32, 64)

# Limits of cuTensorMapEncodeTiled, and of the shared address of cp.async.bulk.tensor.
TMA_MAX_RANK = 5
TMA_MAX_BOX_EXTENT = 256
TMA_ALIGN_BYTES = 128
TMA_PADDED_ROW_ELEMENTS = 128

# One wgmma or tcgen05.mma reads 32 bytes along K, in core matrices of 8 rows by 16 bytes.
WGMMA_K_BYTES = 32
CORE_ROWS = 8
# CuTe also partitions a tile by other K steps: for sm_103's K = 96, and for a sparse MMA.
PARTITION_K_BYTES = (16, WGMMA_K_BYTES, 48, 64)
_WORDS, _HALVES, _BYTES = ("tf32", "f32"), ("f16", "bf16"), ("e4m3", "e5m2", "i8", "u8")
_PACKED, _PADDED = ("e2m1", "e2m1x2"), ("e2m1_padded", "e2m3_padded", "e3m2_padded")
WGMMA_DTYPES = {"K": _HALVES + _WORDS + _BYTES, "MN": _HALVES}
UMMA_DTYPES = {"K": WGMMA_DTYPES["K"] + _PACKED + _PADDED, "MN": WGMMA_DTYPES["K"] + _PADDED}
# A descriptor keeps bits 4 to 17 of its start, LBO and SBO.
DESCRIPTOR_LIMIT_BYTES = 1 << 18
# Bits 61 to 63, by the swizzle and its atom. wgmma has only the upper two.
_DESCRIPTOR_MODES = {(0, 16): 0, (128, 32): 1, (128, 16): 2, (64, 16): 4, (32, 16): 6}
_UMMA_VERSION = 1 << 46


def mode_swizzle(swizzle_bytes: int, atom_bytes: int = CHUNK_BYTES) -> SwizzleLayout:
    """Returns a mode's swizzle of absolute byte addresses, which XORs in the 128-byte line.

    That is `Swizzle<B, 4, 3>`, with B from 0 to 3, and `Swizzle<2, 5, 2>` for 32-byte atoms.
    """
    wider = ATOMS_BYTES.index(atom_bytes)
    return SwizzleLayout(4 + wider, SWIZZLE_MODES_BYTES.index(swizzle_bytes) - wider, 3 - wider)


def mode_text(swizzle_bytes: int, atom_bytes: int = CHUNK_BYTES) -> str:
    atoms = f" of {atom_bytes}-byte atoms" * (atom_bytes != CHUNK_BYTES)
    return f"the {swizzle_bytes}-byte swizzle{atoms}" if swizzle_bytes else "no swizzle"


class DescriptorOffset(NamedTuple):
    """An element is `within_bits` past `start + lbos * LBO + sbos * SBO`, before the swizzle."""

    within_bits: Int
    lbos: Int
    sbos: Int

    def leaves_row(self, swizzle_bytes: int, formed_byte: Int) -> Int:
        """Whether the element's run crosses into the swizzle's next row, to reach this byte."""
        if not swizzle_bytes:
            return 0
        return lt(formed_byte % swizzle_bytes, self.within_bits // 8 % swizzle_bytes)


def descriptor_walk(
    major: Major, swizzle_bytes: int, atom_bytes: int, element_bits: int, mn: Int, k: Int
) -> DescriptorOffset:
    """Finds element (mn, k) of one K step in the PTX ISA's canonical layouts."""
    row_bits = 8 * (swizzle_bytes or CHUNK_BYTES)
    # The swizzle of 32-byte atoms repeats after 4 rows.
    group_rows = CORE_ROWS * CHUNK_BYTES // atom_bytes
    row, column = (mn, k) if major == "K" else (k, mn)
    column_bits = column * element_bits
    within = row % group_rows * row_bits + column_bits % row_bits
    row_groups, panels = row // group_rows, column_bits // row_bits
    if major == "MN" and not swizzle_bytes:
        return DescriptorOffset(within, lbos=row_groups, sbos=panels)
    return DescriptorOffset(within, lbos=panels, sbos=row_groups)


def descriptor_bits(
    swizzle_bytes: int,
    lbo_bytes: int,
    sbo_bytes: int,
    atom_bytes: int = CHUNK_BYTES,
    *,
    is_umma: bool = False,
) -> int:
    """Encodes a descriptor with a base offset of 0. The caller adds the start in bits 0 to 13."""
    mode = _DESCRIPTOR_MODES[swizzle_bytes, atom_bytes] << 61 | _UMMA_VERSION * is_umma
    return mode | sbo_bytes >> 4 << 32 | lbo_bytes >> 4 << 16
