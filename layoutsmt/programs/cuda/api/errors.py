"""The last error of a thread, and the names and numbers that each library has for errors."""

import re

from layoutsmt.programs.cuda.calls import CallError, Int, Status, exports
from layoutsmt.programs.cuda.context import Caller

_TEXTS = {
    Status.Success: "no error",
    Status.InvalidValue: "invalid argument",
    Status.MemoryAllocation: "out of memory",
    Status.InvalidDevice: "invalid device ordinal",
    Status.IllegalAddress: "an illegal memory access was encountered",
    Status.Assert: "device-side assert triggered",
    Status.LaunchFailure: "unspecified launch failure",
    Status.NotSupported: "operation not supported (layoutsmt does not model it)",
}
_DRIVER_NAMES = {
    Status.Success: "CUDA_SUCCESS",
    Status.MemoryAllocation: "CUDA_ERROR_OUT_OF_MEMORY",
    Status.InvalidResourceHandle: "CUDA_ERROR_INVALID_HANDLE",
    Status.SymbolNotFound: "CUDA_ERROR_NOT_FOUND",
    Status.LaunchFailure: "CUDA_ERROR_LAUNCH_FAILED",
}
_CUBLAS_NAMES = {0: "SUCCESS", 7: "INVALID_VALUE", 13: "EXECUTION_FAILED", 15: "NOT_SUPPORTED"}
_CURAND_TYPE_ERROR, _CURAND_LAUNCH_FAILURE = 103, 201


def library_status(function: str, status: Status) -> int:
    """Returns the nearest error that a function's own library has."""
    if function.startswith("cublas"):
        return 15 if status == Status.NotSupported else 7 if status < Status.IllegalAddress else 13
    if function.startswith("curand"):
        return _CURAND_TYPE_ERROR if status == Status.NotSupported else _CURAND_LAUNCH_FAILURE
    return status


@exports("cudaGetLastError", needs_device=False, clears=True)
@exports("cudaPeekAtLastError", needs_device=False, clears=False)
def _last_error(caller: Caller, clears: bool) -> int:
    status = caller.context.sticky or caller.last_error
    if clears:
        caller.last_error = Status.Success
    return status


@exports("cudaGetErrorName", needs_device=False)
def _name(caller: Caller, code: Int) -> int:
    names = {x.value: f"cudaError{x.name}" for x in Status} | {0: "cudaSuccess"}
    return caller.string(names.get(code, f"CUDA error {code}"))


@exports("cudaGetErrorString", needs_device=False)
def _text(caller: Caller, code: Int) -> int:
    texts = {x.value: _TEXTS.get(x, _words(x)) for x in Status}
    return caller.string(texts.get(code, f"CUDA error {code}"))


@exports("cuGetErrorName", needs_device=False)
def _driver_name(caller: Caller, code: Int, out: int) -> None:
    if code not in list(Status):
        raise CallError(Status.InvalidValue)
    spelt = f"CUDA_ERROR_{_words(Status(code)).upper().replace(' ', '_')}"
    caller.channel.put(out, "Q", caller.string(_DRIVER_NAMES.get(Status(code), spelt)))


@exports("cuGetErrorString", needs_device=False)
def _driver_text(caller: Caller, code: Int, out: int) -> None:
    caller.channel.put(out, "Q", _text(caller, code))


@exports("cublasGetStatusName cublasGetStatusString", needs_device=False)
def _cublas_name(caller: Caller, code: Int) -> int:
    return caller.string(f"CUBLAS_STATUS_{_CUBLAS_NAMES.get(code, code)}")


def _words(status: Status) -> str:
    return re.sub(r"\B(?=[A-Z])", " ", status.name).lower()
