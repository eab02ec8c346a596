"""Parallel split-K, for a GEMM with too few output tiles to fill the GPU.

The tile scheduler gives each block one slice of a tile's K. The block stores its f32 accumulators
in a workspace, and a second kernel adds up the slices and applies the epilogue.
"""

from dataclasses import dataclass, replace

from layoutsmt.codegen.shared_access import DeviceFunction
from layoutsmt.cuda.plan import WORKSPACE, DenseTensor
from layoutsmt.expr.tree import lt
from layoutsmt.families.gemm.epilogue import operand_loads
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.tile_access import global_access
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import IterationDomain, Loop, Subject
from layoutsmt.layout.dtype import dtype


@dataclass(frozen=True)
class SplitKReduction(DeviceFunction):
    """The second kernel, in which each thread reduces the slices of one element of D."""

    macro = "split_k.split_k_reduction"

    problem: Gemm
    splits: int
    threads: int = 256

    @property
    def partials(self) -> DenseTensor:
        """The workspace, which holds one f32 matrix for each slice of K."""
        return DenseTensor(WORKSPACE, (self.splits, self.problem.m, self.problem.n), dtype("f32"))

    @property
    def blocks(self) -> int:
        return ceil_div(self.problem.m * self.problem.n, self.threads)

    @property
    def subjects(self) -> tuple[Subject, ...]:
        problem, block = self.problem, Loop("block", self.blocks)
        element = self.threads * block.variable + IterationDomain(self.threads).tid
        once = IterationDomain(self.threads, (block,), when=lt(element, problem.m * problem.n))
        split = Loop("split", self.splits)
        each_split = replace(once, loops=(block, split))
        at = element // problem.n, element % problem.n
        return (
            global_access("read_partial", self.partials, "ld", (split.variable, *at), each_split),
            *operand_loads(problem, *at, once),
            global_access("write_sum", problem.output, "st", at, once),
        )
