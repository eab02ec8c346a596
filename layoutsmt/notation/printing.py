"""Writes a buffer's layout as TIRx, CuTe or C, or in the notation of the text that it replaces.

Each `write_*` function raises `InexactError` if its notation cannot express the layout.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from layoutsmt.errors import InexactError, InternalError, LayoutError
from layoutsmt.expr.evaluate import peak_magnitude
from layoutsmt.expr.printing import to_c, to_python
from layoutsmt.expr.tree import Expr, Int, index, nodes, product, substitute, variables
from layoutsmt.hardware.tmem import as_tmem_addresses, on_tmem_axes
from layoutsmt.layout.axis import AXES, MEMORY, Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.cute.layout import Layout, Nested, flat_layout, leaves, make_layout
from layoutsmt.layout.function import FunctionLayout, Placement, strided
from layoutsmt.layout.indexing import Shape, any_index, constant, dense_strides, tuple_text
from layoutsmt.layout.tirx.canonical import fusable_chain, fused_iter, grouped, merged
from layoutsmt.layout.tirx.iters import Iter, Parts, dense_order
from layoutsmt.layout.tirx.layouts import ComposeLayout, TileLayout
from layoutsmt.notation.parse import is_triton
from layoutsmt.notation.preprocess import without_comments
from layoutsmt.notation.tirx import is_tirx
from layoutsmt.notation.triton import write_triton

_C_TYPES = {"int": 1 << 31, "long long": 1 << 63}
_MAX_C_OPERATIONS = 2000
_CPP = re.compile(r"\bLayout\s*<|\bmake_layout\b|_Atom\s*<")


class CFunction(NamedTuple):
    """A device function. `twin` is its expression as a lambda, which can be parsed and proved."""

    text: str
    twin: str


def write_tirx(buffer: Buffer) -> str:
    is_tmem = buffer.scope == "tmem"
    return repr(on_tmem_axes(buffer) if is_tmem else strided(buffer.layout, buffer.shape))


def write_cute(buffer: Buffer) -> str:
    """Writes CuTe. A swizzle of addresses keeps its pointer, and registers become `tv(...)`."""
    if buffer.scope == "tmem":
        addresses = _cute_layout(as_tmem_addresses(buffer), buffer.shape)
        return f"tmem_[{buffer.dtype.bits}b](unset) o {addresses}"
    tile = strided(buffer.layout, buffer.shape)
    if any(axis.is_thread() for axis in tile.axes):
        return f"tv({_thread_values(tile.parts, buffer.shape)}, {tuple_text(buffer.shape)})"
    layout = _cute_layout(tile, buffer.shape)
    if not (layout.swizzle and buffer.swizzles_address and layout.swizzle == buffer.swizzle):
        return repr(layout)
    bits, plain = buffer.dtype.bits, replace(layout, swizzle=None)
    in_bytes = layout.swizzle.rescaled(bits, 8)
    return f"Sw<{in_bytes.cute_arguments}> o smem_ptr[{bits}b](unset) o {plain}"


def _cute_layout(tile: TileLayout | ComposeLayout, shape: Shape) -> Layout:
    parts = tile.parts
    _require_offsets(parts.axes, parts.replica, "a CuTe layout")
    modes = make_layout(*(flat_layout(merged(group)[::-1]) for group in grouped(parts, shape)))
    return replace(modes, swizzle=tile.swizzle, offset=dict(parts.offset).get(MEMORY, 0))


def _thread_values(parts: Parts, shape: Shape) -> Layout:
    """Inverts a register layout: each digit's stride becomes its step in the column-major index."""
    chain = fusable_chain(parts.axes)
    parts = parts.mapped(lambda it: fused_iter(it, chain))
    if parts.offset or not set(parts.axes) <= {AXES["tx"], MEMORY}:
        raise InexactError("a thread-value layout has no offset, and only a block's threads")
    digits: list[tuple[Iter, Int]] = [(it, 0) for it in parts.replica if it.stride != 0]
    for group, pitch in zip(grouped(parts, shape), dense_strides(shape[::-1])[::-1], strict=True):
        steps = dense_strides([it.extent for it in group])
        digits += [(it, pitch * step) for it, step in zip(group, steps, strict=True)]
    return make_layout(*(_mode(digits, axis) for axis in (AXES["tx"], MEMORY)))


def _mode(digits: Sequence[tuple[Iter, Int]], axis: Axis) -> Layout:
    own = [(it, step) for it, step in digits if it.axis == axis and it.extent != 1]
    iters = [Iter(own[k][0].extent, own[k][1]) for k in dense_order([it for it, _ in own])]
    if len(iters) < len(own):
        raise InexactError(
            "a thread-value layout numbers its threads and values from 0, each once and with "
            f"no gap, but no stride on {axis} is {product(it.extent for it in iters)}"
        )
    return flat_layout(merged(iters[::-1])[::-1])


def write_c(buffer: Buffer) -> CFunction:
    """Writes the offset in elements from the base, in a type that holds every intermediate."""
    _require_offsets(buffer.axes, buffer.copies, "a C function")
    placement = Placement.of(buffer.layout, buffer.shape, 1)
    unknown = any_index("at", buffer.shape)[0]
    plain = placement.point(unknown, ()).get(MEMORY, 0)
    symbols = [x for x in variables(plain, *buffer.shape) if x not in unknown]
    stem = "i"
    while any(re.fullmatch(rf"{stem}\d+", x.name) for x in symbols):
        stem += "i"
    at = [index(f"{stem}{dim}", extent) for dim, extent in enumerate(buffer.shape)]
    offset = substitute(plain, dict(zip(unknown, at, strict=True)))
    if buffer.swizzles_address and buffer.base != 0:
        offset = buffer.elements_from_base(offset)
    elif placement.swizzle:
        offset = placement.swizzle(offset)
    kind, body = _c_type(offset, [*at, *symbols]), _c_expression(offset)
    if kind != "int":
        # A literal is an int, so `1 << n` or a sum of conditions would be computed as one.
        body = re.sub(r"\b\d+\b", r"\g<0>LL", body)
    parameters = ", ".join(f"{kind} {x.name}" for x in (*at, *symbols))
    return CFunction(
        f"__device__ inline {kind} element_offset({parameters}) {{\n  return {body};\n}}",
        f"lambda {', '.join(x.name for x in at)}: {to_python(offset)}",
    )


def _c_type(offset: Int, parameters: Sequence[Expr]) -> str:
    peak = max(map(peak_magnitude, (offset, *parameters, *nodes(offset))))
    for kind, limit in _C_TYPES.items():
        if peak < limit:
            return kind
    raise InexactError("the offset may not fit 64 bits; give each symbol a max, or a value")


def _c_expression(offset: Int) -> str:
    operations: dict[Int, int] = {}
    for x in nodes(offset):
        operations[x] = 1 + sum(operations.get(part, 0) for part in x.args)
    if operations.get(offset, 0) > _MAX_C_OPERATIONS:
        raise InexactError(f"the expression has more than {_MAX_C_OPERATIONS} operations")
    try:
        return to_c(offset)
    except InternalError:
        raise InexactError("C would round a negative quotient of it towards zero") from None


def _require_offsets(axes: Sequence[Axis], replicas: Sequence[object], what: str) -> None:
    if others := [axis.name for axis in axes if axis != MEMORY]:
        raise InexactError(f"{what} gives an offset, but this layout is on {' and '.join(others)}")
    if replicas:
        raise InexactError(f"{what} gives one offset, but this layout has replicas")


class Rewriting(NamedTuple):
    text: str
    has_own_shape: bool


def rewritten(buffer: Buffer, old_text: str, names: list[str]) -> Rewriting:
    """Writes a layout in the notation of `old_text`, or else as a lambda of `names`.

    Raises `InexactError` if it needs a lambda, but has thread axes or replicas.
    """
    notation = _notation(without_comments(old_text))
    with suppress(LayoutError):
        # Only CuTe's pointer flag says, within the text, that a swizzle is one of addresses.
        if notation == "cute" or buffer.swizzles_address:
            return Rewriting(write_cute(buffer), True)
        if notation == "c++" and not isinstance(buffer.layout, FunctionLayout):
            return Rewriting(_write_cpp(buffer), True)
        if notation == "tirx":
            return Rewriting(write_tirx(buffer), False)
        if notation == "triton":
            return Rewriting(write_triton(buffer), False)
    _require_offsets(buffer.axes, buffer.copies, "a lambda")
    return Rewriting(lambda_text(names, to_python(offset_of(buffer, names))), False)


def offset_of(buffer: Buffer, names: list[str]) -> Int:
    """Returns the offset in elements, with a swizzle of addresses taken at an aligned base."""
    return buffer.placement().offset(tuple(map(index, names, buffer.shape)))


def lambda_text(names: list[str], body: str) -> str:
    return f"lambda {', '.join(names)}: {body}"


def coordinate_names(old_text: str, rank: int, taken: set[str]) -> list[str]:
    """Returns the names of the old lambda's coordinates, or fresh ones if it was no lambda."""
    if own := re.match(r"lambda\b([^:]*):", without_comments(old_text)):
        return [name.strip() for name in own[1].split(",") if name.strip()]
    names = {1: ["i"], 2: ["r", "c"]}.get(rank, [f"i{dim}" for dim in range(rank)])
    while not taken.isdisjoint(names):
        names = [f"{name}_" for name in names]
    return names


def _notation(line: str) -> Literal["lambda", "triton", "tirx", "c++", "cute"]:
    if re.match(r"lambda\b", line):
        return "lambda"
    if is_triton(line):
        return "triton"
    return "tirx" if is_tirx(line) else "c++" if _CPP.search(line) else "cute"


def _write_cpp(buffer: Buffer) -> str:
    layout = _cute_layout(strided(buffer.layout, buffer.shape), buffer.shape)
    for number in (layout.offset, *leaves(layout.shape), *leaves(layout.stride)):
        constant(number, "each number of a C++ layout")

    def spelt(nested: Nested, template: str) -> str:
        if isinstance(nested, tuple):
            return f"{template}<{','.join(spelt(item, template) for item in nested)}>"
        return f"Int<{nested}>"

    plain = f"Layout<{spelt(layout.shape, 'Shape')}, {spelt(layout.stride, 'Stride')}>{{}}"
    if not layout.swizzle:
        return plain if layout.offset == 0 else repr(layout)
    offset = f"Int<{layout.offset}>{{}}, " if layout.offset != 0 else ""
    return f"composition(Swizzle<{layout.swizzle.cute_arguments}>{{}}, {offset}{plain})"
