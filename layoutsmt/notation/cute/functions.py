"""CuTe's constructors and functions, by their names in C++ and Python, in lower case.

A template's arguments are passed as a call's are. Parameters have the DSL's names.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import maximum, minimum, product
from layoutsmt.hardware.descriptors import CHUNK_BYTES, CORE_ROWS, mode_swizzle
from layoutsmt.layout.cute import algebra
from layoutsmt.layout.cute.layout import Layout, leaves, make_layout, nested_like, ordered_layout
from layoutsmt.layout.indexing import constant
from layoutsmt.notation.cute import values
from layoutsmt.notation.cute.values import CuteTensor, Order, Value, as_layout, as_numbers


def _layout(shape: Value, *rest: Value, stride: Value = None) -> CuteTensor:
    if isinstance(shape, CuteTensor) and stride is None:
        return CuteTensor(make_layout(*map(as_layout, (shape, *rest))))
    strides = [*rest, *[stride] * (stride is not None)] or [Order.LEFT]
    if len(strides) > 1:
        raise LayoutError("a layout takes one shape and one stride, as in (8,64):(64,1)")
    if isinstance(strides[0], Order):
        return _ordered(shape, strides[0])
    return CuteTensor(Layout(as_numbers(shape), as_numbers(strides[0])))


def _ordered(shape: Value, order: Value) -> CuteTensor:
    extents = as_numbers(shape)
    if isinstance(order, Order):
        order = nested_like(extents, count(step=order.value))
    return CuteTensor(ordered_layout(extents, as_numbers(order)))


def _swizzle(b: Value, m: Value, s: Value = None, /, *, is_dsl: bool = False) -> Value:
    return values.swizzle(b, m, b if s is None else s, is_dsl=is_dsl)


def _composed_layout(a: Value, b: Value, c: Value = None, /, *, offset: Value = None) -> CuteTensor:
    """Builds a composed layout. Its offset is in the middle (CuTe) or last (tensor-layouts)."""
    if c is not None and offset is not None:
        raise LayoutError("a composed layout has one offset; remove the other")
    last = offset if c is None else c
    if last is None:
        return values.chained(a, b)
    return values.chained(a, last, b) if isinstance(b, CuteTensor) else values.chained(a, b, last)


def _composition(a: Value, b: Value, c: Value = None, /) -> CuteTensor:
    if c is not None or isinstance(a, values.Swizzle):
        return _composed_layout(a, b, c)
    _require_every_mode(values.as_tensor(a).layout, tiler := values.as_tiler(b))
    return _mapped(algebra.composition, a, tiler)


def _require_every_mode(layout: Layout, tiler: Any) -> None:
    if not isinstance(tiler, tuple):
        return
    if len(tiler) < len(layout.modes):
        raise LayoutError(
            "C++ drops the modes that a composition's tiler leaves out, and pycute keeps them; "
            "write _ for each mode to keep, or 1 for each to drop"
        )
    for mode, part in zip(layout.modes, tiler, strict=False):
        _require_every_mode(mode, part)


def _mapped(operation: Callable[..., Layout], value: Value, *arguments: Any) -> CuteTensor:
    """Applies an operation that renumbers elements, so the pointer and the swizzle's units stay."""
    tensor = values.as_tensor(value)
    return replace(tensor, layout=operation(tensor.layout, *arguments))


def _tile_to_shape(atom: Value, trg_shape: Value, order: Value = Order.LEFT) -> CuteTensor:
    sizes = Layout(as_numbers(trg_shape)).mode_sizes
    if isinstance(order, Order):
        order = tuple(range(len(sizes)))[:: order.value]
    ranks = as_numbers(order)
    return _mapped(algebra.tile_to_shape, atom, sizes, ranks if isinstance(ranks, tuple) else [0])


def _tile_to_mma_shape(atom: Value, mma_tile_shape: Value, order: Value = Order.LEFT) -> CuteTensor:
    """Tiles an atom to ((rows, K) of one MMA, MMAs along the rows, along K, stages...)."""
    modes = Layout(as_numbers(mma_tile_shape)).modes
    if len(modes) < 3 or len(tile := modes[0].mode_sizes) != 2:
        raise LayoutError("an MMA's shape is ((M or N, K), MMAs along M or N, along K, ...)")
    counts = [product(leaves(mode.shape)) for mode in modes[1:]]
    whole = _tile_to_shape(atom, (tile[0] * counts[0], tile[1] * counts[1], *counts[2:]), order)
    tiler = (*map(Layout, tile), *[None] * len(counts[2:]))
    divided = algebra.logical_divide(whole.layout, tiler)
    (rows, down), (depth, across) = (mode.modes for mode in divided.modes[:2])
    parts = make_layout(make_layout(rows, depth), down, across, *divided.modes[2:])
    return replace(whole, layout=replace(parts, swizzle=divided.swizzle, offset=divided.offset))


def _coalesce(layout: Value, /, target_profile: Value = None) -> CuteTensor:
    profile = None if target_profile is None else as_numbers(target_profile)
    return _mapped(algebra.coalesce, layout, profile)


def _complement(layout: Value, cotarget: Value = None) -> CuteTensor:
    size = None if cotarget is None else product(leaves(as_numbers(cotarget)))
    return CuteTensor(algebra.complement(as_layout(layout), size))


def _thread_values(
    layout: Value, tiler: Value = None, *, tmem: Value = None, registers: Value = None
) -> values.ThreadValues:
    if tmem is not None or registers is not None:
        layout = CuteTensor(_in_registers(*map(as_layout, (layout, tmem, registers))))
    if tiler is None:
        return values.ThreadValues(as_layout(layout), None)
    modes = tiler if isinstance(tiler, tuple) else (tiler,)
    if any(isinstance(mode, tuple) and values.is_numbers(mode) and len(mode) > 1 for mode in modes):
        raise LayoutError("each mode of the tiler must be an extent or a layout, as in (16,64)")
    return values.ThreadValues(as_layout(layout), tuple(map(as_layout, modes)))


def _in_registers(tiled: Layout, tmem: Layout, registers: Layout) -> Layout:
    """Takes a TiledCopy's layout from its atom's side in tensor memory to the side in registers.

    Most copies print the registers' side. `make_tmem_copy` prints the other, in which every thread
    of a warp has all of the warp's values.
    """
    if any(len(x.modes) != 2 for x in (tiled, tmem, registers)):
        raise LayoutError("a thread-value layout has two modes: the threads, then the values")
    divided = algebra.logical_divide(tiled, tuple(map(Layout, tmem.mode_sizes)))
    (threads, warps), (cells, repeats) = (mode.modes for mode in divided.modes)
    to_tmem = algebra.composition(algebra.right_inverse(tmem), registers)
    threads, held = algebra.composition(make_layout(threads, cells), to_tmem).modes
    return make_layout(make_layout(threads, warps), make_layout(held, repeats))


def _tuple(first: Value, /, *rest: Value) -> Value:
    return first, *rest


def _named(names: str, function: Callable[..., Value]) -> dict[str, Callable[..., Value]]:
    return dict.fromkeys(names.split(), function)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **_named("layout make_layout", _layout),
    "make_ordered_layout": _ordered,
    **_named("shape stride step tile coord tuple", _tuple),
    **_named("make_shape make_stride make_step make_tile make_coord make_tuple", _tuple),
    **_named("int c", values.as_number),
    **_named("decltype tensor composed_layout", lambda value, /: value),
    **_named("swizzle sw", _swizzle),
    **_named("s make_swizzle", partial(_swizzle, is_dsl=True)),
    "smem_ptr_flag_bits": lambda bits, /: values.CutePointer(
        constant(values.as_number(bits), "a width"), "shared"
    ),
    "composedlayout": _composed_layout,
    "make_composed_layout": lambda inner, offset, outer: values.chained(inner, offset, outer),
    **_named("composition compose", _composition),
    "tile_to_shape": _tile_to_shape,
    "tile_to_mma_shape": _tile_to_mma_shape,
    "coalesce": _coalesce,
    "complement": _complement,
    "logical_divide": lambda a, tiler: _mapped(algebra.logical_divide, a, values.as_tiler(tiler)),
    "logical_product": lambda a, tiler: _mapped(algebra.logical_product, a, values.as_tiler(tiler)),
    "right_inverse": lambda a, /: CuteTensor(algebra.right_inverse(as_layout(a))),
    "left_inverse": lambda a, /: CuteTensor(algebra.left_inverse(as_layout(a))),
    "tv": _thread_values,
    "min": lambda a, b, /: minimum(values.as_number(a), values.as_number(b)),
    "max": lambda a, b, /: maximum(values.as_number(a), values.as_number(b)),
}


def wgmma_atom(
    is_k_major: bool, row_bytes: int, element_bits: int, atom_bytes: int = CHUNK_BYTES
) -> CuteTensor:
    """Returns one period of rows of `row_bytes`, with their atoms swizzled by address.

    Source: `Layout_K_SW128_Atom` and its kin, in CUTLASS 4.2's `mma_traits_sm90_gmma.hpp`, and
    `Layout_MN_SW128_32B_Atom` in `mma_traits_sm100.hpp`.
    """
    row, count = 8 * row_bytes // element_bits, CORE_ROWS * CHUNK_BYTES // atom_bytes
    rows = Layout((count, row), (row, 1)) if is_k_major else Layout((row, count), (1, row))
    mode = values.Swizzle(mode_swizzle(0 if row_bytes == CHUNK_BYTES else row_bytes, atom_bytes))
    return values.chained(mode, values.CutePointer(element_bits, "shared"), CuteTensor(rows))
