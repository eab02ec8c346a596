"""Epilogue and prologue fusion: elementwise expressions that are compiled into a kernel.

    >>> fusion = read_fusion("max(x * scale + bias[col], 0)")
    >>> fusion.cuda
    'fused_maximum(fused_add(fused_mul(x, scale_value), bias_value), 0.0f)'
    >>> value, tolerance = fusion.evaluate({"x": 3, "scale": 2, "bias": -1})
    >>> float(value), tolerance
    (5.0, 0)

The text has Python's syntax, but is never evaluated as Python. `FUNCTIONS` gives each function's
CUDA and numpy forms, so that the kernel and its reference cannot drift apart.
"""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from layoutsmt.cuda.plan import OUTPUT, WORKSPACE
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.layout.dtype import dtype
from layoutsmt.notation.python_expr import parse_python
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.text import quote

Axis = Literal["row", "col"]

# The relative error of an approximate function. The worst is __expf, whose error grows to about
# 110 ulp before it overflows.
_RELATIVE_ERROR = 2.0**-15
# Results this small may be flushed to zero.
_TINY = 1e-35
_MAX_CHARS = 1000
_MAX_DEPTH = 50

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_AXES: dict[str, Axis] = {
    **dict.fromkeys(("row", "i", "m"), "row"),
    **dict.fromkeys(("col", "column", "j", "n"), "col"),
}
_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
# A fused operand may not take these names, which are keywords of a loaded kernel.
_KEYWORDS = (OUTPUT, WORKSPACE, "stream")


class ElementwiseOp(NamedTuple):
    """An f32 function that can be fused. `cuda` is its body, over the arguments `a`, `b` and `c`.

    One that is not exact is within `_RELATIVE_ERROR` of its `numpy` form.
    """

    arity: int
    cuda: str
    numpy: Callable[..., Any]
    is_exact: bool = True


def _ptx(opcode: str, arity: int) -> str:
    operands = ", ".join(f"%{number}" for number in range(arity + 1))
    inputs = ", ".join(f'"f"({name})' for name in "abc"[:arity])
    return f'float d; asm("{opcode} {operands};" : "=f"(d) : {inputs}); return d;'


def _cast(name: str) -> ElementwiseOp:
    body = f'u16 h; asm("cvt.rn.{name}.f32 %0, %1;" : "=h"(h) : "f"(a)); return widen_{name}(h);'
    return ElementwiseOp(1, body, lambda a: a.astype(numpy_dtype(name)))


def _extreme(opcode: str, ufunc: Callable[..., Any]) -> ElementwiseOp:
    """Returns max or min. Its numpy form orders -0 below +0, as PTX does."""

    def pick(a: Any, b: Any) -> Any:
        return np.where(a == b, np.where(np.signbit(a) == (opcode == "min"), a, b), ufunc(a, b))

    return ElementwiseOp(2, _ptx(f"{opcode}.NaN.f32", 2), pick)


# The _rn intrinsics are never contracted, so a result does not depend on the compiler's choices.
# IEEE division and square roots call a subroutine, which would make ptxas serialize wgmma.
FUNCTIONS: dict[str, ElementwiseOp] = {
    "add": ElementwiseOp(2, "return __fadd_rn(a, b);", np.add),
    "sub": ElementwiseOp(2, "return __fsub_rn(a, b);", np.subtract),
    "mul": ElementwiseOp(2, "return __fmul_rn(a, b);", np.multiply),
    "div": ElementwiseOp(2, _ptx("div.full.f32", 2), np.divide, False),
    "fma": ElementwiseOp(3, "return fmaf(a, b, c);", lambda a, b, c: np.float64(a) * b + c, False),
    "negate": ElementwiseOp(1, "return -a;", np.negative),
    "abs": ElementwiseOp(1, "return fabsf(a);", np.abs),
    "reciprocal": ElementwiseOp(1, _ptx("rcp.approx.f32", 1), np.reciprocal, False),
    "sqrt": ElementwiseOp(1, _ptx("sqrt.approx.f32", 1), np.sqrt, False),
    "rsqrt": ElementwiseOp(1, _ptx("rsqrt.approx.f32", 1), lambda a: 1 / np.sqrt(a), False),
    "exp": ElementwiseOp(1, "return __expf(a);", np.exp, False),
    "exp2": ElementwiseOp(1, _ptx("ex2.approx.f32", 1), np.exp2, False),
    "log": ElementwiseOp(1, "return logf(a);", np.log, False),
    "tanh": ElementwiseOp(1, "return tanhf(a);", np.tanh, False),
    "silu": ElementwiseOp(
        1, "return __fdividef(a, 1 + __expf(-a));", lambda a: a / (1 + np.exp(-a)), False
    ),
    "maximum": _extreme("max", np.maximum),
    "minimum": _extreme("min", np.minimum),
    "select": ElementwiseOp(3, "return a != 0 ? b : c;", lambda a, b, c: np.where(a != 0, b, c)),
    "fill": ElementwiseOp(1, "return a;", lambda a: a),
    "cast_f32": ElementwiseOp(1, "return a;", lambda a: a),
    "cast_f16": _cast("f16"),
    "cast_bf16": _cast("bf16"),
    "cast_i32": ElementwiseOp(
        1,
        "return float(__float2int_rz(a));",
        # An integer has no -0, and adding 0 removes it.
        lambda a: np.clip(np.trunc(np.nan_to_num(a)), -(2.0**31), 2.0**31) + 0.0,
    ),
    "less": ElementwiseOp(2, "return a < b;", np.less),
    "less_equal": ElementwiseOp(2, "return a <= b;", np.less_equal),
    "greater": ElementwiseOp(2, "return a > b;", np.greater),
    "greater_equal": ElementwiseOp(2, "return a >= b;", np.greater_equal),
    "equal": ElementwiseOp(2, "return a == b;", np.equal),
    "not_equal": ElementwiseOp(2, "return a != b;", np.not_equal),
}

_ALIASES = {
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


@dataclass(frozen=True, slots=True)
class FusedVariable:
    """An operand: a scalar if it has no `axes`, and otherwise indexed by the element's position."""

    name: str
    axes: tuple[Axis, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(self.axes)}]" if self.axes else self.name


@dataclass(frozen=True, slots=True)
class Apply:
    """A call of one of the `FUNCTIONS`."""

    function: str
    args: "tuple[Node, ...]"

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.args))})"


Node = FusedVariable | Apply | float
X = FusedVariable("x")


@dataclass(frozen=True)
class Fusion:
    """A function of the element `x` and of named operands. The identity is falsy."""

    root: Node = X

    def __bool__(self) -> bool:
        return self.root != X

    def __str__(self) -> str:
        """The text reads back to the same tree, and holds no user text but checked names."""
        return str(self.root)

    @cached_property
    def variables(self) -> tuple[FusedVariable, ...]:
        """The operands other than `x`, in order of first use."""
        found = (x for x in _nodes(self.root) if isinstance(x, FusedVariable) and x != X)
        return tuple(dict.fromkeys(found))

    @property
    def functions(self) -> dict[str, ElementwiseOp]:
        used = {node.function for node in _nodes(self.root) if isinstance(node, Apply)}
        return {name: function for name, function in FUNCTIONS.items() if name in used}

    def after(self, first: "Fusion") -> "Fusion":
        """Composes the two, so that this one is applied to the result of `first`."""

        def replaced(node: Node) -> Node:
            if isinstance(node, Apply):
                return Apply(node.function, tuple(map(replaced, node.args)))
            return first.root if node == X else node

        return Fusion(replaced(self.root))

    @property
    def cuda(self) -> str:
        """The C expression, over the floats `x` and `NAME_value` and functions `fused_NAME`."""
        return _cuda(self.root)

    def evaluate(self, values: Mapping[str, Any]) -> tuple[Any, Any]:
        """Returns the value on arrays that broadcast together, and a correct kernel's tolerance.

        The tolerance adds up the effect of perturbing each approximate function's result.
        """
        calls = {x for x in _nodes(self.root) if isinstance(x, Apply)}
        inexact = [x for x in calls if not FUNCTIONS[x.function].is_exact]
        with np.errstate(all="ignore"):
            value = _evaluate(self.root, values, None, 0)
            tolerance = sum(
                np.nan_to_num(np.abs(_evaluate(self.root, values, node, sign) - value))
                for node in inexact
                for sign in (-1, 1)
            )
        return value, tolerance


def _nodes(root: Node) -> Iterator[Node]:
    yield root
    for arg in root.args if isinstance(root, Apply) else ():
        yield from _nodes(arg)


def _cuda(node: Node) -> str:
    if isinstance(node, Apply):
        return f"fused_{node.function}({', '.join(map(_cuda, node.args))})"
    if isinstance(node, FusedVariable):
        return "x" if node == X else f"{node.name}_value"
    single = np.float32(node)
    return f"{single!s}f" if np.isfinite(single) else f"__uint_as_float({single.view('u4'):#x})"


def _evaluate(node: Node, values: Mapping[str, Any], perturbed: Node | None, sign: int) -> Any:
    if not isinstance(node, Apply):
        leaf = values[node.name] if isinstance(node, FusedVariable) else node
        return np.asarray(leaf, np.float32)
    args = (_evaluate(arg, values, perturbed, sign) for arg in node.args)
    value = np.asarray(FUNCTIONS[node.function].numpy(*args)).astype(np.float32, copy=False)
    return (
        value * np.float32(1 + sign * _RELATIVE_ERROR) + sign * _TINY
        if node == perturbed
        else value
    )


def read_fusion(
    text: object, taken: Collection[str] = (), known: Collection[FusedVariable] = ()
) -> Fusion:
    """Parses a user's expression. None is the identity.

    `taken` are the names of the kernel's other operands. A variable in `known` may be written
    without its index.
    """
    if text is None:
        return Fusion()
    if not isinstance(text, str) or len(text) > _MAX_CHARS:
        raise LayoutError(f"{quote(text)} is not an expression of up to {_MAX_CHARS} characters")
    tree = parse_python(text.lower()).root
    fusion = Fusion(_read(tree, {x.name: x for x in known}, _MAX_DEPTH))
    for name, uses in Counter(x.name for x in {*fusion.variables, *known, X}).items():
        if uses > 1:
            raise LayoutError(f"in {quote(text)}, {name} has two different shapes; rename one")
    for variable in fusion.variables:
        if variable.name in (*taken, *_KEYWORDS):
            raise LayoutError(f"in {quote(text)}, the name {variable.name} is taken; use another")
    return fusion


def _read(tree: ast.expr, known: Mapping[str, FusedVariable], depth: int) -> Node:
    if not depth:
        raise LayoutError(f"an expression may be nested {_MAX_DEPTH} deep at most")

    def apply(function: str, *args: ast.expr) -> Apply:
        return Apply(function, tuple(_read(arg, known, depth - 1) for arg in args))

    match tree:
        case ast.Constant(value=int() | float() as value):
            if abs(value) > float(np.finfo(np.float32).max):
                raise LayoutError(f"{quote(value)} is too large for an f32; write inf")
            return float(value)
        case ast.Name(id="inf" | "nan" as name):
            return float(name)
        case ast.Name(id=name):
            return known.get(name) or FusedVariable(_checked(name))
        case ast.Subscript(value=ast.Name(id=name), slice=index):
            return FusedVariable(_checked(name), (_axis(index),))
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _read(operand, known, depth - 1)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return apply("negate", operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return apply(_OPERATORS[type(op)], left, right)
        case ast.IfExp(test, body, orelse):
            return apply("select", test, body, orelse)
        case ast.Call(ast.Name(id="cast"), [value, kind], []):
            return apply(_cast_name(kind), value)
        case ast.Call(ast.Name(id=name), args, []):
            return apply(_function(name, len(args)), *args)
    raise LayoutError(
        f"{quote(ast.unparse(tree))} cannot be fused; use + - * /, one comparison at a time, "
        "and functions by their plain names, such as exp(x)"
    )


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise LayoutError(f"the name {quote(name)} will not do; use up to 32 letters, digits and _")
    if name in FUNCTIONS:
        raise LayoutError(f"{name} is a function; call it, as in {name}(x)")
    return name


def _axis(index: ast.expr) -> Axis:
    if (text := ast.unparse(index)) not in _AXES:
        raise LayoutError(f"the index is {quote(text)}; write NAME[row] or NAME[col]")
    return _AXES[text]


def _cast_name(kind: ast.expr) -> str:
    name = "cast_" + dtype(ast.unparse(kind).strip("'")).name
    if name not in FUNCTIONS:
        raise LayoutError(f"cannot cast to {ast.unparse(kind)}; use f32, f16, bf16 or i32")
    return name


def _function(written: str, count: int) -> str:
    if written == "cast":
        raise LayoutError("cast takes a value and a dtype, as in cast(x, f16)")
    if written == "relu":
        raise LayoutError("write relu(x) as maximum(x, 0)")
    if (name := _ALIASES.get(written, written)) not in FUNCTIONS:
        raise unknown_name("function", written, FUNCTIONS)
    if count != (arity := FUNCTIONS[name].arity):
        raise LayoutError(f"{written} takes {arity} argument{'s' * (arity > 1)}, not {count}")
    return name
