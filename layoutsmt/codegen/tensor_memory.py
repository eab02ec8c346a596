"""Tensor memory (TMEM): its buffers, and the device functions by which tcgen05 reaches them.

As in `shared_access`, each function prints the expression that is proved. An address counts from
the start of the block's one allocation, which the function takes as `tmem`.

>>> from layoutsmt.layout.dtype import dtype
>>> hex(instruction_descriptor((128, 256), dtype("bf16"), ("K", "MN")))
'0x8410490'
"""

from dataclasses import dataclass, replace

from layoutsmt.claims.tmem.access import start
from layoutsmt.claims.tmem.places import place_of
from layoutsmt.claims.tmem.scales import operand_of
from layoutsmt.codegen.shared_access import DeviceFunction, Transfer
from layoutsmt.expr.tree import Int, index, substitute
from layoutsmt.hardware.descriptors import Major, descriptor_bits
from layoutsmt.hardware.tcgen05 import SCALES_PER_CELL, TmemOperand
from layoutsmt.hardware.tmem import CELL_BITS
from layoutsmt.ir.subjects import STAGE, STEP, Access, Scales, Storage, Subject, TmemCopy
from layoutsmt.layout.axis import TMEM_LANES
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
    stage: Int

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (self.storage,)

    @property
    def address(self) -> Int:
        return place_of(self.storage.buffer, (self.stage, 0, 0)).flat // CELL_BITS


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


@dataclass(frozen=True)
class ScaleCopy(DeviceFunction):
    """The tcgen05.cp of one chunk of scales, between two buffers of the shape (stage, row, scale).

    In a pair, each block's chunk goes to its own tensor memory.
    """

    macro = "tensor_memory.scale_copy"

    copy: TmemCopy
    cta_group: int

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return self.copy.src, self.copy.dst, self.copy

    @property
    def corner(self) -> tuple[Int, Int, Int]:
        """The chunk's first element. A `block` is 128 rows."""
        stages, rows, scales = self.copy.dst.buffer.shape
        block, chunk = index("block", rows // TMEM_LANES), index("chunk", scales // SCALES_PER_CELL)
        return index("stage", stages), TMEM_LANES * block, SCALES_PER_CELL * chunk

    @property
    def address(self) -> Int:
        return self.copy.src.buffer.byte_address(self.corner)

    @property
    def target(self) -> Int:
        return place_of(self.copy.dst.buffer, self.corner).flat // CELL_BITS

    @property
    def bits(self) -> int:
        """The descriptor but for its start. Rows of 16 bytes need no LBO."""
        assert self.copy.sbo_bytes
        return descriptor_bits(self.copy.swizzle_bytes, 0, self.copy.sbo_bytes, is_umma=True)


def as_scales(storage: Storage, use: Scales) -> Storage:
    """Claims that each K step finds its scales at a column and id that the spec states."""
    column, scale_id = operand_of(storage.buffer, use, [STAGE], STEP)
    first = 8 * storage.buffer.base // CELL_BITS
    return replace(storage, scales=replace(use, column=column - first, scale_id=scale_id))


@dataclass(frozen=True)
class ScaleOperand(DeviceFunction):
    """Where a K step's MMA finds its scales, in a buffer of the shape (stage, row, scale)."""

    macro = "tensor_memory.scale_operand"

    storage: Storage

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (self.storage,)

    @property
    def column_and_id(self) -> tuple[Int, Int]:
        buffer, use = self.storage.buffer, self.storage.scales
        assert use
        assert use.column is not None
        assert use.scale_id is not None
        stages, _, scales = buffer.shape
        own = {STAGE: index("stage", stages), STEP: index("step", scales // use.per_step)}
        column = 8 * buffer.base // CELL_BITS + use.column
        return substitute(column, own), substitute(use.scale_id, own)
