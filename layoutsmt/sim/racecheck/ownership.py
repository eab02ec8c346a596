"""The race detector's fast path for global memory, which needs no vector clocks.

In most arrays that a kernel writes, a written byte belongs to one block, and between two block
barriers to one thread. Then there is no race. The first access that breaks this ends the fast path.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layoutsmt.ptx.types import Addresses, Array

_PAGE_BYTES = 512
# Past this many pages and accesses, the full check takes over.
_MAX_ENTRIES = 1 << 20


class WarpUse(NamedTuple):
    """An access by the `lanes` of a `warp`, after some whole-block `barriers` of its `block`."""

    addresses: Addresses
    width_bytes: int
    lanes: Array
    block: int
    barriers: int
    warp: int


@dataclass(frozen=True, slots=True, eq=False)
class _Pattern:
    """A mask of an access's bytes in each page, counted from the page of its first address."""

    masks: dict[int, int]
    has_overlap: bool


@lru_cache(maxsize=1024)
def _pattern(offsets: bytes, width_bytes: int) -> _Pattern:
    """A kernel has few patterns, at many addresses."""
    starts, masks = np.frombuffer(offsets, np.int64).tolist(), dict[int, int]()
    for start in starts:
        page, byte = divmod(start, _PAGE_BYTES)
        masks[page] = masks.get(page, 0) | (1 << width_bytes) - 1 << byte
    return _Pattern(masks, len(set(starts)) < len(starts))


# By page, masks of the bytes that were touched, written, and touched by several threads.
_Masks = dict[int, tuple[int, int, int]]
_UNTOUCHED = 0, 0, 0


class Ownership:
    """One array's bytes: those of the running block, before and since its barrier, and the rest."""

    def __init__(self) -> None:
        self._block = self._barriers = 0
        self._recent: _Masks = {}
        self._earlier: _Masks = {}
        self._foreign: _Masks = {}
        self._owners: dict[tuple[int, _Pattern], tuple[int, bytes]] = {}

    def take(self, use: WarpUse, *, writes: bool) -> bool:
        """Says whether the access surely races with none so far."""
        addresses, width_bytes, lanes, block, barriers, warp = use
        if (block, barriers) != (self._block, self._barriers):
            _move(self._recent, self._earlier)
            if block != self._block:
                _move(self._earlier, self._foreign)
            self._block, self._barriers, self._owners = block, barriers, {}
        first = addresses.item(0) // _PAGE_BYTES
        pattern = _pattern((addresses - first * _PAGE_BYTES).tobytes(), width_bytes)
        owner = warp, lanes.tobytes()
        is_repeat = self._owners.get((first, pattern)) == owner
        self._owners[first, pattern] = owner
        for step, mask in pattern.masks.items():
            touched, written, shared = self._recent.get(page := first + step, _UNTOUCHED)
            far_touched, far_written, _ = self._foreign.get(page, _UNTOUCHED)
            shared |= 0 if is_repeat else touched & mask
            written |= mask if writes else 0
            if shared & written or mask & (far_touched if writes else far_written):
                return False
            self._recent[page] = touched | mask, written, shared
        size = len(self._foreign) + len(self._earlier) + len(self._recent) + len(self._owners)
        return size < _MAX_ENTRIES and not (writes and pattern.has_overlap)


def _move(source: _Masks, target: _Masks) -> None:
    for page, (touched, written, _) in source.items():
        old = target.get(page, _UNTOUCHED)
        target[page] = old[0] | touched, old[1] | written, 0
    source.clear()
