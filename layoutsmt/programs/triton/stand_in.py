"""Checks that Triton and PyTorch are there, and puts the simulator in the place of their GPU."""

import os
import sys
from importlib import metadata
from typing import TYPE_CHECKING

from layoutsmt.errors import LayoutError, require
from layoutsmt.hardware.arch import Arch
from layoutsmt.programs.device import RunOptions

if TYPE_CHECKING:
    from layoutsmt.programs.triton.driver import Gpu

# The releases with which tests/programs/triton has passed.
TRITON_RELEASES = ("3.6", "3.7", "3.8", "3.9")
_SWEEP_SHARE = 0.1


def require_libraries(arch: Arch) -> None:
    """Imports neither, since that takes seconds."""
    require(not arch.is_amd, f"only NVIDIA's kernels can be run, and the arch is {arch}")
    _version("torch", "torch")
    wanted = f"'triton=={TRITON_RELEASES[-1]}.*'"
    version = _version("triton", wanted)
    if ".".join(version.split(".")[:2]) not in TRITON_RELEASES:
        raise LayoutError(
            f"Triton {version} is not supported, since each release asks other things of its "
            f"driver; use {', '.join(TRITON_RELEASES)}: pip install {wanted}"
        )


def _version(package: str, requirement: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise LayoutError(
            f"running Triton's kernels needs {package}, in the Python that runs layoutsmt: "
            f"{sys.executable} -m pip install {requirement}"
        ) from None


def install(options: RunOptions, gpu: "Gpu") -> None:
    """Sends each launch of this process to `gpu`. It cannot be undone."""
    require_libraries(arch := options.arch)
    # A real GPU is left alone. Inductor would compile for the CPU, and so bypass Triton's kernels.
    os.environ.update(CUDA_VISIBLE_DEVICES="", TORCHDYNAMO_DISABLE="1", TRITON_INTERPRET="0")
    try:
        from layoutsmt.programs.triton.cublas import redirect_cublas
        from layoutsmt.programs.triton.driver import Driver
        from layoutsmt.programs.triton.tensors import redirect_tensors
        from layoutsmt.programs.triton.timing import redirect_timers
        from layoutsmt.programs.triton.torch_cuda import redirect_cuda
    except (ImportError, OSError) as error:
        raise LayoutError(f"cannot import Triton and PyTorch: {error}") from None
    driver = Driver(arch, gpu)
    driver.activate()
    redirect_cuda(arch, driver.refuse)
    redirect_cublas(driver.refuse)
    redirect_timers(options.budget_s * _SWEEP_SHARE, gpu.leave_out)
    redirect_tensors()
