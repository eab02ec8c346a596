"""Runs a kernel on the CPU."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from layoutsmt.cuda.source import Defines, KernelSource, build, read_source
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.ptx.inline import load_kernel
from layoutsmt.ptx.types import Array
from layoutsmt.sim import DEFAULT_MAX_STEPS, Trace, run_kernel
from layoutsmt.sim.arguments import Argument
from layoutsmt.sim.launch import checked_count
from layoutsmt.text import quote
from layoutsmt.tracing import triton
from layoutsmt.tracing.launch import required_block
from layoutsmt.tracing.target import require_fit, stated_target, target_of


def trace(
    source: str | os.PathLike[str] | triton.TritonKernel,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    args: Sequence[Argument] = (),
    kernel: str | None = None,
    arch: str | None = None,
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Defines = (),
    variables: Mapping[str, Array] | None = None,
    blocks: int | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Trace:
    """Runs a kernel, and updates the arrays among `args` in place.

    `source` is the text of PTX or CUDA, a `Path` to either, or a kernel that Triton has compiled.
    `arch` is sm_90 by default, or else what Triton compiled for.
    `variables` gives arrays to be the memory of `__constant__` and `__device__` variables.
    What the kernel does wrong is returned in `faults`. Bad input raises `LayoutError`.
    """
    default = DEFAULT_ARCH
    if isinstance(source, str):
        given = KernelSource(source.removeprefix("\ufeff"), None, include, defines)
    elif isinstance(source, os.PathLike):
        given = read_source(Path(source), include, defines)
    elif isinstance(source, triton.TritonKernel):
        given = KernelSource(triton.triton_ptx(source))
        default = stated_target(given.text) or default
        grid = triton.triton_grid(source, grid)
        args = triton.triton_arguments(source, args, _count(grid))
        shared_bytes = source.metadata.shared if shared_bytes is None else shared_bytes
        # With specialised warps, only the PTX counts them all.
        if block is None and ".reqntid" not in given.text:
            block = triton.triton_block(source)
    else:
        expected = "the text of a kernel, a Path or a compiled Triton kernel"
        raise LayoutError(f"expected {expected}, not {quote(source)}")
    target = default if arch is None else find_arch(str(arch))
    if target.is_amd:
        raise LayoutError(f"only NVIDIA's kernels can be traced, and the arch is {target}")
    ptx, entry = build(given, kernel, target.target)
    loaded = load_kernel(ptx, entry.symbol)
    shared_bytes = checked_count("shared_bytes", 0 if shared_bytes is None else shared_bytes, 0)
    require_fit(loaded, target_of(ptx, target) if given.is_ptx else target, shared_bytes)
    return run_kernel(
        loaded,
        grid=grid,
        block=required_block(loaded) if block is None else block,
        shared_bytes=shared_bytes,
        args=args,
        max_steps=max_steps,
        blocks=blocks,
        variables=variables,
    )


def _count(grid: int | Sequence[int]) -> int:
    try:
        return max(math.prod(map(int, grid)) if isinstance(grid, Sequence) else int(grid), 0)
    except (TypeError, ValueError):
        raise LayoutError(f"grid must be one to three integers, not {quote(grid)}") from None
