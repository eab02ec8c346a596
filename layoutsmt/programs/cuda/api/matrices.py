"""The matrices that cuBLAS is given, as numpy arrays on the device's memory, and their product."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.programs.cuda.calls import CallError, Status, UnmodelledError
from layoutsmt.programs.cuda.context import Caller
from layoutsmt.ptx.types import Array

# By `cudaDataType`.
_TYPES = {0: "f32", 1: "f64", 2: "f16", 3: "i8", 4: "c64", 5: "c128", 8: "u8", 10: "i32"}
_TYPES |= {14: "bf16", 28: "e4m3", 29: "e5m2"}
# Of `cublasOperation_t`.
_TRANSPOSE, _CONJUGATE_TRANSPOSE = 1, 2
# For each second of the run's budget. One core does several times as many.
_FLOPS_PER_BUDGET_S = 1e10
# Reading or writing an element takes about as long as so many.
_FLOPS_PER_ELEMENT = 100
# What a product that is not computed holds. A zero or a NaN would pass many programs' checks.
_NO_RESULT = 30001


def dtype_of(data_type: int) -> np.dtype[Any]:
    if data_type not in _TYPES:
        raise UnmodelledError(f"is not modelled for the cudaDataType {data_type}")
    return numpy_dtype(_TYPES[data_type])


class Matrices(NamedTuple):
    """A batch of column-major matrices. `leading` and `stride` are in elements.

    `rows` and `columns` are those after the `operation`, which may transpose what is stored.
    """

    name: str
    address: int
    data_type: int
    rows: int
    columns: int
    leading: int
    operation: int = 0
    stride: int = 0
    batch: int = 1

    def view(self, caller: Caller) -> Array:
        """Returns an array (batch, rows, columns), after checking it against its allocation."""
        dtype, is_transposed = dtype_of(self.data_type), self.operation >= _TRANSPOSE
        rows, columns = (self.columns, self.rows) if is_transposed else (self.rows, self.columns)
        if min(rows, columns, self.batch) < 0 or self.leading < max(rows, 1):
            shape = f"{rows} x {columns}, with a leading dimension of {self.leading}"
            raise CallError(Status.InvalidValue, "out-of-bounds", f"{self.name} is {shape}")
        if not rows * columns * self.batch:
            return np.zeros((self.batch, self.rows, self.columns), dtype)
        span = (self.batch - 1) * self.stride + (columns - 1) * self.leading + rows
        caller.require_on_device(self.address, self.name)
        if (data := caller.view(self.address, span * dtype.itemsize, self.name)) is None:
            raise UnmodelledError("is not modelled on registered memory")
        steps = (x * dtype.itemsize for x in (self.stride, 1, self.leading))
        # as_strided cannot take ml_dtypes' types.
        cells = as_strided(data.view(f"V{dtype.itemsize}"), (self.batch, rows, columns), (*steps,))
        return cells.view(dtype).mT if is_transposed else cells.view(dtype)


def scalar(caller: Caller, address: int, dtype: np.dtype[Any]) -> Any:
    """Reads alpha or beta, from the host's memory or the device's."""
    return caller.read(address, dtype.itemsize, "a scalar").view(dtype)[0].item()


def working_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """Returns a type that numpy multiplies quickly, and no less exactly than a GPU would."""
    if any(x.kind == "c" for x in dtypes):
        return np.result_type(*dtypes)
    is_wide = any(x.itemsize == 8 or x.kind in "iu" for x in dtypes)
    return np.dtype(np.float64 if is_wide else np.float32)


def product(caller: Caller, alpha: Any, a: Matrices, b: Matrices, beta: Any, c: Matrices) -> Array:
    """Returns alpha op(A) op(B) + beta C. With a beta of 0, C is not read."""
    dtype = working_dtype(*(dtype_of(x.data_type) for x in (a, b, c)))
    left, right = (
        np.conjugate(x.view(caller).astype(dtype))
        if x.operation == _CONJUGATE_TRANSPOSE
        else x.view(caller)
        for x in (a, b)
    )
    with np.errstate(all="ignore"):
        if (plain := _multiplied(caller, left, right, dtype)) is None:
            return np.full((1, 1, 1), _NO_RESULT, dtype)
        result: Array = alpha * plain
        if beta:
            result += beta * c.view(caller).astype(dtype, copy=False)
    return result


def _multiplied(caller: Caller, left: Array, right: Array, dtype: np.dtype[Any]) -> Array | None:
    """Keeps the last product, since a benchmark asks for the same one again and again."""
    context, cells = caller.context, left.shape[0] * left.shape[1] * right.shape[2]
    if not _can_afford(caller, _FLOPS_PER_ELEMENT * (left.size + right.size + cells)):
        return None
    # Each is compared in the order in which it lies in memory.
    key = dtype, *((x.dtype, x.shape, x.strides, x.ravel("K").tobytes()) for x in (left, right))
    if not context.last_product or context.last_product[0] != key:
        if not _can_afford(caller, 2 * cells * left.shape[2]):
            return None
        # The transpose's product has the order in memory that C has.
        flipped = right.mT.astype(dtype, copy=False) @ left.mT.astype(dtype, copy=False)
        context.last_product = key, flipped.mT
    return context.last_product[1]


def _can_afford(caller: Caller, flops: int) -> bool:
    context = caller.context
    if context.library_flops + flops > context.device.options.budget_s * _FLOPS_PER_BUDGET_S:
        message = "was not computed, since it is too large for the budget; see --budget"
        context.device.refuse(caller.name, message, caller.stack())
        return False
    context.library_flops += flops
    return True


def assign(caller: Caller, target: Matrices, values: Array) -> None:
    with np.errstate(all="ignore"):
        np.copyto(target.view(caller), values, casting="unsafe")
