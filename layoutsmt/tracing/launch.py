"""The one launcher, which `ls.trace`, `layoutsmt trace` and `[kernel.NAME]` tables all call.

An error that one keyword can remedy is a `KeyedError`, so each caller can use its own name for it:

>>> from layoutsmt.hardware.arch import arch
>>> launch(KernelSource(".version 8.0\\n.entry k() { ret; }"), arch("sm_90"), grid=1)
Traceback (most recent call last):
layoutsmt.errors.KeyedError: block: the kernel does not state its block; give one to three extents
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layoutsmt.cuda.assemble import assembled_accesses
from layoutsmt.cuda.names import KernelEntry
from layoutsmt.cuda.source import KernelSource, assembler_options, build, target_for
from layoutsmt.errors import KeyedError, LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import BANK_BYTES
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.errors import PtxError
from layoutsmt.ptx.inline import load_kernel
from layoutsmt.ptx.syntax import Kernel, Variable
from layoutsmt.sim import Trace, run_kernel
from layoutsmt.sim.addresses import SHARED_BASE
from layoutsmt.sim.arguments import Argument, ArgumentTypeError
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.tracing.target import require_fit, target_of
from layoutsmt.tracing.triton import ptx_arguments

_NO_BLOCK = "the kernel does not state its block; give one to three extents"
_NO_SHARED = "the kernel uses dynamic shared memory; give its size in bytes"


@dataclass(frozen=True, slots=True)
class Finished:
    """A launch that has run. `shared_starts` has the first byte of each shared array it uses.

    `args` has one entry for each of the PTX's parameters.
    """

    source: KernelSource
    target: Arch
    entry: KernelEntry
    ptx: str = field(repr=False)
    kernel: Kernel = field(repr=False)
    block: tuple[int, ...]
    shared_starts: dict[Variable, int]
    args: Sequence[Argument] = field(repr=False)
    shared_bytes: int
    trace: Trace
    assumptions: tuple[str, ...] = ()
    """What the launch took for granted, which each result states."""

    @property
    def banked_lines(self) -> set[int]:
        """The lines of PTX that went to shared memory, and whose widths the trace so knows."""
        return {x.site.line for x in self.trace.instructions if x.metrics.ideal}

    def sass_widths(self) -> dict[tuple[int, str | None], set[int]]:
        """Returns the bytes of each LDS and STS, by its line of PTX and by "ld" or "st"."""
        found: dict[tuple[int, str | None], set[int]] = defaultdict(set)
        # With no assembler, the PTX's widths stand, as they do in a trace.
        with suppress(LayoutError):
            target, options = self.target.target, assembler_options(self.source)
            for line, kind, width in assembled_accesses(
                self.ptx, self.entry.symbol, target, options
            ):
                found[line, kind].add(width)
        return found


def narrowed_widths(sass_widths: Iterable[int], own_bytes: int) -> list[int]:
    """Lists those below a load's own, least first. A part of a word has that word's conflicts."""
    return sorted(x for x in {max(x, BANK_BYTES) for x in sass_widths} if x < own_bytes)


def launch(
    source: KernelSource,
    arch: Arch,
    name: str | None = None,
    block: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    args: Sequence[Argument] = (),
    earlier: Finished | None = None,
    **options: Any,
) -> Finished:
    """Compiles a kernel, checks it against its target, and runs it with `run_kernel`'s options.

    An `earlier` launch of the same kernel spares compiling it again.
    """
    if arch.is_amd:
        raise LayoutError(f"only NVIDIA's kernels can be traced, and the arch is {arch}")
    arch = target_for(source, arch)
    ptx, entry = (earlier.ptx, earlier.entry) if earlier else build(source, name, arch.target)
    target = target_of(ptx, arch) if source.is_ptx else arch
    try:
        kernel = earlier.kernel if earlier else load_kernel(ptx, entry.symbol)
        # `.maxntid` is only a bound, and says nothing of the block's shape.
        if block is None and not (block := kernel.directives.get(".reqntid")):
            raise KeyedError(("block",), _NO_BLOCK)
        if np.prod(options.get("cluster") or 1) != 1:
            target.require("clusters")
        symbols = Symbols(kernel)
        require_fit(kernel, target, symbols.footprint().static_shared_bytes, shared_bytes or 0)
        args = ptx_arguments(kernel, args) if source.is_ptx else args
        if len(args) != len(kernel.params):
            cause = f"takes {len(kernel.params)} arguments, not {len(args)}"
            raise KeyedError(("args",), f"{_signature(entry, kernel)} {cause}")
        options["assemble"] = lambda: assembled_accesses(
            ptx, entry.symbol, target.target, assembler_options(source)
        )
        trace = run_kernel(
            kernel, block=block, shared_bytes=shared_bytes or 0, args=args, **options
        )
    # A user who gave CUDA has never seen the PTX's lines and mangled names.
    except PtxError as error:
        error.locations = Locations(ptx)
        raise
    except ArgumentTypeError as error:
        if entry.signature == entry.symbol or not error.param.name.startswith("_Z"):
            raise
        raise LayoutError(error.describe(f"that parameter of {entry.signature[:200]}")) from None
    starts = {x: at - SHARED_BASE for x, at in symbols.addresses.items() if x.space == "shared"}
    # A run may never touch the array that it declares, so only an overrun shows a missing size.
    if shared_bytes is None and any(x.count == 0 for x in starts) and _may_overrun(kernel, trace):
        raise KeyedError(("shared_bytes",), _NO_SHARED)
    extents = tuple(np.atleast_1d(block).tolist())
    return Finished(
        source, target, entry, ptx, kernel, extents, starts, args, shared_bytes or 0, trace
    )


def _signature(entry: KernelEntry, kernel: Kernel) -> str:
    declared = ", ".join(x.type_name + f"[{x.count}]" * bool(x.count) for x in kernel.params)
    return entry.signature[:200] if "(" in entry.signature else f"{entry.name}({declared})"


def _may_overrun(kernel: Kernel, trace: Trace) -> bool:
    """Says whether an instruction that can reach shared memory ended the run out of bounds."""
    lines = {x.line for x in trace.faults if x.kind == "out-of-bounds" and x.ends_run}
    opcodes = (x.opcode for x in kernel.statements if x.line in lines)
    return any(x.is_shared or not x.space or x.mnemonic == "cp" for x in opcodes)
