"""Runs a kernel on the CPU."""

import os
from collections.abc import Sequence

from layoutsmt.cuda.source import Defines, Source, build
from layoutsmt.errors import LayoutError, quote
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.ptx import Trace, run_ptx
from layoutsmt.ptx.arguments import Argument


def trace(
    source: str,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    shared_bytes: int = 0,
    args: Sequence[Argument] = (),
    kernel: str | None = None,
    arch: str = "sm_90",
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Defines = (),
) -> Trace:
    """Runs PTX, or CUDA compiled for `arch`, and updates the arrays among `args` in place.

    What the kernel does wrong is returned in `faults`. Bad input raises `LayoutError`.
    """
    if not isinstance(source, str):
        raise LayoutError(f"expected the text of a kernel, not {quote(source)}")
    given = Source(source.removeprefix("\ufeff"), None, include, defines)
    ptx, entry = build(given, kernel, find_arch(str(arch)).name)
    return run_ptx(
        ptx, grid=grid, block=block, shared_bytes=shared_bytes, args=args, kernel=entry.symbol
    )
