"""Load a cubin into the current context, and find its kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from layoutsmt.cuda.calls import DriverError, call, constant, owned
from layoutsmt.errors import LayoutError, quote

_ELF_MAGIC = b"\x7fELF"


class Function(NamedTuple):
    handle: Any
    parameter_bytes: tuple[int, ...]


@contextmanager
def loaded_module(cubin: bytes) -> Iterator[Any]:
    if not isinstance(cubin, bytes) or not cubin.startswith(_ELF_MAGIC):
        raise LayoutError("this is not a cubin; pass compile_cuda(source, gpu.arch).cubin")
    with owned("cuModuleLoadData", "cuModuleUnload", cubin) as module:
        yield module


def find_function(module: Any, kernel: str, shared_bytes: int) -> Function:
    """The kernel, allowed this much dynamic shared memory."""
    try:
        handle = call("cuModuleGetFunction", module, kernel.encode())
    except DriverError as error:
        if error.code != "CUDA_ERROR_NOT_FOUND":
            raise
        raise LayoutError(
            f'the cubin has no kernel {quote(kernel)}; check the name, and declare it extern "C"'
        ) from error
    if shared_bytes:
        # Static memory counts towards the default 48 KB too, so this is set for any size.
        limit = constant("CUfunction_attribute", "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES")
        call("cuFuncSetAttribute", handle, limit, shared_bytes)
    return Function(handle, _parameter_bytes(handle))


def _parameter_bytes(handle: Any) -> tuple[int, ...]:
    """The driver marks the end of the list by refusing the next index."""
    sizes_bytes: list[int] = []
    while True:
        try:
            _, size_bytes = call("cuFuncGetParamInfo", handle, len(sizes_bytes))
        except DriverError as error:
            if error.code != "CUDA_ERROR_INVALID_VALUE":
                raise
            return tuple(sizes_bytes)
        sizes_bytes.append(size_bytes)
