"""cuBLASLt's matmul, with a bias, ReLU or GELU in its epilogue, computed by numpy."""

import math
from collections import UserDict

import numpy as np

from layoutsmt.programs.cuda.api.matrices import Matrices, assign, dtype_of, product, scalar
from layoutsmt.programs.cuda.api.streams import enqueue
from layoutsmt.programs.cuda.calls import CallError, Int, Status, UnmodelledError, accept, exports
from layoutsmt.programs.cuda.context import Caller

# Of `cublasLtMatrixLayoutAttribute_t`.
_TYPE, _ORDER, _ROWS, _COLUMNS, _LEADING, _BATCH, _STRIDE = range(7)
# Of `cublasLtMatmulDescAttributes_t`.
_COMPUTE_TYPE, _SCALE_TYPE, _POINTER_MODE, _OP_A, _OP_B = range(5)
_EPILOGUE, _BIAS, _SM_COUNT, _FAST_ACCUMULATION, _BIAS_TYPE = 7, 8, 15, 25, 26
_MODELLED = {*range(5), _EPILOGUE, _BIAS, _SM_COUNT, _FAST_ACCUMULATION, _BIAS_TYPE}
# The bits of `cublasLtEpilogue_t`.
_PLAIN, _RELU, _ADDS_BIAS, _GELU = 1, 2, 4, 32
_HEURISTIC_BYTES = 96


class _Description(UserDict[int, int]):
    """A layout, a matmul or a preference, as its attributes."""


@exports("cublasLtMatrixLayoutCreate")
def _create_layout(caller: Caller, out: int, kind: Int, rows: int, columns: int, ld: int) -> None:
    caller.create(out, _Description({_TYPE: kind, _ROWS: rows, _COLUMNS: columns, _LEADING: ld}))


@exports("cublasLtMatmulDescCreate")
@exports("cublasLtMatmulPreferenceCreate", compute_type=0, scale_type=0)
def _create(caller: Caller, out: int, compute_type: Int, scale_type: Int) -> None:
    caller.create(out, _Description({_COMPUTE_TYPE: compute_type, _SCALE_TYPE: scale_type}))


@exports("cublasLtMatrixLayoutSetAttribute cublasLtMatmulDescSetAttribute")
def _set(caller: Caller, handle: int, attribute: Int, value: int, size_bytes: int) -> None:
    if size_bytes not in (1, 4, 8):
        raise CallError(Status.InvalidValue)
    (data,) = caller.channel.get(value, f"{size_bytes}s")
    caller.context.find(_Description, handle)[attribute] = int.from_bytes(data, "little")


@exports("cublasLtMatrixLayoutDestroy cublasLtMatmulDescDestroy cublasLtMatmulPreferenceDestroy")
def _destroy(caller: Caller, handle: int) -> None:
    caller.context.destroy(_Description, handle)


@exports("cublasLtMatmulAlgoGetHeuristic")
def _heuristic(
    caller: Caller,
    handle: int,
    matmul: int,
    layout_a: int,
    layout_b: int,
    layout_c: int,
    layout_d: int,
    preference: int,
    wanted: Int,
    out: int,
    count_out: int,
) -> None:
    """There is one algorithm, which needs no workspace."""
    if wanted < 1:
        raise CallError(Status.InvalidValue)
    caller.channel.write(out, bytes(_HEURISTIC_BYTES))
    caller.channel.put(count_out, "i", 1)


@exports("cublasLtMatmul")
def _matmul(
    caller: Caller,
    handle: int,
    matmul: int,
    alpha: int,
    a: int,
    layout_a: int,
    b: int,
    layout_b: int,
    beta: int,
    c: int,
    layout_c: int,
    d: int,
    layout_d: int,
    algorithm: int,
    workspace: int,
    workspace_bytes: int,
    stream: int,
) -> None:
    options = dict(caller.context.find(_Description, matmul))
    epilogue = options.get(_EPILOGUE, _PLAIN)
    if unknown := [key for key, value in options.items() if value and key not in _MODELLED]:
        raise UnmodelledError(f"is not modelled with the attribute {unknown[0]}")
    if options.get(_POINTER_MODE) or epilogue & ~(_PLAIN | _RELU | _ADDS_BIAS | _GELU):
        raise UnmodelledError("is not modelled with this epilogue or pointer mode")
    left = _matrices(caller, "A", a, layout_a, options.get(_OP_A, 0))
    right = _matrices(caller, "B", b, layout_b, options.get(_OP_B, 0))
    old, new = _matrices(caller, "C", c, layout_c, 0), _matrices(caller, "D", d, layout_d, 0)
    shapes = {(x.batch, x.rows, x.columns) for x in (old, new)}
    if shapes != {(left.batch, left.rows, right.columns)} or (
        (left.columns, left.batch) != (right.rows, right.batch)
    ):
        raise CallError(Status.InvalidValue, "out-of-bounds", "the matrices' shapes do not agree")
    factor, weight = (scalar(caller, x, dtype_of(options[_SCALE_TYPE])) for x in (alpha, beta))
    bias_type = options.get(_BIAS_TYPE, new.data_type)
    bias = Matrices("the bias", options.get(_BIAS, 0), bias_type, new.rows, 1, new.rows)

    def work(caller: Caller) -> None:
        x = product(caller, factor, left, right, weight, old)
        with np.errstate(all="ignore"):
            if epilogue & _ADDS_BIAS:
                x = x + bias.view(caller).astype(x.dtype)
            if epilogue & _RELU:
                x = np.maximum(x, 0)
            if epilogue & _GELU:  # cuBLAS documents the approximation by tanh.
                x = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        assign(caller, new, x)

    enqueue(caller, stream, work)


def _matrices(caller: Caller, name: str, address: int, handle: int, operation: int) -> Matrices:
    layout = caller.context.find(_Description, handle)
    is_row_major = layout.get(_ORDER, 0)
    if is_row_major > 1 or operation > 1 or any(layout[x] for x in layout if x > _STRIDE):
        raise UnmodelledError(f"is not modelled with the layout of {name}")
    rows, columns = (layout[_ROWS], layout[_COLUMNS])[:: -1 if operation else 1]
    stored = layout[_LEADING], operation ^ is_row_major, layout.get(_STRIDE, 0)
    return Matrices(name, address, layout[_TYPE], rows, columns, *stored, layout.get(_BATCH, 1))


accept("cublasLtMatmulPreferenceSetAttribute")
