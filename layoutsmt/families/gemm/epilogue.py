"""A GEMM's epilogue: the fused elementwise operation, and the stores of the accumulators to D."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutsmt.codegen.shared_access import DeviceFunction
from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.expr.tree import Int, minimum
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.tile_access import ThreadMap, TileCopy, global_access
from layoutsmt.ir.subjects import Access, IterationDomain, Subject


class SubtileStore(TileCopy):
    """Copies a vector of an epilogue subtile from shared memory to `tensor` in global memory."""

    macro = "epilogue.subtile_store"


@dataclass(frozen=True)
class DirectStore(DeviceFunction):
    """Stores one or two `elements` straight from the accumulator registers to `tensor`."""

    macro = "epilogue.direct_store"

    tensor: DenseTensor
    thread_map: ThreadMap
    elements: int

    @property
    def subjects(self) -> tuple[Subject, ...]:
        width_bytes = self.elements * self.tensor.dtype.bits // 8
        return (self.thread_map.predicated(self.tensor, "st", width_bytes),)


@dataclass(frozen=True)
class FusedEpilogue(DeviceFunction):
    """Applies the fused expression to an accumulator. Its operands' coordinates are clamped."""

    macro = "epilogue.fused_epilogue"

    problem: Gemm
    thread_map: ThreadMap

    @property
    def subjects(self) -> tuple[Subject, ...]:
        shape = self.problem.output.shape
        at, domain = self.thread_map.tiled(shape)
        row, column = (minimum(x, extent - 1) for x, extent in zip(at, shape, strict=True))
        return tuple(operand_loads(self.problem, row, column, domain))


def operand_loads(
    problem: Gemm, row: Int, column: Int, domain: IterationDomain
) -> Iterator[Access]:
    """Yields the loads of C, the bias and any other fused tensor, for one element of D."""
    for variable in problem.fusion.variables:
        if isinstance(x := problem.operand(variable), DenseTensor):
            at = tuple(row if axis == "row" else column for axis in variable.axes)
            named = x._replace(name=f"{x.name}_operand")
            yield global_access(f"read_{named.name}", named, "ld", at, domain)
