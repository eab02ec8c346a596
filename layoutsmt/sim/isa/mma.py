"""`mma`, also sparse or block-scaled, and `movmatrix`. Products are exact; numpy rounds sums."""

from collections.abc import Callable

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa import fragments, narrow_floats
from layoutsmt.sim.isa.instruction import Action, Aligned
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

_COLUMNS = 8
_FP8 = "e4m3|e5m2"
_F8F6F4 = f"{_FP8}|e2m3|e3m2|e2m1"
_SPARSE, _ORDERED = "mma.sp(?:::ordered_metadata)?", "mma.sp::ordered_metadata"
# Each block-scaled kind, with its dense K, its elements and its scales.
_SCALED_KINDS = (
    ("mxf8f6f4.block_scale(?:.scale_vec::1X)?", 32, _F8F6F4, "ue8m0"),
    ("mxf4.block_scale(?:.scale_vec::2X)?", 64, "e2m1", "ue8m0"),
    ("mxf4nvf4.block_scale.scale_vec::[24]X", 64, "e2m1", "ue8m0"),
    ("mxf4nvf4.block_scale.scale_vec::4X", 64, "e2m1", "ue4m3"),
)
_Scaler = Callable[[Warp, Lanes, Array], Array]


def _spelling(
    rows: str, depths: str, sums: str, inputs: str, name: str = "mma", kind: str = ""
) -> str:
    option = {"s32": "(?:.satfinite)?", "f64": "(?:.r[nzmp])?"}.get(sums, kind and f".kind::{kind}")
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
@decodes(_spelling("16", "32", "f32|f16", _F8F6F4, kind="f8f6f4"))
@decodes(_spelling("16", "64", "f32|f16", _F8F6F4, _ORDERED, "f8f6f4"))
def _multiply(op: Operands, m: str, k: str, kind: str, a_kind: str, b_kind: str) -> Action:
    is_sparse, is_scaled = fragments.is_sparse(op.opcode), op.opcode.has("block_scale")
    d, a, b, c, *rest = op.take(4 + 2 * is_sparse + 4 * is_scaled)
    if op.opcode.has("kind::f8f6f4", "kind::mxf8f6f4"):
        a_kind, b_kind = (fragments.PADDED_FP4 if x == "e2m1" else x for x in (a_kind, b_kind))
    spread = fragments.spreader(op, rest[: 2 * is_sparse], a_kind)
    rows, depth, held = int(m), int(k), fragments.register_type(kind)
    scale_a = _scaler(op, rows, *rest[-4:-2]) if is_scaled else None
    scale_b = _scaler(op, _COLUMNS, *rest[-2:]) if is_scaled else None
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
        if scale_a and scale_b:
            left, right = scale_a(warp, lanes, left), scale_b(warp, lanes, right)
        products = fragments.accumulator_registers(multiply(left, right.mT), kind)
        addends = np.array(read_c(warp)).view(DTYPES[kind])
        sums = fragments.accumulate(products, addends, saturates=saturates)
        write(warp, lanes, sums.view(DTYPES[held]))

    return Aligned(execute)


for _kind, _depth, _inputs, _scales in _SCALED_KINDS:
    for _name, _k in (("mma", _depth), (_ORDERED, 2 * _depth)):
        decodes(f"{_spelling('16', str(_k), 'f32', _inputs, _name, _kind)}.{_scales}")(_multiply)


def _scaler(op: Operands, rows: int, data: Operand, selector: Operand) -> _Scaler:
    """Decodes the scales of A, or of B transposed (PTX ISA, "Block Scaling for mma.sync").

    Quad g has those of row g, in the lane that the selector names. For A it names a pair of lanes,
    of which the second has row g + 8, as in CuTe's `SFALayout`.
    """
    vector = op.opcode.pick("scale_vec::2X", "scale_vec::4X", "kind::mxf4")
    count, lanes_per_quad = 4 if "4X" in vector else 2 if vector else 1, rows // 8
    read, read_selector = op.vector_reader(data, 1, "b32"), op.vector_reader(selector, 2, "u16")

    def scale(warp: Warp, lanes: Lanes, matrices: Array) -> Array:
        byte, thread = read_selector(warp)
        is_invalid = (byte > 3) | (byte % count > 0) | (thread >= 4 // lanes_per_quad)
        if strays := lanes.where(is_invalid).bits:
            lane = strays.bit_length() - 1
            message = f"{{{byte[lane]}, {thread[lane]}}} selects none of a quad's scales"
            raise FatalFaultError("out-of-bounds", message)
        # From (warp, quad, thread id, row block, byte id, scale).
        shape = len(matrices), 8, -1, lanes_per_quad, 4 // count, count
        held = unpack(read(warp)[0], "b8").reshape(shape)
        threads, groups = thread[::WARP_LANES] % held.shape[2], byte[::WARP_LANES] % 4 // count
        codes = held[np.arange(len(held)), :, threads, :, groups].swapaxes(1, 2)
        # Two scales may cancel where either would overflow an f32.
        factors = narrow_floats.decode(op.opcode.type_name, codes).astype(np.float64)
        scaled: Array = matrices.reshape(*factors.shape, -1) * factors[..., None]
        return scaled.reshape(matrices.shape)

    return scale


@decodes("movmatrix.sync.aligned.m8n8.trans.b16")
def _transpose(op: Operands) -> Action:
    def transpose(register: Array) -> Array:
        return pack(unpack(register, "b16").reshape(-1, 8, 8).mT.reshape(-1, 2))

    return Aligned(op.compute(transpose, "b32", "b32"))
