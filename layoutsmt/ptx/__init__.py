"""Runs PTX on the CPU, on a schedule that is legal for a GPU and as unkind as possible.

Text becomes a tree (`parser`), the tree becomes one closure per instruction (`program`, `isa`),
and `scheduler` calls those closures on warps whose registers are 32-lane numpy arrays (`machine`).

This package checks the prover and the code generator, so it shares no fragment, swizzle or
descriptor rule with them. Only the counting of wavefronts is common.
"""

from layoutsmt.ptx.faults import Fault, FaultKind, UnsupportedPtxError
from layoutsmt.ptx.launch import DEFAULT_MAX_STEPS, Trace, run_ptx
from layoutsmt.ptx.tensor_map import TensorMap

__all__ = [
    "DEFAULT_MAX_STEPS",
    "Fault",
    "FaultKind",
    "TensorMap",
    "Trace",
    "UnsupportedPtxError",
    "run_ptx",
]
