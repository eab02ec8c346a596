"""e2m1 arrays, which lie two elements to a byte along their last axis, low nibble first.

>>> packed(np.array([[1, -2, 0.5, 6]])).tolist()
[[194, 113]]
>>> unpacked(np.array([[194, 113]], np.uint8)).tolist()
[[1.0, -2.0, 0.5, 6.0]]
"""

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import DenseTensor, Operand
from layoutsmt.errors import LayoutError

_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_VALUES = np.concatenate([_MAGNITUDES, -_MAGNITUDES])


def packed(values: Array) -> Array:
    """Rounds numbers to e2m1, and packs them into uint8."""
    import ml_dtypes  # It is slow to import.

    return _paired(values.astype(ml_dtypes.float4_e2m1fn))


def packed_if_unpacked(operand: Operand, value: object) -> object:
    """Packs ml_dtypes' float4, which takes a byte for each element, or a uint8 view of that."""
    if not (
        isinstance(operand, DenseTensor) and operand.packing > 1 and isinstance(value, np.ndarray)
    ):
        return value
    is_float4 = value.dtype.name == "float4_e2m1fn"
    if value.shape != operand.shape:
        if is_float4:
            raise LayoutError(
                f"{operand.name} has the shape {value.shape}, but the kernel takes {operand.shape}"
            )
        return value
    is_codes = value.dtype == np.uint8 and value.max() < len(_VALUES)
    return _paired(value) if is_float4 or is_codes else value


def _paired(elements: Array) -> Array:
    codes = elements.view(np.uint8) & 0xF
    return np.ascontiguousarray(codes[..., ::2] | codes[..., 1::2] << 4)


def unpacked(pairs: Array) -> Array:
    """Returns the f32 values of packed bytes."""
    return _VALUES[np.stack([pairs & 0xF, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], -1)]
