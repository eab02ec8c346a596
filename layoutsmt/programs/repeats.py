"""Replays a launch whose results are known: an earlier one had the same arguments and inputs."""

import hashlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from layoutsmt.programs.coverage import Simulated
from layoutsmt.ptx.types import Bytes
from layoutsmt.sim.machine.memory import GlobalMemory, Journal, Segment

# Launches that overwrite each other's outputs give one launch a few states to start from.
_RECORDS_PER_LAUNCH = 4
_MAX_LAUNCHES = 4096
_MAX_KEPT_BYTES = 1 << 29
# A cautious rate for SHA-256. A launch that is quicker than its hashes is simply run again.
_HASHED_BYTES_PER_S = 4e8


class _Array(NamedTuple):
    """An array that a launch touched. If it was read, `digest` is of its bytes at the start.

    `pages` has each page that was written, as it was before and after.
    """

    base: int
    size_bytes: int
    digest: bytes | None
    pages: dict[int, tuple[Bytes, Bytes]]

    def matches(self, segment: Segment | None) -> bool:
        """A page that is only written may be in either state, as the same stores end the same."""
        if not segment or (segment.base, segment.size_bytes) != self[:2]:
            return False
        if self.digest is not None:
            return _digest(segment) == self.digest
        return all(
            any(np.array_equal(segment.page(number), state) for state in reversed(states))
            for number, states in self.pages.items()
        )


class _Record(NamedTuple):
    arrays: tuple[_Array, ...]
    simulated: Simulated

    @property
    def size_bytes(self) -> int:
        return sum(2 * len(old) for x in self.arrays for old, _ in x.pages.values())


class Repeats:
    """A launch's `key` must hold all that it depends on, but for global memory."""

    def __init__(self) -> None:
        self._records: dict[Hashable, list[_Record]] = {}
        self._kept_bytes = 0

    def replay(self, key: Hashable, memory: GlobalMemory) -> Simulated | None:
        for arrays, simulated in self._records.get(key, ()):
            found = [(x, memory.nearest(x.base)) for x in arrays]
            if all(array.matches(segment) for array, segment in found):
                for array, segment in found:
                    for number, (_, after) in array.pages.items():
                        assert segment
                        segment.page(number)[:] = after
                return simulated
        return None

    def record(self, key: Hashable, journal: Journal, simulated: Simulated, cost_s: float) -> None:
        """Follows a launch that ran whole, and took `cost_s`."""
        if sum(x.size_bytes for x in journal.read) > cost_s * _HASHED_BYTES_PER_S:
            return
        coverage = "repeated" if simulated.coverage == "checked" else simulated.coverage
        record = _Record(tuple(_arrays(journal)), Simulated(coverage, printed=simulated.printed))
        records = self._records[key] = [record, *self._records.pop(key, ())]
        self._kept_bytes += record.size_bytes
        if len(records) > _RECORDS_PER_LAUNCH:
            self._kept_bytes -= records.pop().size_bytes
        while self._kept_bytes > _MAX_KEPT_BYTES or len(self._records) > _MAX_LAUNCHES:
            oldest = self._records.pop(next(iter(self._records)))
            self._kept_bytes -= sum(x.size_bytes for x in oldest)


def _arrays(journal: Journal) -> Iterator[_Array]:
    before = {segment: dict(pages) for segment, pages in journal.pages.items()}
    journal.swap()
    digests = {segment: _digest(segment) for segment in journal.read}
    after = {segment: dict(pages) for segment, pages in journal.pages.items()}
    journal.swap()
    for segment in {*digests, *before}:
        pages = {at: (old, after[segment][at]) for at, old in before.get(segment, {}).items()}
        yield _Array(segment.base, segment.size_bytes, digests.get(segment), pages)


def _digest(segment: Segment) -> bytes:
    return hashlib.sha256(segment.data.data).digest()
