"""Decodes the instruction descriptor of `tcgen05.mma`, and places its matrices in tensor memory.

The fields are from the PTX ISA's "Instruction descriptor". It shows the datapath layouts only in
figures; these are the layouts of CuTe's `tmem_frg`, `tmem_frg_ws` and `tmem_sf_frg`.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.types import Array
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.machine.tmem import TMEM_LANES

# A column, for arrays whose first axis is the quarter of the lanes.
QUARTERS = np.arange(TMEM_LANES // WARP_LANES)[:, None]
_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}


class _Kind(NamedTuple):
    """An mma's K, the codes of its input and sum types, and its descriptor's reserved bits."""

    depth: int
    inputs: dict[int, str]
    sums: dict[int, str]
    reserved: int


_PLAIN_RESERVED, _SCALED_RESERVED = 1 << 6 | 1 << 23 | 1 << 29, 0b1001011
_MXF4 = _Kind(64, {1: "e2m1"}, {}, _SCALED_RESERVED | 0b11 << 15)
KINDS = {
    "tf32": _Kind(8, {2: "tf32"}, {1: "f32"}, _PLAIN_RESERVED),
    "f16": _Kind(16, {0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}, _PLAIN_RESERVED),
    "f8f6f4": _Kind(32, _NARROW, {0: "f16", 1: "f32"}, _PLAIN_RESERVED),
    "i8": _Kind(32, {0: "u8", 1: "s8"}, {2: "s32"}, _PLAIN_RESERVED | 0b11 << 13),
    "mxf8f6f4": _Kind(32, _NARROW, {}, _SCALED_RESERVED | 1 << 31),
    "mxf4": _MXF4,
    "mxf4nvf4": _MXF4,
}
_DEEP_K = 96


class MmaInput(NamedTuple):
    """A or B. In shared memory, 16 bytes hold `chunk_elements`. `scale_id` is a byte of a cell."""

    type_name: str
    chunk_elements: int
    is_k_major: bool
    scale_id: int


class MmaShape(NamedTuple):
    """One `tcgen05.mma`. A block scale is for `scale_depth` values of K; that is 0 with none."""

    m: int
    n: int
    k: int
    a: MmaInput
    b: MmaInput
    sum_type: str
    negates: bool
    saturates: bool
    scale_type: str
    scale_depth: int
    blocks: int
    is_weight_stationary: bool

    @property
    def rows(self) -> int:
        """The rows of A and D in one block."""
        return self.m // self.blocks

    @property
    def uses_half_the_lanes(self) -> bool:
        return self.m == 64 and not self.is_weight_stationary

    @property
    def folds(self) -> int:
        """With few rows, N is cut into this many parts, which lie one below the other."""
        return 1 if self.uses_half_the_lanes else TMEM_LANES // self.rows

    @property
    def columns(self) -> int:
        """The columns of tensor memory that D takes."""
        return self.n // self.folds

    @property
    def a_rows(self) -> Array:
        """The rows of the block's A that each quarter multiplies."""
        return np.arange(self.rows * self.folds).reshape(len(QUARTERS), -1) % self.rows

    @property
    def b_rows(self) -> Array:
        return QUARTERS * self.folds // len(QUARTERS) * self.columns + np.arange(self.columns)

    def lanes(self, first: int) -> Array:
        """Returns the lane of each row of each part, as a row for each quarter of the lanes."""
        rows = WARP_LANES // 2 if self.uses_half_the_lanes else WARP_LANES
        if first % rows or first + rows > WARP_LANES:
            starts = "0 or 16" if self.uses_half_the_lanes else "0"
            message = f"with M = {self.m}, a matrix starts at lane {starts}, not at lane {first}"
            raise FatalFaultError("misaligned", message)
        return first + QUARTERS * WARP_LANES + np.arange(rows)


@lru_cache(maxsize=256)
def mma_shape(opcode: Opcode, kind_name: str, bits: int) -> MmaShape:
    kind, blocks = KINDS[kind_name], 1 + opcode.has("cta_group::2")

    def field(first: int, width: int = 1) -> int:
        return bits >> first & (1 << width) - 1

    def require(holds: object, what: str) -> None:
        if not holds:
            message = f"the instruction descriptor {bits:#010x} of .kind::{kind_name} has {what}"
            raise FatalFaultError("tmem", message)

    is_scaled = not kind.sums
    require(not bits & kind.reserved, f"the reserved bits {bits & kind.reserved:#x} set")
    require(not field(2), "the sparse bit set, with no .sp")
    require(field(7, 3) in kind.inputs and field(10, 3) in kind.inputs, "no valid type of A or B")
    require(is_scaled or field(4, 2) in kind.sums, "no valid type of D")
    a, b = (
        MmaInput(
            kind.inputs[field(type_at, 3)],
            kind.depth // 2,
            not field(transpose_at),
            field(id_at, 2),
        )
        for type_at, transpose_at, id_at in ((7, 15, 29), (10, 16, 4))
    )
    shape = MmaShape(
        m=16 * field(24, 5),
        n=8 * field(17, 6),
        k=_DEEP_K if is_scaled and field(31) else kind.depth,
        a=a,
        b=b,
        sum_type="f32" if is_scaled else kind.sums[field(4, 2)],
        negates=field(13) != field(14),
        saturates=bool(field(3)),
        scale_type=("ue4m3", "ue8m0")[field(23)] if is_scaled else "",
        scale_depth=(16 if opcode.has("block16", "scale_vec::4X") else 32) * is_scaled,
        blocks=blocks,
        is_weight_stationary=opcode.has("ws"),
    )
    require(shape.m in _heights(shape), f"M = {shape.m}, which cta_group::{blocks} cannot run")
    require(shape.n in _widths(shape), f"N = {shape.n}, which cta_group::{blocks} cannot run")
    require(shape.sum_type != "f16" or "bf16" not in (a.type_name, b.type_name), "bf16 into f16")
    if is_scaled:
        require(shape.scale_type == "ue8m0" or shape.scale_depth == 16, "ue4m3 scales of 32")
        count = shape.k // shape.scale_depth
        ids = range(0, 4, count & -count)
        require(a.scale_id in ids and b.scale_id in ids, f"a scale id that is not in {list(ids)}")
    return shape


def _heights(shape: MmaShape) -> tuple[int, ...]:
    if shape.is_weight_stationary:
        return 32, 64, 128
    return (128, 256) if shape.blocks == 2 else (128,) if shape.scale_depth else (64, 128)


def _widths(shape: MmaShape) -> tuple[int, ...]:
    if shape.is_weight_stationary:
        return 64, 128, 256
    is_integer = shape.sum_type == "s32"
    is_transposed_bytes = shape.b.chunk_elements == 16 and not shape.b.is_k_major
    step = (16 if is_integer or is_transposed_bytes else 8) * shape.blocks
    narrow = (8, 24) if is_integer and step == 16 and not is_transposed_bytes else ()
    return *narrow, *range(step, 257, step)
