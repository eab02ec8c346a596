"""Runs PTX on the CPU, on a schedule that is legal for a GPU and as unkind as possible.

Text becomes a tree (`parser`), the tree becomes one closure per instruction (`program`, `isa`),
and `scheduler` calls those closures on warps whose registers are 32-lane numpy arrays (`machine`).

This package checks the prover and the code generator, so it shares no fragment, swizzle or
descriptor rule with them. Only the counting of wavefronts is common.
"""

from layoutsmt.ptx.faults import Fault, FaultKind, Thread, UnsupportedPtxError
from layoutsmt.ptx.figures import (
    Execution,
    Figures,
    InstructionFigures,
    LineFigures,
    Merge,
    Observer,
    SharedAccess,
    Site,
)
from layoutsmt.ptx.launch import DEFAULT_MAX_STEPS, Trace, run_ptx
from layoutsmt.ptx.locations import Location
from layoutsmt.ptx.tensor_map import TensorMap

__all__ = [
    "DEFAULT_MAX_STEPS",
    "Execution",
    "Fault",
    "FaultKind",
    "Figures",
    "InstructionFigures",
    "LineFigures",
    "Location",
    "Merge",
    "Observer",
    "SharedAccess",
    "Site",
    "TensorMap",
    "Thread",
    "Trace",
    "UnsupportedPtxError",
    "run_ptx",
]
