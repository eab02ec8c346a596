"""Predicated accesses to the tiles of a GEMM's matrices in global memory.

The coordinates that are printed are those that are proved, for every tile of the real matrices.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutsmt.codegen.shared_access import DeviceFunction, SharedAccessFunction
from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.expr.printing import to_c
from layoutsmt.expr.tree import Int, all_of, lt
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage, Subject
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import Shape


class ThreadMap(NamedTuple):
    """Each thread's coordinates within a tile, at each point of an iteration domain."""

    tile: tuple[int, int]
    at: tuple[Int, Int]
    domain: IterationDomain

    def tiled(self, shape: tuple[int, ...]) -> tuple[tuple[Int, ...], IterationDomain]:
        """Repeats the map over every tile of an array. Leading dimensions index whole matrices."""
        *leading, rows, columns = shape
        matrices = [Loop(f"matrix{dim}", extent) for dim, extent in enumerate(leading)]
        top = Loop("tile_row", ceil_div(rows, self.tile[0]))
        left = Loop("tile_column", ceil_div(columns, self.tile[1]))
        row = self.tile[0] * top.variable + self.at[0]
        column = self.tile[1] * left.variable + self.at[1]
        loops = (*matrices, top, left, *self.domain.loops)
        return (*(x.variable for x in matrices), row, column), replace(self.domain, loops=loops)

    def predicated(self, name: str, tensor: DenseTensor, op: str, width_bytes: int) -> Access:
        """The access to every tile, predicated off where its first element is out of bounds."""
        at, domain = self.tiled(tensor.shape)
        domain = replace(domain, when=all_of(*map(lt, at[-2:], tensor.shape[-2:])))
        return global_access(name, tensor, op, at, domain, width_bytes)


class TileAccess(DeviceFunction):
    """A device function that addresses a tile through a thread map."""

    macros = "tile_access"

    thread_map: ThreadMap

    @property
    def row(self) -> str:
        return to_c(self.thread_map.at[0])

    @property
    def column(self) -> str:
        return to_c(self.thread_map.at[1])


@dataclass(frozen=True)
class TileLoad(TileAccess, SharedAccessFunction):
    """Copies a vector of a tile of `tensor` to shared memory, zero-filled if out of bounds."""

    macro = "tile_load"

    tensor: DenseTensor
    thread_map: ThreadMap

    @property
    def subjects(self) -> tuple[Subject, ...]:
        name, width_bytes = f"read_{self.tensor.name}", self.access.bytes_per_lane
        read = self.thread_map.predicated(name, self.tensor, "ld", width_bytes)
        return self.access, read


def global_access(
    name: str,
    tensor: DenseTensor,
    op: str,
    at: Shape,
    domain: IterationDomain,
    width_bytes: int = 0,
) -> Access:
    """A load or store of `width_bytes`, or by default of one element, in a row-major tensor."""
    storage = Storage(f"global_{tensor.name}", Buffer(tensor.shape, tensor.dtype, scope="global"))
    width_bytes = width_bytes or tensor.dtype.bits // 8
    return Access(name, storage, INSTRUCTIONS[op], at, width_bytes, domain)
