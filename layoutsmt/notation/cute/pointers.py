"""The pointers of printed tensors."""

import re
from dataclasses import dataclass

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import bounds
from layoutsmt.hardware.hopper import SWIZZLE_MODES_BYTES, mode_swizzle
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Scope
from layoutsmt.layout.cute.layout import Layout
from layoutsmt.layout.dtype import DType
from layoutsmt.text import quote

_SPACES: dict[str, Scope | None] = {"smem": "shared", "gmem": "global", "rmem": "register"}
_SPACES["generic"] = None

_PRINTED = re.compile(
    r"(?:(?P<space>.mem)_)?(?:sub)?ptr\[(?P<bits>\d+)b\]"
    r"\((?:unset|(?P<nil>\(nil\))|(?P<address>(?:0x)?[\da-f]{1,16})(?:\.0)?)\)"
)


@dataclass(frozen=True, slots=True)
class Pointer:
    bits: int
    scope: Scope | None
    dtype: DType | None = None
    address: int | None = None
    align: int | None = None

    def __post_init__(self) -> None:
        if self.bits < 1 or self.bits.bit_count() != 1:
            raise LayoutError(f"the width of a dtype is a power of two, not {self.bits} bits")

    def base(self, layout: Layout) -> int | None:
        """The least address that every swizzle and bank treats as it does the printed one.

        That one is generic or a host's, so it is no position in shared memory. There is room left
        below for negative strides. The layout's swizzle is in elements.
        """
        if self.address is None or self.scope == "register":
            return None
        own_period = layout.swizzle.size() * self.bits // 8 if layout.swizzle else 0
        period = max(own_period, mode_swizzle(max(SWIZZLE_MODES_BYTES)).size())
        lowest = bounds(layout.to_tile().parts.lowest(MEMORY)).lo
        room = -(lowest * self.bits // 8) if isinstance(lowest, int) and lowest < 0 else 0
        return room + (self.address - room) % period


def printed_pointer(text: str) -> Pointer:
    """From `smem_ptr[16b](0x7f00c000)`, or from the flag `smem_ptr[16b](unset)`."""
    if not (match := _PRINTED.fullmatch(text.replace(" ", "").lower())):
        raise LayoutError(f"expected `unset` or the address of a whole byte in {quote(text)}")
    address = int(match["address"], 16) if match["address"] else 0 if match["nil"] else None
    return Pointer(int(match["bits"]), memory_space(match["space"] or "generic"), address=address)


def memory_space(name: str) -> Scope | None:
    if name.lower() not in _SPACES:
        raise unknown_name("memory space", name, _SPACES)
    return _SPACES[name.lower()]
