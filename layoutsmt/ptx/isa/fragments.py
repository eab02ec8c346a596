"""How a warp's registers hold the matrices of mma and wgmma (PTX ISA, "Matrix Fragments").

Every fragment is made of 8x8 blocks. In each, lane 4g + t holds row g, columns 2t and 2t + 1:
as the halves of one register for 16-bit values, or as two registers for f32. A matrix of 16 rows
lists its blocks down each column of blocks first.
"""

from collections.abc import Sequence

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.scalars import DTYPES, Array


def operand_matrix(registers: Sequence[Array], rows: int, type_name: str) -> Array:
    """A as 16 rows, or B transposed as 8 rows, in f32."""
    values = np.array(registers).view(DTYPES[type_name]).astype(np.float32)
    # From (block column, row, column in block).
    return values.reshape(-1, rows, 8).transpose(1, 0, 2).reshape(rows, -1)


def accumulator_registers(matrix: Array) -> Array:
    """The registers, one to a row, that hold a 16-row matrix of f32."""
    # From (block row, g, block column, t, pair) to (block column, block row, pair, g, t).
    return matrix.reshape(2, 8, -1, 4, 2).transpose(2, 0, 4, 1, 3).reshape(-1, WARP_LANES)
