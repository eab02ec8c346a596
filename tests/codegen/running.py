"""Builds generated kernels, and runs their plans on the simulator."""

import functools
import importlib.metadata
import subprocess

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.cuda.compile import compile_cuda

_compiled = functools.cache(compile_cuda)


def build(kernel):
    return _compiled(kernel.source(), kernel.arch.target)


def run_plan(ptx, plan, values):
    """The wavefronts of all its launches, none of which may fault or have a conflict."""
    if plan.workspace:
        values = values | {"workspace": np.full(plan.workspace.shape, np.nan, np.float32)}
    wavefronts = 0
    for call in plan.calls:
        run = ls.trace(
            ptx,
            kernel=call.entry,
            grid=call.grid,
            block=call.block,
            shared_bytes=call.shared_bytes,
            args=plan.arguments(call, values),
        )
        assert run.faults == []
        assert run.wavefronts == run.ideal
        wavefronts += run.wavefronts
    return wavefronts


def sass(cubin, folder):
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("nvdisasm, of the dev extra, is not installed")
    (nvdisasm,) = (file.locate() for file in files if file.stem == "nvdisasm")
    (folder / "kernel.cubin").write_bytes(cubin)
    return subprocess.check_output([nvdisasm, folder / "kernel.cubin"], text=True)
