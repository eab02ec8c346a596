"""Layout objects: ours, and those of TVM, pycute and tensor-layouts.

A foreign layout is recognised by its fields, so no other package is imported.

>>> from types import SimpleNamespace
>>> read_object(SimpleNamespace(shape=(8, 64), stride=(64, 1)), Reader({}))
(8,64):(64,1)
"""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Expr, Int, substitute, variables
from layoutsmt.layout.arithmetic import Arithmetic, Intermediate
from layoutsmt.layout.axis import AXES, Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.cute.layout import leaves, nested_like
from layoutsmt.layout.function import FunctionLayout, Layout, ReplicaDigit
from layoutsmt.layout.indexing import Shape, any_index
from layoutsmt.layout.tirx.iters import Iter, Parts
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.notation.python_expr import ExprReader
from layoutsmt.notation.tirx import read_tirx
from layoutsmt.text import quote

AnyLayout = Layout | SwizzleLayout | NestedLayout

_Value = TypeVar("_Value", bound=AnyLayout | Buffer)


def text_of(obj: object) -> str | None:
    """Returns the text of a layout that can be read only as text, and None for any other."""
    # The CuTe DSL's objects wrap MLIR values. Only their `str()` gives their run-time `?`s, and
    # shows that a swizzle may count bytes.
    is_text = isinstance(obj, str) or type(obj).__module__.partition(".")[0] == "cutlass"
    return str(obj) if is_text else None


def is_tirx_object(obj: object) -> bool:
    return any(hasattr(obj, field) for field in ("shard", "tile_layout", "per_element"))


def read_object(obj: object, reader: ExprReader, axes: Iterable[Axis] = ()) -> AnyLayout:
    """Returns our layout for an object. `reader` and `axes` give a foreign one's names."""
    if isinstance(obj, AnyLayout | Parts):
        return TileLayout(obj) if isinstance(obj, Parts) else obj
    try:
        return _Foreign(reader, tuple(axes)).layout(obj)
    except LayoutError:
        raise
    except (TypeError, ValueError, AttributeError, RecursionError):
        raise _no_layout(obj) from None


class _Foreign:
    """Builds our layouts from the fields of another library's."""

    def __init__(self, reader: ExprReader, axes: tuple[Axis, ...]) -> None:
        self._reader, self._axes = reader, axes

    def layout(self, obj: Any) -> AnyLayout:
        def has(*fields: str) -> bool:
            return all(hasattr(obj, field) for field in fields)

        if has("shard", "replica", "offset"):
            return self._tile(obj)
        if has("per_element", "swizzle_len", "atom_len", "swizzle_inner"):
            numbers = int(obj.per_element), int(obj.swizzle_len), int(obj.atom_len)
            swizzle = SwizzleLayout(*numbers, bool(obj.swizzle_inner))
            return (
                ComposeLayout(swizzle, self._tile(obj.tile_layout))
                if has("tile_layout")
                else swizzle
            )
        if has("swizzle", "tile_layout"):
            inner = cast(SwizzleLayout, self.layout(obj.swizzle))  # The constructor checks it.
            return ComposeLayout(inner, self._tile(obj.tile_layout))
        if has("bits", "base", "shift"):
            bits, base, shift = map(operator.index, (obj.bits, obj.base, obj.shift))
            return SwizzleLayout(base, bits, abs(shift), shift >= 0)
        if has("layoutB", "offset", "layoutA"):
            return _chained(
                self.layout(obj.layoutB), self._number(obj.offset), self.layout(obj.layoutA)
            )
        if has("outer", "offset", "inner"):
            return _chained(
                self.layout(obj.outer), self._number(obj.offset), self.layout(obj.inner)
            )
        if has("layout", "offset"):
            return _chained(self._number(obj.offset), self.layout(obj.layout))
        # Whatever else wraps a layout may lend it `shape` and `stride`, which are not all of it.
        is_wrapper = any(map(has, ("offset", "preoffset", "inner", "outer", "layout")))
        if has("shape", "stride") and not (is_wrapper or callable(obj.stride)):
            strided = NestedLayout(self._nested(obj.shape), self._nested(obj.stride))
            outer = getattr(obj, "swizzle", None)
            return strided if outer is None else _chained(self.layout(outer), strided)
        raise _no_layout(obj)

    def _tile(self, tile: Any) -> TileLayout:
        shard, replica = (
            [
                Iter(self._number(x.extent), self._number(x.stride), self._axis(x.axis))
                for x in each or ()
            ]
            for each in (tile.shard, tile.replica)
        )
        amounts = tile.offset.items() if tile.offset else ()
        offset = {self._axis(axis): self._number(x) for axis, x in amounts}
        return TileLayout.from_iters(shard, replica, offset)

    def _axis(self, axis: Any) -> Axis:
        """As in text, a built-in axis may be spelt in any case."""
        name = str(getattr(axis, "name", axis))
        built_in = (known for known in AXES if known.lower() == name.lower())
        is_declared = any(x.name == name for x in self._axes)
        return Axis.get(name if is_declared else next(built_in, name), self._axes)

    def _nested(self, value: Any) -> Any:
        is_mode = isinstance(value, tuple | list)
        return tuple(map(self._nested, value)) if is_mode else self._number(value)

    def _number(self, value: Any) -> Int:
        value = getattr(value, "value", value)  # TVM's IntImm.
        if isinstance(value, Expr):
            return value
        if hasattr(value, "__index__"):
            return operator.index(value)
        # TVM's symbolic expressions have node classes that change between releases, so their
        # `str()` is the only stable interface. It is TVMScript, which the TIRx reader takes.
        return read_tirx(f"S[({value}):1]", self._reader, ()).parts.extents[0]


def _chained(*links: AnyLayout | Int) -> NestedLayout:
    """Computes CuTe's `a o b o c`, by the rules that its text has."""
    from layoutsmt.notation.cute.values import CuteTensor, Swizzle, Value, chained  # It loads lark.

    def value(link: AnyLayout | Int) -> Value:
        if isinstance(link, Layout):
            raise _no_layout(link)
        if isinstance(link, SwizzleLayout):
            return Swizzle(link)
        return CuteTensor(link) if isinstance(link, NestedLayout) else link

    return chained(*map(value, links)).layout


def _no_layout(obj: object) -> LayoutError:
    return LayoutError(
        "expected the text of a layout, or a layout from TVM, pycute or tensor-layouts, "
        f"not {quote(obj)}"
    )


def symbols_of(value: AnyLayout | Buffer) -> list[Expr]:
    """Returns the symbols of a layout or a buffer. A function's coordinates are not among them."""
    match value:
        case Buffer(inherited=inherited):
            found = variables(*value.shape, value.base, value.elem_offset, value.given)
            found += symbols_of(value.layout)
            if inherited:
                used = variables(*inherited.shape, *_step_values(inherited.steps))
                found += [x for x in used if x not in inherited.coordinates]
            return list(dict.fromkeys(found))
        case FunctionLayout():
            own = {*value.coordinates, *(copy.digit for copy in value.copies)}
            extents = [*value.shape, *(copy.extent for copy in value.copies)]
            used = variables(*extents, *dict(value.location).values(), *_step_values(value.steps))
            return [x for x in used if x not in own]
        case NestedLayout():
            return variables(*leaves(value.shape), *leaves(value.stride), value.offset)
    parts = value.parts
    numbers = [x for it in parts.shard + parts.replica for x in (it.extent, it.stride)]
    return variables(*numbers, *dict(parts.offset).values())


def _step_values(steps: Iterable[Intermediate]) -> list[Int]:
    return [x for step in steps for x in (step.value, step.guard)]


def rebound(value: _Value, symbols: Mapping[Expr, Int], axes: Iterable[Axis] = ()) -> _Value:
    """Gives symbols new values, and replaces each axis by any of `axes` that has its name."""
    changes = {symbol: x for symbol, x in symbols.items() if x is not symbol}
    declared = {axis.name: axis for axis in axes}
    return cast(_Value, _rebound(value, changes, declared)) if changes or declared else value


def _rebound(value: Any, symbols: Mapping[Expr, Int], axes: Mapping[str, Axis]) -> Any:
    def each(xs: Iterable[Int]) -> Shape:
        return tuple(substitute(x, symbols) for x in xs)

    def axis(old: Axis) -> Axis:
        return axes.get(old.name, old)

    match value:
        case Buffer():
            base, elem_offset, given = each((value.base, value.elem_offset, value.given))
            layout, inherited = (
                _rebound(x, symbols, axes) for x in (value.layout, value.inherited)
            )
            placed = replace(value, base=base, elem_offset=elem_offset, given=given)
            return replace(placed, shape=each(value.shape), layout=layout, inherited=inherited)
        case FunctionLayout() | Arithmetic():
            # The coordinates are new, since their ranges follow the shape.
            at = any_index("at", shape := each(value.shape))[0]
            inner = {**symbols, **dict(zip(value.coordinates, at, strict=True))}
            if isinstance(value, Arithmetic):
                return Arithmetic(shape, at, tuple(x.substituted(inner) for x in value.steps))
            digits = any_index("copy", extents := each(x.extent for x in value.copies))[0]
            inner |= {old.digit: new for old, new in zip(value.copies, digits, strict=True)}
            location = tuple((axis(a), substitute(x, inner)) for a, x in value.location)
            steps = tuple(step.substituted(inner) for step in value.steps)
            copies = tuple(map(ReplicaDigit, digits, extents))
            return FunctionLayout(shape, at, location, steps, copies, value.swizzle)
        case NestedLayout():
            modes = [nested_like(x, iter(each(leaves(x)))) for x in (value.shape, value.stride)]
            return NestedLayout(
                modes[0], modes[1], value.swizzle, substitute(value.offset, symbols)
            )
        case ComposeLayout():
            return ComposeLayout(value.swizzle, _rebound(value.tile_layout, symbols, axes))
        case TileLayout():
            shard, replica = (
                [
                    Iter(substitute(x.extent, symbols), substitute(x.stride, symbols), axis(x.axis))
                    for x in iters
                ]
                for iters in (value.shard, value.replica)
            )
            offset = {axis(a): substitute(x, symbols) for a, x in value.offset.items()}
            return TileLayout.from_iters(shard, replica, offset)
    return value
