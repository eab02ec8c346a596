"""Where a wgmma matrix descriptor says its operand lies (PTX ISA, "Matrix Descriptor Format")."""

from functools import lru_cache

import numpy as np

from layoutsmt.ptx.scalars import Addresses
from layoutsmt.ptx.swizzle import CHUNK_BYTES, swizzled

DEPTH = 16
CHUNK_ELEMENTS = 8
BASE_OFFSET_BITS = 7 << 49
_SWIZZLE_BYTES_BY_MODE = (0, 128, 64, 32)


@lru_cache(maxsize=1024)
def operand_chunks(descriptor: int, first: int, count: int, k_major: bool) -> Addresses:
    """The 16-byte chunks that hold rows `first` to `first + count` of M or N, for 16 values of K.

    In order, they spell the operand with shape (count, 16) if it is K-major, else (16, count).
    The unit of every layout is 8 lines that lie one swizzle span apart. A line runs along the
    major axis.
    """
    start, leading, stride = ((descriptor >> at & 0x3FFF) * CHUNK_BYTES for at in (0, 16, 32))
    swizzle_bytes = _SWIZZLE_BYTES_BY_MODE[descriptor >> 62]
    line_bytes = swizzle_bytes or CHUNK_BYTES
    if k_major:
        line = np.arange(first, first + count)[:, None]
        chunk = np.arange(DEPTH // CHUNK_ELEMENTS)
        group_step, span_step = stride, leading
    else:
        line = np.arange(DEPTH)[:, None]
        chunk = np.arange(first // CHUNK_ELEMENTS, (first + count) // CHUNK_ELEMENTS)
        group_step, span_step = (stride, leading) if swizzle_bytes else (leading, stride)
    span, within_span = np.divmod(chunk * CHUNK_BYTES, line_bytes)
    offsets = line // 8 * group_step + line % 8 * line_bytes + span * span_step + within_span
    return swizzled(start + offsets.ravel(), swizzle_bytes)
