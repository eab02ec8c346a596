"""Reads a fused expression. It has Python's syntax, and is never evaluated as Python."""

import ast
import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from layoutsmt.codegen.functions import ALIASES, FUNCTIONS
from layoutsmt.codegen.fusion import Apply, Axis, Fusion, Node, Variable, X
from layoutsmt.cuda.plan import OUTPUT, WORKSPACE
from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.layout.dtype import dtype
from layoutsmt.notation.source import parse_python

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
                return apply(_cast(kind), value)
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


def _cast(kind: ast.expr) -> str:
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
