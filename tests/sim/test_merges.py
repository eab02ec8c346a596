"""The narrow accesses that ptxas may join, and both of their costs."""

import re

import numpy as np
import pytest

from layoutsmt.sim import run_ptx
from tests.sim.kernels import run_body


def load(offset, base="%r0"):
    return f"ld.shared.u32 %r9, [{base}+{offset}];"


def merges(*lines, stride_bytes=16):
    run, _ = run_body("\n".join([f"mad.lo.u32 %r0, lane, {stride_bytes}, base;", *lines]))
    return run.merges


def test_both_costs():
    (merge,) = merges(*map(load, (8, 0, 4, 12)))
    first = min(part.site.line for part in merge.parts)
    assert [part.site.line - first for part in merge.parts] == [1, 2, 0, 3]
    assert (merge.separate.wavefronts, merge.separate.ideal) == (16, 4)
    assert (merge.merged.wavefronts, merge.merged.ideal) == (4, 4)


@pytest.mark.parametrize(
    ("lines", "widths"),
    [
        ([*map(load, range(4, 36, 4))], [16, 16]),
        ([load(0), "add.s32 %r1, %r0, 4;", load(0, "%r1")], [8]),
        (["st.shared.v2.u32 [%r0], {1, 2};", "st.shared.v2.u32 [%r0+8], {3, 4};"], [16]),
        ([load(0), load(8)], []),
        ([load(4), load(8)], []),
        ([load(0), "bar.sync 0;", load(4)], []),
        ([load(0), "st.shared.u32 [own+2048], 0;", load(4)], [8]),
        ([load(0), "xor.b32 %r0, %r0, 16;", load(4)], []),
        ([load(0), "setp.lt.u32 %p0, lane, 5;", "@%p0 " + load(4)], []),
        ([load(0), load(4).replace("ld", "ld.volatile")], []),
    ],
)
def test_what_is_joined(lines, widths):
    assert [merge.width_bytes for merge in merges(*lines)] == widths


def test_every_lane_must_be_aligned():
    assert not merges(load(0), load(4), stride_bytes=12)


@pytest.mark.slow
@pytest.mark.parametrize(("pitch", "widths"), [(4, [16]), (6, [8, 8]), (5, [])])
def test_against_the_assembler(pitch, widths, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc")
    from layoutsmt.cuda.compile import compile_cuda
    from tests.codegen.running import sass

    source = f"""extern "C" __global__ void sums(float* out) {{
      __shared__ float rows[32][{pitch}];
      for (int i = 0; i < {pitch}; ++i) (&rows[0][0])[32 * i + threadIdx.x] = i;
      __syncthreads();
      float* row = rows[threadIdx.x];
      out[threadIdx.x] = row[0] + row[1] + row[2] + row[3];
    }}"""
    built = compile_cuda(source, "sm_80")
    run = run_ptx(built.ptx, grid=1, block=32, args=[np.zeros(32, np.float32)])
    assert [merge.width_bytes for merge in run.merges] == widths
    wide_loads = re.findall(r"LDS\.(64|128)", sass(built.cubin, tmp_path))
    assert [int(bits) // 8 for bits in wide_loads] == widths
