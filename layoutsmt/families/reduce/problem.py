"""The problem out = epilogue(op(prologue(x))), over the rows, columns or whole of a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, Self

from layoutsmt.codegen.fusion import Axis, FusedVariable, Fusion, read_fusion
from layoutsmt.codegen.problem import (
    Problem,
    check_shape,
    checked_dtype,
    checked_flag,
    fused_operand,
)
from layoutsmt.cuda.plan import OUTPUT, DenseTensor, Operand
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.text import quote

REDUCE_OPS = ("sum", "max", "min", "sumsq")
Reduced = Literal[0, 1, "all"]

_FLOATS, _INTEGERS = ("f32", "f16", "bf16"), ("i32", "i64")
_F32, _I64 = dtype("f32"), dtype("i64")
# The spellings of the reduced axis, for each rank of the shape.
_AXES: dict[int, dict[str, Reduced]] = {
    1: {"0": "all", "-1": "all", "all": "all"},
    2: {"0": 0, "1": 1, "-1": 1, "-2": 0, "all": "all"},
}


@dataclass(frozen=True)
class Reduce(Problem):
    """A reduction along `axis` of the row-major matrix x, which is one row if its rank is 1.

    With `accumulate`, the output's old value is one more term, which skips the prologue and is
    never squared.
    """

    family = "reduce"

    shape: tuple[int, ...]
    axis: Reduced
    op: str
    dtype: DType
    out_dtype: DType
    accumulate: bool
    prologue: Fusion
    epilogue: Fusion

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        dtype: str,
        axis: int | str = -1,
        op: str = "sum",
        out_dtype: str | None = None,
        accumulate: bool = False,
        prologue: str | None = None,
        epilogue: str | None = None,
    ) -> Self:
        if not isinstance(shape, list | tuple) or len(shape) not in _AXES:
            raise LayoutError(f"shape is {quote(shape)}; give a length, or rows and columns")
        axes = _AXES[len(shape)]
        if (reduced := axes.get(quote(axis).strip("' ").lower())) is None:
            raise LayoutError(f"axis is {quote(axis)}; use one of {', '.join(axes)}")
        if (op := str(op).strip().lower()) not in REDUCE_OPS:
            raise unknown_name("op", op, REDUCE_OPS)
        kind = checked_dtype(dtype, (*_FLOATS, "i32"))
        before = read_fusion(prologue)
        after = read_fusion(epilogue, known=before.variables)
        if out_dtype is not None:
            out = checked_dtype(out_dtype, (*_FLOATS, *_INTEGERS), "out_dtype")
        elif kind.name in _FLOATS:
            out = kind
        else:
            out = _F32 if before or after else kind if op in ("max", "min") else _I64
        adds = checked_flag("accumulate", accumulate)
        return cls(tuple(shape), reduced, op, kind, out, adds, before, after)

    def __post_init__(self) -> None:
        check_shape(self.shape)
        if self.out_dtype.name in _INTEGERS and (self.accumulator != _I64 or self.epilogue):
            raise LayoutError(
                f"out_dtype is {self.out_dtype}, but floats and fused expressions give an f32; "
                f"use one of {', '.join(_FLOATS)}"
            )
        for x in self.prologue.variables:
            if len(self.shape) == 1 and "row" in x.axes:
                raise LayoutError(f"a shape of one extent is a single row; write {x.name}[col]")
        for x in self.epilogue.variables:
            if x.axes not in ((), (self.kept_axis,)):
                remedy = f"{x.name}[{self.kept_axis}]" if self.kept_axis else f"the scalar {x.name}"
                raise LayoutError(f"the epilogue has {x}, but that axis is reduced; use {remedy}")

    @property
    def rows(self) -> int:
        return prod(self.shape[:-1])

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def kept_axis(self) -> Axis | None:
        return None if self.axis == "all" else "row" if self.axis == 1 else "col"

    @property
    def accumulator(self) -> DType:
        return _F32 if self.dtype.name in _FLOATS or self.prologue else _I64

    @property
    def vector_dtype(self) -> DType:
        """The dtype of the vectors that the fused expressions name."""
        return self.dtype if self.dtype.name in _FLOATS else _F32

    @property
    def variables(self) -> tuple[FusedVariable, ...]:
        return tuple(dict.fromkeys((*self.prologue.variables, *self.epilogue.variables)))

    @property
    def inputs(self) -> tuple[Operand, ...]:
        extents: dict[Axis, int] = {"row": self.rows, "col": self.columns}
        fused = (fused_operand(x, extents, self.vector_dtype) for x in self.variables)
        return DenseTensor("x", self.shape, self.dtype), *fused

    @property
    def output(self) -> DenseTensor:
        length = {"row": self.rows, "col": self.columns, None: 1}[self.kept_axis]
        return DenseTensor(OUTPUT, (length,), self.out_dtype)

    @property
    def reads_output(self) -> bool:
        return self.accumulate

    def __str__(self) -> str:
        over = {"row": "row", "col": "column", None: "total"}[self.kept_axis]
        text = f"{over} {self.op} {'x'.join(map(str, self.shape))} {self.dtype}"
        text += f" to {self.out_dtype}" * (self.out_dtype != self.dtype)
        text += ", accumulated" * self.accumulate
        return text + ", fused" * bool(self.prologue or self.epilogue)
