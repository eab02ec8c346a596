"""Live layout objects as text. They are known by their fields, so no other package is imported."""

from collections.abc import Iterable
from typing import Any

from layoutsmt.errors import LayoutError
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.tirx.iters import Parts
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout
from layoutsmt.text import quote


def layout_text(obj: object) -> str:
    """Text for a layout of ours, TVM's, pycute's, tensor-layouts' or the CuTe DSL's.

    Text is returned as it is. A symbol is written as its name, which the reader must be given.
    """
    match obj:
        case str():
            return obj
        case Parts():
            return repr(TileLayout(obj))
        case FunctionLayout() if obj.copies or not set(obj.axes) <= {MEMORY}:
            raise LayoutError("a function with replicas or thread axes has no text of its own")
        case TileLayout() | ComposeLayout() | SwizzleLayout() | FunctionLayout() | NestedLayout():
            return repr(obj)
    try:
        return _foreign(obj)
    except LayoutError:
        raise
    except (TypeError, ValueError, AttributeError, RecursionError):
        raise _no_layout(obj) from None


def _foreign(obj: Any) -> str:
    def has(*fields: str) -> bool:
        return all(hasattr(obj, field) for field in fields)

    # The DSL's `inner` and `outer` are the reverse of tensor-layouts', and only its own text shows
    # that a swizzle may count bytes.
    if type(obj).__module__.partition(".")[0] == "cutlass":
        return str(obj)
    if has("shard", "replica", "offset"):
        return _tile(obj)
    if has("per_element", "swizzle_len", "atom_len", "swizzle_inner"):
        numbers = f"{int(obj.per_element)}, {int(obj.swizzle_len)}, {int(obj.atom_len)}"
        flag = f"swizzle_inner={bool(obj.swizzle_inner)}"
        if has("tile_layout"):
            return f"ComposeLayout({numbers}, {_tile(obj.tile_layout)}, {flag})"
        return f"SwizzleLayout({numbers}, {flag})"
    if has("swizzle", "tile_layout"):
        return f"ComposeLayout({_foreign(obj.swizzle)}, {_tile(obj.tile_layout)})"
    if has("bits", "base", "shift"):
        return f"Sw<{obj.bits},{obj.base},{obj.shift}>"
    if has("layoutB", "offset", "layoutA"):
        return f"({_foreign(obj.layoutB)}) o {obj.offset} o ({_foreign(obj.layoutA)})"
    if has("outer", "offset", "inner"):
        return f"({_foreign(obj.outer)}) o {obj.offset} o ({_foreign(obj.inner)})"
    if has("layout", "offset"):
        return f"{obj.offset} o ({_foreign(obj.layout)})"
    # Whatever else wraps a layout may lend it `shape` and `stride`, which would not be all of it.
    is_wrapper = any(map(has, ("offset", "preoffset", "inner", "outer", "layout")))
    if has("shape", "stride") and not (is_wrapper or callable(obj.stride)):
        strided = f"{_nested(obj.shape)}:{_nested(obj.stride)}"
        swizzle = getattr(obj, "swizzle", None)
        return strided if swizzle is None else f"{_foreign(swizzle)} o {strided}"
    raise _no_layout(obj)


def _tile(tile: Any) -> str:
    def iters(items: Iterable[Any] | None) -> str:
        return ", ".join(f"Iter({it.extent}, {it.stride}, {_axis(it.axis)})" for it in items or ())

    amounts = dict(tile.offset.items()) if tile.offset else {}
    offset = ", ".join(f"{_axis(axis)}: {x}" for axis, x in amounts.items())
    return f"TileLayout.from_iters([{iters(tile.shard)}], [{iters(tile.replica)}], {{{offset}}})"


def _axis(axis: Any) -> str:
    return repr(str(getattr(axis, "name", axis)))


def _nested(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({','.join(map(_nested, value))})"
    return str(value)


def _no_layout(obj: object) -> LayoutError:
    return LayoutError(
        "expected the text of a layout, or a layout from TVM, pycute or tensor-layouts, "
        f"not {quote(obj)}"
    )
