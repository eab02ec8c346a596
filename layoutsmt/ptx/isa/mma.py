"""`mma.sync`, with 16-bit inputs and f32 accumulators."""

import numpy as np

from layoutsmt.ptx.instruction import Action
from layoutsmt.ptx.isa.forms import Forms, whole_warp
from layoutsmt.ptx.isa.fragments import accumulator_registers, operand_matrix
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.operands import Operands

FORMS = Forms()


@FORMS.add(r"mma.sync.aligned.m16n8k(8|16).row.col.f32.(f16|bf16).\2.f32")
def _multiply(op: Operands, depth: str, kind: str) -> Action:
    d, a, b, c = op.take(4)
    blocks = int(depth) // 8
    reads_a, reads_b = op.readers(a, 2 * blocks, "b32"), op.readers(b, blocks, "b32")
    reads_c, writes = op.readers(c, 4, "f32"), op.writers(d, 4, "f32")

    def execute(warp: Warp, lanes: Lanes) -> None:
        left = operand_matrix([read(warp) for read in reads_a], 16, kind)
        right = operand_matrix([read(warp) for read in reads_b], 8, kind)
        sums = accumulator_registers(left @ right.T) + np.array([read(warp) for read in reads_c])
        for write, values in zip(writes, sums, strict=True):
            write(warp, lanes, values)

    return whole_warp(execute)
