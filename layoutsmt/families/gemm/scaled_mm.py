"""`torch._scaled_mm`, the baseline of a block-scaled GEMM.

Its scales are put in the order that cuBLAS wants beforehand, and that is not timed.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from layoutsmt.cuda.plan import Values
from layoutsmt.families.baselines import BaselineKernel, LibraryCall, UnavailableError, on_torch
from layoutsmt.families.gemm.problem import SCALE_A, SCALE_B, Gemm
from layoutsmt.families.gemm.scales import ROW_MAJOR, interleaved
from layoutsmt.runtime.frameworks import long_name

_N_GRAIN = 16
# cuBLAS pads each row of B's f32 scales to a multiple of this. torch's versions disagree on how.
_SCALE_B_GRAIN = 4


def scaled_mm(problem: Gemm, inputs: Values, stack: ExitStack) -> BaselineKernel:
    if problem.epilogue or problem.alpha != 1 or problem.beta:
        raise UnavailableError("it fuses only a bias")
    if problem.dtype.name == "e5m2":
        raise UnavailableError("it does not multiply e5m2 by e5m2")
    if problem.n % _N_GRAIN:
        raise UnavailableError(f"it needs N to be a multiple of {_N_GRAIN}")
    scales = [np.asarray(inputs[name]) for name in (SCALE_A, SCALE_B)]
    if _is_block128(problem):
        if scales[1].shape[1] % _SCALE_B_GRAIN:
            raise UnavailableError(f"it needs K to be a multiple of {_SCALE_B_GRAIN} blocks")
        scales[0] = np.ascontiguousarray(scales[0].T)
    else:
        is_row_major = problem.scale_order == ROW_MAJOR
        scales = [(interleaved(x) if is_row_major else x).reshape(-1) for x in scales]
    return on_torch(_bind)(problem, {**inputs, SCALE_A: scales[0], SCALE_B: scales[1]}, stack)


def _bind(torch: Any, problem: Gemm, inputs: dict[str, Any], out: Any) -> LibraryCall:
    a, b = (inputs[name].view(getattr(torch, long_name(problem.dtype))) for name in "ab")
    scales = [inputs[name] for name in (SCALE_A, SCALE_B)]
    if _is_block128(problem):
        # These are (M, K / 128) and (K / 128, N / 128), both column-major.
        scales = [x.T for x in scales]
    keys = {"bias": inputs.get("bias"), "out_dtype": out.dtype, "out": out}
    return "cuBLAS (torch._scaled_mm)", partial(torch._scaled_mm, a, b.T, *scales, **keys)


def _is_block128(problem: Gemm) -> bool:
    return str(problem.scales) == "block128"
