"""The problem of reducing a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from layoutsmt.codegen.problems.base import (
    MAX_ELEMENTS,
    Problem,
    check_extent,
    check_size,
    checked_dtype,
)
from layoutsmt.cuda.plan import OUTPUT, Operand, Tensor
from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.layout.dtype import DType

REDUCE_OPS = ("sum", "max", "min")


@dataclass(frozen=True)
class Reduce(Problem):
    """One value per row of a row-major matrix, in the matrix's dtype."""

    family = "reduce"

    rows: int
    columns: int
    op: str
    dtype: DType

    @classmethod
    def of(cls, shape: Sequence[int], dtype: str, axis: int = -1, op: str = "sum") -> Self:
        if not isinstance(shape, list | tuple) or len(shape) != 2:
            raise LayoutError(f"shape is {quote(shape)}; give two extents: rows and columns")
        if type(axis) is not int or axis not in (1, -1):
            raise LayoutError(
                f"axis is {quote(axis)}, but a reduction runs along rows only; use axis 1 or -1"
            )
        kind = checked_dtype(dtype, ("f32", "f16", "bf16"))
        return cls(shape[0], shape[1], str(op).strip().lower(), kind)

    def __post_init__(self) -> None:
        check_extent("the number of rows", self.rows)
        check_extent("the number of columns", self.columns, MAX_ELEMENTS)
        check_size(self.rows * self.columns)
        if self.op not in REDUCE_OPS:
            raise unknown_name("op", self.op, REDUCE_OPS)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.columns

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return (Tensor("x", self.shape, self.dtype),)

    @property
    def output(self) -> Tensor:
        return Tensor(OUTPUT, (self.rows,), self.dtype)

    def as_json(self) -> dict[str, Any]:
        keys = {"shape": list(self.shape), "axis": 1, "op": self.op, "dtype": self.dtype.name}
        return {"family": self.family, **keys}

    def __str__(self) -> str:
        return f"row {self.op} {self.rows}x{self.columns} {self.dtype}"
