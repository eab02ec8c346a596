"""`mma`, dense or sparse, and `movmatrix`. Products are exact, and sums rounded by numpy."""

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
_SPARSE = "mma.sp(?:::ordered_metadata)?"


def _spelling(rows: str, depths: str, sums: str, inputs: str, name: str = "mma") -> str:
    option = {"s32": "(?:.satfinite)?", "f64": "(?:.r[nzmp])?"}.get(sums, "")
    option, counts = ("", ".(?:and|xor).popc") if inputs == "b1" else (option, "")
    second = r"\4" if inputs == "f16|bf16" else inputs
    return (
        rf"{name}.sync.aligned.m({rows})n8k({depths}).row.col{option}"
        rf".({sums}).({inputs}).({second}).\3{counts}"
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
@decodes(_spelling("8", "128", "s32", "b1"))
@decodes(_spelling("16", "128|256", "s32", "b1"))
@decodes(_spelling("16", "32", "f32", "f16|bf16", _SPARSE))
@decodes(_spelling("16", "32", "f16", "f16", _SPARSE))
@decodes(_spelling("16", "16", "f32", "tf32", _SPARSE))
@decodes(_spelling("16", "64", "f32", _FP8, _SPARSE))
@decodes(_spelling("16", "64", "s32", "[su]8", _SPARSE))
@decodes(_spelling("16", "128", "s32", "[su]4", _SPARSE))
def _multiply(op: Operands, m: str, k: str, kind: str, a_kind: str, b_kind: str) -> Action:
    is_sparse = fragments.is_sparse(op.opcode)
    d, a, b, c, *sparsity = op.take(6 if is_sparse else 4)
    spread = fragments.spreader(op, sparsity, a_kind)
    rows, depth, held = int(m), int(k), fragments.register_type(kind)
    saturates, multiply = op.opcode.has("satfinite"), fragments.multiplier(op.opcode)

    def count(elements: int, kind: str) -> int:
        return elements * fragments.element_bits(kind) // (WARP_LANES * bit_width(held))

    read_a = op.vector_reader(a, count(rows * depth // (1 + is_sparse), a_kind), held)
    read_b = op.vector_reader(b, count(_COLUMNS * depth, b_kind), held)
    read_c = op.vector_reader(c, count(rows * _COLUMNS, kind), held)
    write = op.vector_writer(d, count(rows * _COLUMNS, kind), held)

    def execute(warp: Warp, lanes: Lanes) -> None:
        left = spread(warp, fragments.operand_matrix(read_a(warp), rows, a_kind))
        right = fragments.operand_matrix(read_b(warp), _COLUMNS, b_kind)
        products = fragments.accumulator_registers(multiply(left, right.mT), kind)
        addends = np.array(read_c(warp)).view(DTYPES[kind])
        sums = fragments.accumulate(products, addends, saturates=saturates)
        write(warp, lanes, sums.view(DTYPES[held]))

    return Aligned(execute)


@decodes("movmatrix.sync.aligned.m8n8.trans.b16")
def _transpose(op: Operands) -> Action:
    def transpose(register: Array) -> Array:
        return pack(unpack(register, "b16").reshape(-1, 8, 8).mT.reshape(-1, 2))

    return Aligned(op.compute(transpose, "b32", "b32"))
