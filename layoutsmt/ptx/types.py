"""Maps PTX's scalar types to numpy's dtypes."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.numpy_types import numpy_dtype

Array = NDArray[Any]
Addresses = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_LAZY_TYPES = ("bf16", "e4m3", "e5m2")
# Repeated, this is a NaN in f16, bf16, f32 and f64, and an index far outside any array.
_POISON_HALF = 0x7FFD


class _Types(dict[str, np.dtype[Any]]):
    """Adds the types that numpy lacks when first used, since ml_dtypes is slow to import."""

    def __contains__(self, name: object) -> bool:
        return name in _LAZY_TYPES or super().__contains__(name)

    def __missing__(self, name: str) -> np.dtype[Any]:
        if name not in _LAZY_TYPES:
            raise KeyError(name)
        return self.setdefault(name, numpy_dtype(name))


DTYPES = _Types(
    {
        "pred": np.dtype(np.bool_),
        **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "bu" for size in (1, 2, 4, 8)},
        **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
        **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
        "tf32": np.dtype(np.float32),
        "f16x2": np.dtype(np.uint32),
        "bf16x2": np.dtype(np.uint32),
        "f32x2": np.dtype(np.uint64),
    }
)


@cache
def bit_width(type_name: str) -> int:
    return 1 if type_name == "pred" else 8 * DTYPES[type_name].itemsize


@cache
def storage(type_name: str) -> np.dtype[Any]:
    """Returns the dtype that holds a register of this type: its bits, whatever they mean."""
    return DTYPES["pred" if type_name == "pred" else f"b{bit_width(type_name)}"]


def unpack(register: Array, type_name: str) -> Array:
    """Splits each lane's register into a row of elements, the lowest first."""
    return np.ascontiguousarray(register).view(DTYPES[type_name]).reshape(len(register), -1)


def pack(rows: Array) -> Array:
    """Joins each row of elements into a register, which undoes `unpack`."""
    return np.ascontiguousarray(rows).view(f"u{rows[0].nbytes}")[:, 0]


def poison(size_bytes: int) -> Bytes:
    """Returns the bytes that memory and registers hold until they are written."""
    return np.full((size_bytes + 1) // 2, _POISON_HALF, np.uint16).view(np.uint8)[:size_bytes]
