"""Where wgmma and tcgen05 find an operand in shared memory (PTX ISA, "Canonical Layouts")."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.types import Addresses
from layoutsmt.sim.machine.tma import CHUNK_BYTES, swizzled

_BASE_OFFSET_BITS = 7 << 49
# The swizzle's span and its atom, in bytes, by bits 61 to 63. wgmma has the even modes.
SWIZZLE_MODES = {0: (0, 16), 1: (128, 32), 2: (128, 16), 4: (64, 16), 6: (32, 16)}


class MatrixDescriptor(NamedTuple):
    """The fields that both instructions have. LBO is `leading_bytes`, and SBO `stride_bytes`."""

    start: int
    leading_bytes: int
    stride_bytes: int
    swizzle_bytes: int
    atom_bytes: int

    @classmethod
    def of(cls, bits: int, mode: int, line: int) -> Self:
        # A base offset moves the swizzle's pattern. Triton sets it even where there is none.
        if mode and bits & _BASE_OFFSET_BITS:
            raise unsupported(line, f"the base offset in the descriptor {bits:#x}")
        start, leading, stride = ((bits >> at & 0x3FFF) * CHUNK_BYTES for at in (0, 16, 32))
        return cls(start, leading, stride, *SWIZZLE_MODES[mode])


@lru_cache(maxsize=4096)
def operand_chunks(
    descriptor: MatrixDescriptor, lines: range, chunks: range, *, k_major: bool
) -> Addresses:
    """Returns the addresses of some 16-byte chunks of each of some lines, line by line.

    A line runs along the major axis: it is one row of M or N if the operand is K-major, and else
    one value of K. The unit of every layout is a group of lines that lie one swizzle span apart.
    """
    start, leading, stride, swizzle_bytes, atom_bytes = descriptor
    line_bytes, group_lines = swizzle_bytes or CHUNK_BYTES, 8 * CHUNK_BYTES // atom_bytes
    group_step, span_step = (stride, leading) if k_major or swizzle_bytes else (leading, stride)
    group, within_group = np.divmod(np.array(lines)[:, None], group_lines)
    span, within_span = np.divmod(np.array(chunks) * CHUNK_BYTES, line_bytes)
    offsets = group * group_step + within_group * line_bytes + span * span_step + within_span
    return swizzled(start + offsets.ravel(), swizzle_bytes, atom_bytes)
