"""The values of CuTe's expressions, such as swizzles, pointers and tensors, and their `o`."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Int, bounds
from layoutsmt.hardware.descriptors import SWIZZLE_MODES_BYTES, mode_swizzle
from layoutsmt.hardware.tmem import CELL_BITS
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Scope
from layoutsmt.layout.cute.algebra import composition
from layoutsmt.layout.cute.layout import Layout, Nested, leaves, make_layout
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.tirx.layouts import SwizzleLayout
from layoutsmt.text import quote

_SPACES: dict[str, Scope | None] = {"smem": "shared", "gmem": "global", "rmem": "register"}
_SPACES |= {"tmem": "tmem", "generic": None}
# CUTLASS's tutorials write a name for an address, such as SMEM_ADDR_A, which is like `unset`.
_UNSET = r"[a-z_]\w*(?:\+[a-z_]\w*)*"
_PRINTED_POINTER = re.compile(
    r"(?:(?P<space>.mem)_)?(?:sub)?ptr\[(?P<bits>\d+)b\]"
    rf"\((?:(?P<nil>\(nil\))|(?P<address>(?:0x)?[\da-f]{{1,16}})(?:\.0)?|{_UNSET})\)"
)
_PRINTED_TMEM = re.compile(
    r"tmem_(?:ptr)?\[(?P<bits>\d+)b\]"
    rf"\((?:{_UNSET}|0x(?P<high>[\da-f]{{1,4}})\.(?P<low>[\da-f]{{4}}))\)"
)


class Order(Enum):
    """`LayoutLeft` or `LayoutRight`. The value is the direction in which strides grow."""

    LEFT = 1
    RIGHT = -1


@dataclass(frozen=True, slots=True)
class Swizzle:
    """A swizzle as it was written. It `may_be_in_bytes` if it is the DSL's, which has no flag."""

    layout: SwizzleLayout
    may_be_in_bytes: bool = False


@dataclass(frozen=True, slots=True)
class CutePointer:
    bits: int
    scope: Scope | None
    dtype: DType | None = None
    address: int | None = None
    align: int | None = None

    def __post_init__(self) -> None:
        if self.bits != 6 and (self.bits < 1 or self.bits.bit_count() != 1):
            raise LayoutError(f"the width of a dtype is a power of two or 6, not {self.bits} bits")

    def base(self, layout: Layout) -> int | None:
        """Returns the least address that every swizzle and bank treats like the printed one.

        The printed address is generic or a host's, so it is no position in shared memory. Room is
        left below for negative strides. The layout's swizzle is in elements.
        """
        if self.address is None or self.scope == "register":
            return None
        if self.scope == "tmem":
            return self.address
        own_period = layout.swizzle.size() * self.bits // 8 if layout.swizzle else 0
        period = max(own_period, mode_swizzle(max(SWIZZLE_MODES_BYTES)).size())
        lowest = bounds(layout.to_tile().parts.lowest(MEMORY)).lo
        room = -(lowest * self.bits // 8) if isinstance(lowest, int) and lowest < 0 else 0
        return room + (self.address - room) % period


@dataclass(frozen=True, slots=True)
class CuteTensor:
    """A layout, and any pointer that it was written with.

    The swizzle is as it was written: it counts bytes if it `swizzles_pointer`.
    """

    layout: Layout
    pointer: CutePointer | None = None
    swizzles_pointer: bool = False
    may_be_in_bytes: bool = False


@dataclass(frozen=True, slots=True)
class ThreadValues:
    """`layout` maps (thread, value) to a column-major index in the tile that `tiler` cuts out."""

    layout: Layout
    tiler: tuple[Layout, ...] | None


# None is CuTe's `_`, which leaves a mode as it is.
Value = Int | Order | Swizzle | CutePointer | CuteTensor | ThreadValues | tuple["Value", ...] | None

_KINDS = {Order: "an order", Swizzle: "a swizzle", CutePointer: "a pointer", CuteTensor: "a layout"}
_KINDS |= {ThreadValues: "a thread-value layout", tuple: "a tuple", type(None): "`_`"}


def unexpected(value: Value, wanted: str) -> LayoutError:
    return LayoutError(f"expected {wanted}, not {_KINDS.get(type(value), 'a number')}")


def is_numbers(value: Value) -> bool:
    return all(map(is_numbers, value)) if isinstance(value, tuple) else isinstance(value, Int)


def as_numbers(value: Value) -> Nested:
    if isinstance(value, tuple):
        return tuple(map(as_numbers, value))
    if not isinstance(value, Int):
        raise unexpected(value, "a number, or a tuple of numbers")
    return value


def as_number(value: Value) -> Int:
    if len(numbers := leaves(as_numbers(value))) != 1:
        raise LayoutError("expected a number, not a tuple, in the layout's swizzle or offset")
    return numbers[0]


def as_tensor(value: Value) -> CuteTensor:
    """Takes a layout, or a shape alone, which is column-major."""
    if is_numbers(value):
        return CuteTensor(Layout(value))
    if not isinstance(value, CuteTensor):
        raise unexpected(value, "a layout")
    return value


def as_layout(value: Value) -> Layout:
    """Takes a layout that gives indices rather than addresses."""
    tensor = as_tensor(value)
    if tensor.pointer or tensor.may_be_in_bytes:
        raise LayoutError(
            "this layout gives indices, so it can have no pointer or swizzle of bytes"
        )
    return tensor.layout


def as_tiler(value: Value) -> Any:
    if isinstance(value, tuple):
        return tuple(item if item is None else as_tiler(item) for item in value)
    return as_layout(value)


def swizzle(width: Value, base: Value, shift: Value, *, is_dsl: bool = False) -> Swizzle:
    b, m, s = map(as_number, (width, base, shift))
    if not (isinstance(b, int) and isinstance(m, int) and isinstance(s, int)):
        raise LayoutError("a swizzle's B, M and S must be constants")
    # Sw<B,4,3> are the modes of TMA and wgmma, and Sw<2,5,2> is Blackwell's.
    is_mode = b > 0 and ((m, s) == (4, 3) or (b, m, s) == (2, 5, 2))
    return Swizzle(SwizzleLayout(m, b, abs(s), s >= 0), is_dsl and is_mode)


def printed_pointer(text: str) -> CutePointer:
    """Reads `smem_ptr[16b](0x7f00c000)`, or the flag `smem_ptr[16b](unset)`."""
    if (plain := text.replace(" ", "").lower()).startswith("tmem"):
        return _tmem_pointer(plain)
    if not (match := _PRINTED_POINTER.fullmatch(plain)):
        raise LayoutError(f"expected `unset` or the address of a whole byte in {quote(text)}")
    address = int(match["address"], 16) if match["address"] else 0 if match["nil"] else None
    return CutePointer(
        int(match["bits"]), memory_space(match["space"] or "generic"), address=address
    )


def _tmem_pointer(text: str) -> CutePointer:
    """Reads `tmem_[32b](0x0020.0100)`, at lane 32 and column 256, as an address in bytes.

    CuTe keeps a place within the cell in the top byte, as a fraction of it.
    """
    if match := _PRINTED_TMEM.fullmatch(text):
        fraction, lane = divmod(int(match["high"] or "0", 16), 256)
        bit = CELL_BITS * (lane << 16 | int(match["low"] or "0", 16)) + CELL_BITS * fraction / 256
        if bit % 8 == 0:
            return CutePointer(int(match["bits"]), "tmem", address=int(bit) // 8)
    raise LayoutError(f"expected a lane and a column, as in tmem_[32b](0x0020.0100): {quote(text)}")


def memory_space(name: str) -> Scope | None:
    if name.lower() not in _SPACES:
        raise unknown_name("memory space", name, _SPACES)
    return _SPACES[name.lower()]


def chained(*links: Value) -> CuteTensor:
    """Composes `a o b o c`, in which the last applies first."""
    result = as_tensor(links[-1])
    for link in reversed(links[:-1]):
        result = _after(link, result)
    return result


def _after(link: Value, inner: CuteTensor) -> CuteTensor:
    layout = inner.layout
    if isinstance(link, CutePointer) and not inner.pointer:
        return replace(inner, pointer=link)
    if isinstance(link, Swizzle) and not layout.swizzle:
        is_unclear = link.may_be_in_bytes and not inner.pointer
        return CuteTensor(
            replace(layout, swizzle=link.layout), inner.pointer, bool(inner.pointer), is_unclear
        )
    # Outside a pointer, an offset could count bytes as well as elements.
    is_plain = not (layout.swizzle or inner.pointer)
    if is_numbers(link) and ((offset := as_number(link)) == 0 or is_plain):
        return replace(inner, layout=replace(layout, offset=layout.offset + offset))
    if isinstance(link, CuteTensor):
        whole = composition(link.layout, as_layout(inner))
        # The rank stays the inner layout's, even where its one mode is split.
        if len(whole.modes) != len(layout.modes):
            modes = make_layout(Layout(whole.shape, whole.stride))
            whole = replace(modes, swizzle=whole.swizzle, offset=whole.offset)
        return replace(link, layout=whole)
    raise LayoutError("expected `Sw<B,M,S> o offset o layout`; write anything else as a lambda")
