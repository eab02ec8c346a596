"""Builds small kernels, so that a test shows only the instructions that it is about."""

from pathlib import Path

import numpy as np

from layoutsmt.sim import run_ptx

DATA = Path(__file__).parents[1] / "data" / "ptx"
LANES = np.arange(32)

_TEMPLATE = """.version 8.8
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 smem[];
.visible .entry test(.param .u64 out_param{params}) {{
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<32>; .reg .b64 %rd<8>;
.reg .b32 tid, lane, base, own, result; .reg .b64 out, slot;
mov.u32 tid, %tid.x; mov.u32 lane, %laneid;
mov.u32 base, smem; mad.lo.u32 own, tid, 4, base; mov.u32 result, 0;
ld.param.u64 out, [out_param]; mad.wide.u32 slot, tid, 4, out;
{body}
st.global.u32 [slot], result;
}}"""


def kernel(body, params=""):
    """A kernel that runs `body`, then stores each thread's `result` in its first argument.

    `base` is the address of shared memory, and `own` and `slot` are those of the thread's own word
    in shared and global memory.
    """
    return _TEMPLATE.format(body=body, params=params)


def run_body(body, *, block=32, shared_bytes=4096, params="", args=(), **options):
    """The trace, and each thread's result."""
    out = np.zeros(block, np.uint32)
    ptx = kernel(body, params)
    run = run_ptx(ptx, grid=1, block=block, shared_bytes=shared_bytes, args=[out, *args], **options)
    return run, out


def results(body, **options):
    run, out = run_body(body, **options)
    assert run.faults == []
    return out.tolist()


def kinds(run):
    return {fault.kind for fault in run.faults}


def fault_kinds(body, **options):
    return kinds(run_body(body, **options)[0])


def evaluate(opcode, result_dtype, *inputs, suffix=""):
    """Runs `opcode d, a, b, ...` with one lane for each element of the input arrays."""
    out = np.zeros(len(inputs[0]), result_dtype)
    arrays = [out, *inputs]
    lines = [".reg .b32 tid; mov.u32 tid, %tid.x;"]
    for i, array in enumerate(arrays):
        bits = 8 * array.itemsize
        lines += [
            f".reg .b{max(bits, 16)} v{i}; .reg .b64 at{i}; ld.param.u64 at{i}, [param{i}];",
            f"mad.wide.u32 at{i}, tid, {array.itemsize}, at{i}; ld.global.b{bits} v{i}, [at{i}];",
        ]
    sources = ", ".join(f"v{i}" for i in range(1, len(arrays)))
    if opcode.startswith(("setp", "testp")):
        lines.append(f".reg .pred p; {opcode} p, {sources}; selp.u32 v0, 1, 0, p;")
    else:
        lines.append(f"{opcode} v0, {sources}{suffix};")
    lines.append(f"st.global.b{8 * out.itemsize} [at0], v0;")
    params = ", ".join(f".param .u64 param{i}" for i in range(len(arrays)))
    ptx = f".entry test({params}) {{ {' '.join(lines)} }}"
    assert run_ptx(ptx, grid=1, block=len(out), args=arrays).faults == []
    return out


_GRID_START = """.reg .pred first, leader; .reg .b32 block; .reg .b64 data, word, flag;
mov.u32 block, %ctaid.x; setp.eq.u32 first, block, 0; setp.eq.u32 leader, tid, 0;
mov.u64 data, out; mov.u64 word, slot; add.u64 flag, out, 4096;"""


def run_grid(body, *, grid=2, block=32, **options):
    """The trace of several blocks, and the words of their `data`, which start as zeros.

    `word` is the address of a thread's own among them, and `flag` that of word 1024. `first` is
    true in block 0, and `leader` in thread 0 of each block.
    """
    data, ptx = np.zeros(2048, np.uint32), kernel(f"{_GRID_START} {body} ret;")
    return run_ptx(ptx, grid=grid, block=block, shared_bytes=1024, args=[data], **options), data
