"""Sets of a warp's lanes, and the numbering of threads."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from layoutsmt.hardware.banks import WARP_LANES

Dim3 = tuple[int, int, int]
_Number = TypeVar("_Number", int, NDArray[Any])

WARPGROUP_WARPS = 4
LANE_IDS = np.arange(WARP_LANES)
LANE_BITS = (1 << LANE_IDS).astype(np.uint32)


@dataclass(frozen=True, slots=True, eq=False)
class Lanes:
    """A set of lanes in three forms: `bits` for set algebra, `mask` and `ids` for numpy."""

    bits: int
    mask: NDArray[np.bool_]
    ids: NDArray[np.intp]

    def where(self, condition: NDArray[np.bool_]) -> "Lanes":
        return lanes_of(self.bits & to_bits(condition))


@lru_cache(maxsize=4096)
def lanes_of(bits: int) -> Lanes:
    mask = (bits >> LANE_IDS) & 1 == 1
    return Lanes(bits, mask, np.flatnonzero(mask))


def first_lanes(count: int) -> Lanes:
    return lanes_of((1 << count) - 1)


def to_bits(mask: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def coordinates(number: _Number, shape: Dim3) -> tuple[_Number, _Number, _Number]:
    """Returns the (x, y, z) of a thread, block or cluster that is numbered with x fastest."""
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


ALL_LANES = first_lanes(WARP_LANES)
