"""f16 and bf16 arithmetic, on one value or a packed pair. It is done in f64, and rounded once."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.floating import UNARY, extreme
from layoutsmt.sim.isa.forms import Forms
from layoutsmt.sim.isa.rounding import (
    flush_subnormals,
    rectify,
    round_to,
    saturate,
    sum_for_rounding,
)
from layoutsmt.sim.operands import Operands

FORMS = Forms()

_Function = Callable[..., Array]

_F16, _BF16 = "f16(?:x2)?", "bf16(?:x2)?"
_LIMITS: dict[str, _Function] = {".sat": saturate, ".relu": rectify}
# The product of two halves is exact in f64. A sum of bf16 values need not be.
_ARITHMETIC: dict[str, _Function] = {
    "add": lambda a, b: sum_for_rounding(a, b, "rn"),
    "sub": lambda a, b: sum_for_rounding(a, -b, "rn"),
    "mul": np.multiply,
    "fma": lambda a, b, c: sum_for_rounding(a * b, c, "rn"),
}


def _compute(op: Operands, function: _Function, inputs: int, ftz: str, kind: str) -> Action:
    element, bits = kind.removesuffix("x2"), f"b{bit_width(kind)}"

    def flushed(values: Array) -> Array:
        return flush_subnormals(values) if ftz else values

    def compute(*registers: Array) -> Array:
        exact = function(*(flushed(unpack(item, element)).astype(np.float64) for item in registers))
        return pack(flushed(round_to(exact, DTYPES[element], "rn")))

    return op.compute(compute, bits, *[bits] * inputs)


@FORMS.add(f"(add|sub|mul)(?:.rn)?(.ftz)?(.sat)?.({_F16})")
@FORMS.add(f"(add|sub|mul)(?:.rn)?()().({_BF16})")
@FORMS.add(f"(fma).rn(.ftz)?(.sat|.relu)?.({_F16})")
@FORMS.add(f"(fma).rn()(.relu)?.({_BF16})")
def _arithmetic(op: Operands, name: str, ftz: str, limit: str, kind: str) -> Action:
    exact, clamp = _ARITHMETIC[name], _LIMITS.get(limit, np.asarray)
    return _compute(op, lambda *values: clamp(exact(*values)), 2 + (name == "fma"), ftz, kind)


@FORMS.add(f"(neg|abs)(.ftz)?.({_F16})")
@FORMS.add(f"(neg|abs)().({_BF16})")
@FORMS.add(f"(ex2|tanh).approx().({_F16})")
@FORMS.add(f"(ex2).approx(.ftz).({_BF16})")
@FORMS.add(f"(tanh).approx().({_BF16})")
def _unary(op: Operands, name: str, ftz: str, kind: str) -> Action:
    return _compute(op, UNARY[name], 1, ftz, kind)


@FORMS.add(f"(min|max)(.ftz)?(.NaN)?(.xorsign.abs)?.({_F16})")
@FORMS.add(f"(min|max)()(.NaN)?(.xorsign.abs)?.({_BF16})")
def _extreme(op: Operands, name: str, ftz: str, keeps_nan: str, xorsign: str, kind: str) -> Action:
    return _compute(op, extreme(name, keeps_nan, xorsign), 2, ftz, kind)
