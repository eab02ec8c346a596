"""e2m1 arrays, which lie two elements to a byte along their last axis, low nibble first.

>>> packed(np.array([[1, -2, 0.5, 6]])).tolist()
[[194, 113]]
>>> unpacked(np.array([[194, 113]], np.uint8)).tolist()
[[1.0, -2.0, 0.5, 6.0]]
"""

import numpy as np

from layoutsmt.cuda.memory import Array

_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_VALUES = np.concatenate([_MAGNITUDES, -_MAGNITUDES])


def packed(values: Array) -> Array:
    """Rounds numbers to e2m1, and packs them into uint8."""
    import ml_dtypes  # It is slow to import.

    codes = values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8) & 0xF
    return np.ascontiguousarray(codes[..., ::2] | codes[..., 1::2] << 4)


def unpacked(pairs: Array) -> Array:
    """Returns the f32 values of packed bytes."""
    return _VALUES[np.stack([pairs & 0xF, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], -1)]
