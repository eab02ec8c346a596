"""`layoutsmt.load`."""

from functools import cache
from os import PathLike
from pathlib import Path

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.driver import Gpu, current_index, open_gpu
from layoutsmt.cuda.nvrtc import compile_cuda
from layoutsmt.cuda.plan import Plan
from layoutsmt.cuda.program import Program
from layoutsmt.errors import LayoutError, quote
from layoutsmt.runtime.loaded import LoadedKernel
from layoutsmt.runtime.stored import read_stored

_MAX_DEVICES = 1 << 16


def load(
    folder: str | PathLike[str], allow_untimed: bool = False, *, device: int | None = None
) -> LoadedKernel:
    """The best kernel in a search's folder, as a callable on torch or CuPy arrays.

    It is compiled and loaded here, on the GPU numbered `device` or else the current one, so do
    this before capturing a graph. A kernel that has never run on a GPU needs `allow_untimed`.
    """
    if not isinstance(folder, str | PathLike):
        raise LayoutError(f"the folder is {quote(folder)}; pass a path")
    if device is not None and (type(device) is not int or not 0 <= device < _MAX_DEVICES):
        raise LayoutError(f"device is {quote(device)}; pass the number of a GPU, such as 0")
    winners, has_buckets = read_stored(Path(folder))
    for winner in winners:
        if not (winner.ran_on_gpu or allow_untimed):
            raise LayoutError(
                f"{winner.path} has never run on a GPU: it was checked on the CPU and ranked by an "
                "estimate; search again on the GPU, or pass allow_untimed=True"
            )
    gpu = _gpu(current_index() if device is None else device)
    for winner in winners:
        if winner.arch != gpu.arch:
            raise LayoutError(
                f"{winner.path} is for the architecture {winner.arch}, but the {gpu.name} is "
                f"{gpu.arch}; search again for this GPU"
            )
    programs = [_program(gpu, winner.source, winner.plan) for winner in winners]
    return LoadedKernel(programs, gpu.index, has_buckets=has_buckets)


@cache
def _gpu(index: int) -> Gpu:
    if (gpu := open_gpu(index)) is None:
        raise LayoutError(
            f"there is no NVIDIA GPU {index}; if there is one, use a driver from 580, and "
            f"{INSTALL_REMEDY}"
        )
    return gpu


@cache
def _program(gpu: Gpu, source: str, plan: Plan) -> Program:
    """Code is never unloaded, so loading a folder again must not add to it."""
    return Program(gpu, compile_cuda(source, gpu.arch).cubin, plan)
