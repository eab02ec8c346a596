"""`mma.sync` and `movmatrix`. Products are exact, and a sum is rounded as numpy rounds it."""

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.isa import fragments
from layoutsmt.sim.isa.instruction import Action, Aligned
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

_COLUMNS = 8
_FP8 = "e4m3|e5m2"


def _spelling(rows: str, depths: str, sums: str, inputs: str) -> str:
    saturates = "(?:.satfinite)?" if sums == "s32" else ""
    second = r"\4" if inputs == "f16|bf16" else inputs
    return (
        rf"mma.sync.aligned.m({rows})n8k({depths}).row.col{saturates}"
        rf".({sums}).({inputs}).({second}).\3"
    )


@decodes(_spelling("16", "8|16", "f32", "f16|bf16"))
@decodes(_spelling("16", "8|16", "f16", "f16"))
@decodes(_spelling("16", "4|8", "f32", "tf32"))
@decodes(_spelling("16", "16|32", "f32|f16", _FP8))
@decodes(_spelling("8", "4", "f64", "f64"))
@decodes(_spelling("16", "4|8|16", "f64", "f64"))
@decodes(_spelling("8", "16", "s32", "[su]8"))
@decodes(_spelling("16", "16|32", "s32", "[su]8"))
@decodes(_spelling("8", "32", "s32", "[su]4"))
@decodes(_spelling("16", "32|64", "s32", "[su]4"))
def _multiply(op: Operands, m: str, k: str, kind: str, a_kind: str, b_kind: str) -> Action:
    d, a, b, c = op.take(4)
    rows, depth, held = int(m), int(k), fragments.register_type(kind)
    saturates = op.opcode.has("satfinite")

    def count(elements: int, kind: str) -> int:
        return elements * fragments.element_bits(kind) // (WARP_LANES * bit_width(held))

    read_a = op.vector_reader(a, count(rows * depth, a_kind), held)
    read_b = op.vector_reader(b, count(_COLUMNS * depth, b_kind), held)
    read_c = op.vector_reader(c, count(rows * _COLUMNS, kind), held)
    write = op.vector_writer(d, count(rows * _COLUMNS, kind), held)

    def execute(warp: Warp, lanes: Lanes) -> None:
        left = fragments.operand_matrix(read_a(warp), rows, a_kind)
        right = fragments.operand_matrix(read_b(warp), _COLUMNS, b_kind)
        products = fragments.accumulator_registers(left @ right.T, kind)
        addends = np.array(read_c(warp)).view(DTYPES[kind])
        sums = fragments.accumulate(products, addends, saturates=saturates)
        write(warp, lanes, sums.view(DTYPES[held]))

    return Aligned(execute)


@decodes("movmatrix.sync.aligned.m8n8.trans.b16")
def _transpose(op: Operands) -> Action:
    def transpose(register: Array) -> Array:
        return pack(unpack(register, "b16").reshape(8, 8).T.reshape(WARP_LANES, 2))

    return Aligned(op.compute(transpose, "b32", "b32"))
