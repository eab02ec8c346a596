"""Runs a kernel on the CPU."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from layoutsmt.cuda.source import Defines, Source, build, read_source
from layoutsmt.errors import LayoutError, quote
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.ptx import DEFAULT_MAX_STEPS, Trace, run_ptx
from layoutsmt.ptx.arguments import Argument
from layoutsmt.ptx.parser import parse
from layoutsmt.ptx.scalars import Array
from layoutsmt.tasks.tracing import triton
from layoutsmt.tasks.tracing.entry import required_block


def trace(
    source: str | os.PathLike[str] | triton.TritonKernel,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    args: Sequence[Argument] = (),
    kernel: str | None = None,
    arch: str = "sm_90",
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Defines = (),
    variables: Mapping[str, Array] | None = None,
    blocks: int | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Trace:
    """Runs a kernel, and updates the arrays among `args` in place.

    `source` is the text of PTX or CUDA, a `Path` to either, or a kernel that Triton has compiled.
    `variables` gives arrays to be the memory of `__constant__` and `__device__` variables.
    What the kernel does wrong is returned in `faults`. Bad input raises `LayoutError`.
    """
    if isinstance(source, str):
        given = Source(source.removeprefix("\ufeff"), None, include, defines)
    elif isinstance(source, os.PathLike):
        given = read_source(Path(source), include, defines)
    elif isinstance(source, triton.TritonKernel):
        given = Source(triton.triton_ptx(source))
        grid = triton.triton_grid(source, grid)
        args = triton.triton_arguments(source, args, _count(grid))
        shared_bytes = source.metadata.shared if shared_bytes is None else shared_bytes
        # With specialised warps, only the PTX counts them all.
        if block is None and ".reqntid" not in given.text:
            block = triton.triton_block(source)
    else:
        expected = "the text of a kernel, a Path or a compiled Triton kernel"
        raise LayoutError(f"expected {expected}, not {quote(source)}")
    ptx, entry = build(given, kernel, find_arch(str(arch)).name)
    return run_ptx(
        ptx,
        grid=grid,
        block=required_block(parse(ptx)[entry.symbol]) if block is None else block,
        shared_bytes=0 if shared_bytes is None else shared_bytes,
        args=args,
        kernel=entry.symbol,
        max_steps=max_steps,
        blocks=blocks,
        variables=variables,
    )


def _count(grid: int | Sequence[int]) -> int:
    try:
        return max(math.prod(map(int, grid)) if isinstance(grid, Sequence) else int(grid), 0)
    except (TypeError, ValueError):
        raise LayoutError(f"grid must be one to three integers, not {quote(grid)}") from None
