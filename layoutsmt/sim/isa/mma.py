"""`mma.sync` and `movmatrix`. Products are exact, and a sum is rounded as numpy rounds it."""

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.forms import Forms, whole_warp
from layoutsmt.sim.isa.fragments import (
    accumulate,
    accumulator_registers,
    element_bits,
    operand_matrix,
    register_type,
)
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import Operands

FORMS = Forms()

_COLUMNS = 8
_FP8 = "e4m3|e5m2"


def _spelling(rows: str, depths: str, sums: str, inputs: str) -> str:
    saturates = "(.satfinite)?" if sums == "s32" else "()"
    second = r"\5" if inputs == "f16|bf16" else inputs
    return (
        rf"mma.sync.aligned.m({rows})n8k({depths}).row.col{saturates}"
        rf".({sums}).({inputs}).({second}).\4"
    )


@FORMS.add(_spelling("16", "8|16", "f32", "f16|bf16"))
@FORMS.add(_spelling("16", "8|16", "f16", "f16"))
@FORMS.add(_spelling("16", "4|8", "f32", "tf32"))
@FORMS.add(_spelling("16", "16|32", "f32|f16", _FP8))
@FORMS.add(_spelling("8", "4", "f64", "f64"))
@FORMS.add(_spelling("16", "4|8|16", "f64", "f64"))
@FORMS.add(_spelling("8", "16", "s32", "[su]8"))
@FORMS.add(_spelling("16", "16|32", "s32", "[su]8"))
@FORMS.add(_spelling("8", "32", "s32", "[su]4"))
@FORMS.add(_spelling("16", "32|64", "s32", "[su]4"))
def _multiply(
    op: Operands, m: str, k: str, saturates: str, kind: str, a_kind: str, b_kind: str
) -> Action:
    d, a, b, c = op.take(4)
    rows, depth, held = int(m), int(k), register_type(kind)

    def count(elements: int, kind: str) -> int:
        return elements * element_bits(kind) // (WARP_LANES * bit_width(held))

    reads_a = op.readers(a, count(rows * depth, a_kind), held)
    reads_b = op.readers(b, count(_COLUMNS * depth, b_kind), held)
    reads_c = op.readers(c, count(rows * _COLUMNS, kind), held)
    writes = op.writers(d, len(reads_c), held)

    def execute(warp: Warp, lanes: Lanes) -> None:
        left = operand_matrix([read(warp) for read in reads_a], rows, a_kind)
        right = operand_matrix([read(warp) for read in reads_b], _COLUMNS, b_kind)
        products = accumulator_registers(left @ right.T, kind)
        addends = np.array([read(warp) for read in reads_c]).view(DTYPES[kind])
        sums = accumulate(products, addends, saturates=bool(saturates)).view(DTYPES[held])
        for write, values in zip(writes, sums, strict=True):
            write(warp, lanes, values)

    return whole_warp(execute)


@FORMS.add("movmatrix.sync.aligned.m8n8.trans.b16")
def _transpose(op: Operands) -> Action:
    def transpose(register: Array) -> Array:
        return pack(unpack(register, "b16").reshape(8, 8).T.reshape(WARP_LANES, 2))

    return whole_warp(op.compute(transpose, "b32", "b32"))
