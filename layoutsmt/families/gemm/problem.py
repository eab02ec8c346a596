"""The problem D = epilogue(alpha * A * B + beta * C + bias)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from layoutsmt.codegen.fusion import Apply, FusedVariable, Fusion, Node, X, read_fusion
from layoutsmt.codegen.problem import (
    MAX_EXTENT,
    Problem,
    check_extent,
    check_size,
    checked_dtype,
    checked_flag,
    fused_operand,
)
from layoutsmt.cuda.plan import FREE_SIZE, OUTPUT, DenseTensor, Operand, Scalar
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.families.gemm.scales import (
    ROW_MAJOR,
    SCALE_FORMATS,
    ScaleFormat,
    scale_format,
    scale_order_of,
)
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.layout.dtype import DType
from layoutsmt.text import quote

LAYOUTS = ("nt", "nn", "tn", "tt")
SCALE_A, SCALE_B = "scale_a", "scale_b"
_PLAIN_DTYPES, _SCALED_DTYPES = ("f16", "bf16"), ("e4m3", "e5m2", "e2m1")
# People name a format for its elements and its scales together.
_RECIPES = {"mxfp8": ("e4m3", "mx"), "mxfp4": ("e2m1", "mx"), "nvfp4": ("e2m1", "nvfp4")}
_BIAS = FusedVariable("bias", ("col",))
_C = FusedVariable("c", ("row", "col"))


@dataclass(frozen=True)
class Gemm(Problem):
    """A GEMM on row-major arrays. A `t` in `layout` says that A or B is stored transposed.

    So "nt" takes A(M, K) and B(N, K), as a linear layer does. With `scales`, each element of A
    and B is first multiplied by the scale of its block.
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
    scales: ScaleFormat | None = None
    scale_order: str = ROW_MAJOR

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
        scales: str | None = None,
        scale_order: str = ROW_MAJOR,
    ) -> Self:
        if (layout := str(layout).strip().lower()) not in LAYOUTS:
            raise unknown_name("layout", layout, LAYOUTS)
        alpha, beta = _factor("alpha", alpha), _factor("beta", beta)
        taken = ["a", "b", FREE_SIZE, *["alpha"] * (alpha != 1), *["beta", "c"] * (beta != 0)]
        if scales is None and (recipe := _RECIPES.get(str(dtype).strip().lower())):
            dtype, scales = recipe
        kind = checked_dtype(dtype, (*_PLAIN_DTYPES, *_SCALED_DTYPES))
        blocks = None if scales is None else scale_format(scales, kind.bits)
        taken += [SCALE_A, SCALE_B] * bool(blocks)
        out_dtype = out_dtype or ("bf16" if kind.name in _SCALED_DTYPES else dtype)
        out = checked_dtype(out_dtype, (*_PLAIN_DTYPES, "f32"), "out_dtype")
        bias, fused = checked_flag("bias", bias), read_fusion(epilogue, taken, known=[_BIAS])
        order = scale_order_of(scale_order)
        problem = cls(m, n, k, kind, layout, out, alpha, beta, bias, fused, blocks, order)
        problem._check_scales()
        return problem

    def __post_init__(self) -> None:
        for name, extent in zip("mnk", self.shape, strict=True):
            check_extent(name, extent)
        check_size(max(self.m * self.n, self.m * self.k, self.n * self.k))

    def _check_scales(self) -> None:
        kind, scales = self.dtype, self.scales
        if not scales and kind.name in _SCALED_DTYPES:
            names = [x.name for x in SCALE_FORMATS.values() if kind.name in x.element_dtypes]
            raise LayoutError(
                f"a gemm in {kind} needs block scales; set scales to {' or '.join(names)}"
            )
        if self.scale_order != ROW_MAJOR and not (scales and scales.needs == "tensor memory"):
            raise LayoutError(
                f"only the scales mx and nvfp4 can be {self.scale_order}; leave out scale_order"
            )
        if not scales:
            return
        if kind.name not in scales.element_dtypes:
            dtypes = " or ".join(scales.element_dtypes)
            raise LayoutError(
                f"the scales {scales} do not go with {kind}; set the dtype to {dtypes}"
            )
        if self.layout != "nt":
            raise LayoutError(
                f"the layout is {self.layout}, but block scales run along K; "
                "use nt, with A(M, K) and B(N, K)"
            )
        if self.k % (grain := 8 * CHUNK_BYTES // kind.bits):
            raise LayoutError(
                f"k is {self.k}, but TMA needs rows of whole {CHUNK_BYTES} bytes, which is {grain} "
                f"elements of {kind}; pad K with zeros to {round_up(self.k, grain)}"
            )
        if math.prod(self.scale_operands[0].shape[1:]) > MAX_EXTENT:
            raise LayoutError(
                f"k is {self.k}, too large for interleaved scales; keep them row-major"
            )

    def has_kernels(self, arch: Arch) -> bool:
        return not self.scales or arch.has(self.scales.needs)

    def options(self) -> dict[str, Any]:
        """Leaves out the scales if there are none, as the stored results and their keys do."""
        options = super().options()
        if self.scales:
            return options | {"scales": self.scales.name}
        return {key: x for key, x in options.items() if key not in ("scales", "scale_order")}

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

    @property
    def scale_operands(self) -> tuple[DenseTensor, ...]:
        """The scales of A and of B, if there are any."""
        if not (scales := self.scales):
            return ()
        return (
            scales.operand(SCALE_A, self.m, self.k, self.scale_order, free_axis=0),
            scales.operand(SCALE_B, ceil_div(self.n, scales.b_rows), self.k, self.scale_order),
        )

    @property
    def fused_operands(self) -> tuple[Operand, ...]:
        return tuple(map(self.operand, self.fusion.variables))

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
        return self.a, self.b, *self.scale_operands, *self.fused_operands

    @property
    def output(self) -> DenseTensor:
        return DenseTensor(OUTPUT, (self.m, self.n), self.out_dtype, free_axis=0)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def __str__(self) -> str:
        text = f"gemm {self.m}x{self.n}x{self.k} {self.dtype}"
        text += f" {self.layout}" * (self.layout != LAYOUTS[0])
        text += f" {self.scales}" * bool(self.scales)
        text += f" {self.scale_order}" * (self.scale_order != ROW_MAJOR)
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
