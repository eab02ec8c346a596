"""The simulator: runs PTX on the CPU, on a schedule that is legal for a GPU but adversarial.

>>> import numpy as np
>>> ptx = ".entry k(.param .u64 out) { .reg .b64 p; ld.param.u64 p, [out]; st.u32 [p+4], 7; }"
>>> out = np.zeros(2, np.uint32)
>>> run_ptx(ptx, grid=1, block=1, args=[out]).faults, out.tolist()
([], [0, 7])
>>> [fault.kind for fault in run_ptx(ptx, grid=1, block=1, args=[out[:1]]).faults]
['out-of-bounds']

`decode` turns each statement into a closure from `isa`, and `scheduler` calls those closures on the
warps of `machine`, whose registers are 32-lane numpy arrays. The machine tells its accesses to the
race detector (`racecheck`) and to the profiler (`profile`). Each of those four folders imports only
the ones named after it.

This package checks the prover and the code generator, so it shares no fragment, swizzle or
descriptor rule with them. Only the counting of wavefronts is common.
"""

from layoutsmt.ptx.debug_info import Location
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.sim.faults import Fault, FaultKind, Thread
from layoutsmt.sim.launch import DEFAULT_MAX_STEPS, Trace, run_kernel, run_ptx
from layoutsmt.sim.machine.allocations import MAX_ARRAY_BYTES, LazyArray, Pointer
from layoutsmt.sim.machine.structs import Named
from layoutsmt.sim.machine.tensor_map import TensorMap
from layoutsmt.sim.profile.lines import LineMetrics
from layoutsmt.sim.profile.metrics import (
    Execution,
    InstructionMetrics,
    Merge,
    Metrics,
    Observer,
    SharedAccess,
    Site,
)

__all__ = [
    "DEFAULT_MAX_STEPS",
    "MAX_ARRAY_BYTES",
    "Execution",
    "Fault",
    "FaultKind",
    "InstructionMetrics",
    "LazyArray",
    "LineMetrics",
    "Location",
    "Merge",
    "Metrics",
    "Named",
    "Observer",
    "Pointer",
    "SharedAccess",
    "Site",
    "TensorMap",
    "Thread",
    "Trace",
    "UnsupportedPtxError",
    "run_kernel",
    "run_ptx",
]
