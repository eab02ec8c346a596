"""How a warp's registers hold the matrices of mma and wgmma (PTX ISA, "Matrix Fragments").

Every fragment is made of blocks of 8 rows, listed down each column of blocks first. In a block,
lane 4g + t holds quarter t of row g. For an operand that is one register's worth of elements,
and for an accumulator it is two elements.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import DTYPES, Array, bit_width
from layoutsmt.sim.isa import narrow_floats
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.machine.hierarchy import Warp

# Tensor cores ignore the last 13 bits of a tf32's register.
_TF32_BITS = np.uint32(0xFFFFE000)
# The kinds that mix fp4 with wider types hold it in the middle of a byte.
PADDED_FP4 = "padded e2m1"
_CONTAINER_BITS = {"s4": 4, "u4": 4, "b1": 1, "e2m1": 4}
_CONTAINER_BITS |= dict.fromkeys((PADDED_FP4, "e2m3", "e3m2", "ue8m0"), 8)


def element_bits(type_name: str) -> int:
    return _CONTAINER_BITS.get(type_name) or bit_width(type_name)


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
    if type_name == "b1":
        return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").astype(np.float64)
    if type_name == "f16":
        return _halves().take(words.view(np.uint16))
    if type_name in ("e4m3", "e5m2", "e2m3", "e3m2"):
        return narrow_floats.decode(type_name, words.view(np.uint8))
    if type_name in ("e2m1", PADDED_FP4):
        held = words.view(np.uint8)
        codes: Array = held >> 2 if type_name == PADDED_FP4 else narrow_floats.nibbles(held)
        return narrow_floats.decode("e2m1", codes)
    is_wide = type_name in ("f64", "s8", "u8")
    return words.view(DTYPES[type_name]).astype(np.float64 if is_wide else np.float32)


@cache
def _halves() -> Array:
    """A table of every f16, which is several times as quick as numpy's conversion."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def operand_matrix(registers: Sequence[Array], rows: int, type_name: str) -> Array:
    """Assembles each warp's A, or B transposed, from the registers of its fragment."""
    # From (block column, block row, warp, row in block, quarter).
    words = np.array(registers).reshape(-1, rows // 8, len(registers[0]) // WARP_LANES, 8, 4)
    quarters = words.view(f"V{4 * words.itemsize}").transpose(2, 1, 3, 0, 4)
    matrices = np.ascontiguousarray(quarters).view(words.dtype)
    return operand_values(matrices.reshape(len(matrices), rows, -1), type_name)


def multiplier(opcode: Opcode) -> Callable[[Array, Array], Array]:
    """Returns A times B, which on bits is `.and.popc`. `.xor.popc` counts those that differ."""
    return (lambda a, b: a @ (1 - b) + (1 - a) @ b) if opcode.has("xor") else np.matmul


def is_sparse(opcode: Opcode) -> bool:
    return opcode.has("sp", "sp::ordered_metadata")


def spreader(
    op: Operands, sparsity: Sequence[Operand], type_name: str
) -> Callable[[Warp, Array], Array]:
    """Decodes the metadata and the selector, if there are any, into what makes A dense."""
    if not sparsity:
        return lambda warp, matrix: matrix
    read = op.vector_reader(sparsity[0], 1, "b32")
    selector = op.integer(sparsity[1], (0, 1) if element_bits(type_name) >= 16 else (0,))
    return lambda warp, stored: _dense_matrix(stored[0], read(warp)[0], selector, type_name)[None]


def _dense_matrix(stored: Array, metadata: Array, selector: int, type_name: str) -> Array:
    """Spreads a sparse A of 16 rows over twice its columns (PTX ISA, "Sparse matrix storage").

    Each 4 bits of metadata place 2 units among 4. A unit is an element, but a pair of 4-bit ones,
    and half of a tf32. Which lane holds which bits is as in CuTe's `ELayout_64x32` and `_64x64`.
    """
    groups = metadata.reshape(8, 4)
    if element_bits(type_name) >= 16:
        # From (g, block column, block row): each of two lanes has 16 bits of rows g and g + 8.
        held = groups[:, 2 * selector :][:, :2].copy().view(np.uint16).reshape(8, 2, 2)
    else:
        held = groups.reshape(8, 2, 2)
    row_bytes = held.transpose(2, 0, 1).copy().view(np.uint8).reshape(16, -1, 1)
    indices = (row_bytes >> np.arange(0, 8, 2) & 3).reshape(16, -1)
    units = np.arange(indices.shape[1]) // 2 * 4 + indices
    if type_name == "tf32":
        units = units[:, ::2] // 2
    stored = stored.reshape(*units.shape, -1)
    dense = np.zeros((16, 2 * units.shape[1], stored.shape[2]), stored.dtype)
    np.add.at(dense, (np.arange(16)[:, None], units), stored)
    return dense.reshape(16, -1)


def accumulator_registers(matrices: Array, type_name: str) -> Array:
    """Splits each warp's matrix into accumulators, one to a row. Only f16 has two to a lane."""
    # From (warp, block row, g, block column, t, pair) to (block column, block row, pair, lane).
    warps, rows, _ = matrices.shape
    blocks = matrices.reshape(warps, rows // 8, 8, -1, 4, 2)
    if type_name == "f16":
        return blocks.transpose(3, 1, 0, 2, 4, 5).reshape(-1, 2 * warps * WARP_LANES)
    return blocks.transpose(3, 1, 5, 0, 2, 4).reshape(-1, warps * WARP_LANES)


def accumulate(products: Array, addends: Array, *, saturates: bool = False) -> Array:
    """Adds in the type of the addends. Integers wrap unless they saturate."""
    sums: Array = products + addends
    if addends.dtype.kind == "i":
        limits = np.iinfo(addends.dtype)
        sums = (sums.clip(limits.min, limits.max) if saturates else sums).astype(np.int64)
    return sums.astype(addends.dtype, copy=False)
