"""Predication: bounds-checked accesses to the tiles of a GEMM's matrices in global memory.

The coordinates that are printed are those that are proved, for every tile of the real matrices.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutsmt.codegen.shared_access import SharedTransfer
from layoutsmt.cuda.plan import DenseTensor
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

    def predicated(self, tensor: DenseTensor, op: str, width_bytes: int) -> Access:
        """Returns the access to every tile, predicated off where it starts out of bounds."""
        name = f"read_{tensor.name}" if op == "ld" else "write_d"
        at, domain = self.tiled(tensor.shape)
        domain = replace(domain, when=all_of(*map(lt, at[-2:], tensor.shape[-2:])))
        return replace(global_access(name, tensor, op, at, domain), bytes_per_lane=width_bytes)


@dataclass(frozen=True)
class TileCopy(SharedTransfer):
    """Copies a vector of a tile of `tensor` to shared memory, with zero-fill out of bounds."""

    macro = "tile_access.tile_load"

    tensor: DenseTensor
    thread_map: ThreadMap

    @property
    def subjects(self) -> tuple[Subject, ...]:
        # The global side of the copy does the opposite of the shared side.
        op = "ld" if self.access.is_write else "st"
        return self.access, self.thread_map.predicated(self.tensor, op, self.access.bytes_per_lane)


def global_access(
    name: str, tensor: DenseTensor, op: str, at: Shape, domain: IterationDomain
) -> Access:
    """Returns a load or store of one element of a row-major tensor."""
    storage = Storage(f"global_{tensor.name}", Buffer(tensor.shape, tensor.dtype, scope="global"))
    return Access(name, storage, INSTRUCTIONS[op], at, tensor.dtype.bits // 8, domain)


def vector_at(vector: Int, elements: int, columns: int) -> tuple[Int, Int]:
    """Returns the row and column of a tile's vector, counted in row-major order."""
    return vector // (columns // elements), vector % (columns // elements) * elements
