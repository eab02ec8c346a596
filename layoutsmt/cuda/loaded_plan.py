"""Runs a launch plan on memory and a stream that belong to someone else, such as torch."""

import atexit
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any

import numpy as np

from layoutsmt.cuda.calls import DriverError, call, check, clean_up, driver_api
from layoutsmt.cuda.driver import Gpu, find_function, loaded_module
from layoutsmt.cuda.parameters import Argument, ParameterBlock, encode_tensor_map
from layoutsmt.cuda.plan import LaunchPlan, MapOf
from layoutsmt.errors import LayoutError

# A tensor's device address, or the bytes of a scalar.
Binding = int | bytes

# A caching allocator hands out the same few addresses, but every layer has weights of its own.
_CACHED_BINDINGS = 1024


class LoadedPlan:
    """A plan with its code loaded.

    The code stays until the process ends, since a CUDA graph may launch it long after this object
    is gone.
    """

    def __init__(self, gpu: Gpu, cubin: bytes, plan: LaunchPlan) -> None:
        self.plan = plan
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
        self._driver = driver_api()
        self._bind = lru_cache(_CACHED_BINDINGS)(self._bound)

    def enqueue(self, bindings: tuple[Binding, ...], size: int | None, stream: int) -> None:
        """Launches the plan at a free size, on `bindings` for its inputs, output and workspace.

        This neither waits nor allocates, and the driver copies the parameters, so it can be
        captured. It changes no shared state, so threads may call it at once.
        """
        driver = self._driver
        check("cuCtxPushCurrent", *driver.cuCtxPushCurrent(self._context))
        try:
            for geometry, block in self._bind(bindings, size):
                check("cuLaunchKernel", *driver.cuLaunchKernel(*geometry, stream, block.address, 0))
        finally:
            driver.cuCtxPopCurrent()

    def _bound(
        self, bindings: tuple[Binding, ...], size: int | None
    ) -> list[tuple[tuple[Any, ...], ParameterBlock]]:
        """Encodes each launch's parameters. For a tensor map, the context must be current."""
        plan = self.plan if size is None else self.plan.resized(size)
        values: dict[str, Argument] = {
            name: x if isinstance(x, int) else np.void(x)
            for name, x in zip(plan.operands, bindings, strict=True)
        }

        def map_of(arg: MapOf) -> np.void:
            (tensor, box), address = plan.mapped(arg), values[arg.tensor]
            assert isinstance(address, int)
            element_bytes = tensor.dtype.bits // 8
            strides = tensor.shape[1] * element_bytes, element_bytes
            encoded = encode_tensor_map(address, tensor.shape, strides, box, arg.swizzle_bytes)
            return np.void(encoded)

        launches = []
        for x in plan.calls:
            handle, sizes_bytes = self._functions[x.entry]
            try:
                block = ParameterBlock(plan.bind(x, values, map_of), sizes_bytes)
            except LayoutError as error:
                message = f"the plan does not fit the kernel {x.entry}; search again"
                raise LayoutError(message) from error
            launches.append(((handle, x.grid, 1, 1, x.block, 1, 1, x.shared_bytes), block))
        return launches


def _unload(gpu: Gpu, module: ExitStack) -> None:
    with suppress(DriverError), gpu, module:
        call("cuCtxSynchronize")
    clean_up("cuDevicePrimaryCtxRelease", gpu.index)
