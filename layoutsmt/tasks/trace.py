"""Runs a kernel on the CPU."""

import re
from collections.abc import Sequence

from layoutsmt.cuda.nvrtc import compile_ptx
from layoutsmt.errors import LayoutError, quote
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.ptx import Trace, run_ptx
from layoutsmt.ptx.arguments import Argument

_PTX_HEADER = re.compile(r"^\s*\.(version|target)\s", re.MULTILINE)


def trace(
    source: str,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    shared_bytes: int = 0,
    args: Sequence[Argument] = (),
    kernel: str | None = None,
    arch: str = "sm_90",
) -> Trace:
    """Runs PTX, or CUDA compiled for `arch`, and updates the arrays among `args` in place.

    What the kernel does wrong is returned in `faults`. Bad input raises `LayoutError`.
    """
    if not isinstance(source, str):
        raise LayoutError(f"expected the text of a kernel, not {quote(source)}")
    text = source.removeprefix("\ufeff")
    ptx = text if _PTX_HEADER.search(text) else compile_ptx(text, find_arch(str(arch)).name)
    return run_ptx(ptx, grid=grid, block=block, shared_bytes=shared_bytes, args=args, kernel=kernel)
