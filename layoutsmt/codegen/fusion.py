"""An expression that a kernel applies to each element, such as `silu(x * scale + bias)`.

What a fused expression may call. This one table gives each function's CUDA and numpy forms.

Reads a fused expression. It has Python's syntax, and is never evaluated as Python.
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


Axis = Literal["row", "col"]
# Results this small may be flushed to zero.
_TINY = 1e-35


@dataclass(frozen=True, slots=True)
class Variable:
    """An operand: a scalar if it has no `axes`, and else indexed by the element's coordinates."""

    name: str
    axes: tuple[Axis, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(self.axes)}]" if self.axes else self.name


@dataclass(frozen=True, slots=True)
class Apply:
    function: str
    args: "tuple[Node, ...]"

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.args))})"


Node = Variable | Apply | float
X = Variable("x")


@dataclass(frozen=True)
class Fusion:
    root: Node = X

    def __bool__(self) -> bool:
        return self.root != X

    def __str__(self) -> str:
        """Text that reads back to the same tree. It holds none of the user's but checked names."""
        return str(self.root)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Its operands other than `x`, in order of first use."""
        found = (node for node in _nodes(self.root) if isinstance(node, Variable) and node != X)
        return tuple(dict.fromkeys(found))

    @property
    def functions(self) -> dict[str, Function]:
        used = {node.function for node in _nodes(self.root) if isinstance(node, Apply)}
        return {name: function for name, function in FUNCTIONS.items() if name in used}

    def after(self, first: "Fusion") -> "Fusion":
        """This one, applied to the result of `first`."""

        def replaced(node: Node) -> Node:
            if isinstance(node, Apply):
                return Apply(node.function, tuple(map(replaced, node.args)))
            return first.root if node == X else node

        return Fusion(replaced(self.root))

    @property
    def cuda(self) -> str:
        """C over the floats `x` and `NAME_value`, which calls `fused_FUNCTION`."""
        return _cuda(self.root)

    def evaluate(self, values: Mapping[str, Any]) -> tuple[Any, Any]:
        """Its value on arrays that broadcast together, and how far a right kernel may be from it.

        The distance is the sum of the effects of each inexact function's error.
        """
        inexact = {
            node
            for node in _nodes(self.root)
            if isinstance(node, Apply) and not FUNCTIONS[node.function].is_exact
        }
        with np.errstate(all="ignore"):
            value = _evaluate(self.root, values, None, 0)
            slack = sum(
                np.nan_to_num(np.abs(_evaluate(self.root, values, node, sign) - value))
                for node in inexact
                for sign in (-1, 1)
            )
        return value, slack


def _nodes(root: Node) -> Iterator[Node]:
    yield root
    for arg in root.args if isinstance(root, Apply) else ():
        yield from _nodes(arg)


def _cuda(node: Node) -> str:
    if isinstance(node, Apply):
        return f"fused_{node.function}({', '.join(map(_cuda, node.args))})"
    if isinstance(node, Variable):
        return "x" if node == X else f"{node.name}_value"
    single = np.float32(node)
    return f"{single!s}f" if np.isfinite(single) else f"__uint_as_float({single.view('u4'):#x})"


def _evaluate(node: Node, values: Mapping[str, Any], nudged: Node | None, sign: int) -> Any:
    if not isinstance(node, Apply):
        return np.asarray(values[node.name] if isinstance(node, Variable) else node, np.float32)
    args = (_evaluate(arg, values, nudged, sign) for arg in node.args)
    value = np.asarray(FUNCTIONS[node.function].numpy(*args)).astype(np.float32, copy=False)
    return value * np.float32(1 + sign * ERROR) + sign * _TINY if node == nudged else value


MAX_CHARS = 1000
MAX_DEPTH = 50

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
# A loaded kernel takes these as keywords of its own.
_KEYWORDS = (OUTPUT, WORKSPACE, "stream")


def read_fusion(
    text: object, taken: Collection[str] = (), known: Collection[Variable] = ()
) -> Fusion:
    """`taken` are the names of other operands. One in `known` may be written without its index."""
    if text is None:
        return Fusion()
    if not isinstance(text, str) or len(text) > MAX_CHARS:
        raise LayoutError(f"{quote(text)} is not an expression of up to {MAX_CHARS} characters")
    root = parse_python(text.lower()).root
    fusion = Fusion(_Reader({x.name: x for x in known}).node(root, MAX_DEPTH))
    for name, uses in Counter(x.name for x in {*fusion.variables, *known, X}).items():
        if uses > 1:
            raise LayoutError(f"in {quote(text)}, {name} has two different shapes; rename one")
    for variable in fusion.variables:
        if variable.name in (*taken, *_KEYWORDS):
            raise LayoutError(f"in {quote(text)}, the name {variable.name} is taken; use another")
    return fusion


class _Reader:
    def __init__(self, known: dict[str, Variable]) -> None:
        self._known = known

    def node(self, tree: ast.expr, depth: int) -> Node:
        if not depth:
            raise LayoutError(f"an expression may be nested {MAX_DEPTH} deep at most")

        def apply(function: str, *args: ast.expr) -> Apply:
            return Apply(function, tuple(self.node(arg, depth - 1) for arg in args))

        match tree:
            case ast.Constant(value=int() | float() as value):
                if abs(value) > float(np.finfo(np.float32).max):
                    raise LayoutError(f"{quote(value)} is too large for an f32; write inf")
                return float(value)
            case ast.Name(id="inf" | "nan" as name):
                return float(name)
            case ast.Name(id=name):
                return self._known.get(name) or Variable(_checked(name))
            case ast.Subscript(value=ast.Name(id=name), slice=index):
                return Variable(_checked(name), (_axis(index),))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.node(operand, depth - 1)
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
    if (name := ALIASES.get(written, written)) not in FUNCTIONS:
        raise unknown_name("function", written, FUNCTIONS)
    if count != (arity := FUNCTIONS[name].arity):
        raise LayoutError(f"{written} takes {arity} argument{'s' * (arity > 1)}, not {count}")
    return name
