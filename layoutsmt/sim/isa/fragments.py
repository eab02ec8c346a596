"""How a warp's registers hold the matrices of mma and wgmma (PTX ISA, "Matrix Fragments").

Every fragment is made of blocks of 8 rows, listed down each column of blocks first. In a block,
lane 4g + t holds quarter t of row g. For an operand that is one register's worth of elements,
and for an accumulator it is two elements.
"""

from collections.abc import Sequence

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import DTYPES, Array, bit_width

# Tensor cores ignore the last 13 bits of a tf32's register.
_TF32_BITS = np.uint32(0xFFFFE000)


def element_bits(type_name: str) -> int:
    return 4 if type_name in ("s4", "u4") else bit_width(type_name)


def register_type(type_name: str) -> str:
    return "b64" if type_name == "f64" else "b32"


def operand_values(words: Array, type_name: str) -> Array:
    """Unpacks the elements along the last axis, into a type that multiplies them exactly."""
    if type_name == "tf32":
        return (words.view(np.uint32) & _TF32_BITS).view(np.float32)
    if type_name in ("s4", "u4"):
        pairs = words.view(DTYPES[f"{type_name[0]}8"])
        nibbles = np.stack([pairs << 4 >> 4, pairs >> 4], axis=-1)
        return nibbles.reshape(*pairs.shape[:-1], -1).astype(np.float64)
    is_wide = type_name in ("f64", "s8", "u8")
    return words.view(DTYPES[type_name]).astype(np.float64 if is_wide else np.float32)


def operand_matrix(registers: Sequence[Array], rows: int, type_name: str) -> Array:
    """Assembles A, or B transposed, from the registers of its fragment."""
    values = operand_values(np.array(registers), type_name)
    # From (block column, row, column in block).
    return values.reshape(-1, rows, values.shape[1] // 8).transpose(1, 0, 2).reshape(rows, -1)


def accumulator_registers(matrix: Array, type_name: str) -> Array:
    """Splits a matrix into accumulator registers, one to a row. Only f16 has two to a lane."""
    # From (block row, g, block column, t, pair) to (block column, block row, pair, g, t).
    blocks = matrix.reshape(len(matrix) // 8, 8, -1, 4, 2)
    if type_name == "f16":
        return blocks.transpose(2, 0, 1, 3, 4).reshape(-1, 2 * WARP_LANES)
    return blocks.transpose(2, 0, 4, 1, 3).reshape(-1, WARP_LANES)


def accumulate(products: Array, addends: Array, *, saturates: bool = False) -> Array:
    """Adds in the type of the addends. Integers wrap unless they saturate."""
    sums: Array = products + addends
    if addends.dtype.kind == "i":
        limits = np.iinfo(addends.dtype)
        sums = (sums.clip(limits.min, limits.max) if saturates else sums).astype(np.int64)
    return sums.astype(addends.dtype, copy=False)
