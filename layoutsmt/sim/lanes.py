"""Sets of lanes, and the numbering of threads.

An instruction runs on one warp, or on a batch of warps side by side. So a set has a *width*, which
is 32 or a multiple of that, and lane `i` is lane `i % 32` of its warp.
"""

from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from layoutsmt.hardware.banks import WARP_LANES

Dim3 = tuple[int, int, int]
Mask = NDArray[np.bool_]
_Number = TypeVar("_Number", int, NDArray[Any])

WARPGROUP_WARPS = 4
LANE_IDS = np.arange(WARP_LANES)
LANE_BITS = (1 << LANE_IDS).astype(np.uint32)


class Lanes:
    """A set of lanes in three forms: `bits` for set algebra, `mask` and `ids` for numpy."""

    def __init__(self, bits: int, width: int) -> None:
        self.bits, self.width = bits, width
        packed = np.frombuffer(bits.to_bytes(width // 8, "little"), np.uint8)
        self.mask: Mask = np.unpackbits(packed, bitorder="little").view(np.bool_)
        # For each warp, a bit for each of its lanes.
        self.words = packed.view(np.uint32)
        self.warps = int(np.count_nonzero(self.words))

    @cached_property
    def ids(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.mask)

    @cached_property
    def active_masks(self) -> NDArray[np.uint32]:
        """What `activemask` gives in each lane."""
        return self.words.repeat(WARP_LANES)

    @cached_property
    def whole_warps(self) -> "Lanes":
        """All 32 lanes of each warp that has one of these."""
        return self.of(to_bits(self.active_masks != 0))

    def of(self, bits: int) -> "Lanes":
        """Returns another set of the same width."""
        return self if bits == self.bits else lanes_of(bits, self.width)

    def where(self, condition: Mask) -> "Lanes":
        return self.of(self.bits & to_bits(condition))

    def named_bits(self, member_masks: NDArray[np.uint32]) -> int:
        """Returns the lanes that these name in their member masks, each in its own warp."""
        words = np.bitwise_or.reduce((member_masks * self.mask).reshape(-1, WARP_LANES), axis=1)
        return int.from_bytes(words.tobytes(), "little")


_of_warp = lru_cache(maxsize=4096)(Lanes)
_of_batch = lru_cache(maxsize=128)(Lanes)


def lanes_of(bits: int, width: int = WARP_LANES) -> Lanes:
    return _of_warp(bits, width) if width == WARP_LANES else _of_batch(bits, width)


def first_lanes(count: int) -> Lanes:
    return lanes_of((1 << count) - 1)


def to_bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def by_warp(register: NDArray[Any]) -> NDArray[Any]:
    """Views a register as a row for each warp. A constant needs only one, which broadcasts."""
    return (register[:WARP_LANES] if register.strides == (0,) else register).reshape(-1, WARP_LANES)


def coordinates(number: _Number, shape: Dim3) -> tuple[_Number, _Number, _Number]:
    """Returns the (x, y, z) of a thread, block or cluster that is numbered with x fastest."""
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


ALL_LANES = first_lanes(WARP_LANES)
