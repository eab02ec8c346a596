"""Runs PTX on the CPU, on a schedule that is legal for a GPU and as unkind as possible.

Text becomes a tree (`parser`), the tree becomes one closure per instruction (`program`, `isa`),
and `scheduler` calls those closures on warps whose registers are 32-lane numpy arrays (`machine`).

This package checks the prover and the code generator, so it shares no fragment, swizzle or
descriptor rule with them. Only the counting of wavefronts is common.
"""

from layoutsmt.ptx.debug_info import Location
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.sim.faults import Fault, FaultKind, Thread
from layoutsmt.sim.launch import DEFAULT_MAX_STEPS, Trace, run_ptx
from layoutsmt.sim.machine.tma import TensorMap
from layoutsmt.sim.profile.metrics import (
    Execution,
    InstructionMetrics,
    LineMetrics,
    Merge,
    Metrics,
    Observer,
    SharedAccess,
    Site,
)

__all__ = [
    "DEFAULT_MAX_STEPS",
    "Execution",
    "Fault",
    "FaultKind",
    "InstructionMetrics",
    "LineMetrics",
    "Location",
    "Merge",
    "Metrics",
    "Observer",
    "SharedAccess",
    "Site",
    "TensorMap",
    "Thread",
    "Trace",
    "UnsupportedPtxError",
    "run_ptx",
]
