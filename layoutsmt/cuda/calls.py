"""Calls the CUDA driver, and turns its status codes into exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from layoutsmt.cuda.bindings import cuda_module

DEFAULT_STREAM = 0
# The code of a call that the driver is too old to have.
MISSING_FUNCTION = "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER"

_WRONG_IMAGE = "compile for this GPU's architecture, and use an NVIDIA driver from 580"
_REMEDIES = {
    MISSING_FUNCTION: "install an NVIDIA driver from 580",
    "CUDA_ERROR_INVALID_IMAGE": _WRONG_IMAGE,
    "CUDA_ERROR_NO_BINARY_FOR_GPU": _WRONG_IMAGE,
    "CUDA_ERROR_OUT_OF_MEMORY": "free some GPU memory, or use a smaller problem",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "trace the kernel on the CPU to find the access",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "trace the kernel on the CPU to find the access",
}


class DriverError(RuntimeError):
    """A driver call failed. After a kernel's fault every later call in the process fails too."""

    def __init__(self, call: str, code: str) -> None:
        super().__init__(call, code)
        self.call = call
        self.code = code

    def __str__(self) -> str:
        remedy = _REMEDIES.get(self.code)
        return f"{self.call} failed with {self.code}" + (f"; {remedy}" if remedy else "")


def driver_api() -> Any:
    return cuda_module("bindings.driver")


def call(name: str, *args: object) -> Any:
    """Calls a driver function, and returns its result, or a list if it has none or several."""
    function = getattr(driver_api(), name)
    try:
        status, *results = function(*args)
    except RuntimeError as error:  # The library, or this function of it, is missing.
        raise DriverError(name, MISSING_FUNCTION) from error
    check(name, status)
    return results[0] if len(results) == 1 else results


def check(name: str, status: int) -> None:
    if status != 0:
        codes = {int(code): code.name for code in driver_api().CUresult}
        raise DriverError(name, codes.get(status, f"error {status}"))


def constant(enumeration: str, name: str) -> Any:
    return getattr(getattr(driver_api(), enumeration), name)


def clean_up(name: str, *args: object) -> None:
    """Calls the driver and ignores a failure, which after a fault would hide the first error."""
    with suppress(DriverError):
        call(name, *args)


@contextmanager
def owned(create: str, destroy: str, *args: object) -> Iterator[Any]:
    """Yields the handle that one driver function creates, and destroys it with another."""
    handle = call(create, *args)
    try:
        yield handle
    finally:
        clean_up(destroy, handle)
