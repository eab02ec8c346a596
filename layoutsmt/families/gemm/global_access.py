"""The only ways for a gemm's threads to reach global memory.

As in `parts.py`, the coordinates that are printed are those that are proved. The claims are about
every tile of the problem's real matrices.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutsmt.codegen.fusion import Variable
from layoutsmt.codegen.shared_access import AccessPart, Part
from layoutsmt.cuda.plan import Tensor
from layoutsmt.expr.printing import to_c
from layoutsmt.expr.tree import Int, all_of, lt, minimum
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage, Subject
from layoutsmt.layout.buffer import Buffer


class Place(NamedTuple):
    """Where each thread is within a `tile`, at each step of its schedule."""

    tile: tuple[int, int]
    at: tuple[Int, Int]
    domain: IterationDomain

    def tiled(self, shape: tuple[int, ...]) -> tuple[tuple[Int, ...], IterationDomain]:
        """The same in each tile of an array, whose leading dimensions count matrices."""
        *leading, rows, columns = shape
        matrices = [Loop(f"matrix{dim}", extent) for dim, extent in enumerate(leading)]
        top = Loop("tile_row", ceil_div(rows, self.tile[0]))
        left = Loop("tile_column", ceil_div(columns, self.tile[1]))
        row = self.tile[0] * top.variable + self.at[0]
        column = self.tile[1] * left.variable + self.at[1]
        loops = (*matrices, top, left, *self.domain.loops)
        return (*(x.variable for x in matrices), row, column), replace(self.domain, loops=loops)

    def masked(self, name: str, tensor: Tensor, op: str, width_bytes: int) -> Access:
        """An access that is left out where its first element is past the matrix's edges."""
        at, domain = self.tiled(tensor.shape)
        domain = replace(domain, when=all_of(*map(lt, at[-2:], tensor.shape[-2:])))
        return Access(name, _storage(tensor), INSTRUCTIONS[op], at, width_bytes, domain)


class _GlobalPart(Part):
    macros = "gemm_parts"

    place: Place

    @property
    def row(self) -> str:
        return to_c(self.place.at[0])

    @property
    def column(self) -> str:
        return to_c(self.place.at[1])


@dataclass(frozen=True)
class CopyIn(_GlobalPart, AccessPart):
    """From a tile of `tensor` to shared memory, with zeros past its edges."""

    macro = "copy_in"

    tensor: Tensor
    place: Place

    @property
    def subjects(self) -> tuple[Subject, ...]:
        name, width_bytes = f"read_{self.tensor.name}", self.access.bytes_per_lane
        read = self.place.masked(name, self.tensor, "ld", width_bytes)
        return self.access.storage, self.access, read.storage, read


@dataclass(frozen=True)
class CopyOut(_GlobalPart, AccessPart):
    """From shared memory to a tile of `tensor`."""

    macro = "copy_out"

    tensor: Tensor
    place: Place

    @property
    def subjects(self) -> tuple[Subject, ...]:
        write = self.place.masked("write_d", self.tensor, "st", self.access.bytes_per_lane)
        return self.access.storage, self.access, write.storage, write


@dataclass(frozen=True)
class DirectStore(_GlobalPart):
    """From the accumulators to a tile of `tensor`, one or two elements at a time."""

    macro = "direct_store"

    tensor: Tensor
    place: Place
    elements: int

    @property
    def subjects(self) -> tuple[Subject, ...]:
        width_bytes = self.elements * self.tensor.dtype.bits // 8
        write = self.place.masked("write_d", self.tensor, "st", width_bytes)
        return write.storage, write


@dataclass(frozen=True)
class Fuse(_GlobalPart):
    """Applies the epilogue to an accumulator. Past D's edges, it reads the last row or column."""

    macro = "fuse"

    problem: Gemm
    place: Place

    @property
    def subjects(self) -> tuple[Subject, ...]:
        shape = self.problem.output.shape
        at, domain = self.place.tiled(shape)
        row, column = (minimum(x, extent - 1) for x, extent in zip(at, shape, strict=True))
        return _with_storages(_operand_loads(self.problem, row, column, domain))


@dataclass(frozen=True)
class Finish(Part):
    """A kernel whose threads each add up the splits' sums for one element of D."""

    macros = "gemm_parts"
    macro = "finish"

    problem: Gemm
    partials: Tensor
    threads: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.problem.m * self.problem.n, self.threads)

    @property
    def subjects(self) -> tuple[Subject, ...]:
        problem, block = self.problem, Loop("block", self.blocks)
        element = self.threads * block.variable + IterationDomain(self.threads).tid
        once = IterationDomain(self.threads, (block,), when=lt(element, problem.m * problem.n))
        split = Loop("split", self.partials.shape[0])
        each_split = replace(once, loops=(block, split))
        at = element // problem.n, element % problem.n
        return _with_storages(
            [
                _element("read_partial", self.partials, "ld", (split.variable, *at), each_split),
                *_operand_loads(problem, *at, once),
                _element("write_sum", problem.output, "st", at, once),
            ]
        )


def _operand_loads(
    problem: Gemm, row: Int, column: Int, domain: IterationDomain
) -> Iterator[Access]:
    variables: dict[str, Variable] = {x.name: x for x in problem.fusion.variables}
    for x in problem.inputs:
        if isinstance(x, Tensor) and x.name in variables:
            at = tuple(row if axis == "row" else column for axis in variables[x.name].axes)
            named = x._replace(name=f"{x.name}_operand")
            yield _element(f"read_{named.name}", named, "ld", at, domain)


def _element(
    name: str, tensor: Tensor, op: str, at: tuple[Int, ...], domain: IterationDomain
) -> Access:
    return Access(name, _storage(tensor), INSTRUCTIONS[op], at, tensor.dtype.bits // 8, domain)


def _storage(tensor: Tensor) -> Storage:
    return Storage(f"global_{tensor.name}", Buffer(tensor.shape, tensor.dtype, scope="global"))


def _with_storages(accesses: Iterable[Access]) -> tuple[Subject, ...]:
    return tuple(subject for x in accesses for subject in (x.storage, x))
