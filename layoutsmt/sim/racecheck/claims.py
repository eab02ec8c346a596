"""The race detector's fast path for global memory: shows that no two threads share a byte.

That is so of most arrays that a kernel writes, and then their accesses need no vector clocks.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from layoutsmt.ptx.types import Addresses

_PAGE_BYTES = 512
# Past this many pages and accesses, the full check takes over.
_MAX_ENTRIES = 1 << 20


@dataclass(frozen=True, slots=True, eq=False)
class _Pattern:
    """A mask of an access's bytes in each page, counted from the page of its first address."""

    masks: dict[int, int]


@lru_cache(maxsize=1024)
def _pattern(offsets: bytes, width_bytes: int) -> _Pattern | None:
    """Returns None if two lanes overlap. A kernel has few patterns, at many addresses."""
    starts, masks = np.frombuffer(offsets, np.int64).tolist(), dict[int, int]()
    for start in starts:
        page, byte = divmod(start, _PAGE_BYTES)
        masks[page] = masks.get(page, 0) | (1 << width_bytes) - 1 << byte
    return _Pattern(masks) if len(set(starts)) == len(starts) else None


class Claims:
    """The bytes of one array that have been accessed, each by a single thread."""

    def __init__(self) -> None:
        self._masks: dict[int, int] = {}
        self._owners: dict[tuple[int, _Pattern], Hashable] = {}

    def take(self, addresses: Addresses, width_bytes: int, owner: Hashable) -> bool:
        """Says whether the bytes are untouched, or were taken by the same access of this owner."""
        first = addresses.item(0) // _PAGE_BYTES
        if not (pattern := _pattern((addresses - first * _PAGE_BYTES).tobytes(), width_bytes)):
            return False
        if (first, pattern) in self._owners:
            return self._owners[first, pattern] == owner
        self._owners[first, pattern], masks = owner, self._masks
        for step, mask in pattern.masks.items():
            if mask & (taken := masks.get(first + step, 0)):
                return False
            masks[first + step] = mask | taken
        return len(masks) + len(self._owners) < _MAX_ENTRIES
