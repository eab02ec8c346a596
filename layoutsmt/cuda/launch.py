"""Load a kernel and bind its arguments once, so that each launch is a single driver call."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from layoutsmt.cuda.arguments import Argument, Parameters
from layoutsmt.cuda.calls import DEFAULT_STREAM, call, clean_up
from layoutsmt.cuda.memory import Array, DeviceArrays
from layoutsmt.cuda.module import find_function, loaded_module
from layoutsmt.errors import LayoutError, quote

Extents = int | Sequence[int]


class Launch:
    """A kernel with its arguments on the GPU. Calling it enqueues it on the default stream."""

    def __init__(
        self, function: Any, geometry: Sequence[int], parameters: Parameters, memory: DeviceArrays
    ) -> None:
        self._call_args = (function, *geometry, DEFAULT_STREAM, parameters.address, 0)
        self._parameters = parameters
        self._memory = memory
        self._is_open = True

    def __call__(self) -> None:
        self._check_open()
        call("cuLaunchKernel", *self._call_args)

    def upload(self, *arrays: Array) -> None:
        """Copy these arguments to the GPU again; by default, all of them."""
        self._check_open()
        for array in arrays or self._parameters.arrays:
            self._memory.upload(array)

    def download(self, *arrays: Array) -> None:
        """Wait for the GPU, then copy these arguments back in place; by default, all writeable.

        A kernel's fault surfaces here, as a `DriverError`.
        """
        self._check_open()
        call("cuCtxSynchronize")
        for array in arrays or [item for item in self._parameters.arrays if item.flags.writeable]:
            self._memory.download(array)

    def _check_open(self) -> None:
        if not self._is_open:
            raise LayoutError("this launch has been freed; use it inside its `with` block")

    def _close(self) -> None:
        self._is_open = False
        clean_up("cuCtxSynchronize")  # Its code and its arrays must outlive a running kernel.


@contextmanager
def prepare_launch(
    memory: DeviceArrays,
    cubin: bytes,
    kernel: str,
    grid: Extents,
    block: Extents,
    shared_bytes: int,
    args: Sequence[Argument],
) -> Iterator[Launch]:
    shared_bytes = _count("shared_bytes", shared_bytes, minimum=0)
    geometry = (*_shape("grid", grid), *_shape("block", block), shared_bytes)
    with ExitStack() as stack:
        function = find_function(stack.enter_context(loaded_module(cubin)), kernel, shared_bytes)
        parameters = Parameters(
            args, function.parameter_bytes, lambda array: stack.enter_context(memory.hold(array))
        )
        launch = Launch(function.handle, geometry, parameters, memory)
        stack.callback(launch._close)
        yield launch


def _count(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, int | np.integer) or not minimum <= int(value) < 2**31:
        raise LayoutError(f"{name} must be an integer from {minimum} to 2^31 - 1: {quote(value)}")
    return int(value)


def _shape(name: str, value: Extents) -> list[int]:
    extents = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(extents) <= 3:
        raise LayoutError(f"{name} must have one to three extents, not {len(extents)}")
    return [_count(f"an extent of {name}", extent, minimum=1) for extent in (*extents, 1, 1)[:3]]
