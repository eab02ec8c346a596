"""A reduction's launches: one pass over x and, if the reduced axis is split, one over the partials.

There are no atomics, so the result is deterministic.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import prod
from typing import ClassVar, NamedTuple, Self

from layoutsmt.codegen.fusion import FusedVariable
from layoutsmt.codegen.global_access import MAX_BLOCKS
from layoutsmt.codegen.kernel import FAR_OFFSET, LAST_RESULTS, Kernel
from layoutsmt.codegen.shared_access import DeviceFunction
from layoutsmt.cuda.plan import OUTPUT, WORKSPACE, DenseTensor, KernelCall
from layoutsmt.families.reduce.passes import ColumnPass, Pass, PassArray, ReduceConfig, RowPass
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Storage

_OTHER_REGISTERS = 24
_REDUCED_SPLITS = 2


class _Operator(NamedTuple):
    """The PTX instruction that combines two values, and the C for its identity element."""

    instruction: str
    identity: str


# The keys are the op and the accumulator's type. Without .NaN, min and max would drop a NaN.
_OPERATORS = {
    "sum": {"f32": _Operator("add.f32", "0"), "i64": _Operator("add.s64", "0")},
    "max": {
        "f32": _Operator("max.NaN.f32", "__uint_as_float(0xff800000)"),
        "i64": _Operator("max.s64", "-0x7fffffffffffffff - 1"),
    },
    "min": {
        "f32": _Operator("min.NaN.f32", "__uint_as_float(0x7f800000)"),
        "i64": _Operator("min.s64", "0x7fffffffffffffff"),
    },
}


@dataclass(frozen=True)
class Reduction(Kernel):
    template = "reduce"
    pass_type: ClassVar[type[Pass]]

    problem: Reduce
    config: ReduceConfig

    @property
    @abstractmethod
    def _finish_config(self) -> ReduceConfig:
        """The second pass's config. It is latency-bound, so most threads go to the reduced axis."""

    @abstractmethod
    def _reduced_extents(self) -> tuple[int, ...]:
        """Returns a small shape with a partial last block and a partial third loop iteration."""

    @abstractmethod
    def _stretched_extents(self) -> tuple[int, ...]:
        """Returns a shape with more than `FAR_OFFSET` results, or elements if it has one result."""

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
    def threads(self) -> int:
        return self.config.threads

    @property
    def registers(self) -> int:
        c, count = self.config, self.first.vector_elements
        loaded = c.repeats * c.unroll * (ceil_div(c.vector_bytes, 4) + 1)
        return (
            loaded + max(c.repeats, count) * self.problem.accumulator.bits // 32 + _OTHER_REGISTERS
        )

    @property
    def roundings(self) -> int:
        return sum(x.roundings for x in self.passes)

    @property
    def operators(self) -> Mapping[str, _Operator]:
        return _OPERATORS[self.problem.op.removesuffix("sq")]

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        problem, pass_type, kind = self.problem, self.pass_type, self.problem.accumulator
        rows, columns = problem.rows, problem.columns
        matrix = (1, rows * columns) if problem.axis == "all" else (rows, columns)
        x, out = PassArray("x", problem.dtype), PassArray(OUTPUT, problem.out_dtype)
        if self.config.splits == 1:
            return (pass_type("reduce", self.config, *matrix, x, out, kind, problem.accumulate),)
        partials = PassArray(WORKSPACE, kind)
        first = pass_type("reduce", self.config, *matrix, x, partials, kind)
        config, shape = self._finish_config, first.target_shape
        return first, pass_type("finish", config, *shape, partials, out, kind, problem.accumulate)

    @property
    def first(self) -> Pass:
        return self.passes[0]

    @property
    def workspace(self) -> DenseTensor | None:
        if len(self.passes) == 1:
            return None
        return DenseTensor(WORKSPACE, self.first.target_shape, self.problem.accumulator)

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
        c = self.config
        if 8 * c.vector_bytes < self.problem.dtype.bits:
            return "a vector is narrower than an element"
        return "a row has more threads than the block" if c.row_threads > c.threads else None

    def size_mismatch(self) -> str | None:
        first = self.first
        if self.config.peels and first.columns < first.vector_elements:
            return "a row is shorter than the vector"
        if not self.config.peels and first.columns % first.vector_elements:
            return "the vector does not divide a row"
        if self.config.splits > first.steps:
            return "a split has no step"
        return "too many blocks" if any(x.blocks > MAX_BLOCKS for x in self.passes) else None

    def reduced(self) -> Self:
        return self._resized(self._reduced_extents())

    def stretched(self) -> Sequence[Self]:
        return (self._resized(self._stretched_extents()),)

    def last_blocks(self, call: KernelCall) -> Set[int]:
        launch = next(x for x in self.passes if x.entry == call.entry)
        tiles = range(launch.tiles)[-LAST_RESULTS:]
        return {launch.block(x, split) for x in tiles for split in range(launch.config.splits)}

    def _resized(self, extents: tuple[int, ...]) -> Self:
        problem = replace(self.problem, shape=extents)
        config = replace(self.config, splits=min(self.config.splits, _REDUCED_SPLITS))
        return replace(self, problem=problem, config=config)

    def sizes(self, launch: Pass) -> dict[str, int]:
        """Returns the size arguments of a pass, which follow its two arrays."""
        sizes = {"rows": launch.rows, "columns": launch.columns}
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

    def access_repeats(self) -> Mapping[str, Fraction]:
        return {y.access.name: Fraction(x.blocks) for x in self.passes for y in x.shared_transfers}


class RowReduce(Reduction):
    """Reduces each row, or the whole array as one long row."""

    pass_type = RowPass

    def config_error(self) -> str | None:
        if self.config.repeats > 1 and self.config.row_threads > WARP_LANES:
            return "a row that several warps share is repeated"
        if self.config.peels and 8 * self.config.vector_bytes <= self.problem.dtype.bits:
            return "a vector of one element leaves nothing to peel"
        return super().config_error()

    @property
    def _finish_config(self) -> ReduceConfig:
        width_bytes, threads = self.problem.accumulator.bits // 8, self.threads
        return ReduceConfig(
            threads=threads, row_threads=threads, vector_bytes=width_bytes, unroll=8
        )

    def _reduced_extents(self) -> tuple[int, ...]:
        first, peels = self.first, self.config.peels
        assert isinstance(first, RowPass)
        count = first.vector_elements
        columns = 2 * first.step_columns + count + peels
        if len(self.problem.shape) == 1:
            return (columns,)
        if self.problem.axis == "all":
            return 3, (2 * first.step_columns // (3 * count) + 1) * count + peels
        return first.block_rows + 2, columns

    def _stretched_extents(self) -> tuple[int, ...]:
        *rows, columns = self._reduced_extents()
        count = self.first.vector_elements
        if self.problem.axis == "all" or not rows:
            return *rows, FAR_OFFSET // prod(rows) // count * count + columns
        return FAR_OFFSET + LAST_RESULTS, 3 * count + self.config.peels


class ColumnReduce(Reduction):
    """Reduces each column."""

    pass_type = ColumnPass

    def config_error(self) -> str | None:
        if self.config.repeats > 1 or self.config.peels:
            return "only rows are repeated or peeled"
        return super().config_error()

    @property
    def _finish_config(self) -> ReduceConfig:
        # Eight partial results fill a sector.
        return ReduceConfig(
            threads=self.threads,
            row_threads=min(self.config.row_threads * self.config.vector_bytes // 2, 8),
            vector_bytes=self.problem.accumulator.bits // 8,
            unroll=8,
        )

    def _reduced_extents(self) -> tuple[int, ...]:
        first = self.first
        assert isinstance(first, ColumnPass)
        return 2 * first.step_rows + 1, first.block_columns + first.vector_elements

    def _stretched_extents(self) -> tuple[int, ...]:
        return 3, FAR_OFFSET + LAST_RESULTS * self.first.vector_elements
