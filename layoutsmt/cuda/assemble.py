"""Assembles a PTX kernel with the ptxas inside NVRTC, to see which accesses it really has.

NVRTC takes only CUDA, so the PTX goes in as inline assembly between two empty kernels. nvJitLink
takes PTX, but makes relocatable code of it. There ptxas does not know where a shared array lies,
and so merges fewer accesses than in the whole program that nvcc builds.
"""

import json
import re
import struct
from collections.abc import Sequence

from layoutsmt.cuda.cache import cached
from layoutsmt.cuda.compile import CompileError, compile_cuda, nvrtc_version
from layoutsmt.cuda.cubin import SassAccess, read_accesses
from layoutsmt.errors import LayoutError

# NVRTC writes its own header, and its own debug information.
_DROPPED = re.compile(
    r"//[^\n]*|/\*.*?(?:\*/|\Z)|\.(?:version|target|address_size|file|loc)\b[^\n]*"
    r"|\.section\b[^}]*\}?|[^\n\t -~]",
    re.DOTALL,
)
_DEBUG_TARGET = re.compile(r"^\s*\.target\b[^\n/]*\bdebug\b", re.MULTILINE)
_START = "} // layoutsmt: line 1 follows\n"
_PTXAS_ERROR = re.compile(r"\b(?:error|fatal)\s*:\s*(.{1,200})")


def assembled_accesses(
    ptx: str, symbol: str, arch: str, options: Sequence[str] = ()
) -> list[SassAccess]:
    """Lists a kernel's loads and stores in the SASS, or raises `LayoutError` with the obstacle."""
    if _DEBUG_TARGET.search(ptx):  # `nvcc -G` wrote it, and would not optimize it.
        options = ["--ptxas-options=--opt-level=0"]
    options = [f"--ptxas-options=--entry={symbol}", *options]
    key = "assembled accesses", nvrtc_version(), arch, *options, ptx
    rows = cached(key, lambda: json.dumps(_assemble(ptx, arch, options)))
    return [SassAccess(*row) for row in json.loads(rows)]


def _assemble(ptx: str, arch: str, options: Sequence[str]) -> list[SassAccess]:
    body = _DROPPED.sub(lambda match: "\n" * match[0].count("\n"), ptx)
    literal = json.dumps(f"{_START}{body}\n.entry layoutsmt_after() {{")
    source = f'extern "C" __global__ void layoutsmt_before() {{ asm volatile({literal}); }}'
    try:
        built = compile_cuda(source, arch, options)
    except CompileError as error:
        cause = found[1] if (found := _PTXAS_ERROR.search(error.log)) else "no reason given"
        raise LayoutError(f"ptxas {nvrtc_version()} refused the PTX: {cause}") from None
    try:
        before = built.ptx[: built.ptx.index(_START)].count("\n") + 1
        return [x._replace(ptx_line=x.ptx_line - before) for x in read_accesses(built.cubin)]
    except (LookupError, ValueError, struct.error):
        raise LayoutError(f"the cubin of NVRTC {nvrtc_version()} has an unknown format") from None
