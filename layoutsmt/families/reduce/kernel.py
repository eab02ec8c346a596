"""A reduction's launches: one pass over x and, if the reduced axis is split, one over the partials.

There are no atomics, so the result is deterministic.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from layoutsmt.codegen.fusion import FusedVariable
from layoutsmt.codegen.global_access import MAX_BLOCKS
from layoutsmt.codegen.kernel import FAR_OFFSET, LAST_RESULTS, GeneratedKernel
from layoutsmt.codegen.shared_access import DeviceFunction
from layoutsmt.cuda.plan import WORKSPACE, DenseTensor, KernelCall
from layoutsmt.families.reduce.passes import ColumnPass, Pass, ReduceConfig, RowPass
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Storage

_OTHER_REGISTERS = 24
_REDUCED_SPLITS = 2


# By op and accumulator type, the PTX that combines two values and the C for its identity element.
# Without .NaN, min and max would drop a NaN.
_OPERATORS = {
    "sum": {"f32": ("add.f32", "0"), "i64": ("add.s64", "0")},
    "max": {
        "f32": ("max.NaN.f32", "__uint_as_float(0xff800000)"),
        "i64": ("max.s64", "-0x7fffffffffffffff - 1"),
    },
    "min": {
        "f32": ("min.NaN.f32", "__uint_as_float(0x7f800000)"),
        "i64": ("min.s64", "0x7fffffffffffffff"),
    },
}


@dataclass(frozen=True)
class Reduction(GeneratedKernel):
    """Reduces columns if the axis is 0. Otherwise it reduces rows, or all of x as one long row."""

    template = "reduce"

    problem: Reduce
    config: ReduceConfig

    @property
    def name(self) -> str:
        c, problem = self.config, self.problem
        over = {"row": "rows", "col": "columns", None: "all"}[problem.kept_axis]
        return (
            f"reduce_{over}_{problem.op}_{problem.dtype}_sm{self.arch.capability}_"
            f"{c.threads // c.row_threads}x{c.row_threads}_v{c.vector_bytes}{'p' * c.peels}"
            f"_u{c.unroll}{f'_r{c.repeats}' * (c.repeats > 1)}{f'_s{c.splits}' * (c.splits > 1)}"
        )

    @property
    def tiling(self) -> tuple[int, ...]:
        return self.config.threads, self.config.row_threads, self.config.splits

    @property
    def registers(self) -> int:
        c, count = self.config, self.first.vector_elements
        loaded = c.repeats * c.unroll * (ceil_div(c.vector_bytes, 4) + 1)
        accumulators = max(c.repeats, count) * self.problem.accumulator.bits // 32
        return loaded + accumulators + _OTHER_REGISTERS

    @property
    def roundings(self) -> int:
        return sum(x.roundings for x in self.passes)

    @property
    def operators(self) -> Mapping[str, tuple[str, str]]:
        return _OPERATORS[self.problem.op.removesuffix("sq")]

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        c, problem, kind = self.config, self.problem, self.problem.accumulator
        make = ColumnPass if problem.axis == 0 else RowPass
        matrix = (1, prod(problem.shape)) if problem.axis == "all" else problem.shape
        x, out = DenseTensor("x", matrix, problem.dtype), problem.output
        if not (partials := self.workspace):
            return (make("reduce", c, x, out, kind, problem.accumulate),)
        # The second pass is latency-bound, so most threads go to the reduced axis. Across columns,
        # eight partial results fill a sector.
        width = min(c.row_threads * c.vector_bytes // 2, 8) if problem.axis == 0 else c.threads
        last = ReduceConfig(
            threads=c.threads, row_threads=width, vector_bytes=kind.bits // 8, unroll=8
        )
        first = make("reduce", c, x, partials, kind)
        return first, make("finish", last, partials, out, kind, problem.accumulate)

    @property
    def first(self) -> Pass:
        return self.passes[0]

    @property
    def workspace(self) -> DenseTensor | None:
        """The first pass's results, in which the splits take the place of the reduced axis."""
        splits, (results,) = self.config.splits, self.problem.output.shape
        shape = (splits, results) if self.problem.axis == 0 else (results, splits)
        return DenseTensor(WORKSPACE, shape, self.problem.accumulator) if splits > 1 else None

    @property
    def unflattens(self) -> bool:
        """Whether a pass over all of x as one row must find each element's true row and column."""
        return self.problem.axis == "all" and any(
            x.axes for x in self.problem.prologue.variables if len(self.problem.shape) > 1
        )

    @property
    def buffers(self) -> Sequence[Storage]:
        return [x.partials for x in self.passes if x.partials]

    @property
    def coexisting(self) -> Sequence[Storage]:
        """No two buffers are live together, since each launch has only one."""
        return ()

    @property
    def device_functions(self) -> Sequence[DeviceFunction]:
        return [function for x in self.passes for function in x.device_functions]

    def config_error(self) -> str | None:
        c, bits = self.config, self.problem.dtype.bits
        if self.problem.axis == 0 and (c.repeats > 1 or c.peels):
            return "only rows are repeated or peeled"
        if c.repeats > 1 and c.row_threads > WARP_LANES:
            return "a row that several warps share is repeated"
        if c.peels and 8 * c.vector_bytes <= bits:
            return "a vector of one element leaves nothing to peel"
        if 8 * c.vector_bytes < bits:
            return "a vector is narrower than an element"
        return "a row has more threads than the block" if c.row_threads > c.threads else None

    def size_mismatch(self) -> str | None:
        first, columns = self.first, self.first.source.shape[1]
        if self.config.peels and columns < first.vector_elements:
            return "a row is shorter than the vector"
        if not self.config.peels and columns % first.vector_elements:
            return "the vector does not divide a row"
        if self.config.splits > first.steps:
            return "a split has no step"
        return "too many blocks" if any(x.blocks > MAX_BLOCKS for x in self.passes) else None

    def reduced(self) -> Self:
        """Shrinks x to a partial last block, and a partial third iteration of the loop."""
        rows, columns = self.first.tile
        count, peels = self.first.vector_elements, self.config.peels
        if self.problem.axis == 0:
            return self._resized(2 * rows + 1, columns + count)
        if self.problem.axis == 1:
            return self._resized(rows + 2, 2 * columns + count + peels)
        if len(self.problem.shape) == 1:
            return self._resized(2 * columns + count + peels)
        return self._resized(3, (2 * columns // (3 * count) + 1) * count + peels)

    def stretched(self) -> Sequence[Self]:
        """Gives x more than `FAR_OFFSET` results, or that many elements if it has one result."""
        count = self.first.vector_elements
        if self.problem.axis == 0:
            return [self._resized(3, FAR_OFFSET + LAST_RESULTS * count)]
        if self.problem.axis == 1:
            return [self._resized(FAR_OFFSET + LAST_RESULTS, 3 * count + self.config.peels)]
        *rows, columns = self.reduced().problem.shape
        return [self._resized(*rows, FAR_OFFSET // prod(rows) // count * count + columns)]

    def last_blocks(self, call: KernelCall) -> Set[int]:
        launch = next(x for x in self.passes if x.entry == call.entry)
        tiles = range(launch.tiles)[-LAST_RESULTS:]
        return {launch.block(x, split) for x in tiles for split in range(launch.config.splits)}

    def _resized(self, *extents: int) -> Self:
        problem = replace(self.problem, shape=extents)
        config = replace(self.config, splits=min(self.config.splits, _REDUCED_SPLITS))
        return replace(self, problem=problem, config=config)

    def sizes(self, launch: Pass) -> dict[str, int]:
        """Returns the size arguments of a pass, which follow its two arrays."""
        sizes = {"rows": launch.source.shape[0], "columns": launch.source.shape[1]}
        if launch.config.splits > 1:
            sizes["splits"] = launch.config.splits
        if self.unflattens and launch is self.first:
            sizes["pitch"] = self.problem.columns
        return sizes

    def operands(self, launch: Pass) -> tuple[FusedVariable, ...]:
        """Returns the fused operands of a pass, which follow its sizes."""
        before = self.problem.prologue.variables if launch is self.first else ()
        after = self.problem.epilogue.variables if launch is self.passes[-1] else ()
        return tuple(dict.fromkeys((*before, *after)))

    def calls(self, resident_blocks: int) -> tuple[KernelCall, ...]:
        def call(x: Pass) -> KernelCall:
            args: list[str | int] = [x.source.name, x.target.name, *self.sizes(x).values()]
            args += (variable.name for variable in self.operands(x))
            return KernelCall(x.entry, x.blocks, self.threads, self.shared_bytes, tuple(args))

        return tuple(map(call, self.passes))

    def access_repeats(self, name: str) -> int:
        return next(x.blocks for x in self.passes if x.partials and name.endswith(x.partials.name))
