"""Layouts written as `lambda r, c: r*64 + c`."""

import ast
from collections.abc import Mapping

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.logic import all_of, inside
from layoutsmt.expr.tree import Int, index
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.expression import Reader
from layoutsmt.notation.source import parse_python


def read_lambda(text: str, shape: Shape, params: Mapping[str, Int], given: Int) -> FunctionLayout:
    source = parse_python(text)
    match source.root:
        case ast.Lambda(ast.arguments([], args, None, [], [], None, []), body):
            names = [arg.arg for arg in args]
        case _:
            raise LayoutError("expected a lambda of plain names, such as lambda r, c: 64*r + c")
    if len(names) != len(shape):
        raise LayoutError(
            f"the lambda takes {len(names)} coordinates, but the shape has {len(shape)} dimensions"
        )
    for name in names:
        if name in params or names.count(name) > 1:
            raise LayoutError(f"the lambda's name {quote(name)} is already in use; choose another")
    coordinates = tuple(map(index, names, shape))
    reader = Reader({**params, **dict(zip(names, coordinates, strict=True))})
    offset = reader.value(source, body)
    reader.refuse_hazards(all_of(given, inside(coordinates, shape)))
    return FunctionLayout(shape, coordinates, ((MEMORY, offset),), tuple(reader.steps))
