"""What the tests of reductions and copies share."""

import functools

import ml_dtypes
import numpy as np

from layoutsmt.claims.prover import Prover
from layoutsmt.cuda.compile import compile_cuda
from layoutsmt.ir.spec import Setting
from layoutsmt.sim import run_ptx

TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "i64": np.int64,
    "i32": np.int32,
    "u16": np.uint16,
    "u8": np.uint8,
}

build = functools.cache(compile_cuda)


def launch(kernel, call, ptx, values, grid=None):
    arguments = kernel.plan(1).arguments(call, values)
    return run_ptx(
        ptx,
        kernel=call.entry,
        grid=grid or call.grid,
        block=call.block,
        shared_bytes=call.shared_bytes,
        args=arguments,
    )


def run(kernel, values):
    """Runs every launch, and checks all that does not need an oracle."""
    assert kernel.broken_limit() is None
    assert kernel.size_mismatch() is None
    built, plan = build(kernel.source(), kernel.arch.name), kernel.plan(1)
    assert (built.spill_bytes, built.stack_bytes) == (0, 0)
    if plan.workspace:
        junk = np.full(plan.workspace.shape, -777, TYPES[plan.workspace.dtype.name])
        values = {**values, "workspace": junk}
    traces = [launch(kernel, call, built.ptx, values) for call in plan.calls]
    assert [fault for trace in traces for fault in trace.faults] == []
    assert sum(x.wavefronts for x in traces) == sum(x.ideal for x in traces) == kernel.wavefronts()


def run_last_block(kernel, values):
    """Of the first launch, with no other block."""
    call, ptx = kernel.calls(1)[0], build(kernel.source(), kernel.arch.name).ptx
    assert call.grid < 2**31
    ptx = ptx.replace("%ctaid.x", str(call.grid - 1)).replace("%nctaid.x", str(call.grid))
    assert launch(kernel, call, ptx, values, grid=1).faults == []


def sparse(path, shape, dtype):
    """Zeros that take neither memory nor disk until they are written."""
    return np.memmap(path, TYPES[dtype], "w+", shape=shape)


def unproved(kernel):
    prover = Prover(Setting(kernel.arch))
    return [x for subject in kernel.subjects for x in prover.findings(subject) if not x.is_proved]
