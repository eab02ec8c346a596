"""cuBLAS's gemm family, gemv and commonest vector functions, computed by numpy.

Programs call them for reference results. They accumulate in f32 or better whatever the math mode,
so the last bits differ from a GPU's.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layoutsmt.programs.cuda.api.copies import Pitched, copy_work
from layoutsmt.programs.cuda.api.matrices import Matrices, assign, dtype_of, product, scalar
from layoutsmt.programs.cuda.api.streams import enqueue
from layoutsmt.programs.cuda.calls import Int, UnmodelledError, Unsigned, accept, exports
from layoutsmt.programs.cuda.context import Caller

# The `cudaDataType` of each letter in a function's name.
_LETTERS = {"S": 0, "D": 1, "H": 2, "C": 4, "Z": 5}
_COMPLEX_TYPES = (4, 5)
# The `cudaDataType` of alpha and beta by `cublasComputeType_t`, where it is not f32.
_SCALE_TYPES = {64: 2, 65: 2, 70: 1, 71: 1, 72: 10, 73: 10}
_FIRST_COMPUTE_TYPE, _COMPUTE_32F = 64, 68
_VERSION = 130000


@dataclass(slots=True)
class _CublasHandle:
    stream: int = 0
    math_mode: int = 0
    pointer_mode: int = 0


@exports("cublasCreate_v2 cublasLtCreate")
def _create(caller: Caller, out: int) -> None:
    caller.create(out, _CublasHandle())


@exports("cublasDestroy_v2 cublasLtDestroy", needs_device=False)
def _destroy(caller: Caller, handle: int) -> None:
    caller.context.destroy(_CublasHandle, handle)


@exports("cublasSetStream_v2")
def _set_stream(caller: Caller, handle: int, stream: int) -> None:
    caller.context.find(_CublasHandle, handle).stream = stream


@exports("cublasSetMathMode", name="math_mode")
@exports("cublasSetPointerMode_v2", name="pointer_mode")
def _set_mode(caller: Caller, handle: int, mode: Unsigned, name: str) -> None:
    setattr(caller.context.find(_CublasHandle, handle), name, mode)


@exports("cublasGetStream_v2", name="stream", layout="Q")
@exports("cublasGetMathMode", name="math_mode", layout="I")
@exports("cublasGetPointerMode_v2", name="pointer_mode", layout="I")
def _get(caller: Caller, handle: int, out: int, name: str, layout: str) -> None:
    caller.channel.put(out, layout, getattr(caller.context.find(_CublasHandle, handle), name))


@exports("cublasGetVersion_v2")
def _version(caller: Caller, handle: int, out: int) -> None:
    caller.channel.put(out, "i", _VERSION)


@exports("cublasSetMatrix cublasGetMatrix")
def _copy_matrix(
    caller: Caller, rows: Int, columns: Int, unit: Int, start: int, lda: Int, to: int, ldb: Int
) -> None:
    sides = Pitched(to, ldb * unit), Pitched(start, lda * unit)
    copy_work(*sides, (max(rows * unit, 0), max(columns, 0), 1), 0)(caller)


@exports("cublasSetVector cublasGetVector")
def _copy_vector(caller: Caller, n: Int, unit: Int, x: int, incx: Int, y: int, incy: Int) -> None:
    if incx == incy == 1:
        _copy_matrix(caller, n, 1, unit, x, n, y, n)
    else:
        _copy_matrix(caller, 1, n, unit, x, incx, y, incy)


@exports("cublasGemmEx", stride_a=0, stride_b=0, stride_c=0, count=1, has_lists=False)
@exports("cublasGemmStridedBatchedEx", has_lists=False)
@exports("cublasGemmBatchedEx", stride_a=0, stride_b=0, stride_c=0, has_lists=True)
def _gemm(
    caller: Caller,
    handle: int,
    op_a: Int,
    op_b: Int,
    m: Int,
    n: Int,
    k: Int,
    alpha: int,
    a: int,
    type_a: Int,
    lda: Int,
    stride_a: int,
    b: int,
    type_b: Int,
    ldb: Int,
    stride_b: int,
    beta: int,
    c: int,
    type_c: Int,
    ldc: Int,
    stride_c: int,
    count: Int,
    compute_type: Int,
    has_lists: bool,
) -> None:
    """With `has_lists`, each matrix is the address of an array of pointers."""
    if type_c in _COMPLEX_TYPES:
        scale_type = type_c
    elif compute_type < _FIRST_COMPUTE_TYPE:
        scale_type = compute_type  # Before CUDA 11, it was a `cudaDataType`.
    else:
        scale_type = _SCALE_TYPES.get(compute_type, 0)
    operands = (
        Matrices("A", a, type_a, m, k, lda, op_a, stride_a, count),
        Matrices("B", b, type_b, k, n, ldb, op_b, stride_b, count),
        Matrices("C", c, type_c, m, n, ldc, 0, stride_c, count),
    )
    _multiply(caller, handle, (alpha, beta), scale_type, operands, has_lists)


def _multiply(
    caller: Caller,
    handle: int,
    scales: tuple[int, int],
    scale_type: int,
    operands: tuple[Matrices, ...],
    has_lists: bool,
) -> None:
    state, dtype = caller.context.find(_CublasHandle, handle), dtype_of(scale_type)
    # Scalars on the host are read at the call, and those on the device when the work runs.
    on_host = [] if state.pointer_mode else [scalar(caller, x, dtype) for x in scales]

    def work(caller: Caller) -> None:
        alpha, beta = on_host or [scalar(caller, x, dtype) for x in scales]
        lists = (_listed(caller, x) if has_lists else [x] for x in operands)
        for a, b, c in zip(*lists, strict=True):
            assign(caller, c, product(caller, alpha, a, b, beta, c))

    enqueue(caller, state.stream, work)


def _listed(caller: Caller, batch: Matrices) -> list[Matrices]:
    role = f"the array of pointers to {batch.name}"
    caller.require_on_device(batch.address, role)
    pointers = caller.read(batch.address, 8 * max(batch.batch, 0), role).view("u8").tolist()
    return [batch._replace(address=address, batch=1) for address in pointers]


def _gemv(
    caller: Caller,
    handle: int,
    op: Int,
    m: Int,
    n: Int,
    alpha: int,
    a: int,
    lda: Int,
    x: int,
    incx: Int,
    beta: int,
    y: int,
    incy: Int,
    data_type: int,
) -> None:
    rows, columns = (n, m) if op else (m, n)
    operands = (
        Matrices("A", a, data_type, rows, columns, lda, op),
        _vector("x", x, data_type, columns, incx),
        _vector("y", y, data_type, rows, incy),
    )
    _multiply(caller, handle, (alpha, beta), data_type, operands, False)


def _vector(name: str, address: int, data_type: int, n: int, increment: int) -> Matrices:
    """A vector is the transpose of a row, whose leading dimension is its increment."""
    if increment < 1:
        raise UnmodelledError("is not modelled with an increment below 1")
    return Matrices(name, address, data_type, max(n, 0), 1, increment, 1)


def _on_vectors(
    caller: Caller,
    handle: int,
    n: Int,
    alpha: int,
    x: int,
    incx: Int,
    y: int,
    incy: Int,
    out: int,
    data_type: int,
    formula: Callable[..., Any],
) -> None:
    """The result goes to `out` if there is one, and else to the last vector."""
    state, dtype = caller.context.find(_CublasHandle, handle), dtype_of(data_type)
    vectors = [_vector("x", x, data_type, n, incx)]
    vectors += [_vector("y", y, data_type, n, incy)] if incy is not None else []
    on_host = [scalar(caller, alpha, dtype)] if alpha and not state.pointer_mode else []

    def work(caller: Caller) -> None:
        factor = on_host or ([scalar(caller, alpha, dtype)] if alpha else [])
        with np.errstate(all="ignore"):
            result = formula(*factor, *(each.view(caller) for each in vectors))
        if out:
            caller.write(out, np.array([result], dtype).view(np.uint8), "the result")
        else:
            assign(caller, vectors[-1], result)

    enqueue(caller, state.stream, work)


_NO_Y = {"y": 0, "incy": None}
# Each has its formula, and the parameters that it lacks.
_VECTOR_FUNCTIONS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "axpy": (lambda alpha, x, y: alpha * x + y, {"out": 0}),
    "scal": (lambda alpha, x: alpha * x, {"out": 0, **_NO_Y}),
    "copy": (lambda x, y: x, {"out": 0, "alpha": 0}),
    "dot": (lambda x, y: (x * y).sum(), {"alpha": 0}),
    "nrm2": (lambda x: np.linalg.norm(x.astype(np.float64)), {"alpha": 0, **_NO_Y}),
    "asum": (lambda x: abs(x).sum(), {"alpha": 0, **_NO_Y}),
}
for _letter, (_name, (_formula, _absent)) in itertools.product("SD", _VECTOR_FUNCTIONS.items()):
    _fixed: dict[str, Any] = {"data_type": _LETTERS[_letter], "formula": _formula, **_absent}
    exports(f"cublas{_letter}{_name}_v2", **_fixed)(_on_vectors)

_UNSTRIDED: dict[str, Any] = {"stride_a": 0, "stride_b": 0, "stride_c": 0}
exports("cublasSgemmEx", **_UNSTRIDED, count=1, compute_type=_COMPUTE_32F, has_lists=False)(_gemm)
for _letter, _type in _LETTERS.items():
    _typed: dict[str, Any] = {
        "type_a": _type,
        "type_b": _type,
        "type_c": _type,
        "compute_type": _type,
    }
    _plain = f"cublas{_letter}gemm" + "_v2" * (_letter != "H")
    exports(_plain, **_typed, **_UNSTRIDED, count=1, has_lists=False)(_gemm)
    exports(f"cublas{_letter}gemmBatched", **_typed, **_UNSTRIDED, has_lists=True)(_gemm)
    exports(f"cublas{_letter}gemmStridedBatched", **_typed, has_lists=False)(_gemm)
    if _letter != "H":
        exports(f"cublas{_letter}gemv_v2", data_type=_type)(_gemv)

accept("cublasSetWorkspace_v2 cublasSetAtomicsMode cublasSetSmCountTarget")
