"""Run a plan on memory and a stream that belong to someone else, such as torch."""

import atexit
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any

from layoutsmt.cuda.bindings import load_bindings
from layoutsmt.cuda.calls import DriverError, call, check, clean_up
from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.launch import (
    Matrix,
    ParameterBlock,
    encode_tensor_map,
    find_function,
    loaded_module,
)
from layoutsmt.cuda.plan import FREE_SIZE, Call, LaunchPlan, MapOf, Tensor
from layoutsmt.errors import LayoutError

# A tensor's device address, or the bytes of a scalar.
Binding = int | bytes

# A caching allocator hands out the same few addresses, but every layer has weights of its own.
_CACHED_BINDINGS = 1024


class Program:
    """A plan with its code loaded. The code stays until the process ends, since a captured graph
    may launch it long after this object is gone.
    """

    def __init__(self, gpu: Gpu, cubin: bytes, plan: LaunchPlan) -> None:
        self.plan = plan
        operands = (*plan.inputs, plan.output, *filter(None, [plan.workspace]))
        self._operands = {operand.name: operand for operand in operands}
        # Two calls may share a function, and then its limit must suit both.
        shared_bytes = {
            x.entry: x.shared_bytes for x in sorted(plan.calls, key=lambda x: x.shared_bytes)
        }
        with gpu, ExitStack() as stack:
            self._context = call("cuCtxGetCurrent")
            module = stack.enter_context(loaded_module(cubin))
            self._functions = {x: find_function(module, x, n) for x, n in shared_bytes.items()}
            # Holding the context keeps the module, but it must not stay current.
            call("cuDevicePrimaryCtxRetain", gpu.index)
            atexit.register(_unload, gpu, stack.pop_all())
        self._driver = load_bindings("driver")
        self._bind = lru_cache(_CACHED_BINDINGS)(self._bound)

    def enqueue(self, bindings: tuple[Binding, ...], size: int | None, stream: int) -> None:
        """`bindings` go with the inputs, the output and the workspace. `size` is the free size.

        This neither waits nor allocates, and the driver copies the parameters, so it can be
        captured. It changes no shared state, so threads may call it at once.
        """
        launches, driver = self._bind(bindings, size), self._driver
        check("cuCtxPushCurrent", *driver.cuCtxPushCurrent(self._context))
        try:
            for geometry, block in launches:
                check("cuLaunchKernel", *driver.cuLaunchKernel(*geometry, stream, block.address, 0))
        finally:
            driver.cuCtxPopCurrent()

    def _bound(
        self, bindings: tuple[Binding, ...], size: int | None
    ) -> list[tuple[tuple[Any, ...], ParameterBlock]]:
        named = dict(zip(self._operands, bindings, strict=True))
        call("cuCtxPushCurrent", self._context)  # Encoding a tensor map needs it.
        try:
            return [
                (
                    (self._functions[x.entry].handle, x.grid, 1, 1, x.block, 1, 1, x.shared_bytes),
                    ParameterBlock(list(self._parameters(x, named, size))),
                )
                for x in self.plan.calls
            ]
        finally:
            clean_up("cuCtxPopCurrent")

    def _parameters(
        self, launch: Call, named: Mapping[str, Binding], size: int | None
    ) -> Iterator[bytes]:
        widths_bytes = self._functions[launch.entry].parameter_bytes
        misfit = LayoutError(f"the plan does not fit the kernel {launch.entry}; search again")
        if len(widths_bytes) != len(launch.args):
            raise misfit
        for arg, width_bytes in zip(launch.args, widths_bytes, strict=True):
            value = self._value(arg, named, size)
            if isinstance(value, int):
                value = value.to_bytes(width_bytes, "little", signed=value < 0)
            # The driver reads as many bytes as the kernel declares, and checks nothing.
            if len(value) != width_bytes:
                raise misfit
            yield value

    def _value(
        self, arg: str | int | MapOf, named: Mapping[str, Binding], size: int | None
    ) -> Binding:
        if isinstance(arg, MapOf):
            tensor, address = self._operands[arg.tensor], named[arg.tensor]
            assert isinstance(tensor, Tensor)
            assert isinstance(address, int)
            shape = tensor.shape if size is None else tensor.resized(size).shape
            element_bytes = tensor.dtype.bits // 8
            matrix = Matrix(address, shape, element_bytes, shape[1] * element_bytes)
            return encode_tensor_map(matrix, arg.box, arg.swizzle_bytes)
        if arg == FREE_SIZE and self.plan.free_size:
            return self.plan.free_size.limit if size is None else size
        return named[arg] if isinstance(arg, str) else arg


def _unload(gpu: Gpu, module: ExitStack) -> None:
    with suppress(DriverError), gpu, module:
        call("cuCtxSynchronize")
    clean_up("cuDevicePrimaryCtxRelease", gpu.index)
