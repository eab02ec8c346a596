"""What a kernel computes. A problem that exists is valid: its constructor has checked it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.layout.dtype import DType, dtype

REDUCE_OPS = ("sum", "max", "min")
# Gemm sizes, TMA coordinates and block indices are 32-bit integers.
MAX_EXTENT = 2**31 - 1
# Far more than any GPU holds, and far less than a 64-bit offset reaches.
_MAX_ELEMENTS = 2**40


@dataclass(frozen=True, slots=True)
class Gemm:
    """D(M, N) = A(M, K) times the transpose of B(N, K), all row-major and of one dtype."""

    family: ClassVar[str] = "gemm"
    dtypes: ClassVar[tuple[str, ...]] = ("f16", "bf16")

    m: int
    n: int
    k: int
    dtype: DType

    @classmethod
    def of(cls, m: int, n: int, k: int, dtype: str) -> Self:
        return cls(m, n, k, _dtype(dtype, cls.dtypes))

    def __post_init__(self) -> None:
        for name, extent in zip("mnk", self.shape, strict=True):
            _check_extent(name, extent, MAX_EXTENT)
        _check_size(max(self.m * self.n, self.m * self.k, self.n * self.k))
        _check_dtype(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.m, self.n, self.k

    @property
    def traffic_bytes(self) -> int:
        """Each input read once, and the output written once."""
        return ((self.m + self.n) * self.k + self.m * self.n) * self.dtype.bits // 8

    def as_json(self) -> dict[str, Any]:
        sizes = {"m": self.m, "n": self.n, "k": self.k}
        return {"family": self.family, **sizes, "dtype": self.dtype.name}

    def __str__(self) -> str:
        return f"gemm {self.m}x{self.n}x{self.k} {self.dtype}"


@dataclass(frozen=True, slots=True)
class Reduce:
    """One value per row of a row-major matrix, in the matrix's dtype."""

    family: ClassVar[str] = "reduce"
    dtypes: ClassVar[tuple[str, ...]] = ("f32", "f16", "bf16")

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
        return cls(shape[0], shape[1], str(op).strip().lower(), _dtype(dtype, cls.dtypes))

    def __post_init__(self) -> None:
        _check_extent("the number of rows", self.rows, MAX_EXTENT)
        _check_extent("the number of columns", self.columns, _MAX_ELEMENTS)
        _check_size(self.rows * self.columns)
        _check_dtype(self)
        if self.op not in REDUCE_OPS:
            raise unknown_name("op", self.op, REDUCE_OPS)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.columns

    @property
    def traffic_bytes(self) -> int:
        return self.rows * (self.columns + 1) * self.dtype.bits // 8

    def as_json(self) -> dict[str, Any]:
        keys = {"shape": list(self.shape), "axis": 1, "op": self.op, "dtype": self.dtype.name}
        return {"family": self.family, **keys}

    def __str__(self) -> str:
        return f"row {self.op} {self.rows}x{self.columns} {self.dtype}"


Problem = Gemm | Reduce


def _dtype(name: object, known: Sequence[str]) -> DType:
    try:
        return dtype(str(name))
    except LayoutError:
        raise LayoutError(f"unknown dtype {quote(name)}; use one of {', '.join(known)}") from None


def _check_extent(name: str, extent: object, limit: int) -> None:
    if type(extent) is not int or not 1 <= extent <= limit:
        raise LayoutError(f"{name} is {quote(extent)}; use an integer from 1 to {limit}")


def _check_size(elements: int) -> None:
    if elements > _MAX_ELEMENTS:
        raise LayoutError(f"a matrix would have {elements} elements; the limit is 2^40")


def _check_dtype(problem: Problem) -> None:
    if problem.dtype.name not in problem.dtypes:
        names = ", ".join(problem.dtypes)
        raise LayoutError(f"{problem.family} has no kernel for {problem.dtype}; use one of {names}")
