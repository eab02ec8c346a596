"""Shared memory (SMEM): its allocation, and the device functions by which a kernel reaches it.

A `DeviceFunction` prints one function, and lists the subjects to prove about it. Both come from one
address expression, so the address that is proved is the address that runs. The function's integer
parameters are the subject's loop counters, which the kernel's template must keep within their
extents.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from operator import mul
from typing import ClassVar

from layoutsmt.claims.buffer.descriptor import start_address, with_offsets
from layoutsmt.expr.tree import Int, bounds, index
from layoutsmt.hardware.banks import WAVEFRONT_BYTES
from layoutsmt.hardware.descriptors import (
    CHUNK_BYTES,
    TMA_ALIGN_BYTES,
    WGMMA_K_BYTES,
    descriptor_bits,
    mode_swizzle,
)
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ir.subjects import Access, Loop, MatrixDescriptor, Storage, Subject, Tma
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import constant, unflatten
from layoutsmt.layout.tirx.iters import S
from layoutsmt.layout.tirx.layouts import TileLayout
from layoutsmt.solver.model import Model
from layoutsmt.synth.swizzle.candidates import Remap, mode

_WORD_BYTES = 4


class DeviceFunction(ABC):
    """A generated CUDA function, with the proof obligations for the addresses in it."""

    macro: ClassVar[str]
    """The Jinja macro that prints the function, as "TEMPLATE.MACRO"."""

    @property
    @abstractmethod
    def subjects(self) -> tuple[Subject, ...]:
        """The accesses and buffers to prove. An access's own buffer need not be listed."""


class Transfer(DeviceFunction):
    """A function that issues one memory instruction, whose `access` is proved."""

    access: Access

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (self.access,)

    @property
    def words(self) -> int:
        """The number of 32-bit registers that each thread supplies or receives."""
        return self.access.instruction.matrices or ceil_div(self.access.bytes_per_lane, _WORD_BYTES)


@dataclass(frozen=True)
class SharedTransfer(Transfer):
    """A move between registers and shared memory: ld, st, ldmatrix or stmatrix."""

    macro = "shared_access.shared_transfer"

    access: Access

    @property
    def parameters(self) -> list[str]:
        return [x.name for x in self.access.domain.variables]

    @property
    def address(self) -> Int:
        return self.access.byte_address


@dataclass(frozen=True)
class _AddressFunction(DeviceFunction):
    """A start address, from which the hardware derives the rest. `loops` select its element."""

    name: str
    storage: Storage
    loops: tuple[Loop, ...]

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return (self.storage,)

    @property
    def parameters(self) -> list[str]:
        return [loop.name for loop in self.loops]

    @property
    def origin(self) -> tuple[Int, ...]:
        """The element addressed: a loop counter in each leading dimension, and 0 in the rest."""
        rest = len(self.storage.buffer.shape) - len(self.loops)
        return (*(loop.variable for loop in self.loops), *[0] * rest)

    @property
    def address(self) -> Int:
        """The start's byte address, unswizzled for TMA, which applies the swizzle itself."""
        tma, address = self.storage.tma, self.storage.buffer.byte_address(self.origin)
        return mode_swizzle(tma.swizzle_bytes)(address) if tma else address


class SharedAddress(_AddressFunction):
    """The address of one element, such as an mbarrier, or of the first in a part of a buffer."""

    macro = "shared_access.shared_address"


class _TmaCopy(_AddressFunction):
    @property
    def tma(self) -> Tma:
        assert self.storage.tma
        return self.storage.tma

    @property
    def box(self) -> tuple[int, int]:
        """The tensor map's rows and columns. The buffer may split the rows into slices."""
        *rows, columns = self.tma.box
        return prod(rows), columns


@dataclass(frozen=True)
class TmaLoad(_TmaCopy):
    """A TMA load of one box into a buffer whose shape is (stage, slice, M or N, K).

    Each of the cluster's `multicast_blocks` loads some of a stage's boxes, and multicasts them.
    With a `cta_group` of 2, the copy may complete on the barrier of the pair's other block.
    """

    macro = "shared_access.tma_load"

    multicast_blocks: int
    cta_group: int = 1

    @property
    def boxes(self) -> int:
        return prod(self._counts)

    @property
    def origin(self) -> tuple[Int, ...]:
        which = unflatten(index("box", self.boxes), self._counts)
        return self.loops[0].variable, *map(mul, which, self.tma.box[1:])

    @property
    def box(self) -> tuple[int, int]:
        mn, k = super().box
        return (mn, k) if self.is_k_major else (k, mn)

    @property
    def is_k_major(self) -> bool:
        return self.storage.descriptor is not None and self.storage.descriptor.major == "K"

    @property
    def offsets(self) -> tuple[Int, Int]:
        """The box's offsets within its stage, along M or N and along K."""
        _, which, row, k = self.origin
        return self.storage.buffer.shape[2] * which + row, k

    @property
    def _counts(self) -> list[int]:
        pairs = zip(self.storage.buffer.shape[1:], self.tma.box[1:], strict=True)
        return [constant(extent, "an extent") // side for extent, side in pairs]


class TmaStore(_TmaCopy):
    """A TMA store of one box."""

    macro = "shared_access.tma_store"


class OperandDescriptor(_AddressFunction):
    """A descriptor of wgmma or tcgen05. It has loops for leading dimensions, then one along K."""

    macro = "shared_access.descriptor"

    @property
    def operand(self) -> MatrixDescriptor:
        assert self.storage.descriptor
        return with_offsets(self.storage.buffer, self.storage.descriptor, Model({}))

    @property
    def origin(self) -> tuple[Int, ...]:
        *leading, step = (loop.variable for loop in self.loops)
        zeros = [0] * (len(self.storage.buffer.shape) - len(self.loops))
        return *leading, *zeros, step * (8 * WGMMA_K_BYTES // self.storage.buffer.dtype.bits)

    @property
    def address(self) -> Int:
        return start_address(self.storage.buffer, self.operand, self.origin)

    @property
    def bits(self) -> int:
        operand = self.operand
        # The PTX ISA encodes an offset that the layout does not use as 1.
        lbo_bytes, sbo_bytes = operand.lbo_bytes or CHUNK_BYTES, operand.sbo_bytes or CHUNK_BYTES
        is_umma = self.storage.umma is not None
        return descriptor_bits(operand.swizzle_bytes, lbo_bytes, sbo_bytes, is_umma=is_umma)


def allocate(
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    *,
    after: Storage | None = None,
    remap: Remap | None = None,
    dense: TileLayout | None = None,
    tma: Tma | None = None,
) -> Storage:
    """Places a buffer in dynamic shared memory, at byte 0 or past `after`.

    It is row-major unless `dense` gives another order. That order is then swizzled or padded by
    `remap`, or by the swizzle mode of `tma`.

    Bases count from the start of dynamic shared memory. A kernel aligns that to the longest
    swizzle's period, so offsets have the same banks and swizzles as absolute addresses.
    """
    swizzle_bytes = tma.swizzle_bytes if tma else 0
    remap = remap or mode(swizzle_bytes)
    layout = remap.on(dense or TileLayout(S[shape]), shape, dtype.bits)
    align_bytes = max(TMA_ALIGN_BYTES, mode_swizzle(swizzle_bytes).size())
    base = round_up(end_bytes(after), align_bytes) if after else 0
    buffer = Buffer(shape, dtype, layout, base=base, swizzles_address=bool(swizzle_bytes))
    capacity = remap.span(prod(shape), dtype.bits, WAVEFRONT_BYTES)
    return Storage(name, buffer, capacity=capacity, tma=tma)


def end_bytes(storage: Storage) -> int:
    """Returns the first byte past an allocated buffer."""
    buffer = storage.buffer
    return int(bounds(buffer.base + (storage.capacity or 0) * buffer.dtype.bits // 8).hi)
