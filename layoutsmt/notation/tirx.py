"""Parses TVM TIRx layouts, as they are written in source and as TVMScript prints them."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import AXES, Axis, OnAxis
from layoutsmt.layout.indexing import Shape, integer
from layoutsmt.layout.tirx.iters import Iter, Parts, R, S
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.notation.python_expr import ExprReader, PythonSource, one_line, parse_python
from layoutsmt.notation.tirx_tcgen05 import DATA_PATH_FACTORIES, FACTORIES
from layoutsmt.text import quote

_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "TileLayout": TileLayout,
    "from_iters": TileLayout.from_iters,
    "SwizzleLayout": SwizzleLayout,
    "ComposeLayout": ComposeLayout,
    "Iter": Iter,
}

_MARK = re.compile(r"\b[SR]\s*\[|\b(Tile|Swizzle|Compose)Layout\b", re.IGNORECASE)
_FACTORY = re.compile(rf"(\w+ ?= ?)?([\w.]+\.)?({'|'.join(FACTORIES)}) ?\(", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"^\w+ ?=(?!=) ?")
# TVMScript prints a constant of any type but int32 as a call.
_CAST_CONSTANT = re.compile(r"\b(?:\w+\.)?u?int(?:8|16|32|64) ?\( ?(-?\d+) ?\)", re.IGNORECASE)


def is_tirx(line: str) -> bool:
    return bool(_MARK.search(line) or is_factory_call(line))


def is_factory_call(line: str) -> bool:
    return bool(_FACTORY.match(line))


def names_data_path(line: str) -> bool:
    return bool((call := _FACTORY.match(line)) and call[3].lower() in DATA_PATH_FACTORIES)


def read_factory_call(line: str, reader: ExprReader) -> tuple[TileLayout, Shape]:
    """Reads a call such as `sf_tmem_layout(128, SF_K=4, sf_per_mma=1)`, which has a shape too."""
    source = parse_python(_ASSIGNMENT.sub("", line))
    call, builder = source.root, _Builder(source, reader, ())
    if not (isinstance(call, ast.Call) and (make := FACTORIES.get(_last_name(call.func).lower()))):
        raise LayoutError(f"expected the call alone, not {quote(line)}")
    args = [builder.build(x) for x in call.args]
    keywords = {str(x.arg).lower(): builder.build(x.value) for x in call.keywords}
    try:
        return make(*args, **keywords)
    except LayoutError:
        raise
    except (TypeError, ValueError, AttributeError):
        raise LayoutError(f"wrong arguments in {quote(line)}") from None


def read_tirx(
    text: str, reader: ExprReader, axes: Iterable[Axis]
) -> TileLayout | SwizzleLayout | ComposeLayout:
    line = _ASSIGNMENT.sub("", one_line(text))
    source = parse_python(_CAST_CONSTANT.sub(r"(\1)", line))
    layout = _Builder(source, reader, tuple(axes)).build(source.root)
    if isinstance(layout, Parts):
        return TileLayout(layout)
    if not isinstance(layout, TileLayout | SwizzleLayout | ComposeLayout):
        raise LayoutError(f"expected a layout such as S[(8, 64):(64, 1)], not {quote(text)}")
    return layout


class _Builder:
    def __init__(self, source: PythonSource, reader: ExprReader, axes: tuple[Axis, ...]) -> None:
        self._source = source
        self._reader = reader
        self._axes = axes

    def build(self, node: ast.expr) -> Any:
        match node:
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self.build, items))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.build(part) for part in (lower, upper, step)))
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                amounts = {self._axis(key or node): self.build(value) for key, value in pairs}
                if len(amounts) < len(keys):
                    raise LayoutError(f"{quote(self._source.text(node))} names an axis twice")
                return amounts
            case ast.Constant(value=str() | bool() | None as value):
                return value
            case ast.Subscript(value, key) if _last_name(value).upper() in ("S", "R"):
                return (S if _last_name(value).upper() == "S" else R)[self.build(key)]
            case ast.BinOp(amount, ast.MatMult(), axis):
                return integer(self.build(amount), "what stands before @") @ self._axis(axis)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                return self._sum(node, self.build(left), op, self.build(right))
            case ast.Call(function) if _last_name(function) not in ("min", "max"):
                return self._construct(node)
        return self._reader.value(self._source, node)

    def _sum(self, node: ast.expr, left: Any, op: ast.operator, right: Any) -> Any:
        if isinstance(op, ast.Sub):
            right = -right if isinstance(right, OnAxis | Int) else None
        if not all(isinstance(side, Parts | OnAxis | Int) for side in (left, right)):
            raise LayoutError(
                f"cannot compute {quote(self._source.text(node))}; add offsets and replicas to "
                "S[...], inside TileLayout(...)"
            )
        return left + right

    def _construct(self, call: ast.Call) -> object:
        name = _last_name(call.func)
        name = next((known for known in _CONSTRUCTORS if known.lower() == name.lower()), name)
        if name not in _CONSTRUCTORS:
            raise unknown_name("layout constructor", name, _CONSTRUCTORS)
        args = [
            self._axis(arg) if (name, position) == ("Iter", 2) else self.build(arg)
            for position, arg in enumerate(call.args)
        ]
        keywords = {
            str(each.arg): self._axis(each.value) if each.arg == "axis" else self.build(each.value)
            for each in call.keywords
        }
        try:
            return _CONSTRUCTORS[name](*args, **keywords)
        except (TypeError, AttributeError):
            raise LayoutError(f"wrong arguments in {quote(self._source.text(call))}") from None

    def _axis(self, node: ast.expr) -> Axis:
        match node:
            case ast.Call(ast.Attribute(attr="get"), [argument], []):
                node = argument
        name = _last_name(node)
        built_in = (known for known in AXES if known.lower() == name.lower())
        is_declared = any(axis.name == name for axis in self._axes)
        return Axis.get(name if is_declared else next(built_in, name), self._axes)


def _last_name(node: ast.expr) -> str:
    """Drops the namespace: returns `S` for each of `S`, `T.S` and `tvm.tirx.layout.S`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
    return ""
