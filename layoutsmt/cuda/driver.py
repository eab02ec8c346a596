"""Find a GPU, and run kernels on it.

gpu = open_gpu()
with gpu, gpu.prepare(cubin, kernel="add", grid=4, block=256, args=[a, out, 1024]) as launch:
    launch()
    launch.download(out)
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from layoutsmt.cuda.calls import MISSING_FUNCTION, DriverError, call, clean_up, constant
from layoutsmt.cuda.launch import Argument, Extents, Launch, prepare_launch
from layoutsmt.cuda.memory import Array, DeviceArrays
from layoutsmt.errors import LayoutError

__all__ = ["DriverError", "Gpu", "Launch", "current_index", "open_gpu"]

_NAME_BYTES = 256
# These say that there is no such GPU, or no driver. Any other says that one is there, but broken.
_ABSENT = {
    MISSING_FUNCTION,
    "CUDA_ERROR_INVALID_DEVICE",
    "CUDA_ERROR_NO_DEVICE",
    "CUDA_ERROR_STUB_LIBRARY",
}


@dataclass(frozen=True, eq=False)
class Gpu:
    """A device. Inside `with`, its primary context, the one that torch uses, is current.

    The blocks nest, and every method enters one. An outer block only saves the driver from
    destroying the context and building it again in between.
    """

    name: str
    arch: str
    multiprocessors: int
    l2_bytes: int
    _device: Any = field(repr=False)
    _memory: DeviceArrays = field(repr=False, default_factory=DeviceArrays)

    @property
    def index(self) -> int:
        """Its place among the visible devices, as torch and CuPy count them."""
        return int(self._device)

    def __enter__(self) -> Self:
        context = call("cuDevicePrimaryCtxRetain", self._device)
        try:
            call("cuCtxPushCurrent", context)
        except DriverError:
            clean_up("cuDevicePrimaryCtxRelease", self._device)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        clean_up("cuCtxPopCurrent")
        clean_up("cuDevicePrimaryCtxRelease", self._device)

    @contextmanager
    def prepare(
        self,
        cubin: bytes,
        *,
        kernel: str,
        grid: Extents,
        block: Extents,
        shared_bytes: int = 0,
        args: Sequence[Argument] = (),
    ) -> Iterator[Launch]:
        """Load a kernel and upload its arguments, for the length of a `with` block.

        The keywords are those of `run_ptx`. A cubin records a parameter's width but not its type,
        so a Python int or float is passed as an integer or a float of that width, and a numpy
        scalar must have that width.

        An array that `resident` or another open launch holds is shared, and not uploaded again.
        So call `Launch.upload` on a shared output before checking it: it still holds the results
        of the last kernel.
        """
        with (
            self,
            prepare_launch(self._memory, cubin, kernel, grid, block, shared_bytes, args) as launch,
        ):
            yield launch

    @contextmanager
    def resident(self, *arrays: Array) -> Iterator[None]:
        """Upload arrays once, for all the launches that are prepared inside the `with` block."""
        with self, ExitStack() as stack:
            for array in arrays:
                stack.enter_context(self._memory.hold(array))
            yield


def current_index() -> int:
    """The device that this thread uses, as after `torch.cuda.set_device`, or else the first."""
    try:
        return int(call("cuCtxGetDevice"))
    except (DriverError, LayoutError):
        return 0


def open_gpu(index: int = 0) -> Gpu | None:
    """A visible device, or None without one, a driver, or the `cuda` extra.

    A driver that fails raises `LayoutError`, so that nothing goes untimed by accident.
    """
    try:
        call("cuInit", 0)
        device = call("cuDeviceGet", index)
        major, minor, multiprocessors, l2_bytes = (
            _attribute(device, name)
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MULTIPROCESSOR_COUNT",
                "L2_CACHE_SIZE",
            )
        )
        name, _, _ = call("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")
    except LayoutError:
        return None
    except DriverError as error:
        if error.code in _ABSENT or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            return None
        raise LayoutError(
            f"cannot open GPU {index}: {error}; see what nvidia-smi says, or set "
            "CUDA_VISIBLE_DEVICES to nothing to work without a GPU"
        ) from None
    return Gpu(name.decode(), f"sm_{major}{minor}", multiprocessors, l2_bytes, device)


def _attribute(device: Any, name: str) -> int:
    attribute = constant("CUdevice_attribute", f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", attribute, device))
