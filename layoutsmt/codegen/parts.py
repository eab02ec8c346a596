"""The only ways for a kernel to reach shared memory.

A part prints one device function, and lists the subjects that the spec needs for it. Both come from
the same expression, so the address that is proved is the address that runs. The function's integer
parameters are the subject's loops; the kernel's template must keep them within their extents.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from typing import ClassVar

from layoutsmt.expr.printing import to_c
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.hopper import CHUNK_BYTES, WGMMA_K_BYTES, descriptor_bits
from layoutsmt.prove.descriptor import start_address, with_offsets
from layoutsmt.prove.subjects import Access, Loop, Storage, Subject, Wgmma
from layoutsmt.solver.model import Model

_WORD_BYTES = 4


class Part(ABC):
    macros: ClassVar[str] = "parts"
    macro: ClassVar[str]
    """The macro that prints it, which is in the template `macros`."""

    @property
    @abstractmethod
    def subjects(self) -> tuple[Subject, ...]: ...


@dataclass(frozen=True)
class _AccessPart(Part):
    access: Access

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return self.access.storage, self.access

    @property
    def parameters(self) -> list[str]:
        return [x.name for x in self.access.schedule.variables]

    @property
    def words(self) -> int:
        """The 32-bit registers that a thread gives or gets."""
        return self.access.instruction.matrices or -(-self.access.bytes_per_lane // _WORD_BYTES)

    @property
    def address(self) -> str:
        return to_c(self.access.byte_address)

    @property
    def row(self) -> str:
        return to_c(self.access.at[-2])

    @property
    def column(self) -> str:
        return to_c(self.access.at[-1])


class Transfer(_AccessPart):
    """Between registers and shared memory: ld, st, ldmatrix or stmatrix."""

    macro = "transfer"

    @property
    def guard(self) -> str | None:
        when = self.access.schedule.when
        return None if when == 1 else to_c(when)


class CopyIn(_AccessPart):
    """cp.async, from the same row and column of a tile in global memory."""

    macro = "copy_in"


class CopyOut(_AccessPart):
    """A load, then a store to the same row and column of a tile in global memory."""

    macro = "copy_out"


class RowLoad(_AccessPart):
    """A load from global memory that is masked past the end of its row."""

    macro = "row_load"


@dataclass(frozen=True)
class _HardwarePart(Part):
    """An address that the hardware extends by its own rule. `loops` pick the element it names."""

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
    def corner(self) -> tuple[Int, ...]:
        """One loop for each leading dimension, and 0 in the rest."""
        rest = len(self.storage.buffer.shape) - len(self.loops)
        return (*(loop.variable for loop in self.loops), *[0] * rest)

    @property
    def address(self) -> str:
        return to_c(self.storage.buffer.byte_address(self.corner))


class Mbarrier(_HardwarePart):
    """The address of one in an array of mbarriers."""

    macro = "mbarrier"


class _TmaPart(_HardwarePart):
    @property
    def box(self) -> tuple[int, int]:
        """The tensor map's rows and columns. The buffer may split the rows into slices."""
        assert self.storage.tma
        *rows, columns = self.storage.tma.box
        return prod(rows), columns

    @property
    def swizzle_bytes(self) -> int:
        assert self.storage.tma
        return self.storage.tma.swizzle_bytes


class TmaLoad(_TmaPart):
    macro = "tma_load"


class TmaStore(_TmaPart):
    macro = "tma_store"


class Descriptor(_HardwarePart):
    """A wgmma operand. It has a loop for each leading dimension, then one for the K step."""

    macro = "descriptor"

    @property
    def operand(self) -> Wgmma:
        assert self.storage.wgmma
        return with_offsets(self.storage.buffer, self.storage.wgmma, Model({}))

    @property
    def corner(self) -> tuple[Int, ...]:
        *leading, step = (loop.variable for loop in self.loops)
        return (*leading, 0, step * (8 * WGMMA_K_BYTES // self.storage.buffer.dtype.bits))

    @property
    def address(self) -> str:
        return to_c(start_address(self.storage.buffer, self.operand, self.corner))

    @property
    def bits(self) -> int:
        operand = self.operand
        # The PTX ISA encodes an offset that the walk does not use as 1.
        lbo_bytes, sbo_bytes = operand.lbo_bytes or CHUNK_BYTES, operand.sbo_bytes or CHUNK_BYTES
        return descriptor_bits(operand.swizzle_bytes, lbo_bytes, sbo_bytes)
