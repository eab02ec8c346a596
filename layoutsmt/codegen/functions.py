"""What a fused expression may call. This one table gives each function's CUDA and numpy forms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.numpy_types import numpy_dtype


class Function(NamedTuple):
    """All values are f32. `cuda` is the body of a function of `a`, `b` and `c`.

    One that is not exact is within `ERROR` of numpy's, relatively.
    """

    arity: int
    cuda: str
    numpy: Callable[..., Any]
    is_exact: bool = True


# The worst is __expf, whose error grows to about 110 units in the last place before it overflows.
ERROR = 2.0**-15


def _ptx(opcode: str, arity: int) -> str:
    operands = ", ".join(f"%{number}" for number in range(arity + 1))
    inputs = ", ".join(f'"f"({name})' for name in "abc"[:arity])
    return f'float d; asm("{opcode} {operands};" : "=f"(d) : {inputs}); return d;'


def _cast(name: str) -> Function:
    body = f'u16 h; asm("cvt.rn.{name}.f32 %0, %1;" : "=h"(h) : "f"(a)); return widen_{name}(h);'
    return Function(1, body, lambda a: a.astype(numpy_dtype(name)))


def _extreme(ufunc: Callable[..., Any], *, prefers_negative: bool) -> Callable[..., Any]:
    """PTX orders -0 below +0, where numpy picks either."""
    return lambda a, b: np.where(
        (a == b) & (np.signbit(a) == prefers_negative), a, np.where(a == b, b, ufunc(a, b))
    )


def _comparison(operator: str, ufunc: Callable[..., Any]) -> Function:
    return Function(2, f"return a {operator} b;", ufunc)


# The _rn intrinsics are never contracted, so a result does not depend on the compiler's choices.
# IEEE division and square roots call a subroutine, which would make the assembler serialise wgmma.
FUNCTIONS: dict[str, Function] = {
    "add": Function(2, "return __fadd_rn(a, b);", np.add),
    "sub": Function(2, "return __fsub_rn(a, b);", np.subtract),
    "mul": Function(2, "return __fmul_rn(a, b);", np.multiply),
    "div": Function(2, _ptx("div.full.f32", 2), np.divide, False),
    "fma": Function(3, "return fmaf(a, b, c);", lambda a, b, c: np.float64(a) * b + c, False),
    "negate": Function(1, "return -a;", np.negative),
    "abs": Function(1, "return fabsf(a);", np.abs),
    "reciprocal": Function(1, _ptx("rcp.approx.f32", 1), np.reciprocal, False),
    "sqrt": Function(1, _ptx("sqrt.approx.f32", 1), np.sqrt, False),
    "rsqrt": Function(1, _ptx("rsqrt.approx.f32", 1), lambda a: 1 / np.sqrt(a), False),
    "exp": Function(1, "return __expf(a);", np.exp, False),
    "exp2": Function(1, _ptx("ex2.approx.f32", 1), np.exp2, False),
    "log": Function(1, "return logf(a);", np.log, False),
    "tanh": Function(1, "return tanhf(a);", np.tanh, False),
    "silu": Function(
        1, "return __fdividef(a, 1 + __expf(-a));", lambda a: a / (1 + np.exp(-a)), False
    ),
    "maximum": Function(2, _ptx("max.NaN.f32", 2), _extreme(np.maximum, prefers_negative=False)),
    "minimum": Function(2, _ptx("min.NaN.f32", 2), _extreme(np.minimum, prefers_negative=True)),
    "select": Function(3, "return a != 0 ? b : c;", lambda a, b, c: np.where(a != 0, b, c)),
    "fill": Function(1, "return a;", lambda a: a),
    "cast_f32": Function(1, "return a;", lambda a: a),
    "cast_f16": _cast("f16"),
    "cast_bf16": _cast("bf16"),
    "cast_i32": Function(
        1,
        "return float(__float2int_rz(a));",
        # An integer has no -0, and adding 0 removes it.
        lambda a: np.clip(np.trunc(np.nan_to_num(a)), -(2.0**31), 2.0**31) + 0.0,
    ),
    "less": _comparison("<", np.less),
    "less_equal": _comparison("<=", np.less_equal),
    "greater": _comparison(">", np.greater),
    "greater_equal": _comparison(">=", np.greater_equal),
    "equal": _comparison("==", np.equal),
    "not_equal": _comparison("!=", np.not_equal),
}

ALIASES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "neg": "negate",
    "negative": "negate",
    "max": "maximum",
    "min": "minimum",
    "where": "select",
    "swish": "silu",
}
