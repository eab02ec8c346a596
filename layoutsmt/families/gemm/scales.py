"""Block scales: each block of A and of B is stored in few bits, with one factor of its own.

>>> scale_format("NVFP4").operand("scale_a", 200, 96, free_axis=0).shape
(200, 6)
"""

import re
from dataclasses import dataclass

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.errors import unknown_name
from layoutsmt.hardware.arch import Feature
from layoutsmt.integers import ceil_div
from layoutsmt.layout.dtype import DType, dtype

ROW_MAJOR, INTERLEAVED = SCALE_ORDERS = "row-major", "interleaved"
# The interleaved order keeps 128 rows by 4 scales in one chunk, which one tcgen05.cp takes.
CHUNK_ROWS, CHUNK_SCALES = 128, 4
_QUARTER_ROWS = 32


@dataclass(frozen=True, slots=True)
class ScaleFormat:
    """One scale of type `dtype` covers `block_k` elements of a row of A, or of `b_rows` of B."""

    name: str
    dtype: DType
    block_k: int
    b_rows: int
    element_dtypes: tuple[str, ...]
    needs: Feature
    """The feature of the architectures that have a kernel for it."""

    def operand(
        self, name: str, rows: int, k: int, order: str = ROW_MAJOR, free_axis: int | None = None
    ) -> DenseTensor:
        """Returns the scales for so many rows of blocks. A partial block has a scale too."""
        columns = ceil_div(k, self.block_k)
        if order == ROW_MAJOR:
            return DenseTensor(name, (rows, columns), self.dtype, free_axis)
        chunks = ceil_div(rows, CHUNK_ROWS), ceil_div(columns, CHUNK_SCALES)
        shape = (*chunks, CHUNK_ROWS * CHUNK_SCALES)
        return DenseTensor(name, shape, self.dtype, free_axis, interleaved_rows=CHUNK_ROWS)

    def __str__(self) -> str:
        return self.name


_FORMATS = (
    # DeepSeek-V3's recipe, which CUDA cores apply.
    ScaleFormat("block128", dtype("f32"), 128, 128, ("e4m3", "e5m2"), "wgmma"),
    # OCP's microscaling formats and NVIDIA's, which tcgen05.mma applies.
    ScaleFormat("mx", dtype("e8m0"), 32, 1, ("e4m3", "e5m2", "e2m1"), "tensor memory"),
    ScaleFormat("nvfp4", dtype("ue4m3"), 16, 1, ("e2m1",), "tensor memory"),
)
SCALE_FORMATS = {x.name: x for x in _FORMATS}


def scale_format(name: object, element_bits: int = 0) -> ScaleFormat:
    """Looks up a format. `mxfp8` and `mxfp4` mean `mx`, if the elements have that width."""
    if _letters(name) == f"mxfp{element_bits}":
        return SCALE_FORMATS["mx"]
    return SCALE_FORMATS[_choice("scales", name, tuple(SCALE_FORMATS))]


def scale_order_of(name: object) -> str:
    return _choice("scale_order", name, SCALE_ORDERS)


def _choice(key: str, name: object, known: tuple[str, ...]) -> str:
    for choice in known:
        if _letters(choice) == _letters(name):
            return choice
    raise unknown_name(key, str(name), known)


def _letters(text: object) -> str:
    return re.sub(r"[\s_-]", "", str(text).lower())


def interleaved(scales: Array) -> Array:
    """Puts row-major scales in CUTLASS's order, padded with zero bytes to whole chunks.

    Scale s of row m is byte `16 * (m % 32) + 4 * (m // 32 % 4) + s % 4` of its chunk.

    >>> interleaved(np.arange(99 * 2, dtype=np.uint8).reshape(99, 2))[0, 0, :18].tolist()
    [0, 1, 0, 0, 64, 65, 0, 0, 128, 129, 0, 0, 192, 193, 0, 0, 2, 3]
    """
    rows, columns = scales.shape
    chunks = ceil_div(rows, CHUNK_ROWS), ceil_div(columns, CHUNK_SCALES)
    padded = np.zeros((chunks[0] * CHUNK_ROWS, chunks[1] * CHUNK_SCALES), np.uint8)
    padded[:rows, :columns] = scales.view(np.uint8)
    split = padded.reshape(chunks[0], -1, _QUARTER_ROWS, chunks[1], CHUNK_SCALES)
    return (
        np.ascontiguousarray(split.transpose(0, 3, 2, 1, 4)).reshape(*chunks, -1).view(scales.dtype)
    )


def row_major(chunks: Array, rows: int, columns: int) -> Array:
    """Undoes `interleaved`, given the shape that the scales had."""
    split = chunks.reshape(*chunks.shape[:2], _QUARTER_ROWS, -1, CHUNK_SCALES)
    return split.transpose(0, 3, 2, 1, 4).reshape(len(chunks) * CHUNK_ROWS, -1)[:rows, :columns]
