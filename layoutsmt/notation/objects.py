"""Layout objects: ours, and those of TVM, pycute and tensor-layouts.

A foreign layout is recognised by its fields, so no other package is imported.

>>> from types import SimpleNamespace
>>> read_object(SimpleNamespace(shape=(8, 64), stride=(64, 1)), ExprReader({}))
(8,64):(64,1)
"""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from layoutsmt.errors import LayoutError, require
from layoutsmt.expr.tree import Expr, Int, substitute, variables
from layoutsmt.layout.arithmetic import Arithmetic, Intermediate
from layoutsmt.layout.axis import AXES, Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.cute.layout import leaves, nested_like
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.function import FunctionLayout, Layout, ReplicaDigit
from layoutsmt.layout.indexing import Shape, any_index
from layoutsmt.layout.tirx.iters import Iter, Parts
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.notation.parse import read_layout
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.python_expr import ExprReader
from layoutsmt.notation.tirx import read_tirx
from layoutsmt.text import quote

AnyLayout = Layout | SwizzleLayout | NestedLayout

LayoutOrBuffer = TypeVar("LayoutOrBuffer", bound=AnyLayout | Buffer)


def text_of(obj: object) -> str | None:
    """Returns the text of a layout that can be read only as text, and None for any other."""
    # The CuTe DSL's objects wrap MLIR values. Only their `str()` gives their run-time `?`s, and
    # shows that a swizzle may count bytes.
    is_text = isinstance(obj, str) or type(obj).__module__.partition(".")[0] == "cutlass"
    return str(obj) if is_text else None


def buffer_of(parsed: ParsedLayout, dtype: DType, given: Int = 1) -> Buffer:
    """Returns the buffer that has a layout, and all else that its text states."""
    return Buffer(
        parsed.shape,
        dtype,
        parsed.layout,
        scope=parsed.scope,
        base=parsed.base or 0,
        align=parsed.align,
        swizzles_address=parsed.swizzles_address,
        given=given,
        inherited=parsed.inherited,
    )


def with_text(buffer: Buffer, text: str, symbols: Iterable[Expr] = ()) -> Buffer:
    """Gives a buffer the layout that a text says, in which only these symbols may stand."""
    shape, bits, names = buffer.shape, buffer.dtype.bits, {x.name: x for x in symbols}
    parsed = read_layout(text, shape=shape, element_bits=bits, params=names, axes=buffer.axes)
    new = buffer_of(parsed, buffer.dtype)
    return replace(
        buffer, layout=new.layout, swizzles_address=new.swizzles_address, inherited=new.inherited
    )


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
        self._vars: dict[str, Any] = {}

    def layout(self, obj: Any) -> AnyLayout:
        def has(*fields: str) -> bool:
            return all(hasattr(obj, field) for field in fields)

        if has("shard", "replica", "offset"):
            return self._tile(obj)
        if has("per_element", "swizzle_len", "atom_len", "swizzle_inner"):
            numbers = int(obj.per_element), int(obj.swizzle_len), int(obj.atom_len)
            swizzle = SwizzleLayout(*numbers, bool(obj.swizzle_inner))
            tile = self._tile(obj.tile_layout) if has("tile_layout") else None
            return swizzle if tile is None else ComposeLayout(swizzle, tile)
        if has("swizzle", "tile_layout"):
            swizzle = cast(SwizzleLayout, self.layout(obj.swizzle))  # The constructor checks it.
            return ComposeLayout(swizzle, self._tile(obj.tile_layout))
        if has("bits", "base", "shift"):
            bits, base, shift = map(operator.index, (obj.bits, obj.base, obj.shift))
            return SwizzleLayout(base, bits, abs(shift), shift >= 0)
        for outer, inner in (("layoutB", "layoutA"), ("outer", "inner")):
            if has(outer, "offset", inner):
                first, last = (self.layout(getattr(obj, x)) for x in (outer, inner))
                return _chained(first, self._number(obj.offset), last)
        if has("layout", "offset"):
            return _chained(self._number(obj.offset), self.layout(obj.layout))
        # Whatever else wraps a layout may lend it `shape` and `stride`, which are not all of it.
        is_wrapper = any(map(has, ("offset", "preoffset", "inner", "outer", "layout")))
        if has("shape", "stride") and not (is_wrapper or callable(obj.stride)):
            strided = NestedLayout(self._nested(obj.shape), self._nested(obj.stride))
            around = getattr(obj, "swizzle", None)
            return strided if around is None else _chained(self.layout(around), strided)
        raise _no_layout(obj)

    def _tile(self, tile: Any) -> TileLayout:
        shard, replica = (map(self._iter, each or ()) for each in (tile.shard, tile.replica))
        amounts = tile.offset.items() if tile.offset else ()
        offset = {self._axis(axis): self._number(x) for axis, x in amounts}
        return TileLayout.from_iters(shard, replica, offset)

    def _iter(self, it: Any) -> Iter:
        return Iter(self._number(it.extent), self._number(it.stride), self._axis(it.axis))

    def _axis(self, axis: Any) -> Axis:
        """Looks up a foreign layout's axis. As in text, a built-in one may be in any case."""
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
        self._require_distinct_names(value)
        # TVM's symbolic expressions have node classes that change between releases, so their
        # `str()` is the only stable interface. It is TVMScript, which the TIRx reader takes.
        return read_tirx(f"S[({value}):1]", self._reader, ()).parts.extents[0]

    def _require_distinct_names(self, node: Any) -> None:
        """Refuses two `Var`s with one name: TVM tells them apart by identity, and we by name."""
        if hasattr(node, "same_as") and isinstance(name := getattr(node, "name", None), str):
            is_same = node.same_as(self._vars.setdefault(name, node))
            require(is_same, f"two different Vars are named {quote(name)}; rename one")
        for operand in (getattr(node, x) for x in ("a", "b", "value") if hasattr(node, x)):
            self._require_distinct_names(operand)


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


def rebound(
    value: LayoutOrBuffer, symbols: Mapping[Expr, Int], axes: Iterable[Axis] = ()
) -> LayoutOrBuffer:
    """Gives symbols new values, and replaces each axis by any of `axes` that has its name."""
    changes = {symbol: x for symbol, x in symbols.items() if x is not symbol}
    declared = {axis.name: axis for axis in axes}
    return (
        cast(LayoutOrBuffer, _rebound(value, changes, declared)) if changes or declared else value
    )


def _rebound(value: Any, symbols: Mapping[Expr, Int], axes: Mapping[str, Axis]) -> Any:
    def one(x: Int) -> Int:
        return substitute(x, symbols)

    def each(xs: Iterable[Int]) -> Shape:
        return tuple(map(one, xs))

    def axis(old: Axis) -> Axis:
        return axes.get(old.name, old)

    match value:
        case Buffer():
            base, elem_offset, given = each((value.base, value.elem_offset, value.given))
            layout, steps = (_rebound(x, symbols, axes) for x in (value.layout, value.inherited))
            placed = replace(value, base=base, elem_offset=elem_offset, given=given)
            return replace(placed, shape=each(value.shape), layout=layout, inherited=steps)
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
            return NestedLayout(modes[0], modes[1], value.swizzle, one(value.offset))
        case ComposeLayout():
            return ComposeLayout(value.swizzle, _rebound(value.tile_layout, symbols, axes))
        case TileLayout():
            parts = value.parts.mapped(lambda x: Iter(one(x.extent), one(x.stride), axis(x.axis)))
            offset = {axis(a): one(x) for a, x in value.offset.items()}
            return TileLayout.from_iters(parts.shard, parts.replica, offset)
    return value
