"""Layouts and index maps that are written as lambdas: `lambda r, c: r*64 + c`."""

import ast

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.logic import all_of, inside
from layoutsmt.expr.tree import Expr, Int, index
from layoutsmt.expr.walk import variables
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.expression import Names, Reader
from layoutsmt.notation.source import Source, parse_python


def read_lambda(text: str, shape: Shape, params: Names, given: Int) -> FunctionLayout:
    source = parse_python(text)
    coordinates, body, reader = _opened(source, shape, params)
    offset = reader.value(source, body)
    reader.refuse_hazards(all_of(given, inside(coordinates, shape)))
    return FunctionLayout(shape, coordinates, ((MEMORY, offset),), tuple(reader.steps))


def read_index_map(text: str, shape: Shape, params: Names) -> tuple[tuple[Expr, ...], Shape]:
    """The coordinates and the outputs of `lambda i: (i // 4, i % 4)`, as TVM prints it too."""
    source = parse_python(text)
    match source.root:
        case ast.Call(ast.Attribute(attr="index_map" | "from_func"), [function]):
            source = parse_python(source.text(function))
    coordinates, body, reader = _opened(source, shape, params)
    items = body.elts if isinstance(body, ast.Tuple | ast.List) else [body]
    outputs = tuple(reader.value(source, item) for item in items)
    reader.refuse_hazards(inside(coordinates, shape))
    return coordinates, outputs


def _opened(
    source: Source, shape: Shape, params: Names
) -> tuple[tuple[Expr, ...], ast.expr, Reader]:
    """The lambda's coordinates, its body, and a reader that knows its names."""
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
    values = {name: x for name, x in params.items() if not isinstance(x, Source)}
    taken = {*values, *(x.name for x in variables(*shape, *values.values()))}
    for name in names:
        if name in taken or names.count(name) > 1:
            raise LayoutError(f"the lambda's name {quote(name)} is already in use; choose another")
    coordinates = tuple(map(index, names, shape))
    return coordinates, body, Reader({**params, **dict(zip(names, coordinates, strict=True))})
