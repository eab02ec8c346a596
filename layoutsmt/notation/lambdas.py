"""Parses Python's syntax for layouts, index maps and views.

A layout or an index map is a lambda, such as `lambda r, c: r*64 + c`. A view is a chain of slices
and methods, such as `a[0:8, 16:32].permute(1, 0)`.
"""

import ast
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from inspect import signature
from typing import Any

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Expr, Int, all_of, index, inside, variables
from layoutsmt.layout.axis import MEMORY, Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import dtype
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.python_expr import ExprReader, Names, PythonSource, parse_python
from layoutsmt.notation.tirx import read_tirx
from layoutsmt.text import quote

_VIEW_METHODS = (
    *("view", "permute", "local", "reshape", "flatten", "flip", "squeeze", "expand_dims"),
    *("broadcast_to", "repeat", "tile"),
)


def read_lambda(text: str, shape: Shape, params: Names, given: Int) -> FunctionLayout:
    source = parse_python(text)
    coordinates, body, reader = _opened(source, shape, params)
    offset = reader.value(source, body)
    reader.refuse_hazards(all_of(given, inside(coordinates, shape)))
    return FunctionLayout(shape, coordinates, ((MEMORY, offset),), tuple(reader.steps))


def read_index_map(text: str, shape: Shape, params: Names) -> tuple[tuple[Expr, ...], Shape]:
    """Returns the coordinates and outputs of `lambda i: (i // 4, i % 4)`, also in TVM's form."""
    source = parse_python(text)
    match source.root:
        case ast.Call(ast.Attribute(attr="index_map" | "from_func"), [function]):
            source = replace(source, root=function)
    coordinates, body, reader = _opened(source, shape, params)
    items = body.elts if isinstance(body, ast.Tuple | ast.List) else [body]
    outputs = tuple(reader.value(source, item) for item in items)
    reader.refuse_hazards(inside(coordinates, shape))
    return coordinates, outputs


def _opened(
    source: PythonSource, shape: Shape, params: Names
) -> tuple[tuple[Expr, ...], ast.expr, ExprReader]:
    """Returns the lambda's coordinates, its body, and a reader that knows its names."""
    match source.root:
        case ast.Lambda(ast.arguments([], args, None, [], [], None, []), body):
            names = [arg.arg for arg in args]
        case _:
            raise LayoutError("expected a lambda of plain names, such as lambda r, c: 64*r + c")
    if len(names) != len(shape):
        raise LayoutError(
            f"the lambda takes {len(names)} coordinates, but the shape has {len(shape)} dimensions"
        )
    # A coordinate may hide a named expression, but not a param.
    values = {name: x for name, x in params.items() if not isinstance(x, PythonSource)}
    taken = {*values, *(x.name for x in variables(*shape, *values.values()))}
    for name in names:
        if name in taken or names.count(name) > 1:
            raise LayoutError(f"the lambda's name {quote(name)} is already in use; choose another")
    coordinates = tuple(map(index, names, shape))
    return coordinates, body, ExprReader({**params, **dict(zip(names, coordinates, strict=True))})


class ViewText:
    """A parsed chain of views. `root` names the buffer that the chain starts from."""

    def __init__(self, text: str) -> None:
        self._source = parse_python(text)
        self._steps: list[ast.Subscript | ast.Call] = []
        node = self._source.root
        while True:
            match node:
                case ast.Name(name) | ast.Constant(value=str(name)):
                    self.root = name
                    return
                case ast.Subscript(inner) | ast.Call(ast.Attribute(inner)):
                    self._steps.insert(0, node)
                    node = inner
                case _:
                    raise LayoutError(
                        "expected a buffer's name, then slices and methods, such as "
                        f"a[0:8, 16:32].permute(1, 0), not {quote(self._source.text(node))}"
                    )

    @property
    def replaces_layout(self) -> bool:
        """Says whether the view names offsets in the storage, rather than its root's elements."""
        return any(
            (isinstance(step.func, ast.Attribute) and step.func.attr == "local")
            or any(
                x.arg == "layout" and self._source.text(x.value) != "None" for x in step.keywords
            )
            for step in self._steps
            if isinstance(step, ast.Call)
        )

    def of(self, buffer: Buffer, reader: ExprReader, axes: Iterable[Axis]) -> Buffer:
        def value(node: ast.expr | None) -> Any:
            match node:
                case None:
                    return None
                case ast.Tuple(items) | ast.List(items):
                    return tuple(map(value, items))
                case ast.Slice(lower, upper, step):
                    return slice(value(lower), value(upper), value(step))
                case ast.Constant(value=literal) if not isinstance(literal, int | float):
                    return literal
                case ast.Name() | ast.Attribute() if self._source.text(node) not in reader.names:
                    with suppress(LayoutError):
                        return dtype(self._source.text(node).removeprefix("T."))
            number = reader.value(self._source, node)
            reader.refuse_hazards(buffer.given)
            return number

        def keyword(name: str | None, node: ast.expr) -> Any:
            if name != "layout" or self._source.text(node) == "None":
                return value(node)
            layout = read_tirx(self._source.text(node), reader, axes)
            reader.refuse_hazards(buffer.given)
            return layout

        for step in self._steps:
            if isinstance(step, ast.Subscript):
                buffer = buffer[value(step.slice)]
            else:
                keywords = {str(each.arg): keyword(each.arg, each.value) for each in step.keywords}
                buffer = _called(buffer, step, list(map(value, step.args)), keywords)
        return buffer


def _called(buffer: Buffer, call: ast.Call, args: list[Any], keywords: dict[str, Any]) -> Buffer:
    assert isinstance(call.func, ast.Attribute)
    if (name := call.func.attr) not in _VIEW_METHODS:
        raise unknown_name("view method", name, _VIEW_METHODS)
    method = getattr(buffer, name)
    try:
        signature(method).bind(*args, **keywords)
    except TypeError as error:
        raise LayoutError(f"wrong arguments for {name}: {error}"[:200]) from None
    view: Buffer = method(*args, **keywords)
    return view
