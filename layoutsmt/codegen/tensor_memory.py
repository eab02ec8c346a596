"""Tensor memory (TMEM): its buffers, and the device functions by which tcgen05 reaches them.

As in `shared_access`, each function prints the expression that is proved. An address counts from
the start of the block's one allocation, which the function takes as `tmem`.

>>> from layoutsmt.layout.dtype import dtype
>>> hex(instruction_descriptor((128, 256), dtype("bf16"), ("K", "MN")))
'0x8410490'
"""

from dataclasses import dataclass

from layoutsmt.claims.tmem.access import start
from layoutsmt.claims.tmem.places import place_of
from layoutsmt.codegen.shared_access import DeviceFunction, Transfer
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.descriptors import Major
from layoutsmt.hardware.tcgen05 import TmemOperand
from layoutsmt.hardware.tmem import CELL_BITS
from layoutsmt.ir.subjects import Access, Loop, Storage, Subject
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType

# The codes of A's and B's types, in the kinds f16, mxf8f6f4, and mxf4 or mxf4nvf4.
_TYPE_CODES = {"f16": 0, "bf16": 1, "e4m3": 0, "e5m2": 1, "e2m1": 1}
_F32_CODE = 1


def instruction_descriptor(
    shape: tuple[int, int],
    dtype: DType,
    majors: tuple[Major, Major],
    scale_dtype: DType | None = None,
) -> int:
    """Encodes a dense tcgen05.mma of M x N that accumulates in f32. Any scale ids are left 0."""
    (m, n), code = shape, _TYPE_CODES[dtype.name]
    a_is_mn_major, b_is_mn_major = (major == "MN" for major in majors)
    bits = code << 7 | code << 10 | a_is_mn_major << 15 | b_is_mn_major << 16
    bits |= n >> 3 << 17 | m >> 4 << 24
    return bits | (scale_dtype.name == "e8m0") << 23 if scale_dtype else bits | _F32_CODE << 4


def place_operand(
    name: str, operand: TmemOperand, shape: tuple[int, ...], dtype: DType, column: int = 0
) -> Storage:
    """Lays out one block's part of an MMA's operand, after any stages, from `column` on."""
    layout = operand.tiled(shape, dtype.bits)
    return Storage(name, Buffer(shape, dtype, layout, base=column * CELL_BITS // 8))


@dataclass(frozen=True)
class AccumulatorAddress(DeviceFunction):
    """The address at which an MMA finds one of the accumulators in a (stage, M, N) buffer."""

    macro = "tensor_memory.accumulator_address"

    storage: Storage
    stage: Loop

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (self.storage,)

    @property
    def address(self) -> Int:
        return place_of(self.storage.buffer, (self.stage.variable, 0, 0)).flat // CELL_BITS


@dataclass(frozen=True)
class TmemLoad(Transfer):
    """A tcgen05.ld of f32 accumulators, and the wait for it."""

    macro = "tensor_memory.tmem_load"

    access: Access

    @property
    def parameters(self) -> list[str]:
        """The loop counters and the warp. All lanes give one address."""
        return [x.name for x in self.access.domain.variables[:-1]]

    @property
    def address(self) -> Int:
        return start(self.access).flat // CELL_BITS
