"""Makes the arrays and numbers that a spec or a flag describes."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx import TensorMap
from layoutsmt.ptx.arguments import Argument
from layoutsmt.spec.arguments import MAX_ARRAY_BYTES, Described, Generated, Mapped, Typed

# Small, since a kernel may take them for indices.
_DEFAULT_INTEGERS = range(16)


def make_argument(described: Described, folder: Path, random: np.random.Generator) -> Argument:
    match described:
        case Generated() | Path():
            return _array(described, folder, random)
        case Mapped(array, box, swizzle_bytes):
            extents: Any = box  # The map checks its rank.
            return TensorMap(_array(array, folder, random), extents, swizzle_bytes)
        case Typed(kind, value):
            scalar: np.generic = _full((1,), value, kind)[0]
            return scalar
    return described


def _array(described: Generated | Path, folder: Path, random: np.random.Generator) -> NDArray[Any]:
    if isinstance(described, Path):
        return _loaded(folder / described)
    kind, shape, fill = described.dtype, described.shape, described.fill
    stored = numpy_dtype(kind.name)
    if isinstance(fill, int | float):
        return _full(shape, fill, kind)
    with np.errstate(all="ignore"):
        if isinstance(fill, str):
            return np.arange(math.prod(shape)).astype(stored).reshape(shape)
        if fill is None and stored.kind not in "iu":
            return (2 * random.random(shape, np.float32) - 1).astype(stored)
        span = _DEFAULT_INTEGERS if fill is None else fill
        for end in (span[0], span[-1]):
            _full((1,), end, kind)
        return random.integers(span[0], span[-1], shape, endpoint=True).astype(stored)


def _full(shape: tuple[int, ...], value: int | float, kind: DType) -> NDArray[Any]:
    stored = numpy_dtype(kind.name)
    if stored.kind not in "iu":
        with np.errstate(all="ignore"):
            return np.full(shape, float(value), stored)
    if not (isinstance(value, int) and np.iinfo(stored).min <= value <= np.iinfo(stored).max):
        raise LayoutError(f"{kind} cannot hold {value}")
    return np.full(shape, value, stored)


def _loaded(path: Path) -> NDArray[Any]:
    """A copy, so that the kernel never writes to the file."""
    try:
        # Mapping checks the header against the file's size first, and cannot unpickle.
        mapped = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise LayoutError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # numpy has a different error for each way to damage a header.
        raise LayoutError(f"{path} is not an array of numbers from numpy.save") from None
    if mapped.dtype.kind in "SU":
        raise LayoutError(f"{path} holds text, not numbers")
    if mapped.nbytes > MAX_ARRAY_BYTES:
        raise LayoutError(f"{path} is too large: the limit is 1 GiB")
    return np.array(mapped, mapped.dtype.newbyteorder("="), order="C")
