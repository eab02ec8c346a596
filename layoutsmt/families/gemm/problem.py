"""The problem D = epilogue(alpha * A * B + beta * C + bias)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from layoutsmt.codegen.fusion import Apply, FusedVariable, Fusion, Node, X, read_fusion
from layoutsmt.codegen.problem import (
    Problem,
    check_extent,
    check_size,
    checked_dtype,
    checked_flag,
    fused_operand,
)
from layoutsmt.cuda.plan import FREE_SIZE, OUTPUT, DenseTensor, Operand, Scalar
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.layout.dtype import DType
from layoutsmt.text import quote

LAYOUTS = ("nt", "nn", "tn", "tt")
_BIAS = FusedVariable("bias", ("col",))
_C = FusedVariable("c", ("row", "col"))


@dataclass(frozen=True)
class Gemm(Problem):
    """A GEMM on row-major arrays. A `t` in `layout` says that A or B is stored transposed.

    So "nt" takes A(M, K) and B(N, K), as a linear layer does.
    """

    family = "gemm"

    m: int
    n: int
    k: int
    dtype: DType
    layout: str
    out_dtype: DType
    alpha: float
    beta: float
    bias: bool
    epilogue: Fusion

    @classmethod
    def of(
        cls,
        m: int,
        n: int,
        k: int,
        dtype: str,
        layout: str = "nt",
        out_dtype: str | None = None,
        alpha: float = 1,
        beta: float = 0,
        bias: bool = False,
        epilogue: str | None = None,
    ) -> Self:
        if (layout := str(layout).strip().lower()) not in LAYOUTS:
            raise unknown_name("layout", layout, LAYOUTS)
        alpha, beta = _factor("alpha", alpha), _factor("beta", beta)
        taken = ["a", "b", FREE_SIZE, *["alpha"] * (alpha != 1), *["beta", "c"] * (beta != 0)]
        kind = checked_dtype(dtype, ("f16", "bf16"))
        out = checked_dtype(out_dtype or dtype, ("f16", "bf16", "f32"), "out_dtype")
        bias, fused = checked_flag("bias", bias), read_fusion(epilogue, taken, known=[_BIAS])
        return cls(m, n, k, kind, layout, out, alpha, beta, bias, fused)

    def __post_init__(self) -> None:
        for name, extent in zip("mnk", self.shape, strict=True):
            check_extent(name, extent)
        check_size(max(self.m * self.n, self.m * self.k, self.n * self.k))

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]  # Every problem is frozen.
        return self.m, self.n, self.k

    @property
    def a(self) -> DenseTensor:
        if self.layout[0] == "t":
            return DenseTensor("a", (self.k, self.m), self.dtype, free_axis=1)
        return DenseTensor("a", (self.m, self.k), self.dtype, free_axis=0)

    @property
    def b(self) -> DenseTensor:
        shape = (self.n, self.k) if self.layout[1] == "t" else (self.k, self.n)
        return DenseTensor("b", shape, self.dtype)

    @cached_property
    def fusion(self) -> Fusion:
        """The whole epilogue: alpha, beta, the bias (unless `epilogue` uses it), and `epilogue`."""
        x: Node = X
        if self.alpha != 1:
            x = Apply("mul", (FusedVariable("alpha"), x))
        if self.beta != 0:
            x = Apply("add", (x, Apply("mul", (FusedVariable("beta"), _C))))
        if self.bias and _BIAS not in self.epilogue.variables:
            x = Apply("add", (x, _BIAS))
        return self.epilogue.after(Fusion(x))

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return self.a, self.b, *map(self.operand, self.fusion.variables)

    @property
    def output(self) -> DenseTensor:
        return DenseTensor(OUTPUT, (self.m, self.n), self.out_dtype, free_axis=0)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def __str__(self) -> str:
        text = f"gemm {self.m}x{self.n}x{self.k} {self.dtype}"
        text += f" {self.layout}" * (self.layout != LAYOUTS[0])
        text += f" to {self.out_dtype}" * (self.out_dtype != self.dtype)
        return text + ", fused" * bool(self.fusion)

    def operand(self, variable: FusedVariable) -> Operand:
        """Returns a fused variable's operand. The problem's alpha and beta are their defaults."""
        operand = fused_operand(variable, {"row": self.m, "col": self.n}, self.out_dtype)
        if isinstance(operand, DenseTensor):
            return operand._replace(free_axis=0 if "row" in variable.axes else None)
        is_factor = variable not in self.epilogue.variables
        return Scalar(operand.name, getattr(self, operand.name)) if is_factor else operand


def _factor(name: str, value: object) -> float:
    if isinstance(value, int | float) and abs(value) <= float(np.finfo(np.float32).max):
        return float(value)
    raise LayoutError(f"{name} is {quote(value)}; use a finite number that fits an f32")
